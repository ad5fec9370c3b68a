import pytest

import routecli

TIMESTAMPS = ["2026-12-01T00:00:00Z", "2026-12-02T23:59:59Z", "2026-12-03T00:00:00Z"]


@pytest.fixture
def report_time_range(write_file, models):
    """Return a function that reports on one task for each of `timestamps`."""

    def run_report(timestamps, **options):
        call = {"model": "large", "input_tokens": 1000, "output_tokens": 100}
        tasks = [call | {"timestamp": timestamp} for timestamp in timestamps]
        return routecli.report(write_file("log.jsonl", tasks), models=models, **options).figures

    return run_report


@pytest.mark.parametrize(
    ("options", "expected_timestamps"),
    [
        ({"since": "2026-12-03"}, TIMESTAMPS[2:]),
        ({"until": "2026-12-02"}, TIMESTAMPS[:2]),
        ({"until": "2026-12-02T23:59:59Z"}, TIMESTAMPS[:1]),
        ({"since": "2026-12-03", "timezone": "Asia/Tokyo"}, TIMESTAMPS[1:]),
    ],
)
def test_time_range_selects_tasks(report_time_range, options, expected_timestamps):
    workload = report_time_range(TIMESTAMPS, **options).workload
    assert (workload.start, workload.end) == (expected_timestamps[0], expected_timestamps[-1])


def test_undated_tasks_are_excluded_with_warning(report_time_range):
    (diagnostic,) = report_time_range([*TIMESTAMPS, None], since="2026-12-01").diagnostics
    assert (diagnostic.code, diagnostic.values) == ("undated_tasks_excluded", {"task_count": 1})


@pytest.mark.parametrize("timestamps", [TIMESTAMPS, [None]])
def test_empty_selection_is_rejected(report_time_range, timestamps):
    with pytest.raises(routecli.InputError, match=r"2027-01-01T00:00:00Z \(--since\)"):
        report_time_range(timestamps, since="2027-01-01")
