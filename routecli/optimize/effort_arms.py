"""The models that a search compares: each reasoning effort of a model is a separate arm."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from routecli.catalog.call_options import CallOptions
from routecli.catalog.model import ModelInfo
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.policy.offered_options import (
    configure_model,
    get_variant_name,
    list_reasoning_efforts,
)
from routecli.policy.option_validation import resolve_qualified_model
from routecli.workload.schema import CallPurpose


def list_arm_models(model_names: Iterable[str], outcome_index: OutcomeIndex) -> list[ModelInfo]:
    """Resolve `model_names`, each with the efforts at which `outcome_index` has a sample of it.

    The `name` of an arm includes its effort, so that a route can consist of that name.
    """
    arms = []
    for name in model_names:
        model = resolve_qualified_model(name, outcome_index.catalog)
        efforts = _list_overriding_efforts(model, outcome_index)
        selection = outcome_index.get_call_context(model).model_outcomes.effort_selection
        # A route with no effort would not get the answers of a sample that overrode it.
        if selection.effort not in efforts:
            arms.append(model)
        arms += [configure_model(model, CallOptions(reasoning_effort=effort)) for effort in efforts]
    return [
        replace(arm, name=get_variant_name(arm)) if arm.options.reasoning_effort else arm
        for arm in arms
    ]


def _list_overriding_efforts(model: ModelInfo, outcome_index: OutcomeIndex) -> list[str]:
    """List the efforts of the sampled answers of `model` that differ from their tasks' efforts."""
    workload = outcome_index.workload
    outcomes = workload.outcomes
    if not outcomes.reasoning_effort.names or "reasoning_effort" in model.params:
        return []
    model_matches = [logged.key == model.key for logged in outcome_index.logged_models[:-1]]
    is_sampled = outcomes.model.map_values(model_matches, False) & ~outcomes.is_recorded
    rows = np.flatnonzero(is_sampled & outcomes.has_purpose(CallPurpose.ANSWER))
    task_efforts = workload.tasks.get_label_column("reasoning_effort").take(outcomes.task[rows])
    efforts, own_efforts = (
        column.map_values([name.casefold() for name in column.names], "")
        for column in (outcomes.reasoning_effort.take(rows), task_efforts)
    )
    overriding_efforts = set(efforts[efforts != own_efforts].tolist())
    return [effort for effort in list_reasoning_efforts(model) if effort in overriding_efforts]
