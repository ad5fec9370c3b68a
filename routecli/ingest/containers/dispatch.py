"""Read a file split from any container format, as JSON objects or as column batches."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, Protocol

import msgspec

from routecli.base.errors import InputError
from routecli.ingest.containers.detection import ContainerFormat
from routecli.ingest.containers.json_reader import (
    JSON_DECODE_ERRORS,
    DecodedRows,
    JsonObject,
    LineBlock,
    read_document_rows,
    read_line_blocks,
)
from routecli.ingest.containers.line_filter import LineFilter
from routecli.ingest.containers.parquet_reader import read_parquet_batches
from routecli.ingest.extract.rare_keys import MAX_COLUMNS, MAX_UNCONDITIONAL_COLUMNS, nest_rare_keys
from routecli.ingest.raw_batch import RawBatch, RawColumn, slice_columns
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
lazy from routecli.ingest.containers.csv_reader import CsvLayout, drop_total_row, read_csv_batches
lazy from routecli.ingest.extract.record_limits import validate_cells

_MAX_STRUCT_FIELDS = 200


class ContainerLayout(Protocol):
    """The attributes of a `FilePreview` that select and configure a container reader."""

    @property
    def container(self) -> ContainerFormat: ...
    @property
    def envelope_key(self) -> str | None: ...
    @property
    def csv_layout(self) -> CsvLayout: ...
    @property
    def headers(self) -> list[str]: ...
    @property
    def records(self) -> list[JsonObject]: ...
    @property
    def content(self) -> bytes | None: ...


def read_json_objects[Row](
    split: FileSplit,
    layout: ContainerLayout,
    read_context: ReadContext,
    row_type: type[Row],
    line_filter: LineFilter | None = None,
) -> Iterator[DecodedRows[Row]]:
    """Decode the objects of a JSON or JSON Lines `split` as `row_type`.

    The lines that `line_filter` selects may be skipped undecoded.
    """
    if layout.container is ContainerFormat.JSON:
        yield from read_document_rows(
            split.source, layout.content, layout.envelope_key, row_type, read_context
        )
    elif layout.container is ContainerFormat.JSON_LINES:
        for block in read_line_blocks(split, layout.content):
            if line_filter:
                block = LineBlock(block.source, block.offset, line_filter.clear_lines(block.data))
            yield block.decode_rows(row_type, read_context)
    else:
        raise InputError(
            f"{split.source.name}: --input-format {read_context.options.input_format} requires "
            "JSON or JSON Lines, and this file is neither."
        )


def read_column_batches(
    split: FileSplit,
    layout: ContainerLayout,
    read_context: ReadContext,
    is_required: Callable[[str], bool],
) -> Iterator[RawBatch]:
    """Read `split` as columns named by its headers, of which only `is_required` ones are kept."""
    if layout.container is ContainerFormat.PARQUET:
        return map(validate_cells, read_parquet_batches(split, is_required))
    if layout.container is ContainerFormat.CSV:
        batches = map(
            validate_cells, read_csv_batches(split.source, layout.csv_layout, read_context)
        )
        return (drop_total_row(batch, split.source.name, read_context) for batch in batches)
    if layout.container is ContainerFormat.JSON_LINES:
        blocks = read_line_blocks(split, layout.content)
        return _read_json_lines_batches(blocks, layout, read_context, is_required)
    return (
        _transpose_document_rows(decoded, read_context, is_required)
        for decoded in read_json_objects(split, layout, read_context, JsonObject)
    )


def _transpose_document_rows(
    decoded: DecodedRows[JsonObject], read_context: ReadContext, is_required: Callable[[str], bool]
) -> RawBatch:
    """Convert `decoded` to columns. `is_required` is applied only if there are very many keys."""
    keys = list(dict.fromkeys(chain.from_iterable(decoded.rows)))
    if len(keys) > MAX_UNCONDITIONAL_COLUMNS:
        keys = list(filter(is_required, keys))
    return _transpose_rows(decoded, keys, read_context)


def _transpose_rows(
    decoded: DecodedRows[JsonObject], keys: list[str], read_context: ReadContext
) -> RawBatch:
    """Convert the `keys` of `decoded` to columns."""
    rows = decoded.rows
    keys = nest_rare_keys(rows, keys, read_context.options.column_map)
    columns: dict[str, RawColumn] = {key: [row.get(key) for row in rows] for key in keys}
    return RawBatch(columns, len(rows), decoded.format_location, source_bytes=decoded.source_bytes)


def _read_json_lines_batches(
    blocks: Iterable[LineBlock],
    layout: ContainerLayout,
    read_context: ReadContext,
    is_required: Callable[[str], bool],
) -> Iterator[RawBatch]:
    """Decode each block into structs of the keys seen so far, which is faster than decoding dicts.

    A block with a new key or an invalid line is decoded again as dicts, and adds its keys.
    """
    known_keys = tuple(layout.headers[:MAX_COLUMNS])
    # Decoding a number or a boolean is faster than keeping it unparsed.
    first_record = layout.records[0] if layout.records else {}
    scalar_keys = {key for key, value in first_record.items() if isinstance(value, int | float)}
    for block in blocks:
        try:
            batch = _decode_known_keys(block, known_keys, is_required, scalar_keys)
        except (*JSON_DECODE_ERRORS, ValueError):
            decoded = block.decode_rows(JsonObject, read_context)
            block_keys = dict.fromkeys(key for row in decoded.rows for key in row)
            known_keys = tuple(dict.fromkeys([*known_keys, *block_keys]))[:_MAX_STRUCT_FIELDS]
            batch = _transpose_rows(decoded, list(filter(is_required, block_keys)), read_context)
        batch.source_bytes = len(block.data)
        yield batch


def _decode_known_keys(
    block: LineBlock,
    keys: tuple[str, ...],
    is_required: Callable[[str], bool],
    scalar_keys: set[str],
) -> RawBatch:
    """Decode `block` into one column for each of `keys` that `is_required` selects."""
    parsed_mask = tuple(key in scalar_keys or is_required(key) for key in keys)
    rows = _build_struct_decoder(keys, parsed_mask).decode_lines(block.data)
    columns = slice_columns(keys, map(msgspec.structs.astuple, rows))
    columns = {key: column for key, column in columns.items() if is_required(key)}
    return RawBatch(columns, len(rows), block.format_row_location)


@lru_cache(maxsize=256)
def _build_struct_decoder(
    keys: tuple[str, ...], parsed_mask: tuple[bool, ...]
) -> msgspec.json.Decoder[Any]:
    """Build a decoder that accepts only `keys`, and parses only those in `parsed_mask`."""
    keys_by_attribute = {f"f{index}": key for index, key in enumerate(keys)}
    fields = [
        (attribute, Any if is_parsed else msgspec.Raw, None)
        for attribute, is_parsed in zip(keys_by_attribute, parsed_mask, strict=True)
    ]
    row_type = msgspec.defstruct(
        "Row", fields, rename=keys_by_attribute, forbid_unknown_fields=True, gc=False
    )
    return msgspec.json.Decoder(row_type)
