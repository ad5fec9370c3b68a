"""The replay engine, which runs policies on one workload and returns their ledgers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from routecli.base.allocator import release_freed_memory
from routecli.base.arrays import Array, concatenate, has_any, make_constant_column
from routecli.base.errors import InputError
from routecli.catalog.model import ModelInfo
from routecli.forecast.call_cost import estimate_max_call_cost_usd
from routecli.forecast.outcome_index import UNNAMED_MODEL, ModelCallContext, OutcomeIndex
from routecli.policy.backend import RoutePath, RouteStep
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.policy.offered_options import find_unoffered_options
from routecli.policy.option_validation import (
    build_unoffered_option_warnings,
    validate_route_options,
)
from routecli.policy.route import Route
from routecli.policy.routes.model import ModelRoute
from routecli.policy.spec import Policy, PolicySpec
from routecli.policy.text_requirements import require_prompt_text
from routecli.replay.attempts import AttemptBatch
from routecli.replay.billing import build_call_table
from routecli.replay.context import ReplayContext
from routecli.replay.fault_injection import FaultInjector, FaultSpec
from routecli.replay.ledger import ImputedBranches, Ledger
from routecli.replay.ledger_builder import build_ledger_segments
from routecli.replay.prompt_cache.recorded_usage import (
    RecordedCacheUsage,
    compute_recorded_cache_usage,
)
from routecli.replay.rate_limit_usage import summarize_rate_limits
from routecli.replay.recorded_calls import RecordedCalls
from routecli.replay.route_options import RouteOptionUpdater
from routecli.replay.windows import DEFAULT_WINDOW_SIZE, RoutingResult, WindowedRouter

RECORDED_POLICY_NAME = "as recorded"


@dataclass(frozen=True)
class ReplayEngine:
    """Replays policies on one workload, sharing its estimators and faults among them.

    Attributes:
        outcome_index: The workload and its outcomes.
        baseline_model: The model to compare with. It is also the default for tasks that match no
            route and have no recorded model.
        faults: The faults to inject into every run except the recorded one.
        window_size: The maximum number of tasks routed at once. It does not affect results.
        applies_rate_limits: Whether the models' `limits` reject calls, except in the recorded run.
    """

    outcome_index: OutcomeIndex
    baseline_model: ModelInfo | None = None
    faults: Sequence[FaultSpec] = ()
    window_size: int = DEFAULT_WINDOW_SIZE
    applies_rate_limits: bool = True

    @cached_property
    def without_rate_limits(self) -> ReplayEngine:
        """This engine with unlimited capacity, for measuring a model on every task."""
        has_limits = self.outcome_index.catalog.has_rate_limits
        return replace(self, applies_rate_limits=False) if has_limits else self

    @cached_property
    def recorded_calls(self) -> RecordedCalls:
        return RecordedCalls(self.outcome_index.workload)

    @cached_property
    def recorded_cache_usage(self) -> RecordedCacheUsage | None:
        return compute_recorded_cache_usage(self.outcome_index)

    @cached_property
    def fault_injector(self) -> FaultInjector | None:
        if not self.faults:
            return None
        return FaultInjector(
            fault_specs=self.faults,
            tasks=self.outcome_index.workload.tasks,
            catalog=self.outcome_index.catalog,
            seed=self.outcome_index.seed,
        )

    def run_policy(
        self, policy: Policy, traced_row: int | None = None, suspend_on_missing: bool = False
    ) -> Ledger:
        """Replay `policy` on every task.

        Args:
            policy: The policy to replay.
            traced_row: The row of a task whose routing decisions go to `Ledger.trace_messages`.
            suspend_on_missing: Whether a call with no stored outcome ends its task as PENDING.
        """
        replay_context = self._build_replay_context(suspend_on_missing, traced_row)
        return self.bill_routing(policy, self._route_tasks(policy, replay_context))

    def route_policy(self, policy: Policy) -> RoutingResult:
        """Run the first stage of `run_policy`, which selects the calls of each task."""
        return self._route_tasks(policy, self._build_replay_context(suspend_on_missing=False))

    def bill_routing(self, policy: Policy, routing: RoutingResult) -> Ledger:
        """Run the second stage of `run_policy`, which consumes `routing`.

        Unlike the first stage, it may run in several threads at once.
        """
        ledger = self._build_ledger(policy, routing, self.recorded_cache_usage)
        return _label_as_recorded(ledger) if _is_recorded_route(policy.spec.route) else ledger

    def run_baseline(self) -> Ledger | None:
        """Send every task to `baseline_model`, or return None if there is no baseline."""
        if not self.baseline_model:
            return None
        route = ModelRoute(model=self.baseline_model.name)
        return self.run_policy(Policy(self.baseline_model.name, PolicySpec(route=route)))

    def run_recorded(self) -> Ledger | None:
        """Reproduce the logged calls without faults, or return None if no task names a model."""
        if not self._has_recorded_models:
            return None
        policy = Policy(RECORDED_POLICY_NAME, PolicySpec(route=ModelRoute(model=RECORDED_MODEL)))
        replay_context = ReplayContext(self.outcome_index, self.recorded_calls, UNNAMED_MODEL)
        routing = self._route_tasks(policy, replay_context)
        return _label_as_recorded(self._build_ledger(policy, routing, recorded_usage=None))

    def find_pending_attempts(self, policy: Policy) -> list[AttemptBatch]:
        """Return the attempts of `policy`. One with no stored outcome ends its task as PENDING.

        Non-chat calls, logged client errors and earlier attempts are never sent, and are omitted.
        """
        replay_context = self._build_replay_context(suspend_on_missing=True)
        routing = self._route_tasks(policy, replay_context)
        is_routable = self.recorded_calls.is_routable
        return [
            attempt
            for backend in routing.backends
            for attempt in backend.attempts
            if attempt.earlier_attempt_rows is None and is_routable[attempt.tasks[0]]
        ]

    @cached_property
    def _has_recorded_models(self) -> bool:
        return has_any(self.outcome_index.workload.tasks.get_label_column("model").codes >= 0)

    def _build_replay_context(
        self, suspend_on_missing: bool, traced_row: int | None = None
    ) -> ReplayContext:
        return ReplayContext(
            self.outcome_index,
            self.recorded_calls,
            self.baseline_model or UNNAMED_MODEL,
            self.fault_injector,
            suspend_on_missing,
            traced_row,
        )

    def _route_tasks(self, policy: Policy, replay_context: ReplayContext) -> RoutingResult:
        require_prompt_text(policy, self.outcome_index.workload.tasks)
        if policy.uses_recorded_model and not self._has_recorded_models:
            raise InputError(
                f"policy {policy.name!r} routes to `recorded`, the model that served each task, "
                "but no task has a `model`. Set that field, or route to a model by name."
            )
        validate_route_options(policy, self.outcome_index.catalog, self.outcome_index.logged_models)
        route = policy.spec.route
        reproduces_log = _is_recorded_route(route) and not route.retry_limit
        has_limits = self.applies_rate_limits and self.outcome_index.catalog.has_rate_limits
        router = WindowedRouter(policy.spec, replay_context, has_limits and not reproduces_log)
        return router.route_tasks(self.window_size)

    def _build_ledger(
        self, policy: Policy, routing: RoutingResult, recorded_usage: RecordedCacheUsage | None
    ) -> Ledger:
        """Convert `routing` to the ledger of `policy`. This empties `routing.backends`."""
        backends = routing.backends
        segments = build_ledger_segments(routing, self.outcome_index)
        route_paths = [segment.route_path for segment in segments]
        task_wait_ms = _concatenate_windows([backend.wait_ms for backend in backends])
        task_evidence = _concatenate_windows([backend.task_evidence for backend in backends])
        imputed_branches = _merge_imputed_branches(routing)
        trace_messages = [message for backend in backends for message in backend.trace_messages]
        warnings = build_unoffered_option_warnings(policy.name, _iter_unoffered_options(routing))
        attempts = (attempt for backend in backends for attempt in backend.attempts)
        rate_limit_usage, limit_warnings = summarize_rate_limits(attempts, self.outcome_index)
        tasks = self.outcome_index.workload.tasks
        backends.clear()  # Releases their memory before the call table is allocated.
        release_freed_memory(len(tasks))

        segment_models = [segment.model for segment in segments]
        option_updater = RouteOptionUpdater(policy.name, segment_models, tasks, recorded_usage)
        calls, models, influences = build_call_table(
            segments, self.outcome_index, recorded_usage, option_updater.update_calls
        )
        if policy.spec.overhead_ms:
            task_wait_ms = task_wait_ms + policy.spec.overhead_ms
        return Ledger(
            name=policy.name,
            tasks=tasks,
            outcomes=self.outcome_index.workload.outcomes,
            calls=calls,
            models=models,
            route_paths=route_paths,
            task_status=_concatenate_windows(routing.task_statuses),
            task_wait_ms=task_wait_ms,
            task_evidence=task_evidence,
            sampling_influences=[*influences, *option_updater.influences],
            imputed_branches=imputed_branches,
            breaker_events=routing.breaker_events,
            trace_messages=trace_messages,
            max_call_cost_usd=self._estimate_max_call_cost_usd(policy) if imputed_branches else 0.0,
            warnings=(*warnings, *option_updater.warnings, *limit_warnings),
            rate_limit_usage=rate_limit_usage,
        )

    def _estimate_max_call_cost_usd(self, policy: Policy) -> float:
        resolve_model = self.outcome_index.catalog.resolve_model
        models = [
            resolve_model(route.model, route.provider) for route in policy.iter_model_routes()
        ]
        if policy.uses_recorded_model:
            models += self.outcome_index.logged_models
        return estimate_max_call_cost_usd(models, self.outcome_index)


def _iter_unoffered_options(routing: RoutingResult) -> Iterator[tuple[str, str, str]]:
    """Yield the key, the value and the model's name for each option that a call went without."""
    for backend in routing.backends:
        for attempt in backend.attempts:
            model = attempt.call_context.model
            for key, value in find_unoffered_options(model, attempt.target.options).items():
                yield key, value, model.name


def _is_recorded_route(route: Route) -> bool:
    """Return whether `route` first repeats each task's logged call, with no option changed."""
    return isinstance(route, ModelRoute) and route.is_recorded and not route.options


def _label_as_recorded(ledger: Ledger) -> Ledger:
    """Start each route path of `ledger` with a step that names the recorded calls."""
    first_step = RouteStep("recorded", 0, RECORDED_POLICY_NAME)
    return replace(ledger, route_paths=[(first_step, *path) for path in ledger.route_paths])


def _concatenate_windows(window_columns: list[Array]) -> Array:
    """Concatenate `window_columns`. An all-zero result is a constant column."""
    parts = [
        column if column.any() else make_constant_column(0, len(column), column.dtype)
        for column in window_columns
    ]
    return concatenate(parts)


def _merge_imputed_branches(routing: RoutingResult) -> list[ImputedBranches]:
    """Concatenate the imputed branches of each decision over the windows of `routing`."""
    parts_by_decision: dict[tuple[RoutePath, ModelCallContext], list[ImputedBranches]] = {}
    for backend in routing.backends:
        for decision_key, branches in backend.imputed_branches.items():
            parts_by_decision.setdefault(decision_key, []).append(branches)
    return [
        ImputedBranches(
            tasks=np.concatenate([part.tasks for part in parts]),
            branch_index=np.concatenate([part.branch_index for part in parts]),
            is_sampled=np.concatenate([part.is_sampled for part in parts]),
            is_imputed=np.concatenate([part.is_imputed for part in parts]),
            sample_tasks=parts[0].sample_tasks,
        )
        for parts in parts_by_decision.values()
    ]
