"""The empirical likelihood ratio, against its definition and its error rate."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize

from routecli.optimize.likelihood_ratio import compute_critical_z, compute_likelihood_ratio_z


def solve_primal_problem(values, lower_bound):
    """Maximize the likelihood over distributions on `values` and `lower_bound` with mean 0."""
    support, counts = np.unique(values, return_counts=True)
    result = minimize(
        lambda masses: -counts @ np.log(masses[:-1] * len(values) / counts),
        np.full(len(support) + 1, 1 / (len(support) + 1)),
        bounds=[(1e-9, 1)] * (len(support) + 1),
        constraints=[
            {"type": "eq", "fun": lambda masses: masses.sum() - 1},
            {"type": "eq", "fun": lambda masses: masses @ np.r_[support, lower_bound]},
        ],
        tol=1e-12,
    )
    return math.sqrt(2 * result.fun)


@pytest.mark.parametrize(
    "counts_by_value",
    [{-0.95: 4, 0.05: 170, 1: 6}, {-0.01: 10, 0.05: 90}, {-0.95: 1, 1: 30}, {-0.5: 40, 0.6: 41}],
)
def test_statistic_matches_constrained_maximum_likelihood(counts_by_value):
    values = np.repeat(list(counts_by_value), list(counts_by_value.values()))
    expected = solve_primal_problem(values, -0.95)
    assert compute_likelihood_ratio_z(values, -0.95) == pytest.approx(expected, abs=1e-3)


def test_sample_without_loss_gives_finite_evidence():
    """A policy that fails on 1% of tasks passes 200 in a row with probability 0.99 ** 200."""
    z = compute_likelihood_ratio_z(np.full(200, 0.01), -0.99)
    assert z == pytest.approx(math.sqrt(-2 * math.log(0.99**200)))


@pytest.mark.parametrize("values", [[0.0, 0.0], [-1.0, 0.5]])
def test_nonpositive_mean_gives_no_evidence(values):
    assert compute_likelihood_ratio_z(np.array(values), -1) == 0


def test_policy_exactly_at_goal_rarely_passes():
    has_loss = np.random.default_rng(0).random((1000, 200)) < 0.02
    z_values = [compute_likelihood_ratio_z(0.02 - losses, -0.98) for losses in has_loss]
    assert np.mean(np.array(z_values) >= compute_critical_z(0.95, 2)) < 0.025


def test_error_rate_is_divided_among_kinds():
    assert compute_critical_z(0.95, 5) == pytest.approx(2.326, abs=1e-3)
