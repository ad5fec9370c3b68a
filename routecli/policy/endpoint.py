"""Resolves a model in a policy to its URL, API key and request parameters."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self
lazy from urllib.parse import urlsplit

import msgspec
from pydantic import Field, SecretStr, field_validator, model_validator

from routecli.base.config_model import ConfigKeyError, ConfigModel
from routecli.base.errors import InputError
from routecli.base.formatting import format_suggestion, truncate_repr
from routecli.base.hashing import hash_json
from routecli.catalog.call_options import NO_OPTIONS, CallOptions, parse_cache_ttl_s
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import ModelInfo
from routecli.catalog.sources.lookup import find_builtin_model
from routecli.policy.offered_options import (
    REASONING_EFFORTS,
    REQUESTABLE_TIERS,
    configure_model,
    get_variant_key,
)
lazy from routecli.catalog.sources.genai_prices_source import normalize_provider

# In a policy, this name stands for the model that served each task. It is not a catalog name.
RECORDED_MODEL = "recorded"
# Sent to a custom `base_url` that has no key. Without it, litellm would send the provider's real
# key from the environment to that host.
PLACEHOLDER_API_KEY = "no-key"
# These protocols send only the key that they are given. The others look up ambient credentials.
_API_KEY_ONLY_PROTOCOLS = ("openai", "anthropic", "ollama", "ollama_chat")
# An allowlist, because other parameters can redirect a call, repeat it or raise its maximum cost.
_ALLOWED_PARAMS = (
    *("temperature", "top_p", "top_k", "seed", "stop", "max_tokens", "logprobs", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "reasoning_effort", "thinking", "verbosity"),
    *("response_format", "tool_choice", "parallel_tool_calls", "extra_body", "api_version"),
)
_FORBIDDEN_EXTRA_BODY_KEYS = frozenset(
    {"model", "models", "n", "best_of", "max_tokens", "max_completion_tokens"}
)
_REGION_PARAM_BY_PROTOCOL = {"bedrock": "aws_region_name", "vertex_ai": "vertex_location"}
OPTION_KEYS = ("cache_ttl", "service_tier", "reasoning_effort")
_TIERS_BY_NAME = {tier.name.lower(): tier for tier in REQUESTABLE_TIERS}


class ModelTarget(ConfigModel):
    """A model name, with optional overrides of its endpoint and of the request's options."""

    model: Annotated[str, Field(min_length=1)]
    provider: str | None = None
    base_url: str | None = None
    api_key: SecretStr | None = None
    api_key_env: str | None = None
    region: str | None = None
    cache_ttl: str | None = None
    service_tier: str | None = None
    reasoning_effort: str | None = None
    params: dict[str, Any] | None = None

    @field_validator("cache_ttl", mode="before")
    @classmethod
    def _validate_cache_ttl(cls, value: object) -> object:
        if value is not None and parse_cache_ttl_s(str(value)) is None:
            raise ValueError(
                f"{truncate_repr(value)} is not a cache lifetime. Use `none`, or a whole number "
                "with a unit, such as 5m or 1h."
            )
        return value

    @field_validator("service_tier")
    @classmethod
    def _validate_service_tier(cls, value: str | None) -> str | None:
        return _validate_choice(value, _TIERS_BY_NAME, "a service tier")

    @field_validator("reasoning_effort")
    @classmethod
    def _validate_reasoning_effort(cls, value: str | None) -> str | None:
        return _validate_choice(value, REASONING_EFFORTS, "a reasoning effort")

    @model_validator(mode="after")
    def _validate_effort_param(self) -> Self:
        effort = (self.params or {}).get("reasoning_effort")
        _validate_choice(effort and str(effort), REASONING_EFFORTS, "a reasoning effort")
        if self.reasoning_effort and (effort or "thinking" in (self.params or {})):
            raise ConfigKeyError(
                "params",
                "`reasoning_effort` is set on the route, so `params` cannot also set "
                "`reasoning_effort` or `thinking`. Remove one.",
            )
        return self

    def configure_model(self, model: ModelInfo) -> ModelInfo:
        """Apply this target's options and `params` to its catalog entry `model`."""
        return configure_model(model, self.options, self.params)

    def get_litellm_model(self, model: ModelInfo) -> str | None:
        """Return the `protocol/model` string for this target's catalog entry `model`, if known."""
        return model.litellm_model

    @property
    def options(self) -> CallOptions:
        """The request options that this target sets."""
        effort = self.reasoning_effort or (self.params or {}).get("reasoning_effort")
        if not (self.cache_ttl or self.service_tier or effort):
            return NO_OPTIONS
        return CallOptions(
            cache_ttl_s=parse_cache_ttl_s(self.cache_ttl) if self.cache_ttl else None,
            service_tier=_TIERS_BY_NAME[self.service_tier] if self.service_tier else None,
            reasoning_effort=effort,
        )

    @property
    def is_recorded(self) -> bool:
        """Whether the model is `recorded`, which differs from task to task."""
        return self.model == RECORDED_MODEL


class RecordedTarget(ModelTarget):
    """A catalog model that is called because it is the task's recorded model."""

    @classmethod
    def from_options(cls, model_name: str, options: CallOptions) -> Self:
        """Build the target that calls `model_name` with `options`."""
        return cls.model_validate({"model": model_name, **options.to_policy_keys()})


def _validate_choice(value: str | None, choices: Collection[str], description: str) -> str | None:
    """Return `value`, or raise `ValueError` if it is set and is not one of `choices`."""
    if value is not None and value not in choices:
        raise ValueError(
            f"{truncate_repr(value)} is not {description}. Use one of: {', '.join(choices)}."
        )
    return value


class EndpointAddress(msgspec.Struct, frozen=True):
    """The URL and key variable of a model, for callers that do not send requests via litellm."""

    base_url: str | None  # None selects the provider's default API.
    api_key_env: str | None

    @classmethod
    def from_target(cls, target: ModelTarget, model: ModelInfo) -> Self:
        """Apply the overrides in `target` to the catalog entry `model`."""
        # The catalog entry's key must not be sent to a different host.
        overrides_host = target.base_url not in (None, model.base_url)
        inherited_api_key_env = None if overrides_host else model.api_key_env
        api_key_env = target.api_key_env or inherited_api_key_env
        if api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", api_key_env):
            # The message omits the value, which is probably a secret.
            raise InputError(
                f"api_key_env of {target.model} must be the name of an environment variable, such "
                "as MY_API_KEY, not the key itself."
            )
        return cls(target.base_url or model.base_url, api_key_env)


@dataclass(frozen=True, eq=False)
class Endpoint:
    """The settings with which litellm calls one model."""

    name: str  # Written to the outcomes file, so it must resolve to `model`.
    model: ModelInfo
    target: ModelTarget = field(repr=False)
    max_tokens: int

    @property
    def variant_key(self) -> str:
        """The model's key, with any effort that its route sets. It identifies stored outcomes."""
        return get_variant_key(self.model)

    @property
    def display_name(self) -> str:
        return self.model.options.qualify_name(self.name)

    @cached_property
    def settings_hash(self) -> str:
        """A hash of the settings that affect responses.

        It excludes the URL, so stored outcomes remain valid when a model moves to another host.
        """
        served_name = self.model.litellm_model or self.model.key
        builtin_model = find_builtin_model(served_name)
        canonical_name = builtin_model.key if builtin_model else served_name
        return hash_json([canonical_name, self.model.params, self.max_tokens])[:8]

    @cached_property
    def base_url(self) -> str | None:
        url = self._address.base_url
        if url and not parse_url_host(url):
            # The message omits the value, which may contain credentials.
            raise InputError(
                f"base_url of {self.name} is not a URL. Use the form http://127.0.0.1:8080/v1."
            )
        return url

    @property
    def api_key_env(self) -> str | None:
        return self._address.api_key_env

    @cached_property
    def api_key(self) -> str | None:
        """The key to send, or None for litellm to read the provider's default variable."""
        if self.target.api_key:
            return self.target.api_key.get_secret_value().strip() or PLACEHOLDER_API_KEY
        if self.api_key_env:
            return os.environ.get(self.api_key_env, "").strip()
        return PLACEHOLDER_API_KEY if self.base_url else None

    @cached_property
    def litellm_model(self) -> str:
        """The `protocol/model` string that litellm expects."""
        if self.base_url:
            return self._get_custom_host_model()
        name = self.model.name
        explicit_name = self.target.get_litellm_model(self.model) or ""
        explicit_provider = normalize_provider(explicit_name.partition("/")[0])
        if self.target.provider and normalize_provider(self.target.provider) != explicit_provider:
            return f"{self.target.provider}/{name}"
        if explicit_name:
            return explicit_name
        return name if "/" in name else f"{self.model.provider}/{name}"

    @property
    def protocol(self) -> str:
        return self.litellm_model.partition("/")[0]

    @cached_property
    def litellm_arguments(self) -> dict[str, Any]:
        """The keyword arguments of a litellm call, except for the messages and tools."""
        self._validate_params()
        if not self.model.prices:
            raise InputError(
                f"model {self.name} has no price, so a budget cannot limit its cost. Add its "
                "prices with --models."
            )
        api_base = self.base_url and self.base_url.rstrip("/")
        if api_base and self.protocol == "anthropic":
            api_base = api_base.removesuffix("/v1")
        arguments = {
            "model": self.litellm_model,
            "max_tokens": self.max_tokens,
            "api_base": api_base,
            "api_key": self.api_key,
        }
        if region_param := _REGION_PARAM_BY_PROTOCOL.get(self.protocol):
            arguments[region_param] = self.target.region
        defined_arguments = {name: value for name, value in arguments.items() if value is not None}
        return self.model.params | defined_arguments

    @cached_property
    def _address(self) -> EndpointAddress:
        return EndpointAddress.from_target(self.target, self.model)

    def _get_custom_host_model(self) -> str:
        """Return the litellm model string for a custom `base_url`.

        With no API key, a protocol that would send ambient credentials is replaced by `openai`.
        """
        qualified_name = self.target.get_litellm_model(self.model) or f"openai/{self.model.name}"
        protocol, _, served_name = qualified_name.partition("/")
        if not served_name:
            return f"openai/{protocol}"
        if protocol in _API_KEY_ONLY_PROTOCOLS or self.api_key != PLACEHOLDER_API_KEY:
            return qualified_name
        return f"openai/{served_name}"

    def _validate_params(self) -> None:
        """Raise `InputError` if the model's `params` have an invalid value or a forbidden key."""
        prefix = f"params of {self.name}"
        if type(self.max_tokens) is not int or self.max_tokens < 1:
            raise InputError(
                f"{prefix}: max_tokens is {truncate_repr(self.max_tokens)}, but must be a "
                "positive integer."
            )
        extra_body = self.model.params.get("extra_body", {})
        if not isinstance(extra_body, dict):
            raise InputError(
                f"{prefix}: extra_body has type {type(extra_body).__name__}, but must be a mapping."
            )
        forbidden_names = self.model.params.keys() - _ALLOWED_PARAMS
        forbidden_names |= extra_body.keys() & _FORBIDDEN_EXTRA_BODY_KEYS
        if forbidden_names:
            name = min(forbidden_names)
            suggestion = format_suggestion(name, set(_ALLOWED_PARAMS) - {name})
            hint = suggestion or f" `params` accepts: {', '.join(_ALLOWED_PARAMS)}."
            raise InputError(f"{prefix}: {truncate_repr(name)} is not allowed.{hint}")


class EndpointRegistry:
    """One endpoint per model and route effort, because outcomes are stored by those two.

    If several targets resolve to the same pair, the first one defines its endpoint. It omits the
    target's `cache_ttl` and `service_tier`, which do not change answers and are replayed instead.
    """

    def __init__(
        self, catalog: ModelCatalog, max_tokens: int, targets: Iterable[ModelTarget]
    ) -> None:
        self._catalog = catalog
        self._max_tokens = max_tokens
        self._endpoints_by_key: dict[str, Endpoint] = {}
        for target in targets:
            if self.get_endpoint(target).model.params != self._resolve_model(target).params:
                raise InputError(
                    f"routes to {target.model} have different `params`, but outcomes are stored by "
                    "model. Give each set of `params` its own `models:` entry, with "
                    f"`like: {target.model}`."
                )

    def get_endpoint(self, target: ModelTarget) -> Endpoint:
        """Return the endpoint for the model of `target`, creating it on first use."""
        model = self._resolve_model(target)
        key = get_variant_key(model)
        if key not in self._endpoints_by_key:
            self._endpoints_by_key[key] = self._build_endpoint(target, model)
        return self._endpoints_by_key[key]

    def get_endpoint_by_key(self, variant_key: str) -> Endpoint:
        """Return the endpoint with `variant_key`, which is a key of `get_settings_hashes()`."""
        return self._endpoints_by_key[variant_key]

    def get_settings_hashes(self) -> dict[str, str]:
        """Return each endpoint's `settings_hash` by its model's variant key."""
        return {key: endpoint.settings_hash for key, endpoint in self._endpoints_by_key.items()}

    def _resolve_model(self, target: ModelTarget) -> ModelInfo:
        model = self._catalog.resolve_model(target.model, target.provider)
        options = replace(target.options, cache_ttl_s=None, service_tier=None)
        return configure_model(model, options, target.params)

    def _build_endpoint(self, target: ModelTarget, model: ModelInfo) -> Endpoint:
        requires_provider_prefix = self._catalog.resolve_model(model.name).key != model.key
        name = f"{target.provider}/{model.name}" if requires_provider_prefix else model.name
        default_max_tokens = min(self._max_tokens, model.max_output_tokens or self._max_tokens)
        return Endpoint(name, model, target, model.params.get("max_tokens", default_max_tokens))


def parse_url_host(url: str) -> str | None:
    """Return the host and port of `url`, or None if it is not a valid HTTP or HTTPS URL.

    The result is safe to display: the user info, path and query may contain a key, and are dropped.
    """
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts.netloc.rpartition("@")[2] if is_valid else None
