"""The width and coverage of confidence intervals, on data whose true values are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import routecli
from benchmarks import backtest
from benchmarks.backtest_workloads import WORKLOADS
from routecli.api.run_context import load_run_context
from routecli.forecast.confidence_intervals import ClusteredSample, SumMoments

TOKEN_COUNTS = {"input_tokens": 1000, "output_tokens": 100}


@pytest.fixture
def simulate_score_pairs(write_file, models):
    """Simulate `small` against the baseline `large`, given each task's (small, large) scores."""

    def simulate_pairs(score_pairs, **columns):
        tasks = [
            {
                "model": "large",
                **TOKEN_COUNTS,
                "score": baseline_score,
                "outcomes": [{"model": "small", **TOKEN_COUNTS, "score": candidate_score}],
                **{name: values[row] for name, values in columns.items()},
            }
            for row, (candidate_score, baseline_score) in enumerate(score_pairs)
        ]
        return routecli.simulate("small", write_file("log.jsonl", tasks), models=models).figures

    return simulate_pairs


def generate_clustered_tasks(rng):
    """Generate 400 conversations of 3 turns, with heavy-tailed output and correlated scores."""
    tasks = []
    for conversation in range(400):
        length_factor = rng.lognormal(0, 0.5)
        success_probability = 0.5 if rng.random() < 0.3 else 0.9
        for _ in range(3):
            output_tokens = rng.lognormal(5, 0.7)
            outcome = {
                "model": "small",
                "input_tokens": 1100,
                "output_tokens": round(output_tokens**1.2 * length_factor * rng.lognormal(0, 0.6)),
                "score": int(rng.random() < success_probability),
            }
            call = {**TOKEN_COUNTS, "output_tokens": round(output_tokens), "score": 1}
            tasks.append(
                {"conversation": conversation, "model": "large", **call, "outcomes": [outcome]}
            )
    return tasks


@pytest.mark.parametrize("term_count", [4, 10, 500])
def test_interval_is_students_t_for_symmetric_terms(term_count):
    terms = np.resize([1.0, -1.0], term_count)
    expected = stats.t.ppf(0.975, term_count - 1) * np.sqrt(term_count * terms.var(ddof=1))
    margins = SumMoments.from_terms(terms).compute_margins(0)
    assert margins == pytest.approx((expected, expected), rel=0.002)


def test_clustered_standard_error_equals_standard_error_of_cluster_means():
    values = np.random.default_rng(0).normal(size=(6, 4))
    sample = ClusteredSample.from_weights(np.ones(24), np.repeat([3, 5, 8, 13, 21, 34], 4))
    expected = stats.sem(values.mean(axis=1))
    assert sample.compute_standard_error(values.ravel()) == pytest.approx(expected)


def test_interval_is_asymmetric_for_skewed_sample():
    terms = np.random.default_rng(0).lognormal(0, 1.5, 200)
    lower_margin, upper_margin = SumMoments.from_terms(terms - terms.mean()).compute_margins(0)
    assert upper_margin > 1.2 * lower_margin


def test_interval_is_wide_for_small_sample_with_zero_variance(simulate_score_pairs):
    report = simulate_score_pairs([(1, 1)] * 10)
    (run,) = report.policies
    assert run.quality_delta_interval[0] < -0.2
    assert run.quality_delta_interval[1] > 0.2
    assert run.saving_interval[0] < run.saving < run.saving_interval[1]
    assert run.tasks_to_settle > 0


def test_pairing_removes_shared_variance(simulate_score_pairs):
    (run,) = simulate_score_pairs([(1, 1)] * 480 + [(0, 0)] * 480 + [(0, 1)] * 40).policies
    assert run.quality_delta_interval == pytest.approx((-0.053, -0.029), abs=0.002)
    assert np.ptp(run.quality_interval) > 2 * np.ptp(run.quality_delta_interval)


def test_interval_is_clustered_by_conversation(simulate_score_pairs):
    score_pairs = ([(1, 0)] * 10 + [(0, 1)] * 10) * 25
    conversations = [f"c{row // 10}" for row in range(500)]
    (independent,) = simulate_score_pairs(score_pairs).policies
    (clustered,) = simulate_score_pairs(score_pairs, conversation=conversations).policies
    expected_width = np.sqrt(10) * np.ptp(independent.quality_delta_interval)
    assert np.ptp(clustered.quality_delta_interval) == pytest.approx(expected_width, rel=0.05)


def test_suggested_sample_size_makes_difference_significant(simulate_score_pairs):
    score_pairs = [(0, 1)] * 12 + [(1, 0)] * 8 + [(1, 1)] * 80
    (initial,) = simulate_score_pairs(score_pairs).policies
    assert initial.quality_delta_interval[0] < 0 < initial.quality_delta_interval[1]
    (extended,) = simulate_score_pairs(score_pairs * (1 + initial.tasks_to_settle // 100)).policies
    assert extended.quality_delta_interval[1] < 0
    assert extended.tasks_to_settle is None


def test_coverage_on_clustered_heavy_tailed_workload(write_file, models):
    rng = np.random.default_rng(0)
    log_path = write_file("log.jsonl", generate_clustered_tasks(rng))
    context = load_run_context(["small"], log_path, {"models": models})
    truth = backtest.forecast_from_sample(context, np.arange(1200)).policies[0]
    runs = [
        backtest.forecast_from_sample(context, rng.choice(1200, 120, replace=False)).policies[0]
        for _ in range(200)
    ]
    true_values = {
        "cost_interval_usd": truth.cost_usd,
        "saving_interval": truth.saving,
        "quality_delta_interval": truth.quality_delta,
    }
    for interval_name, true_value in true_values.items():
        intervals = [getattr(run, interval_name) for run in runs]
        coverage = np.mean([lower <= true_value <= upper for lower, upper in intervals])
        assert 0.9 <= coverage < 1, interval_name
    assert np.mean([run.cost_usd for run in runs]) == pytest.approx(truth.cost_usd, rel=0.02)


@pytest.mark.usefixtures("shared")
def test_forecast_accuracy_on_bfcl_with_200_sampled_tasks():
    bfcl = replace(WORKLOADS[0], other_models=("gpt-4o-mini-2024-07-18",), extra_routes=())
    result = backtest.run_backtest(bfcl, trial_count=60)
    for policy_metrics in result.policies.values():
        assert policy_metrics["cost coverage"] > 0.85
        assert policy_metrics["quality coverage"] > 0.85
    metrics = result.policies["model", "gpt-4o-mini-2024-07-18"]
    assert metrics["repricing"] > 1
    assert metrics["cost error"] < 0.035
    assert metrics["p95 error"] < 0.18


@pytest.mark.parametrize("unscored_count", [2, 20])
def test_quality_is_unknown_when_too_many_answers_are_unscored(
    unscored_count, simulate_score_pairs
):
    report = simulate_score_pairs([(1, 1)] * (20 - unscored_count) + [(None, 1)] * unscored_count)
    (run,) = report.policies
    assert run.quality is None
    assert run.evidence.shares["quality"]["unknown"] == pytest.approx(unscored_count / 20)
    assert ("too many" in " ".join(report.verdict)) == (unscored_count < 20)
