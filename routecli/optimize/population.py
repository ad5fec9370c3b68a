"""The population of a search: the tasks that its sample represents, and that a policy may move."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from routecli.base.arrays import Bools, Floats, Ints
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.optimize.arms import ArmRun, ArmSelection
from routecli.optimize.candidates.base import RouteDict
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.replay.recorded_calls import RecordedCalls
from routecli.workload.tables import TaskTable
from routecli.workload.task_filter import NOT_SET_LABEL, LabelCondition, TaskFilter

type MatchDict = dict[str, Any]


@dataclass(frozen=True)
class SearchPopulation:
    """The routable tasks that satisfy `--where`, and that every model's sample was drawn from.

    Attributes:
        is_member: Whether each task of the workload is in the population.
        stratum_index: For each task, a code for the set of samples that could have included it.
        match: The population as a rule's `match`. It is empty if it needs no condition.
    """

    is_member: Bools
    stratum_index: Ints
    match: MatchDict

    @classmethod
    def from_arms(
        cls, arms: ArmSelection, where: TaskFilter, outcome_index: OutcomeIndex
    ) -> SearchPopulation:
        """Intersect `where` with the population of each of `arms`."""
        tasks = outcome_index.workload.tasks
        is_member = np.array(RecordedCalls(outcome_index.workload).is_routable)
        stratum_index = np.zeros(len(tasks), np.int64)
        matches: list[MatchDict] = []
        arm_filters = [_list_sample_filters(run, arms.is_scored) for run in arms.runs]
        for filters in dict.fromkeys([(where,), *filter(None, arm_filters)]):
            if not any(task_filter.conditions for task_filter in filters):
                continue
            masks = [
                task_filter.match_tasks(tasks, outcome_index.catalog) for task_filter in filters
            ]
            is_member &= np.any(masks, axis=0)
            for mask in masks:
                stratum_index = np.unique(stratum_index * 2 + mask, return_inverse=True)[1]
            if all(task_filter.conditions for task_filter in filters):
                alternatives = [_build_filter_match(task_filter, tasks) for task_filter in filters]
                matches.append(alternatives[0] if len(filters) == 1 else {"any": alternatives})
        return cls(is_member, stratum_index, _intersect_matches(matches))

    def poststratify_weights(self, weight: Floats, rows: Ints) -> Floats:
        """Scale the `weight` of the tasks at `rows` so that it sums to each stratum's size."""
        stratum_sizes = np.bincount(self.stratum_index, self.is_member)
        strata = self.stratum_index[rows]
        weight = weight * stratum_sizes[strata] / np.bincount(strata, weight)[strata]
        return np.asarray(weight * (self.is_member.sum() / weight.sum()))

    def restrict_route(self, route: RouteDict) -> RouteDict:
        """Apply `route` to the population, and leave every other task on its recorded model.

        Non-chat calls need no rule, because they keep their model under any policy.
        """
        if not self.match or route == {"model": RECORDED_MODEL}:
            return route
        rules = [
            {"name": "sampled population", "match": self.match, "route": route},
            {"match": {}, "route": RECORDED_MODEL},
        ]
        return {"rules": rules}


def _list_sample_filters(run: ArmRun, is_scored: Bools) -> tuple[TaskFilter, ...]:
    """Return the populations of the sample of `run`, unless it served all of `is_scored`."""
    if not run.model_outcomes or run.is_logged[is_scored].all():
        return ()
    # The tasks that the model served need no sample, so a condition on `model` also admits them.
    return tuple(
        TaskFilter(tuple(_admit_model(condition, run) for condition in population.conditions))
        for population in run.model_outcomes.score_coverage.populations
    )


def _admit_model(condition: LabelCondition, run: ArmRun) -> LabelCondition:
    """Add the model of `run` to the values of `condition`, if that tests `model`."""
    if condition.field != "model" or not run.is_logged.any():
        return condition
    return LabelCondition("model", tuple(sorted({*condition.values, run.model.name})))


def _build_filter_match(task_filter: TaskFilter, tasks: TaskTable) -> MatchDict:
    """Express `task_filter` as a rule's `match`, for a workload with `tasks`."""
    return _intersect_matches(
        [_build_condition_match(condition, tasks) for condition in task_filter.conditions]
    )


def _build_condition_match(condition: LabelCondition, tasks: TaskTable) -> MatchDict:
    """Express `condition` as a rule's `match`.

    A rule cannot test for an unset field, so it then excludes the field's other values in `tasks`.
    """
    values = list(condition.values)
    if NOT_SET_LABEL not in values:
        return {condition.field: values[0] if len(values) == 1 else values}
    included = {value.casefold() for value in values}
    names = tasks.get_label_column(condition.field).names
    excluded = sorted(name for name in names if name.casefold() not in included)
    return {"not": {condition.field: excluded}} if excluded else {}


def _intersect_matches(matches: Sequence[MatchDict]) -> MatchDict:
    """Return one `match` that requires all of `matches`."""
    distinct = [match for index, match in enumerate(matches) if match not in matches[:index]]
    merged = {key: value for match in distinct for key, value in match.items()}
    if len(merged) == sum(map(len, distinct)):
        return merged
    # A mapping cannot repeat a key, so the conjunction is written by De Morgan's law.
    return {"not": {"any": [{"not": match} for match in distinct]}}
