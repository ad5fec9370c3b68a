"""The replays behind every saving. Each distinct policy is replayed once."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from routecli.analysis.paired_comparison import (
    IntervalEstimate,
    estimate_cost_usd,
    estimate_quality_delta,
)
from routecli.analysis.run_metadata import iter_ledger_warnings
from routecli.analysis.savings.changes import Change, PolicyMapping, build_policy
from routecli.analysis.task_totals import TaskTotals, compute_task_totals, get_evidence_label
from routecli.analysis.unmeasured_calls import MeasurementGaps, find_measurement_gaps
from routecli.base.arrays import Floats, has_any, sum_column
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.evidence import EvidenceLevel
from routecli.base.formatting import format_count
from routecli.base.threads import THREADED_ROW_COUNTS, map_in_threads
from routecli.base.yaml_document import build_yaml_document
from routecli.catalog.model import ModelInfo
from routecli.policy.spec import Policy, PolicySpec
from routecli.replay.engine import ReplayEngine
from routecli.replay.ledger import Ledger
from routecli.replay.windows import RoutingResult
from routecli.results.savings import PolicySaving


class ReplayResult(msgspec.Struct, frozen=True):
    """The difference of one policy from the recorded run.

    Attributes:
        task_savings_usd: The saving of each task, with 0 where either cost is unknown.
        is_cost_carried_over: Whether any cost is priced from another model's token counts.
        quality_delta: The mean score difference over the whole workload.
    """

    saving: PolicySaving
    task_savings_usd: Floats
    is_cost_carried_over: bool
    quality_delta: IntervalEstimate
    gaps: MeasurementGaps
    models: Sequence[ModelInfo]
    warnings: Sequence[Diagnostic]


class _Proposal(msgspec.Struct, frozen=True, dict=True):
    """Some `changes`, and the `mapping` of the policy that applies them."""

    changes: Sequence[Change]
    mapping: PolicyMapping

    @cached_property
    def cache_key(self) -> str:
        return json.dumps(self.mapping)

    @property
    def name(self) -> str:
        if len(self.changes) > 1:
            return "combined"
        return ", ".join(f"{key}: {value}" for key, value in self.changes[0].route.items())

    def build_skipped_warning(self, reason: str) -> Diagnostic:
        message = f"Policy {self.name!r} is not recommended: {reason}"
        return Diagnostic("policy_skipped", message, {"policy": self.name, "error": reason})


class _RoutedPolicy(NamedTuple):
    proposal: _Proposal
    policy: Policy
    routing: RoutingResult


@dataclass
class ChangeReplayer:
    """Replays changes on `engine`, and compares them with the `recorded` run.

    Attributes:
        called_models: The models that any replay called, by name.
        warnings: The reasons for which policies could not be evaluated.
    """

    engine: ReplayEngine
    recorded: TaskTotals
    called_models: dict[str, ModelInfo] = field(default_factory=dict)
    warnings: list[Diagnostic] = field(default_factory=list)
    _results_by_policy: dict[str, ReplayResult | None] = field(default_factory=dict)

    @cached_property
    def recorded_cost_usd(self) -> float:
        return estimate_cost_usd(self.recorded).value or 0.0

    @cached_property
    def task_costs_usd(self) -> Floats:
        """The recorded cost of each task, with the mean imputed where it is unknown."""
        return self.recorded.cost_usd.imputed_values

    def replay_changes(self, changes: Sequence[Change]) -> ReplayResult | None:
        """Replay the policy of `changes`. Return None if it is invalid or makes tasks fail."""
        return self._replay_policies([changes])[0]

    def replay_separately(self, changes: Sequence[Change]) -> list[ReplayResult | None]:
        """Return the result of `replay_changes` for each of `changes` on its own."""
        return self._replay_policies([[change] for change in changes])

    def _replay_policies(self, groups: Sequence[Sequence[Change]]) -> list[ReplayResult | None]:
        """Replay the policy of each of `groups`, unless its result is stored."""
        catalog = self.engine.outcome_index.catalog
        proposals = [_Proposal(changes, build_policy(changes, catalog)) for changes in groups]
        new_proposals: dict[str, _Proposal] = {}
        for proposal in proposals:
            if proposal.cache_key not in self._results_by_policy:
                new_proposals.setdefault(proposal.cache_key, proposal)

        # Routing runs in this thread, and billing possibly in others.
        routed_policies = map(self._route_proposal, new_proposals.values())
        uses_threads = len(new_proposals) > 1 and len(self.recorded.tasks) in THREADED_ROW_COUNTS
        map_policies = map_in_threads if uses_threads else map
        results = map_policies(self._evaluate_routing, routed_policies)
        for cache_key, result in zip(new_proposals, results, strict=True):
            if isinstance(result, Diagnostic):
                self.warnings.append(result)
                self._results_by_policy[cache_key] = None
            else:
                self.called_models |= {model.name: model for model in result.models}
                self._results_by_policy[cache_key] = result
        return [self._results_by_policy[proposal.cache_key] for proposal in proposals]

    def _route_proposal(self, proposal: _Proposal) -> _RoutedPolicy | Diagnostic:
        """Route the tasks by `proposal`, or return a warning if its policy is invalid."""
        try:
            spec = build_yaml_document(proposal.mapping, "policy").parse_as(PolicySpec)
            policy = Policy(proposal.name, spec)
            return _RoutedPolicy(proposal, policy, self.engine.route_policy(policy))
        except InputError as error:
            return proposal.build_skipped_warning(str(error))

    def _evaluate_routing(self, routed: _RoutedPolicy | Diagnostic) -> ReplayResult | Diagnostic:
        """Bill `routed` and compare it, or return the warning that explains why it is skipped."""
        if isinstance(routed, Diagnostic):
            return routed
        proposal, policy, routing = routed
        try:
            ledger = self.engine.bill_routing(policy, routing)
        except InputError as error:
            return proposal.build_skipped_warning(str(error))
        totals = compute_task_totals(ledger)
        failure_count = sum_column(self.recorded.is_completed) - sum_column(totals.is_completed)
        if failure_count > 0:  # A failed task costs less, but is not a saving.
            reason = f"{format_count(failure_count, 'task')} would fail."
            return proposal.build_skipped_warning(reason)
        changes_answers = any(change.changes_answers for change in proposal.changes)
        return self._compare_with_recorded(proposal.mapping, ledger, totals, changes_answers)

    def _compare_with_recorded(
        self, mapping: PolicyMapping, ledger: Ledger, totals: TaskTotals, changes_answers: bool
    ) -> ReplayResult:
        outcome_index = self.engine.outcome_index
        task_savings_usd = np.nan_to_num(self.recorded.cost_usd.values - totals.cost_usd.values)
        is_changed = (task_savings_usd != 0) | ~totals.is_unchanged
        evidence = EvidenceLevel(int((totals.cost_usd.evidence * is_changed).max()))
        saving = PolicySaving(
            saving_usd=None,
            evidence=get_evidence_label(evidence),
            changes_answers=changes_answers,
            policy=mapping,
        )
        cost = estimate_cost_usd(totals)
        if cost.value is not None:
            saving.saving_usd = self.recorded_cost_usd - cost.value
        if cost.interval and evidence is EvidenceLevel.ESTIMATED:
            low_usd, high_usd = (self.recorded_cost_usd - bound for bound in cost.interval[::-1])
            saving.saving_interval_usd = (low_usd, high_usd)

        quality_delta = IntervalEstimate()
        gaps = MeasurementGaps()
        if changes_answers:
            quality_delta = estimate_quality_delta(totals, self.recorded)
            gaps = find_measurement_gaps(ledger, outcome_index.catalog, ignore_unchanged=True)
        return ReplayResult(
            saving=saving,
            task_savings_usd=task_savings_usd,
            is_cost_carried_over=has_any(ledger.calls.has_carried_over_tokens),
            quality_delta=quality_delta,
            gaps=gaps,
            models=ledger.models,
            warnings=list(iter_ledger_warnings(ledger, outcome_index)),
        )
