"""Horizontal bar charts. Each label is above its bar, so that long labels fit narrow screens."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import astuple

from routecli.base.formatting import format_duration, format_signed_usd, format_usd
from routecli.render.charts.canvas import (
    LINE_HEIGHT_PT,
    Canvas,
    Chart,
    estimate_text_width_pt,
    truncate_label,
)
from routecli.render.charts.palette import (
    BLUE,
    GREY,
    GRID_COLOR,
    MUTED_TEXT_COLOR,
    ORANGE,
    TEAL,
    TEXT_COLOR,
)
from routecli.render.dates import format_month
from routecli.render.views.comparison_tables import select_displayed_runs
from routecli.render.views.spending_summary import round_change_components
from routecli.results.report import EvidenceLabel, Report, RunSummary

MAX_CHARTED_POLICIES = 12
_ROW_HEIGHT_PT = 38
_BAR_HEIGHT_PT = 11
_BAR_OFFSET_PT = 15
_MIN_BAR_WIDTH_PT = 1.5  # Keeps a small amount distinguishable from zero.
_RIGHT_PADDING_PT = 6
_MAX_LABEL_WIDTH_PT = 140
_TOTAL_LABEL = "total"


def select_charted_runs(report: Report) -> dict[str, RunSummary]:
    """Return the cheapest policies of `report`, its baseline and its recorded run, by label."""
    runs = select_displayed_runs(report)
    omitted_labels = list(runs)[MAX_CHARTED_POLICIES : len(report.policies)]
    return {label: run for label, run in runs.items() if label not in omitted_labels}


def get_run_color(run: RunSummary, report: Report) -> str:
    """Return the color for the role of `run` in `report`: baseline, recorded or policy."""
    if run is report.baseline:
        return GREY
    return ORANGE if run is report.recorded else BLUE


def build_cost_chart(report: Report) -> Chart | None:
    """Chart the total cost of each run, or return None if there is nothing to compare."""
    runs = {
        label: run for label, run in select_charted_runs(report).items() if run.cost_usd is not None
    }
    if len(runs) < 2 or not any(run.cost_usd for run in runs.values()):
        return None
    caption = "Total for all tasks."
    if any(run.cost_interval_usd for run in runs.values()):
        caption += " Error bars are 95% confidence intervals."
    return Chart("Cost against the baseline", caption, partial(_draw_costs, runs, report))


def build_latency_chart(report: Report) -> Chart | None:
    """Chart the latency percentiles of each run, or return None if none is known."""
    runs = select_charted_runs(report)
    if not any(run.latency_ms and run.latency_ms.p99 for run in runs.values()):
        return None
    caption = "Each bar spans the median to p95, and its whisker ends at p99."
    return Chart("Latency per task", caption, partial(_draw_latencies, runs, report))


def build_spend_change_chart(report: Report) -> Chart | None:
    """Chart the components of the monthly change as a waterfall, or return None if all are 0."""
    change = report.change
    if not change or not change.is_comparable:
        return None
    components_usd = round_change_components(change, report.months)
    if not any(components_usd.values()):
        return None
    previous_month_name = format_month(change.previous_month, with_year=False)
    month_name = format_month(change.month, with_year=False)
    return Chart(
        f"From {previous_month_name} to {month_name}",
        "Each bar starts where the previous one ends. Orange is an increase, and green a decrease.",
        partial(_draw_waterfall, components_usd),
    )


def _add_evidence_suffix(label: str, level: EvidenceLabel) -> str:
    if level in ("measured", "unknown"):
        return label
    return f"{truncate_label(label, _MAX_LABEL_WIDTH_PT)} ({level})"


def _draw_row_labels(canvas: Canvas, rows: Sequence[tuple[str, str]]) -> Iterator[float]:
    """Size `canvas`, draw each `(label, value)` of `rows`, and yield the y position of its bar."""
    canvas.initialize_figure(len(rows) * _ROW_HEIGHT_PT)
    for index, (label, value_text) in enumerate(rows):
        y_pt = index * _ROW_HEIGHT_PT + LINE_HEIGHT_PT / 2
        max_label_width_pt = canvas.width_pt - estimate_text_width_pt(value_text) - LINE_HEIGHT_PT
        canvas.draw_text(0, y_pt, truncate_label(label, max_label_width_pt))
        canvas.draw_text(canvas.width_pt, y_pt, value_text, ha="right", color=MUTED_TEXT_COLOR)
        yield y_pt + _BAR_OFFSET_PT


def _draw_bar(canvas: Canvas, start_pt: float, end_pt: float, y_pt: float, color: str) -> None:
    left_pt = min(start_pt, end_pt)
    right_pt = max(start_pt, end_pt, left_pt + _MIN_BAR_WIDTH_PT)
    canvas.draw_line([left_pt, right_pt], [y_pt, y_pt], color=color, linewidth=_BAR_HEIGHT_PT)


def _draw_grid_line(canvas: Canvas, y_pt: float) -> None:
    canvas.draw_line([0, canvas.width_pt], [y_pt, y_pt], color=GRID_COLOR, linewidth=1)


def _draw_costs(runs: Mapping[str, RunSummary], report: Report, canvas: Canvas) -> None:
    """Draw one bar per run, with its confidence interval as an error bar."""
    max_usd = max(
        run.cost_interval_usd[1] if run.cost_interval_usd else run.cost_usd or 0
        for run in runs.values()
    )
    pt_per_usd = (canvas.width_pt - 1) / max_usd
    rows = [
        (_add_evidence_suffix(label, run.evidence.cost), format_usd(run.cost_usd))
        for label, run in runs.items()
    ]
    for y_pt, run in zip(_draw_row_labels(canvas, rows), runs.values(), strict=True):
        _draw_bar(canvas, 0, (run.cost_usd or 0) * pt_per_usd, y_pt, get_run_color(run, report))
        if run.cost_interval_usd:
            bounds_pt = [bound_usd * pt_per_usd for bound_usd in run.cost_interval_usd]
            canvas.draw_line(
                bounds_pt, [y_pt, y_pt], color=TEXT_COLOR, linewidth=1.2, marker="|", markersize=6
            )


def _draw_latencies(runs: Mapping[str, RunSummary], report: Report, canvas: Canvas) -> None:
    """Draw a bar from p50 to p95 and a whisker to p99 for each run with known latency."""
    latencies_ms = {label: run.latency_ms for label, run in runs.items() if run.latency_ms}
    max_latency_ms = max(latency_ms.p99 for latency_ms in latencies_ms.values())
    pt_per_ms = (canvas.width_pt - _RIGHT_PADDING_PT) / max_latency_ms
    rows = [
        (
            _add_evidence_suffix(label, runs[label].evidence.latency),
            " · ".join(map(format_duration, astuple(latency_ms))),
        )
        for label, latency_ms in latencies_ms.items()
    ]
    for y_pt, label in zip(_draw_row_labels(canvas, rows), latencies_ms, strict=True):
        color = get_run_color(runs[label], report)
        latency_ms = latencies_ms[label]
        p95_pt = latency_ms.p95 * pt_per_ms
        _draw_grid_line(canvas, y_pt)
        canvas.draw_line(
            [p95_pt, latency_ms.p99 * pt_per_ms],
            [y_pt, y_pt],
            color=color,
            linewidth=2,
            marker="|",
            markersize=8,
            markevery=[1],
        )
        _draw_bar(canvas, latency_ms.p50 * pt_per_ms, p95_pt, y_pt, color)


def _draw_waterfall(components_usd: Mapping[str, float], canvas: Canvas) -> None:
    """Draw each of `components_usd` from the running total, followed by a bar for the total."""
    spans_usd = {}
    total_usd = 0.0
    for label, component_usd in components_usd.items():
        spans_usd[label] = (total_usd, total_usd + component_usd)
        total_usd += component_usd
    spans_usd[_TOTAL_LABEL] = (0.0, total_usd)
    min_usd = min(map(min, spans_usd.values()))
    max_usd = max(map(max, spans_usd.values()))

    def convert_to_pt(amount_usd: float) -> float:
        return 1 + (amount_usd - min_usd) / (max_usd - min_usd) * (canvas.width_pt - 3)

    rows = [(label, format_signed_usd(end - start)) for label, (start, end) in spans_usd.items()]
    for y_pt, label in zip(_draw_row_labels(canvas, rows), spans_usd, strict=True):
        start_usd, end_usd = spans_usd[label]
        if label == _TOTAL_LABEL or start_usd == end_usd:
            color = GREY
        else:
            color = ORANGE if end_usd > start_usd else TEAL
        _draw_grid_line(canvas, y_pt)
        _draw_bar(canvas, convert_to_pt(start_usd), convert_to_pt(end_usd), y_pt, color)
