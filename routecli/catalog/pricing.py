"""Vectorized conversion of usage to cost in USD."""

from collections.abc import Iterator

import numpy as np

from routecli.base.arrays import Floats, Ints, has_any, iter_groups, make_constant_column
from routecli.base.call_type import CallType
from routecli.base.timestamps import SECONDS_PER_DAY
from routecli.catalog.billable_usage import BillableUsage
from routecli.catalog.model import ModelInfo
from routecli.catalog.rates import UNBILLED_TIERS, PriceHistory, RateCard, Region, ServiceTier
from routecli.catalog.units import FEE_UNITS, CostCategory, Unit


def compute_cost_parts_usd(model: ModelInfo, usage: BillableUsage) -> dict[CostCategory, Floats]:
    """Price `usage` on `model`, at the rates for each call's time, service tier and region.

    Returns:
        The cost of each call in each category that occurs. It is NaN where a rate or a count that
        the call needs is unknown.
    """
    if model.call_type == CallType.MODERATION and _is_free(model):
        return {}  # A moderation response has no token counts.
    parts_usd: dict[CostCategory, Floats] = {}
    for rows, _, card in _iter_rate_cards(model.prices, usage):
        is_whole_batch = len(rows) == len(usage)
        if card is None:
            card_parts_usd: dict[CostCategory, Floats] = {"other": np.full(len(rows), np.nan)}
        else:
            card_usage = usage if is_whole_batch else usage.take(rows)
            card_parts_usd = _apply_rate_card(card, card_usage, model)
        if is_whole_batch:
            return card_parts_usd
        for category, cost_usd in card_parts_usd.items():
            if category not in parts_usd:
                parts_usd[category] = np.zeros(len(usage))
            parts_usd[category][rows] = cost_usd
    return parts_usd


def sum_cost_parts(parts_usd: dict[CostCategory, Floats], call_count: int) -> Floats:
    """Return the total of `parts_usd` for each of `call_count` calls."""
    cost_usd = np.zeros(call_count)
    for part_usd in parts_usd.values():
        cost_usd += part_usd
    return cost_usd


def compute_model_cost_usd(model: ModelInfo, usage: BillableUsage) -> Floats:
    """Price each call of `usage` on `model`. The cost is NaN if a rate or a count is unknown."""
    return sum_cost_parts(compute_cost_parts_usd(model, usage), len(usage))


def estimate_cost_usd(
    model: ModelInfo, input_tokens: Floats, output_tokens: Floats | float, time_s: Floats
) -> Floats:
    """Estimate the cost of calls to `model` before they are made, with no caching."""
    output_column = make_constant_column(output_tokens, len(input_tokens))
    tier = model.options.service_tier or ServiceTier.STANDARD
    usage = BillableUsage.create(
        time_s,
        input_tokens=input_tokens,
        output_tokens=output_column,
        tier=make_constant_column(tier, len(input_tokens), np.int8),
    )
    return compute_model_cost_usd(model, usage)


def count_missing_rates(model: ModelInfo, usage: BillableUsage) -> dict[ServiceTier | Unit, int]:
    """Count the calls in `usage` that use each tier or unit that `model` has no rate for."""
    call_counts: dict[ServiceTier | Unit, int] = {}
    for rows, tier, card in _iter_rate_cards(model.prices, usage):
        if card is None:
            call_counts[tier] = call_counts.get(tier, 0) + len(rows)
            continue
        card_usage = usage.take(rows)
        counts_by_unit = card_usage.split_tokens(card) | _count_fees(card, card_usage)
        for unit, counts in counts_by_unit.items():
            if np.isnan(card.get_base_rate(unit.name)) and (count := np.count_nonzero(counts > 0)):
                call_counts[unit] = call_counts.get(unit, 0) + int(count)
    return call_counts


def _is_free(model: ModelInfo) -> bool:
    card = model.get_rate_card()
    return card is not None and not (card.get_base_rate("input") or card.usd_per_request)


def _iter_rate_cards(
    prices: PriceHistory | None, usage: BillableUsage
) -> Iterator[tuple[Ints, ServiceTier, RateCard | None]]:
    """Yield the rows of `usage` that share a billed tier and a rate card, which may be unknown."""
    codes = _compute_rate_card_codes(prices, usage) if prices else usage.tier
    for _, rows in iter_groups(codes):
        tier = ServiceTier(int(usage.tier[rows[0]]))
        if tier not in UNBILLED_TIERS:
            time_s = float(usage.time_s[rows[0]])
            yield rows, tier, prices.get_rate_card(time_s, tier) if prices else None


def _compute_rate_card_codes(prices: PriceHistory, usage: BillableUsage) -> Ints:
    """Encode each call's price period and service tier. Calls with one code share a rate card."""
    daily_offsets_s = prices.daily_change_offsets_s
    if not prices.change_times_s and not daily_offsets_s:
        return usage.tier
    if not daily_offsets_s and len(usage) > 1:
        time_range_s = [usage.time_s.min(), usage.time_s.max()]
        first_period, last_period = np.searchsorted(prices.change_times_s, time_range_s, "right")
        if first_period == last_period and not np.isnan(time_range_s[0]):
            return usage.tier
    periods = np.searchsorted(prices.change_times_s, usage.time_s, side="right")
    if daily_offsets_s:
        time_of_day_s = usage.time_s % SECONDS_PER_DAY
        daily_periods = np.searchsorted(daily_offsets_s, time_of_day_s, side="right")
        periods = periods * (len(daily_offsets_s) + 1) + daily_periods
    codes: Ints = periods * len(ServiceTier) + usage.tier
    return codes


def _count_fees(card: RateCard, usage: BillableUsage) -> dict[Unit, Floats]:
    """Return the billed count of each tool fee that `usage` incurs on `card`."""
    counts_by_unit = {}
    for unit in FEE_UNITS:
        if has_any(counts := usage.get_counts(unit)):
            if card.has_per_prompt_fees:
                counts = np.where(usage.is_total, counts, np.minimum(counts, 1))
            counts_by_unit[unit] = counts
    return counts_by_unit


def _apply_rate_card(
    card: RateCard, usage: BillableUsage, model: ModelInfo
) -> dict[CostCategory, Floats]:
    """Return the cost of each call in `usage` at the rates of `card`, by category."""
    request_tokens = usage.get_request_tokens()
    region_factors: Floats | float = 1.0
    if has_any(usage.region):
        factors = [model.region_multipliers.get(region, 1.0) for region in Region]
        region_factors = np.take(factors, usage.region)

    parts_usd: dict[CostCategory, Floats] = {}
    for unit, counts in (usage.split_tokens(card) | _count_fees(card, usage)).items():
        (_, base_rate), *long_context_tiers = card.get_rate_tiers(unit.name)
        rates: Floats | float = base_rate
        for threshold_tokens, rate in long_context_tiers:
            exceeds_threshold = request_tokens > threshold_tokens
            if exceeds_threshold.any():  # The higher rate applies to the whole request.
                rates = np.where(exceeds_threshold, rate, rates)
        if np.isnan(base_rate):
            rates = np.where(counts > 0, np.nan, 0)
        if not unit.is_fee:
            rates = rates * region_factors
        cost_usd = counts * rates / unit.count_per_rate
        if unit.category in parts_usd:
            cost_usd += parts_usd[unit.category]
        parts_usd[unit.category] = cost_usd
    if card.usd_per_request:
        parts_usd["other"] = parts_usd.get("other", 0) + usage.requests * card.usd_per_request
    return parts_usd
