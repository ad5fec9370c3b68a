"""Aggregation of one ledger into a `RunSummary`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from routecli.analysis.breakdowns import compute_daily_cost_usd, summarize_groups
from routecli.analysis.latency import TaskGraph, compute_task_latency, estimate_p95_bounds_ms
from routecli.analysis.missing_data import find_missing_data
from routecli.analysis.paired_comparison import (
    IntervalEstimate,
    estimate_additional_task_count,
    estimate_cost_usd,
    estimate_quality,
    estimate_quality_delta,
    estimate_saving,
)
from routecli.analysis.peak_load import compute_peak_load
from routecli.analysis.task_totals import (
    MAX_UNKNOWN_SHARE,
    TaskMetric,
    TaskTotals,
    get_evidence_label,
)
from routecli.base import call_status
from routecli.base.arrays import Floats, has_any, intersect_masks, is_constant, sum_column
from routecli.base.evidence import EvidenceLevel
from routecli.base.timestamps import SECONDS_PER_DAY, format_timestamp
from routecli.catalog.units import COST_CATEGORIES, CostCategory
from routecli.replay.ledger import BreakerEvent, Ledger
from routecli.results.report import (
    BreakerPeriod,
    EvidenceLabel,
    EvidenceSummary,
    MissingMetricName,
    ModelSummary,
    RunSummary,
)
from routecli.workload.schema import ROUTING_PURPOSES, CallPurpose
from routecli.workload.tables import CategoricalColumn, TaskTable
lazy from routecli.analysis.break_even import compute_break_evens
lazy from routecli.replay.agent_runs.replicates import compute_rejected_costs_usd

SECONDS_PER_MONTH = 30 * SECONDS_PER_DAY


@dataclass(frozen=True)
class ComparisonContext:
    """The reference runs and the breakdowns that all runs in one report share."""

    baseline: TaskTotals | None = None
    recorded: TaskTotals | None = None
    labels_by_field: Mapping[str, CategoricalColumn] = field(default_factory=dict)
    day_labels: CategoricalColumn | None = None
    task_graph: TaskGraph | None = None


def summarize_run(ledger: Ledger, totals: TaskTotals, context: ComparisonContext) -> RunSummary:
    """Summarize `ledger` and its task `totals`, with the comparisons that `context` allows."""
    calls = ledger.calls
    task_count = len(ledger.tasks)
    completed_count = int(sum_column(totals.is_completed))
    cost = estimate_cost_usd(totals)
    cost_usd = cost.value
    quality = estimate_quality(totals)
    model_summaries = _summarize_models(ledger)
    call_count = sum(model.calls for model in model_summaries.values())
    gaps = find_missing_data(ledger)
    carried_over_count = sum(gap.tasks for gap in gaps if gap.figure is MissingMetricName.TOKENS)
    run = RunSummary(
        name=ledger.name,
        cost_usd=cost_usd,
        cost_interval_usd=cost.interval,
        cost_bounds_usd=cost.bounds,
        cost_usd_by_token_type=_split_cost_usd(cost_usd, calls.total_usd_by_category),
        monthly_cost_usd=_divide_optional(cost_usd, _compute_duration_months(ledger.tasks)),
        quality=quality.value,
        quality_interval=quality.interval,
        cost_per_success_usd=_divide_optional(cost_usd, totals.score.total),
        latency_ms=compute_task_latency(totals),
        p95_bounds_ms=estimate_p95_bounds_ms(totals),
        tasks=task_count,
        calls=call_count,
        failed_calls=sum(model.failed_calls for model in model_summaries.values()),
        failed_tasks=task_count - completed_count,
        truncated_answers=int(sum_column(intersect_masks(calls.is_final, calls.is_truncated))),
        availability=completed_count / task_count,
        calls_per_task=call_count / task_count,
        routing_cost_usd=0.0,
        routing_latency_ms=0.0,
        rejected_usd=0.0,
        wasted_usd=0.0,
        lost_cache_usd=sum_column(calls.lost_cache_usd),
        carried_over_share=carried_over_count / task_count,
        input_tokens=_sum_tokens(calls.input_tokens),
        output_tokens=_sum_tokens(calls.output_tokens),
        evidence=_summarize_evidence(totals),
        gaps=gaps,
        models=model_summaries,
        breakers=_build_breaker_periods(ledger.breaker_events),
    )
    _add_overheads(run, ledger, totals)
    for field_name, labels in context.labels_by_field.items():
        run.by[field_name] = summarize_groups(totals, labels)
    if context.day_labels:
        run.days = compute_daily_cost_usd(ledger, context.day_labels)
    if context.task_graph:
        run.pipelines = context.task_graph.summarize_pipelines(totals)
    if context.baseline:
        run.break_even = compute_break_evens(ledger, context.baseline)
    add_comparisons(run, totals, context)
    return run


def _split_cost_usd(
    cost_usd: float | None, known_usd: Mapping[CostCategory, float]
) -> dict[str, float] | None:
    """Split `cost_usd`, which can include imputed costs, in the proportions of `known_usd`."""
    if cost_usd is None:
        return None
    known_total_usd = sum(known_usd.values())
    scale = cost_usd / known_total_usd if known_total_usd else 0.0
    return {category: known_usd.get(category, 0.0) * scale for category in COST_CATEGORIES}


def add_comparisons(run: RunSummary, totals: TaskTotals, context: ComparisonContext) -> None:
    """Set the saving and quality delta of `run` against each reference run in `context`."""
    if context.baseline:
        saving, quality_delta = _compare_totals(totals, context.baseline)
        run.saving = saving.value
        run.saving_interval = saving.interval
        run.saving_bounds = saving.bounds
        run.quality_delta = quality_delta.value
        run.quality_delta_interval = quality_delta.interval
        run.quality_delta_bounds = quality_delta.bounds
        run.quality_delta_evidence = _find_score_evidence(totals, context.baseline)
        run.tasks_to_settle = estimate_additional_task_count(
            quality_delta, totals, context.baseline
        )
    if context.recorded:
        saving, quality_delta = _compare_totals(totals, context.recorded)
        run.saving_vs_recorded = saving.value
        run.saving_vs_recorded_interval = saving.interval
        run.saving_vs_recorded_bounds = saving.bounds
        run.quality_delta_vs_recorded = quality_delta.value
        run.quality_delta_vs_recorded_interval = quality_delta.interval
        run.quality_delta_vs_recorded_bounds = quality_delta.bounds
        run.quality_delta_vs_recorded_evidence = _find_score_evidence(totals, context.recorded)


def sum_with_imputation(values: Floats) -> float | None:
    """Sum `values` with the mean imputed for NaN. Return None above `MAX_UNKNOWN_SHARE` NaN."""
    total = sum_column(values)
    if not np.isnan(total):
        return total
    if is_constant(values) or np.isnan(values).mean() > MAX_UNKNOWN_SHARE:
        return None
    return float(np.nanmean(values)) * len(values)


def _compare_totals(
    candidate: TaskTotals, reference: TaskTotals
) -> tuple[IntervalEstimate, IntervalEstimate]:
    """Estimate the saving and the quality delta of `candidate` against `reference`."""
    if candidate is reference:
        saving = IntervalEstimate(0.0 if candidate.cost_usd.is_known else None)
        quality_delta = IntervalEstimate(0.0 if candidate.score.is_known else None)
        return saving, quality_delta
    return estimate_saving(candidate, reference), estimate_quality_delta(candidate, reference)


def _find_score_evidence(candidate: TaskTotals, reference: TaskTotals) -> EvidenceLabel:
    """Return the weakest evidence of the score difference of `candidate` from `reference`.

    A task on which both runs end with the recorded call differs by exactly 0, scored or not.
    """
    metrics = (candidate.score, reference.score)
    if all(metric.weakest_evidence is EvidenceLevel.MEASURED for metric in metrics):
        return "measured"
    is_changed = ~(candidate.is_unchanged & reference.is_unchanged)
    is_compared = intersect_masks(candidate.tasks.is_chat, is_changed)
    # The product is 0, which is `MEASURED`, elsewhere. It is faster than a masked maximum.
    level = max((metric.evidence * is_compared).max() for metric in metrics)
    return get_evidence_label(EvidenceLevel(int(level)))


def _divide_optional(numerator: float | None, denominator: float | None) -> float | None:
    """Divide, or return None if either operand is None or `denominator` is 0."""
    if numerator is None or not denominator:
        return None
    return numerator / denominator


def _compute_duration_months(tasks: TaskTable) -> float | None:
    """Return the time span of `tasks` in 30-day months.

    Return None if the span is under a day, or if any task has no timestamp.
    """
    duration_s = float(tasks.time_s[-1] - tasks.time_s[0])
    if duration_s > 0 and tasks.is_total[-1]:
        # An aggregate row has the timestamp of the start of its period, so add one period.
        intervals_s = np.diff(tasks.time_s)
        duration_s += float(intervals_s[intervals_s > 0].min())
    return duration_s / SECONDS_PER_MONTH if duration_s >= SECONDS_PER_DAY else None


def _sum_tokens(token_counts: Floats) -> float | None:
    """Sum `token_counts` with imputation. A whole number is returned as an int, for the JSON."""
    total = sum_with_imputation(token_counts)
    if total is not None and total.is_integer():
        return int(total)
    return total


def _summarize_models(ledger: Ledger) -> dict[str, ModelSummary]:
    """Sum the calls in `ledger` by model, in descending order of cost."""
    calls = ledger.calls
    summaries = {}
    rows_by_model = ledger.group_rows_by_model()
    for model, (name, rows) in zip(ledger.models, rows_by_model.items(), strict=True):
        request_counts = calls.requests[rows]
        statuses = calls.status[rows]
        failure_count = 0.0
        if has_any(statuses):
            failure_count = sum_column(request_counts[call_status.has_failed(statuses)])
        peak_load = compute_peak_load(ledger, rows)
        summaries[name] = ModelSummary(
            provider=model.provider,
            calls=round(sum_column(request_counts)),
            failed_calls=round(failure_count),
            input_tokens=_sum_tokens(calls.input_tokens[rows]),
            output_tokens=_sum_tokens(calls.output_tokens[rows]),
            cache_read_tokens=_sum_tokens(calls.cache_read_tokens[rows]),
            cache_write_tokens=_sum_tokens(calls.cache_write_tokens[rows]),
            reasoning_tokens=_sum_tokens(calls.reasoning_tokens[rows]),
            cost_usd=sum_with_imputation(calls.cost_usd[rows]),
            peak_rpm=peak_load.rpm,
            peak_tpm=peak_load.tpm,
            rate_limit=ledger.rate_limit_usage.get((model.provider, model.key)),
        )
    sorted_names = sorted(summaries, key=lambda name: -(summaries[name].cost_usd or 0))
    return {name: summaries[name] for name in sorted_names}


def _add_overheads(run: RunSummary, ledger: Ledger, totals: TaskTotals) -> None:
    """Set the routing, wasted and rejected totals of `run` from the non-final calls in `ledger`."""
    calls = ledger.calls
    if is_constant(calls.is_final) and calls.is_final[0]:
        return
    is_routing = calls.has_purpose(*ROUTING_PURPOSES)
    is_wasted = call_status.has_failed(calls.status) | ~totals.is_completed[calls.task]
    is_rejected = calls.has_purpose(CallPurpose.ANSWER) & ~calls.is_final & ~is_wasted
    total_routing_latency_ms = sum_with_imputation(calls.latency_ms[is_routing])
    run.routing_latency_ms = _divide_optional(total_routing_latency_ms, run.tasks)
    run.routing_cost_usd = sum_with_imputation(calls.cost_usd[is_routing])
    run.wasted_usd = sum_with_imputation(calls.cost_usd[is_wasted])
    run.rejected_usd = sum_with_imputation(compute_rejected_costs_usd(ledger)[is_rejected])


def _summarize_evidence(totals: TaskTotals) -> EvidenceSummary:
    return EvidenceSummary(
        cost=get_evidence_label(totals.cost_usd.weakest_evidence),
        quality=get_evidence_label(totals.score.weakest_evidence),
        latency=get_evidence_label(totals.latency_ms.weakest_evidence),
        shares={
            "cost": _compute_evidence_shares(totals.cost_usd),
            "quality": _compute_evidence_shares(totals.score),
            "latency": _compute_evidence_shares(totals.latency_ms),
        },
    )


def _compute_evidence_shares(metric: TaskMetric) -> dict[EvidenceLabel, float]:
    """Return the share of tasks at each evidence level of `metric`, strongest level first."""
    total_count = sum(metric.task_counts_by_evidence.values())
    return {
        get_evidence_label(level): task_count / total_count
        for level, task_count in metric.task_counts_by_evidence.items()
    }


def _build_breaker_periods(events: Sequence[BreakerEvent]) -> list[BreakerPeriod]:
    """Convert the state transitions in `events` to the periods in which a breaker was open."""
    periods: list[BreakerPeriod] = []
    latest_period_by_breaker: dict[str, BreakerPeriod] = {}
    for time_s, breaker_name, transition in events:
        if transition == "opened":
            opened = format_timestamp(time_s)
            period = BreakerPeriod(breaker_name, opened, closed=None, failed_probes=0)
            latest_period_by_breaker[breaker_name] = period
            periods.append(period)
        elif transition == "closed":
            latest_period_by_breaker[breaker_name].closed = format_timestamp(time_s)
        else:
            latest_period_by_breaker[breaker_name].failed_probes += 1
    return periods
