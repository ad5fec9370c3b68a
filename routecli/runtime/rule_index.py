"""An inverted index of rules, which selects the few that one request may match.

Each rule is stored under one necessary condition. The index only excludes rules: `RuleMatch` still
decides whether a candidate matches.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from routecli.catalog.catalog import ModelCatalog
from routecli.policy.conditions import ValueCondition
from routecli.policy.match import NUMERIC_FIELDS, RuleMatch, get_numeric_column
from routecli.runtime.regex_literals import find_required_literals
from routecli.runtime.request_task import RequestTask
from routecli.workload.features import PromptContains

# The pseudo-fields whose values are the keyword lists, and the regex literals, in a prompt.
_KEYWORDS_FIELD = "contains"
_LITERALS_FIELD = "regex"
# `RuleMatch` rounds a bound to float32 for a column of that type.
_RELATIVE_MARGIN = 1e-6


class _Term(NamedTuple):
    """A value of a field."""

    field: str
    value: Hashable


class _Interval(NamedTuple):
    """The closed range of a numeric field outside which a rule cannot match."""

    lower: float
    upper: float
    rule_index: int


class RuleIndex:
    """Finds the candidates among `matches`, comparing model names through `catalog`."""

    def __init__(self, matches: Sequence[RuleMatch], catalog: ModelCatalog) -> None:
        self._catalog = catalog
        self._rules_by_term: dict[str, dict[Hashable, list[int]]] = defaultdict(dict)
        self._intervals_by_field: dict[str, list[_Interval]] = defaultdict(list)
        self._unindexed_rules: list[int] = []

        term_sets_by_rule = [list(self._iter_term_sets(match)) for match in matches]
        rule_counts = Counter(terms for term_sets in term_sets_by_rule for terms in term_sets)
        for rule_index, term_sets in enumerate(term_sets_by_rule):
            if not term_sets:
                self._add_interval(matches[rule_index], rule_index)
                continue
            # The condition that the fewest rules share is the most selective.
            for field, value in min(term_sets, key=rule_counts.__getitem__):
                self._rules_by_term[field].setdefault(value, []).append(rule_index)

    def find_candidates(self, task: RequestTask) -> list[int]:
        """Return the ascending indices of a superset of the rules that `task` matches."""
        candidates = set(self._unindexed_rules)
        for field, rules_by_value in self._rules_by_term.items():
            for value in self._get_task_values(task, field):
                candidates.update(rules_by_value.get(value, ()))
        for field, intervals in self._intervals_by_field.items():
            number = float(get_numeric_column(task, field)[0])
            candidates.update(
                rule_index for lower, upper, rule_index in intervals if lower <= number <= upper
            )
        return sorted(candidates)

    def _iter_term_sets(self, match: RuleMatch) -> Iterator[frozenset[_Term]]:
        """Yield sets of terms, such that a task that satisfies `match` has a term of each."""
        for field, condition in match.conditions.items():
            if field in (*NUMERIC_FIELDS, "id"):
                continue
            if isinstance(condition, ValueCondition) and not condition.bounds:
                labels = (self._normalize_label(field, text) for text in condition.value_strings)
                yield frozenset(_Term(field, label) for label in labels)
        for feature in match.text_features.values():
            if isinstance(feature, PromptContains):
                yield frozenset({_Term(_KEYWORDS_FIELD, feature.keywords)})
            elif literals := find_required_literals(feature.pattern):
                yield frozenset({_Term(_LITERALS_FIELD, literals)})
        term_sets = [next(self._iter_term_sets(nested), None) for nested in match.any or ()]
        if term_sets and all(term_sets):
            yield frozenset().union(*filter(None, term_sets))

    def _add_interval(self, match: RuleMatch, rule_index: int) -> None:
        """Store the rule under the range of a numeric condition of `match`, if it has one."""
        for field in NUMERIC_FIELDS:
            if condition := match.conditions.get(field):
                bounds = condition.bounds
                lower = bounds.get("gte", bounds.get("gt", min(condition.one_of or [-inf])))
                upper = bounds.get("lte", bounds.get("lt", max(condition.one_of or [inf])))
                lower -= abs(lower) * _RELATIVE_MARGIN
                upper += abs(upper) * _RELATIVE_MARGIN
                self._intervals_by_field[field].append(_Interval(lower, upper, rule_index))
                return
        self._unindexed_rules.append(rule_index)

    def _get_task_values(self, task: RequestTask, field: str) -> Iterable[Hashable]:
        if field == _KEYWORDS_FIELD:
            return task.matched_keyword_lists
        if field == _LITERALS_FIELD:
            return task.matched_literal_lists
        label = task.get_label(field)
        return () if label is None else (self._normalize_label(field, label),)

    def _normalize_label(self, field: str, label: str) -> str:
        """Map the labels of `field` that `RuleMatch` takes as equal to the same string."""
        normalized = (
            self._catalog.resolve_model(label).key if field == "model" else label.casefold()
        )
        return normalized.removesuffix(".0")
