"""Convert a `split` to the weights of the deployments in one LiteLLM model group."""

import math
from typing import Any

from routecli.gateways.export_context import ExportContext
from routecli.gateways.flattening import (
    list_route_attempts,
)
from routecli.policy.route import Route
from routecli.policy.routes.model import ModelRoute
from routecli.policy.routes.split import SplitRoute

_UNSUPPORTED_REASON_BY_KIND = frozendict(
    cascade="LiteLLM falls back only on errors, and cannot evaluate an answer",
    choose="LiteLLM does not select a model by per-task cost, strengths and latency",
    learned="LiteLLM cannot load this router's weights",
    adaptive="LiteLLM's adaptive router learns from other signals, and would route differently",
    rules="rules cannot be a fallback, an arm of a split or a classifier's route",
)
_NESTED_ROUTE_REASON = "this route cannot be a fallback, an arm of a split or under a size limit"


def compute_model_shares(context: ExportContext, route: Route) -> list[tuple[ModelRoute, float]]:
    """List each model of `route`, a model or nested splits, with its share of requests."""
    if isinstance(route, ModelRoute):
        return [(route, 1.0)]
    if not isinstance(route, SplitRoute):
        reason = _UNSUPPORTED_REASON_BY_KIND.get(route.kind, _NESTED_ROUTE_REASON)
        context.add_error(route.kind, reason)
        return []
    if any(len(list_route_attempts(arm.route, context)) > 1 for arm in route.split):
        context.add_error(
            "split", "an arm cannot have its own fallbacks. Set `fallback` on the split instead"
        )
    context.notes.append("LiteLLM samples a split per request, not per conversation.")
    total_weight = sum(arm.weight for arm in route.split)
    return [
        (model_route, arm.weight / total_weight * share)
        for arm in route.split
        if arm.weight
        for model_route, share in compute_model_shares(context, arm.route)
    ]


def distribute_share(deployments: list[dict[str, Any]], share: float) -> None:
    """Weight `deployments` so that they receive `share` of a group, in their current proportion."""
    all_params = [deployment["litellm_params"] for deployment in deployments]
    weights = [1.0] * len(all_params)
    for key in ("tpm", "rpm", "weight"):  # In ascending order of precedence.
        values = [params.get(key) for params in all_params]
        if any(isinstance(value, int | float) and value > 0 for value in values):
            weights = [value if isinstance(value, int | float) else 0 for value in values]
    # An `order` would exclude the other arms, so only the deployments with the lowest get weight.
    orders = [params.pop("order", math.inf) for params in all_params]
    weights = [
        weight * (order == min(orders)) for weight, order in zip(weights, orders, strict=True)
    ]
    for params, weight in zip(all_params, weights, strict=True):
        params["weight"] = round(share * 100 * weight / (sum(weights) or 1), 6)
