"""Forecasts, gates and recommendations on public workloads, checked against held-out outcomes.

Each workload is converted to the log of one model. Each trial reveals the other models' outcomes
on a random sample of tasks and forecasts the whole workload. The replay with every outcome
revealed is the ground truth.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from benchmarks.backtest_workloads import WORKLOADS, BacktestWorkload
from benchmarks.harness import WORKLOADS_DIRECTORY, scale_size
from benchmarks.processes import isolate_scan_cache
from routecli.analysis.evaluation import PolicyEvaluator
from routecli.analysis.gate_thresholds import GateThresholds
from routecli.analysis.gates import evaluate_gates
from routecli.analysis.recommendation import apply_recommendation
from routecli.api.run_context import RunContext
from routecli.results.report import Interval, Report, RunSummary

TRIAL_COUNT = scale_size(int(os.environ.get("BACKTEST_TRIALS", 400)))
SAMPLE_SIZE = 200
_ONE_POINT = 0.01

type Metrics = dict[str, float]


@dataclass(frozen=True)
class BacktestResult:
    """The metrics of one workload, by (kind, name) of a policy and by set of candidates."""

    policies: dict[tuple[str, str], Metrics]
    recommendations: dict[str, Metrics]


def forecast_from_sample(context: RunContext, sampled_tasks: np.ndarray, seed: int = 0) -> Report:
    """Replay the policies of `context` with only the recorded outcomes and `sampled_tasks`."""
    outcomes = context.workload.outcomes
    visible_indices = np.flatnonzero(outcomes.is_recorded | np.isin(outcomes.task, sampled_tasks))
    workload = replace(context.workload, outcomes=outcomes.take(visible_indices))
    engine = replace(context, workload=workload, options=context.options | {"seed": seed}).engine
    return PolicyEvaluator(engine, control="recorded").build_report(context.policies)


def run_backtest(workload: BacktestWorkload, trial_count: int = TRIAL_COUNT) -> BacktestResult:
    """Forecast the policies of `workload` from `trial_count` random samples."""
    context = workload.load_context()
    category_codes = context.workload.tasks.get_label_column("category").codes
    truth = forecast_from_sample(context, np.arange(len(category_codes)))
    rng = np.random.default_rng(0)
    reports = [
        forecast_from_sample(context, _draw_stratified_sample(category_codes, rng), seed)
        for seed in range(trial_count)
    ]
    policy_metrics = {}
    for index, (kind, route) in enumerate(workload.list_routes()):
        is_model = isinstance(route, str)
        true_run = truth.policies[index]
        metrics = _measure_forecasts([report.policies[index] for report in reports], true_run)
        metrics |= _measure_gates([_keep_policies(report, [index]) for report in reports], true_run)
        metrics["repricing"] = np.nan
        if is_model:
            single_model_context = replace(context, policies=[context.policies[index]])
            (repriced,) = forecast_from_sample(single_model_context, np.empty(0, int)).policies
            metrics["repricing"] = repriced.cost_usd / true_run.cost_usd - 1
        policy_metrics[kind, route if is_model else f"policy {index + 1}"] = metrics
    candidate_counts = {"models": len(workload.other_models), "all": len(context.policies)}
    recommendations = {
        name: _measure_recommendations(
            [_keep_policies(report, range(count)) for report in reports], truth
        )
        for name, count in candidate_counts.items()
    }
    return BacktestResult(policy_metrics, recommendations)


def _draw_stratified_sample(category_codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw `SAMPLE_SIZE` tasks with equal probability, in proportion to their categories."""
    order = np.lexsort((rng.random(len(category_codes)), category_codes))
    positions = (np.arange(SAMPLE_SIZE) + rng.random()) * len(order) / SAMPLE_SIZE
    return order[positions.astype(int)]


def _keep_policies(report: Report, indices: Sequence[int]) -> Report:
    return msgspec.structs.replace(report, policies=[report.policies[index] for index in indices])


def _measure_forecasts(runs: Sequence[RunSummary], truth: RunSummary) -> Metrics:
    """Compare the estimates and intervals of `runs` with `truth`."""
    cost_errors = np.array([run.cost_usd for run in runs], float) / truth.cost_usd - 1
    cost_intervals = [run.cost_interval_usd for run in runs]
    saving_intervals = [run.saving_vs_recorded_interval for run in runs]
    quality_intervals = [run.quality_delta_vs_recorded_interval for run in runs]
    p95_error = np.nan
    if truth.latency_ms:
        p95_values_ms = np.array([run.latency_ms.p95 for run in runs])
        p95_error = np.median(np.abs(p95_values_ms / truth.latency_ms.p95 - 1))
    return {
        "true quality delta": truth.quality_delta_vs_recorded,
        "cost bias": np.nanmean(cost_errors),
        "cost error": np.nanmedian(np.abs(cost_errors)),
        "cost coverage": _compute_coverage(cost_intervals, truth.cost_usd),
        "cost width": _compute_median_width(cost_intervals) / truth.cost_usd,
        "saving coverage": _compute_coverage(saving_intervals, truth.saving_vs_recorded),
        "quality coverage": _compute_coverage(quality_intervals, truth.quality_delta_vs_recorded),
        "quality width": _compute_median_width(quality_intervals),
        "p95 error": p95_error,
    }


def _measure_gates(reports: Sequence[Report], truth: RunSummary) -> Metrics:
    """Return how often the policy of `reports` passes gates at or beyond its values in `truth`."""
    true_drop = -truth.quality_delta_vs_recorded
    thresholds_by_name = {
        "quality gate at limit": GateThresholds(max_quality_drop=true_drop),
        "quality gate 1 over": GateThresholds(max_quality_drop=true_drop - _ONE_POINT),
        "cost gate at limit": GateThresholds(max_cost=truth.cost_usd),
    }
    return {
        name: np.mean([evaluate_gates(thresholds, report)[0].passed for report in reports])
        for name, thresholds in thresholds_by_name.items()
    }


def _measure_recommendations(reports: Sequence[Report], truth: Report) -> Metrics:
    """Return how often `reports` recommend a policy, and one whose loss exceeds the margin."""
    true_deltas = {run.name: run.quality_delta_vs_recorded for run in truth.policies}
    for report in reports:
        apply_recommendation(report)
    names = [report.recommended_policy for report in reports if report.recommended_policy]
    deltas = np.array([true_deltas[name] for name in names])
    return {
        "recommends": len(deltas) / len(reports),
        "loses over the margin": np.count_nonzero(deltas < -truth.quality_margin) / len(reports),
    }


def _compute_coverage(intervals: Sequence[Interval | None], true_value: float) -> float:
    """Return the share of `intervals` that contain `true_value`. None counts as a miss."""
    covered_count = sum(low <= true_value <= high for low, high in filter(None, intervals))
    return covered_count / len(intervals)


def _compute_median_width(intervals: Sequence[Interval | None]) -> float:
    return float(np.median([high - low for low, high in filter(None, intervals)]))


def print_table(label_names: Sequence[str], rows: dict[tuple[str, ...], Metrics]) -> None:
    """Print `rows` in Markdown. The columns of their keys are named `label_names`."""
    column_names = [*label_names, *next(iter(rows.values()))]
    print(f"\n| {' | '.join(column_names)} |\n|{'---|' * len(column_names)}")
    for labels, metrics in rows.items():
        cells = ("" if np.isnan(value) else f"{value:.1%}" for value in metrics.values())
        print(f"| {' | '.join([*labels, *cells])} |")


def _summarize_by_kind(rows: dict[tuple[str, ...], Metrics]) -> dict[tuple[str, ...], Metrics]:
    """Return the mean and the worst of each coverage and gate metric in `rows`, by policy kind."""
    names = [name for name in next(iter(rows.values())) if "coverage" in name or "gate" in name]
    summary: dict[tuple[str, ...], Metrics] = {}
    for kind in [*dict.fromkeys(labels[1] for labels in rows), "all"]:
        members = [metrics for labels, metrics in rows.items() if kind in (labels[1], "all")]
        columns = {name: [metrics[name] for metrics in members] for name in names}
        summary[kind, "mean"] = {name: np.mean(values) for name, values in columns.items()}
        summary[kind, "worst"] = {
            name: min(values) if "coverage" in name else max(values)
            for name, values in columns.items()
        }
    return summary


@isolate_scan_cache()
def main() -> None:
    if not WORKLOADS_DIRECTORY.is_dir():
        print("Skipped: set PUBLIC_WORKLOADS to the directory of the public workloads.")
        return
    with ProcessPoolExecutor(int(os.environ.get("BENCH_WORKERS", 2))) as executor:
        results = list(zip(WORKLOADS, executor.map(run_backtest, WORKLOADS), strict=True))
    policy_rows = {
        (workload.name, *labels): metrics
        for workload, result in results
        for labels, metrics in result.policies.items()
    }
    recommendation_rows = {
        (workload.name, candidates): metrics
        for workload, result in results
        for candidates, metrics in result.recommendations.items()
    }
    print(f"{TRIAL_COUNT} samples of {SAMPLE_SIZE} tasks per workload")
    print_table(("workload", "kind", "policy"), policy_rows)
    print_table(("kind", "statistic"), _summarize_by_kind(policy_rows))
    print_table(("workload", "candidates"), recommendation_rows)


if __name__ == "__main__":
    main()
