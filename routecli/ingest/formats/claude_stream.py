"""Reader for the output of `claude -p --output-format stream-json` (or `json`) and the Agent SDK.

Assistant rows lack the final token counts, so calls are billed from the per-model totals of each
result row. Assistant rows are used only for a run that ended without a result.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import DecodedRows, JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat, build_raw_batch
from routecli.ingest.formats.claude_code import (
    SYNTHETIC_MODEL,
    CallSplitter,
    Message,
    extract_user_prompt,
)
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import LogRecord

type _TotalsByModel = dict[str, Counter[str]]

# The keys of a `modelUsage` entry, and their equivalents in a `usage` object.
_USAGE_KEYS_BY_TOTAL_KEY = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheCreationInputTokens": "cache_creation_input_tokens",
}
_TOTAL_KEYS = (*_USAGE_KEYS_BY_TOTAL_KEY, "webSearchRequests", "costUSD")
# These affect the price, and are reported only for the main agent.
_MAIN_USAGE_KEYS = ("cache_creation", "speed", "service_tier", "inference_geo")
_CONTEXT_WINDOW_SUFFIX = re.compile(r"\[\w+\]$")  # As in claude-opus-4-6[1m].


class _StreamRow(msgspec.Struct, gc=False):
    """One event of the output stream."""

    type: str | None = None
    message: Message | str | None = None
    session_id: str | None = None
    uuid: str | None = None
    timestamp: str | float | None = None
    parent_tool_use_id: str | None = None
    model: str | None = None
    usage: JsonObject | None = None  # In a result row: the main agent's usage in this turn only.
    total_cost_usd: float | None = None
    model_usage: dict[str, JsonObject] | None = msgspec.field(default=None, name="modelUsage")


@dataclass
class _SessionState:
    """The latest values seen in one session.

    Attributes:
        totals_by_model: The totals of the last result row.
        pending_calls: The assistant messages since the last result row, by id and `call_id`.
    """

    timestamp: str | float | None = None
    prompt: str | None = None
    model: str | None = None
    totals_by_model: _TotalsByModel = field(default_factory=dict)
    pending_calls: dict[tuple[str | None, str | None], LogRecord] = field(default_factory=dict)
    call_splitter: CallSplitter = field(default_factory=CallSplitter)


def _matches_format(preview: FilePreview) -> bool:
    return (
        bool(preview.get_string_values("type") & {"system", "assistant", "result"})
        and "session_id" in preview.headers
        and bool(preview.normalized_headers & {"subtype", "message"})
    )


class _StreamParser:
    """Tracks the state of each session in one file."""

    def __init__(self) -> None:
        self.sessions: dict[str | None, _SessionState] = defaultdict(_SessionState)

    def parse_row(self, row: _StreamRow) -> list[LogRecord]:
        """Update the session of `row`, and return the turn's records if `row` is a result."""
        session = self.sessions[row.session_id]
        session.timestamp = row.timestamp or session.timestamp
        session.model = row.model or session.model
        if row.type == "result":
            return _parse_result_row(row, session)
        message = row.message
        if not isinstance(message, Message):
            return []
        if row.type == "user" and not row.parent_tool_use_id:
            session.prompt = extract_user_prompt(message) or session.prompt
        elif message.usage and message.model != SYNTHETIC_MODEL:
            call_id, _ = session.call_splitter.identify_call(
                message, row.parent_tool_use_id, session.timestamp
            )
            record = _build_base_record(row, session, message.model)
            session.pending_calls[message.id, call_id] = record | {
                "id": message.id,
                "call_id": call_id,
                "finish_reason": message.stop_reason,
                "agent": "subagent" if row.parent_tool_use_id else "main",
                "usage": message.usage,
                "is_partial": message.stop_reason is None,
            }
        return []


def _build_base_record(row: _StreamRow, session: _SessionState, model: str | None) -> LogRecord:
    """Build the fields that the records of assistant rows and of result rows share."""
    return {
        "is_provider_id": bool(row.uuid or row.session_id),
        "timestamp": session.timestamp,
        "conversation": row.session_id,
        "prompt": session.prompt,
        "is_excerpt": True,
        "model": model and _CONTEXT_WINDOW_SUFFIX.sub("", model),
    }


def _parse_result_row(row: _StreamRow, session: _SessionState) -> list[LogRecord]:
    """Return one aggregate record per model that the turn used, and update `session`."""
    main_usage = row.usage or {}
    reported_totals = _parse_reported_totals(row, session.model)
    turn_totals = _compute_turn_totals(reported_totals, session.totals_by_model, main_usage)
    session.totals_by_model = reported_totals
    if not turn_totals:
        return []
    session.pending_calls.clear()
    # The row does not name the main agent's model. Its totals are the nearest to `main_usage`.
    main_model, *other_models = turn_totals
    if other_models:
        main_model = min(
            turn_totals, key=lambda model: _compute_l1_distance(turn_totals[model], main_usage)
        )

    records = []
    for model, totals in turn_totals.items():
        is_main = model == main_model
        record = _build_base_record(row, session, model or None)
        record |= _build_aggregate_fields(totals, main_usage if is_main else {})
        if row.uuid:
            record["id"] = f"{row.uuid}:{model}"
        else:
            record["id"] = f"{row.session_id}:{model}:{totals.total()}"
        record["agent"] = "main" if is_main else "subagent"
        records.append(record)
    return records


def _parse_reported_totals(row: _StreamRow, session_model: str | None) -> _TotalsByModel:
    """Return the per-model totals of the result `row`."""
    model_usage = row.model_usage
    if model_usage is None:  # Older versions report only the main agent's usage.
        usage = row.usage or {}
        counts = {
            total_key: usage.get(usage_key, 0)
            for total_key, usage_key in _USAGE_KEYS_BY_TOTAL_KEY.items()
        }
        model_usage = {session_model or "": counts | {"costUSD": row.total_cost_usd}}
    return {
        model: Counter({key: totals.get(key) or 0 for key in _TOTAL_KEYS})
        for model, totals in model_usage.items()
    }


def _compute_turn_totals(
    reported: _TotalsByModel, previous: _TotalsByModel, main_usage: JsonObject
) -> _TotalsByModel:
    """Return the nonzero totals of one turn.

    Totals are cumulative within a process, and a new process may reset them. They were reset if
    any value in `reported` is below `previous`, or if the increase cannot cover `main_usage`.
    """
    increases = {
        model: totals - previous.get(model, Counter()) for model, totals in reported.items()
    }
    is_monotonic = all(
        reported.get(model, Counter()) >= totals for model, totals in previous.items()
    )
    added_output_tokens = sum(totals["outputTokens"] for totals in increases.values())
    is_cumulative = is_monotonic and added_output_tokens >= main_usage.get("output_tokens", 0)
    turn_totals = increases if is_cumulative else reported
    return {model: totals for model, totals in turn_totals.items() if totals.total()}


def _compute_l1_distance(totals: Counter[str], usage: JsonObject) -> float:
    """Return the L1 distance between the token counts of `totals` and of `usage`."""
    differences = (
        abs(totals[total_key] - usage.get(usage_key, 0))
        for total_key, usage_key in _USAGE_KEYS_BY_TOTAL_KEY.items()
    )
    return float(sum(differences))


def _build_aggregate_fields(totals: Counter[str], main_usage: JsonObject) -> LogRecord:
    """Convert one model's `totals` to record fields, with the pricing keys of `main_usage`."""
    usage: dict[str, Any] = {
        usage_key: totals[total_key] for total_key, usage_key in _USAGE_KEYS_BY_TOTAL_KEY.items()
    }
    usage |= {key: main_usage.get(key) for key in _MAIN_USAGE_KEYS}
    return {
        "usage": usage,
        "web_searches": totals["webSearchRequests"],
        "cost_usd": totals["costUSD"] or None,
        "is_total": True,
    }


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    """Yield the records of each result row, then the calls of runs that have no result row."""
    parser = _StreamParser()
    for decoded in read_json_objects(split, preview, read_context, _StreamRow):
        yield build_raw_batch(decoded, parser.parse_row, read_context)
    pending_calls = [list(session.pending_calls.values()) for session in parser.sessions.values()]
    pending_rows = DecodedRows(pending_calls, lambda row_index: split.source.name, 0)
    yield build_raw_batch(pending_rows, iter, read_context)


FORMAT = LogFormat("claude-stream", _matches_format, _read_batches)
