"""The billable facts that a response body states outside its usage object."""

import re
from datetime import UTC, datetime
from typing import Any

from routecli.base.identifiers import to_snake_case
from routecli.base.json_codec import decode_if_json
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.extract.timestamp_parsing import parse_timestamp_cell
from routecli.ingest.formats.base import coerce_to_object, get_first_value
from routecli.workload.schema import CallPurpose, CallRecord, LogRecord
from routecli.workload.usage_objects import get_served_tier

USAGE_KEYS = ("usage", "usageMetadata", "usage_metadata")
REFUSAL_FINISH_REASON = "refusal"
_BEDROCK_TIER_HEADER = "x-amzn-bedrock-service-tier"
# These Chat Completions models search on every call, and report no count.
_SEARCH_MODEL = re.compile(r"gpt.*-search-(preview|api)")
_FREE_SEARCH_ACTIONS = {"open_page", "find_in_page", "find"}
# With one of these keys, the usage object has the billable counts of the tool calls.
_TOOL_COUNT_KEYS = ("server_side_tool_usage_details", "server_tool_use", "server_tool_use_details")
# A Gemini response or candidate has searches only under these keys, or in a `content` object.
_GROUNDING_KEYS = frozenset(("candidates", "groundingMetadata", "grounding_metadata"))
_DEFAULT_IMAGE_MODEL = "gpt-image-1"
_BILLED_REFUSAL_CATEGORIES = {"bio", "frontier_llm", "reasoning_extraction"}
_BILLED_REFUSALS_START_S = datetime(2026, 9, 24, tzinfo=UTC).timestamp()


def get_usage_object(body: JsonObject) -> Any:
    """Return the usage object of the response `body`, or None."""
    return (
        body.get("usage")  # The usual case, without the cost of a function call.
        or get_first_value(body, *USAGE_KEYS)
        or coerce_to_object(body.get("x_groq")).get("usage")
    )


def resolve_service_tier(body: JsonObject, request: JsonObject, usage: Any = None) -> str | None:
    """Return the tier that `usage` or the response `body` states, or else the one in `request`."""
    if isinstance(usage, dict) and (tier := get_served_tier(usage)):
        return tier
    served_tier = _get_tier_name(body)
    if not served_tier and "ResponseMetadata" in body:  # From boto3.
        served_tier = get_header_tier(coerce_to_object(body["ResponseMetadata"]).get("HTTPHeaders"))
    if served_tier or not request:
        return served_tier or None
    return get_requested_tier(request)


def get_requested_tier(request: JsonObject) -> str | None:
    """Return the tier that the body of `request` selects, or None."""
    return "fast" if request.get("speed") == "fast" else _get_tier_name(request)


def get_header_tier(headers: Any) -> str | None:
    """Return the tier in the HTTP `headers` of a response from Bedrock's InvokeModel, or None."""
    for name, value in coerce_to_object(headers).items():
        if name.lower() == _BEDROCK_TIER_HEADER:
            return str(value)
    return None


def _get_tier_name(message: JsonObject) -> str | None:
    """Return the tier of the request or response `message`. Bedrock's is `{"type": NAME}`."""
    tier = message.get("service_tier") or message.get("serviceTier")
    if tier is None:
        return None
    tier = decode_if_json(tier)
    if isinstance(tier, dict):
        tier = tier.get("type")
    return tier if isinstance(tier, str) else None


def extract_tool_fees(body: JsonObject, usage: Any = None) -> LogRecord:
    """Return the fee counts and image generation calls in the response `body`.

    Args:
        body: The response.
        usage: The call's usage object. If it has tokens that are not billed, the result has a
            corrected copy as `usage`.
    """
    if isinstance(output_items := body.get("output"), list):
        return _extract_hosted_tool_fees(body, output_items, coerce_to_object(usage))
    if "choices" in body:
        model = str(body.get("model"))
        return {"web_searches": 1} if "-search-" in model and _SEARCH_MODEL.search(model) else {}
    if _GROUNDING_KEYS.isdisjoint(body) and not coerce_to_object(body.get("content")):
        return {}
    candidates = _list_objects(body.get("candidates")) or [body]
    fees = _extract_grounding_fees(candidates)
    if fees.get("web_searches") and isinstance(usage, dict):
        has_fetched_urls = any(_get_any_case(item, "urlContextMetadata") for item in candidates)
        if not has_fetched_urls:
            fees["usage"] = _remove_search_results(usage)
    return fees


def _list_objects(values: Any) -> list[JsonObject]:
    """Return the objects in `values`, or `[]` if it is not a list."""
    return [value for value in values if type(value) is dict] if type(values) is list else []


def _get_any_case(source: JsonObject, camel_case_key: str) -> Any:
    """Return the value of `camel_case_key` in `source`. Python SDKs log it in snake_case."""
    return source.get(camel_case_key) or source.get(to_snake_case(camel_case_key))


def _extract_hosted_tool_fees(body: JsonObject, items: list[Any], usage: JsonObject) -> LogRecord:
    """Count the billable tool calls among the output `items` of the Responses API `body`."""
    fees: LogRecord = {}
    if not any(map(usage.get, _TOOL_COUNT_KEYS)):
        calls = [item for item in _list_objects(items) if item.get("status") != "failed"]
        if search_count := sum(map(is_billable_search, calls)):
            fees["web_searches"] = search_count
        if search_count := sum(call.get("type") == "file_search_call" for call in calls):
            fees["file_searches"] = search_count
    tool_usage = coerce_to_object(body.get("tool_usage"))
    search_usage = coerce_to_object(tool_usage.get("web_search"))
    if search_usage.get("num_requests") is not None:
        fees["web_searches"] = search_usage["num_requests"]
    image_usage = coerce_to_object(tool_usage.get("image_gen"))
    if image_usage.get("input_tokens") or image_usage.get("output_tokens"):
        fees["outcomes"] = [
            _build_image_call(body) | {"usage": add_image_output_details(image_usage)}
        ]
    elif image_count := sum(map(_is_generated_image, _list_objects(items))):
        # The response has no token counts for these calls, so their cost is unknown.
        fees["outcomes"] = [_build_image_call(body) for _ in range(image_count)]
    return fees


def is_billable_search(item: JsonObject) -> bool:
    """Return whether the Responses API output `item` is a search, and not a page visit."""
    return (
        item.get("type") == "web_search_call"
        and coerce_to_object(item.get("action")).get("type") not in _FREE_SEARCH_ACTIONS
    )


def _is_generated_image(item: JsonObject) -> bool:
    """Return whether the Responses API output `item` is an image generation that did not fail."""
    return item.get("type") == "image_generation_call" and item.get("status") != "failed"


def _build_image_call(body: JsonObject) -> CallRecord:
    """Build a call, without usage, to the model of the image generation tool in `body`."""
    tools = _list_objects(body.get("tools"))
    models = (tool.get("model") for tool in tools if tool.get("type") == "image_generation")
    return {
        "model": next(models, None) or _DEFAULT_IMAGE_MODEL,
        "purpose": CallPurpose.GENERATE_IMAGE.value,
    }


def add_image_output_details(usage: JsonObject) -> JsonObject:
    """Mark the output of an image model's `usage` as images, unless it has its own breakdown."""
    if usage.get("output_tokens_details"):
        return usage
    return usage | {"output_tokens_details": {"image_tokens": usage.get("output_tokens")}}


def _extract_grounding_fees(candidates: list[JsonObject]) -> LogRecord:
    """Count the distinct Google Search and Google Maps queries of Gemini's `candidates`."""
    web_queries: set[str] = set()
    maps_queries: set[str] = set()
    uses_maps = False
    for candidate in candidates:
        grounding = coerce_to_object(_get_any_case(candidate, "groundingMetadata"))
        if not grounding:
            continue
        chunks = _list_objects(_get_any_case(grounding, "groundingChunks"))
        has_maps_results = any(chunk.get("maps") for chunk in chunks) or bool(
            _get_any_case(grounding, "googleMapsWidgetContextToken")
        )
        uses_maps |= has_maps_results
        is_maps_only = has_maps_results and not any(chunk.get("web") for chunk in chunks)
        queries = filter(None, _get_any_case(grounding, "webSearchQueries") or ())
        (maps_queries if is_maps_only else web_queries).update(queries)
    # Vertex AI removes search operators from `webSearchQueries`, which can merge two queries.
    web_queries = _collect_tool_call_queries(candidates) or web_queries
    fees: LogRecord = {}
    if web_queries:
        fees["web_searches"] = len(web_queries)
    if uses_maps:
        fees["maps_searches"] = max(len(maps_queries), 1)
    return fees


def _collect_tool_call_queries(candidates: list[JsonObject]) -> set[str]:
    """Return the queries of the Google Search `toolCall` parts of `candidates`."""
    queries: set[str] = set()
    for candidate in candidates:
        for part in _list_objects(coerce_to_object(candidate.get("content")).get("parts")):
            tool_call = coerce_to_object(_get_any_case(part, "toolCall"))
            if tool_call and "GOOGLE_SEARCH" in str(_get_any_case(tool_call, "toolType")):
                arguments = coerce_to_object(tool_call.get("args"))
                queries.update(filter(None, arguments.get("queries") or ()))
    return queries


def _remove_search_results(usage: JsonObject) -> JsonObject:
    """Return Gemini's `usage` without the tokens of search results, which the fee covers."""
    usage = {to_snake_case(key): value for key, value in usage.items()}
    result_tokens = usage.pop("tool_use_prompt_token_count", None)
    usage.pop("tool_use_prompt_tokens_details", None)
    if result_tokens and usage.get("total_token_count"):
        usage["total_token_count"] = int(usage["total_token_count"]) - int(result_tokens)
    return usage


def extract_refusal_charge(record: LogRecord, stop_details: Any) -> LogRecord:
    """Return a charge of 0 if `record` is a refusal that Anthropic does not bill, or else `{}`.

    A refusal before any output is free, except for some categories of `stop_details`.
    """
    if record.get("finish_reason") != REFUSAL_FINISH_REASON:
        return {}
    if coerce_to_object(record.get("usage")).get("output_tokens") != 0:
        return {}
    if coerce_to_object(stop_details).get("category") in _BILLED_REFUSAL_CATEGORIES:
        timestamp = record.get("timestamp")
        if not timestamp or parse_timestamp_cell(timestamp, False) >= _BILLED_REFUSALS_START_S:
            return {}
    return {"cost_usd": 0, "is_charged": True}


def extract_traced_billing_fields(output: Any, request: JsonObject) -> LogRecord:
    """Return the tier and the tool fees of a traced call.

    Args:
        output: The decoded output that the trace holds: a response body, the output items of the
            Responses API, or any other value.
        request: The request's parameters.
    """
    if isinstance(output, list):
        output = {"output": output}
    elif not isinstance(output, dict):
        output = {}
    elif output.get("type") in ("web_search_call", "file_search_call", "image_generation_call"):
        output = {"output": [output]}
    fields = extract_tool_fees(output)
    fields["service_tier"] = resolve_service_tier(output, request, get_usage_object(output))
    return fields
