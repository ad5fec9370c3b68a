"""Catalogs with many user entries."""

import pytest

from routecli.base.errors import InputError
from routecli.catalog import catalog as catalog_module
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.sources.user_models import ModelsFile
from tests.builders import build_price_entry


def build_catalog(entries):
    catalog = ModelCatalog()
    catalog.add_models(ModelsFile.model_validate({"models": entries}).models)
    return catalog


def test_like_chain_is_limited():
    entries = {f"m{index + 1}": {"like": f"m{index}"} for index in range(101)}
    catalog = build_catalog({"m0": build_price_entry(3, 4), **entries})
    assert catalog.resolve_model("m100").get_rate_card().get_base_rate("input") == 3
    with pytest.raises(InputError, match="limit of 100"):
        catalog.resolve_model("m101")


def test_override_search_visits_each_entry_once(monkeypatch):
    catalog = build_catalog({f"m{index}": build_price_entry(1, 2) for index in range(50)})
    find_builtin_model = catalog_module.find_builtin_model
    names = []
    monkeypatch.setattr(
        catalog_module,
        "find_builtin_model",
        lambda name: names.append(name) or find_builtin_model(name),
    )
    for name in ("gpt-5", "gpt-5-mini", "gpt-5-nano"):
        catalog.resolve_model(name)
    assert names.count("m49") == 1
