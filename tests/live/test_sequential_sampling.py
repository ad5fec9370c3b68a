import json
import re
from collections import Counter
from pathlib import Path

import pytest

import routecli
from tests.loopback import Reply

RECORD = "record tasks.jsonl --budget 10 --sample 200 --format json"
RECORDED_FIELDS = {"model": "large", "input_tokens": 10, "output_tokens": 5}


def build_handler(**is_correct_by_model):
    """Build a handler whose models double a number if their predicate accepts that number."""

    def answer_request(request):
        number = int(re.search(r"Double (\d+)", request.prompt)[1])
        return str(2 * number if is_correct_by_model[request.model](number) else -1)

    return answer_request


def get_stops(result):
    return {stop["model"]: (stop["reason"], stop["sample_size"]) for stop in result["sample_stops"]}


def count_requests(server):
    return Counter(request.model for request in server.requests)


@pytest.fixture
def run_json(cli):
    return lambda command, exit_code=0: json.loads(cli(command, exit_code).stdout)


@pytest.fixture
def scored_log(server, write_tasks):
    """Write a log that scores 75%, on which `small` is always wrong and `medium` always right."""
    write_tasks(400, lambda index: RECORDED_FIELDS | {"score": int(index % 4 > 0)})
    server.answer = build_handler(small=lambda _: False, medium=lambda _: True)


@pytest.mark.usefixtures("scored_log")
def test_decided_models_stop_and_a_replay_agrees(server, run_json, read_outcomes):
    command = f"{RECORD} -m small -m medium --max-quality-drop 2%"
    result = run_json(command)
    assert get_stops(result) == {"small": ("fail", 30), "medium": ("pass", 50)}
    assert count_requests(server) == {"small": 30, "medium": 50}
    assert len(read_outcomes(sample_stop="pass", sequential_max_sample=200, weight=8)) == 50

    report = run_json("compare small medium -w tasks.jsonl --outcomes outcomes.jsonl --format json")
    assert report["recommended_policy"] == "medium"
    runs = {run["name"]: run for run in report["policies"]}
    for stop in result["sample_stops"]:
        bounds = runs[stop["model"]]["quality_delta_vs_recorded_bounds"]
        assert bounds == pytest.approx(stop["quality_delta_bounds"])
    assert "sample_stopped_early" in {item["code"] for item in report["diagnostics"]}

    assert run_json(command)["sample_stops"] == result["sample_stops"]
    assert len(server.requests) == 80


@pytest.mark.usefixtures("scored_log")
def test_resumed_run_keeps_the_budget_and_the_decisions(server, run_json):
    command = f"{RECORD} -m small -m medium --max-quality-drop 2% --max-tokens 5"
    partial = run_json(f"{command} --budget 0.0125", exit_code=3)
    assert partial["spent_usd"] <= 0.0125
    assert get_stops(partial) == {"small": ("fail", 30)}
    resumed = run_json(command)
    assert count_requests(server) == {"small": 30, "medium": 50}
    assert resumed["sample_stops"] == run_json(f"{command} -o other.jsonl")["sample_stops"]


@pytest.mark.usefixtures("scored_log")
def test_gate_does_not_pass_on_a_nominal_bound(cli, run_json, write_file, read_outcomes):
    flags = "-m medium --max-quality-drop 2% --max-tokens 5"
    run_json(f"{RECORD} {flags} --budget 0.012", exit_code=3)
    lines = read_outcomes()
    assert 30 <= len(lines) < 50
    replay = "simulate medium tasks.jsonl --max-quality-drop 0% --format json --outcomes"

    def assert_inconclusive(report):
        assert report["gates"][0]["status"] == "inconclusive"
        assert report["recommended_policy"] is None

    assert_inconclusive(run_json(f"{replay} outcomes.jsonl", exit_code=1))
    write_file("fixed.jsonl", [line | {"sequential_max_sample": None} for line in lines])
    assert run_json(f"{replay} fixed.jsonl")["gates"][0]["status"] == "pass"

    # Neither a fixed run nor a smaller maximum removes the plan.
    cli(f"{RECORD} -m medium --max-tokens 5 --sample {len(lines)}")
    result = run_json(f"{RECORD} {flags} --max-quality-drop 0% --sample {len(lines)}")
    assert get_stops(result) == {"medium": ("max_sample", len(lines))}
    assert_inconclusive(run_json(f"{replay} outcomes.jsonl", exit_code=1))


def test_baseline_is_recorded_as_the_control(server, write_tasks, run_json):
    write_tasks(400)
    server.answer = build_handler(
        small=lambda _: False, medium=lambda _: True, large=lambda number: number % 2
    )
    result = run_json(f"{RECORD} -m small -m medium --baseline large --max-quality-drop 2%")
    stops = get_stops(result)
    assert stops["small"] == ("fail", 30)
    assert stops["medium"][0] == "pass"
    assert count_requests(server)["large"] == stops["medium"][1] < 200


def test_judge_scores_only_the_tasks_that_were_sampled(server, write_tasks, run_json):
    write_tasks(400, lambda _: RECORDED_FIELDS | {"response": "recorded answer"})

    def answer_request(request):
        if request.model == "small":
            return "new answer"
        return "CORRECT" if "recorded answer" in request.prompt else "INCORRECT"

    server.answer = answer_request
    result = run_json(f"{RECORD} -m small --judge medium --max-quality-drop 2%")
    assert get_stops(result) == {"small": ("fail", 30)}
    assert count_requests(server) == {"small": 30, "medium": 4 * 30}


@pytest.mark.usefixtures("scored_log")
def test_unavailable_model_does_not_block_the_others(server, run_json):
    answer_request = server.answer
    server.answer = lambda request: (
        Reply(status=404) if request.model == "small" else answer_request(request)
    )
    result = run_json(f"{RECORD} -m small -m medium --max-quality-drop 2%", exit_code=3)
    assert get_stops(result) == {"medium": ("pass", 50)}


def test_precision_samples_more_of_a_variable_cost(server, write_tasks, run_json, read_outcomes):
    write_tasks(1000, lambda _: RECORDED_FIELDS)

    def answer_request(request):
        is_long = request.model == "medium" and int(request.prompt.split()[-1]) % 2
        return Reply("1", output_tokens=30 if is_long else 5)

    server.answer = answer_request
    live = routecli.Live(budget_usd=10, sample=800, precision="10%")
    result = routecli.record(["small", "medium"], "tasks.jsonl", live, models="models.yaml")
    stops = {stop.model: (stop.reason, stop.sample_size) for stop in result.sample_stops}
    assert stops == {"small": ("precision", 100), "medium": ("precision", 200)}
    lower_usd, upper_usd = result.sample_stops[1].cost_interval_usd
    assert (upper_usd - lower_usd) / 2 <= 0.1 * result.sample_stops[1].cost_usd
    report = run_json("simulate medium tasks.jsonl --outcomes outcomes.jsonl --format json")
    assert report["policies"][0]["cost_interval_usd"] == pytest.approx([lower_usd, upper_usd])
    assert len(read_outcomes(sample_stop="precision", cost_checkpoints=4)) == 300
    assert not read_outcomes(sequential_max_sample=800)
    # The nominal one-sided bound is inside the interval, and would pass.
    flags = f"--outcomes outcomes.jsonl --max-cost {upper_usd} --format json"
    (gate,) = run_json(f"simulate medium tasks.jsonl {flags}", exit_code=1)["gates"]
    assert gate["status"] == "inconclusive"


@pytest.mark.usefixtures("scored_log")
def test_dry_run_estimates_the_first_checkpoint_and_the_maximum(server, run_json):
    result = run_json(f"{RECORD} -m small --max-quality-drop 2% --dry-run")
    groups = [(group["calls"], group["is_certain"]) for group in result["plan"]["purchases"]]
    assert groups == [(30, True), (170, False)]
    assert not server.requests
    assert not Path("outcomes.jsonl").exists()


@pytest.mark.parametrize(
    ("fields", "flags", "expected_text"),
    [
        ({}, "--max-quality-drop 2%", "--baseline MODEL"),
        (RECORDED_FIELDS, "--max-quality-drop 2%", "`score` or `response`"),
        (RECORDED_FIELDS | {"reference": None}, "--max-quality-drop 2%", "--judge"),
        ({}, "--max-quality-drop 2% --baseline small", "both small"),
        ({}, "--max-quality-drop 2% --baseline unknown-model", "unknown-model"),
        ({}, "--baseline large", "only with --max-quality-drop"),
        ({}, "--max-quality-drop 2", "'2'"),
        ({}, "--precision nan", "'nan'"),
        ({}, "--precision 0", "--precision"),
    ],
)
def test_invalid_goal_is_rejected_before_any_call(
    fields, flags, expected_text, server, write_tasks, run_record
):
    write_tasks(40, lambda _: fields)
    assert expected_text in run_record(flags, exit_code=2).stderr
    assert not server.requests


def test_live_replay_rejects_a_stopping_rule(write_tasks):
    write_tasks(40)
    with pytest.raises(routecli.InputError, match="only to record"):
        routecli.simulate("small", "tasks.jsonl", routecli.Live(budget_usd=1, precision=0.1))
