"""Differential tests: the router reads requests, and decides, as `simulate` does on their log."""

import asyncio
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import routecli
from tests.builders import START_S, limit_examples
from tests.conftest import MODELS

TOKENIZER_MODELS = MODELS | {
    "middle": MODELS["middle"] | {"tokenizer": "cl100k"},
    "narrow": MODELS["middle"] | {"tokenizer": "anthropic", "context_window": 30},
}
WORDS = [
    "Bug",
    "代码",
    "ÉCOLE",
    "e\u0301cole",
    "\u212aey",
    "v2.json",
    "hello there, world " * 3,
    "ﷺ",
]
LABELS = ["code", " Code ", "2", 2, 2.0, "2.0", True, "é", "e\u0301", "", None]
CONDITIONS = [
    *({"contains": keywords} for keywords in ("bug", ["代码", "hello"], "école", "v2", "there")),
    *({"regex": pattern} for pattern in ("(?i)key", r"v\d\.json|代", r"^\w+$", "Bug")),
    *({"category": value} for value in ("code", 2, "é", True, ["2", "code"], {"gte": 1})),
    *({"tools": value} for value in (0, [1, 3], {"gte": 2}, {"gt": 0, "lt": 2})),
    *({"input_tokens": value} for value in ({"gt": 12}, {"lte": 30}, 1200)),
    *({"metadata.team": "code"}, {"metadata.org.tier": 2}, {"prompt": "bug"}, {"id": "t1"}),
    *({"prompt_chars": {"lt": 9}}, {"timestamp": {"gte": START_S + 3}}, {"model": "MIDDLE"}),
    *({"leaf": False}, {"role": "code"}, {"requested_model": "code"}),
]
ROUTES = [
    *("large", "small", "recorded", {"split": {"small": 1, "other": 1}}),
    {"model": "narrow", "fallback": "large"},
    {"choose": {"from": ["large", "small"], "prefer": "cheapest"}},
]

texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=3).map(" ".join)
contents = texts | texts.map(lambda text: [{"type": "text", "text": text}])
turns = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]), "content": contents})
message_lists = st.lists(turns, min_size=1, max_size=3)
labels = st.sampled_from(LABELS)
metadata = st.fixed_dictionaries({"Team": labels, "org": st.fixed_dictionaries({"tier": labels})})
requests = st.builds(
    dict.__or__,
    st.fixed_dictionaries({"prompt": texts | message_lists})
    | st.fixed_dictionaries({"messages": message_lists | message_lists.map(json.dumps)}),
    st.fixed_dictionaries(
        {"model": st.sampled_from(["middle", "large"])},
        optional={
            **dict.fromkeys(("category", "role", "requested_model"), labels),
            "conversation": st.sampled_from(["a", " a", 7]),
            "phase": st.just("coordinator"),
            "tools": st.sampled_from([2, "3", [], [{"name": "search"}], '[{"name": "a"}]']),
            "input_tokens": st.sampled_from([5, 29, "1,200"]),
            "leaf": st.sampled_from([True, False, "no", 1]),
            "metadata": metadata,
        },
    ),
)
conditions = st.sampled_from(CONDITIONS)
matches = st.one_of(
    conditions,
    st.builds(dict.__or__, conditions, conditions),
    st.fixed_dictionaries({"any": st.lists(conditions, min_size=1, max_size=3)}),
    st.fixed_dictionaries({"not": conditions}),
)
rules = st.fixed_dictionaries({"match": matches, "route": st.sampled_from(ROUTES)})
policies = st.fixed_dictionaries(
    {"rules": st.lists(rules, min_size=1, max_size=8), "sticky": st.booleans()}
)


def assert_router_matches_replay(policy, requests):
    """Check `route` and `route_async` against the ledger, and return the selected models."""
    requests = [
        {"id": f"t{index}", "timestamp": START_S + index, **request}
        for index, request in enumerate(requests)
    ]
    with tempfile.TemporaryDirectory() as directory:
        log_path = Path(directory, "log.jsonl")
        rows = (json.dumps(request | {"output_tokens": 1}) for request in requests)
        log_path.write_text("\n".join(rows))
        ledger = routecli.simulate(policy, log_path, models=TOKENIZER_MODELS).ledger()
    answers = ledger[ledger.is_final]
    expected = list(zip(answers.model, answers.reason, strict=True))

    router = routecli.load_policy(policy, TOKENIZER_MODELS)
    decisions = [router.route(**request) for request in requests]
    assert [(decision.model, decision.reason) for decision in decisions] == expected

    async def send_call(_):
        return "hello"

    async def route_requests(router):
        return [await router.route_async(call=send_call, **request) for request in requests]

    decisions = asyncio.run(route_requests(routecli.load_policy(policy, TOKENIZER_MODELS)))
    assert [(decision.model, decision.reason) for decision in decisions] == expected
    return list(answers.model)


@limit_examples(100)
@given(policies, st.lists(requests, min_size=4, max_size=12))
def test_router_matches_replay(policy, requests):
    assert_router_matches_replay(policy, requests)


@limit_examples(60)
@given(
    st.booleans(),
    st.lists(
        st.tuples(st.sampled_from(["a", "a/1", "b"]), st.booleans(), st.booleans(), st.booleans()),
        min_size=3,
        max_size=10,
    ),
)
def test_compaction_calls_match_replay(is_sticky, turns):
    rules = [{"match": {"contains": "bug"}, "route": "large"}, {"match": {}, "route": "small"}]
    requests = [
        {
            "conversation": conversation,
            # Whether a subagent has turns of its own must be known at its first compaction call.
            "agent": "compaction" if is_compaction or conversation == "a/1" else None,
            "prompt": "bug" if is_hard else "hi",
            "model": "other" if is_other_model else "large",
        }
        for conversation, is_compaction, is_hard, is_other_model in turns
    ]
    assert_router_matches_replay({"rules": rules, "sticky": is_sticky}, requests)


def test_context_window_check_converts_between_tokenizers():
    """29 cl100k tokens are 30.4 tokens of `narrow`, whose window is 30."""
    requests = [{"prompt": "hi", "model": "middle", "input_tokens": count} for count in (28, 29)]
    policy = {"model": "narrow", "fallback": "large"}
    assert assert_router_matches_replay(policy, requests) == ["narrow", "large"]


@pytest.mark.parametrize(
    ("field", "value"),
    [("input_tokens", -1), ("tools", "many"), ("timestamp", "soon"), ("messages", 3), ("leaf", 2)],
)
def test_invalid_field_is_rejected_even_if_no_route_reads_it(field, value):
    with pytest.raises(routecli.InputError, match=field):
        routecli.load_policy("large", MODELS).route("hi", **{field: value})


def test_request_far_below_context_window_is_not_tokenized(monkeypatch):
    monkeypatch.delattr("routecli.runtime.request_tokens.count_request_tokens")
    assert routecli.load_policy("small", MODELS).route("word " * 1000).model == "small"
