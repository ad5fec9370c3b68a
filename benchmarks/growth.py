"""The CPU time and memory of each command when one dimension of its input grows tenfold.

Times include start-up, so a ratio above 10 shows superlinear growth.
Arguments select the cases whose label contains one of them.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.engine import FALLBACK_MODELS, LARGE_MODEL, MEDIUM_MODEL, SMALL_MODEL, TASKS_PER_S
from benchmarks.harness import (
    WORK_DIRECTORY,
    generate_json_file,
    generate_jsonl_file,
    measure_routecli,
    scale_size,
)
from benchmarks.logs import START_S
from benchmarks.rate_limits import get_child_cpu_s

type JsonObject = dict[str, Any]
type Arguments = list[object]

SMALL_LOG_ROWS = 2000
SECONDS_PER_MONTH = 31 * 86_400
PRICES = {"input_usd_per_mtok": 1, "output_usd_per_mtok": 2}
CANDIDATE_MODELS = [SMALL_MODEL, MEDIUM_MODEL, *FALLBACK_MODELS]


@dataclass(frozen=True)
class Case:
    """An input dimension, its usual `size`, and the command line for a given size."""

    label: str
    size: int
    build_arguments: Callable[[int], Arguments]


def generate_log(name: str, row_count: int, build_fields: Callable[[int], JsonObject]) -> Path:
    """Return a log of `row_count` calls, each updated with `build_fields(row index)`."""
    rows = (
        {
            "id": f"t{index}",
            "timestamp": START_S + index / TASKS_PER_S,
            # Ten turns per conversation, interleaved with those of others.
            "conversation": f"c{index // 10 - 7 * (index % 10)}",
            "category": f"category-{index % 20}",
            "model": LARGE_MODEL,
            "input_tokens": 500 + index % 700,
            "output_tokens": 50 + index % 90,
            **build_fields(index),
        }
        for index in range(row_count)
    )
    return generate_jsonl_file(f"growth-{name}-{row_count}", rows)


def generate_plain_log(row_count: int = SMALL_LOG_ROWS) -> Path:
    return generate_log("plain", row_count, lambda index: {})


def generate_prompt_log() -> Path:
    return generate_log(
        "prompts", SMALL_LOG_ROWS, lambda index: {"prompt": f"Summarize ticket word{index}x. " * 10}
    )


def generate_config(name: str, size: int, content: object) -> Path:
    return generate_json_file(f"growth-{name}-{size}", content)


def generate_models(size: int) -> Path:
    return generate_config(
        "models", size, {"models": {f"m{index}": PRICES for index in range(size)}}
    )


def generate_rules(name: str, size: int, build_match: Callable[[int], JsonObject]) -> Path:
    rules = [{"match": build_match(index), "route": SMALL_MODEL} for index in range(size)]
    return generate_config(name, size, {"rules": [*rules, {"match": {}, "route": LARGE_MODEL}]})


def iter_key_cases() -> Iterator[Case]:
    def generate_nested_keys(size: int) -> Path:
        return generate_log("keys", size, lambda index: {"metadata": {f"key_{index}": index}})

    def generate_top_level_keys(size: int) -> Path:
        return generate_log("columns", size, lambda index: {f"key_{index}": index})

    output_path = WORK_DIRECTORY / "growth-output.parquet"
    commands: dict[str, Arguments] = {
        "import": ["import", "-o", output_path],
        "inspect": ["inspect"],
        "simulate --ledger": ["simulate", SMALL_MODEL, "--ledger", output_path],
    }
    for name, command in commands.items():
        yield build_case(f"Metadata keys, `{name}`", 20_000, command, generate_nested_keys)
    yield build_case(
        "Top-level keys, `import`", 20_000, commands["import"], generate_top_level_keys
    )


def iter_model_cases() -> Iterator[Case]:
    log = generate_plain_log()
    commands: dict[str, Arguments] = {
        "simulate": ["simulate", "m0", log],
        "explain": ["explain", "m0", "-w", log, "--task", "t1"],
        "export": ["export", "m0", "--to", "litellm"],
        "models": ["models"],
    }
    for name, command in commands.items():
        yield build_case(
            f"Entries in `--models`, `{name}`", 2000, [*command, "--models"], generate_models
        )
    yield Case(
        "Models in a log, `report`",
        100,
        lambda size: [
            "report",
            generate_log("models", 10 * size, lambda index: {"model": f"m{index % size}"}),
            *("--models", generate_models(size)),
        ],
    )


def iter_rule_cases() -> Iterator[Case]:
    def generate_label_rules(size: int) -> Path:
        return generate_rules("labels", size, lambda index: {"category": f"category-{index}"})

    def generate_size_rules(size: int) -> Path:
        return generate_rules("sizes", size, lambda index: {"input_tokens": {"lt": 500 + index}})

    def generate_keyword_rules(size: int) -> Path:
        return generate_rules("words", size, lambda index: {"contains": f"word{index}x"})

    def generate_keywords(size: int) -> Path:
        match = {"contains": [f"word{index}x" for index in range(size)]}
        return generate_config(
            "keywords", size, {"rules": [{"match": match, "route": SMALL_MODEL}]}
        )

    log = generate_prompt_log()
    workload = ["-w", log]
    yield build_case("Rules on a label, `check`", 1000, ["check"], generate_label_rules, log)
    yield build_case("Rules on size, `check`", 1000, ["check"], generate_size_rules, log)
    yield build_case("Rules on keywords, `check`", 1000, ["check"], generate_keyword_rules, log)
    yield build_case("Rules, `simulate`", 1000, ["simulate"], generate_label_rules, log)
    yield build_case(
        "Rules, `explain`", 1000, ["explain", *workload, "--task", "t1"], generate_label_rules
    )
    yield build_case("Rules, `export`", 1000, ["export", "--to", "litellm"], generate_label_rules)
    yield build_case("Keywords in a rule, `simulate`", 2000, ["simulate"], generate_keywords, log)


def iter_replay_cases() -> Iterator[Case]:
    def build_simulation(
        name: str, size: int, policy: object, row_count: int, faults: object = None
    ) -> Arguments:
        arguments: Arguments = [
            "simulate",
            generate_config(name, size, policy),
            generate_plain_log(row_count),
        ]
        if faults:
            arguments += ["--faults", generate_config(f"{name}-faults", size, {"faults": faults})]
        return arguments

    errors = [{"error": 500, "rate": 0.3}]
    sticky_policy = {
        "choose": {"from": CANDIDATE_MODELS, "prefer": "cheapest"},
        "sticky": True,
        "breaker": {"failures": 2, "cooldown_s": 1},
    }
    yield Case(
        "Tasks, `sticky`, `choose` and flapping breakers",
        10_000,
        lambda size: build_simulation("sticky", size, sticky_policy, size, errors),
    )
    adaptive_policy = {
        "adaptive": {"from": CANDIDATE_MODELS[:2]},
        "fallback": FALLBACK_MODELS,
        "models": {model: {"limits": {"rpm": 20 * TASKS_PER_S}} for model in CANDIDATE_MODELS[:2]},
    }
    yield Case(
        "Tasks, `adaptive` with rate-limit rejections",
        20_000,
        lambda size: build_simulation("adaptive", size, adaptive_policy, size),
    )

    def build_fallbacks(size: int) -> Arguments:
        policy = {
            "model": LARGE_MODEL,
            "fallback": [CANDIDATE_MODELS[index % 4] for index in range(size)],
        }
        return build_simulation(
            "fallbacks", size, policy, SMALL_LOG_ROWS, [{"error": 500, "rate": 0.9}]
        )

    def build_cascade(size: int) -> Arguments:
        step = {"route": SMALL_MODEL, "accept": {"by": "assumed", "rate": 0.01}}
        return build_simulation(
            "cascade", size, {"cascade": [*[step] * size, LARGE_MODEL]}, SMALL_LOG_ROWS
        )

    def build_faults(size: int) -> Arguments:
        faults = [
            {"error": 503, "from": START_S + index, "to": START_S + index + 0.5}
            for index in range(size)
        ]
        policy = {"model": LARGE_MODEL, "fallback": FALLBACK_MODELS}
        return build_simulation("outages", size, policy, 10 * size, faults)

    def build_comparison(size: int) -> Arguments:
        policies = [
            generate_config(
                f"split-{index}", size, {"split": {SMALL_MODEL: index + 1, LARGE_MODEL: size}}
            )
            for index in range(size)
        ]
        return ["compare", *policies, "-w", generate_plain_log()]

    yield Case("Fallbacks, `simulate`", 10, build_fallbacks)
    yield Case("Cascade steps, `simulate`", 10, build_cascade)
    yield Case("Faults, `simulate`", 1000, build_faults)
    yield Case("Policies, `compare`", 20, build_comparison)


def iter_log_cases() -> Iterator[Case]:
    def generate_conversations(size: int) -> Path:
        return generate_log("conversations", size, lambda index: {"conversation": f"c{index}"})

    def generate_months(size: int) -> Path:
        return generate_log(
            "months", 100 * size, lambda index: {"timestamp": 1e9 + index * SECONDS_PER_MONTH / 100}
        )

    def generate_chain(size: int) -> Path:
        return generate_log(
            "chain", size, lambda index: {"depends_on": [f"t{index - 1}"] if index else []}
        )

    simulate: Arguments = ["simulate", SMALL_MODEL]
    by_conversation = ["--by", "conversation"]
    yield build_case("Conversations, `recommend`", 20_000, ["recommend"], generate_conversations)
    yield build_case(
        "`--by` values, `simulate`", 5000, [*simulate, *by_conversation], generate_conversations
    )
    yield build_case(
        "`--by` values, `report`", 5000, ["report", *by_conversation], generate_conversations
    )
    yield build_case("Months, `report`", 24, ["report", "--by", "day"], generate_months)
    yield build_case("Tasks in a dependency chain, `simulate`", 10_000, simulate, generate_chain)


def build_case(
    label: str,
    size: int,
    command: Arguments,
    generate_file: Callable[[int], Path],
    *final_arguments: object,
) -> Case:
    """Build a case that runs `command` on the file `generate_file(size)` and `final_arguments`."""
    return Case(label, size, lambda size: [*command, generate_file(size), *final_arguments])


def measure_cpu_s(arguments: Arguments) -> tuple[float, float]:
    """Return the CPU time and the peak memory in MB of one run of `arguments`."""
    start_s = get_child_cpu_s()
    measurement = measure_routecli(*arguments, repeats=0)
    return get_child_cpu_s() - start_s, measurement.peak_mb or 0.0


def iter_cases() -> Iterator[Case]:
    yield from iter_key_cases()
    yield from iter_model_cases()
    yield from iter_rule_cases()
    yield from iter_replay_cases()
    yield from iter_log_cases()


def main(label_filters: Sequence[str] = ()) -> None:
    for case in iter_cases():
        if label_filters and not any(text in case.label for text in label_filters):
            continue
        size = scale_size(case.size)
        small_s, _ = measure_cpu_s(case.build_arguments(size))
        large_s, peak_mb = measure_cpu_s(case.build_arguments(10 * size))
        print(
            f"| {case.label} | {size:,}: {small_s:.1f} s of CPU "
            f"| {10 * size:,}: {large_s:.1f} s, {peak_mb:,.0f} MB "
            f"| {large_s / small_s:.1f} times the time |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
