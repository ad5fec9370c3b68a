"""The ridge regression and its leave-one-out residuals against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge, RidgeCV

from routecli.forecast.ridge import PENALTIES, Covariates, RidgeDesignMatrix
from routecli.workload.tables import CategoricalColumn

TASK_COUNT = 120
SAMPLE_ROWS = np.arange(0, TASK_COUNT, 2)


def build_reference_features(token_counts, category_codes):
    """Encode every task as documented: standardized log1p within the sample's range, one-hot."""
    log_counts = np.log1p(token_counts)
    sampled = log_counts[SAMPLE_ROWS]
    standardized = (log_counts.clip(sampled.min(), sampled.max()) - sampled.mean()) / sampled.std()
    return np.column_stack([standardized, np.eye(3)[category_codes]])


@pytest.mark.parametrize("noise_scale", [0.3, 4])
def test_fit_matches_scikit_learn(noise_scale):
    rng = np.random.default_rng(0)
    token_counts = rng.lognormal(5, 1, TASK_COUNT)
    category_codes = rng.integers(3, size=TASK_COUNT)
    features = build_reference_features(token_counts, category_codes)
    sample_features = features[SAMPLE_ROWS]
    target = sample_features @ [1, 0, 0.5, -1] + rng.normal(2, noise_scale, len(SAMPLE_ROWS))
    weight = rng.uniform(1, 5, len(SAMPLE_ROWS))

    covariates = Covariates([token_counts], [CategoricalColumn(category_codes, ["a", "b", "c"])])
    fit = RidgeDesignMatrix(covariates, SAMPLE_ROWS, weight).fit_target(target)

    unit_mean_weight = weight / weight.mean()
    reference = RidgeCV(alphas=PENALTIES).fit(sample_features, target, unit_mean_weight)
    assert fit.penalty == reference.alpha_
    assert fit.predict_rows(np.arange(TASK_COUNT)) == pytest.approx(reference.predict(features))
    assert fit.fitted_values == pytest.approx(reference.predict(sample_features))
    for index in range(0, len(target), 10):
        is_training = np.arange(len(target)) != index
        refit = Ridge(alpha=fit.penalty).fit(
            sample_features[is_training], target[is_training], unit_mean_weight[is_training]
        )
        expected = target[index] - refit.predict(sample_features[[index]])[0]
        assert fit.held_out_residuals[index] == pytest.approx(expected)
