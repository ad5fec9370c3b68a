"""`learned` candidates: one predictor of every model's score and cost, at many success values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from routecli.base.arrays import Floats, Ints
from routecli.base.formatting import format_list
from routecli.optimize.candidates.base import Candidate, RouteDict, build_value_grid
from routecli.optimize.outcome_matrix import CandidateOutcomes, OutcomeMatrix
from routecli.optimize.predictor_training import train_weights
from routecli.policy.predictors.linear_predictor import LinearPredictor
from routecli.policy.routes.learned import predict_scores_and_costs, select_models_by_utility

_VALUE_GRID_SIZE = 90
# A failed call costs 0, which has no logarithm. So cost ratios are floored at this times the mean.
_MIN_RELATIVE_COST_RATIO = 0.01
_DEFAULT_OUTPUT_TOKENS = 500  # For a log with costs but no token counts.
_MIN_DESCRIBED_FRACTION = 0.005  # A description omits the models with less of the traffic.


class _FittedRouter:
    """A score and cost predictor, shared by the candidates at every success value."""

    def __init__(self, training_matrix: OutcomeMatrix) -> None:
        output_tokens = training_matrix.compute_model_means(training_matrix.output_tokens)
        output_tokens[output_tokens == 0] = _DEFAULT_OUTPUT_TOKENS
        list_price_usd = training_matrix.estimate_costs_usd(output_tokens)
        cost_ratio = np.ones_like(list_price_usd)
        np.divide(training_matrix.cost_usd, list_price_usd, cost_ratio, where=list_price_usd > 0)
        mean_ratio = training_matrix.compute_model_means(cost_ratio)
        cost_ratio = np.maximum(cost_ratio, np.maximum(mean_ratio * _MIN_RELATIVE_COST_RATIO, 1e-4))
        weights = train_weights(
            training_matrix, training_matrix.inputs, training_matrix.score, cost_ratio
        )
        self.predictor = LinearPredictor(
            "router", training_matrix.model_names, output_tokens, weights.bias, weights.blocks
        )
        self._predictions_by_matrix = {
            training_matrix: predict_scores_and_costs(weights.out_of_fold_outputs, list_price_usd)
        }

    def predict_score_and_cost(self, matrix: OutcomeMatrix) -> tuple[Floats, Floats]:
        """Predict each cell of `matrix`. For the training matrix, predictions are out-of-fold."""
        if matrix not in self._predictions_by_matrix:
            outputs = self.predictor.bias + self.predictor.compute_logits(matrix.inputs)
            list_price_usd = matrix.estimate_costs_usd(self.predictor.output_tokens)
            self._predictions_by_matrix[matrix] = predict_scores_and_costs(outputs, list_price_usd)
        return self._predictions_by_matrix[matrix]

    def select_models(self, matrix: OutcomeMatrix, success_value_usd: float) -> Ints:
        """Return the model of highest expected utility for each task of `matrix`."""
        score, cost_usd = self.predict_score_and_cost(matrix)
        return select_models_by_utility(score, cost_usd, success_value_usd)


@dataclass(frozen=True)
class LearnedCandidate(Candidate):
    """A learned router at one success value."""

    kind: ClassVar[str] = "learned"
    router: _FittedRouter
    success_value_usd: float

    def select_models(self, matrix: OutcomeMatrix) -> Ints:
        return self.router.select_models(matrix, self.success_value_usd)

    def evaluate_outcomes(self, matrix: OutcomeMatrix) -> CandidateOutcomes:
        return matrix.evaluate_selector(self.select_models)

    def build_route(self, matrix: OutcomeMatrix) -> RouteDict:
        config = {
            "from": list(matrix.model_names),
            "success_worth_usd": self.success_value_usd,
            "weights": self.router.predictor,
        }
        return {"learned": config}

    def describe_policy(self, matrix: OutcomeMatrix) -> str:
        traffic_fractions = np.bincount(self.select_models(matrix), matrix.normalized_weight)
        names = [
            matrix.model_names[model_index]
            for model_index in np.argsort(-traffic_fractions)
            if traffic_fractions[model_index] >= _MIN_DESCRIBED_FRACTION
        ]
        return f"a learned router that selects among {format_list(names, 4)}"

    def compute_priority(self, matrix: OutcomeMatrix, weak_model: int, strong_model: int) -> Floats:
        score, _ = self.router.predict_score_and_cost(matrix)
        return score[:, strong_model] - score[:, weak_model]


def generate_learned_candidates(matrix: OutcomeMatrix) -> Iterator[Candidate]:
    """Fit a router to `matrix`, and yield it at each success value of a grid."""
    router = _FittedRouter(matrix)
    for value_usd in build_value_grid(
        matrix, partial(router.select_models, matrix), _VALUE_GRID_SIZE
    ):
        yield LearnedCandidate(router, value_usd)
