"""The token counts, tool fees and service tier in a span's attributes."""

import re
from functools import lru_cache
from typing import Any

from routecli.base.identifiers import to_snake_case
from routecli.base.json_codec import decode_if_json
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.formats.base import coerce_to_object, get_first_value
from routecli.ingest.formats.response_billing import (
    extract_tool_fees,
    extract_traced_billing_fields,
    get_usage_object,
)
from routecli.workload.schema import LogRecord
from routecli.workload.usage_objects import build_count_fields, classify_detail_name

_USAGE_KEY_PATTERN = re.compile(
    r"(?:(?:gen_ai|llm|ai)\.usage\.(?=.*(?:tokens|search))|llm\.token_count\.)(.+)"
)
_IGNORED_NAME = re.compile(r"cost|miss|(no|non|un)_?cache")
# Usage keys differ between emitters. The first matching pattern applies.
_FIELDS_BY_PATTERN = {
    r"^(input|prompt)(_tokens)?$": "input_tokens",
    r"^(output|completion)(_tokens)?$": "output_tokens",
    r"^total(_tokens)?$": "total_tokens",
    r"cache.*1h": "cache_write_1h_tokens",
    r"cache.*(creat|writ)": "cache_write_tokens",
    r"cache.*(read|hit)|cached": "cache_read_tokens",
    r"reasoning|thought": "reasoning_tokens",
}
_SERVICE_TIER_KEYS = (
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "gen_ai.response.service_tier",
    "gen_ai.usage.service_tier",
)
_INPUT_COUNT_KEYS = ("prompt_tokens", "input_tokens", "prompt_token_count", "promptTokenCount")
_OUTPUT_COUNT_KEYS = (
    *("completion_tokens", "output_tokens"),
    *("candidates_token_count", "candidatesTokenCount"),
)


@lru_cache(maxsize=4096)
def _classify_usage_key(key: str) -> str | None:
    """Return the field that the attribute `key` counts, or None if it is not a count."""
    match = _USAGE_KEY_PATTERN.match(to_snake_case(key))
    if not match or _IGNORED_NAME.search(match[1]):
        return None
    name = match[1]
    fields = (field for pattern, field in _FIELDS_BY_PATTERN.items() if re.search(pattern, name))
    return classify_detail_name(name) or next(fields, None)


def extract_token_counts(attributes: JsonObject) -> LogRecord:
    """Return the native count fields in `attributes`, or `{}` if input and output are both 0."""
    counts: dict[str, float] = {}
    for key in filter(_classify_usage_key, attributes):
        # A span may report one count under several keys, so they are not summed.
        field = str(_classify_usage_key(key))
        counts[field] = max(counts.get(field, 0), float(attributes[key] or 0))
    if not counts.get("input_tokens") and not counts.get("output_tokens"):
        return {}
    return build_count_fields(counts)


def extract_billing_fields(
    attributes: JsonObject, parameters: JsonObject, token_counts: LogRecord
) -> LogRecord:
    """Return the tier of a span, and what the response that it holds adds to `token_counts`.

    Args:
        attributes: The span's attributes.
        parameters: The request's parameters.
        token_counts: The counts in the attributes.
    """
    response = decode_if_json(attributes.get("output.value")) or _get_provider_metadata(attributes)
    fields = extract_traced_billing_fields(response, parameters)
    if served_tier := get_first_value(attributes, *_SERVICE_TIER_KEYS):
        fields["service_tier"] = served_tier
    usage = get_usage_object(response) if isinstance(response, dict) else None
    if token_counts and _describes_same_call(usage, token_counts):
        # The provider's object has details that the attributes omit, and follows no emitter's
        # convention.
        cleared_fields: Any = dict.fromkeys(token_counts)
        fields |= cleared_fields | {"emitter": None, "usage": usage}
        fields |= extract_tool_fees(response, usage)
    return fields


def _get_provider_metadata(attributes: JsonObject) -> Any:
    """Return the part of the response that the Vercel AI SDK logs under the provider's name."""
    metadata = coerce_to_object(attributes.get("ai.response.providerMetadata"))
    return next(iter(metadata.values()), None)


def _describes_same_call(usage: Any, token_counts: LogRecord) -> bool:
    """Return whether `usage` is a complete usage object with the output of `token_counts`."""
    if not isinstance(usage, dict) or not get_first_value(usage, *_INPUT_COUNT_KEYS):
        return False
    output_tokens = token_counts["output_tokens"] or 0
    response_tokens = output_tokens - (token_counts["reasoning_tokens"] or 0)
    return get_first_value(usage, *_OUTPUT_COUNT_KEYS) in (output_tokens, response_tokens)
