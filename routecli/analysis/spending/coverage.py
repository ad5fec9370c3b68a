"""The days of each month that a log covers."""

import calendar
from collections.abc import Mapping
from datetime import date

from routecli.results.report import RunSummary
from routecli.results.spending import MonthCoverage

# A log can lack this many days at the edge of a month because of a weekend or a holiday.
MAX_IDLE_EDGE_DAYS = 2
# Months differ in length by up to this ratio.
_MAX_DAY_COUNT_RATIO = 31 / 28


def count_days_in_month(month: str) -> int:
    return calendar.monthrange(year=int(month[:4]), month=int(month[5:7]))[1]


def find_partial_months(runs_by_month: Mapping[str, RunSummary]) -> dict[str, MonthCoverage]:
    """Describe the first and the last month, if the log starts or ends inside them."""
    dates = sorted(day for run in runs_by_month.values() for day in run.days)
    partial_months = {}
    for month in dict.fromkeys(day[:7] for day in (*dates[:1], *dates[-1:])):
        day_count = count_days_in_month(month)
        first_day = date.fromisoformat(max(dates[0], f"{month}-01"))
        last_day = date.fromisoformat(min(dates[-1], f"{month}-{day_count}"))
        if max(first_day.day - 1, day_count - last_day.day) > MAX_IDLE_EDGE_DAYS:
            partial_months[month] = MonthCoverage(
                str(first_day), str(last_day), days=last_day.day - first_day.day + 1
            )
    return partial_months


def are_months_comparable(
    runs_by_month: Mapping[str, RunSummary], previous_month: str, month: str
) -> bool:
    """Return whether both months are whole, or else have tasks on about as many days."""
    if find_partial_months(runs_by_month).keys().isdisjoint((previous_month, month)):
        return True
    day_counts = sorted(len(runs_by_month[name].days) for name in (previous_month, month))
    return day_counts[1] <= _MAX_DAY_COUNT_RATIO * day_counts[0]
