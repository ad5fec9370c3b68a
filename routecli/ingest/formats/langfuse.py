"""Reader for Langfuse: downloaded traces, API pages, and table or blob exports of observations."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from routecli.base.call_type import CallType
from routecli.base.identifiers import to_snake_case
from routecli.base.json_codec import decode_if_json
from routecli.catalog.units import FEE_UNITS, MEDIA_UNITS
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import (
    LogFormat,
    build_retry_scope,
    coerce_to_object,
    extract_request_settings,
    get_first_value,
    is_nonzero,
    parse_object_field,
    parse_tags,
    read_tabular_batches,
)
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.finish_reason import extract_finish_reason
from routecli.workload.schema import LogRecord, SpanKind
lazy from routecli.ingest.formats.response_billing import extract_traced_billing_fields
lazy from routecli.workload.chat.convert import extract_request_fields, extract_response_fields
lazy from routecli.workload.usage_objects import build_count_fields, classify_detail_name

_COLUMNS = (
    *("trace", "observations", "id", "trace_id", "parent_observation_id", "type", "name"),
    *("start_time", "end_time", "level", "status_message", "model", "provided_model_name"),
    *("usage", "usage_details", "provided_usage_details", "input_usage", "output_usage"),
    *("prompt_tokens", "completion_tokens", "cost_details", "total_cost", "calculated_total_cost"),
    *("input", "output", "tool_definitions", "metadata", "session_id", "user_id", "environment"),
    *("tags", "trace_tags", "trace_name", "prompt_name", "model_parameters"),
    *("total_usage", "total_tokens"),
)
_DISTINCTIVE_OBSERVATION_COLUMNS = {
    "parent_observation_id",
    "usage_details",
    "provided_model_name",
    "completion_start_time",
}
_USAGE_COLUMNS = ("usage_details", "provided_usage_details", "usage")  # In order of precedence.
_CALL_TYPES = ("GENERATION", "EMBEDDING")
# Usage keys differ between integrations. The first matching pattern applies.
_TOKEN_TYPES_BY_PATTERN = {
    r"^(input|prompt)(_tokens|_token_count)?$": "input_tokens",
    r"^(output|completion|candidates)(_tokens|_token_count)?$": "output_tokens",
    r"^total(_tokens|_token_count)?$": "total_tokens",
    r"(creat|writ|ephemeral).*1h": "cache_write_1h_tokens",
    r"(creat|writ|ephemeral).*(5m|30m)": "cache_write_5m",
    r"cache.*(creat|writ)": "cache_write_tokens",
    r"cache(?!.*miss)": "cache_read_tokens",
    r"reason|thought|think": "reasoning_tokens",
    r"^(input|prompt)": "other_input",
    r"^(output|completion)": "other_output",
}
_INSTRUMENTATION_METADATA_KEYS = {"attributes", "resourceAttributes", "scope"}
# Langfuse's OpenAI wrapper logs these values for the parameters that a request does not set.
_DEFAULT_PARAMETERS = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
# The LangChain integration names the tier in the usage keys, as in `input_flex`.
_TIER_IN_USAGE_KEY = re.compile(r"(?:input|output)_(flex|priority)")


def _matches_format(preview: FilePreview) -> bool:
    """Return whether the rows of `preview` are Langfuse observations or traces."""
    headers = preview.normalized_headers
    is_observation = headers >= {"trace_id", "type"} and (
        bool(headers & _DISTINCTIVE_OBSERVATION_COLUMNS)
        or "GENERATION" in preview.get_string_values("type")
    )
    is_trace = (
        headers >= {"project_id", "bookmarked"}
        or "projectId" in preview.get_nested_keys("trace")
        or "traceId" in preview.get_nested_keys("observations")
    )
    return is_observation or is_trace


def _parse_row(read_context: ReadContext, row: JsonObject) -> Iterator[LogRecord]:
    """Yield the spans of `row`, which is an observation or a trace with its observations."""
    if row.get("type"):
        yield _parse_observation(row, read_context)
        return
    trace = _convert_keys_to_snake_case(coerce_to_object(row.get("trace"))) or row
    yield {
        "span": trace.get("id"),
        "span_kind": SpanKind.WRAPPER,
        **_extract_labels({**trace, "trace_name": trace.get("name")}, read_context),
    }
    observations = decode_if_json(row.get("observations") or trace.get("observations"))
    for observation in observations or ():
        if isinstance(observation, dict):  # The trace list endpoint returns only observation ids.
            yield _parse_observation(_convert_keys_to_snake_case(observation), read_context)


def _convert_keys_to_snake_case(row: JsonObject) -> JsonObject:
    return {to_snake_case(key): value for key, value in row.items()}


def _parse_observation(row: JsonObject, read_context: ReadContext) -> LogRecord:
    """Convert the observation `row` to a span, with call fields if it is an API call."""
    observation_type = str(row["type"]).upper()
    is_call = observation_type in _CALL_TYPES
    trace_id = row.get("trace_id")
    parent_id = row.get("parent_observation_id")
    record: LogRecord = {
        "span": f"{trace_id}:{row['id']}",
        "parent_span": f"{trace_id}:{parent_id}" if parent_id else trace_id,
        "span_kind": SpanKind.TOOL if observation_type == "TOOL" else SpanKind.WRAPPER,
        "agent": row.get("name") if observation_type == "AGENT" else None,
        **_extract_labels(row, read_context, is_call=is_call),
    }
    if not is_call:
        return record
    token_counts = _extract_token_counts(row)
    model = get_first_value(row, "model", "provided_model_name")
    if not token_counts and not model:
        return record

    total_cost = coerce_to_object(row.get("cost_details")).get("total")
    # Missing token counts are estimated from the full text.
    include_messages = read_context.requires_all_fields or not token_counts
    parameters = _extract_parameters(row)
    output = _decode_nested_json(row.get("output"))
    record |= {
        "id": record["span"],
        "is_provider_id": True,
        "span_kind": SpanKind.CALL if token_counts else SpanKind.ATTEMPT,
        "trace": trace_id,
        "timestamp": row.get("start_time"),
        "end_timestamp": row.get("end_time"),  # The unit of `latency` differs between exports.
        "model": model,
        "cost_usd": total_cost or get_first_value(row, "total_cost", "calculated_total_cost"),
        **extract_traced_billing_fields(output, parameters),
        **token_counts,
        "call_type": CallType.EMBEDDING if observation_type == "EMBEDDING" else None,
        **extract_request_settings(parameters, read_context),
        **_extract_request(row, include_messages),
    }
    record["retry_scope"] = build_retry_scope(record["parent_span"], record)
    if row.get("level") == "ERROR" and not token_counts.get("output_tokens"):
        record["error"] = row.get("status_message") or "error"
    elif read_context.requires_responses or not token_counts:
        record |= extract_response_fields(output)
    else:
        record["finish_reason"] = extract_finish_reason(output)
    return record


def _extract_parameters(row: JsonObject) -> JsonObject:
    """Return the `model_parameters` of `row`, without those that have their default value."""
    parameters = coerce_to_object(_decode_nested_json(row.get("model_parameters")))
    return {
        name: value
        for name, value in parameters.items()
        if name not in _DEFAULT_PARAMETERS or value != _DEFAULT_PARAMETERS[name]
    }


def _extract_labels(row: JsonObject, read_context: ReadContext, is_call: bool = False) -> LogRecord:
    """Extract the conversation and the metadata of `row`, including its name if `is_call`."""
    labels: LogRecord = {"conversation": row.get("session_id")}
    if read_context.requires_metadata:
        metadata = coerce_to_object(_decode_nested_json(row.get("metadata")))
        custom_metadata = {
            key: value
            for key, value in metadata.items()
            if key.partition(".")[0] not in _INSTRUMENTATION_METADATA_KEYS
        }
        labels["metadata"] = {
            "name": row.get("name") if is_call else None,
            "user": row.get("user_id"),
            **{key: row.get(key) for key in ("trace_name", "prompt_name", "environment")},
            **parse_tags(get_first_value(row, "tags", "trace_tags")),
            **custom_metadata,
        }
    return labels


def _decode_nested_json(value: Any) -> Any:
    """Decode `value`, which an export may have JSON-encoded once or twice."""
    if isinstance(value, str) and value.startswith('"'):
        # `decode_if_json` decodes only arrays and objects.
        wrapped = decode_if_json(f"[{value}]")
        if isinstance(wrapped, list):
            value = wrapped[0]
    return decode_if_json(value)


def _extract_request(row: JsonObject, include_messages: bool) -> LogRecord:
    """Extract the request fields from the `input` and `tool_definitions` of `row`."""
    request = _decode_nested_json(row.get("input"))
    if isinstance(request, list):
        # The LangChain integration logs each tool definition as a message.
        tools = [message["content"] for message in request if _is_tool_definition(message)]
        messages = request
        if tools:
            messages = [message for message in request if not _is_tool_definition(message)]
        request = {"messages": messages, "tools": tools}
    fields = extract_request_fields(request, include_messages)
    if isinstance(request, str):
        fields["is_excerpt"] = True  # Application-defined text, which may not be the request.
    if not fields.get("tools") and (definitions := decode_if_json(row.get("tool_definitions"))):
        fields["tools"] = len(definitions)
        fields["is_excerpt"] = True
    return fields


def _is_tool_definition(message: Any) -> bool:
    if not isinstance(message, dict) or message.get("role") != "tool":
        return False
    content = message.get("content")
    return isinstance(content, dict) and ("function" in content or "input_schema" in content)


@lru_cache(maxsize=1024)
def _classify_usage_key(key: str) -> str | None:
    """Return the field or the token type that the usage `key` counts, or None for an amount."""
    snake_case_key = to_snake_case(key)
    if "cost" in snake_case_key:
        return None
    if field := classify_detail_name(snake_case_key):
        return field
    for pattern, token_type in _TOKEN_TYPES_BY_PATTERN.items():
        if re.search(pattern, snake_case_key):
            return token_type
    return "unknown"


def _extract_token_counts(row: JsonObject) -> LogRecord:
    """Return the token fields of the observation `row`, or `{}` if it has none to price."""
    usage_objects = (parse_object_field(row, column) for column in _USAGE_COLUMNS)
    usage = next(filter(None, usage_objects), None)
    if not usage:
        input_tokens = get_first_value(row, "input_usage", "prompt_tokens")
        output_tokens = get_first_value(row, "output_usage", "completion_tokens")
        if is_nonzero(input_tokens) or is_nonzero(output_tokens):
            return {
                "input_tokens": input_tokens,
                "output_tokens": output_tokens or 0,
                "total_tokens": get_first_value(row, "total_usage", "total_tokens"),
            }
        return {}
    if usage.get("unit") not in (None, "TOKENS"):
        return {}
    counts: Counter[str] = Counter()
    for key, count in usage.items():
        token_type = _classify_usage_key(key)
        if count and token_type and (token_type != "unknown" or type(count) is int):
            counts[token_type] += int(count)
    if counts.keys() <= {"total_tokens", "unknown"}:
        return {}  # A total alone cannot be priced, so the logged cost is used.
    fields = _normalize_token_counts(counts)
    if tier_match := _TIER_IN_USAGE_KEY.search(" ".join(usage)):
        fields["service_tier"] = tier_match[1]
    return fields


def _normalize_token_counts(counts: Counter[str]) -> LogRecord:
    """Convert `counts`, keyed by token type, to native token fields.

    In current exports the token types are disjoint and sum to `total`. In older exports `input`
    may include the cached tokens, and `output` the reasoning tokens.
    """
    total_tokens = counts.pop("total_tokens", 0)
    fees = {unit.field: counts.pop(unit.field) for unit in FEE_UNITS if unit.field in counts}
    # A total that Langfuse computed is the sum of all the keys, even of those that are not tokens.
    non_token_count = counts.pop("unknown", 0) + sum(fees.values())
    is_disjoint = total_tokens in (0, counts.total(), counts.total() + non_token_count)
    writes_by_ttl = counts.pop("cache_write_5m", 0)
    writes_by_ttl += counts["cache_write_1h_tokens"] + counts["cache_write_12h_tokens"]
    counts["cache_write_tokens"] = max(counts["cache_write_tokens"], writes_by_ttl)
    other_input_tokens = counts.pop("other_input", 0)
    other_output_tokens = counts.pop("other_output", 0)
    if is_disjoint:
        counts["input_tokens"] += other_input_tokens
        counts["output_tokens"] += other_output_tokens
        _add_media_to_parents(counts)
    else:
        counts["total_tokens"] = total_tokens
    return build_count_fields({**counts, **fees}, is_disjoint)


def _add_media_to_parents(counts: Counter[str]) -> None:
    """Add each of the disjoint media `counts` to the counts that must include it."""
    for unit in MEDIA_UNITS:
        if unit.field in counts:
            counts[unit.parents[0].field] += counts[unit.field]
    for modality in ("audio", "image"):
        if cached_tokens := counts[f"cache_read_{modality}_tokens"]:
            counts["cache_read_tokens"] += cached_tokens
            counts[f"input_{modality}_tokens"] += cached_tokens


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    parse_row = partial(_parse_row, read_context)
    return read_tabular_batches(split, preview, read_context, _COLUMNS, parse_row)


FORMAT = LogFormat("langfuse", _matches_format, _read_batches, has_independent_rows=True)
