"""Property tests that hold the policy `recorded` to the totals of a synthetic log."""

import json
import tempfile
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import routecli
from tests.builders import START_S, build_engine, build_policy, build_price_entry, limit_examples

CACHE_RATES = {"cache_read_usd_per_mtok": 0.5, "cache_write_usd_per_mtok": 12}
MODELS = {
    "large": build_price_entry(10, 50, provider="north", **CACHE_RATES),
    "medium": build_price_entry(
        3, 15, provider="north", cache_read_usd_per_mtok=0.3, params={"reasoning_effort": "low"}
    ),
    "small": build_price_entry(1, 5, provider="south", context_window=2000),
    "embedder": build_price_entry(0.1, 0, provider="south"),
}
CHAT_MODELS = ("large", "medium", "small")
ERRORS = (503, 429, 400, 401, "timeout", "context length exceeded")
EQUIVALENT_POLICIES = (
    "recorded",
    {"rules": [{"match": {"category": "absent"}, "route": "small"}]},
    {"rules": [{"match": {"category": "a"}, "route": "recorded"}]},
    {"split": [{"weight": 1, "route": "recorded"}, {"weight": 2, "route": "recorded"}]},
    {"cascade": ["recorded"]},
)
seeds = st.integers(0, 10**6)


def generate_call(rng, call_type, input_tokens, error_rate):
    model = rng.choice(CHAT_MODELS) if call_type == "chat" else "embedder"
    call = {"model": model, "latency_ms": rng.randint(10, 900)}
    if rng.random() < error_rate:
        call["error"] = rng.choice(ERRORS)
        if call["error"] != "timeout":
            return call
    call["input_tokens"] = input_tokens
    call["output_tokens"] = rng.randint(1, 500) if call_type == "chat" else 0
    for token_type in ("cache_read", "cache_write"):
        has_rate = f"{token_type}_usd_per_mtok" in MODELS[model]
        if has_rate and "error" not in call and rng.random() < 0.6:
            call[f"{token_type}_tokens"] = rng.randint(1, call["input_tokens"] // 2)
    return call


def generate_requests(rng):
    """Yield the task fields and the attempts of each request, in time order."""
    time_s = START_S
    for index in range(rng.randint(1, 60)):
        time_s += rng.choice([0, 1, 30, 400])
        call_type = rng.choice(["chat", "chat", "chat", "embedding"])
        input_tokens = rng.randint(2000, 9000)
        error_rates = [0.6] * rng.choice([0, 0, 1, 3]) + [0.2]
        attempts = [generate_call(rng, call_type, input_tokens, rate) for rate in error_rates]
        task = {
            "id": f"t{index}",
            "timestamp": time_s,
            "call_type": call_type,
            "category": rng.choice("ab"),
            "reasoning_effort": rng.choice([None, "low", "high"]),
            "conversation": rng.choice([None, "x", "y"]),
        }
        yield task, attempts


def build_log_rows(requests, rng):
    """Write each request as one row per attempt or as one nested row, and shuffle the rows."""
    rows = []
    for task, attempts in requests:
        if rng.random() < 0.5:
            earlier_attempts = [call | {"purpose": "attempt"} for call in attempts[:-1]]
            rows.append(task | attempts[-1] | {"outcomes": earlier_attempts})
        else:
            rows += [
                task | call | {"timestamp": task["timestamp"] + 2 * attempt_index}
                for attempt_index, call in enumerate(attempts)
            ]
    rng.shuffle(rows)
    return rows


def compute_cost_usd(call):
    token_counts = {
        name: call.get(f"{name}_tokens", 0)
        for name in ("input", "output", "cache_read", "cache_write")
    }
    token_counts["input"] -= token_counts["cache_read"] + token_counts["cache_write"]
    rates = MODELS[call["model"]]
    return sum(
        count * rates[f"{name}_usd_per_mtok"] / 1e6 for name, count in token_counts.items() if count
    )


@limit_examples(60)
@given(seeds, st.sampled_from(EQUIVALENT_POLICIES), st.sampled_from([1000, 1, 7]))
def test_ledger_of_recorded_has_every_logged_call(seed, raw_policy, window_size):
    rng = Random(seed)
    requests = list(generate_requests(rng))
    policy = build_policy(raw_policy)
    engine = build_engine(build_log_rows(requests, rng), policy, MODELS, window_size=window_size)
    ledger = engine.run_policy(policy)

    assert len(ledger.tasks) == len(requests)
    assert ledger.is_unchanged.all()
    calls_by_task = dict(iter(ledger.to_frame().groupby("task")))
    for task, attempts in requests:
        calls = calls_by_task[task["id"]]
        assert list(calls.model) == [call["model"] for call in attempts]
        assert list(calls.status != "ok") == ["error" in call for call in attempts]
        assert list(calls.cost_usd) == pytest.approx(list(map(compute_cost_usd, attempts)))
        assert list(calls.latency_ms) == [call["latency_ms"] for call in attempts]
        assert calls.is_final.sum() == calls.is_final.iloc[-1] == ("error" not in attempts[-1])


@limit_examples(30)
@given(seeds)
def test_simulate_recorded_reports_the_totals_of_the_log(seed):
    rng = Random(seed)
    requests = list(generate_requests(rng))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.jsonl")
        path.write_text("".join(json.dumps(row) + "\n" for row in build_log_rows(requests, rng)))
        report = routecli.simulate("recorded", path, models=MODELS).figures

    calls = [call for _, attempts in requests for call in attempts]
    latencies_ms = [sum(call["latency_ms"] for call in attempts) for _, attempts in requests]
    for run in (report.policies[0], report.recorded):
        assert run.cost_usd == pytest.approx(sum(map(compute_cost_usd, calls)))
        assert run.calls == len(calls)
        assert run.failed_tasks == sum("error" in attempts[-1] for _, attempts in requests)
        percentiles_ms = [run.latency_ms.p50, run.latency_ms.p95, run.latency_ms.p99]
        assert percentiles_ms == pytest.approx(np.percentile(latencies_ms, [50, 95, 99]))
