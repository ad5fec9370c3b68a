"""Resolution of model names, and the user's `models:` entries."""

import pytest

from routecli.base.errors import InputError
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import PRICE_DATA_TIME_S
from routecli.catalog.rates import ServiceTier
from routecli.catalog.sources.user_models import ModelsFile

BUILTIN_NAME = "claude-sonnet-4-5"


def build_catalog(*blocks):
    catalog = ModelCatalog()
    for models in blocks:
        catalog.add_models(ModelsFile.model_validate({"models": models}).models)
    return catalog


def get_base_rates(model, tier=ServiceTier.STANDARD):
    card = model.prices.get_rate_card(PRICE_DATA_TIME_S, tier)
    return {kind: card.get_base_rate(kind) for kind in card.usd_per_mtok}


@pytest.fixture
def builtin_model():
    return ModelCatalog().resolve_model(BUILTIN_NAME)


@pytest.mark.parametrize(
    "name",
    [
        "Claude-Sonnet-4-5",
        " claude-sonnet-4-5 ",
        "anthropic/claude-sonnet-4-5",
        "claude-sonnet-4-5-20250929",
        "anthropic/claude-4.5-sonnet",
    ],
)
def test_aliases_resolve_to_same_key(builtin_model, name):
    assert ModelCatalog().resolve_model(name).key == builtin_model.key


@pytest.mark.parametrize(
    "name",
    [
        "claude-haiku-4-5-typo",
        "claude-opus-4-65",
        "claude-opus-99",
        "gpt-4o-mni",
        "a/b/c",
        "/",
        " ",
    ],
)
def test_unknown_name_has_no_prices(name):
    assert ModelCatalog().resolve_model(name).prices is None


def test_unknown_models_error_has_locations_suggestion_and_template():
    catalog = build_catalog({"acme-large": {"like": BUILTIN_NAME}})
    locations = {"acme-lrage": "p.yaml:7", "custom": "p.yaml:9"}
    message = str(catalog.build_unknown_models_error(locations))
    assert "p.yaml:7: unknown model 'acme-lrage'. Did you mean 'acme-large'?" in message
    assert "p.yaml:9: unknown model 'custom'" in message
    assert '"custom": {input_usd_per_mtok' in message


def test_override_applies_to_aliases_and_keeps_other_fields(builtin_model):
    catalog = build_catalog({BUILTIN_NAME: {"input_usd_per_mtok": 0.123}})
    model = catalog.resolve_model("anthropic/claude-sonnet-4-5-20250929")
    assert get_base_rates(model) == get_base_rates(builtin_model) | {"input": 0.123}
    assert model.context_window == builtin_model.context_window


@pytest.mark.parametrize("tier", [ServiceTier.STANDARD, ServiceTier.BATCH])
def test_like_defines_separate_discounted_model(builtin_model, tier):
    catalog = build_catalog({"contract": {"like": BUILTIN_NAME, "discount": "20%"}})
    model = catalog.resolve_model("contract")
    list_rates = get_base_rates(builtin_model, tier)
    expected_rates = {kind: 0.8 * rate for kind, rate in list_rates.items()}
    assert get_base_rates(model, tier) == pytest.approx(expected_rates)
    assert get_base_rates(catalog.resolve_model(BUILTIN_NAME), tier) == list_rates
    assert model.provider == "anthropic"
    assert model.key == "contract"


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [
        ([{"custom": {"input_usd_per_mtok": 1}}], "'custom' .* output_usd_per_mtok"),
        ([{"custom": {"like": "missing"}}], "unknown model 'missing'"),
        ([{"custom": {"like": "second"}, "second": {"like": "custom"}}], "unknown model"),
        (
            [{"custom": {"discount": 0.1}}, {"custom": {"discount": 0.2}}],
            "discount of model 'custom' differs",
        ),
    ],
)
def test_invalid_entry_raises_input_error(blocks, expected):
    with pytest.raises(InputError, match=expected):
        build_catalog(*blocks).resolve_model("custom")
