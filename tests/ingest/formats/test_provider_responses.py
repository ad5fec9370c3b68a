"""The `api` format: response bodies, request-response pairs and streams."""

import json

import pytest

from tests.ingest.formats.builders import (
    CHAT_USAGE,
    GEMINI_REQUEST,
    GEMINI_RESPONSE,
    LOOKUP_FUNCTION,
    build_anthropic_message,
    build_chat_completion,
)

ANTHROPIC_REQUEST = {
    "system": [{"type": "text", "text": "Be brief"}],
    "tools": [
        {"name": "lookup", "description": "Finds an order", "input_schema": {"type": "object"}}
    ],
    "messages": [
        {"role": "user", "content": "Where is it?"},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "lookup", "name": "lookup", "input": {}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "lookup", "content": "Sent"}],
        },
    ],
}
RESPONSES_API_REQUEST = {
    "instructions": "Be brief",
    "tools": [{"type": "function", **LOOKUP_FUNCTION}],
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Where is it?"}]},
        {"type": "function_call", "call_id": "lookup", "name": "lookup", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "lookup", "output": "Sent"},
    ],
}
RESPONSES_API_BODY = {
    "object": "response",
    "model": "large",
    "output": [
        {"type": "reasoning", "summary": []},
        {"type": "message", "content": [{"type": "output_text", "text": "Hello"}]},
    ],
    "usage": {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100},
}
USAGE_CHUNK = build_chat_completion(object="chat.completion.chunk")
TEXT_CHUNK = USAGE_CHUNK | {"usage": None}
ANTHROPIC_START_MESSAGE = build_anthropic_message() | {
    "content": [],
    "usage": {"input_tokens": 1000, "output_tokens": 1},
}


def format_sse_stream(*events):
    frames = [f"event: any\ndata: {json.dumps(event)}\n\n" for event in events]
    return "".join(frames) + "data: [DONE]\n"


@pytest.mark.parametrize(
    "body",
    [build_chat_completion(), build_anthropic_message(), GEMINI_RESPONSE, RESPONSES_API_BODY],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_response_body_is_parsed_as_one_call(import_tasks, body, indent):
    tasks = import_tasks(json.dumps(body, indent=indent) + "\n")
    values = [tasks[0][field] for field in ("model", "input_tokens", "output_tokens", "response")]
    assert values == ["large", 1000, 100, "Hello"]
    assert tasks.result.files == {"api": 1}


@pytest.mark.parametrize("request_body", [ANTHROPIC_REQUEST, GEMINI_REQUEST, RESPONSES_API_REQUEST])
def test_request_is_converted_to_openai_messages(import_tasks, request_body):
    exchange = {"request": request_body, "response": build_anthropic_message()}
    (task,) = import_tasks([exchange | {"category": "orders", "team": "shop"}])
    function_call = {"name": "lookup", "arguments": "{}"}
    tool_call = {"id": "lookup", "type": "function", "function": function_call}
    assert task["messages"] == [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "content": "", "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "lookup", "content": "Sent"},
    ]
    assert task["tools"] == [{"type": "function", "function": LOOKUP_FUNCTION}]
    assert (task["prompt"], task["category"]) == ("Where is it?", "orders")
    assert task["metadata"] == {"team": "shop"}
    assert "is_excerpt" not in task


@pytest.mark.parametrize(
    "request_body",
    [
        {"input": "And then?", "previous_response_id": "resp_1"},
        {"messages": [{"role": "user", "content": [{"type": "image", "source": {}}]}]},
    ],
)
def test_unconvertible_request_is_marked_as_excerpt(import_tasks, request_body):
    tasks = import_tasks([{"request": request_body, "response": RESPONSES_API_BODY}])
    assert tasks.get_column("is_excerpt") == [True]


def test_overlapping_exports_are_deduplicated_without_merging_short_ids(write_file, import_tasks):
    rows = [
        build_chat_completion(),
        build_chat_completion("chatcmpl-7", created=1796115600, model="m0"),
        build_chat_completion("chatcmpl-7", created=1796115601, model="m1"),
    ]
    tasks = import_tasks(write_file("a.jsonl", rows), write_file("b.jsonl", rows))
    assert tasks.get_column("model") == ["large", "m0", "m1"]


def test_stream_chunks_merge_and_http_error_has_no_tokens(import_tasks):
    error_response = {"status_code": 429, "body": {"error": {"message": "Slow down"}}}
    failed_exchange = {"request": {"model": "large", "input": "Hi"}, "response": error_response}
    tasks = import_tasks([TEXT_CHUNK, TEXT_CHUNK, USAGE_CHUNK, failed_exchange])
    assert tasks.get_column("output_tokens") == [100, None]
    assert tasks[1]["error"].startswith("429")


def test_schema_error_includes_location(get_input_error):
    message = get_input_error([build_chat_completion(), {"hello": "world"}])
    assert message.startswith("log.jsonl:2: ")
    assert "--skip-bad-rows" in message


def test_blocked_prompt_without_candidates_is_billed(import_tasks):
    tasks = import_tasks([GEMINI_RESPONSE | {"candidates": []}])
    assert tasks.get_column("input_tokens") == [1000]


def test_embedding_response_is_a_call_without_metadata(import_tasks):
    body = {"object": "list", "data": [{"embedding": [0.5]}], "model": "small"}
    (task,) = import_tasks([body | {"usage": {"prompt_tokens": 8}}])
    assert (task["input_tokens"], task.get("metadata")) == (8, None)


@pytest.mark.parametrize(
    "stream",
    [
        [TEXT_CHUNK, USAGE_CHUNK],
        {"status_code": 200, "body": format_sse_stream(USAGE_CHUNK, TEXT_CHUNK)},
        format_sse_stream(
            {"response": RESPONSES_API_BODY | {"status": "queued"}},
            {"response": RESPONSES_API_BODY | {"status": "completed"}},
        ),
        format_sse_stream(
            {"message": ANTHROPIC_START_MESSAGE},
            {"usage": {"input_tokens": None, "output_tokens": 100}},
        ),
    ],
)
def test_logged_stream_is_billed_from_merged_usage(import_tasks, stream):
    (task,) = import_tasks([{"request": {"model": "large", "input": "Hi"}, "response": stream}])
    assert (task["input_tokens"], task["output_tokens"]) == (1000, 100)


def test_error_without_request_is_skipped_with_warning(import_tasks):
    error_body = {"type": "error", "error": {"type": "overloaded_error"}}
    tasks = import_tasks([build_anthropic_message(), error_body])
    assert len(tasks) == 1
    assert tasks.warning_values == {"api_errors_without_request_skipped": {"count": 1}}


def test_native_row_with_stop_reason_is_not_a_response_body(import_tasks):
    row = {"model": "large", "usage": CHAT_USAGE, "stop_reason": "end_turn", "team": "ads"}
    (task,) = import_tasks([row])
    assert task["metadata"]["team"] == "ads"


def test_native_row_with_content_parts_is_not_a_stream(import_tasks):
    row = {"prompt": "Hi", "model": "large", "response": [{"type": "text", "text": "Hello"}]}
    assert import_tasks([row]).get_column("response") == ["Hello"]


@pytest.mark.parametrize("step", [1, -1], ids=["success_first", "failure_first"])
def test_cookbook_rows_are_parsed_as_exchanges(import_tasks, step):
    request_body = {"model": "large", "messages": [{"role": "user", "content": "Hi"}]}
    rows = [
        [request_body, build_chat_completion(), {"row": "a"}],
        [request_body, ["Rate limit reached"]],
    ]
    succeeded, failed = import_tasks(rows[::step])[::step]
    assert (succeeded["prompt"], succeeded["input_tokens"]) == ("Hi", 1000)
    assert succeeded["metadata"] == {"row": "a"}
    assert (failed["model"], failed["error"]) == ("large", "Rate limit reached")


def test_array_of_two_responses_is_not_a_cookbook_row(import_tasks):
    document = json.dumps([build_chat_completion(), build_anthropic_message()]) + "\n"
    assert len(import_tasks(document)) == 2
