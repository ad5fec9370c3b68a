"""The warning about failed calls whose output is not billed."""

import json

import pytest


def test_cost_of_unbilled_failed_output_is_stated(cli, write_file, models):
    call = {"model": "middle", "input_tokens": 1000, "output_tokens": 100}
    rows = [
        call | {"id": "retried", "error": "500"},
        call | {"id": "retried"},
        call | {"error": "connection reset"},
        call | {"error": "timeout"},
        call | {"error": "500", "cost_usd": 0.007},
        call | {"error": "429", "output_tokens": 0},
    ]
    write_file("log.jsonl", rows)

    report = json.loads(cli(f"report log.jsonl --models {models} --format json").stdout)

    values_by_code = {warning["code"]: warning["values"] for warning in report["diagnostics"]}
    assert report["recorded"]["cost_usd"] == pytest.approx(3 * 0.007)
    assert values_by_code["failed_output_not_billed"] == pytest.approx(
        {"count": 2, "cost_usd": 2 * 0.007, "unpriced_count": 0}
    )
