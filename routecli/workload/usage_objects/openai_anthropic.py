"""Token counts under the keys of OpenAI, Anthropic and Bedrock, and of the APIs that copy them."""

import msgspec
import numpy as np

from routecli.base.arrays import Bools, Floats
from routecli.workload.usage_objects.json_columns import (
    Counts,
    JsonObjectColumns,
    replace_nan_with_zero,
)

# Cache counts under Anthropic's and Bedrock's names, which those APIs exclude from the input count.
_ANTHROPIC_CACHE_READ_PATHS = ("cache_read_input_tokens",)
_ANTHROPIC_CACHE_WRITE_PATHS = ("cache_creation_input_tokens", "cache_write_input_tokens")
# Cache counts in OpenAI's convention, in which the input count includes them.
_OPENAI_CACHE_READ_PATHS = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "input_tokens_details.cache_read_input_tokens",
    "input_token_details.cached_tokens",
    "input_token_details.cache_read",
    "input_token_details.flex_cache_read",
    "input_token_details.priority_cache_read",
    "input_token_details.cache_read_tokens",
    "cache_read_tokens",
    "cached_input_tokens",
    "cached_prompt_text_tokens",
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
    "cached_tokens",
)
_OPENAI_CACHE_WRITE_PATHS = (
    "prompt_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_tokens",
    "prompt_tokens_details.cache_creation_input_tokens",
    "input_tokens_details.cache_write_tokens",
    "input_token_details.cache_creation",
    "input_token_details.cache_write_tokens",
    "cache_write_tokens",
)
_CACHE_WRITE_1H_PATHS = (
    "cache_creation.ephemeral_1h_input_tokens",
    "input_token_details.ephemeral_1h_input_tokens",
    "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
)
_REASONING_PATHS = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_tokens_details.thinking_tokens",
    "output_token_details.reasoning",
    "output_token_details.flex_reasoning",
    "output_token_details.priority_reasoning",
    "output_token_details.reasoning_tokens",
    "reasoning_output_tokens",
    "reasoning_tokens",
)
_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")


def _join_paths(parents: tuple[str, ...], *keys: str) -> tuple[str, ...]:
    return tuple(f"{parent}.{key}" for parent in parents for key in keys)


# LangChain's keys have no `_tokens` suffix.
_DETAIL_PATHS_BY_FIELD = {
    "cache_write_12h_tokens": _join_paths(
        _INPUT_DETAILS,
        "cache_write_tokens_details.ttl_12h_tokens",
        "cache_creation_token_details.ephemeral_12h_input_tokens",
    ),
    **{
        f"{direction}_{modality}_tokens": (
            *_join_paths(details, f"{modality}_tokens", modality),
            f"{direction}_{modality}_tokens",
        )
        for direction, details in (("input", _INPUT_DETAILS), ("output", _OUTPUT_DETAILS))
        for modality in ("audio", "image", "video")
    },
    **{
        f"cache_read_{modality}_tokens": (
            *_join_paths(_INPUT_DETAILS, f"cached_tokens_details.{modality}_tokens"),
            f"cached_tokens_details.cached_{modality}_tokens",  # OpenAI's image generation tool.
            f"cache_{modality}_read_tokens",  # Pydantic AI.
        )
        for modality in ("audio", "image")
    },
}


class _ReportedTotals(msgspec.Struct, frozen=True):
    """The top-level counts of OpenAI-style or Anthropic-style objects, as reported.

    Attributes:
        residual_tokens: `total_tokens - input_tokens - output_tokens`, with a missing total as 0.
        has_counts: Whether the object has an input count or an output count.
        is_chat_completion: Whether the object uses the Chat Completions key `prompt_tokens`.
    """

    input_tokens: Floats
    output_tokens: Floats
    residual_tokens: Floats
    has_counts: Bools
    is_chat_completion: Bools


class _CacheCounts(msgspec.Struct, frozen=True):
    """Prompt cache counts.

    Attributes:
        read_tokens: The cache reads, under any key.
        write_tokens: The cache writes, under any key.
        write_1h_tokens: The part of `write_tokens` with a one-hour TTL.
        anthropic_read_tokens: The cache reads under Anthropic's key.
        anthropic_write_tokens: The cache writes under Anthropic's or Bedrock's key.
    """

    read_tokens: Floats
    write_tokens: Floats
    write_1h_tokens: Floats
    anthropic_read_tokens: Floats
    anthropic_write_tokens: Floats


def parse_openai_or_anthropic_counts(usage: JsonObjectColumns) -> tuple[Counts, Bools]:
    """Parse the objects in `usage` that use OpenAI's or Anthropic's keys, or a mix of both.

    Returns:
        The native counts, and a mask of the objects that have an input or an output count.
    """
    totals = _read_reported_totals(usage)
    cache = _read_cache_counts(usage)
    reported_reasoning = usage.get_counts(*_REASONING_PATHS)

    cached_tokens = cache.read_tokens + cache.write_tokens
    # Some servers count the cached tokens in the total, but not in the input count.
    total_adds_cache = (totals.residual_tokens == cached_tokens) | (
        totals.residual_tokens == cached_tokens + reported_reasoning
    )
    added_input_tokens = np.where(
        total_adds_cache, cached_tokens, _infer_excluded_cache_tokens(usage, totals, cache)
    )
    excluded_reasoning = _infer_excluded_reasoning_tokens(
        totals, reported_reasoning, added_input_tokens
    )

    output_tokens = totals.output_tokens + excluded_reasoning
    reasoning_tokens = np.where(reported_reasoning != 0, reported_reasoning, excluded_reasoning)
    counts = {
        "input_tokens": totals.input_tokens + added_input_tokens,
        "output_tokens": output_tokens,
        "reasoning_tokens": np.minimum(reasoning_tokens, output_tokens),
        "cache_read_tokens": cache.read_tokens,
        "cache_write_tokens": cache.write_tokens,
        "cache_write_1h_tokens": cache.write_1h_tokens,
        **usage.get_nonzero_counts(_DETAIL_PATHS_BY_FIELD),
    }
    return counts, totals.has_counts


def _read_reported_totals(usage: JsonObjectColumns) -> _ReportedTotals:
    """Read the input, output and total counts of `usage`."""
    nullable_input = usage.get_numbers("prompt_tokens", "input_tokens")
    nullable_output = usage.get_numbers("completion_tokens", "output_tokens")
    input_tokens = replace_nan_with_zero(nullable_input)
    output_tokens = replace_nan_with_zero(nullable_output)
    # LiteLLM's total includes Gemini's search results, which are not billed and not in the input.
    search_result_tokens = usage.get_counts("prompt_tokens_details.tool_use_tokens")
    residual_tokens = usage.get_counts("total_tokens") - input_tokens - output_tokens
    residual_tokens -= search_result_tokens * (residual_tokens >= search_result_tokens)
    derived_input_tokens = np.maximum(residual_tokens, 0) * np.isnan(nullable_input)
    return _ReportedTotals(
        input_tokens=input_tokens + derived_input_tokens,
        output_tokens=output_tokens,
        residual_tokens=residual_tokens - derived_input_tokens,
        has_counts=~np.isnan(nullable_input) | ~np.isnan(nullable_output),
        is_chat_completion=usage.has_number("prompt_tokens"),
    )


def _read_cache_counts(usage: JsonObjectColumns) -> _CacheCounts:
    """Read the cache counts of `usage`. Anthropic's keys take precedence over the others."""
    anthropic_reads = usage.get_counts(*_ANTHROPIC_CACHE_READ_PATHS)
    anthropic_writes = usage.get_counts(*_ANTHROPIC_CACHE_WRITE_PATHS)
    openai_reads = usage.get_counts(*_OPENAI_CACHE_READ_PATHS)
    openai_writes = usage.get_counts(*_OPENAI_CACHE_WRITE_PATHS)
    reported_writes = np.where(anthropic_writes != 0, anthropic_writes, openai_writes)
    writes_1h = _read_cache_write_1h_tokens(usage)
    # When LangChain reports writes by TTL, it reports their total as 0.
    writes_5m = usage.get_counts("input_token_details.ephemeral_5m_input_tokens")
    return _CacheCounts(
        read_tokens=np.where(anthropic_reads != 0, anthropic_reads, openai_reads),
        write_tokens=np.maximum(reported_writes, writes_5m + writes_1h),
        write_1h_tokens=writes_1h,
        anthropic_read_tokens=anthropic_reads,
        anthropic_write_tokens=anthropic_writes,
    )


def _read_cache_write_1h_tokens(usage: JsonObjectColumns) -> Floats:
    """Read the cache writes with a one-hour TTL, including those in Bedrock's `cacheDetails`."""
    bedrock_writes = usage.sum_entries("cache_details", "ttl", "input_tokens")
    return np.maximum(usage.get_counts(*_CACHE_WRITE_1H_PATHS), bedrock_writes.get("1h", 0))


def _infer_excluded_cache_tokens(
    usage: JsonObjectColumns, totals: _ReportedTotals, cache: _CacheCounts
) -> Floats:
    """Return the tokens under Anthropic's cache keys that the reported input count excludes.

    Anthropic and Bedrock exclude all of them. Gateways and Codex use the same keys for subsets of
    the input count, which is possible only if they do not exceed it.
    """
    anthropic_tokens = cache.anthropic_read_tokens + cache.anthropic_write_tokens
    is_codex = usage.has_number("cached_input_tokens")
    is_inclusive_style = totals.is_chat_completion | (totals.residual_tokens == 0) | is_codex
    includes_all = is_inclusive_style & (anthropic_tokens <= totals.input_tokens)
    # Older LiteLLM versions include the cache reads in the input count, but not the writes. Some
    # of them report 0 under OpenAI's key.
    has_openai_key = usage.has_number(*_OPENAI_CACHE_READ_PATHS)
    includes_reads = has_openai_key & (cache.read_tokens <= totals.input_tokens)
    excluded_tokens = np.where(includes_reads, cache.anthropic_write_tokens, anthropic_tokens)
    return np.where(includes_all, 0, excluded_tokens)


def _infer_excluded_reasoning_tokens(
    totals: _ReportedTotals, reported_reasoning: Floats, excluded_cache: Floats
) -> Floats:
    """Return the reasoning tokens that the reported output count excludes.

    Gemini and xAI, and some libraries that wrap them, count reasoning only in `total_tokens`. The
    part of the residual that `excluded_cache` does not explain is attributed to reasoning.
    """
    residual = np.maximum(totals.residual_tokens, 0)
    # A residual below `excluded_cache` is from a total that also excludes the cached tokens.
    may_be_reasoning = totals.is_chat_completion | (residual == reported_reasoning)
    return np.where(
        residual >= excluded_cache, residual - excluded_cache, residual * may_be_reasoning
    )
