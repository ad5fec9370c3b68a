"""Infers the population of a sample from the label values that it misses beyond chance."""

import math

import msgspec
import numpy as np

from routecli.base.arrays import Array, Bools, Floats, Ints
from routecli.workload.tables import CategoricalColumn, TaskTable
from routecli.workload.task_features import UNKNOWN_LABEL, is_transient_field
from routecli.workload.task_filter import NOT_SET_LABEL, LabelCondition, TaskFilter

# The probability of restricting a sample that was drawn from all tasks.
_SIGNIFICANCE_LEVEL = 1e-4
# A sample with more values of a label than this was not selected by that label.
_MAX_SAMPLED_VALUES = 20
# The relative error of a sum of rounded weights.
_WEIGHT_TOLERANCE = 1e-3


class _LabelEvidence(msgspec.Struct, frozen=True):
    """How one label is distributed in the candidate population and in the sample.

    The arrays are indexed by code + 1, so that index 0 is for tasks without the label.
    """

    field: str
    task_counts: Ints
    is_sampled: Bools
    effective_sample_size: float
    weight_sum: float  # NaN if the weights do not count tasks of these logs.

    @property
    def covered_count(self) -> int:
        return int(self.task_counts[self.is_sampled].sum())

    @property
    def is_confirmed_by_weights(self) -> bool:
        """Whether the weights add up to the tasks with a sampled value, and not to all tasks."""
        tolerance = max(0.5, _WEIGHT_TOLERANCE * self.covered_count)
        return bool(
            abs(self.weight_sum - self.covered_count) <= tolerance
            and self.task_counts.sum() - self.weight_sum > tolerance
        )

    def compute_log_p_value(self, task_counts: Ints) -> float:
        """Bound the probability that a random sample has so few of the values in `task_counts`.

        This is the union bound over all sets of values with the size of the sampled set.
        """
        is_present = task_counts > 0
        sampled_count = int((is_present & self.is_sampled).sum())
        if not sampled_count:
            return -math.inf if is_present.any() else 0.0
        covered_share = task_counts[self.is_sampled].sum() / task_counts.sum()
        set_count = math.comb(int(is_present.sum()), sampled_count)
        return math.log(set_count) + self.effective_sample_size * math.log(covered_share)

    def find_covered_values(self, log_threshold: float) -> Bools:
        """Return a mask of the sampled values, and of those that the sample may miss by chance."""
        is_single_value = self.is_sampled.sum() == 1
        if self.is_confirmed_by_weights or is_single_value:
            return self.is_sampled
        shares = self.task_counts / self.task_counts.sum()
        miss_probabilities: Array = (1 - shares) ** self.effective_sample_size
        is_covered = self.is_sampled | (miss_probabilities > math.exp(log_threshold))
        # Many small groups can each be missed by chance, but not all together.
        if self.compute_log_p_value(self.task_counts * is_covered) < log_threshold:
            return self.is_sampled
        return np.asarray(is_covered)


def infer_population(
    all_tasks: TaskTable, is_candidate: Bools, sampled_tasks: TaskTable, weight: Floats
) -> TaskFilter:
    """Return the filter under which `sampled_tasks` were evidently drawn from the candidates.

    Args:
        all_tasks: The tasks of the logs, before any filter.
        is_candidate: A mask of those that the sample may have been drawn from.
        sampled_tasks: The sample. Its label codes extend those of `all_tasks`.
        weight: The number of `all_tasks` that each sampled task represents, or NaN.
    """
    fields = [
        field
        for field, labels in sorted(all_tasks.labels.items())
        if labels.names and field != "call_type" and not is_transient_field(field)
    ]
    log_threshold = math.log(_SIGNIFICANCE_LEVEL / max(len(fields), 1))
    conditions = []
    while is_candidate.any():
        ranked_evidence = []
        for field in fields:
            labels = all_tasks.labels[field]
            sampled_labels = sampled_tasks.labels[field]
            evidence = _collect_evidence(field, labels, is_candidate, sampled_labels, weight)
            if evidence is None:
                continue
            log_p_value = evidence.compute_log_p_value(evidence.task_counts)
            if evidence.is_confirmed_by_weights or log_p_value < log_threshold:
                ranked_evidence.append(
                    (not evidence.is_confirmed_by_weights, log_p_value, evidence)
                )
        if not ranked_evidence:
            break
        # A label such as a user is nested in the team, so only the best explanation is applied.
        *_, evidence = min(ranked_evidence, key=lambda entry: entry[:2])
        is_covered = evidence.find_covered_values(log_threshold)
        names = [NOT_SET_LABEL, *sampled_tasks.labels[evidence.field].names]
        values = sorted(names[index] for index in np.flatnonzero(is_covered).tolist())
        conditions.append(LabelCondition(evidence.field, tuple(values)))
        is_candidate = is_candidate & is_covered[all_tasks.labels[evidence.field].codes + 1]
        fields.remove(evidence.field)
    return TaskFilter(tuple(sorted(conditions)))


def _collect_evidence(
    field: str,
    labels: CategoricalColumn,
    is_candidate: Bools,
    sampled_labels: CategoricalColumn,
    weight: Floats,
) -> _LabelEvidence | None:
    """Compare `sampled_labels` with the candidates' `labels`, or return None if none is missed."""
    sampled_codes = sampled_labels.codes
    if UNKNOWN_LABEL in sampled_labels.names:
        is_known = sampled_codes != sampled_labels.names.index(UNKNOWN_LABEL)
        sampled_codes, weight = sampled_codes[is_known], weight[is_known]
    is_sampled = np.zeros(len(sampled_labels.names) + 1, bool)
    is_sampled[sampled_codes + 1] = True
    # In a sample in which few values repeat, the unsampled values are no evidence.
    if not 0 < is_sampled.sum() <= min(_MAX_SAMPLED_VALUES, len(sampled_codes) / 2):
        return None
    task_counts = np.bincount(labels.codes[is_candidate] + 1, minlength=len(is_sampled))
    if not task_counts[~is_sampled].any():
        return None
    effective_sample_size = float(len(weight))
    if (weight > 0).all():
        effective_sample_size = float(weight.sum() ** 2 / (weight @ weight))  # Kish, 1965.
    weight_sum = float(weight.sum())
    return _LabelEvidence(field, task_counts, is_sampled, effective_sample_size, weight_sum)
