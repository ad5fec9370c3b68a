"""Add token counts, API call counts and cost categories to a ledger of whole runs."""

from dataclasses import replace

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Floats, Ints, make_constant_column
from routecli.base.evidence import EvidenceLevel
from routecli.catalog.billable_usage import BillableUsage
from routecli.catalog.model import ModelInfo
from routecli.catalog.pricing import compute_cost_parts_usd, sum_cost_parts
from routecli.catalog.units import (
    CACHE_READ,
    CACHE_UNITS,
    CACHE_WRITE,
    COST_CATEGORIES,
    COUNT_FIELDS,
    INPUT,
    OUTPUT,
    list_subunits,
)
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.replay.agent_runs.replicates import get_reach_probabilities
from routecli.replay.ledger import Ledger
from routecli.workload.run_table import RunTable
from routecli.workload.schema import CallPurpose


def add_run_usage(ledger: Ledger, outcome_index: OutcomeIndex) -> Ledger:
    """Complete `ledger`, in which each answer call is a run of the workload of `outcome_index`.

    A logged run has its own usage. A forecast run has a cost and a call count, but no tokens. A
    run that is neither logged nor forecast reprices the tokens of the recorded run.
    """
    builder = _RunUsageBuilder(ledger, outcome_index)
    calls = ledger.calls
    is_billed = np.isin(calls.status, (call_status.OK, call_status.TIMEOUT))
    is_run = calls.has_purpose(CallPurpose.ANSWER) & is_billed
    model_rows = ledger.group_rows_by_model().values()
    for model, model_slice in zip(ledger.models, model_rows, strict=True):
        rows = np.flatnonzero(is_run[model_slice]) + model_slice.start
        is_logged = calls.outcome_row[rows] >= 0
        has_cost = ~np.isnan(calls.cost_usd[rows])
        builder.copy_logged_runs(rows[is_logged])
        builder.complete_forecast_runs(rows[~is_logged & has_cost], model)
        builder.reprice_recorded_runs(rows[~is_logged & ~has_cost], model)
    return builder.build_ledger()


class _RunUsageBuilder:
    """Holds writable copies of the ledger columns that describe a run's usage."""

    def __init__(self, ledger: Ledger, outcome_index: OutcomeIndex) -> None:
        assert isinstance(ledger.outcomes, RunTable)
        self._ledger = ledger
        self._runs = ledger.outcomes
        self._outcome_index = outcome_index
        self._recorded_rows = outcome_index.workload.reference_call_index
        calls = ledger.calls
        self._amounts = {name: getattr(calls, name).copy() for name in (*COUNT_FIELDS, "cost_usd")}
        self._amounts["requests"] = np.ones(len(calls))
        self._parts_usd = {category: np.zeros(len(calls)) for category in COST_CATEGORIES}
        self._is_repriced = np.zeros(len(calls), bool)
        self._has_carried_over_tokens = calls.has_carried_over_tokens.copy()

    def copy_logged_runs(self, rows: Ints) -> None:
        """Copy the usage of the ledger `rows` from their outcomes."""
        outcome_rows = self._ledger.calls.outcome_row[rows]
        self._amounts["requests"][rows] = self._runs.requests[outcome_rows]
        for name, counts in self._runs.total_counts.items():
            self._amounts[name][rows] = counts[outcome_rows]
        for category, part_usd in self._runs.cost_parts_usd.items():
            self._parts_usd[category][rows] = part_usd[outcome_rows]

    def complete_forecast_runs(self, rows: Ints, model: ModelInfo) -> None:
        """Give the ledger `rows` the call ratio and the cost split of the sample of `model`."""
        if not len(rows):
            return
        runs = self._runs
        sampled_rows = self._outcome_index.get_call_context(model).model_outcomes.coverage.rows
        paired_rows = self._recorded_rows[runs.task[sampled_rows]]
        call_ratio = runs.requests[sampled_rows].sum() / (runs.requests[paired_rows].sum() or 1)
        recorded_rows = self._recorded_rows[self._ledger.calls.task[rows]]
        self._amounts["requests"][rows] = runs.requests[recorded_rows] * (call_ratio or 1)
        sample_usd = np.nansum(runs.cost_usd[sampled_rows]) or 1
        for category, part_usd in runs.cost_parts_usd.items():
            share = np.nansum(part_usd[sampled_rows]) / sample_usd
            self._parts_usd[category][rows] = self._amounts["cost_usd"][rows] * share

    def reprice_recorded_runs(self, rows: Ints, model: ModelInfo) -> None:
        """Bill the ledger `rows` for the tokens of their recorded runs, at the rates of `model`."""
        if not len(rows):
            return
        tasks = self._ledger.calls.task[rows]
        recorded_rows = self._recorded_rows[tasks]
        counts = {name: column[recorded_rows] for name, column in self._runs.total_counts.items()}
        counts = _convert_counts(counts, model)
        counts["requests"] = self._runs.requests[recorded_rows]
        usage = BillableUsage.create(
            self._outcome_index.get_price_time_s(tasks),
            is_total=make_constant_column(True, len(rows), bool),
            **counts,
        )
        parts_usd = compute_cost_parts_usd(model, usage)
        for name, column in {**counts, "cost_usd": sum_cost_parts(parts_usd, len(rows))}.items():
            self._amounts[name][rows] = column
        for category, part_usd in parts_usd.items():
            self._parts_usd[category][rows] = part_usd
        self._is_repriced[rows] = ~np.isnan(self._amounts["cost_usd"][rows])
        has_token_ratio = model.assume.input_token_ratio or model.assume.output_token_ratio
        self._has_carried_over_tokens[rows] = self._is_repriced[rows] & (not has_token_ratio)

    def build_ledger(self) -> Ledger:
        """Return the ledger with the completed columns, weighted by each call's probability."""
        calls = self._ledger.calls
        outcome_rows = calls.outcome_row
        if (probabilities := get_reach_probabilities(self._ledger)) is not None:
            for column in (*self._amounts.values(), *self._parts_usd.values()):
                column *= probabilities
            # A mixture of runs is not the recorded answer, even if its last step is.
            outcome_rows = np.where(calls.is_final & (probabilities < 1), -1, outcome_rows)
        totals_usd = {name: float(np.nansum(part)) for name, part in self._parts_usd.items()}
        unsplit_usd = float(np.nansum(self._amounts["cost_usd"])) - sum(totals_usd.values())
        totals_usd["other"] += max(round(unsplit_usd, 9), 0)  # Such as a classifier's calls.
        calls = replace(
            calls,
            outcome_row=outcome_rows,
            logged_cost_usd=make_constant_column(np.nan, len(calls)),
            cost_evidence=np.where(
                self._is_repriced, np.int8(EvidenceLevel.ASSUMED), calls.cost_evidence
            ),
            has_carried_over_tokens=self._has_carried_over_tokens,
            total_usd_by_category=totals_usd,
        )
        return replace(self._ledger, calls=replace(calls, **self._amounts))


def _convert_counts(counts: dict[str, Floats], model: ModelInfo) -> dict[str, Floats]:
    """Apply the assumed token ratios of `model` to `counts`, and drop the caching that it lacks."""
    converted = dict(counts)
    assumptions = model.assume
    ratios = {INPUT: assumptions.input_token_ratio, OUTPUT: assumptions.output_token_ratio}
    for total_unit, ratio in ratios.items():
        for unit in {total_unit, *list_subunits(total_unit)} if ratio else ():
            converted[unit.field] = counts[unit.field] * (ratio or 1)
    offered_units = set(model.list_cache_lifetimes().values())
    if offered_units:
        offered_units |= {CACHE_READ, CACHE_WRITE}
    for unit in set(CACHE_UNITS) - offered_units:
        converted[unit.field] = np.zeros(len(counts[unit.field]))
    return converted
