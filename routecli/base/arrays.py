"""Operations on numpy columns.

A column that a log does not have is stored as a *constant column*: a zero-stride view of one
value, which uses no memory per row. The functions here preserve that representation, so that ten
million tasks fit in memory.
"""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type HashKeys = NDArray[np.uint64]
type RowSelection = Ints | slice

# Up to this many groups, one comparison per group is faster than sorting.
_MAX_GROUPS_WITHOUT_SORTING = 8


def make_constant_column(value: object, size: int, dtype: DTypeLike = np.float64) -> Array:
    """Return a read-only, zero-stride view that repeats `value` `size` times.

    If `value` is already an array of that size, the view has its elements.
    """
    values = np.asarray(value, dtype)
    if values.ndim or values.dtype.hasobject:
        return np.broadcast_to(values, size)
    # This is several times faster than `np.broadcast_to`. A view of bytes is read-only.
    return np.ndarray((size,), values.dtype, values.tobytes(), strides=(0,))


def is_constant(column: Array) -> bool:
    """Return whether `column` is a non-empty zero-stride view. Its values are not compared."""
    return column.strides == (0,) and column.size > 0


def has_all(column: Array) -> bool:
    """Return whether every element of `column` is nonzero, in O(1) for a constant column."""
    return bool(column[0] if is_constant(column) else column.all())


def has_any(column: Array) -> bool:
    """Return whether `column` has a nonzero element, in O(1) for a constant column."""
    return bool(column[0] if is_constant(column) else column.any())


def equals_scalar(column: Array, value: object) -> Bools:
    """Compare each element of `column` with `value`. A constant column gives a constant mask."""
    if is_constant(column):
        return make_constant_column(column[0] == value, len(column), bool)
    return np.asarray(column == value)


def intersect_masks(first: Bools, second: Bools) -> Bools:
    """Return `first & second`. If either is a constant column, the result is one of the two."""
    if is_constant(first):
        return second if first[0] else first
    if is_constant(second):
        return first if second[0] else second
    return first & second


def unite_masks(first: Bools, second: Bools) -> Bools:
    """Return `first | second`. If either is a constant column, the result is one of the two."""
    if is_constant(first):
        return first if first[0] else second
    if is_constant(second):
        return second if second[0] else first
    return first | second


def sum_column(column: Array) -> float:
    """Sum `column` in double precision, in O(1) for a constant column."""
    if is_constant(column):
        return float(column[0]) * len(column)
    if column.dtype == bool:
        return float(np.count_nonzero(column))
    return float(column.sum(dtype=np.float64))


def sum_by_group(codes: Ints, values: Array, size: int = 0) -> Floats:
    """Sum `values` by the group index in `codes`. The result has at least `size` elements."""
    return np.bincount(codes, weights=values, minlength=size).astype(np.float64, copy=False)


def to_slice_if_contiguous(rows: Ints) -> RowSelection:
    """Convert `rows` to a slice if they are consecutive, so that indexing does not copy."""
    if not len(rows) or rows[0] < 0:
        return rows
    has_matching_span = rows[-1] - rows[0] + 1 == len(rows)
    if has_matching_span and (rows[1:] > rows[:-1]).all():
        return slice(int(rows[0]), int(rows[-1]) + 1)
    return rows


def find_true_rows(flags: Bools) -> RowSelection:
    """Return the indices where `flags` is true, as a slice if it is true everywhere."""
    return slice(0, len(flags)) if has_all(flags) else np.flatnonzero(flags)


def find_true_ranges(flags: Bools) -> list[range]:
    """Return the index range of each run of true `flags`."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(map(range, edges[::2], edges[1::2], strict=True))


def take[ArrayT: Array](column: ArrayT, rows: RowSelection) -> ArrayT:
    """Select `rows` from `column`. A constant column stays constant."""
    if isinstance(rows, slice):
        return cast(ArrayT, column[rows])
    if is_constant(column):
        return cast(ArrayT, make_constant_column(column[0], len(rows), column.dtype))
    return cast(ArrayT, column.take(rows, axis=0))


def take_with_default(column: Array, rows: Ints, default: float) -> Array:
    """Select `rows` from `column`, with `default` where the row index is negative."""
    if not len(rows) or (is_constant(rows) and rows[0] < 0):
        return make_constant_column(default, len(rows), column.dtype)
    if is_constant(column) and np.array_equal(column[0], default, equal_nan=True):
        return take(column, rows)
    if rows.min() >= 0:
        return take(column, rows if is_constant(column) else to_slice_if_contiguous(rows))
    is_missing: Bools = rows < 0
    if is_missing.all():
        return make_constant_column(default, len(rows), column.dtype)
    values = column.take(rows)
    values[is_missing] = default
    return values


def reuse_if_equal[ArrayT: Array](column: ArrayT, other: ArrayT) -> ArrayT:
    """Return `other` if it equals `column`, so that only one stays in memory, or else `column`."""
    return other if column.dtype == other.dtype and np.array_equal(column, other) else column


def concatenate(parts: Sequence[Array]) -> Array:
    """Concatenate `parts`. Constant columns of the same value give a constant column."""
    first_part = parts[0]
    if len(parts) == 1:
        return first_part
    first_bytes = first_part[:1].tobytes()  # Bytes are compared, so that NaN equals NaN.
    if all(is_constant(part) and part[:1].tobytes() == first_bytes for part in parts):
        return make_constant_column(first_part[0], sum(map(len, parts)), first_part.dtype)
    return np.concatenate(parts)


def iter_groups(codes: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct value of `codes` in ascending order, with the indices that have it.

    Memory use is proportional to the range of `codes`, so the values must be small integers.
    """
    if not len(codes):
        return
    min_code = int(codes[0] if is_constant(codes) else codes.min())
    code_range = 1 if is_constant(codes) else int(codes.max()) - min_code + 1
    if code_range == 1:
        yield min_code, np.arange(len(codes))
        return
    if code_range <= _MAX_GROUPS_WITHOUT_SORTING:
        yield from _iter_groups_by_comparison(codes, range(min_code, min_code + code_range))
        return
    counts = np.bincount(codes - min_code)
    offsets = np.flatnonzero(counts)
    distinct_codes = offsets + min_code
    if len(distinct_codes) <= _MAX_GROUPS_WITHOUT_SORTING:
        yield from _iter_groups_by_comparison(codes, distinct_codes.tolist())
        return
    # numpy's stable sort of 16-bit integers is a radix sort, which takes linear time.
    sort_keys = (codes - min_code).astype(np.uint16 if len(counts) < 2**16 else np.int64)
    group_starts = np.cumsum(counts[offsets])[:-1]
    groups = np.split(np.argsort(sort_keys, kind="stable"), group_starts)
    yield from zip(distinct_codes.tolist(), groups, strict=True)


def _iter_groups_by_comparison(
    codes: Ints, candidate_codes: Sequence[int]
) -> Iterator[tuple[int, Ints]]:
    """Yield each of `candidate_codes` that occurs in `codes`, with the indices that have it."""
    for code in candidate_codes:
        if len(indices := np.flatnonzero(codes == code)):
            yield code, indices


def count_consecutive(flags: Bools, initial_count: int = 0) -> Ints:
    """Return the length of the run of true `flags` that ends at each index.

    `initial_count` is the length of the run that precedes the first element.
    """
    indices = np.arange(len(flags))
    last_false_indices = np.maximum.accumulate(np.where(flags, -1 - initial_count, indices))
    return indices - last_false_indices


def nan_to_none(value: float) -> float | None:
    """Convert `value` to a Python float, or to None if it is NaN."""
    return None if np.isnan(value) else float(value)


def fill_missing_timestamps(time_s: Floats) -> Floats:
    """Replace each NaN in `time_s` with the latest timestamp, or with 0 if there is none.

    `time_s` must be sorted, with NaN values last.
    """
    if not np.isnan(time_s[-1]):
        return time_s
    return np.nan_to_num(time_s, nan=np.fmax.reduce(time_s, initial=0))


def build_mask(rows: Ints, size: int) -> Bools:
    """Return a mask of length `size` that is true at `rows`."""
    mask = np.zeros(size, bool)
    mask[to_slice_if_contiguous(rows)] = True
    return mask
