"""Merge the records of each task into its primary record, as a `TaskAssignment` specifies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Array, Bools, Ints, RowSelection, build_mask, take
from routecli.base.arrow import to_bool_array
from routecli.catalog.model import ModelInfo
from routecli.ingest.assemble.attempts import CallRole
from routecli.ingest.assemble.deduplication import select_distinct_calls
from routecli.ingest.assemble.overflow_merging import merge_task_overflows
from routecli.ingest.assemble.shared_records import get_model_ids
from routecli.ingest.assemble.task_assignment import TaskAssignment
from routecli.workload.metadata_overflow import OVERFLOW_FIELD
from routecli.workload.schema import PURPOSES, CallPurpose
from routecli.workload.tables import OutcomeTable, TaskTable
from routecli.workload.task_keys import format_derived_id


def select_source_rows(assignment: TaskAssignment, has_value: Bools) -> RowSelection:
    """Map each primary record without a value to the earliest record of its task with one."""
    rows = assignment.rows
    fills_gap = has_value[rows] & ~has_value[assignment.primary_rows]
    return _redirect_primaries(assignment, fills_gap, len(has_value))


def _redirect_primaries(
    assignment: TaskAssignment, is_source: Bools, record_count: int
) -> RowSelection:
    """Map each primary record to the earliest record of its task that `is_source`, if any."""
    # The last assignment to an index wins, so reversing selects the earliest record.
    indices = np.flatnonzero(is_source & ~assignment.is_ambiguous_request)[::-1]
    if not len(indices):
        return slice(None)
    source_rows = np.arange(record_count)
    source_rows[assignment.primary_rows[indices]] = assignment.rows[indices]
    return source_rows


def merge_task_fields(tasks: TaskTable, assignment: TaskAssignment) -> TaskTable:
    """Complete each primary record in `tasks` from the other records of its task."""
    is_attempt = assignment.roles == CallRole.ATTEMPT

    def fill_column(column: Array, has_value: Bools) -> Array:
        return take(column, select_source_rows(assignment, has_value))

    def copy_first_attempt(column: Array, has_value: Bools) -> Array:
        is_source = is_attempt & has_value[assignment.rows]
        return take(column, _redirect_primaries(assignment, is_source, len(tasks)))

    labels = {}
    for field, column in tasks.labels.items():
        if field == OVERFLOW_FIELD:
            labels[field] = merge_task_overflows(column, assignment)
            continue
        has_label = column.codes >= 0
        codes = fill_column(column.codes, has_label)
        if field == "requested_model":  # After a fallback, a gateway logs the fallback's name.
            codes = copy_first_attempt(codes, has_label)
        labels[field] = replace(column, codes=codes)
    has_time = ~np.isnan(tasks.time_s)
    keys = tasks.key.copy()
    keys[assignment.rows] = assignment.task_keys
    # The locator, the features and the remaining columns come from the record with the prompt.
    merged_tasks = replace(
        tasks.take(select_source_rows(assignment, ~np.isnan(tasks.prompt_chars))),
        key=keys,
        explicit_id=tasks.explicit_id,
        time_s=copy_first_attempt(fill_column(tasks.time_s, has_time), has_time),
        input_tokens=fill_column(tasks.input_tokens, ~np.isnan(tasks.input_tokens)),
        labels=labels,
    )
    return _add_derived_ids(merged_tasks, assignment.primary_rows[is_attempt])


def _add_derived_ids(tasks: TaskTable, rows: Ints) -> TaskTable:
    """Give an id to the `rows` that lack one, because their merged contents hash to another key."""
    if not len(rows):
        return tasks
    ids = tasks.explicit_id or pa.chunked_array([pa.nulls(len(tasks), pa.string())])
    needs_id = build_mask(rows, len(tasks)) & to_bool_array(ids.is_null())
    if not needs_id.any():
        return tasks
    derived_ids = pa.array(map(format_derived_id, tasks.key[needs_id].tolist()), ids.type)
    ids = pc.replace_with_mask(ids.combine_chunks(), needs_id, derived_ids)
    return replace(tasks, explicit_id=pa.chunked_array([ids]))


def merge_calls(
    outcomes: OutcomeTable,
    assignment: TaskAssignment,
    models: Sequence[ModelInfo],
    record_count: int,
) -> OutcomeTable:
    """Move each of `outcomes` to its primary record, mark the attempts, and drop the copies.

    Only a task's answer keeps `is_recorded` among its top-level answer calls.
    """
    indices_by_record = np.full(record_count, -1, np.int32)
    indices_by_record[assignment.rows] = np.arange(len(assignment.rows))
    call_indices = indices_by_record[outcomes.task]
    rows = np.flatnonzero(call_indices >= 0)
    indices = call_indices[rows]
    order = np.lexsort((indices, assignment.call_ranks[indices], assignment.roles[indices]))
    rows = rows[order]
    indices = indices[order]

    roles = assignment.roles[indices]
    is_top_answer = ((outcomes.position == 0) & outcomes.has_purpose(CallPurpose.ANSWER))[rows]
    task_rows = outcomes.task.copy()
    task_rows[rows] = assignment.primary_rows[indices]
    purposes = outcomes.purpose.copy()
    purposes[rows[is_top_answer & (roles == CallRole.ATTEMPT)]] = PURPOSES.index(
        CallPurpose.ATTEMPT
    )
    is_recorded = outcomes.is_recorded.copy()
    is_recorded[rows[is_top_answer & (roles == CallRole.ALTERNATIVE)]] = False
    outcomes = replace(outcomes, task=task_rows, purpose=purposes, is_recorded=is_recorded)

    calls = outcomes.take(rows)
    distinct_indices = select_distinct_calls(
        calls,
        record_rows=assignment.rows[indices],
        call_groups=assignment.call_groups[indices],
        model_ids=get_model_ids(calls, models),
        is_priced=calls.model.map_values([model.prices is not None for model in models], False),
    )
    return outcomes.take(np.r_[np.flatnonzero(call_indices < 0), rows[distinct_indices]])
