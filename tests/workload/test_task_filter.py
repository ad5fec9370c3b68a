"""`--where` and `where=` select tasks by label."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import routecli
from routecli.base.errors import InputError
from routecli.workload.task_filter import TaskFilter
from tests.builders import limit_examples

TASK_COUNTS = [
    ("large", {"team": "search", "tier": 1}, "2026-11-15", 1),
    ("large", {"team": "legal", "tier": 2}, "2026-11-15", 2),
    ("small", {"team": "search", "tier": 2}, "2026-12-15", 4),
    ("small", {"team": "ads, EU"}, "2026-12-15", 8),
    ("small", {}, "2026-12-15", 16),
]


@pytest.fixture
def log(write_file):
    call = {"input_tokens": 1000, "output_tokens": 100, "prompt": "Say hello."}
    tasks = [
        {"id": f"{count}-{index}", "model": model, "metadata": metadata, "timestamp": day, **call}
        for model, metadata, day, count in TASK_COUNTS
        for index in range(count)
    ]
    return write_file("log.jsonl", tasks)


@pytest.mark.parametrize(
    ("where", "expected_count"),
    [
        ("metadata.team=search", 5),
        ("Metadata.Team = SEARCH", 5),
        ("metadata.team=search,legal", 7),
        (["metadata.team=search", "model=small"], 4),
        (["metadata.team=search,legal", "metadata.team=legal"], 2),
        (r"metadata.team=ads\, EU", 8),
        ("metadata.team=(not set)", 16),
        ({"metadata.team": ["ads, EU", None]}, 24),
        ({"metadata.tier": 2}, 6),
        ([], 31),
    ],
)
def test_where_selects_matching_tasks(log, models, where, expected_count):
    result = routecli.report(log, models=models, where=where)
    assert result.figures.workload.tasks == expected_count


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"where": "team=search"}, "metadata.team"),
        ({"where": "categroy=code"}, "'category'"),
        ({"where": "metadata.owner=ann"}, "no task has the field metadata.owner"),
        ({"where": "metadata.team=serach"}, "Did you mean 'search'"),
        ({"where": "metadata.team"}, "FIELD=VALUE"),
        ({"where": "metadata.team="}, "empty"),
        ({"where": "metadata.team!=search"}, "only operator"),
        ({"where": "month=2026-12"}, "--since"),
        ({"where": ["metadata.team=legal", "model=small"]}, "model=small matches 28 tasks"),
        ({"where": "metadata.team=legal", "since": "2026-12-01"}, "--since"),
    ],
)
def test_invalid_or_empty_filter_is_an_input_error(log, models, options, expected_text):
    with pytest.raises(InputError) as error:
        routecli.report(log, models=models, **options)
    assert expected_text in str(error.value)


@pytest.mark.parametrize(
    "command", ["simulate small", "compare small middle -w", "report", "inspect"]
)
def test_commands_accept_where(cli, log, models, command):
    line = f"{command} {log} --models {models} --where metadata.team=search --format json"
    assert json.loads(cli(line).stdout)["workload"]["tasks"] == 5


def test_suggested_record_command_repeats_filter(cli, write_file, models):
    task = {"model": "large", "prompt": "Say hello.", "metadata": {"team": "search"}}
    log = write_file("log.jsonl", [task | {"id": f"t{index}"} for index in range(40)])
    result = cli(f"simulate middle {log} --models {models} --where metadata.team=search")
    assert "--where metadata.team=search" in " ".join(result.output.split())


@limit_examples(200)
@given(st.lists(st.text("a,&=\\ ", min_size=1).filter(str.strip), min_size=1, max_size=3))
def test_population_string_round_trips(values):
    task_filter = TaskFilter.from_option({"metadata.team": values, "role": values})
    assert TaskFilter.from_population(str(task_filter)) == task_filter
    assert TaskFilter.from_option(task_filter.flags[1::2]) == task_filter


@pytest.mark.parametrize("timezone", ["UTC", "America/Los_Angeles", "Asia/Tokyo"])
def test_extreme_dates_select_every_task(log, models, timezone):
    options = {"since": "0001-01-01", "until": "9999-12-31", "timezone": timezone}
    assert routecli.report(log, models=models, **options).figures.workload.tasks == 31


@pytest.mark.parametrize(
    "options",
    [
        {"since": "2030-01-01", "until": "9999-12-31"},
        {"since": "9999-12-31T23:00:00-08:00"},
        {"until": "0001-01-01T00:00:00+09:00"},
    ],
)
def test_empty_range_with_extreme_date_is_an_input_error(log, models, options):
    with pytest.raises(InputError, match="no task is"):
        routecli.report(log, models=models, **options)
