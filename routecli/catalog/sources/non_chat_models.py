"""The call types of models, and the rates that apply to their images and audio."""

import re
from dataclasses import dataclass, replace
from typing import Any

from routecli.base.call_type import CallType, parse_call_type
from routecli.catalog.rates import (
    DerivedPriceHistory,
    PriceHistory,
    RateCard,
    ServiceTier,
    get_standard_rate_card,
)
from routecli.catalog.sources.litellm_source import find_litellm_row
from routecli.catalog.units import INPUT, INPUT_AUDIO, OUTPUT_AUDIO, OUTPUT_IMAGE, Unit

# For the models that litellm's table lacks. A word such as `audio` or `image` is not enough,
# because chat models that accept such input have it in their names.
_MODEL_NAME_PATTERNS = frozendict(
    {
        CallType.RERANK: r"\brerank",
        CallType.EMBEDDING: r"\bembed(dings?)?\b",
        CallType.MODERATION: r"\bmoderation\b",
        CallType.IMAGE: r"\b(dall-e|gpt-image|imagen|stable-diffusion)\b",
        CallType.AUDIO: r"\b(whisper|tts|transcribe)\b",
    }
)
_PER_PROMPT_FEE_MODELS = re.compile(r"gemini-(live-)?[12]\.")  # Later models bill each query.
# By litellm `mode`: the unit of the tokens of a call that states no modality.
_IMPLIED_UNITS = frozendict(
    image_generation=OUTPUT_IMAGE, audio_speech=OUTPUT_AUDIO, audio_transcription=INPUT_AUDIO
)


def find_model_row(name: str) -> dict[str, Any]:
    """Return litellm's row for `name`, with or without its provider prefix, or an empty one."""
    name = name.strip().lower()
    return find_litellm_row(name) or find_litellm_row(name.partition("/")[2]) or {}


def infer_call_type(name: str, litellm_row: dict[str, Any]) -> CallType:
    """Return the call type of the model `name`: the `mode` of `litellm_row`, or else by name."""
    if call_type := parse_call_type(litellm_row.get("mode")):
        return call_type
    for call_type, pattern in _MODEL_NAME_PATTERNS.items():
        if re.search(pattern, name.replace("_", "-"), re.IGNORECASE):
            return call_type
    return CallType.CHAT


def apply_media_rates(
    prices: PriceHistory, litellm_row: dict[str, Any], model_key: str
) -> PriceHistory:
    """Add to `prices` how the model `model_key` bills images, audio and searches."""
    return _MediaPriceHistory(prices, litellm_row, model_key)


@dataclass(frozen=True)
class _MediaPriceHistory(DerivedPriceHistory):
    """`base_prices`, completed from `litellm_row`."""

    litellm_row: dict[str, Any]
    model_key: str

    def get_rate_card(self, time_s: float, tier: ServiceTier) -> RateCard | None:
        card = self.base_prices.get_rate_card(time_s, tier)
        if card is None:
            return None
        row = self.litellm_row
        if unit := _IMPLIED_UNITS.get(row.get("mode", "")):
            card = self._set_implied_unit(card, unit, time_s)
        if "gemini" not in self.model_key:
            return card
        if usd_per_image_token := row.get(OUTPUT_IMAGE.litellm_key or ""):
            # These models also answer in text. The smallest image is over half the default size.
            tokens_per_image = row.get("output_cost_per_image", 0) / usd_per_image_token
            card = replace(card, min_implied_tokens=tokens_per_image / 2)
        if INPUT_AUDIO.name not in card.usd_per_mtok:
            # Google lists an audio rate only where it differs from the rate for text.
            card = card.replace_base_rates({INPUT_AUDIO.name: card.get_base_rate(INPUT.name)})
        is_per_prompt = bool(_PER_PROMPT_FEE_MODELS.search(self.model_key))
        return replace(card, has_per_prompt_fees=is_per_prompt)

    def _set_implied_unit(self, card: RateCard, unit: Unit, time_s: float) -> RateCard:
        """Set `unit` as the implied unit of `card`, and supply its rate if `card` lacks one."""
        if unit.name not in card.usd_per_mtok:
            rate = card.get_base_rate(unit.parents[0].name)
            if usd_per_token := self.litellm_row.get(unit.litellm_key or ""):
                standard_card = get_standard_rate_card(self.base_prices, time_s)
                tier_ratio = card.compute_rate_ratios(standard_card).get(INPUT.name, 1.0)
                rate = usd_per_token * 1e6 * tier_ratio
            card = card.replace_base_rates({unit.name: rate})
        return replace(card, implied_unit=unit)
