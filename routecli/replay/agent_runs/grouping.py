"""Group the API calls of a workload into runs, each billed as the sum of its calls."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from routecli.base.arrays import (
    Bools,
    Floats,
    Ints,
    has_any,
    is_constant,
    make_constant_column,
    sum_by_group,
    take,
    take_with_default,
)
from routecli.base.call_type import CallType
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_suggestion, format_usd
from routecli.base.identifiers import to_snake_case
from routecli.catalog.pricing import compute_cost_parts_usd, sum_cost_parts
from routecli.catalog.units import COST_CATEGORIES, COUNT_FIELDS, TOTAL_TOKEN_FIELDS, CostCategory
from routecli.forecast.outcome_index import UNNAMED_MODEL, OutcomeIndex
from routecli.ingest.assemble.row_groups import fill_from_group, number_groups, varies_in_group
from routecli.replay.ledger import Ledger, get_billable_usage
from routecli.workload.run_table import RunTable
from routecli.workload.schema import METADATA_PREFIX, ORIGIN_FIELDS
from routecli.workload.tables import CategoricalColumn, OutcomeTable, TaskTable, Workload

_PRICING_BATCH_SIZE = 2**16
# Added to each call's cost, so that the call count decides between models of equal cost.
_TIE_BREAK_USD = 1e-12


def parse_task_field(text: str) -> str:
    """Validate the `--task-by` value `text`, and return the field name in snake_case."""
    field = to_snake_case(text)
    if field in ORIGIN_FIELDS or field.startswith(METADATA_PREFIX):
        return field
    hint = format_suggestion(field, ORIGIN_FIELDS)
    raise InputError(
        f"--task-by {text}: expected one of {', '.join(ORIGIN_FIELDS)} or metadata.KEY.{hint} "
        f"For another column of the log, use {METADATA_PREFIX}{field}."
    )


def group_calls_into_runs(ledger: Ledger, outcome_index: OutcomeIndex, field: str) -> Workload:
    """Return a workload with one task and one outcome for each run.

    Args:
        ledger: The recorded calls of the workload of `outcome_index`.
        outcome_index: The workload, with one task for each API call.
        field: The label whose value identifies the task that a run attempts.

    Raises:
        InputError: If no call has a value for `field`.
    """
    workload = outcome_index.workload
    task_values = _fill_values_from_conversation(workload.tasks, field)
    is_included = (task_values.codes >= 0) & take_with_default(
        workload.outcomes.is_recorded, workload.reference_call_index, False
    )
    if not is_included.any():
        raise InputError(
            f"--task-by {field}: no logged call has this field. Run `routecli inspect` to list "
            "the fields."
        )
    grouper = _RunGrouper(ledger, outcome_index, task_values, is_included, field)
    outcomes = grouper.build_outcomes()
    runs = replace(
        workload,
        tasks=grouper.build_tasks(outcomes),
        outcomes=outcomes,
        dependencies=workload.dependencies[:0],
        unmatched_sample=None,
    )
    runs = runs.add_warnings(*grouper.iter_merged_run_warnings())
    if is_included.all():
        return runs
    return runs.add_warnings(_build_exclusion_warning(ledger, is_included, field))


class _RunGrouper:
    """Aggregates the calls of a recorded ledger by run. Runs are numbered in order of their start.

    A turn is a task of the per-call workload. Excluded turns have the index `run_count`.
    """

    def __init__(
        self,
        ledger: Ledger,
        outcome_index: OutcomeIndex,
        task_values: CategoricalColumn,
        is_included: Bools,
        field: str,
    ) -> None:
        self._ledger = ledger
        self._outcome_index = outcome_index
        self._workload = outcome_index.workload
        self._task_values = task_values
        self._field = field
        self._turn_rows = np.flatnonzero(is_included)
        run_indices = number_groups(
            task_values.codes[self._turn_rows], self._compute_run_scopes()[self._turn_rows]
        )
        self._run_count = int(run_indices.max()) + 1
        self._run_by_turn = np.full(len(is_included), self._run_count, np.int64)
        self._run_by_turn[self._turn_rows] = run_indices
        self._run_by_call = self._run_by_turn[ledger.calls.task]

    def build_tasks(self, outcomes: RunTable) -> TaskTable:
        """Describe each run of `outcomes` by what was known before its first call."""
        first_rows = self._find_last_rows(self._turn_rows[::-1], self._run_by_turn)
        tasks = self._workload.tasks.take(first_rows)
        all_false = make_constant_column(False, self._run_count, bool)
        chat_codes = make_constant_column(0, self._run_count, np.int32)
        labels = {
            **tasks.labels,
            self._field: self._task_values.take(first_rows),
            "model": outcomes.model,
            "reasoning_effort": outcomes.reasoning_effort,
            "call_type": CategoricalColumn(chat_codes, [CallType.CHAT.value]),
        }
        return replace(
            tasks,
            input_tokens=make_constant_column(np.nan, self._run_count),
            leaf=make_constant_column(True, self._run_count, bool),
            has_dependencies=all_false,
            is_total=all_false,
            labels=labels,
        )

    def build_outcomes(self) -> RunTable:
        """Sum each run's calls. Its response is that of its last call."""
        calls = self._ledger.calls
        outcomes = self._workload.outcomes
        last_turns = self._find_last_rows(self._turn_rows, self._run_by_turn)
        last_calls = outcomes.take(self._workload.reference_call_index[last_turns])
        has_failed = last_calls.status != 0
        score = self._find_last_logged_values(outcomes.score, has_failed)
        check_passed = self._find_last_logged_values(outcomes.check_passed, has_failed)
        models, efforts = self._find_run_models()

        columns: dict[str, Any] = {
            field.name: getattr(last_calls, field.name) for field in fields(OutcomeTable)
        }
        for name in ("position", "tier", "region", "status", "is_charged", "is_truncated"):
            columns[name] = make_constant_column(0, self._run_count, columns[name].dtype)
        for name in COUNT_FIELDS:
            columns[name] = make_constant_column(0.0, self._run_count)
        for name in (*TOTAL_TOKEN_FIELDS, "context_tokens", "weight", "sequential_max_sample"):
            columns[name] = make_constant_column(np.nan, self._run_count)
        columns |= {
            "task": np.arange(self._run_count, dtype=np.int32),
            "model": models,
            "reasoning_effort": efforts,
            "population": CategoricalColumn.create_null(self._run_count),
            "requests": self._sum_calls(calls.requests),
            "cost_usd": self._sum_calls(calls.cost_usd),
            "latency_ms": self._sum_calls(calls.latency_ms),
            "score": score,
            "check_passed": check_passed,
        }
        return RunTable(
            **columns,
            total_counts={name: self._sum_calls(getattr(calls, name)) for name in COUNT_FIELDS},
            cost_parts_usd=self._sum_cost_parts_usd(),
            replicate_count=make_constant_column(1.0, self._run_count),
            passed_score=score * check_passed,
        )

    def iter_merged_run_warnings(self) -> Iterator[Diagnostic]:
        """Warn if most runs have scores of several models, and so are probably several runs."""
        outcomes = self._workload.outcomes
        rows = np.flatnonzero(outcomes.is_recorded & ~np.isnan(outcomes.score))
        if len(rows) <= self._run_count:
            return
        runs = self._run_by_turn[outcomes.task[rows]]
        is_mixed = varies_in_group(runs, outcomes.model.codes[rows], runs < self._run_count)
        count = len(np.unique(runs[is_mixed]))
        if count > self._run_count / 2:
            yield Diagnostic(
                "runs_with_several_scored_models",
                f"{format_count(count, 'run')} have scores of several models, because those calls "
                "share a `conversation`. If each model ran on its own, give each run its own "
                "`conversation`, or pass --task-by conversation.",
                {"count": count},
            )

    def _compute_run_scopes(self) -> Ints:
        """Return a code for each turn's conversation, or a negative code for its model."""
        tasks = self._workload.tasks
        keys = [model.key for model in self._outcome_index.logged_models]
        model_ids = np.unique(keys, return_inverse=True)[1][tasks.get_label_column("model").codes]
        if self._field == "conversation":
            return np.asarray(model_ids)
        conversation_codes = tasks.get_label_column("conversation").codes
        return np.where(conversation_codes >= 0, conversation_codes, -1 - model_ids)

    def _find_last_rows(self, rows: Ints, run_by_row: Ints) -> Ints:
        """Return the last of `rows` in each run, or -1."""
        last_rows = np.full(self._run_count + 1, -1)
        last_rows[run_by_row[rows]] = rows  # The last assignment to an index wins.
        return last_rows[:-1]

    def _find_last_logged_values(self, column: Floats, has_failed: Bools) -> Floats:
        """Return each run's last known value of the outcome `column`.

        Where the log has such values, a run that `has_failed` without one gets 0.
        """
        tasks = self._workload.tasks
        outcomes = self._workload.outcomes
        rows = np.flatnonzero(~np.isnan(column))
        turns = outcomes.task[rows]
        # A grade of the logged answer can be a separate outcome of the same model.
        is_same_model = outcomes.model.codes[rows] == tasks.get_label_column("model").codes[turns]
        rows = rows[outcomes.is_recorded[rows] | is_same_model]
        if not len(rows):
            return make_constant_column(np.nan, self._run_count)
        rows = rows[np.lexsort((outcomes.locator[rows], tasks.time_s[outcomes.task[rows]]))]
        last_rows = self._find_last_rows(rows, self._run_by_turn[outcomes.task])
        values = take_with_default(column, last_rows, np.nan)
        return np.where(np.isnan(values) & has_failed, 0.0, values)

    def _find_run_models(self) -> tuple[CategoricalColumn, CategoricalColumn]:
        """Return each run's chat model with the largest cost, and that model's reasoning effort."""
        ledger = self._ledger
        max_costs_usd = np.zeros(self._run_count)
        model_codes = np.full(self._run_count, -1, np.int32)
        outcome_rows = np.full(self._run_count, -1)
        model_rows = list(ledger.group_rows_by_model().values())
        names = [model.name for model in ledger.models]
        for code in np.argsort(names).tolist():
            rows = model_rows[code]
            weights = np.nan_to_num(ledger.calls.cost_usd[rows]) + _TIE_BREAK_USD
            weights[~ledger.tasks.is_chat[ledger.calls.task[rows]]] = _TIE_BREAK_USD**2
            costs_usd = sum_by_group(self._run_by_call[rows], weights, self._run_count + 1)[:-1]
            is_larger = costs_usd > max_costs_usd
            max_costs_usd[is_larger] = costs_usd[is_larger]
            model_codes[is_larger] = -1 if ledger.models[code] is UNNAMED_MODEL else code
            last_calls = self._find_last_rows(np.arange(rows.start, rows.stop), self._run_by_call)
            outcome_rows[is_larger] = ledger.calls.outcome_row[last_calls[is_larger]]
        efforts = self._workload.outcomes.reasoning_effort.take(outcome_rows)
        return CategoricalColumn(model_codes, names), efforts

    def _sum_calls(self, column: Floats) -> Floats:
        """Sum `column`, which has one value for each call of the ledger, by run."""
        if is_constant(column) and not abs(column[0]) > 0:
            return make_constant_column(column[0], self._run_count)
        return sum_by_group(self._run_by_call, column, self._run_count + 1)[:-1]

    def _sum_cost_parts_usd(self) -> dict[CostCategory, Floats]:
        """Split each run's cost by category. A call with no list price is `other`."""
        calls = self._ledger.calls
        call_parts_usd = {category: np.zeros(len(calls)) for category in COST_CATEGORIES}
        model_rows = self._ledger.group_rows_by_model().values()
        for model, model_slice in zip(self._ledger.models, model_rows, strict=True):
            for start in range(model_slice.start, model_slice.stop, _PRICING_BATCH_SIZE):
                rows = slice(start, min(start + _PRICING_BATCH_SIZE, model_slice.stop))
                usage = get_billable_usage(calls, rows, self._outcome_index)
                parts_usd = compute_cost_parts_usd(model, usage)
                list_usd = sum_cost_parts(parts_usd, len(usage))
                has_list_price = list_usd > 0
                ratios = calls.cost_usd[rows] / np.where(has_list_price, list_usd, 1)
                call_parts_usd["other"][rows] = np.where(has_list_price, 0, ratios)
                for category, part_usd in parts_usd.items():
                    call_parts_usd[category][rows] += np.where(has_list_price, part_usd * ratios, 0)
        return {category: self._sum_calls(part) for category, part in call_parts_usd.items()}


def _fill_values_from_conversation(tasks: TaskTable, field: str) -> CategoricalColumn:
    """Return the `field` of `tasks`. A null takes the value of its conversation, if it has one."""
    values = tasks.get_label_column(field)
    has_value = values.codes >= 0
    if has_value.all() or not has_any(has_value):
        return values
    conversations = tasks.conversation_index
    filled_codes = fill_from_group(conversations, values.codes, has_value)
    is_ambiguous = varies_in_group(conversations, values.codes, has_value)
    codes = np.where(is_ambiguous, values.codes, filled_codes).astype(np.int32)
    return CategoricalColumn(codes, values.names)


def _build_exclusion_warning(ledger: Ledger, is_included: Bools, field: str) -> Diagnostic:
    """State the cost of the calls of `ledger` whose tasks are outside the mask `is_included`."""
    count = int(np.count_nonzero(~is_included))
    costs_usd = ledger.calls.cost_usd[~take(is_included, ledger.calls.task)]
    cost_usd = None if np.isnan(costs_usd).all() else float(np.nansum(costs_usd))
    return Diagnostic(
        "calls_outside_runs",
        f"--task-by leaves out {format_count(count, 'row')} with no `{field}` or no logged call. "
        f"Their cost is {'unknown' if cost_usd is None else format_usd(cost_usd)}.",
        {"field": field, "count": count, "cost_usd": cost_usd},
    )
