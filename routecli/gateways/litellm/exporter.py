"""Export of a policy as a LiteLLM proxy config.

Each attempt becomes a model group, and `fallbacks` chains the groups in the policy's order.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from routecli.base.formatting import format_list
from routecli.catalog.catalog import ModelCatalog
from routecli.gateways.export_context import ExportContext, GatewayConfig
from routecli.gateways.flattening import (
    FlattenedRule,
    flatten_rules,
    get_yaml_key,
    list_route_attempts,
)
from routecli.gateways.litellm.complexity_router import (
    build_classifier_config,
    build_keyword_config,
    build_override_config,
)
from routecli.gateways.litellm.label_groups import (
    format_label_group_name,
    format_label_note,
    index_rules_by_label,
    is_label_field,
    list_distinct_values,
    remove_label_conditions,
    validate_label_conditions,
)
from routecli.gateways.litellm.licence import list_licence_notes
from routecli.gateways.litellm.route_options import (
    build_option_params,
    get_override_key,
    get_request_overrides,
)
from routecli.gateways.litellm.split_weights import compute_model_shares, distribute_share
from routecli.policy.conditions import ValueCondition
from routecli.policy.endpoint import PLACEHOLDER_API_KEY, Endpoint
from routecli.policy.route import Route
from routecli.policy.routes.classifier import ClassifierRoute
from routecli.policy.routes.model import ModelRoute
from routecli.policy.routes.split import SplitRoute
from routecli.policy.spec import Policy

GATEWAY_NAME = "LiteLLM"
_DEFAULT_MAX_FALLBACKS = 5  # LiteLLM's default.
# The fields that the proxy can evaluate from the request itself.
_REQUEST_FIELDS = frozenset({"contains", "input_tokens"})

type ParamsBuilder = Callable[[ModelRoute, ExportContext], dict[str, Any]]
type DeploymentsBuilder = Callable[[ModelRoute], list[dict[str, Any]]]


@dataclass(frozen=True)
class ExportedGroups:
    """The model groups that serve one requested name.

    Attributes:
        deployments: The entries of `model_list`.
        primary_groups: The groups that make a request's first attempt at an answer.
        fallbacks: The entries of `fallbacks`, by group.
        context_window_fallbacks: The entries of `context_window_fallbacks`, by group.
        has_complexity_router: Whether one of the groups is a complexity router.
    """

    deployments: list[dict[str, Any]]
    primary_groups: list[str]
    fallbacks: dict[str, list[str]]
    context_window_fallbacks: dict[str, list[str]]
    has_complexity_router: bool


def build_litellm_params(
    catalog: ModelCatalog, route: ModelRoute, context: ExportContext
) -> dict[str, Any]:
    """Build the `litellm_params` of `route` as for a live call, with no literal API key."""
    model = route.configure_model(catalog.resolve_model(route.model, route.provider))
    endpoint = Endpoint(route.model, model, route, model.params.get("max_tokens", 1))
    endpoint_params = {
        key: value
        for key, value in endpoint.litellm_arguments.items()
        if key not in ("api_key", "max_tokens")
    }
    params = {"model": endpoint_params["model"], **model.params, **endpoint_params}
    params |= build_option_params(endpoint, context)
    if variable_name := context.resolve_address(route, model).api_key_env:
        params["api_key"] = f"os.environ/{variable_name}"
    elif endpoint.base_url:
        params["api_key"] = PLACEHOLDER_API_KEY
    return params


def build_litellm_config(
    policy: Policy, build_params: ParamsBuilder, whole_words: bool = False
) -> GatewayConfig:
    """Export `policy`, or raise `InputError` with every unsupported feature.

    Args:
        policy: The policy to export.
        build_params: Builds the `litellm_params` of one model route.
        whole_words: Whether to accept that LiteLLM matches single keywords only as whole words.
    """
    context = ExportContext(policy, GATEWAY_NAME)

    def build_deployments(route: ModelRoute) -> list[dict[str, Any]]:
        if not route.is_recorded:
            return [{"litellm_params": build_params(route, context)}]
        context.add_model_error(
            route.model,
            "a LiteLLM model group needs a fixed deployment. Name a model, or pass --base",
        )
        return []

    return ConfigBuilder(context, build_deployments, whole_words).build_config()


def build_policy_settings(context: ExportContext, has_complexity_router: bool) -> dict[str, Any]:
    """Convert the policy's `breaker` to LiteLLM's cooldown settings, and reject `sticky`."""
    if context.policy.spec.sticky:
        context.add_error(
            "sticky", "LiteLLM cannot pin a conversation to one model across model groups"
        )
    breaker = context.policy.spec.breaker
    if not breaker:
        return {}
    if has_complexity_router:
        context.add_error(
            "breaker",
            "with keyword rules, a classifier, `reasoning_effort` or `params`, LiteLLM "
            "bypasses the fallbacks of a model that is in cooldown",
        )
    context.notes.append(
        "`breaker` is exported as LiteLLM's cooldown, which counts failures per deployment "
        "instead of per provider, is not reset by a success, and has no half-open probe."
    )
    return {"allowed_fails": breaker.failures - 1, "cooldown_time": breaker.cooldown_s}


class ConfigBuilder:
    """Accumulates the deployments and router settings of one export."""

    def __init__(
        self, context: ExportContext, build_deployments: DeploymentsBuilder, allow_whole_words: bool
    ) -> None:
        self._context = context
        self._build_deployments = build_deployments
        self._allow_whole_words = allow_whole_words
        self._deployments: list[dict[str, Any]] = []
        self._primary_groups: list[str] = []
        self._fallbacks: dict[str, list[str]] = {}
        self._context_window_fallbacks: dict[str, list[str]] = {}
        self._group_by_alias: dict[str, str] = {}
        self._has_complexity_router = False
        self._routed_groups: set[str] = set()  # The groups that a complexity router selects.

    def build_config(self) -> GatewayConfig:
        """Build the config, in which the policy's name is the top-level model group."""
        policy = self._context.policy
        group_name = re.sub(r"[^\w.-]+", "-", policy.name)
        self._add_label_rules(group_name, list(flatten_rules(policy.spec.route, self._context)))
        cooldown_settings = build_policy_settings(self._context, self._has_complexity_router)
        settings = self._build_fallback_settings()
        settings |= cooldown_settings or {"disable_cooldowns": True}
        self._context.notes += list_licence_notes(self._deployments)
        config = {"model_list": self._deployments, "router_settings": settings}
        return self._context.finalize_config(config)

    def build_model_groups(self, group_name: str, rules: list[FlattenedRule]) -> ExportedGroups:
        """Build the groups that serve `group_name` by `rules`, which test only the request."""
        self._add_request_rules(group_name, rules)
        self._add_fallback_note()
        return ExportedGroups(
            self._deployments,
            self._primary_groups,
            self._fallbacks,
            self._context_window_fallbacks,
            self._has_complexity_router,
        )

    def _add_fallback_note(self) -> None:
        routes = self._context.policy.spec.route.iter_routes()
        if any(route.fallback and route.fallback_on != "any" for route in routes):
            self._context.notes.append(
                "LiteLLM falls back on every error, like `fallback_on: any`, including HTTP 400 "
                "and 401."
            )

    def _build_fallback_settings(self) -> dict[str, Any]:
        """Build the router settings for the aliases and fallbacks that have been added."""
        # Retries are exported as fallbacks, which preserves the order of attempts.
        settings: dict[str, Any] = {"num_retries": 0}
        if self._group_by_alias:
            settings["model_group_alias"] = self._group_by_alias
        if self._fallbacks:
            settings["fallbacks"] = [{group: chain} for group, chain in self._fallbacks.items()]
            max_chain_length = max(len(chain) for chain in self._fallbacks.values())
            if max_chain_length > _DEFAULT_MAX_FALLBACKS:
                settings["max_fallbacks"] = max_chain_length
            self._add_fallback_note()
        if self._context_window_fallbacks:
            chains = self._fallbacks | self._context_window_fallbacks
            settings["enable_pre_call_checks"] = True
            settings["context_window_fallbacks"] = [
                {group: chain} for group, chain in chains.items()
            ]
        return settings

    def _add_label_rules(self, group_name: str, rules: list[FlattenedRule]) -> None:
        """Add a model group under `group_name` for each label value that `rules` test.

        The proxy cannot read a task's labels, so the caller encodes one in the model name.
        """
        label_conditions = [
            (field, condition)
            for rule in rules
            for field, condition in rule.conditions
            if is_label_field(field)
        ]
        if not label_conditions:
            self._context.notes.append(f"Callers request the model `{group_name}`.")
            self._add_request_rules(group_name, rules)
            return
        label_field = label_conditions[0][0]
        validate_label_conditions(self._context, label_field, label_conditions)
        label_values = list_distinct_values(label_field, label_conditions)

        # None stands for every value that no rule names. Values that match the same rules share
        # one model group through an alias.
        group_by_rule_indices: dict[tuple[int, ...], str] = {}
        indices_by_value = index_rules_by_label(rules, label_field)
        for value in (None, *label_values):
            value_indices = [] if value is None else indices_by_value[value.casefold()]
            rule_indices = tuple(sorted([*indices_by_value[None], *value_indices]))
            value_group = format_label_group_name(group_name, label_field, value)
            if rule_indices in group_by_rule_indices:
                self._group_by_alias[value_group] = group_by_rule_indices[rule_indices]
            elif rule_indices or value is not None:
                group_by_rule_indices[rule_indices] = value_group
                request_rules = [remove_label_conditions(rules[index]) for index in rule_indices]
                self._add_request_rules(value_group, request_rules)
        has_default_group = group_name in group_by_rule_indices.values()
        self._context.notes.append(
            format_label_note(group_name, label_field, label_values, has_default_group)
        )

    def _add_request_rules(self, group_name: str, rules: list[FlattenedRule]) -> None:
        """Add `rules` on the request's keywords or input size as the group `group_name`."""
        catch_all_indices = [index for index, rule in enumerate(rules) if not rule.conditions]
        if catch_all_indices:
            rules = rules[: catch_all_indices[0] + 1]
        fields = {field for rule in rules for field, _ in rule.conditions}
        for field in sorted(fields - _REQUEST_FIELDS):
            self._context.add_error(
                get_yaml_key(field), "rules can test only one label, `contains` or `input_tokens`"
            )
        if not catch_all_indices:
            self._context.add_error(
                "rules", "LiteLLM has no recorded model to default to. End with `match: {}`"
            )
        elif not fields:
            self._add_fallback_chain(group_name, rules[0].list_attempts(self._context))
        elif fields == {"input_tokens"}:
            self._add_size_rules(group_name, rules)
        elif fields == {"contains"} and all(len(rule.conditions) <= 1 for rule in rules):
            self._add_keyword_rules(group_name, rules)
        elif fields <= _REQUEST_FIELDS:
            self._context.add_error(
                "contains", "it cannot be combined with `input_tokens` or a nested `contains`"
            )

    def _add_keyword_rules(self, group_name: str, rules: list[FlattenedRule]) -> None:
        """Add a complexity router for `rules`: `contains` rules, followed by a catch-all."""
        rule_groups = [f"{group_name}/rule-{number}" for number in range(1, len(rules) + 1)]
        keyword_lists = [keywords for rule in rules for _, keywords in rule.conditions]
        router_config = build_keyword_config(
            keyword_lists, rule_groups, self._allow_whole_words, self._context
        )
        self._add_complexity_router(group_name, router_config)
        self._routed_groups.update(rule_groups)
        for rule_group, rule in zip(rule_groups, rules, strict=True):
            self._add_fallback_chain(rule_group, rule.list_attempts(self._context))

    def _add_size_rules(self, group_name: str, rules: list[FlattenedRule]) -> None:
        """Add a model group for each range of `input_tokens` that `rules` distinguish.

        Each group's `max_input_tokens` is the end of its range, and a larger request moves to the
        next group through `context_window_fallbacks`.
        """
        conditions = [condition for rule in rules for _, condition in rule.conditions]
        if any(condition.one_of for condition in conditions):
            self._context.add_error(
                "input_tokens", "an input size can be matched by range, but not by value"
            )
        token_limits = _compute_token_limits(conditions)
        range_groups = [group_name, *(f"{group_name}/over-{limit}" for limit in token_limits)]
        for index, range_group in enumerate(range_groups):
            token_limit = token_limits[index] if index < len(token_limits) else None
            # All sizes in a range match the same rule, so any one of them identifies it.
            example_size = token_limit or max(token_limits, default=0) + 1
            rule = next(rule for rule in rules if _matches_size(rule, example_size))
            self._add_fallback_chain(range_group, rule.list_attempts(self._context), token_limit)
            # Without an entry, LiteLLM would use the fallbacks of the first range.
            self._fallbacks.setdefault(range_group, [])
            if token_limit:
                self._context_window_fallbacks[range_group] = [range_groups[index + 1]]
        self._context.notes.append(
            "LiteLLM counts input tokens itself, so a request near a limit may be routed "
            "differently from the replay."
        )

    def _add_fallback_chain(
        self, group_name: str, attempts: Sequence[Route], max_input_tokens: int | None = None
    ) -> None:
        """Add a model group for each of `attempts`. `max_input_tokens` limits the first one."""
        primary_route, *fallback_routes = attempts
        if isinstance(primary_route, ClassifierRoute) and not max_input_tokens:
            self._add_classifier(group_name, primary_route, fallback_routes)
            return
        self._validate_overrides(attempts)
        self._primary_groups.append(group_name)
        self._add_model_group(group_name, primary_route, max_input_tokens)
        fallback_groups = []
        for number, route in enumerate(fallback_routes, 1):
            is_retry = any(route is earlier_route for earlier_route in attempts[:number])
            if is_retry and isinstance(route, SplitRoute):
                self._context.add_error(
                    "max_retries", "LiteLLM would sample a new arm for each retry of a split"
                )
            fallback_group = f"{group_name}/fallback-{number}"
            self._add_model_group(fallback_group, route)
            fallback_groups.append(fallback_group)
        if fallback_groups:
            self._fallbacks[group_name] = fallback_groups

    def _add_model_group(
        self, group_name: str, route: Route, max_input_tokens: int | None = None
    ) -> None:
        """Add one deployment to `group_name` for each model of `route`."""
        model_shares = compute_model_shares(self._context, route)
        deployment_group = f"{group_name}/deployment"
        if overrides := get_request_overrides(route):
            self._add_complexity_router(
                group_name, build_override_config(deployment_group, overrides)
            )
        can_override = not (max_input_tokens or group_name in self._routed_groups)
        for model_route, share in model_shares:
            if get_request_overrides(model_route) and not (overrides and can_override):
                self._context.add_error(
                    get_override_key(model_route),
                    "a caller's own parameter would replace it, and LiteLLM cannot prevent that "
                    "under a split, a classifier, or a rule on `contains` or `input_tokens`",
                )
            deployments = self._build_deployments(model_route)
            if share < 1:
                distribute_share(deployments, share)
            for deployment in deployments:
                if max_input_tokens:
                    model_info = deployment.get("model_info") or {}
                    deployment["model_info"] = model_info | {"max_input_tokens": max_input_tokens}
                name_field = {"model_name": deployment_group if overrides else group_name}
                self._deployments.append(name_field | deployment | name_field)

    def _validate_overrides(self, attempts: Sequence[Route]) -> None:
        """Record an error if one of `attempts` would inherit a parameter from an earlier one."""
        for route, next_route in pairwise(attempts):
            inherited_names = get_request_overrides(route).keys() - get_request_overrides(
                next_route
            )
            if inherited_names and isinstance(route, ModelRoute):
                self._context.add_error(
                    get_override_key(route),
                    f"LiteLLM would also send {format_list(sorted(inherited_names))} to the "
                    f"fallback {next_route.display_name}. Set a value on the fallback too",
                )

    def _add_classifier(
        self, group_name: str, route: ClassifierRoute, fallback_routes: Sequence[Route]
    ) -> None:
        """Add a complexity router for `route`, with `fallback_routes` after each label's route."""
        other_routes = [fallback for fallback in fallback_routes if fallback is not route]
        if len(other_routes) < len(fallback_routes):
            self._context.add_error("max_retries", "LiteLLM does not retry a classification")
        classifier = route.classifier
        classifier_group = f"{group_name}/classifier"
        group_by_label = {label: f"{group_name}/label-{label}" for label in classifier.labels}
        router_config = build_classifier_config(
            classifier, classifier_group, group_by_label, self._context
        )
        self._add_complexity_router(group_name, router_config)
        self._routed_groups.update([classifier_group, *group_by_label.values()])
        classifier_attempts = list_route_attempts(classifier.model, self._context)
        self._add_fallback_chain(classifier_group, classifier_attempts)
        self._primary_groups = [name for name in self._primary_groups if name != classifier_group]
        for label, label_group in group_by_label.items():
            label_attempts = list_route_attempts(classifier.labels[label].route, self._context)
            self._add_fallback_chain(label_group, [*label_attempts, *other_routes])

    def _add_complexity_router(self, group_name: str, config: dict[str, Any]) -> None:
        self._has_complexity_router = True
        params = {"model": "auto_router/complexity_router", "complexity_router_config": config}
        self._deployments.append({"model_name": group_name, "litellm_params": params})


def _compute_token_limits(conditions: Sequence[ValueCondition]) -> list[int]:
    """List the positive token counts after which one of `conditions` changes, ascending."""
    limits = {
        math.floor(bound) if operator in ("gt", "lte") else math.ceil(bound) - 1
        for condition in conditions
        for operator, bound in condition.bounds.items()
    }
    return sorted(limit for limit in limits if limit > 0)


def _matches_size(rule: FlattenedRule, input_tokens: int) -> bool:
    """Return whether `input_tokens` satisfies every condition of `rule`."""
    sizes = np.array([input_tokens])
    return all(condition.match_numbers(sizes)[0] for _, condition in rule.conditions)
