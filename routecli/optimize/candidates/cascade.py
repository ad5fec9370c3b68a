"""`cascade` candidates: two or three models in sequence, with a verifier between each pair."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, ClassVar, NamedTuple

import numpy as np

from routecli.base.arrays import Floats
from routecli.optimize.candidates.base import Candidate, RouteDict, find_pareto_models
from routecli.optimize.candidates.check_cascade import find_checked_models, generate_check_cascades
from routecli.optimize.outcome_matrix import MIN_COVERAGE, CandidateOutcomes, OutcomeMatrix
from routecli.optimize.predictor_training import train_weights
from routecli.optimize.ranking_metrics import compute_percentile_ranks
from routecli.policy.predictors.linear_predictor import (
    LearnedConfidence,
    LinearPredictor,
    compute_sigmoid,
)

# The number of thresholds to try for each verifier, by the number of verifiers in the cascade.
_GRID_SIZE_BY_VERIFIER_COUNT = {1: 50, 2: 8}
_MAX_VERIFIED_MODELS = 3


class _FittedVerifier:
    """Predicts whether one model's answers are correct.

    It uses a learned predictor or the logged `confidence`, whichever ranks the answers better.
    """

    def __init__(self, training_matrix: OutcomeMatrix, model_index: int) -> None:
        self.model_index = model_index
        score = training_matrix.score[:, model_index]
        # Each entry is a predictor (None for the logged confidence) and its confidences.
        signals: list[tuple[LinearPredictor | None, Floats]] = []
        if _has_logged_confidence(training_matrix, model_index):
            signals.append((None, np.nan_to_num(training_matrix.confidence[:, model_index])))
        if model_index in training_matrix.response_inputs:
            inputs = training_matrix.response_inputs[model_index]
            weights = train_weights(training_matrix, inputs, score[:, None])
            model_names = (training_matrix.model_names[model_index],)
            predictor = LinearPredictor(
                "verifier", model_names, np.empty(0), weights.bias, weights.blocks
            )
            signals.append((predictor, compute_sigmoid(weights.out_of_fold_outputs[:, 0])))
        self.predictor, confidence = max(
            signals, key=lambda signal: _compute_rank_covariance(training_matrix, signal[1], score)
        )
        self._confidence_by_matrix = {training_matrix: confidence}

    def predict_confidence(self, matrix: OutcomeMatrix) -> Floats:
        """Return the confidence in each answer of `matrix`, or -1 where the call failed.

        For the training matrix, learned confidences are out-of-fold.
        """
        if matrix not in self._confidence_by_matrix:
            if self.predictor:
                inputs = matrix.response_inputs[self.model_index]
                confidence = LearnedConfidence(self.predictor).predict_confidence(inputs)
            else:
                confidence = np.nan_to_num(matrix.confidence[:, self.model_index])
            self._confidence_by_matrix[matrix] = confidence
        has_answered = matrix.has_answered[:, self.model_index]
        return np.where(has_answered, self._confidence_by_matrix[matrix], -1)

    def build_threshold_grid(self, matrix: OutcomeMatrix, grid_size: int) -> list[float]:
        """Return about `grid_size` thresholds at the quantiles of the confidences in `matrix`.

        Each is midway between two distinct confidences, so that rounding cannot move tied tasks
        across it.
        """
        confidence = self.predict_confidence(matrix).clip(0, 1)
        distinct_values = np.unique(np.r_[0, confidence.round(3), 1])
        quantiles = np.quantile(confidence, np.linspace(0, 1, grid_size + 2)[1:])
        upper_indices = distinct_values.searchsorted(quantiles.round(3))
        upper_indices = upper_indices.clip(1, len(distinct_values) - 1)
        midpoints = (distinct_values[upper_indices - 1] + distinct_values[upper_indices]) / 2
        return sorted({round(float(midpoint), 4) for midpoint in midpoints})

    def build_acceptance_test(self, threshold: float) -> dict[str, Any]:
        """Return the `accept` block that accepts a confidence of at least `threshold`."""
        if self.predictor:
            return {"by": "learned", "min_confidence": threshold, "weights": self.predictor}
        return {"by": "recorded", "min_confidence": threshold}


class _VerifiedStep(NamedTuple):
    """A cascade step, which escalates when the confidence of `verifier` is below `threshold`."""

    verifier: _FittedVerifier
    threshold: float


@dataclass(frozen=True)
class CascadeCandidate(Candidate):
    """Tries each of `steps` in order, and then `final_model`, whose answer is always accepted."""

    kind: ClassVar[str] = "cascade"
    steps: tuple[_VerifiedStep, ...]
    final_model: int

    @property
    def model_indices(self) -> list[int]:
        return [*(step.verifier.model_index for step in self.steps), self.final_model]

    @property
    def family(self) -> Hashable:
        """The models, and every threshold but the last."""
        return tuple(self.model_indices), tuple(step.threshold for step in self.steps[:-1])

    def evaluate_outcomes(self, matrix: OutcomeMatrix) -> CandidateOutcomes:
        call_masks = [np.ones(len(matrix), bool)]
        for step in self.steps:
            is_rejected = step.verifier.predict_confidence(matrix) < step.threshold
            call_masks.append(call_masks[-1] & is_rejected)
        cost_usd, score, latency_ms = np.zeros((3, len(matrix)))
        for model_index, is_called in zip(self.model_indices, call_masks, strict=True):
            cost_usd += matrix.compute_call_costs_usd(model_index, is_called)
            latency_ms += np.where(is_called, matrix.latency_ms[:, model_index], 0)
            score = np.where(is_called, matrix.score[:, model_index], score)
        return CandidateOutcomes(cost_usd, score, latency_ms)

    def build_route(self, matrix: OutcomeMatrix) -> RouteDict:
        verified_steps = [
            {
                "route": matrix.model_names[step.verifier.model_index],
                "accept": step.verifier.build_acceptance_test(step.threshold),
            }
            for step in self.steps
        ]
        return {"cascade": [*verified_steps, {"route": matrix.model_names[self.final_model]}]}

    def describe_policy(self, matrix: OutcomeMatrix) -> str:
        names = [matrix.model_names[model_index] for model_index in self.model_indices]
        return f"a cascade from {' to '.join(names)}"

    def compute_priority(
        self, matrix: OutcomeMatrix, weak_model: int, strong_model: int
    ) -> Floats | None:
        verifier = self.steps[0].verifier
        return -verifier.predict_confidence(matrix) if verifier.model_index == weak_model else None


def find_verifiable_models(matrix: OutcomeMatrix) -> list[int]:
    """Return the models of `matrix` whose answers some `accept` test can read."""
    return sorted({*_find_models_with_responses(matrix), *find_checked_models(matrix)})


def _find_models_with_responses(matrix: OutcomeMatrix) -> list[int]:
    """Return the models of `matrix` with responses or confidences, except the most expensive."""
    return [
        model_index
        for model_index in range(len(matrix.models) - 1)
        if model_index in matrix.response_inputs or _has_logged_confidence(matrix, model_index)
    ]


def generate_cascade_candidates(matrix: OutcomeMatrix) -> Iterator[Candidate]:
    """Yield the cascades of `matrix` in ascending order of model cost, on a grid of thresholds."""
    yield from generate_check_cascades(matrix)
    pareto_models = find_pareto_models(matrix)
    verifiable_models = _find_models_with_responses(matrix)
    verifiable_models.sort(key=lambda model_index: model_index not in pareto_models)
    verified_models = sorted(verifiable_models[:_MAX_VERIFIED_MODELS])
    verifiers = [_FittedVerifier(matrix, model_index) for model_index in verified_models]
    quality = matrix.compute_model_means(matrix.score)
    for verifier_count, grid_size in _GRID_SIZE_BY_VERIFIER_COUNT.items():
        for sequence in combinations(verifiers, verifier_count):
            later_models = range(sequence[-1].model_index + 1, len(matrix.models))
            best_later_model = max(later_models, key=lambda model_index: quality[model_index])
            final_models = {best_later_model, *set(later_models).intersection(pareto_models)}
            grids = [verifier.build_threshold_grid(matrix, grid_size) for verifier in sequence]
            for final_model, thresholds in product(sorted(final_models), product(*grids)):
                steps = tuple(map(_VerifiedStep, sequence, thresholds, strict=True))
                yield CascadeCandidate(steps, final_model)


def _has_logged_confidence(matrix: OutcomeMatrix, model_index: int) -> bool:
    """Return whether nearly every answer of `model_index` has a `confidence` in `matrix`."""
    confidence = matrix.confidence[matrix.has_answered[:, model_index], model_index]
    return bool(len(confidence) and (~np.isnan(confidence)).mean() >= MIN_COVERAGE)


def _compute_rank_covariance(matrix: OutcomeMatrix, confidence: Floats, score: Floats) -> float:
    """Return the covariance of `score` with the ranks of `confidence`, which grows with ROC AUC."""
    centered_score = score - matrix.compute_mean(score)
    return matrix.compute_mean(compute_percentile_ranks(confidence) * centered_score)
