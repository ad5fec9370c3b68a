import routecli
from routecli.workload.chat.request import ChatRequest


def get_outcome_input_tokens(task):
    return [outcome["input_tokens"] for outcome in task["outcomes"]]


def test_outcome_without_input_tokens_inherits_the_logged_count(import_tasks):
    outcomes = [
        {"model": "small", "response": "yo"},
        {"model": "gpt-4o", "response": "yo", "input_tokens": 1900},
        {"model": "small", "response": "easy", "purpose": "classify"},
    ]
    task = {"prompt": "hi", "model": "large", "response": "hello", "outcomes": outcomes}
    task_with_count, task_without_count = import_tasks([task | {"input_tokens": 2000}, task])
    assert get_outcome_input_tokens(task_with_count) == [2000, 1900, 8]
    assert get_outcome_input_tokens(task_without_count) == [8, 1900, 8]


def test_ingestion_and_live_calls_count_the_same_input_tokens(import_tasks):
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "hi"}]
    tools = [{"type": "function", "function": {"name": "ls", "parameters": {}}}]
    (task,) = import_tasks(
        [{"messages": messages, "tools": tools, "model": "small", "response": "yo"}]
    )
    assert task["input_tokens"] == ChatRequest(messages, tools).estimated_input_tokens


def test_request_beside_calls_keeps_its_released_id_and_prefers_a_logged_count(
    write_file, import_tasks
):
    outcome = {"model": "gpt-4o", "input_tokens": 1000, "output_tokens": 5}
    rows = [
        {"model": "gpt-4o", "input_tokens": 5, "output_tokens": 5},
        {"prompt": "What is the capital of France?"},
        {"prompt": "Name a prime.", "outcomes": [outcome]},
    ]
    path = write_file("mixed.jsonl", rows)
    assert sorted(import_tasks(path).get_column("input_tokens")) == [5, 14, 1000]
    # Version 0.1.0 derived these ids, and outcomes files store them.
    assert set(routecli.simulate("gpt-4o", path).ledger()["task"]) == {
        "auto-68ba95aa3bbbf79a",
        "auto-a1aeb7e032474959",
        "auto-e35667e5b8cfd323",
    }
