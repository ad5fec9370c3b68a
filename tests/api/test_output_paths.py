"""The guards against overwriting an input, and against writing where the logs are read."""

import json
from pathlib import Path

import pytest

import routecli

TASK = {"model": "large", "input_tokens": 1000, "output_tokens": 100}


@pytest.fixture(autouse=True)
def log_path(write_file, models):
    write_file("routecli.yaml", {"models": "models.yaml"})
    write_file("policy.yaml", {"model": "small"})
    return write_file("logs/december.jsonl", [TASK])


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("simulate small logs --format json", "logs/december.jsonl"),
        ("simulate small logs/december.jsonl --format json", "logs/december.jsonl"),
        ("simulate policy.yaml logs --format json", "policy.yaml"),
        ("simulate small logs --format json", "models.yaml"),
        ("import logs", "logs/december.jsonl"),
        ("export policy.yaml --to litellm", "policy.yaml"),
        ("export policy.yaml --to litellm", "models.yaml"),
    ],
)
def test_input_is_not_overwritten(cli, command, output):
    original_content = Path(output).read_bytes()
    assert f"{output} is an input" in cli(f"{command} -o {output}", exit_code=2).stderr
    assert Path(output).read_bytes() == original_content


def test_report_in_log_directory_can_be_replaced(cli):
    cli("simulate small logs -o logs/result.json")
    cli("simulate middle logs -o logs/result.json")
    assert json.loads(Path("logs/result.json").read_text())["policies"][0]["name"] == "middle"


@pytest.mark.parametrize(
    "command",
    [
        "simulate small logs --ledger logs/ledger.csv",
        "simulate small logs --ledger logs/ledger.parquet",
        "report logs --policy small -o logs/reports/",
    ],
)
def test_output_in_log_directory_is_not_read_as_a_log(cli, write_file, models, command):
    dated_task = TASK | {"timestamp": "2026-12-01T10:00:00Z"}
    tasks = [dated_task | {"input_tokens": 1000 + index // 2} for index in range(4)]
    write_file("logs/december.jsonl", tasks)
    before = routecli.report("logs", models=models).figures.recorded
    cli(command)
    after = routecli.report("logs", models=models).figures.recorded
    assert after.tasks == 4
    assert after.cost_usd == pytest.approx(before.cost_usd)


@pytest.mark.parametrize(
    ("logs", "output"),
    [
        ("logs", "logs/copy.jsonl"),
        ("~/logs", "logs/copy.jsonl"),
        ("logs/*.jsonl", "logs/copy.jsonl"),
        ("log*", "logs/copy.jsonl"),
        ("**/*.jsonl", "a/b/copy.jsonl"),
    ],
)
def test_import_rejects_output_that_would_be_counted_twice(monkeypatch, logs, output):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    with pytest.raises(routecli.InputError, match=f"-o {output}: some calls have no id"):
        routecli.import_logs(logs, output)
    assert not Path(output).exists()


def test_import_accepts_output_that_glob_does_not_match():
    assert routecli.import_logs("logs/*.jsonl", "logs/copy.parquet").tasks == 1
