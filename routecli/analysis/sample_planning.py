"""The next sample to record: for missing outcomes, and for inconclusive tests."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from routecli.analysis.control import MetricEstimate, RunComparison
from routecli.analysis.record_command import (
    FIRST_SAMPLE_SIZE,
    RecordCommandBuilder,
    find_sampled_rows,
)
from routecli.analysis.unmeasured_calls import MeasurementGaps, UnmeasuredCalls
from routecli.base.arrays import Bools
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_list
from routecli.forecast.hypothesis_tests import estimate_required_sample_size
from routecli.results.gates import GateResult
from routecli.results.hypothesis_tests import TestResult
from routecli.results.report import Report, RunSummary
from routecli.results.sample_plan import SamplePlan
from routecli.workload.run_table import has_whole_runs
from routecli.workload.task_features import MIN_SAMPLE_SIZE
from routecli.workload.task_filter import LabelCondition


@dataclass(frozen=True)
class SamplePlanner:
    """Plans the samples of one report.

    Attributes:
        command_builder: Builds the `record` commands.
        gaps_by_policy: The unmeasured calls of each policy and of its control, by policy name.
    """

    command_builder: RecordCommandBuilder
    gaps_by_policy: dict[str, MeasurementGaps] = field(default_factory=dict)

    def add_sample_plans(self, report: Report) -> None:
        """Set `sample_plan` on each inconclusive policy and gate of `report`."""
        for run in report.policies:
            if run.non_inferiority is TestResult.INCONCLUSIVE:
                run.sample_plan = self._plan_non_inferiority_test(run, report)
        for gate in report.gates:
            if gate.status is TestResult.INCONCLUSIVE and gate.run in self.gaps_by_policy:
                gate.sample_plan = self._plan_gate(gate)

    def iter_missing_outcome_warnings(self) -> Iterator[Diagnostic]:
        """Yield a warning for each population on which models have no sample."""
        calls_by_condition: dict[LabelCondition | None, UnmeasuredCalls] = defaultdict(
            UnmeasuredCalls
        )
        for gaps in self.gaps_by_policy.values():
            calls_by_condition[gaps.missing.condition] |= gaps.missing
        unfiltered_names = calls_by_condition[None].models.keys()
        unsendable_calls = UnmeasuredCalls()
        for condition, calls in calls_by_condition.items():
            if not calls or (condition and calls.models.keys() <= unfiltered_names):
                continue
            if command := self._plan_first_sample(calls).command:
                yield Diagnostic(
                    "missing_outcomes",
                    f"To measure the missing values, run `{command}`, and pass its output to "
                    "--outcomes.",
                    {"models": list(calls.models), "command": command},
                )
            else:
                unsendable_calls |= calls
        if unsendable_calls:
            yield self._build_unsendable_warning(unsendable_calls)

    def _build_unsendable_warning(self, calls: UnmeasuredCalls) -> Diagnostic:
        """Warn that `calls` cannot be recorded from this workload, and name the alternatives."""
        if has_whole_runs(self.command_builder.outcome_index.workload):
            return Diagnostic(
                "missing_outcomes",
                f"To measure {format_list(calls.models)}, run the agent on a random sample of at "
                f"least {MIN_SAMPLE_SIZE} of these tasks, and pass that log, with its scores, too.",
                {"models": list(calls.models), "command": None},
            )
        # A log without any text may have been exported from one that has the requests.
        source = "your own evaluation results"
        if self.command_builder.is_text_omitted(calls):
            source = "a sample that `routecli record` drew from a log with the requests"
        return Diagnostic(
            "missing_outcomes",
            f"{format_list(calls.models)} cannot be measured on this workload, because it has no "
            f"complete requests to send. Pass --outcomes with {source}, or set `assume` values in "
            "a --models file.",
            {"models": list(calls.models), "command": None},
        )

    def _plan_non_inferiority_test(self, run: RunSummary, report: Report) -> SamplePlan | None:
        gaps = self.gaps_by_policy[run.name]
        comparison = RunComparison.from_report(run, report)
        delta = comparison.quality_delta
        limit = -report.quality_margin
        if comparison.is_quality_measured:
            return self._plan_larger_sample(UnmeasuredCalls(), delta, limit)
        return self._plan_sample(gaps, delta, limit, is_decided_by_census=False)

    def _plan_gate(self, gate: GateResult) -> SamplePlan | None:
        estimate = MetricEstimate(gate.actual, bounds=None if gate.objection else gate.bounds)
        gaps = self.gaps_by_policy[gate.run]
        return self._plan_sample(gaps, estimate, gate.limit, is_decided_by_census=True)

    def _plan_sample(
        self,
        gaps: MeasurementGaps,
        estimate: MetricEstimate,
        limit: float,
        *,
        is_decided_by_census: bool,
    ) -> SamplePlan | None:
        """Plan the sample of `gaps` that separates `estimate` from `limit`, if one can."""
        if estimate.bounds and gaps.estimated:
            return self._plan_larger_sample(gaps.estimated, estimate, limit, is_decided_by_census)
        return self._plan_first_sample(gaps.missing) if gaps.missing else None

    def _plan_first_sample(self, calls: UnmeasuredCalls) -> SamplePlan:
        """Plan a sample of the default size for `calls`."""
        available_count = int(self._select_population(calls).sum())
        sample_size = min(FIRST_SAMPLE_SIZE, available_count)
        plan = SamplePlan(
            kind="first_sample",
            available_tasks=available_count,
            required_tasks=sample_size,
            additional_tasks=sample_size,
        )
        if command := self.command_builder.build_command(calls, sample_size, sample_size):
            plan.command, plan.cost_usd = command
        return plan

    def _plan_larger_sample(
        self,
        calls: UnmeasuredCalls,
        estimate: MetricEstimate,
        limit: float,
        is_decided_by_census: bool = False,
    ) -> SamplePlan | None:
        """Plan how far to extend the sample of `calls`, which is empty if all are measured.

        Args:
            calls: The calls that are estimated from the sample.
            estimate: The value and the bounds that the sample gave.
            limit: The threshold that the bounds must not contain.
            is_decided_by_census: Whether measuring every task decides the test. That holds for a
                gate, which compares a measured value without its bounds.
        """
        if estimate.value is None or estimate.bounds is None:
            return None
        is_in_population = self._select_population(calls)
        available_count = int(is_in_population.sum())
        sample_size = self._count_sampled_tasks(calls, is_in_population) or available_count
        required_count = estimate_required_sample_size(
            estimate.value, estimate.bounds, limit, sample_size
        )
        if is_decided_by_census and sample_size < available_count:
            required_count = min(required_count or available_count, available_count)
        if required_count is None:
            return SamplePlan(kind="at_limit", available_tasks=available_count)
        additional_count = required_count - sample_size
        plan = SamplePlan(
            kind="larger_sample" if required_count <= available_count else "log_too_small",
            available_tasks=available_count,
            required_tasks=required_count,
            additional_tasks=additional_count,
        )
        if plan.kind == "larger_sample" and (
            command := self.command_builder.build_command(calls, required_count, additional_count)
        ):
            plan.command, plan.cost_usd = command
        return plan

    def _select_population(self, calls: UnmeasuredCalls) -> Bools:
        """Return the mask of the tasks from which a sample of `calls` is drawn."""
        outcome_index = self.command_builder.outcome_index
        tasks = outcome_index.workload.tasks
        if calls.condition:
            return tasks.is_chat & calls.condition.match_tasks(tasks, outcome_index.catalog)
        return tasks.is_chat

    def _count_sampled_tasks(self, calls: UnmeasuredCalls, is_in_population: Bools) -> int:
        """Return the smallest sample size in `is_in_population` among the models of `calls`."""
        outcome_index = self.command_builder.outcome_index
        outcome_tasks = outcome_index.workload.outcomes.task
        sample_sizes = []
        for model in calls.models.values():
            sampled_tasks = np.unique(outcome_tasks[find_sampled_rows(outcome_index, model)])
            sample_size = int(is_in_population[sampled_tasks].sum())
            model_outcomes = outcome_index.get_call_context(model).model_outcomes
            sample_sizes.append(sample_size or int(model_outcomes.sample_size))
        return min(sample_sizes, default=0)
