"""The call attempts of a replay, and the simulation of how each one ends."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Bools, Ints, has_any, make_constant_column
from routecli.catalog.model import ModelInfo
from routecli.forecast.call_prediction import CallPrediction
from routecli.forecast.outcome_index import ModelCallContext
from routecli.forecast.usage_prediction import predict_context_tokens
from routecli.policy.backend import RoutePath
from routecli.policy.context_window import exceeds_context_window
from routecli.policy.endpoint import ModelTarget
from routecli.replay.context import ReplayContext
from routecli.replay.fault_injection import AttemptResult
from routecli.replay.imputation import ImputedFailures, impute_failures
from routecli.workload.schema import CallPurpose

# An assumed upper bound on any model's input tokens relative to the recorded call's. It lets the
# context-window check skip predicting token counts when the window is far larger than any request.
_MAX_TOKEN_RATIO = 4


@dataclass(frozen=True)
class AttemptBatch:
    """Calls to one model by tasks that share a route path.

    `earlier_attempt_rows` is set if the calls are logged attempts that preceded the recorded
    answers. It holds their outcome rows. `is_rate_limited` is set if the replay applies limits.
    """

    call_context: ModelCallContext
    target: ModelTarget
    route_path: RoutePath
    sequence_number: int
    tasks: Ints
    result: AttemptResult
    earlier_attempt_rows: Ints | None = None
    is_rate_limited: Bools | None = None


class AttemptSimulator:
    """Decides how calls end, for `task_count` tasks from `start_row`, before any rate limit."""

    def __init__(self, context: ReplayContext, start_row: int, task_count: int) -> None:
        self._context = context
        self._start_row = start_row
        # By (model key, purpose). The count gives each retry an independent fault draw.
        self._attempt_counts: dict[tuple[str, CallPurpose], Ints] = defaultdict(
            lambda: np.zeros(task_count, np.int16)
        )

    def count_attempts(self, model: ModelInfo, purpose: CallPurpose, rows: Ints) -> None:
        """Record that each task at `rows` called `model` for `purpose`."""
        if self._context.fault_injector:
            self._attempt_counts[model.key, purpose][rows - self._start_row] += 1

    def compute_result(
        self,
        call_context: ModelCallContext,
        rows: Ints,
        timeout_ms: float | None = None,
        earlier_call_count: int = 0,
    ) -> tuple[AttemptResult, ImputedFailures | None]:
        """Compute how a call would end for each task at `rows`, without recording it.

        The status comes from the first that applies of: an injected fault, the stored outcome, a
        context overflow, a suspension for a live run, an imputed failure, and a latency above
        `timeout_ms`.
        """
        prediction = self._context.predict_calls(call_context, rows)
        statuses = prediction.get_outcome_column("status", call_status.OK)
        overflows = find_context_overflows(prediction)
        if has_any(overflows):
            is_rejected = overflows & (statuses == call_status.OK)
            statuses = np.where(is_rejected, np.int16(call_status.CONTEXT_OVERFLOW), statuses)
        if self._context.suspend_on_missing:
            is_missing = (prediction.outcome_rows < 0) & (statuses == call_status.OK)
            statuses = np.where(is_missing, np.int16(call_status.PENDING), statuses)

        failure_latency_ms = make_constant_column(np.nan, len(rows))
        failures = impute_failures(prediction, statuses)
        if failures:
            statuses = failures.statuses
            failure_latency_ms = failures.latency_ms

        slowdown = make_constant_column(1.0, len(rows))
        if fault_injector := self._context.fault_injector:
            model = call_context.model
            purpose = call_context.call_spec.purpose
            attempt_counts = self._attempt_counts[model.key, purpose][rows - self._start_row]
            attempt_counts += earlier_call_count
            injected = fault_injector.inject_faults(model, purpose, rows, attempt_counts)
            has_fault = injected.status != call_status.OK
            statuses = np.where(has_fault, injected.status, statuses)
            failure_latency_ms = np.where(has_fault, injected.latency_ms, failure_latency_ms)
            slowdown = injected.slowdown
        if timeout_ms is not None:
            is_late = prediction.latency_ms.values * slowdown > timeout_ms
            times_out = is_late & (statuses == call_status.OK)
            statuses = np.where(times_out, np.int16(call_status.TIMEOUT), statuses)
            failure_latency_ms = np.where(times_out, timeout_ms, failure_latency_ms)
        return AttemptResult(statuses, failure_latency_ms, slowdown), failures


def find_context_overflows(prediction: CallPrediction) -> Bools:
    """Return whether each call of `prediction` would exceed its model's context window."""
    outcome_index = prediction.outcome_index
    tasks = outcome_index.workload.tasks
    model = prediction.call_context.model
    max_ratio = (model.assume.input_token_ratio or 1) * _MAX_TOKEN_RATIO
    if not exceeds_context_window(model, outcome_index.max_input_tokens * max_ratio):
        return make_constant_column(False, len(prediction.tasks), bool)
    request_tokens = np.fmin(prediction.input_tokens.values, predict_context_tokens(prediction))
    exceeds_window = exceeds_context_window(model, request_tokens)
    # A stored outcome overrides the check. An aggregate row is not a single request, and a
    # non-chat request can hold many inputs.
    lacks_outcome = prediction.outcome_rows < 0
    is_single_request = ~tasks.is_total[prediction.tasks]
    is_single_request &= tasks.is_chat[prediction.tasks]
    return np.asarray(exceeds_window & lacks_outcome & is_single_request)
