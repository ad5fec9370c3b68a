"""Validate that every model in a run has a price, and apply `--skip-unpriced`."""

from collections.abc import Mapping

import numpy as np

from routecli.base.arrays import Bools, has_any
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.rates import UNBILLED_TIERS
from routecli.workload.tables import Workload


def require_prices(
    workload: Workload,
    catalog: ModelCatalog,
    unknown_model_locations: Mapping[str, str],
    skip_unpriced: bool,
) -> Workload:
    """Return `workload` with only billable tasks, or raise one error for all unpriced models.

    Args:
        workload: The workload whose recorded calls are checked.
        catalog: The source of prices.
        unknown_model_locations: The location of each unpriced model that a policy or an option
            names. These are always an error.
        skip_unpriced: Whether to drop the tasks that cannot be billed instead of raising.
    """
    calls = workload.outcomes
    unpriced_models = [name for name in calls.model.names if not catalog.resolve_model(name).prices]
    is_unbillable = _find_unbillable_calls(workload, unpriced_models)
    unbillable_call_counts = calls.model.take(np.flatnonzero(is_unbillable)).count_values()

    if unbillable_call_counts and not skip_unpriced:
        workload_locations = {
            name: f"the workload ({format_count(call_count, 'call')})"
            for name, call_count in unbillable_call_counts.items()
        }
        raise catalog.build_unknown_models_error(
            {**workload_locations, **unknown_model_locations},
            " (or pass --skip-unpriced to exclude their tasks)",
        )
    if unknown_model_locations:
        raise catalog.build_unknown_models_error(unknown_model_locations)

    logged_cost_models = [name for name in unpriced_models if name not in unbillable_call_counts]
    if logged_cost_models:
        workload = workload.add_warnings(
            Diagnostic(
                "unpriced_models_use_logged_cost",
                f"No price is known for {format_list(logged_cost_models)}. Their recorded calls "
                "are billed at the logged cost_usd, and none of these models can be the baseline.",
                {"models": logged_cost_models},
            )
        )
    if skip_unpriced:
        return _drop_unbillable_tasks(workload, is_unbillable, list(unbillable_call_counts))
    return workload


def _find_unbillable_calls(workload: Workload, unpriced_models: list[str]) -> Bools:
    """Return a mask of the successful recorded calls that have no price and no logged cost."""
    calls = workload.outcomes
    # A call without a model counts as unpriced only in a log that names models elsewhere.
    log_names_models = has_any(workload.tasks.get_label_column("model").codes >= 0)
    is_model_unpriced = [name in unpriced_models for name in calls.model.names]
    is_unpriced = calls.model.map_values(is_model_unpriced, null_value=log_names_models)
    if not has_any(is_unpriced):
        return is_unpriced
    # A tool logs $0 for a model that it cannot price. A charge or a row without tokens is exact.
    is_zero_exact = calls.is_charged | np.isnan(calls.input_tokens)
    has_cost = (calls.cost_usd > 0) | ((calls.cost_usd == 0) & is_zero_exact)
    has_cost |= np.isin(calls.tier, UNBILLED_TIERS)
    return np.asarray(is_unpriced & calls.is_recorded & (calls.status == 0) & ~has_cost)


def _drop_unbillable_tasks(
    workload: Workload, is_unbillable: Bools, model_names: list[str]
) -> Workload:
    """Remove the tasks of the calls in `is_unbillable`, with a warning that lists `model_names`."""
    is_kept = np.ones(len(workload.tasks), bool)
    is_kept[workload.outcomes.task[is_unbillable]] = False
    if is_kept.all():
        return workload
    if not is_kept.any():
        raise InputError(
            f"--skip-unpriced leaves no tasks. Add a price for {format_list(model_names)} "
            "with --models."
        )
    skipped_count = int((~is_kept).sum())
    warning = Diagnostic(
        "unpriced_tasks_skipped",
        f"--skip-unpriced excluded {format_count(skipped_count, 'task')} with an unpriced or "
        f"missing model from all totals. Unpriced models: {format_list(model_names) or 'none'}.",
        {"count": skipped_count, "models": model_names},
    )
    return workload.select_tasks(np.flatnonzero(is_kept)).add_warnings(warning)
