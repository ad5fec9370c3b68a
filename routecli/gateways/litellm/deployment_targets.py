"""Converts LiteLLM deployments to model routes, and their own prices to `models:` entries."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import ValidationError

from routecli.base.errors import InputError
from routecli.base.formatting import truncate_repr
from routecli.base.hashing import hash_json
from routecli.base.yaml_document import YamlDocument
from routecli.catalog.model import ModelInfo
from routecli.catalog.sources.lookup import find_builtin_model
from routecli.catalog.sources.user_models import ModelSpec
from routecli.catalog.units import UNITS
from routecli.gateways.litellm.config import Deployment, LiteLLMConfig, get_variable_name
from routecli.gateways.litellm.model_groups import GroupMember
from routecli.policy.offered_options import list_offered_values
from routecli.policy.routes.model import ModelRoute

_TOKENS_PER_MTOK = 1_000_000
_PRICED_UNITS = {unit.litellm_key: unit for unit in UNITS if unit.litellm_key and not unit.is_fee}
_REQUEST_PARAMS = (
    *("temperature", "top_p", "top_k", "seed", "stop", "max_tokens", "logprobs", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "thinking", "verbosity", "response_format"),
    *("tool_choice", "parallel_tool_calls", "extra_body", "api_version"),
)
_DEFAULT_CACHE_TTL = "5m"
_REGION_PARAMS = ("aws_region_name", "vertex_location")
# The catalog calls the providers' default tier `standard`.
_DEFAULT_SERVICE_TIERS = ("auto", "default")


class DeploymentRoute(ModelRoute):
    """The route to one deployment. A live call sends `litellm_model` as the config writes it."""

    is_policy_key: ClassVar[bool] = False

    litellm_model: str

    def get_litellm_model(self, model: ModelInfo) -> str | None:
        return self.litellm_model if "/" in self.litellm_model else model.litellm_model


class DeploymentTargets:
    """Builds the route to each deployment of `config`, which was read from `document`.

    Attributes:
        model_specs: The `models:` entries of the deployments built so far, by name.
    """

    def __init__(self, config: LiteLLMConfig, document: YamlDocument) -> None:
        self.model_specs: dict[str, ModelSpec] = {}
        self._config = config
        self.document = document
        self._routes: dict[GroupMember, DeploymentRoute] = {}

    def get_route(self, member: GroupMember) -> DeploymentRoute:
        """Return the route that calls `member`."""
        if member not in self._routes:
            try:
                self._routes[member] = self._build_route(member)
            except ValidationError as error:
                details = error.errors()[0]
                message = details["msg"].removeprefix("Value error, ").rstrip(".")
                field = details["loc"][0] if details["loc"] else "litellm_params"
                raise self._build_error(member.deployment_index, f"{field}: {message}.") from None
        return self._routes[member]

    def validate_pattern(self, index: int) -> None:
        """Raise `InputError` if the wildcard deployment at `index` sets prices."""
        if self._collect_rates(index):
            raise self._build_error(
                index,
                "`input_cost_per_token` and the other prices cannot be replayed on a wildcard "
                "deployment. List its models, or price them with --models.",
            )

    def get_forced_params(self, member: GroupMember) -> dict[str, Any]:
        """Return the parameters of `member` that replace a caller's own."""
        if member.router_index < 0:
            return {}
        tier = self._config.model_list[member.router_index].fixed_tier
        return tier.params if tier else {}

    def _build_route(self, member: GroupMember) -> DeploymentRoute:
        index = member.deployment_index
        params = self._merge_params(self._config.model_list[index]) | self.get_forced_params(member)
        model = self._resolve_model_name(index, member.model)
        request_params = {key: params[key] for key in _REQUEST_PARAMS if key in params}
        if "max_completion_tokens" in params:
            request_params["max_tokens"] = params["max_completion_tokens"]
        if isinstance(extra_body := request_params.get("extra_body"), dict):
            # The tier is a route option, which is replayed and is not sent by `record`.
            request_params["extra_body"] = {
                k: v for k, v in extra_body.items() if k != "service_tier"
            }
            if not request_params["extra_body"]:
                del request_params["extra_body"]
        if "api_version" in request_params:
            request_params["api_version"] = _resolve_text(request_params["api_version"])
        region = next((params[key] for key in _REGION_PARAMS if key in params), None)
        api_key_env = get_variable_name(params.get("api_key"))
        return DeploymentRoute.model_validate(
            {
                "model": self._register_model(index, model),
                "litellm_model": model,
                # An unset variable stays as written, so that a live call fails, and its key is not
                # sent to the provider's default host.
                "base_url": _resolve_text(params.get("api_base") or params.get("base_url")),
                "api_key": None if api_key_env else params.get("api_key"),
                "api_key_env": api_key_env,
                "region": _resolve_text(region),
                "params": request_params or None,
                **self._collect_options(model, params),
            }
        )

    def _merge_params(self, deployment: Deployment) -> dict[str, Any]:
        """Merge the default parameters, the named credential and the deployment's own."""
        own_params = deployment.litellm_params
        params = dict(self._config.settings.default_litellm_params)
        params |= own_params.other_settings
        if own_params.api_base:
            params["api_base"] = own_params.api_base
        if own_params.api_key:
            params["api_key"] = own_params.api_key.get_secret_value()
        for credential in self._config.credential_list:
            if credential.credential_name == own_params.litellm_credential_name:
                params = credential.credential_values | params
        return params

    def _resolve_model_name(self, index: int, model: str) -> str:
        """Return `model` with its provider, reading it from the environment if necessary."""
        if variable_name := get_variable_name(model):
            model = os.environ.get(variable_name, "")
            # Any other value could be a secret, and a model's name is printed.
            if not (model and find_builtin_model(model)):
                raise self._build_error(
                    index,
                    f"`model` is read from the environment variable {truncate_repr(variable_name)}"
                    ", which must be set to a model that `routecli models` lists.",
                )
        provider = self._config.model_list[index].litellm_params.custom_llm_provider
        return f"{provider}/{model.removeprefix(f'{provider}/')}" if provider else model

    def _collect_options(self, model: str, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the route options in `params`, less those that `drop_params` removes."""
        options = {key: params.get(key) for key in ("reasoning_effort", "service_tier")}
        if isinstance(extra_body := params.get("extra_body"), dict):
            options["service_tier"] = extra_body.get("service_tier", options["service_tier"])
        if isinstance(options["reasoning_effort"], dict):
            options["reasoning_effort"] = options["reasoning_effort"].get("effort")
        if "thinking" in params:
            options["reasoning_effort"] = None
        if options["service_tier"] in _DEFAULT_SERVICE_TIERS:
            options["service_tier"] = "standard"
        builtin_model = find_builtin_model(model)
        if builtin_model and builtin_model.charges_for_cache_writes:
            options["cache_ttl"] = _find_cache_ttl(params.get("cache_control_injection_points"))
        if builtin_model and params.get("drop_params", self._config.litellm_settings.drop_params):
            return {
                key: value
                for key, value in options.items()
                if value in list_offered_values(builtin_model, key)
            }
        return options

    def _register_model(self, index: int, model: str) -> str:
        """Return the catalog name for `model`, adding an entry if the deployment prices it."""
        deployment = self._config.model_list[index]
        if deployment.is_pattern:
            return model
        rates = self._collect_rates(index)
        base_name = deployment.model_info.base_model or deployment.litellm_params.base_model
        like = next(
            (name for name in (base_name, model) if name and find_builtin_model(name)), None
        )
        if not like and not rates.keys() >= {"input_usd_per_mtok", "output_usd_per_mtok"}:
            return model  # A --models file can price it.
        if like == model and not rates:
            return model
        protocol, separator, _ = model.partition("/")
        fields: dict[str, object] = {
            "like": like,
            "provider": protocol if separator else None,
            "litellm_model": model,
        }
        fields |= rates
        if not like:
            fields["context_window"] = deployment.model_info.max_input_tokens or None
        spec = ModelSpec.model_validate({k: v for k, v in fields.items() if v is not None})
        # An entry with the name of a catalog model would also reprice it for other policies.
        name = model
        if find_builtin_model(model) or self.model_specs.get(model, spec) != spec:
            name = f"{model}#{hash_json(fields)[:6]}"
        self.model_specs[name] = spec
        return name

    def _collect_rates(self, index: int) -> dict[str, Any]:
        """Return the prices of the deployment at `index`, as fields of a `models:` entry."""
        deployment = self._config.model_list[index]
        settings = deployment.model_info.other_settings | deployment.litellm_params.other_settings
        rates = {}
        for key in _PRICED_UNITS.keys() & settings.keys():
            try:
                usd_per_mtok = float(settings[key]) * _TOKENS_PER_MTOK
            except TypeError, ValueError:
                raise self._build_error(index, f"`{key}` must be a number.") from None
            rates[_PRICED_UNITS[key].rate_field] = round(usd_per_mtok, 9)
        return dict(sorted(rates.items()))

    def _build_error(self, index: int, message: str) -> InputError:
        return InputError(f"{self.document.locate_path(('model_list', index))}: {message}")


def _find_cache_ttl(injection_points: object) -> object:
    """Return the cache lifetime that the first of `injection_points` requests, if there is one."""
    match injection_points:
        case [{"control": {"ttl": ttl}}, *_]:
            return ttl
        case [_, *_]:
            return _DEFAULT_CACHE_TTL
    return None


def _resolve_text(value: object) -> object:
    """Return the variable that `value` names if it is set, or else `value`."""
    variable_name = get_variable_name(value)
    return os.environ.get(variable_name) or value if variable_name else value
