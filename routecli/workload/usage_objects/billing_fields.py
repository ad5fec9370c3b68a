"""The tool fees, service tier, region and charged cost that usage objects state."""

from collections.abc import Mapping
from typing import Any

from routecli.workload.usage_objects.json_columns import Counts, JsonObjectColumns

_FEE_PATHS_BY_FIELD = {
    "web_searches": (
        "server_tool_use.web_search_requests",  # Anthropic.
        "server_tool_use_details.web_search_requests",  # OpenRouter.
        "prompt_tokens_details.web_search_requests",  # LiteLLM.
        "server_side_tool_usage_details.web_search_calls",  # xAI.
        "num_search_queries",  # Perplexity.
        "tool_calls_details.search_web.invocation",  # Perplexity's Agent API.
        "web_searches",  # genai-prices.
    ),
    "file_searches": (
        "server_side_tool_usage_details.file_search_calls",
        "server_side_tool_usage_details.document_search_calls",
    ),
    "x_searches": ("server_side_tool_usage_details.x_search_calls",),
    "code_executions": ("server_side_tool_usage_details.code_interpreter_calls",),
    "maps_searches": ("prompt_tokens_details.google_maps_grounding_requests",),
}
_TIER_NAMES = ("speed", "service_tier", "traffic_type")
_TIER_KEYS = (*_TIER_NAMES, "serviceTier", "trafficType")
_TIER_KEY_SET = frozenset(_TIER_KEYS)
_STANDARD_TIERS = {"standard", "default", "on_demand"}
_UNRESTRICTED_REGIONS = {None, "", "global", "not_available"}
_XAI_TICKS_PER_USD = 10**10


def parse_fee_counts(usage: JsonObjectColumns) -> Counts:
    """Return the counts of the tool fees that any object in `usage` has."""
    return usage.get_nonzero_counts(_FEE_PATHS_BY_FIELD)


def parse_pricing_labels(usage: JsonObjectColumns) -> dict[str, list[Any]]:
    """Return the `service_tier` and `inference_geo` columns that `usage` has."""
    columns = {}
    tier_columns = [values for name in _TIER_NAMES if (values := usage.get_values(name))]
    if tier_columns:
        label_rows = list(zip(*tier_columns, strict=True))
        tiers_by_labels = {labels: _select_tier(labels) for labels in set(label_rows)}
        columns["service_tier"] = [tiers_by_labels[labels] for labels in label_rows]
    regions = usage.get_values("inference_geo") or []
    if not _UNRESTRICTED_REGIONS.issuperset(regions):
        columns["inference_geo"] = regions
    return columns


def get_served_tier(usage: Mapping[str, Any]) -> str | None:
    """Return the service tier that the one object `usage` states, or None."""
    if _TIER_KEY_SET.isdisjoint(usage):
        return None
    return _select_tier(tuple(map(usage.get, _TIER_KEYS)))


def _select_tier(labels: tuple[Any, ...]) -> str | None:
    """Return the first of `labels` that names a tier other than standard, else the first name."""
    # Some servers report a number, the tokens per second, as `speed`.
    names = [label for label in labels if label and isinstance(label, str)]
    return min(names, key=lambda name: name.lower() in _STANDARD_TIERS, default=None)


def parse_charged_costs(usage: JsonObjectColumns) -> dict[str, list[Any]]:
    """Return the `cost_usd` and `is_charged` columns, if any object in `usage` states a cost."""
    nulls = [None] * len(usage.objects)
    costs = usage.get_values("cost")
    ticks = usage.get_values("cost_in_usd_ticks")
    if not costs and not ticks:
        return {}
    costs_usd = list(
        map(
            _parse_cost_usd,
            costs or nulls,
            ticks or nulls,
            usage.get_values("is_byok") or nulls,
            usage.get_values("cost_details.upstream_inference_cost") or nulls,
            strict=True,
        )
    )
    is_charged = [None if cost_usd is None else True for cost_usd in costs_usd]
    return {"cost_usd": costs_usd, "is_charged": is_charged}


def _parse_cost_usd(cost: Any, ticks: Any, is_byok: Any, upstream_cost: Any) -> Any:
    """Return the total charge of one call, or None if it is unknown.

    Args:
        cost: OpenRouter's amount, or Perplexity's object.
        ticks: xAI's amount.
        is_byok: OpenRouter's flag for a call with the user's own provider key.
        upstream_cost: What the provider billed for such a call, whose `cost` is only a fee.
    """
    if ticks:
        return float(ticks) / _XAI_TICKS_PER_USD
    if isinstance(cost, dict):
        return cost.get("total_cost")
    if is_byok:
        return float(cost or 0) + float(upstream_cost) if upstream_cost else None
    # OpenRouter's 0 is a free call. Other servers use 0 for a cost that they do not know.
    return cost if cost or is_byok is not None else None
