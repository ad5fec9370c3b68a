"""The report directory: every format and chart, under a name derived from the workload's dates."""

import re

from routecli.render.dates import get_date_range, get_report_month
from routecli.render.formats.dispatch import FILE_EXTENSIONS, encode_report
from routecli.render.report_outline import get_report_kind
from routecli.results.report import Report

# These import matplotlib.
lazy from routecli.render.charts.canvas import IMAGE_FORMATS
lazy from routecli.render.charts.registry import CHART_BUILDERS, build_charts

_REPORT_FORMATS = ("html", "markdown", "csv", "json")
_MAX_POLICY_NAME_CHARS = 50


def get_report_directory_name(report: Report) -> str:
    """Return the directory name for `report`.

    Examples: `2026-12-report`, `2026-11-03_2026-12-15-comparison`, `2026-12-simulation-tiered`.
    """
    distinct_days = dict.fromkeys(map(str, get_date_range(report.workload) or ()))
    period = get_report_month(report) or "_".join(distinct_days)
    if not period:
        period = f"undated-{report.workload.fingerprint[:8]}"
    kind = get_report_kind(report)
    if kind != "simulation":
        return f"{period}-{kind}"
    policy_slug = re.sub(r"[^\w.]+", "-", report.policies[0].name)[:_MAX_POLICY_NAME_CHARS]
    return f"{period}-{kind}-{policy_slug}".rstrip("-.")


def render_report_files(report: Report, only_format: str | None) -> dict[str, bytes | None]:
    """Render every format and chart of `report`, or just `only_format`, keyed by file name.

    A chart that `report` does not have maps to None, so that the caller deletes a stale file.
    """
    files = {} if only_format else _render_chart_files(report)
    output_formats = [only_format] if only_format else _REPORT_FORMATS
    for output_format in output_formats:
        files[f"report{FILE_EXTENSIONS[output_format]}"] = encode_report(report, output_format)
    return files


def _render_chart_files(report: Report) -> dict[str, bytes | None]:
    charts = build_charts(report)
    files = {}
    for chart_name in CHART_BUILDERS:
        images = charts[chart_name].render_files() if chart_name in charts else {}
        for image_format in IMAGE_FORMATS:
            files[f"{chart_name}.{image_format}"] = images.get(image_format)
    return files
