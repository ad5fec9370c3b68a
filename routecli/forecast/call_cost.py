"""The cost of calls that a policy could make, for intervals that allow for unsampled branches."""

from collections.abc import Iterable

import numpy as np

from routecli.base.arrays import Ints
from routecli.catalog.model import ModelInfo
from routecli.forecast.call_prediction import CallPrediction
from routecli.forecast.outcome_index import OutcomeIndex

_MAX_TASK_COUNT = 2000  # Enough for a mean, at a cost that is independent of the workload's size.


def estimate_max_call_cost_usd(models: Iterable[ModelInfo], outcome_index: OutcomeIndex) -> float:
    """Return the highest mean cost of one call among `models`, at their uncached base rates."""
    chat_tasks = np.flatnonzero(outcome_index.workload.tasks.is_chat)
    tasks = chat_tasks[:: len(chat_tasks) // _MAX_TASK_COUNT + 1]
    costs_usd = (_estimate_mean_cost_usd(model, tasks, outcome_index) for model in models)
    return max(costs_usd, default=0.0)


def _estimate_mean_cost_usd(model: ModelInfo, tasks: Ints, outcome_index: OutcomeIndex) -> float:
    """Return the mean cost of `model` on `tasks`, or 0 if its prices or tokens are unknown."""
    rate_card = model.get_rate_card()
    if rate_card is None or not len(tasks):
        return 0.0
    call_context = outcome_index.get_call_context(model)
    prediction = CallPrediction(outcome_index, call_context, tasks, correct_branch_bias=False)
    input_usd = prediction.input_tokens.values * rate_card.get_base_rate("input") / 1e6
    output_usd = prediction.output_tokens.values * rate_card.get_base_rate("output") / 1e6
    costs_usd = input_usd + output_usd
    return 0.0 if np.isnan(costs_usd).all() else float(np.nanmean(costs_usd))
