"""The interface of a candidate policy, and the parameter grids that several kinds share.

A success value is what a correct answer is worth in USD. It sets the trade-off between quality
and cost: a task goes to the model with the highest `score * success_value_usd - cost_usd`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

import numpy as np

from routecli.base.arrays import Floats, Ints
from routecli.optimize.outcome_matrix import CandidateOutcomes, OutcomeMatrix

# A route as written in a policy file, but with predictors instead of the names of their files.
type RouteDict = dict[str, Any]


class Candidate(ABC):
    """One policy with all of its parameters set, fitted to a training matrix."""

    kind: ClassVar[str]

    @property
    def family(self) -> Hashable:
        """Identifies the candidates of this kind that differ only in their cost-quality trade-off.

        A generator yields each family in ascending order of expected quality.
        """
        return None

    def get_max_loss(self, matrix: OutcomeMatrix) -> float:
        """Return the most by which the policy can score below the control of `matrix` on a task."""
        return 1.0

    @abstractmethod
    def evaluate_outcomes(self, matrix: OutcomeMatrix) -> CandidateOutcomes:
        """Return the policy's outcome on each task of `matrix`."""

    def cross_validate(self, training_matrix: OutcomeMatrix) -> Sequence[CandidateOutcomes]:
        """Estimate the outcomes on new data, routing each task by a fit without its fold.

        If there are several estimates, the candidate is scored by the worst. The first has the
        out-of-fold outcomes, and the last has those of the policy as it would be written.
        """
        return [self.evaluate_outcomes(training_matrix)]

    @abstractmethod
    def build_route(self, matrix: OutcomeMatrix) -> RouteDict:
        """Return the policy as a route, with the model names of `matrix`."""

    @abstractmethod
    def describe_policy(self, matrix: OutcomeMatrix) -> str:
        """Return a noun phrase for the report, with the model names of `matrix`."""

    def compute_priority(
        self, matrix: OutcomeMatrix, weak_model: int, strong_model: int
    ) -> Floats | None:
        """Rank the tasks of `matrix` by their predicted gain from `strong_model` over `weak_model`.

        The result does not depend on the threshold. It is None for a kind that has no ranking.
        """
        return None


def find_pareto_models(matrix: OutcomeMatrix) -> list[int]:
    """Return the control and the models that are Pareto-optimal in cost, score and latency."""
    p95_ms = np.nan_to_num([matrix.compute_p95(latency_ms) for latency_ms in matrix.latency_ms.T])
    cost_usd = matrix.compute_model_means(matrix.cost_usd)
    quality = matrix.compute_model_means(matrix.score)
    objectives = np.column_stack([-cost_usd, quality, -p95_ms])  # Higher is better.
    pareto_models = []
    for model_index, values in enumerate(objectives):
        dominates = (objectives >= values).all(axis=1) & (objectives > values).any(axis=1)
        if model_index == matrix.control_index or not dominates.any():
            pareto_models.append(model_index)
    return pareto_models


def compute_value_range_usd(matrix: OutcomeMatrix) -> tuple[float, float]:
    """Return the success values at which cost, and then quality, dominates routing in `matrix`."""
    mean_costs_usd = np.sort(matrix.compute_model_means(matrix.cost_usd))
    max_cost_usd = max(float(mean_costs_usd[-1]), 1e-9)
    cheapest_upgrade_usd = float(mean_costs_usd[1] - mean_costs_usd[0])
    return max(cheapest_upgrade_usd, max_cost_usd / 1000) / 4, max_cost_usd * 500


def build_value_grid(
    matrix: OutcomeMatrix, select_models: Callable[[float], Ints], point_count: int
) -> list[float]:
    """Return 0 and up to `point_count` success values for `matrix`.

    The grid is refined twice, so that `select_models` changes the model of about the same number
    of tasks from each value to the next.
    """
    log_values = np.log(np.geomspace(*compute_value_range_usd(matrix), point_count // 3))
    for grid_size in (point_count // 2, point_count):
        selections = np.array([select_models(value) for value in np.exp(log_values).tolist()])
        changed_fractions = (selections[1:] != selections[:-1]).mean(axis=1)
        # The constant keeps the cumulative sum strictly increasing, as interpolation requires.
        cumulative_change = np.r_[0, np.cumsum(changed_fractions + 0.05 / len(log_values))]
        even_steps = np.linspace(0, cumulative_change[-1], grid_size)
        log_values = np.interp(even_steps, cumulative_change, log_values)
    return [0.0, *sorted({float(f"{value:.4g}") for value in np.exp(log_values)})]
