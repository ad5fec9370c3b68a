"""Predict every quantity that a call is billed for, from its predicted input and output."""

import numpy as np

from routecli.base.arrays import Array, Floats, Ints, has_any, is_constant, iter_groups
from routecli.base.evidence import EvidenceLevel
from routecli.catalog.model import PRICE_DATA_TIME_S
from routecli.catalog.rates import UNBILLED_TIERS, ServiceTier
from routecli.catalog.sources.user_models import UserPriceHistory
from routecli.catalog.units import (
    CACHE_UNITS,
    FEE_UNITS,
    INPUT,
    MEDIA_UNITS,
    OUTPUT,
    OUTPUT_TEXT,
    REASONING,
    list_subunits,
)
from routecli.forecast.call_prediction import CallPrediction
from routecli.workload.schema import CallPurpose


def predict_billed_columns(prediction: CallPrediction) -> dict[str, Array]:
    """Return the `BILLED_COLUMNS` of the calls of `prediction`.

    Only measured calls have cache counts. The prompt cache simulation supplies the others.
    """
    columns = {
        INPUT.field: prediction.input_tokens.values,
        OUTPUT.field: prediction.output_tokens.values,
        REASONING.field: prediction.reasoning_tokens,
        "context_tokens": predict_context_tokens(prediction),
        "requests": prediction.get_reference_column("requests", 1.0),
        "tier": _predict_tiers(prediction),
        "region": prediction.get_request_attribute("region"),
    }
    for unit in (*CACHE_UNITS, OUTPUT_TEXT):
        columns[unit.field] = prediction.get_outcome_column(unit.field, 0.0)
    for unit in FEE_UNITS:
        columns[unit.field] = prediction.get_request_attribute(unit.field)
    for unit in MEDIA_UNITS:
        total_field = unit.parents[0].field
        columns[unit.field] = _predict_part(prediction, unit.field, total_field, 0.0)
    if max_tokens := prediction.call_context.model.max_output_tokens:
        _apply_output_limit(columns, prediction, max_tokens)
    return columns


def _apply_output_limit(
    columns: dict[str, Array], prediction: CallPrediction, max_tokens: int
) -> None:
    """Lower the predicted output in `columns`, and its parts, to `max_tokens` for each request."""
    output_tokens = columns[OUTPUT.field]
    is_capped = output_tokens > max_tokens
    if not is_capped.any():
        return
    is_capped &= prediction.output_tokens.evidence != EvidenceLevel.MEASURED
    # A total, or a call with several iterations, is more than one request.
    is_capped &= ~prediction.outcome_index.workload.tasks.is_total[prediction.tasks]
    is_capped &= np.isnan(columns["context_tokens"])
    factors = max_tokens / np.where(is_capped, output_tokens, max_tokens)
    for unit in list_subunits(OUTPUT):
        if has_any(columns[unit.field]):
            columns[unit.field] = columns[unit.field] * factors
    columns[OUTPUT.field] = np.where(is_capped, max_tokens, output_tokens)


def predict_context_tokens(prediction: CallPrediction) -> Floats:
    """Return the size of each call's largest request, or NaN where that is its input."""
    return _predict_part(prediction, "context_tokens", INPUT.field, np.nan)


def _predict_part(
    prediction: CallPrediction, field: str, total_field: str, default: float
) -> Floats:
    """Return the measured `field`, or else the reference call's share of `total_field`."""
    measured_tokens = prediction.get_outcome_column(field, default)
    is_answer = prediction.call_context.call_spec.purpose == CallPurpose.ANSWER
    if not is_answer or is_constant(getattr(prediction.outcome_index.workload.outcomes, field)):
        return measured_tokens
    reference_totals = np.fmax(prediction.get_reference_column(total_field, 1.0), 1)
    shares = prediction.get_reference_column(field, default) / reference_totals
    totals = np.nan_to_num(getattr(prediction, total_field).values)
    return np.where(prediction.outcome_rows >= 0, measured_tokens, shares * totals)


def _predict_tiers(prediction: CallPrediction) -> Ints:
    """Return each call's tier. A moved call is standard if its new model lacks the logged tier.

    A model with the user's own prices may offer a tier whose rate is missing, so it keeps the tier.
    """
    tiers = prediction.get_request_attribute("tier")
    prices = prediction.call_context.model.prices
    if not has_any(tiers) or not prices or isinstance(prices, UserPriceHistory):
        return tiers
    absent_tiers = [
        code
        for code, _ in iter_groups(tiers)
        if code not in UNBILLED_TIERS
        and not prices.get_rate_card(PRICE_DATA_TIME_S, ServiceTier(code))
    ]
    if not absent_tiers:
        return tiers
    return np.where(np.isin(tiers, absent_tiers), prediction.get_outcome_column("tier", 0), tiers)
