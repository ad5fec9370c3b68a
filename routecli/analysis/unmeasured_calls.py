"""The calls of a run that `record` could measure, and the smallest population that holds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from routecli.base.arrays import (
    Bools,
    Ints,
    equals_scalar,
    has_any,
    intersect_masks,
    sum_column,
    take,
    unite_masks,
)
from routecli.base.evidence import EvidenceLevel
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import ModelInfo
from routecli.policy.offered_options import get_variant_name
from routecli.replay.ledger import Ledger
from routecli.workload.metadata_overflow import OVERFLOW_FIELD
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import CategoricalColumn, TaskTable
from routecli.workload.task_filter import LabelCondition

# These labels do not describe a population that later logs share.
_UNFILTERABLE_LABELS = ("conversation", "call_type", OVERFLOW_FIELD)
_MAX_FILTER_VALUES = 5
# A filter is suggested only if it keeps at most this share of the tasks.
_MAX_FILTERED_SHARE = 0.9
_SUBSAMPLE_SIZE = 1000


@dataclass(frozen=True)
class UnmeasuredCalls:
    """The models that lack measurements in a run, and the tasks on which they lack them.

    Attributes:
        models: The models, by name.
        condition: A `--where` condition that keeps all affected tasks, if one exists.
        task_subsample: The rows of at most `_SUBSAMPLE_SIZE` affected tasks, evenly spaced.
    """

    models: Mapping[str, ModelInfo] = field(default_factory=dict)
    condition: LabelCondition | None = None
    task_subsample: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __bool__(self) -> bool:
        return bool(self.models)

    def __or__(self, other: UnmeasuredCalls) -> UnmeasuredCalls:
        if not self or not other:
            return self or other
        return UnmeasuredCalls(
            models={**self.models, **other.models},
            condition=self.condition if self.condition == other.condition else None,
            task_subsample=np.union1d(self.task_subsample, other.task_subsample),
        )


@dataclass(frozen=True)
class MeasurementGaps:
    """The calls of one run that have no sample, and those that are estimated from one."""

    missing: UnmeasuredCalls = field(default_factory=UnmeasuredCalls)
    estimated: UnmeasuredCalls = field(default_factory=UnmeasuredCalls)

    def __or__(self, other: MeasurementGaps) -> MeasurementGaps:
        return MeasurementGaps(self.missing | other.missing, self.estimated | other.estimated)


def find_measurement_gaps(
    ledger: Ledger, catalog: ModelCatalog, *, ignore_unchanged: bool
) -> MeasurementGaps:
    """Find the chat answers in `ledger` whose cost or quality is not measured.

    If `ignore_unchanged` is true, tasks that end with their recorded call are ignored, because
    they differ from the recorded run by exactly 0.
    """
    calls = ledger.calls

    def has_evidence(level: EvidenceLevel) -> Bools:
        is_cost_at_level = equals_scalar(calls.cost_evidence, level)
        return unite_masks(is_cost_at_level, equals_scalar(calls.quality_evidence, level))

    is_relevant_task = ledger.tasks.is_chat
    if ignore_unchanged:
        is_relevant_task = intersect_masks(is_relevant_task, ~ledger.is_unchanged)
    is_answer = calls.has_purpose(CallPurpose.ANSWER)
    is_relevant = intersect_masks(is_answer, take(is_relevant_task, calls.task))
    is_missing = unite_masks(calls.has_carried_over_tokens, has_evidence(EvidenceLevel.UNKNOWN))
    is_estimated = has_evidence(EvidenceLevel.ESTIMATED)
    return MeasurementGaps(
        missing=_describe_calls(ledger, intersect_masks(is_relevant, is_missing), catalog),
        estimated=_describe_calls(ledger, intersect_masks(is_relevant, is_estimated), catalog),
    )


def take_subsample(rows: Ints) -> Ints:
    """Copy at most `_SUBSAMPLE_SIZE` evenly spaced elements of `rows`."""
    return rows[:: len(rows) // _SUBSAMPLE_SIZE + 1].copy()


def _describe_calls(ledger: Ledger, is_selected: Bools, catalog: ModelCatalog) -> UnmeasuredCalls:
    """Describe the calls in `ledger` that `is_selected` selects, if their models have prices."""
    rows_by_model = zip(ledger.models, ledger.group_rows_by_model().values(), strict=True)
    models = {
        get_variant_name(model): model
        for model, rows in rows_by_model
        if model.prices and has_any(is_selected[rows])
    }
    if not models:
        return UnmeasuredCalls()
    task_rows = np.flatnonzero(ledger.find_tasks_with_calls(is_selected))
    subsample = take_subsample(task_rows)
    condition = _find_condition(ledger.tasks, task_rows, subsample, catalog)
    return UnmeasuredCalls(models, condition, subsample)


def _find_condition(
    tasks: TaskTable, rows: Ints, subsample: Ints, catalog: ModelCatalog
) -> LabelCondition | None:
    """Find the `--where` condition that keeps `rows` of `tasks` and the fewest other tasks.

    `subsample` is a subset of `rows`, which rejects most fields without a full pass.
    """
    max_task_count = _MAX_FILTERED_SHARE * len(tasks)
    if len(rows) > max_task_count:
        return None
    task_counts = {}
    # On a tie, the first field is chosen. A team or a category is more stable than its model.
    for name in sorted(tasks.labels, key=lambda name: (name == "model", name)):
        column = tasks.labels[name]
        if name in _UNFILTERABLE_LABELS or not _list_filter_values(column.take(subsample)):
            continue
        if values := _list_filter_values(column.take(rows)):
            condition = LabelCondition(name, tuple(values))
            task_counts[condition] = sum_column(condition.match_tasks(tasks, catalog))
    conditions = [condition for condition, count in task_counts.items() if count <= max_task_count]
    return min(conditions, key=task_counts.__getitem__, default=None)


def _list_filter_values(labels: CategoricalColumn) -> list[str]:
    """List the distinct `labels` in order, or none if they include null or are too many."""
    values = labels.count_values() if labels.codes.min() >= 0 else {}
    return sorted(values) if len(values) <= _MAX_FILTER_VALUES else []
