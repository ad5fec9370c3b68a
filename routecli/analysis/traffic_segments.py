"""The division of a run into traffic segments: groups of tasks with equal labels."""

from collections.abc import Iterable, Sequence

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Array, Ints, has_any, is_constant, sum_by_group
from routecli.catalog.units import COUNT_FIELDS
from routecli.replay.ledger import Ledger
from routecli.results.traffic import ModelUsage, TrafficSegment
from routecli.workload.schema import LABEL_FIELDS
from routecli.workload.tables import TaskTable

# This bounds the size of a JSON result. A field that would exceed it is not used.
_MAX_SEGMENT_COUNT = 64
# A policy can change the reasoning effort, and a conversation is an identifier.
_EXCLUDED_FIELDS = ("conversation", "reasoning_effort")
_MAX_FIELD_VALUES = 1000


def summarize_policy_traffic(
    ledger: Ledger, metadata_fields: Iterable[str]
) -> list[TrafficSegment]:
    """Segment `ledger` by the `metadata_fields` that its policy reads, and by the standard labels.

    Other metadata is not used, because its values would be written to the JSON result.
    """
    label_fields = [field for field in LABEL_FIELDS if field not in _EXCLUDED_FIELDS]
    fields = []
    segment_codes = np.zeros(len(ledger.tasks), np.int32)
    for field in (*sorted(metadata_fields), *label_fields):
        column = ledger.tasks.get_label_column(field)
        if is_constant(column.codes) or not 0 < len(column.names) <= _MAX_FIELD_VALUES:
            continue
        refined_codes = _refine_segments(segment_codes, ledger.tasks, field)
        if segment_codes.max() < refined_codes.max() < _MAX_SEGMENT_COUNT:
            fields.append(field)
            segment_codes = refined_codes
    return _summarize_segments(ledger, fields, segment_codes)


def summarize_traffic(ledger: Ledger, fields: Sequence[str]) -> list[TrafficSegment]:
    """Segment `ledger` by exactly `fields`."""
    segment_codes = np.zeros(len(ledger.tasks), np.int32)
    for field in fields:
        segment_codes = _refine_segments(segment_codes, ledger.tasks, field)
    return _summarize_segments(ledger, fields, segment_codes)


def _refine_segments(segment_codes: Ints, tasks: TaskTable, field: str) -> Array:
    """Split each segment in `segment_codes` by the value of `field`, and renumber them from 0."""
    column = tasks.get_label_column(field)
    pair_codes = segment_codes.astype(np.int64) * (len(column.names) + 1) + column.codes + 1
    dense_codes = np.cumsum(np.bincount(pair_codes) > 0, dtype=np.int32) - 1
    return np.asarray(dense_codes[pair_codes])


def _summarize_segments(
    ledger: Ledger, fields: Sequence[str], segment_codes: Ints
) -> list[TrafficSegment]:
    """Aggregate `ledger` for each segment. `segment_codes` has one entry per task."""
    task_counts = np.bincount(segment_codes)
    segment_count = len(task_counts)
    has_failed = ledger.task_status != call_status.OK
    failure_counts = np.bincount(segment_codes[has_failed], minlength=segment_count)
    example_rows = np.empty(segment_count, np.int64)
    example_rows[segment_codes] = np.arange(len(segment_codes))
    segments = [
        TrafficSegment(
            labels={field: ledger.tasks.get_label_column(field).get_name(row) for field in fields},
            tasks=int(task_counts[code]),
            failed_tasks=int(failure_counts[code]),
            models={},
        )
        for code, row in enumerate(example_rows.tolist())
    ]
    for model_name, rows in ledger.group_rows_by_model().items():
        for code, usage in _sum_model_usage(ledger, rows, segment_codes).items():
            segments[code].models[model_name] = usage
    return sorted(segments, key=lambda segment: str(segment.labels))


def _sum_model_usage(ledger: Ledger, rows: slice, segment_codes: Ints) -> dict[int, ModelUsage]:
    """Sum the `rows` of one model by segment, without free failures and calls of unknown cost."""
    calls = ledger.calls
    selection = calls.select_billed(rows)
    call_segments = segment_codes.take(calls.task[rows][selection]).astype(np.intp)

    def sum_by_segment(field: str) -> Array:
        return sum_by_group(call_segments, getattr(calls, field)[rows][selection])

    call_counts = sum_by_segment("requests")
    costs_usd = sum_by_segment("cost_usd")
    count_sums = {
        field: sum_by_segment(field)
        for field in COUNT_FIELDS
        if has_any(getattr(calls, field)[rows])
    }
    return {
        code: ModelUsage(
            calls=float(call_counts[code]),
            cost_usd=float(costs_usd[code]),
            counts={
                field: float(sums[code]) for field, sums in count_sums.items() if sums[code] > 0
            },
        )
        for code in np.flatnonzero(call_counts).tolist()
    }
