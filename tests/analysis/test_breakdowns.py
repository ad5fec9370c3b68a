import pytest

from tests.analysis.builders import build_task


def test_groups_sum_to_total_and_days_use_time_zone(simulate_policy):
    # In Los Angeles, 2026-11-01 lasts 25 hours and ends at 08:00 UTC.
    tasks = [
        build_task(1, timestamp="2026-11-01T06:59:00Z", metadata={"Team": "a"}),
        build_task(2, timestamp="2026-11-02T07:30:00Z", metadata={"Team": "a"}),
        build_task(3, timestamp="2026-11-02T08:00:00Z"),
    ]
    report = simulate_policy(
        "large", tasks, by=["metadata.team", "day"], timezone="America/Los_Angeles"
    )
    (run,) = report.policies
    groups = run.by["metadata.team"]
    assert {name: group.tasks for name, group in groups.items()} == {"a": 2, "(not set)": 1}
    assert sum(group.cost_usd for group in groups.values()) == pytest.approx(run.cost_usd)
    assert list(run.by["day"]) == list(run.days) == ["2026-10-31", "2026-11-01", "2026-11-02"]
