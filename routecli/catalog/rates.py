"""Service tiers, regions, rate cards, and the interface of a price history."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Protocol, Self

from routecli.catalog.units import UNITS_BY_NAME, DefaultRate, Unit

# Pairs of (input-token threshold, USD per million tokens), in ascending order from threshold 0.
# A rate applies to a request whose input exceeds its threshold.
type RateTiers = tuple[tuple[int, float], ...]

ZERO_RATE: RateTiers = ((0, 0.0),)
_UNKNOWN_RATE: RateTiers = ((0, math.nan),)
_CLOUD_REGION = re.compile(r"regional|[a-z]+-[a-z-]+\d+")


class ServiceTier(IntEnum):
    """The processing tier of a call, which determines its rates."""

    STANDARD = 0
    BATCH = 1
    FLEX = 2
    PRIORITY = 3
    FAST = 4
    FREE = 5  # A model's free variant.
    CACHED = 6  # Served from a gateway's response cache, so no provider billed it.
    ULTRAFAST = 7
    BALANCED = 8
    RESERVED = 9  # Prepaid capacity, whose price is set by a contract.


UNBILLED_TIERS = (ServiceTier.FREE, ServiceTier.CACHED)
# The tiers whose rates differ from the standard ones.
ALTERNATIVE_TIERS = tuple(tier for tier in ServiceTier if tier and tier not in UNBILLED_TIERS)
# Each tier's own name, and the providers' names for it.
_SERVICE_TIERS_BY_NAME = frozendict(
    {tier.name.lower(): tier for tier in ServiceTier},
    default=ServiceTier.STANDARD,
    auto=ServiceTier.STANDARD,
    on_demand=ServiceTier.STANDARD,
    unspecified=ServiceTier.STANDARD,
    standard_only=ServiceTier.STANDARD,
    traffic_type_unspecified=ServiceTier.STANDARD,
    service_tier_unspecified=ServiceTier.STANDARD,
    scale=ServiceTier.RESERVED,
    provisioned_throughput=ServiceTier.RESERVED,
    performance=ServiceTier.PRIORITY,
    on_demand_priority=ServiceTier.PRIORITY,
    priority_on_demand=ServiceTier.PRIORITY,
    on_demand_flex=ServiceTier.FLEX,
    flex_discount=ServiceTier.FLEX,
)


class Region(IntEnum):
    """Where inference was restricted to, which some models charge a premium for."""

    GLOBAL = 0
    US = 1
    EU = 2
    REGIONAL = 3  # One location of a cloud, such as `us-east5`.
    FEDRAMP = 4


def parse_service_tier(name: str) -> ServiceTier:
    """Convert a provider's `name` for a tier, or raise `ValueError` if it is unknown."""
    tier = _SERVICE_TIERS_BY_NAME.get(name.lower().replace("-", "_"))
    if tier is None:
        names = ", ".join(tier.name.lower() for tier in (ServiceTier.STANDARD, *ALTERNATIVE_TIERS))
        raise ValueError(f"is not one of {names}")
    return tier


def parse_region(name: str) -> Region:
    """Convert the `inference_geo` value `name`. One such as `not_available` gives `GLOBAL`."""
    if _CLOUD_REGION.fullmatch(name.lower()):
        return Region.REGIONAL
    return Region.__members__.get(name.upper(), Region.GLOBAL)


@dataclass(frozen=True)
class RateCard:
    """The prices of one model at one time, on one service tier.

    Attributes:
        usd_per_mtok: The rates that are listed for token units, by `Unit.name`.
        usd_per_1k: The rates that are listed for tool fees, by `Unit.name`.
        usd_per_request: A fee for each call.
        implied_unit: For an image or audio model, the unit of a call that states no modality.
        min_implied_tokens: The count below which such a call is text.
        has_per_prompt_fees: Whether a call pays a tool's fee once, however many queries it makes.
    """

    usd_per_mtok: Mapping[str, RateTiers]
    usd_per_1k: Mapping[str, float] = field(default_factory=dict)
    usd_per_request: float = 0.0
    implied_unit: Unit | None = None
    min_implied_tokens: float = 0
    has_per_prompt_fees: bool = False

    def get_rate_tiers(self, unit_name: str) -> RateTiers:
        """Return the rates for `unit_name`, or else its default rates, which are NaN if unknown."""
        unit = UNITS_BY_NAME[unit_name]
        if unit.is_fee:
            return ((0, self.usd_per_1k.get(unit_name, math.nan)),)
        if unit_name in self.usd_per_mtok:
            return self.usd_per_mtok[unit_name]
        listed_parents = [parent for parent in unit.parents if parent.name in self.usd_per_mtok]
        if unit.default_rate is DefaultRate.UNKNOWN or (
            unit.default_rate is DefaultRate.PARENT_IF_UNLISTED and listed_parents
        ):
            return _UNKNOWN_RATE
        parent = listed_parents[0] if listed_parents else unit.parents[-1]
        return self.get_rate_tiers(parent.name)

    def get_base_rate(self, unit_name: str) -> float:
        """Return the rate for `unit_name` below any long-context threshold, or NaN."""
        _, base_rate = self.get_rate_tiers(unit_name)[0]
        return base_rate

    def scale_rates(self, factors: Mapping[str, float] | float) -> Self:
        """Return a copy with the token rates multiplied by `factors`: one per unit, or a scalar.

        A unit that is not in `factors` takes the factor of its first parent.
        """

        def get_factor(unit: Unit) -> float:
            if not isinstance(factors, Mapping):
                return factors
            if unit.name in factors:
                return factors[unit.name]
            return get_factor(unit.parents[0]) if unit.parents else 1.0

        scaled_rates = {}
        for name, tiers in self.usd_per_mtok.items():
            factor = get_factor(UNITS_BY_NAME[name])
            scaled_rates[name] = tuple((threshold, rate * factor) for threshold, rate in tiers)
        return replace(self, usd_per_mtok=scaled_rates)

    def replace_base_rates(self, rates: Mapping[str, float]) -> Self:
        """Return a copy with the base `rates`, and long-context rates scaled in proportion."""
        token_rates = dict(self.usd_per_mtok)
        fee_rates = dict(self.usd_per_1k)
        for name, new_base_rate in rates.items():
            unit = UNITS_BY_NAME[name]
            if unit.is_fee:
                fee_rates[name] = new_base_rate
                continue
            while unit.name not in self.usd_per_mtok:
                unit = unit.parents[0]
            (_, old_base_rate), *long_context_tiers = self.usd_per_mtok[unit.name]
            tiers = [(0, new_base_rate)]
            if old_base_rate:
                for threshold, old_rate in long_context_tiers:
                    tiers.append((threshold, new_base_rate * old_rate / old_base_rate))
            token_rates[name] = tuple(tiers)
        return replace(self, usd_per_mtok=token_rates, usd_per_1k=fee_rates)

    def compute_rate_ratios(self, other: RateCard) -> dict[str, float]:
        """Divide each listed token rate by that of `other`, where that is known and not zero."""
        return {
            name: self.get_base_rate(name) / other.get_base_rate(name)
            for name in self.usd_per_mtok
            if other.get_base_rate(name) > 0
        }


class PriceHistory(Protocol):
    """The rate cards of one model over time."""

    @property
    def source(self) -> str:
        """The libraries and versions, or the `file:line`, that the prices come from."""

    @property
    def change_times_s(self) -> Sequence[float]:
        """The Unix times at which the rates change, in ascending order."""

    @property
    def daily_change_offsets_s(self) -> Sequence[float]:
        """The seconds after UTC midnight at which the rates change daily, in ascending order."""

    def get_rate_card(self, time_s: float, tier: ServiceTier) -> RateCard | None:
        """Return the rates at `time_s`, or None if there are none for `tier`."""


@dataclass(frozen=True)
class DerivedPriceHistory:
    """The base of the price histories that adjust the rate cards of `base_prices`."""

    base_prices: PriceHistory

    @property
    def source(self) -> str:
        return self.base_prices.source

    @property
    def change_times_s(self) -> Sequence[float]:
        return self.base_prices.change_times_s

    @property
    def daily_change_offsets_s(self) -> Sequence[float]:
        return self.base_prices.daily_change_offsets_s


def get_standard_rate_card(prices: PriceHistory, time_s: float) -> RateCard:
    """Return the standard-tier rates of `prices` at `time_s`."""
    card = prices.get_rate_card(time_s, ServiceTier.STANDARD)
    assert card is not None, "every price history has a standard tier"
    return card
