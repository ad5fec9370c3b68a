"""Warnings about a sample that does not cover, or no longer resembles, the replayed tasks."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from routecli.base.arrays import Ints, build_mask
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count, format_list, format_percent, truncate_repr
from routecli.forecast.effort_selection import DEFAULT_EFFORT
from routecli.forecast.model_outcomes import ModelOutcomes
from routecli.forecast.outcome_index import ModelCallContext
from routecli.workload.task_features import MIN_SAMPLE_SIZE
lazy from routecli.forecast.sample_drift import Drift, measure_drift


def iter_sample_warnings(call_context: ModelCallContext, tasks: Ints) -> Iterator[Diagnostic]:
    """Warn about the use of the sample of `call_context` for `tasks`, which may repeat."""
    model_name = call_context.model.name
    model_outcomes = call_context.model_outcomes
    if model_outcomes.effort_selection.ignored_counts:
        yield _build_effort_warning(model_name, model_outcomes)
    if model_outcomes.sample_size < MIN_SAMPLE_SIZE:
        return
    workload_tasks = model_outcomes.sample_frame.workload.tasks
    tasks = np.flatnonzero(build_mask(tasks, len(workload_tasks)) & workload_tasks.is_chat)
    unmeasured_tasks = tasks[model_outcomes.get_outcome_rows(tasks) < 0]
    if not len(unmeasured_tasks):
        return
    if uncovered_count := int((~model_outcomes.is_covered[unmeasured_tasks]).sum()):
        yield _build_population_warning(model_name, model_outcomes, uncovered_count)
    if drifts := measure_drift(model_outcomes.sample_frame, model_outcomes.coverage):
        yield Diagnostic(
            "sample_drift",
            f"The traffic differs from the sample of {model_name}: "
            f"{'; '.join(map(_format_drift, drifts))}. Its estimates may be biased beyond their "
            "intervals. Record a new sample of these tasks.",
            {"model": model_name, "differences": [asdict(drift) for drift in drifts]},
        )


def _build_population_warning(
    model_name: str, model_outcomes: ModelOutcomes, uncovered_count: int
) -> Diagnostic:
    populations = [str(population) for population in model_outcomes.score_coverage.populations]
    has_estimated_cost = model_outcomes.score_coverage.populations != (
        model_outcomes.coverage.populations
    )
    subject = "scored sample" if has_estimated_cost else "sample"
    return Diagnostic(
        "tasks_outside_sample_population",
        f"The {subject} of {model_name} was drawn from "
        f"{format_list(map(truncate_repr, populations))}, so it is not used for "
        f"{format_count(uncovered_count, 'other task')}. Record a sample of those tasks, or "
        "exclude them with --where.",
        {"model": model_name, "populations": populations, "task_count": uncovered_count},
    )


def _build_effort_warning(model_name: str, model_outcomes: ModelOutcomes) -> Diagnostic:
    selection = model_outcomes.effort_selection
    ignored_counts = dict(sorted(selection.ignored_counts.items()))
    ignored_texts = [
        f"{count:,} at {_format_effort(effort)}" for effort, count in ignored_counts.items()
    ]
    return Diagnostic(
        "outcomes_at_other_effort",
        f"Outcomes of {model_name} at another `reasoning_effort` are not used: "
        f"{format_list(ignored_texts)}. To use them, set `params.reasoning_effort` for the model "
        "in a --models file.",
        {"model": model_name, "effort": selection.effort, "ignored_counts": ignored_counts},
    )


def _format_effort(effort: str) -> str:
    return "the default" if effort == DEFAULT_EFFORT else truncate_repr(effort)


def _format_drift(drift: Drift) -> str:
    if drift.label_value is None:
        return (
            f"the geometric mean of {drift.field} is {drift.workload_value:,.0f}, and was "
            f"{drift.sample_value:,.0f}"
        )
    return (
        f"{drift.field} {truncate_repr(drift.label_value)} is "
        f"{format_percent(drift.workload_value, 0)} of tasks, and was "
        f"{format_percent(drift.sample_value, 0)}"
    )
