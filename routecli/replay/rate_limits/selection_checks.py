"""Represents `sticky` in the decision trees, so that a task's tree does not depend on other tasks.

A first turn can select a different model on each path of its tree. Those selections are numbered
as slots. Each path of the first turn ends by storing its slot, and a later turn's tree starts by
testing for each slot.
"""

from typing import NamedTuple

import numpy as np

from routecli.base.arrays import Ints
from routecli.replay.rate_limits.decision_trees import Check, DecisionTrees

_EMPTY_SLOT = -2  # -1 is a valid selection index, which means that no model was selected.


class _SlotCheck(NamedTuple):
    slot: int
    is_store: bool


class SelectionChecks:
    """The slots of the first turns in one window. Task indices are relative to the window."""

    def __init__(self, trees: DecisionTrees, task_count: int) -> None:
        self._trees = trees
        self._task_count = task_count
        self._selections_by_slot: list[Ints] = []  # Each has a selection index for each task.
        self._first_turns = np.zeros(task_count, np.int64)
        self._stored_slots = np.zeros(task_count, np.int64)

    def store_selections(self, task_indices: Ints, selections: Ints) -> None:
        """Record that the first turns at `task_indices` made `selections` in the current pass."""
        slot = 0
        while len(task_indices):
            if slot == len(self._selections_by_slot):
                self._selections_by_slot.append(np.full(self._task_count, _EMPTY_SLOT))
            slot_selections = self._selections_by_slot[slot]
            existing = slot_selections[task_indices]
            uses_slot = (existing == selections) | (existing == _EMPTY_SLOT)
            slot_selections[task_indices[uses_slot]] = selections[uses_slot]
            self._trees.visit_update(task_indices[uses_slot], _SlotCheck(slot, is_store=True))
            task_indices = task_indices[~uses_slot]
            selections = selections[~uses_slot]
            slot += 1

    def load_selections(self, task_indices: Ints, first_turns: Ints, defaults: Ints) -> Ints:
        """Return the selection that each of `task_indices` follows in the current pass.

        Args:
            task_indices: The later turns.
            first_turns: The first turn of each. It is negative if that precedes the window.
            defaults: The selection that each first turn made when it was last routed.
        """
        selections = defaults.copy()
        self._first_turns[task_indices] = first_turns
        pending = np.flatnonzero(first_turns >= 0)
        for slot, slot_selections in enumerate(self._selections_by_slot):
            pending = pending[slot_selections[first_turns[pending]] != _EMPTY_SLOT]
            candidates = slot_selections[first_turns[pending]]
            has_next_slot = np.zeros(len(pending), bool)
            if slot + 1 < len(self._selections_by_slot):
                next_selections = self._selections_by_slot[slot + 1][first_turns[pending]]
                has_next_slot = next_selections != _EMPTY_SLOT
            is_selected = self._trees.visit_check(
                task_indices[pending],
                _SlotCheck(slot, is_store=False),
                default=(candidates == defaults[pending]) | ~has_next_slot,
                is_branch=has_next_slot,
            )
            selections[pending[is_selected]] = candidates[is_selected]
            pending = pending[~is_selected]
        return selections

    def build_check(self, key: object) -> Check:
        """Build the check for `key`, which this object passed to the trees."""
        assert isinstance(key, _SlotCheck)
        slot = key.slot
        stored_slots = self._stored_slots.data
        first_turns = self._first_turns.data

        def store_slot(task_index: int) -> bool:
            stored_slots[task_index] = slot
            return False

        def test_slot(task_index: int) -> bool:
            return stored_slots[first_turns[task_index]] == slot

        return store_slot if key.is_store else test_slot
