"""The deployments for a model route, with the credentials and settings of the base config."""

import re
from collections.abc import Sequence
from typing import Any

from routecli.base.formatting import format_list
from routecli.catalog.sources.lookup import find_builtin_model
from routecli.gateways.export_context import ExportContext
from routecli.gateways.litellm.base_config import Deployment, copy_unshared
from routecli.gateways.litellm.exporter import build_litellm_params
from routecli.gateways.litellm.group_rules import RequestedGroup, resolve_deployment_model
from routecli.policy.endpoint import PLACEHOLDER_API_KEY
from routecli.policy.routes.model import ModelRoute

# These describe a model, so they are wrong for another one.
_MODEL_KEY_PATTERN = re.compile(
    r".*cost.*|supports_.*|max_(in|out)put_tokens|base_model|reasoning_effort|thinking|model_id"
)
# These describe how a group serves its callers. Any other parameter may be a credential, so it
# stays with its endpoint.
_GROUP_PARAMS = frozenset(
    {
        *("timeout", "stream_timeout", "num_retries", "max_retries", "tags", "guardrails"),
        *("temperature", "top_p", "seed", "stop", "max_tokens", "drop_params"),
    }
)
_SELECTION_PARAMS = frozenset({"weight", "order"})
_REASONING_PARAMS = frozenset({"reasoning_effort", "thinking"})
_SECTIONS = ("litellm_params", "model_info")
_ADDRESS_PARAMS = frozenset({"api_base", "api_key", "aws_region_name", "vertex_location"})


class DeploymentBuilder:
    """Builds the deployments that replace those of one model group."""

    def __init__(
        self, group: RequestedGroup, base_deployments: Sequence[Deployment], context: ExportContext
    ) -> None:
        self._group = group
        self._base_deployments = base_deployments
        self._context = context
        self._catalog = group.catalog

    def build_deployments(self, route: ModelRoute) -> list[Deployment]:
        """Build the deployments that serve `route`. The caller sets their `model_name`."""
        if route.is_recorded:
            return [self._apply_options(entry, route) for entry in self._group.deployments]
        model = self._catalog.resolve_model(route.model, route.provider)
        params = build_litellm_params(self._catalog, route, self._context)
        address = {key: params[key] for key in params.keys() & _ADDRESS_PARAMS}
        protocol = _get_protocol(params)

        def serves_model(deployment: Deployment) -> bool:
            other_model = resolve_deployment_model(deployment, self._catalog)
            is_same_model = other_model and other_model.key == model.key
            return bool(is_same_model) and _has_address(deployment, address)

        def can_serve_model(deployment: Deployment) -> bool:
            is_same_protocol = _get_protocol(deployment["litellm_params"]) == protocol
            is_known_host = "api_base" in address or _is_provider_host(deployment)
            return is_same_protocol and is_known_host and _has_address(deployment, address)

        options = {key: params[key] for key in params if key not in {"model", *_ADDRESS_PARAMS}}
        if deployments := list(filter(serves_model, self._group.deployments)):
            return [_update_params(entry, options) for entry in deployments]

        # The group keeps its own keys, unless the model is known to be on another host.
        source = next(filter(serves_model, self._base_deployments), None)
        deployments = [
            entry
            for entry in filter(can_serve_model, self._group.deployments)
            if not source or _get_host(entry) == _get_host(source)
        ]
        if deployments:
            model_settings = _select_model_settings(source) if source else {}
            options["model"] = (source["litellm_params"] if source else params)["model"]
            deployments = [
                self._replace_model_settings(entry, model_settings) for entry in deployments
            ]
            return [_update_params(entry, options) for entry in deployments]
        if source:
            return [
                self._move_group_to(
                    source["litellm_params"], options, _select_model_settings(source)
                )
            ]
        if source := next(filter(can_serve_model, self._base_deployments), None):
            return [
                self._move_group_to(
                    source["litellm_params"], options | {"model": params["model"]}, {}
                )
            ]
        if "api_key" not in params:
            self._context.notes.append(
                f"The base config has no deployment for {params['model']}, so the proxy reads the "
                "credentials from that provider's default environment variables."
            )
        return [self._move_group_to(params, options, {})]

    def _move_group_to(
        self, endpoint_params: dict[str, Any], options: dict[str, Any], model_settings: Deployment
    ) -> Deployment:
        """Return the group's first deployment, moved to another endpoint.

        Args:
            endpoint_params: The `litellm_params` of a deployment on that endpoint.
            options: The `litellm_params` that the policy sets.
            model_settings: The prices and limits of the new model, by section.
        """
        deployment = self._replace_model_settings(self._group.deployments[0], model_settings)
        old_params = deployment["litellm_params"]
        params = {"model": endpoint_params["model"]}
        for key, value in endpoint_params.items():
            if not (key in _GROUP_PARAMS or key in _SELECTION_PARAMS or _is_model_key(key)):
                params[key] = value
        for key, value in old_params.items():
            if key in _GROUP_PARAMS or _is_model_key(key):
                params[key] = value
        self._add_removal_note(old_params.keys() - params.keys())
        return _update_params(deployment | {"litellm_params": params}, options)

    def _replace_model_settings(self, deployment: Deployment, settings: Deployment) -> Deployment:
        """Return a copy of `deployment` in which `settings` replace those of its own model."""
        result: Deployment = copy_unshared(deployment)
        for section in _SECTIONS:
            old_values = result.get(section) or {}
            values = {key: value for key, value in old_values.items() if not _is_model_key(key)}
            values |= settings.get(section, {})
            self._add_removal_note(old_values.keys() - values.keys())
            if values:
                result[section] = values
            elif old_values:
                del result[section]
        return result

    def _add_removal_note(self, keys: set[str]) -> None:
        if keys:
            self._context.notes.append(
                f"`{self._group.name}`: these settings of the previous model or endpoint are not "
                f"applied to the new one: {format_list(sorted(keys))}."
            )

    def _apply_options(self, deployment: Deployment, route: ModelRoute) -> Deployment:
        """Return `deployment` with the options of `route`, a route to `recorded`."""
        if not route.options:
            return _update_params(deployment, {})
        model = resolve_deployment_model(deployment, self._catalog)
        if not model or not model.prices:
            self._context.add_model_error(
                route.model, f"its options require a known model, and `{self._group.name}` has none"
            )
            return _update_params(deployment, {})
        protocol = _get_protocol(deployment["litellm_params"])
        named_route = ModelRoute.model_validate(
            {"model": model.name, "provider": protocol or None, **route.options.to_policy_keys()}
        )
        params = build_litellm_params(self._catalog, named_route, self._context)
        options = {key: params[key] for key in params if key not in {"model", *_ADDRESS_PARAMS}}
        return _update_params(deployment, options)


def _is_model_key(key: object) -> bool:
    return bool(_MODEL_KEY_PATTERN.fullmatch(str(key)))


def _select_model_settings(deployment: Deployment) -> Deployment:
    """Return the prices and limits that `deployment` states for its model, by section."""
    return {
        section: {
            key: value
            for key, value in (deployment.get(section) or {}).items()
            if _is_model_key(key) and key not in _REASONING_PARAMS
        }
        for section in _SECTIONS
    }


def _get_host(deployment: Deployment) -> tuple[str, object]:
    params = deployment["litellm_params"]
    return _get_protocol(params), params.get("api_base")


def _get_protocol(params: dict[str, Any]) -> str:
    """Return the provider prefix of the model in `params`, which LiteLLM may have to infer."""
    prefix, separator, _ = params["model"].partition("/")
    if protocol := params.get("custom_llm_provider") or (separator and prefix):
        return str(protocol)
    builtin_model = find_builtin_model(params["model"])
    return builtin_model.provider if builtin_model else ""


def _is_provider_host(deployment: Deployment) -> bool:
    """Return whether `deployment` calls its provider, and not a compatible server."""
    params = deployment["litellm_params"]
    if _get_protocol(params) != "openai" or not params.get("api_base"):
        return True
    builtin_model = find_builtin_model(params["model"].removeprefix("openai/"))
    return builtin_model is not None and builtin_model.provider == "openai"


def _has_address(deployment: Deployment, address: dict[str, Any]) -> bool:
    """Return whether `deployment` has the `address` that a policy or a models file sets."""
    params = deployment["litellm_params"]
    return all(
        str(params.get(key)).rstrip("/") == value
        for key, value in address.items()
        if value != PLACEHOLDER_API_KEY
    )


def _update_params(deployment: Deployment, params: dict[str, Any]) -> Deployment:
    """Return a copy of `deployment` with `params`. An `extra_body` is merged into its own."""
    result: Deployment = copy_unshared(deployment)
    old_body = result["litellm_params"].get("extra_body")
    result["litellm_params"] |= copy_unshared(params)
    if isinstance(old_body, dict):
        result["litellm_params"]["extra_body"] = old_body | params.get("extra_body", {})
    return result
