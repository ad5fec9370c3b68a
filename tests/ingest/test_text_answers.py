"""The billing of a Gemini image model's long answers."""

import json

import pytest

from routecli.catalog.sources.lookup import find_builtin_model

MODEL = "gemini-2.5-flash-image"


def list_tokens(modality, token_count):
    return [{"modality": modality, "tokenCount": token_count}]


@pytest.mark.parametrize(
    ("details", "unit_name"),
    [
        ({"candidatesTokensDetails": list_tokens("TEXT", 2000)}, "output"),
        ({"promptTokensDetails": list_tokens("TEXT", 10)}, "output"),
        ({"candidatesTokensDetails": list_tokens("IMAGE", 2000)}, "output_image"),
        ({}, "output_image"),
    ],
)
def test_output_is_text_if_modalities_omit_images(cli, write_file, details, unit_name):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 2000, **details}
    write_file("log.jsonl", [{"modelVersion": MODEL, "candidates": [], "usageMetadata": usage}])
    cli("import log.jsonl -o imported.jsonl")
    card = find_builtin_model(MODEL).get_rate_card()
    expected_usd = (10 * card.get_base_rate("input") + 2000 * card.get_base_rate(unit_name)) / 1e6

    for name in ("log.jsonl", "imported.jsonl"):
        report = json.loads(cli(f"report {name} --format json").stdout)
        assert report["recorded"]["cost_usd"] == pytest.approx(expected_usd)
