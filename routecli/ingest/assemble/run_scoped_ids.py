"""Keep the turns of different runs apart under `--task-by`, even if they share an `id`."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Bools, HashKeys
from routecli.base.hashing import combine_hashes
from routecli.ingest.assemble.row_groups import has_any_in_group, number_groups
from routecli.workload.tables import CategoricalColumn, OutcomeTable, TaskTable
from routecli.workload.task_keys import hash_string_column


def scope_ids_to_runs(
    tasks: TaskTable, outcomes: OutcomeTable, is_provider_id: Bools, field: str
) -> TaskTable:
    """Give new keys to the records in `tasks` whose key also occurs in another run.

    An `id` such as a turn number repeats in every run, and is no evidence of one request.

    Args:
        tasks: One row for each record.
        outcomes: The records' calls.
        is_provider_id: Whether each record's id identifies one API call, and so is kept.
        field: The `--task-by` field.
    """
    if np.diff(np.sort(tasks.key)).all():
        return tasks
    is_top_level = outcomes.position == 0
    model_codes = np.full(len(tasks), -1, np.int32)
    model_codes[outcomes.task[is_top_level]] = outcomes.model.codes[is_top_level]
    rows = np.flatnonzero((model_codes >= 0) & ~is_provider_id)
    if not len(rows):
        return tasks
    scoped_keys = tasks.key[rows]
    for column in (
        tasks.get_label_column(field),
        tasks.get_label_column("conversation"),
        CategoricalColumn(model_codes, outcomes.model.names),
    ):
        scoped_keys = combine_hashes(scoped_keys, _hash_labels(column.take(rows)))

    key_groups = number_groups(tasks.key[rows])
    scoped_key_by_group = np.zeros(key_groups.max() + 1, np.uint64)
    scoped_key_by_group[key_groups] = scoped_keys
    is_reused = has_any_in_group(key_groups, scoped_keys != scoped_key_by_group[key_groups])
    keys = tasks.key.copy()
    keys[rows[is_reused]] = scoped_keys[is_reused]
    return replace(tasks, key=keys)


def _hash_labels(column: CategoricalColumn) -> HashKeys:
    # The appended null is the entry that code -1 selects.
    return hash_string_column(pa.array([*column.names, None], pa.string()))[column.codes]
