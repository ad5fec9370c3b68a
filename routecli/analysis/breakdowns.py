"""Breakdowns of a run by a task field or by calendar period (`--by`)."""

from collections.abc import Sequence
from datetime import datetime, time, timedelta, tzinfo

import numpy as np

from routecli.base.arrays import (
    Bools,
    Floats,
    Ints,
    is_constant,
    nan_to_none,
    take,
    to_slice_if_contiguous,
)
from routecli.base.errors import InputError
from routecli.base.formatting import format_list, format_suggestion
from routecli.base.identifiers import to_snake_case
from routecli.ingest.source_labels import SOURCE_FIELD
from routecli.workload.features import ScanRequirements
from routecli.workload.schema import LABEL_FIELDS, METADATA_PREFIX
from routecli.workload.tables import CategoricalColumn, TaskTable
lazy from routecli.analysis.task_totals import MAX_UNKNOWN_SHARE, TaskMetric, TaskTotals
lazy from routecli.replay.ledger import Ledger
lazy from routecli.results.report import GroupSummary

NOT_SET_LABEL = "(not set)"
OTHER_LABEL = "(other)"
MAX_GROUP_COUNT = 1000
BOOLEAN_FIELDS = ("leaf", "has_dependencies")
_CALENDAR_FORMATS = frozendict(day="%Y-%m-%d", week="%G-W%V", month="%Y-%m")
CALENDAR_FIELDS = tuple(_CALENDAR_FORMATS)
_BREAKDOWN_FIELDS = (
    *LABEL_FIELDS,
    "model",
    *BOOLEAN_FIELDS,
    "tools",
    *CALENDAR_FIELDS,
    SOURCE_FIELD,
)
_VALUE_SEPARATOR = ", "


def parse_breakdown_field(text: str) -> str:
    """Validate the `--by` value `text`, `FIELD` or `A,B`, and return it in snake_case."""
    names = [name.strip() for name in text.split(",")]
    if len(names) > 2 or not all(names):
        raise InputError(
            f"--by {text}: expected one field or two, such as --by source,week. Repeat --by for "
            "separate breakdowns."
        )
    return ",".join(dict.fromkeys(map(_parse_single_field, names)))


def split_breakdown_fields(fields: Sequence[str]) -> list[str]:
    """List the single fields of `fields`, which are results of `parse_breakdown_field`."""
    return [name for field in fields for name in field.split(",")]


def _parse_single_field(text: str) -> str:
    field = to_snake_case(text)
    if field in _BREAKDOWN_FIELDS or field.startswith(METADATA_PREFIX):
        return field
    hint = format_suggestion(field, _BREAKDOWN_FIELDS)
    if not hint:
        hint = f" Use one of {format_list(_BREAKDOWN_FIELDS, len(_BREAKDOWN_FIELDS))}."
    raise InputError(
        f"--by {text}: no such field.{hint} For a metadata key, use {METADATA_PREFIX}{field}."
    )


def get_breakdown_requirements(fields: Sequence[str]) -> ScanRequirements:
    """Return the metadata that the scan must keep to group by `fields`."""
    metadata_fields = frozenset(
        name for name in split_breakdown_fields(fields) if name.startswith(METADATA_PREFIX)
    )
    return ScanRequirements(metadata_fields=metadata_fields)


def build_group_labels(field: str, tasks: TaskTable, timezone: tzinfo) -> CategoricalColumn:
    """Assign each of `tasks` to a group by its value of `field`.

    The `MAX_GROUP_COUNT` most frequent values each get a group. The remaining values are grouped
    under `OTHER_LABEL`, and tasks with no value under `NOT_SET_LABEL`.
    """
    columns = []
    for name in split_breakdown_fields([field]):
        columns.append(_build_field_labels(name, tasks, timezone))
        if not columns[-1].names:
            raise InputError(
                f"--by {name}: no task has this field. Run `routecli inspect` to list the fields."
            )
    labels = _combine_labels(*columns) if len(columns) == 2 else columns[0]
    counts = np.bincount(labels.codes + 1, minlength=len(labels.names) + 1)[1:]
    frequent_codes = np.sort(np.argsort(-counts, kind="stable")[:MAX_GROUP_COUNT])
    other_code = len(frequent_codes)
    not_set_code = other_code + 1
    group_codes = np.full(len(labels.names), other_code, np.int32)
    group_codes[frequent_codes] = np.arange(len(frequent_codes))
    frequent_names = [labels.names[code] for code in frequent_codes.tolist()]
    return CategoricalColumn(
        labels.map_values(group_codes, not_set_code), [*frequent_names, OTHER_LABEL, NOT_SET_LABEL]
    )


def build_calendar_labels(time_s: Floats, timezone: tzinfo, unit: str = "day") -> CategoricalColumn:
    """Label each timestamp with its local date, ISO week or month.

    Args:
        time_s: Timestamps in ascending order, with NaN last. NaN gets no label.
        timezone: The time zone that defines midnight.
        unit: "day", "week" or "month".
    """
    dated_count = int(np.searchsorted(time_s, np.inf))
    codes = np.full(len(time_s), -1, np.int32)
    code_by_name: dict[str, int] = {}
    start = 0
    while start < dated_count:
        day = datetime.fromtimestamp(time_s[start], timezone).date()
        next_midnight_s = datetime.combine(day + timedelta(days=1), time(), timezone).timestamp()
        end = max(int(np.searchsorted(time_s, next_midnight_s)), start + 1)
        name = day.strftime(_CALENDAR_FORMATS[unit])
        codes[start:end] = code_by_name.setdefault(name, len(code_by_name))
        start = end
    return CategoricalColumn(codes, list(code_by_name))


def build_boolean_labels(flags: Bools) -> CategoricalColumn:
    """Convert `flags` to the labels "false" and "true"."""
    return CategoricalColumn(flags.astype(np.int32), ["false", "true"])


def summarize_groups(totals: TaskTotals, labels: CategoricalColumn) -> dict[str, GroupSummary]:
    """Aggregate `totals` for each non-empty group of `labels`."""
    codes = labels.codes
    group_count = len(labels.names)
    task_counts = np.bincount(codes, minlength=group_count)
    failure_counts = np.bincount(codes[~totals.is_completed], minlength=group_count)
    mean_cost_usd = _compute_group_means(totals.cost_usd, codes, task_counts)
    mean_score = _compute_group_means(totals.score, codes, task_counts)
    mean_latency_ms = _compute_group_means(totals.latency_ms, codes, task_counts)
    return {
        labels.names[code]: GroupSummary(
            tasks=int(task_counts[code]),
            failed_tasks=int(failure_counts[code]),
            cost_usd=nan_to_none(mean_cost_usd[code] * task_counts[code]),
            quality=nan_to_none(mean_score[code]),
            mean_latency_ms=nan_to_none(mean_latency_ms[code]),
        )
        for code in np.flatnonzero(task_counts).tolist()
    }


def compute_daily_cost_usd(
    ledger: Ledger, day_labels: CategoricalColumn
) -> dict[str, dict[str, float]]:
    """Sum the known costs in `ledger` by the date in `day_labels`, then by model."""
    if not day_labels.names:
        return {}
    costs_by_day: dict[str, dict[str, float]] = {day: {} for day in day_labels.names}
    for model_name, rows in ledger.group_rows_by_model().items():
        day_codes = take(day_labels.codes, to_slice_if_contiguous(ledger.calls.task[rows]))
        bins = np.add(day_codes, 1, dtype=np.intp)  # Bin 0 holds undated tasks.
        cost_usd = ledger.calls.cost_usd[rows]
        sums_usd = np.bincount(bins, cost_usd)
        if np.isnan(sums_usd).any():
            sums_usd = np.bincount(bins, np.nan_to_num(cost_usd))
        daily_usd = sums_usd[1:]
        for code in np.flatnonzero(daily_usd).tolist():
            costs_by_day[day_labels.names[code]][model_name] = float(daily_usd[code])
    return costs_by_day


def _combine_labels(first: CategoricalColumn, second: CategoricalColumn) -> CategoricalColumn:
    """Label each task with its pair of values. Pairs are sorted by `first`, then by `second`."""
    first_names = [NOT_SET_LABEL, *first.names]
    second_names = [NOT_SET_LABEL, *second.names]
    pair_keys = (first.codes.astype(np.int64) + 1) * len(second_names) + second.codes + 1
    distinct_keys, codes = np.unique(pair_keys, return_inverse=True)
    pairs = [divmod(key, len(second_names)) for key in distinct_keys.tolist()]
    pair_names = [
        _VALUE_SEPARATOR.join((first_names[first_index], second_names[second_index]))
        for first_index, second_index in pairs
    ]
    names, name_codes = np.unique(pair_names, return_inverse=True)
    return CategoricalColumn(name_codes.astype(np.int32)[codes], names.tolist())


def _build_field_labels(field: str, tasks: TaskTable, timezone: tzinfo) -> CategoricalColumn:
    """Return the value of `field` for each of `tasks` as a categorical column."""
    if field in _CALENDAR_FORMATS:
        return build_calendar_labels(tasks.time_s, timezone, field)
    if field in BOOLEAN_FIELDS:
        return build_boolean_labels(getattr(tasks, field))
    if field == "tools":
        tool_counts, codes = np.unique(tasks.tools, return_inverse=True)
        return CategoricalColumn(codes, [f"{tool_count:g}" for tool_count in tool_counts])
    return tasks.get_label_column(field)


def _compute_group_means(metric: TaskMetric, codes: Ints, task_counts: Ints) -> Floats:
    """Average `metric` by group. A group with over `MAX_UNKNOWN_SHARE` unknown gives NaN."""
    group_count = len(task_counts)
    if is_constant(metric.values):
        return np.full(group_count, metric.values[0])
    if metric.task_count < len(codes):
        task_counts = np.bincount(codes[metric.is_included], minlength=group_count)
    unknown_counts = np.bincount(codes[metric.is_unknown], minlength=group_count)
    known_counts = task_counts - unknown_counts
    sums = np.bincount(codes, np.nan_to_num(metric.values), group_count)
    is_known = (known_counts > 0) & (unknown_counts <= MAX_UNKNOWN_SHARE * task_counts)
    return np.where(is_known, sums / np.maximum(known_counts, 1), np.nan)
