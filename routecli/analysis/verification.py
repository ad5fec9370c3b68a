"""Comparison of a saved forecast with the logs after deployment.

The forecast is post-stratified: each of its traffic segments is scaled to that segment's actual
task count. The remaining difference is decomposed as a change in monthly spend is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from routecli.analysis.spending.change_attribution import (
    MonthlyModelUsage,
    MonthlyUsage,
    compute_spend_change,
)
from routecli.analysis.traffic_segments import summarize_traffic
from routecli.base.formatting import format_percent
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.units import COUNT_FIELDS
from routecli.replay.ledger import Ledger
from routecli.results.hypothesis_tests import TestResult
from routecli.results.report import RunSummary
from routecli.results.traffic import ModelUsage, TrafficSegment
from routecli.results.verification import ErrorCause, TrafficMetrics, Verification

_ROUNDING_TOLERANCE = 1e-9
_CALLS = "calls"
_COST = "cost_usd"


@dataclass
class _TrafficTotals:
    """A weighted sum of segments. Each model has its `_CALLS`, `_COST` and `COUNT_FIELDS`."""

    task_count: float = 0
    failure_count: float = 0
    sums_by_model: dict[str, dict[str, float]] = field(default_factory=dict)

    def add_segments(self, segments: Iterable[TrafficSegment], weight: float = 1) -> _TrafficTotals:
        """Add `weight` times each of `segments`, and return `self`."""
        for segment in segments:
            self.task_count += weight * segment.tasks
            self.failure_count += weight * segment.failed_tasks
            for name, usage in segment.models.items():
                sums = self.sums_by_model.setdefault(name, defaultdict(float))
                values = {_CALLS: usage.calls, _COST: usage.cost_usd, **usage.counts}
                for key, value in values.items():
                    sums[key] += weight * value
        return self

    def merge_aliases(self, catalog: ModelCatalog, names_by_key: dict[str, str]) -> None:
        """List each model under its name in `names_by_key`, to which new models are added."""
        merged_sums: dict[str, dict[str, float]] = {}
        for name, sums in self.sums_by_model.items():
            shared_name = names_by_key.setdefault(catalog.resolve_model(name).key, name)
            model_sums = merged_sums.setdefault(shared_name, defaultdict(float))
            for key, value in sums.items():
                model_sums[key] += value
        self.sums_by_model = merged_sums

    def compute_per_task(self, key: str) -> float:
        return sum(sums[key] for sums in self.sums_by_model.values()) / self.task_count

    def build_metrics(self, run: RunSummary) -> TrafficMetrics:
        """Summarize these totals, with the latency of `run`."""
        calls_per_task = self.compute_per_task(_CALLS)
        input_tokens = self.compute_per_task("input_tokens") or None
        return TrafficMetrics(
            calls_per_task=calls_per_task,
            input_tokens_per_task=input_tokens,
            output_tokens_per_task=self.compute_per_task("output_tokens") if input_tokens else None,
            cache_hit_rate=input_tokens
            and self.compute_per_task("cache_read_tokens") / input_tokens,
            failure_rate=self.failure_count / self.task_count,
            p95_ms=run.latency_ms.p95 if run.latency_ms else None,
            call_shares={
                name: sums[_CALLS] / self.task_count / calls_per_task
                for name, sums in self.sums_by_model.items()
            },
        )

    def build_usage(self, cost_usd: float, catalog: ModelCatalog, time_s: float) -> MonthlyUsage:
        """Express these totals as the usage of one task that costs `cost_usd` at `time_s`."""
        usage_by_model = {}
        for name, sums in self.sums_by_model.items():
            model = catalog.resolve_model(name)
            counts = np.array([sums[count_field] for count_field in COUNT_FIELDS])
            usage_by_model[model.key] = MonthlyModelUsage(
                model=model,
                call_count=sums[_CALLS] / self.task_count,
                mean_call_cost_usd=sums[_COST] / sums[_CALLS],
                # A model that has costs and no counts cannot be repriced.
                mean_usage_counts=counts / sums[_CALLS] if counts.any() else counts * np.nan,
            )
        return MonthlyUsage("", cost_usd, time_s, usage_by_model)


def get_segment_fields(forecast: RunSummary) -> list[str]:
    """Return the labels by which the traffic of `forecast` is segmented."""
    return list(forecast.traffic[0].labels) if forecast.traffic else []


def verify_forecast(
    forecast: RunSummary,
    actual: RunSummary,
    actual_ledger: Ledger,
    catalog: ModelCatalog,
    price_time_s: float,
    tolerance: float,
    omission: str | None,
) -> Verification:
    """Test whether the cost and the completion rate of `actual` are within `tolerance`.

    Args:
        forecast: The saved run, whose cost must be known.
        actual: The recorded run after deployment.
        actual_ledger: The calls of `actual`.
        catalog: Supplies the rates that separate token effects from price effects.
        price_time_s: The time of those rates.
        tolerance: The allowed relative error, beyond the forecast's confidence interval.
        omission: What the actual cost omits, if anything, which makes the result inconclusive.
    """
    assert forecast.cost_usd is not None
    names_by_key: dict[str, str] = {}
    forecast_segments = forecast.traffic or [_build_single_segment(forecast)]
    fields = [
        name
        for name in get_segment_fields(forecast)
        if actual_ledger.tasks.get_label_column(name).count_values()
    ]
    actual_segments = summarize_traffic(actual_ledger, fields)
    expected_totals, unmatched_share = _reweight_forecast(forecast_segments, actual_segments)
    expected_totals.merge_aliases(catalog, names_by_key)
    actual_totals = _TrafficTotals().add_segments(actual_segments)
    actual_totals.merge_aliases(catalog, names_by_key)

    unadjusted_usd = forecast.cost_usd / forecast.tasks
    original_usd = _TrafficTotals().add_segments(forecast_segments).compute_per_task(_COST)
    mix_factor = expected_totals.compute_per_task(_COST) / original_usd if original_usd else 1
    expected_usd = unadjusted_usd * mix_factor
    lower_usd, upper_usd = forecast.cost_interval_usd or (forecast.cost_usd, forecast.cost_usd)
    scale = mix_factor / forecast.tasks
    accepted_usd = (lower_usd * scale * (1 - tolerance), upper_usd * scale * (1 + tolerance))

    actual_usd = None if actual.cost_usd is None else actual.cost_usd / actual.tasks
    errors_usd: dict[ErrorCause, float] = {}
    if actual_usd is not None:
        errors_usd = _decompose_error(
            expected_totals.build_usage(expected_usd, catalog, price_time_s),
            actual_totals.build_usage(actual_usd, catalog, price_time_s),
        )
    forecast_metrics = expected_totals.build_metrics(forecast)
    actual_metrics = actual_totals.build_metrics(actual)
    status, objection = _decide_status(
        actual_usd, accepted_usd, forecast_metrics, actual_metrics, tolerance, omission
    )
    return Verification(
        status=status,
        policy=forecast.name,
        tolerance=tolerance,
        forecast_tasks=forecast.tasks,
        actual_tasks=actual.tasks,
        forecast_evidence=forecast.evidence.cost,
        forecast_cost_per_task_usd=expected_usd,
        unadjusted_cost_per_task_usd=unadjusted_usd,
        accepted_cost_per_task_usd=accepted_usd,
        actual_cost_per_task_usd=actual_usd,
        segment_fields=fields,
        unmatched_task_share=unmatched_share,
        error_usd_by_cause=errors_usd,
        main_cause=_find_main_cause(errors_usd, expected_usd),
        forecast=forecast_metrics,
        actual=actual_metrics,
        objection=objection,
    )


def _build_single_segment(run: RunSummary) -> TrafficSegment:
    """Treat all of `run`, whose JSON has no `traffic`, as one segment."""
    models = {
        name: ModelUsage(
            calls=model.calls - model.failed_calls,
            cost_usd=model.cost_usd,
            counts={key: count for key in COUNT_FIELDS if (count := getattr(model, key, None))},
        )
        for name, model in run.models.items()
        if model.cost_usd is not None and model.calls > model.failed_calls
    }
    return TrafficSegment({}, run.tasks, run.failed_tasks, models)


def _reweight_forecast(
    forecast_segments: Sequence[TrafficSegment], actual_segments: Sequence[TrafficSegment]
) -> tuple[_TrafficTotals, float]:
    """Scale `forecast_segments` to the task counts of `actual_segments`.

    Returns:
        The scaled totals, and the share of actual tasks that match no forecast segment. Those
        are given the forecast's overall mean.
    """
    totals = _TrafficTotals()
    task_counts: Counter[bool] = Counter()
    for actual in actual_segments:
        matches = [
            segment
            for segment in forecast_segments
            if actual.labels.items() <= segment.labels.items()
        ]
        task_counts[bool(matches)] += actual.tasks
        sources = matches or forecast_segments
        totals.add_segments(sources, actual.tasks / sum(segment.tasks for segment in sources))
    return totals, task_counts[False] / task_counts.total()


def _decompose_error(expected: MonthlyUsage, actual: MonthlyUsage) -> dict[ErrorCause, float]:
    """Split the difference in cost between `actual` and `expected` into its causes."""
    change = compute_spend_change(expected, actual)
    return {
        "calls_per_task": change.volume_usd,
        "model_mix": change.mix_usd,
        "tokens": change.tokens_usd - change.cache_usd,
        "prompt_cache": change.cache_usd,
        "price": change.price_usd,
    }


def _find_main_cause(errors_usd: dict[ErrorCause, float], expected_usd: float) -> ErrorCause | None:
    """Return the largest of `errors_usd` in the direction of their sum, or None if that is 0."""
    total_usd = sum(errors_usd.values())
    if abs(total_usd) <= _ROUNDING_TOLERANCE * expected_usd:
        return None
    return max(errors_usd, key=lambda cause: errors_usd[cause] * total_usd)


def _decide_status(
    actual_usd: float | None,
    accepted_usd: tuple[float, float],
    forecast: TrafficMetrics,
    actual: TrafficMetrics,
    tolerance: float,
    omission: str | None,
) -> tuple[TestResult, str | None]:
    """Return the status, and the reason if it is not a pass."""
    # Failed tasks are cheap, so they could hide an excess cost.
    min_completion_rate = (1 - forecast.failure_rate) * (1 - tolerance) - _ROUNDING_TOLERANCE
    if 1 - actual.failure_rate < min_completion_rate:
        return TestResult.FAIL, (
            f"{format_percent(actual.failure_rate)} of tasks failed, against a forecast of "
            f"{format_percent(forecast.failure_rate)}."
        )
    if actual_usd is None or omission:
        return TestResult.INCONCLUSIVE, omission or "The logs do not determine the actual cost."
    lower_usd, upper_usd = accepted_usd
    if actual_usd > upper_usd * (1 + _ROUNDING_TOLERANCE):
        return TestResult.FAIL, "The cost per task is above the accepted range."
    if actual_usd < lower_usd * (1 - _ROUNDING_TOLERANCE):
        return TestResult.FAIL, "The cost per task is below the accepted range."
    return TestResult.PASS, None
