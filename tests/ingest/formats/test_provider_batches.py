"""The `batch` format."""

import pytest

from tests.ingest.formats.builders import (
    GEMINI_REQUEST,
    GEMINI_RESPONSE,
    build_anthropic_message,
    build_chat_completion,
)


def build_request_row(custom_id, prompt):
    body = {"model": "large", "messages": [{"role": "user", "content": prompt}]}
    return {"custom_id": custom_id, "method": "POST", "body": body}


def build_result_row(custom_id, body):
    return {"custom_id": custom_id, "response": {"status_code": 200, "body": body}, "error": None}


@pytest.mark.parametrize("step", [1, -1], ids=["input_first", "output_first"])
def test_result_joins_request_with_batch_tier(write_file, import_tasks, step):
    paths = [
        write_file("in.jsonl", [build_request_row("r1", "Hi")]),
        write_file("out.jsonl", [build_result_row("r1", build_chat_completion())]),
    ]
    (task,) = import_tasks(*paths[::step])
    assert (task["id"], task["prompt"], task["response"]) == ("r1", "Hi", "Hello")
    assert (task["input_tokens"], task["service_tier"]) == (1000, "batch")


def test_results_with_ambiguous_custom_id_are_billed_without_prompt(write_file, import_tasks):
    for index, prompt in enumerate(["Hi", "Something else"]):
        body = build_chat_completion(f"chatcmpl-{index:020}", model=f"m{index}")
        write_file(f"logs/in{index}.jsonl", [build_request_row("r1", prompt)])
        write_file(f"logs/out{index}.jsonl", [build_result_row("r1", body)])
    tasks = import_tasks("logs")
    assert tasks.get_column("model") == ["m0", "m1"]
    assert tasks.get_column("prompt") == [None, None]
    assert "ambiguous_batch_request_id" in tasks.warning_values


def test_failed_anthropic_results_are_skipped_with_warning(import_tasks):
    rows = [
        {"custom_id": "r0", "result": {"type": "succeeded", "message": build_anthropic_message()}},
        {"custom_id": "r1", "result": {"type": "expired"}},
        {"custom_id": "r2", "result": {"type": "errored"}},
    ]
    tasks = import_tasks(rows)
    assert tasks.get_column("service_tier") == ["batch"]
    assert tasks.warning_values["batch_failed_results_skipped"] == {"count": 2}


def test_groq_model_is_qualified_with_provider(import_tasks, monkeypatch):
    # The real function's result depends on the price libraries.
    monkeypatch.setattr(
        "routecli.ingest.formats.provider_responses.qualify_model_name",
        lambda model, provider: f"{provider}/{model}",
    )
    body = build_chat_completion(x_groq={"id": "req_1"})
    assert import_tasks([build_result_row("r1", body)]).get_column("model") == ["groq/large"]


def test_successful_vertex_result_has_batch_tier(import_tasks):
    row = {"status": "", "processed_time": "2026-12-01T09:00:00Z", "request": GEMINI_REQUEST}
    succeeded = row | {"response": GEMINI_RESPONSE}
    failed = row | {"status": "Bad Request", "response": {}}
    assert import_tasks([succeeded, failed]).get_column("service_tier") == ["batch"]
