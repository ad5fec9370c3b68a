"""Cost gates on a total with a few calls of unknown cost."""

import json

import pytest


@pytest.mark.parametrize(
    ("model", "status", "exit_code"), [("small", "pass", 0), ("large", "inconclusive", 1)]
)
def test_gate_requires_known_costs_of_each_model(cli, write_file, models, model, status, exit_code):
    call = {"model": "small", "input_tokens": 1000, "output_tokens": 100}
    write_file("log.jsonl", [call] * 200 + [{"model": model, "input_tokens": 1000}])

    result = cli(f"report log.jsonl --models {models} --max-cost 1 --format json", exit_code)

    assert [gate["status"] for gate in json.loads(result.stdout)["gates"]] == [status]
