"""Differential tests of rate limits against a definition that handles one call at a time."""

from collections import defaultdict
from fractions import Fraction
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builders import START_S, build_engine, build_policy, limit_examples
from tests.replay.reference_router import OK, TIMEOUT, CallRecord, ReferenceRouter
from tests.replay.test_routing_properties import (
    MODELS,
    generate_faults,
    generate_tasks,
    policies,
    seeds,
    sort_like_task_table,
)

DEFAULT_ALGORITHMS = dict.fromkeys(["azure", "google", "aws"], "fixed_window")
LIMIT_CHOICES = {
    "rpm": [1, 2, 3, 6, 12],
    "tpm": [3000, 6000, 20_000],
    "input_tpm": [1000, 5000, 12_000],
    "output_tpm": [200, 600],
}
WINDOW_SIZES = [1000, 1, 2, 3, 7]


def count_tokens(provider, limit_name, input_tokens, output_tokens):
    """Return the amount of `limit_name` that a call with no cache reads uses at `provider`."""
    tokens_by_provider = {"openai": max(input_tokens, output_tokens), "google": input_tokens}
    return {
        "rpm": 1,
        "tpm": tokens_by_provider.get(provider, input_tokens + output_tokens),
        "input_tpm": input_tokens,
        "output_tpm": output_tokens,
    }[limit_name]


def compute_available(algorithm, limit, history, now_s):
    """Return the quota left at `now_s`, from the `history` of (time, amount) pairs."""
    if algorithm == "fixed_window":
        return limit - sum(amount for time_s, amount in history if time_s // 60 == now_s // 60)
    level = Fraction(limit)
    previous_s = 0
    for time_s, amount in [*history, (now_s, 0)]:
        level = min(limit, level + Fraction(time_s - previous_s) * limit / 60) - amount
        previous_s = time_s
    return level


class LimitedReferenceRouter(ReferenceRouter):
    """The reference router, which checks a model's `limits` before each call."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.histories = defaultdict(list)

    def call_model(self, model, purpose):
        limits = dict(self.models[model].get("limits", {}))
        if not limits or self.is_breaker_open(model):
            return super().call_model(model, purpose)
        provider = self.models[model]["provider"]
        algorithm = limits.pop("algorithm", DEFAULT_ALGORITHMS.get(provider, "token_bucket"))
        now_s = self.task["timestamp"]
        outcome = self.get_outcome(model, purpose)
        amounts = {
            name: count_tokens(provider, name, outcome["input_tokens"], outcome["output_tokens"])
            for name in limits
        }
        exceeded = [
            name
            for name, limit in limits.items()
            if amounts[name]
            > compute_available(algorithm, limit, self.histories[model, name], now_s)
        ]
        if exceeded:
            if provider == "openai" and "rpm" not in exceeded:
                self.histories[model, "rpm"].append((now_s, 1))
            return self.reject_call(model, purpose)
        status = super().call_model(model, purpose)
        for name, amount in amounts.items():
            if name == "rpm" or status in (OK, TIMEOUT):
                self.histories[model, name].append((now_s, amount))
        return status

    def reject_call(self, model, purpose):
        self.trace.calls.append(CallRecord(model, purpose, "429", 0, 0))
        self.attempt_counts[model, purpose] += 1
        self.failed_models.add(model)
        self.update_breaker(model, "429")
        return "429"


def generate_limits(rng):
    names = rng.sample(list(LIMIT_CHOICES), rng.choice([1, 1, 2, 4]))
    algorithm = rng.choice([{}, {"algorithm": "token_bucket"}, {"algorithm": "fixed_window"}])
    return {name: rng.choice(LIMIT_CHOICES[name]) for name in names} | algorithm


def generate_models(rng):
    models = {name: dict(entry) for name, entry in MODELS.items()}
    for name in rng.sample(list(models), rng.randint(1, len(models))):
        models[name]["limits"] = generate_limits(rng)
        if rng.random() < 0.5:
            models[name]["provider"] = rng.choice(["anthropic", "openai", "azure", "google", "aws"])
    return models


def check_against_reference(raw_policy, models, tasks, faults=(), window_size=2**18):
    """Assert that the engine and the reference make the same calls, and return the ledger."""
    policy = build_policy(raw_policy)
    ledger = build_engine(tasks, policy, models, faults, window_size=window_size).run_policy(policy)
    tasks = sort_like_task_table(tasks, ledger.tasks)
    is_recorded = raw_policy.get("model") == "recorded" and not policy.spec.route.retry_limit
    router_type = ReferenceRouter if is_recorded else LimitedReferenceRouter
    reference = router_type(raw_policy, models, faults, tasks, ledger.tasks)
    traces = reference.route_tasks()

    calls = ledger.to_frame()
    call_keys = calls[["task", "model", "purpose", "status"]].itertuples(index=False, name=None)
    assert list(call_keys) == [
        (task["id"], call.model, call.purpose, call.status)
        for task, trace in zip(tasks, traces, strict=True)
        for call in trace.calls
    ]
    expected_calls = [call for trace in traces for call in trace.calls]
    assert list(calls.cost_usd) == pytest.approx([call.cost_usd for call in expected_calls])
    assert list(calls.latency_ms) == pytest.approx([call.latency_ms for call in expected_calls])
    assert ledger.task_wait_ms.tolist() == [trace.wait_ms for trace in traces]
    assert sorted(ledger.breaker_events) == sorted(reference.breaker_events)
    return ledger


def generate_plain_tasks(rng, task_count):
    time_s = START_S
    for index in range(task_count):
        time_s += rng.choice([0, 0.25, 1, 2, 9])
        yield {
            "id": f"t{index}",
            "timestamp": time_s,
            "model": "large",
            "input_tokens": rng.randint(1, 900),
            "output_tokens": rng.randint(1, 90),
            "latency_ms": 9,
            "outcomes": [],
        }


@limit_examples(80)
@given(policies, seeds, st.sampled_from(WINDOW_SIZES))
def test_engine_matches_reference_router(raw_policy, seed, window_size):
    rng = Random(seed)
    tasks = list(generate_tasks(rng))
    faults = list(generate_faults(rng))
    check_against_reference(raw_policy, generate_models(rng), tasks, faults, window_size)


@pytest.mark.parametrize("max_passes", [12, 2])
@pytest.mark.parametrize("breaker", [None, {"failures": 2, "cooldown_s": 5, "per": "model"}])
def test_saturated_mutual_fallbacks_match_reference_router(breaker, max_passes, monkeypatch):
    """With a `max_passes` of 2, the window must shrink."""
    monkeypatch.setattr("routecli.replay.windows._MAX_TREE_PASSES", max_passes)
    models = {
        "large": {**MODELS["large"], "limits": {"rpm": 10, "tpm": 5000}},
        "other": {**MODELS["other"], "limits": {"input_tpm": 4000, "algorithm": "fixed_window"}},
    }
    branches = [
        {"weight": 1, "route": {"model": primary, "fallback": [fallback], "max_retries": 2}}
        for primary, fallback in [("large", "other"), ("other", "large")]
    ]
    tasks = list(generate_plain_tasks(Random(0), 300))
    ledger = check_against_reference({"split": branches, "breaker": breaker}, models, tasks)
    assert all(usage.rejected_calls > 20 for usage in ledger.rate_limit_usage.values())
    assert bool(ledger.breaker_events) == bool(breaker)


@limit_examples(10)
@given(seeds, st.sampled_from(["token_bucket", "fixed_window"]), st.sampled_from(WINDOW_SIZES[:2]))
def test_traffic_multiple_is_the_threshold_of_rejection(seed, algorithm, window_size):
    """Dividing a limit by the multiple is equivalent to multiplying the traffic by it."""
    tasks = list(generate_plain_tasks(Random(seed), 50))
    policy = build_policy({"model": "large", "max_retries": 2})

    def measure_usage(tpm):
        models = {"large": {**MODELS["large"], "limits": {"tpm": tpm, "algorithm": algorithm}}}
        engine = build_engine(tasks, policy, models, window_size=window_size)
        return engine.run_policy(policy).rate_limit_usage["north", "large"]

    threshold_tpm = round(2000 / measure_usage(2000).traffic_multiple)
    assert measure_usage(threshold_tpm + 1).rejected_calls == 0
    assert measure_usage(threshold_tpm - 1).rejected_calls > 0


def test_adaptive_route_does_not_depend_on_window_size():
    """A rejection changes what the route learns, and so the first call of later tasks."""
    models = {
        "large": {**MODELS["large"], "limits": {"rpm": 10}, "assume": {"quality": 0.9}},
        "other": {**MODELS["other"], "limits": {"rpm": 8}, "assume": {"quality": 0.8}},
    }
    tasks = list(generate_plain_tasks(Random(0), 200))
    policy = build_policy({"adaptive": {"from": list(models)}})
    sequential, windowed = (
        build_engine(tasks, policy, models, window_size=size).run_policy(policy).to_frame()
        for size in (7, 1000)
    )
    columns = ["task", "model", "status"]
    assert windowed[columns].values.tolist() == sequential[columns].values.tolist()
    assert set(windowed.model[windowed.status == "429"]) == set(models)
