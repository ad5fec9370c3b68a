"""Control over the freed memory that the allocators of Arrow and glibc keep for reuse."""

import ctypes
import sys

lazy import pyarrow as pa

# Parameters of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MAX_HEAP_BLOCK_BYTES = 32 * 2**20  # The largest value that glibc accepts.
_MAX_RETAINED_BYTES = 256 * 2**20
_BYTES_PER_FLOAT = 8


def retain_freed_memory() -> None:
    """Make this process reuse freed arrays, in any thread, without returning them to the OS.

    By default, most temporary arrays get new pages, and the page faults take longer than the
    arithmetic. The setting is process-wide, so only the CLI applies it.
    """
    _call_glibc("mallopt", _M_MMAP_THRESHOLD, _MAX_HEAP_BLOCK_BYTES)
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def release_freed_memory(row_count: int) -> None:
    """Return the free pages to the OS, if arrays of `row_count` rows are too large to reuse them.

    Arrow and glibc would otherwise retain about a fifth of the peak.
    """
    if row_count * _BYTES_PER_FLOAT >= _MAX_HEAP_BLOCK_BYTES:
        pa.default_memory_pool().release_unused()
        _call_glibc("malloc_trim", 0)


def _call_glibc(function_name: str, *arguments: int) -> None:
    """Call `function_name` with `arguments`, if the C library has it. musl does not."""
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), function_name, None)):
        function(*arguments)
