"""Model names that select a host, a region or a variant. Expected rates are litellm's."""

import pytest

from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import PRICE_DATA_TIME_S
from routecli.catalog.rates import ServiceTier
from routecli.catalog.sources.litellm_source import find_litellm_prices, list_litellm_model_names
from routecli.catalog.sources.user_models import ModelSpec


def get_rates(prices):
    card = prices.get_rate_card(PRICE_DATA_TIME_S, ServiceTier.STANDARD)
    return pytest.approx((card.get_base_rate("input"), card.get_base_rate("output")))


def list_rows(*prefixes):
    names = [name for name in list_litellm_model_names() if name.startswith(prefixes)]
    rows = {name: prices for name in names if (prices := find_litellm_prices(name))}
    assert rows
    return rows


def assert_rates_match(name, expected_prices):
    actual_prices = ModelCatalog().resolve_model(name).prices
    assert get_rates(actual_prices).expected == get_rates(expected_prices), name


def test_regional_row_beats_loose_match():
    for name, prices in list_rows("bedrock/eu-", "bedrock/us-gov", "azure/eu/").items():
        assert_rates_match(name, prices)


@pytest.mark.parametrize(
    "prefix",
    ["bedrock/", "bedrock/converse/", "arn:aws:bedrock:eu-test-9:123:inference-profile/"],
)
def test_prefix_keeps_price_of_inference_profile(prefix):
    for name, prices in list_rows("eu.amazon.", "eu.anthropic.").items():
        assert_rates_match(prefix + name, prices)


def test_vertex_ai_keeps_its_own_gemini_prices():
    for name, prices in list_rows("gemini-2.5-", "gemini-3").items():
        if prices.provider.startswith("vertex") and not find_litellm_prices(f"vertex_ai/{name}"):
            assert_rates_match(f"vertex_ai/{name}", prices)


def test_fine_tuned_models_share_a_price_and_not_a_key():
    base_name, prices = next(iter(list_rows("ft:gpt-4").items()))
    assert_rates_match(f"{base_name}:acme::AbC1", prices)
    first, second = (ModelCatalog().resolve_model(f"{base_name}:acme::{tag}") for tag in "AB")
    assert first.key != second.key
    assert first.litellm_model == f"openai/{base_name}:acme::A"


def test_long_context_suffix_names_the_same_model():
    catalog = ModelCatalog()
    catalog.add_models({"ours": ModelSpec(input_usd_per_mtok=1, output_usd_per_mtok=2)})
    model = catalog.resolve_model("claude-sonnet-4-5[1m]")
    assert model.key == catalog.resolve_model("claude-sonnet-4-5").key
    assert model.context_window >= 1_000_000
    assert catalog.resolve_model("ours[1m]").key == "ours"
    assert catalog.resolve_model("unlisted[1m]").prices is None


def test_free_variant_needs_no_listed_price():
    assert get_rates(ModelCatalog().resolve_model("lab/unlisted:free").prices) == (0, 0)
