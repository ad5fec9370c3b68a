"""The fields that describe a request, and the links between its attempts, in each log format."""

import json

import pytest

from routecli.api.run_context import read_workload
from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.retry_chains import MAX_RETRY_DELAY_S
from routecli.workload.features import ScanRequirements
from tests.ingest.formats.builders import (
    CHAT_USAGE,
    build_assistant_row,
    build_chat_completion,
    format_csv,
)
from tests.ingest.formats.test_langfuse import build_observation
from tests.ingest.formats.test_litellm import build_spend_log
from tests.ingest.formats.test_otel import (
    CALL_ATTRIBUTES,
    CHAT_ATTRIBUTES,
    build_export,
    build_span,
)

START_S = 1796115600
MESSAGES = [{"role": "user", "content": "Hi"}]
PARAMS = {
    "temperature": 0.2,
    "max_tokens": 50,
    "stop": ["END"],
    "response_format": {"type": "json_object"},
    "reasoning_effort": "low",
}
CREDENTIALS = {"api_key": "sk-secret", "extra_headers": {"Authorization": "Bearer secret"}}
TRUNCATED_CHOICES = [{"finish_reason": "length", "message": {"content": "{"}}]
REQUEST = {"model": "chat", "messages": MESSAGES, **PARAMS, **CREDENTIALS}


def build_payload(call_id, offset_s, *, has_failed=False, **overrides):
    """Build the StandardLoggingPayload of a one-second call that starts at `offset_s`."""
    row = {
        "id": call_id if has_failed else f"chatcmpl-0123456789-{call_id}-{offset_s}",
        "litellm_call_id": call_id,
        "trace_id": "trace",
        "call_type": "acompletion",
        "status": "failure" if has_failed else "success",
        "startTime": START_S + offset_s,
        "endTime": START_S + offset_s + 1,
        "model": "large" if has_failed else "small",
        "model_group": "chat" if has_failed else "chat-backup",
        "response_cost": 0,
        "messages": MESSAGES,
    }
    details = {"error_information": {"error_code": "503"}} if has_failed else CHAT_USAGE
    return row | details | overrides


def build_truncated_spend_log():
    return build_spend_log(
        "a",
        model_group="chat-backup",
        proxy_server_request=json.dumps(REQUEST),
        response=json.dumps({"choices": TRUNCATED_CHOICES}),
    )


def count_attempts(tasks):
    return [len(task.get("outcomes", ())) + 1 for task in tasks]


TRUNCATED_LOGS = {
    "litellm payload": [
        build_payload(
            "a",
            0,
            model_group="chat",
            model_parameters=PARAMS | CREDENTIALS,
            response={"choices": TRUNCATED_CHOICES},
        )
    ],
    "litellm csv": format_csv([build_truncated_spend_log()]),
    "api": [
        {"request": REQUEST, "response": build_chat_completion() | {"choices": TRUNCATED_CHOICES}}
    ],
    "genai": [
        build_export(
            build_span(
                1,
                CALL_ATTRIBUTES
                | {
                    "gen_ai.request.model": "chat",
                    "gen_ai.response.model": "large",
                    "gen_ai.request.temperature": 0.2,
                    "gen_ai.request.max_tokens": 50,
                    "gen_ai.request.stop_sequences": '["END"]',
                    "gen_ai.request.reasoning_effort": "low",
                    "gen_ai.output.type": "json",
                    "gen_ai.response.finish_reasons": '["length"]',
                },
            )
        )
    ],
    "openinference": [
        build_export(
            build_span(
                1,
                {
                    "openinference.span.kind": "LLM",
                    "llm.model_name": "large",
                    "llm.token_count.prompt": 9,
                    "llm.invocation_parameters": json.dumps(REQUEST),
                    "llm.finish_reason": "length",
                },
            )
        )
    ],
}


@pytest.mark.parametrize("log_name", TRUNCATED_LOGS)
def test_request_fields_are_read_without_credentials(import_tasks, log_name):
    (task,) = import_tasks(TRUNCATED_LOGS[log_name])
    assert task["params"] == PARAMS
    assert (task["requested_model"], task["reasoning_effort"]) == ("chat", "low")
    assert task["finish_reason"] == "length"
    assert "secret" not in json.dumps(task)


@pytest.mark.parametrize("log_name", TRUNCATED_LOGS)
def test_scan_without_text_finds_truncation_and_effort(write_file, log_name):
    path = write_file("log.jsonl", TRUNCATED_LOGS[log_name])
    workload = read_workload(path, ModelCatalog(), ScanRequirements(), {"workers": 1})
    assert workload.outcomes.is_truncated.tolist() == [True]
    assert workload.outcomes.reasoning_effort.get_name(0) == "low"


def test_langfuse_default_parameters_are_left_out(import_tasks):
    parameters = {"temperature": 1, "top_p": 1, "max_tokens": "Infinity", "seed": 7}
    usage = {"input": 9, "output": 9}
    (task,) = import_tasks([build_observation("g", usage, modelParameters=parameters)])
    assert task["params"] == {"seed": 7}


def test_litellm_keeps_params_and_metadata_of_redacted_request(import_tasks):
    messages = [{"role": "user", "content": "redacted-by-litellm"}]
    (task,) = import_tasks([build_payload("a", 0, messages=messages, model_parameters=PARAMS)])
    assert task["params"] == PARAMS
    assert task["metadata"] == {"model_group": "chat-backup", "call_type": "acompletion"}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (build_payload("a", 0, call_type="aembedding"), "embedding"),
        (build_payload("a", 0, call_type="atranscription"), "audio"),
        (build_payload("a", 0, call_type="arerank"), "rerank"),
        (build_payload("a", 0, call_type="anthropic_messages"), None),
        ({"object": "list", "model": "large", "usage": {"prompt_tokens": 9}}, "embedding"),
        (
            {
                "request": {"url": "https://embed.example/v1/chat/completions", "body": REQUEST},
                "response": build_chat_completion(),
            },
            None,
        ),
        (build_observation("g", {"input": 9}, type="EMBEDDING"), "embedding"),
        (
            build_export(build_span(1, CALL_ATTRIBUTES | {"gen_ai.operation.name": "embeddings"})),
            "embedding",
        ),
    ],
)
def test_call_type_is_read_for_model_that_catalog_lacks(import_tasks, row, expected):
    assert import_tasks([row]).get_column("call_type") == [expected]


@pytest.mark.parametrize("call_ids", ["aaa", "abc"], ids=["proxy", "router"])
@pytest.mark.parametrize("step", [1, -1])
def test_litellm_retry_and_fallback_are_one_task(import_tasks, call_ids, step):
    metadata = {"user_api_key_request_route": "/chat/completions"} if call_ids == "aaa" else {}
    rows = [
        build_payload(call_id * 20, index * 2, has_failed=index < 2, metadata=metadata)
        for index, call_id in enumerate(call_ids)
    ]
    (task,) = import_tasks(rows[::step])
    assert (task["model"], task["requested_model"]) == ("small", "chat")
    attempts = [(call["purpose"], call["model"], call["error"]) for call in task["outcomes"]]
    assert attempts == [("attempt", "large", "503")] * 2


@pytest.mark.parametrize(
    "rows",
    [
        [build_payload("a", 0), build_payload("b", 2)],
        [build_payload("a", 0), build_payload("b", 2, has_failed=True)],
        [build_payload("a", 0, has_failed=True), build_payload("b", 0.1)],
        [build_payload("a", 0, has_failed=True), build_payload("b", MAX_RETRY_DELAY_S + 2)],
        [build_payload("a", 0, has_failed=True), build_payload("b", 2, trace_id="other")],
        [build_payload("a", 0, has_failed=True), build_payload("b", 2, messages="Bye")],
    ],
    ids=["repeated", "later failure", "concurrent", "too late", "other trace", "other prompt"],
)
def test_requests_of_one_session_stay_separate(import_tasks, rows):
    assert count_attempts(import_tasks(rows)) == [1, 1]


def test_overlapping_exports_count_each_attempt_once(write_file, import_tasks):
    rows = [build_payload("a", 0, has_failed=True), build_payload("b", 2), build_payload("c", 4)]
    write_file("logs/a.jsonl", rows[:2])
    write_file("logs/b.jsonl", rows)
    assert count_attempts(import_tasks("logs")) == [2, 1]


def test_failed_span_and_its_sibling_retry_are_one_task(import_tasks):
    prompt = {"gen_ai.input.messages": json.dumps(MESSAGES)}
    failure = build_span(2, CHAT_ATTRIBUTES | prompt, 1, status={"code": 2, "message": "429"})
    retry_times = {"startTimeUnixNano": (START_S + 2) * 10**9, "endTimeUnixNano": None}
    retry = build_span(3, CALL_ATTRIBUTES | prompt, 1, **retry_times)
    assert count_attempts(import_tasks([build_export(failure, retry)])) == [2]


def test_each_cookbook_error_is_an_attempt(import_tasks):
    (task,) = import_tasks([[REQUEST, ["429 slow down", "503 busy"]]])
    assert (task["outcomes"][0]["error"], task["error"]) == ("429 slow down", "503 busy")


@pytest.mark.parametrize("message_id", ["relay", "msg_constant_0123456789"])
def test_claude_code_replies_with_one_gateway_id_are_separate_calls(import_tasks, message_id):
    rows = []
    for input_tokens, output_tokens in [(0, 0), (100, 7), (0, 0), (200, 1), (200, 9)]:
        row = build_assistant_row(message_id)
        row["message"]["usage"] = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        row["message"]["stop_reason"] = "end_turn" if output_tokens > 1 else None
        rows.append(row)
    tasks = import_tasks(rows)
    assert [(task["input_tokens"], task["output_tokens"]) for task in tasks] == [(100, 7), (200, 9)]


def test_failed_litellm_attempt_is_not_billed_for_its_prompt(write_file, simulate_report):
    answer = build_payload("b", 2)
    expected = simulate_report(write_file("answer.jsonl", [answer]))["recorded"]
    rows = [build_payload("a", 0, has_failed=True), answer]
    actual = simulate_report(write_file("attempts.jsonl", rows))["recorded"]
    assert (actual["calls"], actual["cost_usd"]) == (2, expected["cost_usd"])


def test_litellm_calls_with_one_upstream_id_are_separate(import_tasks):
    rows = [build_payload(call_id, 0, id="chatcmpl-constant-0123456789") for call_id in "abca"]
    assert count_attempts(import_tasks(rows)) == [1, 1, 1]
