"""The share of a group's calls that each deployment receives under LiteLLM's `routing_strategy`."""

from collections.abc import Sequence

from routecli.catalog.sources.non_chat_models import find_model_row
from routecli.gateways.litellm.config import DeploymentParams, LiteLLMConfig
from routecli.gateways.litellm.model_groups import GroupMember

WEIGHT_KEYS = ("weight", "rpm", "tpm")
_PRICE_KEYS = ("input_cost_per_token", "output_cost_per_token")
_UNKNOWN_USD_PER_TOKEN = 5.0


def compute_selection_weights(config: LiteLLMConfig, members: Sequence[GroupMember]) -> list[float]:
    """Return the relative probability that the router selects each of the eligible `members`."""
    all_params = [config.model_list[member.deployment_index].litellm_params for member in members]
    if config.settings.routing_strategy == "cost-based-routing":
        costs = list(map(_compute_ranking_cost, all_params, members, strict=True))
        cheapest_index = costs.index(min(costs))
        return [float(index == cheapest_index) for index in range(len(members))]
    weight_key = find_weight_key(all_params)
    if not weight_key:
        return [1.0] * len(members)
    return [getattr(params, weight_key) or 0.0 for params in all_params]


def find_weight_key(all_params: Sequence[DeploymentParams]) -> str | None:
    """Return the key by which `simple-shuffle` weights the deployments with `all_params`."""
    for key in WEIGHT_KEYS:
        if any(getattr(params, key) for params in all_params):
            return key
    return None


def _compute_ranking_cost(params: DeploymentParams, member: GroupMember) -> float:
    """Add the input and output prices, from `params` or LiteLLM's table. 0 counts as unset."""
    row = find_model_row(member.model) or {}
    return sum(
        float(params.other_settings.get(key) or row.get(key, _UNKNOWN_USD_PER_TOKEN))
        for key in _PRICE_KEYS
    )
