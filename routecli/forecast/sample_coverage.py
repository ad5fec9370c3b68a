"""Which tasks the sampled outcomes of one model may be extrapolated to."""

from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from routecli.base.arrays import Bools, Floats, Ints, build_mask, iter_groups
from routecli.catalog.catalog import ModelCatalog
from routecli.forecast.population_inference import infer_population
from routecli.forecast.sample_workload import append_external_samples
from routecli.workload.tables import TaskTable, Workload
from routecli.workload.task_features import MIN_SAMPLE_SIZE, UNDESCRIBED_LOCATOR
from routecli.workload.task_filter import LabelCondition, TaskFilter

# The estimate depends most on the category, so this is stricter than the test of other labels.
_MIN_MISS_PROBABILITY = 0.01


@dataclass(frozen=True)
class SampleCoverage:
    """A sample, which can be the union of samples from several populations.

    Attributes:
        rows: The sampled outcomes that are fitted, in task order.
        weight: The sampling weight of each of `rows`.
        populations: The stated or inferred population of each constituent sample.
        is_covered: Whether each task of the sample workload is in one of `populations`.
    """

    rows: Ints
    weight: Floats
    populations: tuple[TaskFilter, ...]
    is_covered: Bools


class SampleFrame(msgspec.Struct, frozen=True, dict=True):
    """The replayed `workload`, and the tasks that its samples were drawn from."""

    workload: Workload
    catalog: ModelCatalog

    @cached_property
    def sample_workload(self) -> Workload:
        """`workload`, followed by the sampled tasks that are outside it."""
        return append_external_samples(self.workload)

    def is_undescribed(self, tasks: Ints) -> Bools:
        """Return whether each of `tasks` is from other logs and has no `task_features`."""
        return np.asarray(self.sample_workload.tasks.locator[tasks] == UNDESCRIBED_LOCATOR)

    def is_unmatched(self, tasks: Ints) -> Bools:
        """Return whether each of `tasks` is from other logs."""
        unmatched_sample = self.workload.unmatched_sample
        unmatched_count = len(unmatched_sample.tasks) if unmatched_sample else 0
        return np.asarray(tasks >= len(self.sample_workload.tasks) - unmatched_count)

    def compute_coverage(self, rows: Ints) -> SampleCoverage:
        """Find the populations of the sampled outcomes at `rows`, which are in task order."""
        outcomes = self.sample_workload.outcomes
        tasks = self.sample_workload.tasks
        groups = [
            (code, indices)
            for code, indices in iter_groups(outcomes.population.codes[rows])
            # A smaller sample would be estimated mostly from the other populations.
            if len(indices) >= min(MIN_SAMPLE_SIZE, len(rows))
        ]
        populations = []
        population_counts = np.zeros(len(tasks), np.int16)
        weight = np.full(len(rows), np.nan)
        for code, indices in groups:
            group_weight = outcomes.weight[rows[indices]]
            if code >= 0:
                population = TaskFilter.from_population(outcomes.population.names[code])
                population = self._restrict_to_graded_model(population, rows[indices])
            else:
                sampled_tasks = outcomes.task[rows[indices]]
                population = self._infer_population(TaskFilter(), sampled_tasks, group_weight)
            populations.append(population)
            population_counts += population.match_tasks(tasks, self.catalog)
            weight[indices] = fill_missing_weights(group_weight)
        # A task in several populations had several chances to be sampled.
        weight /= np.maximum(population_counts[outcomes.task[rows]], 1)
        is_fitted = ~np.isnan(weight)
        is_covered = (population_counts > 0) & tasks.is_chat
        return SampleCoverage(rows[is_fitted], weight[is_fitted], tuple(populations), is_covered)

    def restrict_populations(self, coverage: SampleCoverage, is_kept: Bools) -> SampleCoverage:
        """Narrow the populations of `coverage` to those of its rows in the mask `is_kept`."""
        rows = coverage.rows[is_kept]
        sampled_tasks = self.sample_workload.outcomes.task[rows]
        unknown_weight = np.full(len(rows), np.nan)
        populations = tuple(
            self._infer_population(population, sampled_tasks, unknown_weight)
            for population in coverage.populations
        )
        if populations == coverage.populations:
            return coverage
        tasks = self.sample_workload.tasks
        masks = [population.match_tasks(tasks, self.catalog) for population in populations]
        is_covered = coverage.is_covered & np.logical_or.reduce(masks)
        return replace(coverage, populations=populations, is_covered=is_covered)

    def misses_categories_by_chance(self, coverage: SampleCoverage, tasks: Ints) -> bool:
        """Return whether the categories that the sampled `tasks` lack are rare in `coverage`."""
        categories = self.sample_workload.tasks.get_label_column("category")
        # The extra element is the one that code -1 selects.
        is_sampled = build_mask(categories.codes[tasks], len(categories.names) + 1)
        all_tasks = self._all_tasks
        masks = [entry.match_tasks(all_tasks, self.catalog) for entry in coverage.populations]
        is_in_population = np.logical_or.reduce(masks) & all_tasks.is_chat
        codes = all_tasks.get_label_column("category").codes[is_in_population]
        sampled_share = np.count_nonzero(is_sampled[codes]) / max(len(codes), 1)
        return bool(sampled_share ** len(tasks) > _MIN_MISS_PROBABILITY)

    @property
    def _all_tasks(self) -> TaskTable:
        return (self.workload.unfiltered or self.workload).tasks

    def _restrict_to_graded_model(self, population: TaskFilter, rows: Ints) -> TaskFilter:
        """Add a `model` condition if the outcomes at `rows` grade that model's logged calls."""
        outcomes = self.sample_workload.outcomes
        model_name = outcomes.model.get_name(rows[0])
        if model_name is None:
            return population
        condition = LabelCondition("model", (model_name,))
        sampled_tasks = self.sample_workload.tasks.take(outcomes.task[rows])
        if not condition.match_tasks(sampled_tasks, self.catalog).all():
            return population
        return TaskFilter(tuple(sorted({*population.conditions, condition})))

    def _infer_population(self, superset: TaskFilter, tasks: Ints, weight: Floats) -> TaskFilter:
        """Narrow `superset` to the population of the sampled `tasks`, which have `weight`."""
        is_candidate = superset.match_tasks(self._all_tasks, self.catalog) & self._all_tasks.is_chat
        weight = np.where(self.is_unmatched(tasks), np.nan, weight)
        sampled_tasks = self.sample_workload.tasks.take(tasks)
        inferred = infer_population(self._all_tasks, is_candidate, sampled_tasks, weight)
        return TaskFilter(tuple(sorted({*superset.conditions, *inferred.conditions})))


def fill_missing_weights(weight: Floats) -> Floats:
    """Replace each entry of `weight` that is not positive by the mean of the others, or by 1."""
    is_weighted = weight > 0
    default_weight = weight[is_weighted].mean() if is_weighted.any() else 1
    return np.where(is_weighted, weight, default_weight)
