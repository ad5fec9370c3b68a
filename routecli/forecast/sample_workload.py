"""The workload to which estimators are fitted: the replayed tasks, then the other sampled tasks."""

from dataclasses import replace

import numpy as np

from routecli.workload.table_concatenation import concatenate_outcomes, concatenate_tasks
from routecli.workload.tables import Workload


def append_external_samples(workload: Workload) -> Workload:
    """Append to `workload` the sampled tasks that a filter excluded or that are in other logs.

    The tasks and the outcomes of `workload` keep their rows.
    """
    sample_workload = workload
    for external in (_select_excluded_sample(workload), workload.unmatched_sample):
        if external is None:
            continue
        task_rows = external.outcomes.task + len(sample_workload.tasks)
        external_outcomes = replace(external.outcomes, task=task_rows)
        sample_workload = replace(
            sample_workload,
            tasks=concatenate_tasks(sample_workload.tasks, external.tasks),
            outcomes=concatenate_outcomes(sample_workload.outcomes, external_outcomes),
        )
    return sample_workload


def _select_excluded_sample(workload: Workload) -> Workload | None:
    """Return the sampled tasks that were filtered out of `workload`, if there are any."""
    unfiltered = workload.unfiltered
    if unfiltered is None:
        return None
    rows = np.unique(unfiltered.outcomes.task[~unfiltered.outcomes.is_selected])
    if len(rows):
        rows = rows[~np.isin(unfiltered.tasks.key[rows], workload.tasks.key)]
    return unfiltered.select_tasks(rows) if len(rows) else None
