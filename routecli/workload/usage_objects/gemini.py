"""Token counts in Gemini's `usageMetadata`."""

import numpy as np

from routecli.base.arrays import Floats
from routecli.workload.usage_objects.json_columns import Counts, JsonObjectColumns

# The pages of a document are billed as images.
_MODALITIES_BY_LABEL = {"audio": "audio", "image": "image", "document": "image", "video": "video"}
# The embeddings API and the Live API have their own names for these lists.
_INPUT_DETAILS = ("prompt_tokens_details", "prompt_token_details", "tool_use_prompt_tokens_details")
_OUTPUT_DETAILS = ("candidates_tokens_details", "response_tokens_details")


def parse_gemini_counts(usage: JsonObjectColumns) -> Counts:
    """Parse the objects in `usage`, which count tool results and reasoning separately."""
    input_tokens = usage.get_counts("prompt_token_count")
    input_tokens += usage.get_counts("tool_use_prompt_token_count")
    response_tokens = usage.get_counts("candidates_token_count", "response_token_count")
    reasoning_tokens = usage.get_counts("thoughts_token_count")
    residual_tokens = usage.get_counts("total_token_count") - input_tokens - response_tokens
    # Some preview models include reasoning in `candidatesTokenCount`, and older SDKs drop
    # `thoughtsTokenCount`. The total shows both cases.
    includes_reasoning = (residual_tokens == 0) & (reasoning_tokens <= response_tokens)
    reasoning_tokens = np.maximum(reasoning_tokens, residual_tokens)
    return {
        "input_tokens": input_tokens,
        "output_tokens": response_tokens + reasoning_tokens * ~includes_reasoning,
        "reasoning_tokens": reasoning_tokens,
        "cache_read_tokens": usage.get_counts("cached_content_token_count"),
        **_parse_media_counts(usage),
    }


def _parse_media_counts(usage: JsonObjectColumns) -> Counts:
    """Return the audio, image and video counts that any object in `usage` has."""
    counts = _sum_modalities(usage, "input", _INPUT_DETAILS)
    counts |= _sum_modalities(usage, "output", _OUTPUT_DETAILS)
    counts |= _sum_modalities(usage, "cache_read", ("cache_tokens_details",))
    # Cached video has no rate of its own, so it is counted only in `cache_read_tokens`.
    cached_video: Floats | int = counts.pop("cache_read_video_tokens", 0)
    if "input_video_tokens" in counts:
        counts["input_video_tokens"] = np.maximum(counts["input_video_tokens"] - cached_video, 0)
    return counts


def _sum_modalities(usage: JsonObjectColumns, prefix: str, paths: tuple[str, ...]) -> Counts:
    """Sum the lists at `paths` by modality, into fields whose names start with `prefix`."""
    counts: Counts = {}
    for path in paths:
        for label, tokens in usage.sum_entries(path, "modality", "token_count").items():
            # The Python SDK's enum is logged as `MediaModality.AUDIO`.
            if modality := _MODALITIES_BY_LABEL.get(label.rpartition(".")[2]):
                field = f"{prefix}_{modality}_tokens"
                counts[field] = counts.get(field, 0) + tokens
    return counts
