"""Replays the tasks that reuse an earlier turn's model: under `sticky`, and compaction calls."""

from typing import Self

import numpy as np

from routecli.base.arrays import Bools, Ints, iter_groups
from routecli.catalog.call_options import CallOptions
from routecli.policy.backend import RoutePath, TaskBatch
from routecli.policy.compaction import COMPACTION_DESCRIPTION, links_compaction_calls
from routecli.policy.route import Route
from routecli.policy.spec import PolicySpec
from routecli.policy.sticky import STICKY_DESCRIPTION, TargetSelection, call_sticky_model
from routecli.replay.backend import ReplayBackend
from routecli.replay.recorded_calls import RecordedCalls
from routecli.workload.tables import TaskTable

_UNASSIGNED = -1


class StickyAssignments:
    """The model selected for each task that others follow, kept across windows."""

    @classmethod
    def from_policy(
        cls, policy: PolicySpec, tasks: TaskTable, recorded_calls: RecordedCalls
    ) -> Self | None:
        """Find the tasks that follow another under `policy`, or return None if there are none."""
        compaction_rows: Ints = np.empty(0, np.int32)
        turn_rows = compaction_rows
        if links_compaction_calls(policy.route):
            compaction_rows, turn_rows = recorded_calls.compacted_turns
        if policy.sticky:
            source_rows = _find_first_turn_rows(
                tasks.conversation_index, recorded_calls.is_routable
            )
            # A conversation can start with the compaction of another.
            source_rows[compaction_rows] = source_rows[turn_rows]
            return cls(source_rows[source_rows], STICKY_DESCRIPTION)
        if not len(compaction_rows):
            return None
        source_rows = np.arange(len(tasks), dtype=np.int32)
        source_rows[compaction_rows] = turn_rows
        return cls(source_rows, COMPACTION_DESCRIPTION)

    def __init__(self, source_rows: Ints, description: str) -> None:
        """Give each task the model of its entry in `source_rows`, which is its own row to route it.

        `description` starts the route path of the tasks that follow another.
        """
        task_count = len(source_rows)
        self._source_rows = source_rows
        self._description = description
        self._selections: list[TargetSelection] = []
        self._selection_index_by_key: dict[tuple[RoutePath, str, CallOptions], int] = {}
        self._selection_index_by_row = np.zeros(task_count, np.int32)

    def find_later_turns(self, rows: Ints) -> Bools:
        """Return whether each task at `rows` follows another task."""
        return np.asarray(self._source_rows[rows] != rows)

    def route_batch(self, route: Route, batch: TaskBatch, backend: ReplayBackend) -> Ints:
        """Send the first turns in `batch` through `route`, and later turns to the same models."""
        statuses = np.zeros(len(batch.rows), np.int16)
        is_first = ~self.find_later_turns(batch.rows)
        statuses[is_first] = route.route_with_failover(batch.select_tasks(is_first), backend)
        self._selection_index_by_row[batch.rows] = _UNASSIGNED  # Discards an earlier pass.
        for selection in backend.selected_targets:
            self._record_selection(selection)

        later_indices = np.flatnonzero(~is_first)
        first_turn_rows = self._source_rows[batch.rows[later_indices]]
        selection_indices: Ints = self._selection_index_by_row[first_turn_rows]
        if backend.rate_limits:
            checks = backend.rate_limits.selection_checks
            task_indices = batch.rows - backend.start_row
            checks.store_selections(
                task_indices[is_first], self._selection_index_by_row[batch.rows[is_first]]
            )
            selection_indices = checks.load_selections(
                task_indices[later_indices], first_turn_rows - backend.start_row, selection_indices
            )
        for selection_index, members in iter_groups(selection_indices):
            indices = later_indices[members]
            group = batch.select_tasks(indices)
            if selection_index == _UNASSIGNED:
                # In a live run, the first turn's classifier call can still be pending.
                statuses[indices] = route.route_with_failover(group, backend)
            else:
                selection = self._selections[selection_index]
                statuses[indices] = call_sticky_model(
                    selection, group.rows, backend, self._description
                )
        return statuses

    def _record_selection(self, selection: TargetSelection) -> None:
        key = (selection.batch.route_path, selection.target.model, selection.target.options)
        if key not in self._selection_index_by_key:
            self._selection_index_by_key[key] = len(self._selections)
            self._selections.append(selection)
        self._selection_index_by_row[selection.batch.rows] = self._selection_index_by_key[key]


def _find_first_turn_rows(conversation_indices: Ints, is_routable: Bools) -> Ints:
    """Return, for each task, its conversation's first turn among the tasks in `is_routable`."""
    first_row_by_conversation = np.zeros(conversation_indices.max() + 1, np.int32)
    # With repeated indices the last assignment wins, so reversing keeps the earliest row.
    reversed_rows = np.flatnonzero(is_routable)[::-1]
    first_row_by_conversation[conversation_indices[reversed_rows]] = reversed_rows
    return first_row_by_conversation[conversation_indices]
