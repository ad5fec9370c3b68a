"""Enumerates every path of each task's decision tree, one path per routing pass.

Where breakers flap, a wrong assumption about one task changes the state that all later tasks see,
and trees that grow on demand converge by a few tasks per pass. A complete tree needs no assumption.
"""

import numpy as np

from routecli.base.arrays import Bools, Ints

_MAX_DEPTH = 62  # A path is stored as the bits of an int64.


class PathEnumerator:
    """A depth-first traversal of many binary trees at once, which tries False before True."""

    def __init__(self, task_count: int) -> None:
        # Bit `i` of a path is the result of its branch number `i`.
        self._paths = np.zeros(task_count, np.int64)
        self._depths = np.zeros(task_count, np.int64)

    def take_branch(self, task_indices: Ints) -> Bools:
        """Return the result of the next branch on the current path of each of `task_indices`."""
        depths = np.minimum(self._depths[task_indices], _MAX_DEPTH)
        self._depths[task_indices] += 1
        return np.asarray((self._paths[task_indices] >> depths) & 1 == 1)

    def advance_paths(self, task_indices: Ints) -> Ints:
        """Move `task_indices` to their next paths, and return those that have one."""
        paths = self._paths[task_indices]
        depths = np.minimum(self._depths[task_indices], _MAX_DEPTH)
        self._depths[task_indices] = 0
        false_bits = ~paths & ((1 << depths) - 1)
        # The next path keeps the results before the last False, and makes that one True.
        for shift in (1, 2, 4, 8, 16, 32):
            false_bits |= false_bits >> shift
        earlier_bits = false_bits >> 1
        self._paths[task_indices] = (paths & earlier_bits) | (false_bits ^ earlier_bits)
        return task_indices[false_bits != 0]
