"""The `LogFormat` interface, and the helpers that the format readers share."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

import msgspec

from routecli.base.formatting import truncate_repr
from routecli.base.hashing import hash_text
from routecli.base.identifiers import to_snake_case
from routecli.base.json_codec import decode_if_json
from routecli.ingest.containers.json_reader import DecodedRows, JsonObject
from routecli.ingest.extract.number_parsing import parse_number
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.raw_batch import LocationFormatter, RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import LogRecord
lazy from routecli.ingest.containers.dispatch import read_column_batches
lazy from routecli.ingest.extract.column_mapping import (
    extract_mapped_columns,
    is_mapped_header,
    map_record_columns,
)
lazy from routecli.workload.chat.params import extract_reasoning_effort, extract_request_params

type RowParser[Row] = Callable[[Row], Iterable[LogRecord]]

# What a parser raises for a row that violates its schema, such as a list in place of an object.
_SCHEMA_ERRORS = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError)
# Local servers and mocks use short sequence numbers as response ids, and reuse them.
_MIN_UNIQUE_ID_LENGTH = 16
_ROW_INDEX_COLUMN = "row_index"


class LogFormat(msgspec.Struct, frozen=True):
    """A log format's detector and reader.

    Attributes:
        name: The value of `--input-format` that selects this format.
        matches_format: Returns whether the previewed file is in this format.
        read_batches: Reads one file split as batches of native records.
        has_independent_rows: Whether the reader keeps no state between rows, so that the splits
            of one file can be read in parallel.
        uses_other_files: Whether the reader opens other files, so that its rows cannot be cached.
        signature: Matches the start of a JSON Lines file only if it has this format. The preview
            of such a file has no `records`.
    """

    name: str
    matches_format: Callable[[FilePreview], bool]
    read_batches: Callable[[FileSplit, FilePreview, ReadContext], Iterator[RawBatch]]
    has_independent_rows: bool = False
    uses_other_files: bool = False
    signature: re.Pattern[bytes] | None = None


def build_raw_batch[Row](
    decoded: DecodedRows[Row], parse_row: RowParser[Row], read_context: ReadContext
) -> RawBatch:
    """Convert the rows of `decoded` to a batch of records with `parse_row`, and apply `--map`.

    A row for which `parse_row` raises a schema error is reported to `read_context` as a bad row,
    and contributes no records.
    """
    format_row_location = decoded.format_location
    records: list[LogRecord] = []
    source_row_indices: list[int] = []
    for row_index, row in enumerate(decoded.rows):
        try:
            records += parse_row(row)
        except _SCHEMA_ERRORS as error:
            # A generator may have yielded some records before it raised.
            del records[len(source_row_indices) :]
            read_context.report_bad_row(
                partial(_format_schema_error, format_row_location, row_index, error)
            )
        if new_record_count := len(records) - len(source_row_indices):
            source_row_indices += [row_index] * new_record_count

    def format_record_location(record_index: int) -> str:
        return format_row_location(source_row_indices[record_index])

    batch = RawBatch.from_records(records, format_record_location, decoded.source_bytes)
    if batch.row_count and read_context.options.column_map:
        source_rows = [decoded.rows[row_index] for row_index in source_row_indices]
        batch.columns |= map_record_columns(batch, source_rows, read_context)
    return batch


def _format_schema_error(
    format_location: LocationFormatter, row_index: int, error: Exception
) -> str:
    """Format the bad-row message for the `error` that parsing row `row_index` raised."""
    if isinstance(error, KeyError):
        reason = f"key {error} is missing"
    else:
        reason = truncate_repr(str(error), 100)
    return f"{format_location(row_index)}: the row does not match the format's schema: {reason}."


def read_tabular_batches(
    split: FileSplit,
    preview: FilePreview,
    read_context: ReadContext,
    column_names: Iterable[str],
    parse_row: RowParser[JsonObject],
) -> Iterator[RawBatch]:
    """Read `split` for a format that is exported as JSON, CSV or Parquet.

    `parse_row` receives each row as a dict keyed by the snake_case `column_names`. Headers match
    those names regardless of case and word separators.
    """
    names_by_key = {name.replace("_", ""): name for name in column_names}

    def resolve_column_name(header: str) -> str | None:
        return names_by_key.get(to_snake_case(header).replace("_", ""))

    def is_required(header: str) -> bool:
        if resolve_column_name(header):
            return True
        return is_mapped_header(header, read_context.options.column_map)

    for table in read_column_batches(split, preview, read_context, is_required):
        mapped_values = {
            field: column if isinstance(column, list) else column.to_pylist()
            for field, column in extract_mapped_columns(table, read_context).items()
        }
        columns_by_header = table.columns
        table.columns = {_ROW_INDEX_COLUMN: list(range(table.row_count))}
        for header, column in columns_by_header.items():
            if name := resolve_column_name(header):
                table.fill_nulls(name, column)
        decoded = DecodedRows(table.to_records(), table.format_location, table.source_bytes)
        row_parser = parse_row
        if mapped_values:
            row_parser = partial(_parse_row_with_mapped_values, parse_row, mapped_values)
        batch = build_raw_batch(decoded, row_parser, read_context)
        batch.has_decimal_comma = table.has_decimal_comma
        yield batch


def _parse_row_with_mapped_values(
    parse_row: RowParser[JsonObject], mapped_values: dict[str, list[Any]], row: JsonObject
) -> list[LogRecord]:
    """Parse `row`, and override each record's fields with that row's `mapped_values`."""
    row_index = row[_ROW_INDEX_COLUMN]
    overrides = {field: values[row_index] for field, values in mapped_values.items()}
    return [record | cast(LogRecord, overrides) for record in parse_row(row)]


def coerce_to_object(value: Any) -> JsonObject:
    """Return `value` as a dict, decoding it if it is JSON text, or `{}` if it is not an object."""
    if value is None:
        return {}
    if isinstance(value, str):
        value = decode_if_json(value)
    return value if isinstance(value, dict) else {}


def parse_object_field(row: JsonObject, key: str) -> JsonObject:
    """Return `row[key]` as `coerce_to_object` does, but raise ValueError for malformed JSON.

    Use it for an object that holds token counts: treating that as empty would change the cost.
    """
    value = row.get(key)
    if isinstance(value, str):
        value = decode_if_json(value)
        if isinstance(value, str) and value.startswith("{"):
            raise ValueError(f"{key} is not valid JSON: {value}")
    return value if isinstance(value, dict) else {}


def is_unique_id(call_id: Any) -> bool:
    """Return whether `call_id` is long enough to be globally unique."""
    return call_id is not None and len(str(call_id)) >= _MIN_UNIQUE_ID_LENGTH


def extract_request_settings(parameters: JsonObject, read_context: ReadContext) -> LogRecord:
    """Return the reasoning effort in `parameters`, and `params` if whole records are read.

    Use it for a format that logs a request's parameters even when it omits the messages.
    """
    settings: LogRecord = {}
    if reasoning_effort := extract_reasoning_effort(parameters):
        settings["reasoning_effort"] = reasoning_effort
    if read_context.requires_all_fields and (params := extract_request_params(parameters)):
        settings["params"] = params
    return settings


def build_retry_scope(parent_id: Any, record: LogRecord) -> str | None:
    """Return the `retry_scope` of `record` under `parent_id`, or None if either lacks a value."""
    prompt = record.get("prompt")
    return f"{parent_id} {hash_text(prompt)}" if parent_id and prompt else None


def is_nonzero(cell: Any) -> bool:
    """Return whether the unparsed numeric `cell` is nonzero. `0,0`, `0E+00` and `-` are zero."""
    if not cell or type(cell) is int:
        return bool(cell)
    return bool(str(cell).upper().removesuffix("E+00").strip("0.,- "))


def parse_count(cell: Any) -> float:
    """Parse the count `cell`, for a reader that computes with it. An empty cell is 0."""
    return parse_number(cell or 0, is_count=True, decimal_separator=None, default_separator=".")


def get_first_value(row: JsonObject, *keys: str) -> Any:
    """Return the first value of `row` under `keys` that is neither None nor an empty string."""
    for key in keys:
        value = row.get(key)
        if value is not None and value != "":
            return value
    return None


def parse_tags(tags: Any) -> JsonObject:
    """Convert `tags` to metadata: `team:search` to `team="search"`, `beta` to `tag.beta=True`."""
    tags = decode_if_json(tags)
    if not isinstance(tags, list):
        return {}
    metadata: JsonObject = {}
    for tag in tags:
        key, _, value = str(tag).partition(":")
        if key and value:
            metadata[key] = value
        else:
            metadata[f"tag.{tag}"] = True
    return metadata
