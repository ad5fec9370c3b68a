"""The sample that an outcomes file holds for other logs, such as those of the previous month."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from routecli.base.arrays import Bools, Floats, Ints, make_constant_column
from routecli.ingest.assemble.arrow_to_numpy import ColumnConverter, build_outcome_table
from routecli.ingest.extract.column_parser import ColumnParser
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.workload.schema import CallPurpose
from routecli.workload.table_concatenation import concatenate_outcomes
from routecli.workload.tables import CategoricalColumn, OutcomeTable, TaskTable, Workload
from routecli.workload.task_features import (
    MIN_SAMPLE_SIZE,
    REFERENCE_CALL_COLUMNS,
    TASK_COLUMNS,
    UNDESCRIBED_LOCATOR,
    UNKNOWN_LABEL,
    TaskFeatures,
)
from routecli.workload.task_keys import hash_task_ids

# Requests that differ in size by more than this factor are other traffic, and not drift.
MAX_REQUEST_SIZE_RATIO = 20


def parse_task_features(parser: ColumnParser) -> list[TaskFeatures | None]:
    """Parse the `task_features` of each outcome in `parser.batch`, and reject the invalid ones."""
    task_features: list[TaskFeatures | None] = []
    for row, value in enumerate(parser.parse_json("task_features", dict)):
        try:
            task_features.append(None if value is None else msgspec.convert(value, TaskFeatures))
        except msgspec.ValidationError as error:
            parser.reject_row(row, f"`task_features` is invalid: {error}")
            task_features.append(None)
    return task_features


def find_usable_outcomes(
    outcomes: OutcomeTable, task_features: Sequence[TaskFeatures | None], workload: Workload
) -> Bools:
    """Return a mask of the unmatched `outcomes` that can be used as a sample for `workload`.

    A `weight` shows that an outcome was drawn at random. An outcome without `task_features` may be
    from any team, so it is used only if its model has no sample in `workload`, and if its requests
    are of a similar size.
    """
    is_sampled = (outcomes.weight > 0) & ~outcomes.is_selected
    is_described = np.array([features is not None for features in task_features], bool)
    matched_rows = np.flatnonzero(~workload.outcomes.is_selected)
    matched_counts = Counter(workload.outcomes.model.take(matched_rows).count_values())
    is_usable = np.zeros(len(outcomes), bool)
    for code, model_name in enumerate(outcomes.model.names):
        is_candidate = is_sampled & (outcomes.model.codes == code)
        undescribed_tokens = outcomes.input_tokens[
            is_candidate & ~is_described & outcomes.has_purpose(CallPurpose.ANSWER)
        ]
        has_matched_sample = matched_counts[model_name] >= MIN_SAMPLE_SIZE
        if has_matched_sample or not _has_similar_size(undescribed_tokens, workload.tasks):
            is_candidate &= is_described
        if matched_counts[model_name] + is_candidate.sum() >= MIN_SAMPLE_SIZE:
            is_usable |= is_candidate
    return is_usable


def build_unmatched_sample(
    outcomes: OutcomeTable,
    task_ids: Sequence[str],
    task_features: Sequence[TaskFeatures | None],
    workload: Workload,
    extraction_plan: ExtractionPlan,
) -> Workload:
    """Build a workload with a task for each distinct id, and the labels that `workload` has.

    `task_ids` and `task_features` have one entry for each of `outcomes`.
    """
    features_by_id: dict[str, TaskFeatures | None] = dict.fromkeys(sorted(task_ids))
    for task_id, features in zip(task_ids, task_features, strict=True):
        features_by_id[task_id] = features or features_by_id[task_id]
    row_by_id = {task_id: row for row, task_id in enumerate(features_by_id)}
    task_rows = np.array([row_by_id[task_id] for task_id in task_ids], np.int32)
    outcomes = replace(outcomes, task=task_rows)

    descriptions = [features or TaskFeatures() for features in features_by_id.values()]
    is_described = np.array([features is not None for features in features_by_id.values()])
    numbers = {name: _collect_numbers(descriptions, name) for name in TASK_COLUMNS}
    is_undescribed_answer = ~is_described[task_rows] & outcomes.has_purpose(CallPurpose.ANSWER)
    answers = outcomes.take(np.flatnonzero(is_undescribed_answer & (outcomes.input_tokens > 0)))
    numbers["input_tokens"][answers.task] = answers.input_tokens

    task_count = len(descriptions)
    unknown_numbers = make_constant_column(np.nan, task_count)
    false_flags = make_constant_column(False, task_count, bool)
    tasks = TaskTable(
        key=hash_task_ids(pa.array(list(features_by_id), pa.string())),
        explicit_id=None,
        locator=np.where(is_described, 0, UNDESCRIBED_LOCATOR),
        time_s=unknown_numbers,
        wide_share=unknown_numbers,
        leaf=false_flags,
        has_dependencies=false_flags,
        is_total=false_flags,
        labels={field: _collect_labels(descriptions, field) for field in workload.tasks.labels},
        features={},
        **numbers,
    )
    reference_calls = _build_reference_calls(descriptions, extraction_plan)
    if reference_calls is not None:
        outcomes = concatenate_outcomes(outcomes, reference_calls)
    return replace(
        workload,
        tasks=tasks,
        outcomes=outcomes,
        dependencies=workload.dependencies[:0],
        warnings=(),
        unfiltered=None,
        unmatched_sample=None,
    )


def _has_similar_size(input_tokens: Floats, tasks: TaskTable) -> bool:
    """Return whether `input_tokens` and `tasks` have similar medians, or one is unknown."""
    sampled_tokens = input_tokens[input_tokens > 0]
    if not len(sampled_tokens):
        return True
    logged_tokens = tasks.input_tokens[(tasks.input_tokens > 0) & tasks.is_chat]
    if not len(logged_tokens):
        return True
    ratio = float(np.median(sampled_tokens) / np.median(logged_tokens))
    return 1 / MAX_REQUEST_SIZE_RATIO <= ratio <= MAX_REQUEST_SIZE_RATIO


def _collect_numbers(structs: Sequence[Any], name: str) -> Floats:
    """Return the attribute `name` of each of `structs`, or NaN where it is None."""
    return np.array([getattr(struct, name) for struct in structs], np.float64)


def _collect_labels(descriptions: Sequence[TaskFeatures], field: str) -> CategoricalColumn:
    """Return the label `field` of each of `descriptions`, or `UNKNOWN_LABEL` if it has none."""
    if field == "call_type":  # Only chat tasks are sampled.
        return CategoricalColumn.create_null(len(descriptions))
    labels = [features.labels.get(field, UNKNOWN_LABEL) for features in descriptions]
    encoded = pa.array(labels, pa.string()).dictionary_encode()
    codes: Ints = encoded.indices.fill_null(-1).to_numpy()
    return CategoricalColumn(codes, encoded.dictionary.to_pylist())


def _build_reference_calls(
    descriptions: Sequence[TaskFeatures], extraction_plan: ExtractionPlan
) -> OutcomeTable | None:
    """Build a recorded call for each of `descriptions` that has a reference call, if any does."""
    calls_by_row = {
        row: features.reference_call
        for row, features in enumerate(descriptions)
        if features.reference_call is not None
    }
    if not calls_by_row:
        return None
    calls = list(calls_by_row.values())
    columns: dict[str, Any] = {
        name: _collect_numbers(calls, name) for name in REFERENCE_CALL_COLUMNS
    }
    columns["model"] = pa.array([call.model for call in calls], pa.string()).dictionary_encode()
    task_rows = np.array(list(calls_by_row), np.int32)
    locators = make_constant_column(0, len(calls), np.int64)
    converter = ColumnConverter([pa.table(columns)])
    outcomes = build_outcome_table(converter, task_rows, locators, extraction_plan)
    true_flags = make_constant_column(True, len(calls), bool)
    return replace(outcomes, is_recorded=true_flags, is_selected=true_flags)
