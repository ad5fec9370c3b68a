"""The sampling error of a ledger's totals, from its forecasts and its imputed decisions."""

import math

import msgspec
import numpy as np

from routecli.base.arrays import Bools, Floats, Ints, iter_groups
from routecli.forecast.confidence_intervals import InfluenceValues
from routecli.replay.ledger import ImputedBranches, Ledger, SamplingInfluence


class BranchError(msgspec.Struct, frozen=True):
    """The error of the forecast total of a metric over the `tasks` of one policy branch."""

    tasks: Ints
    influence_values: InfluenceValues

    @classmethod
    def from_influence(cls, influence: SamplingInfluence, ledger: Ledger) -> BranchError:
        """Attach to `influence` the tasks of its calls in `ledger`. Tokens are converted to USD."""
        values = InfluenceValues(influence.tasks, influence.influence, influence.prior_variance)
        if influence.metric in ("input_tokens", "output_tokens"):
            values = values.scale_by(_compute_usd_per_token(influence, ledger))
        return cls(ledger.calls.task[influence.call_rows], values)

    def restrict_to(self, is_selected: Bools) -> tuple[BranchError, float]:
        """Return the error over the tasks that `is_selected` selects, and a bias correction.

        A forecast is unbiased for its whole branch only. The residuals of the selected sampled
        tasks estimate its bias on the selection, and the correction is added to that total.
        """
        tasks = self.tasks[is_selected[self.tasks]]
        if len(tasks) == len(self.tasks):
            return self, 0.0
        if not len(tasks):
            return BranchError(tasks, InfluenceValues.concatenate([])), 0.0
        sampled_tasks = self.influence_values.task_indices
        share = len(tasks) / len(self.tasks)
        is_in_workload = sampled_tasks < len(is_selected)
        if not is_in_workload.all():
            # It is unknown whether a task outside the workload would be selected.
            return BranchError(tasks, self.influence_values.scale_by(math.sqrt(share))), 0.0
        is_member = is_selected[sampled_tasks]
        influence = self.influence_values.influence[is_member]
        # This factor removes the part of the influence that stands for the unsampled residuals.
        correction = float(influence.sum()) * math.sqrt(1 - len(sampled_tasks) / len(self.tasks))
        if len(influence):
            influence = influence - influence.mean()
        values = InfluenceValues(
            sampled_tasks[is_member], influence, self.influence_values.prior_variance
        )
        return BranchError(tasks, values), correction


def compute_decision_influence(branches: ImputedBranches, values: Floats) -> InfluenceValues:
    """Compute each sampled task's influence on the sum of `values` through imputed `branches`.

    The sample determines the rate at which the other tasks take each branch, and the branches
    differ in their mean of `values`, which has one entry per task of the workload.
    """
    imputed_count = int(branches.is_imputed.sum())
    task_values = values[branches.tasks]
    is_usable = (branches.branch_index >= 0) & ~np.isnan(task_values)
    if not imputed_count or not is_usable.any():
        return InfluenceValues.concatenate([])

    usable_branches = branches.branch_index[is_usable]
    branch_count = int(branches.branch_index.max()) + 1
    branch_sizes = np.maximum(np.bincount(usable_branches, minlength=branch_count), 1)
    branch_means = np.bincount(usable_branches, task_values[is_usable], branch_count) / branch_sizes
    sample_size = _count_sampled_tasks(branches, len(values))
    # The true branches of the unsampled tasks and their imputed branches are two independent
    # draws at the estimated rates. The square root adds the variance of both.
    weight = imputed_count / (sample_size + 1) * math.sqrt(1 + 2 * sample_size / imputed_count)
    sampled_indices = np.flatnonzero(branches.is_sampled)
    sampled_means = branch_means[branches.branch_index[sampled_indices]]
    influence = (sampled_means - sampled_means.sum() / max(len(sampled_means), 1)) * weight
    # The prior counts as one task, and tasks outside the workload have no branch in the ledger.
    unobserved_count = sample_size + 1 - len(sampled_indices)
    prior_variance = unobserved_count * weight**2 * float(branch_means[usable_branches].var())
    # The sample also determines which tasks take a branch, and their values differ within it.
    is_imputed = is_usable & branches.is_imputed
    within_variance = _compute_within_branch_variance(
        branches.branch_index[is_imputed], task_values[is_imputed]
    )
    prior_variance += (sample_size + 1) * weight**2 * within_variance
    return InfluenceValues(branches.tasks[sampled_indices], influence, prior_variance)


def compute_escalation_effect_usd(ledger: Ledger) -> float:
    """Return how far the forecast cost of `ledger` rises if one more sampled task escalates.

    The task is assumed to call the policy's most expensive model, which may have no call at all.
    """
    task_counts = (
        int(branches.is_imputed.sum()) / (_count_sampled_tasks(branches, len(ledger.tasks)) + 1)
        for branches in ledger.imputed_branches
    )
    return max(task_counts, default=0.0) * ledger.max_call_cost_usd


def _compute_within_branch_variance(branch_indices: Ints, values: Floats) -> float:
    """Sum each branch's variance of `values`, times the variance of a task's membership in it."""
    total_variance = 0.0
    for _, indices in iter_groups(branch_indices):
        share = len(indices) / len(values)
        total_variance += share * (1 - share) * float(values[indices].var())
    return total_variance


def _count_sampled_tasks(branches: ImputedBranches, task_count: int) -> float:
    """Count the sampled tasks that reach the decision of `branches`, among `task_count` tasks.

    Tasks outside the workload are assumed to reach it at the same rate as those inside.
    """
    observed_count = int(branches.is_sampled.sum())
    internal_count = int(np.count_nonzero(branches.sample_tasks < task_count))
    external_count = len(branches.sample_tasks) - internal_count
    return observed_count + external_count * (observed_count + 1) / (internal_count + 1)


def _compute_usd_per_token(influence: SamplingInfluence, ledger: Ledger) -> float:
    """Return the effective rate of the tokens of `influence`, from its calls in `ledger`.

    The calls' actual cost is split between input and output in proportion to their list prices,
    so the rate reflects the prompt cache and the service tier.
    """
    calls = ledger.calls
    rows = influence.call_rows
    rate_card = ledger.models[calls.model[rows.start]].get_rate_card()
    if rate_card is None:
        return 0.0
    input_tokens = float(np.nansum(calls.input_tokens[rows]))
    output_tokens = float(np.nansum(calls.output_tokens[rows]))
    cache_read_tokens = float(np.nansum(calls.cache_read_tokens[rows]))
    input_weight = (input_tokens - cache_read_tokens) * rate_card.get_base_rate("input")
    input_weight += cache_read_tokens * rate_card.get_base_rate("cache_read")
    output_weight = output_tokens * rate_card.get_base_rate("output")

    is_input = influence.metric == "input_tokens"
    metric_weight = input_weight if is_input else output_weight
    metric_tokens = input_tokens if is_input else output_tokens
    total_weight = (input_weight + output_weight) or 1
    metric_usd = np.nansum(calls.cost_usd[rows]) * metric_weight / total_weight
    return float(metric_usd / max(metric_tokens, 1))
