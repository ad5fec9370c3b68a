"""The stored outcomes of one model for one call purpose, and the estimators fitted to them."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import (
    Bools,
    Floats,
    Ints,
    build_mask,
    has_all,
    has_any,
    is_constant,
    make_constant_column,
    reuse_if_equal,
    take,
    take_with_default,
    to_slice_if_contiguous,
)
from routecli.forecast.effort_selection import EffortSelection
from routecli.forecast.estimators import (
    MIN_SAMPLE_SIZE,
    LogLinearEstimator,
    ProportionEstimator,
    TrainingSample,
)
from routecli.forecast.sample_coverage import SampleCoverage, SampleFrame
from routecli.forecast.training_samples import build_training_sample, get_reference_values
from routecli.policy.backend import UNCLASSIFIED, ResponseClassifier
from routecli.workload.schema import CallPurpose
from routecli.workload.task_filter import TaskFilter
lazy from routecli.forecast.sample_drift import measure_drift

# The estimator of `cost_usd` works in this unit, because it takes the logarithm of 1 + the value.
COST_UNIT_USD = 1e-7


class ModelOutcomes:
    """Looks up one model's outcomes by task, and fits estimators to them on demand.

    Attributes:
        outcomes: The outcomes of the workload, then those of the sampled tasks outside it.
        effort_selection: The outcomes that are used, and their reasoning effort.
    """

    def __init__(self, sample_frame: SampleFrame, effort_selection: EffortSelection) -> None:
        """Index the rows of `effort_selection`, which are in `sample_frame.sample_workload`."""
        self.sample_frame = sample_frame
        self.effort_selection = effort_selection
        self._workload = sample_frame.sample_workload
        self.outcomes = self._workload.outcomes
        self._rows = rows = effort_selection.rows
        selection = to_slice_if_contiguous(rows)
        is_recorded = take(self.outcomes.is_recorded, selection)
        is_attempt = take(self.outcomes.has_purpose(CallPurpose.ATTEMPT), selection)
        # In order of precedence: the recorded call is the one that was billed, and another call
        # of the same model only supplies its missing values, such as a score.
        subsets = [rows] if has_all(is_recorded) else [rows[is_recorded], rows[~is_recorded]]
        if has_any(is_attempt):
            subsets = [rows[is_recorded & ~is_attempt], rows[~is_recorded], rows[is_attempt]]
        self._task_lookups = [self._build_task_lookup(subset) for subset in subsets if len(subset)]
        self._metric_estimators: dict[str, LogLinearEstimator | None] = {}
        self._class_estimators: dict[ResponseClassifier, list[ProportionEstimator]] = {}

    def get_outcome_rows(self, tasks: Ints) -> Ints:
        """Return the outcome row of each of `tasks`, or -1 where it has none."""
        if not self._task_lookups:
            return make_constant_column(-1, len(tasks), np.int32)
        rows = take(self._task_lookups[0], to_slice_if_contiguous(tasks))
        for lookup in self._task_lookups[1:]:
            rows = np.where(rows >= 0, rows, lookup[tasks])
        return rows

    def get_measured_values(self, column: Floats, tasks: Ints) -> Floats:
        """Return the outcome `column` for each of `tasks`, or NaN where it has no outcome."""
        values = make_constant_column(np.nan, len(tasks))
        if is_constant(column) and np.isnan(column[0]):
            return values
        for index, lookup in enumerate(self._task_lookups):
            rows = take(lookup, to_slice_if_contiguous(tasks))
            stored = take_with_default(column, rows, np.nan)
            values = stored if index == 0 else np.where(np.isnan(values), stored, values)
        return values

    def get_response_feature(self, classifier: ResponseClassifier) -> Floats:
        """Return the outcome column that `classifier` reads."""
        if isinstance(classifier.feature, str):
            column: Floats = getattr(self.outcomes, classifier.feature)
            return column
        return np.asarray(self.outcomes.features[classifier.feature])

    @cached_property
    def median_latency_ms(self) -> float:
        """The median latency of the successful calls, or NaN if none is known."""
        successful_rows = self._rows[self.outcomes.status[self._rows] == call_status.OK]
        latency_ms = self.outcomes.latency_ms[successful_rows]
        known_ms = latency_ms[~np.isnan(latency_ms)]
        return float(np.median(known_ms)) if len(known_ms) else np.nan

    @cached_property
    def coverage(self) -> SampleCoverage:
        """The outcomes of chat tasks that no router selected, and the tasks that they cover."""
        rows = self._rows[~self.outcomes.is_selected[self._rows]]
        rows = rows[self._workload.tasks.is_chat[self.outcomes.task[rows]]]
        # The last outcome of each task, in task order.
        _, reversed_indices = np.unique(self.outcomes.task[rows[::-1]], return_index=True)
        coverage = self.sample_frame.compute_coverage(rows[::-1][reversed_indices])
        is_covered = coverage.is_covered.copy()
        is_covered[self.effort_selection.other_effort_tasks] = False
        return replace(coverage, is_covered=is_covered)

    @cached_property
    def score_coverage(self) -> SampleCoverage:
        """The successful, scored part of `coverage`. A grader may have scored only one team."""
        coverage = self.coverage
        has_failed = self.outcomes.status[coverage.rows] != call_status.OK
        is_scored = ~np.isnan(self.outcomes.score[coverage.rows]) & ~has_failed
        if is_scored.any() and not (is_scored | has_failed).all():
            coverage = self.sample_frame.restrict_populations(coverage, is_scored | has_failed)
        return replace(coverage, rows=coverage.rows[is_scored], weight=coverage.weight[is_scored])

    @property
    def is_covered(self) -> Bools:
        """Whether the sample's scores may be extrapolated to each task of the workload."""
        return self.score_coverage.is_covered[: len(self.sample_frame.workload.tasks)]

    @property
    def population(self) -> TaskFilter | None:
        """The population of the sample's scores, or None unless there is exactly one."""
        populations = self.score_coverage.populations
        return populations[0] if len(populations) == 1 else None

    @property
    def sample_size(self) -> int:
        return len(self._sampled_rows)

    @cached_property
    def failed_rows(self) -> Ints:
        """The sampled outcomes that failed, except by context overflow, which is not random."""
        if not has_any(self.outcomes.status):
            return np.empty(0, np.int32)
        status = self.outcomes.status[self._sampled_rows]
        return self._sampled_rows[~np.isin(status, (call_status.OK, call_status.CONTEXT_OVERFLOW))]

    @cached_property
    def reasoning_token_ratio(self) -> float:
        """The fraction of the sample's output tokens that are reasoning tokens."""
        output_tokens = float(np.nansum(self.outcomes.output_tokens[self._sampled_rows]))
        reasoning_tokens = self.outcomes.reasoning_tokens[self._sampled_rows].sum()
        return float(reasoning_tokens / max(output_tokens, 1))

    @cached_property
    def has_cost_only_sample(self) -> bool:
        """Whether the sample can estimate the cost of a call, but not its output tokens."""
        if self.get_metric_estimator("output_tokens"):
            return False
        return self.get_metric_estimator("cost_usd") is not None

    def get_metric_estimator(self, field: str) -> LogLinearEstimator | None:
        """Return the estimator of the outcome column `field`, or None if too few are sampled."""
        if field not in self._metric_estimators:
            self._metric_estimators[field] = self._fit_metric_estimator(field)
        return self._metric_estimators[field]

    @cached_property
    def score_estimator(self) -> ProportionEstimator | None:
        """The estimator of a successful call's score, or None if too few are sampled."""
        coverage = self.score_coverage
        sample = self._build_sample(self.outcomes.score[coverage.rows], coverage)
        return ProportionEstimator(sample) if sample else None

    @cached_property
    def failure_estimator(self) -> ProportionEstimator | None:
        """The estimator of the failure probability, or None without failures or a sample."""
        if not len(self.failed_rows):
            return None
        has_failed = np.isin(self._sampled_rows, self.failed_rows)
        sample = self._build_sample(has_failed.astype(np.float64))
        return ProportionEstimator(sample) if sample else None

    def get_class_estimators(self, classifier: ResponseClassifier) -> list[ProportionEstimator]:
        """Return an estimator for each class of `classifier`, or [] if too few are sampled."""
        if classifier not in self._class_estimators:
            self._class_estimators[classifier] = self._fit_class_estimators(classifier)
        return self._class_estimators[classifier]

    def _fit_metric_estimator(self, field: str) -> LogLinearEstimator | None:
        column = getattr(self.outcomes, field)
        sample = self._build_successful_sample(column)
        if not sample:
            return None
        # An undescribed sample lacks the logged sizes, so it cannot be scaled to other sizes.
        if (
            field == "input_tokens"
            and self.sample_frame.is_undescribed(sample.tasks).any()
            and measure_drift(self.sample_frame, self.coverage)
        ):
            return None
        reference_values = None
        if self._is_paired[sample.tasks].all():
            reference_values = get_reference_values(self._workload, field)
        if field == "cost_usd":
            sample = replace(sample, values=sample.values / COST_UNIT_USD)
            if reference_values is not None:
                reference_values = reference_values / COST_UNIT_USD
        return LogLinearEstimator(sample, reference_values)

    def _fit_class_estimators(self, classifier: ResponseClassifier) -> list[ProportionEstimator]:
        """Fit one-versus-rest estimators to the sampled responses that `classifier` can read."""
        feature_values = self.get_response_feature(classifier)[self._sampled_rows]
        if classifier.feature == "check_passed":  # A mean of replicates is a probability.
            sample = self._build_sample(feature_values)
            if not sample:
                return []
            failures = replace(sample, values=1 - sample.values)
            return [ProportionEstimator(failures), ProportionEstimator(sample)]
        classes = classifier.classify_values(feature_values)
        sample = self._build_sample(np.where(classes == UNCLASSIFIED, np.nan, classes))
        if not sample:
            return []
        return [
            ProportionEstimator(replace(sample, values=(sample.values == label).astype(np.float64)))
            for label in range(classifier.class_count)
        ]

    def _build_task_lookup(self, rows: Ints) -> Ints:
        """Map each task of the workload to its outcome among `rows`, or to -1."""
        row_by_task: Ints = np.full(len(self._workload.tasks), -1, np.int32)
        row_by_task[self.outcomes.task[rows]] = rows
        return reuse_if_equal(row_by_task, self.outcomes.task)

    @property
    def _sampled_rows(self) -> Ints:
        return self.coverage.rows

    def _build_successful_sample(self, column: Floats) -> TrainingSample | None:
        """Build a training sample of the outcome `column` from the successful calls."""
        has_succeeded = self.outcomes.status[self._sampled_rows] == call_status.OK
        return self._build_sample(np.where(has_succeeded, column[self._sampled_rows], np.nan))

    def _build_sample(
        self, values: Floats, coverage: SampleCoverage | None = None
    ) -> TrainingSample | None:
        """Build a training sample from `values`, which has one entry per row of `coverage`."""
        coverage = coverage or self.coverage
        if len(coverage.rows) < MIN_SAMPLE_SIZE:
            return None
        return build_training_sample(self.sample_frame, coverage, values, self._is_paired)

    @cached_property
    def _is_paired(self) -> Bools:
        """Whether each task has a reference call from which its outcome can be predicted.

        A reference call by this same model is not informative about the tasks that another model
        served. No task is paired if one that needs an estimate has no reference call.
        """
        workload = self._workload
        reference_rows = workload.reference_call_index
        task_count = len(self.sample_frame.workload.tasks)
        is_unmeasured = self.get_outcome_rows(np.arange(task_count)) < 0
        if (reference_rows[:task_count][is_unmeasured] < 0).any():
            return make_constant_column(False, len(reference_rows), bool)
        # The extra element is the one that row -1 selects.
        is_other_model = ~build_mask(self._rows, len(self.outcomes) + 1)
        return np.asarray((reference_rows >= 0) & is_other_model[reference_rows])
