"""The optional tables of a report, each displayed only if it has rows."""

from collections.abc import Mapping, Sequence

from routecli.analysis.breakdowns import CALENDAR_FIELDS, split_breakdown_fields
from routecli.analysis.cost_reconciliation import exceeds_cost_tolerance
from routecli.base.formatting import (
    UNKNOWN_TEXT,
    format_count,
    format_duration,
    format_list,
    format_percent,
    format_score_delta,
    format_usd,
)
from routecli.render.document import TextTable, drop_empty_columns
from routecli.render.views.rate_limit_table import build_rate_limit_table
from routecli.render.views.search_tables import build_search_tables
from routecli.results.report import BreakEven, Report, RunSummary
from routecli.results.search import LearningCurve

_MAX_BREAKDOWN_ROWS = 31
_MAX_BREAKER_ROWS = 10
_MAX_CRITICAL_PATH_TASKS = 8
_MAX_BAR_CHARS = 16
# The score difference that fills a bar is at least this, so that noise does not look large.
_MIN_BAR_SCALE = 0.01
_REFERENCE_NOTES = {
    "random_mix": "Random mix: the highest quality that a random split of two models reaches at "
    "this cost.",
    "oracle": "Oracle: the cheapest top-scoring response to each task, selected in hindsight. It "
    "is an upper bound for any router.",
}


def build_detail_tables(
    report: Report, runs: Mapping[str, RunSummary], has_distinct_savings: bool
) -> list[TextTable]:
    """Build the non-empty detail tables of `report`, whose displayed runs are `runs`."""
    tables = list(build_search_tables(report))
    for run in report.policies:
        tables.extend(map(build_learning_curve_table, run.learning))
    tables.append(_build_references_table(report, has_distinct_savings))
    tables.append(_build_break_even_table(report.policies))
    first_run = next(iter(runs.values()))
    tables.extend(build_breakdown_table(field, runs, report.recorded) for field in first_run.by)
    has_failures = any(run.failed_calls or run.failed_tasks for run in runs.values())
    # For a single policy, the side-by-side table already has these metrics.
    if has_failures and len(report.policies) > 1:
        tables.append(_build_failures_table(runs))
    tables.append(build_rate_limit_table(runs))
    tables.append(_build_breakers_table(report.policies))
    tables.append(_build_pipelines_table(runs))
    tables.append(build_reconciliation_table(report))
    return [table for table in tables if table.rows]


def build_breakdown_table(
    field: str, runs: Mapping[str, RunSummary], recorded: RunSummary | None = None
) -> TextTable:
    """Tabulate the first of `runs` by `field`, next to the baseline and `recorded`.

    Calendar fields list every group in order. Other fields list the most expensive groups.
    """
    label, run = next(iter(runs.items()))
    baseline = runs.get("baseline")
    baseline_groups = baseline.by[field] if baseline and baseline is not run else {}
    recorded_groups = recorded.by[field] if recorded and recorded.name in runs else {}
    groups = list(run.by[field].items())
    total_usd = sum(group.cost_usd or 0 for _, group in groups)
    if set(split_breakdown_fields([field])).isdisjoint(CALENDAR_FIELDS):
        groups.sort(key=lambda item: (-(item[1].cost_usd or 0), -item[1].tasks))
        groups = groups[:_MAX_BREAKDOWN_ROWS]

    rows = []
    for value, group in groups:
        baseline_group = baseline_groups.get(value)
        recorded_group = recorded_groups.get(value)
        rows.append(
            [
                value,
                f"{group.tasks:,}",
                format_usd(group.cost_usd),
                format_cost_share(group.cost_usd, run.cost_usd and total_usd),
                format_usd(recorded_group.cost_usd if recorded_group else None),
                format_usd(baseline_group.cost_usd if baseline_group else None),
                format_percent(group.quality),
                format_percent(baseline_group.quality if baseline_group else None),
                format_duration(group.mean_latency_ms),
                f"{group.failed_tasks:,}",
            ]
        )
    headers = [
        field,
        "tasks",
        "cost",
        "share\nof cost",
        "recorded\ncost",
        "baseline\ncost",
        "quality",
        "baseline\nquality",
        "mean\nlatency",
        "failed",
    ]
    notes = _build_omission_notes(len(run.by[field]) - len(rows), "value")
    table = TextTable(f"{label}, by {field}", headers, rows, notes)
    return drop_empty_columns(table, (UNKNOWN_TEXT, "0"))


def format_cost_share(cost_usd: float | None, total_usd: float | None) -> str:
    """Format `cost_usd` as a share of `total_usd`. The share is unknown if either is."""
    return format_percent(cost_usd / total_usd if cost_usd is not None and total_usd else None)


def build_reconciliation_table(report: Report) -> TextTable:
    """Tabulate each model's logged cost next to the cost computed from its token counts."""
    rows = [
        [
            model_name,
            f"{entry.tasks:,}",
            format_usd(entry.logged_usd),
            format_usd(entry.priced_usd),
            "differs" if exceeds_cost_tolerance(entry) else "",
        ]
        for model_name, entry in report.reconciliation.items()
    ]
    entries = report.reconciliation.values()
    footer = [
        "total",
        f"{sum(entry.tasks for entry in entries):,}",
        format_usd(sum(entry.logged_usd for entry in entries)),
        format_usd(sum(entry.priced_usd for entry in entries)),
        "",
    ]
    table = TextTable(
        "Cost reconciliation",
        ["model", "tasks", "logged cost", "computed cost", ""],
        rows,
        text_columns=(0, 4),
        footer=footer if len(rows) > 1 else (),
    )
    return drop_empty_columns(table, [""])


def build_learning_curve_table(curve: LearningCurve) -> TextTable:
    """Tabulate each segment of `curve` next to the best fixed choice, with a bar for the lead."""
    bar_scale = max(_MIN_BAR_SCALE, *(abs(segment.shortfall) for segment in curve.stretches))
    rows = []
    first_task = 1
    for segment in curve.stretches:
        bar_character = "█" if segment.shortfall < 0 else "░"
        bar_length = round(abs(segment.shortfall) / bar_scale * _MAX_BAR_CHARS)
        rows.append(
            [
                f"{first_task:,}-{segment.last_task:,}",
                format_percent(segment.quality),
                format_usd(segment.cost_usd),
                format_percent(segment.fixed_quality),
                format_usd(segment.fixed_cost_usd),
                format_score_delta(-segment.shortfall),
                bar_character * bar_length,
            ]
        )
        first_task = segment.last_task + 1

    title = f"Learning curve of {curve.policy}"
    if curve.place:
        title += f" ({curve.place})"
    note = (
        f"The best fixed choice in hindsight is {curve.best_fixed}. The lead over it is in score "
        "points, with cost converted at the route's `tolerance`: █ positive, ░ negative."
    )
    headers = ["tasks", "quality", "cost", "fixed\nquality", "fixed\ncost", "lead", ""]
    return TextTable(title, headers, rows, [note], text_columns=(0, 6))


def _build_omission_notes(omitted_count: int, noun: str) -> list[str]:
    if omitted_count <= 0:
        return []
    return [f"--format json lists {format_count(omitted_count, f'more {noun}')}."]


def _build_references_table(report: Report, has_distinct_savings: bool) -> TextTable:
    """Tabulate the reference policies of `report`, except models that are already policies."""
    policy_names = {run.name for run in report.policies}
    references = [
        reference
        for reference in report.references
        if reference.kind != "single" or reference.name not in policy_names
    ]
    rows = [
        [
            reference.name,
            format_usd(reference.cost_usd),
            format_percent(reference.saving, 0),
            format_percent(reference.quality),
            reference.evidence,
        ]
        for reference in references
    ]
    kinds = {reference.kind for reference in references}
    notes = [note for kind, note in _REFERENCE_NOTES.items() if kind in kinds]
    saving_header = "saving vs\nbaseline" if has_distinct_savings else "saving"
    headers = ["", "cost", saving_header, "quality", "evidence"]
    return drop_empty_columns(TextTable("Reference policies", headers, rows, notes), [UNKNOWN_TEXT])


def _build_break_even_table(runs: Sequence[RunSummary]) -> TextTable:
    """Tabulate the break-even rate of each cascade and classifier in `runs`."""
    rows = []
    for run in runs:
        for break_even in run.break_even:
            route_path = f"{run.name} > {break_even.place}" if break_even.place else run.name
            rows.append([route_path, _describe_break_even(break_even)])
    return TextTable("Break-even", ["", ""], rows, text_columns=(0, 1))


def _describe_break_even(break_even: BreakEven) -> str:
    """State the misclassification or escalation rate at which a route's saving is zero."""
    rate = break_even.break_even_rate
    if break_even.kind == "classifier":
        if rate <= 0:
            return "The classifier has no saving, even if every label is correct."
        if rate >= 1:
            return "The classifier saves even if every task routed to a cheaper model is rerun."
        return (
            f"The saving is zero if {format_percent(rate, 0)} of the tasks routed to a cheaper "
            "model are rerun on the baseline."
        )
    current_rate_text = f"{format_percent(break_even.rate, 0)} of tasks escalate"
    if rate <= 0:
        return f"{current_rate_text}. The first step alone costs more than the baseline."
    if rate >= 1:
        return f"{current_rate_text}. The saving stays positive even at 100%."
    return f"{current_rate_text}. The saving is zero at {format_percent(rate, 0)}."


def _build_failures_table(runs: Mapping[str, RunSummary]) -> TextTable:
    """Tabulate the availability of each of `runs` and the cost of its failures."""
    rows = [
        [
            label,
            format_percent(run.availability, 2),
            f"{run.failed_calls:,}",
            f"{run.calls_per_task:,.2f}",
            format_usd(run.wasted_usd),
            format_usd(run.lost_cache_usd),
            format_usd(run.cost_per_success_usd),
        ]
        for label, run in runs.items()
    ]
    headers = [
        "",
        "availability",
        "failed\ncalls",
        "calls\nper task",
        "wasted",
        "lost\ncache",
        "cost per\nsuccess",
    ]
    return drop_empty_columns(TextTable("Failures", headers, rows), (UNKNOWN_TEXT, "$0.00"))


def _build_breakers_table(runs: Sequence[RunSummary]) -> TextTable:
    """Tabulate the periods during which a circuit breaker of `runs` was open."""
    rows = [
        [
            period.breaker if len(runs) == 1 else f"{run.name}: {period.breaker}",
            _format_timestamp(period.opened),
            _format_timestamp(period.closed) if period.closed else "still open",
            f"{period.failed_probes:,}",
        ]
        for run in runs
        for period in run.breakers
    ]
    return TextTable(
        "Circuit breakers",
        ["breaker", "opened (UTC)", "closed", "failed probes"],
        rows[:_MAX_BREAKER_ROWS],
        notes=_build_omission_notes(len(rows) - _MAX_BREAKER_ROWS, "open period"),
        text_columns=(0, 1, 2),
    )


def _format_timestamp(timestamp: str) -> str:
    """Format an ISO 8601 `timestamp` as `YYYY-MM-DD HH:MM:SS`."""
    return timestamp[:19].replace("T", " ")


def _build_pipelines_table(runs: Mapping[str, RunSummary]) -> TextTable:
    """Tabulate the end-to-end pipeline latency of `runs`, noting the first run's critical path."""
    rows = []
    notes: list[str] = []
    for label, run in runs.items():
        pipelines = run.pipelines
        if not pipelines or not pipelines.slowest:
            continue
        slowest = pipelines.slowest[0]
        latency_ms = pipelines.latency_ms
        rows.append(
            [
                label,
                f"{pipelines.count:,}",
                f"{pipelines.failed:,}",
                format_duration(latency_ms.p50 if latency_ms else None),
                format_duration(latency_ms.p95 if latency_ms else None),
                format_duration(slowest.latency_ms),
            ]
        )
        if not notes:
            critical_path = format_list(slowest.critical_path, _MAX_CRITICAL_PATH_TASKS)
            notes.append(f"Critical path of the slowest pipeline under {label}: {critical_path}.")
    headers = ["", "pipelines", "failed", "p50", "p95", "slowest"]
    return drop_empty_columns(TextTable("Pipelines, end to end", headers, rows, notes), ["0"])
