"""Untrained candidates: one model, a random split, and the prompt-length and oracle references."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import ClassVar

import numpy as np

from routecli.base.arrays import Floats, Ints
from routecli.base.hashing import draw_uniform
from routecli.optimize.candidates.base import (
    Candidate,
    RouteDict,
    build_value_grid,
    find_pareto_models,
)
from routecli.optimize.outcome_matrix import CandidateOutcomes, OutcomeMatrix
from routecli.policy.routes.learned import select_models_by_utility
from routecli.results.search import LENGTH_CURVE

_SPLIT_PERCENTS = range(2, 100, 2)
_LENGTH_QUANTILES = np.linspace(0, 1, 41)[1:-1]


@dataclass(frozen=True)
class SingleModelCandidate(Candidate):
    """Sends every task to one model."""

    kind: ClassVar[str] = "model"
    model_index: int

    @property
    def family(self) -> Hashable:
        return self.model_index

    def get_max_loss(self, matrix: OutcomeMatrix) -> float:
        return 0.0 if self.model_index == matrix.control_index else 1.0

    def evaluate_outcomes(self, matrix: OutcomeMatrix) -> CandidateOutcomes:
        return matrix.evaluate_single_model(self.model_index)

    def build_route(self, matrix: OutcomeMatrix) -> RouteDict:
        return {"model": matrix.model_names[self.model_index]}

    def describe_policy(self, matrix: OutcomeMatrix) -> str:
        return f"everything to {matrix.model_names[self.model_index]}"


@dataclass(frozen=True)
class SplitCandidate(Candidate):
    """Splits tasks at random between two models. Cost and score are expected values."""

    kind: ClassVar[str] = "split"
    cheap_model: int
    expensive_model: int
    expensive_percent: int

    @property
    def family(self) -> Hashable:
        return self.cheap_model, self.expensive_model

    def get_max_loss(self, matrix: OutcomeMatrix) -> float:
        if self.expensive_model == matrix.control_index:
            return 1 - self.expensive_percent / 100
        return self.expensive_percent / 100 if self.cheap_model == matrix.control_index else 1.0

    def evaluate_outcomes(self, matrix: OutcomeMatrix) -> CandidateOutcomes:
        expensive_fraction = self.expensive_percent / 100

        def compute_expectation(values: Floats) -> Floats:
            cheap_part = (1 - expensive_fraction) * values[:, self.cheap_model]
            return cheap_part + expensive_fraction * values[:, self.expensive_model]

        # Latency is sampled, because expected values would distort its percentiles.
        is_expensive = draw_uniform(matrix.tasks.conversation_key, 0, "split") < expensive_fraction
        latency_ms = np.where(
            is_expensive,
            matrix.latency_ms[:, self.expensive_model],
            matrix.latency_ms[:, self.cheap_model],
        )
        return CandidateOutcomes(
            compute_expectation(matrix.cost_usd), compute_expectation(matrix.score), latency_ms
        )

    def build_route(self, matrix: OutcomeMatrix) -> RouteDict:
        weights = {
            matrix.model_names[self.cheap_model]: f"{100 - self.expensive_percent}%",
            matrix.model_names[self.expensive_model]: f"{self.expensive_percent}%",
        }
        return {"split": weights}

    def describe_policy(self, matrix: OutcomeMatrix) -> str:
        return (
            f"a random {100 - self.expensive_percent}% to {matrix.model_names[self.cheap_model]}, "
            f"and the rest to {matrix.model_names[self.expensive_model]}"
        )


@dataclass(frozen=True)
class LengthThresholdCandidate(Candidate):
    """Sends prompts longer than `length_threshold` to the expensive model."""

    kind: ClassVar[str] = LENGTH_CURVE
    cheap_model: int
    expensive_model: int
    length_threshold: float

    def select_models(self, matrix: OutcomeMatrix) -> Ints:
        is_long = get_prompt_lengths(matrix) > self.length_threshold
        return np.where(is_long, self.expensive_model, self.cheap_model)

    def evaluate_outcomes(self, matrix: OutcomeMatrix) -> CandidateOutcomes:
        return matrix.evaluate_selector(self.select_models)

    def build_route(self, matrix: OutcomeMatrix) -> RouteDict:
        length_match = {_get_length_field(matrix): {"gt": self.length_threshold}}
        rules = [
            {"match": length_match, "route": matrix.model_names[self.expensive_model]},
            {"match": {}, "route": matrix.model_names[self.cheap_model]},
        ]
        return {"rules": rules}

    def describe_policy(self, matrix: OutcomeMatrix) -> str:
        return f"long prompts to {matrix.model_names[self.expensive_model]}"


def generate_single_model_candidates(matrix: OutcomeMatrix) -> Iterator[Candidate]:
    """Yield a candidate for each model of `matrix`."""
    return map(SingleModelCandidate, range(len(matrix.models)))


def generate_split_candidates(matrix: OutcomeMatrix) -> Iterator[Candidate]:
    """Yield the splits between each pair of Pareto-optimal models of `matrix`."""
    for cheap_model, expensive_model in combinations(find_pareto_models(matrix), 2):
        for percent in _SPLIT_PERCENTS:
            yield SplitCandidate(cheap_model, expensive_model, percent)


def generate_length_candidates(matrix: OutcomeMatrix) -> Iterator[Candidate]:
    """Yield the length thresholds for each pair of Pareto-optimal models of `matrix`."""
    thresholds = np.unique(np.quantile(get_prompt_lengths(matrix), _LENGTH_QUANTILES)).tolist()
    for cheap_model, expensive_model in combinations(find_pareto_models(matrix), 2):
        for threshold in thresholds:
            yield LengthThresholdCandidate(cheap_model, expensive_model, threshold)


def get_prompt_lengths(matrix: OutcomeMatrix) -> Floats:
    """Return each prompt's length in characters, or in tokens if `matrix` has no text."""
    lengths: Floats = getattr(matrix.tasks, _get_length_field(matrix))
    return np.nan_to_num(lengths)


def evaluate_oracle(matrix: OutcomeMatrix, point_count: int) -> list[CandidateOutcomes]:
    """Route by the true scores and costs of `matrix`, at about `point_count` success values."""
    select_models = partial(select_models_by_utility, matrix.score, matrix.cost_usd)
    values_usd = build_value_grid(matrix, select_models, point_count)
    return [matrix.evaluate_selection(select_models(value_usd)) for value_usd in values_usd]


def _get_length_field(matrix: OutcomeMatrix) -> str:
    return "prompt_chars" if matrix.has_text else "input_tokens"
