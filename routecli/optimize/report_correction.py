"""Correct the report of the cross-fitted replay with what the search knows."""

from collections.abc import Sequence

import numpy as np

from routecli.analysis.paired_comparison import IntervalEstimate
from routecli.analysis.recommendation import apply_recommendation
from routecli.base.arrays import Floats
from routecli.forecast.confidence_intervals import BOUND_CONFIDENCE, INTERVAL_LIMIT_CONFIDENCE
from routecli.optimize.outcome_matrix import OutcomeMatrix
from routecli.optimize.search import SearchResult
from routecli.results.report import Interval, Report, RunSummary
from routecli.results.search import BEST_CURVE


def apply_search_result(report: Report, search_result: SearchResult, chat_task_count: int) -> None:
    """Update `report`, the replay of the cross-fitted policy, with `search_result`.

    `chat_task_count` is the number of the workload's tasks that have a quality.
    """
    (run,) = report.policies
    summary = search_result.summary
    report.search = summary
    run.break_even = []  # There would be one for each fold.
    matrix = search_result.cross_validation.matrix
    held_out_score = search_result.cross_validation.selected_outcomes.score
    population_share = matrix.population_size / chat_task_count
    if "estimated" in run.evidence.shares["quality"]:
        _apply_held_out_quality(report, matrix, held_out_score, population_share)

    control = report.control_run
    if not summary.population and run.quality is not None and control and control.quality:
        summary.quality_kept = run.quality / control.quality
    elif control_quality := matrix.compute_mean(matrix.control_score):
        summary.quality_kept = matrix.compute_mean(held_out_score) / control_quality
    report.frontier = summary.curves.pop(BEST_CURVE)
    report.metrics = summary.rankings.get(summary.ranked_by or "")


def cover_final_policy(report: Report, final_run: RunSummary, cost_interval_usd: Interval) -> None:
    """Extend the cost and saving intervals of `report` to cover the policy that is written.

    The report estimates the cost of the folds' policies, but the written policy is another fit.

    Args:
        report: The replay of the cross-fitted policy.
        final_run: The replay of the written policy. It includes the error of the forecast, and
            the random assignment of a split.
        cost_interval_usd: The search's interval for that policy, from out-of-fold predictions.
    """
    (run,) = report.policies
    costs_usd = (*cost_interval_usd, *(final_run.cost_interval_usd or ()))
    run.cost_interval_usd = _extend_interval(run.cost_interval_usd, costs_usd)
    run.saving_interval = _extend_interval(
        run.saving_interval,
        (*_compute_savings(cost_interval_usd, report.baseline), *(final_run.saving_interval or ())),
    )
    run.saving_vs_recorded_interval = _extend_interval(
        run.saving_vs_recorded_interval,
        (
            *_compute_savings(cost_interval_usd, report.recorded),
            *(final_run.saving_vs_recorded_interval or ()),
        ),
    )


def _apply_held_out_quality(
    report: Report, matrix: OutcomeMatrix, held_out_score: Floats, population_share: float
) -> None:
    """Replace the forecast quality in `report` with one based on `held_out_score` for `matrix`.

    The replay forecasts unsampled tasks' scores from the whole sample, which includes each fold's
    training data. That forecast would reward a policy for overfitting the sample. The tasks of
    `matrix` represent `population_share` of the workload, and the rest stay as recorded.
    """
    (run,) = report.policies
    assert report.search
    # Outside a restricted population, the policy equals `recorded` but differs from the baseline.
    is_unrestricted = not report.search.population
    is_recorded_control = report.control == "recorded"
    interval = (
        run.quality_delta_vs_recorded_interval
        if is_recorded_control
        else run.quality_delta_interval
    )
    if interval == (0, 0):  # The policy is the control.
        return
    delta = IntervalEstimate()
    if is_recorded_control or is_unrestricted:
        delta = _estimate_mean(matrix, held_out_score - matrix.control_score, population_share)
    _set_quality(run, report.control_run, delta, matrix, held_out_score)

    baseline_delta = delta
    recorded_delta = _subtract_quality(run, report.recorded)
    if is_recorded_control:
        recorded_delta = delta
        baseline_delta = _subtract_quality(run, report.baseline)
        if matrix.default_model in matrix.models and is_unrestricted:
            baseline_score = matrix.score[:, matrix.models.index(matrix.default_model)]
            baseline_delta = _estimate_mean(
                matrix, held_out_score - baseline_score, population_share
            )
    run.quality_delta = baseline_delta.value
    run.quality_delta_interval = baseline_delta.interval
    run.quality_delta_bounds = baseline_delta.bounds
    run.quality_delta_vs_recorded = recorded_delta.value
    run.quality_delta_vs_recorded_interval = recorded_delta.interval
    run.quality_delta_vs_recorded_bounds = recorded_delta.bounds

    run.tasks_to_settle = None
    run.sample_plan = None
    apply_recommendation(report)


def _set_quality(
    run: RunSummary,
    control: RunSummary | None,
    delta: IntervalEstimate,
    matrix: OutcomeMatrix,
    held_out_score: Floats,
) -> None:
    """Set the quality of `run` to that of `control` plus `delta`, or to None if unknown."""
    forecast_quality = run.quality
    if not forecast_quality or not control or control.quality is None or delta.value is None:
        run.quality = run.quality_interval = run.cost_per_success_usd = None
        return
    quality = float(np.clip(control.quality + delta.value, 0, 1))
    lower_margin, upper_margin = matrix.clustered_sample.compute_margins(held_out_score)
    run.quality = quality
    run.quality_interval = (max(quality - lower_margin, 0.0), min(quality + upper_margin, 1.0))
    if run.cost_per_success_usd is not None:
        cost_per_task_usd = run.cost_per_success_usd * forecast_quality
        run.cost_per_success_usd = cost_per_task_usd / quality if quality else None


def _estimate_mean(matrix: OutcomeMatrix, deltas: Floats, scale: float) -> IntervalEstimate:
    """Estimate `scale` times the mean of `deltas`, which has one entry per task of `matrix`."""
    margins = [
        matrix.clustered_sample.compute_margins(deltas, confidence)
        for confidence in (INTERVAL_LIMIT_CONFIDENCE, BOUND_CONFIDENCE)
    ]
    mean = matrix.compute_mean(deltas) * scale
    return IntervalEstimate.from_margins(mean, np.array(margins) * scale, (-1, 1), len(matrix))


def _subtract_quality(run: RunSummary, reference: RunSummary | None) -> IntervalEstimate:
    """Return the quality of `run` minus that of `reference`, with no interval."""
    if run.quality is None or not reference or reference.quality is None:
        return IntervalEstimate()
    return IntervalEstimate(run.quality - reference.quality)


def _compute_savings(costs_usd: Sequence[float], reference: RunSummary | None) -> list[float]:
    """Convert `costs_usd` to savings against `reference`, if its cost is known."""
    if not reference or not reference.cost_usd:
        return []
    return [1 - cost_usd / reference.cost_usd for cost_usd in costs_usd]


def _extend_interval(interval: Interval | None, values: Sequence[float]) -> Interval | None:
    """Return the smallest interval that contains `interval` and `values`. None stays None."""
    if interval is None:
        return None
    return min(*interval, *values), max(*interval, *values)
