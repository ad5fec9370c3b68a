import pytest

from tests.analysis.builders import build_task


def build_cascade(acceptance_rate):
    accept = {"by": "assumed", "rate": acceptance_rate}
    return {"cascade": [{"route": "middle", "accept": accept}, "large"]}


def test_cascade_at_break_even_rate_costs_as_much_as_baseline(simulate_policy):
    tasks = [build_task(number) for number in range(4000)]
    (break_even,) = simulate_policy(build_cascade(0.8), tasks).policies[0].break_even
    assert break_even.rate == pytest.approx(0.2, abs=0.03)
    assert break_even.break_even_rate == pytest.approx(0.75)

    (run,) = simulate_policy(build_cascade(1 - 0.75), tasks).policies
    assert run.saving == pytest.approx(0, abs=0.03)


def test_classifier_break_even_rate_includes_classification_cost(simulate_policy):
    labels = {"easy": "middle", "hard": "large"}
    policy = {"classifier": {"model": "small", "labels": labels, "assume": {"field": "category"}}}
    tasks = [build_task(1, category="easy"), build_task(2, category="hard")]
    (run,) = simulate_policy(policy, tasks).policies
    assert run.routing_cost_usd == run.models["small"].cost_usd > 0
    expected_rate = (0.021 - run.routing_cost_usd) / 0.028
    assert run.break_even[0].break_even_rate == pytest.approx(expected_rate)
