"""The LiteLLM settings that give effect to a route's options, whatever the caller sends."""

from typing import Any

from routecli.catalog.rates import ServiceTier
from routecli.gateways.export_context import ExportContext
from routecli.policy.endpoint import Endpoint
from routecli.policy.route import Route
from routecli.policy.routes.model import ModelRoute

# LiteLLM merges `extra_body` into the request last, on these protocols.
_OPENAI_PROTOCOLS = ("openai", "azure")
_OPENAI_NAMES_BY_TIER = frozendict(
    {
        ServiceTier.STANDARD: "default",
        ServiceTier.FLEX: "flex",
        ServiceTier.PRIORITY: "priority",
        ServiceTier.ULTRAFAST: "ultrafast",
    }
)


def get_request_overrides(route: Route) -> dict[str, Any]:
    """Return the request parameters that `route` must enforce against those of a caller."""
    if not isinstance(route, ModelRoute):
        return {}
    overrides = dict(route.params or {})
    if route.reasoning_effort:
        overrides["reasoning_effort"] = route.reasoning_effort
    return overrides


def get_override_key(route: ModelRoute) -> str:
    """Return the policy key that sets the request overrides of `route`."""
    return "reasoning_effort" if route.reasoning_effort else "params"


def build_option_params(endpoint: Endpoint, context: ExportContext) -> dict[str, Any]:
    """Build the `litellm_params` for the `service_tier` and `cache_ttl` of `endpoint`."""
    return _build_tier_params(endpoint, context) | _build_cache_params(endpoint, context)


def _build_tier_params(endpoint: Endpoint, context: ExportContext) -> dict[str, Any]:
    tier = endpoint.model.options.service_tier
    if tier is None:
        return {}
    if tier == ServiceTier.BATCH:
        context.add_error(
            "service_tier",
            "a proxy cannot turn a request into a batch job. Submit those jobs to the provider's "
            "batch API, or use `flex`",
        )
    elif endpoint.protocol not in _OPENAI_PROTOCOLS or tier not in _OPENAI_NAMES_BY_TIER:
        context.add_error(
            "service_tier",
            f"LiteLLM cannot enforce {tier.name.lower()!r} on {endpoint.litellm_model}. Set the "
            "tier in the caller",
        )
    else:
        extra_body = endpoint.model.params.get("extra_body", {})
        return {"extra_body": extra_body | {"service_tier": _OPENAI_NAMES_BY_TIER[tier]}}
    return {}


def _build_cache_params(endpoint: Endpoint, context: ExportContext) -> dict[str, Any]:
    model = endpoint.model
    if model.options.cache_ttl_s is None:
        return {}
    if model.options.cache_ttl_s != model.cache_ttl_s:
        context.add_error(
            "cache_ttl",
            "LiteLLM can add cache breakpoints, but cannot remove a caller's own or change their "
            "lifetime. Set the lifetime in the caller",
        )
        return {}
    if not model.charges_for_cache_writes:
        context.notes.append(f"{model.name} caches automatically, so `cache_ttl` needs no setting.")
        return {}
    context.notes.append(
        f"`cache_ttl` on {model.name} adds cache breakpoints after the system prompt and the last "
        "message. If requests share only the system prompt, remove the second: its writes are "
        "never read."
    )
    return {
        "cache_control_injection_points": [
            {"location": "message", "role": "system"},
            {"location": "message", "index": -1},
        ]
    }
