"""Convert call attempts to unpriced ledger rows, with their tokens, latency and score."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    concatenate,
    has_any,
    is_constant,
    iter_groups,
    make_constant_column,
    take,
    take_with_default,
    to_slice_if_contiguous,
)
from routecli.base.evidence import EvidenceLevel
from routecli.catalog.billable_usage import BILLED_COLUMNS
from routecli.catalog.model import ModelInfo
from routecli.catalog.units import COUNT_FIELDS
from routecli.forecast.call_prediction import CallPrediction, ForecastMetric
from routecli.forecast.estimators import Forecast
from routecli.forecast.outcome_index import ModelCallContext, OutcomeIndex
from routecli.forecast.usage_prediction import predict_billed_columns
from routecli.policy.backend import RoutePath, RouteStep
from routecli.replay.windows import RoutingResult
from routecli.workload.schema import AUXILIARY_PURPOSES, PURPOSES, CallPurpose

type Columns = dict[str, Array]

# The columns that are 0 for a failed call that is not billed.
_BILLING_FIELDS = (
    *COUNT_FIELDS,
    "logged_cost_usd",
    "cost_evidence",
    "has_carried_over_tokens",
    "is_truncated",
)
# Added to the sequence numbers of auxiliary calls, so that they sort after a task's routed calls.
_SIDE_CALL_SEQUENCE_OFFSET = 2**30


@dataclass(frozen=True)
class LedgerSegment:
    """The calls of one model on one branch of a policy, as columns of `CallTable`."""

    model: ModelInfo
    route_path: RoutePath
    columns: Columns
    forecasts: dict[ForecastMetric, Forecast] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns["task"])


class _BranchKey(NamedTuple):
    """The attributes that all calls of one segment share."""

    call_context: ModelCallContext
    route_path: RoutePath
    is_final: bool
    is_chat: bool


def build_ledger_segments(
    routing: RoutingResult, outcome_index: OutcomeIndex
) -> list[LedgerSegment]:
    """Build a segment for each branch of `routing`, followed by the segments of auxiliary calls.

    Windows are concatenated before forecasting, so that no result depends on the window size.
    """
    parts_by_branch = _group_attempts_by_branch(routing)
    segments = []
    for branch in sorted(parts_by_branch, key=lambda key: (key.route_path, key.is_final)):
        parts = parts_by_branch[branch]
        attempts = {name: concatenate([part[name] for part in parts]) for name in parts[0]}
        is_logged = "earlier_attempt_row" in attempts
        build_segment = _build_earlier_attempt_segment if is_logged else _build_segment
        segments.append(build_segment(outcome_index, branch, attempts))
    return [*segments, *_iter_auxiliary_call_segments(segments, outcome_index)]


def _group_attempts_by_branch(routing: RoutingResult) -> dict[_BranchKey, list[Columns]]:
    """Split each attempt batch of `routing` into final and other calls, and group them."""
    parts_by_branch: dict[_BranchKey, list[Columns]] = defaultdict(list)
    for backend, task_status in zip(routing.backends, routing.task_statuses, strict=True):
        latest_answers = backend.latest_attempt_indices[CallPurpose.ANSWER]
        final_sequence_numbers = np.where(task_status == call_status.OK, latest_answers, -1)
        for attempt in backend.attempts:
            call_count = len(attempt.tasks)
            is_chat = bool(backend.tasks.is_chat[attempt.tasks[0]])  # A batch is never mixed.
            columns = {
                "task": attempt.tasks,
                "sequence_number": make_constant_column(
                    attempt.sequence_number, call_count, np.int32
                ),
                "status": attempt.result.status,
                "failure_latency_ms": attempt.result.latency_ms,
                "slowdown": attempt.result.slowdown,
            }
            if attempt.earlier_attempt_rows is not None:
                columns["earlier_attempt_row"] = attempt.earlier_attempt_rows
            window_rows = to_slice_if_contiguous(attempt.tasks - backend.start_row)
            is_final = final_sequence_numbers[window_rows] == attempt.sequence_number
            for final_flag, indices in iter_groups(is_final.view(np.int8)):
                rows = slice(None) if len(indices) == call_count else indices
                part = {name: take(column, rows) for name, column in columns.items()}
                branch = _BranchKey(
                    attempt.call_context, attempt.route_path, bool(final_flag), is_chat
                )
                parts_by_branch[branch].append(part)
    return parts_by_branch


def _build_segment(
    outcome_index: OutcomeIndex, branch: _BranchKey, attempts: Columns
) -> LedgerSegment:
    """Predict the tokens, latency and score of the `attempts` on `branch`."""
    call_context = branch.call_context
    call_count = len(attempts["task"])
    prediction = CallPrediction(outcome_index, call_context, attempts["task"])
    purpose_code = PURPOSES.index(call_context.call_spec.purpose)
    columns: Columns = {
        "task": attempts["task"],
        "sequence_number": attempts["sequence_number"],
        "status": attempts["status"],
        "purpose": make_constant_column(purpose_code, call_count, np.int8),
        "is_final": make_constant_column(branch.is_final, call_count, bool),
        "is_earlier_attempt": make_constant_column(False, call_count, bool),
        "is_truncated": prediction.get_outcome_column("is_truncated", False),
        "outcome_row": prediction.outcome_rows,
        **predict_billed_columns(prediction),
        "logged_cost_usd": prediction.unpriced_cost_usd.values,
        "cost_evidence": _select_weaker_evidence(
            prediction.input_tokens.evidence, prediction.output_tokens.evidence
        ),
        "has_carried_over_tokens": prediction.has_carried_over_tokens,
        "latency_ms": prediction.latency_ms.values,
        "latency_evidence": prediction.latency_ms.evidence,
    }
    if branch.is_final and branch.is_chat:
        columns["score"] = prediction.score.values
        columns["quality_evidence"] = prediction.score.evidence
    else:
        columns["score"] = make_constant_column(np.nan, call_count)
        columns["quality_evidence"] = _make_evidence_column(EvidenceLevel.MEASURED, call_count)
    if has_any(columns["cost_evidence"]):
        _prefer_logged_costs(columns, prediction)
    if not is_constant(attempts["slowdown"]):
        columns["latency_ms"] = columns["latency_ms"] * attempts["slowdown"]
    if not branch.is_final and has_any(attempts["status"]):
        _apply_failures(columns, attempts["failure_latency_ms"])
    return LedgerSegment(call_context.model, branch.route_path, columns, prediction.forecasts)


def _build_earlier_attempt_segment(
    outcome_index: OutcomeIndex, branch: _BranchKey, attempts: Columns
) -> LedgerSegment:
    """Copy the logged `attempts` on `branch`. One that failed and logged no usage is free."""
    rows = attempts["earlier_attempt_row"]
    outcomes = outcome_index.workload.outcomes
    columns = _copy_logged_calls(outcome_index, rows, has_carried_over_tokens=False)
    columns |= {
        "sequence_number": attempts["sequence_number"],
        "purpose": make_constant_column(PURPOSES.index(CallPurpose.ANSWER), len(rows), np.int8),
        "is_earlier_attempt": make_constant_column(True, len(rows), bool),
        "latency_ms": outcomes.latency_ms[rows],
    }
    is_unknown_latency = np.isnan(columns["latency_ms"])
    columns["latency_evidence"] = is_unknown_latency * np.int8(EvidenceLevel.UNKNOWN)
    lacks_cost = ~(columns["logged_cost_usd"] > 0)
    defaults_to_zero = call_status.has_failed(columns["status"]) & lacks_cost
    for name in ("input_tokens", "output_tokens"):
        columns[name] = _zero_where(defaults_to_zero & np.isnan(columns[name]), columns[name])
    _apply_failures(columns, attempts["failure_latency_ms"])
    return LedgerSegment(branch.call_context.model, branch.route_path, columns)


def _make_evidence_column(level: EvidenceLevel, call_count: int) -> Ints:
    return make_constant_column(level, call_count, np.int8)


def _select_weaker_evidence(first: Ints, second: Ints) -> Ints:
    """Return the weaker level of `first` and `second` for each call, keeping constant columns."""
    if is_constant(first) and is_constant(second):
        return first if first[0] >= second[0] else second
    return np.maximum(first, second)


def _prefer_logged_costs(columns: Columns, prediction: CallPrediction) -> None:
    """Discard the predicted tokens in `columns` where the call has a logged cost.

    Billing then uses the logged cost, which is measured or is estimated from a sample of costs.
    """
    logged_cost_usd = columns["logged_cost_usd"]
    if is_constant(logged_cost_usd) and np.isnan(logged_cost_usd[0]):
        return
    has_predicted_tokens = columns["cost_evidence"] != EvidenceLevel.MEASURED
    uses_logged_cost = ~np.isnan(logged_cost_usd) & has_predicted_tokens
    for name in ("input_tokens", "output_tokens"):
        measured_tokens = prediction.get_outcome_column(name, np.nan)
        columns[name] = np.where(uses_logged_cost, measured_tokens, columns[name])
    columns["cost_evidence"] = np.where(
        uses_logged_cost, prediction.unpriced_cost_usd.evidence, columns["cost_evidence"]
    )
    for name in ("reasoning_tokens", "has_carried_over_tokens"):
        columns[name] = _zero_where(uses_logged_cost, columns[name])


def _apply_failures(columns: Columns, failure_latency_ms: Floats) -> None:
    """Set the usage and latency of the failed calls in `columns`.

    A rejected call is free unless the log gives it a cost. A timeout is billed.
    `failure_latency_ms` is the duration of each simulated failure, and NaN for other calls.
    """
    status = columns["status"]
    has_failed = call_status.has_failed(status)
    is_simulated_failure = ~np.isnan(failure_latency_ms)
    is_logged_failure = has_failed & ~is_simulated_failure & (columns["outcome_row"] >= 0)
    has_logged_cost = is_logged_failure & (columns["logged_cost_usd"] > 0)
    is_unbilled = has_failed & (status != call_status.TIMEOUT) & ~has_logged_cost
    for name in _BILLING_FIELDS:
        if has_any(columns[name]):
            columns[name] = _zero_where(is_unbilled, columns[name])

    logged_latency_ms = np.where(is_logged_failure, columns["latency_ms"], np.nan)
    latency_ms = np.where(is_simulated_failure, failure_latency_ms, logged_latency_ms)
    columns["latency_ms"] = np.where(has_failed, np.nan_to_num(latency_ms), columns["latency_ms"])
    columns["latency_evidence"] = _zero_where(has_failed, columns["latency_evidence"])


def _iter_auxiliary_call_segments(
    segments: list[LedgerSegment], outcome_index: OutcomeIndex
) -> Iterator[LedgerSegment]:
    """Yield the logged auxiliary calls of the tasks that `segments` answer or fail as logged.

    A compaction call moves to the answering model. An advisor call keeps its logged model.
    """
    outcomes = outcome_index.workload.outcomes
    if not has_any(outcomes.purpose):
        return
    answer_segment_indices = np.full(len(outcome_index.workload.tasks), -1)
    if has_any(outcomes.status):
        is_logged_failure = call_status.has_failed(outcomes.status) & outcomes.is_recorded
        is_logged_failure &= outcomes.has_purpose(CallPurpose.ANSWER)
        for segment_index, segment in enumerate(segments):
            is_repeated = take_with_default(
                is_logged_failure, segment.columns["outcome_row"], False
            )
            answer_segment_indices[segment.columns["task"][is_repeated]] = segment_index
    for segment_index, segment in enumerate(segments):
        if has_any(segment.columns["is_final"]):
            answer_segment_indices[segment.columns["task"]] = segment_index

    is_answered = answer_segment_indices[outcomes.task] >= 0
    for purpose in AUXILIARY_PURPOSES:
        rows = np.flatnonzero(outcomes.has_purpose(purpose) & is_answered)
        for segment_index, indices in iter_groups(answer_segment_indices[outcomes.task[rows]]):
            answer_segment = segments[segment_index]
            route_path = (*answer_segment.route_path, RouteStep("side", 0, purpose.value))
            segment_rows = rows[indices]
            for model_code, model_indices in iter_groups(outcomes.model.codes[segment_rows]):
                logged_model = outcome_index.logged_models[model_code]
                model = answer_segment.model if purpose == CallPurpose.COMPACT else logged_model
                columns = _copy_logged_calls(
                    outcome_index,
                    segment_rows[model_indices],
                    has_carried_over_tokens=model.key != logged_model.key,
                )
                yield LedgerSegment(model, route_path, columns)


def _copy_logged_calls(
    outcome_index: OutcomeIndex, rows: Ints, has_carried_over_tokens: bool
) -> Columns:
    """Copy the outcome `rows` as auxiliary calls. `has_carried_over_tokens` marks a new model."""
    calls = outcome_index.workload.outcomes.take(rows)
    call_count = len(rows)
    copied_fields = ("task", "purpose", "status", *BILLED_COLUMNS)
    unknown_costs_usd = make_constant_column(np.nan, call_count)
    cost_evidence = EvidenceLevel.ASSUMED if has_carried_over_tokens else EvidenceLevel.MEASURED
    return {
        **{name: getattr(calls, name) for name in copied_fields},
        "sequence_number": (calls.position + _SIDE_CALL_SEQUENCE_OFFSET).astype(np.int32),
        "is_final": make_constant_column(False, call_count, bool),
        "is_earlier_attempt": make_constant_column(False, call_count, bool),
        "is_truncated": calls.is_truncated,
        "outcome_row": rows.astype(np.int32),
        "logged_cost_usd": unknown_costs_usd if has_carried_over_tokens else calls.cost_usd,
        "cost_evidence": _make_evidence_column(cost_evidence, call_count),
        "has_carried_over_tokens": make_constant_column(has_carried_over_tokens, call_count, bool),
        "latency_ms": make_constant_column(0.0, call_count),  # Included in the answer's latency.
        "latency_evidence": _make_evidence_column(EvidenceLevel.MEASURED, call_count),
        "score": make_constant_column(np.nan, call_count),
        "quality_evidence": _make_evidence_column(EvidenceLevel.MEASURED, call_count),
    }


def _zero_where(mask: Bools, column: Array) -> Array:
    """Return `column` with 0, False or `EvidenceLevel.MEASURED` wherever `mask` is set."""
    return np.where(mask, column.dtype.type(0), column)
