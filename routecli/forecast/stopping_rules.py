"""Group-sequential rules for ending a sample at planned checkpoints.

Testing at several checkpoints gives chance several opportunities, so the nominal 95% bounds are
widened. A replay widens them in the same way, and so reaches the same decision.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

from routecli.forecast.confidence_intervals import BOUND_CONFIDENCE, INTERVAL_LIMIT_CONFIDENCE
from routecli.forecast.estimators import MIN_SAMPLE_SIZE
from routecli.forecast.hypothesis_tests import decide_non_inferiority
from routecli.results.hypothesis_tests import TestResult
from routecli.results.report import Interval
from routecli.results.stopping import StopReason

# A smaller sample often misses a long tail of costs, and then looks precise.
MIN_PRECISION_SAMPLE_SIZE = 100
# The last critical value of a one-sided 5% O'Brien-Fleming test at 1/4, 1/2, 3/4 and all of the
# sample. Earlier checkpoints have critical values above 4, and add no measurable error rate.
_OBRIEN_FLEMING_Z = 1.733
_MAX_Z = 8.0  # The tail probability of a much larger value underflows.
_MIN_PASS_PROBABILITY = 0.05
_MIN_CHECKPOINT_SIZE = 25
_NOMINAL_ALPHA = 1 - BOUND_CONFIDENCE
_NOMINAL_Z = NormalDist().inv_cdf(BOUND_CONFIDENCE)


@dataclass(frozen=True)
class CheckpointEstimate:
    """A model's nominal estimates from the sample so far. A field is None if it is unknown.

    Attributes:
        cost_usd: The cost of the whole workload.
        cost_interval_usd: Its two-sided 95% interval.
        quality_delta: The mean score minus that of the control.
        quality_delta_interval: Its two-sided 95% interval.
        quality_delta_bounds: Its one-sided 95% bounds.
        is_control_sampled: Whether the control's scores are estimated from a sample too.
    """

    cost_usd: float | None = None
    cost_interval_usd: Interval | None = None
    quality_delta: float | None = None
    quality_delta_interval: Interval | None = None
    quality_delta_bounds: Interval | None = None
    is_control_sampled: bool = False


@dataclass(frozen=True)
class StoppingRule:
    """The goals that end a sample of at most `max_sample_size` tasks.

    Attributes:
        max_sample_size: The sample size at the last checkpoint.
        margin: The largest acceptable quality drop, or None to ignore quality.
        precision: The largest half-width of the cost interval, relative to the cost, or None.
    """

    max_sample_size: int
    margin: float | None = None
    precision: float | None = None

    def plan_checkpoints(self) -> list[int]:
        """Return the ascending sample sizes at which the rule is applied."""
        if self.margin is not None:
            return _plan_quality_checkpoints(self.max_sample_size)
        sizes = []
        size = MIN_PRECISION_SAMPLE_SIZE
        while size < self.max_sample_size:
            sizes.append(size)
            size *= 2
        return [*sizes, self.max_sample_size]

    def count_cost_checkpoints(self) -> int:
        """Count the checkpoints at which `precision` can end the sample."""
        return sum(size >= self._min_precision_size for size in self.plan_checkpoints())

    def decide_stop(self, estimate: CheckpointEstimate, sample_size: int) -> StopReason | None:
        """Return why a sample of `sample_size` with `estimate` ends, or None if it continues."""
        is_last = sample_size >= self.max_sample_size
        reason: StopReason | None = StopReason.PRECISION
        if self.margin is not None:
            reason = self._decide_quality(estimate, sample_size, self.margin)
            if reason in (StopReason.FAIL, StopReason.FUTILITY):
                return reason
        if reason and self._is_cost_precise(estimate, sample_size):
            return reason
        return StopReason.MAX_SAMPLE if is_last else None

    def compute_quality_bounds(
        self, estimate: CheckpointEstimate, sample_size: int
    ) -> Interval | None:
        """Return the bounds of the quality difference of `estimate` that this rule supports."""
        bounds = estimate.quality_delta_bounds
        interval = estimate.quality_delta_interval
        if self.margin is None or bounds is None or interval is None:
            return bounds
        return widen_quality_bounds(bounds, interval, sample_size, self.max_sample_size)

    @property
    def _min_precision_size(self) -> int:
        return min(MIN_PRECISION_SAMPLE_SIZE, self.max_sample_size)

    def _decide_quality(
        self, estimate: CheckpointEstimate, sample_size: int, margin: float
    ) -> StopReason | None:
        result = decide_non_inferiority(self.compute_quality_bounds(estimate, sample_size), margin)
        if result is not TestResult.INCONCLUSIVE:
            return StopReason.PASS if result is TestResult.PASS else StopReason.FAIL
        delta = estimate.quality_delta
        bounds = estimate.quality_delta_bounds
        if delta is None or bounds is None or sample_size >= self.max_sample_size:
            return None
        standard_error = (bounds[1] - bounds[0]) / 2 / _NOMINAL_Z
        probability = compute_pass_probability(
            (delta + margin) / standard_error, sample_size / self.max_sample_size
        )
        return StopReason.FUTILITY if probability < _MIN_PASS_PROBABILITY else None

    def _is_cost_precise(self, estimate: CheckpointEstimate, sample_size: int) -> bool:
        """Return whether `estimate` meets `precision`, which is true if none is required."""
        if self.precision is None:
            return True
        if estimate.cost_usd is None or estimate.cost_interval_usd is None:
            return False
        lower_usd, upper_usd = estimate.cost_interval_usd
        is_large_enough = sample_size >= self._min_precision_size
        return is_large_enough and (upper_usd - lower_usd) / 2 <= self.precision * estimate.cost_usd


def widen_quality_bounds(
    bounds: Interval, interval: Interval, sample_size: int, max_sample_size: int
) -> Interval:
    """Widen the nominal `bounds` of a score difference to hold over all planned checkpoints.

    The lower bound, which passes a model, follows the O'Brien-Fleming boundary. The upper bound,
    which fails it, divides the error rate equally among the checkpoints (Bonferroni).

    Args:
        bounds: The one-sided 95% bounds.
        interval: The two-sided 95% interval of the same estimate.
        sample_size: The number of tasks that were sampled.
        max_sample_size: The planned maximum. A later run may have sampled more.
    """
    checkpoint_count = len(_plan_quality_checkpoints(max_sample_size))
    if checkpoint_count == 1:
        return bounds
    z = _OBRIEN_FLEMING_Z * math.sqrt(max_sample_size / min(sample_size, max_sample_size))
    pass_alpha = math.erfc(min(z, _MAX_Z) / math.sqrt(2)) / 2
    lower = _extrapolate_limit(bounds[0], interval[0], pass_alpha)
    upper = _extrapolate_limit(bounds[1], interval[1], _NOMINAL_ALPHA / checkpoint_count)
    return max(lower, -1.0), min(upper, 1.0)


def widen_cost_bounds(bounds: Interval, interval: Interval, checkpoint_count: int) -> Interval:
    """Widen the nominal `bounds` of a cost or a saving to hold at all `checkpoint_count` sizes.

    `interval` is the two-sided 95% interval. The error rate is divided equally (Bonferroni).
    """
    alpha = _NOMINAL_ALPHA / checkpoint_count
    lower = _extrapolate_limit(bounds[0], interval[0], alpha)
    return lower, _extrapolate_limit(bounds[1], interval[1], alpha)


def compute_pass_probability(z: float, sample_fraction: float) -> float:
    """Return the predictive probability, under a flat prior, of passing at the last checkpoint.

    Args:
        z: The distance of the estimate above the limit of the test, in standard errors.
        sample_fraction: The share of the maximum sample that `z` is from, below 1.
    """
    distance = z - _OBRIEN_FLEMING_Z * math.sqrt(sample_fraction)
    return NormalDist().cdf(distance / math.sqrt(1 - sample_fraction))


def _plan_quality_checkpoints(max_sample_size: int) -> list[int]:
    """Return all, 3/4, 1/2, 1/4, 1/8 and so on of `max_sample_size`, in ascending order."""
    sizes = {max_sample_size, math.ceil(max_sample_size * 3 / 4)}
    size = max_sample_size / 2
    while size >= _MIN_CHECKPOINT_SIZE:
        sizes.add(math.ceil(size))
        size /= 2
    min_size = min(MIN_SAMPLE_SIZE, max_sample_size)
    return sorted({max(size, min_size) for size in sizes})


def _extrapolate_limit(bound: float, interval_limit: float, alpha: float) -> float:
    """Return the confidence limit with the one-sided error rate `alpha`, from those at 5% and 2.5%.

    The limit is taken as linear in log(alpha). That is exact for the minimum margin that allows for
    unobserved events, and conservative beyond 2.5% for a normal distribution.
    """
    step = math.log(_NOMINAL_ALPHA / (1 - INTERVAL_LIMIT_CONFIDENCE))
    return bound + (interval_limit - bound) * math.log(_NOMINAL_ALPHA / alpha) / step
