"""Train a linear predictor: ridge regression, calibrated on its out-of-fold predictions.

Ridge is underconfident on a small sample and overconfident on noise. So the targets are regressed
on its out-of-fold predictions, as in Platt scaling. Both steps are linear before the link
function, so they are merged into one set of weights.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack

from routecli.base.arrays import Floats
from routecli.optimize.outcome_matrix import OutcomeMatrix
from routecli.optimize.solvers import fit_nonnegative_glm, solve_sparse_ridge
from routecli.policy.predictors.hashed_ngrams import NgramCounts
from routecli.policy.predictors.input_features import PredictorInputs
from routecli.policy.predictors.linear_predictor import NumericWeights, TfidfWeights

type WeightBlock = TfidfWeights | NumericWeights

_RIDGE_PENALTY = 3
_MAX_VOCABULARY_SIZE = 50_000
_MIN_DOCUMENT_FREQUENCY = 2
# Scaling a block down penalizes it more. By default, a TF-IDF row has an L2 norm of 1.
_TFIDF_SCALES = {"label_terms": 0.6, "finish_terms": 0.3}
_NUMERIC_SCALE = 0.1
# A target with a smaller standard deviation is treated as constant, which saves its regression.
_MIN_TARGET_STANDARD_DEVIATION = 0.02
_SCORE_CALIBRATION_PENALTY = 0.1
_COST_CALIBRATION_PENALTY = 1.0


@dataclass(frozen=True)
class TrainedWeights:
    """The parameters of a `LinearPredictor`, and its outputs on the training tasks."""

    bias: Floats
    blocks: dict[str, WeightBlock]
    out_of_fold_outputs: Floats  # Shape (tasks, outputs), each from a fit without the task's fold.


def train_weights(
    matrix: OutcomeMatrix, inputs: PredictorInputs, score: Floats, cost_ratio: Floats | None = None
) -> TrainedWeights:
    """Train a predictor of the log-odds of `score`, followed by the logarithm of `cost_ratio`.

    Args:
        matrix: The training tasks, with their folds and weights.
        inputs: The feature blocks, by name.
        score: The scores, with shape (tasks, models).
        cost_ratio: Each cost divided by its list price, with shape (tasks, models).
    """
    feature_blocks = [_build_feature_block(name, values) for name, values in inputs.items()]
    design_matrix = csr_array(hstack([block.features for block in feature_blocks], format="csr"))
    targets = score if cost_ratio is None else np.hstack([score, np.log(cost_ratio)])
    varying_targets = np.flatnonzero(targets.std(axis=0) >= _MIN_TARGET_STANDARD_DEVIATION)
    weight = matrix.weight / matrix.weight.mean()

    fold_masks = list(matrix.iter_fold_masks())
    training_weights = np.column_stack([weight * ~is_held_out for is_held_out in fold_masks])
    fold_coefficients, fold_predictions = solve_sparse_ridge(
        design_matrix, targets[:, varying_targets], training_weights, _RIDGE_PENALTY
    )
    out_of_fold_predictions = np.zeros(targets.shape)
    for fold, is_held_out in enumerate(fold_masks):
        cells = (np.flatnonzero(is_held_out)[:, None], varying_targets)
        out_of_fold_predictions[cells] = fold_predictions[is_held_out, fold]
    bias, calibration_matrix = _fit_calibration(out_of_fold_predictions, score, cost_ratio, weight)

    # The folds' coefficients are averaged instead of refitted on every task. A refit would shrink
    # less than the out-of-fold predictions, on which the thresholds are tuned.
    coefficients = fold_coefficients.mean(axis=1) @ calibration_matrix[varying_targets]
    block_ends = np.cumsum([block.features.shape[1] for block in feature_blocks])
    block_coefficients = np.split(coefficients, block_ends[:-1])
    weight_blocks = {}
    # The ridge predictions are centered and the stored blocks are not, so the bias compensates.
    mean_output = np.zeros(len(bias))
    for name, block, values in zip(inputs, feature_blocks, block_coefficients, strict=True):
        weight_blocks[name] = block.build_weights(values)
        mean_output += block.compute_feature_means(matrix.normalized_weight) @ values
    out_of_fold_outputs = bias + out_of_fold_predictions @ calibration_matrix
    return TrainedWeights(bias - mean_output, weight_blocks, out_of_fold_outputs)


class _NumericFeatureBlock:
    """The standardized columns of the design matrix for one numeric input."""

    def __init__(self, values: Floats) -> None:
        self._values = values
        standard_deviation = values.std(axis=0)
        # A constant column gets a scale of 0.
        self._scale = _NUMERIC_SCALE / np.where(
            standard_deviation > 1e-6, standard_deviation, np.inf
        )
        self.features = csr_array(((values - values.mean(axis=0)) * self._scale).astype(np.float32))

    def compute_feature_means(self, normalized_weight: Floats) -> Floats:
        """Return the mean of each scaled, uncentered feature under `normalized_weight`."""
        return np.asarray(normalized_weight @ self._values * self._scale)

    def build_weights(self, coefficients: Floats) -> WeightBlock:
        """Convert `coefficients` of the scaled features to weights for the raw values."""
        weights = coefficients * self._scale[:, None]
        return NumericWeights(self._values.min(axis=0), self._values.max(axis=0), weights)


class _TfidfFeatureBlock:
    """The TF-IDF columns of the design matrix for the most frequent n-grams of one text input."""

    def __init__(self, ngrams: NgramCounts, scale: float) -> None:
        document_frequency = np.bincount(ngrams.buckets)
        buckets = np.flatnonzero(document_frequency >= _MIN_DOCUMENT_FREQUENCY)
        frequency_order = np.argsort(-document_frequency[buckets], kind="stable")
        buckets = np.sort(buckets[frequency_order[:_MAX_VOCABULARY_SIZE]])
        idf = 1 + np.log((1 + ngrams.text_count) / (1 + document_frequency[buckets]))
        self._vectorizer = TfidfWeights(
            buckets.astype(np.int32), idf.astype(np.float16), np.empty(0)
        )
        self._scale = scale
        rows, columns, values = self._vectorizer.compute_tfidf_entries(ngrams)
        row_offsets = np.searchsorted(rows, np.arange(ngrams.text_count + 1)).astype(np.int32)
        scaled_values = (values * scale).astype(np.float32)
        shape = (ngrams.text_count, len(buckets))
        self.features = csr_array((scaled_values, columns, row_offsets), shape)

    def compute_feature_means(self, normalized_weight: Floats) -> Floats:
        """Return the mean of each scaled feature under `normalized_weight`."""
        return np.asarray(self.features.T @ normalized_weight.astype(np.float32))

    def build_weights(self, coefficients: Floats) -> WeightBlock:
        """Convert `coefficients` of the scaled features to weights for unscaled TF-IDF."""
        return replace(self._vectorizer, weights=(coefficients * self._scale).astype(np.float16))


def _build_feature_block(
    name: str, values: NgramCounts | Floats
) -> _TfidfFeatureBlock | _NumericFeatureBlock:
    if isinstance(values, NgramCounts):
        return _TfidfFeatureBlock(values, _TFIDF_SCALES.get(name, 1))
    return _NumericFeatureBlock(values)


def _fit_calibration(
    predictions: Floats, score: Floats, cost_ratio: Floats | None, weight: Floats
) -> tuple[Floats, Floats]:
    """Return the bias and the matrix that map out-of-fold `predictions` to calibrated outputs.

    A model's `score` is regressed on the mean prediction over all models (the task's difficulty)
    and on its own deviation from that mean, so that a noisy deviation is shrunk separately.

    Slopes must be nonnegative. Without signal, a fold's residuals are negatively correlated with
    the predictions from the other folds, so a negative slope would appear to fit.
    """
    model_count = score.shape[1]
    output_count = predictions.shape[1]
    identity = np.eye(output_count)
    mean_score_vector = identity[:, :model_count].mean(axis=1)
    bias = np.empty(output_count)
    calibration_matrix = np.empty_like(identity)
    for output in range(output_count):
        if output < model_count:
            basis = np.column_stack([mean_score_vector, identity[output] - mean_score_vector])
            target = score[:, output]
            coefficients = fit_nonnegative_glm(
                predictions @ basis, target, weight, "binomial", _SCORE_CALIBRATION_PENALTY
            )
        else:
            assert cost_ratio is not None
            basis = identity[:, [output]]
            target = cost_ratio[:, output - model_count]
            coefficients = fit_nonnegative_glm(
                predictions @ basis, target, weight, "gamma", _COST_CALIBRATION_PENALTY
            )
        bias[output] = coefficients[0]
        calibration_matrix[:, output] = basis @ coefficients[1:]
    return bias, calibration_matrix
