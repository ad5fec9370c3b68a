"""Concatenate ledger segments into a call table, apply the prompt cache and price each call."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace

import numpy as np

from routecli.base.arrays import (
    Array,
    Floats,
    Ints,
    concatenate,
    has_any,
    is_constant,
    make_constant_column,
    take_with_default,
)
from routecli.base.evidence import EvidenceLevel
from routecli.catalog.billable_usage import BillableUsage
from routecli.catalog.model import ModelInfo
from routecli.catalog.pricing import compute_cost_parts_usd, compute_model_cost_usd, sum_cost_parts
from routecli.catalog.units import COST_CATEGORIES, CostCategory
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.policy.offered_options import get_variant_key
from routecli.replay.ledger import CallTable, SamplingInfluence, get_billable_usage
from routecli.replay.ledger_builder import LedgerSegment
from routecli.replay.prompt_cache.recorded_usage import RecordedCacheUsage
from routecli.replay.prompt_cache.simulation import apply_cache_simulation
from routecli.workload.tables import OutcomeTable

_PRICING_BATCH_SIZE = 2**16  # Small enough for the intermediate columns to fit in the CPU cache.


def build_call_table(
    segments: list[LedgerSegment],
    outcome_index: OutcomeIndex,
    recorded_usage: RecordedCacheUsage | None,
    adjust_calls: Callable[[CallTable], CallTable] | None = None,
) -> tuple[CallTable, list[ModelInfo], list[SamplingInfluence]]:
    """Build the priced call table, with the calls of each model in consecutive rows.

    Args:
        segments: The unpriced calls. Each call's `reason` is the index of its segment. The list
            is emptied, so that each column's memory is released once it is concatenated.
        outcome_index: The workload, and the time at which each task is priced.
        recorded_usage: The input of the prompt cache simulation, or None to skip it.
        adjust_calls: Changes the calls after that simulation, before they are priced.

    Returns:
        The calls, the models that their `model` column indexes, and the forecasts' influence.
    """
    if not segments:
        empty_column: Array = np.empty(0, np.int8)
        columns = {field.name: empty_column for field in fields(CallTable)}
        del columns["total_usd_by_category"]
        return CallTable(**columns, total_usd_by_category={}), [], []

    indices_by_model: dict[tuple[str, str], list[int]] = {}
    for index, segment in enumerate(segments):
        key = (segment.model.provider, get_variant_key(segment.model))
        indices_by_model.setdefault(key, []).append(index)

    models = []
    model_slices = []
    influences = []
    segment_columns = []
    row_count = 0
    for model_code, indices in enumerate(indices_by_model.values()):
        model_start = row_count
        for index in indices:
            segment = segments[index]
            rows = slice(row_count, row_count + len(segment))
            segment.columns["model"] = make_constant_column(model_code, len(segment), np.int16)
            segment.columns["route_path_index"] = make_constant_column(
                index, len(segment), np.int32
            )
            segment_columns.append(segment.columns)
            influences += [
                SamplingInfluence(
                    rows, metric, forecast.sample_tasks, forecast.influence, forecast.prior_variance
                )
                for metric, forecast in segment.forecasts.items()
            ]
            row_count = rows.stop
        models.append(segments[indices[0]].model)
        model_slices.append(slice(model_start, row_count))
    segments.clear()

    calls = _concatenate_columns(segment_columns, row_count)
    if recorded_usage:
        calls = apply_cache_simulation(calls, models, model_slices, outcome_index, recorded_usage)
    if adjust_calls:
        calls = adjust_calls(calls)
    for model, model_slice in zip(models, model_slices, strict=True):
        _price_calls(calls, model_slice, model, outcome_index)
    return replace(calls, cost_evidence=_compute_cost_evidence(calls)), models, influences


def _concatenate_columns(segment_columns: list[dict[str, Array]], row_count: int) -> CallTable:
    """Move `segment_columns` into a table of `row_count` calls, with `cost_usd` uninitialized."""
    columns = {
        name: concatenate([part.pop(name) for part in segment_columns])
        for name in list(segment_columns[0])
    }
    return CallTable(
        **columns,
        cost_usd=np.empty(row_count),
        lost_cache_usd=make_constant_column(0.0, row_count),
        total_usd_by_category=dict.fromkeys(COST_CATEGORIES, 0.0),
    )


def _price_calls(
    calls: CallTable, model_slice: slice, model: ModelInfo, outcome_index: OutcomeIndex
) -> None:
    """Set `calls.cost_usd` within `model_slice` at the rates of `model`, and add to the totals."""
    for start in range(model_slice.start, model_slice.stop, _PRICING_BATCH_SIZE):
        rows = slice(start, min(start + _PRICING_BATCH_SIZE, model_slice.stop))
        usage = get_billable_usage(calls, rows, outcome_index)
        parts_usd = compute_cost_parts_usd(model, usage)
        list_usd = sum_cost_parts(parts_usd, len(usage))
        calls.cost_usd[rows] = _fill_with_logged_cost(list_usd, calls.logged_cost_usd[rows])
        if has_any(outcome_index.workload.outcomes.is_charged):
            _apply_charges(calls, rows, model, usage, list_usd, outcome_index.workload.outcomes)
        for category, total_usd in _sum_by_category(calls.cost_usd[rows], parts_usd, list_usd):
            calls.total_usd_by_category[category] += total_usd


def _sum_by_category(
    cost_usd: Floats, parts_usd: dict[CostCategory, Floats], list_usd: Floats
) -> Iterator[tuple[CostCategory, float]]:
    """Yield the known `cost_usd` of each category, given the `parts_usd` of each `list_usd`.

    A logged cost is split as its list price is. Without a list price, it is `other`.
    """
    if not np.array_equal(cost_usd, list_usd):
        has_list_price = list_usd > 0
        yield "other", float(np.nansum(cost_usd[~has_list_price]))
        ratios = cost_usd[has_list_price] / list_usd[has_list_price]
        parts_usd = {name: part[has_list_price] * ratios for name, part in parts_usd.items()}
    for category, part_usd in parts_usd.items():
        yield category, float(part_usd.sum())


def _apply_charges(
    calls: CallTable,
    rows: slice,
    model: ModelInfo,
    usage: BillableUsage,
    list_usd: Floats,
    outcomes: OutcomeTable,
) -> None:
    """Set `calls.cost_usd` to the biller's charge, in the `rows` that repeat a charged call.

    `usage` and `list_usd` describe `rows`. Where a policy changes a call's usage, as by losing its
    cache hit, the charge changes in the same proportion as the list price.
    """
    is_charged = take_with_default(outcomes.is_charged, calls.outcome_row[rows], False)
    indices = np.flatnonzero(is_charged & ~calls.has_carried_over_tokens[rows])
    outcome_rows = calls.outcome_row[rows][indices]
    logged_usage = BillableUsage.from_table(
        outcomes, outcome_rows, usage.is_total[indices], usage.time_s[indices]
    )
    logged_list_usd = compute_model_cost_usd(model, logged_usage)
    is_comparable = logged_list_usd > 0
    ratios = list_usd[indices] / np.where(is_comparable, logged_list_usd, 1)
    charges_usd = np.where(
        is_comparable,
        outcomes.cost_usd[outcome_rows] * ratios,
        calls.logged_cost_usd[rows][indices],
    )
    is_known = ~np.isnan(charges_usd)
    calls.cost_usd[rows][indices[is_known]] = charges_usd[is_known]


def _fill_with_logged_cost(cost_usd: Floats, logged_cost_usd: Floats) -> Floats:
    """Use `logged_cost_usd` where `cost_usd` is NaN for lack of token counts or a price."""
    if is_constant(logged_cost_usd):
        return cost_usd
    return np.where(np.isnan(cost_usd), logged_cost_usd, cost_usd)


def _compute_cost_evidence(calls: CallTable) -> Ints:
    """Return the `cost_evidence` of `calls`, with UNKNOWN exactly where the cost is NaN."""
    is_cost_unknown = np.isnan(calls.cost_usd)
    has_unknown_tokens = calls.cost_evidence == EvidenceLevel.UNKNOWN
    if not is_cost_unknown.any() and not has_any(has_unknown_tokens):
        return calls.cost_evidence
    # A call with a cost but no token counts has its logged cost, which is measured.
    evidence = np.where(has_unknown_tokens, np.int8(EvidenceLevel.MEASURED), calls.cost_evidence)
    return np.where(is_cost_unknown, EvidenceLevel.UNKNOWN, evidence).astype(np.int8)
