"""`import --drop-text`, and the round trip of attempts and request fields."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import routecli
from routecli.ingest.native_writer.safe_values import is_safe_value
from routecli.workload.schema import LABEL_FIELDS

CALL = {"model": "large", "input_tokens": 1000, "output_tokens": 100}
EVEN_SPLIT = {"split": [{"route": "small", "weight": 1}, {"route": "other", "weight": 1}]}
PRIVATE_VALUES = [
    "ask about the merger",
    "415-555-0134",
    "tel:415-555-0134",
    "4111-1111-1111-1111",
    "4111111111111111",
    "ann@example.com",
    "ann.lee",
    "home/ann/merger/plan",
    "sk-merger",
    "ft:gpt-4o:merger::abc",
    "合并在周五完成",
]
PARAMS = {"temperature": 0, "response_format": {"type": "json_object"}}
TRAFFIC = [
    {"id": "a", "request_id": "r1", "timestamp": 1796115600, "model": "large", "error": "503"}
    | {"latency_ms": 200, "requested_model": "chat", "reasoning_effort": "high"},
    {"id": "b", "request_id": "r1", "timestamp": 1796115601, **CALL, "finish_reason": "length"}
    | {"latency_ms": 900, "requested_model": "chat-backup", "reasoning_effort": "high"},
    {"id": "c", "request_id": "r1", "timestamp": 1796115603, **CALL, "model": "small"}
    | {"latency_ms": 400, "reasoning_effort": "low", "params": PARAMS, "prompt": "Hi"},
    {"id": "d", "timestamp": 1796115605, **CALL, "model": "other", "call_type": "aembedding"},
]


def remove_gaps(run):
    """Return `run` without its `gaps`, which list task ids."""
    return run | {"gaps": None}


@pytest.mark.parametrize("output_path", ["w.jsonl", "w.parquet"])
@pytest.mark.parametrize("drop_text", [False, True])
def test_attempts_and_request_fields_round_trip(
    write_file, import_tasks, simulate_report, output_path, drop_text
):
    log_path = write_file("log.jsonl", TRAFFIC)
    routecli.import_logs(log_path, output_path, drop_text=drop_text)
    for policy in ("recorded", "middle"):
        expected = simulate_report(log_path, policy)
        actual = simulate_report(output_path, policy)
        for run_name in ("recorded", "baseline"):
            assert remove_gaps(actual[run_name]) == remove_gaps(expected[run_name])
        assert remove_gaps(actual["policies"][0]) == remove_gaps(expected["policies"][0])
    assert (actual["recorded"]["tasks"], actual["recorded"]["calls"]) == (2, 4)

    chat, embedding = import_tasks(output_path)
    assert (chat["requested_model"], chat["reasoning_effort"]) == ("chat", "low")
    assert chat.get("params") == (None if drop_text else PARAMS)
    assert embedding["call_type"] == "embedding"
    failed, truncated = chat["outcomes"]
    assert (failed["purpose"], failed["error"]) == ("attempt", "503")
    assert (truncated["finish_reason"], truncated["reasoning_effort"]) == ("length", "high")


def test_imported_attempts_and_their_logs_count_once(write_file, simulate_report):
    write_file("logs/a.jsonl", TRAFFIC)
    expected = simulate_report("logs")["recorded"]
    routecli.import_logs("logs", "logs/all.parquet")
    assert simulate_report("logs")["recorded"] == expected


@pytest.mark.parametrize("output_path", ["w.jsonl", "w.parquet"])
@pytest.mark.parametrize("value", PRIVATE_VALUES)
def test_no_field_keeps_private_value(write_file, output_path, value):
    call_fields = ("model", "context", "scored_by", "reasoning_effort", "finish_reason")
    text_fields = (*call_fields, "response", "error", "request_hash", "score_reason")
    call = CALL | dict.fromkeys(text_fields, value)
    task_fields = (*LABEL_FIELDS, "id", "call_id", "request_id", "prompt", "reference")
    row = call | dict.fromkeys(set(task_fields) - {"call_type"}, value)
    row["metadata"] = {"team": value, "caller": value, value: "yes", "tag": {value: True}}
    row["params"] = {"stop": [value], "seed": value}
    row["outcomes"] = [call | {"population": f"category={value}", "weight": 2}]
    routecli.import_logs(write_file("log.jsonl", [row]), output_path, drop_text=True)

    if output_path.endswith(".parquet"):
        text = json.dumps(pq.read_table(output_path).to_pylist(), ensure_ascii=False)
    else:
        text = Path(output_path).read_text("utf-8")
    assert '"input_tokens"' in text
    for fragment in (value, "merger", "ann", "555-0134", "555_0134", "11111111", "1111_1111"):
        assert fragment not in text


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("category", "high_school_government_and_politics"),
        ("agent", "ResearchAgent"),
        ("priority", "1"),
        ("metadata.version", "v1.2"),
        ("model", "claude-sonnet-4-5-20250929"),
        ("model", "claude-sonnet-4-5[1m]"),
        ("model", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("model", "acme/Llama-3.1-8B-Instruct-q4"),
        ("context", "0123456789abcdef"),
    ],
)
def test_ordinary_label_is_safe(field, value):
    assert is_safe_value(field, value)


def test_hashed_label_is_reported_and_can_be_kept(import_tasks):
    rows = [CALL | {"category": category} for category in ("code", "code review", "code review")]
    tasks = import_tasks(rows, drop_text=True)
    kept, hashed, hashed_again = tasks.get_column("category")
    assert kept == "code"
    assert hashed == hashed_again != "code review"
    assert tasks.warning_values["labels_hashed"] == {"field": "category", "count": 1}
    tasks = import_tasks(rows, drop_text=True, keep="category")
    assert tasks.get_column("category") == ["code", "code review", "code review"]


def test_sample_of_redacted_population_is_not_extrapolated(import_tasks):
    outcomes = [
        CALL | {"model": "small", "weight": 2, "population": "metadata.team=search"},
        CALL | {"model": "other", "weight": 2, "population": "metadata.owner=ann"},
    ]
    (task,) = import_tasks([CALL | {"outcomes": outcomes}], drop_text=True)
    kept, removed = task["outcomes"]
    assert (kept["population"], kept["weight"]) == ("metadata.team=search", 2)
    assert removed["selected"]
    assert removed.keys().isdisjoint({"population", "weight"})


def test_outcomes_join_and_splits_match_after_hashing(write_file, simulate_report):
    ids = [f"415-555-01{index:02}" for index in range(40)]
    rows = [
        CALL | {"id": task_id, "conversation": f"call {index % 30}", "output_tokens": index}
        for index, task_id in enumerate(ids)
    ]
    outcomes = [
        CALL | {"id": task_id, "model": model, "score": index / 40 * (model == "small")}
        for index, task_id in enumerate(ids)
        for model in ("small", "other")
    ]
    outcomes_path = write_file("outcomes.jsonl", outcomes)
    routecli.import_logs(write_file("log.jsonl", rows), "safe.jsonl", drop_text=True)
    expected, actual = (
        simulate_report(path, EVEN_SPLIT, outcomes=outcomes_path)["policies"][0]
        for path in ("log.jsonl", "safe.jsonl")
    )
    assert 0 < actual["quality"] == pytest.approx(expected["quality"])
    assert actual["models"] == expected["models"]
