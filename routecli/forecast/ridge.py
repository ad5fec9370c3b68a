"""Weighted ridge regression by SVD, with the penalty chosen by leave-one-out cross-validation.

It does not use scikit-learn, whose import would double the duration of a small run.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from routecli.base.arrays import Array, Floats, Ints, take
from routecli.workload.tables import CategoricalColumn

PENALTIES = (0.3, 1, 3, 10, 30, 100, 300, 1e3, 1e4, 1e6)
_MAX_LEVELS = 200  # Per categorical covariate. Less frequent levels get no coefficient.


class Covariates(msgspec.Struct, frozen=True):
    """The regression inputs, each with one value per task of the workload."""

    numeric: Sequence[Floats]  # Transformed with log1p.
    categorical: Sequence[CategoricalColumn]  # One-hot encoded. The penalty pools small levels.


class _NumericEncoder(msgspec.Struct, frozen=True):
    """A numeric covariate, with the statistics of its log1p in the training sample."""

    column: Floats
    minimum: float
    maximum: float
    mean: float
    standard_deviation: float

    def encode_rows(self, rows: Ints) -> Floats:
        """Standardize the covariate at `rows`, clipped to the sample's range. NaN becomes 0."""
        log_values = np.log1p(take(self.column, rows)).clip(self.minimum, self.maximum)
        return np.asarray(np.nan_to_num((log_values - self.mean) / self.standard_deviation))


class _OneHotEncoder(msgspec.Struct, frozen=True):
    """A categorical covariate, with the codes of the levels that have a coefficient."""

    column: CategoricalColumn
    level_codes: Ints

    def encode_rows(self, rows: Ints) -> Array:
        """Return the indicator matrix of `rows`, with shape (rows, levels)."""
        return np.asarray(self.column.codes[rows][:, None] == self.level_codes)


class RidgeDesignMatrix:
    """The encoded covariates of a sample, decomposed once for all targets and penalties."""

    def __init__(self, covariates: Covariates, sample_rows: Ints, weight: Floats) -> None:
        """Encode `covariates` at `sample_rows`. `weight` has one entry per sample row."""
        self.weight = weight / weight.mean()
        self._numeric_encoders = _fit_numeric_encoders(covariates.numeric, sample_rows)
        self._one_hot_encoders = _fit_one_hot_encoders(covariates.categorical, sample_rows)
        encoded_columns = [
            np.zeros(len(sample_rows)),  # Keeps the matrix nonempty when no covariate varies.
            *(encoder.encode_rows(sample_rows) for encoder in self._numeric_encoders),
            *(encoder.encode_rows(sample_rows) for encoder in self._one_hot_encoders),
        ]
        matrix = np.column_stack(encoded_columns)
        self._column_means = np.average(matrix, axis=0, weights=self.weight)
        self._sqrt_weight = np.sqrt(self.weight)
        centered_matrix = (matrix - self._column_means) * self._sqrt_weight[:, None]
        self._svd = np.linalg.svd(centered_matrix, full_matrices=False)

    def fit_target(self, target: Floats, penalties: Sequence[float] = PENALTIES) -> RidgeFit:
        """Regress `target` on the covariates, with the best of `penalties` by leave-one-out."""
        left_vectors, singular_values, right_vectors = self._svd
        target_mean = float(np.average(target, weights=self.weight))
        projection = left_vectors.T @ ((target - target_mean) * self._sqrt_weight)
        fits = []
        for penalty in penalties:
            eigenvalues = singular_values**2 + penalty
            shrinkage = singular_values**2 / eigenvalues
            fitted_values = (
                target_mean + left_vectors @ (shrinkage * projection) / self._sqrt_weight
            )
            leverage = left_vectors**2 @ shrinkage + self.weight / self.weight.sum()
            coefficients = right_vectors.T @ (singular_values / eigenvalues * projection)
            fit = RidgeFit(
                design_matrix=self,
                penalty=penalty,
                intercept=target_mean - self._column_means @ coefficients,
                coefficients=coefficients[1:],
                fitted_values=fitted_values,
                held_out_residuals=(target - fitted_values) / np.maximum(1 - leverage, 0.05),
            )
            fits.append(fit)
        return min(fits, key=lambda fit: fit.loss)

    def predict_rows(self, intercept: float, coefficients: Floats, rows: Ints) -> Floats:
        """Apply `intercept` and `coefficients` to the workload's `rows`, column by column."""
        predictions: Array = np.full(len(rows), intercept)
        for index, numeric_encoder in enumerate(self._numeric_encoders):
            predictions += coefficients[index] * numeric_encoder.encode_rows(rows)
        start = len(self._numeric_encoders)
        for encoder in self._one_hot_encoders:
            end = start + len(encoder.level_codes)
            level_effects = np.zeros(len(encoder.column.names) + 1)  # The last is for code -1.
            level_effects[encoder.level_codes] = coefficients[start:end]
            predictions += level_effects[take(encoder.column.codes, rows)]
            start = end
        return predictions


class RidgeFit(msgspec.Struct, frozen=True):
    """A fitted ridge regression. `held_out_residuals` are its leave-one-out residuals."""

    design_matrix: RidgeDesignMatrix
    penalty: float
    intercept: float
    coefficients: Floats
    fitted_values: Floats
    held_out_residuals: Floats

    @property
    def loss(self) -> float:
        """The weighted sum of squared leave-one-out residuals."""
        return float(self.design_matrix.weight @ self.held_out_residuals**2)

    def predict_rows(self, rows: Ints) -> Floats:
        """Predict the target for the workload's `rows`."""
        return self.design_matrix.predict_rows(self.intercept, self.coefficients, rows)


def _fit_numeric_encoders(columns: Sequence[Floats], sample_rows: Ints) -> list[_NumericEncoder]:
    """Return an encoder for each of `columns` that varies within `sample_rows`."""
    encoders = []
    for column in columns:
        log_values = np.log1p(take(column, sample_rows).astype(np.float64))
        known = log_values[~np.isnan(log_values)]
        if len(known) and known.std() > 1e-9:
            encoders.append(
                _NumericEncoder(column, known.min(), known.max(), known.mean(), known.std())
            )
    return encoders


def _fit_one_hot_encoders(
    columns: Sequence[CategoricalColumn], sample_rows: Ints
) -> list[_OneHotEncoder]:
    """Return an encoder for each of `columns` that has several levels within `sample_rows`."""
    encoders = []
    for column in columns:
        codes, counts = np.unique(column.codes[sample_rows], return_counts=True)
        if len(codes) > 1:
            most_frequent = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
            encoders.append(_OneHotEncoder(column, codes[most_frequent]))
    return encoders
