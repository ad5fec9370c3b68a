"""Concurrency limits, backoff and failure thresholds for each provider and model."""

import math
import random
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from routecli.live.call_request import CallRequest
from routecli.live.error_classification import TIMEOUT_ERROR, CallFailure, ErrorCategory

INITIAL_BACKOFF_S = 0.5
_MAX_JITTER_FACTOR = 1.25
_MAX_RETRY_AFTER_S = 120
# The failure counts that stop a model. The backoffs for a rate limit total more than a minute.
_MAX_CONSECUTIVE_FAILURES = {
    ErrorCategory.TRANSIENT: 6,
    ErrorCategory.RATE_LIMIT: 9,
    ErrorCategory.REQUEST_REJECTED: 30,
}
_MAX_BACKOFF_DOUBLINGS = 7
# A model that has responded is stopped only by a failure streak that is less probable than this.
_OUTAGE_SIGNIFICANCE_LEVEL = 1e-4


class QueuedCall(NamedTuple):
    """A call and its position in the run. Lower sequence numbers are sent first."""

    sequence_number: int
    call: CallRequest
    failure_count: int = 0
    not_before_s: float = 0
    first_started_s: float = math.inf


@dataclass
class ProviderLimiter:
    """The limits and the state that all models with the same host and API key share."""

    max_concurrency: int
    min_interval_s: float  # Between the start times of consecutive calls.
    in_flight_count: int = 0
    not_before_s: float = 0
    has_responded: bool = False
    stop_reason: str | None = None

    @property
    def has_capacity(self) -> bool:
        """Whether another call may start. Only one is in flight until the key is verified."""
        return self.in_flight_count < (self.max_concurrency if self.has_responded else 1)


@dataclass
class ModelQueue:
    """One model's pending calls, with its backoff state and its adaptive concurrency limit.

    The limit follows additive increase, multiplicative decrease (AIMD).

    Attributes:
        has_stored_answers: Whether an earlier run obtained an answer with the same settings.
        exhausted_calls: The calls with no retry left. Their failures are not yet attributed to
            their tasks, because the model may be unavailable or misconfigured.
        probe_call: The cheapest call that has succeeded, which can test for an outage.
        last_available_s: The latest start time of a call that the model answered.
    """

    provider_limiter: ProviderLimiter
    pending_calls: deque[QueuedCall] = field(default_factory=deque)
    in_flight_count: int = 0
    concurrency_limit: int = 1
    has_responded: bool = False
    consecutive_failure_count: int = 0
    last_failure_s: float = -1
    not_before_s: float = 0
    model_stop_reason: str | None = None
    has_stored_answers: bool = False
    success_count: int = 0
    failure_count: int = 0
    exhausted_calls: list[tuple[QueuedCall, CallFailure]] = field(default_factory=list)
    probe_call: CallRequest | None = None
    last_available_s: float = -math.inf

    @property
    def stop_reason(self) -> str | None:
        return self.model_stop_reason or self.provider_limiter.stop_reason

    @property
    def can_send(self) -> bool:
        """Whether a pending call may start at `ready_at_s`."""
        return (
            bool(self.pending_calls)
            and not self.stop_reason
            and self.in_flight_count < self.concurrency_limit
            and self.provider_limiter.has_capacity
        )

    @property
    def ready_at_s(self) -> float:
        return self.get_ready_time_s(self.next_call)

    def get_ready_time_s(self, queued_call: QueuedCall) -> float:
        """Return the earliest time at which `queued_call` may start."""
        return max(self.not_before_s, self.provider_limiter.not_before_s, queued_call.not_before_s)

    @property
    def next_call(self) -> QueuedCall:
        return self.pending_calls[self._next_index]

    @property
    def _next_index(self) -> int:
        """The head, or the tail after a failure: calls that always fail accumulate at the head."""
        return -1 if self.consecutive_failure_count else 0

    def replace_next_call(self, call: CallRequest) -> None:
        self.pending_calls[self._next_index] = self.next_call._replace(call=call)

    def start_call(self, queued_call: QueuedCall, now_s: float) -> None:
        """Dequeue `queued_call`, and count it as in flight from `now_s`."""
        if queued_call is self.next_call:
            del self.pending_calls[self._next_index]
        else:
            self.pending_calls.remove(queued_call)
        self.in_flight_count += 1
        self.provider_limiter.in_flight_count += 1
        self.provider_limiter.not_before_s = now_s + self.provider_limiter.min_interval_s

    def finish_call(self) -> None:
        self.in_flight_count -= 1
        self.provider_limiter.in_flight_count -= 1

    def record_success(self, call: CallRequest, started_s: float) -> None:
        """Reset the failure count, and raise the concurrency limit: fully on the first success."""
        self.last_available_s = max(self.last_available_s, started_s)
        if not self.probe_call or call.max_cost_usd < self.probe_call.max_cost_usd:
            self.probe_call = call
        max_concurrency = self.provider_limiter.max_concurrency
        if self.has_responded:
            self.concurrency_limit = min(self.concurrency_limit + 1, max_concurrency)
        else:
            self.concurrency_limit = max_concurrency
        self.has_responded = True
        self.provider_limiter.has_responded = True
        self.consecutive_failure_count = 0
        self.success_count += 1

    def may_be_outage(self, queued_call: QueuedCall, failure: CallFailure) -> bool:
        """Return whether the model may have been unavailable for every attempt of `queued_call`."""
        if failure.category != ErrorCategory.TRANSIENT:
            return False
        has_answered_since = self.last_available_s > queued_call.first_started_s
        return bool(self.stop_reason) or (self.has_responded and not has_answered_since)

    def is_task_failure(self, failure: CallFailure) -> bool:
        """Return whether the task can be the cause of `failure`, since the model answers others."""
        if failure.task_error is None:
            return False
        # An answer from an earlier run does not rule out an outage, which a 5xx suggests.
        is_server_error = (
            failure.category == ErrorCategory.TRANSIENT and failure.task_error != TIMEOUT_ERROR
        )
        return self.has_responded or (self.has_stored_answers and not is_server_error)

    def record_failure(
        self, queued_call: QueuedCall, failure: CallFailure, started_s: float, now_s: float
    ) -> QueuedCall:
        """Handle the `failure` of `queued_call`, and return the call to queue for a retry."""
        if failure.category == ErrorCategory.LOGPROBS_UNSUPPORTED:
            return queued_call
        retry = queued_call._replace(
            failure_count=queued_call.failure_count + 1,
            first_started_s=min(queued_call.first_started_s, started_s),
        )
        is_rejected = failure.category == ErrorCategory.REQUEST_REJECTED
        is_repeated = queued_call.failure_count > 0 and failure.retry_after_s is None
        if self.is_task_failure(failure) and (is_rejected or is_repeated):
            # This is no evidence of an outage, so only this call is delayed.
            return retry._replace(not_before_s=now_s + _compute_backoff_s(retry.failure_count))
        self._throttle_or_stop(failure, started_s, now_s)
        return retry

    def _throttle_or_stop(self, failure: CallFailure, started_s: float, now_s: float) -> None:
        """Stop or delay the model or its provider after the `failure` of a call."""
        category = failure.category
        retry_after_s = failure.retry_after_s or 0
        if category == ErrorCategory.PROVIDER_FATAL:
            self.provider_limiter.stop_reason = failure.message
        elif category == ErrorCategory.MODEL_FATAL:
            self.model_stop_reason = failure.message
        elif retry_after_s > _MAX_RETRY_AFTER_S:
            self.provider_limiter.stop_reason = (
                f"Retry-After is {retry_after_s:,.0f} s, above the limit of "
                f"{_MAX_RETRY_AFTER_S} s ({failure.message})"
            )
        elif category in _MAX_CONSECUTIVE_FAILURES:
            if started_s > self.last_failure_s:  # Concurrent calls count as one failure.
                self._count_failure(failure, now_s)
            if category != ErrorCategory.REQUEST_REJECTED:
                delay_s = max(retry_after_s, _compute_backoff_s(self.consecutive_failure_count))
                scope = self.provider_limiter if category == ErrorCategory.RATE_LIMIT else self
                scope.not_before_s = max(scope.not_before_s, now_s + delay_s)

    def _count_failure(self, failure: CallFailure, now_s: float) -> None:
        """Reduce the concurrency limit, and stop the model at the threshold for `failure`."""
        self.consecutive_failure_count += 1
        self.failure_count += 1
        self.last_failure_s = now_s
        if self.consecutive_failure_count == 1:
            self.concurrency_limit = max(self.concurrency_limit // 2, 1)
        else:
            self.concurrency_limit = 1
        if self.consecutive_failure_count < _MAX_CONSECUTIVE_FAILURES[failure.category]:
            return
        if not self.is_task_failure(failure) or self._is_streak_improbable():
            self.model_stop_reason = (
                f"{self.consecutive_failure_count} consecutive failures ({failure.message})"
            )

    def _is_streak_improbable(self) -> bool:
        """Return whether the failure rate before the current streak cannot explain the streak."""
        earlier_failure_count = self.failure_count - self.consecutive_failure_count
        # Laplace's rule of succession.
        failure_rate = (earlier_failure_count + 1) / (
            earlier_failure_count + self.success_count + 2
        )
        return failure_rate**self.consecutive_failure_count < _OUTAGE_SIGNIFICANCE_LEVEL


def _compute_backoff_s(failure_count: int) -> float:
    """Compute an exponential backoff with jitter."""
    backoff_s = INITIAL_BACKOFF_S * 2.0 ** min(failure_count - 1, _MAX_BACKOFF_DOUBLINGS)
    return backoff_s * random.uniform(1, _MAX_JITTER_FACTOR)
