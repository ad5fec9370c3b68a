"""Differences from the recorded calls, and the intervals of small and unsampled branches."""

import numpy as np
import pytest

import routecli
from routecli.forecast.estimators import LogLinearEstimator, ProportionEstimator, TrainingSample
from routecli.forecast.ridge import Covariates
from routecli.workload.tables import CategoricalColumn

TOKEN_COUNTS = {"input_tokens": 1000, "output_tokens": 100}
MOVE_SEARCH_TEAM = {"rules": [{"match": {"metadata.team": "search"}, "route": "small"}]}
ACCEPT_IF_CONFIDENT = {"by": "recorded", "min_confidence": 0.5}
CASCADE = {"cascade": [{"route": "small", "accept": ACCEPT_IF_CONFIDENT}, "large"]}


def build_tasks(count, team="search", score=1, **outcome):
    """Build `count` tasks on `large`. If `outcome` has fields, `small` has an outcome with them."""
    task = {"model": "large", **TOKEN_COUNTS, "score": score, "metadata": {"team": team}}
    if outcome:
        outcome["score"] = outcome.pop("small_score")
        task["outcomes"] = [{"model": "small", **TOKEN_COUNTS, **outcome}]
    return [task] * count


def build_sample(values, task_count, tasks=None, numeric=(), workload_task_count=None):
    """Build an equally weighted sample with `values`, by default of the first tasks."""
    category = CategoricalColumn.create_null(task_count)
    return TrainingSample(
        tasks=np.arange(len(values)) if tasks is None else tasks,
        values=np.asarray(values, float),
        weight=np.ones(len(values)),
        covariates=Covariates(numeric, [category]),
        category=category,
        workload_task_count=workload_task_count,
    )


@pytest.fixture
def simulate_tasks(write_file, models):
    """Return the summary of `policy` on a log of `tasks`."""

    def simulate_policy(policy, tasks, **options):
        result = routecli.simulate(policy, write_file("log.jsonl", tasks), models=models, **options)
        return result.figures.policies[0]

    return simulate_policy


@pytest.mark.parametrize("unchanged_score", [None, 0, 1])
def test_delta_interval_depends_on_changed_tasks_only(simulate_tasks, unchanged_score):
    team_tasks = (build_tasks(9, small_score=1) + build_tasks(1, small_score=0)) * 10
    team_tasks += build_tasks(900)
    team_run = simulate_tasks(MOVE_SEARCH_TEAM, team_tasks)
    run = simulate_tasks(MOVE_SEARCH_TEAM, team_tasks + build_tasks(3000, "legal", unchanged_score))
    assert run.quality_delta_vs_recorded == pytest.approx(-0.1 / 4)
    expected_interval = np.divide(team_run.quality_delta_vs_recorded_interval, 4)
    assert run.quality_delta_vs_recorded_interval == pytest.approx(expected_interval)


def test_delta_is_exactly_zero_without_changed_tasks_or_scores(simulate_tasks):
    run = simulate_tasks(MOVE_SEARCH_TEAM, build_tasks(20, "legal", None))
    assert run.quality is None
    assert run.quality_delta_vs_recorded_interval == (0, 0)


def test_delta_is_unknown_if_few_changed_tasks_have_no_scores(simulate_tasks):
    run = simulate_tasks(MOVE_SEARCH_TEAM, build_tasks(2) + build_tasks(98, "legal"))
    assert run.quality_delta_vs_recorded is None


def test_non_chat_tasks_are_excluded_from_quality(simulate_tasks):
    chat_tasks = build_tasks(30, small_score=1) + build_tasks(10, small_score=0)
    embedding = {"model": "text-embedding-3-small", "call_type": "embedding", "input_tokens": 8}
    expected = simulate_tasks("small", chat_tasks)
    run = simulate_tasks("small", chat_tasks + [embedding] * 60, by=["call_type"])
    assert run.quality == pytest.approx(0.75)
    assert run.quality_interval == pytest.approx(expected.quality_interval)
    assert run.quality_delta_vs_recorded_interval == pytest.approx(
        expected.quality_delta_vs_recorded_interval
    )
    assert run.evidence.shares["quality"] == {"measured": 1}
    assert run.by["call_type"]["embedding"].quality is None


def test_sample_without_disagreement_has_rule_of_three_bound(simulate_tasks):
    run = simulate_tasks("small", build_tasks(40, small_score=1) + build_tasks(1960))
    lower_bound, _ = run.quality_delta_vs_recorded_bounds
    assert lower_bound == pytest.approx(-3 / 40, rel=0.05)


def test_small_branch_is_estimated_from_its_own_sampled_tasks(simulate_tasks):
    """`small` is right on every other team, and wrong on the 4 sampled tasks of `search`."""
    tasks = build_tasks(4, small_score=0) + build_tasks(36)
    tasks += build_tasks(196, "legal", small_score=1) + build_tasks(1764, "legal")
    lower, upper = simulate_tasks(MOVE_SEARCH_TEAM, tasks).quality_delta_vs_recorded_interval
    assert lower <= -40 / 2000 <= upper < 0.001


def test_cost_interval_allows_for_escalations_absent_from_sample(simulate_tasks):
    tasks = build_tasks(200, small_score=1, confidence=1) + build_tasks(1800)
    run = simulate_tasks(CASCADE, tasks)
    large_cost_usd = simulate_tasks("large", tasks).cost_usd
    assert list(run.models) == ["small"]
    # A sample of 200 misses an escalation rate of 1.5% with a probability of 5%.
    assert 0.015 < (run.cost_interval_usd[1] - run.cost_usd) / large_cost_usd < 0.025


def test_delta_is_uncertain_if_every_sampled_task_escalates_to_recorded_model(simulate_tasks):
    tasks = build_tasks(40, small_score=0, confidence=0) + build_tasks(960)
    run = simulate_tasks(CASCADE, tasks)
    assert run.quality_delta_vs_recorded == 0
    assert run.quality_delta_vs_recorded_bounds[0] < -0.05


def test_token_forecast_is_unbiased_under_heteroscedasticity():
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(5, 1, 20_000)
    noise = np.where(sizes < np.median(sizes), 1.0, 0.1)
    tokens = sizes * rng.lognormal(0, noise)
    estimator = LogLinearEstimator(build_sample(tokens[:10_000], 20_000, numeric=[sizes]), None)
    rows = np.arange(10_000, 20_000)
    forecast = estimator.forecast_branch(rows, rows)
    assert forecast.values.sum() == pytest.approx(tokens[rows].sum(), rel=0.02)


def test_sample_outside_workload_represents_only_branches_with_most_tasks():
    sample = build_sample([0, 1] * 100, 1200, np.arange(1000, 1200), workload_task_count=1000)
    estimator = ProportionEstimator(sample)

    def compute_standard_error(task_count):
        forecast = estimator.forecast_branch(np.arange(task_count), np.arange(task_count))
        variance = forecast.influence @ forecast.influence + forecast.prior_variance
        return np.sqrt(variance) / task_count

    assert compute_standard_error(1000) == pytest.approx(np.sqrt(0.25 / 200 * 1.2), rel=0.03)
    assert compute_standard_error(500) > 0.25


def test_assumed_routing_keeps_sampling_error_of_scores(simulate_tasks):
    tasks = (build_tasks(1, small_score=0) + build_tasks(1, small_score=1)) * 50 + build_tasks(1900)
    step = {"route": "small", "accept": {"by": "assumed", "rate": 0.99}}
    run = simulate_tasks({"cascade": [step, "large"]}, tasks)
    assert np.ptp(run.quality_delta_vs_recorded_interval) == pytest.approx(0.2, rel=0.1)


def test_forecast_of_recorded_scores_is_corrected_for_changed_tasks(write_file, models):
    """Both models are right on `search` and wrong on `legal`, and the log has no scores."""
    tasks = [
        build_tasks(1, ("search", "legal")[row % 2], None)[0] | {"id": f"t{row}"}
        for row in range(2000)
    ]
    outcomes = [
        {"id": f"t{row}", "model": model, **TOKEN_COUNTS, "score": 1 - row % 2, "weight": 10}
        for row in range(200)
        for model in ("small", "large")
    ]
    result = routecli.simulate(
        MOVE_SEARCH_TEAM,
        write_file("log.jsonl", tasks),
        outcomes=write_file("outcomes.jsonl", outcomes),
        models=models,
    )
    (run,) = result.figures.policies
    assert run.quality_delta_vs_recorded == pytest.approx(0, abs=0.01)
    assert run.quality_delta_vs_recorded_interval == pytest.approx((-0.02, 0.02), abs=0.01)
