"""Hashes of a request's prefixes, from which the replay finds what a prompt cache could reuse."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from routecli.base.arrays import HashKeys, Ints
from routecli.workload.features import PromptFeature
lazy from routecli.workload.chat.text import extract_billable_text, get_message_role

# A prefix key is one 64-bit integer: a hash in the high bits, and the prefix's size in bytes.
_SIZE_MASK = 2**24 - 1
_KEY_BYTES = 8
# An image or a file has no text. It counts as about 1,000 tokens.
_MEDIA_BLOCK_BYTES = 4000
_SYSTEM_ROLES = ("system", "developer")
_encode_json = msgspec.json.Encoder(enc_hook=str).encode


@dataclass(frozen=True)
class PrefixHashes(PromptFeature):
    """The keys of up to eight prefixes of a request's tools and messages, shortest first.

    A value is the packed keys, or null for a task without `messages`. The last key is that of the
    whole request.
    """

    def compute_values(self, prompts: pa.Array) -> pa.Array:
        """Return nulls: the last user message alone does not show a request's prefix."""
        return pa.nulls(len(prompts), pa.large_binary())


def compute_prefix_hashes(
    message_lists: Sequence[list[Any] | None], tool_lists: Sequence[Any] | None
) -> pa.Array:
    """Compute the `PrefixHashes` of each of `message_lists`, with its tools in `tool_lists`."""
    values = [
        _hash_request(messages, tool_lists[row] if tool_lists else None) if messages else None
        for row, messages in enumerate(message_lists)
    ]
    return pa.array(values, pa.large_binary())


def unpack_prefix_hashes(column: pa.ChunkedArray, rows: Ints) -> tuple[HashKeys, Ints]:
    """Return the concatenated keys of `rows` of `column`, and the number of keys of each row."""
    values = column.take(rows).combine_chunks().fill_null(b"")
    _, offset_buffer, data_buffer = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[values.offset :][: len(rows) + 1] // _KEY_BYTES
    keys = np.frombuffer(data_buffer or b"", "<u8", count=offsets[-1])
    return keys[offsets[0] :], np.diff(offsets)


def get_prefix_sizes(keys: HashKeys) -> Ints:
    """Return the size in bytes of the prefix that each of `keys` identifies."""
    return (keys & np.uint64(_SIZE_MASK)).astype(np.int64)


def _hash_request(messages: list[Any], tools: Any) -> bytes:
    """Hash `tools` and `messages` block by block, and pack the keys of the likely breakpoints."""
    digest = 0
    size = 0
    keys = []
    if tools and isinstance(tools, list):
        encoded_tools = _encode_json([_remove_cache_control(tool) for tool in tools])
        digest = xxh3_64_intdigest(encoded_tools)
        size = len(encoded_tools)
        keys.append(_pack_key(digest, size))
    # These count the blocks that precede: the first message, the first message after the system
    # prompt, the latest assistant turn (which is where the previous request ended), and so on.
    tools_end = system_end = previous_request_end = last_message_start = len(keys)
    previous_role = None
    for message in messages:
        role = get_message_role(message) if isinstance(message, dict) else "user"
        last_message_start = len(keys)
        if role == "assistant" and previous_role != role:
            previous_request_end = len(keys)
        digest = xxh3_64_intdigest(str(role).encode(), digest)
        for content, content_size in _encode_blocks(message):
            digest = xxh3_64_intdigest(content, digest)
            size += content_size
            keys.append(_pack_key(digest, size))
        if role in _SYSTEM_ROLES and system_end == last_message_start:
            system_end = len(keys)
        previous_role = role
    block_counts = {tools_end, tools_end + 1, system_end, system_end + 1}
    block_counts |= {previous_request_end, last_message_start, len(keys) - 1, len(keys)}
    selected_keys = [keys[count - 1] for count in sorted(block_counts) if 0 < count <= len(keys)]
    return struct.pack(f"<{len(selected_keys)}Q", *selected_keys)


def _encode_blocks(message: Any) -> list[tuple[bytes, int]]:
    """Return the bytes to hash of each content block of `message`, with its billable size."""
    if not isinstance(message, dict):
        return [_encode_block(message)]
    content = message.get("content", message.get("parts"))
    if content is None:
        return [_encode_block(message)]
    blocks = content if isinstance(content, list) else [content]
    if tool_calls := message.get("tool_calls"):
        blocks = [*blocks, tool_calls]
    return [_encode_block(block) for block in blocks]


def _encode_block(block: Any) -> tuple[bytes, int]:
    """Encode `block`. A text block equals its plain string, because clients use both forms."""
    if isinstance(block, dict) and isinstance(block.get("text"), str):
        block = block["text"]
    if isinstance(block, str):
        encoded_text = block.encode(errors="replace")
        return encoded_text, len(encoded_text)
    size = len(extract_billable_text(block).encode(errors="replace"))
    return _encode_json(_remove_cache_control(block)), size or _MEDIA_BLOCK_BYTES


def _remove_cache_control(block: Any) -> Any:
    """Return `block` without its cache breakpoint, which moves from turn to turn."""
    if isinstance(block, dict) and "cache_control" in block:
        return {key: value for key, value in block.items() if key != "cache_control"}
    return block


def _pack_key(digest: int, size: int) -> int:
    return digest & ~_SIZE_MASK | min(size, _SIZE_MASK)
