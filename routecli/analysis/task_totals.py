"""Per-task cost, score and latency, aggregated from the calls in a ledger."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import msgspec
import numpy as np

from routecli.analysis.sampling_error import (
    BranchError,
    compute_decision_influence,
    compute_escalation_effect_usd,
)
from routecli.base import call_status
from routecli.base.arrays import (
    Bools,
    Floats,
    Ints,
    RowSelection,
    equals_scalar,
    has_any,
    is_constant,
    make_constant_column,
    sum_by_group,
    sum_column,
    take,
    to_slice_if_contiguous,
)
from routecli.base.evidence import EvidenceLevel
from routecli.forecast.confidence_intervals import InfluenceValues
from routecli.replay.ledger import CallTable, ImputedBranches, Ledger
from routecli.results.report import EvidenceLabel
from routecli.workload.tables import TaskTable

# Up to this share of unknown values, the mean is imputed. Above it, the total is unknown.
MAX_UNKNOWN_SHARE = 0.05
# In a subset of the tasks, the mean is imputed only if most values are known.
_MAX_SUBSET_UNKNOWN_SHARE = 0.5


@dataclass(frozen=True)
class TaskMetric:
    """The cost, score or latency of each task in one run.

    Attributes:
        values: One value per task, NaN where unknown.
        evidence: The weakest `EvidenceLevel` of each task.
        is_included: The tasks that the metric applies to. Totals and counts ignore the others.
        max_unknown_count: The number of unknown values above which the total is unknown.
        branch_errors: The error of each branch's forecast.
        imputed_branches: The routing decisions that were imputed from a sample.
        bias_correction: An amount that is added to the sum of `values`.
        escalation_effect: How far the total rises if one more sampled task escalates.
        assumed_share: The share of the total that comes from assumptions instead of a sample.
        carried_over_usd: The part of the total that is priced from another model's token counts.
    """

    values: Floats
    evidence: Ints
    is_included: Bools
    max_unknown_count: float
    branch_errors: tuple[BranchError, ...] = ()
    imputed_branches: tuple[ImputedBranches, ...] = ()
    bias_correction: float = 0.0
    escalation_effect: float = 0.0
    assumed_share: float = 0.0
    carried_over_usd: float = 0.0

    @classmethod
    def from_values(
        cls, values: Floats, evidence: Ints, is_included: Bools | None = None
    ) -> TaskMetric:
        """Build a metric with no sampling error. `is_included` defaults to every task."""
        if is_included is None:
            is_included = make_constant_column(True, len(values), bool)
        return cls(values, evidence, is_included, MAX_UNKNOWN_SHARE * sum_column(is_included))

    @cached_property
    def task_count(self) -> int:
        """The number of included tasks."""
        return int(sum_column(self.is_included))

    @property
    def included_rows(self) -> RowSelection:
        if self.task_count == len(self.values):
            return slice(None)
        return np.flatnonzero(self.is_included)

    @cached_property
    def is_unknown(self) -> Bools:
        """A mask of the included NaN values, as a constant column where possible."""
        task_count = len(self.values)
        if is_constant(self.values) and np.isnan(self.values[0]):
            return self.is_included
        if is_constant(self.values):
            return make_constant_column(False, task_count, bool)
        is_unknown = np.isnan(self.values)
        if self.task_count < task_count:
            is_unknown &= self.is_included
        return is_unknown if is_unknown.any() else make_constant_column(False, task_count, bool)

    @cached_property
    def unknown_task_count(self) -> int:
        return int(sum_column(self.is_unknown))

    @property
    def is_known(self) -> bool:
        """Whether few enough values are unknown to report a total."""
        return self.task_count > 0 and self.unknown_task_count <= self.max_unknown_count

    @property
    def has_interval(self) -> bool:
        """Whether a confidence interval is valid. The error of an assumed value is not known."""
        return self.is_known and self.assumed_share <= MAX_UNKNOWN_SHARE

    @cached_property
    def imputed_values(self) -> Floats:
        """`values` with the included tasks' mean imputed for NaN. Valid only if `is_known`."""
        if not self.unknown_task_count and self.task_count == len(self.values):
            return self.values
        return np.where(np.isnan(self.values), self._known_mean, self.values)

    @cached_property
    def total(self) -> float | None:
        if not self.is_known:
            return None
        return sum_column(take(self.imputed_values, self.included_rows)) + self.bias_correction

    @property
    def mean(self) -> float | None:
        return None if self.total is None else self.total / self.task_count

    @property
    def forecast_influence(self) -> InfluenceValues:
        """The influence of each sampled task on the total, through the forecast values."""
        return InfluenceValues.concatenate([error.influence_values for error in self.branch_errors])

    @cached_property
    def influence_values(self) -> InfluenceValues:
        """The influence of each sampled task on the total, through forecasts and decisions."""
        decision_influence = self.compute_decision_influence(self.values)
        return InfluenceValues.concatenate([self.forecast_influence, decision_influence])

    def compute_decision_influence(self, values: Floats) -> InfluenceValues:
        """Compute the sampled tasks' influence on the sum of `values` through imputed decisions."""
        return InfluenceValues.concatenate(
            [compute_decision_influence(branches, values) for branches in self.imputed_branches]
        )

    @cached_property
    def task_counts_by_evidence(self) -> dict[EvidenceLevel, int]:
        """The nonzero count of included tasks at each evidence level, strongest level first."""
        if not self.task_count:
            return {EvidenceLevel.UNKNOWN: len(self.values)}
        evidence = take(self.evidence, self.included_rows)
        if is_constant(evidence):
            return {EvidenceLevel(evidence[0]): len(evidence)}
        counts = {level: int(np.count_nonzero(evidence == level)) for level in EvidenceLevel}
        return {level: count for level, count in counts.items() if count}

    @property
    def weakest_evidence(self) -> EvidenceLevel:
        return max(self.task_counts_by_evidence)

    def restrict_to(self, is_selected: Bools) -> TaskMetric:
        """Return the score metric over `is_selected`, a non-empty subset of the included tasks."""
        selected_count = int(sum_column(is_selected))
        if selected_count == self.task_count:
            return self
        restrictions = [error.restrict_to(is_selected) for error in self.branch_errors]
        assumed_count = self.assumed_share * self.task_count
        if assumed_count:
            is_assumed = is_selected & (self.evidence == EvidenceLevel.ASSUMED)
            assumed_count = min(assumed_count, sum_column(is_assumed))
        subset_unknown_count = _MAX_SUBSET_UNKNOWN_SHARE * selected_count
        return replace(
            self,
            is_included=is_selected,
            max_unknown_count=min(self.max_unknown_count, subset_unknown_count),
            branch_errors=tuple(error for error, _ in restrictions),
            bias_correction=sum(correction for _, correction in restrictions),
            assumed_share=assumed_count / selected_count,
        )

    @property
    def _known_mean(self) -> float:
        return float(np.nanmean(take(self.values, self.included_rows)))

    def compute_unknown_margins(self, max_value: float | None = None) -> tuple[float, float]:
        """Compute how far `total` falls if every unknown value is 0, and rises if `max_value`.

        `max_value` defaults to the largest known value. Carried-over token counts add a margin of
        100% of their cost on each side.
        """
        if not self.unknown_task_count:
            return self.carried_over_usd, self.carried_over_usd
        if max_value is None:
            max_value = float(np.nanmax(self.values))
        mean = self._known_mean
        lower_margin = self.carried_over_usd + self.unknown_task_count * mean
        upper_margin = self.carried_over_usd + self.unknown_task_count * (max_value - mean)
        return lower_margin, upper_margin


class TaskTotals(msgspec.Struct, frozen=True):
    """The per-task results of one run. They take less memory than its ledger."""

    tasks: TaskTable
    is_completed: Bools
    is_unchanged: Bools  # Whether each task ends with its recorded call.
    cost_usd: TaskMetric
    score: TaskMetric
    latency_ms: TaskMetric
    model_keys: frozenset[str]

    def has_same_calls(self, other: TaskTotals) -> bool:
        """Return whether `other` has the same models, costs and scores.

        The difference between two such runs is exactly 0, with no sampling error.
        """
        return (
            self.model_keys == other.model_keys
            and _has_equal_values(self.cost_usd, other.cost_usd)
            and _has_equal_values(self.score, other.score)
        )


def compute_task_totals(ledger: Ledger) -> TaskTotals:
    """Aggregate the calls in `ledger` by task."""
    if has_any(ledger.task_status):
        is_completed = ledger.task_status == call_status.OK
    else:
        is_completed = make_constant_column(True, len(ledger.tasks), bool)
    return TaskTotals(
        tasks=ledger.tasks,
        is_completed=is_completed,
        is_unchanged=ledger.is_unchanged,
        cost_usd=_build_cost_metric(ledger),
        score=_build_score_metric(ledger, is_completed),
        latency_ms=_build_latency_metric(ledger),
        model_keys=frozenset(model.key for model in ledger.models),
    )


def sum_per_task(calls: CallTable, column: Floats, task_count: int) -> Floats:
    """Sum `column`, which has one value per row of `calls`, by task. NaN propagates."""
    is_one_call_per_task = (
        len(calls) == task_count and is_constant(calls.is_final) and calls.is_final[0]
    )
    if not is_one_call_per_task:
        return sum_by_group(calls.task, column, task_count)
    if is_constant(column) or isinstance(to_slice_if_contiguous(calls.task), slice):
        return column
    values = np.empty(task_count)
    values[calls.task] = column
    return values


def get_evidence_label(level: EvidenceLevel) -> EvidenceLabel:
    """Return the JSON value of `level`."""
    return cast(EvidenceLabel, level.label)


def _has_equal_values(first: TaskMetric, second: TaskMetric) -> bool:
    # The totals are cached, so comparing them first usually avoids a pass over the arrays.
    if first.total != second.total:
        return False
    return np.array_equal(first.values, second.values, equal_nan=True)


def _build_cost_metric(ledger: Ledger) -> TaskMetric:
    """Sum the costs in `ledger` by task, with the sampling influence of forecast token counts."""
    calls = ledger.calls
    cost_usd = sum_per_task(calls, calls.cost_usd, len(ledger.tasks))
    is_assumed = equals_scalar(calls.cost_evidence, EvidenceLevel.ASSUMED)
    assumed_usd = _sum_selected_cost_usd(calls, is_assumed)
    return replace(
        TaskMetric.from_values(cost_usd, _compute_weakest_evidence(ledger, calls.cost_evidence)),
        branch_errors=tuple(
            BranchError.from_influence(influence, ledger)
            for influence in ledger.sampling_influences
            if influence.metric != "score"
        ),
        imputed_branches=tuple(ledger.imputed_branches),
        escalation_effect=compute_escalation_effect_usd(ledger),
        assumed_share=assumed_usd / (_sum_known_values(calls.cost_usd) or 1),
        carried_over_usd=_sum_selected_cost_usd(calls, calls.has_carried_over_tokens),
    )


def _build_score_metric(ledger: Ledger, is_completed: Bools) -> TaskMetric:
    """Take each task's score from its final call in `ledger`.

    A failed task scores 0. A task that is not a chat call has no score, and is excluded.
    """
    calls = ledger.calls
    task_count = len(ledger.tasks)
    if is_constant(calls.score) and is_constant(is_completed):
        scores = make_constant_column(calls.score[0], task_count)
    else:
        final_rows = np.flatnonzero(calls.is_final)
        scores = np.zeros(task_count)
        scores[calls.task[final_rows]] = calls.score[final_rows]
    is_chat = ledger.tasks.is_chat
    if not is_constant(is_chat) or not has_any(is_chat):
        scores = np.where(is_chat, scores, np.nan)
    evidence = _compute_weakest_evidence(ledger, calls.quality_evidence)
    metric = TaskMetric.from_values(scores, evidence, is_chat)
    assumed_count = sum_column(equals_scalar(calls.quality_evidence, EvidenceLevel.ASSUMED))
    return replace(
        metric,
        branch_errors=tuple(
            BranchError.from_influence(influence, ledger)
            for influence in ledger.sampling_influences
            if influence.metric == "score"
        ),
        imputed_branches=tuple(ledger.imputed_branches),
        assumed_share=assumed_count / max(metric.task_count, 1),
    )


def _build_latency_metric(ledger: Ledger) -> TaskMetric:
    """Sum the call latencies and waits in `ledger` by task. Latency has no confidence interval."""
    calls = ledger.calls
    latency_ms = sum_per_task(calls, calls.latency_ms, len(ledger.tasks))
    if has_any(ledger.task_wait_ms):
        latency_ms = latency_ms + ledger.task_wait_ms
    evidence = _compute_weakest_evidence(ledger, calls.latency_evidence)
    return TaskMetric.from_values(latency_ms, evidence)


def _compute_weakest_evidence(ledger: Ledger, call_evidence: Ints) -> Ints:
    """Return each task's weakest level among its `call_evidence` and its routing evidence."""
    routing_evidence = ledger.task_evidence
    task_count = len(routing_evidence)
    if is_constant(call_evidence) and is_constant(routing_evidence):
        weakest_level = max(call_evidence[0], routing_evidence[0])
        return make_constant_column(weakest_level, task_count, np.int8)
    levels = np.zeros(task_count, np.int8)
    for level in list(EvidenceLevel)[1:]:
        is_at_level = equals_scalar(call_evidence, level)
        if has_any(is_at_level):
            has_level = ledger.find_tasks_with_calls(is_at_level)
            np.maximum(levels, has_level * np.int8(level), out=levels)
    return np.maximum(levels, routing_evidence) if has_any(routing_evidence) else levels


def _sum_selected_cost_usd(calls: CallTable, is_selected: Bools) -> float:
    """Sum the known costs of the `calls` that `is_selected` selects."""
    if not has_any(is_selected):
        return 0.0
    if is_constant(is_selected):
        return _sum_known_values(calls.cost_usd)
    return _sum_known_values(calls.cost_usd[is_selected])


def _sum_known_values(values: Floats) -> float:
    """Sum `values`, ignoring NaN. `np.nansum` copies its input, so it is only the fallback."""
    total = sum_column(values)
    return float(np.nansum(values)) if np.isnan(total) else total
