"""The spend of an evaluation, whose tasks have outcomes but no recorded call."""

from dataclasses import replace

import numpy as np

from routecli.base.arrays import Ints, has_any
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count, format_list
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import CategoricalColumn, Workload


def find_evaluation_calls(workload: Workload) -> Ints:
    """Return the outcome rows of the logged answers by task, unless any answer is recorded."""
    outcomes = workload.outcomes
    is_answer = outcomes.has_purpose(CallPurpose.ANSWER)
    if has_any(is_answer & outcomes.is_recorded):
        return np.empty(0, np.int64)
    rows = np.flatnonzero(is_answer & (outcomes.locator >= 0))
    return rows[np.argsort(outcomes.task[rows], kind="stable")]


def record_evaluation_calls(workload: Workload, call_rows: Ints) -> Workload:
    """Make each outcome at `call_rows` the recorded call of its own copy of its task.

    A task without such a call is left out. The other outcomes stay with a task's first copy.
    """
    source_task_rows = workload.outcomes.task[call_rows]
    task_rows = np.searchsorted(source_task_rows, workload.outcomes.task).astype(np.int32)
    task_rows[call_rows] = np.arange(len(call_rows))
    is_recorded = workload.outcomes.is_recorded.copy()
    is_recorded[call_rows] = True
    outcomes = replace(workload.outcomes, task=task_rows, is_recorded=is_recorded)
    kept_rows = np.flatnonzero(np.isin(workload.outcomes.task, source_task_rows))

    models = CategoricalColumn(outcomes.model.codes[call_rows], outcomes.model.names)
    tasks = workload.tasks.take(source_task_rows)
    edges = workload.dependencies[np.isin(workload.dependencies, source_task_rows).all(axis=1)]
    model_names = sorted(models.count_values())
    warning = Diagnostic(
        "evaluation_calls_reported",
        "The logs are an evaluation's results, so the recorded spend is the cost of running it: "
        f"{format_count(len(call_rows), 'call')} to {format_list(model_names)}, each counted as "
        "a task.",
        {"count": len(call_rows), "models": model_names},
    )
    return replace(
        workload,
        tasks=replace(tasks, labels={**tasks.labels, "model": models}),
        outcomes=outcomes.take(kept_rows[np.argsort(task_rows[kept_rows], kind="stable")]),
        dependencies=np.searchsorted(source_task_rows, edges),
    ).add_warnings(warning)
