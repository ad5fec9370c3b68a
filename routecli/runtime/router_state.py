"""The state that the runtime router keeps between requests."""

import threading
from time import monotonic
from typing import NamedTuple

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Array
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import ModelInfo
from routecli.policy.circuit_breaker import BreakerState
from routecli.policy.routes.adaptive import TASK_GROUP_COLUMN
from routecli.policy.routes.rules import RulesRoute
from routecli.policy.spec import PolicySpec
from routecli.runtime.rule_index import RuleIndex

# When an adaptive route's history reaches this size, its older half is discarded.
_MAX_HISTORY_ROWS = 20_000


class HistorySlot(NamedTuple):
    """A request's `row` in `histories`, which has the array of each adaptive route by its key."""

    request_index: int
    row: int
    histories: dict[int, Array]

    def get_history(self, route_key: int, column_count: int) -> Array:
        """Return the history array of the route `route_key`, creating it on first use."""
        if route_key not in self.histories:
            # If two threads get here, `setdefault` gives both the same array.
            history = np.full((_MAX_HISTORY_ROWS, column_count), np.nan)
            self.histories.setdefault(route_key, history)
        return self.histories[route_key]


class _Probe(NamedTuple):
    """A pending half-open probe. `token` identifies the request that makes it."""

    start_s: float
    token: object


class RouterState:
    """Thread-safe storage for circuit breakers, rule indexes and adaptive route histories."""

    def __init__(self, policy: PolicySpec, catalog: ModelCatalog, seed: int) -> None:
        self.policy = policy
        self.catalog = catalog
        self.seed = seed
        self.rule_indexes = {
            id(route): RuleIndex([rule.match for rule in route.rules], catalog)
            for route in policy.route.iter_routes()
            if isinstance(route, RulesRoute)
        }
        self._lock = threading.Lock()
        self._breaker_states: dict[str, BreakerState] = {}
        self._probes: dict[str, _Probe] = {}
        self._histories: dict[int, Array] = {}
        self._request_count = 0
        self._discarded_row_count = 0

    def is_breaker_open(self, model: ModelInfo, probe_token: object = None) -> bool:
        """Return whether the circuit breaker blocks a call to `model`.

        After the cooldown, the first check with a `probe_token` becomes the half-open probe. The
        breaker blocks other calls until the probe's status is recorded or another cooldown passes.
        """
        config = self.policy.breaker
        if not config:
            return False
        key = config.get_breaker_key(model, self.catalog)
        with self._lock:
            state = self._breaker_states.get(key, BreakerState())
            if state.failure_count < config.failures:
                return False
            now_s = monotonic()
            probe = self._probes.get(key)
            cooldown_start_s = probe.start_s if probe else state.last_call_s
            if now_s < cooldown_start_s + config.cooldown_s:
                return True
            if probe_token is not None:
                self._probes[key] = _Probe(now_s, probe_token)
            return False

    def release_probes(self, probe_token: object) -> None:
        """End the probes of `probe_token` without a result, so that the next call probes."""
        with self._lock:
            self._probes = {
                key: probe for key, probe in self._probes.items() if probe.token is not probe_token
            }

    def record_call_status(self, model: ModelInfo, status: int) -> None:
        """Update the circuit breaker of `model` with the `status` of a call.

        A non-retryable error ends a probe without changing the breaker, so the next call probes.
        """
        config = self.policy.breaker
        if not config:
            return
        key = config.get_breaker_key(model, self.catalog)
        with self._lock:
            self._probes.pop(key, None)
            if status == call_status.OK:
                self._breaker_states.pop(key, None)
            elif call_status.is_retryable(np.array([status]))[0]:
                failure_count = self._breaker_states.get(key, BreakerState()).failure_count
                self._breaker_states[key] = BreakerState(failure_count + 1, monotonic())

    def allocate_history_slot(self) -> HistorySlot:
        """Allocate a row in the history arrays to a new request."""
        with self._lock:
            request_index = self._request_count
            self._request_count += 1
            if request_index - self._discarded_row_count == _MAX_HISTORY_ROWS:
                self._discard_oldest_rows(_MAX_HISTORY_ROWS // 2)
            row = request_index - self._discarded_row_count
            return HistorySlot(request_index, row, self._histories)

    def update_history(self, request_index: int, column: int, value: float) -> None:
        """Set `column` to `value` in each history that still has a row for `request_index`."""
        with self._lock:
            row = request_index - self._discarded_row_count
            if row < 0:
                return
            for history in list(self._histories.values()):
                if not np.isnan(history[row, TASK_GROUP_COLUMN]):
                    history[row, column] = value

    def _discard_oldest_rows(self, row_count: int) -> None:
        self._discarded_row_count += row_count
        # Requests in progress keep the old arrays, which they index by their old rows.
        old_histories = self._histories.copy()
        self._histories = {}
        for route_key, history in old_histories.items():
            empty_rows = np.full((row_count, history.shape[1]), np.nan)
            self._histories[route_key] = np.vstack([history[row_count:], empty_rows])
