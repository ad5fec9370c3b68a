"""The speed of `routecli report` on 4 GB of synthetic Claude Code transcripts, against ccusage.

Requires `npm install --prefix benchmarks/.work ccusage@20.0.24`, or the executable in CCUSAGE.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import (
    WORK_DIRECTORY,
    build_routecli_command,
    check_agreement,
    generate_input,
    print_speedup,
    scale_size,
)
from benchmarks.processes import Command, Measurement, measure_alternately, warm_cache
from benchmarks.transcript_logs import write_sessions

TOTAL_BYTES = scale_size(4 * 10**9)
# The real sample's files are short, and the cost per file weighs less on long sessions.
LONG_SESSION_FACTOR = 30
FIRST_ADDED_SESSION_INDEX = 10**9
ADDED_DIRECTORY_NAME = "added"
CCUSAGE_EXECUTABLE = Path(
    os.environ.get("CCUSAGE", WORK_DIRECTORY / "node_modules" / ".bin" / "ccusage")
)
CCUSAGE_ARGUMENTS = (
    *("claude", "monthly", "--json"),
    *("--timezone", "UTC"),
    *("--mode", "calculate"),
    "--offline",  # Otherwise ccusage downloads prices.
)


def print_ccusage_row(label: str, candidate: Measurement, baseline: Measurement) -> None:
    """Check that `candidate` has the totals of the ccusage run `baseline`, and print both."""
    recorded = candidate.parse_json()["recorded"]
    totals = baseline.parse_json()["totals"]
    input_tokens = totals["totalTokens"] - totals["outputTokens"]
    check_agreement("input_tokens", recorded["input_tokens"], input_tokens, tolerance=0)
    check_agreement("output_tokens", recorded["output_tokens"], totals["outputTokens"], tolerance=0)
    check_agreement("cost_usd", recorded["cost_usd"], totals["totalCost"])
    print_speedup(label, candidate, "ccusage", baseline)


@contextmanager
def add_sessions(added_directory: Path, length_factor: int) -> Iterator[None]:
    """Write 1% of `TOTAL_BYTES` of new sessions to `added_directory`, and delete it on exit."""
    try:
        write_sessions(
            added_directory, TOTAL_BYTES // 100, length_factor, FIRST_ADDED_SESSION_INDEX
        )
        os.utime(added_directory.parent)  # `wait_for_input_age` does not look any deeper.
        yield
    finally:
        shutil.rmtree(added_directory)


def compare_with_ccusage(name: str, length_factor: int) -> None:
    """Compare both tools on the input `name`, whose files are `length_factor` times as long."""
    directory = generate_input(name, lambda path: write_sessions(path, TOTAL_BYTES, length_factor))
    added_directory = directory / "projects" / ADDED_DIRECTORY_NAME
    shutil.rmtree(added_directory, ignore_errors=True)  # A killed benchmark leaves it behind.
    file_count = sum(1 for _ in directory.rglob("*.jsonl"))
    label = f"`report`, {TOTAL_BYTES / 1e9:g} GB of Claude Code transcripts in {file_count:,} files"
    first_command = build_routecli_command("report", directory, "--format", "json")
    with tempfile.TemporaryDirectory() as empty_home, warm_cache(first_command) as repeated_command:
        # An empty home directory keeps ccusage from reading the user's transcripts.
        environment = {"HOME": empty_home, "CLAUDE_CONFIG_DIR": str(directory)}
        ccusage = Command([CCUSAGE_EXECUTABLE, *CCUSAGE_ARGUMENTS], environment, has_warm_up=False)
        first, baseline, repeated = measure_alternately(first_command, ccusage, repeated_command)
        print_ccusage_row(f"{label}, first run", first, baseline)
        print_ccusage_row(f"{label}, repeated", repeated, baseline)
        with add_sessions(added_directory, length_factor):
            grown, baseline = measure_alternately(repeated_command, ccusage)
        print_ccusage_row(f"{label}, after 1% of new sessions", grown, baseline)


def main() -> None:
    if not CCUSAGE_EXECUTABLE.exists():
        print(
            f"Skipped: {CCUSAGE_EXECUTABLE} does not exist. "
            f"Run: npm install --prefix {WORK_DIRECTORY} ccusage@20.0.24"
        )
        return
    compare_with_ccusage("claude-code", length_factor=1)
    compare_with_ccusage("claude-code-long", LONG_SESSION_FACTOR)


if __name__ == "__main__":
    main()
