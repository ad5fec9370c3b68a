import asyncio
import json
import math

import pytest

import routecli
from tests.loopback import Reply

WEATHER_TOOL = {"name": "weather", "input_schema": {"type": "object", "properties": {}}}


def test_outcome_has_usage_cost_latency_response_and_score(
    protocol, server, write_tasks, run_record, read_outcomes
):
    write_tasks(1)
    server.queue_replies(Reply("It is 0.", input_tokens=100, cached_tokens=40, output_tokens=20))
    run_record()
    (line,) = read_outcomes()
    assert line.pop("latency_ms") > 0
    assert line.pop("request_hash")
    assert line.pop("task_features")["prompt_chars"] == len("Double 0")
    assert line == {
        "id": "t0",
        "model": "small",
        "input_tokens": 100,
        "cache_read_tokens": 40,
        "output_tokens": 20,
        "cost_usd": pytest.approx((100 + 20 * 4) / 1e6),
        "finish_reason": "stop",
        "response": "It is 0.",
        "weight": 1,
        "score": 1,
        "scored_by": "numeric match",
        "is_guess": True,
    }
    assert server.requests[0].is_anthropic == (protocol == "anthropic")
    assert server.requests[0].max_tokens == 4096


def test_all_messages_and_tools_are_sent(protocol, server, write_tasks, run_record, read_outcomes):
    tool_use = {"type": "tool_use", "id": "c1", "name": "weather", "input": {}}
    tool_result = {"type": "tool_result", "tool_use_id": "c1", "content": "rain"}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weather in Oslo, then Bergen?"},
        {"role": "assistant", "content": [tool_use]},
        {"role": "user", "content": [tool_result]},
    ]
    reference = {"name": "weather", "arguments": {"city": "Bergen"}}
    fields = {"prompt": None, "messages": messages, "tools": [WEATHER_TOOL], "reference": reference}
    write_tasks(1, lambda _: fields)
    server.queue_replies(Reply(None, tool_calls=[("weather", {"city": "Bergen"})]))
    run_record()
    (request,) = server.requests
    assert request.system == "Be brief."
    assert "weather" in json.dumps(request.body["tools"])
    assert "rain" in json.dumps(request.body["messages"][-1])
    assert read_outcomes(score=1, scored_by="tool-call match")


def test_confidence_is_the_geometric_mean_of_token_probabilities(
    server, write_tasks, run_record, read_outcomes
):
    write_tasks(1)
    server.queue_replies(Reply(logprobs=(math.log(0.9), math.log(0.4))))
    run_record()
    assert read_outcomes()[0]["confidence"] == pytest.approx(0.6)


def test_logprobs_are_omitted_after_the_server_rejects_them(
    server, write_tasks, run_record, read_outcomes
):
    write_tasks(3)
    server.queue_replies(Reply(status=400, message="`logprobs` is not supported with this model"))
    run_record("--retries 0")
    assert ["logprobs" in request.body for request in server.requests] == [
        True,
        False,
        False,
        False,
    ]
    assert len(read_outcomes()) == 3


def test_missing_usage_is_counted_from_the_text(
    protocol, server, write_tasks, run_record, read_outcomes
):
    write_tasks(1)
    server.queue_replies(Reply("one two three four", has_usage=False))
    run_record()
    (line,) = read_outcomes()
    assert line["input_tokens"] == 3 + 4 + 3
    assert line["output_tokens"] == 4
    assert line["cost_usd"] > 0


def test_lone_surrogate_and_negative_usage_leave_a_valid_file(
    server, write_tasks, run_record, cli, read_outcomes
):
    write_tasks(2)
    server.queue_replies(
        Reply("truncated emoji \ud83d"), Reply("a b", input_tokens=-1, output_tokens=-1)
    )
    run_record()
    assert [line["output_tokens"] for line in read_outcomes()] == [5, 2]
    cli("simulate small tasks.jsonl --outcomes outcomes.jsonl")


def test_recorded_models_require_no_price(write_tasks, run_record, read_outcomes):
    write_tasks(1, lambda _: {"model": "long-retired", "output_tokens": 5})
    run_record()
    assert len(read_outcomes()) == 1


def test_csv_without_ids_is_recorded_and_resumed(
    write_file, write_models, server, cli, read_outcomes
):
    write_file("tasks.csv", "\ufeffPrompt;Reference\r\nDouble 1;2\r\nDouble 1;2\r\nDouble 5;10\r\n")
    for _ in range(2):
        cli("record tasks.csv --model small --budget 1")
    assert len(server.requests) == 3
    assert sorted(line["score"] for line in read_outcomes()) == [0, 1, 1]


def test_truncated_answers_are_reported(server, write_tasks, run_record_json, get_warning_values):
    write_tasks(2)
    server.queue_replies(Reply(is_truncated=True))
    values = get_warning_values(run_record_json(), "truncated_answers")
    assert values == {"model": "small", "count": 1, "sample_size": 2}


def test_model_params_are_sent(write_models, server, write_tasks, run_record):
    write_models(small={"params": {"temperature": 0.2, "max_tokens": 77}})
    write_tasks(1)
    run_record()
    assert server.requests[0].body["temperature"] == 0.2
    assert server.requests[0].max_tokens == 77


@pytest.mark.parametrize(
    "params",
    [{"n": 5}, {"api_base": "x"}, {"num_retries": 2}, {"extra_body": {"n": 2}}, {"max_tokens": 0}],
)
def test_params_that_bypass_the_budget_or_host_are_rejected(
    params, write_models, server, write_tasks, run_record
):
    write_models(small={"params": params})
    write_tasks(1)
    stderr = run_record(exit_code=2).stderr
    assert "params" in stderr
    assert "small" in stderr
    assert not server.requests


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        ("--budget nan", "--budget is nan"),
        ("--budget -1", "--budget is -1"),
        ("--budget five", "--budget: 'five'"),
        ("--sample 0", "--sample is 0"),
        ("--concurrency acme=0", "--concurrency is 0"),
        ("--grader exatc", "'exact'"),
        ("--model smal", "'smal'"),
        ("--judge nobody-1", "--judge"),
        ("-o out.csv", "-o out.csv"),
        ("-o tasks.jsonl", "tasks.jsonl"),
    ],
)
def test_invalid_option_is_rejected(flags, expected_text, server, write_tasks, run_record):
    write_tasks(1)
    assert expected_text in run_record(flags, 2).stderr
    assert not server.requests


def test_unknown_keyword_is_a_type_error(server, write_tasks):
    write_tasks(1)
    with pytest.raises(TypeError, match=r"record\(\).*'sed'"):
        routecli.record("small", "tasks.jsonl", routecli.Live(1), models="models.yaml", sed=1)
    assert not server.requests


@pytest.mark.parametrize("workload", ["logs", "'logs/*.jsonl'"])
def test_output_inside_the_workload_is_rejected(workload, write_file, write_models, cli):
    write_file("logs/a.jsonl", [{"prompt": "Double 1"}])
    result = cli(f"record {workload} --model small --budget 1 -o logs/outcomes.jsonl", 2)
    assert "logs/outcomes.jsonl" in result.stderr


def test_python_api_works_inside_a_running_event_loop(write_tasks):
    async def record_in_event_loop():
        live = routecli.Live(budget_usd=1)
        return routecli.record(["small", "medium"], "tasks.jsonl", live, models="models.yaml")

    write_tasks(5)
    result = asyncio.run(record_in_event_loop())
    assert result.is_complete
    assert result.spent_usd == pytest.approx(5 * 0.00033)
    assert {summary.model: summary.score for summary in result.answers} == {
        "small": 0.8,
        "medium": 1,
    }


def test_run_without_missing_calls_does_not_import_litellm(write_tasks, run_record, monkeypatch):
    write_tasks(2)
    run_record()
    for module in ("litellm_client", "litellm_patches"):
        monkeypatch.setattr(
            f"routecli.live.{module}.import_litellm", lambda: pytest.fail("litellm was imported")
        )
    assert "Completed no API calls" in run_record().stdout
