"""Tests of `recorded`, attempts, client errors, non-chat calls and rules that read text."""

import numpy as np
import pytest

import routecli
from routecli import InputError
from routecli.policy.text_requirements import iter_missing_text_warnings
from routecli.replay.baseline import choose_baseline
from tests.builders import build_engine, build_policy, build_price_entry, replay_to_ledger

# With TOKENS, a call costs $0.015 on large and $0.0015 on small.
MODELS = {
    "large": build_price_entry(10, 50, provider="north"),
    "small": build_price_entry(1, 5, provider="south", assume={"quality": 0.5}),
    "painter": build_price_entry(900, 900, provider="north"),
    "embedder": build_price_entry(0.1, 0, provider="north"),
    "tiny-embedder": build_price_entry(0.01, 0, provider="south", context_window=100),
}
TOKENS = {"input_tokens": 1000, "output_tokens": 100}
CHAT_TASK = {"id": "chat", "timestamp": 1_796_000_002, "model": "large", "score": 1, **TOKENS}
EMBEDDING_TASK = {
    "id": "embedding",
    "timestamp": 1_796_000_000,
    "model": "embedder",
    "call_type": "embedding",
    "input_tokens": 1000,
}
IMAGE_TASK = {
    "id": "image",
    "timestamp": 1_796_000_001,
    "model": "painter",
    "call_type": "image",
    **TOKENS,
}
MIXED_TASKS = [EMBEDDING_TASK, IMAGE_TASK, CHAT_TASK]
EMBEDDING_RULE = {"match": {"call_type": "embedding"}, "route": "tiny-embedder"}
DEFAULT_RULE = {"match": {}, "route": "small"}
ESCALATED_TASK = CHAT_TASK | {
    "latency_ms": 700,
    "outcomes": [{"purpose": "attempt", "model": "small", "latency_ms": 200, **TOKENS}],
}


def replay_to_frame(tasks, raw_policy, faults=()):
    return replay_to_ledger(tasks, raw_policy, MODELS, faults).to_frame()


def test_retry_of_recorded_replays_earlier_attempts_once():
    raw_policy = {"model": "recorded", "max_retries": 1}
    calls = replay_to_frame([ESCALATED_TASK], raw_policy, [{"model": "large", "error": 503}])
    assert list(calls.model) == ["small", "large", "large"]
    assert list(calls.cost_usd) == pytest.approx([0.0015, 0, 0])


def test_named_model_makes_one_call_and_leaves_its_recorded_answer_unchanged():
    ledger = replay_to_ledger([ESCALATED_TASK], "large", MODELS)
    assert list(ledger.calls.cost_usd) == pytest.approx([0.015])
    assert list(ledger.is_unchanged) == [True]


def test_answer_of_an_earlier_attempt_is_a_change():
    assert list(replay_to_ledger([ESCALATED_TASK], "small", MODELS).is_unchanged) == [False]


def test_fallback_to_recorded_is_unchanged():
    raw_policy = {"model": "small", "fallback": "recorded"}
    faults = [{"model": "small", "error": 503}]
    assert list(replay_to_ledger([CHAT_TASK], raw_policy, MODELS, faults).is_unchanged) == [True]


def test_injected_failure_of_recorded_is_a_change():
    ledger = replay_to_ledger([CHAT_TASK], "recorded", MODELS, [{"error": 503}])
    assert list(ledger.is_unchanged) == [False]


@pytest.mark.parametrize(
    ("attempt", "expected_usd"),
    [
        ({"error": 503}, 0),
        ({"error": "timeout"}, 0),
        ({"error": "timeout", "input_tokens": 1000}, 0.001),
        ({"error": 503, "cost_usd": 0.25}, 0.25),
        ({"cost_usd": 0.25}, 0.25),
        ({"latency_ms": 5}, np.nan),
    ],
)
def test_cost_of_earlier_attempt(attempt, expected_usd):
    task = CHAT_TASK | {"outcomes": [{"purpose": "attempt", "model": "small", **attempt}]}
    calls = replay_to_frame([task], "recorded")
    assert list(calls.cost_usd) == pytest.approx([expected_usd, 0.015], nan_ok=True)


def test_recorded_requires_a_workload_with_models():
    with pytest.raises(InputError, match="no task has a `model`"):
        replay_to_ledger([{"id": "a", **TOKENS}], "recorded", MODELS)


@pytest.mark.parametrize(
    "raw_policy",
    [
        {"model": "recorded", "provider": "north"},
        {"model": "small", "baseline": "recorded"},
        {"model": "small", "models": {"recorded": build_price_entry(1, 1)}},
        {"choose": {"from": ["small", "recorded"]}},
        {"adaptive": {"from": ["small", "recorded"]}},
        {"classifier": {"model": "small", "fallback": "recorded", "labels": {"a": "small"}}},
        {"cascade": [{"route": "small", "accept": {"by": "judge", "model": "recorded"}}, "large"]},
    ],
)
def test_recorded_is_rejected_where_one_model_is_required(raw_policy):
    with pytest.raises(InputError, match="`recorded`"):
        routecli.load_policy(raw_policy, MODELS)


@pytest.mark.parametrize(
    ("error", "expected_call"),
    [
        (400, ("large", "400")),
        (401, ("large", "401")),
        (422, ("large", "422")),
        (408, ("small", "ok")),
        (409, ("small", "ok")),
        (429, ("small", "ok")),
        (500, ("small", "ok")),
        ("400 context length exceeded", ("small", "ok")),
    ],
)
def test_only_a_client_error_recurs_on_another_model(error, expected_call):
    raw_policy = {"model": "small", "fallback": "large", "fallback_on": "any"}
    calls = replay_to_frame([CHAT_TASK | {"error": error}], raw_policy)
    assert list(zip(calls.model, calls.status, strict=True)) == [expected_call]


@pytest.mark.parametrize(
    ("raw_policy", "expected_models"),
    [
        ("small", ["embedder", "painter", "small"]),
        ({"rules": [DEFAULT_RULE]}, ["embedder", "painter", "small"]),
        ({"cascade": ["small", "large"]}, ["embedder", "painter", "small"]),
        ({"rules": [DEFAULT_RULE, EMBEDDING_RULE]}, ["tiny-embedder", "painter", "small"]),
        (
            {"split": [{"weight": 1, "route": {"rules": [EMBEDDING_RULE]}}]},
            ["tiny-embedder", "painter", "large"],
        ),
        (
            {"rules": [{"match": {}, "route": {"rules": [EMBEDDING_RULE, DEFAULT_RULE]}}]},
            ["tiny-embedder", "painter", "small"],
        ),
        (
            {"rules": [{"match": {"not": {"call_type": "embedding"}}, "route": "small"}]},
            ["embedder", "painter", "small"],
        ),
        (
            {
                "rules": [
                    {"match": {"any": [{"call_type": "chat"}, {"tools": 0}]}, "route": "small"}
                ]
            },
            ["embedder", "painter", "small"],
        ),
    ],
)
def test_non_chat_call_moves_only_under_a_rule_on_its_type(raw_policy, expected_models):
    calls = replay_to_frame(MIXED_TASKS, raw_policy)
    assert list(calls.model) == expected_models
    assert list(calls.score.isna()) == [True, True, False]


def test_non_chat_call_does_not_use_the_fallback_of_chat_calls():
    raw_policy = {"rules": [EMBEDDING_RULE], "fallback": "small"}
    calls = replay_to_frame([EMBEDDING_TASK], raw_policy, [{"error": 503}])
    assert list(calls.model) == ["tiny-embedder"]


def test_non_chat_call_is_not_the_first_turn_of_a_sticky_conversation():
    tasks = [task | {"conversation": "c"} for task in MIXED_TASKS]
    calls = replay_to_frame(tasks, {"model": "small", "sticky": True})
    assert list(calls.model) == ["embedder", "painter", "small"]


@pytest.mark.parametrize(
    "raw_policy",
    [
        "text-embedding-3-small",
        {"rules": [{"match": {"call_type": "embedding"}, "route": "gpt-5-mini"}]},
    ],
)
def test_model_of_another_call_type_is_rejected(raw_policy):
    with pytest.raises(InputError, match="would receive"):
        replay_to_ledger(MIXED_TASKS, raw_policy, MODELS)


def test_baseline_is_the_most_expensive_chat_model():
    policy = build_policy({"rules": [{"match": {"call_type": "image"}, "route": "painter"}]})
    outcome_index = build_engine(MIXED_TASKS, policy, MODELS).outcome_index
    assert choose_baseline(None, [policy], outcome_index).model.name == "large"
    for name in ("recorded", "text-embedding-3-small"):
        with pytest.raises(InputError, match=name):
            choose_baseline(name, [policy], outcome_index)


@pytest.mark.parametrize("field", ["requested_model", "reasoning_effort"])
def test_rule_matches_request_field(field):
    tasks = [CHAT_TASK | {"id": "a", field: "low"}, CHAT_TASK | {"id": "b", field: "high"}]
    calls = replay_to_frame(tasks, {"rules": [{"match": {field: "low"}, "route": "small"}]})
    assert dict(zip(calls.task, calls.model, strict=True)) == {"a": "small", "b": "large"}


def test_unknown_call_type_is_rejected():
    with pytest.raises(InputError, match="must be one of chat"):
        routecli.load_policy({"rules": [{"match": {"call_type": "embed"}, "route": "small"}]})


@pytest.mark.parametrize(
    "match",
    [{"contains": "x"}, {"not": {"regex": "x"}}, {"any": [{"prompt": "x"}]}, {"prompt_chars": 3}],
)
def test_text_rule_requires_text(match):
    raw_policy = {"model": "small", "fallback": {"rules": [{"match": match, "route": "large"}]}}
    with pytest.raises(InputError, match="no task has prompt text"):
        replay_to_ledger([CHAT_TASK], raw_policy, MODELS)


def test_warning_gives_the_share_of_chat_tasks_without_text():
    policy = build_policy({"rules": [{"match": {"contains": "x"}, "route": "small"}]})
    tasks = [*MIXED_TASKS, *(CHAT_TASK | {"id": name, "prompt": name} for name in "xyz")]
    ledger = build_engine(tasks, policy, MODELS).run_policy(policy)
    (warning,) = iter_missing_text_warnings(policy, ledger.tasks)
    assert warning.values == {"policy": "policy", "task_count": 1, "share": 0.25}


def test_truncated_answer_is_marked():
    outcome = {"model": "small", "finish_reason": "length", **TOKENS}
    tasks = [CHAT_TASK | {"outcomes": [outcome]}]
    assert list(replay_to_ledger(tasks, "small", MODELS).calls.is_truncated) == [True]
    assert list(replay_to_ledger(tasks, "large", MODELS).calls.is_truncated) == [False]


def test_runtime_router_resolves_recorded_to_the_requested_model():
    router = routecli.load_policy({"model": "small", "fallback": "recorded"}, MODELS)
    assert router.route("hi", model="large").fallbacks == ["large"]
    assert router.route("hi", requested_model="large").fallbacks == ["large"]
    decision = router.route("hi", model="text-embedding-3-small")
    assert (decision.model, decision.fallbacks) == ("text-embedding-3-small", [])
    with pytest.raises(InputError, match="Pass `model`"):
        router.route("hi")


def test_export_omits_a_final_recorded_rule_and_rejects_any_other():
    rule = {"match": {"phase": "worker"}, "route": "gpt-5-mini"}
    recorded_rule = {"match": {"role": "legal"}, "route": "recorded"}
    config = routecli.export({"rules": [rule, recorded_rule]}, "open-multi-agent").config
    assert [gateway_rule["match"] for gateway_rule in config["rules"]] == [{"phase": "worker"}]
    with pytest.raises(InputError, match="recorded: open-multi-agent keeps"):
        routecli.export({"rules": [recorded_rule, rule]}, "open-multi-agent")
    with pytest.raises(InputError, match="recorded: a LiteLLM model group"):
        routecli.export({"model": "gpt-5-mini", "fallback": "recorded"}, "litellm")
