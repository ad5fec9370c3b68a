"""The checks that require only a policy and the model catalog."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from routecli.base.formatting import format_count, format_list
from routecli.base.timestamps import SECONDS_PER_DAY, parse_iso_timestamp
from routecli.catalog.catalog import ModelCatalog, format_model_suggestion
from routecli.catalog.model import PRICE_DATA_DATE, PRICE_DATA_TIME_S
from routecli.catalog.sources.user_models import ModelSpec
from routecli.checks.rule_reachability import ShadowingAnalyzer, find_contradiction
from routecli.checks.source_locations import SourceLocator
from routecli.policy.offered_options import describe_unoffered_option, find_unoffered_options
from routecli.policy.route import Route
from routecli.policy.routes.cascade import CascadeRoute
from routecli.policy.routes.choose import ChooseRoute
from routecli.policy.routes.model import ModelRoute
from routecli.policy.routes.rules import RulesRoute
from routecli.policy.spec import Policy
from routecli.results.check import Finding

_DEPRECATION_NOTICE_S = 90 * SECONDS_PER_DAY
_MAX_SUGGESTION_COUNT = 20  # Each suggestion searches the whole catalog.
_VARIABLE_NAME_PATTERN = re.compile(r"[A-Z_][A-Z0-9_]*|[a-z_]{1,30}")
_URL_SECRET_PATTERN = re.compile(r"//[^/]*:[^/]*@|[?&][\w-]*(key|token)=", re.IGNORECASE)


class _FailureDomain(NamedTuple):
    """The unit that one outage affects. Another endpoint or region can stay available."""

    provider: str
    base_url: str | None
    region: str | None


class StaticChecker:
    """Checks one policy without a workload."""

    def __init__(self, policy: Policy, catalog: ModelCatalog) -> None:
        self._policy = policy
        self._catalog = catalog
        self._locator = SourceLocator(policy)

    def iter_findings(self) -> Iterator[Finding]:
        """Run every check, and yield its findings."""
        spec = self._policy.spec
        yield from self._check_models()
        yield from self._check_options()
        for model_route in self._policy.iter_model_routes():
            yield from self._check_secrets(model_route)
        for model_spec in spec.models.values():
            yield from self._check_secrets(model_spec)
        for route in spec.route.iter_routes():
            if route.fallback:
                yield from self._check_retry_limit(route)
                yield from self._check_fallback_providers(route)
            if isinstance(route, RulesRoute):
                yield from self._check_rules(route)
            elif isinstance(route, CascadeRoute):
                yield from self._check_cascade(route)
            elif isinstance(route, ChooseRoute):
                yield from self._check_choose(route)
        if isinstance(spec.route, RulesRoute | ModelRoute):  # open-multi-agent runs only these.
            yield from self._check_default_retries()

    def _check_models(self) -> Iterator[Finding]:
        """Report each unknown or deprecated model at its first use."""
        for index, ((name, provider), location) in enumerate(self._locate_models().items()):
            model = self._catalog.resolve_model(name, provider)
            deprecation_date = model.deprecation_date
            if not model.prices:
                hint = ""
                if index < _MAX_SUGGESTION_COUNT:
                    hint = format_model_suggestion(name, self._catalog.list_model_names())
                hint = hint or " Set its prices under `models:`."
                yield Finding("unknown_model", "error", location, f"unknown model {name!r}.{hint}")
            elif deprecation_date and _is_within_deprecation_notice(deprecation_date):
                verb = "was" if deprecation_date <= PRICE_DATA_DATE else "will be"
                message = (
                    f"{name} {verb} deprecated on {deprecation_date}. Migrate to a current model."
                )
                yield Finding("deprecated_model", "warning", location, message)

    def _check_options(self) -> Iterator[Finding]:
        """Report each route option that its model does not offer."""
        for route in self._policy.iter_model_routes():
            model = self._catalog.resolve_model(route.model, route.provider)
            if not model.prices:
                continue
            for key, value in find_unoffered_options(model, route.options).items():
                location = self._locator.locate_node(route, key)
                message = describe_unoffered_option(model, key, value)
                yield Finding("option_not_offered", "error", location, message)

    def _locate_models(self) -> dict[tuple[str, str | None], str]:
        """Map each (model, provider) to the location of its first route, or of `baseline`."""
        spec = self._policy.spec
        locations: dict[tuple[str, str | None], str] = {}
        if spec.baseline:
            locations[spec.baseline, None] = self._locator.locate_node(spec, "baseline")
        for route in reversed(list(self._policy.iter_model_routes())):
            locations[route.model, route.provider] = self._locator.locate_node(route, "model")
        return locations

    def _check_secrets(self, node: ModelRoute | ModelSpec) -> Iterator[Finding]:
        """Report each key of `node` that contains a literal secret, without quoting the secret."""
        keys = []
        if isinstance(node, ModelRoute) and node.api_key:
            keys.append("api_key")
        if node.api_key_env and not _VARIABLE_NAME_PATTERN.fullmatch(node.api_key_env):
            keys.append("api_key_env")
        if node.base_url and _URL_SECRET_PATTERN.search(node.base_url):
            keys.append("base_url")
        if isinstance(node, ModelSpec) and node.params and node.params.get("api_key"):
            keys.append("params")
        for key in keys:
            location = self._locator.locate_node(node, key)
            message = (
                f"`{key}` contains a literal secret, which is exposed to anyone who can read this "
                "file. Store it in an environment variable, and set `api_key_env` to the "
                "variable's name."
            )
            yield Finding("literal_secret", "warning", location, message)

    def _check_retry_limit(self, route: Route) -> Iterator[Finding]:
        """Report the fallbacks of `route` that its `max_retries` does not reach."""
        required_retry_count = route.count_own_attempts() + len(route.fallback) - 1
        missing_retry_count = required_retry_count - route.retry_limit
        if missing_retry_count <= 0:
            return
        names = [fallback.display_name for fallback in route.fallback[-missing_retry_count:]]
        location = self._locator.locate_node(route, "max_retries")
        message = (
            f"the fallback to {format_list(names)} is unreachable with max_retries: "
            f"{route.retry_limit}. Increase `max_retries` to {required_retry_count}, or omit it."
        )
        yield Finding("unreachable_fallback", "error", location, message)

    def _check_fallback_providers(self, route: Route) -> Iterator[Finding]:
        """Report the fallbacks of `route` that fail in the same outage as an earlier attempt."""
        earlier_domains = self._collect_failure_domains(route)
        for fallback in route.fallback:
            domains = self._collect_failure_domains(fallback)
            if domains and domains <= earlier_domains:
                providers = sorted({domain.provider for domain in domains})
                location = self._locator.locate_node(fallback)
                message = (
                    f"the fallback to {fallback.display_name} uses the same provider, "
                    f"{format_list(providers)}, as an earlier model, so one outage affects both. "
                    "Use another provider."
                )
                yield Finding("same_provider_fallback", "warning", location, message)
            earlier_domains |= domains

    def _collect_failure_domains(self, route: Route) -> set[_FailureDomain]:
        """Collect the failure domains of the models that `route` calls before any fallback."""
        if not isinstance(route, ModelRoute):
            children = route.get_child_routes()
            return {domain for child in children for domain in self._collect_failure_domains(child)}
        if route.is_recorded:
            return set()
        model = self._catalog.resolve_model(route.model, route.provider)
        if not model.provider:
            return set()
        return {_FailureDomain(model.provider, route.base_url or model.base_url, route.region)}

    def _check_default_retries(self) -> Iterator[Finding]:
        """Note fallbacks that rely on the default `max_retries`, which open-multi-agent lacks."""
        routes = [
            route
            for route in self._policy.iter_model_routes()
            if route.fallback and route.max_retries is None
        ]
        if not routes:
            return
        required_retry_count = max(len(route.fallback) for route in routes)
        location = self._locator.locate_node(routes[0], "fallback")
        message = (
            "a replay tries every fallback, but in open-multi-agent a task's maxRetries defaults "
            "to 0, which disables fallbacks. If you deploy there, set it to "
            f"{required_retry_count}."
        )
        yield Finding("default_max_retries", "note", location, message)

    def _check_rules(self, route: RulesRoute) -> Iterator[Finding]:
        """Report the rules of `route` that are contradictory or shadowed by earlier rules."""
        analyzer = ShadowingAnalyzer([rule.match for rule in route.rules])
        titles = [rule.format_title(number) for number, rule in enumerate(route.rules, 1)]
        for index, rule in enumerate(route.rules):
            if contradiction := find_contradiction(rule.match):
                location = self._locator.locate_node(rule)
                message = f"{titles[index]} is unreachable: {contradiction}."
                yield Finding("contradictory_rule", "error", location, message)
            elif shadowing_indices := analyzer.find_shadowing_rules(index):
                shadowing_titles = [titles[earlier_index] for earlier_index in shadowing_indices]
                location = self._locator.locate_node(rule)
                message = (
                    f"{titles[index]} is unreachable: it is shadowed by "
                    f"{format_list(shadowing_titles)}. Move it earlier, or remove it."
                )
                yield Finding("shadowed_rule", "error", location, message)

    def _check_cascade(self, route: CascadeRoute) -> Iterator[Finding]:
        """Report the non-final steps of `route` that accept every answer or none."""
        for step_number, step in enumerate(route.cascade[:-1], 1):
            accept = step.accept
            if not accept:
                later_steps_text = format_count(len(route.cascade) - step_number, "later step")
                location = self._locator.locate_node(step)
                message = (
                    f"cascade step {step_number} has no `accept`, so every answer is accepted, and "
                    f"only an error reaches the {later_steps_text}."
                )
                yield Finding("cascade_step_always_accepts", "warning", location, message)
            elif accept.by == "heuristic" and accept.threshold > accept.otherwise:
                location = self._locator.locate_node(accept, "min_confidence")
                message = (
                    f"cascade step {step_number} is billed but never accepted: `min_confidence` is "
                    f"{accept.threshold:g}, and the heuristic returns at most "
                    f"{accept.otherwise:g}. Lower `min_confidence`."
                )
                yield Finding("cascade_step_never_accepts", "warning", location, message)

    def _check_choose(self, route: ChooseRoute) -> Iterator[Finding]:
        """Report if no model of `route` has the strengths that it requires."""
        config = route.choose
        models = (self._catalog.resolve_model(arm.model, arm.provider) for arm in config.from_)
        if not any(config.has_required_strengths(model) for model in models):
            location = self._locator.locate_node(config, "needs")
            message = (
                f"no model in `from` has the strengths in `needs` ({format_list(config.needs)}), "
                "so the first model is always selected. Set `strengths` under `models:`."
            )
            yield Finding("missing_strengths", "warning", location, message)


def _is_within_deprecation_notice(deprecation_date: str) -> bool:
    """Return whether `deprecation_date` is past, or within the notice period of the price data."""
    return parse_iso_timestamp(deprecation_date) <= PRICE_DATA_TIME_S + _DEPRECATION_NOTICE_S
