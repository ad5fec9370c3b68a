"""Vectorized group-by operations. A *group* column holds dense integers from `number_groups`."""

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Array, Bools, HashKeys, Ints, is_constant
from routecli.base.hashing import combine_hashes


def hash_rows(*columns: Array) -> HashKeys:
    """Hash each row of the numeric `columns`. All NaN values are equal."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = combine_hashes(hashes, _to_bits(column))
    return hashes


def _to_bits(column: Array) -> Array:
    if column.dtype.kind != "f":
        return column
    if is_constant(column):
        column = column[:1]
    return np.where(np.isnan(column), np.nan, column).astype(np.float64).view(np.uint64)


def number_groups(*columns: Array) -> Ints:
    """Number the distinct rows of `columns` from 0, in order of first appearance."""
    return np.asarray(pa.array(hash_rows(*columns)).dictionary_encode().indices)


def count_occurrences(*columns: Array) -> Ints:
    """Return, for each row of `columns`, the number of equal rows before it."""
    groups = number_groups(*columns)
    sorted_rows = np.argsort(groups, kind="stable")
    group_sizes = np.bincount(groups)
    group_starts = np.cumsum(group_sizes) - group_sizes
    occurrences = np.empty(len(groups), np.int64)
    occurrences[sorted_rows] = np.arange(len(groups)) - group_starts[groups[sorted_rows]]
    return occurrences


def number_subgroups(groups: Array, subgroups: Ints) -> Ints:
    """Number the `subgroups` of each of `groups` from 0, in order of first appearance."""
    first_rows = find_first_rows(subgroups)
    is_first = first_rows == np.arange(len(subgroups))
    numbers = np.zeros(len(subgroups), np.int64)
    numbers[is_first] = count_occurrences(groups[is_first])
    return numbers[first_rows]


def find_first_rows(groups: Ints, is_candidate: Bools | None = None) -> Ints:
    """Return, for each row, the first row of its group that `is_candidate`, or -1."""
    rows = np.arange(len(groups)) if is_candidate is None else np.flatnonzero(is_candidate)
    first_rows = np.full(groups.max(initial=-1) + 1, -1)
    # The last assignment to an index wins, so reversing selects the first row.
    first_rows[groups[rows[::-1]]] = rows[::-1]
    return np.asarray(first_rows[groups])


def find_best_rows(groups: Ints, *criteria: Array) -> Ints:
    """Return, for each row, the row of its group with the greatest `criteria`, compared in order.

    The last row wins a tie.
    """
    sorted_rows = np.lexsort(criteria[::-1])
    best_rows = np.empty(groups.max(initial=-1) + 1, np.int64)
    best_rows[groups[sorted_rows]] = sorted_rows
    return np.asarray(best_rows[groups])


def count_in_group(groups: Ints, is_counted: Bools) -> Ints:
    """Return, for each row, the number of rows in its group that `is_counted`."""
    return np.bincount(groups[is_counted], minlength=groups.max(initial=-1) + 1)[groups]


def has_any_in_group(groups: Ints, flags: Bools) -> Bools:
    """Return, for each row, whether `flags` is true for any row of its group."""
    return count_in_group(groups, flags) > 0


def fill_from_group(groups: Ints, values: Array, has_value: Bools) -> Array:
    """Replace `values` outside `has_value` with the first value of their group, if it has one."""
    first_rows = find_first_rows(groups, has_value)
    return np.where(has_value | (first_rows < 0), values, values[first_rows])


def varies_in_group(groups: Ints, values: Array, has_value: Bools) -> Bools:
    """Return, for each row, whether its group has different `values` in the `has_value` rows."""
    first_values = values[find_first_rows(groups, has_value)]
    return has_any_in_group(groups, has_value & (values != first_values))
