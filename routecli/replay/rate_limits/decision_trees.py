"""For each task of a window, the checks of time-ordered state that its route can reach.

A check blocks the task or lets it pass, and the result determines the next check, so a task's
checks form a binary tree. Routing is vectorized: each pass follows the stored results, and adds the
missing nodes. `evaluate_checks` then recomputes the results one task at a time. When a pass adds or
removes no node, its results are those of routing the tasks sequentially.
"""

from collections.abc import Callable, Hashable

import numpy as np

from routecli.base.arrays import Bools, Ints
from routecli.replay.rate_limits.path_enumeration import PathEnumerator

# Updates the state for the task at an index of the window, and returns whether it is blocked.
type Check = Callable[[int], bool]

_NO_NODE = -1


class DecisionTrees:
    """The trees of `task_count` tasks. Node `i` is the root of task `i`, and is not a check.

    Attributes:
        path_enumerator: While it is set, it selects the results instead of the stored ones.
    """

    def __init__(self, task_count: int) -> None:
        self.path_enumerator: PathEnumerator | None = None
        self._check_id_by_key: dict[Hashable, int] = {}
        self._node_count = task_count
        self._check_ids = np.full(task_count, -1, np.int32)
        self._is_blocked = np.zeros(task_count, bool)
        # The child of node `i` is at the edge `2 * i + is_blocked`.
        self._children = np.full(2 * task_count, _NO_NODE, np.int32)
        self.start_pass(task_count)

    def start_pass(self, task_count: int) -> None:
        """Move the first `task_count` tasks to their roots, and ignore the others."""
        self._current_edges = 2 * np.arange(task_count)
        self._has_changed = np.zeros(task_count, bool)

    def visit_check(
        self,
        task_indices: Ints,
        key: Hashable,
        default: Bools | bool,
        is_branch: Bools | bool = True,
    ) -> Bools:
        """Advance `task_indices` to the check `key`, and return whether each is blocked.

        The result is `default` at a new node. That node replaces any subtree with another check,
        as under a route that depends on the results of earlier tasks. Where `is_branch` is false,
        `default` is the only possible result.
        """
        check_id = self._check_id_by_key.setdefault(key, len(self._check_id_by_key))
        edges = self._current_edges[task_indices]
        nodes = self._children[edges]
        is_new = (nodes == _NO_NODE) | (self._check_ids[nodes] != check_id)
        if is_new.any():
            new_results = np.broadcast_to(default, len(nodes))[is_new]
            nodes[is_new] = self._append_nodes(check_id, new_results)
            self._children[edges] = nodes
            self._has_changed[task_indices[is_new]] = True
        if self.path_enumerator:
            is_blocked = np.full(len(nodes), default)
            branch_mask = np.full(len(nodes), is_branch)
            is_blocked[branch_mask] = self.path_enumerator.take_branch(task_indices[branch_mask])
        else:
            is_blocked = self._is_blocked[nodes]
        self._current_edges[task_indices] = 2 * nodes + is_blocked
        return is_blocked

    def visit_update(self, task_indices: Ints, key: Hashable) -> None:
        """Advance `task_indices` to the check `key`, which changes state and never blocks."""
        self.visit_check(task_indices, key, default=False, is_branch=False)

    def finish_pass(self) -> int | None:
        """Remove the checks past each task's last, and return the first task that changed."""
        self._has_changed |= self._children[self._current_edges] != _NO_NODE
        self._children[self._current_edges] = _NO_NODE
        return int(self._has_changed.argmax()) if self._has_changed.any() else None

    def evaluate_checks(self, build_check: Callable[[Hashable], Check], task_count: int) -> None:
        """Run the checks of the first `task_count` tasks in order, and store the results.

        `build_check` converts the key of a check to its function.
        """
        checks = list(map(build_check, self._check_id_by_key))
        # Indexing a memoryview is several times as fast as indexing an array.
        children = self._children.data
        check_ids = self._check_ids.data
        results = self._is_blocked.data
        for task_index in range(task_count):
            node = children[2 * task_index]
            while node >= 0:
                results[node] = is_blocked = checks[check_ids[node]](task_index)
                node = children[2 * node + is_blocked]

    def _append_nodes(self, check_id: int, is_blocked: Bools) -> Ints:
        start = self._node_count
        self._node_count += len(is_blocked)
        if self._node_count > len(self._check_ids):
            added_capacity = 2 * self._node_count - len(self._check_ids)
            self._check_ids = np.r_[self._check_ids, np.zeros(added_capacity, np.int32)]
            self._is_blocked = np.r_[self._is_blocked, np.zeros(added_capacity, bool)]
            self._children = np.r_[self._children, np.full(2 * added_capacity, _NO_NODE, np.int32)]
        self._check_ids[start : self._node_count] = check_id
        self._is_blocked[start : self._node_count] = is_blocked
        return np.arange(start, self._node_count)
