"""The warning about a call that moves to a model without its service tier."""

import json

import pytest


@pytest.mark.parametrize(("tier", "expected_counts"), [("flex", [2]), ("batch", [])])
def test_moved_call_warns_if_model_lacks_its_tier(cli, write_file, tier, expected_counts):
    call = {"model": "gpt-5.4", "input_tokens": 1000, "output_tokens": 100}
    write_file("log.jsonl", [call, call | {"service_tier": tier}, call | {"service_tier": tier}])

    report = json.loads(cli("simulate claude-haiku-4-5 log.jsonl --format json").stdout)

    counts = [
        diagnostic["values"]["count"]
        for diagnostic in report["diagnostics"]
        if diagnostic["code"] == "service_tier_unavailable"
    ]
    assert counts == expected_counts
