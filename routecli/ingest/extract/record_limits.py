"""The limits on the size of one record, which are checked before it becomes Python objects."""

from collections.abc import Callable

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Ints
from routecli.base.errors import InputError
from routecli.base.json_size import MAX_RECORD_VALUES, exceeds_value_limit, has_more_items
from routecli.ingest.extract.column_mapping import resolve_field_name
from routecli.ingest.raw_batch import RawBatch

MAX_OUTCOMES_PER_TASK = 100_000
OUTCOME_LIMIT_MESSAGE = (
    f"`outcomes` exceeds the limit of {MAX_OUTCOMES_PER_TASK:,} calls per task. Write each task "
    "as its own record"
)
MAX_DEPENDENCIES_PER_TASK = 100_000
# A shorter record is cheap to decode, and is checked afterwards.
MIN_CHECKED_BYTES = 2**20

_VALUE_LIMIT_MESSAGE = (
    f"the record exceeds the limit of {MAX_RECORD_VALUES:,} JSON values. Write each call as its "
    "own record"
)


class _UndecodedOutcomes(msgspec.Struct):
    outcomes: msgspec.Raw


def validate_json_record(data: bytes, format_location: Callable[[], str]) -> None:
    """Raise `InputError` at `format_location()` if the JSON record `data` exceeds a limit."""
    validate_outcome_count(data, format_location)
    if exceeds_value_limit(data):
        raise InputError(f"{format_location()}: {_VALUE_LIMIT_MESSAGE}.")


def validate_outcome_count(data: bytes, format_location: Callable[[], str]) -> None:
    """Raise `InputError` at `format_location()` if the JSON record `data` has too many outcomes."""
    if len(data) < MIN_CHECKED_BYTES or b'"outcomes"' not in data:
        return
    try:
        outcomes = msgspec.json.decode(data, type=_UndecodedOutcomes).outcomes
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return  # The reader reports malformed JSON, and `outcomes` may be a nested key.
    if has_more_items(outcomes, MAX_OUTCOMES_PER_TASK):
        raise InputError(f"{format_location()}: {OUTCOME_LIMIT_MESSAGE}.")


def validate_cells(batch: RawBatch) -> RawBatch:
    """Return the CSV or Parquet `batch`, or raise `InputError` if a cell exceeds a limit."""
    for header, column in batch.columns.items():
        if isinstance(column, list):
            continue
        is_outcomes = resolve_field_name(header) == "outcomes"
        for row in _find_large_cells(column):
            if message := _find_exceeded_limit(column[row : row + 1], is_outcomes):
                raise InputError(f"{batch.format_location(row)}: column {header!r}: {message}.")
    return batch


def _find_large_cells(column: pa.Array) -> list[int]:
    """Return the rows of `column` that are large enough to exceed a limit."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        if column.nbytes < MIN_CHECKED_BYTES:
            return []
        is_large = pc.greater_equal(pc.binary_length(column), MIN_CHECKED_BYTES)
        return list(pc.indices_nonzero(is_large).to_pylist())
    if pa.types.is_nested(column.type):
        return list(np.flatnonzero(_count_nested_values(column) > MAX_OUTCOMES_PER_TASK).tolist())
    return []


def _find_exceeded_limit(cell: pa.Array, is_outcomes: bool) -> str | None:
    """Describe the limit that the one-row array `cell` exceeds, if there is one."""
    if pa.types.is_nested(cell.type):
        has_excess_items = _is_list(cell) and len(cell.flatten()) > MAX_OUTCOMES_PER_TASK
        has_excess_values = _count_nested_values(cell)[0] > MAX_RECORD_VALUES
    else:
        data = cell[0].as_buffer().to_pybytes().lstrip()
        has_excess_items = is_outcomes and has_more_items(data, MAX_OUTCOMES_PER_TASK)
        has_excess_values = data.startswith((b"[", b"{")) and exceeds_value_limit(data)
    if is_outcomes and has_excess_items:
        return OUTCOME_LIMIT_MESSAGE
    return _VALUE_LIMIT_MESSAGE if has_excess_values else None


def _is_list(column: pa.Array) -> bool:
    return bool(pa.types.is_list(column.type) or pa.types.is_large_list(column.type))


def _count_nested_values(column: pa.Array) -> Ints:
    """Count the list items in each row of `column`, at any depth."""
    counts = np.zeros(len(column), np.int64)
    if pa.types.is_struct(column.type):
        for child in column.flatten():
            if pa.types.is_nested(child.type):
                counts += _count_nested_values(child)
    elif _is_list(column):
        offsets = np.asarray(column.offsets)
        counts += np.diff(offsets)
        if _contains_list(column.type.value_type):
            items = column.values[offsets[0] : offsets[-1]]
            cumulative_counts = np.r_[0, np.cumsum(_count_nested_values(items))]
            counts += np.diff(cumulative_counts[offsets - offsets[0]])
    return counts


def _contains_list(value_type: pa.DataType) -> bool:
    if pa.types.is_struct(value_type):
        return any(_contains_list(field.type) for field in value_type)
    return bool(pa.types.is_nested(value_type))
