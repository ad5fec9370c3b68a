"""Warnings about the calls in a ledger that their model cannot bill or cannot complete."""

import json
from collections.abc import Iterator

import numpy as np

from routecli.base.arrays import has_any, take_with_default
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count, format_list
from routecli.catalog.model import PRICE_DATA_TIME_S, ModelInfo
from routecli.catalog.pricing import count_missing_rates
from routecli.catalog.rates import ALTERNATIVE_TIERS, ServiceTier
from routecli.catalog.units import UNITS, Unit
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.replay.ledger import CallTable, get_billable_usage
from routecli.workload.schema import PURPOSES, CallPurpose


def iter_billing_warnings(
    model: ModelInfo, calls: CallTable, rows: slice, outcome_index: OutcomeIndex
) -> Iterator[Diagnostic]:
    """Warn about the `rows` of `calls` that `model` has no rate for, or that hit its limit."""
    missing_rates = _count_unpriced_calls(model, calls, rows, outcome_index)
    unit_counts = {}
    for subject, call_count in missing_rates.items():
        if isinstance(subject, ServiceTier):
            yield _build_tier_warning(model, subject, call_count)
        else:
            unit_counts[subject] = call_count
    if unit_counts:
        yield _build_unit_warning(model, unit_counts)
    yield from _iter_lost_tier_warnings(model, calls, rows, outcome_index)
    if model.max_output_tokens:
        is_at_limit = calls.output_tokens[rows] == model.max_output_tokens
        if count := int(np.count_nonzero(calls.outcome_row[rows][is_at_limit] < 0)):
            yield Diagnostic(
                "output_limit_reached",
                f"{model.name} writes at most {model.max_output_tokens:,} tokens, fewer than the "
                f"predicted output of {format_count(count, 'call')}. Those are billed at the "
                "limit, and their answers would be truncated.",
                {"model": model.name, "count": count, "max_output_tokens": model.max_output_tokens},
            )


def _iter_lost_tier_warnings(
    model: ModelInfo, calls: CallTable, rows: slice, outcome_index: OutcomeIndex
) -> Iterator[Diagnostic]:
    """Warn about the `rows` of `calls` that are standard because `model` lacks the logged tier."""
    workload = outcome_index.workload
    if not model.prices or not has_any(workload.outcomes.tier):
        return
    is_standard_answer = calls.tier[rows] == ServiceTier.STANDARD
    is_standard_answer &= calls.purpose[rows] == PURPOSES.index(CallPurpose.ANSWER)
    is_standard_answer &= ~calls.is_earlier_attempt[rows]
    reference_rows = workload.reference_call_index[calls.task[rows][is_standard_answer]]
    logged_tiers = take_with_default(workload.outcomes.tier, reference_rows, 0)
    for tier in ALTERNATIVE_TIERS:
        count = int(np.count_nonzero(logged_tiers == tier))
        if count and not model.prices.get_rate_card(PRICE_DATA_TIME_S, tier):
            tier_name = tier.name.lower()
            yield Diagnostic(
                "service_tier_unavailable",
                f"{model.name} has no known `service_tier` {tier_name!r}, so its standard rates "
                f"apply to {format_count(count, 'call')} logged on that tier.",
                {"model": model.name, "service_tier": tier_name, "count": count},
            )


def _count_unpriced_calls(
    model: ModelInfo, calls: CallTable, rows: slice, outcome_index: OutcomeIndex
) -> dict[ServiceTier | Unit, int]:
    """Count the `rows` of `calls` that need each rate that `model` lacks. A charge needs none."""
    card = model.get_rate_card()
    if card is None:
        return {}
    unpriced_units = [unit for unit in UNITS if np.isnan(card.get_base_rate(unit.name))]
    columns = [calls.tier, *map(calls.get_counts, unpriced_units)]
    if not any(has_any(column[rows]) for column in columns):
        return {}
    is_charged = outcome_index.workload.outcomes.is_charged
    has_charge = take_with_default(is_charged, calls.outcome_row[rows], False)
    needs_rate = (calls.cost_usd[rows] != 0) & ~(has_charge & ~np.isnan(calls.cost_usd[rows]))
    usage = get_billable_usage(calls, np.flatnonzero(needs_rate) + rows.start, outcome_index)
    return count_missing_rates(model, usage) if len(usage) else {}


def _build_tier_warning(model: ModelInfo, tier: ServiceTier, call_count: int) -> Diagnostic:
    tier_name = tier.name.lower()
    return _build_missing_rate_warning(
        "unknown_tier_rate",
        model,
        subject=f"`service_tier` {tier_name!r} ({format_count(call_count, 'call')})",
        settings=f"tier_multipliers: {{{tier_name}: FACTOR}}",
        values={"service_tier": tier_name, "count": call_count},
    )


def _build_unit_warning(model: ModelInfo, call_counts: dict[Unit, int]) -> Diagnostic:
    subjects = [
        f"`{unit.field}` ({format_count(count, 'call')})" for unit, count in call_counts.items()
    ]
    return _build_missing_rate_warning(
        "unknown_unit_rate",
        model,
        subject=format_list(subjects),
        settings=", ".join(f"{unit.rate_field}: PRICE" for unit in call_counts),
        values={"fields": [unit.field for unit in call_counts]},
    )


def _build_missing_rate_warning(
    code: str, model: ModelInfo, subject: str, settings: str, values: dict[str, object]
) -> Diagnostic:
    """Warn that `model` has no rate for `subject`, which the YAML keys in `settings` supply."""
    yaml_text = f"models: {{{json.dumps(model.name, ensure_ascii=False)}: {{{settings}}}}}"
    return Diagnostic(
        code,
        f"{model.name} has no known rate for {subject}. The cost of those calls is unknown, unless "
        f"the log states it. Add this to a --models file: {yaml_text}",
        {"model": model.name, **values, "yaml": yaml_text},
    )
