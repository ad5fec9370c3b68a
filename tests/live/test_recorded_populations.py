"""A sample that `record` writes covers its population, in these logs and in later ones."""

import json

import pytest


def build_task_fields(index, month):
    return {
        "id": f"{month}-{index}",
        "timestamp": f"2026-{month}-15",
        "model": "large",
        "input_tokens": 10,
        "output_tokens": 5,
        "score": 1,
        "metadata": {"team": "legal" if index % 3 == 0 else "search"},
    }


@pytest.mark.parametrize("month", [11, 12])
def test_sample_of_one_team_covers_that_team_only(cli, write_tasks, run_record, month):
    write_tasks(120, lambda index: build_task_fields(index, 11))
    run_record("--where metadata.team=search --sample 40")
    write_tasks(150, lambda index: build_task_fields(index, month))

    command = "simulate small tasks.jsonl --outcomes outcomes.jsonl --format json"
    report = json.loads(cli(command).stdout)
    values_by_code = {entry["code"]: entry["values"] for entry in report["diagnostics"]}
    assert values_by_code["tasks_outside_sample_population"] == {
        "model": "small",
        "populations": ["metadata.team=search"],
        "task_count": 50,
    }
    assert ("sample_from_other_logs" in values_by_code) == (month == 12)
    assert "sample_drift" not in values_by_code

    (run,) = json.loads(cli(f"{command} --where metadata.team=search").stdout)["policies"]
    assert run["evidence"]["cost"] == "estimated"
    assert run["quality"] == pytest.approx(0.8, abs=0.15)  # `small` fails every fifth task.
