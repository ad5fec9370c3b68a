"""`routecli import`: round trips through the native format, and `--drop-text`."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import routecli

PRIVATE_TEXT = "the merger closes on friday"
EVEN_SPLIT = {"split": [{"route": "small", "weight": 1}, {"route": "other", "weight": 1}]}
POLICY = {
    "rules": [
        {"match": {"metadata.team": "ads"}, "route": "middle"},
        {"match": {"leaf": False}, "route": "large"},
        {"match": {}, "route": EVEN_SPLIT},
    ]
}
TASK_COUNT = 12


def build_rows():
    """Build native rows that have `PRIVATE_TEXT` in every field that can hold text."""
    tool = {"type": "function", "function": {"name": "f", "description": PRIVATE_TEXT}}
    compaction = {"type": "compaction", "input_tokens": 900, "output_tokens": 90}
    explicit_ids = {0: PRIVATE_TEXT, 1: "t1"}
    return [
        {
            "id": explicit_ids.get(index),
            "conversation": f"{PRIVATE_TEXT} {index}",
            "timestamp": 1796115700.25 - index,
            "messages": [
                {"role": "system", "content": PRIVATE_TEXT},
                {"role": "user", "content": f"{PRIVATE_TEXT} {index}"},
            ],
            "tools": [tool] if index % 2 else 3,
            "depends_on": [PRIVATE_TEXT] if index == 1 else None,
            "metadata": {
                "team": "ads" if index < 3 else "search",
                "owner": "ann",
                "memo": PRIVATE_TEXT,
            },
            "reference": PRIVATE_TEXT,
            "model": "large",
            "usage": {"input_tokens": 100 + index, "output_tokens": 10, "iterations": [compaction]},
            "response": PRIVATE_TEXT,
            "score": index % 2,
            "outcomes": [
                {"model": "small", "response": PRIVATE_TEXT, "score": 0.5},
                {"model": "other", "error": f"503 {PRIVATE_TEXT}"},
            ],
        }
        for index in range(TASK_COUNT)
    ]


@pytest.mark.parametrize("output_path", ["w.jsonl", "w.jsonl.gz", "w.parquet"])
@pytest.mark.parametrize("drop_text", [False, True])
def test_imported_file_gives_same_report(write_file, simulate_report, output_path, drop_text):
    log_path = write_file("log.jsonl", build_rows())
    routecli.import_logs(log_path, output_path, drop_text=drop_text)
    expected = simulate_report(log_path, POLICY)
    actual = simulate_report(output_path, POLICY)
    assert actual["workload"]["fingerprint"] == expected["workload"]["fingerprint"]
    for metric in ("cost_usd", "quality", "failed_tasks", "models"):
        assert actual["policies"][0][metric] == expected["policies"][0][metric]
        assert actual["recorded"][metric] == expected["recorded"][metric]


def test_parquet_round_trip_matches_json_lines(import_tasks, small_splits, monkeypatch):
    monkeypatch.setattr("routecli.ingest.native_writer.file_writers._ROW_GROUP_BYTES", 1)
    tasks = import_tasks(build_rows())
    routecli.import_logs("log.jsonl", "w.parquet", workers=1)
    assert pq.ParquetFile("w.parquet").num_row_groups > 1
    assert import_tasks("w.parquet") == tasks
    assert tasks[1]["outcomes"][1]["error"] == f"503 {PRIVATE_TEXT}"


@pytest.mark.parametrize(
    ("policy", "requires_prompt"),
    [("small", False), ({"rules": [{"match": {"contains": "friday"}, "route": "small"}]}, True)],
)
def test_replay_reads_only_required_parquet_columns(
    write_file, simulate_report, monkeypatch, policy, requires_prompt
):
    rows = [row | {"id": row["id"] or f"t{index}"} for index, row in enumerate(build_rows())]
    routecli.import_logs(write_file("log.jsonl", rows), "w.parquet")
    requested_columns = set()
    original_iter_batches = pq.ParquetFile.iter_batches

    def record_columns(file, batch_size, row_groups, columns, **options):
        requested_columns.update(columns)
        return original_iter_batches(file, batch_size, row_groups, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", record_columns)
    report = simulate_report("w.parquet", policy)
    assert report["policies"][0]["models"]["small"]["calls"] >= TASK_COUNT
    assert ("prompt" in requested_columns) == requires_prompt
    assert requested_columns.isdisjoint({"messages", "response", "reference", "metadata.memo"})


def test_drop_text_removes_text_and_lists_dropped_metadata(write_file, cli):
    write_file("log.jsonl", [*build_rows(), {"conversation": "ann@example.com", "input_tokens": 5}])
    stdout = cli("import log.jsonl -o safe.jsonl --drop-text").stdout
    redacted = Path("safe.jsonl").read_text()
    assert "merger" not in redacted
    assert "ann" not in redacted
    assert '"team":"ads"' in redacted
    assert "metadata.memo, metadata.owner" in stdout

    cli("import log.jsonl -o safe.jsonl --drop-text --keep owner")
    assert '"owner":"ann"' in Path("safe.jsonl").read_text()


@pytest.mark.parametrize(
    "sensitive_id", ["ann.lee", "+4915112345678", "tel:4915112345678", "/home/ann/a", "sk-ann4915"]
)
def test_drop_text_redacts_sensitive_ids_and_tags(import_tasks, sensitive_id):
    metadata = {"tag": {"ann@example.org": True, "call ann": True}, "env": "prod"}
    row = {"id": sensitive_id, "conversation": sensitive_id, "metadata": metadata}
    (task,) = import_tasks([row | {"input_tokens": 5}], drop_text=True)
    assert "ann" not in json.dumps(task)
    assert "4915" not in json.dumps(task)
    assert task["metadata"] == {"env": "prod"}


def test_result_counts_merged_and_skipped_rows(write_file, cli):
    call = {"id": "a", "model": "unpriced", "input_tokens": 5, "output_tokens": 1}
    write_file("logs/a.jsonl", [call, call, {"input_tokens": "lots"}])
    invocation = cli("import logs -o w.parquet --skip-bad-rows --format json")
    result = json.loads(invocation.stdout)
    assert (result["tasks"], result["merged_rows"], result["skipped_rows"]) == (1, 1, 1)
    assert "logs/a.jsonl:3" in invocation.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_substrings"),
    [
        ("-o logs/a.jsonl", ["logs/a.jsonl", "input"]),
        ("-o w.csv", ["-o w.csv", ".parquet"]),
        ("-o w.jsonl --drop-text --keep tem", ["--keep", "'metadata.team'"]),
    ],
)
def test_usage_error_leaves_input_unchanged(write_file, cli, arguments, expected_substrings):
    log_path = write_file("logs/a.jsonl", build_rows())
    original_content = log_path.read_bytes()
    stderr = cli(f"import logs {arguments}", exit_code=2).stderr
    for substring in expected_substrings:
        assert substring in stderr
    assert log_path.read_bytes() == original_content


def test_output_in_log_directory_is_rejected_if_tasks_lack_ids(write_file, simulate_report):
    call = {"model": "large", "input_tokens": 9, "output_tokens": 9}
    write_file("with_ids/a.jsonl", [call | {"id": "a"}, call | {"id": "b"}])
    routecli.import_logs("with_ids", "with_ids/all.parquet")
    assert simulate_report("with_ids")["recorded"]["tasks"] == 2

    write_file("without_ids/a.jsonl", [call, call])
    with pytest.raises(routecli.InputError, match=r"without_ids/all\.parquet"):
        routecli.import_logs("without_ids", "without_ids/all.parquet")


def build_prices(**rates):
    return {f"{kind}_usd_per_mtok": rate for kind, rate in rates.items()}


# The list prices at the time of the real logs, pinned against price library updates.
SONNET_PRICES = build_prices(input=3, output=15, cache_read=0.3, cache_write=3.75, cache_write_1h=6)
REAL_LOG_PRICES = {
    "claude-opus-4-6": build_prices(
        input=5, output=25, cache_read=0.5, cache_write=6.25, cache_write_1h=10
    ),
    "claude-sonnet-4-5-20250929": SONNET_PRICES,
    "claude-sonnet-4-6": SONNET_PRICES,
    "claude-haiku-4-5-20251001": build_prices(
        input=1, output=5, cache_read=0.1, cache_write=1.25, cache_write_1h=2
    ),
    "gemini-2.5-flash": build_prices(input=0.3, output=2.5),
    "gpt-4o": build_prices(input=2.5, output=10),
    "gpt-4.1-mini-2025-04-14": build_prices(input=0.4, output=1.6),
}
# Computed from each log's own cost fields, or from its token counts at the prices above.
REAL_LOG_COSTS_USD = {
    "claude-code": 0.5984532,
    "claude-code-stream-json": 0.0763163,
    "langfuse": 0.0078293,
    "otel/genai_tempo_batches.json": 0.0020656,
    "litellm/spend_logs_row.abridged.json": 0.000225,
}


@pytest.mark.parametrize("log_name", REAL_LOG_COSTS_USD)
def test_real_log_cost_matches_expected(shared, write_file, simulate_report, log_name):
    prices = write_file("prices.yaml", {"models": REAL_LOG_PRICES})
    report = simulate_report(shared / "logs" / log_name, "gpt-4o", models=prices)
    assert report["recorded"]["cost_usd"] == pytest.approx(REAL_LOG_COSTS_USD[log_name])


def test_real_logs_round_trip_through_parquet(shared, import_tasks):
    tasks = import_tasks(shared / "logs")
    assert len(tasks.result.files) >= 11
    skipped_files = tasks.warning_values["unrecognized_files_skipped"]["files"]
    assert "SOURCES.md" in {Path(path).name for path in skipped_files}
    routecli.import_logs("out/tasks.jsonl", "all.parquet")
    assert import_tasks("all.parquet") == tasks
