"""APGR and CPT (Ong et al., 2024): how well a ranking finds the tasks that need the strong model.

APGR is the average performance gap recovered. CPT(x), the call-performance threshold, is the
fraction of calls to the strong model that recovers x of the quality gap.
"""

import numpy as np

from routecli.base.arrays import Floats, Ints
from routecli.results.search import RankingMetrics

_BOOTSTRAP_RESAMPLE_COUNT = 200


def compute_ranking_metrics(priority: Floats, gain: Floats, weight: Floats) -> RankingMetrics:
    """Compute the metrics of sending tasks to the strong model in descending `priority`.

    `gain` is the strong model's score minus the weak model's, and `weight` is the sampling weight
    of each task. Ties are averaged over their possible orders.
    """
    return RankingMetrics(*_compute_apgr_and_cpt(_compute_dense_ranks(priority), gain, weight))


def bootstrap_ranking_metrics(
    priority: Floats, gain: Floats, weight: Floats, group_index: Ints, seed: int
) -> RankingMetrics:
    """Compute the ranking metrics with 95% intervals, by a cluster bootstrap over `group_index`.

    `priority` is held fixed, so the intervals exclude the variance of training.
    """
    ranks = _compute_dense_ranks(priority)
    group_codes = np.unique(group_index, return_inverse=True)[1]
    group_count = group_codes.max() + 1
    rng = np.random.default_rng(seed % 2**64)
    replicates = []
    for _ in range(_BOOTSTRAP_RESAMPLE_COUNT):
        sampled_groups = rng.integers(group_count, size=group_count)
        resampled_weight = weight * np.bincount(sampled_groups, minlength=group_count)[group_codes]
        if resampled_weight @ gain > 0:  # The metrics are undefined without a quality gap.
            replicates.append(_compute_apgr_and_cpt(ranks, gain, resampled_weight))
    apgr_limits, cpt50_limits, _ = np.quantile(replicates, [0.025, 0.975], axis=0).T.tolist()
    return RankingMetrics(
        *_compute_apgr_and_cpt(ranks, gain, weight),
        apgr_interval=(apgr_limits[0], apgr_limits[1]),
        cpt50_interval=(cpt50_limits[0], cpt50_limits[1]),
    )


def compute_percentile_ranks(values: Floats) -> Floats:
    """Return the rank of each of `values`, scaled to [0, 1]. Ties get their mean rank."""
    sorted_values = np.sort(values)
    less_count = sorted_values.searchsorted(values)
    less_or_equal_count = sorted_values.searchsorted(values, "right")
    return np.asarray((less_count + less_or_equal_count) / (2 * len(values)))


def _compute_dense_ranks(priority: Floats) -> Ints:
    """Rank `priority` from 0 for the highest, with equal ranks for ties."""
    return np.unique(-priority, return_inverse=True)[1]


def _compute_apgr_and_cpt(ranks: Ints, gain: Floats, weight: Floats) -> tuple[float, float, float]:
    """Return APGR, CPT(50%) and CPT(80%) for tasks that are sent in the order of `ranks`."""
    strong_call_fraction = _compute_cumulative_fraction(ranks, weight)
    gap_recovered = _compute_cumulative_fraction(ranks, weight * gain)

    def compute_cpt(target: float) -> float:
        # The curve need not be monotonic, so interpolate only where it first reaches `target`.
        crossing_index = int((gap_recovered >= target).argmax())
        segment = slice(crossing_index - 1, crossing_index + 1)
        return float(np.interp(target, gap_recovered[segment], strong_call_fraction[segment]))

    apgr = float(np.trapezoid(gap_recovered, strong_call_fraction))
    return apgr, compute_cpt(0.5), compute_cpt(0.8)


def _compute_cumulative_fraction(ranks: Ints, values: Floats) -> Floats:
    """Return the fraction of the sum of `values` up to each of `ranks`, starting from 0."""
    return np.asarray(np.r_[0, np.cumsum(np.bincount(ranks, values))] / values.sum())
