"""The ledger: a table with one row per model call, from which every result is aggregated."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
lazy import pandas as pd

from routecli.base.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    RowSelection,
    build_mask,
    equals_scalar,
    find_true_rows,
    has_any,
    intersect_masks,
    take,
    take_with_default,
    unite_masks,
)
from routecli.base.call_status import OK, format_status, has_failed
from routecli.base.diagnostics import Diagnostic
from routecli.base.evidence import EvidenceLevel
from routecli.catalog.billable_usage import BillableUsage
from routecli.catalog.model import ModelInfo
from routecli.catalog.units import TOKEN_FIELDS, CostCategory, CountColumns
from routecli.forecast.call_prediction import ForecastMetric
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.policy.backend import RoutePath, format_route_path
from routecli.results.report import RateLimitUsage
from routecli.workload.schema import PURPOSES, CallPurpose
from routecli.workload.tables import CategoricalColumn, OutcomeTable, TaskTable

type LedgerColumn = Array | list[str] | CategoricalColumn

_NUMERIC_FRAME_COLUMNS = (*TOKEN_FIELDS, "cost_usd", "lost_cache_usd", "latency_ms", "score")
_EVIDENCE_COLUMNS = ("cost_evidence", "quality_evidence", "latency_evidence")


@dataclass(frozen=True)
class CallTable(CountColumns):
    """The ledger's columns. An unknown number is NaN, and a rejected call has zero tokens."""

    task: Ints
    sequence_number: Ints  # Orders the calls of one task.
    model: Ints  # An index into `Ledger.models`.
    purpose: Ints  # An index into `PURPOSES`.
    route_path_index: Ints  # An index into `Ledger.route_paths`.
    status: Ints
    is_final: Bools  # Whether this call's response is the task's answer.
    is_earlier_attempt: Bools  # Whether this is a logged call that preceded the recorded answer.
    is_truncated: Bools  # Whether the stored response ended at its output token limit.
    outcome_row: Ints  # A row of the workload's outcomes, or -1.
    requests: Floats
    context_tokens: Floats
    tier: Ints
    region: Ints
    logged_cost_usd: Floats
    cost_usd: Floats
    lost_cache_usd: Floats  # The part of `cost_usd` that the recorded cache reads would have saved.
    latency_ms: Floats
    score: Floats
    cost_evidence: Ints
    quality_evidence: Ints
    latency_evidence: Ints
    has_carried_over_tokens: (
        Bools  # The counts are another model's, with no token ratio from the user.
    )
    # Not a column: the sum of the known `cost_usd` in each category.
    total_usd_by_category: dict[CostCategory, float]

    def __len__(self) -> int:
        return len(self.task)

    def has_purpose(self, *purposes: CallPurpose) -> Bools:
        """Return whether each call has one of `purposes`."""
        masks = (equals_scalar(self.purpose, PURPOSES.index(purpose)) for purpose in purposes)
        return reduce(unite_masks, masks)

    def copy_columns(self, names: Iterable[str]) -> CallTable:
        """Return this table with writable copies of the columns `names`."""
        return replace(self, **{name: getattr(self, name).copy() for name in names})

    def select_billed(self, rows: slice) -> slice | Bools:
        """Return an index into `rows` that omits free failures and calls of unknown cost."""
        cost_usd = self.cost_usd[rows]
        is_billed: Bools = cost_usd > 0
        if not is_billed.all():
            is_billed |= (cost_usd == 0) & (self.status[rows] == OK)
        return slice(None) if is_billed.all() else is_billed  # A slice avoids copies.


class SamplingInfluence(msgspec.Struct, frozen=True):
    """The `influence` of each of the sampled `tasks` on the total `metric` of `call_rows`."""

    call_rows: slice
    metric: ForecastMetric
    tasks: Ints
    influence: Floats
    prior_variance: float  # The variance of the total that `influence` omits.


class ImputedBranches(msgspec.Struct, frozen=True):
    """The branch that each of `tasks` took at one decision, either as sampled or as imputed."""

    tasks: Ints
    branch_index: Ints
    is_sampled: Bools
    is_imputed: Bools
    sample_tasks: Ints  # All tasks that the estimator was fitted to.


class BreakerEvent(NamedTuple):
    """A state transition of a circuit breaker."""

    time_s: float
    breaker_name: str
    transition: Literal["opened", "reopened", "closed"]


@dataclass(frozen=True)
class Ledger:
    """The result of replaying one policy: its calls, grouped by model, and per-task columns."""

    name: str
    tasks: TaskTable
    outcomes: OutcomeTable
    calls: CallTable
    models: list[ModelInfo]
    route_paths: list[RoutePath]
    task_status: Ints
    task_wait_ms: Floats  # Backoff delays plus the gateway's overhead.
    task_evidence: Ints  # The evidence level of each task's routing decisions.
    sampling_influences: list[SamplingInfluence]
    imputed_branches: list[ImputedBranches]
    breaker_events: list[BreakerEvent]
    # For `explain`: each message, with the `sequence_number` of the call that it precedes.
    trace_messages: list[tuple[int, str]]
    # The mean cost of a call to the policy's most expensive model, if any branch is imputed.
    max_call_cost_usd: float = 0.0
    warnings: tuple[Diagnostic, ...] = ()
    # By provider and model key, for the models that have `limits`.
    rate_limit_usage: dict[tuple[str, str], RateLimitUsage] = field(default_factory=dict)

    @cached_property
    def is_unchanged(self) -> Bools:
        """Whether each task ends with its recorded call, and so with its score or failure."""
        calls = self.calls
        is_recorded_outcome = self.outcomes.is_recorded
        if has_any(self.outcomes.purpose):
            is_recorded_outcome = is_recorded_outcome & self.outcomes.has_purpose(
                CallPurpose.ANSWER
            )
        is_recorded_answer = take_with_default(is_recorded_outcome, calls.outcome_row, False)
        is_unchanged = self.find_tasks_with_calls(
            intersect_masks(is_recorded_answer, calls.is_final)
        )
        if has_any(self.task_status):
            rows = self._find_last_failed_answers()
            rows = rows[is_recorded_answer[rows]]
            has_logged_status = calls.status[rows] == self.outcomes.status[calls.outcome_row[rows]]
            is_unchanged[calls.task[rows[has_logged_status]]] = True
        return is_unchanged

    def find_tasks_with_calls(self, is_selected: Bools) -> Bools:
        """Return whether each task has one of the calls that `is_selected` selects."""
        if not has_any(is_selected):
            return np.zeros(len(self.tasks), bool)
        task_rows = self.calls.task[find_true_rows(is_selected)]
        return build_mask(task_rows, len(self.tasks))

    def _find_last_failed_answers(self) -> Ints:
        """Return the row in `calls` of the last answer call of each failed task."""
        calls = self.calls
        is_failed_task = has_failed(self.task_status)[calls.task]
        rows = np.flatnonzero(is_failed_task & calls.has_purpose(CallPurpose.ANSWER))
        rows = rows[np.argsort(-calls.sequence_number[rows], kind="stable")]
        _, first_indices = np.unique(calls.task[rows], return_index=True)
        return rows[first_indices]

    def group_rows_by_model(self) -> dict[str, slice]:
        """Map each model's name to its rows of `calls`. Repeated names are qualified."""
        model_codes = self.calls.model
        name_counts = Counter(model.name for model in self.models)
        rows_by_name = {}
        for code, model in enumerate(self.models):
            name = model.name
            if name_counts[name] > 1:
                name = model.options.qualify_name(name)
            if name in rows_by_name:
                name = f"{name} ({model.provider})"
            start = bisect_left(model_codes, code)
            rows_by_name[name] = slice(start, bisect_right(model_codes, code))
        return rows_by_name

    def to_frame(self) -> pd.DataFrame:
        """Return the calls in time order, with codes decoded to names."""
        columns = self.to_columns()
        frame = pd.DataFrame({name: _to_frame_column(column) for name, column in columns.items()})
        frame["timestamp"] = frame["timestamp"].dt.tz_localize("UTC")
        return frame

    def to_columns(self) -> dict[str, LedgerColumn]:
        """Return the columns of `to_frame`. `timestamp` is in UTC, and names may be duplicated."""
        calls = self.calls
        rows = np.lexsort((calls.sequence_number, calls.task))
        task_rows = calls.task[rows]
        time_us = np.round(self.tasks.time_s[task_rows] * 1e6)
        conversation = self.tasks.get_label_column("conversation")
        distinct_statuses, status_codes = np.unique(calls.status[rows], return_inverse=True)
        status_names = [format_status(status) for status in distinct_statuses.tolist()]
        route_path_names = [format_route_path(route_path) for route_path in self.route_paths]
        model_codes = calls.model[rows]
        columns: dict[str, LedgerColumn] = {
            "policy": CategoricalColumn(np.zeros(len(rows), np.int8), [self.name]),
            "task": self.tasks.get_ids(task_rows),
            "timestamp": time_us.astype("datetime64[us]"),
            "conversation": conversation.take(task_rows),
            "step": np.arange(len(rows)) - np.searchsorted(task_rows, task_rows) + 1,
            "purpose": CategoricalColumn(
                calls.purpose[rows], [purpose.value for purpose in PURPOSES]
            ),
            "model": CategoricalColumn(model_codes, [model.name for model in self.models]),
            "provider": CategoricalColumn(model_codes, [model.provider for model in self.models]),
            "reason": CategoricalColumn(calls.route_path_index[rows], route_path_names),
            "status": CategoricalColumn(status_codes, status_names),
            "is_final": calls.is_final[rows],
            **{name: getattr(calls, name)[rows] for name in _NUMERIC_FRAME_COLUMNS},
        }
        evidence_labels = [level.label for level in EvidenceLevel]
        for name in _EVIDENCE_COLUMNS:
            evidence = np.maximum(getattr(calls, name)[rows], self.task_evidence[task_rows])
            columns[name] = CategoricalColumn(evidence, evidence_labels)
        return columns


def get_billable_usage(
    calls: CallTable, rows: RowSelection, outcome_index: OutcomeIndex
) -> BillableUsage:
    """Return the billed quantities of `rows` of `calls`, with the time that prices each."""
    task_rows = calls.task[rows]
    return BillableUsage.from_table(
        calls,
        rows,
        is_total=take(outcome_index.workload.tasks.is_total, task_rows),
        time_s=outcome_index.get_price_time_s(task_rows),
    )


def _to_frame_column(column: LedgerColumn) -> Any:
    """Convert a `CategoricalColumn`, whose names may have duplicates, to a `pd.Categorical`."""
    if not isinstance(column, CategoricalColumn):
        return column
    category_codes, categories = pd.factorize(pd.Index(list(column.names), dtype=str))
    return pd.Categorical.from_codes(np.append(category_codes, -1)[column.codes], categories)
