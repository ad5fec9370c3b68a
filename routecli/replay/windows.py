"""The routing stage of a replay, which runs a policy over consecutive windows of tasks."""

from dataclasses import dataclass, field

import numpy as np

from routecli.base.arrays import Floats, Ints, fill_missing_timestamps, has_any, take
from routecli.policy.backend import RouteStep, TaskBatch
from routecli.policy.circuit_breaker import BreakerConfig, BreakerState
from routecli.policy.routes.adaptive import AdaptiveRoute, find_round_end
from routecli.policy.spec import PolicySpec
from routecli.replay.backend import ReplayBackend
from routecli.replay.context import ReplayContext
from routecli.replay.ledger import BreakerEvent
from routecli.replay.rate_limits.path_enumeration import PathEnumerator
from routecli.replay.rate_limits.simulation import LimiterState, RateLimitSimulator
from routecli.replay.sticky import StickyAssignments
lazy from routecli.replay.circuit_breakers import BreakerSimulator, BreakerTimeline

DEFAULT_WINDOW_SIZE = 2**18
_MAX_PASSES_PER_WINDOW = 6
_MAX_TREE_WINDOW_SIZE = 2**16
_MAX_TREE_PASSES = 12
_PASSES_BEFORE_ENUMERATION = 5
# Enumeration is abandoned past either limit, because a tree can have exponentially many paths.
_MAX_PATHS_PER_TASK = 500
_MAX_MEAN_PATHS_PER_TASK = 64
_CLIENT_ERROR_STEP = RouteStep("unrouted", 1, "logged client error")


@dataclass
class RoutingResult:
    """The output of the routing stage. `backends` and `task_statuses` have one item per window."""

    backends: list[ReplayBackend] = field(default_factory=list)
    task_statuses: list[Ints] = field(default_factory=list)
    breaker_events: list[BreakerEvent] = field(default_factory=list)

    def add_window(self, backend: ReplayBackend, statuses: Ints) -> None:
        self.backends.append(backend)
        self.task_statuses.append(statuses)


class WindowedRouter:
    """Routes a workload once, carrying limiter, breaker and sticky state across windows."""

    def __init__(
        self, policy: PolicySpec, context: ReplayContext, applies_rate_limits: bool = False
    ) -> None:
        self._policy = policy
        self._uses_decision_trees = applies_rate_limits
        routes = policy.route.iter_routes()
        self._is_adaptive = any(isinstance(route, AdaptiveRoute) for route in routes)
        self._is_enumeration_abandoned = False
        self._passes_before_enumeration = _PASSES_BEFORE_ENUMERATION
        self._limiter_state = LimiterState()
        self._context = context
        self._tasks = context.outcome_index.workload.tasks
        self._sticky_assignments = StickyAssignments.from_policy(
            policy, self._tasks, context.recorded_calls
        )
        self._breaker_states: dict[str, BreakerState] = {}
        self._result = RoutingResult()

    def route_tasks(self, window_size: int = DEFAULT_WINDOW_SIZE) -> RoutingResult:
        """Route every task, in windows of at most `window_size` tasks."""
        breaker_config = self._policy.breaker
        if breaker_config and not self._can_calls_fail():
            breaker_config = None
        times_s = fill_missing_timestamps(self._tasks.time_s)
        start_row = 0
        next_size = window_size
        while start_row < len(self._tasks):
            end_row = min(start_row + next_size, len(self._tasks))
            window_times_s = times_s[start_row:end_row]
            if self._uses_decision_trees:
                end_row = self._route_with_decision_trees(start_row, window_times_s)
            elif breaker_config:
                end_row = self._route_until_converged(breaker_config, start_row, window_times_s, {})
            else:
                backend, statuses = self._run_pass(start_row, end_row, breakers=None)
                self._result.add_window(backend, statuses)
            # After a window had to shrink, the size grows back by doubling.
            next_size = min(2 * (end_row - start_row), window_size)
            start_row = end_row
        self._result.breaker_events.sort(key=lambda event: (event.time_s, event.breaker_name))
        return self._result

    def _can_calls_fail(self) -> bool:
        outcomes = self._context.outcome_index.workload.outcomes
        return bool(self._context.fault_injector) or has_any(outcomes.status)

    def _route_until_converged(
        self,
        config: BreakerConfig,
        start_row: int,
        times_s: Floats,
        assumed_timelines: dict[str, BreakerTimeline],
    ) -> int:
        """Route a window until its breaker timelines equal `assumed_timelines`.

        If that takes too many passes, the replay continues with decision trees where it can, and
        otherwise the window shrinks to the prefix that has converged.

        Returns:
            The row at which the routed window ends.
        """
        end_row = start_row + len(times_s)
        converged_count = 0
        for _ in range(_MAX_PASSES_PER_WINDOW):
            breakers = BreakerSimulator(config, times_s, self._breaker_states, assumed_timelines)
            backend, statuses = self._run_pass(start_row, end_row, breakers)
            timelines = breakers.compute_timelines()
            first_difference = _find_first_difference(timelines, assumed_timelines)
            if first_difference is None:
                self._result.add_window(backend, statuses)
                for key, timeline in timelines.items():
                    self._breaker_states[key] = timeline.final_state
                    self._result.breaker_events += timeline.events
                return end_row
            converged_count = first_difference
            assumed_timelines = timelines
        if self._can_enumerate_paths() and not self._context.outcome_index.catalog.has_rate_limits:
            self._uses_decision_trees = True
            self._passes_before_enumeration = 1
            self._limiter_state = LimiterState.from_breaker_states(config, self._breaker_states)
            return self._route_with_decision_trees(start_row, times_s)
        size = max(converged_count, 1)
        prefixes = {key: timeline.take_prefix(size) for key, timeline in assumed_timelines.items()}
        return self._route_until_converged(config, start_row, times_s[:size], prefixes)

    def _route_with_decision_trees(self, start_row: int, times_s: Floats) -> int:
        """Route a window until a pass changes no task's decision tree.

        If that takes too many passes, the trees are completed by enumeration. If that fails, the
        window shrinks to the prefix that has converged.

        Returns:
            The row at which the routed window ends.
        """
        times_s = times_s[:_MAX_TREE_WINDOW_SIZE]
        if self._is_adaptive:
            # Only the tasks of one round are independent of each other's results.
            times_s = times_s[: find_round_end(start_row) - start_row]
        catalog = self._context.outcome_index.catalog
        simulator = RateLimitSimulator(
            catalog, self._policy.breaker, start_row, times_s, self._limiter_state
        )
        task_count = len(times_s)
        pass_count = 0
        while True:
            simulator.start_pass(task_count)
            backend, statuses = self._run_pass(start_row, start_row + task_count, None, simulator)
            first_change = simulator.trees.finish_pass()
            if first_change is None:
                break
            pass_count += 1
            if pass_count == self._passes_before_enumeration and self._can_enumerate_paths():
                self._is_enumeration_abandoned = not self._enumerate_paths(
                    simulator, start_row, task_count
                )
                self._passes_before_enumeration = 1
                if self._is_enumeration_abandoned and not catalog.has_rate_limits:
                    return self._resume_with_timelines(start_row, times_s)
            elif pass_count >= _MAX_TREE_PASSES:
                task_count = max(first_change, 1)
            simulator.evaluate_checks(task_count)
        backend.rate_limits = None  # Releases the trees.
        self._result.add_window(backend, statuses)
        self._result.breaker_events += simulator.breaker_events
        self._limiter_state = simulator.final_state
        return start_row + task_count

    def _resume_with_timelines(self, start_row: int, times_s: Floats) -> int:
        """Return to breaker timelines, which converge faster than incomplete decision trees."""
        assert self._policy.breaker
        self._uses_decision_trees = False
        self._breaker_states = self._limiter_state.to_breaker_states()
        return self._route_until_converged(self._policy.breaker, start_row, times_s, {})

    def _can_enumerate_paths(self) -> bool:
        """Return whether to enumerate, which a route that plans its calls in sequence prevents."""
        return not self._context.route_checkpoints and not self._is_enumeration_abandoned

    def _enumerate_paths(
        self, simulator: RateLimitSimulator, start_row: int, task_count: int
    ) -> bool:
        """Add every path to the trees of `simulator`. Return False if there are too many."""
        end_row = start_row + task_count
        is_later_turn = np.zeros(task_count, bool)
        if self._sticky_assignments:
            is_later_turn = self._sticky_assignments.find_later_turns(np.arange(start_row, end_row))
        enumerator = simulator.trees.path_enumerator = PathEnumerator(task_count)
        remaining_path_count = _MAX_MEAN_PATHS_PER_TASK * task_count
        is_complete = True
        # A later turn branches on every selection of its first turn, so those must be known.
        task_indices: Ints
        for task_indices in (np.flatnonzero(~is_later_turn), np.flatnonzero(is_later_turn)):
            for _ in range(_MAX_PATHS_PER_TASK):
                if not len(task_indices) or remaining_path_count <= 0:
                    break
                remaining_path_count -= len(task_indices)
                simulator.start_pass(task_count)
                backend = ReplayBackend(self._context, start_row, end_row, None, simulator)
                self._route_rows((start_row + task_indices).astype(np.int32), backend)
                task_indices = enumerator.advance_paths(task_indices)
            is_complete &= not len(task_indices)
        simulator.trees.path_enumerator = None
        return is_complete

    def _run_pass(
        self,
        start_row: int,
        end_row: int,
        breakers: BreakerSimulator | None,
        rate_limits: RateLimitSimulator | None = None,
    ) -> tuple[ReplayBackend, Ints]:
        """Route the window once, and return its backend and its tasks' final statuses."""
        for route_state in self._context.route_states.values():
            route_state[start_row:] = np.nan  # Discards what an earlier pass wrote.
        backend = ReplayBackend(self._context, start_row, end_row, breakers, rate_limits)
        return backend, self._route_rows(np.arange(start_row, end_row, dtype=np.int32), backend)

    def _route_rows(self, rows: Ints, backend: ReplayBackend) -> Ints:
        """Route the tasks at `rows`, and return their final statuses."""
        batch = TaskBatch(rows)
        recorded_calls = self._context.recorded_calls
        is_routable = take(recorded_calls.is_routable, rows)
        if is_routable.all():
            return self._route_chat_tasks(batch, backend)

        statuses = np.zeros(len(rows), np.int16)
        statuses[is_routable] = self._route_chat_tasks(batch.select_tasks(is_routable), backend)
        is_client_error = take(recorded_calls.is_client_error, rows)
        invalid_batch = batch.enter_branch(is_client_error, _CLIENT_ERROR_STEP)
        backend.add_trace_message(
            invalid_batch.rows, lambda _: "the logged client error recurs under every policy"
        )
        statuses[is_client_error] = backend.replay_client_errors(invalid_batch)
        is_non_chat = ~is_routable & ~is_client_error
        non_chat_batch = TaskBatch(batch.rows[is_non_chat], requires_call_type_rule=True)
        statuses[is_non_chat] = self._policy.route.route_with_failover(non_chat_batch, backend)
        return statuses

    def _route_chat_tasks(self, batch: TaskBatch, backend: ReplayBackend) -> Ints:
        route = self._policy.route
        if self._sticky_assignments:
            return self._sticky_assignments.route_batch(route, batch, backend)
        return route.route_with_failover(batch, backend)


def _find_first_difference(
    computed: dict[str, BreakerTimeline], assumed: dict[str, BreakerTimeline]
) -> int | None:
    """Return the index of the first task for which any breaker differs, if there is one."""
    indices = [timeline.find_first_difference(assumed[key]) for key, timeline in computed.items()]
    return min((index for index in indices if index is not None), default=None)
