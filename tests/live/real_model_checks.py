"""Integration tests against a real local model. Only `make test-live` collects this file."""

import json

import pytest

from tests.live.local_model import CONTEXT_TOKENS, find_server, serve_model

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}
LIVE_FLAGS = "--budget 0.01 --concurrency 1 --max-tokens 16 --format json"


@pytest.fixture(scope="module")
def base_url(request):
    if not find_server():
        pytest.exit("Install llama.cpp, or set LLAMA_SERVER to its llama-server. See docs/live.md.")
    with serve_model(request.config.cache.mkdir("local-model")) as url:
        yield url


@pytest.fixture(autouse=True)
def _write_project(base_url, write_file):
    """Write the tasks, and define the local model under two names with different prices."""
    endpoint = {"base_url": base_url, "params": {"temperature": 0}}
    models = {
        name: {"input_usd_per_mtok": price, "output_usd_per_mtok": price, **endpoint}
        for name, price in (("small", 1), ("large", 10))
    }
    write_file("models.yaml", {"models": models})
    write_file("routecli.yaml", {"models": "models.yaml"})
    tasks = [
        {"id": country, "prompt": f"What is the capital of {country}?", "reference": capital}
        for country, capital in CAPITALS.items()
    ]
    write_file("tasks.jsonl", tasks)


@pytest.fixture
def simulate_live(cli, write_file):
    """Return a policy's live summary, after asserting that an offline replay matches it."""

    def run_and_compare(policy):
        write_file("policy.yaml", policy)
        command = "simulate policy.yaml tasks.jsonl"
        live_report = json.loads(cli(f"{command} --live {LIVE_FLAGS}").stdout)
        offline_result = cli(f"{command} --outcomes outcomes.jsonl --format json")
        assert json.loads(offline_result.stdout) == live_report
        return live_report["policies"][0]

    return run_and_compare


def test_record_stores_usage_and_confidence(cli, read_outcomes):
    command = f"record tasks.jsonl --model small {LIVE_FLAGS}"
    result = json.loads(cli(command).stdout)
    assert result["answers"][0]["score"] >= 0.75
    token_count = sum(line["input_tokens"] + line["output_tokens"] for line in read_outcomes())
    assert result["spent_usd"] == pytest.approx(token_count / 1e6)
    for line in read_outcomes():
        assert line["input_tokens"] > 20  # The server's count includes its chat template.
        assert 0 < line["confidence"] < 1
    assert json.loads(cli(command).stdout)["reused"] == len(CAPITALS)


def test_context_overflow_is_stored(cli, write_file, read_outcomes):
    write_file("long.jsonl", [{"prompt": "one two " * CONTEXT_TOKENS}])
    cli(f"record long.jsonl --model small {LIVE_FLAGS}")
    assert read_outcomes(error="context window exceeded")


def test_classifier_is_measured(simulate_live, read_outcomes):
    labels = {"france": "small", "japan": "large"}
    summary = simulate_live(
        {"classifier": {"model": "small", "labels": labels, "default": "large"}}
    )
    assert len(read_outcomes(purpose="classify")) == len(CAPITALS)
    assert summary["calls"] == 2 * len(CAPITALS)
    assert summary["routing_cost_usd"] > 0
    evidence = summary["evidence"]
    assert {evidence[metric] for metric in ("cost", "quality", "latency")} == {"measured"}


def test_cascade_escalates_rejected_answers(simulate_live, read_outcomes):
    steps = [{"route": "small", "accept": {"regex": "Paris|Rome"}}, "large"]
    summary = simulate_live({"cascade": steps, "baseline": "small"})
    escalated_ids = {line["id"] for line in read_outcomes(model="large", selected=True)}
    assert escalated_ids == {"Japan", "Germany"}
    assert summary["calls"] == len(CAPITALS) + 2
