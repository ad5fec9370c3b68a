"""APGR and CPT against values computed by hand."""

import numpy as np
import pytest

from routecli.optimize.ranking_metrics import compute_ranking_metrics


def test_metrics_match_manual_calculation():
    # Sending the top 1, 2, 3 and 4 tasks recovers 50%, 50%, 100% and 100% of the gap.
    priority = np.array([4.0, 3, 2, 1])
    gain = np.array([1.0, 0, 1, 0])
    metrics = compute_ranking_metrics(priority, gain, np.ones(4))
    assert (metrics.cpt50, metrics.cpt80) == pytest.approx((0.25, 0.65))
    assert metrics.apgr == pytest.approx((0.25 + 0.5 + 0.75 + 1) / 4)


def test_constant_priority_equals_random_routing():
    metrics = compute_ranking_metrics(np.zeros(5), np.array([1.0, 1, 0, -1, 1]), np.ones(5))
    assert (metrics.apgr, metrics.cpt50, metrics.cpt80) == pytest.approx((0.5, 0.5, 0.8))


def test_weight_equals_repeating_task():
    priority = np.array([3.0, 2, 1])
    gain = np.array([1.0, 0, 1])
    weight = np.array([1, 3, 2])
    expected = compute_ranking_metrics(priority.repeat(weight), gain.repeat(weight), np.ones(6))
    assert compute_ranking_metrics(priority, gain, weight.astype(float)) == expected
