"""Readers for Anthropic's totals: the Console's usage and cost CSV files, and its usage API."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from routecli.ingest.containers.json_reader import DecodedRows
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat, is_nonzero
from routecli.ingest.formats.table_format import (
    Expression,
    TableSchema,
    define_table_format,
    join_labels,
    map_labels,
    sum_counts,
)
from routecli.ingest.raw_batch import RawBatch, RawColumn
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
lazy from routecli.ingest.containers.dispatch import read_json_objects

# Each is the name of a format, and the first word of the ids of its rows.
CONSOLE_USAGE_PREFIX = "anthropic-usage"
USAGE_API_PREFIX = "anthropic-usage-api"
CONSOLE_COST_PREFIX = "anthropic-cost"

_SERVICE_TIER_ALIASES = frozendict(
    message="standard", priority_on_demand="priority", flex_discount="flex"
)
_BAND_LOWER_BOUND = re.compile(r">\s*(\d+)k|(\d+)k\s*[-\N{EN DASH}]", re.IGNORECASE)
_DISPLAY_NAME = re.compile(r"claude ([a-z]+) (\d+)(?:\.(\d+))?\b", re.IGNORECASE)
_FIRST_FAMILY_FIRST_VERSION = 4  # claude-3-5-haiku, but claude-haiku-4-5.
_CONSOLE_LABELS = ("workspace", "api_key", "usage_type", "context_window", "inference_geo", "speed")
_API_METADATA_KEYS = ("workspace_id", "api_key_id", "account_id", "service_account_id")
_API_LABELS = (*_API_METADATA_KEYS, "service_tier", "context_window", "inference_geo", "speed")


def _parse_service_tier(tier: str | None, speed: str | None) -> str | None:
    return "fast" if speed == "fast" else _SERVICE_TIER_ALIASES.get(tier or "", tier)


def _parse_context_tokens(band: str | None) -> int | None:
    """Return the smallest request size in a `band` such as `> 200k`, or None for the first band."""
    match = _BAND_LOWER_BOUND.match(band or "")
    return int(match[1] or match[2]) * 1000 + 1 if match else None


def _parse_display_name(name: str | None) -> str | None:
    """Convert a `name` such as `Claude Sonnet 4.5` to a model id. A fee has the name `--`."""
    match = _DISPLAY_NAME.match(name or "")
    if match is None:
        return None if name == "--" else name
    family, major, minor = match.groups()
    version = f"{major}-{minor}" if minor else major
    if int(major) < _FIRST_FAMILY_FIRST_VERSION:
        return f"claude-{version}-{family.lower()}"
    return f"claude-{family.lower()}-{version}"


def _get_cost_id_prefix(cost_type: str | None) -> str:
    """Return the id prefix for `cost_type`. Usage reports count only tokens and web searches."""
    return CONSOLE_COST_PREFIX if cost_type in (None, "token", "web_search") else "anthropic-fee"


def _build_usage_fields(
    uncached: str, write_5m: str, write_1h: str, read: str, output: str
) -> dict[str, str | Expression | bool]:
    """Build the fields of a usage report from the names of its five disjoint token columns."""
    return {
        "is_provider_id": True,
        "is_total": True,
        "input_tokens": sum_counts(uncached, write_5m, write_1h, read),
        "cache_write_tokens": sum_counts(write_5m, write_1h),
        "cache_write_1h_tokens": sum_counts(write_1h),
        "cache_read_tokens": sum_counts(read),
        "output_tokens": sum_counts(output),
        "context_tokens": map_labels(_parse_context_tokens, "context_window"),
        "inference_geo": "inference_geo",
    }


_CONSOLE_COUNTS = (
    *("usage_input_tokens_no_cache", "usage_input_tokens_cache_write_5m"),
    *("usage_input_tokens_cache_write_1h", "usage_input_tokens_cache_read", "usage_output_tokens"),
)
_CONSOLE_USAGE_SCHEMA = TableSchema(
    {
        **_build_usage_fields(*_CONSOLE_COUNTS),
        "id": join_labels(
            CONSOLE_USAGE_PREFIX,
            *("usage_date_utc", "model_version", *_CONSOLE_LABELS, *_CONSOLE_COUNTS),
        ),
        "timestamp": "usage_date_utc",
        "model": "model_version",
        "web_searches": "web_search_count",
        "service_tier": map_labels(_parse_service_tier, "usage_type", "speed"),
        "metadata.workspace": "workspace",
        "metadata.key_name": "api_key",
    },
    has_derived_ids=True,
)
_CONSOLE_COST_SCHEMA = TableSchema(
    {
        "id": join_labels(
            map_labels(_get_cost_id_prefix, "cost_type"),
            *("usage_date_utc", "model", *_CONSOLE_LABELS, "token_type", "cost_type", "cost_usd"),
        ),
        "is_provider_id": True,
        "is_total": True,
        "is_charged": True,
        "timestamp": "usage_date_utc",
        "model": map_labels(_parse_display_name, "model"),
        "cost_usd": "cost_usd",
        "metadata.workspace": "workspace",
        "metadata.key_name": "api_key",
        "metadata.token_type": "token_type",
        "metadata.cost_type": "cost_type",
    },
    # Amounts are rounded to cents, so many are 0. Such a row has nothing to bill.
    is_skipped=map_labels(lambda cost: not is_nonzero((cost or "").strip("$")), "cost_usd"),
    has_derived_ids=True,
)
_API_COUNTS = (
    *("uncached_input_tokens", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"),
    *("cache_read_input_tokens", "output_tokens"),
)
_USAGE_API_SCHEMA = TableSchema(
    {
        **_build_usage_fields(*_API_COUNTS),
        # The id has no counts, so a later download of an unfinished bucket replaces the earlier.
        "id": join_labels(USAGE_API_PREFIX, "starting_at", "ending_at", "model", *_API_LABELS),
        "timestamp": "starting_at",
        "model": "model",
        "web_searches": "web_search_requests",
        "service_tier": map_labels(_parse_service_tier, "service_tier", "speed"),
        **{f"metadata.{key}": key for key in _API_METADATA_KEYS},
    }
)


def _matches_usage_api(preview: FilePreview) -> bool:
    """Return whether `preview` holds usage buckets. The cost API's buckets have an `amount`."""
    has_buckets = preview.normalized_headers >= {"starting_at", "ending_at", "results"}
    return has_buckets and preview.is_json and b'"amount"' not in preview.head


class _CacheWrites(msgspec.Struct, frozen=True, gc=False):
    ephemeral_5m_input_tokens: int | None = None
    ephemeral_1h_input_tokens: int | None = None


class _ToolUses(msgspec.Struct, frozen=True, gc=False):
    web_search_requests: int | None = None


class _Result(msgspec.Struct, gc=False):
    """One group's totals. A dimension that the request did not group by is null."""

    uncached_input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int | None = None
    cache_creation: _CacheWrites | None = None
    server_tool_use: _ToolUses | None = None
    model: str | None = None
    workspace_id: str | None = None
    api_key_id: str | None = None
    account_id: str | None = None
    service_account_id: str | None = None
    service_tier: str | None = None
    context_window: str | None = None
    inference_geo: str | None = None
    speed: str | None = None


class _Bucket(msgspec.Struct, gc=False):
    starting_at: str
    ending_at: str
    results: list[_Result]


def _flatten_buckets(decoded: DecodedRows[_Bucket]) -> RawBatch:
    """Convert `decoded` to a table with one row for each result, and no nested columns."""
    buckets = decoded.rows
    bucket_indices = [index for index, bucket in enumerate(buckets) for _ in bucket.results]
    columns = _transpose_structs([result for bucket in buckets for result in bucket.results])
    for key, default in (("cache_creation", _CacheWrites()), ("server_tool_use", _ToolUses())):
        columns |= _transpose_structs([value or default for value in columns.pop(key, ())])
    columns["starting_at"] = [buckets[index].starting_at for index in bucket_indices]
    columns["ending_at"] = [buckets[index].ending_at for index in bucket_indices]
    format_bucket_location = decoded.format_location

    def format_location(row: int) -> str:
        return format_bucket_location(bucket_indices[row])

    return RawBatch(
        columns, len(bucket_indices), format_location, source_bytes=decoded.source_bytes
    )


def _transpose_structs(structs: Sequence[msgspec.Struct]) -> dict[str, RawColumn]:
    """Return one column for each field of `structs`, which are of one type."""
    if not structs:
        return {}
    columns = zip(*map(msgspec.structs.astuple, structs), strict=True)
    return dict(zip(structs[0].__struct_fields__, map(list, columns), strict=True))


def _read_usage_api_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    tables = map(_flatten_buckets, read_json_objects(split, preview, read_context, _Bucket))
    return _USAGE_API_SCHEMA.convert_tables(tables, read_context)


CONSOLE_USAGE_FORMAT = define_table_format(
    CONSOLE_USAGE_PREFIX, _CONSOLE_USAGE_SCHEMA, {"usage_input_tokens_no_cache"}
)
CONSOLE_COST_FORMAT = define_table_format(
    CONSOLE_COST_PREFIX, _CONSOLE_COST_SCHEMA, {"usage_date_utc", "cost_usd"}
)
USAGE_API_FORMAT = LogFormat(
    USAGE_API_PREFIX, _matches_usage_api, _read_usage_api_batches, has_independent_rows=True
)
