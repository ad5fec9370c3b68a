"""The content and the output formats of the result of `routecli verify`."""

from routecli.base.formatting import format_count, format_list
from routecli.render.dates import format_period_clause
from routecli.render.document import TextTable
from routecli.render.formats.csv_report import render_csv_rows
from routecli.render.formats.dispatch import render_json, render_plain_text
from routecli.render.formats.standalone import StandaloneDocument
from routecli.render.views.verification import (
    build_error_table,
    iter_compared_metrics,
    iter_summary_sentences,
)
from routecli.results.verification import VerificationReport


def build_verification_document(report: VerificationReport) -> StandaloneDocument:
    """Lay out `report` as a conclusion, the compared metrics and the causes of the error."""
    verification = report.verification
    metric_rows = [
        [label, format_value(forecast), format_value(actual)]
        for label, forecast, actual, format_value in iter_compared_metrics(verification)
    ]
    tables = [TextTable("Forecast and actual", ["", "forecast", "actual"], metric_rows)]
    if verification.error_usd_by_cause:
        tables.append(build_error_table(verification))
    workload = report.workload
    return StandaloneDocument(
        document_type="Forecast verification",
        subject=verification.policy,
        paragraphs=[" ".join(iter_summary_sentences(verification))],
        tables=tables,
        warnings=report.warnings,
        footer=(
            f"{format_count(workload.tasks, 'task')} from {format_list(workload.inputs)}"
            f"{format_period_clause(workload)}."
        ),
    )


def render_verification(report: VerificationReport, output_format: str) -> str:
    """Render `report` in `output_format`, which is a value of `--format`."""
    document = build_verification_document(report)
    match output_format:
        case "json":
            return render_json(report)
        case "markdown":
            return document.render_markdown()
        case "html":
            return document.render_html()
        case "csv":
            metrics = iter_compared_metrics(report.verification)
            rows = [
                {"metric": label, "forecast": forecast, "actual": actual}
                for label, forecast, actual, _ in metrics
            ]
            return render_csv_rows(rows)
        case _:
            return render_plain_text(document.iter_blocks())
