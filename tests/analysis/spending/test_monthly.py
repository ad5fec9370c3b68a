from datetime import UTC, datetime

import pytest

from routecli.analysis.spending import monthly
from routecli.base.errors import InputError
from tests.analysis.builders import build_dated_tasks, get_diagnostic_values


def test_month_filters_everything_except_months_and_change(report_spend):
    tasks = build_dated_tasks(10, 1) + build_dated_tasks(11, 2) + build_dated_tasks(12, 4)
    report = report_spend(tasks, "2026-11", policies="small")
    assert report.workload.tasks == report.recorded.tasks == report.policies[0].tasks == 2
    assert [run.tasks for run in report.months.values()] == [1, 2, 4]
    assert (report.change.month, report.change.total_usd) == ("2026-11", pytest.approx(0.028))
    assert report.spending.projection is None


def test_change_is_none_if_previous_month_is_empty(report_spend):
    assert report_spend(build_dated_tasks(10, 1) + build_dated_tasks(12, 2)).change is None


def test_months_use_time_zone(report_spend):
    tasks = build_dated_tasks(11, 1, timestamp="2026-11-30T20:00:00Z")
    assert list(report_spend(tasks).months) == ["2026-11"]
    assert list(report_spend(tasks, timezone="Asia/Tokyo").months) == ["2026-12"]


def test_undated_tasks_are_in_total_but_not_in_months(report_spend):
    report = report_spend(build_dated_tasks(12, 2) + build_dated_tasks(12, 1, timestamp=None))
    assert (report.recorded.tasks, report.months["2026-12"].tasks) == (3, 2)
    assert get_diagnostic_values(report, "undated_tasks_not_in_months") == {"task_count": 1}


@pytest.mark.parametrize(
    ("tasks", "month", "expected_pattern"),
    [
        (
            build_dated_tasks(10, 1) + build_dated_tasks(12, 1),
            "2026-11",
            "--month 2026-11.*2026-12, 2026-10",
        ),
        (build_dated_tasks(12, 1), "December", "--month 'December'.*YYYY-MM"),
        (build_dated_tasks(12, 1), "2026-13", "--month '2026-13'"),
        (build_dated_tasks(12, 1, timestamp=None), "2026-12", "--month 2026-12.*timestamp"),
        (build_dated_tasks(12, 1, model=None), None, "--policy MODEL"),
    ],
)
def test_invalid_month_or_workload_is_rejected(report_spend, tasks, month, expected_pattern):
    with pytest.raises(InputError, match=expected_pattern):
        report_spend(tasks, month)


def test_last_is_previous_month_in_time_zone(report_spend, monkeypatch):
    class FrozenDatetime(datetime):
        @classmethod
        def now(cls, timezone):
            return datetime(2027, 1, 1, 3, tzinfo=UTC).astimezone(timezone)

    monkeypatch.setattr(monthly, "datetime", FrozenDatetime)
    tasks = build_dated_tasks(11, 1) + build_dated_tasks(12, 1)
    assert report_spend(tasks, "last").spending.month == "2026-12"
    assert report_spend(tasks, "last", timezone="America/Los_Angeles").spending.month == "2026-11"


def test_incomplete_month_is_projected_from_complete_days(report_spend):
    tasks = build_dated_tasks(11, 400, day=1)
    for day in range(1, 11):
        tasks += build_dated_tasks(12, 10, day=day)
    tasks += build_dated_tasks(12, 1, day=11)
    report = report_spend(tasks, "2026-12")
    projection = report.spending.projection
    assert (projection.through, projection.cost_usd) == ("2026-12-11", pytest.approx(0.28 * 31))
    # An incomplete month must not be compared with a complete one.
    assert "less than" not in " ".join(report.verdict)


@pytest.mark.parametrize("days", [(1, 31), (5,)])
def test_complete_month_or_single_day_is_not_projected(report_spend, days):
    tasks = [task for day in days for task in build_dated_tasks(12, 1, day=day)]
    assert report_spend(tasks).spending.projection is None


def test_baseline_is_replayed_only_if_required(report_spend):
    tasks = build_dated_tasks(12, 1) + build_dated_tasks(12, 1, "small")
    assert report_spend(tasks).baseline is None
    assert report_spend(tasks, baseline="middle").baseline.name == "middle"
    assert report_spend(tasks, gates={"min_saving": "10%"}).baseline.name == "large"
