"""The solvers against scikit-learn."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import GammaRegressor, LogisticRegression, Ridge

from routecli.optimize.solvers import fit_nonnegative_glm, solve_sparse_ridge

TASK_COUNT = 300


@pytest.mark.parametrize(
    ("solver_options", "max_relative_error"),
    [({"tolerance": 1e-6, "max_iterations": 200}, 1e-3), ({}, 0.1)],
    ids=["converged", "default tolerance"],
)
def test_sparse_ridge_matches_scikit_learn(solver_options, max_relative_error):
    rng = np.random.default_rng(0)
    features = rng.random((TASK_COUNT, 40)) * (rng.random((TASK_COUNT, 40)) < 0.2)
    targets = 5 + features @ rng.normal(size=(40, 2)) + rng.normal(size=(TASK_COUNT, 2))
    is_training = np.arange(TASK_COUNT)[:, None] % 3 != np.arange(3)
    sample_weights = rng.uniform(0.5, 2, (TASK_COUNT, 1)) * is_training
    coefficients, predictions = solve_sparse_ridge(
        csr_array(features, dtype=np.float32), targets, sample_weights, 3, **solver_options
    )
    for fold, weight in enumerate(sample_weights.T):
        reference = Ridge(alpha=3).fit(features, targets, sample_weight=weight)
        centered = reference.predict(features) - np.average(targets, axis=0, weights=weight)
        for actual, expected in ((coefficients, reference.coef_.T), (predictions, centered)):
            error = np.linalg.norm(actual[:, fold] - expected)
            assert error < max_relative_error * np.linalg.norm(expected)


@pytest.mark.parametrize("family", ["binomial", "gamma"])
def test_glm_matches_scikit_learn(family):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(TASK_COUNT, 2))
    weight = rng.uniform(0.5, 2, TASK_COUNT)
    odds = np.exp(0.3 + features @ [1.0, 0.5])
    if family == "binomial":
        target = (rng.random(TASK_COUNT) < odds / (1 + odds)).astype(float)
        reference = LogisticRegression(alpha=2, tol=1e-8)
    else:
        target = rng.gamma(4, odds / 4)
        reference = GammaRegressor(alpha=2 / weight.sum(), tol=1e-8)
    reference.fit(features, target, sample_weight=weight)
    expected = np.r_[reference.intercept_, reference.coef_.ravel()]
    actual = fit_nonnegative_glm(features, target, weight, family, penalty=2)
    assert actual == pytest.approx(expected, abs=1e-3)


def test_glm_sets_negative_slope_to_zero():
    features = np.random.default_rng(0).normal(size=(TASK_COUNT, 2))
    target = (features @ [1, -1] > 0).astype(float)
    _, positive_slope, negative_slope = fit_nonnegative_glm(
        features, target, np.ones(TASK_COUNT), "binomial", penalty=1
    )
    assert positive_slope > 1
    assert negative_slope == 0
