"""The cost and latency that a route may expect of a call, before it selects a model."""

import numpy as np

from routecli.base.arrays import Ints
from routecli.catalog.call_options import DEFERRED_TIERS, CallOptions
from routecli.catalog.pricing import estimate_cost_usd
from routecli.policy.backend import CallEstimate
from routecli.policy.endpoint import ModelTarget, RecordedTarget
from routecli.replay.attempts import find_context_overflows
from routecli.replay.context import ReplayContext


def estimate_call(
    context: ReplayContext, rows: Ints, target: ModelTarget, output_tokens: float
) -> CallEstimate:
    """Estimate a call to `target` with `output_tokens` for each task at `rows`."""
    if target.is_recorded:
        return _estimate_recorded_call(context, rows, target.options, output_tokens)
    outcome_index = context.outcome_index
    model = context.resolve_target(target)
    call_context = outcome_index.get_call_context(model)
    latency_ms = call_context.model_outcomes.median_latency_ms
    if np.isnan(latency_ms) and model.assume.latency_ms is not None:
        latency_ms = model.assume.latency_ms
    if model.options.service_tier in DEFERRED_TIERS:
        latency_ms = np.nan
    input_tokens = np.nan_to_num(outcome_index.workload.tasks.input_tokens[rows])
    price_time_s = outcome_index.get_price_time_s(rows)
    cost_usd = estimate_cost_usd(model, input_tokens, output_tokens, price_time_s)
    overflows = find_context_overflows(context.predict_calls(call_context, rows))
    return CallEstimate(cost_usd, latency_ms, ~overflows)


def _estimate_recorded_call(
    context: ReplayContext, rows: Ints, options: CallOptions, output_tokens: float
) -> CallEstimate:
    """Estimate a call to the default model of each task at `rows`."""
    cost_usd = np.empty(len(rows))
    for model, indices in context.group_by_recorded_model(rows, context.default_model):
        target = RecordedTarget.from_options(model.name, options)
        cost_usd[indices] = estimate_call(context, rows[indices], target, output_tokens).cost_usd
    return CallEstimate(cost_usd, np.nan, np.ones(len(rows), bool))
