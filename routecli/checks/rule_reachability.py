"""Static detection of unreachable rules.

The analysis is sound but incomplete: a rule that it reports never matches a task, but it does not
find every such rule.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from routecli.checks.match_index import Conjunction, MatchIndex, compute_inclusive_bounds
from routecli.policy.conditions import ValueCondition
from routecli.policy.match import TASK_SCOPED_FIELDS, RuleMatch, is_taskless_phase

# Disjunctive normal form grows exponentially. A larger match is analyzed without expansion.
_MAX_DISJUNCT_COUNT = 64


class ShadowingAnalyzer:
    """Finds the earlier rules that shadow each rule of one list."""

    def __init__(self, matches: Sequence[RuleMatch]) -> None:
        self._matches = matches
        self._index = MatchIndex(matches)

    def find_shadowing_rules(self, rule_index: int) -> list[int]:
        """Return the indices of earlier rules that together cover every task of `rule_index`.

        Return an empty list if that cannot be proved.
        """
        shadowing_indices = set()
        for disjunct in _list_disjuncts(self._matches[rule_index]):
            candidates = self._index.find_candidates(disjunct)
            for index in map(int, candidates[candidates < rule_index]):
                if implies_match(disjunct, self._matches[index]):
                    shadowing_indices.add(index)
                    break
            else:
                return []
        return sorted(shadowing_indices)


def find_contradiction(match: RuleMatch) -> str | None:
    """Return the reason that no task can satisfy `match`, or None if there is no known reason."""
    phases = match.phase.value_strings if match.phase else []
    has_only_taskless_phases = bool(phases) and all(map(is_taskless_phase, phases))
    for field, condition in match.conditions.items():
        if isinstance(condition, ValueCondition):
            lower, upper = compute_inclusive_bounds(condition)
            if not lower <= upper:
                return f"no value satisfies {match.describe_condition(field)}"
        if field in TASK_SCOPED_FIELDS and has_only_taskless_phases:
            return f"`{field}` never matches in the {phases[0]} phase"
    return None


def _list_disjuncts(match: RuleMatch) -> list[Conjunction]:
    """List conjunctions of which every task of `match` satisfies at least one."""
    conjunction = tuple(match.conditions.items())
    disjuncts = list(islice(_expand_disjuncts(conjunction), _MAX_DISJUNCT_COUNT + 1))
    return disjuncts if len(disjuncts) <= _MAX_DISJUNCT_COUNT else [conjunction]


def _expand_disjuncts(conjunction: Conjunction) -> Iterator[Conjunction]:
    """Yield the terms of the disjunctive normal form of `conjunction`."""
    for index, (field, condition) in enumerate(conjunction):
        if alternatives := _list_alternatives(field, condition):
            other_conditions = (*conjunction[:index], *conjunction[index + 1 :])
            for alternative in alternatives:
                yield from _expand_disjuncts((*alternative, *other_conditions))
            return
    yield conjunction


def _list_alternatives(field: str, condition: Any) -> list[Conjunction]:
    """Split `condition` on `field` into its alternatives. Return [] if it is not a disjunction."""
    if field == "any":
        return [tuple(match.conditions.items()) for match in condition]
    if isinstance(condition, tuple) and len(condition) > 1:
        return [((field, (value,)),) for value in condition]
    if isinstance(condition, ValueCondition) and condition.one_of and len(condition.one_of) > 1:
        return [
            ((field, condition.model_copy(update={"one_of": (value,)})),)
            for value in condition.one_of
        ]
    return []


def implies_match(conjunction: Conjunction, match: RuleMatch) -> bool:
    """Return whether every task that satisfies `conjunction` provably satisfies `match`."""
    for field, required_condition in match.conditions.items():
        if field == "any":
            is_implied = any(implies_match(conjunction, option) for option in required_condition)
        else:
            is_implied = any(
                _implies_condition(field, condition, required_condition)
                for condition_field, condition in conjunction
                if condition_field == field
            )
        if not is_implied:
            return False
    return True


def _implies_condition(field: str, premise: Any, conclusion: Any) -> bool:
    """Return whether every value of `field` that satisfies `premise` satisfies `conclusion`."""
    if field == "not_":  # By contraposition.
        return all(implies_match(disjunct, premise) for disjunct in _list_disjuncts(conclusion))
    if field == "contains":
        return all(
            any(substring.lower() in keyword.lower() for substring in conclusion)
            for keyword in premise
        )
    if isinstance(premise, tuple):
        return set(premise) <= set(conclusion)
    if isinstance(premise, bool):
        return bool(premise == conclusion)
    if premise.one_of:
        normalize = str if field == "id" else str.casefold  # Only ids are case-sensitive.
        return bool(conclusion.match_strings(premise.value_strings, normalize).all())
    if conclusion.one_of:
        return False
    premise_lower, premise_upper = compute_inclusive_bounds(premise)
    conclusion_lower, conclusion_upper = compute_inclusive_bounds(conclusion)
    return conclusion_lower <= premise_lower and premise_upper <= conclusion_upper
