from statistics import NormalDist

import numpy as np
import pytest

from routecli.forecast.stopping_rules import (
    CheckpointEstimate,
    StoppingRule,
    compute_pass_probability,
    widen_quality_bounds,
)
from routecli.results.stopping import StopReason

Z_BOUND = NormalDist().inv_cdf(0.95)
Z_INTERVAL = NormalDist().inv_cdf(0.975)


def build_estimate(delta=0.0, standard_error=0.01, cost_half_width_usd=5):
    """Build a normally distributed estimate of `delta`, with a cost of $100."""
    return CheckpointEstimate(
        cost_usd=100,
        cost_interval_usd=(100 - cost_half_width_usd, 100 + cost_half_width_usd),
        quality_delta=delta,
        quality_delta_interval=(
            delta - Z_INTERVAL * standard_error,
            delta + Z_INTERVAL * standard_error,
        ),
        quality_delta_bounds=(delta - Z_BOUND * standard_error, delta + Z_BOUND * standard_error),
    )


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (StoppingRule(200, margin=0.02), [30, 50, 100, 150, 200]),
        (StoppingRule(1000, margin=0), [32, 63, 125, 250, 500, 750, 1000]),
        (StoppingRule(35, margin=0.02), [30, 35]),
        (StoppingRule(5, margin=0.02), [5]),
        (StoppingRule(1000, precision=0.1), [100, 200, 400, 800, 1000]),
        (StoppingRule(60, precision=0.1), [60]),
    ],
)
def test_checkpoints(rule, expected):
    assert rule.plan_checkpoints() == expected


@pytest.mark.parametrize(
    ("delta", "standard_error", "sample_size", "expected"),
    [
        (-0.3, 0.08, 30, StopReason.FAIL),
        (-0.12, 0.08, 30, StopReason.FUTILITY),
        (0.0, 0.08, 30, None),
        (0.1, 0.05, 50, None),  # The nominal bound passes.
        (0.2, 0.05, 50, StopReason.PASS),
        (0.0, 0.012, 200, StopReason.MAX_SAMPLE),  # The nominal bound passes.
        (0.0, 0.011, 200, StopReason.PASS),
    ],
)
def test_quality_decisions(delta, standard_error, sample_size, expected):
    estimate = build_estimate(delta, standard_error)
    assert StoppingRule(200, margin=0.02).decide_stop(estimate, sample_size) == expected


@pytest.mark.parametrize(
    ("margin", "delta", "half_width_usd", "sample_size", "expected"),
    [
        (None, 0, 10, 100, StopReason.PRECISION),
        (None, 0, 11, 100, None),
        (None, 0, 11, 400, StopReason.MAX_SAMPLE),
        (0.02, 0.5, 1, 50, None),
        (0.02, 0.5, 11, 100, None),
        (0.02, 0.5, 10, 100, StopReason.PASS),
        (0.02, -0.5, 50, 50, StopReason.FAIL),
    ],
)
def test_precision_decisions(margin, delta, half_width_usd, sample_size, expected):
    estimate = build_estimate(delta, cost_half_width_usd=half_width_usd)
    assert StoppingRule(400, margin, precision=0.1).decide_stop(estimate, sample_size) == expected


@pytest.mark.parametrize("goal", [{"margin": 0.02}, {"precision": 0.1}])
def test_unknown_estimates_decide_nothing(goal):
    rule = StoppingRule(200, **goal)
    assert rule.decide_stop(CheckpointEstimate(), 100) is None
    assert rule.decide_stop(CheckpointEstimate(), 200) is StopReason.MAX_SAMPLE


def test_pass_probability_matches_a_simulation():
    rng = np.random.default_rng(0)
    fraction = 0.25
    z = -0.3
    drifts = rng.normal(z / fraction**0.5, 1 / fraction**0.5, 200_000)
    final_z = z * fraction**0.5 + rng.normal(drifts * (1 - fraction), (1 - fraction) ** 0.5)
    assert compute_pass_probability(z, fraction) == pytest.approx(
        np.mean(final_z > 1.733), abs=0.003
    )


@pytest.mark.parametrize("max_sample_size", [60, 200, 5000])
def test_each_widened_bound_errs_at_most_5_percent_over_all_checkpoints(max_sample_size):
    sizes = np.array(StoppingRule(max_sample_size, margin=0).plan_checkpoints())
    steps = np.random.default_rng(0).normal(size=(200_000, len(sizes)))
    z = (steps * np.diff(sizes, prepend=0) ** 0.5).cumsum(axis=1) / sizes**0.5
    estimate = build_estimate(standard_error=0.01)
    limits = estimate.quality_delta_bounds, estimate.quality_delta_interval
    bounds = [widen_quality_bounds(*limits, size, max_sample_size) for size in sizes.tolist()]
    lower_z, upper_z = np.array(bounds).T / 0.01
    assert (z > Z_BOUND).any(axis=1).mean() > 0.08
    assert 0.045 < (z + lower_z > 0).any(axis=1).mean() < 0.052
    assert (z + upper_z < 0).any(axis=1).mean() < 0.05
