"""Simulates rate limits over a window of tasks, together with the circuit breakers that they trip.

A 429 can open a breaker, and an open breaker lets a quota refill, so the two are evaluated in one
sequence. A call that is new to its task's decision tree is assumed to be rejected. One pass thus
discovers a whole failover chain, even where two models are each other's fallback.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Bools, Floats, Ints, iter_groups
from routecli.catalog.catalog import ModelCatalog
from routecli.forecast.call_prediction import CallPrediction
from routecli.forecast.outcome_index import ModelCallContext
from routecli.policy.circuit_breaker import BreakerConfig, BreakerState
from routecli.replay.ledger import BreakerEvent
from routecli.replay.rate_limits.decision_trees import Check, DecisionTrees
from routecli.replay.rate_limits.demand import meter_calls
from routecli.replay.rate_limits.limiter import QuotasByModel, WindowDemand
from routecli.replay.rate_limits.preview import RateLimitPreview
from routecli.replay.rate_limits.quotas import convert_to_us
from routecli.replay.rate_limits.selection_checks import SelectionChecks

# What a task's earlier checks imply about a breaker. Only the task's own failure can change it.
_UNKNOWN, _CLOSED, _OPEN = range(3)


@dataclass(slots=True)
class _Breaker:
    """One circuit breaker, updated one call at a time."""

    key: str
    max_failures: int
    cooldown_s: float
    failure_count: int = 0
    open_until_s: float = -np.inf
    opened_at_s: float = -np.inf

    def record_call(self, time_s: float, has_failed: bool, events: list[BreakerEvent]) -> None:
        """Count a success or a retryable failure, and append any transition to `events`."""
        was_open = self.failure_count >= self.max_failures
        self.failure_count = self.failure_count + 1 if has_failed else 0
        if self.failure_count >= self.max_failures:
            self.opened_at_s = time_s
            self.open_until_s = time_s + self.cooldown_s
            transition: Literal["opened", "reopened"] = "reopened" if was_open else "opened"
            events.append(BreakerEvent(time_s, self.key, transition))
        elif was_open:
            events.append(BreakerEvent(time_s, self.key, "closed"))


@dataclass
class LimiterState:
    """The quotas by limiter key, and the breakers by breaker key, between two tasks."""

    quotas: QuotasByModel = field(default_factory=dict)
    breakers: dict[str, _Breaker] = field(default_factory=dict)

    @classmethod
    def from_breaker_states(
        cls, config: BreakerConfig, states: Mapping[str, BreakerState]
    ) -> LimiterState:
        """Continue from the `states` that a `BreakerSimulator` reached, by breaker key."""
        breakers = {}
        for key, state in states.items():
            breaker = _Breaker(key, config.failures, config.cooldown_s, state.failure_count)
            if state.failure_count >= config.failures:
                breaker.opened_at_s = state.last_call_s
                breaker.open_until_s = state.last_call_s + config.cooldown_s
            breakers[key] = breaker
        return cls(breakers=breakers)

    def to_breaker_states(self) -> dict[str, BreakerState]:
        """Return the states from which a `BreakerSimulator` continues, by breaker key."""
        return {
            key: BreakerState(min(breaker.failure_count, breaker.max_failures), breaker.opened_at_s)
            for key, breaker in self.breakers.items()
        }


class _CallCheck(NamedTuple):
    """A call that ends with `status` if admitted. `call_context` is None if it is not metered."""

    call_context: ModelCallContext | None
    breaker_key: str | None
    status: int


class RateLimitSimulator:
    """The limits and breakers during the passes over one window.

    Attributes:
        preview: The calls that a route has planned in the current pass.
        final_state: The state after the tasks of the latest `evaluate_checks`.
        breaker_events: The transitions during those tasks.
    """

    def __init__(
        self,
        catalog: ModelCatalog,
        breaker_config: BreakerConfig | None,
        start_row: int,
        times_s: Floats,
        initial_state: LimiterState,
    ) -> None:
        """Prepare the window of the tasks from `start_row`, which arrive at `times_s`."""
        self.trees = DecisionTrees(len(times_s))
        self.selection_checks = SelectionChecks(self.trees, len(times_s))
        self.final_state = initial_state
        self.breaker_events: list[BreakerEvent] = []
        self._catalog = catalog
        self.breaker_config = breaker_config
        self._start_row = start_row
        self._times_s: list[float] = times_s.tolist()
        self._times_us: list[float] = convert_to_us(times_s).tolist()
        self._initial_state = initial_state
        # Indexed by task, and set for the tasks that have made the call.
        self._demands: dict[_CallCheck, WindowDemand] = {}

    def start_pass(self, task_count: int) -> None:
        """Prepare to route the first `task_count` tasks."""
        self.trees.start_pass(task_count)
        self._known_states: dict[str, Ints] = defaultdict(lambda: np.zeros(task_count, np.int8))
        self.preview = RateLimitPreview(self._initial_state.quotas, self._start_row, self._times_us)

    def is_breaker_open(self, breaker_key: str, rows: Ints) -> Bools:
        task_indices = rows - self._start_row
        known_states = self._known_states[breaker_key]
        unknown_indices = task_indices[known_states[task_indices] == _UNKNOWN]
        is_open = self.trees.visit_check(unknown_indices, breaker_key, default=False)
        known_states[unknown_indices] = np.where(is_open, _OPEN, _CLOSED)
        return np.asarray(known_states[task_indices] == _OPEN)

    def find_rejected_calls(self, prediction: CallPrediction, statuses: Ints) -> Bools:
        """Return whether a rate limit rejects each call of `prediction`.

        `statuses` are the statuses of the calls if they are admitted.
        """
        task_indices = prediction.tasks - self._start_row
        model = prediction.call_context.model
        config = self.breaker_config
        breaker_key = config.get_breaker_key(model, self._catalog) if config else None
        is_rejected = np.zeros(len(task_indices), bool)
        calls = meter_calls(prediction, statuses) if model.limits else None
        is_metered = calls.is_metered if calls else np.zeros(len(task_indices), bool)
        for status, indices in iter_groups(statuses):
            metered = indices[is_metered[indices]]
            if calls and len(metered):
                check = _CallCheck(prediction.call_context, breaker_key, status)
                if check not in self._demands:
                    self._demands[check] = WindowDemand(model, self._times_us)
                self._demands[check].set_demands(task_indices[metered], calls.demands, metered)
                assumed = self.preview.pop_results(task_indices[metered])
                is_rejected[metered] = self.trees.visit_check(task_indices[metered], check, assumed)
            if breaker_key is not None:
                check = _CallCheck(None, breaker_key, status)
                self.trees.visit_update(task_indices[indices[~is_metered[indices]]], check)
        if breaker_key is not None:
            has_failed = is_rejected | call_status.is_retryable(statuses)
            self._known_states[breaker_key][task_indices[has_failed]] = _UNKNOWN
        return is_rejected

    def evaluate_checks(self, task_count: int) -> None:
        """Apply the known calls of the first `task_count` tasks to a copy of the initial state."""
        self.final_state = deepcopy(self._initial_state)
        self.breaker_events = []
        self.trees.evaluate_checks(self._build_check, task_count)

    def _build_check(self, key: Hashable) -> Check:
        """Build the check for `key`. A string is the key of a breaker whose state is read."""
        if isinstance(key, str):
            return self._build_breaker_check(key)
        if isinstance(key, _CallCheck):
            return self._build_call_check(key)
        return self.selection_checks.build_check(key)

    def _get_breaker(self, key: str) -> _Breaker:
        assert self.breaker_config
        breaker = _Breaker(key, self.breaker_config.failures, self.breaker_config.cooldown_s)
        return self.final_state.breakers.setdefault(key, breaker)

    def _build_breaker_check(self, breaker_key: str) -> Check:
        breaker = self._get_breaker(breaker_key)
        times_s = self._times_s
        return lambda task_index: times_s[task_index] < breaker.open_until_s

    def _build_call_check(self, call: _CallCheck) -> Check:
        """Build the check that applies `call` to its model's quotas, and then to its breaker."""
        demand = self._demands.get(call)
        check_quotas = demand.build_check(self.final_state.quotas) if demand else lambda _: False
        if call.breaker_key is None:
            return check_quotas
        breaker = self._get_breaker(call.breaker_key)
        is_retryable = bool(call_status.is_retryable(np.array(call.status)))
        is_success = call.status == call_status.OK
        times_s = self._times_s
        events = self.breaker_events

        def check_call(task_index: int) -> bool:
            is_rejected = check_quotas(task_index)
            if is_rejected or is_retryable:
                breaker.record_call(times_s[task_index], True, events)
            elif is_success and breaker.failure_count:
                breaker.record_call(times_s[task_index], False, events)
            return is_rejected

        return check_call
