"""Files written by routecli 0.1.0 must load with the same results. See README.md."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.loopback import Loopback

FIXTURE_DIRECTORY = Path(__file__).parent / "version_1"
LOGS = "workload.jsonl api_log.jsonl"
POLICIES = "classifier.yaml verifier.yaml split.yaml"
COMPARE = f"compare {POLICIES} --baseline large --outcomes outcomes.jsonl"
COMPARE_LOGS = f"{COMPARE} -w workload.jsonl -w api_log.jsonl"
REPORT = f"{COMPARE_LOGS} --by category"
LIVE_OPTIONS = "--budget 10 --judge judge"
RECORD_OPTIONS = f"--model small --model medium -o outcomes.jsonl {LIVE_OPTIONS}"

# The keys are those of expected.json.
REPLAY_COMMANDS = {
    "outcomes": COMPARE_LOGS,
    "imported_jsonl": f"{COMPARE} -w imported.jsonl",
    "imported_parquet": f"{COMPARE} -w imported.parquet",
    "drop_text_jsonl": f"{COMPARE} -w drop_text.jsonl",
    "drop_text_parquet": f"{COMPARE} -w drop_text.parquet",
    "learned_policy": "simulate learned.yaml evaluation.jsonl",
    "learned_cascade": "simulate cascade.yaml evaluation.jsonl",
}
RUN_METRICS = (
    "tasks",
    "calls",
    "failed_tasks",
    "input_tokens",
    "output_tokens",
    "cost_usd",
    "routing_cost_usd",
    "quality",
)


def extract_metrics(report):
    """Return the point estimates of each run in `report`, as a flat dictionary."""
    runs = {run["name"]: run for run in report["policies"]}
    runs |= {"baseline": report["baseline"], "recorded": report["recorded"]}
    metrics = {}
    for name, run in runs.items():
        metrics |= {f"{name}.{metric}": run[metric] for metric in RUN_METRICS}
        metrics[f"{name}.p95_ms"] = run["latency_ms"]["p95"]
        for model, usage in run["models"].items():
            metrics[f"{name}.{model}.calls"] = usage["calls"]
    return metrics


def collect_key_paths(value, prefix=""):
    """Return the path of every key in the JSON `value`. All items of a list share one path."""
    paths = set()
    if isinstance(value, dict):
        for key, child in value.items():
            paths |= {f"{prefix}.{key}"} | collect_key_paths(child, f"{prefix}.{key}")
    elif isinstance(value, list):
        for child in value:
            paths |= collect_key_paths(child, f"{prefix}[]")
    return paths


def read_json(name):
    return json.loads((FIXTURE_DIRECTORY / name).read_bytes())


def assert_expected_metrics(report, case):
    assert extract_metrics(report) == pytest.approx(read_json("expected.json")[case])


def read_outcomes(directory):
    """Read the outcomes in `directory`, without the field that a live run adds to old lines."""
    lines = map(json.loads, (directory / "outcomes.jsonl").read_bytes().splitlines())
    return [line | {"task_features": None} for line in lines]


def assert_outcomes_unchanged():
    assert read_outcomes(Path()) == read_outcomes(FIXTURE_DIRECTORY)


@pytest.fixture
def run_command(cli, tmp_path):
    """Run a command in a copy of the fixture directory, and return its JSON output."""
    shutil.copytree(FIXTURE_DIRECTORY, tmp_path, dirs_exist_ok=True)

    def run_and_parse(command):
        return json.loads(cli(f"{command} --models models.yaml --format json").stdout)

    return run_and_parse


@pytest.fixture
def server(run_command, tmp_path):
    """Start a loopback server, and set it as the `base_url` of every model in the copy."""
    models_path = tmp_path / "models.yaml"
    document = yaml.safe_load(models_path.read_bytes())
    with Loopback() as loopback:
        for model in document["models"].values():
            model["base_url"] = loopback.url
        models_path.write_text(yaml.safe_dump(document))
        yield loopback


@pytest.mark.parametrize("case", REPLAY_COMMANDS)
def test_stored_files_give_the_released_results(case, run_command):
    assert_expected_metrics(run_command(REPLAY_COMMANDS[case]), case)


def test_stored_report_is_accepted_by_against(run_command):
    differences = run_command(f"{REPORT} --against report.json")["against"]["policies"]
    assert {policy["name"] for policy in differences} == {"classifier", "verifier", "split"}
    for policy in differences:
        assert policy["earlier"]["cost_usd"] > 0
        assert policy["now"] == pytest.approx(policy["earlier"])


def test_every_key_of_the_stored_report_is_still_written(run_command):
    expected_paths = collect_key_paths(read_json("report.json"))
    assert expected_paths - collect_key_paths(run_command(REPORT)) == set()


@pytest.mark.parametrize("workload", ["imported.jsonl", "imported.parquet"])
def test_record_sends_no_request_for_stored_outcomes(workload, run_command, server):
    run_command(f"record {workload} {RECORD_OPTIONS}")
    assert server.requests == []
    assert_outcomes_unchanged()


@pytest.mark.parametrize(
    "command", [f"record {LOGS} {RECORD_OPTIONS}", f"{COMPARE_LOGS} --live {LIVE_OPTIONS}"]
)
def test_only_the_request_that_the_release_sent_differently_is_resent(command, run_command, server):
    """The release sent no logged parameter, and api_log.jsonl has two requests with some.

    Only `temperature: 0.2` on `small` changes a request. The other temperature is the default,
    `medium` overrides both, and no stored answer reaches a logged `max_tokens`.
    """
    run_command(command)
    (request,) = [request for request in server.requests if "tools" in request.body]
    assert (request.model, request.body["temperature"], request.max_tokens) == ("small", 0.2, 128)
    assert all("Weather in Cairo?" in str(request.body) for request in server.requests)


@pytest.mark.parametrize("case", ["imported_jsonl", "imported_parquet"])
def test_live_sends_no_request_for_stored_outcomes(case, run_command, server):
    report = run_command(f"{REPLAY_COMMANDS[case]} --live {LIVE_OPTIONS}")
    assert server.requests == []
    assert_outcomes_unchanged()
    assert_expected_metrics(report, case)


def test_record_sends_every_task_when_max_tokens_changes(run_command, server):
    """Control for the tests above: every task can be sent, and the server receives it."""
    run_command(f"record {LOGS} --model small -o outcomes.jsonl --budget 10 --max-tokens 77")
    assert len(server.requests) == read_json("expected.json")["outcomes"]["recorded.tasks"]
