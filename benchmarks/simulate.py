"""First and repeated runs of `simulate`, against toolkit-opt, DuckDB and `import pandas`."""

import shutil
import sys
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path

from benchmarks.harness import (
    REPOSITORY_ROOT,
    build_python_command,
    build_routecli_command,
    check_agreement,
    generate_json_file,
    print_relative_time,
    print_speedup,
    scale_size,
)
from benchmarks.processes import Command, Measurement, measure_alternately, warm_cache
from benchmarks.traffic import (
    KEYWORDS,
    LARGE_MODEL,
    NEW_KEYWORD,
    SMALL_MODEL,
    generate_extended_keyword_policy,
    generate_keyword_policy,
    generate_prompt_log,
    generate_token_count_log,
)

MILLION = 1_000_000
KEYWORD_PATTERN = "|".join(KEYWORDS)
JSON_OPTIONS = ("--format", "json")
PEERS_SCRIPT = Path(__file__).with_name("peers.py")
TOOLKIT_EXECUTABLE = Path(sys.executable).with_name("toolkit-opt")
TOOLKIT_COLUMN_OPTIONS = (
    *("--map", "timestamp=created_ts"),
    *("--map", "input_tokens=tokens_in"),
    *("--map", "output_tokens=tokens_out"),
)


def build_simulate_command(policy: object, *arguments: object) -> Command:
    return build_routecli_command("simulate", policy, *arguments, *JSON_OPTIONS)


def build_duckdb_command(log: Path, pattern: str = KEYWORD_PATTERN) -> Command:
    return build_python_command(PEERS_SCRIPT, "scan_with_duckdb", log, pattern)


def get_policy_cost_usd(measurement: Measurement) -> float:
    return measurement.parse_json()["policies"][0]["cost_usd"]


def print_duckdb_row(label: str, candidate: Measurement, scan: Measurement) -> None:
    """Check that `candidate` and the DuckDB `scan` matched the same tokens, and print both."""
    matched_tokens = candidate.parse_json()["policies"][0]["models"][LARGE_MODEL]["input_tokens"]
    check_agreement(
        "matched input_tokens", matched_tokens, scan.parse_json()["input_tokens"], tolerance=0
    )
    print_relative_time(label, candidate, "a DuckDB scan", scan)


def compare_with_toolkit(row_count: int, file_count: int) -> None:
    """Replay `row_count` rows in `file_count` files with routecli and with toolkit-opt."""
    rules = [
        {"match": {"metadata.tier": "premium"}, "route": LARGE_MODEL},
        {"match": {}, "route": SMALL_MODEL},
    ]
    policy = generate_json_file("tiers", {"rules": rules})
    toolkit_policy = generate_json_file(
        "toolkit-tiers", {"default_model": SMALL_MODEL, "tiers": {"premium": LARGE_MODEL}}
    )
    logs = [generate_token_count_log(row_count // file_count, index) for index in range(file_count)]
    first_command = build_simulate_command(policy, *logs, *TOOLKIT_COLUMN_OPTIONS)
    toolkit_arguments = (TOOLKIT_EXECUTABLE, "simulate", "--policy", toolkit_policy, "--input")
    toolkit_commands = [
        Command([*toolkit_arguments, log], has_warm_up=False, runs_once=row_count > MILLION)
        for log in logs
    ]
    with warm_cache(first_command) as repeated_command:
        first, repeated, *toolkit_runs = measure_alternately(
            first_command, repeated_command, *toolkit_commands
        )

    toolkit_cost_usd = sum(
        run.parse_json()["predicate"]["summary"]["total_cost_usd"] for run in toolkit_runs
    )
    baseline = replace(toolkit_runs[0], wall_s=sum(run.wall_s for run in toolkit_runs))
    label = f"`simulate`, {scale_size(row_count):,} rows of token counts"
    for run_label, candidate in (("first run", first), ("repeated", repeated)):
        check_agreement("cost_usd", get_policy_cost_usd(candidate), toolkit_cost_usd)
        print_speedup(f"{label}, {run_label}", candidate, "toolkit-opt", baseline)


def benchmark_keyword_rules() -> None:
    log = generate_prompt_log(MILLION)
    first_command = build_simulate_command(generate_keyword_policy(), log)
    new_rule_arguments = build_simulate_command(generate_extended_keyword_policy(), log).arguments
    with warm_cache(first_command) as repeated_command:
        first, scan, repeated, new_rule, new_rule_scan = measure_alternately(
            first_command,
            build_duckdb_command(log),
            repeated_command,
            replace(repeated_command, arguments=new_rule_arguments),
            build_duckdb_command(log, f"{KEYWORD_PATTERN}|{NEW_KEYWORD}"),
        )
    label = f"`simulate`, {scale_size(MILLION):,} prompts, keyword rules"
    print_duckdb_row(f"{label}, first run", first, scan)
    print_duckdb_row(f"{label}, repeated", repeated, scan)
    print_duckdb_row(f"{label}, with one new rule", new_rule, new_rule_scan)


def benchmark_grown_log() -> None:
    """Cache the first 99% of the prompt log, then append the rest and measure `simulate`."""
    complete_log = generate_prompt_log(MILLION)
    with (
        tempfile.TemporaryDirectory(dir=complete_log.parent) as directory,
        complete_log.open("rb") as source,
    ):
        log = Path(directory, "growing.jsonl")
        with log.open("wb") as file:
            file.writelines(islice(source, scale_size(MILLION) * 99 // 100))
        with warm_cache(build_simulate_command(generate_keyword_policy(), log)) as command:
            with log.open("ab") as file:
                shutil.copyfileobj(source, file)
            candidate, scan = measure_alternately(command, build_duckdb_command(log))
    label = f"`simulate`, {scale_size(MILLION):,} prompts, keyword rules, after 1% was appended"
    print_duckdb_row(label, candidate, scan)


def benchmark_bundled_dataset() -> None:
    log = REPOSITORY_ROOT / "datasets" / "agent-synthetic.jsonl.gz"
    policy = REPOSITORY_ROOT / "policies" / "keywords.yaml"
    first_command = build_routecli_command("simulate", policy, log)
    with warm_cache(first_command) as repeated_command:
        first, repeated, baseline = measure_alternately(
            first_command, repeated_command, build_python_command("-c", "import pandas"), repeats=7
        )
    for run_label, candidate in (("first run", first), ("repeated", repeated)):
        label = f"`simulate` on the bundled data, {run_label}"
        print_relative_time(label, candidate, "`import pandas`", baseline)


def main() -> None:
    benchmark_bundled_dataset()
    benchmark_keyword_rules()
    benchmark_grown_log()
    compare_with_toolkit(MILLION, file_count=1)
    compare_with_toolkit(10 * MILLION, file_count=2)  # toolkit-opt rejects a file above 1 GB.


if __name__ == "__main__":
    main()
