"""The estimates at a checkpoint of `record`, and the bounds of a replay of its stopped sample."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from routecli.analysis.control import run_control
from routecli.analysis.paired_comparison import (
    IntervalEstimate,
    estimate_cost_usd,
    estimate_quality_delta,
)
from routecli.analysis.task_totals import TaskTotals, compute_task_totals
from routecli.base.arrays import take
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count
from routecli.catalog.model import ModelInfo
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.policy.routes.model import ModelRoute
from routecli.policy.spec import Policy, PolicySpec
from routecli.replay.engine import ReplayEngine
from routecli.results.report import ControlName, Interval, Report, RunSummary
lazy from routecli.forecast.stopping_rules import (
    CheckpointEstimate,
    widen_cost_bounds,
    widen_quality_bounds,
)

_SAVING_RANGE = (-math.inf, 1.0)


class SequentialSample(NamedTuple):
    """A sample that was tested at checkpoints."""

    sample_size: int
    max_sample_size: int  # The planned maximum, or 0 if quality was not tested.
    cost_checkpoint_count: int  # 0 if the precision of the cost was not tested.


def estimate_models(
    engine: ReplayEngine, model_names: Sequence[str], control: ControlName | None
) -> list[CheckpointEstimate]:
    """Replay each of `model_names` on every task, and compare it with `control` if there is one."""
    engine = engine.without_rate_limits
    control_ledger = run_control(engine, control) if control else None
    control_totals = compute_task_totals(control_ledger) if control_ledger else None
    policies = (Policy(name, PolicySpec(route=ModelRoute(model=name))) for name in model_names)
    return [
        _estimate_model(compute_task_totals(engine.run_policy(policy)), control_totals)
        for policy in policies
    ]


def find_sequential_samples(
    models: Iterable[ModelInfo], outcome_index: OutcomeIndex
) -> dict[str, SequentialSample]:
    """Return, by name, the samples of those `models` that were tested at checkpoints."""
    samples = {}
    for model in models:
        model_outcomes = outcome_index.get_call_context(model).model_outcomes
        if not model_outcomes.sample_size:
            continue
        outcomes = model_outcomes.outcomes
        max_size, checkpoint_count = (
            int(np.fmax.reduce(take(column, model_outcomes.coverage.rows), initial=0))
            for column in (outcomes.sequential_max_sample, outcomes.cost_checkpoints)
        )
        if max_size or checkpoint_count:
            sample_size = model_outcomes.sample_size
            samples[model.name] = SequentialSample(sample_size, max_size, checkpoint_count)
    return samples


def apply_sequential_bounds(
    report: Report, samples_by_run: Mapping[str, Mapping[str, SequentialSample]]
) -> None:
    """Widen the bounds in `report` that rest on a sample that was tested at checkpoints.

    Args:
        report: The report, before its recommendation and its gates are decided.
        samples_by_run: The result of `find_sequential_samples` for each run, by its name.
    """
    baseline_samples = samples_by_run[report.baseline.name] if report.baseline else {}
    used_samples = dict(baseline_samples)
    for run in filter(None, (*report.policies, report.recorded, report.baseline)):
        samples = samples_by_run[run.name]
        used_samples |= samples
        _widen_run_bounds(run, list(samples.values()), list(baseline_samples.values()))
    report.add_warnings(
        _build_stopped_sample_warning(name, sample)
        for name, sample in used_samples.items()
        if sample.sample_size < sample.max_sample_size
    )


def _estimate_model(totals: TaskTotals, control_totals: TaskTotals | None) -> CheckpointEstimate:
    cost = estimate_cost_usd(totals)
    cost_interval_usd = cost.interval
    if cost.value is not None and totals.cost_usd.has_interval and not cost_interval_usd:
        cost_interval_usd = (cost.value, cost.value)  # Every call is measured.
    delta = estimate_quality_delta(totals, control_totals) if control_totals else IntervalEstimate()
    return CheckpointEstimate(
        cost_usd=cost.value,
        cost_interval_usd=cost_interval_usd,
        quality_delta=delta.value,
        quality_delta_interval=delta.interval,
        quality_delta_bounds=delta.bounds,
        is_control_sampled=bool(control_totals and control_totals.score.branch_errors),
    )


def _widen_run_bounds(
    run: RunSummary, samples: list[SequentialSample], baseline_samples: list[SequentialSample]
) -> None:
    """Widen the bounds of `run` for its `samples`, and its comparisons for `baseline_samples`."""
    all_samples = samples + baseline_samples
    run.quality_delta_vs_recorded_bounds = _widen_quality(
        run.quality_delta_vs_recorded_bounds, run.quality_delta_vs_recorded_interval, samples
    )
    run.quality_delta_bounds = _widen_quality(
        run.quality_delta_bounds, run.quality_delta_interval, all_samples
    )
    run.cost_bounds_usd = _widen_cost(
        run.cost_bounds_usd, run.cost_interval_usd, samples, (0.0, math.inf)
    )
    run.saving_vs_recorded_bounds = _widen_cost(
        run.saving_vs_recorded_bounds, run.saving_vs_recorded_interval, samples, _SAVING_RANGE
    )
    run.saving_bounds = _widen_cost(
        run.saving_bounds, run.saving_interval, all_samples, _SAVING_RANGE
    )


def _widen_quality(
    bounds: Interval | None, interval: Interval | None, samples: Iterable[SequentialSample]
) -> Interval | None:
    """Return the widest of `bounds` and the bounds that each of `samples` supports."""
    if bounds is None or interval is None:
        return bounds
    widened = (
        widen_quality_bounds(bounds, interval, sample.sample_size, sample.max_sample_size)
        for sample in samples
        if sample.max_sample_size
    )
    lowers, uppers = zip(bounds, *widened, strict=True)
    return min(lowers), max(uppers)


def _widen_cost(
    bounds: Interval | None,
    interval: Interval | None,
    samples: Iterable[SequentialSample],
    value_range: Interval,
) -> Interval | None:
    """Widen `bounds` for the most cost checkpoints among `samples`, within `value_range`."""
    checkpoint_count = max((sample.cost_checkpoint_count for sample in samples), default=0)
    if bounds is None or interval is None or not checkpoint_count:
        return bounds
    lower, upper = widen_cost_bounds(bounds, interval, checkpoint_count)
    return max(lower, value_range[0]), min(upper, value_range[1])


def _build_stopped_sample_warning(model_name: str, sample: SequentialSample) -> Diagnostic:
    return Diagnostic(
        "sample_stopped_early",
        f"The sample of {model_name} stopped at {format_count(sample.sample_size, 'task')} of at "
        f"most {sample.max_sample_size:,}. Tests and gates on its quality use bounds that allow "
        "for the checkpoints, and that can be wider than the interval shown.",
        {
            "model": model_name,
            "sample_size": sample.sample_size,
            "max_sample_size": sample.max_sample_size,
        },
    )
