"""Reader for OpenAI usage totals per day, hour or minute: the dashboard CSV or usage API pages."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Bools, Floats
from routecli.base.arrow import is_present
from routecli.base.call_type import parse_call_type
from routecli.catalog.units import TOTAL_TOKEN_FIELDS
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.extract.column_parser import ColumnParser
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat, build_raw_batch
from routecli.ingest.formats.table_format import Expression, TableSchema, join_labels, map_labels
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import LogRecord
lazy from routecli.ingest.containers.dispatch import read_json_objects

_METADATA_COLUMNS = ("project_id", "project_name", "user_id", "api_key_id")
_GROUP_BY_COLUMNS = (
    *_METADATA_COLUMNS,
    "model",
    "batch",
    "service_tier",
    "api_source",
    "completion_window",
    "context_level",
)
_FIELDS_BY_COUNT_COLUMN = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "input_cached_tokens": "cache_read_tokens",
    "input_cache_write_tokens": "cache_write_tokens",
    "input_cache_write_12h_tokens": "cache_write_12h_tokens",
    "input_audio_tokens": "input_audio_tokens",
    "input_image_tokens": "input_image_tokens",
    "input_cached_audio_tokens": "cache_read_audio_tokens",
    "input_cached_image_tokens": "cache_read_image_tokens",
    "output_audio_tokens": "output_audio_tokens",
    "output_image_tokens": "output_image_tokens",
}
_WEB_SEARCHES_OBJECT = "organization.usage.web_searches.result"
_REQUIRED_CSV_COLUMNS = {"start_time", "end_time", "input_tokens", "num_model_requests"}
# `incentivized-tier` is the free token allowance for organizations that share their data.
_SERVICE_TIER_ALIASES = {"flex-tier": "flex", "incentivized-tier": "free"}
_BATCH_FLAGS = frozendict({"true": True, "1": True, "false": False, "0": False})


def _matches_format(preview: FilePreview) -> bool:
    """Return whether `preview` holds token usage buckets, or the dashboard's CSV columns."""
    if "bucket" in preview.get_string_values("object") and "results" in preview.normalized_headers:
        # The costs and images endpoints use the same buckets. The first buckets may be empty.
        result_keys = preview.get_nested_keys("results")
        has_searches = result_keys >= {"num_requests", "num_model_requests"}
        return not result_keys or "input_tokens" in result_keys or has_searches
    return preview.normalized_headers >= _REQUIRED_CSV_COLUMNS


def _flatten_bucket(read_context: ReadContext, bucket: JsonObject) -> Iterator[LogRecord]:
    """Yield a row with the CSV's columns for each group in `bucket`, a time bucket of the API."""
    for result in [bucket] if bucket.get("results") is None else bucket["results"]:
        row = result | {"start_time": bucket["start_time"]}
        if row.get("batch") is not None:
            row["batch"] = str(row["batch"])  # As in the CSV, so that both have the same id.
        if row.get("object") != _WEB_SEARCHES_OBJECT:
            yield cast(LogRecord, row)
        elif row.get("model"):
            # The calls that made these searches are in the token totals.
            row |= {"input_tokens": 0, "num_model_requests": None, "object": None}
            row |= {"web_searches": row["num_requests"], "id_suffix": "web_searches"}
            yield cast(LogRecord, row)
        else:
            read_context.diagnostics.count_warning(
                "openai_searches_not_grouped_by_model",
                "Web searches that are not billed, because the OpenAI usage export is not "
                "grouped by `model`: {count}.",
                count=int(row["num_requests"]),
            )


def _parse_service_tier(batch_flag: str | None, tier: str | None) -> str | None:
    if _BATCH_FLAGS.get(str(batch_flag).lower()):
        return "batch"
    return _SERVICE_TIER_ALIASES.get(tier or "", tier)


def _find_rows_with_calls(parser: ColumnParser) -> Bools:
    """Return a mask of the rows that count any call. The CSV also has rows for idle days."""
    activity = np.zeros(parser.batch.row_count)
    for column in ("input_tokens", "num_model_requests"):
        if (counts := parser.parse_counts(column)) is not None:
            activity = np.where(np.isnan(counts), activity, counts)
    return activity > 0


def _find_empty_rows(parser: ColumnParser) -> pa.Array:
    is_empty = ~_find_rows_with_calls(parser)
    if (suffixes := parser.parse_strings("id_suffix")) is not None:
        is_empty &= ~is_present(suffixes)
    return pa.array(is_empty)


def _complete_batch(batch: RawBatch, parser: ColumnParser) -> None:
    """Add the token counts to `batch`, and validate the rows of `parser` that have calls."""
    has_calls = _find_rows_with_calls(parser)
    _validate_batch_flags(parser, has_calls)
    logged_counts = {
        field: counts
        for column, field in _FIELDS_BY_COUNT_COLUMN.items()
        if (counts := parser.parse_counts(column)) is not None
    }
    lacks_input = np.isnan(logged_counts.get("input_tokens", np.nan))
    parser.reject_rows(has_calls & lacks_input, "input_tokens", "is not a count")
    for field, counts in _include_media_counts(logged_counts, batch.row_count).items():
        if field in TOTAL_TOKEN_FIELDS or counts.any():
            batch.columns[field] = pa.array(counts)


def _validate_batch_flags(parser: ColumnParser, has_calls: Bools) -> None:
    """Check the `batch` cells of the rows in `has_calls` strictly, because they halve the price."""
    is_missing = map_labels(lambda flag: flag is None, "batch").evaluate(parser)
    parser.read_context.diagnostics.count_warning(
        "openai_usage_not_grouped_by_batch",
        "The OpenAI usage export is not grouped by `batch`, so any batch calls in it are "
        "billed at the standard rate. Export it grouped by model, batch and service tier.",
        count=int((has_calls & np.asarray(is_missing)).sum()),
    )
    is_valid = map_labels(lambda flag: (flag or "0").lower() in _BATCH_FLAGS, "batch").evaluate(
        parser
    )
    parser.reject_rows(has_calls & ~np.asarray(is_valid), "batch", "is not True or False")


def _include_media_counts(logged_counts: dict[str, Floats], row_count: int) -> dict[str, Floats]:
    """Convert `logged_counts`, whose audio and image inputs exclude their cache, to native ones."""
    counts: dict[str, Floats] = defaultdict(partial(np.zeros, row_count))
    counts |= {field: np.nan_to_num(values) for field, values in logged_counts.items()}
    for modality in ("audio", "image"):
        counts[f"input_{modality}_tokens"] += counts[f"cache_read_{modality}_tokens"]
    media_input_tokens = counts["input_audio_tokens"] + counts["input_image_tokens"]
    media_output_tokens = counts["output_audio_tokens"] + counts["output_image_tokens"]
    # In older exports the totals count only text, which shows if a media count exceeds its total.
    is_text_only = media_input_tokens > counts["input_tokens"]
    is_text_only |= media_output_tokens > counts["output_tokens"]
    counts["input_tokens"] += media_input_tokens * is_text_only
    counts["output_tokens"] += media_output_tokens * is_text_only
    return counts


_SCHEMA = TableSchema(
    {
        "id": join_labels(None, "start_time", *_GROUP_BY_COLUMNS, "id_suffix"),
        "is_total": True,
        "timestamp": "start_time",
        "model": "model",
        # A result of the API names its endpoint: `organization.usage.embeddings.result`.
        "call_type": map_labels(parse_call_type, "object"),
        "requests": "num_model_requests",
        "web_searches": "web_searches",
        "service_tier": map_labels(_parse_service_tier, "batch", "service_tier"),
        **{f"metadata.{column}": column for column in _METADATA_COLUMNS},
    },
    is_skipped=Expression((), _find_empty_rows),
    extra_columns=tuple(_FIELDS_BY_COUNT_COLUMN),
    complete_batch=_complete_batch,
)


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    if not preview.is_json:
        return _SCHEMA.read_batches(split, preview, read_context)
    flatten_bucket = partial(_flatten_bucket, read_context)
    buckets = read_json_objects(split, preview, read_context, JsonObject)
    tables = (build_raw_batch(decoded, flatten_bucket, read_context) for decoded in buckets)
    return _SCHEMA.convert_tables(tables, read_context)


FORMAT = LogFormat("openai-usage", _matches_format, _read_batches, has_independent_rows=True)
