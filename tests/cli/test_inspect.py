"""The `inspect` command."""

import json

import pytest

USAGE = {"input_tokens": 1000, "output_tokens": 100}


@pytest.fixture(autouse=True)
def log_path(write_file, models):
    priced_task = {"model": "large", **USAGE, "agent": "main", "metadata": {"team": "搜索"}}
    unpriced_task = {"model": "unlisted", **USAGE, "agent": "helper"}
    return write_file("log.jsonl", [priced_task, priced_task, unpriced_task])


def test_json_lists_field_values_and_unpriced_models(cli):
    profile = json.loads(cli("inspect log.jsonl --models models.yaml --format json").stdout)
    assert profile["unpriced"] == ["unlisted"]
    assert profile["fields"]["agent"]["values"] == {
        "main": {"tasks": 2, "recorded_cost_usd": pytest.approx(0.056)},
        "helper": {"tasks": 1, "recorded_cost_usd": None},
    }


def test_table_lists_fields_unpriced_models_and_missing_prompts(cli):
    stdout = cli("inspect log.jsonl --models models.yaml").stdout
    for expected in ("metadata.team", "搜索", "unlisted", "unpriced", "keyword"):
        assert expected in stdout
