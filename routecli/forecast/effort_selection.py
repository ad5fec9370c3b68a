"""Selects a model's outcomes by `reasoning_effort`, so that different efforts are never pooled."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from routecli.base.arrays import Array, Bools, Ints
from routecli.workload.tables import CategoricalColumn, Workload
from routecli.workload.task_features import MIN_SAMPLE_SIZE

DEFAULT_EFFORT = ""  # The effort of a task or an outcome that states none.


@dataclass(frozen=True)
class EffortSelection:
    """The outcomes of one model that a replay uses.

    Attributes:
        rows: Their rows, in ascending order.
        effort: Their effort, or None if each has the effort of its task.
        has_several_efforts: Whether the outcomes that are not recorded calls differ in effort.
        other_effort_tasks: The tasks whose recorded call of this model has another effort.
        ignored_counts: The number of unused outcomes by effort, recorded calls excluded.
    """

    rows: Ints
    effort: str | None = None
    has_several_efforts: bool = False
    other_effort_tasks: Ints = field(default_factory=lambda: np.empty(0, np.int32))
    ignored_counts: dict[str, int] = field(default_factory=dict)


def select_effort(
    workload: Workload, rows: Ints, model_effort: str | None, task_effort: str | None
) -> EffortSelection:
    """Select among `rows`, which are the outcomes of one model.

    Args:
        workload: The workload that has the outcomes.
        rows: The rows of the outcomes, in ascending order.
        model_effort: The effort in the model's `params`, which overrides that of a task.
        task_effort: Select only the outcomes at this effort, of the tasks with this effort.
    """
    outcomes = workload.outcomes
    if not outcomes.reasoning_effort.names or not len(rows):
        return EffortSelection(rows)
    tasks = outcomes.task[rows]
    is_recorded = outcomes.is_recorded[rows]
    if model_effort is None and is_recorded.all():
        return EffortSelection(rows)
    efforts = _get_efforts(outcomes.reasoning_effort.take(rows))
    task_efforts = _get_efforts(workload.tasks.get_label_column("reasoning_effort").take(tasks))
    is_as_logged = efforts == task_efforts

    effort = None
    if model_effort is not None:
        effort = model_effort.casefold()
        # A file that states no effort was recorded with the model's `params`.
        accepts_default = not (efforts[~is_recorded] == effort).any()
        is_kept = (efforts == effort) | (
            (efforts == DEFAULT_EFFORT) & (is_recorded | accepts_default)
        )
    elif task_effort is not None:
        effort = task_effort.casefold()
        is_kept = is_recorded | (is_as_logged & (efforts == effort))
    else:
        effort = _choose_effort(efforts[~is_recorded], is_as_logged[~is_recorded])
        is_kept = is_recorded | (is_as_logged if effort is None else efforts == effort)

    other_effort_tasks = tasks[:0]
    if effort and model_effort is None:
        # An outcome at one effort says nothing about the recorded call at another.
        other_effort_tasks = tasks[is_recorded & (efforts != effort)]
        is_kept &= is_recorded | ~np.isin(tasks, other_effort_tasks)
    return EffortSelection(
        rows=rows[is_kept],
        effort=effort,
        has_several_efforts=effort is None and len(set(efforts[is_kept & ~is_recorded])) > 1,
        other_effort_tasks=other_effort_tasks,
        ignored_counts=dict(Counter(efforts[~is_kept & ~is_recorded].tolist())),
    )


def select_route_effort(workload: Workload, rows: Ints, effort: str) -> EffortSelection:
    """Select those of `rows` that state `effort`, which a route sets.

    An outcome that states no effort ran at the provider's default, which is unknown.
    """
    efforts = _get_efforts(workload.outcomes.reasoning_effort.take(rows))
    return EffortSelection(rows[efforts == effort], effort)


def _get_efforts(column: CategoricalColumn) -> Array:
    return column.map_values([name.casefold() for name in column.names], DEFAULT_EFFORT)


def _choose_effort(efforts: Array, is_as_logged: Bools) -> str | None:
    """Return None if enough of `efforts` are those of their tasks, or else the most frequent."""
    names, counts = np.unique(efforts, return_counts=True)
    as_logged_efforts = np.unique(efforts[is_as_logged])
    if is_as_logged.sum() < min(MIN_SAMPLE_SIZE, int(counts.max())):
        return str(names[counts.argmax()])
    return str(as_logged_efforts[0]) if len(as_logged_efforts) == 1 else None
