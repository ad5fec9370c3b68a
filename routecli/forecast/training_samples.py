"""Builds the training sample of one metric: its tasks, covariates and covered categories."""

import numpy as np

from routecli.base.arrays import Bools, Floats, Ints, build_mask
from routecli.forecast.estimators import TrainingSample
from routecli.forecast.ridge import Covariates
from routecli.forecast.sample_coverage import SampleCoverage, SampleFrame
from routecli.workload.tables import CategoricalColumn, Workload
from routecli.workload.task_features import MIN_SAMPLE_SIZE, UNKNOWN_LABEL, get_group_labels

# A larger sample would slow a fit without improving it.
_MAX_SAMPLE_SIZE = 20_000
_MAX_COVARIATE_LEVELS = 20
_UNCOVERED_CATEGORY = "(uncovered)"


def build_training_sample(
    sample_frame: SampleFrame, coverage: SampleCoverage, values: Floats, is_paired: Bools
) -> TrainingSample | None:
    """Build a training sample, or return None if fewer than `MIN_SAMPLE_SIZE` values are known.

    Args:
        sample_frame: The tasks.
        coverage: The sampled outcomes, and the tasks that may be predicted from them.
        values: The metric for each of `coverage.rows`, or NaN.
        is_paired: Whether the reference call of each task is a valid covariate.
    """
    indices = np.flatnonzero(~np.isnan(values))
    if len(indices) < MIN_SAMPLE_SIZE:
        return None
    workload = sample_frame.sample_workload
    tasks = workload.outcomes.task[coverage.rows]
    paired_indices = indices[is_paired[tasks[indices]]]
    uses_reference_calls = len(paired_indices) >= MIN_SAMPLE_SIZE
    if uses_reference_calls:
        indices = paired_indices
    if len(indices) > _MAX_SAMPLE_SIZE:
        task_keys = workload.tasks.key[tasks[indices]]
        indices = np.sort(indices[np.argsort(task_keys)[:_MAX_SAMPLE_SIZE]])
    sampled_tasks = tasks[indices]

    task_count = len(sample_frame.workload.tasks)
    has_external_tasks = bool(sampled_tasks[-1] >= task_count)
    has_undescribed_tasks = bool(sample_frame.is_undescribed(sampled_tasks).any())
    covariates = _select_covariates(workload, uses_reference_calls, has_undescribed_tasks)
    if has_external_tasks or len(coverage.populations) > 1:
        # Tasks outside the workload reach no branch of a policy, so they correct no branch's bias.
        # The regression must account for the differences between teams instead.
        labels = _select_label_covariates(workload, sampled_tasks)
        covariates = Covariates(covariates.numeric, [*covariates.categorical, *labels])
    return TrainingSample(
        tasks=sampled_tasks,
        values=values[indices],
        weight=coverage.weight[indices],
        covariates=covariates,
        category=_build_covered_categories(sample_frame, coverage, sampled_tasks),
        workload_task_count=task_count if has_external_tasks else None,
        nonmember_tasks=_find_nonmember_tasks(sample_frame, sampled_tasks),
    )


def get_reference_values(workload: Workload, field: str) -> Floats | None:
    """Return the reference calls' `field`, if a sample can be fitted as a ratio to it."""
    if field == "input_tokens":
        return workload.tasks.input_tokens
    reference_values: Floats = getattr(workload.reference_calls, field)
    is_required = (workload.reference_call_index >= 0) & workload.tasks.is_chat
    return None if (np.isnan(reference_values) & is_required).any() else reference_values


def _select_covariates(
    workload: Workload, uses_reference_calls: bool, has_undescribed_tasks: bool
) -> Covariates:
    """Return the task columns of `workload`, and its reference calls' if they are used."""
    tasks = workload.tasks
    numeric: list[Floats] = [tasks.prompt_chars, tasks.tools]
    categorical: list[CategoricalColumn] = [tasks.get_label_column("category")]
    if uses_reference_calls:
        calls = workload.reference_calls
        numeric += [tasks.input_tokens, calls.output_tokens, calls.latency_ms, calls.score]
        categorical.append(calls.model)
    elif has_undescribed_tasks or np.isnan(tasks.prompt_chars).all():
        # Only as a last resort: on sampled tasks, `input_tokens` may be this model's own count,
        # which leaks the target.
        numeric.append(tasks.input_tokens)
    return Covariates(numeric, categorical)


def _select_label_covariates(workload: Workload, sampled_tasks: Ints) -> list[CategoricalColumn]:
    """Return the labels, other than `category` and `model`, that have few sampled values."""
    return [
        labels
        for field, labels in get_group_labels(workload.tasks).items()
        if field not in ("category", "model")
        and len(np.unique(labels.codes[sampled_tasks])) <= _MAX_COVARIATE_LEVELS
    ]


def _find_nonmember_tasks(sample_frame: SampleFrame, sampled_tasks: Ints) -> Ints:
    """Return the `sampled_tasks` with a label value that no task of the replayed workload has."""
    task_count = len(sample_frame.workload.tasks)
    external_tasks = sampled_tasks[sampled_tasks >= task_count]
    if not len(external_tasks):
        return external_tasks
    is_member = np.ones(len(external_tasks), bool)
    for field, labels in get_group_labels(sample_frame.sample_workload.tasks).items():
        if field == "call_type":
            continue
        # The extra element is the one that code -1 selects.
        is_known_value = build_mask(labels.codes[:task_count], len(labels.names) + 1)
        if UNKNOWN_LABEL in labels.names:
            is_known_value[labels.names.index(UNKNOWN_LABEL)] = True
        is_member &= is_known_value[labels.codes[external_tasks]]
    return external_tasks[~is_member]


def _build_covered_categories(
    sample_frame: SampleFrame, coverage: SampleCoverage, sampled_tasks: Ints
) -> CategoricalColumn:
    """Return each task's category, which occurs in the sample only if the task is covered."""
    tasks = sample_frame.sample_workload.tasks
    categories = tasks.get_label_column("category")
    if UNKNOWN_LABEL in categories.take(sampled_tasks).count_values():
        categories = CategoricalColumn.create_null(len(tasks))
    codes = categories.codes
    sampled_codes, sampled_counts = np.unique(codes[sampled_tasks], return_counts=True)
    if categories.names:
        is_unsampled = ~np.isin(codes, sampled_codes)
        if is_unsampled.any() and sample_frame.misses_categories_by_chance(coverage, sampled_tasks):
            codes = np.where(is_unsampled, sampled_codes[sampled_counts.argmax()], codes)
    if not coverage.is_covered.all():
        codes = np.where(coverage.is_covered, codes, np.int32(len(categories.names)))
        codes[sampled_tasks] = categories.codes[sampled_tasks]
    return CategoricalColumn(codes, [*categories.names, _UNCOVERED_CATEGORY])
