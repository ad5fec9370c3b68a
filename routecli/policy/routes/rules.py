"""The `rules` route, which applies the first matching rule."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from routecli.base.arrays import Ints, has_any, iter_groups
from routecli.base.config_model import ConfigModel
from routecli.policy.backend import RoutingBackend, TaskBatch
from routecli.policy.match import RuleMatch
from routecli.policy.route import AnyRoute, Branch, Route, dispatch_batch, reject_aggregate_rows
from routecli.workload.features import ScanRequirements

_TEXT_FIELDS = {"prompt_chars", "prompt", "contains", "regex"}
# These fields have no meaning on a row that aggregates many calls.
_PER_REQUEST_FIELDS = {"input_tokens", "tools", *_TEXT_FIELDS}


class Rule(ConfigModel):
    """A condition, and the route for the tasks that satisfy it."""

    name: str | None = None
    match: RuleMatch
    route: AnyRoute

    @cached_property
    def reads_call_type(self) -> bool:
        return "call_type" in self.match.get_field_names()

    @property
    def applies_to_non_chat_calls(self) -> bool:
        return self.reads_call_type or self.route.has_call_type_rule

    def format_title(self, rule_number: int) -> str:
        """Format the rule's name or condition, after its 1-based `rule_number`."""
        return f"rule {rule_number} ({self.name or self.match})"

    def explain_mismatch(self, rule_number: int, backend: RoutingBackend, row: int) -> str:
        """Describe why the task at `row` does not match."""
        reason = self.match.explain_mismatch(row, backend) or "it does not name this call_type"
        return f"rule {rule_number} does not match: {reason}"


class RuleFilter(ABC):
    """A backend that can exclude rules without evaluating them, and keeps no `explain` trace."""

    @abstractmethod
    def find_candidate_rules(self, route: RulesRoute) -> Sequence[int]:
        """Return the ascending indices of the rules of `route` that a task may match."""


class RulesRoute(Route):
    """Sends each task to the route of the first matching rule, or else to its default model."""

    kind: ClassVar[str] = "rules"

    rules: tuple[Rule, ...]

    def get_child_routes(self) -> Sequence[Route]:
        return [rule.route for rule in self.rules]

    def get_scan_requirements(self) -> ScanRequirements:
        parts = [rule.match.get_scan_requirements() for rule in self.rules]
        return ScanRequirements(
            frozenset(feature for part in parts for feature in part.features),
            frozenset(field for part in parts for field in part.metadata_fields),
        )

    def list_text_readers(self) -> list[str]:
        return [
            rule.format_title(rule_number)
            for rule_number, rule in enumerate(self.rules, 1)
            if rule.match.get_field_names() & _TEXT_FIELDS
        ]

    @cached_property
    def has_call_type_rule(self) -> bool:
        return any(rule.applies_to_non_chat_calls for rule in self.rules)

    @cached_property
    def _branches(self) -> list[Branch]:
        branches = [
            Branch(rule.format_title(rule_number), rule.route)
            for rule_number, rule in enumerate(self.rules, 1)
        ]
        return [*branches, Branch("no rule matched", None)]

    def route_batch(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        rule_indices = self.find_first_matches(batch, backend)
        if not batch.requires_call_type_rule:
            return dispatch_batch(batch, backend, self.kind, rule_indices, self._branches)
        statuses = np.zeros(len(batch.rows), np.int16)
        for rule_index, indices in iter_groups(rule_indices):
            is_selected = rule_index < len(self.rules) and self.rules[rule_index].reads_call_type
            group = replace(batch.select_tasks(indices), requires_call_type_rule=not is_selected)
            statuses[indices] = dispatch_batch(
                group, backend, self.kind, rule_indices[indices], self._branches
            )
        return statuses

    def find_first_matches(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        """Return the index of each task's first matching rule, or `len(rules)` if none matches."""
        rule_indices = np.full(len(batch.rows), len(self.rules), np.int32)
        unmatched_indices = np.arange(len(batch.rows))
        unmatched_rows = batch.rows
        has_aggregate_rows = has_any(backend.tasks.is_total)
        candidate_indices: Sequence[int] = range(len(self.rules))
        if isinstance(backend, RuleFilter):
            candidate_indices = backend.find_candidate_rules(self)
        for rule_index in candidate_indices:
            rule = self.rules[rule_index]
            rule_number = rule_index + 1
            if batch.requires_call_type_rule and not rule.applies_to_non_chat_calls:
                continue
            if has_aggregate_rows and rule.match.get_field_names() & _PER_REQUEST_FIELDS:
                title = rule.format_title(rule_number)
                reject_aggregate_rows(TaskBatch(unmatched_rows), backend, title)
            is_match = rule.match.evaluate_match(unmatched_rows, backend)
            if batch.requires_call_type_rule and rule.reads_call_type:
                is_match &= rule.match.selects_call_type(unmatched_rows, backend)
            if is_match.any():
                rule_indices[unmatched_indices[is_match]] = rule_index
                if is_match.all():
                    break
                unmatched_indices = unmatched_indices[~is_match]
                unmatched_rows = unmatched_rows[~is_match]
            explain_mismatch = partial(rule.explain_mismatch, rule_number, backend)
            backend.add_trace_message(unmatched_rows, explain_mismatch)
        return rule_indices
