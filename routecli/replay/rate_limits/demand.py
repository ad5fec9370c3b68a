"""The quota that calls require and consume, by the metering of their model's provider."""

from typing import NamedTuple

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Bools, Floats, Ints, has_any, take
from routecli.catalog.model import ModelInfo
from routecli.catalog.rate_limits import CallTokens, LimitName, find_metering
from routecli.catalog.rates import ServiceTier
from routecli.forecast.call_prediction import CallPrediction
from routecli.forecast.usage_prediction import predict_billed_columns
from routecli.replay.rate_limits.quotas import UNITS_PER_TOKEN
from routecli.workload.run_table import RunTable
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import Workload

# A batch has a separate quota, and a response from a gateway's cache never reaches the provider.
UNMETERED_TIERS = (ServiceTier.BATCH, ServiceTier.CACHED)


class Demand(NamedTuple):
    """The units of one quota that each call requires on arrival, and consumes if admitted."""

    required: Floats
    consumed: Floats


class MeteredCalls(NamedTuple):
    """The demand of some calls on each limit. It applies only where `is_metered` is set."""

    is_metered: Bools
    demands: dict[LimitName, Demand]
    has_unknown_tokens: Bools


def get_limiter_key(model: ModelInfo) -> tuple[str, str]:
    """Return the key that the aliases and variants of `model` share, like its limits."""
    return model.provider, model.key


def has_arrival_time(workload: Workload, rows: Ints) -> Bools:
    """Return whether each task at `rows` is a single request with a timestamp."""
    if isinstance(workload.outcomes, RunTable):
        return np.zeros(len(rows), bool)
    tasks = workload.tasks
    return np.asarray(~np.isnan(tasks.time_s[rows]) & ~take(tasks.is_total, rows))


def get_max_tokens(model: ModelInfo) -> float | None:
    """Return the output limit that the `params` of `model` send with each request, if any."""
    max_tokens = model.params.get("max_tokens", model.params.get("max_completion_tokens"))
    return max_tokens if isinstance(max_tokens, int | float) else None


def meter_calls(prediction: CallPrediction, statuses: Ints) -> MeteredCalls:
    """Compute the demand of the calls of `prediction`, which end with `statuses` if admitted.

    A failed call consumes a request and no tokens, unless it is a timeout.
    """
    model = prediction.call_context.model
    columns = predict_billed_columns(prediction)
    tiers = columns["tier"] if model.options.service_tier is None else model.options.service_tier
    is_metered = has_arrival_time(prediction.outcome_index.workload, prediction.tasks)
    is_metered &= ~np.isin(tiers, UNMETERED_TIERS)

    input_tokens = np.nan_to_num(columns["input_tokens"])
    output_tokens = np.nan_to_num(columns["output_tokens"])
    read_tokens = _estimate_cache_reads(prediction, input_tokens, columns["cache_read_tokens"])
    tokens = CallTokens(input_tokens, read_tokens, output_tokens)
    max_tokens = np.maximum(output_tokens, get_max_tokens(model) or 0)
    uses_tokens = ~call_status.has_failed(statuses) | (statuses == call_status.TIMEOUT)
    metering = find_metering(model.provider, model.key)
    demands = {}
    for name in model.limits.limits_by_name if model.limits else ():
        required, consumed = metering.compute_demand(name, tokens, max_tokens)
        if name != "rpm":
            consumed = consumed * uses_tokens
        demands[name] = Demand(
            np.round(required) * UNITS_PER_TOKEN, np.round(consumed) * UNITS_PER_TOKEN
        )
    has_unknown_tokens = np.isnan(columns["input_tokens"] + columns["output_tokens"]) & uses_tokens
    return MeteredCalls(is_metered, demands, has_unknown_tokens)


def _estimate_cache_reads(
    prediction: CallPrediction, input_tokens: Floats, measured_reads: Floats
) -> Floats:
    """Return `measured_reads`, or else the recorded call's cached share of `input_tokens`.

    The prompt cache simulation cannot supply them, because it runs after routing.
    """
    call_context = prediction.call_context
    if call_context.model.options.cache_ttl_s == 0:
        return np.zeros(len(input_tokens))
    is_answer = call_context.call_spec.purpose == CallPurpose.ANSWER
    has_logged_reads = has_any(prediction.outcome_index.workload.outcomes.cache_read_tokens)
    if not (is_answer and has_logged_reads and call_context.model.has_prompt_cache):
        return measured_reads
    reference_inputs = np.fmax(prediction.get_reference_column("input_tokens", 1.0), 1)
    shares = prediction.get_reference_column("cache_read_tokens", 0.0) / reference_inputs
    return np.where(measured_reads > 0, measured_reads, shares * input_tokens)
