"""The example policies and fault scenarios in policies/, on the bundled workload."""

import json

import pytest


@pytest.fixture
def run_in_repository(cli, example_prices, repository, monkeypatch):
    """Return a function that runs a command in the checkout, and parses its JSON output."""
    monkeypatch.chdir(repository)

    def run_command(*arguments):
        return json.loads(cli([*arguments, "--models", example_prices, "--format", "json"]).stdout)

    return run_command


def test_compare_reports_every_metric_for_every_policy(run_in_repository, repository):
    report = run_in_repository("compare")
    assert len(report["policies"]) == len(list(repository.glob("policies/*.yaml")))
    assert report["warnings"] == []
    assert report["baseline"]["cost_usd"] == pytest.approx(report["recorded"]["cost_usd"])
    for run in report["policies"]:
        assert run["saving"] > 0
        assert run["quality"]
        assert run["latency_ms"]


def test_check_reports_only_notes(run_in_repository):
    for finding in run_in_repository("check", "policies")["findings"]:
        # Deprecation dates come from the price library.
        assert finding["severity"] == "note" or finding["code"] == "deprecated_model", finding


def test_failover_policy_fails_no_task_in_any_scenario(run_in_repository, repository):
    for path in repository.glob("policies/faults/*.yaml"):
        report = run_in_repository("simulate", "policies/failover.yaml", "--faults", path)
        assert report["policies"][0]["failed_tasks"] == 0
        assert report["baseline"]["failed_tasks"] > 0
