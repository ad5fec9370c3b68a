"""State the cost of the logged calls that `recorded` does not bill."""

from collections.abc import Iterator, Sequence

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Floats, has_any, iter_groups, take
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count, format_usd
from routecli.catalog.billable_usage import BillableUsage
from routecli.catalog.model import PRICE_DATA_TIME_S, ModelInfo
from routecli.catalog.pricing import compute_model_cost_usd
from routecli.workload.tables import OutcomeTable, TaskTable


def iter_failed_output_warnings(
    tasks: TaskTable, outcomes: OutcomeTable, models: Sequence[ModelInfo]
) -> Iterator[Diagnostic]:
    """State the list price of the failed `outcomes` that are free although they have output."""
    if not has_any(outcomes.status):
        return
    is_free = call_status.has_failed(outcomes.status) & (outcomes.status != call_status.TIMEOUT)
    is_free &= outcomes.is_recorded & ~(outcomes.cost_usd > 0) & ~outcomes.is_charged
    calls = outcomes.take(np.flatnonzero(is_free & (outcomes.output_tokens > 0)))
    if not len(calls):
        return
    cost_text, values = describe_excluded_cost(tasks, calls, models)
    yield Diagnostic(
        "failed_output_not_billed",
        f"`recorded` leaves out {cost_text} of the logs: {format_count(len(calls), 'call')} with "
        "output tokens and an error other than a timeout. To bill such a call, log its `cost_usd`.",
        values,
    )


def describe_excluded_cost(
    tasks: TaskTable, calls: OutcomeTable, models: Sequence[ModelInfo]
) -> tuple[str, dict[str, object]]:
    """Return the cost of `calls` as text, and as the `values` of a warning."""
    costs_usd = price_calls(tasks, calls, models)
    unpriced_count = int(np.isnan(costs_usd).sum())
    cost_usd = float(np.nansum(costs_usd)) if unpriced_count < len(calls) else None
    cost_text = "an unknown amount" if cost_usd is None else format_usd(cost_usd)
    if cost_usd is not None and unpriced_count:
        cost_text += f" and {format_count(unpriced_count, 'unpriced call')}"
    return cost_text, {"count": len(calls), "cost_usd": cost_usd, "unpriced_count": unpriced_count}


def price_calls(tasks: TaskTable, calls: OutcomeTable, models: Sequence[ModelInfo]) -> Floats:
    """Price `calls` with `models`, or else at their logged cost. An unknown cost is NaN."""
    usage = BillableUsage.from_table(
        calls,
        slice(None),
        is_total=take(tasks.is_total, calls.task),
        time_s=np.nan_to_num(tasks.time_s[calls.task], nan=PRICE_DATA_TIME_S),
    )
    costs_usd = np.full(len(calls), np.nan)
    for code, rows in iter_groups(calls.model.codes):
        if code >= 0:
            costs_usd[rows] = compute_model_cost_usd(models[code], usage.take(rows))
    return np.where(np.isnan(costs_usd) | calls.is_charged, calls.cost_usd, costs_usd)
