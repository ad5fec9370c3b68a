"""Count the values of JSON text without decoding it.

A decoded `{}` takes over 20 times the memory of its text, which itself compresses a thousandfold.
"""

from collections.abc import Buffer, Iterator

import numpy as np
from numpy.typing import NDArray

MAX_RECORD_VALUES = 10_000_000

_CHUNK_BYTES = 2**20
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'",[]{}'))


def exceeds_value_limit(data: bytes) -> bool:
    """Return whether the JSON `data` has over `MAX_RECORD_VALUES` commas, arrays and objects."""
    if len(data) <= MAX_RECORD_VALUES:
        return False
    value_count = 0
    for symbols in _iter_structural_symbols(data):
        value_count += len(symbols) - int(np.count_nonzero(_is_any_of(symbols, b"]}")))
        if value_count > MAX_RECORD_VALUES:
            return True
    return False


def has_more_items(data: Buffer, max_item_count: int) -> bool:
    """Return whether the JSON array `data` has more than `max_item_count` items."""
    depth = 0
    comma_count = 0
    for symbols in _iter_structural_symbols(data):
        depth_changes = _is_any_of(symbols, b"[{").astype(np.int8) - _is_any_of(symbols, b"]}")
        depths = depth + np.cumsum(depth_changes)
        comma_count += int(np.count_nonzero((depths == 1) & (symbols == ord(","))))
        if comma_count >= max_item_count:
            return True
        depth += int(depth_changes.sum())
    return False


def _iter_structural_symbols(data: Buffer) -> Iterator[NDArray[np.uint8]]:
    """Yield the commas, brackets and braces of `data` that are outside strings, in chunks."""
    view = memoryview(data)
    starts_in_string = False
    open_escape = b""
    for offset in range(0, len(view), _CHUNK_BYTES):
        # After the escapes are removed, each quotation mark starts or ends a string.
        chunk = (open_escape + view[offset : offset + _CHUNK_BYTES]).replace(b"\\\\", b"")
        open_escape = b"\\" if chunk.endswith(b"\\") else b""
        chunk = chunk.replace(b'\\"', b"").translate(None, _NON_STRUCTURAL_BYTES)
        if not chunk:
            continue
        symbols = np.frombuffer(chunk, np.uint8)
        is_quote = symbols == ord('"')
        is_in_string = np.logical_xor.accumulate(is_quote) ^ starts_in_string
        starts_in_string = bool(is_in_string[-1])
        yield symbols[~is_in_string & ~is_quote]


def _is_any_of(symbols: NDArray[np.uint8], pair: bytes) -> NDArray[np.bool_]:
    return np.asarray((symbols == pair[0]) | (symbols == pair[1]))
