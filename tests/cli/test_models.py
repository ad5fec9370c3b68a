"""The `models` command."""

import json
from datetime import datetime

import genai_prices
import pytest

from routecli.catalog.catalog import ModelCatalog


def test_output_has_canonical_name_source_and_long_context_thresholds(cli):
    name = "anthropic/claude-sonnet-4-5-20250929"
    stdout = cli(f"models {name}").stdout
    assert "anthropic/claude-sonnet-4-5" in stdout.replace(name, "")
    assert "genai-prices" in stdout
    rate_tiers = ModelCatalog().resolve_model(name).get_rate_card().get_rate_tiers("input")
    for threshold_tokens, _ in rate_tiers[1:]:
        assert f"{threshold_tokens:,}" in stdout


@pytest.mark.parametrize("date", ["2025-05-01", "2025-07-01"])  # o3 was repriced in June 2025.
def test_prices_at_selects_historical_rate(cli, date):
    expected = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=1000),
        "o3",
        genai_request_timestamp=datetime.fromisoformat(f"{date}T00:00Z"),
    )
    listing = json.loads(cli(f"models o3 --prices-at {date} --format json").stdout)
    input_rate = listing["exact"]["usd_per_mtok"]["input"]
    assert input_rate == pytest.approx(1000 * float(expected.total_price))


def test_user_models_are_listed_first(cli, models):
    listing = json.loads(cli("models --models models.yaml --format json").stdout)
    assert listing["models"][0]["name"] == "large"
    assert listing["models"][0]["source"] == "models.yaml:2"


def test_search_omits_resellers_unless_named(cli):
    assert "bedrock" not in cli("models haiku").stdout
    assert "bedrock" in cli("models 'haiku bedrock'").stdout


def test_unknown_model_error_includes_suggestion(cli, models):
    assert "Did you mean 'middle'" in cli("models midlle --models models.yaml", exit_code=2).stderr
