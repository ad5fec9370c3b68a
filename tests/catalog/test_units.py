"""The registry of billable units, and the facts about models."""

import tomllib
from dataclasses import fields
from pathlib import Path

import pytest

from routecli.catalog import model_facts
from routecli.catalog.model_facts import find_model_facts
from routecli.catalog.units import COUNT_FIELDS, UNITS, CountColumns, CountRecord


def test_records_and_tables_have_a_field_for_each_unit():
    assert tuple(CountRecord.__annotations__) == COUNT_FIELDS
    assert tuple(field.name for field in fields(CountColumns)) == COUNT_FIELDS


def test_each_unit_follows_its_parents():
    for index, unit in enumerate(UNITS):
        assert set(unit.parents) <= set(UNITS[:index])


def test_each_fact_has_a_source():
    text = Path(model_facts.__file__).with_suffix(".toml").read_text()
    assert all(entry["source"] for entry in tomllib.loads(text)["facts"])


@pytest.mark.parametrize(
    ("name", "expected_scale"),
    [
        ("claude-sonnet-4-6", 1.14),
        ("claude-opus-4-20250514", 1.14),
        ("claude-3-5-sonnet", 1.14),
        ("anthropic/claude-4.6-opus", 1.14),
        ("us.anthropic.claude-opus-4-7-v1:0", 1.48),
        ("anthropic/claude-4.7-opus", 1.48),
        ("claude-sonnet-5", 1.48),
        ("gpt-5", 1),
    ],
)
def test_token_scale_depends_on_generation(name, expected_scale):
    assert find_model_facts(name).token_scale == expected_scale


@pytest.mark.parametrize(
    ("name", "expected_ttl_s"),
    [
        ("openai/gpt-5.4", 86400),
        ("azure/gpt-5.4", 300),
        ("azure/gpt-5.5", 86400),
        ("openai/gpt-4o", 300),
        ("openai/gpt-5.6-sol", 1800),
        ("openai/gpt-6-astra", 1800),
        ("anthropic/claude-sonnet-5", 300),
    ],
)
def test_cache_ttl_depends_on_model_and_host(name, expected_ttl_s):
    assert find_model_facts(name).cache_ttl_s == expected_ttl_s
