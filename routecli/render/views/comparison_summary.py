"""Sentences on the cost, failures, quality and latency of one policy, relative to the control."""

import math
from collections.abc import Iterator

from routecli.analysis.control import CONTROL_LABELS, ZERO_TOLERANCE, RunComparison
from routecli.analysis.paired_comparison import NEGLIGIBLE_SCORE_DELTA
from routecli.analysis.recommendation import is_baseline_same_as_recorded
from routecli.base.formatting import (
    format_count,
    format_duration,
    format_percent,
    format_score_delta,
    format_usd,
)
from routecli.results.report import ControlName, Interval, Report, RunSummary

_LATENCY_RELATIVE_TOLERANCE = 0.02
# A saving interval narrower than this is shown with one decimal place.
_NARROW_INTERVAL_WIDTH = 0.03


def describe_policy(run: RunSummary, report: Report, subject: str) -> list[str]:
    """Describe `run` against the control of `report`. The first sentence starts with `subject`."""
    comparison = RunComparison.from_report(run, report)
    sentences = [
        _describe_cost(comparison, report, subject),
        _describe_cost_evidence(comparison, report),
        _describe_failures(comparison, report),
        *_describe_quality(comparison, report),
        _describe_latency(run, report),
    ]
    return [sentence for sentence in sentences if sentence]


def _describe_cost(comparison: RunComparison, report: Report, subject: str) -> str:
    """State the saving of `comparison`, as `subject`.

    If the control has no cost, the other reference run of `report` is used and named.
    """
    run = comparison.run
    if run.cost_usd is None:
        return f"{subject} has an unknown cost: too many of its calls lack token counts or a rate."
    if comparison.saving.value is None:
        other_name: ControlName = "baseline" if report.control == "recorded" else "recorded"
        comparison = RunComparison.from_report(run, report, other_name)
    reference = comparison.reference
    saving, interval, bounds = comparison.saving
    if not reference or saving is None or reference.name == run.name:
        return f"{subject} costs {format_usd(run.cost_usd)}."
    label = f"sending every task to {reference.name}"
    if reference is report.recorded:
        label = "the recorded spend"
        if report.baseline and is_baseline_same_as_recorded(report):
            label += f" on {report.baseline.name}"
    return f"{subject} {_describe_saving(run, reference, label, saving, interval, bounds)}."


def _describe_saving(
    run: RunSummary,
    reference: RunSummary,
    label: str,
    saving: float,
    interval: Interval | None,
    bounds: Interval | None,
) -> str:
    """Format the `saving` of `run` against `reference`, which `label` names, as a predicate.

    `interval` is two-sided. `bounds` are one-sided, and the recommendation tests the lower one.
    """
    detail = f"{format_usd(run.cost_usd)} against {format_usd(reference.cost_usd)}"
    if run.failed_tasks or reference.failed_tasks:
        label += ", on the tasks that both complete"
        detail += " in total"
    if abs(saving) < ZERO_TOLERANCE:
        return f"costs the same as {label} ({detail})"

    if interval and bounds and interval[0] <= 0 < bounds[0]:
        detail += f"; one-sided 95% lower bound {format_percent(bounds[0])}"
    elif interval:
        lower, upper = interval
        if lower <= 0 <= upper:
            return (
                f"shows no significant cost difference from {label} ({detail}; 95% confidence "
                f"interval of the saving {_format_percent_range(lower, upper)})"
            )
        if saving < 0:  # The sentence states a cost increase, so negate the interval.
            detail += f"; 95% confidence interval {_format_percent_range(-upper, -lower)}"
        else:
            detail += f"; 95% confidence interval {_format_percent_range(lower, upper)}"
    if saving < 0:
        return f"costs {format_percent(-saving, 0)} more than {label} ({detail})"
    return f"saves {format_percent(saving, 0)} against {label} ({detail})"


def _format_percent_range(lower: float, upper: float) -> str:
    decimal_places = 1 if upper - lower < _NARROW_INTERVAL_WIDTH else 0
    return f"{format_percent(lower, decimal_places)} to {format_percent(upper, decimal_places)}"


def _describe_cost_evidence(comparison: RunComparison, report: Report) -> str | None:
    """Return a caveat if either cost of `comparison` depends on assumptions."""
    run = comparison.run
    if run.cost_usd is None:
        return None
    compared_runs = comparison.compared_runs
    for compared_run in compared_runs:
        if share := compared_run.carried_over_share:
            subject = "This cost" if compared_run is run else "The baseline's cost"
            source = "the recorded model" if report.recorded else "the log"
            scope = "" if share == 1 else f" for {format_percent(share, 0)} of tasks"
            return (
                f"{subject} is assumed, not measured: token counts are carried over from "
                f"{source}{scope}, so an apparent saving may be a loss."
            )
    if any("assumed" in compared_run.evidence.shares["cost"] for compared_run in compared_runs):
        return "These costs depend on assumed values, not on measurements."
    return None


def _describe_failures(comparison: RunComparison, report: Report) -> str | None:
    """Compare the failed tasks of the runs in `comparison` and of the baseline, if any fail."""
    run = comparison.run
    control_count = comparison.reference_failure_count
    failure_counts = {CONTROL_LABELS[report.control]: control_count}
    if report.baseline and report.baseline.failed_tasks != control_count:
        failure_counts["baseline"] = report.baseline.failed_tasks
    if not run.failed_tasks and not any(failure_counts.values()):
        return None
    clauses = [f"the {label} fails {count:,}" for label, count in failure_counts.items()]
    own_clause = f"It fails {run.failed_tasks:,} of {format_count(run.tasks, 'task')}"
    return f"{'; '.join([own_clause, *clauses])}."


def _describe_quality(comparison: RunComparison, report: Report) -> Iterator[str]:
    """Yield the sentences on the quality difference of `comparison`, or else on the quality."""
    run = comparison.run
    delta, interval, _ = comparison.quality_delta
    if delta is None and run.quality is None:
        is_fully_unscored = run.evidence.shares["quality"].get("unknown") == 1
        answers = "its answers" if is_fully_unscored else "too many of its answers"
        yield f"Quality is unknown: {answers} were not scored."
        return
    if delta is None:
        quality_text = f"{format_percent(run.quality)} ({run.evidence.quality})"
        yield f"Its quality is {quality_text}, and that of the control is unknown."
        return
    reference_text = ""
    if report.recorded and not is_baseline_same_as_recorded(report):
        is_recorded = report.control == "recorded"
        reference_text = " against the recorded calls" if is_recorded else " against the baseline"
    if not interval:
        yield f"Quality {_describe_score_change(delta)}{reference_text}, based on assumed scores."
        return

    lower, upper = interval
    interval_text = (
        f"95% confidence interval {format_score_delta(lower)} to {format_score_delta(upper)}"
    )
    no_difference_text = f"There is no significant difference in quality{reference_text}"
    if lower == upper == 0:
        yield f"Quality is unchanged{reference_text}."
    elif not lower <= 0 <= upper:
        yield f"Quality {_describe_score_change(delta)}{reference_text} ({interval_text})."
    elif max(-lower, upper) <= NEGLIGIBLE_SCORE_DELTA:
        yield f"{no_difference_text} ({interval_text} points)."
    else:
        yield f"{no_difference_text}: {format_score_delta(delta)} points ({interval_text})."


def _describe_score_change(delta: float) -> str:
    """Format `delta` as a predicate, such as `falls 1.5 points`."""
    if abs(delta) < ZERO_TOLERANCE:
        return "is unchanged"
    verb = "rises" if delta > 0 else "falls"
    return f"{verb} {format_score_delta(delta).lstrip('+-')} points"


def _describe_latency(run: RunSummary, report: Report) -> str | None:
    """Compare the p95 latency of `run` with the control's, or else with the other reference."""
    reference_latencies = [
        reference.latency_ms
        for reference in (report.control_run, report.recorded, report.baseline)
        if reference and reference.latency_ms
    ]
    if not run.latency_ms or not reference_latencies:
        return None
    p95_ms = run.latency_ms.p95
    reference_p95_ms = reference_latencies[0].p95
    p95_text = format_duration(p95_ms)
    reference_text = format_duration(reference_p95_ms)
    if p95_text == reference_text:
        return f"p95 latency stays at {p95_text}."
    if math.isclose(p95_ms, reference_p95_ms, rel_tol=_LATENCY_RELATIVE_TOLERANCE):
        return f"p95 latency stays at about {p95_text}."
    verb = "rises" if p95_ms > reference_p95_ms else "falls"
    return f"p95 latency {verb} from {reference_text} to {p95_text}."
