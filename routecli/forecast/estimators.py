"""Estimators of one model's tokens, latency, score or response class, from a random sample."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from routecli.base.arrays import Bools, Floats, Ints, take
from routecli.forecast.ridge import PENALTIES, Covariates, RidgeDesignMatrix, RidgeFit
from routecli.workload import task_features
from routecli.workload.tables import CategoricalColumn

MIN_SAMPLE_SIZE = task_features.MIN_SAMPLE_SIZE
# The weight of the prior in a branch's variance, in observations. It is 1.96 squared, rounded, as
# in the interval of Agresti and Coull (1998).
_PRIOR_OBSERVATION_COUNT = 4
# The largest possible variance of a value in [0, 1].
_MAX_PROPORTION_VARIANCE = 0.25
# The fraction of the sample's weight from which a nearest neighbor is drawn.
_NEIGHBORHOOD_FRACTION = 0.2
# The fractional part of a uniform draw times this is a second, nearly independent draw.
_SECOND_DRAW_MULTIPLIER = 1024
# The ratio model extrapolates better, so it is preferred at up to this multiple of the loss.
_RATIO_MODEL_LOSS_TOLERANCE = 1.05
_INTERCEPT_ADJUSTMENT_STEPS = 20


@dataclass(frozen=True)
class TrainingSample:
    """The observed values of one metric on a random sample of tasks.

    Attributes:
        tasks: The workload rows of the sampled tasks, in ascending order.
        values: The observed value for each of `tasks`.
        weight: The sampling weight of each of `tasks`.
        covariates: The regression inputs, for every task of the workload.
        category: The category of every task of the workload.
        workload_task_count: The first row of the sampled tasks that are outside the replayed
            workload, such as those of another month. None if there are none.
        nonmember_tasks: The sampled tasks outside the workload that have a label value which none
            of its tasks has.
    """

    tasks: Ints
    values: Floats
    weight: Floats
    covariates: Covariates
    category: CategoricalColumn
    workload_task_count: int | None = None
    nonmember_tasks: Ints | None = None

    def build_design_matrix(self) -> RidgeDesignMatrix:
        return RidgeDesignMatrix(self.covariates, self.tasks, self.weight)

    def covers_categories(self, rows: Ints) -> Bools:
        """Return whether the category of each of `rows` occurs in the sample."""
        is_sampled = np.zeros(len(self.category.names) + 1, bool)
        is_sampled[self.category.codes[self.tasks]] = True
        return is_sampled[take(self.category.codes, rows)]

    def find_indices_in(self, rows: Ints) -> Ints:
        """Return the indices of the sampled tasks that are in `rows`, which must be ascending."""
        positions = np.searchsorted(rows, self.tasks) % len(rows)
        return np.flatnonzero(rows[positions] == self.tasks)

    def find_branch_members(self, rows: Ints) -> tuple[Ints, float]:
        """Return the indices of the sampled tasks that represent the branch of `rows`.

        A sampled task outside the workload was not routed, so its branch is unknown. Such tasks
        of the branch's categories are included if that lowers the expected squared error.

        Returns:
            The indices, and the expected fraction of them that do not belong to the branch.
        """
        indices = self.find_indices_in(rows)
        task_count = self.workload_task_count
        if task_count is None or self.tasks[-1] < task_count:
            return indices, 0.0
        codes = self.category.codes
        is_in_branch = np.zeros(len(self.category.names) + 1, bool)
        is_in_branch[take(codes, rows)] = True
        is_external = (self.tasks >= task_count) & is_in_branch[codes[self.tasks]]
        if self.nonmember_tasks is not None:
            is_external &= ~np.isin(self.tasks, self.nonmember_tasks)
        all_indices = np.union1d(indices, np.flatnonzero(is_external))
        branch_share = len(rows) / np.count_nonzero(is_in_branch[codes[:task_count]])
        nonmember_share = (1 - branch_share) * is_external.sum() / max(len(all_indices), 1)
        if nonmember_share**2 + 1 / (len(all_indices) + 1) < 1 / (len(indices) + 1):
            return all_indices, float(nonmember_share)
        return indices, 0.0

    def sample_neighbors(
        self, sample_predictions: Floats, predictions: Floats, draws: Floats
    ) -> Ints:
        """Draw a donor for each of `predictions`, by predictive mean matching.

        Args:
            sample_predictions: The prediction for each sampled task.
            predictions: The prediction for each task that needs a donor.
            draws: A uniform random number in [0, 1) for each of `predictions`.

        Returns:
            For each of `predictions`, the index of a sampled task with a similar prediction.
        """
        order = np.argsort(sample_predictions)
        cumulative_weight = np.r_[0, np.cumsum(self.weight[order])] / self.weight.sum()
        window_width = max(_NEIGHBORHOOD_FRACTION, MIN_SAMPLE_SIZE / len(order))
        window_center = cumulative_weight[np.searchsorted(sample_predictions[order], predictions)]
        quantiles = (window_center - window_width / 2).clip(0, 1 - window_width)
        quantiles += draws * window_width
        return np.asarray(order[np.searchsorted(cumulative_weight[1:-1], quantiles, side="right")])


@dataclass(frozen=True)
class Forecast:
    """The predicted values of one metric on a policy branch, and the error of their sum."""

    values: Floats  # NaN where the sample does not cover the task's category.
    sample_tasks: Ints
    influence: Floats  # The contribution of each of `sample_tasks` to the error of the sum.
    prior_variance: float = 0.0  # The variance of the sum that `influence` omits.


class Estimator(ABC):
    """A regression whose bias is corrected separately on each branch of a policy.

    The tasks that reach a branch are not representative of the workload: a cascade escalates the
    hard ones. The sampled tasks that reach the branch are a random sample of them.
    """

    sample: TrainingSample
    held_out_predictions: Floats  # The leave-one-out prediction for each sampled task.

    @abstractmethod
    def _predict_rows(self, rows: Ints) -> Floats:
        """Predict the mean for `rows`, whether or not the sample covers their categories."""

    @abstractmethod
    def _get_error_scale(self, predictions: Floats) -> Floats:
        """Return the quantity to which the error of each of `predictions` is proportional."""

    @abstractmethod
    def _get_prior_variance(self) -> float:
        """Return the variance of one residual per unit of scale, on a branch with no sample."""

    def predict_mean(self, rows: Ints) -> Floats:
        """Predict the mean for `rows`, or NaN where the sample lacks the task's category."""
        return np.where(self.sample.covers_categories(rows), self._predict_rows(rows), np.nan)

    def forecast_branch(self, rows: Ints, branch_rows: Ints) -> Forecast:
        """Predict `rows`, corrected for the bias of the sampled tasks among `branch_rows`."""
        predictions = self.predict_mean(rows)
        error_scale = self._get_error_scale(predictions)
        sample_indices, nonmember_share = self.sample.find_branch_members(branch_rows)
        predictions = predictions + error_scale * self._estimate_subgroup_effect(sample_indices)
        sample_tasks = self.sample.tasks[sample_indices]
        predicted_count = max(int(np.count_nonzero(~np.isnan(predictions))), 1)
        # The predicted tasks have residuals too, which add to the error of the estimated mean.
        member_count = len(sample_indices)
        total_scale = float(np.nansum(error_scale)) * math.sqrt(1 + member_count / predicted_count)

        # A few residuals say little about their variance, so it is pooled with the prior's. The
        # variance of the branch's mean is that pooled variance divided by `member_count + 1`.
        degrees_of_freedom = max(member_count - 1, 0) + _PRIOR_OBSERVATION_COUNT
        divisor = degrees_of_freedom * (member_count + 1)
        _, bias_influence = self._estimate_bias(sample_indices)
        influence = bias_influence * total_scale * member_count / math.sqrt(divisor)
        prior_weight = _PRIOR_OBSERVATION_COUNT / divisor + nonmember_share**2
        prior_variance = prior_weight * self._get_prior_variance() * total_scale**2
        return Forecast(predictions, sample_tasks, influence, prior_variance)

    def _estimate_subgroup_effect(self, sample_indices: Ints) -> float:
        """Estimate how far the bias at `sample_indices` exceeds that of the whole sample.

        The estimate is shrunk toward 0 with the weight of one observation (a unit-information
        prior). More would bias it, because a router sends different tasks to each branch.
        """
        subgroup_bias, _ = self._estimate_bias(sample_indices)
        overall_bias, _ = self._estimate_bias(np.arange(len(self.sample.tasks)))
        member_count = len(sample_indices)
        return (subgroup_bias - overall_bias) * member_count / (member_count + 1)

    def _estimate_bias(self, sample_indices: Ints) -> tuple[float, Floats]:
        """Return the mean residual per unit of scale at `sample_indices`, and its influence."""
        weight = self.sample.weight[sample_indices]
        predictions = self.held_out_predictions[sample_indices]
        residuals = self.sample.values[sample_indices] - predictions
        error_scale = self._get_error_scale(predictions)
        total_scale = max(float(weight @ error_scale), 1e-12)
        bias = float(weight @ residuals) / total_scale
        return bias, weight * (residuals - bias * error_scale) / total_scale


class LogLinearEstimator(Estimator):
    """Ridge regression on log tokens or log latency, scaled to be unbiased for their sum."""

    def __init__(self, sample: TrainingSample, reference_values: Floats | None) -> None:
        """Fit `sample`, either directly or as a ratio to a power of `reference_values`.

        `reference_values` has the recorded call's value for every task of the workload. A ratio
        to it extrapolates to requests that are larger than any in the sample.
        """
        self.sample = sample
        design_matrix = sample.build_design_matrix()
        log_values = np.log1p(sample.values)
        self._fit = design_matrix.fit_target(log_values)
        self._reference_values = None
        self._reference_exponent = 1.0
        if reference_values is not None:
            log_offsets = np.log1p(reference_values[sample.tasks])
            if not np.isnan(log_offsets).any():
                self._reference_exponent = _estimate_reference_exponent(log_offsets, log_values)
                ratio_fit = design_matrix.fit_target(
                    log_values - self._reference_exponent * log_offsets
                )
                if ratio_fit.loss <= self._fit.loss * _RATIO_MODEL_LOSS_TOLERANCE + 1e-9:
                    self._fit = ratio_fit
                    self._reference_values = reference_values
        self._held_out_geometric_means = np.exp(log_values - self._fit.held_out_residuals)
        self._retransformation_factor = _estimate_retransformation_factor(
            sample, self._held_out_geometric_means
        )
        self.held_out_predictions = self._retransform_means(self._held_out_geometric_means)

    def sample_values(self, rows: Ints, draws: Floats) -> Floats:
        """Impute a value for each of `rows`, given one uniform number each in `draws`.

        Each task takes the residual of a similar sampled task, which preserves percentiles.
        """
        geometric_means = self._predict_geometric_means(rows)
        donors = self.sample.sample_neighbors(
            self._held_out_geometric_means, geometric_means, draws
        )
        values = np.maximum(geometric_means * np.exp(self._fit.held_out_residuals[donors]) - 1, 0)
        return np.asarray(np.where(self.sample.covers_categories(rows), values, np.nan))

    def _predict_rows(self, rows: Ints) -> Floats:
        return self._retransform_means(self._predict_geometric_means(rows))

    def _get_error_scale(self, predictions: Floats) -> Floats:
        return predictions

    def _get_prior_variance(self) -> float:
        _, influence = self._estimate_bias(np.arange(len(self.sample.tasks)))
        return float(influence @ influence) * len(influence)

    def _predict_geometric_means(self, rows: Ints) -> Floats:
        """Predict the geometric mean of 1 + the value, for `rows`."""
        log_predictions = self._fit.predict_rows(rows)
        if self._reference_values is not None:
            log_offsets = np.log1p(take(self._reference_values, rows))
            log_predictions += self._reference_exponent * log_offsets
        return np.asarray(np.exp(log_predictions))

    def _retransform_means(self, geometric_means: Floats) -> Floats:
        """Convert `geometric_means` of 1 + the value to arithmetic means of the value."""
        return np.maximum(geometric_means * self._retransformation_factor - 1, 0)


class ProportionEstimator(Estimator):
    """Ridge regression clipped to [0, 1], for a score or the probability of a response class."""

    def __init__(self, sample: TrainingSample) -> None:
        self.sample = sample
        self._fit = sample.build_design_matrix().fit_target(sample.values)
        self._intercept_adjustment = _fit_intercept_adjustment(sample, self._fit.fitted_values)
        self.held_out_predictions = self._clip_predictions(
            sample.values - self._fit.held_out_residuals
        )

    def sample_values(self, rows: Ints, draws: Floats) -> Floats:
        """Impute a value for each of `rows`, given one uniform number each in `draws`.

        Binary values are Bernoulli draws. Others are copied from similar sampled tasks, because a
        mean of 0.7 does not determine their distribution.
        """
        predictions = self._predict_rows(rows)
        if np.isin(self.sample.values, (0, 1)).all():
            return (draws < predictions).astype(np.float64)
        sample_predictions = self._predict_rows(self.sample.tasks)
        # Many tasks have equal predictions, so matching is by rank, with ties broken at random.
        sorted_predictions = np.sort(sample_predictions)
        first_tied_rank = np.searchsorted(sorted_predictions, predictions, "left")
        tie_count = np.searchsorted(sorted_predictions, predictions, "right") - first_tied_rank
        tie_draws = draws * _SECOND_DRAW_MULTIPLIER % 1
        ranks = np.asarray(first_tied_rank + tie_draws * tie_count, np.float64)
        sample_ranks = np.argsort(np.argsort(sample_predictions)).astype(np.float64)
        return self.sample.values[self.sample.sample_neighbors(sample_ranks, ranks, draws)]

    def predict_subgroup_mean(self, rows: Ints, sample_indices: Ints) -> Floats:
        """Predict `rows`, which belong to the same subgroup as the sample's `sample_indices`.

        Unlike in `forecast_branch`, no task's prediction depends on the other `rows`. The result
        is the probability of a branch, so it is calibrated: see `_calibration`.
        """
        calibration_fit, intercept_adjustment = self._calibration
        linear_predictions = calibration_fit.predict_rows(rows)
        predictions = (linear_predictions + intercept_adjustment).clip(0, 1)
        predictions = (predictions + self._estimate_subgroup_effect(sample_indices)).clip(0, 1)
        return np.where(self.sample.covers_categories(rows), predictions, np.nan)

    @cached_property
    def _calibration(self) -> tuple[RidgeFit, float]:
        """A nearly unpenalized fit, and the adjustment of its intercept.

        Shrunk coefficients would make the tasks that a cascade escalates look too much like the
        others. Their scores and costs would then bias the totals.
        """
        sample = self.sample
        fit = self._fit.design_matrix.fit_target(sample.values, [min(PENALTIES)])
        return fit, _fit_intercept_adjustment(sample, fit.fitted_values)

    def forecast_branch(self, rows: Ints, branch_rows: Ints) -> Forecast:
        forecast = super().forecast_branch(rows, branch_rows)
        return replace(forecast, values=_clip_preserving_sum(forecast.values))

    def _predict_rows(self, rows: Ints) -> Floats:
        return self._clip_predictions(self._fit.predict_rows(rows))

    def _get_error_scale(self, predictions: Floats) -> Floats:
        return np.where(np.isnan(predictions), np.nan, 1.0)

    def _get_prior_variance(self) -> float:
        # A branch can hold exactly the tasks on which the sample's other tasks are uninformative.
        return _MAX_PROPORTION_VARIANCE

    def _clip_predictions(self, linear_predictions: Floats) -> Floats:
        return (linear_predictions + self._intercept_adjustment).clip(0, 1)


def _fit_intercept_adjustment(sample: TrainingSample, fitted_values: Floats) -> float:
    """Return the shift of `fitted_values` that offsets the bias of clipping them to [0, 1]."""
    normalized_weight = sample.weight / sample.weight.sum()
    adjustment = 0.0
    for _ in range(_INTERCEPT_ADJUSTMENT_STEPS):
        residuals = sample.values - (fitted_values + adjustment).clip(0, 1)
        adjustment += float(normalized_weight @ residuals)
    return adjustment


def _estimate_reference_exponent(log_references: Floats, log_values: Floats) -> float:
    """Estimate the power of the reference value, in [0, 1], to which a value is proportional.

    A power of 1 would overestimate a weakly related value wherever the reference is extreme. The
    result is the larger of the slope and the correlation of `log_values` on `log_references`. The
    correlation keeps it near 1 for input tokens that differ by a constant overhead.
    """
    (reference_variance, covariance), (_, value_variance) = np.cov(log_references, log_values)
    if reference_variance < 1e-12:
        return 1.0
    slope = covariance / reference_variance
    correlation = covariance / math.sqrt(reference_variance * max(value_variance, 1e-12))
    return float(np.clip(max(slope, correlation), 0, 1))


def _estimate_retransformation_factor(sample: TrainingSample, geometric_means: Floats) -> float:
    """Estimate the ratio of the arithmetic means of `sample` to its `geometric_means`.

    This is the ratio estimator. Unlike a mean of ratios (smearing), it is consistent for the sum
    when the variance of the residuals depends on the prediction.
    """
    return float(sample.weight @ (sample.values + 1) / (sample.weight @ geometric_means))


def _clip_preserving_sum(proportions: Floats) -> Floats:
    """Clip `proportions` to [0, 1], and redistribute the excess in proportion to headroom."""
    clipped = proportions.clip(0, 1)
    excess = float(np.nansum(proportions - clipped))
    headroom = 1 - clipped if excess > 0 else clipped
    total_headroom = max(float(np.nansum(headroom)), abs(excess), 1e-12)
    return np.asarray(clipped + headroom * excess / total_headroom)
