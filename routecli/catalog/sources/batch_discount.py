"""Provider-wide batch discounts, for models that list no batch rate."""

from collections.abc import Mapping
from dataclasses import dataclass

from routecli.catalog.rates import (
    DerivedPriceHistory,
    PriceHistory,
    RateCard,
    ServiceTier,
    get_standard_rate_card,
)

_HALF_PRICE = {"input": 0.5, "output": 0.5}
# Some providers do not combine the batch discount with the cache-read discount.
_HALF_PRICE_EXCEPT_CACHE_READS = {**_HALF_PRICE, "cache_read": 1.0}
_FACTORS_BY_KEY_PREFIX = {
    "anthropic/": _HALF_PRICE,
    "openai/": _HALF_PRICE,
    "google/gemini": _HALF_PRICE_EXCEPT_CACHE_READS,
    "groq/": _HALF_PRICE_EXCEPT_CACHE_READS,
}


@dataclass(frozen=True)
class _BatchDiscountPriceHistory(DerivedPriceHistory):
    """A `PriceHistory` whose batch rates default to the standard rates times `factors`."""

    factors: Mapping[str, float]

    def get_rate_card(self, time_s: float, tier: ServiceTier) -> RateCard | None:
        card = self.base_prices.get_rate_card(time_s, tier)
        if card is None and tier == ServiceTier.BATCH:
            return get_standard_rate_card(self.base_prices, time_s).scale_rates(self.factors)
        return card


def apply_batch_discount(prices: PriceHistory, model_key: str) -> PriceHistory:
    """Add default batch rates to `prices`, if the provider in `model_key` has a batch discount."""
    for prefix, factors in _FACTORS_BY_KEY_PREFIX.items():
        if model_key.startswith(prefix):
            return _BatchDiscountPriceHistory(prices, factors)
    return prices
