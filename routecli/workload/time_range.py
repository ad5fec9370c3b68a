"""Selection of tasks by timestamp (`--since` and `--until`)."""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Self

import msgspec
import numpy as np

from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count
from routecli.base.timestamps import format_timestamp, parse_iso_timestamp
from routecli.workload.tables import Workload
from routecli.workload.task_filter import filter_tasks

_DATE_ONLY_PATTERN = re.compile(r"[\d-]+")
# The range of `datetime` in UTC. A bound in another time zone can be outside it.
_MIN_TIME_S = datetime.min.replace(tzinfo=UTC).timestamp()
_MAX_TIME_S = datetime.max.replace(microsecond=0, tzinfo=UTC).timestamp()


class TimeRange(msgspec.Struct, frozen=True):
    """The half-open interval [`start_s`, `end_s`) in Unix seconds. The default is unbounded."""

    start_s: float = -np.inf
    end_s: float = np.inf

    @classmethod
    def from_dates(cls, since: str | None, until: str | None, timezone: tzinfo = UTC) -> Self:
        """Parse the ISO 8601 values `since` and `until`, which default to `timezone`.

        An `until` with no time of day includes that whole day.
        """
        start_s = parse_iso_timestamp(since, timezone) if since else -np.inf
        end_s = parse_iso_timestamp(until, timezone) if until else np.inf
        if until and _DATE_ONLY_PATTERN.fullmatch(until):
            last_day = datetime.fromisoformat(until).date()
            if last_day == date.max:
                return cls(start_s, _MAX_TIME_S)
            end_s = parse_iso_timestamp(last_day + timedelta(days=1), timezone)
        return cls(start_s, end_s)

    def format_bounds(self) -> str:
        """Format the finite bounds, each with the option that sets it."""
        bounds = []
        if np.isfinite(self.start_s):
            bounds.append(f"at or after {_format_bound(self.start_s)} (--since)")
        if np.isfinite(self.end_s):
            bounds.append(f"before {_format_bound(self.end_s)} (--until)")
        return " and ".join(bounds)


def filter_time_range(workload: Workload, time_range: TimeRange) -> Workload:
    """Keep the tasks of `workload` that are in `time_range`. Raise `InputError` if none is."""
    if time_range == TimeRange():
        return workload
    time_s = workload.tasks.time_s
    undated_count = int(np.isnan(time_s).sum())
    dated_count = len(time_s) - undated_count
    if not dated_count:
        raise InputError(
            f"cannot select tasks {time_range.format_bounds()}: no task has a timestamp."
        )
    rows = np.flatnonzero((time_s >= time_range.start_s) & (time_s < time_range.end_s))
    if not len(rows):
        raise InputError(
            f"no task is {time_range.format_bounds()}. The workload runs from "
            f"{format_timestamp(time_s[0])} to {format_timestamp(time_s[dated_count - 1])}."
        )
    filtered_workload = filter_tasks(workload, rows)
    if not undated_count:
        return filtered_workload
    message = (
        f"--since and --until exclude {format_count(undated_count, 'task')} with no timestamp."
    )
    return filtered_workload.add_warnings(
        Diagnostic("undated_tasks_excluded", message, {"task_count": undated_count})
    )


def _format_bound(time_s: float) -> str:
    return format_timestamp(min(max(time_s, _MIN_TIME_S), _MAX_TIME_S))
