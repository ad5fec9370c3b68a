"""Comparison of the costs that a log states with the costs computed from its token counts."""

from collections.abc import Iterator, Mapping

import numpy as np

from routecli.analysis.task_totals import TaskTotals
from routecli.base.arrays import (
    find_true_rows,
    is_constant,
    sum_column,
    take_with_default,
    to_slice_if_contiguous,
)
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_list, format_usd
from routecli.replay.ledger import Ledger
from routecli.results.report import CostReconciliation

_RELATIVE_TOLERANCE = 0.005  # Logs round their costs.


def reconcile_costs(recorded: Ledger, totals: TaskTotals) -> dict[str, CostReconciliation]:
    """Sum each model's logged costs in `recorded`, and its computed costs in `totals`.

    The comparison uses task totals, because a logged cost includes the provider's auxiliary calls,
    such as context compaction.
    """
    calls = recorded.calls
    if is_constant(calls.logged_cost_usd) and np.isnan(calls.logged_cost_usd[0]):
        return {}
    reconciliations = {}
    rows_by_model = recorded.group_rows_by_model()
    for model, (name, rows) in zip(recorded.models, rows_by_model.items(), strict=True):
        logged_usd = calls.logged_cost_usd[rows]
        is_comparable = calls.is_final[rows] & ~np.isnan(logged_usd + calls.output_tokens[rows])
        # A charge is the recorded cost itself.
        is_comparable &= ~take_with_default(
            recorded.outcomes.is_charged, calls.outcome_row[rows], False
        )
        if model.prices and is_comparable.any():
            selection = find_true_rows(is_comparable)
            task_rows = to_slice_if_contiguous(calls.task[rows][selection])
            priced_usd = totals.cost_usd.values[task_rows]
            reconciliations[name] = CostReconciliation(
                tasks=len(priced_usd),
                logged_usd=sum_column(logged_usd[selection]),
                priced_usd=float(np.nansum(priced_usd)),
            )
    return reconciliations


def exceeds_cost_tolerance(reconciliation: CostReconciliation) -> bool:
    """Return whether the two costs of `reconciliation` differ by more than rounding error."""
    difference_usd = abs(reconciliation.logged_usd - reconciliation.priced_usd)
    return difference_usd > _RELATIVE_TOLERANCE * reconciliation.priced_usd


def iter_reconciliation_warnings(
    reconciliations: Mapping[str, CostReconciliation],
) -> Iterator[Diagnostic]:
    """Yield one warning if any model in `reconciliations` exceeds the tolerance."""
    model_names = [name for name, costs in reconciliations.items() if exceeds_cost_tolerance(costs)]
    if not model_names:
        return
    logged_usd = sum(costs.logged_usd for costs in reconciliations.values())
    priced_usd = sum(costs.priced_usd for costs in reconciliations.values())
    yield Diagnostic(
        "logged_cost_mismatch",
        f"The logged `cost_usd` totals {format_usd(logged_usd)}, but the cost computed from token "
        f"counts is {format_usd(priced_usd)}. They differ for {format_list(model_names)}. If you "
        "do not pay list prices, set your rates or `discount` in a --models file.",
        {"models": model_names, "logged_usd": logged_usd, "priced_usd": priced_usd},
    )
