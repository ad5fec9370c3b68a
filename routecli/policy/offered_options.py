"""The cache lifetimes, service tiers and reasoning efforts that a model offers."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from routecli.catalog.call_options import CallOptions, format_cache_ttl
from routecli.catalog.model import PRICE_DATA_TIME_S, ModelInfo
from routecli.catalog.rates import ALTERNATIVE_TIERS, ServiceTier
from routecli.catalog.sources.lookup import find_builtin_model
from routecli.catalog.units import CACHE_LIFETIME_UNITS
lazy from routecli.catalog.sources.non_chat_models import find_model_row

# In ascending order.
REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# A request cannot select the other tiers.
REQUESTABLE_TIERS = (ServiceTier.STANDARD, *ALTERNATIVE_TIERS)
# A reasoning model accepts these unless the catalog says otherwise. The others must be listed.
_COMMON_EFFORTS = ("low", "medium", "high")


def list_cache_ttls_s(model: ModelInfo) -> list[float]:
    """List the cache lifetimes of `model` in ascending order, without 0, which needs no cache."""
    return sorted(model.list_cache_lifetimes().keys() - {0})


def list_service_tiers(model: ModelInfo) -> list[ServiceTier]:
    """List the tiers for which `model` has rates, including the standard tier."""
    prices = model.prices
    if not prices:
        return [ServiceTier.STANDARD]
    return [tier for tier in REQUESTABLE_TIERS if prices.get_rate_card(PRICE_DATA_TIME_S, tier)]


def list_reasoning_efforts(model: ModelInfo) -> list[str]:
    """List the efforts of `model` in ascending order. One that is not in the catalog has all."""
    name = model.litellm_model or model.key
    row = find_model_row(name) or find_model_row(model.key)
    if not row or not find_builtin_model(model.key):
        return list(REASONING_EFFORTS)
    if levels := row.get("reasoning_effort_levels"):
        return [effort for effort in REASONING_EFFORTS if effort in levels]
    if not row.get("supports_reasoning"):
        return []
    # Most hosts accept `none`, as a way to turn reasoning off, without a flag for it.
    default_efforts = (
        _COMMON_EFFORTS if row.get("thinking_always_on") else (*_COMMON_EFFORTS, "none")
    )
    return [
        effort
        for effort in REASONING_EFFORTS
        if row.get(f"supports_{effort}_reasoning_effort", effort in default_efforts)
    ]


def list_offered_values(model: ModelInfo, key: str) -> list[str]:
    """List the values that `model` accepts for the route option `key`, as a policy spells them."""
    if key == "cache_ttl":
        return list(map(format_cache_ttl, [0, *list_cache_ttls_s(model)]))
    if key == "service_tier":
        return [tier.name.lower() for tier in list_service_tiers(model)]
    return list_reasoning_efforts(model)


def find_unoffered_options(model: ModelInfo, options: CallOptions) -> dict[str, str]:
    """Return the keys and values of `options` that `model` does not offer."""
    return {
        key: value
        for key, value in options.to_policy_keys().items()
        if value not in list_offered_values(model, key)
    }


def describe_options(model: ModelInfo, options: CallOptions) -> str:
    """State the `options` that a call to `model` sets, and those that it omits."""
    unoffered_keys = find_unoffered_options(model, options).keys()
    return ", ".join(
        f"omits {key}: {value} (not offered)" if key in unoffered_keys else f"sets {key}: {value}"
        for key, value in options.to_policy_keys().items()
    )


def describe_unoffered_option(model: ModelInfo, key: str, value: str) -> str:
    """Explain that `model` lacks `value` for the option `key`, and how to proceed."""
    offered_values = list_offered_values(model, key)
    if not offered_values:
        return f"{model.name} is not a reasoning model, so `{key}: {value}` does not apply to it."
    message = (
        f"{model.name} does not offer `{key}: {value}`. It offers: {', '.join(offered_values)}."
    )
    if key == "reasoning_effort":
        return message
    return f"{message} If it does, set {_get_rate_key(model, key, value)} in its `models:` entry."


def _get_rate_key(model: ModelInfo, key: str, value: str) -> str:
    """Name the keys of a `models:` entry that would make `model` offer `value` for `key`."""
    if key == "service_tier":
        return f"`tier_multipliers: {{{value}: FACTOR}}`"
    if not model.has_prompt_cache:
        return "`cache_read_usd_per_mtok`"
    for unit in CACHE_LIFETIME_UNITS:
        if unit.cache_ttl_s and format_cache_ttl(unit.cache_ttl_s) == value:
            return f"`{unit.rate_field}`"
    return "`cache_ttl_s`"


def configure_model(
    model: ModelInfo, options: CallOptions, params: Mapping[str, Any] | None = None
) -> ModelInfo:
    """Return `model` with a route's `params`, and those of its `options` that the model offers.

    Equal arguments give the same object, because models are compared by identity.
    """
    if not options and not params:
        return model
    return _build_model_variant(model, options, json.dumps(params or {}, default=str))


def get_variant_name(model: ModelInfo) -> str:
    """Return the name of `model`, qualified by the effort that its route sets."""
    return model.options.qualify_name(model.name)


def get_variant_key(model: ModelInfo) -> str:
    """Return the key of `model`, qualified by the effort that its route sets."""
    return model.options.qualify_name(model.key)


@cache
def _build_model_variant(model: ModelInfo, options: CallOptions, params_json: str) -> ModelInfo:
    unoffered_keys = find_unoffered_options(model, options).keys()
    effort = None if "reasoning_effort" in unoffered_keys else options.reasoning_effort
    params = model.params | json.loads(params_json)
    assume = model.assume
    if effort == model.params.get("reasoning_effort"):
        effort = None  # The model's own outcomes and assumptions apply.
    elif effort:
        # The model's `thinking` budget, and its assumed quality and latency, are of another effort.
        params.pop("thinking", None)
        params["reasoning_effort"] = effort
        assume = assume.model_copy(update={"quality": None, "latency_ms": None})
    offered_options = CallOptions(
        cache_ttl_s=None if "cache_ttl" in unoffered_keys else options.cache_ttl_s,
        service_tier=None if "service_tier" in unoffered_keys else options.service_tier,
        reasoning_effort=effort,
    )
    return replace(model, options=offered_options, params=params, assume=assume)
