"""The parts of a LiteLLM proxy config that affect routing, prices and endpoints.

A config is only data here: its callbacks, custom providers and includes are never loaded.
"""

import os
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from routecli.base.config_model import ConfigKeyError, ConfigModel, NonNegative, OneOrMany
from routecli.base.formatting import truncate_repr

ENVIRONMENT_PREFIX = "os.environ/"
WILDCARD = "*"
AUTO_ROUTER_PREFIX = "auto_router/"
_TIER_NAMES = ("SIMPLE", "MEDIUM", "COMPLEX", "REASONING")
_MAX_WILDCARD_COUNT = 3  # Matching time is polynomial, with this degree.
_MAX_RETRY_COUNT = 100
_MAX_FALLBACK_DEPTH = 100
# The keys of `router_settings` that LiteLLM also reads from `litellm_settings`.
_MODULE_SETTING_KEYS = (
    *("num_retries", "allowed_fails", "max_fallbacks"),
    *("fallbacks", "default_fallbacks", "context_window_fallbacks"),
)


def get_variable_name(value: object) -> str | None:
    """Return NAME if `value` is `os.environ/NAME`."""
    if isinstance(value, str) and value.startswith(ENVIRONMENT_PREFIX):
        return value.removeprefix(ENVIRONMENT_PREFIX)
    return None


def _resolve_number(raw_value: object) -> object:
    """Read `raw_value` from the environment if it names a variable. No error quotes its value."""
    name = get_variable_name(raw_value)
    if name is None:
        return raw_value
    try:
        return float(os.environ[name])
    except KeyError, ValueError:
        raise ValueError(
            f"the environment variable {truncate_repr(name)} must be set to a number."
        ) from None


Number = Annotated[NonNegative, BeforeValidator(_resolve_number)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_resolve_number)]
RetryCount = Annotated[int, Field(ge=0, le=_MAX_RETRY_COUNT), BeforeValidator(_resolve_number)]
GroupNames = Annotated[tuple[str, ...], OneOrMany]
# Each entry maps one name to the groups that it falls back to.
FallbackEntries = tuple[dict[str, GroupNames], ...]


class _Section(ConfigModel):
    """A mapping whose undeclared keys are kept, unvalidated, in `other_settings`."""

    other_settings: dict[str, Any] = Field(default_factory=dict, repr=False)

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Drop the null values of `raw_value`, and collect its undeclared keys."""
        if not isinstance(raw_value, dict):
            # The value is not quoted, because it may be a key at the wrong indentation.
            raise ValueError(f"expected a mapping, but found {type(raw_value).__name__}.")
        settings = {str(key): value for key, value in raw_value.items() if value is not None}
        declared = {key: settings.pop(key) for key in cls.model_fields if key in settings}
        return declared | {"other_settings": settings}


class DeploymentParams(_Section):
    """A deployment's `litellm_params`. Prices and request parameters are in `other_settings`."""

    model: Annotated[str, Field(min_length=1)]
    custom_llm_provider: str | None = None
    base_model: str | None = None
    api_base: str | None = Field(None, repr=False)
    api_key: SecretStr | None = None
    litellm_credential_name: str | None = None
    weight: Number | None = None
    rpm: Number | None = None
    tpm: Number | None = None
    order: int | None = None
    num_retries: RetryCount | None = None
    timeout: Number | None = None
    cooldown_time: Number | None = None


class DeploymentInfo(_Section):
    """A deployment's `model_info`. Prices are in `other_settings`."""

    id: str | None = None
    mode: str | None = None
    base_model: str | None = None
    max_input_tokens: Count | None = None
    allowed_fails: Count | None = None
    allowed_fails_policy: dict[str, Count | None] | None = None
    cooldown_time: Number | None = None


class FixedTier(NamedTuple):
    """The group that a complexity router always selects, and the parameters that it forces."""

    group_name: str
    params: dict[str, Any]


class Deployment(_Section):
    """An entry of `model_list`. The entries that share a `model_name` form a model group."""

    model_name: Annotated[str, Field(min_length=1)]
    litellm_params: DeploymentParams
    model_info: DeploymentInfo = Field(default_factory=DeploymentInfo)

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Use an `rpm` or `tpm` beside `litellm_params` as its default, as LiteLLM does."""
        if isinstance(raw_value, dict) and isinstance(raw_value.get("litellm_params"), dict):
            limits = {key: raw_value[key] for key in ("rpm", "tpm") if key in raw_value}
            raw_value = raw_value | {"litellm_params": limits | raw_value["litellm_params"]}
        return super().expand_shorthand(raw_value)

    @field_validator("model_name")
    @classmethod
    def _validate_wildcard_count(cls, name: str) -> str:
        if name.count(WILDCARD) > _MAX_WILDCARD_COUNT:
            raise ValueError(
                f"model_name {truncate_repr(name)} exceeds the limit of {_MAX_WILDCARD_COUNT} "
                "wildcards."
            )
        return name

    @property
    def is_pattern(self) -> bool:
        """Whether the model depends on the requested name."""
        return WILDCARD in self.model_name and WILDCARD in self.litellm_params.model

    @property
    def is_auto_router(self) -> bool:
        return self.litellm_params.model.startswith(AUTO_ROUTER_PREFIX)

    @cached_property
    def fixed_tier(self) -> FixedTier | None:
        """The tier of a complexity router whose tiers are all equal, as `export --base` writes."""
        config = self.litellm_params.other_settings.get("complexity_router_config")
        if not (self.is_auto_router and isinstance(config, dict)):
            return None
        tiers = config.get("tiers")
        if not isinstance(tiers, dict) or config.get("classifier_type", "heuristic") != "heuristic":
            return None
        first_tier = tiers.get(_TIER_NAMES[0])
        if any(tiers.get(name) != first_tier for name in (*_TIER_NAMES, *tiers)):
            return None
        match first_tier:
            case {"model_name": str(group_name), "litellm_params": dict(params)}:
                return FixedTier(group_name, params)
            case {"model_name": str(group_name)} | str(group_name):
                return FixedTier(group_name, {})
        return None


class Credential(_Section):
    """An entry of `credential_list`, which deployments refer to by name."""

    credential_name: str
    credential_values: dict[str, Any] = Field(default_factory=dict, repr=False)


class RouterSettings(_Section):
    """`router_settings`, with LiteLLM's defaults."""

    routing_strategy: Literal[
        "simple-shuffle",
        "cost-based-routing",
        "latency-based-routing",
        "usage-based-routing",
        "usage-based-routing-v2",
        "least-busy",
        "lar1",
    ] = "simple-shuffle"
    model_group_alias: dict[str, str] = Field(default_factory=dict)
    enable_pre_call_checks: bool = False
    timeout: Number | None = None
    num_retries: RetryCount = 2
    retry_after: Number = 0
    retry_policy: dict[str, RetryCount | None] = Field(default_factory=dict)
    model_group_retry_policy: dict[str, dict[str, RetryCount | None]] = Field(default_factory=dict)
    fallbacks: FallbackEntries = ()
    default_fallbacks: GroupNames = ()
    context_window_fallbacks: FallbackEntries = ()
    max_fallbacks: Annotated[int, Field(ge=0, le=_MAX_FALLBACK_DEPTH)] = 5
    allowed_fails: Count | None = None
    allowed_fails_policy: dict[str, Count | None] | None = None
    cooldown_time: Number | None = None
    disable_cooldowns: bool = False
    default_litellm_params: dict[str, Any] = Field(default_factory=dict, repr=False)

    @field_validator("model_group_alias", mode="before")
    @classmethod
    def _expand_aliases(cls, aliases: object) -> object:
        """Reduce each `{model: GROUP, hidden: true}` to GROUP."""
        if not isinstance(aliases, dict):
            return aliases
        return {
            alias: target.get("model") if isinstance(target, dict) else target
            for alias, target in aliases.items()
        }

    @field_validator("fallbacks", "context_window_fallbacks")
    @classmethod
    def _validate_entries(cls, entries: FallbackEntries) -> FallbackEntries:
        for index, entry in enumerate(entries):
            if len(entry) != 1:
                raise ConfigKeyError(
                    index,
                    f"a fallback entry has {len(entry)} keys, but LiteLLM requires exactly one. "
                    "Write one list item for each model group.",
                )
        return entries


class ModuleSettings(RouterSettings):
    """`litellm_settings`, which supplies defaults for some of the router's settings."""

    request_timeout: Number | None = None
    drop_params: bool = False


class LiteLLMConfig(_Section):
    """A proxy config. `settings` holds the router's effective settings."""

    model_list: Annotated[tuple[Deployment, ...], Field(min_length=1)]
    credential_list: tuple[Credential, ...] = ()
    router_settings: RouterSettings = Field(default_factory=RouterSettings)
    litellm_settings: ModuleSettings = Field(default_factory=ModuleSettings)

    @model_validator(mode="after")
    def _validate_credential_names(self) -> LiteLLMConfig:
        names = [credential.credential_name for credential in self.credential_list]
        if len(set(names)) < len(names):
            raise ConfigKeyError("credential_list", "two credentials share a `credential_name`.")
        return self

    @cached_property
    def settings(self) -> RouterSettings:
        """`router_settings`, with `litellm_settings` where LiteLLM uses it as a default."""
        defaults = {
            key: getattr(self.litellm_settings, key)
            for key in _MODULE_SETTING_KEYS
            if key not in self.router_settings.model_fields_set
        }
        return self.router_settings.model_copy(update=defaults)

    @cached_property
    def groups(self) -> dict[str, tuple[int, ...]]:
        """The indices in `model_list` of each model group's deployments, by `model_name`."""
        groups: dict[str, list[int]] = {}
        for index, deployment in enumerate(self.model_list):
            groups.setdefault(deployment.model_name, []).append(index)
        return {name: tuple(indices) for name, indices in groups.items()}

    def get_section_name(self, key: str) -> str:
        """Return the section that gives the router setting `key` its effective value."""
        is_module_setting = key in _MODULE_SETTING_KEYS
        if is_module_setting and key not in self.router_settings.model_fields_set:
            return "litellm_settings"
        return "router_settings"

    def get_timeout_s(self, deployment: Deployment) -> float | None:
        """Return the timeout of a call to `deployment`, or None if the config sets none."""
        timeouts_s = (
            deployment.litellm_params.timeout,
            self.settings.timeout,
            self.litellm_settings.request_timeout,
        )
        return next(filter(None, timeouts_s), None)
