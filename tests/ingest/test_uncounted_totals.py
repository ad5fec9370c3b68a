"""The warning about totals that have no call count."""

import json


def test_only_totals_without_requests_are_reported(cli, write_file, models):
    call = {"model": "small", "input_tokens": 1000, "output_tokens": 100}
    total = call | {"is_total": True}
    write_file("log.jsonl", [call, total, total | {"requests": 1}, total | {"requests": 5}])

    report = json.loads(cli(f"report log.jsonl --models {models} --format json").stdout)

    values_by_code = {warning["code"]: warning["values"] for warning in report["diagnostics"]}
    assert values_by_code["call_count_unknown"] == {"count": 1}
    assert report["recorded"]["calls"] == 8
