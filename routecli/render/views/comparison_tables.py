"""The main tables of a simulation or a comparison."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from routecli.analysis.control import CONTROL_LABELS, RunComparison
from routecli.analysis.recommendation import is_baseline_same_as_recorded, sort_runs_by_cost
from routecli.base.formatting import (
    UNKNOWN_TEXT,
    format_count,
    format_duration,
    format_list,
    format_percent,
    format_score_delta,
    format_token_count,
    format_usd,
)
from routecli.render.dates import format_period_clause
from routecli.render.document import TextTable, drop_empty_columns
from routecli.render.views.detail_tables import format_cost_share
from routecli.results.hypothesis_tests import TestResult
from routecli.results.report import Interval, MetricName, Report, RunSummary

type CellFormatter = Callable[[RunSummary], str]

_EMPTY_VALUES = ("", UNKNOWN_TEXT, "0", "$0.00")
# If recorded spend is within this fraction of the baseline's cost, one saving column suffices.
_BASELINE_COST_TOLERANCE = 0.01
_MAX_LISTED_INPUTS = 3
_TOKEN_HEADERS = {
    "input_tokens": "input",
    "cache_read_tokens": "cache\nread",
    "cache_write_tokens": "cache\nwrite",
    "output_tokens": "output",
    "reasoning_tokens": "reason-\ning",
}
_EVIDENCE_MARKERS = {"estimated": "~", "assumed": "*", "unknown": "?"}
_MARKER_LEGENDS = {
    "~": "Estimated from a sample.",
    "*": "Based on an assumption.",
    "?": "Unknown for some tasks.",
}
_SHORT_TEST_LABELS: dict[TestResult | None, str] = {
    TestResult.PASS: "pass",
    TestResult.FAIL: "fail",
    TestResult.INCONCLUSIVE: "?",
}
_REQUIRED_ROW_LABELS = (
    "cost",
    "quality",
    "failed tasks",
    "cost evidence",
    "quality evidence",
    "latency evidence",
)


def build_policy_tables(report: Report) -> list[TextTable]:
    """Build the model and side-by-side tables for one policy, or the ranking for several."""
    if len(report.policies) == 1:
        return [build_models_table(report.policies[0]), build_side_by_side_table(report)]
    return [build_ranking_table(report)] if report.policies else []


def select_displayed_runs(report: Report) -> dict[str, RunSummary]:
    """Return the policies by ascending cost, the baseline and the recorded run, keyed by label.

    The recorded run is omitted if it is identical to the baseline.
    """
    runs = {run.name: run for run in sort_runs_by_cost(report.policies)}
    if report.baseline:
        baseline_label = "(baseline)" if "baseline" in runs else "baseline"
        runs[baseline_label] = report.baseline
    if report.recorded and not is_baseline_same_as_recorded(report):
        runs[report.recorded.name] = report.recorded
    return runs


def has_distinct_savings(report: Report) -> bool:
    """Return whether savings relative to the recorded spend and to the baseline differ."""
    saving = report.recorded.saving if report.recorded else None
    return saving is not None and abs(saving) >= _BASELINE_COST_TOLERANCE


def build_models_table(run: RunSummary) -> TextTable:
    """Tabulate the calls, tokens and cost of each model in `run`."""
    rows = [
        [
            model_name,
            f"{model.calls:,}",
            format_cost_share(model.cost_usd, run.cost_usd),
            f"{model.failed_calls:,}",
            *(format_token_count(getattr(model, field)) for field in _TOKEN_HEADERS),
            format_usd(model.cost_usd),
        ]
        for model_name, model in run.models.items()
    ]
    footer = [
        "total",
        f"{run.calls:,}",
        "",
        f"{run.failed_calls:,}",
        *(format_token_count(_sum_model_tokens(run, field)) for field in _TOKEN_HEADERS),
        format_usd(run.cost_usd),
    ]
    table = TextTable(
        f"Models used by {run.name}",
        ["model", "calls", "share\nof cost", "failed", *_TOKEN_HEADERS.values(), "cost"],
        rows,
        footer=footer if len(rows) > 1 else (),
    )
    return drop_empty_columns(table, ["0"])


def build_side_by_side_table(report: Report) -> TextTable:
    """Tabulate one metric per row and one run of `report` per column, omitting empty rows."""
    runs = select_displayed_runs(report)
    formatters: dict[str, CellFormatter] = {
        "cost": lambda run: format_usd(run.cost_usd),
        "  95% confidence interval": lambda run: _format_interval(
            run.cost_interval_usd, format_usd
        ),
        "  per 30 days": lambda run: format_usd(run.monthly_cost_usd),
        "  routing calls": lambda run: format_usd(run.routing_cost_usd),
        "  rejected responses": lambda run: format_usd(run.rejected_usd),
        "  failed calls and tasks": lambda run: format_usd(run.wasted_usd),
        "  lost prompt cache": lambda run: format_usd(run.lost_cache_usd),
        **_build_saving_formatters(report, digits=1, separator=" "),
        "quality": lambda run: format_percent(run.quality),
        "  change in points": partial(_format_quality_delta, report),
        "  non-inferiority": lambda run: run.non_inferiority or "",
        "cost per success": lambda run: format_usd(run.cost_per_success_usd),
        "latency p50": partial(_format_latency, "p50"),
        "latency p95": partial(_format_latency, "p95"),
        "latency p99": partial(_format_latency, "p99"),
        "  routing, mean": lambda run: (
            format_duration(run.routing_latency_ms) if run.routing_latency_ms else ""
        ),
    }
    if any(run.calls != run.tasks for run in runs.values()):
        formatters["calls per task"] = lambda run: f"{run.calls_per_task:,.3f}"
    if any(run.failed_calls or run.failed_tasks for run in runs.values()):
        formatters["availability"] = lambda run: format_percent(run.availability, 2)
    formatters |= {
        "failed tasks": lambda run: f"{run.failed_tasks:,}",
        "truncated answers": lambda run: f"{run.truncated_answers:,}",
        "cost evidence": partial(_format_evidence, "cost"),
        "quality evidence": partial(_format_evidence, "quality"),
        "latency evidence": partial(_format_evidence, "latency"),
    }

    rows = []
    for label, format_cell in formatters.items():
        cells = [format_cell(run) for run in runs.values()]
        if label in _REQUIRED_ROW_LABELS or any(cell not in _EMPTY_VALUES for cell in cells):
            rows.append([label, *cells])
    notes = list(_iter_baseline_notes(report))
    return TextTable(
        f"Comparison with the {CONTROL_LABELS[report.control]}", ["", *runs], rows, notes
    )


def build_ranking_table(
    report: Report, saving_formatters: Mapping[str, CellFormatter] | None = None
) -> TextTable:
    """Tabulate the runs of `report` by ascending cost.

    `saving_formatters` maps a header to its formatter, and replaces the default saving columns.
    """
    if not saving_formatters:
        saving_formatters = _build_saving_formatters(report, digits=0, separator="\n")
    dominated_runs = [run for run in sort_runs_by_cost(report.policies) if run.dominated_by]
    dominated_names = {run.name for run in dominated_runs}
    rows = [
        [
            f"{label}†" if label in dominated_names else label,
            add_evidence_marker(format_usd(run.cost_usd), run.evidence.cost),
            *(format_cell(run) for format_cell in saving_formatters.values()),
            add_evidence_marker(format_percent(run.quality), run.evidence.quality),
            _format_quality_delta(report, run),
            _SHORT_TEST_LABELS.get(run.non_inferiority, ""),
            format_usd(run.cost_per_success_usd),
            add_evidence_marker(_format_latency("p95", run), run.evidence.latency),
            f"{run.failed_tasks:,}",
        ]
        for label, run in select_displayed_runs(report).items()
    ]

    notes = [
        f"† {run.name} is dominated in cost and quality by {run.dominated_by}."
        for run in dominated_runs
    ]
    metrics_text = "".join(cell for row in rows for cell in row[1:] if len(cell) > 1)
    legends = [
        f"{marker} {legend}" for marker, legend in _MARKER_LEGENDS.items() if marker in metrics_text
    ]
    if legends:
        notes.append(" ".join(legends))
    if report.policies:
        notes.append(
            f"Test: non-inferiority at a margin of {format_margin(report)}; ? is inconclusive."
        )
    notes.extend(_iter_baseline_notes(report))
    quality_headers = ["quality", "change (95%)", "test", "$ per\nsuccess"]
    headers = ["policy", "cost", *saving_formatters, *quality_headers, "p95", "failed"]
    table = TextTable("Policies, cheapest first", headers, rows, notes)
    return drop_empty_columns(table, _EMPTY_VALUES)


def format_scope_line(report: Report) -> str:
    """Describe the tasks of `report` and the date of its prices in one paragraph."""
    workload = report.workload
    prices = report.prices
    if prices.fixed_at or not workload.start:
        price_date = (prices.fixed_at or prices.date)[:10]
    else:
        price_date = "the date of each call"
    inputs = format_list(workload.inputs, _MAX_LISTED_INPUTS)
    return (
        f"{format_count(workload.tasks, 'task')} from {inputs}{format_period_clause(workload)}. "
        f"Priced as of {price_date}; `routecli models` lists each price and its source."
    )


def format_margin(report: Report) -> str:
    """Format the non-inferiority margin of `report`, as in `2 points`."""
    points = round(report.quality_margin * 100, 6)
    return f"{points:g} {'point' if points == 1 else 'points'}"


def add_evidence_marker(text: str, level: str) -> str:
    """Prefix `text` with the marker of the evidence `level`, unless the value is unknown."""
    return text if text == UNKNOWN_TEXT else _EVIDENCE_MARKERS.get(level, "") + text


def _sum_model_tokens(run: RunSummary, field: str) -> float | None:
    """Sum the token count `field` over the models of `run`. Return None if any is unknown."""
    token_counts = [getattr(model, field) for model in run.models.values()]
    return None if None in token_counts else sum(token_counts)


def _build_saving_formatters(
    report: Report, digits: int, separator: str
) -> dict[str, CellFormatter]:
    """Map each saving header to its formatter. `separator` is the break in a two-line header."""

    def format_saving_vs_recorded(run: RunSummary) -> str:
        return "" if run is report.recorded else format_percent(run.saving_vs_recorded, digits)

    def format_saving_vs_baseline(run: RunSummary) -> str:
        return "" if run is report.baseline else format_percent(run.saving, digits)

    if not has_distinct_savings(report):
        uses_recorded = report.control == "recorded" and any(
            run.saving_vs_recorded is not None for run in report.policies
        )
        if uses_recorded and not is_baseline_same_as_recorded(report):
            return {"saving": format_saving_vs_recorded}
        return {"saving": format_saving_vs_baseline}
    return {
        f"saving vs{separator}recorded": format_saving_vs_recorded,
        f"saving vs{separator}baseline": format_saving_vs_baseline,
    }


def _iter_baseline_notes(report: Report) -> Iterator[str]:
    """Yield a note that names the baseline model, if `report` has one."""
    if not report.baseline:
        return
    reason = f" ({report.baseline_chosen_by})" if report.baseline_chosen_by else ""
    note = f"The baseline routes every task to {report.baseline.name}{reason}."
    if is_baseline_same_as_recorded(report):
        note += " It is identical to the recorded run."
    elif report.recorded:
        note += f" Changes in quality are relative to the {CONTROL_LABELS[report.control]}."
    yield note


def _format_interval(interval: Interval | None, format_bound: Callable[[float], str]) -> str:
    return f"{format_bound(interval[0])} to {format_bound(interval[1])}" if interval else ""


def _format_quality_delta(report: Report, run: RunSummary) -> str:
    """Format the quality difference between `run` and the control, with its interval."""
    is_duplicate_of_control = run is report.baseline and is_baseline_same_as_recorded(report)
    if run is report.control_run or is_duplicate_of_control:
        return ""
    delta, interval, _ = RunComparison.from_report(run, report).quality_delta
    if interval == (0, 0):
        return "none"
    delta_text = format_score_delta(delta)
    # A comma instead of "to" keeps the comparison table within 80 columns.
    interval_text = ", ".join(map(format_score_delta, interval or ()))
    return f"{delta_text} ({interval_text})" if interval_text else delta_text


def _format_latency(percentile: str, run: RunSummary) -> str:
    return format_duration(getattr(run.latency_ms, percentile, None))


def _format_evidence(metric: MetricName, run: RunSummary) -> str:
    """Format the weakest evidence level of `metric`, with its share of tasks if below 100%."""
    level = getattr(run.evidence, metric)
    share = run.evidence.shares[metric][level]
    return str(level) if share == 1 else f"{format_percent(share, 0)} {level}"
