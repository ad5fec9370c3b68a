"""The `models:` block, which adds models to the catalog or overrides built-in ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from pydantic import PositiveInt, Strict, create_model

from routecli.base.call_type import CallType
from routecli.base.config_model import ConfigModel, NonNegative, OneOrMany, Proportion
from routecli.catalog.model import ModelAssumptions
from routecli.catalog.rate_limits import RateLimits
from routecli.catalog.rates import (
    ALTERNATIVE_TIERS,
    ZERO_RATE,
    PriceHistory,
    RateCard,
    ServiceTier,
    get_standard_rate_card,
)
from routecli.catalog.token_counting import TokenizerName
from routecli.catalog.units import UNITS

_ZERO_RATE_CARD = RateCard({"input": ZERO_RATE, "output": ZERO_RATE})


if TYPE_CHECKING:
    _RateSpec = ConfigModel
    _TierName = str
else:
    _RateSpec = create_model(
        "RateSpec",
        __base__=ConfigModel,
        **{unit.rate_field: (NonNegative | None, None) for unit in UNITS},
    )
    _TierName = Literal[tuple(tier.name.lower() for tier in ALTERNATIVE_TIERS)]


class ModelSpec(_RateSpec):
    """One model. An omitted field keeps the value of the `like` model, or of the catalog."""

    like: str | None = None
    provider: str | None = None
    call_type: Annotated[CallType, Strict(False)] | None = None
    tier_multipliers: dict[_TierName, NonNegative] | None = None
    discount: Proportion = 0.0
    cache_min_tokens: NonNegative | None = None
    cache_ttl_s: NonNegative | None = None
    context_window: PositiveInt | None = None
    max_output_tokens: PositiveInt | None = None
    limits: RateLimits | None = None
    strengths: Annotated[tuple[str, ...], OneOrMany] | None = None
    tokenizer: TokenizerName | None = None
    litellm_model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    params: dict[str, Any] | None = None
    assume: ModelAssumptions | None = None

    @property
    def explicit_rates(self) -> dict[str, float]:
        """The rates that this entry sets, by `Unit.name`."""
        rates = {unit.name: getattr(self, unit.rate_field) for unit in UNITS}
        return {name: rate for name, rate in rates.items() if rate is not None}


class ModelsFile(ConfigModel):
    """A `--models` file: model definitions by name."""

    models: dict[str, ModelSpec]


class UserPriceHistory(msgspec.Struct, frozen=True):
    """A `PriceHistory` that applies the rates and discount of `spec` to `base_prices`, if any."""

    spec: ModelSpec
    location: str
    base_prices: PriceHistory | None

    @property
    def source(self) -> str:
        if self.spec.explicit_rates.keys() >= {"input", "output"} or not self.base_prices:
            return self.location
        return f"{self.location}, {self.base_prices.source}"

    @property
    def change_times_s(self) -> Sequence[float]:
        return self.base_prices.change_times_s if self.base_prices else ()

    @property
    def daily_change_offsets_s(self) -> Sequence[float]:
        return self.base_prices.daily_change_offsets_s if self.base_prices else ()

    def get_rate_card(self, time_s: float, tier: ServiceTier) -> RateCard | None:
        """Return the rates for `tier` at `time_s`.

        A tier that is not in `tier_multipliers` keeps the base model's ratio to standard rates.
        """
        base_card = _ZERO_RATE_CARD
        if self.base_prices:
            base_card = get_standard_rate_card(self.base_prices, time_s)
        rates = self.spec.explicit_rates
        undiscounted_card = base_card.replace_base_rates(rates)
        unit = base_card.implied_unit
        if unit and unit.name not in rates and unit.parents[0].name in rates:
            # The entry's only rate for these tokens applies where a call states no modality.
            undiscounted_card = replace(undiscounted_card, implied_unit=None)
        standard_card = undiscounted_card.scale_rates(1 - self.spec.discount)
        if tier == ServiceTier.STANDARD:
            return standard_card
        for tier_name, multiplier in (self.spec.tier_multipliers or {}).items():
            if tier_name == tier.name.lower():
                return standard_card.scale_rates(multiplier)
        if self.base_prices and (base_tier_card := self.base_prices.get_rate_card(time_s, tier)):
            return standard_card.scale_rates(base_tier_card.compute_rate_ratios(base_card))
        return None
