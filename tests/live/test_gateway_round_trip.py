"""`record` on the log of a real `litellm.Router` must send the requests that the router sent."""

import json
from collections import Counter

import pytest

from tests.loopback import Loopback, Reply

SCHEMA = {
    "type": "object",
    "properties": {"total": {"type": "number"}},
    "required": ["total"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "pay", "parameters": SCHEMA, "strict": True}}
TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Pay."},
    {"role": "assistant", "tool_calls": [TOOL_CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Paid."},
]
PARAMS_BY_PROMPT = {
    "plain": {},
    "sampling": {"temperature": 0, "top_p": 0.9, "seed": 7, "stop": ["END"], "max_tokens": 64},
    "schema": {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "invoice", "schema": SCHEMA, "strict": True},
        }
    },
    "tools": {
        "tools": [TOOL],
        "tool_choice": {"type": "function", "function": {"name": "pay"}},
        "parallel_tool_calls": False,
    },
    "retry": {"temperature": 0.3},
    "fallback": {"response_format": {"type": "json_object"}, "stop": ["\n"]},
}
FAILURE_COUNTS = {"retry": 1, "fallback": 2}
EMBEDDING_BODY = {
    "object": "list",
    "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}],
    "model": "text-embedding-3-small",
    "usage": {"prompt_tokens": 3, "total_tokens": 3},
}


def build_config(base_url):
    models_by_group = {
        "chat": "gpt-4o",
        "backup": "gpt-4o-mini",
        "embedding": "text-embedding-3-small",
    }
    deployments = [
        {
            "model_name": group,
            "litellm_params": {"model": f"openai/{model}", "api_base": base_url, "api_key": "test"},
        }
        for group, model in models_by_group.items()
    ]
    settings = {"num_retries": 1, "fallbacks": [{"chat": ["backup"]}], "disable_cooldowns": True}
    return {"model_list": deployments, "router_settings": settings}


@pytest.fixture
def original_requests(write_file, send_traffic):
    """Write gateway.jsonl, and return the requests that the provider received."""
    attempt_counts = Counter()

    def answer_request(request):
        if "input" in request.body:
            return Reply(raw=json.dumps(EMBEDDING_BODY).encode())
        attempt_counts[request.prompt] += 1
        if attempt_counts[request.prompt] <= FAILURE_COUNTS.get(request.prompt, 0):
            return Reply(status=503)
        return Reply(f"Recorded answer to {request.prompt}.")

    requests = [{"model": "embedding", "input": ["Embed this."]}]
    for prompt, params in PARAMS_BY_PROMPT.items():
        history = HISTORY if "tools" in params else []
        messages = [*history, {"role": "user", "content": prompt}]
        requests.append({"model": "chat", "messages": messages, **params})
    with Loopback(answer_request) as provider:
        config = build_config(provider.url)
        send_traffic(write_file("config.yaml", config), requests, "gateway.jsonl")
    return provider.requests


def test_record_sends_the_logged_requests(original_requests, server, write_models, cli):
    model_counts = Counter(request.model for request in original_requests)
    assert model_counts == {"gpt-4o": 8, "gpt-4o-mini": 1, "text-embedding-3-small": 1}
    server.answer = lambda request: "TIE" if request.model == "large" else "New answer."

    cli("record gateway.jsonl --model small --judge large --budget 10")

    sent_requests = [request for request in server.requests if request.model == "small"]
    assert sorted(request.prompt for request in sent_requests) == sorted(PARAMS_BY_PROMPT)
    original_bodies = {request.prompt: request.body for request in original_requests[1:]}
    # `record` always sets a limit, for the budget, and requests logprobs, for `confidence`.
    added_fields = {"max_tokens": 4096, "logprobs": True}
    for request in sent_requests:
        assert request.body == added_fields | original_bodies[request.prompt] | {"model": "small"}
    judge_text = "".join(request.prompt for request in server.requests if request.model == "large")
    for prompt in PARAMS_BY_PROMPT:
        assert judge_text.count(f"Recorded answer to {prompt}.") == 2

    # The provider gave every response the same `id`, and each outcome must still join its task.
    command = "simulate small gateway.jsonl --outcomes outcomes.jsonl --format json"
    (run,) = json.loads(cli(command).stdout)["policies"]
    assert (run["quality"], run["evidence"]["quality"]) == (1, "measured")
