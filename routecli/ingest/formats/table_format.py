"""Declare a log format that is a table with other column names than the native ones.

Columns are named in snake case, and match a header regardless of case and word separators.
Conversion is vectorised: a Python function runs once for each distinct combination of labels.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import HashKeys
from routecli.base.arrow import is_present
from routecli.base.identifiers import to_snake_case
from routecli.ingest.extract.column_parser import MAX_COUNT, ColumnParser
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat
from routecli.ingest.raw_batch import RawBatch, RawColumn, concatenate_small_batches
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import METADATA_PREFIX
from routecli.workload.task_keys import hash_string_column
lazy from routecli.ingest.containers.dispatch import read_column_batches
lazy from routecli.ingest.extract.column_mapping import extract_mapped_columns, is_mapped_header


class Expression(msgspec.Struct, frozen=True):
    """A column that `evaluate` computes from the source `columns`, or None if they are absent."""

    columns: tuple[str, ...]
    evaluate: Callable[[ColumnParser], RawColumn | None]


def coalesce_columns(*columns: str) -> Expression:
    """Select each row's first non-null value of `columns`, unparsed."""

    def evaluate(parser: ColumnParser) -> RawColumn | None:
        result = parser.batch.replace_columns({})
        for column in columns:
            if column in parser.batch.columns:
                result.fill_nulls("value", parser.batch.columns[column])
        return result.columns.get("value")

    return Expression(columns, evaluate)


def sum_counts(*columns: str) -> Expression:
    """Add the counts in `columns`. The sum is null in a row where all of them are."""

    def evaluate(parser: ColumnParser) -> RawColumn | None:
        terms = [counts for counts in map(parser.parse_counts, columns) if counts is not None]
        if not terms:
            return None
        return pa.array(np.nansum(terms, axis=0), mask=np.isnan(np.stack(terms)).all(axis=0))

    return Expression(columns, evaluate)


def convert_cents_to_usd(column: str) -> Expression:
    """Divide the amounts in `column` by 100."""

    def evaluate(parser: ColumnParser) -> RawColumn | None:
        cents = parser.parse_numbers(column, MAX_COUNT)
        return None if cents is None else pa.array(cents / 100, mask=np.isnan(cents))

    return Expression((column,), evaluate)


def map_labels(function: Callable[..., Any], *columns: str) -> Expression:
    """Apply `function` to each row's values of `columns`, as trimmed strings or None.

    A boolean is passed as `true` or `false`.
    """

    def evaluate(parser: ColumnParser) -> RawColumn:
        label_columns = [_parse_labels(parser, column) for column in columns]
        groups = np.zeros(parser.batch.row_count, np.int64)
        for labels in label_columns:
            if labels is not None and (labels.null_count or len(labels.dictionary) > 1):
                codes = labels.indices.fill_null(-1).to_numpy() + 1
                combined_codes = groups * (len(labels.dictionary) + 1) + codes
                groups = pa.array(combined_codes).dictionary_encode().indices.to_numpy()
                groups = groups.astype(np.int64)
        sample_rows = np.zeros(groups.max() + 1, np.int64)
        sample_rows[groups] = np.arange(len(groups))
        arguments = [
            [None] * len(sample_rows) if labels is None else labels.take(sample_rows).to_pylist()
            for labels in label_columns
        ]
        return pa.array(list(map(function, *arguments, strict=True))).take(groups)

    return Expression(columns, evaluate)


def join_labels(prefix: str | Expression | None, *columns: str) -> Expression:
    """Join `prefix` and each row's non-null values of `columns` with spaces, to form an id."""

    def evaluate(parser: ColumnParser) -> RawColumn:
        first_part = prefix.evaluate(parser) if isinstance(prefix, Expression) else prefix
        parts = [first_part, *map(parser.parse_trimmed_strings, columns)]
        parts = [part for part in parts if part is not None]
        ids = pc.binary_join_element_wise(*parts, " ", null_handling="skip")
        return pa.repeat(ids, parser.batch.row_count) if isinstance(ids, pa.Scalar) else ids

    prefix_columns = prefix.columns if isinstance(prefix, Expression) else ()
    return Expression((*prefix_columns, *columns), evaluate)


@dataclass(frozen=True)
class TableSchema:
    """How the columns of a table become native fields.

    Attributes:
        fields: The source of each native field: a column, an expression, or `True` in every row.
        is_skipped: Selects the rows that are not billed.
        skip_warning: The code and message template of a warning that counts those rows.
        has_derived_ids: Whether `id` is built from a row's values. Equal rows of one file are then
            numbered, so that only the rows that two overlapping exports share are merged.
        extra_columns: The other columns that `complete_batch` reads.
        complete_batch: Modifies the converted batch, given the parser of the source table.
    """

    fields: Mapping[str, str | Expression | bool]
    is_skipped: Expression | None = None
    skip_warning: tuple[str, str] | None = None
    has_derived_ids: bool = False
    extra_columns: tuple[str, ...] = ()
    complete_batch: Callable[[RawBatch, ColumnParser], None] | None = None

    def list_columns(self) -> list[str]:
        """List the source columns that this schema reads."""
        columns = list(self.extra_columns)
        for source in (*self.fields.values(), self.is_skipped):
            if isinstance(source, Expression):
                columns += source.columns
            elif isinstance(source, str):
                columns.append(source)
        return columns

    def read_batches(
        self, split: FileSplit, preview: FilePreview, read_context: ReadContext
    ) -> Iterator[RawBatch]:
        """Read `split`, which may be in any container, as batches of native records."""
        schema = self if read_context.requires_metadata else self._drop_metadata_fields()
        column_keys = set(map(_get_column_key, schema.list_columns()))
        column_map = read_context.options.column_map

        def is_required(header: str) -> bool:
            return _get_column_key(header) in column_keys or is_mapped_header(header, column_map)

        tables = read_column_batches(split, preview, read_context, is_required)
        return schema.convert_tables(tables, read_context)

    def _drop_metadata_fields(self) -> TableSchema:
        """Return this schema without `metadata` and its keys, whose columns are then not read."""
        fields = {
            field: source
            for field, source in self.fields.items()
            if field != "metadata" and not field.startswith(METADATA_PREFIX)
        }
        return replace(self, fields=fields)

    def convert_tables(
        self, tables: Iterable[RawBatch], read_context: ReadContext
    ) -> Iterator[RawBatch]:
        """Convert the `tables` of one file to batches of native records, and apply `--map`."""
        id_hashes: list[HashKeys] = []
        for table in concatenate_small_batches(tables):
            mapped_columns = extract_mapped_columns(table, read_context)
            parser = ColumnParser(self._rename_columns(table), read_context)
            batch = table.replace_columns(self._evaluate_fields(parser))
            if self.has_derived_ids:
                batch.columns["id"] = _number_repeated_ids(batch.columns["id"], id_hashes)
            if self.complete_batch:
                self.complete_batch(batch, parser)
            batch.columns |= mapped_columns
            _reject_unlabelled_rows(batch, parser)
            is_kept = np.ones(table.row_count, bool)
            if self.is_skipped:
                is_kept = ~np.asarray(self.is_skipped.evaluate(parser), bool)
            if self.skip_warning:
                skipped_count = int((~is_kept).sum())
                read_context.diagnostics.count_warning(*self.skip_warning, count=skipped_count)
            yield batch.take(np.flatnonzero(is_kept & ~parser.is_rejected))

    def _rename_columns(self, table: RawBatch) -> RawBatch:
        """Return the columns of `table` that this schema reads, under the schema's names."""
        names_by_key = {_get_column_key(name): name for name in self.list_columns()}
        renamed_table = table.replace_columns({})
        for header, column in table.columns.items():
            if name := names_by_key.get(_get_column_key(header)):
                renamed_table.fill_nulls(name, column)
        return renamed_table

    def _evaluate_fields(self, parser: ColumnParser) -> dict[str, RawColumn]:
        """Compute the fields whose source columns `parser.batch` has."""
        columns = {}
        for field, source in self.fields.items():
            if isinstance(source, Expression):
                column = source.evaluate(parser)
            elif isinstance(source, str):
                column = parser.batch.columns.get(source)
            else:
                column = pa.repeat(source, parser.batch.row_count)
            is_all_null = isinstance(column, pa.Array) and column.null_count == len(column)
            if column is not None and not is_all_null:
                columns[field] = column
        return columns


def define_table_format(name: str, schema: TableSchema, *column_sets: set[str]) -> LogFormat:
    """Define the format `name`, which matches a file that has any one of `column_sets`."""
    key_sets = [set(map(_get_column_key, columns)) for columns in column_sets]

    def matches_format(preview: FilePreview) -> bool:
        header_keys = set(map(_get_column_key, preview.headers))
        return any(keys <= header_keys for keys in key_sets)

    has_independent_rows = not schema.has_derived_ids
    return LogFormat(name, matches_format, schema.read_batches, has_independent_rows)


def _get_column_key(header: str) -> str:
    return to_snake_case(header).replace("_", "")


def _reject_unlabelled_rows(batch: RawBatch, parser: ColumnParser) -> None:
    """Reject the rows of `batch` that lack both a model and a time, such as a row of sums."""
    models = batch.columns.get("model")
    if isinstance(models, pa.Array) and models.null_count and "timestamp" in batch.columns:
        timestamps = batch.get_values("timestamp")
        for row in np.flatnonzero(~is_present(models)).tolist():
            if timestamps[row] is None:
                parser.reject_row(row, "the row has neither a timestamp nor a model")


def _parse_labels(parser: ColumnParser, column: str) -> pa.DictionaryArray | None:
    """Parse `column` as labels, with a fast path for JSON booleans and status codes."""
    values = parser.batch.columns.get(column)
    if isinstance(values, list) and isinstance(values[0], int):
        value_types = set(map(type, values)) - {NoneType}
        if len(value_types) == 1:
            with suppress(OverflowError):
                value_type = pa.bool_() if bool in value_types else pa.int64()
                encoded = pa.array(values, value_type).dictionary_encode()
                labels = encoded.dictionary.cast(pa.string())
                return pa.DictionaryArray.from_arrays(encoded.indices, labels)
    return parser.parse_categorical(column)


def _number_repeated_ids(ids: pa.Array, id_hashes: list[HashKeys]) -> pa.Array:
    """Append `#2`, `#3` and so on to the repeats in `ids`.

    `id_hashes` has the hashes of the file's earlier ids, and receives those of `ids`.
    """
    id_hashes.append(hash_string_column(ids))
    hashes = np.concatenate(id_hashes)
    sorted_hashes = np.sort(hashes)  # Several times faster than building a hash table.
    repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    if not len(repeated_hashes):
        return ids
    rows = np.flatnonzero(pc.is_in(hashes, pa.array(repeated_hashes)))
    ordinals = np.ones(len(hashes), np.int64)
    counts: Counter[int] = Counter()
    for row, id_hash in zip(rows.tolist(), hashes[rows].tolist(), strict=True):
        counts[id_hash] += 1
        ordinals[row] = counts[id_hash]
    ordinals = ordinals[-len(ids) :]
    numbers = pa.array(ordinals, mask=ordinals == 1).cast(pa.string())
    return pc.binary_join_element_wise(ids, numbers, " #", null_handling="skip")
