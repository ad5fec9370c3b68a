"""Learning curves of adaptive routes: regret against the best fixed model in hindsight."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from routecli.analysis.task_totals import TaskTotals, compute_task_totals
from routecli.base.arrays import Floats, Ints
from routecli.catalog.catalog import ModelCatalog
from routecli.policy.backend import RoutePath, format_route_path
from routecli.policy.routes.adaptive import AdaptiveConfig, AdaptiveRoute
from routecli.policy.spec import Policy, PolicySpec
from routecli.replay.engine import ReplayEngine
from routecli.replay.ledger import Ledger
from routecli.results.search import LearningCurve, LearningCurveSegment

_MIN_SEGMENT_COUNT = 2
_MAX_SEGMENT_COUNT = 10
_MIN_TASKS_PER_SEGMENT = 20


def iter_learning_curves(
    policy: Policy, ledger: Ledger, totals: TaskTotals, engine: ReplayEngine
) -> Iterator[LearningCurve]:
    """Yield a curve for each adaptive route of `policy`, whose run is `ledger` and `totals`.

    `engine` replays each of the route's models. A route has no curve if its scores or costs are
    unknown, or if too few tasks reach it to show a trend.
    """
    routes = policy.spec.route.iter_routes()
    configs = [route.adaptive for route in routes if isinstance(route, AdaptiveRoute)]
    if not configs:
        return
    for route_path, path_codes in _group_path_codes_by_route(ledger).items():
        call_rows = np.flatnonzero(np.isin(ledger.calls.route_path_index, path_codes))
        task_rows = np.unique(ledger.calls.task[call_rows])
        segment_count = min(_MAX_SEGMENT_COUNT, len(task_rows) // _MIN_TASKS_PER_SEGMENT)
        if segment_count < _MIN_SEGMENT_COUNT:
            continue
        model_keys = {ledger.models[code].key for code in np.unique(ledger.calls.model[call_rows])}
        config = _find_config(configs, model_keys, engine.outcome_index.catalog)
        fixed_runs = [
            compute_task_totals(engine.run_policy(Policy(route.model, PolicySpec(route=route))))
            for route in config.from_
        ]
        if not all(run.score.is_known and run.cost_usd.is_known for run in (totals, *fixed_runs)):
            continue
        best_index = int(config.compute_utility(*_compute_means(fixed_runs, task_rows)).argmax())
        segment_rows = np.array_split(task_rows, segment_count)
        yield LearningCurve(
            policy=policy.name,
            place=format_route_path(route_path) if route_path else "",
            best_fixed=config.from_[best_index].model,
            stretches=_build_segments(config, totals, fixed_runs, best_index, segment_rows),
        )


def _group_path_codes_by_route(ledger: Ledger) -> dict[RoutePath, list[int]]:
    """Map the path of each adaptive route in `ledger` to the path codes of its branches."""
    path_codes_by_route: dict[RoutePath, list[int]] = defaultdict(list)
    for path_code, route_path in enumerate(ledger.route_paths):
        if route_path and route_path[-1].kind == AdaptiveRoute.kind:
            path_codes_by_route[route_path[:-1]].append(path_code)
    return path_codes_by_route


def _find_config(
    configs: Sequence[AdaptiveConfig], model_keys: set[str], catalog: ModelCatalog
) -> AdaptiveConfig:
    """Return the first of `configs` whose models are exactly `model_keys`, or else the first."""
    for config in configs:
        if model_keys == {catalog.resolve_model(route.model).key for route in config.from_}:
            return config
    return configs[0]


def _compute_means(runs: Sequence[TaskTotals], task_rows: Ints) -> tuple[Floats, Floats]:
    """Return the mean score and the mean cost over `task_rows` of each of `runs`."""
    scores = np.array([run.score.imputed_values[task_rows].mean() for run in runs])
    costs_usd = np.array([run.cost_usd.imputed_values[task_rows].mean() for run in runs])
    return scores, costs_usd


def _build_segments(
    config: AdaptiveConfig,
    adaptive_run: TaskTotals,
    fixed_runs: Sequence[TaskTotals],
    best_index: int,
    segment_rows: Sequence[Ints],
) -> list[LearningCurveSegment]:
    """Compare `adaptive_run` with `fixed_runs[best_index]` on each array in `segment_rows`."""
    best_column = best_index + 1  # Column 0 is the adaptive run.
    segments = []
    cumulative_task_count = 0
    for task_rows in segment_rows:
        task_count = len(task_rows)
        cumulative_task_count += task_count
        scores, costs_usd = _compute_means([adaptive_run, *fixed_runs], task_rows)
        utilities = config.compute_utility(scores, costs_usd)
        segments.append(
            LearningCurveSegment(
                last_task=cumulative_task_count,
                cost_usd=float(costs_usd[0] * task_count),
                quality=float(scores[0]),
                fixed_cost_usd=float(costs_usd[best_column] * task_count),
                fixed_quality=float(scores[best_column]),
                shortfall=float(utilities[best_column] - utilities[0]),
            )
        )
    return segments
