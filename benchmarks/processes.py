"""Wall-time and memory measurement of whole processes, each with a scan cache of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import psutil

DEFAULT_REPEATS = int(os.environ.get("BENCH_REPEATS", 3))
CACHE_VARIABLE = "ROUTECLI_CACHE_DIR"
# routecli does not cache a file that has just changed, so a run on one would skip the cache write.
MIN_INPUT_AGE_S = 3.0

_MEMORY_POLL_INTERVAL_S = 0.05


@dataclass(frozen=True)
class Command:
    """A command line to measure. Its `Path` arguments are taken to be its inputs.

    Attributes:
        arguments: The executable and its arguments.
        environment: Variables to add to the current environment.
        initial_cache: The scan cache of which each run gets a copy, or None for an empty cache.
        has_warm_up: Whether an untimed run comes first, to compile bytecode and sample memory.
        runs_once: Whether to time a single run, for a command that takes minutes.
    """

    arguments: Sequence[object]
    environment: Mapping[str, str] = field(default_factory=dict)
    initial_cache: Path | None = None
    has_warm_up: bool = True
    runs_once: bool = False


@dataclass(frozen=True)
class Measurement:
    """The wall time, peak memory and output of a command.

    `peak_mb` includes child processes, and is None for a command without a warm-up run.
    """

    wall_s: float
    peak_mb: float | None
    stdout: str

    def parse_json(self) -> Any:
        return json.loads(self.stdout)


def measure_alternately(*commands: Command, repeats: int = DEFAULT_REPEATS) -> list[Measurement]:
    """Measure the median wall time of each of `commands`, in `repeats` rounds of one run each.

    Alternating exposes every command to the same drift in the machine's speed. If `repeats` is 0,
    the time of the warm-up run is used.
    """
    warm_ups = [
        _run_with_initial_cache(command, sample_memory=True) if command.has_warm_up else None
        for command in commands
    ]
    timed_runs: list[list[Measurement]] = [[] for _ in commands]
    for round_index in range(max(repeats, 1)):
        for command, warm_up, runs in zip(commands, warm_ups, timed_runs, strict=True):
            if warm_up and not repeats:
                runs.append(warm_up)
            elif round_index == 0 or not command.runs_once:
                runs.append(_run_with_initial_cache(command, sample_memory=False))
    return [
        Measurement(median(run.wall_s for run in runs), warm_up and warm_up.peak_mb, runs[0].stdout)
        for warm_up, runs in zip(warm_ups, timed_runs, strict=True)
    ]


@contextmanager
def warm_cache(command: Command) -> Iterator[Command]:
    """Run `command`, and yield a variant whose runs each start with the cache that it wrote."""
    wait_for_input_age(command)
    with tempfile.TemporaryDirectory() as directory:
        _run_process(command, Path(directory), sample_memory=False)
        yield replace(command, initial_cache=Path(directory), has_warm_up=False)


@contextmanager
def isolate_scan_cache() -> Iterator[None]:
    """Give this process and its children a temporary scan cache, instead of the user's."""
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.dict(os.environ, {CACHE_VARIABLE: directory}),
    ):
        yield


def wait_for_input_age(command: Command) -> None:
    """Sleep until every input of `command` was last changed at least `MIN_INPUT_AGE_S` ago."""
    inputs = [argument for argument in command.arguments if isinstance(argument, Path)]
    # Generated trees are renamed into place last, which changes the root or a child of it.
    children = [child for path in inputs if path.is_dir() for child in path.iterdir()]
    change_times_s = [path.stat().st_ctime for path in (*inputs, *children) if path.exists()]
    age_s = time.time() - max(change_times_s, default=0)
    if age_s < MIN_INPUT_AGE_S:
        time.sleep(MIN_INPUT_AGE_S - max(age_s, 0))


def _run_with_initial_cache(command: Command, sample_memory: bool) -> Measurement:
    wait_for_input_age(command)
    with tempfile.TemporaryDirectory() as cache_directory:
        if command.initial_cache:
            shutil.copytree(command.initial_cache, cache_directory, dirs_exist_ok=True)
        return _run_process(command, Path(cache_directory), sample_memory)


def _run_process(command: Command, cache_directory: Path, sample_memory: bool) -> Measurement:
    """Run `command` once, in an empty directory so that no routecli.yaml applies."""
    arguments = [str(argument) for argument in command.arguments]
    environment = {**os.environ, **command.environment, CACHE_VARIABLE: str(cache_directory)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    memory_samples_bytes = [0]
    has_exited = threading.Event()
    with tempfile.TemporaryDirectory() as empty_directory:
        start_s = time.perf_counter()
        process = psutil.Popen(
            arguments,
            env=environment,
            cwd=empty_directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        if sample_memory:
            sampler_arguments = (process, memory_samples_bytes, has_exited)
            threading.Thread(target=_sample_memory, args=sampler_arguments).start()
        try:
            stdout, stderr = process.communicate()
        finally:
            has_exited.set()
        wall_s = time.perf_counter() - start_s
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} exited with {process.returncode}:\n{stderr[-2000:]}")
    return Measurement(wall_s, max(memory_samples_bytes) / 1e6, stdout)


def _sample_memory(
    process: psutil.Process, samples_bytes: list[int], has_exited: threading.Event
) -> None:
    """Append the memory of `process` and its children to `samples_bytes` until `has_exited`.

    Proportional set size, where available, counts the pages that forked workers share only once.
    """
    while not has_exited.wait(_MEMORY_POLL_INTERVAL_S):
        try:
            process_tree = [process, *process.children(recursive=True)]
            usages = [member.memory_full_info() for member in process_tree]
        except psutil.Error:
            continue  # A process exited during the sample.
        samples_bytes.append(sum(getattr(usage, "pss", usage.rss) for usage in usages))
