"""The billing of the auxiliary calls of a task whose answer failed."""

import json

import pytest

USAGE = {"input_tokens": 1000, "output_tokens": 100}


@pytest.mark.parametrize(
    ("error", "purpose", "recorded_usd", "policy_usd"),
    [
        ("400", "advise", 0.007, 0.007),
        ("503", "advise", 0.007, 0.0014 + 0.007),
        ("503", "compact", 0.007, 2 * 0.0014),
    ],
)
def test_failed_task_is_billed_for_its_auxiliary_call(
    cli, write_file, models, error, purpose, recorded_usd, policy_usd
):
    auxiliary_call = {"model": "middle", "purpose": purpose, **USAGE}
    task = {"model": "middle", "error": error, "outcomes": [auxiliary_call], **USAGE}
    write_file("log.jsonl", [task])

    report = json.loads(cli(f"simulate small log.jsonl --models {models} --format json").stdout)

    assert report["recorded"]["cost_usd"] == pytest.approx(recorded_usd)
    assert report["policies"][0]["cost_usd"] == pytest.approx(policy_usd)
