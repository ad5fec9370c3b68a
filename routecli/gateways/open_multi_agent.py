"""Export of a policy as an open-multi-agent `modelRouting` object."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from routecli.base.formatting import format_list
from routecli.catalog.model import ModelInfo
from routecli.gateways.export_context import ExportContext, GatewayConfig
from routecli.gateways.flattening import FieldCondition, FlattenedRule, flatten_rules, get_yaml_key
from routecli.policy.conditions import ValueCondition
from routecli.policy.endpoint import OPTION_KEYS
from routecli.policy.routes.model import ModelRoute
from routecli.policy.spec import Policy

GATEWAY_NAME = "open-multi-agent"
_MAX_RULE_COUNT = 1000
_MATCH_KEY_BY_FIELD = frozendict(
    phase="phase",
    agent="agent",
    role="taskRole",
    priority="taskPriority",
    leaf="leaf",
    has_dependencies="hasDependencies",
)
_ALLOWED_VALUES_BY_FIELD = frozendict(
    phase=("coordinator", "synthesis", "short-circuit", "worker", "delegated"),
    priority=("low", "normal", "high", "critical"),
)
# The name of open-multi-agent's adapter for each provider name that a catalog or a policy uses.
_ADAPTER_BY_PROVIDER = frozendict(
    {
        "anthropic": "anthropic",
        "aws": "bedrock",
        "azure": "azure-openai",
        "azure-openai": "azure-openai",
        "bedrock": "bedrock",
        "cheaperinference": "cheaperinference",
        "copilot": "copilot",
        "deepseek": "deepseek",
        "doubao": "doubao",
        "gemini": "gemini",
        "google": "gemini",
        "grok": "grok",
        "hunyuan": "hunyuan",
        "mimo": "mimo",
        "minimax": "minimax",
        "openai": "openai",
        "qiniu": "qiniu",
        "x-ai": "grok",
        "xai": "grok",
    }
)

# Maps a model name and an optional provider to a catalog entry.
type ModelResolver = Callable[[str, str | None], ModelInfo]


class EnvironmentVariableRef(str):
    """The name of an environment variable, which a script serializes as `process.env[name]`."""


def build_open_multi_agent_config(
    policy: Policy, resolve_model: ModelResolver, is_script: bool
) -> GatewayConfig:
    """Export `policy`, or raise `InputError` with every unsupported feature.

    `is_script` is true for JavaScript or TypeScript output, which can read environment variables.
    """
    context = ExportContext(policy, GATEWAY_NAME)
    return _ConfigBuilder(context, resolve_model, is_script).build_config()


@dataclass(frozen=True)
class _ConfigBuilder:
    """Builds the config for the policy of `context`."""

    context: ExportContext
    resolve_model: ModelResolver
    is_script: bool

    def build_config(self) -> GatewayConfig:
        """Build one gateway rule for each combination of values that a policy rule matches."""
        spec = self.context.policy.spec
        for key in ("breaker", "sticky"):
            if getattr(spec, key):
                self.context.add_error(key, f"{GATEWAY_NAME} keeps no routing state between calls")
        for model_route in self.context.policy.iter_leaf_routes():
            for key in (*OPTION_KEYS, "params"):
                if getattr(model_route, key):
                    self.context.add_error(
                        key, f"{GATEWAY_NAME} routes have no request options. Set it on the agent"
                    )
        gateway_rules = []
        rules = list(flatten_rules(spec.route, self.context))
        # The gateway leaves a call that matches no rule on the agent's own model.
        while rules and self._keeps_agent_model(rules[-1]):
            rules.pop()
        for rule in rules:
            matches = list(islice(self._expand_matches(rule.conditions, {}), _MAX_RULE_COUNT + 1))
            route = self._build_route(rule, matches)
            gateway_rules += [{"match": match, "route": route} for match in matches]
        if len(gateway_rules) > _MAX_RULE_COUNT:
            self.context.add_error(
                "rules",
                f"{GATEWAY_NAME} cannot match a list of values, and these rules would expand to "
                f"more than {_MAX_RULE_COUNT:,}",
            )
        return self.context.finalize_config({"rules": gateway_rules})

    def _keeps_agent_model(self, rule: FlattenedRule) -> bool:
        """Return whether `rule` routes to `recorded`, with no retry or fallback."""
        first_route, *later_routes = rule.list_attempts(self.context)
        return isinstance(first_route, ModelRoute) and first_route.is_recorded and not later_routes

    def _expand_matches(
        self, conditions: Sequence[FieldCondition], partial_match: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """Yield `partial_match` extended with each combination of values in `conditions`.

        The gateway tests only for equality, so every alternative requires a separate match.
        """
        if not conditions:
            yield partial_match
            return
        (field, condition), *remaining_conditions = conditions
        has_bounds = isinstance(condition, ValueCondition) and condition.bounds
        if field == "any":
            for alternative in condition:
                combined_conditions = [*alternative.conditions.items(), *remaining_conditions]
                yield from self._expand_matches(combined_conditions, partial_match)
        elif field not in _MATCH_KEY_BY_FIELD or has_bounds:
            self.context.add_error(
                get_yaml_key(field),
                f"{GATEWAY_NAME} rules support only equality on {format_list(_MATCH_KEY_BY_FIELD)}",
            )
            # Continue, to report the errors in the remaining conditions too.
            yield from self._expand_matches(remaining_conditions, partial_match)
        else:
            key = _MATCH_KEY_BY_FIELD[field]
            for value in self._convert_values(field, condition):
                is_consistent = partial_match.get(key, value) == value
                if is_consistent:
                    extended_match = partial_match | {key: value}
                    yield from self._expand_matches(remaining_conditions, extended_match)

    def _convert_values(self, field: str, condition: ValueCondition | bool) -> list[Any]:
        """List the values of `field` that satisfy `condition`, in the gateway's spelling."""
        if isinstance(condition, bool):
            if field == "has_dependencies" and not condition:
                self.context.notes.append(
                    f"In {GATEWAY_NAME}, `hasDependencies: false` also matches calls that have no "
                    "task, such as the coordinator's. Put a rule on their phase before it."
                )
            return [condition]
        allowed_values = _ALLOWED_VALUES_BY_FIELD.get(field)
        if allowed_values is None:
            return condition.value_strings
        values = [value.lower().replace("_", "-") for value in condition.value_strings]
        for value in values:
            if value not in allowed_values:
                self.context.add_error(
                    field, f"{value!r} is not supported. Use one of {format_list(allowed_values)}"
                )
        return values

    def _build_route(self, rule: FlattenedRule, matches: list[dict[str, Any]]) -> dict[str, Any]:
        """Build the `route` object, with fallbacks, that the `matches` of `rule` share."""
        targets = []
        for route in rule.list_attempts(self.context):
            if isinstance(route, ModelRoute) and route.is_recorded:
                self.context.add_model_error(
                    route.model,
                    f"{GATEWAY_NAME} keeps the agent's model only for calls that match no rule. "
                    "Use it only in the last rules, without fallbacks, or name a model",
                )
            elif isinstance(route, ModelRoute):
                targets.append(self._build_target(route))
            else:
                self.context.add_error(
                    route.kind, f"an {GATEWAY_NAME} rule routes only to one model and its fallbacks"
                )
        if len(targets) < 2:
            return targets[0] if targets else {}

        primary_target = targets[0]
        self.context.notes.append(
            f"Set `maxRetries: {len(targets) - 1}` on the tasks that are routed to "
            f"{primary_target['model']}. The default is 0, which disables fallbacks."
        )
        # The gateway repeats the last target for any remaining retries.
        while len(targets) > 1 and targets[-1] == targets[-2]:
            targets.pop()
        fallback_targets = targets[1:]
        self._validate_failover(rule, matches, "fallback" if fallback_targets else "max_retries")
        if not fallback_targets:
            return primary_target
        return primary_target | {"fallback": fallback_targets}

    def _validate_failover(
        self, rule: FlattenedRule, matches: list[dict[str, Any]], yaml_key: str
    ) -> None:
        """Check that the gateway retries the `matches` of `rule`. `yaml_key` enables retries."""
        if any(route.fallback_on == "any" for route in (rule.route, *rule.parent_routes)):
            self.context.add_error(
                "fallback_on", f"{GATEWAY_NAME} falls back only on retryable errors, not on `any`"
            )
        phases = {match["phase"] for match in matches if "phase" in match}
        if unsupported_phases := sorted(phases - {"worker"}):
            self.context.add_error(
                yaml_key,
                f"{GATEWAY_NAME} retries only in the worker phase, not in "
                f"{format_list(unsupported_phases)}",
            )
        elif any("phase" not in match for match in matches):
            self.context.notes.append(
                f"In {GATEWAY_NAME}, only calls in the worker phase fall back. Calls in other "
                "phases fail on the first error."
            )

    def _build_target(self, route: ModelRoute) -> dict[str, Any]:
        """Build the model entry for `route`.

        It always sets `provider`, because the gateway would otherwise use the agent's provider.
        """
        model = self.resolve_model(route.model, route.provider)
        address = self.context.resolve_address(route, model)
        if address.base_url:
            protocol, _, served_name = (model.litellm_model or "").partition("/")
            adapter: str | None = _ADAPTER_BY_PROVIDER.get(route.provider or protocol, "openai")
            model_name = served_name or route.model
        else:
            adapter = self._find_adapter(route, model)
            prefix, _, unprefixed_name = route.model.partition("/")
            has_provider_prefix = unprefixed_name and _ADAPTER_BY_PROVIDER.get(prefix) == adapter
            model_name = unprefixed_name if has_provider_prefix else route.model

        if address.api_key_env and not self.is_script:
            self.context.add_error(
                "api_key_env", "JSON cannot read an environment variable. Export with -o routing.ts"
            )
        if model.params:
            self.context.add_error(
                "params",
                f"{GATEWAY_NAME} routes have no sampling parameters. Set them on the agent",
            )
        target = {
            "model": model_name,
            "provider": adapter,
            "baseURL": address.base_url,
            "apiKey": EnvironmentVariableRef(address.api_key_env) if address.api_key_env else None,
            "region": route.region,
        }
        return {key: value for key, value in target.items() if value}

    def _find_adapter(self, route: ModelRoute, model: ModelInfo) -> str | None:
        """Return the adapter for the provider of `route` or of `model`, or record an error."""
        for provider in (route.provider, model.provider):
            if provider and provider in _ADAPTER_BY_PROVIDER:
                return _ADAPTER_BY_PROVIDER[provider]
        self.context.add_model_error(
            route.model,
            f"{GATEWAY_NAME} has no adapter for {model.provider}. Set the model's `base_url` to an "
            "OpenAI-compatible endpoint",
        )
        return None
