"""Attribution of a month-over-month change in spend to volume, model mix, tokens and price.

This is a sequential price-volume-mix decomposition. Each step changes one factor to its current
value and holds the later factors at their previous values, so the parts sum to the total. The
tokens of both months are valued on one rate card. The residual is attributed to price, which
covers rate changes, service tiers and long-context surcharges.
"""

import math

import msgspec
import numpy as np

from routecli.base.arrays import Floats, sum_column
from routecli.catalog.billable_usage import BillableUsage
from routecli.catalog.model import ModelInfo
from routecli.catalog.pricing import compute_model_cost_usd
from routecli.catalog.units import COUNT_FIELDS, UNITS
from routecli.replay.ledger import Ledger
from routecli.results.spending import SpendChange

# Masks over `COUNT_FIELDS`. `input_tokens` includes the cached tokens, so without the cache
# counts the whole input is priced as uncached.
_INPUT_MASK = np.array([unit.category not in ("output", "other") for unit in UNITS])
_UNCACHED_INPUT_MASK = np.array([unit.category == "input" for unit in UNITS])
_RELATIVE_TOLERANCE = 1e-11


class MonthlyModelUsage(msgspec.Struct, frozen=True):
    """The calls to one model in one month."""

    model: ModelInfo
    call_count: float
    mean_call_cost_usd: float
    mean_usage_counts: Floats  # The per-call mean of each of `COUNT_FIELDS`.


class MonthlyUsage(msgspec.Struct, frozen=True):
    """The calls to all models in one month."""

    month: str
    cost_usd: float
    price_time_s: float  # The time at which this month's rate cards are looked up.
    usage_by_model: dict[str, MonthlyModelUsage]  # By catalog key, since a log may rename a model.

    @property
    def call_count(self) -> float:
        return sum(usage.call_count for usage in self.usage_by_model.values())


def compute_monthly_usage(
    month: str, ledger: Ledger, cost_usd: float, price_time_s: float
) -> MonthlyUsage:
    """Aggregate the `ledger` of `month` by model.

    Failed calls with no cost are excluded. Call counts are scaled up so that the known costs sum
    to `cost_usd`, which imputes the mean for calls of unknown cost.
    """
    calls = ledger.calls
    known_cost_usd = float(np.nansum(calls.cost_usd))
    imputation_factor = cost_usd / known_cost_usd if known_cost_usd else 1
    usage_by_model = {}
    for model, rows in zip(ledger.models, ledger.group_rows_by_model().values(), strict=True):
        call_costs_usd = calls.cost_usd[rows]
        selection = calls.select_billed(rows)
        call_count = sum_column(calls.requests[rows][selection])
        if not call_count:
            continue
        usage_sums = [sum_column(getattr(calls, field)[rows][selection]) for field in COUNT_FIELDS]
        usage_by_model[model.key] = MonthlyModelUsage(
            model=model,
            call_count=call_count * imputation_factor,
            mean_call_cost_usd=sum_column(call_costs_usd[selection]) / call_count,
            mean_usage_counts=np.array(usage_sums) / call_count,
        )
    return MonthlyUsage(month, cost_usd, price_time_s, usage_by_model)


def compute_spend_change(previous: MonthlyUsage, current: MonthlyUsage) -> SpendChange:
    """Decompose the change in spend from the `previous` month to the `current` one."""
    # Each `after_*_usd` is the spend with that factor and all earlier ones at current values.
    after_volume_usd = current.cost_usd
    if previous.call_count:
        after_volume_usd = previous.cost_usd * current.call_count / previous.call_count
    after_mix_usd = 0.0
    after_tokens_usd = 0.0
    cache_effect_usd = 0.0
    price_effect_by_model = {}
    for model_key, current_usage in current.usage_by_model.items():
        if model_key in previous.usage_by_model:
            price_time_s = previous.price_time_s
            previous_usage = previous.usage_by_model[model_key]
        else:
            price_time_s = current.price_time_s
            previous_usage = _impute_previous_usage(current_usage, previous, price_time_s)
        repriced_call_usd, call_cache_effect_usd = _reprice_mean_call(
            previous_usage, current_usage, price_time_s
        )
        call_count = current_usage.call_count
        after_mix_usd += call_count * previous_usage.mean_call_cost_usd
        after_tokens_usd += call_count * repriced_call_usd
        cache_effect_usd += call_count * call_cache_effect_usd
        call_price_effect_usd = current_usage.mean_call_cost_usd - repriced_call_usd
        price_effect_by_model[current_usage.model.name] = call_count * call_price_effect_usd

    tolerance_usd = _RELATIVE_TOLERANCE * (previous.cost_usd + current.cost_usd)

    def remove_rounding_error(amount_usd: float) -> float:
        return 0.0 if abs(amount_usd) < tolerance_usd else float(amount_usd)

    return SpendChange(
        month=current.month,
        previous_month=previous.month,
        total_usd=remove_rounding_error(current.cost_usd - previous.cost_usd),
        volume_usd=remove_rounding_error(after_volume_usd - previous.cost_usd),
        mix_usd=remove_rounding_error(after_mix_usd - after_volume_usd),
        tokens_usd=remove_rounding_error(after_tokens_usd - after_mix_usd),
        price_usd=remove_rounding_error(current.cost_usd - after_tokens_usd),
        cache_usd=remove_rounding_error(cache_effect_usd),
        price_usd_by_model={
            name: effect_usd
            for name, effect_usd in price_effect_by_model.items()
            if remove_rounding_error(effect_usd)
        },
    )


def _impute_previous_usage(
    current_usage: MonthlyModelUsage, previous: MonthlyUsage, price_time_s: float
) -> MonthlyModelUsage:
    """Price the mean call of the `previous` month on a model that first appears this month."""
    model = current_usage.model
    known_usages = [
        usage
        for usage in previous.usage_by_model.values()
        if not np.isnan(usage.mean_usage_counts).any()
    ]
    current_list_usd = _compute_list_cost_usd(model, current_usage.mean_usage_counts, price_time_s)
    if not known_usages or not current_list_usd > 0:  # The negation is also true for NaN.
        return current_usage
    mean_usage_counts = np.average(
        [usage.mean_usage_counts for usage in known_usages],
        axis=0,
        weights=[usage.call_count for usage in known_usages],
    )
    previous_list_usd = _compute_list_cost_usd(model, mean_usage_counts, price_time_s)
    return MonthlyModelUsage(
        model=model,
        call_count=0,
        mean_call_cost_usd=previous_list_usd * current_usage.mean_call_cost_usd / current_list_usd,
        mean_usage_counts=mean_usage_counts,
    )


def _reprice_mean_call(
    previous_usage: MonthlyModelUsage, current_usage: MonthlyModelUsage, price_time_s: float
) -> tuple[float, float]:
    """Price the mean call of `current_usage` at the effective rates of `previous_usage`.

    Returns:
        That cost, and the part of it that is due to the change in prompt cache usage.
    """

    def compute_cost_usd(usage_counts: Floats) -> float:
        return _compute_list_cost_usd(current_usage.model, usage_counts, price_time_s)

    previous_counts = previous_usage.mean_usage_counts
    current_counts = current_usage.mean_usage_counts
    previous_list_usd = compute_cost_usd(previous_counts)
    current_list_usd = compute_cost_usd(current_counts)
    if math.isnan(previous_list_usd + current_list_usd):
        # Only logged costs are known, so a price effect cannot be separated.
        return current_usage.mean_call_cost_usd, 0.0
    paid_to_list_ratio = 1.0
    if previous_list_usd:
        paid_to_list_ratio = previous_usage.mean_call_cost_usd / previous_list_usd

    previous_input_usd = compute_cost_usd(previous_counts * _INPUT_MASK)
    previous_uncached_usd = compute_cost_usd(previous_counts * _UNCACHED_INPUT_MASK)
    current_input_usd = compute_cost_usd(current_counts * _INPUT_MASK)
    current_uncached_usd = compute_cost_usd(current_counts * _UNCACHED_INPUT_MASK)
    cache_factor = previous_input_usd / previous_uncached_usd if previous_uncached_usd else 1.0
    cache_effect_usd = current_input_usd - cache_factor * current_uncached_usd
    return paid_to_list_ratio * current_list_usd, paid_to_list_ratio * cache_effect_usd


def _compute_list_cost_usd(model: ModelInfo, usage_counts: Floats, price_time_s: float) -> float:
    """Price `usage_counts` at the standard rates of `model`, with no long-context surcharge."""
    usage = BillableUsage.create(
        **dict(zip(COUNT_FIELDS, usage_counts[:, None], strict=True)),
        is_total=np.ones(1, bool),  # Aggregate rows are exempt from the surcharge.
        time_s=np.array([price_time_s]),
    )
    return float(compute_model_cost_usd(model, usage)[0])
