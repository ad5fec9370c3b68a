import json

import pytest

from tests.loopback import Reply

SCHEMA = {"type": "object", "properties": {"total": {"type": "number"}}}
RESPONSE_FORMAT = {"type": "json_schema", "json_schema": {"name": "invoice", "schema": SCHEMA}}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}]
HAIKU = {"litellm_model": "anthropic/claude-haiku-4-5"}


@pytest.fixture
def write_params(write_tasks):
    """Write one task with the logged `params` and other `fields`."""
    return lambda params, **fields: write_tasks(1, lambda index: {"params": params, **fields})


def test_each_task_is_sent_with_its_own_params(server, write_tasks, run_record):
    params = [
        {"temperature": 0, "seed": 7, "stop": ["END"], "max_tokens": 50},
        {"response_format": RESPONSE_FORMAT},
        {"tool_choice": "required", "parallel_tool_calls": False},
    ]
    write_tasks(3, lambda index: {"params": params[index], "tools": TOOLS if index == 2 else None})
    run_record()
    requests = sorted(server.requests, key=lambda request: request.prompt)
    for request, expected in zip(requests, params, strict=True):
        other_names = {"model", "messages", "tools", "logprobs"}
        sent = {name: request.body[name] for name in request.body.keys() - other_names}
        assert sent == {"max_tokens": 4096} | expected


def test_logged_params_cannot_redirect_the_call(server, write_params, run_record):
    write_params({"api_base": f"{server.root}/other", "api_key": "logged", "stream": True})
    run_record()
    (request,) = server.requests
    assert (request.path, request.key) == ("/v1/chat/completions", "no-key")
    assert not request.body.get("stream")


def test_model_params_override_logged_params(server, write_params, write_models, run_record):
    write_params({"temperature": 0.7, "seed": 1, "max_tokens": 50})
    write_models(small={"params": {"temperature": 0, "max_tokens": 99}})
    run_record()
    body = server.requests[0].body
    assert (body["temperature"], body["seed"], body["max_tokens"]) == (0, 1, 99)


def test_unsupported_params_are_counted_before_any_call_and_omitted(
    server, write_tasks, write_models, run_record_json, get_warning_values
):
    params = [
        {"seed": 1, "n": 2, "stop": ["END"]},
        {"seed": 2, "presence_penalty": 0, "response_format": {"type": "json_object"}},
    ]
    write_tasks(2, lambda index: {"params": params[index]})
    write_models(small=HAIKU)
    values = get_warning_values(run_record_json("--dry-run"), "unsupported_params")
    assert values == {"model": "small", "task_counts": {"seed": 2, "n": 1, "response_format": 1}}
    assert not server.requests
    run_record_json()
    assert ["END"] in [request.body.get("stop_sequences") for request in server.requests]


@pytest.mark.parametrize(
    ("logged_limit", "recorded_tokens", "flags", "expected_limit"),
    [
        (None, 100, "", 4096),
        (None, 6000, "", 12_000),
        (None, 100, "--max-tokens 9000", 9000),
        (64, 20, "", 64),
        (64, 20, "--max-tokens 1000", 64),
        (32_000, 20, "", 32_000),
        (32_000, 20, "--max-tokens 4096", 4096),
        (32_000, 20, "--budget 0.05", 4096),  # 32,000 tokens cost $0.128.
    ],
)
def test_output_limit_follows_the_log(
    logged_limit, recorded_tokens, flags, expected_limit, server, write_params, run_record
):
    write_params({"max_tokens": logged_limit}, model="large", output_tokens=recorded_tokens)
    run_record(flags)
    run_record(flags)
    assert [request.max_tokens for request in server.requests] == [expected_limit]


def test_answer_truncated_by_the_budget_is_resent_with_a_larger_budget(
    server, write_params, run_record, read_outcomes
):
    write_params({"max_tokens": 32_000})
    server.queue_replies(Reply(is_truncated=True, output_tokens=4096))
    run_record("--budget 0.05")
    run_record()
    assert [request.max_tokens for request in server.requests] == [4096, 32_000]
    assert [line["finish_reason"] for line in read_outcomes()] == ["stop"]


@pytest.mark.parametrize(
    ("flags", "expected_budget", "expected_limit"),
    [("", 4096, 8192), ("--max-tokens 3000", 1500, 3000)],
)
@pytest.mark.parametrize("is_logged", [False, True])
def test_thinking_budget_is_below_the_output_limit(
    is_logged,
    flags,
    expected_budget,
    expected_limit,
    server,
    write_params,
    write_models,
    run_record,
    read_outcomes,
):
    params = {"reasoning_effort": "high"}
    write_params(params if is_logged else None)
    write_models(small=HAIKU | {"params": {} if is_logged else params})
    run_record(flags)
    run_record(flags)
    (request,) = server.requests
    assert request.body["thinking"]["budget_tokens"] == expected_budget
    assert request.max_tokens == expected_limit
    assert read_outcomes()[0]["reasoning_effort"] == "high"


def test_outcomes_at_different_efforts_are_both_kept(
    server, write_tasks, write_models, run_record, read_outcomes
):
    write_tasks(1)
    for effort in ("low", "high", "low"):
        write_models(small={"params": {"reasoning_effort": effort}})
        run_record()
    assert len(server.requests) == 2
    assert [line["reasoning_effort"] for line in read_outcomes()] == ["low", "high"]


@pytest.mark.parametrize(
    ("params", "is_resent"),
    [
        ({"temperature": 1.0, "tool_choice": "auto", "n": 1}, False),  # The defaults.
        ({"max_tokens": 5}, False),  # The stored answer has 5 tokens.
        ({"verbosity": "low"}, False),  # Unsupported, so not sent.
        ({"max_tokens": 4}, True),
        ({"temperature": 0}, True),
        ({"response_format": RESPONSE_FORMAT}, True),
    ],
)
def test_outcome_without_params_is_resent_only_if_the_request_differs(
    params, is_resent, server, write_params, run_record, read_outcomes
):
    write_params(None)
    run_record()
    write_params(params)
    run_record()
    assert len(server.requests) == 1 + is_resent
    assert len(read_outcomes()) == 1


def test_non_chat_tasks_and_client_errors_are_not_sampled(
    server, write_tasks, run_record_json, read_outcomes, get_warning_values
):
    overrides = {0: {"call_type": "embedding"}, 1: {"call_type": "embedding"}, 2: {"error": 400}}
    write_tasks(6, lambda index: {"model": "large", **overrides.get(index, {})})
    values = get_warning_values(run_record_json(), "unsendable_tasks")
    assert values["task_counts"] == {"not_chat": 2, "client_error": 1}
    assert {request.prompt for request in server.requests} == {"Double 3", "Double 4", "Double 5"}
    assert sum(line["weight"] for line in read_outcomes(model="small")) == pytest.approx(4)


def test_samples_of_different_populations_keep_their_weights(
    write_tasks, run_record, read_outcomes
):
    write_tasks(30, lambda index: {"team": "a" if index < 10 else "b"})
    run_record("--where metadata.team=a --sample 5")
    run_record("--where metadata.team=b --sample 5")
    lines = read_outcomes()
    assert [line["weight"] for line in lines] == [2] * 5 + [4] * 5
    for line in lines:
        team = line["task_features"]["labels"]["metadata.team"]
        assert line["population"] == f"metadata.team={team}"
    run_record()
    assert len(read_outcomes(population=None, weight=1)) == len(read_outcomes()) == 30


def test_live_replay_stores_the_labels_of_each_task(write_tasks, cli, read_outcomes):
    write_tasks(2, lambda index: {"team": "a"})
    cli("simulate small tasks.jsonl --baseline small --live --budget 10")
    assert [line["task_features"]["labels"]["metadata.team"] for line in read_outcomes()] == [
        "a"
    ] * 2


def test_judge_compares_with_each_recorded_answer_of_a_mixed_log(
    server, write_tasks, run_record, cli
):
    models = ("small", "medium", "large")
    write_tasks(
        6,
        lambda index: {
            "reference": None,
            "model": models[index % 3],
            "response": f"Recorded answer {index}.",
            "input_tokens": 10,
            "output_tokens": 5,
        },
    )
    server.answer = lambda request: "TIE" if request.system else "New answer."
    run_record("--judge large")
    judge_prompts = [request.prompt for request in server.requests if request.system]
    for index in range(6):
        prompts = [prompt for prompt in judge_prompts if f"Double {index}" in prompt]
        assert prompts
        assert all(f"Recorded answer {index}." in prompt for prompt in prompts)
    command = "simulate small tasks.jsonl --outcomes outcomes.jsonl --format json"
    report = json.loads(cli(command).stdout)
    assert report["policies"][0]["quality"] == report["recorded"]["quality"] == 1
