"""Reader for LiteLLM's StandardLoggingPayload, and its SpendLogs table as JSON, CSV or Parquet."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from routecli.base.call_type import parse_call_type
from routecli.base.json_codec import decode_if_json
from routecli.catalog.sources.lookup import find_builtin_model, qualify_model_name
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.extract.number_parsing import parse_number
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import (
    LogFormat,
    build_retry_scope,
    coerce_to_object,
    extract_request_settings,
    get_first_value,
    is_nonzero,
    parse_count,
    parse_object_field,
    parse_tags,
    read_tabular_batches,
)
from routecli.ingest.formats.endpoints import parse_endpoint, select_billed_model
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit
from routecli.workload.finish_reason import extract_finish_reason
from routecli.workload.schema import LogRecord
lazy from routecli.ingest.formats.response_billing import extract_tool_fees, resolve_service_tier
lazy from routecli.workload.chat.convert import extract_request_fields, extract_response_fields

_COLUMNS = (
    *("id", "request_id", "session_id", "start_time", "end_time", "call_type", "status"),
    *("model", "model_group", "custom_llm_provider", "prompt_tokens", "completion_tokens"),
    *("response_cost", "spend", "cost_breakdown", "cache_hit", "error_str", "error_information"),
    *("messages", "response", "model_parameters", "proxy_server_request"),
    *("metadata", "request_tags", "team_id", "user", "end_user", "agent_id"),
    *("litellm_call_id", "trace_id", "total_tokens", "api_base", "model_map_information"),
)
_REDACTION_MARKER = "redacted-by-litellm"
_TRUNCATION_MARKER = "litellm_truncated"
# The proxy also logs the requests that it forwards to MCP servers, file stores and vector stores.
_NON_MODEL_CALL_TYPE = re.compile(r"mcp|file|vector_store")
# LiteLLM passes on the cost that these providers report. Any other cost is its own estimate.
_CHARGING_PROVIDERS = {"openrouter", "perplexity", "xai"}

_parse_amount = partial(parse_number, is_count=False, decimal_separator=None, default_separator=".")


def _matches_format(preview: FilePreview) -> bool:
    """Return whether the rows of `preview` are SpendLogs rows or logging payloads."""
    headers = preview.normalized_headers
    has_call_type = "call_type" in headers
    is_spend_log = "spend" in headers and (has_call_type or headers >= {"request_id", "start_time"})
    is_payload = has_call_type and bool(headers & {"response_cost", "custom_llm_provider"})
    return (is_spend_log or is_payload) and "input_tokens" not in headers


def _parse_row(read_context: ReadContext, row: JsonObject) -> list[LogRecord]:
    """Convert `row` to a record, unless it has no model call, no tokens and no cost."""
    metadata = parse_object_field(row, "metadata")
    response = coerce_to_object(row.get("response"))
    call_id = get_first_value(row, "request_id", "id")
    call_type = str(row.get("call_type"))
    cost_usd = get_first_value(row, "response_cost", "spend")
    usage_fields = _extract_usage_fields(row, metadata, response)
    is_model_call = row.get("model") and not _NON_MODEL_CALL_TYPE.search(call_type)
    if not (is_model_call or usage_fields or is_nonzero(cost_usd)):
        read_context.diagnostics.count_warning(
            "litellm_non_model_rows_skipped",
            "LiteLLM rows skipped because they have no model call and no cost: {count}.",
        )
        return []

    request = coerce_to_object(row.get("proxy_server_request"))
    requested_model = (
        metadata.get("original_model_group") or request.get("model") or row.get("model_group")
    )
    request = request | coerce_to_object(row.get("model_parameters"))
    record: LogRecord = {
        "id": call_id,
        "is_provider_id": call_id is not None,
        "timestamp": row.get("start_time"),
        "end_timestamp": row.get("end_time"),
        "conversation": row.get("session_id"),
        "agent": row.get("agent_id"),
        "model": _resolve_billed_model(row, metadata),
        "requested_model": requested_model or None,
        "call_type": parse_call_type(call_type),
        "finish_reason": extract_finish_reason(response),
        "cost_usd": cost_usd,
        **usage_fields,
        **_extract_request(row, request, read_context),
    }
    record |= _extract_billing_fields(row, metadata, response, request, record.get("usage"))
    has_failed = str(row.get("status") or metadata.get("status")).lower() == "failure"
    if has_failed:
        record["error"] = _extract_error_message(row, metadata)
    # `request_id` is the primary key of SpendLogs. A payload's `id` comes from the upstream
    # server, which may reuse it. After a failure it is the id that all the attempts share.
    if row.get("id") and not row.get("request_id"):
        gateway_call_id = None if has_failed else row.get("litellm_call_id")
        record["call_id"] = gateway_call_id or str(row.get("start_time"))
    if "batch" in call_type:
        record["is_total"] = True
    else:
        record |= _extract_attempt_links(row, metadata, record)
    if read_context.requires_responses and response and _REDACTION_MARKER not in str(response):
        record |= extract_response_fields(response)
    if read_context.requires_metadata:
        record["metadata"] = _extract_metadata(row, metadata)
    return [record]


def _extract_attempt_links(row: JsonObject, metadata: JsonObject, record: LogRecord) -> LogRecord:
    """Return the fields that link `row`, parsed as `record`, to other attempts at its request."""
    request_id = row.get("litellm_call_id") or metadata.get("litellm_call_id")
    links: LogRecord = {"request_id": request_id or None}
    # Without the proxy, a `Router` gives each attempt its own call id. The attempts share a trace
    # id, but so may all the requests of a session.
    is_proxy_row = bool(metadata.get("user_api_key_request_route"))
    if (trace_id := row.get("trace_id")) and not (is_proxy_row and request_id):
        links["retry_scope"] = build_retry_scope(trace_id, record) or str(trace_id)
    return links


def _extract_usage_fields(row: JsonObject, metadata: JsonObject, response: JsonObject) -> LogRecord:
    """Return the usage object in `metadata` or `response`, or else the token columns of `row`."""
    for usage in (metadata.get("usage_object"), response.get("usage")):
        if isinstance(usage, dict) and (usage.get("prompt_tokens") or usage.get("input_tokens")):
            return {"usage": usage}
    input_tokens = row.get("prompt_tokens")
    output_tokens = row.get("completion_tokens") or 0
    if not is_nonzero(input_tokens) and not is_nonzero(output_tokens):
        return {}  # Image and audio calls have a cost but no tokens.
    # Older versions store the usage details without the totals.
    if usage_details := coerce_to_object(metadata.get("additional_usage_values")):
        totals = {
            "prompt_tokens": parse_count(input_tokens),
            "completion_tokens": parse_count(output_tokens),
        }
        if is_nonzero(row.get("total_tokens")):
            totals["total_tokens"] = parse_count(row["total_tokens"])
        return {"usage": usage_details | totals}
    return {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "total_tokens": row.get("total_tokens"),
    }


def _resolve_billed_model(row: JsonObject, metadata: JsonObject) -> str | None:
    """Return the model that prices `row`. For a deployment, that is its base model if known."""
    model = row.get("model")
    provider = row.get("custom_llm_provider")
    model_map = row.get("model_map_information") or metadata.get("model_map_information")
    priced_model = coerce_to_object(model_map).get("model_map_key")
    is_deployment = str(provider or model).startswith("azure") or "arn:" in str(model)
    if is_deployment and priced_model and find_builtin_model(priced_model):
        model = priced_model
    return qualify_model_name(select_billed_model(model, priced_model), provider)


def _extract_billing_fields(
    row: JsonObject, metadata: JsonObject, response: JsonObject, request: JsonObject, usage: Any
) -> LogRecord:
    """Return the tier, region, tool fees and charge of `row`, whose usage object is `usage`."""
    if str(row.get("cache_hit")).lower() in ("true", "t", "1"):  # LiteLLM's response cache.
        return {"service_tier": "cached", "is_charged": False}
    breakdown = coerce_to_object(row.get("cost_breakdown") or metadata.get("cost_breakdown"))
    fields = extract_tool_fees(response, usage)
    if "batch" in str(row.get("call_type")):
        fields["service_tier"] = "batch"
    else:
        priced_request = breakdown if breakdown.get("service_tier") else request
        fields["service_tier"] = resolve_service_tier(response, priced_request, usage)
    region = get_first_value(breakdown, "data_residency", "vertex_location")
    if region := region or parse_endpoint(row.get("api_base")).region:
        fields["inference_geo"] = region
    if not usage:
        return fields
    if usage.get("cost") or usage.get("cost_in_usd_ticks"):
        fields["is_charged"] = row.get("custom_llm_provider") in _CHARGING_PROVIDERS
        if fields["is_charged"]:
            fields["cost_usd"] = None  # The usage object supplies it, without LiteLLM's margin.
    if _has_uncounted_cache_writes(row, usage):
        input_tokens = usage["prompt_tokens"] + usage["cache_creation_input_tokens"]
        fields["usage"] = usage | {"prompt_tokens": input_tokens, "total_tokens": None}
    return fields


def _has_uncounted_cache_writes(row: JsonObject, usage: JsonObject) -> bool:
    """Return whether the cost of `row` shows that the `prompt_tokens` of `usage` lack the writes.

    Older versions leave them out. The counts alone show that only if the cached tokens exceed
    `prompt_tokens`.
    """
    write_tokens = usage.get("cache_creation_input_tokens")
    details = coerce_to_object(usage.get("prompt_tokens_details"))
    if not write_tokens or details.get("cache_creation_tokens") or "prompt_tokens" not in usage:
        return False
    model = find_builtin_model(str(row.get("model")))
    rate_card = model.get_rate_card() if model else None
    cost_usd = get_first_value(row, "response_cost", "spend")
    if not rate_card or not is_nonzero(cost_usd):
        return False
    read_tokens = usage.get("cache_read_input_tokens") or 0
    counts = {
        "input": usage["prompt_tokens"] - read_tokens,
        "cache_read": read_tokens,
        "cache_write": write_tokens,
        "output": usage.get("completion_tokens") or 0,
    }
    expected_usd = sum(rate_card.get_base_rate(name) * counts[name] for name in counts) / 1e6
    return math.isclose(expected_usd, _parse_amount(cost_usd), rel_tol=1e-6)


def _extract_error_message(row: JsonObject, metadata: JsonObject) -> str:
    """Return the status code and the error text of the failed call in `row`."""
    details = coerce_to_object(row.get("error_information") or metadata.get("error_information"))
    parts = (details.get("error_code"), row.get("error_str") or details.get("error_class"))
    return " ".join(str(part) for part in parts if part) or "error"


def _extract_request(row: JsonObject, request: JsonObject, read_context: ReadContext) -> LogRecord:
    """Extract the fields of `request`, with the messages of `row`. Redacted text is left out."""
    if messages := decode_if_json(row.get("messages")):
        request = {**request, "messages": messages}
    settings = extract_request_settings(request, read_context)
    fields = extract_request_fields(request, read_context.requires_all_fields)
    if fields.get("prompt") == _REDACTION_MARKER:
        return {"tools": fields["tools"], **settings}
    if "messages" in fields and _TRUNCATION_MARKER in str((fields, settings)):
        fields["is_excerpt"] = True
    return fields | settings


def _extract_metadata(row: JsonObject, metadata: JsonObject) -> JsonObject:
    """Combine the attribution fields and tags of `row` with the custom keys in `metadata`."""
    custom_metadata = {
        **coerce_to_object(metadata.get("requester_metadata")),
        **coerce_to_object(metadata.get("spend_logs_metadata")),
    }
    custom_metadata.pop("headers", None)
    api_key_team = get_first_value(metadata, "user_api_key_team_alias", "user_api_key_team_id")
    return {
        "team": api_key_team or row.get("team_id"),
        "key_alias": metadata.get("user_api_key_alias"),
        "user": row.get("user") or metadata.get("user_api_key_user_id"),
        "end_user": row.get("end_user"),
        "model_group": row.get("model_group"),
        "call_type": row.get("call_type"),
        **parse_tags(row.get("request_tags")),
        **custom_metadata,
    }


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    parse_row = partial(_parse_row, read_context)
    return read_tabular_batches(split, preview, read_context, _COLUMNS, parse_row)


FORMAT = LogFormat("litellm", _matches_format, _read_batches, has_independent_rows=True)
