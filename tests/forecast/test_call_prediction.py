"""A sample's failures, scores and logged costs, as forecast for the unsampled tasks."""

import numpy as np
import pytest

import routecli

TOKEN_COUNTS = {"input_tokens": 1000, "output_tokens": 100}
TASK_COUNT = 2000
FALLBACK_POLICY = {"model": "small", "fallback": ["large"]}
CASCADE_POLICY = {
    "cascade": [
        {"route": "small", "accept": {"by": "assumed", "accuracy": 1}},
        {"route": "large"},
    ]
}


@pytest.fixture
def simulate_with_sample(write_file, models):
    """Simulate a policy on a log of `large`, given the outcomes of `small` on its first tasks."""
    tasks = [
        {"id": number, "model": "large", **TOKEN_COUNTS, "score": 1} for number in range(TASK_COUNT)
    ]
    log_path = write_file("log.jsonl", tasks)

    def simulate_policy(policy, outcomes):
        rows = [
            {"id": number, "model": "small", **outcome} for number, outcome in enumerate(outcomes)
        ]
        outcomes_path = write_file("sample.jsonl", rows)
        result = routecli.simulate(policy, log_path, models=models, outcomes=outcomes_path)
        return result.figures.policies[0]

    return simulate_policy


def test_unsampled_calls_fail_at_sampled_rate(simulate_with_sample):
    outcomes = [
        {"error": 503} if number % 5 == 0 else {**TOKEN_COUNTS, "score": 1}
        for number in range(TASK_COUNT)
    ]
    without_fallback = simulate_with_sample("small", outcomes[:200])
    assert without_fallback.failed_tasks == pytest.approx(400, abs=60)
    assert without_fallback.quality == pytest.approx(1 - without_fallback.failed_tasks / TASK_COUNT)

    forecast = simulate_with_sample(FALLBACK_POLICY, outcomes[:200])
    true_cost_usd = simulate_with_sample(FALLBACK_POLICY, outcomes).cost_usd
    assert forecast.cost_interval_usd[0] <= true_cost_usd <= forecast.cost_interval_usd[1]
    assert forecast.cost_usd == pytest.approx(true_cost_usd, rel=0.15)


def test_logged_failures_are_not_extrapolated(write_file, models):
    tasks = [{"model": "large", **TOKEN_COUNTS}] * 60 + [{"model": "small", "error": 503}] * 40
    result = routecli.simulate("small", write_file("log.jsonl", tasks), models=models)
    assert result.figures.policies[0].failed_tasks == 40


def test_partial_score_is_not_imputed_as_bernoulli(simulate_with_sample):
    outcomes = [{**TOKEN_COUNTS, "score": 0.7 if number % 10 else 0.2} for number in range(200)]
    forecast = simulate_with_sample(CASCADE_POLICY, outcomes)
    assert forecast.models["large"].calls == pytest.approx(TASK_COUNT / 10, rel=0.3)


def test_cost_interval_includes_error_of_escalation_rate(simulate_with_sample):
    scores = np.random.default_rng(0).integers(0, 2, TASK_COUNT).tolist()
    outcomes = [{**TOKEN_COUNTS, "score": score} for score in scores]
    lower_usd, upper_usd = simulate_with_sample(CASCADE_POLICY, outcomes[:200]).cost_interval_usd
    true_cost_usd = simulate_with_sample(CASCADE_POLICY, outcomes).cost_usd
    assert lower_usd <= true_cost_usd <= upper_usd
    assert upper_usd - lower_usd > 0.15 * true_cost_usd


def test_logged_cost_overrides_carried_over_tokens(simulate_with_sample):
    run = simulate_with_sample("small", [{"cost_usd": 0.5}] * TASK_COUNT)
    assert run.cost_usd == pytest.approx(0.5 * TASK_COUNT)
    assert run.evidence.cost == "measured"
    assert run.carried_over_share == 0
