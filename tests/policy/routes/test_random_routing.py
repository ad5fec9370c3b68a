"""Tests of the distributions that `split`, `classifier` and `cascade` draw from."""

from dataclasses import replace

import pytest

from routecli.api.run_context import load_run_context
from routecli.base.errors import InputError
from tests.builders import build_price_entry, replay_to_ledger

MODELS = {name: build_price_entry(1, 1) for name in ("labeller", "a", "b", "c", "default")}
CALL = {"model": "default", "input_tokens": 10, "output_tokens": 10}


def build_classifier_policy(**settings):
    labels = {name: name for name in "abc"}
    return {"classifier": {"model": "labeller", "labels": labels, "default": "default", **settings}}


def assert_model_shares(tasks, policy, expected_shares):
    calls = replay_to_ledger(tasks, policy, MODELS).to_frame()
    shares = calls.model[calls.is_final].astype(str).value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx(expected_shares, abs=0.03)


def test_split_follows_weights_and_nested_split_is_independent():
    even_split = {"split": {"a": 1, "b": 1}}
    policy = {"split": [{"weight": "60%", "route": even_split}, {"weight": "40%", "route": "c"}]}
    assert_model_shares([CALL] * 3000, policy, {"a": 0.3, "b": 0.3, "c": 0.4})


def test_split_rejects_aggregate_row():
    task = {**CALL, "id": "daily-total", "requests": 50}
    with pytest.raises(InputError, match=r"split.*'daily-total'"):
        replay_to_ledger([task], {"split": {"a": 1, "b": 1}}, MODELS)


def test_classifier_follows_assumed_shares():
    policy = build_classifier_policy(assume={"shares": {"a": 0.75, "c": 0.25}})
    assert_model_shares([CALL] * 3000, policy, {"a": 0.75, "c": 0.25})


def test_assumed_classifier_errors_are_uniform_over_other_labels():
    tasks = [{**CALL, "category": category} for category in ("B", "unlisted")] * 1500
    policy = build_classifier_policy(assume={"field": "category", "accuracy": 0.6})
    assert_model_shares(tasks, policy, {"a": 0.1, "b": 0.3, "c": 0.1, "default": 0.5})


@pytest.mark.parametrize(
    ("response", "expected_model"),
    [
        ("B.", "b"),
        ('{"label": "c"}', "c"),
        ("b or c", "default"),
        ("abc", "default"),
        ("标签：a", "a"),
    ],
)
def test_classifier_response_must_contain_exactly_one_label(response, expected_model):
    outcome = {**CALL, "model": "labeller", "purpose": "classify", "response": response}
    task = {**CALL, "outcomes": [outcome]}
    assert_model_shares([task], build_classifier_policy(), {expected_model: 1})


def test_classifier_without_labels_error_lists_alternatives():
    with pytest.raises(InputError, match=r"--live.*field.*shares"):
        replay_to_ledger([CALL], build_classifier_policy(), MODELS)


def test_assumed_acceptance_rates_are_independent_between_steps():
    steps = [{"route": model, "accept": {"by": "assumed", "rate": 0.5}} for model in "abc"]
    assert_model_shares([CALL] * 3000, {"cascade": steps}, {"a": 0.5, "b": 0.25, "c": 0.25})


def test_imputed_values_are_independent_of_window_size(repository):
    directory = repository / "policies"
    paths = [directory / f"{name}.yaml" for name in ("cascade", "classifier", "preferences")]
    workload_path = repository / "datasets" / "agent-synthetic.jsonl.gz"
    options = {"faults": directory / "faults" / "rate-limits.yaml"}
    context = load_run_context(paths, workload_path, options)
    small_window_engine = replace(context.engine, window_size=2999)
    for policy in context.policies:
        expected_calls = context.engine.run_policy(policy).to_frame()
        assert small_window_engine.run_policy(policy).to_frame().equals(expected_calls)
