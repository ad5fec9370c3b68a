"""Format selection, file splitting and rereading records."""

import pytest

from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.executors import LocalExecutor
from routecli.ingest.load import load_workload
from routecli.ingest.read_context import ReadOptions, ScanDiagnostics, build_scan_warnings
from routecli.workload.features import ScanRequirements


def build_call(index):
    return {"id": f"t{index}", "model": "large", "input_tokens": index, "output_tokens": 1}


def test_unknown_input_format_suggests_closest(get_input_error):
    message = get_input_error([build_call(1)], input_format="litelm")
    assert "'litelm'" in message
    assert "'litellm'" in message


def test_json_input_format_rejects_csv(get_input_error):
    assert "--input-format codex" in get_input_error("a,b\n1,2\n", input_format="codex")


@pytest.mark.parametrize(
    "extra_fields",
    [
        {"type": "chat", "sessionId": "s"},
        {"request_id": "r", "spend": 0.5, "call_type": "chat"},
        {"evalId": "e", "provider": "acme", "test_idx": 1},
        {"custom_id": "c", "request": {"a": 1}, "response": "Hello"},
        {"data": [{"a": 1}]},
    ],
)
def test_native_log_with_another_formats_keys_is_detected_as_native(import_tasks, extra_fields):
    assert import_tasks([build_call(1) | extra_fields]).result.files == {"routecli": 1}


def test_log_that_starts_with_errors_is_detected(import_tasks):
    failed_calls = [{"model": "large", "error": 503}] * 40
    assert len(import_tasks([*failed_calls, build_call(1), build_call(2)])) == 42


@pytest.mark.parametrize("worker_count", [1, 2])
def test_result_is_independent_of_splits_and_workers(import_tasks, request, worker_count):
    rows = [build_call(index) for index in [*range(60), *range(50, 70)]]
    expected = import_tasks(rows)
    assert len(expected) == 70
    request.getfixturevalue("small_splits")
    assert import_tasks(rows, workers=worker_count) == expected


def test_reread_ignores_rows_appended_after_scan(write_file):
    paths = [write_file("a.jsonl", [build_call(1)]), write_file("b.jsonl", [build_call(2)])]
    workload = load_workload(
        paths, ModelCatalog(), ScanRequirements(), ReadOptions(), LocalExecutor(1)
    )
    write_file("a.jsonl", [build_call(1), build_call(3)])
    records = workload.record_reader.read_records(workload.tasks.locator)
    assert [record["id"] for _, record in records] == ["t1", "t2"]


def test_warning_counts_are_summed_across_jobs():
    parts = []
    for count in (1000, 500):
        diagnostics = ScanDiagnostics()
        diagnostics.count_warning("counted", "{count} rows", count, files=["a"])
        diagnostics.count_warning("uncounted", "once", column="b")
        diagnostics.count_warning("absent", "{count} rows", count=0)
        parts.append(diagnostics)
    counted, uncounted = build_scan_warnings(ScanDiagnostics.combine_diagnostics(parts))
    assert counted.message == "1,500 rows"
    assert counted.values == {"count": 1500, "files": ["a"]}
    assert uncounted.values == {"column": "b"}
