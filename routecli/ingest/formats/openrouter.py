"""Reader for OpenRouter activity: the per-generation CSV export, or the API's daily totals."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Floats
from routecli.base.identifiers import to_snake_case
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.containers.dispatch import read_column_batches
from routecli.ingest.extract.column_parser import MAX_COUNT, ColumnParser
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat
from routecli.ingest.raw_batch import RawBatch, RawColumn
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
lazy from routecli.ingest.extract.column_mapping import extract_mapped_columns

_EXPORT_COLUMNS_BY_API_KEY = {
    "date": "created_at",
    "usage": "cost_total",
    "prompt_tokens": "tokens_prompt",
    "completion_tokens": "tokens_completion",
    "reasoning_tokens": "tokens_reasoning",
    "cached_tokens": "tokens_cached",
}
_FIELDS_BY_COLUMN = {
    "generation_id": "id",
    "created_at": "timestamp",
    "requests": "requests",
    "generation_time_ms": "latency_ms",
    "finish_reason_normalized": "finish_reason",
    "app_name": "metadata.app",
    "api_key_name": "metadata.key_name",
    "user": "metadata.user",
    "provider_name": "metadata.provider",
}
_TOKEN_FIELDS_BY_COLUMN = {
    "tokens_prompt": "input_tokens",
    "tokens_completion": "output_tokens",
    "tokens_reasoning": "reasoning_tokens",
    "tokens_cached": "cache_read_tokens",
}
# Each key is a subset of its value, although the export sometimes reports it as larger.
_PARENT_TOKEN_FIELDS = {"reasoning_tokens": "output_tokens", "cache_read_tokens": "input_tokens"}


def _matches_format(preview: FilePreview) -> bool:
    headers = preview.normalized_headers
    has_usage = bool(headers & {"cost_total", "tokens_prompt", "byok_usage_inference"})
    return has_usage and "model_permaslug" in headers


def _convert_table(table: RawBatch, read_context: ReadContext) -> RawBatch:
    """Convert the columns of `table` to native fields, and drop the rows with invalid numbers."""
    mapped_columns = extract_mapped_columns(table, read_context)
    table.columns = {to_snake_case(header): column for header, column in table.columns.items()}
    for api_key, export_column in _EXPORT_COLUMNS_BY_API_KEY.items():
        if api_key in table.columns:
            table.fill_nulls(export_column, table.columns[api_key])

    parser = ColumnParser(table, read_context)
    numeric_columns = _parse_token_counts(parser)
    costs_usd = _parse_costs_usd(parser)

    columns: dict[str, RawColumn] = {
        field: table.columns[name]
        for name, field in _FIELDS_BY_COLUMN.items()
        if name in table.columns
    }
    columns |= {field: pa.array(values) for field, values in numeric_columns.items()}
    columns["is_provider_id"] = [value is not None for value in table.get_values("generation_id")]
    slugs = [str(slug or "") for slug in table.get_values("model_permaslug")]
    columns["model"] = [
        qualify_model_name(slug.removesuffix(":free"), "openrouter") for slug in slugs
    ]
    columns["service_tier"] = [
        "free" if variant == "free" or slug.endswith(":free") else None
        for variant, slug in zip(table.get_values("variant"), slugs, strict=True)
    ]
    if costs_usd is not None and "cost_usd" not in mapped_columns:
        is_free = np.array([tier == "free" for tier in columns["service_tier"]], bool)
        has_cost = ~np.isnan(costs_usd) | is_free
        columns["cost_usd"] = pa.array(np.nan_to_num(costs_usd), mask=~has_cost)
        columns["is_charged"] = pa.array(has_cost)
    if "endpoint_id" in table.columns and "id" not in columns:
        columns["id"] = _build_daily_total_ids(table, slugs)
    columns |= mapped_columns

    batch = RawBatch(
        columns, table.row_count, table.format_location, table.has_decimal_comma, table.source_bytes
    )
    return batch.take(np.flatnonzero(~parser.is_rejected))


def _parse_token_counts(parser: ColumnParser) -> dict[str, Floats]:
    """Parse the token columns of `parser`, keyed by native field. An empty cell is 0."""
    counts: dict[str, Floats] = {}
    for column_name, field in _TOKEN_FIELDS_BY_COLUMN.items():
        values = parser.parse_counts(column_name)
        if values is not None:
            counts[field] = np.nan_to_num(values)
    for field, parent_field in _PARENT_TOKEN_FIELDS.items():
        if field in counts and parent_field in counts:
            counts[field] = np.minimum(counts[field], counts[parent_field])
    return counts


def _parse_costs_usd(parser: ColumnParser) -> Floats | None:
    """Return each row's total charge or NaN, or None if `parser` has no `cost_total` column."""
    openrouter_costs = parser.parse_numbers("cost_total", MAX_COUNT)
    # With BYOK (bring your own key), the provider bills the inference and OpenRouter only a fee.
    provider_costs = parser.parse_numbers("byok_usage_inference", MAX_COUNT)
    if openrouter_costs is None:
        return None
    components = [costs for costs in (openrouter_costs, provider_costs) if costs is not None]
    is_unknown = np.isnan(openrouter_costs) & ~(np.nansum(components, axis=0) > 0)
    return np.where(is_unknown, np.nan, np.nansum(components, axis=0))


def _build_daily_total_ids(table: RawBatch, slugs: list[str]) -> list[str]:
    """Build an id from the date, model slug and endpoint of each row of `table`.

    Each API response covers the last 30 days, so two downloads overlap and need deduplication.
    """
    keys = zip(table.get_values("created_at"), slugs, table.get_values("endpoint_id"), strict=True)
    return [f"{date} {slug} {endpoint_id}" for date, slug, endpoint_id in keys]


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    for table in read_column_batches(split, preview, read_context, lambda header: True):
        batch = _convert_table(table, read_context)
        if "generation_id" not in preview.normalized_headers:  # Daily totals have no such column.
            batch.columns["is_total"] = [True] * batch.row_count
        yield batch


FORMAT = LogFormat("openrouter", _matches_format, _read_batches, has_independent_rows=True)
