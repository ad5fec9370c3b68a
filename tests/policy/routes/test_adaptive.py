"""Tests of the `adaptive` route in a replay."""

from dataclasses import replace

import pytest

import routecli
from tests.conftest import MODELS
from tests.optimize import traffic

ADAPTIVE_POLICY = {"adaptive": {"from": ["small", "large"], "tolerance": 0.1}}


@pytest.fixture
def simulate_tasks(write_file):
    """Return a function that simulates a policy on tasks that arrive one second apart."""

    def simulate(tasks, policy=ADAPTIVE_POLICY, **options):
        records = [task | {"timestamp": 1.8e9 + index} for index, task in enumerate(tasks)]
        return routecli.simulate(policy, write_file("log.jsonl", records), models=MODELS, **options)

    return simulate


def test_learns_best_model_per_category(simulate_tasks):
    tasks = traffic.generate_category_tasks(1200)
    result = simulate_tasks(tasks)
    is_optimal = [
        (task["category"] == "proof") == (model == "large")
        for task, model in zip(tasks, result.ledger().model, strict=True)
    ]
    assert sum(is_optimal[-400:]) > 370
    (curve,) = result.figures.policies[0].learning
    assert curve.best_fixed == "large"
    assert curve.stretches[0].shortfall > curve.stretches[-1].shortfall
    assert curve.stretches[-1].shortfall < -0.03

    renderings = {name: result.render(name) for name in ("table", "html")}
    result.figures.policies[0].learning.clear()
    for name, with_curve in renderings.items():
        assert len(with_curve) > len(result.render(name))


def test_ignores_future_scores_and_scores_of_unselected_models(simulate_tasks):
    tasks = traffic.generate_category_tasks(300)
    original_models = list(simulate_tasks(tasks).ledger().model)
    for index, (task, selected_model) in enumerate(zip(tasks, original_models, strict=True)):
        for outcome in task["outcomes"]:
            if outcome["model"] != selected_model or index >= 200:
                outcome["score"] = 1 - outcome["score"]
    new_models = list(simulate_tasks(tasks).ledger().model)
    assert new_models[:201] == original_models[:201]
    assert new_models != original_models


def test_learns_from_actual_costs(simulate_tasks):
    """`small` is cheaper per token, but generates 100 times as many tokens."""
    tasks = traffic.generate_category_tasks(500)
    for task in tasks:
        task["outcomes"][0] |= {"score": 1, "output_tokens": 30_000}
        task["outcomes"][1] |= {"score": 1}
    last_models = simulate_tasks(tasks).ledger().model[-100:]
    assert (last_models == "large").sum() > 90


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_retries": 1}, {"fallback": "other", "breaker": {"cooldown_s": 9}}, {"sticky": True}],
)
def test_result_is_independent_of_window_size(settings, simulate_tasks, write_file):
    tasks = [
        task | {"conversation": f"c{index % 90}"}
        for index, task in enumerate(traffic.generate_category_tasks(200))
    ]
    faults = write_file("faults.yaml", {"faults": [{"model": "small", "error": 503, "rate": 0.4}]})
    context = simulate_tasks(tasks, ADAPTIVE_POLICY | settings, faults=faults).context

    def replay_calls(window_size):
        engine = replace(context.engine, window_size=window_size)
        calls = engine.run_policy(context.policies[0]).to_frame()
        return list(zip(calls.task, calls.model, strict=True))

    assert replay_calls(1000) == replay_calls(23)


def test_unknown_group_field_is_rejected():
    with pytest.raises(routecli.InputError, match=r"`by`.*'catgory'.*'category'"):
        routecli.load_policy({"adaptive": {"from": ["small"], "by": "catgory"}}, MODELS)
