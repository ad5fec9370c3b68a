"""Tests of the router that `load_policy` returns."""

from types import SimpleNamespace

import pytest

import routecli
from routecli import InputError, NoModelError, Reply
from tests.conftest import MODELS
from tests.optimize import traffic


class ApiError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


class FakeCaller:
    """Returns or raises the result configured for each model, and records the calls."""

    def __init__(self, **results_by_model):
        self.results_by_model = results_by_model
        self.calls = []

    def __call__(self, call):
        self.calls.append(call)
        result = self.results_by_model[call.model]
        if isinstance(result, Exception):
            raise result
        return result


@pytest.fixture
def clock(monkeypatch):
    """Replace the circuit breakers' clock. Tests advance it by setting `now_s`."""
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr("routecli.runtime.router_state.monotonic", lambda: clock.now_s)
    return clock


def build_router(policy, **fields_by_model):
    """Load `policy` with the shared test models, updated with `fields_by_model`."""
    models = {name: entry | fields_by_model.get(name, {}) for name, entry in MODELS.items()}
    return routecli.load_policy(policy, models)


def test_rules_and_split_match_replay(write_file):
    policy = {
        "rules": [
            {"match": {"metadata.team": "legal"}, "route": "large"},
            {"match": {"contains": "翻译", "tools": {"lt": 2}}, "route": "other"},
            {"match": {"input_tokens": {"gt": 100}}, "route": "middle"},
            {"match": {"category": "chat"}, "route": {"split": {"small": 1, "other": 1}}},
        ]
    }
    requests = [
        {"prompt": "hi", "metadata": {"team": "legal"}},
        {"messages": [{"role": "user", "content": "请翻译"}], "tools": [{"name": "a"}]},
        {"prompt": "word " * 200},
        {"prompt": "no rule", "model": "middle"},
        *({"prompt": "hi", "category": "Chat", "conversation": f"c{index}"} for index in range(12)),
    ]
    requests = [request | {"id": f"t{index}"} for index, request in enumerate(requests)]
    log_path = write_file("log.jsonl", [request | {"output_tokens": 1} for request in requests])
    ledger = routecli.simulate(policy, log_path, models=MODELS).ledger()
    router = build_router(policy)
    decisions = [router.route(**request) for request in requests]
    assert [decision.model for decision in decisions] == list(ledger.model)
    assert [decision.reason for decision in decisions] == list(ledger.reason)


def test_decision_without_caller_lists_fallbacks():
    router = build_router({"model": "small", "fallback": ["other", "large"]})
    decision = router.route("hi")
    assert decision.model == "small"
    assert decision.provider == "bolt"
    assert decision.fallbacks == ["other", "large"]
    assert router.route("hi", input_tokens=200_000).model == "other"


def test_retryable_error_uses_fallback():
    router = build_router({"model": "large", "fallback": "other"})
    decision = router.route("hi", call=FakeCaller(large=ApiError(503), other="hello"))
    assert decision.model == "other"
    assert decision.response == "hello"


def test_non_retryable_error_is_raised():
    router = build_router({"model": "large", "fallback": "other"})
    caller = FakeCaller(large=ApiError(401), other="hello")
    with pytest.raises(ApiError):
        router.route("hi", call=caller)
    assert len(caller.calls) == 1


def test_breaker_opens_and_closes_after_successful_probe(clock):
    router = build_router({"model": "large", "breaker": {"failures": 2, "cooldown_s": 60}})
    for _ in range(2):
        router.feedback(router.route("hi"), error=ApiError(429))
    with pytest.raises(NoModelError, match="breaker open"):
        router.route("hi")
    clock.now_s = 61
    assert router.route("hi", call=FakeCaller(large="recovered")).response == "recovered"
    assert router.route("hi").model == "large"


def test_classifier_and_judge_calls_include_instructions():
    accept = {"by": "judge", "model": "middle", "min_confidence": 0.7}
    cascade = {"cascade": [{"route": "other", "accept": accept}, "large"]}
    labels = {"easy": {"route": cascade}, "hard": "large"}
    router = build_router({"classifier": {"model": "small", "labels": labels}})
    caller = FakeCaller(small="easy", other="5", middle="20", large=Reply("4"))
    assert router.route("2 + 2?", call=caller).response == "4"
    assert [call.purpose for call in caller.calls] == ["classify", "answer", "verify", "answer"]
    assert "- easy\n- hard" in caller.calls[0].messages[0]["content"]
    assert caller.calls[2].messages[1]["content"] == "Request:\n2 + 2?\n\nAnswer:\n5"
    with pytest.raises(InputError, match="call="):
        router.route("2 + 2?")


def test_sticky_conversation_keeps_model_and_fallback():
    rules = [{"match": {"contains": "prove"}, "route": "large"}, {"match": {}, "route": "small"}]
    router = build_router({"rules": rules, "sticky": True, "fallback": "other"})
    router.route("prove it", conversation="a")
    second_turn = router.route("thanks", conversation="a")
    assert second_turn.model == "large"
    assert second_turn.fallbacks == ["other"]
    assert router.route("thanks", conversation="b").model == "small"


def test_adaptive_learns_from_feedback_after_history_is_truncated(monkeypatch):
    monkeypatch.setattr("routecli.runtime.router_state._MAX_HISTORY_ROWS", 160)
    router = build_router({"adaptive": {"from": ["small", "large"], "tolerance": 0.3}})
    is_optimal = []
    for task in traffic.generate_category_tasks(220):
        decision = router.route(id=task["id"], category=task["category"], input_tokens=1000)
        scores = {outcome["model"]: outcome["score"] for outcome in task["outcomes"]}
        router.feedback(decision, score=scores[decision.model])
        is_optimal.append((decision.model == "large") == (task["category"] == "proof"))
    assert sum(is_optimal[-60:]) >= 52


# For 1,000 input and 500 output tokens, large costs $0.06, middle $0.015 and small $0.003.
@pytest.mark.parametrize(
    ("settings", "input_tokens", "expected_order"),
    [
        ({}, 1000, ["large", "middle", "small"]),
        ({"prefer": "cheapest"}, 1000, ["small", "middle", "large"]),
        ({"prefer": "cheapest"}, 200_000, ["middle", "large"]),
        ({"prefer": "fastest"}, 1000, ["middle", "small", "large"]),
        ({"max_cost_usd": 0.02}, 1000, ["middle", "small", "large"]),
        ({"max_cost_usd": 0}, 1000, ["large", "middle", "small"]),
        ({"max_latency_ms": 300}, 1000, ["middle", "large", "small"]),
        ({"needs": "Code"}, 1000, ["small", "large", "middle"]),
    ],
    ids=str,
)
def test_choose_orders_models(settings, input_tokens, expected_order):
    router = build_router(
        {"choose": {"from": ["large", "middle", "small"], **settings}},
        large={"assume": {"latency_ms": 900}},
        middle={"assume": {"latency_ms": 200}},
        small={"assume": {"latency_ms": 500}, "strengths": ["code"]},
    )
    decision = router.route("hi", input_tokens=input_tokens)
    assert [decision.model, *decision.fallbacks] == expected_order


def test_choose_skips_failed_model_and_open_breaker(clock):
    choose = {"from": ["large", "small", "other"], "prefer": "cheapest"}
    router = build_router({"choose": choose, "breaker": {"failures": 1}})
    caller = FakeCaller(small=ApiError(503), other="hello")
    for _ in range(2):
        assert router.route("hi", call=caller).model == "other"
    assert [call.model for call in caller.calls] == ["small", "other", "other"]


def test_choose_by_latency_requires_assumed_latency():
    router = build_router({"choose": {"from": ["large", "small"], "prefer": "fastest"}})
    with pytest.raises(InputError, match=r"prefer: fastest.*'large'.*latency_ms"):
        router.route("hi")


@pytest.mark.parametrize("keyword", ["catagory", "output_tokens", "score", "max_retries"])
@pytest.mark.parametrize("value", ["x", None])
def test_route_rejects_unknown_keyword(keyword, value):
    with pytest.raises(TypeError, match=f"'{keyword}'"):
        build_router("large").route("hi", **{keyword: value})


def test_unknown_keyword_error_suggests_task_field():
    with pytest.raises(TypeError, match=r"'catagory'.*'category'"):
        build_router("large").route("hi", catagory="x")


def test_feedback_rejects_unknown_keyword_and_invalid_score():
    router = build_router("large")
    decision = router.route("hi")
    with pytest.raises(TypeError, match="'scroe'"):
        router.feedback(decision, scroe=1)
    with pytest.raises(InputError, match="score is 2"):
        router.feedback(decision, score=2)


def test_unmatched_request_without_default_model_is_an_error():
    router = build_router({"rules": [{"match": {"tools": 1}, "route": "large"}]})
    with pytest.raises(InputError, match=r"`model`.*`baseline`"):
        router.route("hi")


def test_unknown_model_is_rejected_on_load():
    with pytest.raises(InputError, match="'lagre'"):
        build_router("lagre")


def test_assumed_acceptance_test_is_rejected_on_load():
    first_step = {"route": "small", "accept": {"by": "assumed", "rate": 1}}
    with pytest.raises(InputError, match="by: assumed"):
        build_router({"cascade": [first_step, "large"]})


def test_model_has_separate_breaker_at_each_provider(clock):
    fallback = {"model": "large", "provider": "east"}
    breaker = {"failures": 1, "per": "model"}
    router = build_router({"model": "large", "fallback": fallback, "breaker": breaker})
    router.feedback(router.route("hi"), error=503)
    second_decision = router.route("hi")
    assert second_decision.provider == "east"
    router.feedback(second_decision, error=503)
    with pytest.raises(NoModelError):
        router.route("hi")


def test_context_window_check_applies_input_token_ratio():
    policy = {"model": "small", "fallback": "other"}
    router = build_router(policy, small={"assume": {"input_token_ratio": 1.5}})
    assert router.route("hi", input_tokens=66_000).model == "small"
    assert router.route("hi", input_tokens=67_000).model == "other"


def test_context_window_check_of_classifier_counts_its_own_request():
    """A classifier receives only the last user message, not the whole conversation."""
    classifier = {"model": "small", "labels": {"easy": "other"}, "default": "large"}
    router = build_router({"classifier": classifier}, small={"context_window": 100})
    caller = FakeCaller(small="easy", other="hello", large="hello")
    assert router.route("hi", input_tokens=5000, call=caller).model == "other"
    assert router.route("word " * 200, call=caller).model == "large"


def test_inconclusive_probe_does_not_restart_cooldown(clock):
    router = build_router({"model": "small", "breaker": {"failures": 1, "cooldown_s": 60}})
    router.feedback(router.route("hi"), error=503)
    clock.now_s = 61
    with pytest.raises(NoModelError, match="context overflow"):
        router.route("hi", input_tokens=200_000)
    with pytest.raises(ApiError):
        router.route("hi", call=FakeCaller(small=ApiError(400)))
    assert router.route("hi", call=FakeCaller(small="recovered")).response == "recovered"


def test_probe_blocks_other_calls_until_feedback_or_cooldown(clock):
    breaker = {"failures": 1, "cooldown_s": 60}
    router = build_router({"model": "small", "fallback": "other", "breaker": breaker})
    router.feedback(router.route("hi"), error=503)
    clock.now_s = 61
    assert router.route("hi").model == "small"
    assert router.route("hi").model == "other"
    clock.now_s = 122
    probe = router.route("hi")
    assert probe.model == "small"
    router.feedback(probe)
    assert router.route("hi").model == "small"
