"""Reader for GitHub Copilot CLI sessions (`~/.copilot/session-state/*/events.jsonl`).

A reply has no input count, so calls are billed from the per-model totals of each shutdown event.
Replies are used only for the calls that no such total covers.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import DecodedRows, JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.agents.common import qualify_call_id
from routecli.ingest.formats.base import LogFormat, build_raw_batch, coerce_to_object
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import LogRecord

type _TotalsByModel = dict[str, Counter[str]]

_EVENT_TYPES = {"session.start", "session.resume", "session.shutdown", "assistant.message"}
_USAGE_KEYS = (
    *("inputTokens", "outputTokens", "reasoningTokens"),
    *("cacheReadTokens", "cacheWriteTokens"),
)


class _EventData(msgspec.Struct, rename="camel", gc=False):
    """The union of the fields that are read. Other event types may reuse their names."""

    session_id: Any = None
    context: Any = None
    model: Any = None
    selected_model: Any = None
    new_model: Any = None
    output_tokens: Any = None
    chunk_index: Any = None
    model_metrics: Any = None


class _Event(msgspec.Struct, gc=False):
    """One line of `events.jsonl`."""

    type: str | None = None
    id: str | None = None
    timestamp: str | None = None
    data: _EventData | None = None


@dataclass
class _PendingReplies:
    """The replies since the last shutdown event, with their counts by model."""

    first_event: _Event | None = None
    call_counts: Counter[str | None] = field(default_factory=Counter)
    output_tokens: Counter[str | None] = field(default_factory=Counter)
    process_output_tokens: int = 0  # Excludes the replies of a process that crashed.


def _matches_format(preview: FilePreview) -> bool:
    has_event_keys = preview.normalized_headers >= {"type", "data", "parent_id"}
    return has_event_keys and bool(preview.get_string_values("type") & _EVENT_TYPES)


class _SessionParser:
    """Tracks the cumulative totals and the pending replies of the current session."""

    def __init__(self, file_name: str, read_context: ReadContext) -> None:
        self._read_context = read_context
        self._session_id = file_name
        self._context: JsonObject = {}
        self._model: str | None = None
        self._totals: _TotalsByModel = {}
        self._pending = _PendingReplies()

    def parse_event(self, event: _Event) -> list[LogRecord]:
        """Update the session from `event`, and return the records that it completes."""
        data = event.data or _EventData()
        records = []
        match event.type:
            case "assistant.message":
                self._add_reply(event, data)
            case "session.start":
                records = self.flush_replies({})
                self._session_id = data.session_id or self._session_id
                self._context = coerce_to_object(data.context)
                self._model = data.selected_model
                self._totals = {}
            case "session.resume":
                self._model = data.selected_model or self._model
                self._pending.process_output_tokens = 0
            case "session.model_change":
                self._model = data.new_model
            case "tool.execution_complete":
                self._model = self._model or data.model
            case "session.shutdown":
                records = self._parse_shutdown(event, data)
        return records

    def _add_reply(self, event: _Event, data: _EventData) -> None:
        pending = self._pending
        model = data.model or self._model
        output_tokens = int(data.output_tokens or 0)
        pending.call_counts[model] += not data.chunk_index
        pending.output_tokens[model] += output_tokens
        pending.process_output_tokens += output_tokens
        pending.first_event = pending.first_event or event

    def _parse_shutdown(self, event: _Event, data: _EventData) -> list[LogRecord]:
        """Return a record for each model that was used since the previous shutdown."""
        reported = {
            model: Counter(
                {key: metrics["usage"].get(key) or 0 for key in _USAGE_KEYS}
                | {"requests": coerce_to_object(metrics.get("requests")).get("count") or 0}
            )
            for model, metrics in (data.model_metrics or {}).items()
        }
        added = _subtract_totals(reported, self._totals, self._pending.process_output_tokens)
        self._totals = reported or self._totals
        start_time = (self._pending.first_event or event).timestamp
        records = []
        for model, totals in added.items():
            record = self._build_record(event, model)
            record["timestamp"] = start_time
            records.append(record | _convert_totals(totals))
        return records + self.flush_replies(added)

    def flush_replies(self, billed: _TotalsByModel) -> list[LogRecord]:
        """Return the pending replies that `billed` does not cover, with an unknown input count."""
        pending = self._pending
        self._pending = _PendingReplies()
        if not pending.first_event:
            return []
        call_counts = pending.call_counts
        output_tokens = pending.output_tokens
        if billed:
            # A reply may not name its model, so only the sums over all models are compared.
            billed_totals = sum(billed.values(), Counter[str]())
            missing_tokens = output_tokens.total() - billed_totals["outputTokens"]
            missing_count = call_counts.total() - billed_totals["requests"]
            if missing_tokens <= 0 or missing_count <= 0:
                return []
            first_model = next(iter(call_counts))
            call_counts = Counter({first_model: missing_count})
            output_tokens = Counter({first_model: missing_tokens})
        self._read_context.diagnostics.count_warning(
            "copilot_input_unknown",
            "Copilot CLI calls whose input tokens are unknown, because no session.shutdown event "
            "totals them: {count}. The session crashed, was compacted or is still open.",
            count=call_counts.total(),
        )
        return [
            self._build_record(pending.first_event, model)
            | {"requests": call_count, "output_tokens": output_tokens[model] or None}
            for model, call_count in (+call_counts).items()
        ]

    def _build_record(self, event: _Event, model: str | None) -> LogRecord:
        """Build an aggregate record for `model`, without counts, that `event` identifies."""
        event_id = qualify_call_id(event.id, self._session_id)
        record: LogRecord = {
            "id": event_id and f"{event_id}:{model}",
            "is_provider_id": bool(event_id),
            "timestamp": event.timestamp,
            "conversation": self._session_id,
            "model": model,
            "is_total": True,
        }
        if self._read_context.requires_metadata:
            record["metadata"] = {
                "project": self._context.get("gitRoot") or self._context.get("cwd"),
                "git_branch": self._context.get("branch"),
            }
        return record


def _subtract_totals(
    reported: _TotalsByModel, previous: _TotalsByModel, min_output_tokens: int
) -> _TotalsByModel:
    """Return the nonzero totals that `reported` adds to `previous`.

    Totals are cumulative across a resume, unless they were reset. They were if any is below
    `previous`, or if their increase is less than the `min_output_tokens` of the replies.
    """
    added = {model: totals - previous.get(model, Counter()) for model, totals in reported.items()}
    is_monotonic = all(reported.get(model, Counter()) >= previous[model] for model in previous)
    added_output_tokens = sum(totals["outputTokens"] for totals in added.values())
    if not is_monotonic or added_output_tokens < min_output_tokens:
        added = reported
    return {model: totals for model, totals in added.items() if totals.total()}


def _convert_totals(totals: Counter[str]) -> LogRecord:
    """Convert one model's `totals` to record fields. `inputTokens` includes the cache."""
    output_tokens = totals["outputTokens"]
    reasoning_tokens = totals["reasoningTokens"]
    if reasoning_tokens > output_tokens:
        output_tokens += reasoning_tokens
    return {
        "requests": totals["requests"] or None,
        "input_tokens": totals["inputTokens"],
        "output_tokens": output_tokens,
        "cache_read_tokens": totals["cacheReadTokens"],
        "cache_write_tokens": totals["cacheWriteTokens"],
        "reasoning_tokens": reasoning_tokens,
    }


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    parser = _SessionParser(split.source.name, read_context)
    for decoded in read_json_objects(split, preview, read_context, _Event):
        yield build_raw_batch(decoded, parser.parse_event, read_context)
    pending_rows = DecodedRows([parser.flush_replies({})], lambda row_index: split.source.name, 0)
    yield build_raw_batch(pending_rows, iter, read_context)


FORMAT = LogFormat("copilot-cli", _matches_format, _read_batches)
