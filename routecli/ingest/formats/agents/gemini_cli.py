"""Reader for Gemini CLI sessions (`~/.gemini/tmp/*/chats`), as JSON Lines or as one document."""

from collections.abc import Iterator

import msgspec

from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.agents.common import NULL, decode_raw, qualify_call_id
from routecli.ingest.formats.base import LogFormat, build_raw_batch
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.chat.text import extract_text
from routecli.workload.schema import LogRecord

# `logs.json`, beside `chats`, repeats the prompts. It is claimed so that none becomes a task.
_PROMPT_LOG_KEYS = {"sessionId", "messageId", "type", "message", "timestamp"}
_INJECTED_MESSAGE_PREFIXES = ("<session_context>", "<hook_context>")


class _Tokens(msgspec.Struct, gc=False):
    """Gemini's usage metadata. `input` includes `cached`, and the other counts do not overlap."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    thoughts: int | None = None
    tool: int | None = None


class _Entry(msgspec.Struct, rename="camel", gc=False):
    """A message, a session's header or document, or an update of that header."""

    id: str | None = None
    type: str | None = None
    timestamp: str | None = None
    model: str | None = None
    tokens: _Tokens | None = None
    content: msgspec.Raw = NULL
    session_id: str | None = None
    project_hash: str | None = None
    kind: str | None = None
    messages: list[_Entry] | None = None
    update: _Entry | None = msgspec.field(default=None, name="$set")


def _matches_format(preview: FilePreview) -> bool:
    headers = set(preview.headers)
    return preview.is_json and (
        headers >= {"sessionId", "projectHash"}
        or headers == _PROMPT_LOG_KEYS
        or ("gemini" in preview.get_string_values("type") and _has_token_object(preview))
    )


def _has_token_object(preview: FilePreview) -> bool:
    return preview.get_nested_keys("tokens") >= {"input", "cached", "thoughts"}


class _SessionParser:
    """Emits a record for each reply with usage. A reply that was later rewound was still billed."""

    def __init__(self, file_name: str, read_context: ReadContext) -> None:
        self._read_context = read_context
        self._header = _Entry(session_id=file_name)
        self._last_prompt: str | None = None
        self._tokens_by_id: dict[str | None, _Tokens] = {}

    def parse_entry(self, entry: _Entry) -> Iterator[LogRecord]:
        """Yield the records of `entry` and of the messages that it contains."""
        if entry.project_hash and entry.session_id:
            self._header = _Entry(
                session_id=entry.session_id, project_hash=entry.project_hash, kind=entry.kind
            )
            self._last_prompt = None
            self._tokens_by_id.clear()
        if entry.type == "user":
            text = extract_text(decode_raw(entry.content))
            if text and not text.startswith(_INJECTED_MESSAGE_PREFIXES):
                self._last_prompt = text
        elif entry.type == "gemini" and entry.tokens:
            # A reply is written again whenever one of its tool calls changes.
            if entry.id and self._tokens_by_id.get(entry.id) == entry.tokens:
                self._read_context.diagnostics.merged_rows += 1
            else:
                self._tokens_by_id[entry.id] = entry.tokens
                yield self._build_record(entry, entry.tokens)
        for message in (entry.update or entry).messages or ():
            yield from self.parse_entry(message)

    def _build_record(self, reply: _Entry, tokens: _Tokens) -> LogRecord:
        header = self._header
        record: LogRecord = {
            "id": qualify_call_id(reply.id, header.session_id),
            "is_provider_id": bool(reply.id),
            "timestamp": reply.timestamp,
            "conversation": header.session_id,
            "agent": header.kind or "main",
            "model": reply.model,
            "input_tokens": (tokens.input or 0) + (tokens.tool or 0),
            "output_tokens": (tokens.output or 0) + (tokens.thoughts or 0),
            "cache_read_tokens": tokens.cached,
            "reasoning_tokens": tokens.thoughts,
            "prompt": self._last_prompt,
            "is_excerpt": True,
        }
        if self._read_context.requires_responses:
            record["response"] = extract_text(decode_raw(reply.content)) or None
        if self._read_context.requires_metadata:
            record["metadata"] = {"project": header.project_hash}
        return record


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    parser = _SessionParser(split.source.name, read_context)
    for decoded in read_json_objects(split, preview, read_context, _Entry):
        yield build_raw_batch(decoded, parser.parse_entry, read_context)


FORMAT = LogFormat("gemini-cli", _matches_format, _read_batches)
