"""Reader for Codex rollouts (`sessions/**/rollout-*.jsonl`).

The rollout of a fork or a subagent repeats its parent's calls, often without response ids. Each
call is therefore identified by its token counts, which assembly deduplicates within a session tree.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from routecli.base.json_codec import encode_json
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import JsonObject, get_json_decoder
from routecli.ingest.containers.line_filter import LineFilter
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat, build_raw_batch, coerce_to_object
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.chat.text import extract_text
from routecli.workload.schema import LogRecord, SpanKind
lazy from routecli.ingest.formats.response_billing import is_billable_search

_ROW_TYPES = {"session_meta", "turn_context", "event_msg", "response_item", "token_usage_record"}
# Tool calls and reasoning items contain no usage, so they are skipped before JSON decoding.
_LINE_FILTER = LineFilter(
    skipped_keys=(),
    parent_key=b'"type":"response_item","payload":',
    skipped_objects=(
        b'{"type":"function_call',
        b'{"type":"custom_tool_call',
        b'{"type":"reasoning',
    ),
)
# Codex injects its context with the user role.
_INJECTED_MESSAGE_PATTERN = re.compile(r"\s*(<[a-z_]+>|# AGENTS\.md)")
_USAGE_KEY_FIELDS = ("input_tokens", "cached_input_tokens", "output_tokens")


class _TokenUsageInfo(msgspec.Struct, gc=False):
    """The `info` of a `token_count` event: the session's cumulative usage, and the last call's."""

    total_token_usage: dict[str, Any] | None = None
    last_token_usage: dict[str, Any] | None = None


class _Payload(msgspec.Struct, gc=False):
    """The union of the payload fields that are read from any row type."""

    type: Any = None
    id: Any = None
    forked_from_id: str | None = None
    source: Any = None
    cwd: Any = None
    git: Any = None
    model: Any = None
    model_provider: str | None = None
    service_tier: str | None = None
    thread_settings: JsonObject | None = None
    effort: Any = None
    role: Any = None
    action: Any = None
    message: msgspec.Raw = msgspec.Raw(b"null")
    content: msgspec.Raw = msgspec.Raw(b"null")
    info: _TokenUsageInfo | None = None
    usage: Any = None
    response_id: Any = None


class _RolloutRow(msgspec.Struct, gc=False):
    """One line of a rollout."""

    type: str | None = None
    timestamp: str | float | None = None
    payload: _Payload | str | list[Any] | None = None


def _matches_format(preview: FilePreview) -> bool:
    has_payload = "payload" in preview.normalized_headers
    return has_payload and bool(preview.get_string_values("type") & _ROW_TYPES)


def _get_subagent_source(session_meta: _Payload) -> Any:
    return coerce_to_object(session_meta.source).get("subagent")


def _build_usage_key(usage: JsonObject) -> str:
    return encode_json([usage.get(field, 0) for field in _USAGE_KEY_FIELDS])


class _RolloutParser:
    """Tracks the session and turn settings of one rollout, and emits a record per call."""

    def __init__(self, file_name: str, read_context: ReadContext) -> None:
        self._read_context = read_context
        self._session_meta: _Payload | None = None
        self._session_id = file_name
        self._turn_context = _Payload()
        self._thread_service_tier: str | None = None
        self._last_prompt: str | None = None
        self._cumulative_usage: JsonObject = {}
        self._occurrences_by_usage_key: Counter[str] = Counter()
        self._has_usage_records = False
        self._search_count = 0  # The web searches since the last call's usage.
        self._last_token_count_record: LogRecord | None = None  # Reset at each turn.

    def parse_row(self, row: _RolloutRow) -> list[LogRecord]:
        """Update the parser's state from `row`, and return its records, if any."""
        payload = row.payload
        if not isinstance(payload, _Payload):
            return []
        if row.type == "session_meta":
            return self._parse_session_meta(payload)
        if row.type == "turn_context":
            self._turn_context = payload
            self._last_token_count_record = None
        elif settings := payload.thread_settings:
            self._thread_service_tier = settings.get("service_tier", self._thread_service_tier)
        elif row.type == "token_usage_record" and payload.usage:
            return self._parse_usage_record(row, payload)
        elif payload.info and not self._has_usage_records:
            return self._parse_token_count(row, payload.info)
        elif payload.type == "web_search_call":
            item = {"type": payload.type, "action": payload.action}
            self._search_count += is_billable_search(item)
        elif payload.type == "user_message" or payload.role == "user":
            raw_content = payload.content if payload.role else payload.message
            text = extract_text(get_json_decoder(Any).decode(raw_content))
            if text and not _INJECTED_MESSAGE_PATTERN.match(text):
                self._last_prompt = text
        return []

    def _parse_session_meta(self, session_meta: _Payload) -> list[LogRecord]:
        """Return a wrapper span that links the session in `session_meta` to its parent."""
        # Any later `session_meta` rows are copies from the session's ancestors.
        if self._session_meta is None:
            self._session_meta = session_meta
            self._session_id = session_meta.id or self._session_id
        subagent_source = coerce_to_object(_get_subagent_source(session_meta))
        thread_spawn = coerce_to_object(subagent_source.get("thread_spawn"))
        parent_id = session_meta.forked_from_id or thread_spawn.get("parent_thread_id")
        return [{"span": session_meta.id, "parent_span": parent_id, "span_kind": SpanKind.WRAPPER}]

    def _parse_token_count(self, row: _RolloutRow, usage_info: _TokenUsageInfo) -> list[LogRecord]:
        """Return a record if the cumulative usage in `usage_info` has changed."""
        previous_usage = self._cumulative_usage
        if usage_info.total_token_usage == previous_usage:
            return []
        self._cumulative_usage = usage_info.total_token_usage or previous_usage
        usage = usage_info.last_token_usage or {
            field: max(count - previous_usage.get(field, 0), 0)
            for field, count in self._cumulative_usage.items()
        }
        if not usage.get("input_tokens") and not usage.get("output_tokens"):
            return []
        self._last_token_count_record = self._build_record(row, usage)
        return [self._last_token_count_record]

    def _parse_usage_record(self, row: _RolloutRow, payload: _Payload) -> list[LogRecord]:
        """Return a record for `payload`, unless the preceding `token_count` was the same call.

        Newer versions write both row types for a call. A session that spans an upgrade starts
        with `token_count` rows only.
        """
        previous_record = self._last_token_count_record
        self._last_token_count_record = None
        self._has_usage_records = True
        # The counts must be compared: a compaction has a usage record but no `token_count` row.
        previous_key = _build_usage_key(previous_record["usage"]) if previous_record else None
        if previous_record and previous_key == _build_usage_key(payload.usage):
            previous_record["call_id"] = payload.response_id
            return []
        return [self._build_record(row, payload.usage, payload.response_id)]

    def _build_record(
        self, row: _RolloutRow, usage: JsonObject, response_id: str | None = None
    ) -> LogRecord:
        """Build the record of one call from `usage` and the current session and turn settings."""
        session_meta = self._session_meta or _Payload()
        model = self._turn_context.model or session_meta.model
        usage_key = _build_usage_key(usage)
        # Calls with equal counts are distinguished by `response_id`, or else by occurrence number.
        if response_id is None:
            self._occurrences_by_usage_key[usage_key] += 1
        occurrence = max(self._occurrences_by_usage_key[usage_key], 1)
        record: LogRecord = {
            "id": f"{usage_key}{occurrence}",
            "call_id": response_id,
            "is_provider_id": True,
            "span_kind": SpanKind.REPLAYABLE,
            "parent_span": self._session_id,
            "timestamp": row.timestamp,
            "conversation": self._session_id,
            "agent": "subagent" if _get_subagent_source(session_meta) else "main",
            "model": qualify_model_name(model, session_meta.model_provider),
            "service_tier": self._turn_context.service_tier or self._thread_service_tier,
            "reasoning_effort": self._turn_context.effort,
            "usage": usage,
            "prompt": self._last_prompt,
            "is_excerpt": True,
        }
        if self._search_count:
            record["web_searches"] = self._search_count
            self._search_count = 0
        if self._read_context.requires_metadata:
            record["metadata"] = {
                "project": session_meta.cwd,
                "cwd": session_meta.cwd,
                "git_branch": coerce_to_object(session_meta.git).get("branch"),
                "effort": self._turn_context.effort,
            }
        return record


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    parser = _RolloutParser(split.source.name, read_context)
    blocks = read_json_objects(split, preview, read_context, _RolloutRow, _LINE_FILTER)
    for decoded in blocks:
        yield build_raw_batch(decoded, parser.parse_row, read_context)


FORMAT = LogFormat("codex", _matches_format, _read_batches)
