"""Counts that a tracing library flattened into named numbers, one call at a time."""

import re
from collections.abc import Mapping
from typing import cast

from routecli.catalog.units import COUNT_FIELDS
from routecli.workload.schema import LogRecord

_BASIC_FIELDS = (
    *("input_tokens", "output_tokens", "reasoning_tokens"),
    *("cache_read_tokens", "cache_write_tokens"),
)
_PARTS_BY_CACHE_FIELD = {
    "cache_read_tokens": ("cache_read_audio_tokens", "cache_read_image_tokens"),
    "cache_write_tokens": ("cache_write_1h_tokens", "cache_write_12h_tokens"),
}
_FEE_FIELDS_BY_PATTERN = {
    r"web_?search(es|_requests?|_calls?|_count|_queries)?$|search_queries$": "web_searches",
    r"file_?search(es|_requests?|_calls?|_count)?$": "file_searches",
    r"maps_(searches|grounding_requests)$": "maps_searches",
}
# LangChain's integrations write Gemini's `Modality` enum as a number.
_PATTERNS_BY_MODALITY = {
    "audio": r"audio|modality_4$",
    "image": r"image|modality_[25]$",
    "video": r"video|modality_3$",
}
_FIELD_PREFIXES_BY_PATTERN = {
    r"cache.*(creat|writ)|uncached|seconds|(?<!token_)count$": None,
    r"cache": "cache_read",
    r"output|completion|candidates|response": "output",
    r"input|prompt": "input",
}


def classify_detail_name(name: str) -> str | None:
    """Return the field of the snake_case count `name`, if it is a fee, media or a 12-hour write."""
    for pattern, field in _FEE_FIELDS_BY_PATTERN.items():
        if re.search(pattern, name):
            return field
    if re.search(r"(creat|writ|ephemeral).*12h", name):
        return "cache_write_12h_tokens"
    for modality, modality_pattern in _PATTERNS_BY_MODALITY.items():
        if not re.search(modality_pattern, name):
            continue
        for pattern, prefix in _FIELD_PREFIXES_BY_PATTERN.items():
            if re.search(pattern, name):
                field = f"{prefix}_{modality}_tokens"
                return field if field in COUNT_FIELDS else None
    return None


def build_count_fields(counts: Mapping[str, float], is_disjoint: bool = False) -> LogRecord:
    """Convert `counts`, by native field name and `total_tokens`, to a record's count fields.

    Args:
        counts: The logged counts. `input_tokens` may exclude the cached tokens, and
            `output_tokens` the reasoning tokens.
        is_disjoint: Whether both are known to be excluded. Otherwise that is inferred.

    Returns:
        The counts, with `input_excludes_cache`. The part of the total that no other count explains
        is added to the output, as reasoning.
    """
    fields = dict.fromkeys(_BASIC_FIELDS, 0.0)
    fields |= {field: count for field, count in counts.items() if count}
    total_tokens = fields.pop("total_tokens", 0)
    if len(fields) > len(_BASIC_FIELDS):
        for field, parts in _PARTS_BY_CACHE_FIELD.items():
            fields[field] = max(fields[field], sum(fields.get(part, 0) for part in parts))
    input_tokens = fields["input_tokens"]
    reasoning_tokens = fields["reasoning_tokens"]
    cached_tokens = fields["cache_read_tokens"] + fields["cache_write_tokens"]
    excludes_cache, excludes_reasoning = detect_exclusive_counts(
        input_tokens, fields["output_tokens"], total_tokens, cached_tokens, reasoning_tokens
    )
    excludes_cache |= is_disjoint
    if is_disjoint or excludes_reasoning:
        fields["output_tokens"] += reasoning_tokens
    counted_tokens = input_tokens + cached_tokens * excludes_cache + fields["output_tokens"]
    if (excess_tokens := total_tokens - counted_tokens) > 0:
        if input_tokens or cached_tokens:
            fields["output_tokens"] += excess_tokens
            fields["reasoning_tokens"] += excess_tokens
        else:
            fields["input_tokens"] = excess_tokens
    return cast(LogRecord, fields | {"input_excludes_cache": excludes_cache})


def detect_exclusive_counts(
    input_tokens: float,
    output_tokens: float,
    total_tokens: float | None,
    cached_tokens: float,
    reasoning_tokens: float,
) -> tuple[bool, bool]:
    """Infer the counting convention of a tracing library, which its spans do not state.

    A count is excluded from its parent count if it exceeds the parent, or if it accounts for the
    amount by which `total_tokens` exceeds `input_tokens + output_tokens`.

    Returns:
        Whether `input_tokens` excludes `cached_tokens`, and whether `output_tokens` excludes
        `reasoning_tokens`.
    """
    residual = (total_tokens or 0) - input_tokens - output_tokens
    combined_tokens = cached_tokens + reasoning_tokens
    residual_has_cache = cached_tokens > 0 and residual in (cached_tokens, combined_tokens)
    residual_has_reasoning = (
        residual in (reasoning_tokens, combined_tokens) and residual != cached_tokens
    )
    input_excludes_cache = cached_tokens > input_tokens or residual_has_cache
    output_excludes_reasoning = reasoning_tokens > output_tokens or residual_has_reasoning
    return input_excludes_cache, output_excludes_reasoning
