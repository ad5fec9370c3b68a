"""Tests of a cascade step's `accept`, in the replay and in the runtime router."""

import pytest

import routecli
from tests.builders import replay_to_ledger
from tests.conftest import MODELS


def build_cascade(accept):
    return {"cascade": [{"route": "small", "accept": accept}, "large"]}


@pytest.mark.parametrize(
    ("response", "is_accepted"),
    [
        ('{"city": "北京", "ids": [1, 2]}', True),
        (" [1, 2]\n", True),
        ("null", True),
        ('{"city": "Paris"', False),
        ("{'city': 'Paris'}", False),
        ('{"a": 1} and more', False),
        ('```json\n{"a": 1}\n```', False),
        ("NaN", False),
        pytest.param("[" * 100_000, False, id="deeply nested"),
    ],
)
def test_json_accepts_only_complete_json_response(response, is_accepted):
    policy = build_cascade({"json": True})
    expected_models = ["small"] if is_accepted else ["small", "large"]

    task = {"model": "small", "input_tokens": 10, "output_tokens": 10, "response": response}
    assert list(replay_to_ledger([task], policy, MODELS).to_frame().model) == expected_models

    decision = routecli.load_policy(policy, MODELS).route("hi", call=lambda _: response)
    assert [call.model for call in decision.calls] == expected_models


def test_json_without_stored_responses_is_an_error():
    task = {"model": "small", "input_tokens": 10, "output_tokens": 10}
    with pytest.raises(routecli.InputError, match=r"cascade step 1.*JSON.*1 task"):
        replay_to_ledger([task], build_cascade({"json": True}), MODELS)


@pytest.mark.parametrize(
    ("accept", "expected_pattern"),
    [
        ({}, "exactly one of regex, json and by"),
        ({"json": False}, "json"),
        ({"json": True, "regex": "a"}, "regex and json"),
        ({"json": True, "min_confidence": 0.5}, "'min_confidence'.*`json`"),
        ({"by": "assumed", "rate": 0.5, "accuracy": 0.9}, r"`rate` \(0.5\).*`accuracy` \(0.9\)"),
    ],
)
def test_invalid_accept_error_names_keys(accept, expected_pattern):
    with pytest.raises(routecli.InputError, match=expected_pattern):
        routecli.load_policy(build_cascade(accept), MODELS)
