"""The image generation calls of a Responses API body that has no `tool_usage`."""

import json

import pytest


@pytest.mark.parametrize(
    ("status", "call_count", "cost_usd"),
    [("completed", 3, None), ("failed", 1, pytest.approx(0.028))],
)
def test_images_without_token_counts_have_unknown_cost(
    cli, write_file, models, status, call_count, cost_usd
):
    body = {
        "object": "response",
        "model": "large",
        "output": [{"type": "image_generation_call", "status": status}] * 2,
        "usage": {"input_tokens": 1000, "output_tokens": 100},
    }
    write_file("log.jsonl", [body])

    report = json.loads(cli(f"report log.jsonl --models {models} --format json").stdout)

    assert report["recorded"]["calls"] == call_count
    assert report["recorded"]["cost_usd"] == cost_usd
