"""Process-wide settings that shorten a command's start and exit. The Python API applies none."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from routecli.base.allocator import retain_freed_memory

# Imports allocate about 300,000 objects that are never freed, so collecting them is wasted work.
_GC_THRESHOLD = 1_000_000


def tune_process() -> None:
    """Configure the garbage collector, the allocator and the libraries, before they are loaded."""
    gc.set_threshold(_GC_THRESHOLD)
    retain_freed_memory()
    # pydantic would otherwise read the metadata of every installed package to find its plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # OpenBLAS's idle threads would otherwise busy-wait for 0.25 s, competing with the imports.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


@contextmanager
def skip_interpreter_teardown() -> Iterator[None]:
    """If the block raises `SystemExit`, exit without freeing every module and object.

    Threads are still joined, and the `atexit` handlers that the block registers still run.
    """
    exit_code: object = None

    def exit_process() -> None:
        if isinstance(exit_code, int):
            with suppress(OSError, ValueError):  # The interpreter reports a failed flush itself.
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(exit_code)

    atexit.register(exit_process)  # Handlers run in reverse order of registration.
    try:
        yield
    except SystemExit as exit_request:
        exit_code = exit_request.code
        raise
