"""Reader for OpenCode: session exports, the files under `storage`, and `opencode.db`."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from routecli.base.hashing import hash_text
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.detection import ContainerFormat
from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.agents.common import (
    NULL,
    decode_documents,
    decode_raw,
    qualify_call_id,
)
from routecli.ingest.formats.agents.opencode_database import has_messages, iter_messages
from routecli.ingest.formats.base import LogFormat, build_raw_batch, coerce_to_object
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.chat.text import extract_text
from routecli.workload.schema import LogRecord

# Parts and sessions repeat the messages' usage. Their files are claimed, and yield no record.
_STORED_OBJECT_KEYS = (
    {"sessionID", "role", "time"},
    {"sessionID", "messageID", "type"},
    {"projectID", "id", "version"},
)
_GENERATED_MESSAGE_ID = re.compile(r"msg_[0-9a-f]{12}[0-9A-Za-z]{14}")
_OPENAI_MODEL = re.compile(r"(^|/)(gpt-|o\d|codex)")


class _CacheTokens(msgspec.Struct, frozen=True, gc=False):
    read: int = 0
    write: int = 0


class _Tokens(msgspec.Struct, gc=False):
    """The counts of one call. They do not overlap, except as `_count_output_tokens` describes."""

    total: int | None = None
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: _CacheTokens = _CacheTokens()


class _Time(msgspec.Struct, frozen=True, gc=False):
    created: float | None = None


class _Part(msgspec.Struct, gc=False):
    """A part of a message. A `step-finish` part has the usage of one call."""

    type: str | None = None
    text: msgspec.Raw = NULL
    synthetic: bool | None = None
    reason: str | None = None
    cost: float | None = None
    tokens: _Tokens | None = None


class _Entry(
    msgspec.Struct,
    rename={"session_id": "sessionID", "model_id": "modelID", "provider_id": "providerID"},
    gc=False,
):
    """A message, a message's `info` with its `parts`, or an export with its `messages`."""

    id: str | None = None
    session_id: str | None = None
    role: str | None = None
    model_id: str | None = None
    provider_id: str | None = None
    model: Any = None  # In the `session_message` table, this replaces the two ids.
    agent: str | None = None
    mode: str | None = None  # The former name of `agent`.
    path: Any = None
    time: _Time = _Time()
    cost: float | None = None
    finish: str | None = None
    tokens: _Tokens | None = None
    text: msgspec.Raw = NULL
    info: _Entry | None = None
    parts: list[_Part] = []
    messages: list[_Entry] = []


def _matches_format(preview: FilePreview) -> bool:
    if preview.container is ContainerFormat.SQLITE:
        return has_messages(preview.source)
    return any(map(_is_opencode_object, preview.records))


def _is_opencode_object(record: JsonObject) -> bool:
    """Return whether `record`, its `info` or its first message's is an object of OpenCode."""
    match record:
        case {"messages": [{"info": {"sessionID": _}}, *_]}:
            return True
        case {"info": dict(info)}:
            record = info
    return any(record.keys() >= keys for keys in _STORED_OBJECT_KEYS)


class _MessageParser:
    """Emits a record for each call of an assistant message, with its session's last prompt."""

    def __init__(self, read_context: ReadContext) -> None:
        self._read_context = read_context
        self._session_id: str | None = None
        self._last_prompt: str | None = None

    def parse_entry(self, entry: _Entry) -> Iterator[LogRecord]:
        """Yield the records of `entry` and of the messages that it contains."""
        for exported_message in entry.messages:
            yield from self.parse_entry(exported_message)
        message = entry.info or entry
        # The database has these three in columns, outside `info`.
        message.id = entry.id or message.id
        message.session_id = entry.session_id or message.session_id
        role = entry.role or message.role
        if message.session_id != self._session_id:
            self._session_id = message.session_id
            self._last_prompt = None
        if role == "user":
            text = _join_text_parts(entry.parts) or extract_text(decode_raw(message.text))
            self._last_prompt = text or self._last_prompt
        elif role == "assistant":
            yield from self._parse_reply(message, entry.parts)

    def _parse_reply(self, message: _Entry, parts: list[_Part]) -> Iterator[LogRecord]:
        """Yield a record for each call of `message`. Its `tokens` are only the last step's."""
        steps = [part for part in parts if part.type == "step-finish" and part.tokens]
        if len(steps) < 2:
            steps = [_Part(reason=message.finish, cost=message.cost, tokens=message.tokens)]
        for remaining_count, step in zip(reversed(range(len(steps))), steps, strict=True):
            tokens = step.tokens
            if not tokens or not (tokens.input or tokens.output or tokens.cache.read):
                continue  # The call failed, or has not ended.
            record = self._build_record(message, tokens)
            record["cost_usd"] = step.cost or None  # A subscription or a custom provider logs 0.
            record["finish_reason"] = step.reason
            if remaining_count and record["id"]:
                record["id"] = f"{record['id']}:{remaining_count}"
            elif self._read_context.requires_responses:
                record["response"] = _join_text_parts(parts) or None
            yield record

    def _build_record(self, message: _Entry, tokens: _Tokens) -> LogRecord:
        model_reference = coerce_to_object(message.model)
        model = message.model_id or model_reference.get("id")
        provider = message.provider_id or model_reference.get("providerID")
        call_id = qualify_call_id(message.id, message.session_id)
        if message.time.created and _GENERATED_MESSAGE_ID.fullmatch(message.id or ""):
            # A fork copies its parent's messages under new ids, but keeps their times.
            identity = f"{message.time.created} {model} {tokens.input} {tokens.output}"
            call_id = f"{hash_text(identity):016x}"
        record: LogRecord = {
            "id": call_id,
            "is_provider_id": bool(call_id),
            "timestamp": message.time.created,
            "conversation": message.session_id,
            "agent": message.agent or message.mode,
            "model": qualify_model_name(model, provider),
            "input_tokens": tokens.input + tokens.cache.read + tokens.cache.write,
            "output_tokens": _count_output_tokens(tokens, message.model_id),
            "cache_read_tokens": tokens.cache.read,
            "cache_write_tokens": tokens.cache.write,
            "reasoning_tokens": tokens.reasoning,
            "prompt": self._last_prompt,
            "is_excerpt": True,
        }
        if self._read_context.requires_metadata:
            path = coerce_to_object(message.path)
            has_repository = path.get("root") not in (None, "/")
            project = path.get("root" if has_repository else "cwd")
            record["metadata"] = {"project": project, "provider": provider}
        return record


def _count_output_tokens(tokens: _Tokens, model_id: str | None) -> int:
    """Return the output of `tokens` with reasoning, which older versions already counted in it.

    `total` shows which convention applies. The versions without it have a `model_id`, and counted
    OpenAI's reasoning as output.
    """
    if not 0 < tokens.reasoning <= tokens.output:
        includes_reasoning = False
    elif tokens.total:
        input_tokens = tokens.input + tokens.cache.read + tokens.cache.write
        includes_reasoning = tokens.total <= input_tokens + tokens.output
    else:
        includes_reasoning = bool(_OPENAI_MODEL.search(model_id or ""))
    return tokens.output if includes_reasoning else tokens.output + tokens.reasoning


def _join_text_parts(parts: list[_Part]) -> str:
    """Join the text in `parts`, except that which OpenCode injected."""
    return extract_text(
        [decode_raw(part.text) for part in parts if part.type == "text" and not part.synthetic]
    )


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    if preview.container is ContainerFormat.SQLITE:
        blocks = decode_documents(iter_messages(split.source), _Entry, read_context)
    else:
        blocks = read_json_objects(split, preview, read_context, _Entry)
    parser = _MessageParser(read_context)
    for decoded in blocks:
        yield build_raw_batch(decoded, parser.parse_entry, read_context)


FORMAT = LogFormat("opencode", _matches_format, _read_batches)
