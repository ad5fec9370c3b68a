"""Identify the text answers of Gemini image models, which would be billed as images."""

import re
from typing import Any

from routecli.catalog.units import OUTPUT_TEXT
from routecli.ingest.raw_batch import RawBatch
from routecli.workload.usage_objects import parse_usage_object

_GEMINI_IMAGE_MODEL = re.compile(r"gemini.*image", re.IGNORECASE)
# An object with one of these keys lists its modalities, and so would list any image.
_MODALITY_KEYS = (
    "promptTokensDetails",
    "candidatesTokensDetails",
    "candidates_tokens_details",
)


def fill_text_output_tokens(batch: RawBatch, usage_objects: list[Any]) -> None:
    """Set `output_text_tokens` in the rows of `batch` whose `usage_objects` list no image."""
    models = list(map(str, batch.get_values("model")))
    image_models = set(filter(_GEMINI_IMAGE_MODEL.search, set(models)))
    if image_models:
        counts = [
            _count_text_tokens(usage) if usage and model in image_models else None
            for model, usage in zip(models, usage_objects, strict=True)
        ]
        batch.fill_nulls(OUTPUT_TEXT.field, counts)


def _count_text_tokens(usage: dict[str, Any]) -> float | None:
    """Return the answer's tokens if `usage` shows that it has no image, or else None."""
    is_snake_case = "prompt_token_count" in usage and usage.get("prompt_tokens_details")
    if not (is_snake_case or any(map(usage.get, _MODALITY_KEYS))):
        return None
    call, _ = parse_usage_object(usage)
    if call.get("output_image_tokens"):
        return None
    return (call.get("output_tokens") or 0) - (call.get("reasoning_tokens") or 0)
