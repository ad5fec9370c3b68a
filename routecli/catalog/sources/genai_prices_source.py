"""Price histories from genai-prices, with missing rates supplied by litellm's table."""

import re
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, date, datetime, time
from functools import cache, cached_property

import msgspec
lazy from genai_prices import __version__, types
lazy from genai_prices.data import providers
lazy from genai_prices.data_snapshot import find_provider_by_id

from routecli.base.preloading import import_package_lazily
from routecli.base.timestamps import SECONDS_PER_DAY, parse_iso_timestamp
from routecli.catalog.rates import (
    ZERO_RATE,
    RateCard,
    RateTiers,
    ServiceTier,
    get_standard_rate_card,
)
from routecli.catalog.sources.litellm_source import LitellmPriceHistory
from routecli.catalog.units import FEE_UNITS, REASONING, TOKEN_UNITS

# `dataclass` evaluates annotations, which would import genai-prices. An alias is lazy.
type _Entry = types.ModelInfo

# The `when` conditions of the price variants that represent each service tier.
_TIER_CONDITIONS = {
    ServiceTier.BATCH: [{"processing": "batch"}],
    ServiceTier.FLEX: [{"service_tier": "flex"}],
    ServiceTier.PRIORITY: [{"service_tier": "priority"}],
    ServiceTier.FAST: [{"speed": "fast"}, {"service_tier": "fast"}],
    ServiceTier.ULTRAFAST: [{"service_tier": "ultrafast"}],
}
_EARLIEST_PRICE_TIME = datetime(2000, 1, 1, tzinfo=UTC)
_VERSION_SUFFIX = re.compile(
    r"([-@](\d{8}|\d{4}-\d\d-\d\d|\d\d-\d\d|\d\d-\d{4}|\d{4}|00\d|latest|preview|v\d+:\d+))+$"
)


@cache
def load_providers() -> list[types.Provider]:
    """Import and return the data of genai-prices."""
    # The package imports an HTTP client for its price updates, which routecli never starts.
    import_package_lazily("genai_prices")
    return providers


def strip_version_suffix(name: str) -> str:
    """Remove trailing dates and version tags, such as `-20250929` or `-latest`, from `name`."""
    return _VERSION_SUFFIX.sub("", name)


def normalize_provider(name: str) -> str:
    """Return the canonical id of the provider `name`: `gemini` and `vertex_ai` give `google`."""
    provider = _find_provider(name)
    return provider.id if provider else name.strip().lower()


def is_known_provider(name: str) -> bool:
    """Return whether `name` is the id or an alias of a provider in genai-prices."""
    return _find_provider(name) is not None


def list_genai_model_names() -> list[str]:
    """List every model as `provider/model`, or as `model` if that implies its provider."""
    return [
        model.id if _implies_provider(model.id, provider) else f"{provider.id}/{model.id}"
        for provider in load_providers()
        for model in provider.models
    ]


def list_unprefixed_model_names(provider_ids: Collection[str]) -> list[str]:
    """List the models of `provider_ids` whose name implies their provider."""
    return [
        model.id
        for provider in load_providers()
        if provider.id in provider_ids
        for model in provider.models
        if _implies_provider(model.id, provider)
    ]


def find_genai_entry(
    name: str, provider_name: str | None, *, is_known_name: bool
) -> tuple[str, types.ModelInfo] | None:
    """Return the provider id and the genai-prices entry of a model, if it has an input rate.

    Args:
        name: The lower-case model name, without a provider prefix.
        provider_name: The provider, or None to infer it from `name`.
        is_known_name: Whether litellm lists exactly this name. If so, a prefix match is accepted.
    """
    provider = _find_provider(provider_name) if provider_name else _infer_provider(name)
    if not provider:
        return None
    entry = provider.find_model(name, all_providers=load_providers())
    if not entry or "input" not in _extract_rates(entry.get_prices(_EARLIEST_PRICE_TIME)):
        return None
    if not is_known_name and _has_unknown_suffix(name, entry):
        return None
    return provider.id, entry


class GenaiPriceHistory(msgspec.Struct, frozen=True, dict=True):
    """The `PriceHistory` of a genai-prices `entry`. `litellm_prices` supplies missing rates."""

    entry: _Entry
    litellm_prices: LitellmPriceHistory | None

    @property
    def source(self) -> str:
        source = f"genai-prices {__version__}"
        return f"{source}, {self.litellm_prices.source}" if self.litellm_prices else source

    @cached_property
    def change_times_s(self) -> list[float]:
        start_times_s = {
            parse_iso_timestamp(constraint.start_date)
            for constraint in self._constraints
            if isinstance(constraint, types.StartDateConstraint)
        }
        return sorted(start_times_s)

    @cached_property
    def daily_change_offsets_s(self) -> list[float]:
        offsets_s = set()
        for constraint in self._constraints:
            if isinstance(constraint, types.TimeOfDateConstraint):
                offsets_s.add(_to_seconds_after_utc_midnight(constraint.start_time))
                offsets_s.add(_to_seconds_after_utc_midnight(constraint.end_time))
        return sorted(offsets_s)

    def get_rate_card(self, time_s: float, tier: ServiceTier) -> RateCard | None:
        """Return the rates for `tier` at `time_s`, scaling the standard rates if it has none."""
        timestamp = datetime.fromtimestamp(time_s, UTC)
        if tier == ServiceTier.STANDARD:
            return self._build_standard_card(timestamp)
        if tier_card := self._build_tier_card(timestamp, tier):
            return tier_card
        ratios = self._infer_tier_ratios(time_s, tier)
        if ratios is None:
            return None
        return self._build_standard_card(timestamp).scale_rates(ratios)

    @cached_property
    def _constraints(self) -> list[object]:
        """The date and time-of-day constraints of all the entry's prices and variants."""
        conditional_prices = self.entry.prices if isinstance(self.entry.prices, list) else []
        constraints: list[object] = [price.constraint for price in conditional_prices]
        constraints += [variant.constraint for variant in self.entry.price_variants or []]
        return constraints

    def _infer_tier_ratios(self, time_s: float, tier: ServiceTier) -> dict[str, float] | None:
        """Return the ratios of the rates of `tier` to the standard rates, from other data.

        genai-prices often dates a tier from when it was added to the library, so the first rates
        after `time_s` are used. For a tier that it does not list, litellm's rates are used.
        """
        for change_time_s in self.change_times_s:
            if change_time_s <= time_s:
                continue
            timestamp = datetime.fromtimestamp(change_time_s, UTC)
            if tier_card := self._build_tier_card(timestamp, tier):
                return tier_card.compute_rate_ratios(self._build_standard_card(timestamp))
        if self.litellm_prices and (tier_card := self.litellm_prices.get_rate_card(time_s, tier)):
            standard_card = get_standard_rate_card(self.litellm_prices, time_s)
            return tier_card.compute_rate_ratios(standard_card)
        return None

    def _build_standard_card(self, timestamp: datetime) -> RateCard:
        """Build the standard-tier rates at `timestamp`."""
        price = self.entry.get_prices(timestamp)
        card = RateCard(
            {"input": ZERO_RATE, "output": ZERO_RATE, **_extract_rates(price)},
            usd_per_1k=_extract_fees(price),
            usd_per_request=_to_flat_rate(price.requests_kcount) / 1000,
        )
        if not self.litellm_prices:
            return card
        litellm_card = get_standard_rate_card(self.litellm_prices, timestamp.timestamp())
        return _fill_missing_rates(card, litellm_card)

    def _build_tier_card(self, timestamp: datetime, tier: ServiceTier) -> RateCard | None:
        """Build the rates for `tier` from the price variants that are active at `timestamp`."""
        rates: dict[str, RateTiers] = {}
        for variant in self.entry.price_variants or []:
            is_active = variant.constraint is None or variant.constraint.active(timestamp)
            if is_active and variant.when in _TIER_CONDITIONS.get(tier, []):
                rates = _extract_rates(variant.prices) | rates  # The first variant has priority.
        if "input" not in rates:
            return None
        standard_card = self._build_standard_card(timestamp)
        # A rate that only litellm lists changes with the tier as its parent's rate does.
        listed_rates = _extract_rates(self.entry.get_prices(timestamp)) | rates
        tier_card = replace(standard_card, usd_per_mtok=listed_rates)
        scaled_card = standard_card.scale_rates(tier_card.compute_rate_ratios(standard_card))
        return replace(tier_card, usd_per_mtok={**scaled_card.usd_per_mtok, **listed_rates})


def _find_provider(name: str) -> types.Provider | None:
    all_providers = load_providers()  # This must precede the first use of a lazy import.
    return find_provider_by_id(all_providers, name)


def _infer_provider(model_name: str) -> types.Provider | None:
    for provider in load_providers():
        if provider.model_match and provider.model_match.is_match(model_name):
            return provider
    return None


def _implies_provider(model_name: str, provider: types.Provider) -> bool:
    # Most models are listed by a host, which is ruled out without trying every provider.
    if not provider.model_match or not provider.model_match.is_match(model_name):
        return False
    return _infer_provider(model_name) is provider


def _has_unknown_suffix(name: str, entry: types.ModelInfo) -> bool:
    """Return whether `entry` matches only a prefix of `name`, as in `claude-haiku-4-5-typo`."""
    stem = strip_version_suffix(name)
    if stem == entry.id.lower():
        return False
    # If both a shorter and a longer name match, the end of `name` is not part of the match.
    return entry.is_match(stem[:-1]) and entry.is_match(name + "~")


def _extract_rates(price: types.ModelPrice) -> dict[str, RateTiers]:
    """Return the token rates that `price` defines, omitting a flat rate of zero."""
    rates: dict[str, RateTiers] = {}
    listed_rates = vars(price)  # `getattr` is slow for the rates that are not listed.
    for unit in TOKEN_UNITS:
        rate = listed_rates.get(unit.genai_key or "")
        if isinstance(rate, types.TieredPrices):
            long_context_tiers = [(tier.start, float(tier.price)) for tier in rate.tiers]
            rates[unit.name] = ((0, float(rate.base)), *long_context_tiers)
        elif rate:
            rates[unit.name] = ((0, float(rate)),)
    return rates


def _extract_fees(price: types.ModelPrice) -> dict[str, float]:
    """Return the tool fees that `price` defines, in USD per thousand calls."""
    return {
        unit.name: rate
        for unit in FEE_UNITS
        if unit.genai_key and (rate := _to_flat_rate(vars(price).get(unit.genai_key)))
    }


def _fill_missing_rates(card: RateCard, fallback_card: RateCard) -> RateCard:
    """Complete `card` from `fallback_card`, whose token rates are scaled to the same input rate."""
    input_rate_ratio = card.get_base_rate("input") / fallback_card.get_base_rate("input")
    scaled_card = fallback_card.scale_rates(input_rate_ratio)
    # A reasoning rate goes with the output rate of its own library.
    missing_names = scaled_card.usd_per_mtok.keys() - card.usd_per_mtok.keys() - {REASONING.name}
    missing_rates = {name: scaled_card.get_base_rate(name) for name in sorted(missing_names)}
    return replace(
        card.replace_base_rates(missing_rates),
        usd_per_1k={**fallback_card.usd_per_1k, **card.usd_per_1k},
    )


def _to_seconds_after_utc_midnight(time_of_day: time) -> float:
    timestamp = datetime.combine(date(1970, 1, 2), time_of_day, time_of_day.tzinfo or UTC)
    return timestamp.timestamp() % SECONDS_PER_DAY


def _to_flat_rate(rate: object) -> float:
    """Convert a flat `rate` to a float. A missing or tiered one gives 0."""
    return 0.0 if not rate or isinstance(rate, types.TieredPrices) else float(str(rate))
