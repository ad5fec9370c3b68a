"""The `codex` format."""

import pytest


def build_rollout(session_id, events, hour=9, parent_id=None):
    """Build the rows of a rollout from `events`, a list of (kind, input tokens).

    The kind `count` is a `token_count` event that increases the cumulative usage, and `repeat` is
    one that does not. Any other kind is the response id of a `token_usage_record`.
    """

    def build_row(row_type, **payload):
        return {"timestamp": f"2026-12-01T{hour:02}:00:00Z", "type": row_type, "payload": payload}

    rows = [
        build_row("session_meta", id=session_id, forked_from_id=parent_id),
        build_row("turn_context", model="large"),
        build_row("event_msg", type="user_message", message="Add a test"),
        build_row("response_item", role="user", content="<environment_context>"),
        build_row("event_msg", type="token_count", info=None),
    ]
    cumulative_tokens = 0
    for kind, input_tokens in events:
        usage = {"input_tokens": input_tokens, "cached_input_tokens": 5, "output_tokens": 1}
        if kind not in ("count", "repeat"):
            rows.append(build_row("token_usage_record", response_id=kind, usage=usage))
            continue
        if kind == "count":
            cumulative_tokens += input_tokens
        info = {"total_token_usage": {"input_tokens": cumulative_tokens}, "last_token_usage": usage}
        rows.append(build_row("event_msg", type="token_count", info=info))
    return rows


def test_token_count_is_a_call_only_if_cumulative_usage_changes(import_tasks):
    tasks = import_tasks(build_rollout("a", [("count", 100), ("repeat", 100), ("count", 100)]))
    assert tasks.get_column("input_tokens") == [100, 100]
    assert tasks.get_column("prompt") == ["Add a test"] * 2


def test_nested_forks_bill_each_call_once_at_original_time(write_file, import_tasks):
    events = [("count", 100), ("count", 200), ("count", 300)]
    write_file("logs/1.jsonl", build_rollout("grandchild", events, hour=11, parent_id="child"))
    write_file("logs/2.jsonl", build_rollout("child", events[:2], hour=10, parent_id="parent"))
    write_file("logs/3.jsonl", build_rollout("parent", events[:1], hour=9))
    calls = [
        (task["input_tokens"], task["conversation"], task["timestamp"])
        for task in import_tasks("logs")
    ]
    assert sorted(calls) == [
        (100, "parent", "2026-12-01T09:00:00Z"),
        (200, "child", "2026-12-01T10:00:00Z"),
        (300, "grandchild", "2026-12-01T11:00:00Z"),
    ]


def test_unrelated_sessions_with_equal_counts_are_not_merged(write_file, import_tasks):
    for session_id in ("a", "b"):
        rows = build_rollout(session_id, [("count", 100), ("count", 200)])
        write_file(f"logs/{session_id}.jsonl", rows)
    assert len(import_tasks("logs")) == 4


@pytest.mark.parametrize(
    "events",
    [
        [("count", 100), ("resp1", 100), ("count", 200), ("resp2", 200)],
        [("resp1", 100), ("count", 100), ("resp2", 200), ("count", 200)],
    ],
)
def test_usage_record_and_token_count_of_one_call_are_merged(import_tasks, events):
    assert import_tasks(build_rollout("a", events)).get_column("input_tokens") == [100, 200]


def test_subagent_copy_of_parent_calls_is_deduplicated(write_file, import_tasks):
    child_rows = build_rollout("child", [("count", 100), ("count", 200)], hour=10)
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}
    child_rows[0]["payload"]["source"] = source
    write_file("logs/1.jsonl", build_rollout("parent", [("resp1", 100), ("count", 100)]))
    write_file("logs/2.jsonl", child_rows)
    tasks = import_tasks("logs")
    assert tasks.get_column("input_tokens") == [100, 200]
    assert tasks.get_column("agent") == ["main", "subagent"]


def test_usage_record_with_different_counts_is_a_separate_call(import_tasks):
    tasks = import_tasks(build_rollout("a", [("count", 100), ("resp2", 900)]))
    assert tasks.get_column("input_tokens") == [100, 900]


def test_thread_settings_set_service_tier_of_later_calls(import_tasks):
    rows = build_rollout("a", [("count", 100), ("count", 200)])
    settings = {"type": "thread_settings_applied", "thread_settings": {"service_tier": "priority"}}
    rows.insert(-1, {"type": "event_msg", "payload": settings})
    assert import_tasks(rows).get_column("service_tier") == [None, "priority"]
