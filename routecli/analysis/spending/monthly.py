"""Recorded spend by calendar month. A month is a string of the form `YYYY-MM`."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta, tzinfo
from functools import cached_property

import msgspec
import numpy as np

from routecli.analysis.breakdowns import (
    CALENDAR_FIELDS,
    build_calendar_labels,
    build_group_labels,
    split_breakdown_fields,
)
from routecli.analysis.run_summary import ComparisonContext, summarize_run
from routecli.analysis.spending.coverage import (
    MAX_IDLE_EDGE_DAYS,
    are_months_comparable,
    count_days_in_month,
)
from routecli.analysis.spending.group_changes import compute_group_changes, find_driver
from routecli.analysis.task_totals import compute_task_totals
from routecli.base.arrays import Ints
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list, truncate_repr
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.replay.engine import ReplayEngine
from routecli.results.report import RunSummary
from routecli.results.spending import SpendChange, SpendProjection
from routecli.workload.tables import CategoricalColumn, Workload
from routecli.workload.task_filter import filter_tasks
lazy from routecli.analysis.spending.change_attribution import (
    MonthlyUsage,
    compute_monthly_usage,
    compute_spend_change,
)

_MAX_LISTED_MONTHS = 36
_MAX_ATTRIBUTED_GROUPS = 10  # The causes of a change take two replays per group.
_MONTH_PATTERN = re.compile(r"\s*(?P<year>[1-9][0-9]{3})[-/](?P<month>0?[1-9]|1[0-2])\s*")


def parse_month(text: str, timezone: tzinfo) -> str:
    """Parse the `--month` value `text`. `last` is the previous calendar month in `timezone`."""
    if text.strip().lower() == "last":
        return get_previous_month(f"{datetime.now(timezone):%Y-%m}")
    match = _MONTH_PATTERN.fullmatch(text)
    if not match:
        raise InputError(
            f"--month {truncate_repr(text)} is not a month. Use YYYY-MM, such as 2026-12, or last."
        )
    return f"{match['year']}-{match['month']:0>2}"


def get_previous_month(month: str) -> str:
    first_day = date.fromisoformat(f"{month}-01")
    return (first_day - timedelta(days=1)).isoformat()[:7]


class MonthlyPartition(msgspec.Struct, frozen=True, dict=True):
    """The workload of `outcome_index`, partitioned by calendar month in `timezone`."""

    outcome_index: OutcomeIndex
    timezone: tzinfo
    breakdown_fields: Sequence[str] = ()

    def select_workload(self, month: str) -> Workload:
        """Return the tasks of `month`. Raise `InputError` if there are none."""
        if not self._rows_by_month:
            raise InputError(f"--month {month}: no task has a timestamp.")
        if month not in self._rows_by_month:
            months_text = format_list(reversed(self._rows_by_month), _MAX_LISTED_MONTHS)
            raise InputError(
                f"--month {month}: no task is in this month ({self.timezone}). The workload has "
                f"{months_text}."
            )
        workload = self.outcome_index.workload
        rows = self._rows_by_month[month]
        return filter_tasks(workload, np.arange(rows.start, rows.stop))

    @property
    def warnings(self) -> list[Diagnostic]:
        """One warning if some tasks, but not all, have no timestamp."""
        dated_count = sum(len(rows) for rows in self._rows_by_month.values())
        undated_count = len(self.outcome_index.workload.tasks) - dated_count
        if not undated_count or not dated_count:
            return []
        message = (
            f"Monthly and daily totals exclude {format_count(undated_count, 'task')} with no "
            "timestamp."
        )
        return [Diagnostic("undated_tasks_not_in_months", message, {"task_count": undated_count})]

    def summarize_months(
        self, selected_month: str | None
    ) -> tuple[dict[str, RunSummary], SpendChange | None]:
        """Summarize the recorded calls of every month, and attribute one month's change.

        The change is that of `selected_month`, which defaults to the latest month. It is None
        unless that month and the previous one both have a known cost.
        """
        if not self._rows_by_month:
            return {}, None
        current_month = selected_month or max(self._rows_by_month)
        previous_month = get_previous_month(current_month)
        has_previous_month = previous_month in self._rows_by_month
        runs_by_month: dict[str, RunSummary] = {}
        compared_usages: list[MonthlyUsage] = []
        for month in self._rows_by_month:
            rows = self._rows_by_month[month]
            outcome_index = self._build_outcome_index(np.arange(rows.start, rows.stop))
            ledger = ReplayEngine(outcome_index).run_recorded()
            if ledger is None:
                continue
            day_labels = build_calendar_labels(ledger.tasks.time_s, self.timezone)
            labels_by_field = {
                field: labels.take(slice(rows.start, rows.stop))
                for field, labels in self._labels_by_field.items()
            }
            context = ComparisonContext(labels_by_field=labels_by_field, day_labels=day_labels)
            run = summarize_run(ledger, compute_task_totals(ledger), context)
            runs_by_month[month] = run
            is_compared = has_previous_month and month in (previous_month, current_month)
            if is_compared and run.cost_usd is not None:
                price_time_s = self._get_price_time_s(month)
                usage = compute_monthly_usage(month, ledger, run.cost_usd, price_time_s)
                compared_usages.append(usage)
        if len(compared_usages) < 2:
            return runs_by_month, None
        change = compute_spend_change(*compared_usages)
        change.is_comparable = are_months_comparable(runs_by_month, previous_month, current_month)
        for field in self._labels_by_field:
            self._add_group_changes(change, field, runs_by_month)
        return runs_by_month, change

    def _add_group_changes(
        self, change: SpendChange, field: str, runs_by_month: Mapping[str, RunSummary]
    ) -> None:
        """Add the change of each group of `field` to `change`, with the causes of the largest."""
        previous_groups = runs_by_month[change.previous_month].by[field]
        groups = compute_group_changes(previous_groups, runs_by_month[change.month].by[field])
        change.by[field] = groups
        attributed_names = list(groups)[:_MAX_ATTRIBUTED_GROUPS]
        if driver := find_driver(groups, change.total_usd):
            change.drivers[field] = driver
            attributed_names.append(driver)
        for name in dict.fromkeys(attributed_names):
            group = groups[name]
            previous = self._compute_group_usage(
                change.previous_month, field, name, group.previous_cost_usd
            )
            current = self._compute_group_usage(change.month, field, name, group.cost_usd)
            if previous and current:
                group.causes = compute_spend_change(previous, current)

    def _compute_group_usage(
        self, month: str, field: str, name: str, cost_usd: float | None
    ) -> MonthlyUsage | None:
        """Aggregate the calls in `month` whose `field` is `name`. They cost `cost_usd`."""
        if cost_usd is None:
            return None
        labels = self._labels_by_field[field]
        month_rows = self._rows_by_month[month]
        is_member = labels.codes[month_rows.start : month_rows.stop] == labels.names.index(name)
        rows = np.flatnonzero(is_member) + month_rows.start
        price_time_s = self._get_price_time_s(month)
        ledger = ReplayEngine(self._build_outcome_index(rows)).run_recorded() if len(rows) else None
        if ledger is None:
            return MonthlyUsage(month, cost_usd, price_time_s, usage_by_model={})
        return compute_monthly_usage(month, ledger, cost_usd, price_time_s)

    def _get_price_time_s(self, month: str) -> float:
        """Return the time that prices the first task of `month`."""
        first_row = np.array([self._rows_by_month[month].start])
        return float(self.outcome_index.get_price_time_s(first_row)[0])

    @cached_property
    def _labels_by_field(self) -> dict[str, CategoricalColumn]:
        """The groups of each breakdown, without calendar fields, whose values do not recur."""
        labels_by_field = {}
        for breakdown_field in self.breakdown_fields:
            names = split_breakdown_fields([breakdown_field])
            if field := ",".join(name for name in names if name not in CALENDAR_FIELDS):
                tasks = self.outcome_index.workload.tasks
                labels_by_field[field] = build_group_labels(field, tasks, self.timezone)
        return labels_by_field

    def _build_outcome_index(self, rows: Ints) -> OutcomeIndex:
        source = self.outcome_index
        workload = filter_tasks(source.workload, rows)
        return OutcomeIndex(workload, source.catalog, source.seed, source.prices_at_s)

    @cached_property
    def _rows_by_month(self) -> dict[str, range]:
        """The task rows of each month. They are contiguous, because tasks are in time order."""
        time_s = self.outcome_index.workload.tasks.time_s
        month_labels = build_calendar_labels(time_s, self.timezone, "month")
        rows_by_month = {}
        start = 0
        for month, task_count in month_labels.count_values().items():
            rows_by_month[month] = range(start, start + task_count)
            start += task_count
        return rows_by_month


def project_monthly_spend(
    runs_by_month: Mapping[str, RunSummary], selected_month: str | None
) -> SpendProjection | None:
    """Extrapolate the latest month in `runs_by_month` from its mean daily spend.

    The projection starts at the last date in the log, not at today's date, so that the report is
    reproducible. Return None if `selected_month` is an earlier month, or if the latest month is
    complete, covers only one day, or began before the log did.
    """
    if not runs_by_month:
        return None
    month = max(runs_by_month)
    if selected_month and selected_month != month:
        return None
    run = runs_by_month[month]
    last_date = max(run.days)
    last_day = date.fromisoformat(last_date).day
    if get_previous_month(month) in runs_by_month:
        first_day = 1  # Logging had already started, so days with no tasks had no spend.
    else:
        first_day = date.fromisoformat(min(run.days)).day
    remaining_day_count = count_days_in_month(month) - last_day
    if first_day - 1 > MAX_IDLE_EDGE_DAYS:
        return None
    if run.cost_usd is None or last_day == first_day or not remaining_day_count:
        return None

    # The last day may be incomplete: exclude it from the mean, and project at least the mean.
    last_day_usd = sum(run.days[last_date].values())
    daily_usd = (run.cost_usd - last_day_usd) / (last_day - first_day)
    if not daily_usd:
        return None
    remaining_usd = max(daily_usd - last_day_usd, 0) + daily_usd * remaining_day_count
    return SpendProjection(
        month=month, through=last_date, daily_usd=daily_usd, cost_usd=run.cost_usd + remaining_usd
    )
