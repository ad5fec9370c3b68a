"""Extract fields from the request and response bodies that a gateway logs beside its own counts."""

from typing import Any

from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.formats.base import coerce_to_object, extract_request_settings
from routecli.ingest.formats.provider_responses import (
    extract_body,
    get_response_timestamp,
    parse_response_content,
)
from routecli.ingest.formats.response_billing import (
    REFUSAL_FINISH_REASON,
    extract_refusal_charge,
    get_requested_tier,
)
from routecli.ingest.read_context import ReadContext
from routecli.workload.chat.convert import extract_request_fields
from routecli.workload.schema import LogRecord

_INPUT_COUNT_KEYS = ("prompt_tokens", "input_tokens", "inputTokens", "promptTokenCount")


def parse_logged_bodies(request: Any, response: Any, read_context: ReadContext) -> LogRecord:
    """Convert the logged `request` and `response` of one call, either of which may be absent.

    The record has `usage` only if the response has the provider's usage object. It has no ids,
    timestamp or metadata: the gateway's own describe the call, even if it replayed a cached body.
    """
    record: LogRecord = {}
    if response and (response_body := extract_body(response)):
        record = parse_response_content(response_body, read_context)
        if record["finish_reason"] == REFUSAL_FINISH_REASON:
            dated_record = record | {"timestamp": get_response_timestamp(response_body)}
            record |= extract_refusal_charge(dated_record, response_body.get("stop_details"))
        if not _has_input_count(coerce_to_object(record["usage"])):
            record["usage"] = None
    if request and (request_body := extract_body(request)):
        # Missing token counts are estimated from the full text.
        include_messages = read_context.requires_all_fields or not record.get("usage")
        request_fields = extract_request_fields(request_body, include_messages)
        record |= request_fields or extract_request_settings(request_body, read_context)
        record["requested_model"] = request_body.get("model")
        if not record.get("service_tier"):
            record["service_tier"] = get_requested_tier(request_body)
    return record


def _has_input_count(usage: JsonObject) -> bool:
    for key in _INPUT_COUNT_KEYS:
        count = usage.get(key)
        if isinstance(count, (int, float)):
            return count >= 0
    return False
