"""The non-inferiority test, its error rate, and the sample size that decides it."""

import numpy as np
import pytest
from scipy import stats

from routecli.forecast.confidence_intervals import BOUND_CONFIDENCE, compute_score_moments
from routecli.forecast.hypothesis_tests import decide_non_inferiority, estimate_required_sample_size
from routecli.results.hypothesis_tests import TestResult


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((-0.01, 0.03), TestResult.PASS),
        ((-0.02, 0.03), TestResult.PASS),
        ((-0.03, 0.03), TestResult.INCONCLUSIVE),
        ((-0.05, -0.02), TestResult.INCONCLUSIVE),
        ((-0.05, -0.021), TestResult.FAIL),
        (None, TestResult.INCONCLUSIVE),
    ],
)
def test_non_inferiority_compares_both_bounds_with_margin(bounds, expected):
    assert decide_non_inferiority(bounds, 0.02) is expected


def test_required_sample_size_matches_power_formula():
    standard_error = np.sqrt(0.1 / 200)
    bound_margin = stats.norm.ppf(0.95) * standard_error
    expected = 0.1 * ((stats.norm.ppf(0.95) + stats.norm.ppf(0.8)) / 0.02) ** 2
    sample_size = estimate_required_sample_size(0.0, (-bound_margin, bound_margin), -0.02, 200)
    assert sample_size == pytest.approx(expected, abs=1)


def test_no_sample_size_decides_estimate_at_limit():
    assert estimate_required_sample_size(-0.02, (-0.05, 0.01), -0.02, 200) is None


@pytest.mark.parametrize("sample_size", [40, 200])
@pytest.mark.parametrize("loss_rate", [0.005, 0.01, 0.02, 0.05, 0.1, 0.3])
def test_error_rate_at_margin_is_nominal_for_rare_losses(sample_size, loss_rate):
    """The rate is exact: it sums the binomial probabilities of the loss counts that pass."""
    pass_probability = 0.0
    for loss_count in range(sample_size):
        deltas = -1.0 * (np.arange(sample_size) < loss_count)
        moments = compute_score_moments((deltas - deltas.mean()) / sample_size, 1 / sample_size)
        lower_margin, _ = moments.compute_margins(1 / sample_size, BOUND_CONFIDENCE)
        if deltas.mean() - lower_margin >= -loss_rate:
            pass_probability += stats.binom.pmf(loss_count, sample_size, loss_rate)
    assert pass_probability <= 0.06
