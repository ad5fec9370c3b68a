"""Claude Code's telemetry: `api_request` log events, and the spans that repeat them.

An event and its span get the same id, so assembly bills them once even across files.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from routecli.base.hashing import hash_text
from routecli.catalog.sources.lookup import find_builtin_model
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import get_first_value
from routecli.ingest.formats.otel.spans import Span, flatten_span_attributes
from routecli.ingest.read_context import ReadContext
from routecli.workload.schema import LogRecord, SpanKind

LLM_REQUEST_SPAN = "claude_code.llm_request"

_SCOPE_PREFIX = "com.anthropic.claude_code"
_REQUEST_EVENT = "claude_code.api_request"
_COUNT_KEYS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")
_CONTEXT_WINDOW_SUFFIX = re.compile(r"\[\w+\]$")
_MAIN_SOURCE_PREFIXES = ("repl_main_thread", "sdk", "main")
# The other resource attributes are an organization's own labels, such as `team`.
_STANDARD_RESOURCE_PREFIXES = ("service.", "os.", "host.", "wsl.", "telemetry.", "user.")
_NANOSECONDS_PER_MILLISECOND = 10**6


class _LogEvent(Span, rename="camel", gc=False):
    """An OTLP log record, whose attributes are encoded as a span's are."""

    time_unix_nano: int | str | None = None
    observed_time_unix_nano: int | str | None = None
    body: JsonObject | None = None


class _ScopeLogs(msgspec.Struct, rename="camel", gc=False):
    """The log records of one instrumentation scope."""

    scope: JsonObject | None = None
    log_records: list[_LogEvent] = []


class ResourceLogs(msgspec.Struct, rename="camel", gc=False):
    """The log records of one resource."""

    resource: Span | None = None
    scope_logs: list[_ScopeLogs] = []


def has_log_exports(preview: FilePreview) -> bool:
    """Return whether `preview` holds OTLP logs, or Claude Code's metrics, which logs may follow."""
    headers = preview.normalized_headers
    has_metrics = "resource_metrics" in headers and _SCOPE_PREFIX.encode() in preview.head
    return has_metrics or "resource_logs" in headers


def parse_request_events(
    exports: Iterable[ResourceLogs], read_context: ReadContext
) -> Iterator[LogRecord]:
    """Yield a record for each of Claude Code's `api_request` events in `exports`."""
    for resource_logs in exports:
        resource = flatten_span_attributes(resource_logs.resource)
        for scope_logs in resource_logs.scope_logs:
            is_claude_code = str((scope_logs.scope or {}).get("name")).startswith(_SCOPE_PREFIX)
            for event in scope_logs.log_records:
                # A collector may have dropped either the body or the scope.
                body = (event.body or {}).get("stringValue")
                if body == _REQUEST_EVENT or (is_claude_code and _is_request_event(event, body)):
                    yield _parse_event(event, resource, read_context)


def _is_request_event(event: _LogEvent, body: Any) -> bool:
    """Return whether `event` is an `api_request`, given that its `body` does not say so."""
    if str(body).startswith("claude_code."):
        return False
    return flatten_span_attributes(event).get("event.name") == "api_request"


def _parse_event(event: _LogEvent, resource: JsonObject, read_context: ReadContext) -> LogRecord:
    """Convert `event`, which is logged when its call ends, to a record."""
    attributes = flatten_span_attributes(event)
    record = _build_record(attributes, resource, read_context)
    end_time_ns = int(event.time_unix_nano or 0) or int(event.observed_time_unix_nano or 0)
    if end_time_ns:
        duration_ns = round((record["latency_ms"] or 0) * _NANOSECONDS_PER_MILLISECOND)
        record["timestamp"] = end_time_ns - duration_ns
    else:
        record["timestamp"] = attributes.get("event.timestamp")
    if not attributes.get("request_id"):
        record["call_id"] = str(record["timestamp"])  # Separates calls with equal counts.
    return record


def parse_request_span(
    attributes: JsonObject, resource: JsonObject, read_context: ReadContext
) -> LogRecord:
    """Convert the `attributes` of an `llm_request` span to a record. A failed one is no call."""
    if not any(float(attributes.get(key) or 0) for key in _COUNT_KEYS):
        return {"span_kind": SpanKind.WRAPPER}
    record = _build_record(attributes, resource, read_context)
    record["span_kind"] = SpanKind.CALL
    record["finish_reason"] = attributes.get("stop_reason")
    return record


def _build_record(
    attributes: JsonObject, resource: JsonObject, read_context: ReadContext
) -> LogRecord:
    """Build the fields that an event and a span have in common from their `attributes`."""
    # OTLP/JSON writes integers as text, and older versions write every number so.
    counts = [float(attributes.get(key) or 0) for key in _COUNT_KEYS]
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens = counts
    model = _CONTEXT_WINDOW_SUFFIX.sub("", attributes.get("model") or "")
    session_id = attributes.get("session.id")
    source = get_first_value(attributes, "query_source", "query_source_safe") or ""
    source = source.replace(":", ".")  # `query_source_safe` has dots in place of colons.
    agent = _get_agent_label(source, attributes.get("agent_id"))
    conversation = session_id
    if session_id and agent != "main":  # Each source has a separate prompt cache.
        conversation = f"{session_id}/{source or attributes['agent_id']}"
    cost_usd = float(attributes.get("cost_usd") or 0)
    record: LogRecord = {
        # Only Anthropic's own API is certain to return a request id.
        "id": attributes.get("request_id") or f"{hash_text(f'{session_id} {counts}'):016x}",
        "is_provider_id": True,
        "conversation": conversation,
        "agent": agent,
        "model": model or None,
        "input_tokens": input_tokens + cache_read_tokens + cache_write_tokens,
        "output_tokens": output_tokens,
        "cache_read_tokens": cache_read_tokens,
        "cache_write_tokens": cache_write_tokens,
        "cost_usd": cost_usd or None,
        "latency_ms": float(attributes.get("duration_ms") or 0) or None,
        "service_tier": "fast" if attributes.get("speed") == "fast" else None,
        "reasoning_effort": attributes.get("effort"),
    }
    if cache_write_tokens and cost_usd and _has_one_hour_cost(model, counts, cost_usd):
        record["cache_write_1h_tokens"] = cache_write_tokens
    if read_context.requires_metadata:
        record["metadata"] = {
            **{
                key: value
                for key, value in resource.items()
                if not key.startswith(_STANDARD_RESOURCE_PREFIXES)
            },
            "session": session_id,
            "query_source": source or None,
            "user": get_first_value(attributes, "user.account_uuid", "user.id"),
        }
    return record


def _get_agent_label(source: str, agent_id: str | None) -> str:
    """Return the `agent` of a call from its query `source` and its subagent's `agent_id`."""
    if source == "compact":
        return "compaction"
    if agent_id or source.startswith(("agent", "subagent")):
        return "subagent"
    return "main" if not source or source.startswith(_MAIN_SOURCE_PREFIXES) else "auxiliary"


def _has_one_hour_cost(model_name: str, counts: list[float], cost_usd: float) -> bool:
    """Return whether `cost_usd` is the list price of `counts` with one-hour cache writes.

    The telemetry does not state the lifetime of a write, but its cost estimate depends on it.
    """
    model = find_builtin_model(model_name)
    rate_card = model.get_rate_card() if model else None
    if not rate_card:
        return False
    rates = [
        rate_card.get_base_rate("input"),
        rate_card.get_base_rate("output"),
        rate_card.get_base_rate("cache_read"),
        rate_card.get_base_rate("cache_write_1h"),
    ]
    if not rates[-1] > rate_card.get_base_rate("cache_write"):
        return False
    return math.isclose(math.sumprod(counts, rates), cost_usd * 1e6, abs_tol=0.5)
