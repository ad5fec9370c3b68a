"""Each reader's first run, relative to parsing alone: `python -m benchmarks.readers [NAME...]`.

A NAME is a log format, such as `otel`, or a key of `READER_INPUTS`, such as `opencode.db`.
"""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import msgspec

from benchmarks import container_logs, logs, platform_logs, transcript_logs
from benchmarks.agent_logs import AGENT_LOGS
from benchmarks.harness import (
    build_python_command,
    check_agreement,
    generate_input,
    print_relative_time,
    scale_size,
)
from benchmarks.logs import INPUT_TOKENS, MODEL, Call, RowGenerator, write_log
from benchmarks.processes import DEFAULT_REPEATS, Measurement, measure_alternately
from benchmarks.simulate import build_simulate_command

LOG_SIZE_BYTES = 500 * 10**6
MINUTES_PER_YEAR = 525_600
REQUEST_CHARS = 4000
CONTAINER_CALL_COUNT = scale_size(50_000)  # About `LOG_SIZE_BYTES` of JSON.
TRANSCRIPT_SESSION_COUNT = scale_size(LOG_SIZE_BYTES // transcript_logs.MEAN_SESSION_BYTES)
LOGS: dict[str, RowGenerator] = {
    "routecli.jsonl": logs.iter_native_rows,
    "routecli.csv": logs.iter_native_rows,
    "api.jsonl": logs.iter_api_rows,
    "batch.jsonl": logs.iter_batch_rows,
    "litellm.jsonl": logs.iter_litellm_rows,
    "otel.jsonl": logs.iter_otel_rows,
    "langfuse.jsonl": logs.iter_langfuse_rows,
    "openrouter.csv": logs.iter_openrouter_rows,
    "openai-usage.csv": logs.iter_openai_usage_rows,
    "anthropic-usage.csv": platform_logs.iter_anthropic_usage_rows,
    "anthropic-cost.csv": platform_logs.iter_anthropic_cost_rows,
    "anthropic-usage-api.jsonl": platform_logs.iter_anthropic_usage_api_rows,
    "cursor.csv": platform_logs.iter_cursor_rows,
    "bedrock.jsonl": platform_logs.iter_bedrock_rows,
    "langsmith.jsonl": platform_logs.iter_langsmith_rows,
    "helicone.jsonl": platform_logs.iter_helicone_rows,
    "portkey.jsonl": platform_logs.iter_portkey_rows,
    "cloudflare.jsonl": platform_logs.iter_cloudflare_rows,
    "claude-stream.jsonl": logs.iter_claude_stream_rows,
    "codex.jsonl": logs.iter_codex_rows,
    "open-multi-agent.jsonl": logs.iter_open_multi_agent_rows,
    "promptfoo.jsonl": logs.iter_promptfoo_rows,
    "llmrouterbench.json": logs.iter_llmrouterbench_rows,
    "routellm.csv": logs.iter_routellm_rows,
    **AGENT_LOGS,
}
# Exports of totals, which never reach `LOG_SIZE_BYTES`: the finest has one row per minute.
AGGREGATE_LOGS = (
    *("openai-usage.csv", "anthropic-usage.csv", "anthropic-cost.csv"),
    *("anthropic-usage-api.jsonl", "cursor.csv"),
)
LOGS_WITHOUT_TOKEN_COUNTS = ("routellm.csv", "anthropic-cost.csv")
_PARSE_JSON_SCRIPT = """
import sys, msgspec
with open(sys.argv[1], "rb") as file:
    for line in file:
        msgspec.json.decode(line)
"""
_PARSE_CSV_SCRIPT = """
import csv, sys
with open(sys.argv[1], newline="", encoding="utf-8") as file:
    for row in csv.reader(file):
        pass
"""
_PARSE_ZIP_SCRIPT = """
import sys, zipfile, msgspec
with zipfile.ZipFile(sys.argv[1]) as archive:
    for member in archive.infolist():
        msgspec.json.decode(archive.read(member))
"""
_PARSE_SQLITE_SCRIPT = """
import sys, sqlite3, msgspec
query = "SELECT data FROM message UNION ALL SELECT data FROM part"
for (data,) in sqlite3.connect(sys.argv[1]).execute(query):
    msgspec.json.decode(data)
"""
_PARSE_DIRECTORY_SCRIPT = """
import sys, pathlib, msgspec
for path in pathlib.Path(sys.argv[1]).iterdir():
    msgspec.json.decode(path.read_bytes())
"""
_PARSE_TRANSCRIPTS_SCRIPT = """
import sys, pathlib, msgspec
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    with path.open("rb") as file:
        for line in file:
            msgspec.json.decode(line)
"""


@dataclass(frozen=True)
class ReaderInput:
    """A synthetic log for one reader.

    Attributes:
        file_name: The name of the file or directory. Its stem names the format.
        write_log: Writes a log, given its path, the call count and the characters per request.
        call_count: The number of calls in the log.
        parse_script: The baseline program, which only parses the log named by its argument.
        has_fixed_tokens: Whether the log records `INPUT_TOKENS` for every call.
        has_scalable_text: Whether the log's text depends on the characters per request.
    """

    file_name: str
    write_log: Callable[[Path, int, int], None]
    call_count: int
    parse_script: str
    has_fixed_tokens: bool = True
    has_scalable_text: bool = True

    @property
    def format_name(self) -> str:
        stem = Path(self.file_name).stem
        return "otel" if stem == "claude-otel" else stem

    def generate_log(self, request_chars: int = REQUEST_CHARS) -> Path:
        name = f"readers/{self.call_count}-{request_chars}-{self.file_name}"
        return generate_input(
            name, lambda path: self.write_log(path, self.call_count, request_chars)
        )


def build_reader_input(file_name: str, iter_rows: RowGenerator) -> ReaderInput:
    """Describe a log of about `LOG_SIZE_BYTES`, in the format that `iter_rows` generates."""
    is_csv = file_name.endswith(".csv")
    rows = list(iter_rows(Call(1, REQUEST_CHARS)))
    call_bytes = len(msgspec.json.encode([list(row.values()) for row in rows] if is_csv else rows))
    call_count = MINUTES_PER_YEAR if file_name in AGGREGATE_LOGS else LOG_SIZE_BYTES // call_bytes
    return ReaderInput(
        file_name,
        lambda path, count, chars: write_log(path, iter_rows, count, chars),
        scale_size(call_count),
        _PARSE_CSV_SCRIPT if is_csv else _PARSE_JSON_SCRIPT,
        has_fixed_tokens=file_name not in LOGS_WITHOUT_TOKEN_COUNTS,
        has_scalable_text=rows != list(iter_rows(Call(1, REQUEST_CHARS // 10))),
    )


def write_transcripts(directory: Path, call_count: int, _request_chars: int) -> None:
    for session_index in range(call_count // transcript_logs.CALLS_PER_SESSION):
        transcript_logs.write_session(directory, session_index)


READER_INPUTS = {
    reader_input.file_name: reader_input
    for reader_input in (
        *map(build_reader_input, LOGS, LOGS.values(), strict=True),
        ReaderInput(
            "inspect-ai.eval", container_logs.write_archive, CONTAINER_CALL_COUNT, _PARSE_ZIP_SCRIPT
        ),
        ReaderInput(
            "opencode.db", container_logs.write_database, CONTAINER_CALL_COUNT, _PARSE_SQLITE_SCRIPT
        ),
        ReaderInput(
            "mini-swe-agent",
            container_logs.write_trajectories,
            CONTAINER_CALL_COUNT,
            _PARSE_DIRECTORY_SCRIPT,
        ),
        ReaderInput(
            "claude-code",
            write_transcripts,
            TRANSCRIPT_SESSION_COUNT * transcript_logs.CALLS_PER_SESSION,
            _PARSE_TRANSCRIPTS_SCRIPT,
            has_fixed_tokens=False,
            has_scalable_text=False,
        ),
    )
}


def check_input_tokens(measurement: Measurement, expected_tokens: int) -> None:
    input_tokens = measurement.parse_json()["policies"][0]["input_tokens"]
    check_agreement("input_tokens", input_tokens, expected_tokens)


def measure_size_mb(log: Path) -> float:
    paths = log.rglob("*") if log.is_dir() else [log]
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def delete_log(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def benchmark_reader(reader_input: ReaderInput, log: Path, repeats: int) -> None:
    """Compare `simulate` on `log` with the `parse_script` of `reader_input`."""
    parse_command = build_python_command("-c", reader_input.parse_script, log)
    # The warm-up run of `simulate` has already loaded `log` into the page cache.
    commands = (build_simulate_command(MODEL, log), replace(parse_command, has_warm_up=False))
    candidate, baseline = measure_alternately(*commands, repeats=repeats)
    call_count = reader_input.call_count
    if reader_input.has_fixed_tokens:
        check_input_tokens(candidate, call_count * INPUT_TOKENS)
    else:
        check_agreement("tasks", candidate.parse_json()["workload"]["tasks"], call_count)
    label = f"{reader_input.file_name}, {measure_size_mb(log):,.0f} MB, {call_count:,} calls"
    print_relative_time(label, candidate, "parsing only, on one core", baseline)


def select_reader_inputs(name: str) -> list[ReaderInput]:
    """Return the inputs whose format or file name is `name`, or exit if there is none."""
    selected = [
        item for item in READER_INPUTS.values() if name in (item.format_name, item.file_name)
    ]
    if not selected:
        sys.exit(f"Unknown reader {name!r}. Use a format or one of {', '.join(READER_INPUTS)}.")
    return selected


def main(names: Sequence[str] = ()) -> None:
    """Time the readers in `names` and keep their logs, or time one run of every reader."""
    if names:
        for reader_input in [*select_reader_inputs(name) for name in names]:
            benchmark_reader(reader_input, reader_input.generate_log(), DEFAULT_REPEATS)
        return
    # Generating each log one step ahead lets it reach `MIN_INPUT_AGE_S` without a sleep.
    reader_inputs = list(READER_INPUTS.values())
    for reader_input, next_input in zip_longest(reader_inputs, reader_inputs[1:]):
        log = reader_input.generate_log()
        if next_input:
            next_input.generate_log()
        benchmark_reader(reader_input, log, repeats=1)
        delete_log(log)  # Keeping every log would take about 15 GB.


if __name__ == "__main__":
    main(sys.argv[1:])
