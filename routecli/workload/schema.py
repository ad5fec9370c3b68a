"""The native workload schema, to which every log format is converted."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from routecli.base.errors import InputError
from routecli.base.formatting import format_suggestion
from routecli.base.identifiers import to_snake_case
from routecli.catalog.units import CountRecord


class CallPurpose(StrEnum):
    """Why a model was called."""

    ANSWER = "answer"
    CLASSIFY = "classify"
    VERIFY = "verify"
    GRADE = "grade"  # An LLM judge scored an answer. This cost is not charged to any policy.
    COMPACT = "compact"  # The provider summarized the context, as part of the recorded call.
    ADVISE = "advise"  # The provider consulted another model, as part of the recorded call.
    ATTEMPT = "attempt"  # An earlier try at the request, which the recorded answer superseded.
    GENERATE_IMAGE = "generate_image"  # The provider's image tool, as part of the recorded call.


PURPOSES = tuple(CallPurpose)  # A `purpose` column holds indices into this tuple.
AUXILIARY_PURPOSES = (CallPurpose.COMPACT, CallPurpose.ADVISE, CallPurpose.GENERATE_IMAGE)
ROUTING_PURPOSES = (CallPurpose.CLASSIFY, CallPurpose.VERIFY)


class CallRecord(CountRecord, total=False):
    """The outcome of one model call."""

    model: str | None
    total_tokens: float | None  # A stated total, which shows the counts that the others omit.
    context_tokens: float | None  # The size of the largest request, if not `input_tokens`.
    usage: Any  # The provider's usage object, as an alternative to the counts.
    service_tier: str | None
    reasoning_effort: str | None
    inference_geo: str | None
    cost_usd: float | None
    is_charged: bool | None  # `cost_usd` is what the biller charged, not an estimate.
    latency_ms: float | None
    score: float | None
    scored_by: str | None
    score_reason: str | None  # The grader's explanation. The scan does not read it.
    confidence: float | None
    check_passed: bool | None  # The result of a check that can run in production, such as tests.
    response: Any
    finish_reason: str | None
    error: str | int | None
    requests: float | None  # The number of calls that this row aggregates.
    is_total: bool | None  # The row aggregates several calls, even if `requests` is unknown.
    is_partial: bool | None  # The final `output_tokens` may be missing from the log.
    purpose: str | None
    context: str | None  # Identifies the classifier or verifier that made the call.
    selected: bool | None  # A router chose this call, so it is not part of a random sample.
    weight: float | None  # The sampling weight: the number of tasks that this call represents.
    # The planned maximum size of a sample whose quality was tested at checkpoints.
    sequential_max_sample: float | None
    cost_checkpoints: float | None  # The planned number of tests of the precision of its cost.
    population: str | None  # The canonical `--where` filter that the sample was drawn under.
    task_features: dict[str, Any] | None  # Describes the task, for forecasts on other logs.
    request_hash: str | None


class TaskRecord(CallRecord, total=False):
    """One task. The inherited fields describe its recorded call."""

    id: str | None
    call_id: str | None  # Distinguishes calls that share an `id`, such as those of two batches.
    request_id: str | None  # A gateway's id, which all the attempts at one request share.
    is_provider_id: bool | None  # `id` identifies one API call, even if its copies differ.
    timestamp: str | float | None
    conversation: str | None
    call_type: str | None  # Any name that `parse_call_type` accepts.
    requested_model: str | None  # The model name that the caller sent to a gateway.
    params: dict[str, Any] | None  # The request's parameters. The scan does not parse them.
    prompt: str | None
    messages: list[Any] | None
    tools: int | list[Any] | None
    prompt_chars: float | None  # With `wide_share`, describes a prompt without its text.
    wide_share: float | None
    is_excerpt: bool | None  # The text is incomplete, so the request cannot be rebuilt.
    category: str | None
    trigger: str | None
    agent: str | None
    phase: str | None
    role: str | None
    priority: str | None
    depends_on: list[str] | None
    leaf: bool | None
    metadata: dict[str, Any] | None
    reference: Any
    outcomes: list[CallRecord] | None


class SpanKind(StrEnum):
    """The role of a span in a trace."""

    CALL = "call"  # A call with token counts, which may duplicate those of a descendant span.
    ATTEMPT = "attempt"  # A call with no token counts.
    TOOL = "tool"
    WRAPPER = "wrapper"  # Not a call. Its descendants inherit its labels.
    REPLAYABLE = "replayable"  # A call that forks copy, whose id is unique only within its tree.


SPAN_KINDS = tuple(SpanKind)  # A `span_kind` column holds indices into this tuple.


class LogRecord(TaskRecord, total=False):
    """The output of a format reader: a task, plus the fields that only ingestion uses."""

    end_timestamp: str | float | None  # An alternative to `latency_ms`.
    input_excludes_cache: bool | None  # `input_tokens` excludes the cached tokens.
    retry_scope: str | None  # A failed call and the next call in this scope are one request.
    span: str | None
    parent_span: str | None
    span_kind: SpanKind
    trace: str | None  # The default `conversation`, if neither the span nor an ancestor has one.
    emitter: str | None  # Spans from one emitter use the same convention for cached tokens.


CALL_FIELDS = tuple(CallRecord.__annotations__)
RECORD_FIELDS = tuple(TaskRecord.__annotations__)
# The labels that say where a task comes from. A span inherits them from its ancestors.
ORIGIN_FIELDS = ("conversation", "category", "trigger", "agent", "phase", "role", "priority")
LABEL_FIELDS = (*ORIGIN_FIELDS, "call_type", "requested_model", "reasoning_effort")
METADATA_PREFIX = "metadata."
# A column with one of these names can also be read as `metadata.NAME`.
METADATA_ALIAS_FIELDS = (
    *("call_type", "requested_model", "reasoning_effort", "params", "request_id"),
    *("population", "score_reason", "check_passed"),
)
TRUNCATION_REASON_PATTERN = "(?i)^(length|max_tokens|max_output_tokens|incomplete)$"


def is_truncation_reason(finish_reason: str) -> bool:
    """Return whether `finish_reason` means that the output reached its token limit."""
    return re.search(TRUNCATION_REASON_PATTERN, finish_reason) is not None


def parse_column_map(column_by_field: Mapping[str, str]) -> dict[str, str]:
    """Validate the `--map` pairs in `column_by_field`, and convert the fields to snake_case."""
    for field, column in column_by_field.items():
        if to_snake_case(field) in RECORD_FIELDS or field.startswith(METADATA_PREFIX):
            continue
        hint = format_suggestion(field, RECORD_FIELDS)
        if not hint:
            hint = f" The fields are: {', '.join(RECORD_FIELDS)}."
        raise InputError(f"--map {field}={column}: {field!r} is not a field.{hint}")
    return {to_snake_case(field): column for field, column in column_by_field.items()}


def to_metadata_field(key: str) -> str:
    """Convert `key`, with or without the prefix, to a field name such as `metadata.team_id`."""
    return METADATA_PREFIX + to_snake_case(key).removeprefix(METADATA_PREFIX)
