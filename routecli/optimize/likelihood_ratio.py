"""Test whether a candidate meets the quality goal, by the empirical likelihood ratio.

A Wald test takes its variance from the sample, so a candidate with no loss in the sample passes
at any confidence. This test also allows for losses that the sample missed.
"""

import math
from statistics import NormalDist

import numpy as np

from routecli.base.arrays import Floats, sum_by_group
from routecli.optimize.outcome_matrix import OutcomeMatrix

_MAX_ITERATIONS = 50
_LOG_RATIO_TOLERANCE = 1e-6
_ROUNDING_TOLERANCE = 1e-12


def compute_critical_z(confidence: float, kind_count: int) -> float:
    """Return the one-sided critical value, with the error rate split among `kind_count` kinds."""
    return NormalDist().inv_cdf(1 - (1 - confidence) / kind_count)


def compute_quality_z(
    matrix: OutcomeMatrix, score: Floats, min_quality: float, max_loss: float
) -> float:
    """Return the evidence that the mean of `score` exceeds `min_quality` times the control's.

    Args:
        matrix: The tasks, with their weights and groups.
        score: The candidate's score on each task.
        min_quality: The goal, as a fraction of the control's quality.
        max_loss: The most by which the candidate can score below the control on one task.
    """
    slack = score - min_quality * matrix.control_score
    sample = matrix.clustered_sample
    group_slack = sum_by_group(sample.cluster_codes, sample.normalized_weight * slack)
    min_slack = 1 - max_loss - min_quality
    if min_slack >= -_ROUNDING_TOLERANCE:  # The goal holds on every possible task.
        return math.inf
    return compute_likelihood_ratio_z(group_slack, min_slack / len(group_slack))


def compute_likelihood_ratio_z(values: Floats, lower_bound: float) -> float:
    """Return the root of the empirical likelihood ratio statistic against a mean of at most 0.

    The null distribution reweights `values`, and may put mass on the negative `lower_bound`. By
    duality, the log ratio is the maximum of `sum(log(1 + multiplier * values))` over multipliers
    from 0 to `-1 / lower_bound`. The result is 0 unless the sample mean is positive.
    """
    if values.sum() <= 0:
        return 0.0
    low = 0.0
    high = -(1 - 1e-9) / min(lower_bound, float(values.min()))
    if (values / (1 + high * values)).sum() >= 0:
        return math.sqrt(2 * np.log1p(high * values).sum())

    # Newton's method, with bisection if a step leaves the bracket.
    multiplier = 0.0
    for _ in range(_MAX_ITERATIONS):
        ratios = values / (1 + multiplier * values)
        gradient = float(ratios.sum())
        step = gradient / float(ratios @ ratios)
        if gradient * step < _LOG_RATIO_TOLERANCE:
            break
        if gradient > 0:
            low = multiplier
        else:
            high = multiplier
        multiplier = multiplier + step if low < multiplier + step < high else (low + high) / 2
    log_ratio = float(np.log1p(multiplier * values).sum())
    return math.sqrt(2 * max(log_ratio, 0))
