"""Attribution of spend to groups, sources, repositories and partly logged months."""

import pandas as pd
import pytest

import routecli
from tests.analysis.builders import build_dated_tasks


def build_daily_tasks(month, days):
    return [task for day in days for task in build_dated_tasks(month, 1, day=day)]


def test_breakdown_by_source_and_iso_week(write_file, models):
    write_file("alpha/a.jsonl", build_dated_tasks(12, 1, day=1) + build_dated_tasks(12, 2, day=31))
    write_file("alpha/b.jsonl", build_dated_tasks(12, 1, day=2))
    write_file("beta.jsonl", build_dated_tasks(12, 4, timestamp="2027-01-01T12:00:00Z"))
    result = routecli.report(["alpha", "beta.jsonl"], models=models, by="source, week")
    groups = result.figures.recorded.by["source,week"]
    assert {name: group.tasks for name, group in groups.items()} == {
        "alpha, 2026-W49": 2,
        "alpha, 2026-W53": 2,
        "beta.jsonl, 2026-W53": 4,
    }


@pytest.mark.parametrize("field", ["model,day,week", "model,", "model,category"])
def test_invalid_field_pair_is_rejected(report_spend, field):
    with pytest.raises(routecli.InputError, match="--by"):
        report_spend(build_dated_tasks(12, 1), by=field)


def test_growth_of_one_group_is_its_volume(report_spend):
    tasks = build_dated_tasks(11, 10, category="search")
    tasks += build_dated_tasks(12, 30, category="search")
    tasks += build_dated_tasks(12, 5, "small", category="new")
    for month in (11, 12):
        tasks += build_dated_tasks(month, 1000, "small", category="ads")
    change = report_spend(tasks, by="category").change
    groups = change.by["category"]
    assert change.drivers == {"category": "search"}
    assert {name: group.total_usd for name, group in groups.items()} == pytest.approx(
        {"search": 0.56, "new": 0.007, "ads": 0}
    )
    causes = groups["search"].causes
    assert (causes.volume_usd, causes.mix_usd) == pytest.approx((0.56, 0))


@pytest.mark.parametrize(
    ("november_days", "december_days", "is_comparable"),
    [
        (range(1, 31), range(1, 32), True),
        (range(2, 31), range(1, 31), True),
        (range(25, 31), range(1, 32), False),
        (range(1, 31), [1], False),
    ],
)
def test_partly_logged_month_is_not_compared(
    report_spend, november_days, december_days, is_comparable
):
    report = report_spend(
        build_daily_tasks(11, november_days) + build_daily_tasks(12, december_days)
    )
    assert report.change.is_comparable == is_comparable
    assert bool(report.spending.partial_months) != is_comparable


def test_month_that_began_before_log_is_not_projected(report_spend):
    spending = report_spend(build_daily_tasks(12, range(20, 26))).spending
    assert spending.projection is None
    assert spending.partial_months["2026-12"].days == 6


def test_conversation_has_model_and_branch_of_largest_cost(report_spend):
    tasks = build_dated_tasks(12, 5, "small", conversation="c", metadata={"git_branch": "main"})
    tasks += build_dated_tasks(12, 1, conversation="c", metadata={"git_branch": "fix"})
    (conversation,) = report_spend(tasks).spending.conversations
    assert (conversation.models, conversation.branch) == (["large", "small"], "fix")


def test_project_is_repository_of_working_directory(write_file, models):
    locations = [
        ("/home/ann/shop", "main"),
        ("/home/ann/shop/src/api", "main"),
        ("/home/ann/shop/.claude/worktrees/fix/src", "fix"),
        ("/home/ann/shop-worktrees/login", "login"),
        ("/home/ann/shopping", "main"),
        ("/home/ann", "dotfiles"),
        ("/srv", "HEAD"),
        ("/srv/blog", "main"),
    ]
    usage = {"input_tokens": 1000, "output_tokens": 100}
    rows = [
        {
            "type": "assistant",
            "parentUuid": None,
            "sessionId": f"session-{index}",
            "cwd": directory,
            "gitBranch": branch,
            "message": {"id": f"message-{index}", "model": "large", "usage": usage},
        }
        for index, (directory, branch) in enumerate(locations)
    ]
    log_path = write_file("log.jsonl", rows)
    result = routecli.simulate("small", log_path, models=models, by="metadata.project")
    groups = result.figures.recorded.by["metadata.project"]
    assert {name: group.tasks for name, group in groups.items()} == {
        "/home/ann/shop": 4,
        "/home/ann/shopping": 1,
        "/home/ann": 1,
        "/srv": 1,
        "/srv/blog": 1,
    }


def test_ledger_has_labels_and_metadata(write_file, models):
    tasks = build_dated_tasks(12, 1, day=1, category="other", metadata={"team": "none"})
    tasks += build_dated_tasks(12, 1, day=3, category="code", metadata={"team": "ads"})
    tasks += build_dated_tasks(12, 1, day=2, category="code", metadata={"team": "search"})
    options = {"models": models, "where": "category=code"}
    log_path = write_file("log.jsonl", tasks)
    routecli.simulate("small", log_path, ledger="ledger.csv", **options)
    frames = [pd.read_csv("ledger.csv"), routecli.simulate("small", log_path, **options).ledger()]
    for frame in frames:
        assert frame[["recorded_model", "category", "metadata.team"]].to_numpy().tolist() == [
            ["large", "code", "search"],
            ["large", "code", "ads"],
        ]
