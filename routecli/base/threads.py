"""Concurrency for array operations, during which numpy releases the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
lazy from concurrent.futures import ThreadPoolExecutor

# The table sizes at which threads are used. With fewer rows, the interpreter takes most of the
# time. With more, the memory of a second job matters more than the time.
THREADED_ROW_COUNTS = range(50_000, 2_000_000)
_THREAD_COUNT = 2


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Apply `function` to each of `items` in worker threads, and yield the results in order.

    `items` is iterated in the calling thread, only slightly ahead of the results.
    """
    if (os.process_cpu_count() or 1) < _THREAD_COUNT:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        yield from executor.map(function, items, buffersize=_THREAD_COUNT + 1)
