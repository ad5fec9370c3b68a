"""`cascade` candidates that escalate when the logged check of a model's answer failed."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar

import numpy as np

from routecli.base.arrays import Floats
from routecli.optimize.candidates.base import Candidate, RouteDict, find_pareto_models
from routecli.optimize.outcome_matrix import MIN_COVERAGE, CandidateOutcomes, OutcomeMatrix

_MAX_CHECKED_MODELS = 5
_MAX_CHECKED_STEPS = 2


@dataclass(frozen=True)
class CheckCascadeCandidate(Candidate):
    """Tries each of `checked_models` until a check passes, and then `final_model`."""

    kind: ClassVar[str] = "cascade"
    checked_models: tuple[int, ...]
    final_model: int

    @property
    def model_indices(self) -> list[int]:
        return [*self.checked_models, self.final_model]

    @property
    def family(self) -> Hashable:
        """The models. A check has no threshold, so each candidate is its own family."""
        return "check", tuple(self.model_indices)

    def evaluate_outcomes(self, matrix: OutcomeMatrix) -> CandidateOutcomes:
        """Return the expectation on each task of `matrix`, over the replicates of each model."""
        assert matrix.check_results
        cost_usd, score, latency_ms = np.zeros((3, len(matrix)))
        reach_probability = np.ones(len(matrix))
        for model_index in self.model_indices:
            call_costs_usd = matrix.compute_call_costs_usd(model_index, reach_probability > 0)
            cost_usd += reach_probability * call_costs_usd
            latency_ms += np.where(
                reach_probability > 0, reach_probability * matrix.latency_ms[:, model_index], 0
            )
            if model_index == self.final_model:
                break
            passed_score = matrix.check_results.passed_score[:, model_index]
            has_answered = matrix.has_answered[:, model_index]
            score += reach_probability * np.nan_to_num(passed_score) * has_answered
            reach_probability *= 1 - _get_pass_rates(matrix, model_index)
        score += reach_probability * matrix.score[:, self.final_model]
        return CandidateOutcomes(cost_usd, score, latency_ms)

    def build_route(self, matrix: OutcomeMatrix) -> RouteDict:
        checked_steps = [
            {"route": matrix.model_names[model_index], "accept": {"by": "check"}}
            for model_index in self.checked_models
        ]
        return {"cascade": [*checked_steps, {"route": matrix.model_names[self.final_model]}]}

    def describe_policy(self, matrix: OutcomeMatrix) -> str:
        names = [matrix.model_names[model_index] for model_index in self.model_indices]
        return f"a cascade from {' to '.join(names)} on a failed check"

    def compute_priority(
        self, matrix: OutcomeMatrix, weak_model: int, strong_model: int
    ) -> Floats | None:
        return (
            -_get_pass_rates(matrix, weak_model) if self.checked_models[0] == weak_model else None
        )


def find_checked_models(matrix: OutcomeMatrix) -> list[int]:
    """Return the models of `matrix` with a check of nearly every answer, but not the costliest."""
    if not matrix.check_results:
        return []
    has_check = ~np.isnan(matrix.check_results.pass_rate) & matrix.has_answered
    answer_counts = np.maximum(matrix.has_answered.sum(axis=0), 1)
    coverage = has_check.sum(axis=0) / answer_counts
    return np.flatnonzero(coverage[:-1] >= MIN_COVERAGE).tolist()


def generate_check_cascades(matrix: OutcomeMatrix) -> Iterator[Candidate]:
    """Yield the cascades of the checked models of `matrix`, in ascending order of model cost."""
    checked_models = find_checked_models(matrix)
    if not checked_models:
        return
    pareto_models = find_pareto_models(matrix)
    checked_models.sort(key=lambda model_index: model_index not in pareto_models)
    checked_models = sorted(checked_models[:_MAX_CHECKED_MODELS])
    final_models = sorted({*pareto_models, matrix.control_index})
    for step_count in range(1, _MAX_CHECKED_STEPS + 1):
        for sequence in combinations(checked_models, step_count):
            for final_model in final_models:
                if final_model > sequence[-1]:
                    yield CheckCascadeCandidate(sequence, final_model)


def _get_pass_rates(matrix: OutcomeMatrix, model_index: int) -> Floats:
    """Return the pass rate of `model_index` on each task, or 0 for a failed or unchecked call."""
    assert matrix.check_results
    pass_rate = np.nan_to_num(matrix.check_results.pass_rate[:, model_index])
    return np.asarray(pass_rate * matrix.has_answered[:, model_index])
