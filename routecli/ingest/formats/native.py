"""Reader for the native schema as JSON Lines, a JSON array, CSV or Parquet, with header aliases."""

from collections.abc import Callable, Iterator
from functools import cache

import msgspec
import pyarrow as pa

from routecli.ingest.containers.detection import ContainerFormat
from routecli.ingest.containers.dispatch import read_column_batches
from routecli.ingest.containers.json_reader import JSON_DECODE_ERRORS
from routecli.ingest.containers.parquet_reader import find_non_null_columns
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat, coerce_to_object
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
lazy from routecli.ingest.column_paths import list_column_paths, unwrap_rows
lazy from routecli.ingest.extract.aggregate_rows import has_daily_total_headers, mark_daily_totals
lazy from routecli.ingest.extract.column_mapping import (
    find_schema_fields,
    is_mapped_header,
    normalize_column_names,
    resolve_field_name,
)
lazy from routecli.ingest.extract.unmapped_columns import warn_about_unmapped_columns

_USAGE_FIELDS = {"input_tokens", "output_tokens", "total_tokens", "usage", "outcomes"}
_REQUEST_FIELDS = {"prompt", "messages"}
_OUTCOME_FIELDS = {"cost_usd", "response", "score"}
_COHERE_USAGE_COLUMN = "meta"


def has_usage_columns(preview: FilePreview) -> bool:
    """Return whether `preview` has a usage or cost column, and at least two schema fields.

    One field is not enough, because unrelated files also have headers such as `usage`.
    """
    fields = find_schema_fields(preview.headers, preview.options.column_map)
    return len(fields) > 1 and bool(fields & _USAGE_FIELDS or fields >= {"model", "cost_usd"})


def _matches_format(preview: FilePreview) -> bool:
    """Return whether `preview` has native fields. An explicitly named file needs fewer of them."""
    preview = unwrap_rows(preview)
    source = preview.source
    if preview.is_json and not preview.records:
        if preview.container is ContainerFormat.JSON and _is_valid_json(preview.head):
            return False
        # Malformed JSON is accepted, so that the reader reports the syntax error and its line.
        return source.is_explicit or source.name.endswith(".jsonl")
    fields = find_schema_fields(preview.headers, preview.options.column_map)
    # A log that starts during an outage has no token counts in its first rows.
    if fields >= {"model", "error"} and len(preview.records) > 1:
        return True
    if source.is_explicit:
        return bool(fields & (_USAGE_FIELDS | _REQUEST_FIELDS | _OUTCOME_FIELDS))
    is_single_object = len(preview.records) == 1 and source.name.endswith(".json")
    has_task_rows = bool(fields & (_USAGE_FIELDS | _REQUEST_FIELDS)) and not is_single_object
    return has_task_rows or has_usage_columns(preview)


def _is_valid_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data)
    except JSON_DECODE_ERRORS:
        return False
    return True


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    """Yield the rows of `split`, with each header resolved to its field name."""
    preview = unwrap_rows(preview)
    is_whole_file = split.end_offset is None
    may_be_daily_totals = is_whole_file and has_daily_total_headers(preview.headers, read_context)
    # Daily totals are detected by comparing every label column, so none may be left out.
    is_required = (
        (lambda header: True)
        if may_be_daily_totals
        else _build_column_filter(preview, read_context)
    )
    warn_about_unmapped_columns(preview.headers, list_column_paths(preview), read_context)
    for batch in read_column_batches(split, preview, read_context, is_required):
        if _COHERE_USAGE_COLUMN in batch.columns:
            _copy_cohere_usage(batch)
        normalize_column_names(batch, read_context)
        if may_be_daily_totals:
            mark_daily_totals(batch, preview, read_context)
        yield batch


def _build_column_filter(preview: FilePreview, read_context: ReadContext) -> Callable[[str], bool]:
    """Build a predicate that returns whether the scan needs the column with a given header."""
    redundant_fields = _find_redundant_text_fields(preview, read_context)

    @cache
    def is_required(header: str) -> bool:
        field = resolve_field_name(header)
        return (
            (read_context.requires_field(field) and field not in redundant_fields)
            or header == _COHERE_USAGE_COLUMN
            or is_mapped_header(header, read_context.options.column_map)
        )

    return is_required


def _find_redundant_text_fields(preview: FilePreview, read_context: ReadContext) -> set[str]:
    """Return the text fields of a Parquet file whose derived values are already stored in it."""
    if preview.container is not ContainerFormat.PARQUET or read_context.requires_all_fields:
        return set()
    non_null_fields = set(map(resolve_field_name, find_non_null_columns(preview.source)))
    redundant_fields = set()
    if "output_tokens" in non_null_fields and not read_context.requires_responses:
        redundant_fields.add("response")
    has_prompt_features = preview.normalized_headers >= {"prompt_chars", "wide_share"}
    if "input_tokens" in non_null_fields and has_prompt_features:
        redundant_fields.add("messages")
        # The key of a task with no id is a hash that includes its prompt.
        stores_prompt_length = non_null_fields >= {"prompt_chars", "wide_share"}
        if "id" in non_null_fields and stores_prompt_length and not read_context.requires_prompts:
            redundant_fields.add("prompt")
    return redundant_fields


def _copy_cohere_usage(batch: RawBatch) -> None:
    """Fill the `usage` column of `batch` from the `meta` objects that have `billed_units`."""
    column = batch.columns[_COHERE_USAGE_COLUMN]
    if not isinstance(column, pa.Array):
        usages = [meta if "billed_units" in coerce_to_object(meta) else None for meta in column]
        batch.fill_nulls("usage", usages)


FORMAT = LogFormat("routecli", _matches_format, _read_batches, has_independent_rows=True)
