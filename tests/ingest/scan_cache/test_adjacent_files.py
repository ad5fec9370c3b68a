"""The rows of a file do not depend on the files that were extracted in the same batch."""

import time
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from routecli import InputError
from tests.ingest.scan_cache.helpers import CALL, convert_workload

ANTHROPIC_CALL = CALL | {"cache_read_input_tokens": 400}
NATIVE_CALL = CALL | {"cache_read_tokens": 400}
ROW_PAIRS = {
    "model column": ({"prompt": "hello", "outcomes": [CALL]}, CALL),
    "cost without a model": ({"prompt": "hello", "cost_usd": 1}, CALL),
    "nested cache keys": ({"outcomes": [ANTHROPIC_CALL]}, {"outcomes": [NATIVE_CALL]}),
    "nested synonyms": ({"outcomes": [ANTHROPIC_CALL]}, {"outcomes": [CALL]}),
    "cache columns": (ANTHROPIC_CALL, NATIVE_CALL),
    "time units": (CALL | {"timestamp": 1796083200123456789}, CALL | {"timestamp": 1796083200.5}),
    "date order": (CALL | {"timestamp": "13/01/2026"}, CALL | {"timestamp": "01/13/2026"}),
    "separators": (CALL | {"cost_usd": "0,5"}, CALL | {"cost_usd": "1,000.5"}),
    "label types": (CALL | {"category": 3}, CALL | {"category": " 3.0\x1f"}),
    "prompt types": (CALL | {"prompt": 7}, CALL | {"prompt": [{"role": "user", "content": "a"}]}),
    "tools": (CALL | {"tools": 2}, CALL | {"tools": [{"name": "search"}]}),
    "totals": (CALL | {"total_tokens": 1100}, CALL | {"total_tokens": 1200}),
    "usage": ({"model": "large", "usage": {"prompt_tokens": 9, "cost": 1}}, CALL | {"cost_usd": 2}),
    "dependencies": (CALL | {"id": "a", "depends_on": []}, CALL),
}


@pytest.fixture
def assert_independent(run_scan):
    """Return a function that caches `paths` together, and compares each with a scan of its own."""

    def compare_files(*paths):
        run_scan(*paths)
        for path in paths:
            cached = run_scan(path)
            assert cached.parsed_bytes == 0
            expected = convert_workload(run_scan(path, use_cache=False).workload)
            assert convert_workload(cached.workload) == expected

    return compare_files


@pytest.mark.parametrize("name", ROW_PAIRS)
def test_rows_are_independent(name, write_file, assert_independent):
    first_row, second_row = ROW_PAIRS[name]
    assert_independent(write_file("a.jsonl", [first_row]), write_file("b.jsonl", [second_row]))


def test_parquet_types_do_not_affect_json_values(write_file, assert_independent):
    times = [datetime(2026, 12, 1, tzinfo=UTC)]
    pq.write_table(pa.Table.from_pylist([CALL]).append_column("timestamp", [times]), "b.parquet")
    assert_independent(
        write_file("a.jsonl", [CALL]),
        "b.parquet",
        write_file("c.jsonl", [CALL | {"timestamp": 1796083200}]),
    )


def test_decimal_comma_is_not_taken_from_adjacent_file(write_file, assert_independent):
    header = "model;input_tokens;output_tokens;cost_usd\n"
    assert_independent(
        write_file("a.jsonl", [CALL]),
        write_file("b.csv", f"{header}large;1;1;1,250\n"),
        write_file("c.csv", f"{header}large;1;1;1.250\n".replace(";", ",")),
    )


def test_timestamp_is_independent_of_local_time_zone(write_file, run_scan):
    path = write_file("log.jsonl", [CALL | {"timestamp": "Dec 14, 2026 6:00 PM CST"}])
    try:
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setenv("TZ", "CST-8")
            time.tzset()
            with pytest.raises(InputError, match="time zone abbreviation"):
                run_scan(path)
    finally:
        time.tzset()
