"""Executors that run scan jobs in this process, in a local process pool or on a Dask cluster."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol
lazy import multiprocessing
lazy from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
lazy from multiprocessing.connection import wait as wait_for_sentinels

import msgspec
lazy import distributed
lazy import loky

from routecli.base.errors import InputError
from routecli.base.preloading import has_pending_preloads, run_pending_preloads

_POLL_INTERVAL_S = 0.2


class Executor(Protocol):
    """Runs independent jobs, possibly in parallel."""

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Apply `function` to each of `items`, and yield the results in input order."""


class LocalExecutor(msgspec.Struct, frozen=True):
    """Runs jobs in `worker_count` local processes; by default, one for each usable CPU."""

    worker_count: int | None = None

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Apply `function` to each of `items`, and run the pending preloads meanwhile.

        A single worker runs in the current process, unless a preload can use another CPU.
        """
        max_worker_count = self.worker_count or os.process_cpu_count() or 1
        worker_count = min(max_worker_count, len(items))
        needs_pool = worker_count > 1 or (worker_count == 1 < max_worker_count and _can_overlap())
        # A daemonic process, such as a multiprocessing or Celery worker, may not have children.
        if not needs_pool or multiprocessing.current_process().daemon:
            yield from map(function, items)
            return
        pool = _create_process_pool(worker_count)
        is_complete = False
        try:
            # Python warns about fork() in a multi-threaded process. The workers use none of the
            # parent's threads.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                futures = [pool.submit(function, item) for item in items]
            worker_sentinels = _watch_workers(pool)
            run_pending_preloads()
            # Popping drops each future, and so its result, as soon as the caller has it.
            futures.reverse()
            while futures:
                yield _wait_for_result(futures.pop(), worker_sentinels)
            is_complete = True
        except BrokenExecutor:
            _kill_workers(pool)
            raise InputError(
                "a worker process was killed while reading the logs, probably because it ran out "
                f"of memory. Set --workers below {worker_count}, or convert large JSON documents "
                "to JSON Lines."
            ) from None
        except BaseException:
            _kill_workers(pool)  # Otherwise `shutdown` would wait for the running jobs.
            raise
        finally:
            # After the last result, the workers free their memory while the caller continues.
            pool.shutdown(wait=not is_complete)


def _can_overlap() -> bool:
    """Return whether a preload is pending, and a worker can be forked quickly and safely."""
    return sys.platform == "linux" and threading.active_count() == 1 and has_pending_preloads()


def _create_process_pool(worker_count: int) -> Any:
    initializer = partial(_initialize_worker, os.getpid())
    if sys.platform == "linux":
        # Forked workers inherit the imported modules, so they have no startup cost.
        fork_context = multiprocessing.get_context("fork")
        return ProcessPoolExecutor(worker_count, fork_context, initializer=initializer)
    # Unlike the spawn start method, loky needs no `__main__` guard in the calling script.
    return loky.ProcessPoolExecutor(worker_count, initializer=initializer)


def _watch_workers(pool: Any) -> list[int]:
    """Return the process sentinels of `pool`, if it has forked its workers.

    A worker that dies while it sends a result leaves the pool's thread blocked on the rest of the
    message. That read fails only when every write end of the pipe is closed, so this closes ours.
    """
    if not isinstance(pool, ProcessPoolExecutor):
        return []
    internals = vars(pool)
    internals["_result_queue"]._writer.close()
    return [process.sentinel for process in list(internals["_processes"].values())]


def _wait_for_result[Result](future: Future[Result], worker_sentinels: list[int]) -> Result:
    """Return the result of `future`. Raise `BrokenExecutor` if one of `worker_sentinels` is set."""
    while not wait([future], _POLL_INTERVAL_S).done:
        if worker_sentinels and wait_for_sentinels(worker_sentinels, timeout=0):
            raise BrokenExecutor
    return future.result()


def _kill_workers(pool: Any) -> None:
    if isinstance(pool, ProcessPoolExecutor):
        pool.kill_workers()
    else:
        pool.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int) -> None:
    """Make this worker exit without a traceback on a signal, or when `parent_pid` is killed."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_when_orphaned, args=(parent_pid,), daemon=True).start()


def _exit_when_orphaned(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_POLL_INTERVAL_S)
    os._exit(1)


class ClusterExecutor(msgspec.Struct, frozen=True):
    """Runs jobs on a Dask cluster, which reschedules the jobs of a lost worker."""

    scheduler_address: str
    connect_timeout_s: float = 10
    worker_timeout_s: float = 60

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Apply `function` to each of `items`. Raise `InputError` if the cluster fails."""
        with self._connect_client() as client:
            try:
                self._wait_for_worker(client)
                arguments = [_OpaqueValue(item) for item in items]
                futures = client.map(_OpaqueValue(function), arguments, pure=False)
                futures.reverse()
                while futures:
                    yield self._wait_for_result(futures.pop(), client)
            except InputError:
                raise
            except distributed.KilledWorker:
                raise InputError(
                    f"--scheduler {self.scheduler_address}: every worker that ran one scan job "
                    "was killed, probably because it ran out of memory. Raise the workers' memory "
                    "limit, or convert large JSON documents to JSON Lines."
                ) from None
            # Dask has no common exception class for a lost cluster or a version mismatch.
            except Exception as error:
                raise InputError(
                    f"--scheduler {self.scheduler_address}: the cluster failed with "
                    f"{type(error).__name__}: {error}. The scheduler and the workers need this "
                    "version of routecli, and access to the logs."
                ) from None

    def _connect_client(self) -> Any:
        try:
            return distributed.Client(
                self.scheduler_address, timeout=self.connect_timeout_s, set_as_default=False
            )
        except ImportError:
            raise InputError(
                f"--scheduler {self.scheduler_address} requires Dask. "
                "Install it with: pip install 'dask[distributed]'"
            ) from None
        except (OSError, ValueError) as error:
            raise InputError(
                f"--scheduler {self.scheduler_address}: cannot connect: {error}"
            ) from None

    def _wait_for_result(self, future: Any, client: Any) -> Any:
        """Wait for `future` for as long as the cluster has at least one worker."""
        while True:
            try:
                return future.result(timeout=self.worker_timeout_s)
            except TimeoutError:
                self._wait_for_worker(client)

    def _wait_for_worker(self, client: Any) -> None:
        try:
            client.wait_for_workers(1, timeout=self.worker_timeout_s)
        except TimeoutError:
            raise InputError(
                f"--scheduler {self.scheduler_address}: no workers connected within "
                f"{self.worker_timeout_s:g} s. Start one with: dask worker {self.scheduler_address}"
            ) from None


class _OpaqueValue:
    """Wraps a function or its argument, so that Dask does not traverse it looking for futures."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self, argument: _OpaqueValue) -> Any:
        return self.value(argument.value)
