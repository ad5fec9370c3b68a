"""Replay of the recorded calls, the baseline and each policy into one `Report`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo

import numpy as np

from routecli.analysis.breakdowns import build_calendar_labels, build_group_labels
from routecli.analysis.cost_reconciliation import iter_reconciliation_warnings, reconcile_costs
from routecli.analysis.gate_thresholds import GateThresholds
from routecli.analysis.gates import evaluate_gates
from routecli.analysis.latency import TaskGraph
from routecli.analysis.learning_curves import iter_learning_curves
from routecli.analysis.missing_data import (
    iter_baseline_warnings,
    iter_missing_data_warnings,
    iter_unknown_cost_warnings,
)
from routecli.analysis.recommendation import apply_recommendation
from routecli.analysis.record_command import RecordCommandBuilder
from routecli.analysis.reference_policies import build_reference_policies, mark_dominated_runs
from routecli.analysis.run_metadata import (
    build_price_snapshot,
    iter_ledger_warnings,
    summarize_workload,
)
from routecli.analysis.run_summary import ComparisonContext, add_comparisons, summarize_run
from routecli.analysis.sample_planning import SamplePlanner
from routecli.analysis.sequential_samples import (
    SequentialSample,
    apply_sequential_bounds,
    find_sequential_samples,
)
from routecli.analysis.task_totals import TaskTotals, compute_task_totals
from routecli.analysis.token_break_even import iter_token_break_even
from routecli.analysis.traffic_segments import summarize_policy_traffic
from routecli.analysis.unmeasured_calls import MeasurementGaps, find_measurement_gaps
from routecli.base.arrays import has_any
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list
from routecli.catalog.model import ModelInfo
from routecli.policy.predictors.training_fingerprint import build_training_overlap_warnings
from routecli.policy.routes.rules import RulesRoute
from routecli.policy.spec import Policy
from routecli.policy.text_requirements import iter_missing_text_warnings
from routecli.replay.engine import ReplayEngine
from routecli.replay.ledger import Ledger
from routecli.results.report import ControlName, CostReconciliation, Report, RunSummary
from routecli.workload.tables import TaskTable

_MAX_LISTED_RULES = 3


@dataclass
class PolicyEvaluator:
    """Builds one report. It holds one ledger at a time, so memory use is constant in policies.

    Attributes:
        engine: The replay engine, with the workload, the baseline and any injected faults.
        input_names: The workload paths, as the user gave them.
        timezone: The time zone of days and months.
        breakdown_fields: The `--by` fields.
        control: The run that policies are judged against.
        thresholds: The gates. Their `max_quality_drop` is also the non-inferiority margin.
        command_builder: Builds the suggested `record` commands. By default none is suggested.
        skip_invalid_policies: Whether a policy that cannot be replayed is only a warning.
        on_ledger: Called with each policy's ledger, or with the recorded ledger if there are no
            policies.
        on_recorded: Called with the recorded ledger and its task totals.
    """

    engine: ReplayEngine
    input_names: Sequence[str] = ()
    timezone: tzinfo = UTC
    breakdown_fields: Sequence[str] = ()
    control: ControlName = "baseline"
    thresholds: GateThresholds = field(default_factory=GateThresholds)
    command_builder: RecordCommandBuilder | None = None
    skip_invalid_policies: bool = False
    on_ledger: Callable[[Ledger], None] = field(default=lambda _ledger: None)
    on_recorded: Callable[[Ledger, TaskTotals], None] | None = None
    _called_models: dict[str, ModelInfo] = field(default_factory=dict)
    _reconciliations: dict[str, CostReconciliation] = field(default_factory=dict)
    _diagnostics: list[Diagnostic] = field(default_factory=list)
    _control_gaps: MeasurementGaps = field(default_factory=MeasurementGaps)
    _gaps_by_policy: dict[str, MeasurementGaps] = field(default_factory=dict)
    _sequential_samples: dict[str, dict[str, SequentialSample]] = field(default_factory=dict)

    def build_report(self, policies: Sequence[Policy], include_references: bool = False) -> Report:
        """Replay `policies`, and compare each with the baseline and the recorded calls.

        If `include_references` is true, also evaluate single models, random mixes and the oracle.
        """
        engine = self.engine
        workload = engine.outcome_index.workload
        context = self._build_breakdown_context()
        if engine.fault_injector:
            self._diagnostics += engine.fault_injector.validate_faults(self._list_models(policies))

        recorded, recorded_totals = self._evaluate_recorded(context, has_policies=bool(policies))
        baseline, baseline_totals = self._evaluate_baseline(context)
        context = replace(context, baseline=baseline_totals, recorded=recorded_totals)
        if recorded and recorded_totals:
            add_comparisons(recorded, recorded_totals, context)
        if baseline and baseline_totals:
            add_comparisons(baseline, baseline_totals, context)
        runs_by_name = {policy.name: self._evaluate_policy(policy, context) for policy in policies}
        runs = [run for run in runs_by_name.values() if run]
        skipped_names = [name for name, run in runs_by_name.items() if not run]
        mark_dominated_runs(runs)

        compared_runs = runs
        if runs and baseline and self.control == "baseline":
            compared_runs = [*runs, baseline]
        elif runs and baseline:
            self._diagnostics += iter_baseline_warnings(baseline)
        command_builder = self.command_builder or RecordCommandBuilder(engine.outcome_index)
        planner = SamplePlanner(command_builder, self._gaps_by_policy)
        diagnostics = [
            *workload.warnings,
            *self._diagnostics,
            *_iter_missing_field_warnings(workload.tasks, policies, runs),
            *iter_reconciliation_warnings(self._reconciliations),
            *iter_missing_data_warnings(compared_runs),
            *planner.iter_missing_outcome_warnings(),
        ]
        prices_at_s = engine.outcome_index.prices_at_s
        report = Report(
            control=self.control,
            workload=summarize_workload(workload, self.input_names, self.timezone),
            recorded=recorded,
            baseline=baseline,
            policies=runs,
            reconciliation=self._reconciliations,
            prices=build_price_snapshot(self._called_models.values(), prices_at_s),
        )
        if include_references:
            report.references = build_reference_policies(runs, engine, baseline)
        report.add_warnings(diagnostics)
        if self.thresholds.max_quality_drop is not None:
            report.quality_margin = self.thresholds.max_quality_drop
        apply_sequential_bounds(report, self._sequential_samples)
        apply_recommendation(report)
        report.gates = evaluate_gates(self.thresholds, report, skipped_names)
        planner.add_sample_plans(report)
        return report

    def _build_breakdown_context(self) -> ComparisonContext:
        """Build the group labels and the task graph, which all runs share."""
        workload = self.engine.outcome_index.workload
        return ComparisonContext(
            labels_by_field={
                name: build_group_labels(name, workload.tasks, self.timezone)
                for name in self.breakdown_fields
            },
            day_labels=build_calendar_labels(workload.tasks.time_s, self.timezone),
            task_graph=TaskGraph.from_workload(workload),
        )

    def _evaluate_recorded(
        self, context: ComparisonContext, *, has_policies: bool
    ) -> tuple[RunSummary, TaskTotals] | tuple[None, None]:
        """Summarize the recorded calls, if the workload has any, and reconcile their costs."""
        ledger = self.engine.run_recorded()
        if ledger is None:
            return None, None
        run, totals = self._summarize_ledger(ledger, context)
        self._reconciliations = reconcile_costs(ledger, totals)
        self._diagnostics += iter_unknown_cost_warnings(totals)
        if self.on_recorded:
            self.on_recorded(ledger, totals)
        if not has_policies:
            self.on_ledger(ledger)
        return run, totals

    def _evaluate_baseline(
        self, context: ComparisonContext
    ) -> tuple[RunSummary, TaskTotals] | tuple[None, None]:
        """Replay and summarize the baseline, if the engine has one."""
        if not self.engine.baseline_model:
            return None, None
        ledger = self.engine.run_baseline()
        assert ledger
        if self.control == "baseline":
            catalog = self.engine.outcome_index.catalog
            self._control_gaps = find_measurement_gaps(ledger, catalog, ignore_unchanged=False)
        return self._summarize_ledger(ledger, context)

    def _evaluate_policy(self, policy: Policy, context: ComparisonContext) -> RunSummary | None:
        """Replay and summarize `policy`, and collect its warnings. Return None if it is skipped."""
        try:
            ledger = self.engine.run_policy(policy)
        except InputError as error:
            if not self.skip_invalid_policies:
                raise
            message = f"Policy {policy.name!r} cannot be replayed, and is omitted: {error}"
            values = {"policy": policy.name, "error": str(error)}
            self._diagnostics.append(Diagnostic("policy_skipped", message, values))
            return None
        self.on_ledger(ledger)
        run, totals = self._summarize_ledger(ledger, context)
        catalog = self.engine.outcome_index.catalog
        gaps = find_measurement_gaps(ledger, catalog, ignore_unchanged=self.control == "recorded")
        self._gaps_by_policy[policy.name] = gaps | self._control_gaps
        run.learning = list(iter_learning_curves(policy, ledger, totals, self.engine))
        metadata_fields = policy.get_scan_requirements().metadata_fields
        run.traffic = summarize_policy_traffic(ledger, metadata_fields)
        self._diagnostics += _iter_unused_rule_warnings(policy, ledger)
        control_totals = context.recorded if self.control == "recorded" else context.baseline
        self._diagnostics += iter_token_break_even(ledger, totals, control_totals)
        self._diagnostics += iter_missing_text_warnings(policy, ledger.tasks)
        if fingerprint := policy.spec.trained_on:
            self._diagnostics += build_training_overlap_warnings(
                policy.name, fingerprint, ledger.tasks
            )
        return run

    def _summarize_ledger(
        self, ledger: Ledger, context: ComparisonContext
    ) -> tuple[RunSummary, TaskTotals]:
        """Summarize `ledger`, and collect its models and warnings."""
        self._called_models |= {model.name: model for model in ledger.models}
        self._diagnostics += iter_ledger_warnings(ledger, self.engine.outcome_index)
        # A policy may have the name of the baseline, so the samples of equal names are merged.
        self._sequential_samples.setdefault(ledger.name, {}).update(
            find_sequential_samples(ledger.models, self.engine.outcome_index)
        )
        totals = compute_task_totals(ledger)
        return summarize_run(ledger, totals, context), totals

    def _list_models(self, policies: Sequence[Policy]) -> list[ModelInfo]:
        """List the models of `policies`, of the workload and of the baseline."""
        outcome_index = self.engine.outcome_index
        models = [
            outcome_index.catalog.resolve_model(route.model, route.provider)
            for policy in policies
            for route in policy.iter_model_routes()
        ]
        models += outcome_index.logged_models
        if self.engine.baseline_model:
            models.append(self.engine.baseline_model)
        return models


def _iter_missing_field_warnings(
    tasks: TaskTable, policies: Sequence[Policy], runs: Sequence[RunSummary]
) -> Iterator[Diagnostic]:
    """Warn if `policies` depend on timestamps or conversations that `tasks` do not have."""
    if np.isnan(tasks.time_s[-1]) and any(run.breakers for run in runs):
        undated_count = int(np.isnan(tasks.time_s).sum())
        yield Diagnostic(
            "breaker_without_timestamps",
            f"`timestamp` is missing for {format_count(undated_count, 'task')}. Such tasks are "
            "replayed as simultaneous, so an open circuit breaker never closes for them.",
            {"task_count": undated_count},
        )
    if has_any(tasks.get_label_column("conversation").codes >= 0):
        return
    if sticky_policy_names := [policy.name for policy in policies if policy.spec.sticky]:
        yield Diagnostic(
            "sticky_without_conversations",
            f"`sticky` has no effect in {format_list(sticky_policy_names)}, because no task has a "
            "`conversation`.",
            {"policies": sticky_policy_names},
        )
    if cache_policy_names := [run.name for run in runs if run.lost_cache_usd]:
        yield Diagnostic(
            "cache_without_conversations",
            "No task has a `conversation`, so all tasks are assumed to share one cached prefix. "
            "If each conversation has its own prefix, the cost of switching models is "
            "underestimated. Set the column with --map conversation=COLUMN.",
            {"policies": cache_policy_names},
        )


def _iter_unused_rule_warnings(policy: Policy, ledger: Ledger) -> Iterator[Diagnostic]:
    """Warn about the top-level rules of `policy` that routed no call in `ledger`.

    A rule with a misspelled value is valid, and would otherwise appear to save nothing.
    """
    route = policy.spec.route
    if not isinstance(route, RulesRoute):
        return
    used_titles = {step.description for route_path in ledger.route_paths for step in route_path}
    unused_titles = {
        rule_number: rule.format_title(rule_number)
        for rule_number, rule in enumerate(route.rules, 1)
        if rule.match.conditions and rule.format_title(rule_number) not in used_titles
    }
    if unused_titles:
        task_count = len(ledger.tasks)
        yield Diagnostic(
            "unused_rules",
            f"Policy {policy.name!r}: {format_list(unused_titles.values(), _MAX_LISTED_RULES)} "
            f"routed 0 of {format_count(task_count, 'task')}. Run `routecli check` for the cause.",
            {"policy": policy.name, "rule_numbers": list(unused_titles), "task_count": task_count},
        )
