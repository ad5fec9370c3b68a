"""Readers for the request logs of Helicone, Portkey and Cloudflare AI Gateway."""

from functools import partial
from typing import Any

from routecli.base.call_type import parse_call_type
from routecli.catalog.sources.lookup import qualify_model_name
from routecli.ingest.extract.column_parser import ColumnParser
from routecli.ingest.formats.base import coerce_to_object
from routecli.ingest.formats.endpoints import parse_endpoint, select_billed_model
from routecli.ingest.formats.table_format import (
    Expression,
    TableSchema,
    coalesce_columns,
    convert_cents_to_usd,
    define_table_format,
    map_labels,
    sum_counts,
)
from routecli.ingest.raw_batch import RawBatch, RawColumn
from routecli.workload.schema import LogRecord
lazy from routecli.ingest.formats.logged_bodies import parse_logged_bodies

# The catalog's prefix for each provider that a gateway names differently.
_PROVIDER_PREFIXES = {
    "aws": "bedrock",
    "aws-bedrock": "bedrock",
    "azure-openai": "azure",
    "google-ai-studio": "gemini",
    "google-vertex-ai": "vertex_ai",
    "vertex-ai": "vertex_ai",
    "together-ai": "together_ai",
    "fireworks-ai": "fireworks_ai",
    "workers-ai": "cloudflare",
}
# Helicone's own status codes. It also logs -2 for a request that has no response yet.
_HELICONE_ERRORS_BY_STATUS = {"-1": "timeout", "-3": "cancelled", "-4": "blocked"}
_HELICONE_SESSION_PROPERTY = "helicone-session-id"


def _select_model(provider: str | None, *models: str | None) -> str | None:
    """Return the first of `models` that is present. The last is the one that was requested."""
    provider = (provider or "").lower()
    model = select_billed_model(next(filter(None, models), None), models[-1])
    return qualify_model_name(model, _PROVIDER_PREFIXES.get(provider, provider))


def _parse_url_call_type(url: str | None) -> str | None:
    """Return the call type of `url`. A deployment may have any name, so only its end is read."""
    call_type = parse_call_type((url or "").partition("?")[0].rpartition("/")[2].split(":")[-1])
    return call_type.value if call_type else None


def _parse_error(status: str | None, is_success: str | None = None) -> str | None:
    """Return the error of a call with the HTTP `status` and the flag `is_success`, if it failed."""
    if status and status.startswith(("4", "5")):
        return status
    if (is_success or "").lower() in ("false", "0"):
        return "error"
    return _HELICONE_ERRORS_BY_STATUS.get(status or "")


def _get_cached_tier(is_cache_hit: bool) -> str | None:
    return "cached" if is_cache_hit else None


def _read_metadata(column: str) -> Expression:
    """Read `column` as JSON objects."""

    def evaluate(parser: ColumnParser) -> RawColumn:
        return list(map(coerce_to_object, parser.batch.get_values(column)))

    return Expression((column,), evaluate)


def _extract_helicone_sessions(parser: ColumnParser) -> RawColumn | None:
    """Return the session id in each row's `request_properties`."""
    properties = parser.batch.get_values("request_properties")
    if not any(properties):
        return None
    sessions: list[Any] = [None] * len(properties)
    for row, row_properties in enumerate(properties):
        for name, value in coerce_to_object(row_properties).items():
            if name.lower() == _HELICONE_SESSION_PROPERTY:
                sessions[row] = value
    return sessions


def _complete_batch(body_columns: tuple[str, str], batch: RawBatch, parser: ColumnParser) -> None:
    """Add the fields in the request and response `body_columns` of `parser` to `batch`."""
    requests, responses = map(parser.batch.get_values, body_columns)
    if any(requests) or any(responses):
        records: list[LogRecord] = [{}] * batch.row_count
        for row, (request, response) in enumerate(zip(requests, responses, strict=True)):
            try:
                records[row] = parse_logged_bodies(request, response, parser.read_context)
            except AttributeError, LookupError, TypeError, ValueError:
                parser.reject_row(row, f"{' or '.join(body_columns)} is not a valid API body")
        _merge_body_fields(batch, RawBatch.from_records(records, batch.format_location))
    if "error" in batch.columns:
        # A failed call without counts was not billed, so its text must not be counted.
        pairs = zip(batch.get_values("error"), batch.get_values("usage"), strict=True)
        counts = [0 if error and not usage else None for error, usage in pairs]
        batch.fill_nulls("input_tokens", counts)
        batch.fill_nulls("output_tokens", counts)


def _merge_body_fields(batch: RawBatch, body_batch: RawBatch) -> None:
    """Fill `batch` from `body_batch`, whose usage objects replace the gateway's coarser counts."""
    usages = body_batch.get_values("usage")
    if any(usages):
        for field in [field for field in batch.columns if field.endswith("_tokens")]:
            pairs = zip(usages, batch.get_values(field), strict=True)
            batch.columns[field] = [None if usage else count for usage, count in pairs]
    if "cost_usd" in body_batch.columns:  # A charge takes precedence over the gateway's estimate.
        body_batch.fill_nulls("cost_usd", batch.get_values("cost_usd"))
        batch.columns.pop("cost_usd", None)
    for field, column in body_batch.columns.items():
        if column.count(None) < body_batch.row_count:
            batch.fill_nulls(field, column)


def _build_schema(
    body_columns: tuple[str, str], fields: dict[str, str | Expression | bool], **options: Any
) -> TableSchema:
    """Build the schema of a gateway that may log its request and response in `body_columns`."""
    return TableSchema(
        {"is_provider_id": True, **fields},
        extra_columns=body_columns,
        complete_batch=partial(_complete_batch, body_columns),
        **options,
    )


_HELICONE_SCHEMA = _build_schema(
    ("request_body", "response_body"),
    {
        "id": "request_id",
        "timestamp": "request_created_at",
        "model": map_labels(_select_model, "provider", "response_model", "model", "request_model"),
        "requested_model": "request_model",
        "call_type": map_labels(_parse_url_call_type, "request_path"),
        "inference_geo": map_labels(lambda url: parse_endpoint(url).region, "request_path"),
        # Helicone subtracts every detail from `prompt_tokens` and `completion_tokens`.
        "input_tokens": sum_counts(
            *("prompt_tokens", "prompt_audio_tokens"),
            *("prompt_cache_read_tokens", "prompt_cache_write_tokens"),
        ),
        "output_tokens": sum_counts(
            "completion_tokens", "reasoning_tokens", "completion_audio_tokens"
        ),
        "cache_read_tokens": "prompt_cache_read_tokens",
        "cache_write_tokens": "prompt_cache_write_tokens",
        "reasoning_tokens": "reasoning_tokens",
        "input_audio_tokens": "prompt_audio_tokens",
        "output_audio_tokens": "completion_audio_tokens",
        "cost_usd": coalesce_columns("cost", "cost_usd"),
        "latency_ms": "delay_ms",
        "error": map_labels(_parse_error, "response_status"),
        # A request that missed the cache refers to the nil UUID.
        "service_tier": map_labels(
            lambda reference: _get_cached_tier(bool((reference or "").strip("0-"))),
            "cache_reference_id",
        ),
        "conversation": Expression(("request_properties",), _extract_helicone_sessions),
        "metadata": _read_metadata("request_properties"),
        "metadata.user": "request_user_id",
        "metadata.provider": "provider",
    },
    is_skipped=map_labels(lambda status: status == "-2", "response_status"),
    skip_warning=(
        "helicone_pending_requests_skipped",
        "Requests skipped because Helicone had logged no response for them yet: {count}.",
    ),
)
_PORTKEY_SCHEMA = _build_schema(
    ("request", "response"),
    {
        "id": "id",
        "timestamp": "created_at",
        "model": map_labels(_select_model, "ai_org", "ai_model"),
        "call_type": map_labels(_parse_url_call_type, "request_url"),
        "inference_geo": map_labels(lambda url: parse_endpoint(url).region, "request_url"),
        "input_tokens": "req_units",
        "output_tokens": "res_units",
        "total_tokens": "total_units",
        "cost_usd": convert_cents_to_usd("cost"),
        "latency_ms": "response_time",
        "error": map_labels(_parse_error, "response_status_code", "is_success"),
        "service_tier": map_labels(
            lambda status: _get_cached_tier((status or "").upper().endswith("HIT")), "cache_status"
        ),
        # An application may give many requests one trace id, so it links only a failure's retry.
        "retry_scope": "trace_id",
        "metadata": _read_metadata("metadata"),
        "metadata.provider": "ai_org",
        "metadata.trace_id": "trace_id",
        "metadata.prompt_slug": "prompt_slug",
    },
)
_CLOUDFLARE_SCHEMA = _build_schema(
    ("request", "response"),
    {
        "id": "id",
        "timestamp": "created_at",
        "model": map_labels(_select_model, "provider", "model"),
        "call_type": map_labels(_parse_url_call_type, "path"),
        "input_tokens": "tokens_in",
        "output_tokens": "tokens_out",
        "cost_usd": "cost",
        "latency_ms": "duration",
        "error": map_labels(_parse_error, "status_code", "success"),
        "service_tier": map_labels(
            lambda is_cached: _get_cached_tier((is_cached or "").lower() in ("true", "1")), "cached"
        ),
        "metadata": _read_metadata("metadata"),
        "metadata.provider": "provider",
        "metadata.step": "step",
    },
)

HELICONE_FORMAT = define_table_format(
    "helicone",
    _HELICONE_SCHEMA,
    {"request_created_at", "response_status"},
    {"request_created_at", "prompt_cache_read_tokens"},
)
# An export has only the fields that its author chose.
PORTKEY_FORMAT = define_table_format(
    "portkey", _PORTKEY_SCHEMA, {"req_units"}, {"ai_model", "ai_org"}, {"ai_model", "total_units"}
)
CLOUDFLARE_FORMAT = define_table_format(
    "cloudflare", _CLOUDFLARE_SCHEMA, {"created_at", "provider", "path", "cached", "success"}
)
