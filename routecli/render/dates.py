"""Date formatting and the period that a report covers. Names are English in every locale."""

from datetime import date, datetime

from routecli.analysis.spending.coverage import count_days_in_month
from routecli.base.timestamps import parse_timezone
from routecli.results.report import Report, WorkloadSummary

_MONTH_NAMES = (
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
)


def format_month(month: str, *, with_year: bool = True) -> str:
    """Format `month`, a string that starts with `YYYY-MM`, as `December 2026`."""
    month_name = _MONTH_NAMES[int(month[5:7]) - 1]
    return f"{month_name} {month[:4]}" if with_year else month_name


def format_day(day: date | str, *, with_year: bool = False) -> str:
    """Format `day`, a date or a `YYYY-MM-DD` string, as `3 December`."""
    iso_date = str(day)
    return f"{int(iso_date[8:10])} {format_month(iso_date, with_year=with_year)}"


def get_local_date(timestamp: str, workload: WorkloadSummary) -> date:
    """Return the date of the ISO 8601 `timestamp` in the time zone of `workload`."""
    timezone = parse_timezone(workload.timezone)
    return datetime.fromisoformat(timestamp).astimezone(timezone).date()


def get_date_range(workload: WorkloadSummary) -> tuple[date, date] | None:
    """Return the first and last local dates of `workload`, or None if it has no timestamps."""
    if not workload.start or not workload.end:
        return None
    return get_local_date(workload.start, workload), get_local_date(workload.end, workload)


def get_report_month(report: Report) -> str | None:
    """Return the `--month` of `report`, or else the month that its workload spans exactly."""
    if report.spending and report.spending.month:
        return report.spending.month
    date_range = get_date_range(report.workload)
    if not date_range:
        return None
    first_day, last_day = date_range
    month = first_day.isoformat()[:7]
    month_end = first_day.replace(day=count_days_in_month(month))
    return month if first_day.day == 1 and last_day == month_end else None


def format_report_period(report: Report) -> str | None:
    """Format the month, day or date range of `report`. Return None if it has no timestamps."""
    if month := get_report_month(report):
        return format_month(month)
    date_range = get_date_range(report.workload)
    if not date_range:
        return None
    first_day, last_day = date_range
    end_text = format_day(last_day, with_year=True)
    if first_day == last_day:
        return end_text
    start_text = format_day(first_day, with_year=first_day.year != last_day.year)
    return f"{start_text} to {end_text}"


def format_period_clause(workload: WorkloadSummary) -> str:
    """Return `, FIRST to LAST` to append to a sentence, or "" if `workload` has no timestamps."""
    distinct_days = dict.fromkeys(map(str, get_date_range(workload) or ()))
    return f", {' to '.join(distinct_days)}" if distinct_days else ""
