"""The CSV format: one table whose `breakdown` column identifies the type of each row."""

import csv
from collections.abc import Iterator, Sequence
from io import StringIO
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict

from routecli.analysis.control import RunComparison
from routecli.base.formatting import escape_control_characters
from routecli.render.views.spending_summary import get_change_components
from routecli.results.report import Interval, Report, RunSummary
from routecli.results.sample_plan import SamplePlan

type CsvRow = dict[str, Any]

_KEY_COLUMNS = ("role", "run", "breakdown", "value", "model")
_NUMERIC_COLUMNS = (
    *("tasks", "failed_tasks", "calls", "failed_calls"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
    *("cost_usd", "cost_low_usd", "cost_high_usd", "saving", "saving_vs_recorded"),
    *("quality", "quality_delta", "quality_delta_low", "quality_delta_high"),
    *("mean_latency_ms", "p50_ms", "p95_ms", "p99_ms", "limit", "actual"),
)
_STATUS_COLUMNS = ("passed", "cost_evidence", "quality_evidence", "latency_evidence")
# These follow all other columns, so that the index of every released column is unchanged.
_DECISION_COLUMN_TYPES = {
    **dict.fromkeys(("control", "recommended", "non_inferiority", "status"), pa.string()),
    **dict.fromkeys(
        ("quality_delta_vs_recorded", "lower_bound", "upper_bound", "truncated_answers"),
        pa.float64(),
    ),
    **dict.fromkeys(("additional_tasks", "sample_cost_usd"), pa.float64()),
}


def render_csv(report: Report) -> str:
    """Render `report` with a fixed set of columns. An empty cell is unknown or not applicable."""
    column_types = {
        name: pa.float64() if name in _NUMERIC_COLUMNS else pa.string()
        for name in (*_KEY_COLUMNS, *_NUMERIC_COLUMNS, *_STATUS_COLUMNS)
    }
    schema = pa.schema(column_types | _DECISION_COLUMN_TYPES)
    # Arrow drops the keys that are not in the schema.
    table = pa.Table.from_pylist(list(_iter_rows(report)), schema)
    return _format_table(table)


def render_csv_rows(rows: Sequence[CsvRow]) -> str:
    """Render `rows` of strings and numbers, with the keys of the first as the header."""
    return _format_table(pa.Table.from_pylist(list(rows)))


def _format_table(table: pa.Table) -> str:
    buffer = StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(table.column_names)
    for row in escape_csv_formulas(table).to_pylist():
        writer.writerow(map(_format_cell, row.values()))
    return buffer.getvalue()


def escape_csv_formulas(table: pa.Table) -> pa.Table:
    """Prefix `'` to each string in `table` that a spreadsheet would evaluate as a formula."""
    columns = [
        pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        else column
        for column in table.columns
    ]
    return pa.table(columns, names=table.column_names)


def _format_cell(value: str | float | None) -> str | float | None:
    """Convert an integral `value` to int, and escape the control characters of a string."""
    if isinstance(value, str):
        return escape_control_characters(value)
    if value is not None and value.is_integer():
        return int(value)
    return value


def _iter_rows(report: Report) -> Iterator[CsvRow]:
    """Yield every row of `report`, starting with the total of each run."""
    runs_with_roles = [("policy", run) for run in report.policies]
    if report.baseline:
        runs_with_roles.append(("baseline", report.baseline))
    if report.recorded:
        runs_with_roles.append(("recorded", report.recorded))

    for role, run in runs_with_roles:
        row = {"role": role, "run": run.name, "breakdown": "total", **_build_totals_row(run)}
        yield row | _build_decision_cells(run, report) if role == "policy" else row
    for role, run in runs_with_roles:
        for row in _iter_breakdown_rows(run):
            yield {"role": role, "run": run.name, **row}
    if report.recorded:
        for row in _iter_spending_rows(report):
            yield {"role": "recorded", "run": report.recorded.name, **row}
    for reference in report.references:
        keys = {"role": "reference", "run": reference.name, "breakdown": "reference"}
        yield asdict(reference) | keys
    for gate in report.gates:
        keys = {"breakdown": "gate", "value": gate.name, "passed": str(gate.passed).lower()}
        yield asdict(gate) | keys | _build_test_cells(gate.bounds, gate.sample_plan)
    if report.against:
        for diff in report.against.policies:
            if diff.earlier:
                keys = {"role": "policy", "run": diff.name, "breakdown": "earlier"}
                yield asdict(diff.earlier) | keys


def _build_decision_cells(run: RunSummary, report: Report) -> CsvRow:
    """Flatten the non-inferiority test of the policy `run` against the control of `report`."""
    bounds = RunComparison.from_report(run, report).quality_delta.bounds
    return _build_test_cells(bounds, run.sample_plan) | {
        "control": report.control,
        "recommended": str(run.name == report.recommended_policy).lower(),
    }


def _build_test_cells(bounds: Interval | None, plan: SamplePlan | None) -> CsvRow:
    """Flatten the one-sided `bounds` of a test, and the `plan` that would decide it."""
    row: CsvRow = {}
    if bounds:
        row["lower_bound"], row["upper_bound"] = bounds
    if plan:
        row |= {"additional_tasks": plan.additional_tasks, "sample_cost_usd": plan.cost_usd}
    return row


def _build_totals_row(run: RunSummary) -> CsvRow:
    """Flatten the metrics, intervals and evidence levels of `run` into one row."""
    row = asdict(run)
    if run.cost_interval_usd:
        row["cost_low_usd"], row["cost_high_usd"] = run.cost_interval_usd
    if run.quality_delta_interval:
        row["quality_delta_low"], row["quality_delta_high"] = run.quality_delta_interval
    for column in ("cache_read_tokens", "cache_write_tokens"):
        token_counts = [getattr(model, column) for model in run.models.values()]
        row[column] = None if None in token_counts else sum(token_counts)
    if run.latency_ms:
        row |= {f"{percentile}_ms": value for percentile, value in asdict(run.latency_ms).items()}
    return row | {f"{metric}_evidence": level for metric, level in asdict(run.evidence).items()}


def _iter_breakdown_rows(run: RunSummary) -> Iterator[CsvRow]:
    """Yield one row per model of `run`, and one per value of each `--by` field."""
    for model_name, model in run.models.items():
        yield {"breakdown": "model", "value": model_name, "model": model_name, **asdict(model)}
    for field, groups in run.by.items():
        for value, group in groups.items():
            yield {"breakdown": f"by {field}", "value": value, **asdict(group)}


def _iter_spending_rows(report: Report) -> Iterator[CsvRow]:
    """Yield the rows that only a spend report has."""
    if not report.spending or not report.recorded:
        return
    for month, run in report.months.items():
        yield {"breakdown": "month", "value": month, **_build_totals_row(run)}
    for day, cost_usd_by_model in report.recorded.days.items():
        for model_name, cost_usd in cost_usd_by_model.items():
            yield {"breakdown": "day", "value": day, "model": model_name, "cost_usd": cost_usd}
    if report.change and report.change.is_comparable:
        for component, change_usd in get_change_components(report.change).items():
            yield {"breakdown": "change", "value": component, "cost_usd": change_usd}
        for field, groups in report.change.by.items():
            for value, group in groups.items():
                keys = {"breakdown": f"change by {field}", "value": value}
                yield keys | {"cost_usd": group.total_usd}
    for conversation in report.spending.conversations:
        yield {"breakdown": "conversation", "value": conversation.name, **asdict(conversation)}
    if projection := report.spending.projection:
        yield {"breakdown": "projection", "value": projection.month, **asdict(projection)}
