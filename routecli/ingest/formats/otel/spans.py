"""The OTLP span struct, and converters from the span encodings of the SDKs, Phoenix and Jaeger."""

from collections.abc import Iterator
from typing import Any

import msgspec

from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.formats.base import coerce_to_object, get_first_value

# Phoenix stores these as lists. OpenInference flattens them, as in `llm.tools.0.tool.json_schema`.
_INDEXED_LIST_SUFFIXES = ("put_messages", "llm.tools", "message.contents", "message.tool_calls")
_NANOSECONDS_PER_SECOND = 10**9
_NANOSECONDS_PER_MICROSECOND = 1000


class _KeyValue(msgspec.Struct, gc=False):
    """An OTLP attribute. `value` is an AnyValue."""

    key: str
    value: JsonObject | None = None


class Span(msgspec.Struct, rename="camel", gc=False):
    """The fields of an OTLP span that are read."""

    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: Any = None
    end_time_unix_nano: Any = None
    attributes: list[_KeyValue] | JsonObject | None = None
    status: JsonObject | str | None = None


def flatten_span_attributes(span: Span | None) -> JsonObject:
    """Return the attributes of `span` as a dict keyed by dotted name."""
    attributes = span.attributes if span else None
    if isinstance(attributes, list):
        return {pair.key: _decode_any_value(pair.value) for pair in attributes if pair.value}
    return _flatten_object(attributes or {}, prefix="")


def _flatten_object(nested: JsonObject, prefix: str) -> JsonObject:
    """Flatten `nested` to dotted keys that start with `prefix`, omitting null values."""
    flat: JsonObject = {}
    for key, value in nested.items():
        path = f"{prefix}{key}"
        if isinstance(value, list) and path.endswith(_INDEXED_LIST_SUFFIXES):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            flat |= _flatten_object(value, f"{path}.")
        elif value is not None:
            flat[path] = value
    return flat


def _decode_any_value(any_value: JsonObject) -> Any:
    """Decode `any_value`, an OTLP tagged union whose only key names the value's type."""
    value = next(iter(any_value.values()), None)
    if not isinstance(value, dict):
        return value
    items = value.get("values") or ()
    if "kvlistValue" in any_value:
        return {pair["key"]: _decode_any_value(pair.get("value") or {}) for pair in items}
    return [_decode_any_value(item) for item in items]


def parse_span_row(row: JsonObject) -> tuple[Span, JsonObject]:
    """Return the span and the resource attributes of `row`, from an SDK or a Phoenix table."""
    row = {**_flatten_object(coerce_to_object(row.get("context")), prefix="context."), **row}
    parent_span_id = get_first_value(row, "parent_id", "parentSpanId", "parent_span_id", "parentId")
    start_time = get_first_value(row, "start_time", "startTime", "startTimeUnixNano")
    end_time = get_first_value(row, "end_time", "endTime", "endTimeUnixNano")
    status = row.get("status")
    span = Span(
        trace_id=get_first_value(row, "context.trace_id", "traceId", "trace_id"),
        span_id=get_first_value(row, "context.span_id", "spanId", "span_id", "id"),
        parent_span_id=parent_span_id
        or coerce_to_object(row.get("parentSpanContext")).get("spanId"),
        name=row.get("name"),
        start_time_unix_nano=_convert_hrtime(start_time),
        end_time_unix_nano=_convert_hrtime(end_time),
        attributes=_extract_row_attributes(row),
        status=status or {"code": row.get("status_code"), "message": row.get("status_message")},
    )
    resource = msgspec.convert(coerce_to_object(row.get("resource")), Span)
    return span, flatten_span_attributes(resource)


def _extract_row_attributes(row: JsonObject) -> list[_KeyValue] | JsonObject:
    """Return the `attributes` value of `row`, merged with any `attributes.*` columns."""
    attributes = row.get("attributes")
    if isinstance(attributes, list):
        return msgspec.convert(attributes, list[_KeyValue])
    column_attributes = {
        key.removeprefix("attributes."): value
        for key, value in row.items()
        if key.startswith("attributes.")
    }
    return {
        "openinference.span.kind": row.get("span_kind"),
        **coerce_to_object(attributes),
        **column_attributes,
    }


def _convert_hrtime(timestamp: Any) -> Any:
    """Convert `timestamp` to nanoseconds if it is the JavaScript SDK's `[seconds, nanoseconds]`."""
    if isinstance(timestamp, list):
        return timestamp[0] * _NANOSECONDS_PER_SECOND + timestamp[1]
    return timestamp


def iter_jaeger_spans(trace: JsonObject) -> Iterator[tuple[Span, JsonObject]]:
    """Yield each span of the Jaeger `trace`, with its resource attributes."""
    processes = coerce_to_object(trace.get("processes"))
    for row in trace["spans"]:
        tags = {tag["key"]: tag["value"] for tag in row.get("tags") or ()}
        parent_ids = (
            reference["spanID"]
            for reference in row.get("references") or ()
            if reference["refType"] == "CHILD_OF"
        )
        start_time_us = row["startTime"]
        end_time_us = start_time_us + row["duration"]
        span = Span(
            trace_id=row["traceID"],
            span_id=row["spanID"],
            parent_span_id=next(parent_ids, None),
            name=row.get("operationName"),
            start_time_unix_nano=start_time_us * _NANOSECONDS_PER_MICROSECOND,
            end_time_unix_nano=end_time_us * _NANOSECONDS_PER_MICROSECOND,
            attributes=tags,
            status={
                "code": tags.get("otel.status_code"),
                "message": tags.get("otel.status_description"),
            },
        )
        process = coerce_to_object(processes.get(row.get("processID", "")))
        yield span, {"service.name": process.get("serviceName")}
