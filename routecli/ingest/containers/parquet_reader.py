"""Read the required columns of a Parquet file, in batches of bounded size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
lazy import pyarrow.parquet as pq

from routecli.base.arrow import decode_dictionary
from routecli.base.arrow_pandas import enable_pandas_support
from routecli.base.errors import InputError
from routecli.ingest.raw_batch import RawBatch, RawColumn
from routecli.ingest.remote_files import is_url
from routecli.ingest.sources import FileSplit, SourceFile

_MAX_BATCH_ROWS = 65_536
_MAX_BATCH_BYTES = 16 * 2**20


def read_parquet_headers(source: SourceFile) -> list[str]:
    with _open_parquet_file(source) as file:
        return list(file.schema_arrow.names)


def find_non_null_columns(source: SourceFile) -> set[str]:
    """Return the columns of `source` whose statistics show a null count of 0 in every row group."""
    all_columns = set()
    nullable_columns = set()
    with _open_parquet_file(source) as file:
        for row_group in map(file.metadata.row_group, range(file.num_row_groups)):
            for chunk in map(row_group.column, range(row_group.num_columns)):
                all_columns.add(chunk.path_in_schema)
                if not chunk.statistics or chunk.statistics.null_count != 0:
                    nullable_columns.add(chunk.path_in_schema)
    return all_columns - nullable_columns


def read_parquet_batches(
    split: FileSplit, is_required: Callable[[str], bool]
) -> Iterator[RawBatch]:
    """Read the columns that pass `is_required` from the row groups that start within `split`."""
    with _open_parquet_file(split.source) as file:
        if "[ns" in str(file.schema_arrow.types):
            enable_pandas_support()  # `datetime` cannot represent nanoseconds.
        column_names = list(filter(is_required, file.schema_arrow.names))
        row_offset = 0
        for group_index in range(file.num_row_groups):
            row_group = file.metadata.row_group(group_index)
            if not _starts_in_split(row_group, split):
                row_offset += row_group.num_rows
                continue
            batch_size = _choose_batch_size(row_group)
            record_batches = file.iter_batches(
                batch_size, [group_index], column_names, use_threads=False
            )
            for record_batch in record_batches:
                yield _to_raw_batch(record_batch, split.source, row_offset)
                row_offset += len(record_batch)


@contextmanager
def _open_parquet_file(source: SourceFile) -> Iterator[Any]:
    """Open `source` as a `ParquetFile`, and convert Arrow errors to `InputError`."""
    with source.open() as stream:
        if stream.is_compressed:
            raise InputError(
                f"{source.name}: a Parquet file inside gzip or zstd is not supported. "
                "Decompress it first."
            )
        try:
            file_or_path = stream.file if is_url(source.path) else source.path
            with pq.ParquetFile(file_or_path, buffer_size=2**20) as file:
                yield file
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise InputError(f"{source.name}: truncated or corrupt Parquet file: {error}") from None


def _starts_in_split(row_group: Any, split: FileSplit) -> bool:
    offset: int = row_group.column(0).data_page_offset
    return offset >= split.start_offset and (not split.end_offset or offset < split.end_offset)


def _choose_batch_size(row_group: Any) -> int:
    """Return the number of rows of `row_group` that fit in `_MAX_BATCH_BYTES`."""
    row_count: int = row_group.num_rows * _MAX_BATCH_BYTES // max(row_group.total_byte_size, 1)
    return min(max(row_count, 1), _MAX_BATCH_ROWS)


def _to_raw_batch(record_batch: pa.RecordBatch, source: SourceFile, row_offset: int) -> RawBatch:
    """Validate `record_batch`, which starts at row `row_offset`, and drop its all-null columns."""
    record_batch.validate(full=True)
    columns = {
        name: _to_raw_column(column)
        for name, column in zip(record_batch.schema.names, record_batch.columns, strict=True)
        if column.null_count < len(column)
    }
    format_location = partial(_format_row_location, source, row_offset)
    return RawBatch(columns, len(record_batch), format_location, source_bytes=record_batch.nbytes)


def _to_raw_column(column: pa.Array) -> RawColumn:
    if pa.types.is_map(column.type):
        return [None if pairs is None else dict(pairs) for pairs in column.to_pylist()]
    return decode_dictionary(column)


def _format_row_location(source: SourceFile, row_offset: int, row: int) -> str:
    return f"{source.name}, row {row_offset + row + 1}"
