"""Finds the settings of a LiteLLM config that change routing and that a replay cannot follow."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from routecli.base.errors import InputError
from routecli.base.yaml_document import YamlDocument
from routecli.gateways.litellm.config import Deployment, LiteLLMConfig

_REPLAYED_STRATEGIES = ("simple-shuffle", "cost-based-routing")
_RATE_LIMIT_CHECK = "enforce_model_rate_limits"
_MAX_REPORTED_COUNT = 20

_BUDGET = "it depends on the proxy's spend counters"
_CONCURRENCY = "it depends on the calls in flight"
_HEALTH = "it depends on the proxy's health checks"
_STREAM = "it depends on the timing of a stream, which logs do not record"
_LIMIT = "the proxy's own rate limiter is not simulated. Set `limits` in a --models file instead"
_RESELECTION = "it changes which deployments a request may use"
_CODE = "it runs code in the proxy"
_CONTENT_POLICY = "a replay cannot predict content policy errors"
_PRICE = "only prices per token are supported"

_TOP_LEVEL_REASONS = {"include": "other files are not read. Merge them into this one"}
_ROUTER_REASONS = {
    "content_policy_fallbacks": _CONTENT_POLICY,
    "default_max_parallel_requests": _CONCURRENCY,
    "dynamic_queue": _CONCURRENCY,
    "enable_health_check_routing": _HEALTH,
    "enable_mid_stream_fallback_continuation": _STREAM,
    "enable_weighted_failover": _RESELECTION,
    "fallback_on_unsupported_params": _RESELECTION,
    "model_group_affinity_config": _RESELECTION,
    "plugins": _CODE,
    "provider_budget_config": _BUDGET,
    "routing_groups": _RESELECTION,
    "stream_timeout": _STREAM,
}
_MODULE_REASONS = {
    "content_policy_fallbacks": _CONTENT_POLICY,
    "max_budget": _BUDGET,
    "model_alias_map": "it renames models outside the router. Use `model_group_alias`",
    "num_retries_per_request": "it caps retries across fallbacks",
}
_GENERAL_REASONS = {
    "completion_model": "it replaces the model of every request",
    "enable_health_check_routing": _HEALTH,
}
_PARAM_REASONS = {
    **dict.fromkeys(("itpm", "otpm", "rpd", "tpd"), _LIMIT),
    **dict.fromkeys(("stream_timeout", "stream_ttft_timeout"), _STREAM),
    **dict.fromkeys(("input_cost_per_second", "output_cost_per_second"), _PRICE),
    **dict.fromkeys(
        ("fallbacks", "context_window_fallbacks", "content_policy_fallbacks", "retry_policy"),
        "it is supported only in `router_settings`",
    ),
    "max_budget": _BUDGET,
    "max_parallel_requests": _CONCURRENCY,
    "max_retries": "it adds retries inside the provider's SDK. Use `num_retries`",
    "mock_response": "the deployment calls no model",
    "silent_model": "it mirrors requests to another model",
    "timeout_by_service_tier": "it depends on each request's service tier",
}
_INFO_REASONS = {
    **dict.fromkeys(("blocked", "team_id", "supported_environments"), _RESELECTION),
    **dict.fromkeys(("input_cost_per_second", "output_cost_per_second"), _PRICE),
}
# These are declared fields of a deployment, so they are not read from `default_litellm_params`.
_DEFAULT_PARAM_REASONS = _PARAM_REASONS | dict.fromkeys(
    ("timeout", "num_retries", "api_base", "api_key"), "set it on each deployment instead"
)


class UnsupportedSetting(NamedTuple):
    """A setting, by its keys from the root of the config, and why it cannot be replayed."""

    key_path: tuple[object, ...]
    reason: str

    def format_message(self) -> str:
        return f"`{self.key_path[-1]}` cannot be replayed: {self.reason}."


def reject_unsupported_settings(config: LiteLLMConfig, document: YamlDocument) -> None:
    """Raise an `InputError` that names each unsupported setting of `config`, from `document`."""
    lines = [
        f"{document.locate_path(setting.key_path)}: {setting.format_message()}"
        for setting in iter_unsupported_settings(config)
    ]
    if lines:
        hint = "To replay the rest of the config, remove these settings from a copy of it."
        raise InputError("\n".join([*lines[:_MAX_REPORTED_COUNT], hint]))


def iter_unsupported_settings(config: LiteLLMConfig) -> Iterator[UnsupportedSetting]:
    """Yield each setting of `config` that would make a replay differ from the proxy."""
    router = config.router_settings
    yield from _find_keys(config.other_settings, _TOP_LEVEL_REASONS)
    yield from _find_keys(router.other_settings, _ROUTER_REASONS, "router_settings")
    yield from _find_keys(
        router.default_litellm_params,
        _DEFAULT_PARAM_REASONS,
        *("router_settings", "default_litellm_params"),
    )
    module_settings = config.litellm_settings.other_settings
    yield from _find_keys(module_settings, _MODULE_REASONS, "litellm_settings")
    general_settings = config.other_settings.get("general_settings")
    yield from _find_keys(general_settings, _GENERAL_REASONS, "general_settings")
    yield from _iter_selection_settings(config)
    for index in range(len(config.model_list)):
        yield from _iter_deployment_settings(config, index)


def _find_keys(
    section: object, reasons: Mapping[str, str], *key_path: object
) -> Iterator[UnsupportedSetting]:
    """Yield the keys of `reasons` that are enabled in `section`, which is at `key_path`."""
    if isinstance(section, dict):
        for key, value in section.items():
            if value and key in reasons:
                yield UnsupportedSetting((*key_path, key), reasons[key])


def _iter_deployment_settings(config: LiteLLMConfig, index: int) -> Iterator[UnsupportedSetting]:
    deployment = config.model_list[index]
    params_path = ("model_list", index, "litellm_params")
    yield from _find_keys(deployment.litellm_params.other_settings, _PARAM_REASONS, *params_path)
    info_settings = deployment.model_info.other_settings
    yield from _find_keys(info_settings, _INFO_REASONS, "model_list", index, "model_info")
    model = deployment.litellm_params.model
    if deployment.is_auto_router and not _is_fixed_router(deployment, config):
        reason = f"{model} classifies requests inside the proxy. Write it as a routecli policy"
        yield UnsupportedSetting((*params_path, "model"), reason)


def _is_fixed_router(deployment: Deployment, config: LiteLLMConfig) -> bool:
    """Return whether the auto router `deployment` sends its whole group to one plain group."""
    if not deployment.fixed_tier or len(config.groups[deployment.model_name]) > 1:
        return False
    target_indices = config.groups.get(deployment.fixed_tier.group_name, ())
    has_router = any(config.model_list[index].is_auto_router for index in target_indices)
    return bool(target_indices) and not has_router


def _iter_selection_settings(config: LiteLLMConfig) -> Iterator[UnsupportedSetting]:
    """Yield the settings that matter only with several deployments, rate limits or tags."""
    all_params = [deployment.litellm_params for deployment in config.model_list]
    has_alternatives = any(len(indices) > 1 for indices in config.groups.values())
    has_limits = any(params.rpm or params.tpm for params in all_params)
    settings = config.settings

    strategy = settings.routing_strategy
    strategy_path = ("router_settings", "routing_strategy")
    if strategy == "lar1" or (has_alternatives and strategy not in _REPLAYED_STRATEGIES):
        reason = (
            f"{strategy} selects a deployment from the proxy's live measurements. Only "
            f"{' and '.join(_REPLAYED_STRATEGIES)} are supported"
        )
        yield UnsupportedSetting(strategy_path, reason)
    elif has_limits and strategy not in ("simple-shuffle", "least-busy"):
        reason = f"{strategy} enforces `rpm` and `tpm`, and {_LIMIT}"
        yield UnsupportedSetting(strategy_path, reason)

    checks = settings.other_settings.get("optional_pre_call_checks") or []
    for check in checks if isinstance(checks, list) else [checks]:
        check_path = ("router_settings", "optional_pre_call_checks")
        if check == _RATE_LIMIT_CHECK and has_limits:
            reason = f"{check} enforces `rpm` and `tpm`, and {_LIMIT}"
            yield UnsupportedSetting(check_path, reason)
        elif check != _RATE_LIMIT_CHECK and has_alternatives:
            yield UnsupportedSetting(check_path, f"{check} changes which deployment is selected")

    has_tags = any(params.other_settings.keys() & {"tags", "tag_regex"} for params in all_params)
    if has_tags and settings.other_settings.get("enable_tag_filtering"):
        reason = "it selects deployments by tags that the proxy adds from keys, teams and headers"
        yield UnsupportedSetting(("router_settings", "enable_tag_filtering"), reason)
