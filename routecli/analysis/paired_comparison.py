"""95% confidence intervals for a run's totals, and for its paired differences from another run.

Each interval adds two margins: the sampling error, from influence functions clustered by
conversation, and the worst case of the tasks whose value is unknown.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from routecli.analysis.task_totals import TaskMetric, TaskTotals
from routecli.base.arrays import Floats, has_any, is_constant, sum_column, take
from routecli.base.evidence import EvidenceLevel
from routecli.forecast.confidence_intervals import (
    BOUND_CONFIDENCE,
    INTERVAL_LIMIT_CONFIDENCE,
    Z_95,
    InfluenceValues,
    SumMoments,
    compute_score_moments,
    sum_by_conversation,
)
from routecli.results.report import Interval
from routecli.workload.tables import TaskTable

# The minimum effect size of the power analysis: a smaller score difference is not worth detecting.
NEGLIGIBLE_SCORE_DELTA = 0.01
_Z_POWER_80 = 0.841621
_MAX_SCORE = 1.0

# A 2x2 array. The rows are for the interval and the bounds, and the columns are lower and upper.
type Margins = Floats


class IntervalEstimate(msgspec.Struct, frozen=True):
    """A point estimate and its uncertainty. A field is None if it cannot be computed.

    Attributes:
        value: The point estimate.
        interval: The two-sided 95% confidence interval.
        bounds: The one-sided 95% lower and upper bounds, for hypothesis tests.
        sample_size: The number of tasks that determine the sampling error, or 0 without one.
    """

    value: float | None = None
    interval: Interval | None = None
    bounds: Interval | None = None
    sample_size: int = 0

    @classmethod
    def from_margins(
        cls, value: float, margins: Margins, value_range: Interval, sample_size: int
    ) -> IntervalEstimate:
        """Place `margins` around `value`, and clip the limits to `value_range`."""
        limits = np.clip(value + margins * (-1, 1), *value_range)
        interval, bounds = ((lower, upper) for lower, upper in limits.tolist())
        return cls(value, interval, bounds, sample_size)


_EXACT_ZERO = IntervalEstimate(0.0, (0.0, 0.0), (0.0, 0.0))


def estimate_cost_usd(totals: TaskTotals) -> IntervalEstimate:
    """Estimate the total cost of `totals` on this workload.

    There is no interval if every call was measured, or if the cost is unknown or assumed.
    """
    cost = totals.cost_usd
    if cost.total is None or not cost.has_interval:
        return IntervalEstimate(cost.total)
    influence_values = cost.influence_values
    if not influence_values.has_sampling_error and not cost.unknown_task_count:
        return IntervalEstimate(cost.total)
    margins = _compute_cost_margins(totals, influence_values, _sum_unmeasured_cost_usd(totals))
    margins += cost.compute_unknown_margins()
    sample_size = influence_values.sample_size
    return IntervalEstimate.from_margins(cost.total, margins, (0.0, math.inf), sample_size)


def estimate_quality(totals: TaskTotals) -> IntervalEstimate:
    """Estimate the mean score of the chat tasks in `totals`."""
    score = totals.score
    if score.mean is None or not score.has_interval:
        return IntervalEstimate(score.mean)
    scores = take(score.imputed_values, score.included_rows)
    margins = _compute_score_margins(totals.tasks, scores, score, score.influence_values, [score])
    margins += score.compute_unknown_margins(_MAX_SCORE)
    sample_size = score.influence_values.sample_size or score.task_count
    return IntervalEstimate.from_margins(
        score.mean, margins / score.task_count, (0.0, _MAX_SCORE), sample_size
    )


def estimate_quality_delta(candidate: TaskTotals, reference: TaskTotals) -> IntervalEstimate:
    """Estimate the mean score of `candidate` minus that of `reference`, paired by chat task.

    A task that ends with its recorded call in both runs differs by exactly 0, with or without a
    score. Only the other tasks need scores, and only they count toward the sample size.
    """
    population = candidate.score
    if not population.task_count:
        return IntervalEstimate()
    is_changed = population.is_included
    if has_any(candidate.is_unchanged) and has_any(reference.is_unchanged):
        is_changed = is_changed & ~(candidate.is_unchanged & reference.is_unchanged)
    if not has_any(is_changed):
        return _estimate_delta_without_changes(candidate)
    scores = candidate.score.restrict_to(is_changed)
    reference_scores = reference.score.restrict_to(is_changed)
    if scores.total is None or reference_scores.total is None:
        return IntervalEstimate()
    delta = (scores.total - reference_scores.total) / population.task_count
    if not (scores.has_interval and reference_scores.has_interval):
        return IntervalEstimate(delta)
    if candidate.has_same_calls(reference):
        return _EXACT_ZERO

    task_deltas = np.where(is_changed, scores.imputed_values - reference_scores.imputed_values, 0)
    influence_values = InfluenceValues.concatenate(
        [
            scores.forecast_influence,
            reference_scores.forecast_influence.scale_by(-1),
            scores.compute_decision_influence(task_deltas),
            reference_scores.compute_decision_influence(task_deltas),
        ]
    )
    margins = _compute_score_margins(
        candidate.tasks,
        take(task_deltas, population.included_rows),
        population,
        influence_values,
        [scores, reference_scores],
    )
    margins += scores.compute_unknown_margins(_MAX_SCORE)
    # The reference is subtracted, so its lower and upper margins swap.
    margins += reference_scores.compute_unknown_margins(_MAX_SCORE)[::-1]
    sample_size = influence_values.sample_size or scores.task_count
    return IntervalEstimate.from_margins(
        delta, margins / population.task_count, (-_MAX_SCORE, _MAX_SCORE), sample_size
    )


def estimate_saving(candidate: TaskTotals, reference: TaskTotals) -> IntervalEstimate:
    """Estimate 1 minus the cost ratio of `candidate` to `reference`, by the delta method.

    Only tasks that both runs completed are counted, so a failed task is not a saving. If either
    cost is a forecast, the interval is for this workload. If both are measured, it is for the
    population of tasks that the workload is drawn from.
    """
    if not (candidate.cost_usd.is_known and reference.cost_usd.is_known):
        return IntervalEstimate()
    candidate_usd = candidate.cost_usd.imputed_values
    reference_usd = reference.cost_usd.imputed_values
    if not (is_constant(candidate.is_completed) and is_constant(reference.is_completed)):
        is_completed_by_both = candidate.is_completed & reference.is_completed
        candidate_usd = candidate_usd * is_completed_by_both
        reference_usd = reference_usd * is_completed_by_both
    reference_total_usd = sum_column(reference_usd)
    if not reference_total_usd:
        return IntervalEstimate()
    ratio = sum_column(candidate_usd) / reference_total_usd
    saving = 1 - ratio
    if not (candidate.cost_usd.has_interval and reference.cost_usd.has_interval):
        return IntervalEstimate(saving)
    if candidate.has_same_calls(reference):
        return _EXACT_ZERO

    influence_values = InfluenceValues.concatenate(
        [candidate.cost_usd.influence_values, reference.cost_usd.influence_values.scale_by(-ratio)]
    )
    if influence_values.has_sampling_error:
        uncertain_usd = max(
            _sum_unmeasured_cost_usd(candidate), ratio * _sum_unmeasured_cost_usd(reference)
        )
        margins_usd = _compute_cost_margins(candidate, influence_values, uncertain_usd)
    else:
        cluster_terms = sum_by_conversation(candidate.tasks, candidate_usd - ratio * reference_usd)
        observation_effect = ratio * reference_total_usd / len(cluster_terms)
        margins_usd = _compute_margins(SumMoments.from_terms(cluster_terms), observation_effect)
    margins_usd += candidate.cost_usd.compute_unknown_margins()
    margins_usd += np.multiply(reference.cost_usd.compute_unknown_margins()[::-1], ratio)
    # These are the margins of the ratio, so they swap for the saving.
    margins = margins_usd[:, ::-1] / reference_total_usd
    sample_size = influence_values.sample_size or len(candidate.tasks)
    return IntervalEstimate.from_margins(saving, margins, (-math.inf, 1.0), sample_size)


def estimate_additional_task_count(
    delta: IntervalEstimate, candidate: TaskTotals, reference: TaskTotals
) -> int | None:
    """Estimate how many more scored tasks would detect the score `delta` with 80% power.

    Return None if `delta` is already significant, or if its whole interval is negligible.
    """
    if delta.value is None or not delta.interval:
        return None
    lower, upper = delta.interval
    if not lower <= 0 <= upper or max(-lower, upper) <= NEGLIGIBLE_SCORE_DELTA:
        return None
    influence_values = InfluenceValues.concatenate(
        [candidate.score.influence_values, reference.score.influence_values]
    )
    sample_size = influence_values.sample_size or len(candidate.tasks)
    standard_error = (upper - lower) / 2 / Z_95
    effect_size = max(abs(delta.value), NEGLIGIBLE_SCORE_DELTA)
    sample_size_factor = ((Z_95 + _Z_POWER_80) * standard_error / effect_size) ** 2
    return max(math.ceil(sample_size * (sample_size_factor - 1)), 1)


def _estimate_delta_without_changes(candidate: TaskTotals) -> IntervalEstimate:
    """Estimate the quality difference of a `candidate` whose tasks all end with the recorded call.

    It is exactly 0 unless decisions were imputed: a cascade that escalated every sampled task to
    the recorded model may still accept other answers.
    """
    score = candidate.score
    influence_values = score.compute_decision_influence(np.zeros(len(candidate.tasks)))
    if not influence_values.has_sampling_error:
        return _EXACT_ZERO
    margins = _compute_score_forecast_margins(candidate.tasks, influence_values, [score])
    return IntervalEstimate.from_margins(
        0.0, margins / score.task_count, (-_MAX_SCORE, _MAX_SCORE), influence_values.sample_size
    )


def _count_estimated_tasks(metric: TaskMetric) -> int:
    """Count the tasks of `metric` with a forecast value, or those with an imputed decision."""
    imputed_counts = [int(branches.is_imputed.sum()) for branches in metric.imputed_branches]
    # A task with a forecast value has the level ASSUMED if its routing decision is assumed.
    levels = (EvidenceLevel.ESTIMATED, EvidenceLevel.ASSUMED) if metric.branch_errors else ()
    forecast_count = sum(metric.task_counts_by_evidence.get(level, 0) for level in levels)
    return max([forecast_count, *imputed_counts])


def _sum_unmeasured_cost_usd(totals: TaskTotals) -> float:
    cost = totals.cost_usd
    return sum_column(cost.imputed_values[cost.evidence != EvidenceLevel.MEASURED])


def _compute_margins(moments: SumMoments, observation_effect: float) -> Margins:
    """Compute the margins of a sum with `moments`, at both confidence levels."""
    levels = (INTERVAL_LIMIT_CONFIDENCE, BOUND_CONFIDENCE)
    return np.array([moments.compute_margins(observation_effect, level) for level in levels])


def _compute_forecast_margins(
    tasks: TaskTable, influence_values: InfluenceValues, uncertain_total: float
) -> Margins:
    """Compute the margins of a total over `tasks` that has the error `influence_values`.

    One sampled conversation's share of `uncertain_total` sets the minimum margin, which allows
    for rare events that the sample does not contain.
    """
    cluster_terms = influence_values.sum_by_conversation(tasks)
    moments = SumMoments.from_terms(cluster_terms) + SumMoments(influence_values.prior_variance)
    observation_effect = uncertain_total / max(len(cluster_terms), 1)
    return _compute_margins(moments, observation_effect)


def _compute_cost_margins(
    totals: TaskTotals, influence_values: InfluenceValues, uncertain_usd: float
) -> Margins:
    """Compute the sampling margins of the cost of `totals`, of which `uncertain_usd` is forecast.

    The upper margin allows for escalations that are too rare to occur in the sample.
    """
    if not influence_values.has_sampling_error:
        return np.zeros((2, 2))
    margins = _compute_forecast_margins(totals.tasks, influence_values, uncertain_usd)
    escalation_margins = _compute_margins(SumMoments(), totals.cost_usd.escalation_effect)
    return np.asarray(np.maximum(margins, escalation_margins * (0, 1)))


def _compute_score_forecast_margins(
    tasks: TaskTable, influence_values: InfluenceValues, metrics: Sequence[TaskMetric]
) -> Margins:
    """Compute the forecast margins of a total of `metrics`. No score is off by more than 1."""
    estimated_counts = [_count_estimated_tasks(metric) for metric in metrics]
    margins = _compute_forecast_margins(tasks, influence_values, max(estimated_counts))
    return margins.clip(max=sum(estimated_counts) * _MAX_SCORE)


def _compute_score_margins(
    tasks: TaskTable,
    values: Floats,
    population: TaskMetric,
    influence_values: InfluenceValues,
    metrics: Sequence[TaskMetric],
) -> Margins:
    """Compute the margins of a total score: the larger of forecast and task-sampling error.

    Task-sampling error remains even when every score is measured.

    Args:
        tasks: The tasks, whose conversations are the clusters.
        values: The score, or score difference, of each task that `population` includes.
        population: The score metric over all chat tasks.
        influence_values: The influence of each sampled task on the total.
        metrics: The score metrics that the total is computed from. They may include fewer tasks
            than `population`.
    """
    centered_values = values - sum_column(values) / len(values)
    conversation_terms = sum_by_conversation(tasks, centered_values, population.included_rows)
    mean_cluster_size = len(values) / len(conversation_terms)
    task_moments = compute_score_moments(conversation_terms, mean_cluster_size)
    if not influence_values.has_sampling_error:
        return _compute_margins(task_moments, mean_cluster_size)

    # Forecast scores vary less than real scores, so add the residual variance of the sample.
    sampling_fraction = min(influence_values.sample_size / metrics[0].task_count, 1)
    forecast_terms = influence_values.sum_by_conversation(tasks)
    task_moments += SumMoments.from_terms(forecast_terms * math.sqrt(sampling_fraction))
    return np.maximum(
        _compute_margins(task_moments, mean_cluster_size),
        _compute_score_forecast_margins(tasks, influence_values, metrics),
    )
