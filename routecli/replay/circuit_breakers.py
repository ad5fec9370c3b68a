"""Simulates circuit breakers over a window of tasks, by fixed-point iteration.

A task's route depends only on the state of each breaker when it arrives. A window is routed with
assumed states, its attempts are applied in time order to compute the resulting states, and it is
routed again until the two agree. The tasks before the first difference are always routed
correctly, so the iteration terminates.
"""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Bools, Floats, Ints, count_consecutive
from routecli.policy.circuit_breaker import BreakerConfig, BreakerState
from routecli.replay.ledger import BreakerEvent


@dataclass(frozen=True)
class BreakerTimeline:
    """The state of one breaker at the arrival of each task in a window."""

    failure_counts: Ints
    is_open: Bools
    final_state: BreakerState
    events: list[BreakerEvent]

    def take_prefix(self, task_count: int) -> BreakerTimeline:
        """Truncate the per-task arrays, for use as the assumed timeline of a smaller window."""
        return replace(
            self, failure_counts=self.failure_counts[:task_count], is_open=self.is_open[:task_count]
        )

    def find_first_difference(self, other: BreakerTimeline) -> int | None:
        """Return the index of the first task whose state differs in `other`, if there is one."""
        differs = (self.failure_counts != other.failure_counts) | (self.is_open != other.is_open)
        return int(differs.argmax()) if differs.any() else None


class _TaskStates(NamedTuple):
    """Each task's private copy of one breaker's state."""

    failure_counts: Ints
    is_open: Bools


class _Attempts(NamedTuple):
    task_indices: Ints
    failed: Bools


@dataclass
class BreakerSimulator:
    """All breakers during one pass over a window. Task indices are relative to the window.

    Each task starts from the assumed state of a breaker, and its calls update only its own copy.

    Attributes:
        config: The settings of every breaker.
        times_s: The arrival time of each task, in ascending order.
        initial_states: The state at the start of the window, by breaker key.
        assumed_timelines: The assumed states, by breaker key. A missing timeline is added on first
            use, computed as if the breaker had no attempts.
    """

    config: BreakerConfig
    times_s: Floats
    initial_states: dict[str, BreakerState]
    assumed_timelines: dict[str, BreakerTimeline]
    _task_states: dict[str, _TaskStates] = field(default_factory=dict)
    _attempts: dict[str, list[_Attempts]] = field(default_factory=dict)

    def is_open(self, key: str, task_indices: Ints) -> Bools:
        return self._get_task_states(key).is_open[task_indices]

    def record_attempts(self, key: str, task_indices: Ints, statuses: Ints) -> None:
        """Record the `statuses` of calls, or the statuses that skipped calls would have had."""
        is_retryable = call_status.is_retryable(statuses)
        affects_breaker = is_retryable | (statuses == call_status.OK)
        task_indices = task_indices[affects_breaker]
        failed = is_retryable[affects_breaker]
        self._attempts.setdefault(key, []).append(_Attempts(task_indices, failed))

        failure_counts, is_open = self._get_task_states(key)
        allowed = ~is_open[task_indices]
        failure_counts[task_indices[allowed & ~failed]] = 0
        failed_indices = task_indices[allowed & failed]
        failure_counts[failed_indices] += 1
        is_tripped = failure_counts[failed_indices] >= self.config.failures
        is_open[failed_indices] = is_tripped & (self.config.cooldown_s > 0)

    def compute_timelines(self) -> dict[str, BreakerTimeline]:
        """Compute each breaker's timeline from the recorded attempts."""
        return {
            key: self._compute_timeline(key, self._attempts.get(key, []))
            for key in self._task_states
        }

    def _get_task_states(self, key: str) -> _TaskStates:
        if key not in self._task_states:
            if key not in self.assumed_timelines:
                self.assumed_timelines[key] = self._compute_timeline(key, [])
            assumed = self.assumed_timelines[key]
            self._task_states[key] = _TaskStates(
                assumed.failure_counts.copy(), assumed.is_open.copy()
            )
        return self._task_states[key]

    def _compute_timeline(self, key: str, attempt_batches: list[_Attempts]) -> BreakerTimeline:
        initial = self.initial_states.get(key, BreakerState())
        task_indices, failed = _merge_attempts(attempt_batches)
        attempt_times_s = self.times_s[task_indices]
        allowed, events = simulate_breaker(key, self.config, initial, attempt_times_s, failed)

        # Element i of these two arrays is the state after i allowed calls.
        run_lengths = count_consecutive(failed[allowed], initial.failure_count)
        failure_counts = np.minimum(np.r_[initial.failure_count, run_lengths], self.config.failures)
        last_call_s = np.r_[initial.last_call_s, attempt_times_s[allowed]]

        calls_per_task = np.bincount(task_indices[allowed], minlength=len(self.times_s))
        earlier_call_counts = np.r_[0, np.cumsum(calls_per_task)[:-1]]
        task_failure_counts = failure_counts[earlier_call_counts]
        is_in_cooldown = self.times_s < last_call_s[earlier_call_counts] + self.config.cooldown_s
        return BreakerTimeline(
            failure_counts=task_failure_counts,
            is_open=(task_failure_counts >= self.config.failures) & is_in_cooldown,
            final_state=BreakerState(int(failure_counts[-1]), float(last_call_s[-1])),
            events=events,
        )


def _merge_attempts(batches: list[_Attempts]) -> _Attempts:
    """Concatenate `batches` and sort them by task, keeping the order of each task's attempts."""
    batches = [_Attempts(np.empty(0, np.int64), np.empty(0, bool)), *batches]
    task_indices = np.concatenate([batch.task_indices for batch in batches])
    failed = np.concatenate([batch.failed for batch in batches])
    order = np.argsort(task_indices, kind="stable")
    return _Attempts(task_indices[order], failed[order])


def simulate_breaker(
    key: str, config: BreakerConfig, initial: BreakerState, times_s: Floats, failed: Bools
) -> tuple[Bools, list[BreakerEvent]]:
    """Apply one circuit breaker to a sequence of call attempts.

    Each iteration jumps to the next state transition, so the Python loop runs once per
    transition, not once per attempt.

    Args:
        key: The provider or model key, copied into each event.
        config: The failure threshold and the cooldown.
        initial: The breaker's state before the first attempt.
        times_s: The timestamp of each attempt, in ascending order.
        failed: Whether each attempt would end in a retryable error if it were sent.

    Returns:
        A mask of the attempts that the breaker allows, and its state transitions.
    """
    attempt_count = len(times_s)
    allowed = np.ones(attempt_count, dtype=bool)
    events: list[BreakerEvent] = []
    failure_counts = count_consecutive(failed, initial.failure_count)
    trip_indices = np.flatnonzero(failure_counts >= config.failures)
    is_open = initial.failure_count >= config.failures
    opened_at_s = initial.last_call_s
    next_index = 0
    transition: Literal["opened", "reopened", "closed"]

    while next_index < attempt_count:
        if is_open:
            cooldown_end_index = int(times_s.searchsorted(opened_at_s + config.cooldown_s))
            transition_index = max(next_index, cooldown_end_index)
            allowed[next_index:transition_index] = False
            if transition_index == attempt_count:
                break
            is_open = bool(failed[transition_index])  # The half-open probe.
            transition = "reopened" if is_open else "closed"
        else:
            trip_position = bisect_left(trip_indices, next_index)
            if trip_position == len(trip_indices):
                break
            transition_index = int(trip_indices[trip_position])
            is_open = True
            transition = "opened"
        opened_at_s = float(times_s[transition_index])
        events.append(BreakerEvent(opened_at_s, key, transition))
        next_index = transition_index + 1
    return allowed, events
