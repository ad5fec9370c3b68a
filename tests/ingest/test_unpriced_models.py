"""Models without a price, and `--skip-unpriced`."""

import json

import pytest

UNPRICED_MODEL = "in-house-7"
PRICED_CALL = {"model": "large", "input_tokens": 1000, "output_tokens": 100}  # Costs $0.028.
UNPRICED_CALL = PRICED_CALL | {"model": UNPRICED_MODEL}


@pytest.fixture
def run_simulate(cli, write_file, models):
    def run_command(rows, flags="", policy="small", exit_code=0):
        write_file("log.jsonl", rows)
        return cli(
            f"simulate {policy} log.jsonl --models {models} --format json {flags}", exit_code
        )

    return run_command


def get_warning_values(report):
    return {warning["code"]: warning["values"] for warning in report["diagnostics"]}


def test_unpriced_model_error_suggests_skip_unpriced(run_simulate):
    result = run_simulate([PRICED_CALL, UNPRICED_CALL], exit_code=2)
    assert UNPRICED_MODEL in result.stderr
    assert "--skip-unpriced" in result.stderr


def test_skip_unpriced_excludes_tasks_from_totals(run_simulate):
    rows = [UNPRICED_CALL, PRICED_CALL, UNPRICED_CALL]
    report = json.loads(run_simulate(rows, "--skip-unpriced").stdout)
    assert report["workload"]["tasks"] == 1
    assert report["recorded"]["cost_usd"] == pytest.approx(0.028)
    assert report["policies"][0]["cost_usd"] == pytest.approx(0.0014)
    expected_values = {"count": 2, "models": [UNPRICED_MODEL]}
    assert get_warning_values(report)["unpriced_tasks_skipped"] == expected_values


def test_skip_unpriced_excludes_calls_without_model(run_simulate):
    rows = [PRICED_CALL, PRICED_CALL | {"model": None}]
    report = json.loads(run_simulate(rows, "--skip-unpriced").stdout)
    assert report["workload"]["tasks"] == 1
    assert get_warning_values(report)["unpriced_tasks_skipped"] == {"count": 1, "models": []}


def test_skip_unpriced_keeps_calls_with_logged_cost(run_simulate):
    rows = [PRICED_CALL, UNPRICED_CALL | {"cost_usd": 0.5}]
    report = json.loads(run_simulate(rows, "--skip-unpriced").stdout)
    assert report["recorded"]["cost_usd"] == pytest.approx(0.528)
    warning_values = get_warning_values(report)
    assert warning_values["unpriced_models_use_logged_cost"] == {"models": [UNPRICED_MODEL]}
    assert "unpriced_tasks_skipped" not in warning_values


def test_skip_unpriced_fails_if_no_task_remains(run_simulate):
    result = run_simulate([UNPRICED_CALL], "--skip-unpriced", exit_code=2)
    assert "--skip-unpriced" in result.stderr
    assert UNPRICED_MODEL in result.stderr


def test_skip_unpriced_does_not_apply_to_policy_models(run_simulate):
    result = run_simulate([PRICED_CALL], "--skip-unpriced", policy=UNPRICED_MODEL, exit_code=2)
    assert UNPRICED_MODEL in result.stderr
