"""Which files of a directory are read, skipped or rejected."""

import json

import pytest

CALL = {"model": "large", "input_tokens": 1000, "output_tokens": 100}
CALL_USD = 0.028
CALL_LINE = json.dumps(CALL) + "\n"


def get_codes(report):
    return {diagnostic["code"] for diagnostic in report["diagnostics"]}


def test_identical_files_count_once(write_file, simulate_report):
    write_file("logs/usage.jsonl", [CALL] * 2)
    write_file("logs/usage (1).jsonl", [CALL] * 2)
    report = simulate_report("logs")
    assert report["recorded"]["cost_usd"] == pytest.approx(2 * CALL_USD)
    assert "identical_files_skipped" in get_codes(report)


def test_files_that_differ_only_at_the_end_both_count(write_file, simulate_report):
    write_file("logs/a.jsonl", [CALL] * 2000 + [CALL | {"category": "a"}])
    write_file("logs/b.jsonl", [CALL] * 2000 + [CALL | {"category": "b"}])
    assert simulate_report("logs")["workload"]["tasks"] == 4002


@pytest.mark.parametrize("logs", ["logs", "logs/*.jsonl"])
def test_outcomes_file_is_not_read_as_a_log(write_file, simulate_report, logs):
    write_file("logs/traffic.jsonl", [CALL | {"id": "a"}])
    write_file("logs/sample.jsonl", [CALL | {"id": "b", "model": "small", "request_hash": "0f"}])
    report = simulate_report(logs)
    assert report["recorded"]["cost_usd"] == pytest.approx(CALL_USD)
    assert "outcomes_file_skipped" in get_codes(report)


def test_file_named_by_outcomes_option_is_not_read_as_a_log(write_file, simulate_report):
    write_file("logs/traffic.jsonl", [CALL | {"id": "a"}])
    write_file("logs/sample.jsonl", [CALL | {"id": "a", "model": "small"}])
    report = simulate_report("logs", outcomes="logs/sample.jsonl")
    assert (report["workload"]["merged_rows"], report["workload"]["tasks"]) == (0, 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.jsonl", "npm WARN starting\n" + CALL_LINE * 2),
        ("b.log", "starting\n" + CALL_LINE * 2),
        ("b.csv", "engine,billed_tokens_up,billed_tokens_down\nlarge,1000,100\n"),
        ("b.jsonl.bz2", b"BZh91AY&SY"),
        ("b.xlsx", b"PK\x03\x04"),
    ],
)
def test_unreadable_log_in_directory_is_an_error(write_file, get_input_error, name, content):
    write_file("logs/a.jsonl", [CALL])
    write_file(f"logs/{name}", content)
    assert name in get_input_error("logs")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("teams.csv", "team,owner\nsearch,platform\n"),
        ("settings.json", '{"max_tokens": 100}'),
        ("notes.txt", "Sample row:\n" + CALL_LINE),
        ("archive.zip", b"PK\x03\x04"),
    ],
)
def test_other_file_in_directory_is_skipped(write_file, simulate_report, name, content):
    write_file("logs/a.jsonl", [CALL])
    write_file(f"logs/{name}", content)
    report = simulate_report("logs")
    assert report["workload"]["tasks"] == 1
    assert "unrecognized_files_skipped" in get_codes(report)
