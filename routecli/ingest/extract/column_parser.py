"""Parse and validate the columns of a raw batch.

Each method first converts the whole column with Arrow. Only if that fails does it parse value by
value, which accepts more notations and reports the location of each invalid value.
"""

import struct
import unicodedata
from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Bools, Floats
from routecli.base.formatting import truncate_repr
from routecli.base.identifiers import normalize_label
from routecli.base.json_codec import decode_if_json
from routecli.ingest.extract.number_parsing import detect_decimal_separator, parse_number
from routecli.ingest.raw_batch import RawBatch, RawColumn
from routecli.ingest.read_context import ReadContext, ReadOptions
lazy from routecli.ingest.extract.timestamp_parsing import (
    MAX_TIMESTAMP_S,
    detect_day_first,
    parse_timestamp_cell,
    parse_timestamp_column,
)

MAX_COUNT = 1e15
_ARROW_ERRORS = (pa.ArrowException, TypeError, OverflowError, UnicodeError)
_NULL_STRINGS = frozenset({"", "null", "none", "nan", "n/a", "na", "#n/a", "-"})


class ColumnParser:
    """Parses the columns of `batch`, and marks the rows with invalid values in `is_rejected`.

    The methods that return arrays return None if the column is absent, and NaN or null for an
    empty cell.
    """

    def __init__(self, batch: RawBatch, read_context: ReadContext) -> None:
        self.batch = batch
        self.read_context = read_context
        self.is_rejected = np.zeros(batch.row_count, bool)

    @classmethod
    def create_lenient(cls, batch: RawBatch) -> ColumnParser:
        """Create a parser that reports no errors, for a `batch` that is validated elsewhere."""
        return cls(batch, ReadContext(ReadOptions(skip_bad_rows=True)))

    def reject_row(self, row: int, message: str) -> None:
        """Mark `row` as invalid, and report `message` unless the row is already rejected."""
        if not self.is_rejected[row]:
            self.is_rejected[row] = True
            self.read_context.report_bad_row(
                lambda: f"{self.batch.format_location(row)}: {message}."
            )

    def reject_rows(self, is_invalid: Bools, field: str, reason: str) -> None:
        """Reject each row in `is_invalid` with a message of `field`, its value and `reason`."""
        for row in np.flatnonzero(is_invalid).tolist():
            value = self.batch.get_record(row).get(field)
            self.reject_row(row, f"{field} {truncate_repr(value)} {reason}")

    def parse_counts(self, field: str) -> Floats | None:
        """Parse `field` as counts, in which `1.200` is 1200."""
        return self.parse_numbers(field, MAX_COUNT, is_count=True)

    def parse_numbers(
        self, field: str, max_value: float, *, is_count: bool = False
    ) -> Floats | None:
        """Parse `field` as numbers, rejecting those outside the range 0 to `max_value`."""
        if (column := self.batch.columns.get(field)) is None:
            return None
        try:
            numbers = _cast_to_floats(column, is_count, self.batch.has_decimal_comma)
        except _ARROW_ERRORS:
            self.read_context.require_single_file()
            parse_value = partial(
                parse_number,
                is_count=is_count,
                decimal_separator=detect_decimal_separator(self.batch.get_values(field)),
                default_separator="," if self.batch.has_decimal_comma else ".",
            )
            numbers = np.array(self.parse_cells(field, parse_value), np.float64)
        self.reject_rows(numbers < 0, field, "is negative")
        self.reject_rows(numbers > max_value, field, f"is above the maximum of {max_value:g}")
        return numbers

    def parse_flags(self, field: str) -> Floats | None:
        """Parse `field` as booleans: 1, 0, or NaN for an empty cell."""
        return self.parse_numbers(field, max_value=1)

    def parse_timestamps_s(self, field: str) -> Floats | None:
        """Parse `field` as seconds since the Unix epoch."""
        if (column := self.batch.columns.get(field)) is None:
            return None
        try:
            array = pa.array(column) if isinstance(column, list) else column
            times_s = parse_timestamp_column(array)
        except _ARROW_ERRORS:
            self.read_context.require_single_file()
            day_first = detect_day_first(self.batch.get_values(field))
            parse_value = partial(parse_timestamp_cell, day_first=day_first)
            times_s = np.array(self.parse_cells(field, parse_value), np.float64)
        is_out_of_range = (times_s < 0) | (times_s > MAX_TIMESTAMP_S)
        self.reject_rows(is_out_of_range, field, "is not a timestamp between 1970 and 2191")
        return times_s

    def parse_strings(self, field: str, to_string: Callable[[Any], str] = str) -> pa.Array | None:
        """Parse `field` as strings. A column of other types is converted with `to_string`."""
        if (column := self.batch.columns.get(field)) is None:
            return None
        try:
            if isinstance(column, list):
                return pa.array(column, pa.large_string())
            if _is_string_array(column):
                return column.cast(pa.large_string())
        except _ARROW_ERRORS:
            pass
        values = self.batch.get_values(field)
        if set(map(type, values)) == {int}:  # A fast path for integer ids.
            return pa.array(list(map(str, values)), pa.large_string())
        strings = [None if value is None else to_string(value) for value in values]
        return pa.array(strings, pa.large_string())

    def parse_trimmed_strings(self, field: str) -> pa.Array | None:
        """Parse `field` as strings without surrounding whitespace. An empty string is null."""
        strings = self.parse_strings(field, _format_label)
        return None if strings is None else _trim_strings(strings)

    def parse_categorical(self, field: str) -> pa.DictionaryArray | None:
        """Parse `field` as dictionary-encoded labels, trimmed and in Unicode NFC."""
        if (strings := self.parse_strings(field, _format_label)) is None:
            return None
        encoded = strings.dictionary_encode()
        labels = _trim_strings(encoded.dictionary)
        if pc.string_is_ascii(labels).false_count:
            # macOS may write accented letters in decomposed form.
            composed_labels = [
                label and unicodedata.normalize("NFC", label) for label in labels.to_pylist()
            ]
            labels = pa.array(composed_labels, pa.string())
        # Normalization can make two labels equal, so they are encoded again.
        return labels.dictionary_encode().take(encoded.indices)

    def parse_cells(self, field: str, parse_value: Callable[[Any], Any]) -> list[Any]:
        """Apply `parse_value` to each non-null value of `field`.

        A `ValueError` rejects the row. Its text follows the field and the value in the message.
        """
        results: list[Any] = []
        for row, value in enumerate(self.batch.get_values(field)):
            try:
                results.append(None if is_null_cell(value) else parse_value(value))
            except ValueError as error:
                self.reject_row(row, f"{field} {truncate_repr(value)} {error}")
                results.append(None)
        return results

    def parse_json(self, field: str, expected_type: type) -> list[Any]:
        """Parse `field` as `expected_type` (list or dict), decoding values that are JSON text."""
        values = self.batch.get_values(field)
        if set(map(type, values)) <= {expected_type, NoneType}:
            return values

        def parse_value(value: Any) -> Any:
            value = decode_if_json(value)
            if not isinstance(value, expected_type):
                raise ValueError(f"is not a JSON {'object' if expected_type is dict else 'array'}")
            return value

        return self.parse_cells(field, parse_value)


def is_null_cell(value: object) -> bool:
    """Return whether `value` is None, or text such as `n/a` that stands for it."""
    return value is None or (isinstance(value, str) and value.strip().lower() in _NULL_STRINGS)


def _is_string_array(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _trim_strings(strings: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(strings).cast(pa.string())
    is_empty = pc.binary_length(trimmed).fill_null(1).to_numpy() == 0
    return pc.if_else(is_empty, None, trimmed) if is_empty.any() else trimmed


def _cast_to_floats(column: RawColumn, is_count: bool, has_decimal_comma: bool) -> Floats:
    """Convert all of `column` at once. Raise one of `_ARROW_ERRORS` if any value is ambiguous."""
    if isinstance(column, list):
        column = _convert_number_cells(column)
    if _is_string_array(column) and is_count:
        array = _cast_to_integers(column)
    elif _is_string_array(column) and has_decimal_comma:
        array = _replace_decimal_commas(column)
    else:
        array = column
    numbers: Floats = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return numbers


def _convert_number_cells(values: list[Any]) -> pa.Array:
    """Convert `values`, which are all numbers or all strings, to an array."""
    try:
        # `struct.pack` is several times faster than `pa.array`, but does not accept None.
        return pa.array(np.frombuffer(struct.pack(f"{len(values)}d", *values)))
    except struct.error:
        has_strings = isinstance(next(filter(None, values), None), str)
        return pa.array(values, pa.string() if has_strings else pa.float64())


def _cast_to_integers(strings: pa.Array) -> pa.Array:
    """Cast `strings` to integers. Accept `1200.0`, but not `1.200`, which may mean 1200."""
    try:
        return strings.cast(pa.int64())
    except pa.ArrowInvalid:
        return pc.replace_substring_regex(strings, r"[.,]00?$", "").cast(pa.int64())


def _replace_decimal_commas(strings: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring(strings, ".")).as_py():
        raise pa.ArrowInvalid("'.' may be a decimal separator or a thousands separator")
    return pc.replace_substring(strings, ",", ".")


def _format_label(value: object) -> str:
    if isinstance(value, dict | list):
        return msgspec.json.encode(value).decode()
    return normalize_label(value)
