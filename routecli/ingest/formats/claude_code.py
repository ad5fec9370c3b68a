"""Reader for Claude Code transcripts (`projects/**/*.jsonl`), with one row per content block."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from routecli.ingest.containers.json_reader import get_json_decoder
from routecli.ingest.containers.line_filter import LineFilter
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat, build_raw_batch, is_unique_id
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import LogRecord
lazy from routecli.ingest.containers.dispatch import read_json_objects
lazy from routecli.ingest.extract.column_mapping import find_schema_fields
lazy from routecli.ingest.formats.response_billing import extract_refusal_charge
lazy from routecli.workload.chat.convert import extract_response_fields
lazy from routecli.workload.chat.text import extract_user_text

SYNTHETIC_MODEL = "<synthetic>"  # Marks a message that Claude Code generated without an API call.
TRANSCRIPT_EMITTER = "claude-code transcript"
_DISTINCTIVE_ROW_TYPES = {"file-history-snapshot", "queue-operation", "permission-mode"}
# A first row that satisfies `_matches_format`. No brace precedes `type`, so it is a top-level key.
_SIGNATURE = re.compile(
    rb'\{"parentUuid":[^{\n]*?,"type":"|\{"type":"(%b)",'
    % "|".join(_DISTINCTIVE_ROW_TYPES).encode()
)
# The schema fields that share a name with a top-level key of a transcript row.
_ROW_FIELDS = {"conversation", "timestamp", "error", "request_id"}
_TOOL_RESULT_STARTS = (b'[{"tool_use_id', b'[{"type":"tool_result')
_TOOL_RESULT_PATTERN = re.compile(b"|".join(map(re.escape, _TOOL_RESULT_STARTS)))
# Tool results and progress rows are most of a file's bytes, and contain no billable call.
_LINE_FILTER = LineFilter(
    skipped_keys=(b'"type":"progress","data":', b'"attachment":', b'"snapshot":'),
    parent_key=b'"type":"user","message":',
    skipped_objects=tuple(b'{"role":"user","content":' + start for start in _TOOL_RESULT_STARTS),
)
# Claude Code injects these notices with the user role.
_INJECTED_MESSAGE_PREFIXES = (
    "[Request interrupted",
    "<local-command-",
    "<bash-std",
    "<task-notification>",
)
_ANTHROPIC_MESSAGE_ID = re.compile(r"msg_(bdrk_|vrtx_)?01[0-9A-Za-z]{22}")
_INPUT_TOKEN_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Message(msgspec.Struct, gc=False):
    """An Anthropic API message. `content` is decoded only on demand."""

    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    stop_details: Any = None
    usage: dict[str, Any] | None = None
    content: msgspec.Raw = msgspec.Raw(b"null")


class _TranscriptRow(msgspec.Struct, rename="camel", gc=False):
    """One line of a transcript."""

    type: str | None = None
    message: Message | str | None = None
    timestamp: str | float | None = None
    session_id: str | None = None
    request_id: str | None = None
    agent_id: str | None = None
    attribution_agent: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    cwd: str | None = None
    git_branch: str | None = None
    cost_usd: float | None = msgspec.field(default=None, name="costUSD")


def _matches_format(preview: FilePreview) -> bool:
    """Return whether `preview` has the keys or the row types of a transcript."""
    headers = preview.normalized_headers
    if "type" not in headers:
        return False
    if headers & {"parent_uuid", "leaf_uuid"}:
        return True
    if preview.get_string_values("type") & _DISTINCTIVE_ROW_TYPES:
        return True
    # A transcript may start with rows that only set the session's title or mode.
    fields = find_schema_fields(preview.headers, preview.options.column_map)
    return "sessionId" in preview.headers and fields <= _ROW_FIELDS


def extract_user_prompt(message: Message) -> str | None:
    """Return the text of the user `message`, or None for a tool result or an injected notice."""
    if _TOOL_RESULT_PATTERN.match(message.content):
        return None
    text = extract_user_text(get_json_decoder(Any).decode(message.content))
    if not text or text.startswith(_INJECTED_MESSAGE_PREFIXES):
        return None
    return text


@dataclass
class _GatewayCall:
    """The latest call under a message id that a gateway may have reused."""

    timestamp: str | float | None
    input_tokens: int = 0  # A gateway may report 0 until the call's last content block.
    has_stopped: bool = False


class CallSplitter:
    """Distinguishes the calls to which a gateway gave the same message id.

    The content blocks of one call have the same input token count, and that count grows from one
    call of a conversation to the next.
    """

    def __init__(self) -> None:
        self._calls: dict[tuple[str, str | None], _GatewayCall] = {}

    def identify_call(
        self, message: Message, agent_id: str | None, timestamp: str | float | None
    ) -> tuple[str | None, bool]:
        """Return the `call_id` of the block `message`, and whether it starts another call."""
        if not message.id or _ANTHROPIC_MESSAGE_ID.fullmatch(message.id):
            return None, False
        usage = message.usage or {}
        input_tokens = sum(usage.get(key) or 0 for key in _INPUT_TOKEN_KEYS)
        call = self._calls.setdefault((message.id, agent_id), _GatewayCall(timestamp))
        if input_tokens:
            is_new_call = call.input_tokens not in (0, input_tokens)
        else:
            is_new_call = call.has_stopped and message.stop_reason is None
        if is_new_call:
            call = self._calls[message.id, agent_id] = _GatewayCall(timestamp)
        call.input_tokens = input_tokens or call.input_tokens
        call.has_stopped = message.stop_reason is not None
        # A fork may copy a call with a later timestamp, so it is used only if the id is short.
        start_time = None if is_unique_id(message.id) else call.timestamp
        return f"{start_time} {call.input_tokens}", is_new_call


class _TranscriptParser:
    """Merges the content-block rows of each response into one record."""

    def __init__(self, read_context: ReadContext) -> None:
        self._read_context = read_context
        self._last_prompts: dict[str | None, str] = {}  # By subagent id; None is the main agent.
        self._records_by_id: dict[tuple[str | None, str | None], LogRecord] = {}
        self._call_splitter = CallSplitter()

    def start_batch(self) -> None:
        """Discard the previous batch's records, which can no longer be updated in place."""
        self._records_by_id.clear()

    def parse_row(self, row: _TranscriptRow) -> tuple[LogRecord, ...]:
        """Return a record if `row` starts a response. Later blocks update that record."""
        message = row.message
        if not isinstance(message, Message):
            return ()
        subagent_id = row.agent_id or ("sidechain" if row.is_sidechain else None)
        if row.type == "user":
            is_generated = row.is_meta or row.is_compact_summary
            if not is_generated and (prompt := extract_user_prompt(message)):
                self._last_prompts[subagent_id] = prompt
            return ()
        if row.type != "assistant" or not message.usage or message.model == SYNTHETIC_MODEL:
            return ()

        message_id = message.id or row.request_id
        call_id, is_new_call = self._call_splitter.identify_call(
            message, subagent_id, row.timestamp
        )
        existing_record = None
        if message_id and not is_new_call:
            existing_record = self._records_by_id.get((message_id, subagent_id))
        if existing_record:
            record = existing_record
            self._read_context.diagnostics.merged_rows += 1
        else:
            record = self._create_record(row, message, message_id, subagent_id)
        if call_id:
            record["call_id"] = call_id
        # The output count grows while a response streams, so the largest is the final one.
        if not existing_record or _has_newer_usage(message.usage, record["usage"]):
            record["usage"] = message.usage
            record["finish_reason"] = message.stop_reason
            record["is_partial"] = message.stop_reason is None
            record["cost_usd"] = row.cost_usd
            record.pop("is_charged", None)
            if message.stop_reason:
                record |= extract_refusal_charge(record, message.stop_details)
        if self._read_context.requires_responses:
            _append_response_text(record, message)
        return () if existing_record else (record,)

    def _create_record(
        self, row: _TranscriptRow, message: Message, message_id: str | None, subagent_id: str | None
    ) -> LogRecord:
        """Create the record for `message_id`, without usage, and register it for later blocks."""
        record: LogRecord = {
            "id": message_id,
            "is_provider_id": message_id is not None,
            "emitter": TRANSCRIPT_EMITTER,
            "timestamp": row.timestamp,
            # Each subagent has a separate prompt cache.
            "conversation": f"{row.session_id}/{subagent_id}" if subagent_id else row.session_id,
            "agent": _get_agent_label(subagent_id),
            "model": message.model,
            "prompt": self._last_prompts.get(subagent_id),
            "is_excerpt": True,  # Transcripts omit the system prompt and the tool definitions.
        }
        if self._read_context.requires_metadata:
            record["metadata"] = {
                "project": row.cwd,
                "cwd": row.cwd,
                "git_branch": row.git_branch,
                "session": row.session_id,
                "subagent_type": row.attribution_agent,
            }
        self._records_by_id[message_id, subagent_id] = record
        return record


def _has_newer_usage(usage: dict[str, Any], previous_usage: dict[str, Any]) -> bool:
    return (usage.get("output_tokens") or 0) >= (previous_usage.get("output_tokens") or 0)


def _append_response_text(record: LogRecord, message: Message) -> None:
    """Append the text of the content block in `message` to the `response` of `record`."""
    content = get_json_decoder(Any).decode(message.content)
    block_text = extract_response_fields({"content": content})["response"]
    record["response"] = "\n".join(filter(None, (record.get("response"), block_text))) or None


def _get_agent_label(subagent_id: str | None) -> str:
    if not subagent_id:
        return "main"
    return "compaction" if subagent_id.startswith("acompact") else "subagent"


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    parser = _TranscriptParser(read_context)
    blocks = read_json_objects(split, preview, read_context, _TranscriptRow, _LINE_FILTER)
    for decoded in blocks:
        parser.start_batch()
        yield build_raw_batch(decoded, parser.parse_row, read_context)


FORMAT = LogFormat("claude-code", _matches_format, _read_batches, signature=_SIGNATURE)
