"""`rules` candidates: short decision lists, learned greedily by a lower bound on utility gain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from routecli.base.arrays import Bools, Floats, Ints
from routecli.base.formatting import format_count, format_list
from routecli.base.threads import map_in_threads
from routecli.optimize.candidates.base import Candidate, RouteDict, compute_value_range_usd
from routecli.optimize.candidates.rule_conditions import (
    MIN_TASKS_PER_RULE,
    RuleCondition,
    generate_conditions,
)
from routecli.optimize.outcome_matrix import CandidateOutcomes, OutcomeMatrix

_MAX_RULES = 4
_VALUE_GRID_SIZE = 24
# The standard errors subtracted from a condition's gain. This corrects for multiple comparisons,
# so it is larger for the operators with more conditions.
_Z_BY_OPERATOR = {"is": 0.7, "gt": 2.0, "lte": 2.0, "contains": 3.0}
# A rule that gains less than this fraction of the control's cost does not justify its complexity.
_MIN_RELATIVE_GAIN = 0.005


class _Rule(NamedTuple):
    """Sends the tasks that match `condition` to the model at `model_index`."""

    condition: RuleCondition
    model_index: int


class _RuleProposal(NamedTuple):
    """A possible next rule: a union of conditions, with a lower bound on its gain."""

    gain_bound_usd: float
    condition_indices: Ints
    alternative_index: int  # An index into the models other than the default.


@dataclass
class _PartialRuleList:
    """A rule list under construction."""

    success_value_usd: float
    default_model: int
    matched_models: Ints  # The model of the first matching rule for each task, or -1.
    rules: list[_Rule] = field(default_factory=list)

    @property
    def selected_models(self) -> Ints:
        return np.where(self.matched_models < 0, self.default_model, self.matched_models)


@dataclass(frozen=True, eq=False)
class RulesCandidate(Candidate):
    """Routes by the first of `rules` that matches, or else to `default_model`."""

    kind: ClassVar[str] = "rules"
    rules: tuple[_Rule, ...]
    default_model: int
    out_of_fold_models: Ints  # Each training task's model, by a list learned without its fold.

    def select_models(self, matrix: OutcomeMatrix) -> Ints:
        """Return the model index for each task of `matrix`."""
        selected_models = np.full(len(matrix), self.default_model)
        for rule in reversed(self.rules):
            selected_models[rule.condition.match_tasks(matrix)] = rule.model_index
        return selected_models

    def evaluate_outcomes(self, matrix: OutcomeMatrix) -> CandidateOutcomes:
        return matrix.evaluate_selector(self.select_models)

    def cross_validate(self, training_matrix: OutcomeMatrix) -> Sequence[CandidateOutcomes]:
        """Return the out-of-fold and the in-sample outcomes on `training_matrix`.

        Both count, because the lists learned at one success value can differ widely between folds.
        """
        # Only the in-sample outcomes include cache misses: the folds' lists are not retained, so
        # their models for previous turns are unknown.
        out_of_fold_outcomes = training_matrix.evaluate_selection(
            self.out_of_fold_models, previous_models=self.out_of_fold_models
        )
        return [out_of_fold_outcomes, self.evaluate_outcomes(training_matrix)]

    def build_route(self, matrix: OutcomeMatrix) -> RouteDict:
        rules = [
            {"match": rule.condition.to_match_dict(), "route": matrix.model_names[rule.model_index]}
            for rule in self.rules
        ]
        return {"rules": [*rules, {"match": {}, "route": matrix.model_names[self.default_model]}]}

    def describe_policy(self, matrix: OutcomeMatrix) -> str:
        fields = (rule.condition.field.replace("contains", "keywords") for rule in self.rules)
        return f"{format_count(len(self.rules), 'rule')} on {format_list(dict.fromkeys(fields))}"


def generate_rules_candidates(matrix: OutcomeMatrix) -> Iterator[Candidate]:
    """Yield the nonempty rule list that `matrix` gives at each success value of a grid."""
    learner = _RuleListLearner(matrix)
    min_value_usd, max_value_usd = compute_value_range_usd(matrix)
    grid_usd = np.geomspace(min_value_usd * 3, max_value_usd / 8, _VALUE_GRID_SIZE)
    all_lists = learner.fit_rule_lists(np.ones(len(matrix), bool), grid_usd)
    rule_lists = [rule_list for rule_list in all_lists if rule_list.rules]
    if not rule_lists:
        return

    values_usd = np.array([rule_list.success_value_usd for rule_list in rule_lists])
    out_of_fold_models = np.zeros((len(rule_lists), len(matrix)), np.int16)
    fold_masks = list(matrix.iter_fold_masks())
    lists_by_fold = map_in_threads(
        lambda is_held_out: learner.fit_rule_lists(~is_held_out, values_usd), fold_masks
    )
    for is_held_out, fold_lists in zip(fold_masks, lists_by_fold, strict=True):
        out_of_fold_models[:, is_held_out] = [
            fold_list.selected_models[is_held_out] for fold_list in fold_lists
        ]
    for rule_list, model_indices in zip(rule_lists, out_of_fold_models, strict=True):
        yield RulesCandidate(tuple(rule_list.rules), rule_list.default_model, model_indices)


def compute_rules_priority(
    candidates: Sequence[Candidate], matrix: OutcomeMatrix, strong_model: int
) -> Floats:
    """Count, for each task of `matrix`, the `candidates` that send it to `strong_model`."""
    vote_counts = np.zeros(len(matrix))
    for candidate in candidates:
        if isinstance(candidate, RulesCandidate):
            vote_counts += candidate.select_models(matrix) == strong_model
    return vote_counts


class _RuleListLearner:
    """Learns rule lists by sequential covering: each rule is fitted to the unmatched tasks."""

    def __init__(self, matrix: OutcomeMatrix) -> None:
        self._matrix = matrix
        self._conditions, self._matches_by_task = generate_conditions(matrix)
        self._matches_by_condition = csr_array(self._matches_by_task.T)
        z_values = [_Z_BY_OPERATOR[condition.operator] for condition in self._conditions]
        self._z_values = np.array(z_values)[:, None]
        indices_by_label: dict[str, list[int]] = {}
        for index, condition in enumerate(self._conditions):
            if condition.operator == "is":
                indices_by_label.setdefault(condition.field, []).append(index)
        self._label_condition_indices = [
            np.array(indices_by_label[label]) for label in sorted(indices_by_label)
        ]
        self._min_gain_usd = _MIN_RELATIVE_GAIN * matrix.compute_mean(matrix.control_cost_usd)

    def fit_rule_lists(self, is_training: Bools, values_usd: Floats) -> list[_PartialRuleList]:
        """Learn a list for each success value in `values_usd`, from the tasks in `is_training`."""
        matrix = self._matrix
        normalized_weight = is_training * matrix.weight / (is_training @ matrix.weight)
        weighted_score = matrix.score.T * normalized_weight
        weighted_cost_usd = matrix.cost_usd.T * normalized_weight
        # Shape (success values, models, tasks).
        utilities_usd = values_usd[:, None, None] * weighted_score - weighted_cost_usd
        utilities_usd = utilities_usd.astype(np.float32)
        return [
            self._fit_rule_list(value_usd, utility_usd, is_training)
            for value_usd, utility_usd in zip(values_usd.tolist(), utilities_usd, strict=True)
        ]

    def _fit_rule_list(
        self, success_value_usd: float, utility_usd: Floats, is_training: Bools
    ) -> _PartialRuleList:
        """Learn one list from `utility_usd`, the weighted utility with shape (models, tasks)."""
        default_model = int(utility_usd.sum(axis=1).argmax())
        matched_models = np.full(len(self._matrix), -1, np.int16)
        rule_list = _PartialRuleList(success_value_usd, default_model, matched_models)
        alternative_models = np.flatnonzero(np.arange(len(utility_usd)) != default_model)
        gains_usd = utility_usd[alternative_models] - utility_usd[default_model]
        # Per task: the gain from each alternative, its square, and a count. One sparse product
        # then sums all three for every condition.
        task_moments = np.vstack([gains_usd, gains_usd**2, is_training], dtype=np.float32)
        task_moments = np.ascontiguousarray(task_moments.T)
        condition_moments = (self._matches_by_condition @ task_moments).astype(np.float64)
        # The variance of one contrary task, which a unanimous sample may have missed.
        prior_variance = (success_value_usd / is_training.sum()) ** 2

        while len(rule_list.rules) < _MAX_RULES and self._conditions:
            gain_bounds_usd = self._compute_gain_bounds(condition_moments, prior_variance)
            proposal = self._find_best_proposal(gain_bounds_usd)
            if proposal.gain_bound_usd <= self._min_gain_usd:
                break
            model_index = int(alternative_models[proposal.alternative_index])
            condition = self._merge_conditions(proposal.condition_indices)
            rule_list.rules.append(_Rule(condition, model_index))

            matching_tasks = self._matches_by_condition[proposal.condition_indices].indices
            covered_tasks = matching_tasks[matched_models[matching_tasks] < 0]
            matched_models[covered_tasks] = model_index
            condition_moments -= (
                self._matches_by_task[covered_tasks].T @ task_moments[covered_tasks]
            )
        return rule_list

    def _compute_gain_bounds(self, condition_moments: Floats, prior_variance: float) -> Floats:
        """Return lower confidence bounds on the gain, with shape (conditions, alternatives)."""
        gains_usd, sums_of_squares = np.hsplit(condition_moments[:, :-1], 2)
        task_counts = condition_moments[:, -1]
        standard_errors = np.sqrt(np.maximum(sums_of_squares, 0) + prior_variance)
        bounds_usd: Floats = gains_usd - self._z_values * standard_errors
        bounds_usd[task_counts < MIN_TASKS_PER_RULE] = -np.inf
        return bounds_usd

    def _find_best_proposal(self, gain_bounds_usd: Floats) -> _RuleProposal:
        """Return the best single condition, or the best union of the values of one label."""
        best_cell = np.unravel_index(gain_bounds_usd.argmax(), gain_bounds_usd.shape)
        condition_index, alternative_index = map(int, best_cell)
        best_bound_usd = float(gain_bounds_usd[best_cell])
        proposals = [_RuleProposal(best_bound_usd, np.array([condition_index]), alternative_index)]
        for indices in self._label_condition_indices:
            best_alternatives = gain_bounds_usd[indices].argmax(axis=1)
            best_bounds_usd = gain_bounds_usd[indices].max(axis=1)
            has_gain = best_bounds_usd > 0
            for alternative_index in np.unique(best_alternatives[has_gain]).tolist():
                is_included = (best_alternatives == alternative_index) & has_gain
                total_usd = float(best_bounds_usd[is_included].sum())
                proposals.append(_RuleProposal(total_usd, indices[is_included], alternative_index))
        return max(proposals, key=lambda proposal: proposal.gain_bound_usd)

    def _merge_conditions(self, condition_indices: Ints) -> RuleCondition:
        """Return the union of the conditions at `condition_indices`, which test the same field."""
        conditions = [self._conditions[index] for index in condition_indices]
        values = tuple(condition.values[0] for condition in conditions)
        return RuleCondition(conditions[0].field, conditions[0].operator, values)
