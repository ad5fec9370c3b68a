"""Merge the runs that share a `--task-by` value into one task, and average their replicates."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from routecli.base.arrays import (
    Bools,
    Floats,
    Ints,
    is_constant,
    iter_groups,
    make_constant_column,
    sum_by_group,
)
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count, format_usd
from routecli.ingest.assemble.row_groups import find_best_rows, number_groups, varies_in_group
from routecli.workload.run_table import RunTable
from routecli.workload.schema import METADATA_PREFIX
from routecli.workload.tables import CategoricalColumn, TaskTable, Workload
from routecli.workload.task_keys import hash_task_ids

_AVERAGED_COLUMNS = ("requests", "cost_usd", "latency_ms", "score", "check_passed", "passed_score")
_MIN_PASSING_SCORE = 0.5
# Runs are reruns of failures if a random sample would hold only failures less often than this.
_MIN_SAMPLE_PROBABILITY = 0.01


def merge_runs_into_tasks(runs: Workload, field: str) -> Workload:
    """Return a workload with one task for each value of `field`, and one outcome for each model.

    `runs` has one task and one outcome for each run. The recorded outcome of a task is that of
    the model with runs on the most tasks, and then with the highest cost.
    """
    assert isinstance(runs.outcomes, RunTable)
    run_table = runs.outcomes
    value_codes = runs.tasks.labels[field].codes
    replicate_groups = number_groups(
        value_codes, run_table.model.codes, run_table.reasoning_effort.codes
    )
    first_runs = np.unique(replicate_groups, return_index=True)[1]
    outcomes = _average_replicates(run_table, replicate_groups, first_runs)

    outcome_values = value_codes[first_runs]
    recorded_rows = find_best_rows(outcome_values, _rank_models(outcomes))
    is_recorded = recorded_rows == np.arange(len(outcomes))
    tasks = _build_tasks(runs.tasks, first_runs[is_recorded], field)
    task_by_value = np.empty(value_codes.max() + 1, np.int32)
    task_by_value[tasks.labels[field].codes] = np.arange(len(tasks))
    outcomes = replace(
        outcomes,
        task=task_by_value[outcome_values],
        is_recorded=is_recorded,
        is_selected=is_recorded | _find_reruns_of_failures(outcomes, recorded_rows),
    )
    outcomes = outcomes.take(np.lexsort((outcomes.model.codes, outcomes.task)))
    workload = replace(runs, tasks=tasks, outcomes=outcomes, unfiltered=None)
    if len(run_table) == len(tasks):
        return workload
    return workload.add_warnings(_build_alternative_runs_warning(run_table, outcomes))


def _average_replicates(runs: RunTable, groups: Ints, first_runs: Ints) -> RunTable:
    """Average the known values of `runs` in each of `groups`, which start at `first_runs`."""
    outcomes = runs.take(first_runs)
    if len(outcomes) == len(runs):
        return outcomes

    def compute_means(column: Floats) -> Floats:
        if is_constant(column):
            return column[: len(outcomes)]
        known_counts = sum_by_group(groups, ~np.isnan(column))
        totals = sum_by_group(groups, np.nan_to_num(column))
        return totals / np.where(known_counts > 0, known_counts, np.nan)

    # No single response stands for several runs, so only a check can accept their mean.
    unknown = make_constant_column(np.nan, len(outcomes))
    outcomes = replace(
        outcomes,
        confidence=unknown,
        features=dict.fromkeys(runs.features, unknown),
        total_counts={name: compute_means(part) for name, part in runs.total_counts.items()},
        cost_parts_usd={name: compute_means(part) for name, part in runs.cost_parts_usd.items()},
        replicate_count=np.bincount(groups).astype(np.float64),
    )
    means = {name: compute_means(getattr(runs, name)) for name in _AVERAGED_COLUMNS}
    return replace(outcomes, **means)  # type: ignore[arg-type]


def _rank_models(outcomes: RunTable) -> Ints:
    """Rank the model and effort of each of `outcomes` by task count, and then by total cost."""
    variants = number_groups(outcomes.model.codes, outcomes.reasoning_effort.codes)
    first_outcomes = outcomes.take(np.unique(variants, return_index=True)[1])
    names = np.char.add(
        first_outcomes.model.map_values(outcomes.model.names, ""),
        first_outcomes.reasoning_effort.map_values(outcomes.reasoning_effort.names, "").astype(str),
    )
    # Rounding removes the effect of the order of summation.
    totals_usd = sum_by_group(variants, np.nan_to_num(outcomes.cost_usd)).round(9)
    ranks = np.argsort(np.lexsort((names, totals_usd, np.bincount(variants))))
    return np.asarray(ranks[variants])


def _find_reruns_of_failures(outcomes: RunTable, recorded_rows: Ints) -> Bools:
    """Return a mask of the `outcomes` of models that ran only where the recorded run failed.

    Those runs are escalations, and not a random sample. `recorded_rows` has the recorded outcome
    of each outcome's task.
    """
    is_recorded = recorded_rows == np.arange(len(outcomes))
    has_failed = (outcomes.check_passed < 1) | (outcomes.score < _MIN_PASSING_SCORE)
    failure_rate = has_failed[is_recorded].mean()
    is_rerun = np.zeros(len(outcomes), bool)
    for _, rows in iter_groups(outcomes.model.codes):
        sampled_rows = rows[~is_recorded[rows]]
        is_improbable = failure_rate ** len(sampled_rows) < _MIN_SAMPLE_PROBABILITY
        is_rerun[sampled_rows] = is_improbable and has_failed[recorded_rows[sampled_rows]].all()
    return is_rerun


def _build_tasks(runs: TaskTable, recorded_runs: Ints, field: str) -> TaskTable:
    """Describe each task by its run among `recorded_runs`, with the value of `field` as its id.

    Metadata that differs between the runs of one task describes a run, and so is removed.
    """
    values = runs.labels[field]
    distinct_names = np.array(values.names, np.dtypes.StringDType())
    names = distinct_names.take(values.codes[recorded_runs])
    # Without these annotations, mypy spends minutes on the overloads of the nested indexing.
    name_order: Ints = np.argsort(names, kind="stable")
    runs_by_name: Ints = recorded_runs[name_order]
    time_order: Ints = np.argsort(runs.time_s.take(runs_by_name), kind="stable")
    order: Ints = name_order[time_order]
    tasks = runs.take(recorded_runs[order])
    labels = dict(tasks.labels)
    if field != "conversation":
        labels["conversation"] = CategoricalColumn.create_null(len(tasks))
    for name, column in runs.labels.items():
        is_metadata = name.startswith(METADATA_PREFIX)
        if is_metadata and varies_in_group(values.codes, column.codes, column.codes >= 0).any():
            del labels[name]
    ids = pa.array(names[order].tolist(), pa.string())
    return replace(
        tasks, key=hash_task_ids(ids), explicit_id=pa.chunked_array([ids]), labels=labels
    )


def _build_alternative_runs_warning(runs: RunTable, outcomes: RunTable) -> Diagnostic:
    """State the cost of `runs` that the recorded `outcomes` do not bill."""
    task_count = int(outcomes.is_recorded.sum())
    cost_usd = float(np.nansum(runs.cost_usd) - np.nansum(outcomes.cost_usd[outcomes.is_recorded]))
    replicate_count = int(outcomes.replicate_count[outcomes.replicate_count > 1].sum())
    message = (
        f"The log has {format_count(len(runs), 'run')} of {format_count(task_count, 'task')}. "
        f"`recorded` bills one run for each task, and leaves out {format_usd(cost_usd)}."
    )
    if replicate_count:
        message += f" {replicate_count:,} runs are replicates of one model, and are averaged."
    values = {
        "run_count": len(runs),
        "task_count": task_count,
        "replicate_count": replicate_count,
        "cost_usd": cost_usd,
    }
    return Diagnostic("alternative_runs_not_billed", message, values)
