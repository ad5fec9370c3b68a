"""95% confidence intervals from influence functions, clustered by conversation.

An estimate's error is written as a sum of one term per task. The terms of one cluster are
correlated, so they are summed before the variance is computed (the cluster-robust variance
estimator). Every result is deterministic: there is no resampling.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import msgspec
import numpy as np

from routecli.base.arrays import Floats, Ints, RowSelection, sum_by_group
from routecli.workload.tables import TaskTable

Z_95 = 1.959964
# The one-sided confidence level of each limit of a two-sided 95% interval.
INTERVAL_LIMIT_CONFIDENCE = 0.975
# The one-sided confidence level of the bounds that hypothesis tests use.
BOUND_CONFIDENCE = 0.95


class InfluenceValues(msgspec.Struct, frozen=True):
    """The error of a total that is estimated from a sample.

    Attributes:
        task_indices: The sampled tasks. A row past the workload's end is a task outside it.
        influence: The contribution of each of `task_indices` to the error.
        prior_variance: Further variance, from branches that have few sampled tasks.
    """

    task_indices: Ints
    influence: Floats
    prior_variance: float = 0.0

    @classmethod
    def concatenate(cls, parts: Sequence[InfluenceValues]) -> InfluenceValues:
        """Join `parts`, which may be empty, into the influence values of their sum."""
        return cls(
            np.concatenate([np.empty(0, np.int64), *(part.task_indices for part in parts)]),
            np.concatenate([np.empty(0), *(part.influence for part in parts)]),
            sum(part.prior_variance for part in parts),
        )

    def scale_by(self, factor: float) -> InfluenceValues:
        """Return the influence values of the total multiplied by `factor`."""
        return InfluenceValues(
            self.task_indices, self.influence * factor, self.prior_variance * factor**2
        )

    @property
    def sample_size(self) -> int:
        return len(np.unique(self.task_indices))

    @property
    def has_sampling_error(self) -> bool:
        return bool(len(self.task_indices) or self.prior_variance)

    def sum_by_conversation(self, tasks: TaskTable) -> Floats:
        """Return one term for each conversation of `tasks` that has a sampled task.

        A sampled task outside `tasks` is its own cluster.
        """
        if not len(self.task_indices):
            return self.influence
        is_in_workload = self.task_indices < len(tasks)
        cluster_ids = -self.task_indices.astype(np.int64)
        cluster_ids[is_in_workload] = tasks.conversation_index[self.task_indices[is_in_workload]]
        return sum_by_group(np.unique(cluster_ids, return_inverse=True)[1], self.influence)


class SumMoments(msgspec.Struct, frozen=True):
    """The moments of a sum of independent, centered terms."""

    variance: float = 0.0
    third_moment: float = 0.0
    # The sum over components of variance**2 / degrees of freedom (Welch-Satterthwaite).
    satterthwaite_denominator: float = 0.0

    @classmethod
    def from_terms(cls, terms: Floats) -> SumMoments:
        """Estimate the moments of the sum of `terms`, which has one entry per cluster."""
        variance = _estimate_sum_variance(terms)
        if not variance:
            return cls()
        term_count = len(terms)
        squares = terms * terms
        # A variance dominated by a few large terms has fewer effective degrees of freedom.
        relative_variance = float(squares @ squares) / float(squares.sum()) ** 2 - 1 / term_count
        degrees_of_freedom = min(term_count - 1, 2 / max(relative_variance, 1e-12))
        return cls(variance, float(squares @ terms), variance**2 / degrees_of_freedom)

    def __add__(self, other: SumMoments) -> SumMoments:
        return SumMoments(
            self.variance + other.variance,
            self.third_moment + other.third_moment,
            self.satterthwaite_denominator + other.satterthwaite_denominator,
        )

    def compute_margins(
        self, observation_effect: float, confidence: float = INTERVAL_LIMIT_CONFIDENCE
    ) -> tuple[float, float]:
        """Return the distances from the estimate to the lower and upper confidence limits.

        Args:
            observation_effect: How far one deviating task or conversation would move the
                estimate. It sets a minimum margin, for rare events that the sample lacks.
            confidence: The one-sided confidence level of each limit.
        """
        # This is the upper confidence bound on a Poisson mean when no event was observed.
        min_margin = -math.log(1 - confidence) * observation_effect
        if self.variance <= 1e-12 * min_margin**2:
            return min_margin, min_margin
        standard_error = np.sqrt(self.variance)
        z = NormalDist().inv_cdf(confidence)
        quantile = _compute_t_quantile(z, self.satterthwaite_denominator / self.variance**2)
        # Cornish-Fisher expansion: a sample that misses a long tail underestimates both the mean
        # and the variance, so the interval is shifted toward the tail.
        skew_correction = self.third_moment / standard_error**3 * (2 * z**2 + 1) / 6
        lower_margin = max(quantile - skew_correction, z / 2) * standard_error
        upper_margin = max(quantile + skew_correction, z / 2) * standard_error
        return float(max(lower_margin, min_margin)), float(max(upper_margin, min_margin))


class ClusteredSample(msgspec.Struct, frozen=True):
    """A weighted cluster sample, for inference on the mean of any per-task values."""

    normalized_weight: Floats  # Sums to 1.
    cluster_codes: Ints  # Consecutive integers from 0.

    @classmethod
    def from_weights(cls, weight: Floats, cluster_ids: Ints) -> ClusteredSample:
        """Build the sample from the `weight` and the entry in `cluster_ids` of each task."""
        return cls(weight / weight.sum(), np.unique(cluster_ids, return_inverse=True)[1])

    def compute_standard_error(self, values: Floats) -> float:
        """Return the cluster-robust standard error of the weighted mean of `values`."""
        return math.sqrt(_estimate_sum_variance(self._compute_cluster_terms(values)))

    def compute_margins(
        self, values: Floats, confidence: float = INTERVAL_LIMIT_CONFIDENCE
    ) -> tuple[float, float]:
        """Return the margins below and above the mean of `values`, such as scores.

        Each has the one-sided level `confidence`. One deviating cluster is assumed to change its
        values by 1.
        """
        terms = self._compute_cluster_terms(values)
        return SumMoments.from_terms(terms).compute_margins(1 / len(terms), confidence)

    def _compute_cluster_terms(self, values: Floats) -> Floats:
        """Return the influence of each cluster on the weighted mean of `values`."""
        mean = float(self.normalized_weight @ values)
        return sum_by_group(self.cluster_codes, self.normalized_weight * (values - mean))


def compute_score_moments(terms: Floats, observation_effect: float) -> SumMoments:
    """Estimate the moments of a sum of scores or score differences, from one term per cluster.

    Scores are often binary, and a count of a few events understates its own variance. One more
    event of the size `observation_effect` is added to the variance (Agresti and Min, 2005).
    """
    return SumMoments.from_terms(terms) + SumMoments(observation_effect**2)


def sum_by_conversation(
    tasks: TaskTable, values: Floats, rows: RowSelection = slice(None)
) -> Floats:
    """Sum `values`, which has one entry for each of the `rows` of `tasks`, by conversation."""
    if not tasks.get_label_column("conversation").names:
        return values
    conversation_indices = tasks.conversation_index[rows]
    has_tasks = np.bincount(conversation_indices) > 0
    return sum_by_group(conversation_indices, values)[has_tasks]


def _estimate_sum_variance(terms: Floats) -> float:
    """Estimate the variance of the sum of the centered `terms`, with Bessel's correction."""
    term_count = len(terms)
    if term_count < 2:
        return 0.0
    return float(np.square(terms).sum()) * term_count / (term_count - 1)


def _compute_t_quantile(z: float, inverse_degrees_of_freedom: float) -> float:
    """Convert the normal quantile `z` to that of Student's t, avoiding the slow import of SciPy.

    The series is in powers of `inverse_degrees_of_freedom` (Abramowitz and Stegun, 26.7.5).
    """
    coefficients = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return float(np.polyval(coefficients[::-1], inverse_degrees_of_freedom))
