"""The readers of coding agents' logs: Claude Code's telemetry, Gemini CLI, OpenCode and Copilot."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.agent_logs import encode_attributes, write_opencode_database
from routecli.catalog.sources.lookup import find_builtin_model

START_S = 1_796_904_000
TIMESTAMP = "2026-12-10T12:00:00Z"
COUNT_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
CLAUDE_ATTRIBUTES = {
    "session.id": "s",
    "model": "large",
    "input_tokens": 10,
    "output_tokens": 20,
    "cache_read_tokens": 300,
    "cache_creation_tokens": 4000,
    "duration_ms": 2000,
}


def get_counts(task):
    return [task.get(field, 0) for field in COUNT_FIELDS]


def write_document(path, document):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=2))
    return path


def build_claude_event(name="api_request", end_s=START_S + 2, **attributes):
    event = {
        "timeUnixNano": str(end_s * 10**9),
        "body": {"stringValue": f"claude_code.{name}"},
        "attributes": encode_attributes(CLAUDE_ATTRIBUTES | attributes),
    }
    resource = {"attributes": encode_attributes({"team": "search", "os.type": "linux"})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": [event]}]}]}


def build_claude_span(**attributes):
    span = {
        "traceId": "aa",
        "spanId": "bb",
        "name": "claude_code.llm_request",
        "startTimeUnixNano": str(START_S * 10**9),
        "endTimeUnixNano": str((START_S + 2) * 10**9),
        "attributes": encode_attributes(CLAUDE_ATTRIBUTES | {"model": "large[1m]"} | attributes),
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def test_claude_event_has_inclusive_input_and_start_time(import_tasks):
    event = build_claude_event(request_id="r", query_source="agent:builtin:Plan", effort="high")
    [task] = import_tasks([build_claude_event("tool_result"), event])
    assert get_counts(task) == [4310, 20, 300, 4000]
    assert (task["timestamp"], task["latency_ms"]) == (TIMESTAMP, 2000)
    assert (task["agent"], task["conversation"]) == ("subagent", "s/agent.builtin.Plan")
    assert (task["reasoning_effort"], task["metadata"]["team"]) == ("high", "search")


@pytest.mark.parametrize("identifiers", [{"request_id": "req_1"}, {}])
def test_claude_span_and_event_are_one_call(import_tasks, write_file, identifiers):
    span = build_claude_span(**identifiers)
    event = build_claude_event(cost_usd="0.5", **identifiers)
    separate_files = [write_file("a.jsonl", [span]), write_file("b.jsonl", [event])]
    for tasks in (import_tasks([span, event]), import_tasks(*separate_files)):
        assert [(task["model"], task["cost_usd"]) for task in tasks] == [("large", 0.5)]
    assert get_counts(import_tasks([span])[0]) == [4310, 20, 300, 4000]


def test_claude_events_with_equal_counts_and_no_id_are_separate_calls(import_tasks):
    assert len(import_tasks([build_claude_event(), build_claude_event(end_s=START_S + 9)])) == 2


@pytest.mark.parametrize(("unit", "expected"), [("cache_write", 0), ("cache_write_1h", 4000)])
def test_claude_cache_lifetime_follows_logged_cost(import_tasks, unit, expected):
    model = "claude-sonnet-4-5"
    get_rate = find_builtin_model(model).get_rate_card().get_base_rate
    counts = {"input": 10, "output": 20, "cache_read": 300, unit: 4000}
    cost_usd = sum(get_rate(name) * count for name, count in counts.items()) / 1e6
    [task] = import_tasks([build_claude_event(model=model, cost_usd=cost_usd)])
    assert task.get("cache_write_1h_tokens", 0) == expected


GEMINI_HEADER = {"sessionId": "s", "projectHash": "p", "kind": "main"}
GEMINI_PROMPT = {"id": "u", "type": "user", "content": [{"text": "Rename it"}]}
GEMINI_REPLY = {
    "id": "g",
    "timestamp": TIMESTAMP,
    "type": "gemini",
    "model": "large",
    "tokens": {"input": 1000, "output": 10, "cached": 800, "thoughts": 40, "tool": 5},
}


def test_gemini_reply_is_billed_once_even_if_rewound(import_tasks, small_splits):
    rows = [GEMINI_HEADER, GEMINI_PROMPT, GEMINI_REPLY | {"tokens": None}, GEMINI_REPLY]
    rows += [{"$set": {"messages": [GEMINI_PROMPT, GEMINI_REPLY]}}, {"$rewindTo": "u"}]
    [task] = import_tasks(rows)
    assert get_counts(task) == [1005, 50, 800, 0]
    assert (task["reasoning_tokens"], task["prompt"]) == (40, "Rename it")


def test_gemini_directory_merges_migrated_document(import_tasks, write_file):
    messages = [GEMINI_PROMPT, GEMINI_REPLY]
    write_document("tmp/chats/a.json", GEMINI_HEADER | {"messages": messages})
    write_file("tmp/chats/a.jsonl", [GEMINI_HEADER, *messages, GEMINI_REPLY | {"id": "h"}])
    write_file("tmp/chats/b.jsonl", [GEMINI_HEADER | {"sessionId": "t"}, GEMINI_REPLY])
    prompt = {"sessionId": "s", "messageId": 0, "type": "user", "message": "Rename it"}
    write_document("tmp/logs.json", [prompt | {"timestamp": TIMESTAMP}])
    assert sorted(import_tasks("tmp").get_column("conversation")) == ["s", "s", "t"]


OPENCODE_TOKENS = {"input": 100, "output": 50, "reasoning": 30, "cache": {"read": 7, "write": 3}}
OPENCODE_PROMPT = {
    "info": {"id": "msg_0", "sessionID": "ses_1", "role": "user", "time": {"created": 1}},
    "parts": [{"type": "text", "text": "Go"}, {"type": "text", "text": "x", "synthetic": True}],
}


def build_opencode_reply(parts=(), **fields):
    info = {"id": "msg_1", "sessionID": "ses_1", "role": "assistant", "modelID": "large"}
    info |= {"time": {"created": START_S * 1000}, "cost": 0, "tokens": OPENCODE_TOKENS}
    return {"info": info | fields, "parts": list(parts)}


def test_opencode_sources_hold_one_call(import_tasks):
    step = {"type": "step-finish", "cost": 0, "tokens": OPENCODE_TOKENS}
    reply = build_opencode_reply([step])
    session = {"id": "ses_1", "projectID": "global", "version": "1", "tokens": OPENCODE_TOKENS}
    write_document("data/export.json", {"info": session, "messages": [OPENCODE_PROMPT, reply]})
    write_document("data/storage/session/ses_1.json", session)
    write_document("data/storage/message/msg_1.json", reply["info"])
    write_document("data/storage/part/1.json", step | {"sessionID": "ses_1", "messageID": "msg_1"})
    write_opencode_database(Path("data/opencode.db"), [reply, OPENCODE_PROMPT])
    for source in ("data", "data/export.json", "data/opencode.db", "data/storage"):
        [task] = import_tasks(source)
        assert get_counts(task) == [110, 80, 7, 3]
        assert "cost_usd" not in task
        assert task.get("prompt") == (None if source == "data/storage" else "Go")


@pytest.mark.parametrize(
    ("model", "total", "expected"),
    [("gpt-5", 190, 80), ("gpt-5", 160, 50), ("gpt-5", None, 50), ("gemini-2.5-pro", None, 80)],
)
def test_opencode_reasoning_is_counted_once(import_tasks, model, total, expected):
    reply = build_opencode_reply(modelID=model, tokens=OPENCODE_TOKENS | {"total": total})
    assert import_tasks([reply]).get_column("output_tokens") == [expected]


def test_opencode_bills_each_step(import_tasks):
    steps = [{"type": "step-finish", "tokens": {"input": count}} for count in (60, 100)]
    tasks = import_tasks([build_opencode_reply(steps, tokens={"input": 100})])
    assert sorted(tasks.get_column("input_tokens")) == [60, 100]


def test_opencode_fork_is_not_billed_again(import_tasks):
    parent = build_opencode_reply(id="msg_" + "a" * 26)
    fork = build_opencode_reply(id="msg_" + "b" * 26, sessionID="ses_2")
    assert len(import_tasks([parent, fork])) == 1


def test_opencode_database_includes_write_ahead_log_and_newer_table(import_tasks):
    path = Path("opencode.db")
    write_opencode_database(path, [build_opencode_reply()])
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(
            "CREATE TABLE session_message (id, session_id, type, time_created, data)"
        )
        for name, time_ms in [("copy", START_S * 1000), ("new", START_S * 1000 + 5000)]:
            data = {"model": {"id": "small"}, "time": {"created": time_ms}, "tokens": {"input": 9}}
            row = (name, "ses_1", "assistant", time_ms, json.dumps(data))
            connection.execute("INSERT INTO session_message VALUES (?, ?, ?, ?, ?)", row)
        assert import_tasks(path).get_column("model") == ["large", "small"]


def test_other_database_is_rejected(get_input_error):
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE message (id)")
    assert "SQLite" in get_input_error("other.db")


def build_copilot_events(*events):
    start = ("session.start", {"sessionId": "s", "selectedModel": "large"})
    return [
        {"type": name, "data": data, "id": f"e{index}", "parentId": None, "timestamp": TIMESTAMP}
        for index, (name, data) in enumerate([start, *events])
    ]


def build_copilot_reply(output_tokens):
    return "assistant.message", {"outputTokens": output_tokens}


def build_copilot_shutdown(count, input_tokens, output_tokens):
    usage = {"inputTokens": input_tokens, "outputTokens": output_tokens, "cacheReadTokens": count}
    metrics = {"requests": {"count": count, "cost": 3}, "usage": usage}
    return "session.shutdown", {"modelMetrics": {"large": metrics}}


@pytest.mark.parametrize("last_totals", [(3, 3000, 70), (2, 2000, 60)], ids=["cumulative", "reset"])
def test_copilot_resume_bills_only_new_calls(import_tasks, last_totals):
    first_process = [build_copilot_reply(10), build_copilot_shutdown(1, 1000, 10)]
    second_process = [build_copilot_reply(30)] * 2 + [build_copilot_shutdown(*last_totals)]
    events = build_copilot_events(*first_process, ("session.resume", {}), *second_process)
    tasks = import_tasks(events)
    assert sorted(map(get_counts, tasks)) == [[1000, 10, 1, 0], [2000, 60, 2, 0]]
    assert tasks.get_column("cost_usd") == [None, None]


@pytest.mark.parametrize("is_resumed", [False, True])
def test_copilot_crash_leaves_input_unknown(import_tasks, is_resumed):
    events = [build_copilot_reply(10), build_copilot_shutdown(1, 1000, 10), build_copilot_reply(25)]
    if is_resumed:
        events += [("session.resume", {}), build_copilot_reply(5)]
        events += [build_copilot_shutdown(2, 1500, 15)]
    tasks = import_tasks(build_copilot_events(*events))
    counts = {task["output_tokens"]: task.get("input_tokens") for task in tasks}
    assert counts == {10: 1000, 25: None} | ({5: 500} if is_resumed else {})
    assert tasks.warning_values["copilot_input_unknown"] == {"count": 1}
