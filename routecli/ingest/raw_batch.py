"""A column-oriented batch of log rows whose values are not yet parsed or validated."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, chain, repeat
from operator import attrgetter, iadd
from typing import Any

import pyarrow as pa

from routecli.base.arrays import Ints

# Extraction has a fixed cost per batch, so small batches are concatenated up to either limit.
_MIN_BATCH_ROWS = 16_384
_MAX_BATCH_BYTES = 16 * 2**20

type RawColumn = list[Any] | pa.Array
type LocationFormatter = Callable[[int], str]


@dataclass
class RawBatch:
    """Log rows as columns of unvalidated values.

    Attributes:
        columns: The columns, by header or, once normalized, by field name.
        row_count: The length of every column.
        format_location: Maps a row index to its `file:line`. Only error messages call it, so it
            may be slow.
        has_decimal_comma: Whether the file's default decimal separator is a comma.
        source_bytes: The approximate memory size of the batch.
    """

    columns: dict[str, RawColumn]
    row_count: int
    format_location: LocationFormatter
    has_decimal_comma: bool = False
    source_bytes: int = 0

    @property
    def pending_records(self) -> Sequence[Mapping[str, Any]]:
        """The records of `from_records`, unless they have been transposed."""
        return ()

    @property
    def has_typed_columns(self) -> bool:
        """Whether a column is an Arrow array, whose type a concatenation would lose."""
        return not self.pending_records and any(
            isinstance(column, pa.Array) for column in self.columns.values()
        )

    @classmethod
    def from_records(
        cls,
        records: Sequence[Mapping[str, Any]],
        format_location: LocationFormatter,
        source_bytes: int = 0,
    ) -> RawBatch:
        """Transpose `records` into columns, with None where a record lacks a key."""
        return _RecordBatch(records, format_location, source_bytes)

    @classmethod
    def concatenate_batches(cls, batches: Sequence[RawBatch]) -> RawBatch:
        """Concatenate `batches` into one batch that has the union of their columns."""
        if len(batches) == 1:
            return batches[0]
        start_rows = list(accumulate((batch.row_count for batch in batches), initial=0))
        location_formatters = [batch.format_location for batch in batches]

        def format_location(row: int) -> str:
            batch_index = bisect_right(start_rows, row) - 1
            return location_formatters[batch_index](row - start_rows[batch_index])

        source_bytes = sum([batch.source_bytes for batch in batches])
        record_lists = [batch.pending_records for batch in batches]
        if all(record_lists):
            merged = cls.from_records(reduce(iadd, record_lists, []), format_location, source_bytes)
            merged.has_decimal_comma = batches[0].has_decimal_comma
            return merged
        columns: dict[str, RawColumn] = {}
        for name in dict.fromkeys(chain.from_iterable(batch.columns for batch in batches)):
            values: list[Any] = []
            for batch in batches:
                values += batch.get_values(name)
            columns[name] = values
        return cls(
            columns, start_rows[-1], format_location, batches[0].has_decimal_comma, source_bytes
        )

    def replace_columns(self, columns: dict[str, RawColumn]) -> RawBatch:
        """Return a batch of the same rows that has `columns` instead."""
        return RawBatch(
            columns, self.row_count, self.format_location, self.has_decimal_comma, self.source_bytes
        )

    def get_values(self, name: str) -> list[Any]:
        """Return the column `name` as a list, which is all None if the column is absent."""
        column = self.columns.get(name)
        if column is None:
            return [None] * self.row_count
        return to_value_list(column)

    def fill_nulls(self, name: str, column: RawColumn) -> None:
        """Fill the nulls of the column `name` from `column`, or add it if it is absent."""
        if name in self.columns:
            value_pairs = zip(self.get_values(name), to_value_list(column), strict=True)
            column = [fallback if value is None else value for value, fallback in value_pairs]
        self.columns[name] = column

    def take(self, rows: Ints) -> RawBatch:
        """Select `rows`, which must be in ascending order."""
        if len(rows) == self.row_count:
            return self
        row_indices = rows.tolist()
        format_source_location = self.format_location
        columns: dict[str, RawColumn] = {}
        for name, column in self.columns.items():
            if isinstance(column, list):
                columns[name] = [column[row] for row in row_indices]
            else:
                columns[name] = column.take(rows)
        return RawBatch(
            columns,
            len(rows),
            lambda row: format_source_location(row_indices[row]),
            self.has_decimal_comma,
            self.source_bytes,
        )

    def get_record(self, row: int) -> dict[str, Any]:
        """Return the non-null values of `row`, by column name."""
        record = {}
        for name, column in self.columns.items():
            value = column[row]
            if isinstance(value, pa.Scalar):
                value = value.as_py()
            if value is not None:
                record[name] = value
        return record

    def to_records(self) -> list[dict[str, Any]]:
        """Return one dict for each row, including its null values."""
        rows = zip(*map(self.get_values, self.columns), strict=True)
        # Calling `zip` through `map` avoids its slow keyword argument in the per-row loop.
        return list(map(dict, map(zip, repeat(tuple(self.columns)), rows)))


class _RecordBatch(RawBatch):
    """A batch that transposes its records on first use, so that concatenation is cheap."""

    def __init__(
        self,
        records: Sequence[Mapping[str, Any]],
        format_location: LocationFormatter,
        source_bytes: int,
    ) -> None:
        self._records = records
        self.row_count = len(records)
        self.format_location = format_location
        self.source_bytes = source_bytes

    @property
    def pending_records(self) -> Sequence[Mapping[str, Any]]:
        return () if "columns" in self.__dict__ else self._records

    @cached_property
    def columns(self) -> dict[str, RawColumn]:  # type: ignore[override]
        records = self._records
        # Most records have the same keys, so deduplicating whole key tuples first is faster.
        key_tuples = list(dict.fromkeys(map(tuple, records)))
        if len(key_tuples) == 1:
            return slice_columns(key_tuples[0], [record.values() for record in records])
        names = dict.fromkeys(chain.from_iterable(key_tuples))
        return {name: [record.get(name) for record in records] for name in names}


def slice_columns(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> dict[str, RawColumn]:
    """Transpose `rows`, each of which has one value for each of `names`.

    Slicing one flat list takes under half the time of reading each column from the rows.
    """
    values: list[Any] = reduce(iadd, rows, [])
    return {name: values[index :: len(names)] for index, name in enumerate(names)}


def group_small_batches[Item](
    items: Iterable[Item], get_batch: Callable[[Item], RawBatch]
) -> Iterator[list[Item]]:
    """Group the consecutive `items` whose batches are small. A large one is a group of its own."""
    group: list[Item] = []
    row_count = size_bytes = 0
    for item in items:
        batch = get_batch(item)
        if group and (batch.row_count >= _MIN_BATCH_ROWS or batch.source_bytes >= _MAX_BATCH_BYTES):
            yield group
            group = []
        group.append(item)
        row_count += batch.row_count
        size_bytes += batch.source_bytes
        if row_count >= _MIN_BATCH_ROWS or size_bytes >= _MAX_BATCH_BYTES:
            yield group
            group = []
            row_count = size_bytes = 0
    if group:
        yield group


def concatenate_small_batches(batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
    """Yield the rows of `batches`, with no empty batch and with consecutive small ones merged."""
    non_empty_batches = filter(attrgetter("row_count"), batches)
    groups = group_small_batches(non_empty_batches, lambda batch: batch)
    return map(RawBatch.concatenate_batches, groups)


def to_value_list(column: RawColumn) -> list[Any]:
    """Convert `column` to a list of Python values. A list is returned without a copy."""
    values: list[Any] = column if isinstance(column, list) else column.to_pylist()
    return values
