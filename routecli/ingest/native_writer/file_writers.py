"""Serialization of native batches as JSON Lines or Parquet."""

import gzip
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
lazy import pandas as pd

from routecli.base.arrow import decode_dictionary
from routecli.base.errors import InputError
from routecli.base.json_codec import encode_json
from routecli.ingest.native_writer.rows import NativeBatch
from routecli.ingest.raw_batch import RawColumn
from routecli.workload.metadata_overflow import OVERFLOW_FIELD, decode_overflow
from routecli.workload.schema import METADATA_PREFIX

type FileWriter = Callable[[Iterable[NativeBatch], Path], None]

# A row group is the smallest part of a Parquet file that the scan can assign to a worker.
_ROW_GROUP_BYTES = 32 * 2**20
_DATAFRAME_CHUNK_ROWS = 2**15
_GZIP_LEVEL = 4
# Dictionary encoding does not compress these fields.
_HIGH_CARDINALITY_FIELDS = {
    *("id", "call_id", "request_id"),
    *("timestamp", "prompt", "messages", "response"),
}
_PROMPT_FEATURE_FIELDS = {"prompt_chars", "wide_share"}


def get_file_writer(path: Path) -> FileWriter:
    """Return the writer for the extension of `path`."""
    for extension, writer in _WRITERS_BY_EXTENSION.items():
        if path.name.lower().endswith(extension):
            return writer
    raise InputError(f"-o {path}: unsupported file extension. Use .jsonl, .jsonl.gz or .parquet.")


def write_dataframe(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` to `path` as Parquet."""
    chunks = (
        frame[start : start + _DATAFRAME_CHUNK_ROWS]
        for start in range(0, len(frame), _DATAFRAME_CHUNK_ROWS)
    )
    batches = (
        {str(name): _convert_series(series) for name, series in chunk.items()} for chunk in chunks
    )
    _write_parquet(batches, path)


def _convert_series(series: pd.Series[Any]) -> RawColumn:
    """Convert `series` to Arrow, or to a list of JSON values if its dtype allows mixed types."""
    if series.dtype.kind in "biufM" or isinstance(series.dtype, pd.StringDtype):
        return pa.chunked_array(pa.array(series)).combine_chunks()
    text = series.to_json(orient="records", date_format="iso", double_precision=15)
    return msgspec.json.decode(text, type=list)


def _write_json_lines(batches: Iterable[NativeBatch], path: Path) -> None:
    with path.open("wb") as file:
        _encode_json_lines(batches, file)


def _write_gzipped_json_lines(batches: Iterable[NativeBatch], path: Path) -> None:
    # Omitting the file name and the modification time from the header makes output reproducible.
    with (
        path.open("wb") as file,
        gzip.GzipFile(
            filename="", mode="wb", compresslevel=_GZIP_LEVEL, fileobj=file, mtime=0
        ) as gzip_file,
    ):
        _encode_json_lines(batches, gzip_file)


def _encode_json_lines(batches: Iterable[NativeBatch], file: IO[bytes] | gzip.GzipFile) -> None:
    """Write each row of `batches` to `file` as one JSON object, omitting null fields."""
    encoder = msgspec.json.Encoder()
    for batch in batches:
        _nest_metadata_columns(batch)
        _clear_redundant_prompt_features(batch)
        file.write(encoder.encode_lines(_build_row_structs(batch)))


def _nest_metadata_columns(batch: NativeBatch) -> None:
    """Replace the `metadata.*` columns of `batch` with one `metadata` column of objects."""
    fields = [field for field in batch if field.startswith(METADATA_PREFIX)]
    if not fields:
        return
    overflow = batch.pop(OVERFLOW_FIELD, None)
    columns = {
        field.removeprefix(METADATA_PREFIX): batch.pop(field) for field in fields if field in batch
    }
    if overflow is not None:
        batch["metadata"] = _merge_overflow(overflow, columns)
        return
    structs = _build_row_structs(columns)
    empty_struct = type(structs[0])()
    batch["metadata"] = [None if struct == empty_struct else struct for struct in structs]


def _merge_overflow(overflow: RawColumn, columns: dict[str, RawColumn]) -> list[Any]:
    """Build each row's metadata object from its `overflow` label and its values in `columns`."""
    objects = list(map(decode_overflow, _convert_to_json_values(overflow)))
    for key, column in columns.items():
        for json_object, value in zip(objects, _convert_to_json_values(column), strict=True):
            if value is not None:
                json_object[key] = value
    return [json_object or None for json_object in objects]


def _clear_redundant_prompt_features(batch: NativeBatch) -> None:
    """Set the prompt features to null in the rows of `batch` that have a prompt.

    They let a Parquet reader skip the prompt column. A JSON Lines reader decodes it regardless.
    """
    prompts = batch.get("prompt")
    if prompts is not None:
        for field in batch.keys() & _PROMPT_FEATURE_FIELDS:
            batch[field] = pc.if_else(pc.is_valid(prompts), None, batch[field])


def _build_row_structs(columns: dict[str, RawColumn]) -> list[Any]:
    """Convert `columns` to one msgspec struct per row.

    Structs encode several times faster than dicts, and omit their null fields.
    """
    row_count = len(next(iter(columns.values())))
    non_null_columns = {
        name: column
        for name, column in columns.items()
        if isinstance(column, list) or column.null_count < row_count
    }
    struct_type = _define_struct_type(tuple(non_null_columns))
    if not non_null_columns:
        return [struct_type()] * row_count
    value_lists = map(_convert_to_json_values, non_null_columns.values())
    return list(map(struct_type, *value_lists, strict=True))


@lru_cache(maxsize=256)
def _define_struct_type(keys: tuple[str, ...]) -> Any:
    """Define a struct type that is encoded with the JSON `keys`, which need not be identifiers."""
    keys_by_attribute = {f"field_{index}": key for index, key in enumerate(keys)}
    fields = [(attribute, Any, None) for attribute in keys_by_attribute]
    return msgspec.defstruct("Row", fields, rename=keys_by_attribute, omit_defaults=True, gc=False)


def _convert_to_json_values(column: RawColumn) -> list[Any]:
    """Convert `column` to a list of values that msgspec can encode."""
    if isinstance(column, list):
        return column
    if pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type):
        child_columns = zip(column.type.value_type.names, column.values.flatten(), strict=True)
        structs = _build_row_structs(dict(child_columns))
        return [structs[start:end] or None for start, end in pairwise(column.offsets.to_pylist())]
    if pa.types.is_timestamp(column.type):
        # Arrow formats `2026-12-01 09:00:00.500000`. The output is `2026-12-01T09:00:00.5Z`.
        texts = column.cast(pa.timestamp("us")).cast(pa.string()).to_pylist()
        return [text and text.replace(" ", "T").rstrip("0").rstrip(".") + "Z" for text in texts]
    return list(decode_dictionary(column).to_pylist())


def _write_parquet(batches: Iterable[NativeBatch], path: Path) -> None:
    """Write `batches`, which must be nonempty and share one schema, to `path` as Parquet."""
    tables = (_convert_to_table(batch) for batch in batches)
    row_group = [next(tables)]
    schema = row_group[0].schema
    dictionary_fields = [name for name in schema.names if name not in _HIGH_CARDINALITY_FIELDS]
    with pq.ParquetWriter(
        path, schema, compression="lz4", use_dictionary=dictionary_fields
    ) as writer:
        for table in tables:
            if sum(buffered.nbytes for buffered in row_group) > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(row_group))
                row_group = []
            row_group.append(table)
        writer.write_table(pa.concat_tables(row_group))


def _convert_to_table(batch: NativeBatch) -> pa.Table:
    """Convert `batch` to Arrow. Its overflow labels are JSON objects, and so become `metadata`."""
    names = ["metadata" if name == OVERFLOW_FIELD else name for name in batch]
    return pa.table(list(map(_convert_to_arrow, batch.values())), names)


def _convert_to_arrow(column: RawColumn) -> pa.Array:
    """Convert `column` to Arrow. A list may mix types, so its non-strings become JSON text."""
    if not isinstance(column, list):
        return decode_dictionary(column)
    texts = [
        value if value is None or isinstance(value, str) else encode_json(value) for value in column
    ]
    return pa.array(texts, pa.large_string())


_WRITERS_BY_EXTENSION: dict[str, FileWriter] = {
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".jsonl.gz": _write_gzipped_json_lines,
    ".parquet": _write_parquet,
}
