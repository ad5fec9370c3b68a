"""The LiteLLM config that `export --base` modifies, as plain data with lookups by model name."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from routecli.base.errors import InputError
from routecli.base.yaml_document import read_yaml_document
from routecli.gateways.litellm.config import LiteLLMConfig
from routecli.gateways.litellm.model_groups import ModelGroups

type Deployment = dict[str, Any]

FALLBACK_KEYS = ("fallbacks", "context_window_fallbacks", "content_policy_fallbacks")
_SETTINGS_SECTIONS = ("router_settings", "litellm_settings")  # In order of precedence.


def read_base_config(path: Path) -> tuple[str, BaseConfig]:
    """Return the text of the config at `path`, and its content as the proxy reads it."""
    document = read_yaml_document(path)
    if not isinstance(document.content, dict):
        raise InputError(f"--base {path}: expected a LiteLLM config with a `model_list`.")
    if document.content.get("include"):
        raise InputError(
            f"--base {path}: `include` is not supported, because an included file can add "
            "deployments to any model group. Merge the files into one."
        )
    model_groups = ModelGroups(document.parse_as(LiteLLMConfig))
    try:
        text = path.read_bytes().decode("utf-8-sig")
        config = BaseConfig(yaml.safe_load(text), model_groups)
    except ValueError, yaml.YAMLError:
        raise InputError(f"--base {path}: not valid YAML 1.1 in UTF-8.") from None
    if not all(isinstance(name, str) for name in config.group_names):
        raise InputError(f"--base {path}: a `model_name` is not a string in YAML 1.1. Quote it.")
    for key in FALLBACK_KEYS:
        entries = config.get_setting(key) or []
        if not isinstance(entries, list) or not all(map(_is_fallback_entry, entries)):
            raise InputError(f"--base {path}: {key} must have the form [{{GROUP: [GROUP, ...]}}].")
    if not isinstance(config.get_setting("default_fallbacks") or [], list):
        raise InputError(f"--base {path}: default_fallbacks must be a list of model groups.")
    return text, config


def _is_fallback_entry(entry: object) -> bool:
    return isinstance(entry, dict) and all(isinstance(chain, list) for chain in entry.values())


def copy_unshared(value: Any) -> Any:
    """Copy `value` deeply. Unlike `deepcopy`, this separates the values that YAML aliases share."""
    if isinstance(value, dict):
        return {key: copy_unshared(item) for key, item in value.items()}
    return list(map(copy_unshared, value)) if isinstance(value, list) else value


class BaseConfig:
    """A mutable LiteLLM config."""

    def __init__(self, content: dict[str, Any], model_groups: ModelGroups) -> None:
        self.content = content
        self._model_groups = model_groups

    @property
    def deployments(self) -> list[Deployment]:
        deployments: list[Deployment] = self.content["model_list"]
        return deployments

    @property
    def group_names(self) -> list[str]:
        return list(dict.fromkeys(deployment["model_name"] for deployment in self.deployments))

    @property
    def group_by_alias(self) -> dict[str, str]:
        aliases = self.get_setting("model_group_alias") or {}
        return {
            str(alias): str(target.get("model") if isinstance(target, dict) else target)
            for alias, target in aliases.items()
        }

    def get_setting(self, key: str) -> Any:
        """Return the router setting `key`, or None if it is not set."""
        return (self.content.get(self._find_section(key)) or {}).get(key)

    def set_setting(self, key: str, value: Any) -> None:
        """Set the router setting `key`, in the section that already has it if there is one."""
        section = self._find_section(key)
        self.content[section] = (self.content.get(section) or {}) | {key: value}

    def copy_config(self) -> BaseConfig:
        """Return a copy to modify. It still resolves requested names as the original does."""
        return BaseConfig(copy_unshared(self.content), self._model_groups)

    def find_group(self, name: str) -> str | None:
        """Return the `model_name` that serves requests for `name`, which may be a wildcard."""
        return next((entry["model_name"] for entry in self.list_deployments(name)), None)

    def list_deployments(self, name: str) -> list[Deployment]:
        """List copies of the deployments that serve `name`, with any wildcard expanded."""
        deployments = []
        for member in self._model_groups.find_members(name):
            deployment = copy_unshared(self.deployments[member.deployment_index])
            deployment["litellm_params"]["model"] = member.model
            deployments.append(deployment)
        return deployments

    def replace_group(self, name: str, deployments: list[Deployment]) -> None:
        """Put `deployments` at the indices of the group `name`, and any others after its last."""
        indices = [
            index for index, entry in enumerate(self.deployments) if entry["model_name"] == name
        ]
        end_index = indices[-1] + 1 if indices else len(self.deployments)
        self.deployments[end_index:end_index] = deployments[len(indices) :]
        for index, deployment in zip(indices, deployments, strict=False):
            self.deployments[index] = deployment
        for index in reversed(indices[len(deployments) :]):
            del self.deployments[index]

    def get_chain(self, key: str, name: str) -> list[Any] | None:
        """Return the entry for `name` in the fallback setting `key`, or None if there is none."""
        entries = self.get_setting(key) or ()
        chains = {group: chain for entry in reversed(entries) for group, chain in entry.items()}
        names = (name, self._model_groups.resolve_alias(name), name.partition("/")[2])
        return next((list(chains[group]) for group in names if group in chains), None)

    def get_default_chain(self) -> list[Any]:
        """Return the fallbacks of a group that has no entry in `fallbacks`."""
        return self.get_chain("fallbacks", "*") or self.get_setting("default_fallbacks") or []

    def set_chain(self, key: str, name: str, chain: list[Any]) -> None:
        """Set the entry for `name` in the fallback setting `key`."""
        entries = self.get_setting(key) or []
        for entry in entries:
            if name in entry:
                entry[name] = list(chain)
                return
        self.set_setting(key, [*entries, {name: list(chain)}])

    def iter_chains(self) -> Iterator[list[Any]]:
        """Yield every list of fallback targets, for modification in place."""
        for key in FALLBACK_KEYS:
            for entry in self.get_setting(key) or ():
                yield from entry.values()
        yield self.get_setting("default_fallbacks") or []

    def find_router_using(self, name: str) -> str | None:
        """Return the name of an auto router whose settings mention the group `name`, if any."""
        for deployment in self.deployments:
            params = deployment["litellm_params"]
            is_router = params["model"].startswith("auto_router/")
            if is_router and json.dumps(name) in json.dumps(params, default=str):
                return str(deployment["model_name"])
        return None

    def _find_section(self, key: str) -> str:
        sections = (name for name in _SETTINGS_SECTIONS if key in (self.content.get(name) or {}))
        return next(sections, _SETTINGS_SECTIONS[0])
