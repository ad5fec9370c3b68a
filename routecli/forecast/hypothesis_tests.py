"""One-sided tests at the 5% level, and the sample size that would decide them."""

import math
from statistics import NormalDist

from routecli.forecast.confidence_intervals import BOUND_CONFIDENCE
from routecli.results.hypothesis_tests import TestResult
from routecli.results.report import Interval

_POWER = 0.8
# Differences below this are floating-point rounding, so a bound that equals its limit passes.
_ROUNDING_TOLERANCE = 1e-12


def decide_non_inferiority(bounds: Interval | None, margin: float) -> TestResult:
    """Test whether a difference with the one-sided `bounds` is at least `-margin`.

    The result is inconclusive if `bounds` is None or contains `-margin`.
    """
    if bounds is None:
        return TestResult.INCONCLUSIVE
    lower, upper = bounds
    limit = -margin - _ROUNDING_TOLERANCE
    if lower >= limit:
        return TestResult.PASS
    return TestResult.FAIL if upper < limit else TestResult.INCONCLUSIVE


def estimate_required_sample_size(
    value: float, bounds: Interval, limit: float, sample_size: int
) -> int | None:
    """Estimate the total sample size that separates `value` from `limit` with 80% power.

    Args:
        value: The point estimate, which is assumed to be the true value.
        bounds: The one-sided 95% bounds of `value`.
        limit: The threshold of the test. It is `-margin` for a quality difference.
        sample_size: The number of tasks that `value` was estimated from.

    Returns:
        A size above `sample_size`, or None if `value` equals `limit`, which no sample decides.
        It can exceed the workload's task count.
    """
    distance = abs(value - limit)
    if distance <= _ROUNDING_TOLERANCE:
        return None
    lower, upper = bounds
    bound_margin = value - lower if value > limit else upper - value
    z_bound = NormalDist().inv_cdf(BOUND_CONFIDENCE)
    z_power = NormalDist().inv_cdf(_POWER)
    standard_error = bound_margin / z_bound
    size_factor = ((z_bound + z_power) * standard_error / distance) ** 2
    return max(math.ceil(sample_size * size_factor), sample_size + 1)
