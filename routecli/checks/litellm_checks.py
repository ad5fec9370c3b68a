"""The checks of a LiteLLM config: settings that have no effect, and settings that are risky."""

from collections.abc import Iterator, Sequence

from routecli.base.formatting import format_count, format_list, format_suggestion
from routecli.catalog.catalog import ModelCatalog
from routecli.checks.static_checks import StaticChecker
from routecli.gateways.litellm.config import WILDCARD, get_variable_name
from routecli.gateways.litellm.model_groups import GroupMember
from routecli.gateways.litellm.request_walk import filter_by_order
from routecli.gateways.litellm.route import LiteLLMRoute
from routecli.gateways.litellm.strategies import compute_selection_weights, find_weight_key
from routecli.gateways.litellm.unsupported_settings import iter_unsupported_settings
from routecli.policy.spec import Policy
from routecli.results.check import Finding, Severity
from routecli.workload.tables import TaskTable

# The other findings of `StaticChecker` give fixes in the syntax of a routecli policy.
_MODEL_FINDING_CODES = ("unknown_model", "deprecated_model")
_SECRET_PARAMS = ("api_key", "aws_secret_access_key", "azure_ad_token", "client_secret")
_MAX_UNSERVED_NAME_COUNT = 20


class LiteLLMChecker:
    """Checks `policy`, whose root is `route`."""

    def __init__(self, policy: Policy, route: LiteLLMRoute, catalog: ModelCatalog) -> None:
        self._policy = policy
        self._route = route
        self._catalog = catalog
        self._config = route.config
        self._groups = route.groups

    def iter_findings(self) -> Iterator[Finding]:
        """Run every check that needs no workload, and yield its findings."""
        for setting in iter_unsupported_settings(self._config):
            message = setting.format_message()
            yield self._build_finding("unsupported_setting", "error", setting.key_path, message)
        for finding in StaticChecker(self._policy, self._catalog).iter_findings():
            if finding.code in _MODEL_FINDING_CODES:
                yield finding
        yield from self._check_secrets()
        yield from self._check_rate_limits()
        yield from self._check_strategy()
        for name, indices in self._config.groups.items():
            yield from self._check_traffic(name, indices)
        yield from self._check_aliases()
        yield from self._check_fallbacks()
        yield from self._check_fallback_providers()
        yield from self._check_response_cache()

    def iter_workload_findings(self, tasks: TaskTable) -> Iterator[Finding]:
        """Report the most frequent `requested_model` values in `tasks` that no group serves."""
        task_counts = tasks.get_label_column("requested_model").count_values()
        names = [name for name in task_counts if not self._groups.find_own_members(name)]
        names.sort(key=lambda name: -task_counts[name])
        for name in names[:_MAX_UNSERVED_NAME_COUNT]:
            has_default = bool(self._groups.find_members(name))
            effect = "go to `default_fallbacks`" if has_default else "get a 400"
            message = (
                f"no model group serves {name!r}, which {format_count(task_counts[name], 'task')} "
                f"requested, so such requests {effect}.{self._suggest_group(name)}"
            )
            severity: Severity = "warning" if has_default else "error"
            yield self._build_finding("unserved_name", severity, ("model_list",), message)

    def _check_secrets(self) -> Iterator[Finding]:
        """Report each literal secret, without quoting it."""
        content = self._route.targets.document.content
        sections: list[tuple[tuple[object, ...], object, Sequence[str]]] = [
            (("general_settings",), content.get("general_settings"), ("master_key",))
        ]
        for list_key, key in (
            ("model_list", "litellm_params"),
            ("credential_list", "credential_values"),
        ):
            for index, entry in enumerate(content.get(list_key) or ()):
                sections.append(((list_key, index, key), entry.get(key), _SECRET_PARAMS))
        for key_path, section, keys in sections:
            if not isinstance(section, dict):
                continue
            for key in keys:
                if section.get(key) and not get_variable_name(section[key]):
                    message = (
                        f"`{key}` is a literal secret, which is exposed to anyone who can read "
                        "this file. Replace it with os.environ/VARIABLE."
                    )
                    yield self._build_finding(
                        "literal_secret", "warning", (*key_path, key), message
                    )

    def _check_rate_limits(self) -> Iterator[Finding]:
        """Report each group whose `rpm` or `tpm` is not enforced."""
        settings = self._config.settings
        checks = settings.other_settings.get("optional_pre_call_checks")
        if settings.routing_strategy != "simple-shuffle" or "enforce_model_rate_limits" in str(
            checks
        ):
            return
        for name, indices in self._config.groups.items():
            all_params = [self._config.model_list[index].litellm_params for index in indices]
            for key in ("rpm", "tpm"):
                limited = [
                    i for i, params in zip(indices, all_params, strict=True) if getattr(params, key)
                ]
                if not limited:
                    continue
                is_weight = len(indices) > 1 and find_weight_key(all_params) == key
                effect = (
                    "is only a weight" if is_weight else "is at most a weight, and has no effect"
                )
                message = (
                    f"`{key}` of group {name!r} {effect} under simple-shuffle: it limits nothing. "
                    "To enforce it, set `optional_pre_call_checks: [enforce_model_rate_limits]`."
                )
                key_path = ("model_list", limited[0], "litellm_params", key)
                yield self._build_finding("unenforced_rate_limit", "warning", key_path, message)

    def _check_strategy(self) -> Iterator[Finding]:
        """Report a `routing_strategy` that never has two deployments to select from."""
        is_set = "routing_strategy" in self._config.router_settings.model_fields_set
        if is_set and all(len(indices) == 1 for indices in self._config.groups.values()):
            message = (
                f"`routing_strategy: {self._config.settings.routing_strategy}` selects nothing, "
                "because every model group has one deployment. Deployments form a group by "
                "sharing a `model_name`."
            )
            key_path = ("router_settings", "routing_strategy")
            yield self._build_finding("strategy_without_alternatives", "warning", key_path, message)

    def _check_traffic(self, name: str, indices: Sequence[int]) -> Iterator[Finding]:
        """Report the deployments at `indices`, of the group `name`, that get no traffic."""
        deployments = self._config.model_list
        members = [GroupMember(index, deployments[index].litellm_params.model) for index in indices]
        for member in members:
            if reason := self._explain_idle_member(member, members):
                message = f"the deployment of {member.model} in {name!r} gets no traffic: {reason}."
                key_path = ("model_list", member.deployment_index)
                yield self._build_finding(
                    "deployment_without_traffic", "warning", key_path, message
                )

    def _explain_idle_member(
        self, member: GroupMember, members: Sequence[GroupMember]
    ) -> str | None:
        """Return why `member` is never selected among `members`, if that is so.

        A later `order` is a deliberate standby, and is not reported.
        """
        deployment = self._config.model_list[member.deployment_index]
        if self._groups.resolve_alias(deployment.model_name) != deployment.model_name:
            return "`model_group_alias` sends its name to another group"
        peers = filter_by_order(self._config, members, deployment.litellm_params.order)
        if member not in peers:
            return "it has no `order`, and is used only while those with one cool down"
        if compute_selection_weights(self._config, peers)[peers.index(member)]:
            return None
        if self._config.settings.routing_strategy == "cost-based-routing":
            return "cost-based-routing selects it only while cheaper deployments fail"
        if self._config.settings.routing_strategy != "simple-shuffle":
            return None
        peer_params = [self._config.model_list[p.deployment_index].litellm_params for p in peers]
        weight_key = find_weight_key(peer_params)
        return f"it has no `{weight_key}` above 0, and is used only while those with one fail"

    def _check_aliases(self) -> Iterator[Finding]:
        for alias, target in self._config.settings.model_group_alias.items():
            if not self._groups.find_own_members(alias):
                message = (
                    f"the alias {alias!r} points to {target!r}, which is no model group."
                    f"{self._suggest_group(target)}"
                )
                key_path = ("router_settings", "model_group_alias", alias)
                yield self._build_finding("unknown_alias_target", "error", key_path, message)

    def _check_fallbacks(self) -> Iterator[Finding]:
        """Report the fallbacks from and to names that no group serves."""
        settings = self._config.settings
        section = self._config.get_section_name("default_fallbacks")
        yield from self._check_targets(settings.default_fallbacks, (section, "default_fallbacks"))
        for key in ("fallbacks", "context_window_fallbacks"):
            for index, entry in enumerate(getattr(settings, key)):
                key_path = (self._config.get_section_name(key), key, index)
                ((name, targets),) = entry.items()
                yield from self._check_targets(targets, key_path)
                if name != WILDCARD and not self._groups.find_own_members(name):
                    message = (
                        f"`{key}` has an entry for {name!r}, which is no model group."
                        f"{self._suggest_group(name)}"
                    )
                    yield self._build_finding(
                        "unknown_fallback_source", "warning", key_path, message
                    )

    def _check_targets(self, names: Sequence[str], key_path: Sequence[object]) -> Iterator[Finding]:
        for name in names:
            if not self._groups.find_own_members(name):
                message = (
                    f"the fallback to {name!r} names no model group, so it never serves a request."
                    f"{self._suggest_group(name)}"
                )
                yield self._build_finding("unknown_fallback_target", "error", key_path, message)

    def _check_fallback_providers(self) -> Iterator[Finding]:
        """Report each group whose fallbacks all fail in the same outage as the group itself."""
        section = self._config.get_section_name("fallbacks")
        for index, entry in enumerate(self._config.settings.fallbacks):
            ((name, targets),) = entry.items()
            domains = self._collect_failure_domains([name])
            fallback_domains = self._collect_failure_domains(self._list_reachable_names(targets))
            if fallback_domains and fallback_domains <= domains:
                providers = sorted({provider for provider, _, _ in fallback_domains})
                message = (
                    f"the fallbacks of {name!r} use its own provider, {format_list(providers)}, so "
                    "one outage affects all of them. Add a fallback to another provider."
                )
                key_path = (section, "fallbacks", index)
                yield self._build_finding("same_provider_fallback", "warning", key_path, message)

    def _list_reachable_names(self, names: Sequence[str]) -> list[str]:
        """List `names`, and the groups that they fall back to at any depth."""
        reachable_names = list(names)
        for name in reachable_names:
            fallbacks = self._groups.find_fallbacks((name,))
            reachable_names += [target for target in fallbacks if target not in reachable_names]
        return reachable_names

    def _collect_failure_domains(
        self, names: Sequence[str]
    ) -> set[tuple[str, str | None, str | None]]:
        """Collect the (provider, URL, region) of each deployment of the groups `names`."""
        members = [member for name in names for member in self._groups.find_own_members(name)]
        domains = set()
        for route in map(self._route.targets.get_route, members):
            provider = self._catalog.resolve_model(route.model).provider
            domains.add((provider or route.model.partition("/")[0], route.base_url, route.region))
        return domains

    def _check_response_cache(self) -> Iterator[Finding]:
        for section, key in (("litellm_settings", "cache"), ("router_settings", "cache_responses")):
            if getattr(self._config, section).other_settings.get(key):
                message = (
                    f"`{key}` enables the proxy's response cache, which is not replayed: every "
                    "task is sent to a model."
                )
                yield self._build_finding("response_cache", "note", (section, key), message)

    def _suggest_group(self, name: str) -> str:
        return format_suggestion(name, list(self._config.groups))

    def _build_finding(
        self, code: str, severity: Severity, key_path: Sequence[object], message: str
    ) -> Finding:
        return Finding(code, severity, self._route.targets.document.locate_path(key_path), message)
