"""Build and validate the task dependency graph from the `depends_on` field."""

lazy from graphlib import CycleError, TopologicalSorter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Ints
from routecli.base.errors import InputError
from routecli.base.formatting import format_list
from routecli.workload.tables import TaskTable


def build_dependency_edges(tasks: TaskTable, depends_on: pa.Array | None) -> Ints:
    """Resolve `depends_on`, a list of ids for each of `tasks`, to edges between task rows.

    Returns:
        The (task, dependency) pairs, of shape (edge_count, 2), in topological order: the edges
        from a task precede every edge to it.

    Raises:
        InputError: An id matches no task, or the graph has a cycle.
    """
    if depends_on is None:
        return np.empty((0, 2), np.int32)
    dependency_ids = pc.list_flatten(depends_on)
    task_rows = pc.list_parent_indices(depends_on).to_numpy()
    dependency_rows = tasks.find_rows_by_id(dependency_ids)
    unresolved_edges = np.flatnonzero(dependency_rows < 0)
    if len(unresolved_edges):
        edge_index = int(unresolved_edges[0])
        (task_id,) = tasks.get_ids(task_rows[[edge_index]])
        raise InputError(
            f"task {task_id!r}: depends_on {dependency_ids[edge_index].as_py()!r} matches no "
            "task's id. Add that task, or remove the id from depends_on."
        )
    edges = np.column_stack([task_rows, dependency_rows])
    if (dependency_rows < task_rows).all():
        return edges
    return _sort_edges_topologically(tasks, edges)


def _sort_edges_topologically(tasks: TaskTable, edges: Ints) -> Ints:
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for task_row, dependency_row in edges.tolist():
        sorter.add(task_row, dependency_row)
    try:
        sorted_rows = list(sorter.static_order())
    except CycleError as error:
        cycle_ids = tasks.get_ids(np.array(error.args[1]))
        raise InputError(
            f"depends_on forms a cycle: {format_list(cycle_ids, 10)}. "
            "Remove one of these dependencies."
        ) from None
    ranks = np.zeros(len(tasks), np.int64)
    ranks[sorted_rows] = np.arange(len(sorted_rows))
    return np.asarray(edges[np.argsort(ranks[edges[:, 0]], kind="stable")])
