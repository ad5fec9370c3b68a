"""The first-run speed of `simulate` and `compare` on other inputs and against other programs."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from benchmarks.harness import (
    check_agreement,
    generate_input,
    generate_json_file,
    measure_python,
    measure_routecli,
    print_relative_time,
    print_speedup,
    scale_size,
)
from benchmarks.processes import Measurement, measure_alternately
from benchmarks.simulate import (
    JSON_OPTIONS,
    KEYWORD_PATTERN,
    MILLION,
    PEERS_SCRIPT,
    build_duckdb_command,
    build_simulate_command,
    get_policy_cost_usd,
    print_duckdb_row,
)
from benchmarks.traffic import (
    LARGE_MODEL,
    SMALL_MODEL,
    generate_keyword_policy,
    generate_many_keywords_policy,
    generate_prompt_log,
)

LITELLM_ROW_COUNT = min(20_000, scale_size(MILLION))


def measure_peer(*arguments: object, repeats: int) -> Measurement:
    return measure_python(PEERS_SCRIPT, *arguments, repeats=repeats)


def measure_simulate(policy: object, log: Path) -> Measurement:
    return measure_alternately(build_simulate_command(policy, log))[0]


def compare_with_duckdb(
    label: str, policy: Path, log: Path, pattern: str = KEYWORD_PATTERN
) -> None:
    """Compare `policy` with a DuckDB scan of `log` for the prompts that match `pattern`."""
    commands = (build_simulate_command(policy, log), build_duckdb_command(log, pattern))
    print_duckdb_row(label, *measure_alternately(*commands))


def compare_with_litellm(label: str, candidate: Measurement, log: Path) -> None:
    """Compare `candidate` with a litellm loop, extrapolated from the first rows of `log`."""
    arguments = (log, KEYWORD_PATTERN, LARGE_MODEL, SMALL_MODEL, LITELLM_ROW_COUNT)
    loop = measure_peer("price_with_litellm", *arguments, repeats=0)
    loop_result = loop.parse_json()

    def write_first_rows(path: Path) -> None:
        with log.open("rb") as file:
            path.write_bytes(b"".join(islice(file, LITELLM_ROW_COUNT)))

    head_log = generate_input("head.jsonl", write_first_rows)
    head_run = measure_routecli(
        "simulate", generate_keyword_policy(), head_log, *JSON_OPTIONS, repeats=0
    )
    check_agreement("cost_usd", get_policy_cost_usd(head_run), loop_result["cost_usd"])
    extrapolated_s = loop_result["loop_s"] * scale_size(MILLION) / LITELLM_ROW_COUNT
    baseline = replace(loop, wall_s=extrapolated_s)
    print_speedup(label, candidate, "a litellm loop, extrapolated", baseline)


def benchmark_keyword_rules() -> None:
    log = generate_prompt_log(MILLION)
    policy = generate_keyword_policy()
    label = "`simulate`, 1M prompts, keyword rules"
    cli_run = measure_simulate(policy, log)
    compare_with_litellm(label, cli_run, log)

    script = f"import routecli; routecli.simulate({str(policy)!r}, {str(log)!r}).summary"
    print_relative_time("The same from Python", measure_python("-c", script), "the CLI", cli_run)
    policies = [generate_keyword_policy(variant) for variant in range(10)]
    comparison = measure_routecli("compare", *policies, "-w", log, *JSON_OPTIONS)
    print_relative_time("`compare`, 10 policies", comparison, "1 policy", cli_run)


def benchmark_parquet() -> None:
    jsonl_log = generate_prompt_log(MILLION)
    parquet_log = generate_input(
        "prompts.parquet", lambda path: measure_routecli("import", jsonl_log, "-o", path, repeats=0)
    )
    label_rule = {"match": {"category": "chat"}, "route": SMALL_MODEL}
    policies = {
        "keyword": generate_keyword_policy(),
        "label": generate_json_file("labels", {"rules": [label_rule]}),
    }
    for rule_kind, policy in policies.items():
        parquet_run = measure_simulate(policy, parquet_log)
        jsonl_run = measure_simulate(policy, jsonl_log)
        check_agreement(
            "cost_usd", get_policy_cost_usd(parquet_run), get_policy_cost_usd(jsonl_run)
        )
        label = f"`simulate` from Parquet, {rule_kind} rules"
        print_speedup(label, parquet_run, "JSON Lines", jsonl_run)


def benchmark_prompt_types() -> None:
    logs = {
        "20,000 prompts of 30,000 characters": generate_prompt_log(20_000, prompt_chars=30_000),
        "500,000 Chinese prompts": generate_prompt_log(500_000, language="Chinese"),
    }
    for description, log in logs.items():
        compare_with_duckdb(f"`simulate`, {description}", generate_keyword_policy(), log)

    code_log = generate_prompt_log(MILLION, language="Python")
    for rule_count in (5, 200):
        policy, pattern = generate_many_keywords_policy(rule_count)
        label = f"`simulate`, 1M prompts of code, {rule_count} keyword rules"
        compare_with_duckdb(label, policy, code_log, pattern)


def benchmark_tokenization() -> None:
    log = generate_prompt_log(300_000, has_token_counts=False, language="Python")
    candidate = measure_simulate(LARGE_MODEL, log)
    baseline = measure_peer("count_with_tiktoken", log, repeats=1)
    output_tokens = candidate.parse_json()["recorded"]["output_tokens"]
    check_agreement("output_tokens", output_tokens, baseline.parse_json()["output_tokens"])
    print_speedup("300,000 tasks without token counts", candidate, "tiktoken on one core", baseline)


def main() -> None:
    benchmark_keyword_rules()
    benchmark_parquet()
    benchmark_prompt_types()
    benchmark_tokenization()


if __name__ == "__main__":
    main()
