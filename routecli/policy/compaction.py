"""Compaction calls, which summarize a conversation on the model of its preceding turn."""

from routecli.policy.conditions import ValueCondition
from routecli.policy.route import Route
from routecli.policy.routes.model import ModelRoute
from routecli.policy.routes.rules import RulesRoute

COMPACTION_AGENT = "compaction"
COMPACTION_DESCRIPTION = "compaction (conversation's model)"


def links_compaction_calls(route: Route) -> bool:
    """Return False if `route` is one model, or has a rule that names the compaction agent."""
    conditions = (
        match.conditions.get("agent")
        for rules_route in route.iter_routes()
        if isinstance(rules_route, RulesRoute)
        for rule in rules_route.rules
        for match in rule.match.iter_matches()
    )
    return not isinstance(route, ModelRoute) and not any(
        COMPACTION_AGENT in map(str.casefold, condition.value_strings)
        for condition in conditions
        if isinstance(condition, ValueCondition)
    )


def get_session_name(conversation: str) -> str:
    """Return `SESSION` for the `conversation` of a subagent, which is named `SESSION/ID`."""
    return conversation.rpartition("/")[0]
