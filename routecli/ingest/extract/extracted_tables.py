"""The output of extraction: an Arrow table of tasks and one of their calls, without text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Bools, Ints
lazy from routecli.ingest.extract.metadata_limit import limit_metadata_columns


@dataclass(frozen=True)
class ExtractedTables:
    """One row of `tasks` for each record. `calls` is sorted by `task`, an index into `tasks`."""

    tasks: pa.Table
    calls: pa.Table

    @classmethod
    def concatenate_tables(
        cls, partitions: Sequence[ExtractedTables], metadata_fields: Collection[str] = ()
    ) -> ExtractedTables:
        """Concatenate `partitions`, offsetting the task indices of their calls.

        Each of `metadata_fields` keeps its own column, however rare its key is.
        """
        call_tables = []
        task_offset = 0
        for partition in partitions:
            task_rows = partition.calls["task"].to_numpy() + task_offset
            call_tables.append(_replace_task_column(partition.calls, task_rows))
            task_offset += len(partition.tasks)
        task_tables = limit_metadata_columns(
            [partition.tasks for partition in partitions], metadata_fields
        )
        return cls(
            pa.concat_tables(task_tables, promote_options="default"),
            pa.concat_tables(call_tables, promote_options="default"),
        )

    def combine_chunks(self) -> ExtractedTables:
        """Make each column contiguous, which is faster to serialize and to assemble."""
        return ExtractedTables(
            self.tasks.unify_dictionaries().combine_chunks(),
            self.calls.unify_dictionaries().combine_chunks(),
        )

    def slice_tasks(self, start_row: int, end_row: int) -> ExtractedTables:
        """Keep the tasks in a half-open range of rows, and their calls."""
        task_rows = self.calls["task"].to_numpy()
        start, end = np.searchsorted(task_rows, np.array([start_row, end_row], np.int32))
        calls = _replace_task_column(self.calls[start:end], task_rows[start:end] - start_row)
        return ExtractedTables(self.tasks[start_row:end_row], calls)

    def filter_tasks(self, is_kept: Bools) -> ExtractedTables:
        """Keep the tasks in the mask `is_kept`, and their calls."""
        if is_kept.all():
            return self
        task_rows = self.calls["task"].to_numpy()
        new_task_rows = np.cumsum(is_kept) - 1
        calls = _replace_task_column(self.calls, new_task_rows[task_rows])
        return ExtractedTables(self.tasks.filter(is_kept), calls.filter(is_kept[task_rows]))


def _replace_task_column(calls: pa.Table, task_rows: Ints) -> pa.Table:
    return calls.drop_columns("task").append_column("task", pa.array(task_rows.astype(np.int32)))
