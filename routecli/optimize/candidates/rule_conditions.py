"""The conditions that a searched rule may test: a label, a numeric threshold or a keyword."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array, hstack

from routecli.base.arrays import Bools
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import ModelInfo
from routecli.optimize.outcome_matrix import RECORDED_ARM, OutcomeMatrix
from routecli.policy.match import RuleMatch
from routecli.policy.predictors.input_features import TASK_GROUP_FIELDS
from routecli.workload.tables import TaskTable

MIN_TASKS_PER_RULE = 8
_MAX_VALUES_PER_LABEL = 100
_THRESHOLD_FIELDS = ("tools", "input_tokens", "prompt_chars")
_THRESHOLD_QUANTILES = (0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9)


@dataclass(frozen=True)
class _TaskMatchContext:
    """The `MatchContext` of a matrix."""

    tasks: TaskTable
    catalog: ModelCatalog

    def resolve_model(self, name: str, provider: str | None = None) -> ModelInfo:
        return self.catalog.resolve_model(name, provider)


@dataclass(frozen=True)
class RuleCondition:
    """A test of one `field`, which matches if `operator` is true for any of `values`."""

    field: str
    operator: Literal["is", "gt", "lte", "contains"]
    values: tuple[Any, ...]

    def match_tasks(self, matrix: OutcomeMatrix) -> Bools:
        """Return whether each task of `matrix` matches the rule as it would be written."""
        tasks = matrix.tasks
        if self.operator == "contains":
            # In a replay the scan computes this feature. Here the index does, without a rescan.
            assert matrix.keyword_index
            feature = self._rule_match.text_features["contains"]
            has_keyword = matrix.keyword_index.match_any_word(self.values)
            tasks = replace(tasks, features={feature: has_keyword})
        match_context = _TaskMatchContext(tasks, matrix.catalog)
        return self._rule_match.evaluate_match(np.arange(len(tasks)), match_context)

    def to_match_dict(self) -> dict[str, Any]:
        """Return the condition as the `match` block of a rule."""
        if self.operator in ("gt", "lte"):
            return {self.field: {self.operator: self.values[0]}}
        return {self.field: self.values[0] if len(self.values) == 1 else sorted(self.values)}

    @cached_property
    def _rule_match(self) -> RuleMatch:
        return RuleMatch.model_validate(self.to_match_dict())


def generate_conditions(matrix: OutcomeMatrix) -> tuple[list[RuleCondition], csr_array]:
    """Return the single-value conditions that split `matrix` into two large enough parts.

    The second result marks the tasks that match each, with shape (tasks, conditions).
    """
    assert matrix.keyword_index
    conditions = [*_iter_label_conditions(matrix), *_iter_threshold_conditions(matrix)]
    if matrix.rule_fields is not None:
        conditions = [item for item in conditions if item.field in matrix.rule_fields]
    field_masks = np.array([condition.match_tasks(matrix) for condition in conditions], bool)
    field_matches = csr_array(field_masks.reshape(-1, len(matrix)).T)

    allows_keywords = matrix.rule_fields is None or "contains" in matrix.rule_fields
    words = matrix.keyword_index.find_frequent_words() if allows_keywords else []
    conditions += [RuleCondition("contains", "contains", (word,)) for word in words]
    keyword_matches = matrix.keyword_index.build_match_matrix(words)

    matches = hstack([field_matches, keyword_matches], format="csc")
    match_counts = matches.sum(axis=0)
    smaller_part_sizes = np.minimum(match_counts, len(matrix) - match_counts)
    indices = np.flatnonzero(smaller_part_sizes >= MIN_TASKS_PER_RULE)
    eligible_conditions = [conditions[index] for index in indices]
    return eligible_conditions, csr_array(matches[:, indices], dtype=np.float32)


def _iter_label_conditions(matrix: OutcomeMatrix) -> Iterator[RuleCondition]:
    """Yield an equality test for each of the most frequent values of each label in `matrix`."""
    # A policy that relies on `recorded` knows each task's recorded model, so it may also test it.
    model_fields = ("model",) if RECORDED_ARM in matrix.models else ()
    for field in (*TASK_GROUP_FIELDS, "requested_model", *model_fields):
        counts = matrix.tasks.get_label_column(field).count_values()
        names = sorted(counts, key=lambda name: (-counts[name], name))[:_MAX_VALUES_PER_LABEL]
        # Matching ignores case, so only the most frequent spelling of each value is used.
        spellings = {name.casefold(): name for name in reversed(names)}
        for name in sorted(spellings.values()):
            yield RuleCondition(field, "is", (name,))


def _iter_threshold_conditions(matrix: OutcomeMatrix) -> Iterator[RuleCondition]:
    """Yield comparisons with the quantiles of `matrix`, rounded to two significant digits."""
    for field in _THRESHOLD_FIELDS:
        column = getattr(matrix.tasks, field)
        known_values = column[~np.isnan(column)]
        if not len(known_values):
            continue
        quantiles = np.quantile(known_values, _THRESHOLD_QUANTILES, method="lower")
        for threshold in sorted({int(float(f"{quantile:.2g}")) for quantile in quantiles}):
            yield RuleCondition(field, "gt", (threshold,))
            yield RuleCondition(field, "lte", (threshold,))
