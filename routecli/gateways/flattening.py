"""Flattening of nested routes into a list of rules and a list of attempts, for all exporters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from routecli.gateways.export_context import ExportContext
from routecli.policy.route import Route
from routecli.policy.routes.rules import RulesRoute

type FieldCondition = tuple[str, Any]


@dataclass(frozen=True)
class FlattenedRule:
    """One path through nested rules.

    Attributes:
        conditions: The conditions of every rule on the path, which must all hold.
        route: The route at the end of the path.
        parent_routes: The enclosing `rules` routes, innermost first.
    """

    conditions: tuple[FieldCondition, ...]
    route: Route
    parent_routes: tuple[Route, ...]

    def list_attempts(self, context: ExportContext) -> list[Route]:
        """List the routes that a matching task attempts, in order, if every call fails."""
        attempts = list_route_attempts(self.route, context)
        for parent_route in self.parent_routes:
            attempts = _expand_failover(parent_route, attempts, context)
        return attempts


def flatten_rules(route: Route, context: ExportContext) -> Iterator[FlattenedRule]:
    """Yield the nested rules of `route` in matching order, up to the first catch-all rule."""
    if not isinstance(route, RulesRoute):
        yield FlattenedRule(conditions=(), route=route, parent_routes=())
        return
    for rule in route.rules:
        conditions = tuple(rule.match.conditions.items())
        nested_rules = list(flatten_rules(rule.route, context))
        if not nested_rules or nested_rules[-1].conditions:
            context.add_error("rules", "nested rules must end with `match: {}` to be flattened")
        for nested_rule in nested_rules:
            yield FlattenedRule(
                conditions=(*conditions, *nested_rule.conditions),
                route=nested_rule.route,
                parent_routes=(*nested_rule.parent_routes, route),
            )
        if not conditions:
            return


def list_route_attempts(route: Route, context: ExportContext) -> list[Route]:
    """List `route`, its retries and its fallbacks in the order in which they are attempted."""
    return _expand_failover(route, [route], context)


def get_yaml_key(field_name: str) -> str:
    """Return the YAML key of the condition `field_name`, such as `not` for `not_`."""
    return field_name.rstrip("_")


def _expand_failover(
    route: Route, primary_attempts: Sequence[Route], context: ExportContext
) -> list[Route]:
    """Extend `primary_attempts` with the fallbacks of `route`, up to its retry limit.

    Retries beyond the last fallback repeat that fallback.
    """
    if route.backoff:
        context.add_error("backoff", f"{context.gateway_name} has no per-route retry delay")
    stages = [primary_attempts]
    stages += [list_route_attempts(fallback, context) for fallback in route.fallback]
    attempts: list[Route] = []
    for retry_index in range(route.retry_limit + 1):
        attempts += stages[min(retry_index, len(stages) - 1)]
    return attempts
