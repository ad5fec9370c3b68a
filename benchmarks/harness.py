"""What every benchmark needs: cached inputs, timed commands and the rows of a result table.

A benchmark is a module with a `main()`. `BENCH_SCALE=0.01` shrinks every input for a smoke test.
"""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from benchmarks.processes import DEFAULT_REPEATS, Command, Measurement, measure_alternately

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
WORK_DIRECTORY = REPOSITORY_ROOT / "benchmarks" / ".work"
# The public workloads, such as bfcl.jsonl.gz, and their models.yaml.
WORKLOADS_DIRECTORY = Path(
    os.environ.get("PUBLIC_WORKLOADS", REPOSITORY_ROOT.parent / "shared" / "workloads")
)
SCALE = float(os.environ.get("BENCH_SCALE", 1))
ROUTECLI_EXECUTABLE = Path(sys.executable).with_name("routecli")


def scale_size(size: int) -> int:
    """Multiply `size` by `BENCH_SCALE`, with a minimum of 1."""
    return max(round(size * SCALE), 1)


def generate_input(name: str, write_input: Callable[[Path], object]) -> Path:
    """Return the cached file or directory `name`, calling `write_input` if it does not exist."""
    path = WORK_DIRECTORY / f"scale-{SCALE:g}" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f"temporary-{path.name}")
        write_input(temporary_path)
        temporary_path.rename(path)
    return path


def generate_json_file(name: str, content: object) -> Path:
    """Return the cached file `name`.json, writing `content` if it does not exist."""
    return generate_input(f"{name}.json", lambda path: path.write_text(json.dumps(content)))


def generate_jsonl_file(name: str, rows: Iterable[object]) -> Path:
    """Return the cached file `name`.jsonl, consuming `rows` only if it does not exist."""
    return generate_input(f"{name}.jsonl", lambda path: write_jsonl(path, rows))


def write_jsonl(path: Path, rows: Iterable[object]) -> None:
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)


def measure_command(
    command: Sequence[object],
    extra_environment: Mapping[str, str] | None = None,
    repeats: int = DEFAULT_REPEATS,
) -> Measurement:
    """Measure `command` on its own. Every run is a first run, with an empty scan cache."""
    return measure_alternately(Command(command, extra_environment or {}), repeats=repeats)[0]


def build_routecli_command(*arguments: object) -> Command:
    return Command([ROUTECLI_EXECUTABLE, *arguments])


def build_python_command(*arguments: object) -> Command:
    return Command([sys.executable, *arguments])


def measure_routecli(*arguments: object, repeats: int = DEFAULT_REPEATS) -> Measurement:
    return measure_command([ROUTECLI_EXECUTABLE, *arguments], repeats=repeats)


def measure_python(*arguments: object, repeats: int = DEFAULT_REPEATS) -> Measurement:
    return measure_command([sys.executable, *arguments], repeats=repeats)


def print_speedup(
    label: str, candidate: Measurement, baseline_label: str, baseline: Measurement
) -> None:
    """Print a table row with the time of `baseline` divided by that of `candidate`."""
    result = f"{baseline.wall_s / candidate.wall_s:.2f} times as fast"
    _print_row(label, candidate, baseline_label, baseline, result)


def print_relative_time(
    label: str, candidate: Measurement, baseline_label: str, baseline: Measurement
) -> None:
    """Print a table row with the time of `candidate` divided by that of `baseline`."""
    result = f"{candidate.wall_s / baseline.wall_s:.2f} times the time"
    _print_row(label, candidate, baseline_label, baseline, result)


def check_agreement(metric: str, actual: float, expected: float, tolerance: float = 1e-6) -> None:
    """Exit if `actual` differs from `expected` by more than the relative `tolerance`."""
    if abs(actual - expected) > tolerance * abs(expected):
        sys.exit(f"Mismatch in {metric}: routecli reports {actual}, expected {expected}.")


def _print_row(
    label: str, candidate: Measurement, baseline_label: str, baseline: Measurement, result: str
) -> None:
    memory = "" if candidate.peak_mb is None else f", {candidate.peak_mb:,.0f} MB"
    print(
        f"| {label} | {candidate.wall_s:.2f} s{memory} "
        f"| {baseline_label}: {baseline.wall_s:.2f} s | {result} |",
        flush=True,
    )
