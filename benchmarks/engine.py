"""The overhead of faults, circuit breakers, the prompt cache and each route kind in a replay."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import (
    Measurement,
    generate_json_file,
    generate_jsonl_file,
    measure_routecli,
    print_relative_time,
    scale_size,
)
from benchmarks.logs import START_S

TASK_COUNT = scale_size(1_000_000)
CONVERSATION_COUNT = scale_size(100_000)
MAX_CONCURRENT_CONVERSATIONS = 500
AGENT_COUNT = 200
TASKS_PER_S = 10
SYSTEM_PROMPT_TOKENS = 2000
COMPACTION_THRESHOLD_TOKENS = 90_000
LARGE_MODEL = "claude-opus-5-6"
MEDIUM_MODEL = "claude-sonnet-5-6"
SMALL_MODEL = "claude-haiku-5-5"
FALLBACK_MODELS = ["gpt-6.2-sol", "gpt-6-luna"]


def build_tiered_policy(hard_route: object, default_route: object) -> dict[str, Any]:
    return {
        "rules": [
            {"match": {"category": "hard"}, "route": hard_route},
            {"match": {}, "route": default_route},
        ]
    }


TIERED_POLICY = build_tiered_policy(LARGE_MODEL, SMALL_MODEL)
FAILOVER_POLICY = build_tiered_policy(
    {"model": LARGE_MODEL, "fallback": FALLBACK_MODELS},
    {"model": SMALL_MODEL, "fallback": FALLBACK_MODELS},
) | {"breaker": {"failures": 3, "cooldown_s": 60}}
DISCOUNTED_MODELS = {
    f"model-{index}": {"like": MEDIUM_MODEL, "discount": index / 100} for index in range(50)
}
POLICIES_BY_LABEL = {
    "`split`": {"split": {LARGE_MODEL: 1, SMALL_MODEL: 1}},
    "`choose`": {
        "choose": {
            "from": [LARGE_MODEL, MEDIUM_MODEL, FALLBACK_MODELS[0], SMALL_MODEL],
            "prefer": "cheapest",
        }
    },
    "`classifier`": {
        "classifier": {
            "model": SMALL_MODEL,
            "labels": {"easy": SMALL_MODEL, "hard": LARGE_MODEL},
            "assume": {"field": "category", "accuracy": 0.9},
        }
    },
    "`cascade`": {
        "cascade": [
            {"route": SMALL_MODEL, "accept": {"by": "assumed", "rate": 0.7}},
            {"route": MEDIUM_MODEL, "accept": {"by": "assumed", "rate": 0.7}},
            LARGE_MODEL,
        ]
    },
    "`sticky`": {**TIERED_POLICY, "sticky": True},
    "200 rules": {
        "rules": [
            {
                "match": {"agent": f"agent-{index}"},
                "route": MEDIUM_MODEL if index % 2 else SMALL_MODEL,
            }
            for index in range(AGENT_COUNT)
        ]
    },
    "50 models": {"models": DISCOUNTED_MODELS, "split": dict.fromkeys(DISCOUNTED_MODELS, 1)},
}


def iter_task_rows(conversation_count: int, has_cache: bool) -> Iterator[dict[str, Any]]:
    """Yield the turns of `conversation_count` interleaved conversations with growing contexts."""
    rng = random.Random(0)
    context_tokens: dict[int, int] = {}
    concurrent_count = min(MAX_CONCURRENT_CONVERSATIONS, conversation_count)
    tasks_per_group = concurrent_count * (TASK_COUNT // conversation_count)
    for index in range(TASK_COUNT):
        conversation = index // tasks_per_group * concurrent_count + index % concurrent_count
        prefix_tokens = context_tokens.get(conversation, SYSTEM_PROMPT_TOKENS)
        if prefix_tokens > COMPACTION_THRESHOLD_TOKENS:
            prefix_tokens = SYSTEM_PROMPT_TOKENS
        new_tokens = rng.randrange(100, 2000)
        context_tokens[conversation] = prefix_tokens + new_tokens
        row = {
            "timestamp": START_S + index / TASKS_PER_S,
            "conversation": f"c{conversation}",
            "category": "hard" if rng.random() < 0.3 else "easy",
            "agent": f"agent-{rng.randrange(AGENT_COUNT)}",
            "model": LARGE_MODEL,
            "input_tokens": prefix_tokens + new_tokens,
            "output_tokens": rng.randrange(20, 800),
        }
        if has_cache:
            row |= {"cache_read_tokens": prefix_tokens, "cache_write_tokens": new_tokens}
        yield row


def generate_log(conversation_count: int = CONVERSATION_COUNT, has_cache: bool = False) -> Path:
    rows = iter_task_rows(conversation_count, has_cache)
    return generate_jsonl_file(f"turns-{conversation_count}-{has_cache}", rows)


def measure_simulate(label: str, policy: object, log: Path, faults: object = None) -> Measurement:
    """Measure `routecli simulate`. `label` names the cached files of `policy` and `faults`."""
    slug = "".join(filter(str.isalnum, label))
    options = ["--baseline", LARGE_MODEL, "--format", "json"]
    if faults:
        options += ["--faults", generate_json_file(f"faults-{slug}", {"faults": faults})]
    return measure_routecli("simulate", generate_json_file(f"engine-{slug}", policy), log, *options)


def benchmark_faults() -> None:
    start_s = START_S + TASK_COUNT / TASKS_PER_S / 3
    end_s = start_s + scale_size(3600)
    outage = {"provider": "anthropic", "from": start_s, "to": end_s, "error": 503}
    faults_by_label = {
        "a one-hour outage, 1% errors": [outage, {"error": 500, "rate": 0.01}],
        "10% errors throughout": [{"error": 500, "rate": 0.1}],
    }
    without_faults = measure_simulate("no faults", FAILOVER_POLICY, generate_log())
    for label, faults in faults_by_label.items():
        with_faults = measure_simulate(label, FAILOVER_POLICY, generate_log(), faults)
        assert with_faults.parse_json()["policies"][0]["breakers"], f"{label}: no breaker opened"
        print_relative_time(
            f"1M tasks, {label} and breakers", with_faults, "no faults", without_faults
        )


def benchmark_prompt_cache(without_cache: Measurement) -> None:
    with_cache = measure_simulate("tiers", TIERED_POLICY, generate_log(has_cache=True))
    lost_cache_usd = with_cache.parse_json()["policies"][0]["lost_cache_usd"]
    assert lost_cache_usd > 0, f"lost_cache_usd is {lost_cache_usd}: the cache was not simulated"
    print_relative_time(
        "1M tasks in 100,000 conversations, prompt cache", with_cache, "no cache", without_cache
    )
    one_conversation = measure_simulate("tiers", TIERED_POLICY, generate_log(1, has_cache=True))
    print_relative_time(
        "1M tasks in one conversation, prompt cache",
        one_conversation,
        "100,000 conversations",
        with_cache,
    )


def main() -> None:
    baseline = measure_simulate("tiers", TIERED_POLICY, generate_log())
    benchmark_faults()
    benchmark_prompt_cache(baseline)
    for label, policy in POLICIES_BY_LABEL.items():
        measurement = measure_simulate(label, policy, generate_log())
        print_relative_time(f"1M tasks, {label}", measurement, "two rules", baseline)


if __name__ == "__main__":
    main()
