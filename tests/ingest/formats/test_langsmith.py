"""The `langsmith` format."""

import json

import pytest

from benchmarks.logs import Call
from benchmarks.platform_logs import iter_langsmith_rows
from tests.ingest.formats.builders import build_chat_completion


def build_run(run_id, run_type="llm", parent_run_id="root", **overrides):
    return {
        "id": run_id,
        "name": run_id,
        "run_type": run_type,
        "trace_id": "root",
        "parent_run_id": parent_run_id,
        "session_id": "project",
        "start_time": "2026-12-01 09:00:00",
        "end_time": "2026-12-01 09:00:02",
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "total_cost": "0.015",
        "extra": {"metadata": {"ls_model_name": "large"}},
        **overrides,
    }


ROOT = build_run("root", "chain", None, extra={"metadata": {"thread_id": "t1"}}, tags=["env:prod"])
CALLS = [build_run("a"), build_run("b")]
CONTENTS_BY_CONTAINER = {
    "lines": [ROOT, *CALLS, CALLS[0]],
    "page": json.dumps({"runs": [ROOT, *CALLS], "cursors": {}}, indent=2),
    "tree": json.dumps(ROOT | {"child_runs": CALLS}, indent=2),
}


@pytest.mark.parametrize("container", CONTENTS_BY_CONTAINER)
def test_only_llm_runs_are_calls(import_tasks, container):
    tasks = import_tasks(CONTENTS_BY_CONTAINER[container])
    fields = ("id", "model", "input_tokens", "cost_usd", "latency_ms", "conversation")
    assert [[task[field] for field in fields] for task in tasks] == [
        ["a", "large", 1000, 0.015, 2000, "t1"],
        ["b", "large", 1000, 0.015, 2000, "t1"],
    ]
    assert tasks[0]["metadata"] == {"name": "a", "trace_name": "root", "env": "prod"}


def test_token_details_are_parts_of_counts(import_tasks):
    run = build_run(
        "a", prompt_token_details={"cache_read": 600}, completion_token_details={"reasoning": 70}
    )
    (task,) = import_tasks([run])
    fields = ("input_tokens", "cache_read_tokens", "output_tokens", "reasoning_tokens")
    assert [task[field] for field in fields] == [1000, 600, 100, 70]


def test_langchain_messages_are_converted(import_tasks):
    call = Call(0, request_chars=40)
    (task,) = import_tasks(list(iter_langsmith_rows(call)))
    assert task["messages"] == call.messages
    assert (task["response"], task["finish_reason"]) == (call.response_text, "stop")


def test_wrapped_client_run_uses_its_bodies(import_tasks):
    inputs = {"model": "alias", "temperature": 0.5, "messages": [{"role": "user", "content": "Hi"}]}
    counts = {"prompt_tokens": None, "completion_tokens": None}
    run = build_run("a", inputs=inputs, outputs=build_chat_completion(), extra=None, **counts)
    (task,) = import_tasks([run])
    fields = ("model", "requested_model", "input_tokens", "params")
    assert [task[field] for field in fields] == ["large", "alias", 1000, {"temperature": 0.5}]


def test_unfinished_run_is_partial(import_tasks):
    counts = {"prompt_tokens": 0, "completion_tokens": 0, "total_cost": None}
    tasks = import_tasks([build_run("a"), build_run("b", outputs=None, end_time="None", **counts)])
    assert tasks.get_column("is_partial") == [None, True]


def test_export_of_root_runs_names_the_fix(get_input_error):
    assert "run_type llm" in get_input_error([ROOT | {"total_tokens": 1100}])
