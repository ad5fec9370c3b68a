"""Live calls for routes that set a reasoning effort, `params` or a service tier."""

import json
from collections import Counter
from pathlib import Path

import pytest

import routecli

REASONING_MODEL = {"litellm_model": "openai/gpt-5", "tier_multipliers": {"batch": 0.5}}


@pytest.fixture(autouse=True)
def _write_reasoning_tasks(write_tasks, write_models):
    recorded_call = {
        "model": "large",
        "reasoning_effort": "high",
        "response": "I do not know.",
        "input_tokens": 10,
        "output_tokens": 500,
    }
    write_tasks(3, lambda _: recorded_call)
    write_models(large=REASONING_MODEL)


def count_efforts(server):
    return Counter(request.body.get("reasoning_effort") for request in server.requests)


def test_record_stores_each_effort_and_reuses_it(cli, server):
    arguments = ["record", "tasks.jsonl", "--budget", "5", "-o", "outcomes.jsonl"]
    arguments += ["--model", "large:effort=low", "--model", "large:effort=medium"]
    cli(arguments)
    cli(arguments)
    assert count_efforts(server) == {"low": 3, "medium": 3}
    lines = list(map(json.loads, Path("outcomes.jsonl").read_text().splitlines()))
    assert not any(line.get("context") for line in lines)
    figures = routecli.simulate(
        "large:effort=low", "tasks.jsonl", models="models.yaml", outcomes="outcomes.jsonl"
    ).figures
    assert (figures.policies[0].quality, figures.recorded.quality) == (1, 0)


def test_live_run_calls_recorded_model_at_route_effort(cli, server, write_file):
    route = {"model": "recorded", "reasoning_effort": "low", "service_tier": "batch"}
    write_file("policy.yaml", route)
    for _ in range(2):
        cli("simulate policy.yaml tasks.jsonl --live --budget 5")
    assert count_efforts(server) == {"low": 3}
    assert not any("service_tier" in request.body for request in server.requests)


def test_live_run_sends_route_params(cli, server, write_file):
    write_file("policy.yaml", {"model": "small", "params": {"temperature": 0.25}})
    cli("simulate policy.yaml tasks.jsonl --live --budget 5")
    assert [request.body["temperature"] for request in server.requests] == [0.25] * 3
