"""The `bedrock` format."""

import gzip
import json

import pytest

from tests.ingest.formats.builders import build_anthropic_message, format_csv

TIMESTAMP = "2026-12-01T09:00:00Z"
ARN_PREFIX = "arn:aws:bedrock:us-east-1:111122223333:"


def build_invocation(request_id="b1", **overrides):
    return {
        "timestamp": TIMESTAMP,
        "requestId": request_id,
        "modelId": f"{ARN_PREFIX}inference-profile/large",
        "input": {"inputTokenCount": 400, "cacheReadInputTokenCount": 600},
        "output": {"outputTokenCount": 100},
        **overrides,
        "schemaType": "ModelInvocationLog",
    }


MESSAGES = [json.dumps(build_invocation(request_id)) for request_id in ("b1", "b2", "b1")]
CONTENTS_BY_CONTAINER = {
    "s3": gzip.compress("\n".join(MESSAGES).encode()),
    "array": json.dumps([{"@message": message} for message in MESSAGES], indent=2),
    "decoded array": json.dumps([{"@message": json.loads(text)} for text in MESSAGES], indent=2),
    "events": json.dumps({"events": [{"message": message} for message in MESSAGES]}, indent=2),
    "insights": json.dumps(
        {"results": [[{"field": "@message", "value": message}] for message in MESSAGES]}, indent=2
    ),
    "csv": format_csv([{"@timestamp": TIMESTAMP, "@message": message} for message in MESSAGES]),
    "export": "".join(f"{TIMESTAMP} {message}\n" for message in MESSAGES),
}


@pytest.mark.parametrize("container", CONTENTS_BY_CONTAINER)
def test_each_container_counts_each_call_once(import_tasks, container):
    tasks = import_tasks(CONTENTS_BY_CONTAINER[container])
    fields = ("id", "model", "input_tokens", "cache_read_tokens", "output_tokens")
    assert [[task[field] for field in fields] for task in tasks] == [
        ["b1", "large", 1000, 600, 100],
        ["b2", "large", 1000, 600, 100],
    ]


def test_streamed_body_supplies_cache_lifetime_and_profile_model(import_tasks):
    usage = {
        "input_tokens": 400,
        "cache_read_input_tokens": 0,
        "cache_creation_input_tokens": 600,
        "cache_creation": {"ephemeral_1h_input_tokens": 600},
    }
    events = [
        {"type": "message_start", "message": build_anthropic_message() | {"usage": usage}},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
        {"type": "message_delta", "usage": {"output_tokens": 100}},
    ]
    request = {"max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}
    invocation = build_invocation(
        modelId=f"{ARN_PREFIX}application-inference-profile/abc",
        input={"inputTokenCount": 400, "inputBodyJson": request},
        output={"outputTokenCount": 100, "outputBodyJson": events},
    )
    (task,) = import_tasks([invocation])
    fields = ("model", "input_tokens", "cache_write_1h_tokens", "output_tokens", "finish_reason")
    assert [task[field] for field in fields] == ["large", 1000, 600, 100, "max_tokens"]


def test_blocked_and_failed_requests_have_no_tokens(import_tasks):
    request = {"inputBodyJson": {"messages": [{"role": "user", "content": "Hi"}]}}
    blocked_body = {"amazon-bedrock-guardrailAction": "INTERVENED"}
    tasks = import_tasks(
        [
            build_invocation("b1", input=request, output={"outputBodyJson": blocked_body}),
            build_invocation("b2", input=request, output=None, errorCode="ThrottlingException"),
        ]
    )
    assert tasks.get_column("input_tokens") == [0, 0]
    assert tasks.get_column("error") == [None, "429"]


def test_separately_stored_bodies_are_not_calls(write_file, import_tasks):
    directory = "logs/BedrockModelInvocationLogs/us-east-1/2026/12/01/09"
    write_file(f"{directory}/records.json", [build_invocation()])
    write_file(f"{directory}/data/b1_output.json", [build_anthropic_message()])
    assert import_tasks("logs").get_column("id") == ["b1"]


def test_truncated_message_is_an_error(get_input_error):
    truncated_message = '{"schemaType": "ModelInvocationLog", "modelId": "la'
    rows = [{"message": MESSAGES[0]}, {"message": truncated_message}]
    assert get_input_error(rows).startswith("log.jsonl:2:")
