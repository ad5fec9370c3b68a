"""Conversion of one Inspect AI sample, which is one run of a task, to a record for each call."""

from collections.abc import Iterator
from typing import Any, cast

import msgspec

from routecli.base.hashing import hash_text
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.formats.agents.common import NULL, decode_raw
from routecli.ingest.formats.agents.inspect_scores import extract_score
from routecli.ingest.formats.base import coerce_to_object, extract_request_settings, is_unique_id
from routecli.ingest.read_context import ReadContext
from routecli.workload.chat.text import extract_text
from routecli.workload.schema import CallPurpose, CallRecord, LogRecord
lazy from routecli.workload.usage_objects import detect_exclusive_counts

_ATTACHMENT_PREFIX = "attachment://"
_SCORER_TYPES = ("scorer", "scorers")
# As in `anthropic/bedrock/MODEL`, where the second segment is the host that bills the call.
_HOSTS = ("azure", "bedrock", "vertex")


class EvalSpec(msgspec.Struct, gc=False):
    """The description of an evaluation."""

    task: str = ""
    model: str = ""
    eval_id: str | None = None
    created: str | None = None
    headline_metric: JsonObject | None = None


class _Usage(msgspec.Struct, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    input_tokens_cache_read: int | None = None
    input_tokens_cache_write: int | None = None
    reasoning_tokens: int | None = None
    total_cost: float | None = None


class _Message(msgspec.Struct, gc=False):
    role: str | None = None
    content: msgspec.Raw = NULL
    tool_calls: list[msgspec.Raw] | None = None


class _Choice(msgspec.Struct, gc=False):
    message: _Message | None = None
    stop_reason: str | None = None


class _Output(msgspec.Struct, gc=False):
    model: str | None = None
    choices: list[_Choice] = []
    usage: _Usage | None = None


class _Event(msgspec.Struct, gc=False):
    """A transcript event. Event types reuse field names, so most fields are decoded on demand."""

    event: str | None = None
    uuid: str | None = None
    timestamp: str | None = None
    span_id: str | None = None
    id: Any = None
    parent_id: Any = None
    type: Any = None
    action: Any = None
    model: Any = None
    role: Any = None
    cache: Any = None
    working_time: float | None = None
    input_refs: list[tuple[int, int]] | None = None
    input: msgspec.Raw = NULL
    output: msgspec.Raw = NULL
    tools: msgspec.Raw = NULL
    config: msgspec.Raw = NULL


class _FailedAttempt(msgspec.Struct, gc=False):
    events: list[_Event] | None = None


class _MessagePool(msgspec.Struct, gc=False):
    """The messages that `input_refs` indexes."""

    messages: list[_Message] = []


class Sample(msgspec.Struct, gc=False):
    """One epoch of one sample. `model_usage` repeats the usage of `events`."""

    id: int | str
    epoch: int = 1
    uuid: str | None = None
    started_at: str | None = None
    target: Any = None
    scores: dict[str, JsonObject] | None = None
    metadata: msgspec.Raw = NULL
    model_usage: dict[str, _Usage] = {}
    events: list[_Event] = []
    error_retries: list[_FailedAttempt] | None = None
    events_data: _MessagePool | None = None
    attachments: dict[str, msgspec.Raw] = {}


def parse_sample(spec: EvalSpec, read_context: ReadContext, sample: Sample) -> list[LogRecord]:
    """Return the calls of `sample` as one conversation, whose last call has the score."""
    task_id = f"{spec.task}/{sample.id}"
    # A retried evaluation copies its completed samples, which keep their `uuid`.
    run_key = sample.uuid if is_unique_id(sample.uuid) else (spec.eval_id, spec.created)
    conversation = f"{task_id}@{hash_text(f'{spec.model} {sample.epoch} {run_key}'):016x}"
    records, grader_calls = _parse_calls(sample, conversation, read_context)
    if not records and not grader_calls:
        records = list(_parse_totals(spec, sample, conversation))
    if not records:
        return []

    labels: LogRecord = {"conversation": conversation, "category": spec.task or None}
    if read_context.requires_metadata:
        sample_metadata = coerce_to_object(decode_raw(sample.metadata))
        identifiers = {"task_id": task_id, "sample_id": sample.id, "epoch": sample.epoch}
        labels["metadata"] = sample_metadata | identifiers
    for record in records:
        record.update(labels)
    last_record = records[-1]
    last_record.update(extract_score(sample.scores or {}, spec.headline_metric, read_context))
    if len(records) == 1 and read_context.requires_all_fields:
        last_record["reference"] = sample.target or None
    if grader_calls:
        last_record["outcomes"] = grader_calls
        read_context.diagnostics.count_warning(
            "grader_calls_excluded",
            "Calls by Inspect AI's scorers, which no policy's cost includes: {count}.",
            count=len(grader_calls),
        )
    return records


def _parse_calls(
    sample: Sample, conversation: str, read_context: ReadContext
) -> tuple[list[LogRecord], list[CallRecord]]:
    """Return the calls that the solver of `sample` made, and those that its scorers made."""
    records: list[LogRecord] = []
    grader_calls: list[CallRecord] = []
    for index, (event, is_grader) in enumerate(_iter_model_events(sample)):
        output: _Output = decode_raw(event.output, _Output)
        if not output.usage:
            continue  # The call failed, or has not ended.
        call = _convert_usage(output.usage)
        call["model"] = _resolve_model_name(event.model, output.model)
        if event.cache == "read":  # Inspect replayed the output from its own cache.
            call |= {"service_tier": "cached", "cost_usd": None}
        elif event.working_time:
            call["latency_ms"] = event.working_time * 1000
        if is_grader:
            grader_calls.append(call | {"purpose": CallPurpose.GRADE.value})
            continue
        record: LogRecord = {
            "id": event.uuid if is_unique_id(event.uuid) else f"{conversation}:{index}",
            "is_provider_id": True,
            "timestamp": event.timestamp,
            "role": event.role,
            **call,
            **_extract_request(event, sample, read_context),
        }
        if output.choices:
            choice = output.choices[0]
            record["finish_reason"] = choice.stop_reason
            if choice.message and read_context.requires_responses:
                record["response"] = _resolve_text(choice.message, sample) or None
        records.append(record)
    return records, grader_calls


def _iter_model_events(sample: Sample) -> Iterator[tuple[_Event, bool]]:
    """Yield each model event of `sample` and its failed attempts, and whether it grades."""
    attempts = [attempt.events or [] for attempt in sample.error_retries or ()]
    for events in (*attempts, sample.events):
        scorer_span_ids = set()
        is_in_scorer_step = False  # Older versions have steps in place of spans.
        for event in events:
            if event.event == "model":
                is_in_scorer = is_in_scorer_step or event.span_id in scorer_span_ids
                yield event, is_in_scorer or event.role == "grader"
            elif event.event == "span_begin":
                if event.type in _SCORER_TYPES or event.parent_id in scorer_span_ids:
                    scorer_span_ids.add(event.id)
            elif event.event == "step" and event.type in _SCORER_TYPES:
                is_in_scorer_step = event.action == "begin"


def _parse_totals(spec: EvalSpec, sample: Sample, conversation: str) -> Iterator[LogRecord]:
    """Yield the per-model totals of `sample`, for a log whose events were removed."""
    for model, usage in sorted(sample.model_usage.items(), key=lambda item: item[0] == spec.model):
        record: LogRecord = {
            "id": f"{conversation}:{model}",
            "is_provider_id": True,
            "timestamp": sample.started_at or spec.created,
            "model": _resolve_model_name(model, None),
            "is_total": True,
        }
        yield record | cast(LogRecord, _convert_usage(usage))


def _convert_usage(usage: _Usage) -> CallRecord:
    """Convert `usage` to inclusive counts. Its total shows which counts overlap."""
    cached_tokens = (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)
    reasoning_tokens = usage.reasoning_tokens or 0
    excludes_cache, excludes_reasoning = detect_exclusive_counts(
        usage.input_tokens, usage.output_tokens, usage.total_tokens, cached_tokens, reasoning_tokens
    )
    excludes_cache = excludes_cache or not usage.total_tokens
    return {
        "input_tokens": usage.input_tokens + cached_tokens * excludes_cache,
        "output_tokens": usage.output_tokens + reasoning_tokens * excludes_reasoning,
        "cache_read_tokens": usage.input_tokens_cache_read,
        "cache_write_tokens": usage.input_tokens_cache_write,
        "reasoning_tokens": usage.reasoning_tokens,
        "cost_usd": usage.total_cost or None,
    }


def _resolve_model_name(requested_name: str, served_name: str | None) -> str | None:
    """Return `served_name`, or else the model in `requested_name`, which is `PROVIDER/MODEL`."""
    provider, separator, model = requested_name.partition("/")
    if not separator:
        return served_name or requested_name
    host, _, hosted_model = model.partition("/")
    if host in _HOSTS and hosted_model:
        provider, model = host, hosted_model
    return qualify_model_name(served_name or model, provider)


def _extract_request(event: _Event, sample: Sample, read_context: ReadContext) -> LogRecord:
    """Extract the prompt and the settings of `event`, and its messages if all are plain text."""
    pool = sample.events_data.messages if sample.events_data else []
    messages: list[_Message] = decode_raw(event.input, list[_Message] | None) or []
    if event.input_refs:
        messages = [message for start, end in event.input_refs for message in pool[start:end]]
    user_messages = (message for message in reversed(messages) if message.role == "user")
    prompts = (_resolve_text(message, sample) for message in user_messages)
    tool_count = len(decode_raw(event.tools, list[msgspec.Raw] | None) or ())
    fields: LogRecord = {"prompt": next(filter(None, prompts), None), "tools": tool_count}
    fields |= extract_request_settings(coerce_to_object(decode_raw(event.config)), read_context)
    if not read_context.requires_all_fields:
        return fields
    if tool_count or not messages or not all(map(_is_plain_text, messages)):
        return fields | {"is_excerpt": True}
    fields["messages"] = [
        {"role": message.role, "content": _resolve_text(message, sample)} for message in messages
    ]
    return fields


def _is_plain_text(message: _Message) -> bool:
    content = decode_raw(message.content)
    parts = content if isinstance(content, list) else []
    has_media = any(part["type"] not in ("text", "reasoning") for part in parts)
    return not (has_media or message.tool_calls or message.role == "tool")


def _resolve_text(message: _Message, sample: Sample) -> str:
    """Return the text of `message`, with references to the attachments of `sample` replaced."""
    content = decode_raw(message.content)
    texts = []
    for text in map(extract_text, content if isinstance(content, list) else [content]):
        if text.startswith(_ATTACHMENT_PREFIX):
            attachment = sample.attachments.get(text.removeprefix(_ATTACHMENT_PREFIX))
            text = text if attachment is None else decode_raw(attachment, str)
        texts.append(text)
    return extract_text(texts)
