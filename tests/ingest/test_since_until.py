"""Selecting tasks by time with `--since` and `--until`."""

import json

import pytest

TIMESTAMPS_BY_ID = {
    "a": "2026-11-30T23:59:59Z",
    "b": "2026-12-01T00:00:00Z",
    "c": "2026-12-02T12:00:00Z",
    "d": "2026-12-02T23:59:59Z",
    "e": "2026-12-03T00:00:00Z",
}
UNDATED_CALL = {"model": "large", "input_tokens": 1000, "output_tokens": 100}  # Costs $0.028.
CALLS = [
    UNDATED_CALL | {"id": task_id, "timestamp": timestamp}
    for task_id, timestamp in TIMESTAMPS_BY_ID.items()
]


@pytest.mark.parametrize(
    ("options", "expected_ids"),
    [
        pytest.param({"since": "2026-12-01"}, "bcde", id="since is inclusive"),
        pytest.param({"until": "2026-12-02"}, "abcd", id="until includes its whole day"),
        pytest.param({"until": "2026-12-02T12:00"}, "ab", id="until with a time is exclusive"),
        pytest.param({"since": "2026-12-02", "until": "2026-12-02"}, "cd", id="single day"),
        pytest.param({"since": "2026-12-02T13:00:00+01:00"}, "cde", id="UTC offset"),
        pytest.param({"until": "2026-12-02", "timezone": "Asia/Tokyo"}, "abc", id="time zone"),
    ],
)
def test_time_range_selects_tasks(import_tasks, options, expected_ids):
    assert [task["id"] for task in import_tasks(CALLS, **options)] == list(expected_ids)


def test_flags_restrict_totals(cli, write_file, models):
    write_file("log.jsonl", CALLS)
    flags = "--since 2026-12-01 --until 2026-12-02 --format json"
    report = json.loads(cli(f"simulate small log.jsonl --models {models} {flags}").stdout)
    assert report["workload"]["tasks"] == 3
    assert report["recorded"]["cost_usd"] == pytest.approx(3 * 0.028)
    assert report["policies"][0]["cost_usd"] == pytest.approx(3 * 0.0014)


def test_undated_tasks_are_excluded_with_warning(import_tasks):
    tasks = import_tasks([UNDATED_CALL, *CALLS], since="2026-12-03")
    assert [task["id"] for task in tasks] == ["e"]
    (warning,) = tasks.result.diagnostics
    assert warning.code == "undated_tasks_excluded"
    assert warning.values == {"task_count": 1}


def test_empty_range_error_states_workload_range(get_input_error):
    message = get_input_error([*CALLS, UNDATED_CALL], since="2027-01-01")
    assert "--since" in message
    assert "2026-11-30" in message
    assert "2026-12-03" in message


def test_workload_without_timestamps_is_rejected(get_input_error):
    assert "timestamp" in get_input_error([UNDATED_CALL], until="2026-12-01")


def test_invalid_date_error_names_value(get_input_error):
    assert "2026-13-45" in get_input_error(CALLS, until="2026-13-45")
