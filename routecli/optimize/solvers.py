"""The regression solvers that train predictors: sparse ridge, and small generalized linear models.

They do not use scikit-learn, which is slow to import and fits one sample weighting at a time.
"""

from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from routecli.base.arrays import Floats
from routecli.policy.predictors.linear_predictor import compute_sigmoid

type GlmFamily = Literal["binomial", "gamma"]

_GLM_INTERCEPT_PENALTY = 0.01
_GLM_MAX_ITERATIONS = 12
_GLM_MAX_STEP = 4
_GLM_TOLERANCE = 1e-3


def solve_sparse_ridge(
    design_matrix: csr_array,
    targets: Floats,
    sample_weights: Floats,
    penalty: float,
    tolerance: float = 0.04,
    max_iterations: int = 30,
) -> tuple[Floats, Floats]:
    """Fit a ridge regression for each target under each weighting, by conjugate gradients.

    The regressions share each pass over `design_matrix`, which dominates the run time. Each has
    an unpenalized intercept, which is removed by centering.

    Args:
        design_matrix: The features, with shape (tasks, features).
        targets: The target values, with shape (tasks, targets).
        sample_weights: The weightings, with shape (tasks, weightings). 0 holds a task out.
        penalty: The L2 penalty.
        tolerance: The residual norm, relative to the initial one, at which iteration stops.
        max_iterations: The maximum number of iterations.

    Returns:
        The coefficients, with shape (features, weightings, targets), and the centered
        predictions, with shape (tasks, weightings, targets).
    """
    weighting_count = sample_weights.shape[1]
    target_count = targets.shape[1]
    # Each column from here on is one regression.
    weights = np.repeat(sample_weights, target_count, axis=1).astype(np.float32)
    normalized_weights = weights / weights.sum(axis=0)
    tiled_targets = np.tile(targets, weighting_count).astype(np.float32)

    def center_columns(values: Floats) -> Floats:
        return np.asarray(values - _compute_column_dots(normalized_weights, values))

    # Jacobi preconditioner: without it, frequent n-grams would take most of the iterations.
    diagonal = design_matrix.power(2).sum(axis=0)[:, None] * float(sample_weights.mean())
    preconditioner = 1 / (diagonal + penalty)
    residual = design_matrix.T @ (weights * center_columns(tiled_targets))
    coefficients = np.zeros_like(residual)
    direction = preconditioner * residual
    squared_norm = _compute_column_dots(residual, direction)
    max_squared_norm = tolerance**2 * squared_norm + 1e-8
    for _ in range(max_iterations):
        if (squared_norm <= max_squared_norm).all():
            break
        weighted_predictions = weights * center_columns(design_matrix @ direction)
        hessian_product = design_matrix.T @ weighted_predictions + penalty * direction
        step_size = squared_norm / np.maximum(
            _compute_column_dots(direction, hessian_product), 1e-20
        )
        coefficients += step_size * direction
        residual -= step_size * hessian_product
        preconditioned_residual = preconditioner * residual
        previous_squared_norm = squared_norm
        squared_norm = _compute_column_dots(residual, preconditioned_residual)
        direction *= squared_norm / np.maximum(previous_squared_norm, 1e-20)
        direction += preconditioned_residual

    predictions = center_columns(design_matrix @ coefficients)
    return (
        coefficients.reshape(len(coefficients), weighting_count, target_count),
        predictions.reshape(len(predictions), weighting_count, target_count),
    )


def fit_nonnegative_glm(
    features: Floats, target: Floats, weight: Floats, family: GlmFamily, penalty: float
) -> Floats:
    """Fit a generalized linear model with nonnegative slopes, by Fisher scoring.

    Args:
        features: The features, with shape (tasks, features).
        target: The target of each task.
        weight: The sampling weight of each task.
        family: "binomial" for logistic regression, or "gamma" for a gamma model with a log link.
        penalty: The L2 penalty on the slopes.

    Returns:
        The intercept, followed by the slopes.
    """
    design_matrix = np.column_stack([np.ones(len(target)), features])
    penalty_matrix = np.diag([_GLM_INTERCEPT_PENALTY, *[penalty] * features.shape[1]])
    coefficients = np.zeros(design_matrix.shape[1])
    if family == "gamma":
        coefficients[0] = np.log(np.average(target, weights=weight))
    for _ in range(_GLM_MAX_ITERATIONS):
        linear_predictions = design_matrix @ coefficients
        if family == "binomial":
            means = compute_sigmoid(linear_predictions)
            residuals = target - means
            working_weight = weight * means * (1 - means)
        else:
            residuals = target / np.exp(linear_predictions) - 1
            working_weight = weight
        information = (design_matrix.T * working_weight) @ design_matrix + penalty_matrix
        gradient = design_matrix.T @ (weight * residuals) - penalty_matrix @ coefficients
        step = np.linalg.solve(information, gradient)
        step_length = np.abs(step).max()
        coefficients += step / max(1, step_length / _GLM_MAX_STEP)
        if step_length < _GLM_TOLERANCE:
            break
    is_negative = coefficients[1:] < 0
    if is_negative.any():
        return fit_nonnegative_glm(features * ~is_negative, target, weight, family, penalty)
    return coefficients


def _compute_column_dots(left: Floats, right: Floats) -> Floats:
    """Return the dot product of each column of `left` with the same column of `right`."""
    return np.asarray(np.einsum("ij,ij->j", left, right))
