"""A resolved model: its prices, limits, tokenizer and endpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from routecli.base.call_type import CallType
from routecli.base.config_model import ConfigModel, NonNegative, Positive, Proportion
from routecli.base.timestamps import parse_iso_timestamp
from routecli.catalog.call_options import NO_OPTIONS, CallOptions
from routecli.catalog.model_facts import DEFAULT_CACHE_TTL_S
from routecli.catalog.rate_limits import RateLimits
from routecli.catalog.rates import PriceHistory, RateCard, Region, get_standard_rate_card
from routecli.catalog.token_counting import TokenizerName
from routecli.catalog.units import CACHE_LIFETIME_UNITS, CACHE_WRITE, Unit

# Neither price library dates its data. This is a date on which their minimum supported versions
# were current. A call with no timestamp is priced at it, so results do not depend on the clock.
PRICE_DATA_DATE = "2027-01-04"
PRICE_DATA_TIME_S = parse_iso_timestamp(PRICE_DATA_DATE + "T12:00")


class ModelAssumptions(ConfigModel):
    """User-supplied values for a model, used where there are no measurements."""

    quality: Proportion | None = None
    latency_ms: NonNegative | None = None
    input_token_ratio: Positive | None = None
    output_token_ratio: Positive | None = None


@dataclass(frozen=True, eq=False)
class ModelInfo:
    """A model as resolved by `ModelCatalog`. docs/prices.md describes the configurable fields.

    Attributes:
        name: The name as written in the policy or the log.
        key: The canonical identifier, which all the aliases of a model share.
        prices: The price history, or None for an unknown model.
        region_multipliers: The premium on token rates for restricting inference to each region.
        token_scale: The provider's token count divided by that of `tokenizer`.
    """

    name: str
    key: str
    provider: str
    prices: PriceHistory | None = None
    call_type: CallType = CallType.CHAT
    context_window: int | None = None
    max_output_tokens: int | None = None
    limits: RateLimits | None = None
    cache_min_tokens: float = 0
    cache_ttl_s: float = DEFAULT_CACHE_TTL_S
    region_multipliers: Mapping[Region, float] = field(default_factory=dict)
    deprecation_date: str | None = None
    strengths: tuple[str, ...] = ()
    tokenizer: TokenizerName | None = None
    token_scale: float = 1.0
    assume: ModelAssumptions = field(default_factory=ModelAssumptions)
    litellm_model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    options: CallOptions = NO_OPTIONS  # Set by the route that calls the model.

    def get_rate_card(self, time_s: float = PRICE_DATA_TIME_S) -> RateCard | None:
        """Return the standard-tier rates at `time_s`, or None if the model has no prices."""
        return get_standard_rate_card(self.prices, time_s) if self.prices else None

    def list_cache_lifetimes(self) -> dict[float, Unit]:
        """Map each cache lifetime that the model offers, in seconds, to the unit of its writes.

        The default lifetime comes first. A model with no prompt cache offers none.
        """
        card = self.get_rate_card()
        if card is None or not self.has_prompt_cache:
            return {}
        units_by_ttl_s = {self.cache_ttl_s: CACHE_WRITE}
        for unit in CACHE_LIFETIME_UNITS:
            if unit.cache_ttl_s and unit.name in card.usd_per_mtok:
                units_by_ttl_s.setdefault(unit.cache_ttl_s, unit)
        return units_by_ttl_s

    @property
    def has_prompt_cache(self) -> bool:
        """Whether the model has a rate for cache reads."""
        card = self.get_rate_card()
        return card is not None and "cache_read" in card.usd_per_mtok

    @property
    def charges_for_cache_writes(self) -> bool:
        """Whether a cache write costs more than uncached input.

        Such providers cache on request and report their writes. The others cache automatically.
        """
        card = self.get_rate_card()
        return card is not None and card.get_base_rate("cache_write") > card.get_base_rate("input")
