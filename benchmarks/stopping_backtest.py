"""The stopping rules of `record` on public workloads, checked against held-out outcomes.

Each trial orders the tasks as `record` does, and reveals the other models' outcomes one checkpoint
at a time. The replay with every outcome revealed is the ground truth. No API is called.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from benchmarks.backtest import SAMPLE_SIZE, Metrics, print_table
from benchmarks.backtest_workloads import WORKLOADS, BacktestWorkload
from benchmarks.harness import WORKLOADS_DIRECTORY, scale_size
from benchmarks.processes import isolate_scan_cache
from routecli.analysis.sequential_samples import estimate_models
from routecli.analysis.task_totals import compute_task_totals
from routecli.api.run_context import RunContext
from routecli.forecast.hypothesis_tests import decide_non_inferiority
from routecli.forecast.stopping_rules import CheckpointEstimate, StoppingRule
from routecli.live.sampling import shuffle_stratified
from routecli.results.hypothesis_tests import TestResult
from routecli.results.stopping import StopReason

TRIAL_COUNT = scale_size(int(os.environ.get("BACKTEST_TRIALS", 200)))
MARGIN = 0.02
PRECISION = 0.1


class Stop(NamedTuple):
    """The end of one model's sample."""

    reason: StopReason
    sample_size: int
    estimate: CheckpointEstimate


@dataclass
class Trial:
    """One random `order` of the tasks of `context`, with the estimates from its prefixes."""

    context: RunContext
    order: np.ndarray
    _estimates: dict[tuple[str, int], CheckpointEstimate] = field(default_factory=dict)

    def estimate_models(self, models: Sequence[str], sample_size: int) -> list[CheckpointEstimate]:
        """Estimate `models` from their outcomes on the first `sample_size` tasks."""
        if new_models := [name for name in models if (name, sample_size) not in self._estimates]:
            workload = self.context.workload
            outcomes = workload.outcomes
            is_visible = outcomes.is_recorded | np.isin(outcomes.task, self.order[:sample_size])
            workload = replace(workload, outcomes=outcomes.take(np.flatnonzero(is_visible)))
            engine = replace(self.context, workload=workload).engine
            estimates = estimate_models(engine, new_models, "recorded")
            for name, estimate in zip(new_models, estimates, strict=True):
                self._estimates[name, sample_size] = estimate
        return [self._estimates[name, sample_size] for name in models]

    def apply_rule(self, rule: StoppingRule, models: Sequence[str]) -> dict[str, Stop]:
        """Sample each of `models` until `rule` stops it."""
        stops: dict[str, Stop] = {}
        for sample_size in rule.plan_checkpoints():
            active_models = [name for name in models if name not in stops]
            estimates = self.estimate_models(active_models, sample_size)
            for name, estimate in zip(active_models, estimates, strict=True):
                if reason := rule.decide_stop(estimate, sample_size):
                    stops[name] = Stop(reason, sample_size, estimate)
        return stops


def run_backtest(workload: BacktestWorkload, trial_count: int) -> dict[str, Metrics]:
    """Return the metrics of each model of `workload`, over `trial_count` random task orders."""
    context = workload.load_context()
    tasks = context.workload.tasks
    models = workload.other_models
    truths = dict(zip(models, estimate_models(context.engine, models, "recorded"), strict=True))
    task_costs_usd = {
        name: compute_task_totals(context.engine.run_policy(policy)).cost_usd.imputed_values
        for name, policy in zip(models, context.policies, strict=False)
    }
    results: dict[str, list[Metrics]] = {name: [] for name in models}
    for seed in range(trial_count):
        trial = Trial(context, shuffle_stratified(tasks, tasks.is_chat, seed))
        fixed_estimates = trial.estimate_models(models, SAMPLE_SIZE)
        quality_stops = trial.apply_rule(StoppingRule(SAMPLE_SIZE, margin=MARGIN), models)
        precision_stops = trial.apply_rule(StoppingRule(len(tasks), precision=PRECISION), models)
        for name, fixed_estimate in zip(models, fixed_estimates, strict=True):
            costs_usd = task_costs_usd[name][trial.order]
            results[name].append(
                _measure_decision(quality_stops[name], fixed_estimate, truths[name], costs_usd)
                | _measure_cost(precision_stops[name], truths[name], costs_usd)
            )
    return {name: _aggregate_trials(trials) for name, trials in results.items()}


def _measure_decision(
    stop: Stop, fixed: CheckpointEstimate, truth: CheckpointEstimate, costs_usd: np.ndarray
) -> Metrics:
    """Compare `stop` and the test of the `fixed` sample with `truth`.

    A decision is right if it passes a model exactly when the true drop is within the margin.
    """
    is_acceptable = truth.quality_delta >= -MARGIN
    has_passed = stop.reason is StopReason.PASS
    has_fixed_passed = decide_non_inferiority(fixed.quality_delta_bounds, MARGIN) is TestResult.PASS
    return {
        "true quality delta": truth.quality_delta,
        "sequential usd": costs_usd[: stop.sample_size].sum(),
        "fixed usd": costs_usd[:SAMPLE_SIZE].sum(),
        "right": has_passed == is_acceptable,
        "right, fixed": has_fixed_passed == is_acceptable,
        "false pass": has_passed and not is_acceptable,
        "false pass, fixed": has_fixed_passed and not is_acceptable,
    }


def _measure_cost(stop: Stop, truth: CheckpointEstimate, costs_usd: np.ndarray) -> Metrics:
    """Compare the cost at `stop` with `truth`. A missing interval counts as a miss."""
    lower_usd, upper_usd = stop.estimate.cost_interval_usd or (np.nan, np.nan)
    return {
        "precision usd": costs_usd[: stop.sample_size].sum(),
        "cost error": abs((stop.estimate.cost_usd or 0) / truth.cost_usd - 1),
        "cost coverage": lower_usd <= truth.cost_usd <= upper_usd,
        "cost above interval": truth.cost_usd > upper_usd,
        "fully sampled": stop.sample_size == len(costs_usd),
    }


def _aggregate_trials(trials: Sequence[Metrics]) -> Metrics:
    """Return the median cost error of `trials`, and the mean of each other metric."""
    means = {name: float(np.mean([trial[name] for trial in trials])) for name in trials[0]}
    return means | {"cost error": float(np.median([trial["cost error"] for trial in trials]))}


def _summarize_models(models: Sequence[Metrics]) -> Metrics:
    """Pool the metrics of `models`. Dollars are relative to those of the fixed sample."""
    columns = {name: np.array([model[name] for model in models]) for name in models[0]}
    fixed_usd = columns["fixed usd"].sum()
    decision_names = ("right", "right, fixed", "false pass", "false pass, fixed")
    return {
        "dollars": columns["sequential usd"].sum() / fixed_usd,
        **{name: columns[name].mean() for name in decision_names},
        "precision dollars": columns["precision usd"].sum() / fixed_usd,
        "fully sampled": columns["fully sampled"].mean(),
        "worst cost error": columns["cost error"].max(),
        "worst cost coverage": columns["cost coverage"].min(),
        "worst cost above interval": columns["cost above interval"].max(),
    }


@isolate_scan_cache()
def main() -> None:
    if not WORKLOADS_DIRECTORY.is_dir():
        print("Skipped: set PUBLIC_WORKLOADS to the directory of the public workloads.")
        return
    results = {workload.name: run_backtest(workload, TRIAL_COUNT) for workload in WORKLOADS}
    model_rows: dict[tuple[str, ...], Metrics] = {
        (name, model): {"true quality delta": metrics["true quality delta"]}
        | _summarize_models([metrics])
        for name, result in results.items()
        for model, metrics in result.items()
    }
    groups = {name: list(result.values()) for name, result in results.items()}
    groups["all"] = [metrics for result in results.values() for metrics in result.values()]
    print(f"{TRIAL_COUNT} trials per workload, in {time.process_time():.0f} CPU seconds")
    print_table(("workload", "model"), model_rows)
    print_table(("workload",), {(name,): _summarize_models(rows) for name, rows in groups.items()})


if __name__ == "__main__":
    main()
