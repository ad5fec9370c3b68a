"""An inverted index of rule conditions, which avoids comparing every pair of rules."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from routecli.base.arrays import Ints
from routecli.policy.conditions import ValueCondition
from routecli.policy.match import RuleMatch

# (field, condition) pairs that must all hold.
type Conjunction = tuple[tuple[str, Any], ...]
type _Term = tuple[str, object]  # A field and one normalized value.


class MatchIndex:
    """Finds the matches that a conjunction may imply. The result has no false negatives."""

    def __init__(self, matches: Sequence[RuleMatch]) -> None:
        self._condition_counts = np.array([len(match.conditions) for match in matches], np.int32)
        indices_by_term: dict[_Term, list[int]] = {}
        intervals_by_field: dict[str, list[tuple[float, float, float]]] = {}
        alternatives: list[RuleMatch] = []
        parent_indices: list[int] = []
        for index, match in enumerate(matches):
            for field, condition in match.conditions.items():
                if field == "any":
                    alternatives += condition
                    parent_indices += [index] * len(condition)
                elif isinstance(condition, ValueCondition) and condition.bounds:
                    interval = (index, *compute_inclusive_bounds(condition))
                    intervals_by_field.setdefault(field, []).append(interval)
                else:
                    for value in _list_accepted_values(field, condition):
                        indices_by_term.setdefault((field, value), []).append(index)
        self._indices_by_term = {
            term: np.array(indices) for term, indices in indices_by_term.items()
        }
        # Each array has three rows: the match indices, the lower bounds and the upper bounds.
        self._intervals_by_field = {
            field: np.array(intervals).T.copy() for field, intervals in intervals_by_field.items()
        }
        self._keyword_lengths = {
            len(str(value)) for field, value in indices_by_term if field == "contains"
        }
        self._alternative_index = MatchIndex(alternatives) if alternatives else None
        self._parent_indices = np.array(parent_indices, np.int64)

    def find_candidates(self, conjunction: Conjunction) -> Ints:
        """Return the indices of the matches that `conjunction` may imply, in ascending order."""
        implied_counts = np.zeros_like(self._condition_counts)
        for field, premise in conjunction:
            for indices in self._iter_implied_indices(field, premise):
                implied_counts[indices] += 1
        if self._alternative_index:
            alternatives = self._alternative_index.find_candidates(conjunction)
            implied_counts[self._parent_indices[alternatives]] += 1
        return np.flatnonzero(implied_counts >= self._condition_counts)

    def _iter_implied_indices(self, field: str, premise: Any) -> Iterator[Ints]:
        """Yield the indices of the matches whose condition on `field` may follow from `premise`."""
        for value in self._list_lookup_values(field, premise):
            if (indices := self._indices_by_term.get((field, value))) is not None:
                yield indices
        if field in self._intervals_by_field:
            indices, lower_bounds, upper_bounds = self._intervals_by_field[field]
            lower, upper = _compute_premise_bounds(premise)
            yield indices[(lower_bounds <= lower) & (upper <= upper_bounds)].astype(np.int64)

    def _list_lookup_values(self, field: str, premise: Any) -> Sequence[object]:
        """List values of which a condition on `field` must accept one to follow from `premise`."""
        if field == "any":
            return []
        if field == "contains":
            keyword = premise[0].lower()
            return [
                keyword[start : start + length]
                for length in self._keyword_lengths
                for start in range(len(keyword) - length + 1)
            ]
        if isinstance(premise, ValueCondition):
            return [value.casefold() for value in premise.value_strings[:1]]
        return _list_accepted_values(field, premise)[:1]


def compute_inclusive_bounds(condition: ValueCondition) -> tuple[float, float]:
    """Return the smallest and the largest float that satisfy the bounds of `condition`."""
    bounds = {
        "gt": -math.inf,
        "gte": -math.inf,
        "lt": math.inf,
        "lte": math.inf,
        **condition.bounds,
    }
    lower = max(bounds["gte"], math.nextafter(bounds["gt"], math.inf))
    upper = min(bounds["lte"], math.nextafter(bounds["lt"], -math.inf))
    return lower, upper


def _compute_premise_bounds(premise: ValueCondition) -> tuple[float, float]:
    """Return an interval that the bounds of every condition implied by `premise` contain."""
    if not premise.one_of:
        return compute_inclusive_bounds(premise)
    try:
        number = float(premise.value_strings[0])
    except ValueError:
        number = math.nan
    # An empty interval excludes no condition, and so leaves the decision to the exact test.
    return (number, number) if math.isfinite(number) else (math.inf, -math.inf)


def _list_accepted_values(field: str, condition: Any) -> Sequence[object]:
    """List the normalized values that `condition` on `field` names. All negations share one."""
    if field == "not_":
        return [None]
    if field == "contains":
        return [keyword.lower() for keyword in condition]
    if isinstance(condition, ValueCondition):
        return list(condition.collect_accepted_strings())
    return condition if isinstance(condition, tuple) else [condition]
