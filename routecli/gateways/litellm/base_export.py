"""Export of a policy into an existing LiteLLM config, under the names that callers already use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain as chain_items
from typing import Any

from routecli.base.formatting import format_list, format_suggestion
from routecli.catalog.catalog import ModelCatalog
from routecli.gateways.export_context import ExportContext, GatewayConfig
from routecli.gateways.flattening import FlattenedRule, flatten_rules
from routecli.gateways.litellm.base_config import (
    FALLBACK_KEYS,
    BaseConfig,
    Deployment,
    copy_unshared,
)
from routecli.gateways.litellm.base_deployments import DeploymentBuilder
from routecli.gateways.litellm.exporter import (
    GATEWAY_NAME,
    ConfigBuilder,
    ExportedGroups,
    build_policy_settings,
)
from routecli.gateways.litellm.group_rules import (
    RequestedGroup,
    iter_leaf_conditions,
    remove_unsupported_rules,
)
from routecli.gateways.litellm.licence import list_licence_notes
from routecli.gateways.litellm.route_options import get_override_key, get_request_overrides
from routecli.policy.routes.model import ModelRoute
from routecli.policy.routes.split import SplitRoute
from routecli.policy.spec import Policy

type _ChainByKey = dict[str, list[Any] | None]


@dataclass(frozen=True)
class _GroupChange:
    """The model groups that replace `group`, which were built from `rules`."""

    group: RequestedGroup
    rules: list[FlattenedRule]
    replacement: ExportedGroups


def apply_policy(
    policy: Policy, base: BaseConfig, catalog: ModelCatalog, whole_words: bool
) -> GatewayConfig:
    """Apply `policy` to a LiteLLM config, or raise `InputError` with every unsupported feature.

    Args:
        policy: The policy to export.
        base: The existing config, which is not modified.
        catalog: Resolves the models of both.
        whole_words: Whether to accept that LiteLLM matches single keywords only as whole words.
    """
    context = ExportContext(policy, GATEWAY_NAME)
    return _ConfigPatcher(context, base, catalog, whole_words).build_config()


class _ConfigPatcher:
    """Builds the new config from the base config, one requested name at a time."""

    def __init__(
        self,
        context: ExportContext,
        base: BaseConfig,
        catalog: ModelCatalog,
        allow_whole_words: bool,
    ) -> None:
        self._context = context
        self._base = base
        self._config = base.copy_config()
        self._catalog = catalog
        self._allow_whole_words = allow_whole_words
        self._following_aliases: set[str] = set()  # The aliases that change with their target.

    def build_config(self) -> GatewayConfig:
        """Build the new config, in which every name of the base config is still served."""
        context = self._context
        rules = list(flatten_rules(context.policy.spec.route, context))
        rules = remove_unsupported_rules(rules, context)
        planned_changes = (self._plan_change(name, rules) for name in self._list_names(rules))
        changes = {change.group.name: change for change in planned_changes if change}
        self._separate_aliases(changes)
        original_names = self._redirect_references(changes)
        redirected = self._config.copy_config()  # Has none of the policy's own fallbacks.
        for name, change in changes.items():
            chain_by_key = {key: redirected.get_chain(key, name) for key in FALLBACK_KEYS}
            self._apply_change(change, chain_by_key)
        copied_groups = {copy: changes[name].group for name, copy in original_names.items()}
        self._add_original_groups(copied_groups, redirected)
        self._apply_policy_settings(changes.values())
        if self._config.content == self._base.content:
            context.notes.append("The policy changes nothing in the base config.")
        else:
            context.notes.append(
                "The base config's retries, fallbacks and cooldowns still apply where the policy "
                "sets none. To include them in a forecast, run `routecli simulate` on the new "
                "config."
            )
        context.notes += list_licence_notes(self._config.deployments)
        return context.finalize_config(self._config.content)

    def _list_names(self, rules: Sequence[FlattenedRule]) -> list[str]:
        """List the base config's names, and those in `rules` that one of its wildcards serves."""
        names = list(dict.fromkeys([*self._base.group_names, *self._base.group_by_alias]))
        conditions = iter_leaf_conditions(pair for rule in rules for pair in rule.conditions)
        for field, condition in conditions:
            for name in condition.value_strings if field == "requested_model" else ():
                if name.casefold() in map(str.casefold, names):
                    continue
                if not self._base.find_group(name):
                    reason = f"no model group of the base config serves `{name}`."
                    reason += format_suggestion(name, names)
                    self._context.add_error("requested_model", reason.rstrip(".?"))
                names.append(name)
        return [name for name in names if self._base.find_group(name)]

    def _plan_change(self, name: str, all_rules: Sequence[FlattenedRule]) -> _GroupChange | None:
        """Build the replacement of the group `name`, or return None if it is unchanged."""
        context = self._context
        group = RequestedGroup(name, self._base.list_deployments(name), self._catalog)
        rules = group.select_rules(all_rules, context)
        deployment_builder = DeploymentBuilder(group, self._base.deployments, context)
        builder = ConfigBuilder(
            context, deployment_builder.build_deployments, self._allow_whole_words
        )
        replacement = builder.build_model_groups(name, rules)
        old_deployments = [entry | {"model_name": name} for entry in group.deployments]
        if replacement.deployments == old_deployments and not self._sets_retries(rules):
            return None
        return _GroupChange(group, rules, replacement)

    def _separate_aliases(self, changes: dict[str, _GroupChange]) -> None:
        """Make each changed alias a group, or remove it from `changes` if its target is equal."""
        for alias, target in self._base.group_by_alias.items():
            if alias not in changes:
                continue
            if target in changes and changes[target].rules == changes[alias].rules:
                del changes[alias]
                self._following_aliases.add(alias)
            else:
                del self._config.get_setting("model_group_alias")[alias]

    def _redirect_references(self, changes: dict[str, _GroupChange]) -> dict[str, str]:
        """Point the fallbacks and unchanged aliases of each changed group to a copy of it.

        Returns:
            The name of the copy, for each group that was referred to.
        """
        original_names: dict[str, str] = {}

        def redirect_name(name: str) -> str:
            group_name = (
                self._base.group_by_alias[name] if name in self._following_aliases else name
            )
            if group_name not in changes:
                return name
            return original_names.setdefault(group_name, f"{group_name}/original")

        for chain in self._config.iter_chains():
            chain[:] = [redirect_name(item) if isinstance(item, str) else item for item in chain]
        aliases = self._config.get_setting("model_group_alias")
        for alias, target in self._config.group_by_alias.items():
            if alias not in self._following_aliases and target in changes:
                name = redirect_name(target)
                is_mapping = isinstance(aliases[alias], dict)
                aliases[alias] = aliases[alias] | {"model": name} if is_mapping else name
        return original_names

    def _apply_change(self, change: _GroupChange, chain_by_key: _ChainByKey) -> None:
        """Replace the group of `change`, whose entry in each fallback setting is `chain_by_key`."""
        name = change.group.name
        deployments = change.replacement.deployments
        inherited_chain = chain_by_key["fallbacks"]
        if inherited_chain is None:
            inherited_chain = self._config.get_default_chain()
        self._validate_group(change)
        self._validate_routes(change, has_base_fallbacks=bool(inherited_chain))
        self._validate_new_names(name, deployments)
        self._set_fallbacks(change, chain_by_key)
        self._set_deployment_failover(change, has_base_fallbacks=bool(inherited_chain))
        self._config.replace_group(name, self._remove_duplicate_ids(name, deployments))

    def _add_original_groups(
        self, groups_by_copy_name: dict[str, RequestedGroup], redirected: BaseConfig
    ) -> None:
        """Add each copy that the new config refers to, with its fallbacks from `redirected`."""
        config = self._config
        while True:  # The fallbacks of one copy can refer to another.
            targets = [*config.group_by_alias.values(), *chain_items(*config.iter_chains())]
            copy_name = next((name for name in groups_by_copy_name if name in targets), None)
            if copy_name is None:
                return
            group = groups_by_copy_name.pop(copy_name)
            deployments = [entry | {"model_name": copy_name} for entry in group.deployments]
            self._validate_new_names(group.name, deployments)
            config.replace_group(copy_name, self._remove_duplicate_ids(copy_name, deployments))
            for key in FALLBACK_KEYS:
                if (chain := redirected.get_chain(key, group.name)) is not None:
                    config.set_chain(key, copy_name, chain)
            self._context.notes.append(
                f"`{group.name}` is also a fallback or an alias's target, and the policy does not "
                f"change those requests. They use `{copy_name}`, a copy of the previous group."
            )

    def _validate_group(self, change: _GroupChange) -> None:
        """Record an error if replacing the group of `change` would affect other requests."""
        name = change.group.name
        add_error = self._context.add_error
        if "*" in name:
            add_error(
                "requested_model",
                f"the policy would replace the wildcard `{name}`, which also serves embeddings and "
                "other calls. List the names to change in `match: {requested_model: [...]}`",
            )
        if router_name := self._base.find_router_using(name):
            add_error(
                "requested_model", f"`{name}` is also used by the auto router `{router_name}`"
            )
        tag_lists = {str(entry["litellm_params"].get("tags")) for entry in change.group.deployments}
        if self._base.get_setting("enable_tag_filtering") and len(tag_lists) > 1:
            add_error(
                "requested_model",
                f"`enable_tag_filtering` selects among the deployments of `{name}`, and a policy "
                "cannot read tags",
            )

    def _validate_routes(self, change: _GroupChange, has_base_fallbacks: bool) -> None:
        """Record an error for each setting of the base config that would override `change`."""
        name = change.group.name
        add_error = self._context.add_error
        retry_policies = self._base.get_setting("model_group_retry_policy") or {}
        has_retry_policy = self._base.get_setting("retry_policy") or name in retry_policies
        if has_retry_policy and self._sets_retries(change.rules):
            add_error("max_retries", "the base config's `retry_policy` would override it")
        strategy = self._base.get_setting("routing_strategy") or "simple-shuffle"
        for rule in change.rules:
            attempts = rule.list_attempts(self._context)
            routes = [route for attempt in attempts for route in attempt.iter_routes()]
            has_split = any(isinstance(route, SplitRoute) for route in routes)
            if has_split and strategy != "simple-shuffle":
                add_error("split", f"the base config's strategy, {strategy}, ignores weights")
            route = attempts[0]
            overrides = get_request_overrides(route)
            inherits_fallbacks = has_base_fallbacks and len(attempts) == 1
            if overrides and inherits_fallbacks and isinstance(route, ModelRoute):
                add_error(
                    get_override_key(route),
                    "a caller's own parameter would replace it. If it is enforced, LiteLLM also "
                    f"sends {format_list(sorted(overrides))} to the fallbacks of `{name}` in the "
                    "base config. Give the route a `fallback` with a value of its own",
                )

    def _validate_new_names(self, name: str, deployments: Sequence[Deployment]) -> None:
        """Record an error if `deployments` would join a group of the base config but `name`."""
        base_names = {*self._base.group_names, *self._base.group_by_alias} - {name}
        for new_name in sorted({entry["model_name"] for entry in deployments} & base_names):
            self._context.add_error(
                "requested_model",
                f"`{name}` requires the group `{new_name}`, which the base config already has. "
                "Export onto the config from before the previous export, or rename that group",
            )

    def _set_fallbacks(self, change: _GroupChange, chain_by_key: _ChainByKey) -> None:
        """Give each new group the policy's fallbacks, or else those of the group it replaces."""
        replacement = change.replacement
        own_chains = {
            "fallbacks": replacement.fallbacks,
            "context_window_fallbacks": replacement.context_window_fallbacks,
        }
        for key, inherited_chain in chain_by_key.items():
            for group_name in replacement.primary_groups:
                chain = own_chains.get(key, {}).get(group_name) or inherited_chain
                if key == "fallbacks" and chain is None and group_name in replacement.fallbacks:
                    chain = self._config.get_default_chain()
                if chain is not None:
                    self._config.set_chain(key, group_name, chain)
        for group_name, chain in replacement.fallbacks.items():
            if group_name not in replacement.primary_groups:
                self._config.set_chain("fallbacks", group_name, chain)
            # The walk is depth-first, so the default fallbacks would precede the rest of `chain`.
            for fallback_group in chain if self._base.get_default_chain() else ():
                self._config.set_chain("fallbacks", fallback_group, [])
        if replacement.context_window_fallbacks:
            self._enable_pre_call_checks()

    def _enable_pre_call_checks(self) -> None:
        if not self._base.get_setting("enable_pre_call_checks"):
            self._config.set_setting("enable_pre_call_checks", True)
            self._context.notes.append(
                "Rules on `input_tokens` require `enable_pre_call_checks`, which also checks the "
                "context window of every other model group."
            )

    def _set_deployment_failover(self, change: _GroupChange, has_base_fallbacks: bool) -> None:
        """Disable the retries and cooldowns that would alter the attempts of `change`."""
        replacement = change.replacement
        has_cooldowns = not self._base.get_setting("disable_cooldowns")
        has_fallbacks = replacement.fallbacks or has_base_fallbacks
        for deployment in replacement.deployments:
            params = deployment["litellm_params"]
            if self._sets_retries(change.rules):
                params["num_retries"] = 0  # The policy's retries are exported as fallbacks.
            # Behind a complexity router, LiteLLM bypasses the fallbacks of a model in cooldown.
            if replacement.has_complexity_router and has_cooldowns and has_fallbacks:
                deployment["model_info"] = (deployment.get("model_info") or {}) | {
                    "cooldown_time": 0
                }

    def _remove_duplicate_ids(self, name: str, deployments: list[Deployment]) -> list[Deployment]:
        """Return copies of `deployments` in which each `model_info.id` of the config is unique."""
        other_deployments = [
            entry for entry in self._config.deployments if entry["model_name"] != name
        ]
        used_ids = [(entry.get("model_info") or {}).get("id") for entry in other_deployments]
        copies: list[Deployment] = copy_unshared(deployments)
        for deployment in copies:
            model_info = deployment.get("model_info") or {}
            if model_info.get("id") in used_ids:
                model_info.pop("id", None)
            used_ids.append(model_info.get("id"))
        return copies

    def _apply_policy_settings(self, changes: Iterable[_GroupChange]) -> None:
        """Apply the policy's `sticky` and `breaker`, which concern every model group."""
        has_router = any(change.replacement.has_complexity_router for change in changes)
        if settings := build_policy_settings(self._context, has_router):
            for key, value in settings.items():
                self._config.set_setting(key, value)
            if self._base.get_setting("disable_cooldowns"):
                self._config.set_setting("disable_cooldowns", False)

    @staticmethod
    def _sets_retries(rules: Sequence[FlattenedRule]) -> bool:
        """Return whether a route of `rules` sets `max_retries`."""
        return any(
            route.max_retries is not None
            for rule in rules
            for route in (*rule.route.iter_routes(), *rule.parent_routes)
        )
