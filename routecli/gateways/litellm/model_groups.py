"""Resolves a requested name to its deployments and its fallbacks, as LiteLLM's router does."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from routecli.catalog.sources.genai_prices_source import is_known_provider
from routecli.catalog.sources.lookup import find_builtin_model
from routecli.gateways.litellm.config import WILDCARD, FallbackEntries, LiteLLMConfig


class GroupMember(NamedTuple):
    """A deployment, by its index in `model_list`, and its model with wildcards filled in.

    `router_index` is that of the auto router that forces parameters on it, or -1.
    """

    deployment_index: int
    model: str
    router_index: int = -1


class ModelGroups:
    """The names that one config serves."""

    def __init__(self, config: LiteLLMConfig) -> None:
        self._config = config
        self._settings = config.settings
        pattern_names = [name for name in config.groups if WILDCARD in name]
        self._patterns = {
            name: re.compile("(.*)".join(map(re.escape, name.split(WILDCARD))))
            for name in sorted(pattern_names, key=len, reverse=True)
        }
        self._members_by_name: dict[str, tuple[GroupMember, ...]] = {}

    def find_members(self, name: str) -> tuple[GroupMember, ...]:
        """Return the deployments for `name`: its own, or else the first default fallback's."""
        members = self.find_own_members(name)
        if not members and (defaults := self.find_fallbacks(())):
            return self.find_own_members(defaults[0])
        return members

    def find_own_members(self, name: str) -> tuple[GroupMember, ...]:
        """Return the deployments that serve `name`, which are none if no group matches it."""
        if name not in self._members_by_name:
            members = self._resolve_name(self.resolve_alias(name))
            self._members_by_name[name] = self._follow_fixed_tier(members)
        return self._members_by_name[name]

    def resolve_alias(self, name: str) -> str:
        return self._settings.model_group_alias.get(name, name)

    def find_fallbacks(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the fallbacks of the first of `names` that has an entry, or else the default."""
        fallbacks = self._find_entry(self._settings.fallbacks, names)
        return self._settings.default_fallbacks if fallbacks is None else fallbacks

    def find_context_window_fallbacks(self, names: Sequence[str]) -> tuple[str, ...] | None:
        """Return the context-window fallbacks of the first of `names` that has an entry."""
        return self._find_entry(self._settings.context_window_fallbacks, names)

    def _follow_fixed_tier(self, members: tuple[GroupMember, ...]) -> tuple[GroupMember, ...]:
        """Replace `members` with the group that they select, if they are a fixed auto router."""
        if members and (tier := self._config.model_list[members[0].deployment_index].fixed_tier):
            router_index = members[0].deployment_index
            tier_members = self._resolve_name(tier.group_name)
            return tuple(member._replace(router_index=router_index) for member in tier_members)
        return members

    def _resolve_name(self, name: str) -> tuple[GroupMember, ...]:
        """Try a group's name, a deployment's id, the wildcards, and a deployment's model."""
        deployments = self._config.model_list
        indices = self._config.groups.get(name) or [
            index for index, entry in enumerate(deployments) if entry.model_info.id == name
        ]
        if not indices:
            if members := self._match_patterns(name) or self._match_patterns(_add_provider(name)):
                return members
            indices = [
                index
                for index, entry in enumerate(deployments)
                if entry.litellm_params.model == name
            ]
        return tuple(
            GroupMember(index, deployments[index].litellm_params.model) for index in indices
        )

    def _match_patterns(self, name: str) -> tuple[GroupMember, ...]:
        """Return the deployments of the longest wildcard pattern that matches `name`."""
        for group_name, pattern in self._patterns.items():
            if match := pattern.fullmatch(name):
                return tuple(
                    GroupMember(index, self._fill_wildcards(index, match))
                    for index in self._config.groups[group_name]
                )
        return ()

    def _fill_wildcards(self, deployment_index: int, match: re.Match[str]) -> str:
        model = self._config.model_list[deployment_index].litellm_params.model
        if 0 < model.count(WILDCARD) < len(match.groups()):
            return match.string
        for text in match.groups():
            model = model.replace(WILDCARD, text, 1)
        return model

    def _find_entry(self, entries: FallbackEntries, names: Sequence[str]) -> tuple[str, ...] | None:
        """Look up each of `names` exactly, then with or without a provider, and last `*`."""
        targets_by_key = {key: entry[key] for entry in reversed(entries) for key in entry}
        for name in names:
            provider, _, unprefixed_name = name.partition("/")
            keys = [name, self.resolve_alias(name)]
            if unprefixed_name and is_known_provider(provider):
                keys.append(unprefixed_name)
            for key in keys:
                if key in targets_by_key:
                    return targets_by_key[key]
            has_prefixed_key = any(key.endswith(f"/{name}") for key in targets_by_key)
            if has_prefixed_key and _add_provider(name) in targets_by_key:
                return targets_by_key[_add_provider(name)]
        return targets_by_key.get(WILDCARD)


def _add_provider(name: str) -> str:
    """Prefix `name` with the provider that LiteLLM infers for it, if it has none."""
    model = None if "/" in name else find_builtin_model(name)
    if not model:
        return name
    provider, separator, _ = (model.litellm_model or "").partition("/")
    return f"{provider if separator else model.provider}/{name}"
