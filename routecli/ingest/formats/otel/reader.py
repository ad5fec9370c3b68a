"""Reader for OpenTelemetry spans: OTLP/JSON, Tempo and Jaeger exports, or one span per row."""

import base64
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import msgspec
from pydantic.alias_generators import to_camel

from routecli.ingest.containers.dispatch import read_column_batches, read_json_objects
from routecli.ingest.containers.json_reader import DecodedRows, JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat, build_raw_batch, build_retry_scope
from routecli.ingest.formats.otel.claude_code import (
    LLM_REQUEST_SPAN,
    ResourceLogs,
    has_log_exports,
    parse_request_events,
    parse_request_span,
)
from routecli.ingest.formats.otel.spans import (
    Span,
    flatten_span_attributes,
    iter_jaeger_spans,
    parse_span_row,
)
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import LogRecord, SpanKind
lazy from routecli.ingest.formats.otel.attributes import parse_span_attributes

_OTLP_STATUS_CODE_ERROR = 2

_to_camel_case = lru_cache(maxsize=256)(to_camel)


class _ScopeSpans(msgspec.Struct, rename="camel", gc=False):
    """The spans of one instrumentation scope, which older OTLP versions call a library."""

    scope: JsonObject | None = None
    instrumentation_library: JsonObject | None = None
    spans: list[Span] = []


class _ResourceSpans(msgspec.Struct, rename="camel", gc=False):
    """The spans of one resource."""

    resource: Span | None = None  # Decoded as a `Span` to reuse its `attributes` field.
    scope_spans: list[_ScopeSpans] = []
    instrumentation_library_spans: list[_ScopeSpans] = []


class _TraceExport(msgspec.Struct, rename="camel", gc=False):
    """An OTLP trace export, or an API response that wraps one."""

    resource_spans: list[_ResourceSpans] = []
    resource_logs: list[ResourceLogs] = []
    batches: list[_ResourceSpans] = []  # Tempo's name for `resource_spans`.
    trace: _TraceExport | None = None  # The wrapper key of Tempo's API.
    result: _TraceExport | None = None  # The wrapper key of Jaeger's API.


def _has_span_rows(preview: FilePreview) -> bool:
    """Return whether each row of `preview` is one span or one Jaeger trace."""
    headers = preview.normalized_headers
    # A row with top-level token counts is native, even if it has span ids.
    if headers & {"input_tokens", "prompt_tokens", "usage"}:
        return False
    return (
        "span_id" in preview.get_nested_keys("context")
        or "context.span_id" in headers
        or (headers >= {"trace_id", "attributes"} and bool(headers & {"span_id", "parent_id"}))
        or "spanID" in preview.get_nested_keys("spans")
    )


def _matches_format(preview: FilePreview) -> bool:
    """Return whether `preview` holds OTLP exports or span rows."""
    keys = {*preview.headers, *preview.get_nested_keys("trace"), *preview.get_nested_keys("result")}
    return (
        "resourceSpans" in keys
        or "resource" in preview.get_nested_keys("batches")
        or "resource_spans" in preview.headers
        or has_log_exports(preview)
        or _has_span_rows(preview)
    )


def _convert_keys_to_camel_case(value: Any) -> Any:
    """Recursively convert the keys of `value`. OTLP attribute names are values, so are kept."""
    if isinstance(value, dict):
        return {
            _to_camel_case(key): _convert_keys_to_camel_case(child) for key, child in value.items()
        }
    if isinstance(value, list):
        return list(map(_convert_keys_to_camel_case, value))
    return value


def _parse_snake_case_export(read_context: ReadContext, row: JsonObject) -> Iterator[LogRecord]:
    """Parse `row`, an OTLP export that was serialized with the original protobuf field names."""
    export = msgspec.convert(_convert_keys_to_camel_case(row), _TraceExport)
    return _parse_export(read_context, export)


def _parse_export(read_context: ReadContext, export: _TraceExport) -> Iterator[LogRecord]:
    """Yield a record for each span in `export`."""
    export = export.trace or export.result or export
    yield from parse_request_events(export.resource_logs, read_context)
    for resource_spans in (*export.resource_spans, *export.batches):
        resource = flatten_span_attributes(resource_spans.resource)
        scopes = (*resource_spans.scope_spans, *resource_spans.instrumentation_library_spans)
        for scope_spans in scopes:
            scope = scope_spans.scope or scope_spans.instrumentation_library or {}
            library = f"{scope.get('name')} {scope.get('version')}"
            for span in scope_spans.spans:
                yield _build_record(span, resource, library, read_context)


def _parse_row(read_context: ReadContext, row: JsonObject) -> Iterator[LogRecord]:
    """Yield a record for each span in `row`, which is a Jaeger trace or a single span."""
    spans = iter_jaeger_spans(row) if row.get("spans") else [parse_span_row(row)]
    for span, resource in spans:
        if span.span_id:
            yield _build_record(span, resource, "", read_context)


def _build_record(
    span: Span, resource: JsonObject, library: str, read_context: ReadContext
) -> LogRecord:
    """Convert `span`, emitted by `library` with the `resource` attributes, to a record."""
    trace_id = _normalize_id(span.trace_id)
    attributes = flatten_span_attributes(span)
    error = _extract_error_message(span)
    if span.name == LLM_REQUEST_SPAN:
        record = parse_request_span(attributes, resource, read_context)
    else:
        record = parse_span_attributes(attributes, resource, library, error, read_context)
    parent_id = span.parent_span_id
    record["span"] = span.span_id and f"{trace_id}:{_normalize_id(span.span_id)}"
    record["parent_span"] = parent_id and f"{trace_id}:{_normalize_id(parent_id)}"
    if record["span_kind"] in (SpanKind.CALL, SpanKind.ATTEMPT):
        record["id"] = record["id"] or record["span"]
        record["is_provider_id"] = bool(record["id"])
        record["trace"] = trace_id
        record["retry_scope"] = build_retry_scope(record["parent_span"], record)
        record["timestamp"] = _normalize_timestamp(span.start_time_unix_nano)
        record["end_timestamp"] = _normalize_timestamp(span.end_time_unix_nano)
    elif record.get("agent") == "":
        record["agent"] = span.name
    return record


def _normalize_id(encoded_id: str | None) -> str | None:
    """Convert `encoded_id` to lowercase hex. OTLP/JSON uses hex, and protobuf JSON uses base64."""
    if not encoded_id:
        return encoded_id
    if encoded_id.endswith("="):
        return base64.b64decode(encoded_id).hex()
    return encoded_id.removeprefix("0x").lower()


def _normalize_timestamp(timestamp: float | str | None) -> float | str | None:
    """Convert `timestamp` to an int if it is a string of digits, and to None if it is 0."""
    if isinstance(timestamp, str) and timestamp.isdigit():
        timestamp = int(timestamp)
    return timestamp or None


def _extract_error_message(span: Span) -> str | None:
    """Return the status message of `span`, or None if its status is not an error."""
    status = span.status if isinstance(span.status, dict) else {"code": span.status}
    code = status.get("code", status.get("status_code"))
    if code == _OTLP_STATUS_CODE_ERROR or "ERROR" in str(code):
        return str(status.get("message") or status.get("description") or "error")
    return None


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    """Read `split` as span rows, snake_case OTLP or standard OTLP, as `preview` indicates."""
    if _has_span_rows(preview):
        for table in read_column_batches(split, preview, read_context, lambda header: True):
            rows = DecodedRows(table.to_records(), table.format_location, table.source_bytes)
            yield build_raw_batch(rows, partial(_parse_row, read_context), read_context)
    elif {"resource_spans", "resource_logs", "resource_metrics"} & set(preview.headers):
        parse_export = partial(_parse_snake_case_export, read_context)
        for objects in read_json_objects(split, preview, read_context, JsonObject):
            yield build_raw_batch(objects, parse_export, read_context)
    else:
        for exports in read_json_objects(split, preview, read_context, _TraceExport):
            yield build_raw_batch(exports, partial(_parse_export, read_context), read_context)


FORMAT = LogFormat("otel", _matches_format, _read_batches, has_independent_rows=True)
