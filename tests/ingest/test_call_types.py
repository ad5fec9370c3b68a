"""The call type of a task, and the pricing of calls that are not chat."""

import json

import pytest

from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.sources.litellm_source import find_litellm_row


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("text-embedding-3-small", "embedding"),
        ("acme/bge_reranker", "rerank"),
        ("whisper-1", "audio"),
        ("openai/gpt-4o-mini-tts", "audio"),
        ("gpt-image-1", "image"),
        ("omni-moderation-latest", "moderation"),
        ("gpt-4o-audio-preview", "chat"),
        ("embedded-assistant", "chat"),
    ],
)
def test_catalog_gives_call_type(name, expected):
    assert ModelCatalog().resolve_model(name).call_type == expected


def test_image_model_bills_output_at_image_rate():
    name = "gemini-2.5-flash-image"
    model = ModelCatalog().resolve_model(name)
    row = find_litellm_row(name)
    if not model.prices or not row:
        pytest.skip(f"the price libraries no longer list {name}")
    expected_rate = row["output_cost_per_image_token"] * 1e6
    assert model.get_rate_card().get_base_rate("output_image") == pytest.approx(expected_rate)
    assert model.get_rate_card().implied_unit.name == "output_image"


def test_logged_call_type_precedes_catalog_and_stays_metadata(write_file, cli):
    rows = [
        {"model": "acme-embed", "input_tokens": 1},
        {"model": "acme-embed", "input_tokens": 1, "call_type": "support"},
        {"model": "acme-embed", "input_tokens": 1, "call_type": "arerank"},
        {"model": "large", "input_tokens": 1},
    ]
    write_file("log.jsonl", rows)
    fields = json.loads(cli("inspect log.jsonl --format json").stdout)["fields"]
    task_counts = {name: value["tasks"] for name, value in fields["call_type"]["values"].items()}
    assert task_counts == {"embedding": 2, "rerank": 1, "chat": 1}
    assert set(fields["metadata.call_type"]["values"]) == {"support", "arerank"}


def test_embedding_without_output_count_or_rate_is_priced_by_input(write_file, cli):
    entry = {"call_type": "embedding", "input_usd_per_mtok": 2}
    write_file("vectors.yaml", {"models": {"vectors": entry}})
    write_file("log.jsonl", [{"model": "vectors", "input_tokens": 8000}])
    profile = json.loads(cli("inspect log.jsonl --models vectors.yaml --format json").stdout)
    assert profile["models"]["vectors"]["recorded_cost_usd"] == pytest.approx(0.016)


@pytest.mark.parametrize(
    ("columns", "field"),
    [
        ({"request_id": "x"}, "metadata.request_id"),
        ({"reasoning_effort": "x"}, "metadata.reasoning_effort"),
        ({"params": {"mode": "x"}}, "metadata.params.mode"),
        ({"call_type": "chat", "metadata": {"call_type": "x"}}, "metadata.call_type"),
    ],
)
def test_rule_reads_schema_column_as_metadata(write_file, simulate_report, columns, field):
    row = {"model": "large", "input_tokens": 1000, "output_tokens": 100}
    policy_path = write_file("policy.yaml", {"rules": [{"match": {field: "x"}, "route": "small"}]})
    report = simulate_report(write_file("log.jsonl", [row | columns, row]), policy_path)
    assert report["policies"][0]["cost_usd"] == pytest.approx(0.0294)
