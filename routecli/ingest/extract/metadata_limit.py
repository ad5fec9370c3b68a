"""Bound the number of metadata columns in the union of several task tables."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from routecli.ingest.extract.rare_keys import MAX_UNCONDITIONAL_COLUMNS, select_frequent_keys
from routecli.workload.metadata_overflow import OVERFLOW_FIELD, decode_overflow, encode_overflow
from routecli.workload.schema import METADATA_PREFIX

# The values of each row that has any, by row index and then by key.
type SparseRows = dict[int, dict[str, str]]


def limit_metadata_columns(
    tables: Sequence[pa.Table], required_fields: Collection[str] = ()
) -> Sequence[pa.Table]:
    """Give the frequent keys of `tables` a column, and move the rest to `OVERFLOW_FIELD`.

    The choice depends only on the values, and not on how they were divided into tables or
    columns. Each of `required_fields` gets a column.
    """
    fields = {field for table in tables for field in _list_metadata_fields(table)}
    if len(fields) <= MAX_UNCONDITIONAL_COLUMNS and OVERFLOW_FIELD not in fields:
        return tables
    overflows = [_decode_overflow_column(table) for table in tables]
    row_counts: Counter[str] = Counter()
    for table, overflow in zip(tables, overflows, strict=True):
        for field in _list_metadata_fields(table):
            if field != OVERFLOW_FIELD:
                value_count = len(table) - table[field].null_count
                row_counts[field.removeprefix(METADATA_PREFIX)] += value_count
        row_counts.update(key for values in overflow.values() for key in values)

    column_keys = {key for key, count in row_counts.items() if count}
    if len(column_keys) > MAX_UNCONDITIONAL_COLUMNS:
        column_keys = select_frequent_keys(row_counts, sum(map(len, tables)))
    column_keys |= {field.removeprefix(METADATA_PREFIX) for field in required_fields}
    return [
        _redistribute_keys(table, overflow, column_keys)
        for table, overflow in zip(tables, overflows, strict=True)
    ]


def build_overflow_column(sparse_rows: SparseRows, row_count: int) -> pa.DictionaryArray:
    """Encode `sparse_rows` as an `OVERFLOW_FIELD` column of `row_count` rows."""
    labels = {row: encode_overflow(values) for row, values in sparse_rows.items()}
    return _encode_labels([labels.get(row) for row in range(row_count)])


def _list_metadata_fields(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if name.startswith(METADATA_PREFIX)]


def _decode_overflow_column(table: pa.Table) -> SparseRows:
    if OVERFLOW_FIELD not in table.column_names:
        return {}
    labels = _get_present_labels(table[OVERFLOW_FIELD])
    return {row: decode_overflow(label) for row, label in labels.items()}


def _get_present_labels(column: pa.ChunkedArray) -> dict[int, str]:
    """Return the non-null values of `column`, by row index."""
    rows = np.flatnonzero(column.is_valid())
    labels = column.drop_null().cast(pa.large_string()).to_pylist()
    return dict(zip(rows.tolist(), labels, strict=True))


def _encode_labels(labels: list[str | None]) -> pa.DictionaryArray:
    return pa.array(labels, pa.string()).dictionary_encode()


def _redistribute_keys(table: pa.Table, overflow: SparseRows, column_keys: set[str]) -> pa.Table:
    """Rebuild `table` with a column for each of `column_keys`, and its other keys in `overflow`."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns.pop(OVERFLOW_FIELD, None)
    for field in _list_metadata_fields(table):
        key = field.removeprefix(METADATA_PREFIX)
        if field != OVERFLOW_FIELD and key not in column_keys:
            for row, label in _get_present_labels(columns.pop(field)).items():
                overflow.setdefault(row, {})[key] = label

    promoted_labels: dict[str, dict[int, str]] = {}
    for row, values in overflow.items():
        for key in [key for key in values if key in column_keys]:
            promoted_labels.setdefault(METADATA_PREFIX + key, {})[row] = values.pop(key)
    for field, labels in promoted_labels.items():
        if field in columns:
            labels |= _get_present_labels(columns[field])
        columns[field] = _encode_labels([labels.get(row) for row in range(len(table))])
    if any(overflow.values()):
        columns[OVERFLOW_FIELD] = build_overflow_column(overflow, len(table))
    return pa.table(columns)
