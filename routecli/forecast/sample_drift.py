"""Tests whether the replayed tasks still resemble the tasks of a sample."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from routecli.base.arrays import Floats, Ints
from routecli.forecast.sample_coverage import SampleCoverage, SampleFrame
from routecli.workload.tables import CategoricalColumn
from routecli.workload.task_features import MIN_SAMPLE_SIZE, UNKNOWN_LABEL, get_group_labels

# A difference is drift if it is both significant and large. The threshold allows for many tests.
_MIN_Z_SCORE = 4
_MIN_SIZE_RATIO = 1.25
# An undescribed task has the sampled model's token count, which may be from another tokenizer.
_MIN_UNDESCRIBED_SIZE_RATIO = 1.5
_MIN_SHARE_DIFFERENCE = 0.15
# With this many sampled tasks in the workload, an estimate is corrected towards them.
_MIN_MATCHED_SAMPLE_SIZE = 10
_MAX_COMPARED_TASKS = 100_000
_MIX_FIELDS = ("category", "model", "agent", "phase", "role")


@dataclass(frozen=True)
class Drift:
    """A difference between a sample and the workload.

    Attributes:
        field: A token count, or a label.
        label_value: The value of a label whose share differs, or None for a token count.
        sample_value: The geometric mean of the count, or the share of the value, in the sample.
        workload_value: The same statistic in the workload.
    """

    field: str
    label_value: str | None
    sample_value: float
    workload_value: float


def measure_drift(sample_frame: SampleFrame, coverage: SampleCoverage) -> list[Drift]:
    """Compare the sample of `coverage` with the tasks of the workload that it covers."""
    workload = sample_frame.sample_workload
    task_count = len(sample_frame.workload.tasks)
    tasks = np.flatnonzero(coverage.is_covered[:task_count])
    if not len(tasks) or len(coverage.rows) < MIN_SAMPLE_SIZE:
        return []
    tasks = tasks[:: 1 + len(tasks) // _MAX_COMPARED_TASKS]
    sampled_tasks = workload.outcomes.task[coverage.rows]
    weight = coverage.weight
    is_in_workload = sampled_tasks < task_count
    if is_in_workload.sum() >= _MIN_MATCHED_SAMPLE_SIZE:
        sampled_tasks, weight = sampled_tasks[is_in_workload], weight[is_in_workload]

    has_undescribed_tasks = sample_frame.is_undescribed(sampled_tasks).any()
    min_ratio = _MIN_UNDESCRIBED_SIZE_RATIO if has_undescribed_tasks else _MIN_SIZE_RATIO
    comparison = _Comparison(tasks, sampled_tasks, weight, min_ratio)
    has_reference_call = workload.reference_call_index >= 0
    output_tokens = np.where(has_reference_call, workload.reference_calls.output_tokens, np.nan)
    drifts = [
        *comparison.iter_size_drift("input_tokens", workload.tasks.input_tokens),
        *comparison.iter_size_drift("output_tokens", output_tokens),
    ]
    for field, labels in get_group_labels(workload.tasks).items():
        if field in _MIX_FIELDS:
            drifts += comparison.iter_share_drift(field, labels)
    return drifts


class _Comparison(msgspec.Struct, frozen=True):
    """The rows of the workload's `tasks` and of the `sampled_tasks`, which have `weight`."""

    tasks: Ints
    sampled_tasks: Ints
    weight: Floats
    min_size_ratio: float

    def iter_size_drift(self, field: str, column: Floats) -> Iterator[Drift]:
        """Yield a drift if the geometric means of the positive values of `column` differ."""
        values, sampled_values = column[self.tasks], column[self.sampled_tasks]
        log_values = np.log(values[values > 0])
        log_sampled_values = np.log(sampled_values[sampled_values > 0])
        weight = self.weight[sampled_values > 0]
        if not len(log_values) or len(weight) < _MIN_MATCHED_SAMPLE_SIZE:
            return
        sample_mean = np.average(log_sampled_values, weights=weight)
        variance = max(log_values.var(), log_sampled_values.var())
        standard_error = np.sqrt(variance * _compute_variance_factor(weight, len(log_values)))
        threshold = max(np.log(self.min_size_ratio), _MIN_Z_SCORE * standard_error)
        if abs(sample_mean - log_values.mean()) > threshold:
            yield Drift(field, None, float(np.exp(sample_mean)), float(np.exp(log_values.mean())))

    def iter_share_drift(self, field: str, labels: CategoricalColumn) -> Iterator[Drift]:
        """Yield a drift for the value of `labels` whose share differs most, if it has drifted."""
        sampled_labels = labels.take(self.sampled_tasks)
        if UNKNOWN_LABEL in sampled_labels.count_values():
            return
        bin_count = len(labels.names) + 1  # Bin 0 is for tasks without the label.
        shares = np.bincount(labels.codes[self.tasks] + 1, minlength=bin_count) / len(self.tasks)
        sample_shares = np.bincount(sampled_labels.codes + 1, self.weight, bin_count)
        sample_shares /= self.weight.sum()
        code = int(np.abs(shares - sample_shares)[1:].argmax())
        share, sample_share = float(shares[code + 1]), float(sample_shares[code + 1])
        variance = max(share * (1 - share), sample_share * (1 - sample_share))
        standard_error = np.sqrt(variance * _compute_variance_factor(self.weight, len(self.tasks)))
        if abs(share - sample_share) > max(_MIN_SHARE_DIFFERENCE, _MIN_Z_SCORE * standard_error):
            yield Drift(field, labels.names[code], sample_share, share)


def _compute_variance_factor(weight: Floats, task_count: int) -> float:
    """Return the variance of a difference of two means, for values with unit variance."""
    return float(weight @ weight / weight.sum() ** 2 + 1 / task_count)
