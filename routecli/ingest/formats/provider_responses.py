"""Reader for OpenAI, Anthropic, Gemini and Bedrock API responses.

A row is a response body, an exchange (`{"request": ..., "response": ...}`), or an array in the
format of the OpenAI cookbook's parallel processor (`[request, response or errors, metadata]`).
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast
from urllib.parse import urlsplit

from routecli.base.call_type import CallType, parse_call_type
from routecli.base.json_codec import decode_if_json, encode_json
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.detection import ContainerFormat
from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import (
    LogFormat,
    build_raw_batch,
    coerce_to_object,
    extract_request_settings,
    get_first_value,
    is_unique_id,
)
from routecli.ingest.formats.endpoints import parse_endpoint, select_billed_model
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.finish_reason import extract_finish_reason
from routecli.workload.schema import METADATA_PREFIX, CallPurpose, LogRecord
lazy from routecli.ingest.extract.column_mapping import resolve_field_name
lazy from routecli.ingest.formats.response_billing import (
    USAGE_KEYS,
    add_image_output_details,
    extract_refusal_charge,
    extract_tool_fees,
    get_header_tier,
    get_requested_tier,
    get_usage_object,
    resolve_service_tier,
)
lazy from routecli.workload.chat.convert import extract_request_fields, extract_response_fields
lazy from routecli.workload.chat.params import extract_reasoning_effort

_CHUNK_OBJECT_TYPE = "chat.completion.chunk"
_OPENAI_OBJECT_TYPES = {"chat.completion", _CHUNK_OBJECT_TYPE, "response", "text_completion"}
_COMPLETION_KEYS = {"choices", "candidates", "stopReason"}
_TIMESTAMP_KEYS = ("created", "created_at", "createTime", "create_time")
# Response bodies use these keys with a different meaning from the native fields.
_CONFLICTING_BODY_KEYS = ("role", "tools", "prompt", "conversation")
_SSE_DATA_LINE = re.compile(r"^data:(.*)", re.MULTILINE)
_MAX_COOKBOOK_ROW_LENGTH = 3


def _matches_format(preview: FilePreview) -> bool:
    return _has_cookbook_rows(preview) or any(
        _is_response_body(row) or _is_exchange(row) for row in preview.records
    )


def _is_response_body(value: JsonObject) -> bool:
    """Return whether `value` is the response body of a supported API."""
    if str(value.get("object")) in _OPENAI_OBJECT_TYPES:
        return True
    if value.get("type") == "message" and value.get("role") == "assistant":
        return True
    if value.get("object") == "list":  # An embeddings response.
        return _has_usage(value)
    keys = value.keys()
    has_completion = bool(keys & _COMPLETION_KEYS) or keys >= {"content", "stop_reason"}
    return has_completion and _has_usage(value) and not keys & {"prompt", "messages"}


def _has_usage(value: JsonObject) -> bool:
    return any(key in value for key in USAGE_KEYS)


def _is_exchange(row: JsonObject) -> bool:
    """Return whether `row` wraps an API response. With top-level token counts it is native."""
    if "response" not in row:
        return False
    if "input_tokens" in row or "prompt_tokens" in row or _has_usage(row):
        return False
    body = extract_body(row["response"])
    has_request = bool(coerce_to_object(row.get("request")))
    return has_request or _has_usage(body) or _is_response_body(body)


def _has_cookbook_rows(preview: FilePreview) -> bool:
    """Return whether the first line of `preview` is `[request, response or errors, ...]`."""
    if preview.container is not ContainerFormat.JSON:
        return False
    if len(preview.records) > _MAX_COOKBOOK_ROW_LENGTH:
        return False
    first_line = preview.head.partition(b"\n")[0].decode(errors="replace")
    match decode_if_json(first_line):
        case [dict(request), dict(response), *_]:
            is_request = not _is_response_body(request) and "error" not in request
            return is_request and _is_response_body(response)
        case [{"model": _}, [str(), *_], *_]:
            return True
    return False


def extract_body(message: Any) -> JsonObject:
    """Return the JSON body of the logged HTTP `message`.

    `message` is the body itself, an object with a `body` key, a list of stream events, or the text
    of a server-sent event (SSE) stream.
    """
    if isinstance(message, str):
        message = decode_if_json(message)
    if isinstance(message, dict):
        return extract_body(message["body"]) if "body" in message else message
    events = _SSE_DATA_LINE.findall(message) if isinstance(message, str) else message
    if not isinstance(events, list):
        return {}
    return _merge_stream_events(map(coerce_to_object, events))


def _merge_stream_events(events: Iterable[JsonObject]) -> JsonObject:
    """Merge `events` into one response body, without the text deltas. Later values override."""
    body: JsonObject = {}
    finish_reason = None
    grounded_candidates = []
    for event in events:
        # Anthropic's stop reason is in the `delta` of an event.
        finish_reason = extract_finish_reason(event.get("delta") or event) or finish_reason
        if stop_details := coerce_to_object(event.get("delta")).get("stop_details"):
            body["stop_details"] = stop_details
        grounded_candidates += [
            candidate
            for candidate in event.get("candidates") or ()
            if candidate.get("groundingMetadata") or candidate.get("grounding_metadata")
        ]
        partial_body = coerce_to_object(event.get("response") or event.get("message") or event)
        if "usage" in coerce_to_object(event.get("metadata")):  # Bedrock's ConverseStream.
            partial_body = coerce_to_object(event["metadata"])
        new_usage = _drop_nulls(coerce_to_object(partial_body.get("usage")))
        usage = coerce_to_object(body.get("usage")) | new_usage
        body |= _drop_nulls(partial_body | {"usage": usage or None})
    body.pop("choices", None)
    body.pop("candidates", None)
    if grounded_candidates:
        body["candidates"] = [item | {"content": None} for item in grounded_candidates]
    return body | _drop_nulls({"finish_reason": finish_reason})


def _drop_nulls(mapping: JsonObject) -> JsonObject:
    return {key: value for key, value in mapping.items() if value is not None}


def parse_response_body(body: JsonObject, read_context: ReadContext) -> LogRecord:
    """Convert the API response `body` to a record, with the fields that `read_context` requires."""
    record = parse_response_content(body, read_context)
    response_id = record["id"] = get_first_value(body, "id", "responseId", "response_id")
    timestamp = record["timestamp"] = get_response_timestamp(body)
    if body.get("object") == _CHUNK_OBJECT_TYPE:
        # The chunks of one stream share an id, and deduplication merges them into one call.
        record["call_id"] = None
        record["is_provider_id"] = True
    elif response_id:
        record["is_provider_id"] = True
        if not is_unique_id(response_id):
            identity = [timestamp, _get_served_model(body), get_usage_object(body)]
            record["call_id"] = encode_json(identity)
    if isinstance(body.get("output"), list):  # The Responses API.
        record["conversation"] = coerce_to_object(body.get("conversation")).get("id")
    if read_context.requires_metadata:
        record["metadata"] = dict(coerce_to_object(body.get("metadata")))
    return record


def get_response_timestamp(body: JsonObject) -> Any:
    """Return the unparsed creation time of the response `body`, or None."""
    return get_first_value(body, *_TIMESTAMP_KEYS) or None


def parse_response_content(body: JsonObject, read_context: ReadContext) -> LogRecord:
    """Convert the response `body` to a record without its ids, timestamp and metadata."""
    usage = get_usage_object(body)
    object_type = body.get("object")
    model = _get_served_model(body)
    record: LogRecord = {
        "model": qualify_model_name(model, _detect_provider(body, usage)),
        "usage": usage,
        "service_tier": resolve_service_tier(body, {}, usage),
        "finish_reason": extract_finish_reason(body),
    }
    if tool_fees := extract_tool_fees(body, usage):
        record |= tool_fees
    if object_type == "list":
        record["call_type"] = CallType.EMBEDDING
    elif _is_image_response(body):
        record["call_type"] = CallType.IMAGE
        record["usage"] = add_image_output_details(usage)
    if (read_context.requires_responses or not usage) and object_type != _CHUNK_OBJECT_TYPE:
        record |= extract_response_fields(body)
    if body.get("error"):
        record["error"] = _format_error(body["error"])
    if isinstance(body.get("output"), list):  # The Responses API.
        record["tools"] = len(body.get("tools") or ())
        record["reasoning_effort"] = extract_reasoning_effort(body)
    if "metrics" in body and (metrics := coerce_to_object(body["metrics"])):
        record["latency_ms"] = metrics.get("latencyMs")
    return record


def _get_served_model(body: JsonObject) -> Any:
    """Return the model of `body`. Bedrock names it only if a prompt router selected it."""
    if model := get_first_value(body, "model", "modelVersion", "model_version"):
        return model
    if "trace" not in body:
        return None
    prompt_router = coerce_to_object(coerce_to_object(body["trace"]).get("promptRouter"))
    return select_billed_model(None, prompt_router.get("invokedModelId"))


def _is_image_response(body: JsonObject) -> bool:
    """Return whether `body` is a response of OpenAI's Images API with token counts."""
    return (
        "data" in body
        and "created" in body
        and "object" not in body
        and ("output_tokens" in coerce_to_object(body.get("usage")))
    )


def _detect_provider(body: JsonObject, usage: Any) -> str | None:
    """Return the provider whose extension keys are in `body` or its `usage`, if any."""
    if "x_groq" in body:
        return "groq"
    if isinstance(usage, dict) and (usage.get("trafficType") or usage.get("traffic_type")):
        return "vertex_ai"
    return "openrouter" if "provider" in body else None


def _format_error(error: Any, status_code: int | None = None) -> str:
    text = error if isinstance(error, str) else encode_json(error)
    return f"{status_code or ''} {text}".strip()


def _parse_row(read_context: ReadContext, row: JsonObject) -> list[LogRecord]:
    """Convert `row`, a response body or an exchange, to at most one record."""
    is_exchange = "response" in row or "request" in row
    body = extract_body(row.get("response")) if is_exchange else row
    if body.get("status") in ("queued", "in_progress"):
        return []
    record = parse_response_body(body, read_context)
    if is_exchange:
        _add_exchange_fields(record, row, body, read_context)
    elif not record["usage"] and not _is_response_body(body) and not body.get("error"):
        if str(body.get("type")).startswith("response."):
            return []  # An intermediate stream event. The final event has the whole response.
        raise ValueError("expected an API response body")
    _add_top_level_fields(record, row, is_exchange, read_context)
    if is_exchange and not record["service_tier"]:
        record["service_tier"] = get_requested_tier(extract_body(row.get("request")))
    record |= extract_refusal_charge(record, body.get("stop_details"))
    if record.get("error") and not (record["model"] or record["usage"] or record.get("prompt")):
        read_context.diagnostics.count_warning(
            "api_errors_without_request_skipped",
            "Error responses skipped because they have no model, usage or prompt: {count}.",
        )
        return []
    return [record]


def _add_exchange_fields(
    record: LogRecord, row: JsonObject, response_body: JsonObject, read_context: ReadContext
) -> None:
    """Add the request fields and any HTTP error of the exchange `row` to `record`."""
    request = extract_body(row.get("request"))
    # Missing token counts are estimated from the full text.
    include_messages = read_context.requires_all_fields or not record["usage"]
    record.update(extract_request_fields(request, include_messages))
    if "prompt" not in record:  # The messages were not logged.
        record.update(extract_request_settings(request, read_context))
    record["requested_model"] = get_first_value(request, "model", "modelId")
    url = coerce_to_object(row.get("request")).get("url")
    provider, region, path_model = parse_endpoint(url)
    model = select_billed_model(record["model"], record["requested_model"] or path_model)
    record["model"] = qualify_model_name(model, provider)
    if region := region or request.get("inference_geo"):
        record["inference_geo"] = coerce_to_object(record["usage"]).get("inference_geo") or region
    if url:
        # A host or a deployment may have any name, so only the end of the path is read.
        endpoint = "/".join(urlsplit(str(url)).path.split("/")[-2:])
        record["call_type"] = record.get("call_type") or parse_call_type(endpoint)
    if read_context.requires_metadata:
        record["metadata"] = {
            "user": request.get("user"),
            **coerce_to_object(request.get("metadata")),
            **(record["metadata"] or {}),
        }
    response = coerce_to_object(row.get("response"))
    record["service_tier"] = record["service_tier"] or get_header_tier(response.get("headers"))
    status_code = response.get("status_code")
    if isinstance(status_code, int) and status_code >= 400:
        record["error"] = _format_error(response_body.get("error"), status_code)


def _add_top_level_fields(
    record: LogRecord, row: JsonObject, is_exchange: bool, read_context: ReadContext
) -> None:
    """Copy to `record` the keys that the application added to `row`, such as `category`.

    Unknown keys become metadata only if `is_exchange`: in a bare response body they cannot be
    distinguished from the provider's keys.
    """
    fields = cast(JsonObject, record)
    for key, value in row.items():
        if key in ("request", "response") or value is None:
            continue
        field = resolve_field_name(key)
        if field == "metadata":
            fields["metadata"] = {**fields.get("metadata", {}), **coerce_to_object(value)}
        elif field.startswith(METADATA_PREFIX):
            if is_exchange and read_context.requires_metadata:
                fields["metadata"][key] = value
        elif field == "error":
            fields.setdefault(field, _format_error(value) if value else None)
        elif field == "outcomes" and fields.get(field):
            fields[field] = [*fields[field], *decode_if_json(value)]
        elif not is_exchange:
            if fields.get(field) is None and field not in _CONFLICTING_BODY_KEYS:
                fields[field] = value
        elif field == "id":
            # The application's id identifies the task. The provider's id distinguishes its calls.
            fields["call_id"] = fields.get("call_id") or fields["id"]
            fields["id"] = value
            fields["is_provider_id"] = None
        elif field == "timestamp" or fields.get(field) is None:
            fields[field] = value


def _parse_cookbook_row(read_context: ReadContext, row: list[Any]) -> list[LogRecord]:
    """Parse `row`, `[request, response or errors, metadata]`, as an exchange."""
    request, response, *extras = row
    exchange = {"request": request, "metadata": extras[0] if extras else None}
    if isinstance(response, list):
        *earlier_errors, exchange["error"] = response  # The list has one error per attempt.
        if earlier_errors and request.get("model"):
            attempt = {"model": request["model"], "purpose": CallPurpose.ATTEMPT.value}
            exchange["outcomes"] = [
                attempt | {"error": _format_error(error)} for error in earlier_errors
            ]
    else:
        exchange["response"] = response
    return _parse_row(read_context, exchange)


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    if _has_cookbook_rows(preview):
        # A file that starts with `[` is detected as one document, but each line is an array.
        lines_preview = replace(preview, container=ContainerFormat.JSON_LINES)
        for arrays in read_json_objects(split, lines_preview, read_context, list[Any]):
            yield build_raw_batch(arrays, partial(_parse_cookbook_row, read_context), read_context)
    else:
        for objects in read_json_objects(split, preview, read_context, JsonObject):
            yield build_raw_batch(objects, partial(_parse_row, read_context), read_context)


FORMAT = LogFormat("api", _matches_format, _read_batches, has_independent_rows=True)
