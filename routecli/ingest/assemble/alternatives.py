"""Rank and report alternatives: successful calls that share an id and show no order."""

from collections.abc import Sequence

import numpy as np

from routecli.base.arrays import Floats, Ints, iter_groups, sum_by_group
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count, format_list
from routecli.catalog.model import ModelInfo
from routecli.ingest.assemble.excluded_calls import describe_excluded_cost, price_calls
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import OutcomeTable, TaskTable


def rank_alternatives(
    tasks: TaskTable, outcomes: OutcomeTable, models: Sequence[ModelInfo], rows: Ints
) -> Floats:
    """Rank the `outcomes` at `rows` by how likely their model is to be the one in production.

    A model that answers every id ranks first. The total cost of `rows` decides between the rest.
    """
    codes = outcomes.model.codes + 1  # Code 0 is a call without a model.
    code_count = len(models) + 1
    costs_usd = np.nan_to_num(price_calls(tasks, outcomes.take(rows), models))
    # Rounding removes the effect of the order of summation.
    totals_usd = sum_by_group(codes[rows], costs_usd, code_count).round(9)
    key_count = len(np.unique(tasks.key))
    is_top_level = outcomes.position == 0
    answers_every_id = np.zeros(code_count, bool)
    for code, indices in iter_groups(codes[is_top_level]):
        keys = tasks.key[outcomes.task[is_top_level][indices]]
        answers_every_id[code] = len(np.unique(keys)) == key_count
    names = np.array(["", *outcomes.model.names])
    ranks = np.argsort(np.lexsort((names, totals_usd, answers_every_id)))
    return np.asarray(ranks[codes[rows]], np.float64)


def build_alternatives_warning(
    tasks: TaskTable, outcomes: OutcomeTable, models: Sequence[ModelInfo]
) -> Diagnostic | None:
    """State the cost of the top-level answers in `outcomes` that are not recorded calls."""
    is_excluded = outcomes.has_purpose(CallPurpose.ANSWER) & (outcomes.position == 0)
    calls = outcomes.take(np.flatnonzero(is_excluded & ~outcomes.is_recorded))
    if not len(calls):
        return None
    cost_text, values = describe_excluded_cost(tasks, calls, models)
    model_names = sorted(calls.model.count_values())
    return Diagnostic(
        "alternatives_not_billed",
        f"`recorded` leaves out {cost_text} of the logs: {format_count(len(calls), 'call')} "
        f"({format_list(model_names)}) with the `id` of another call, and no error or timestamp "
        "that shows a retry. Such calls are read as alternative answers. To bill them, log their "
        "timestamps or give them their own ids.",
        values | {"models": model_names},
    )
