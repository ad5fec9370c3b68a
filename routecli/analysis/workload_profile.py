"""Descriptive statistics of a workload's fields and models, for `routecli inspect`."""

import numpy as np

from routecli.analysis.breakdowns import BOOLEAN_FIELDS, build_boolean_labels
from routecli.analysis.task_totals import compute_task_totals
from routecli.base.arrays import (
    Array,
    Floats,
    has_any,
    nan_to_none,
    sum_by_group,
    sum_column,
    take_with_default,
)
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.replay.engine import ReplayEngine
from routecli.replay.ledger import CallTable
from routecli.results.report import WorkloadSummary
from routecli.results.workload_profile import (
    Distribution,
    FieldProfile,
    ModelProfile,
    ValueProfile,
    WorkloadProfile,
)
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import CategoricalColumn, OutcomeTable, TaskTable

MAX_LISTED_VALUES = 50
_NUMERIC_FIELDS = ("input_tokens", "tools", "prompt_chars")


def build_workload_profile(
    outcome_index: OutcomeIndex, workload_summary: WorkloadSummary
) -> WorkloadProfile:
    """Profile the workload of `outcome_index`, and include `workload_summary` in the result."""
    workload = outcome_index.workload
    tasks = workload.tasks
    recorded = ReplayEngine(outcome_index).run_recorded()
    if recorded:
        task_cost_usd = compute_task_totals(recorded).cost_usd.values
    else:
        task_cost_usd = np.full(len(tasks), np.nan)
    numeric_columns = {name: getattr(tasks, name) for name in _NUMERIC_FIELDS}
    model_profiles = _build_model_profiles(outcome_index, recorded.calls if recorded else None)
    profile = WorkloadProfile(
        workload=workload_summary,
        fields={
            name: _build_field_profile(labels, task_cost_usd)
            for name, labels in _collect_label_columns(tasks).items()
            if has_any(labels.codes >= 0)
        },
        numbers={
            name: _compute_distribution(values)
            for name, values in numeric_columns.items()
            if has_any(values > 0)
        },
        models=model_profiles,
        unpriced=[name for name, model in model_profiles.items() if not model.priced_as],
        cache_read_share=_compute_cache_read_share(recorded.calls) if recorded else None,
    )
    return profile.add_warnings(workload.warnings)


def _collect_label_columns(tasks: TaskTable) -> dict[str, CategoricalColumn]:
    """Return the label columns of `tasks`, and the boolean ones if it has a dependency graph."""
    columns = dict(tasks.labels)
    if tasks.is_chat.all():
        del columns["call_type"]
    if has_any(tasks.has_dependencies) or not tasks.leaf.all():
        for field in BOOLEAN_FIELDS:
            columns[field] = build_boolean_labels(getattr(tasks, field))
    return columns


def _compute_cache_read_share(calls: CallTable) -> float | None:
    input_tokens = float(np.nansum(calls.input_tokens))
    return sum_column(calls.cache_read_tokens) / input_tokens if input_tokens else None


def _sum_by_label(labels: CategoricalColumn, values: Array) -> Floats:
    """Sum `values` for each name in `labels`, ignoring the rows that have no label."""
    return sum_by_group(labels.codes + 1, values, len(labels.names) + 1)[1:]


def _build_field_profile(labels: CategoricalColumn, task_cost_usd: Floats) -> FieldProfile:
    """Count the tasks and sum `task_cost_usd` for the most frequent values of `labels`."""
    task_counts = _sum_by_label(labels, np.ones(len(task_cost_usd)))
    costs_usd = _sum_by_label(labels, task_cost_usd)
    distinct_count = int(np.count_nonzero(task_counts))
    listed_count = min(distinct_count, MAX_LISTED_VALUES)
    frequent_codes = np.argsort(-task_counts, kind="stable")[:listed_count].tolist()
    value_profiles = {
        labels.names[code]: ValueProfile(int(task_counts[code]), nan_to_none(costs_usd[code]))
        for code in frequent_codes
    }
    return FieldProfile(int(task_counts.sum()), distinct_count, value_profiles)


def _compute_distribution(values: Floats) -> Distribution:
    known_values = values[~np.isnan(values)]
    minimum, p50, p95, maximum = np.percentile(known_values, [0, 50, 95, 100]).tolist()
    return Distribution(len(known_values), minimum, p50, p95, maximum)


def _sum_costs_by_model(outcomes: OutcomeTable, recorded_calls: CallTable | None) -> Floats:
    """Sum the cost of `recorded_calls` for each model name in `outcomes`. NaN if there are none."""
    if recorded_calls is None:
        return np.full(len(outcomes.model.names), np.nan)
    codes = take_with_default(outcomes.model.codes, recorded_calls.outcome_row, -1)
    return _sum_by_label(CategoricalColumn(codes, outcomes.model.names), recorded_calls.cost_usd)


def _build_model_profiles(
    outcome_index: OutcomeIndex, recorded_calls: CallTable | None
) -> dict[str, ModelProfile]:
    """Count the calls of each model in `outcome_index`, and sum its cost in `recorded_calls`."""
    outcomes = outcome_index.workload.outcomes
    is_answer = outcomes.has_purpose(CallPurpose.ANSWER)

    def count_answers(weights: Array) -> Floats:
        return _sum_by_label(outcomes.model, np.where(is_answer, weights, 0.0))

    attempt_counts = _sum_by_label(outcomes.model, outcomes.has_purpose(CallPurpose.ATTEMPT))
    recorded_counts = count_answers(outcomes.is_recorded * outcomes.requests) + attempt_counts
    other_counts = count_answers(~outcomes.is_recorded)
    sampled_counts = count_answers(~outcomes.is_selected)
    scored_counts = count_answers(~np.isnan(outcomes.score))
    costs_usd = _sum_costs_by_model(outcomes, recorded_calls)
    named_models = outcome_index.logged_models[:-1]  # The last entry is the unnamed model.
    return {
        model.name: ModelProfile(
            priced_as=model.key if model.prices else None,
            recorded_calls=int(recorded_counts[code]),
            recorded_cost_usd=nan_to_none(costs_usd[code]) if recorded_counts[code] else None,
            other_outcomes=int(other_counts[code]),
            sampled=int(sampled_counts[code]),
            scored=int(scored_counts[code]),
            call_type=model.call_type.value,
            earlier_attempts=int(attempt_counts[code]),
        )
        for code, model in enumerate(named_models)
        if recorded_counts[code] + other_counts[code]
    }
