"""The rows of a synthetic Claude Code transcript, with the keys and key order of version 2.1."""

import random
from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec

from benchmarks.logs import Row, format_timestamp, generate_text

_SAMPLE_CHARS = 100_000
# Escapes and non-ASCII characters make the encoded text longer than its character count.
_BYTES_PER_CHAR = len(msgspec.json.encode(generate_text(0, _SAMPLE_CHARS))) / _SAMPLE_CHARS


def sample_uuid(rng: random.Random) -> str:
    digits = rng.randbytes(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


class TranscriptBuilder:
    """Builds the consecutive rows of one file. Every `*_bytes` parameter is a mean text size."""

    def __init__(self, rng: random.Random, session_fields: Row, model: str, start_s: float) -> None:
        self._rng = rng
        self._session_fields = session_fields
        self._is_subagent = "agentId" in session_fields
        self._model = model
        self._times_s: Iterator[float] = count(start_s, 2.345)
        self._last_uuid: str | None = None
        self._call_id = ""
        self._tool_use_id = sample_uuid(rng)
        self._usage: Row = {}

    def start_call(self, cached_tokens: int, new_tokens: int, output_tokens: int) -> None:
        """Start the response of the next assistant rows. The arguments are mean token counts."""
        new_tokens = self._sample_size(new_tokens)
        self._call_id = self._sample_id()
        self._usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": new_tokens,
            "cache_read_input_tokens": self._sample_size(cached_tokens),
            "cache_creation": {
                "ephemeral_5m_input_tokens": 0,
                "ephemeral_1h_input_tokens": new_tokens,
            },
            "output_tokens": self._sample_size(output_tokens),
            "service_tier": "standard",
            "inference_geo": "not_available",
        }

    def finish_call(self, extra_output_tokens: int) -> None:
        """Switch to the usage object of a stream's last event, which has a larger output count."""
        usage = dict(self._usage)
        cache_creation = usage.pop("cache_creation")
        del usage["service_tier"], usage["inference_geo"]
        usage["output_tokens"] += self._sample_size(extra_output_tokens)
        self._usage = usage | {
            "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
            "service_tier": "standard",
            "cache_creation": dict(reversed(cache_creation.items())),
            "inference_geo": "",
            "iterations": [],
        }

    def build_text(self, text_bytes: int) -> Row:
        return self._build_assistant_row({"type": "text", "text": self._sample_text(text_bytes)})

    def build_thinking(self, text_bytes: int, signature_bytes: int) -> Row:
        signature = self._rng.randbytes(signature_bytes // 2).hex()
        thinking = self._sample_text(text_bytes)
        block = {"type": "thinking", "thinking": thinking, "signature": signature}
        return self._build_assistant_row(block)

    def build_tool_use(self, input_bytes: int) -> Row:
        self._tool_use_id = f"toolu_{self._sample_id()}"
        tool_input = {"command": self._sample_text(input_bytes)}
        block = {"type": "tool_use", "id": self._tool_use_id, "name": "Bash", "input": tool_input}
        caller = {} if self._is_subagent else {"caller": {"type": "direct"}}
        return self._build_assistant_row(block | caller)

    def build_prompt(self, text_bytes: int, is_meta: bool = False) -> Row:
        message = {"role": "user", "content": self._sample_text(text_bytes)}
        flags = {"isMeta": True} if is_meta else {}
        return self._build_row(type="user", message=message, **flags)

    def build_typed_prompt(self, text_bytes: int) -> Row:
        """Build a prompt with the settings that accompany one that the user typed."""
        settings = {"thinkingMetadata": {"maxThinkingTokens": 16_000}, "todos": []}
        return self.build_prompt(text_bytes) | settings | {"permissionMode": "acceptEdits"}

    def build_interruption(self) -> Row:
        content = [{"type": "text", "text": "[Request interrupted by user]"}]
        return self._build_row(type="user", message={"role": "user", "content": content})

    def build_tool_result(self, text_bytes: int, copy_bytes: int = 0) -> Row:
        """Build a result. The main agent logs `copy_bytes` of it again, in `toolUseResult`."""
        content = self._sample_text(text_bytes)
        block = {"tool_use_id": self._tool_use_id, "type": "tool_result", "content": content}
        source_uuid = self._last_uuid
        row = self._build_row(type="user", message={"role": "user", "content": [block]})
        if not self._is_subagent:
            stdout = self._sample_text(copy_bytes)
            row["toolUseResult"] = {"stdout": stdout, "stderr": "", "interrupted": False}
        return row | {"sourceToolAssistantUUID": source_uuid}

    def build_progress(self, hook_event: str) -> Row:
        data = {
            "type": "hook_progress",
            "hookEvent": hook_event,
            "hookName": f"{hook_event}:Bash",
            "command": "./scripts/hooks/audit.sh",
        }
        tool_ids = {"parentToolUseID": self._tool_use_id, "toolUseID": self._tool_use_id}
        return self._build_row(type="progress", data=data, **tool_ids)

    def build_local_command(self, text_bytes: int) -> Row:
        content = self._sample_text(text_bytes)
        row = self._build_row(type="system", subtype="local_command", content=content, level="info")
        return row | {"isMeta": False}

    def build_snapshot(self) -> Row:
        message = {"messageId": sample_uuid(self._rng)}
        snapshot = message | {"trackedFileBackups": {}, "timestamp": self._advance_time()}
        return {
            "type": "file-history-snapshot",
            **message,
            "snapshot": snapshot,
            "isSnapshotUpdate": False,
        }

    def build_queue_operation(self, operation: str, **fields: str) -> Row:
        return {
            "type": "queue-operation",
            "operation": operation,
            "timestamp": self._advance_time(),
            "sessionId": self._session_fields["sessionId"],
            **fields,
        }

    def _build_assistant_row(self, block: Row) -> Row:
        message = {
            "model": self._model,
            "id": f"msg_{self._call_id}",
            "type": "message",
            "role": "assistant",
            "content": [block],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._usage,
        }
        return self._build_row(message=message, requestId=f"req_{self._call_id}", type="assistant")

    def _build_row(self, **fields: Any) -> Row:
        parent_uuid, self._last_uuid = self._last_uuid, sample_uuid(self._rng)
        return {
            "parentUuid": parent_uuid,
            "isSidechain": self._is_subagent,
            "userType": "external",
            **self._session_fields,
            **fields,
            "uuid": self._last_uuid,
            "timestamp": self._advance_time(),
        }

    def _advance_time(self) -> str:
        return format_timestamp(next(self._times_s))

    def _sample_id(self) -> str:
        return f"01{self._rng.randbytes(11).hex()}"

    def _sample_size(self, mean_size: float) -> int:
        """Return a size between 0.5 and 1.5 times `mean_size`."""
        return round(mean_size * (0.5 + self._rng.random()))

    def _sample_text(self, mean_bytes: int) -> str:
        char_count = self._sample_size(mean_bytes / _BYTES_PER_CHAR)
        return generate_text(self._rng.getrandbits(20), char_count)
