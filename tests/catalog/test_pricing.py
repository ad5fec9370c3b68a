"""Billing, with price-library entries that are defined here so that the costs are fixed."""

from datetime import date
from decimal import Decimal

import numpy as np
import pytest
from genai_prices import types

from routecli.base.timestamps import parse_iso_timestamp
from routecli.catalog.billable_usage import BillableUsage
from routecli.catalog.model import ModelInfo
from routecli.catalog.pricing import compute_model_cost_usd
from routecli.catalog.rates import ServiceTier
from routecli.catalog.sources.batch_discount import apply_batch_discount
from routecli.catalog.sources.genai_prices_source import GenaiPriceHistory
from routecli.catalog.sources.litellm_source import LitellmPriceHistory
from routecli.catalog.sources.non_chat_models import apply_media_rates


def build_genai_history(prices, variants=None, litellm_prices=None):
    entry = types.ModelInfo(
        "test", types.ClauseEquals("test"), prices=prices, price_variants=variants
    )
    return GenaiPriceHistory(entry, litellm_prices)


def build_tiered_rate(base_rate, long_context_rate):
    tier = types.Tier(start=200_000, price=Decimal(long_context_rate))
    return types.TieredPrices(base=Decimal(base_rate), tiers=[tier])


def compute_call_cost_usd(prices, day="2026-02-15", **overrides):
    """Price one call, which by default has 100,000 input tokens and no other usage."""
    values = {"input_tokens": 100_000.0, "time_s": parse_iso_timestamp(day)}
    columns = {name: np.array([value]) for name, value in (values | overrides).items()}
    return compute_model_cost_usd(
        ModelInfo("test", "test", "test", prices), BillableUsage.create(**columns)
    )[0]


PRICES = build_genai_history(
    types.ModelPrice(
        input_mtok=build_tiered_rate("3", "6"),
        output_mtok=build_tiered_rate("15", "22.5"),
        cache_read_mtok=Decimal("0.3"),
        cache_write_mtok=Decimal("3.75"),
        cache_write_1h_mtok=Decimal("6"),
        web_searches_kcount=Decimal("10"),
    ),
    variants=[
        types.PriceVariant({"service_tier": "priority"}, types.ModelPrice(input_mtok=Decimal("5")))
    ],
)


def test_each_token_kind_is_billed_at_its_rate():
    cost_usd = compute_call_cost_usd(
        PRICES,
        output_tokens=1000,
        cache_read_tokens=50_000,
        cache_write_tokens=40_000,
        cache_write_1h_tokens=10_000,
    )
    # 10,000 uncached, 50,000 read, 30,000 written for 5 minutes, 10,000 for 1 hour, and the output.
    assert cost_usd == pytest.approx(0.03 + 0.015 + 0.1125 + 0.06 + 0.015)


@pytest.mark.parametrize(
    ("input_tokens", "is_total", "expected_usd"),
    [
        (200_000, False, 0.6 + 0.015),
        (200_001, False, 1.200006 + 0.0225),
        (1_000_000, True, 3 + 0.015),
    ],
)
def test_long_context_rate_applies_to_whole_request(input_tokens, is_total, expected_usd):
    cost_usd = compute_call_cost_usd(
        PRICES, input_tokens=input_tokens, output_tokens=1000, is_total=is_total
    )
    assert cost_usd == pytest.approx(expected_usd)


@pytest.mark.parametrize(
    ("day", "expected_usd"), [("2020-01-01", 1.0), ("2025-06-09", 1.0), ("2025-06-10", 0.2)]
)
def test_call_is_billed_at_price_of_its_date(day, expected_usd):
    price_change = types.StartDateConstraint(date(2025, 6, 10))
    history = [
        types.ConditionalPrice(prices=types.ModelPrice(input_mtok=Decimal("10"))),
        types.ConditionalPrice(price_change, prices=types.ModelPrice(input_mtok=Decimal("2"))),
    ]
    assert compute_call_cost_usd(build_genai_history(history), day) == pytest.approx(expected_usd)


@pytest.mark.parametrize(
    ("tier", "expected_usd"),
    [
        (ServiceTier.PRIORITY, 0.5),
        (ServiceTier.FLEX, np.nan),  # There is no flex rate.
        (ServiceTier.CACHED, 0),
    ],
)
def test_service_tier_selects_rate(tier, expected_usd):
    assert compute_call_cost_usd(PRICES, tier=tier) == pytest.approx(expected_usd, nan_ok=True)


@pytest.mark.parametrize(
    ("model_key", "billed_count"), [("google/gemini-2.5-test", 1), ("google/gemini-3-test", 3)]
)
def test_gemini_bills_searches_by_prompt_or_by_query(model_key, billed_count):
    prices = apply_media_rates(PRICES, {}, model_key)
    assert compute_call_cost_usd(prices, web_searches=3) == pytest.approx(0.3 + billed_count * 0.01)


@pytest.mark.parametrize(
    ("counts", "expected_usd"),
    [
        ({"output_tokens": 1000}, 0.1),
        ({"output_tokens": 100}, 0.0015),
        ({"output_tokens": 1200, "output_image_tokens": 1000}, 0.103),
    ],
)
def test_image_model_bills_text_at_the_text_rate(counts, expected_usd):
    row = {
        "mode": "image_generation",
        "output_cost_per_image": 0.1,
        "output_cost_per_image_token": 1e-4,
    }
    prices = apply_media_rates(PRICES, row, "google/gemini-image")
    assert compute_call_cost_usd(prices, input_tokens=0, **counts) == pytest.approx(expected_usd)


@pytest.mark.parametrize(
    ("context_tokens", "is_total", "expected_usd"), [(150_000, False, 0.9), (200_001, True, 1.8)]
)
def test_context_tokens_select_long_context_rate(context_tokens, is_total, expected_usd):
    counts = {"input_tokens": 300_000, "context_tokens": context_tokens, "is_total": is_total}
    assert compute_call_cost_usd(PRICES, **counts) == pytest.approx(expected_usd)


def test_web_searches_are_added():
    assert compute_call_cost_usd(PRICES, web_searches=3) == pytest.approx(0.3 + 0.03)


@pytest.mark.parametrize(
    ("model_key", "expected_usd"),
    [
        ("anthropic/test", 0.075 + 0.0075),
        ("openai/test", 0.075 + 0.0075),
        ("google/gemini-test", 0.075 + 0.015),  # Cache reads are not discounted again.
        ("groq/test", 0.075 + 0.015),
        ("acme/test", np.nan),
    ],
)
def test_provider_discount_applies_without_batch_rate(model_key, expected_usd):
    prices = apply_batch_discount(PRICES, model_key)
    cost_usd = compute_call_cost_usd(prices, cache_read_tokens=50_000, tier=ServiceTier.BATCH)
    assert cost_usd == pytest.approx(expected_usd, nan_ok=True)


def test_litellm_rates_fill_gaps_in_proportion():
    row = {
        "input_cost_per_token": 2e-6,
        "input_cost_per_token_flex": 1e-6,
        "cache_read_input_token_cost": 2e-7,
    }
    prices = build_genai_history(
        types.ModelPrice(input_mtok=Decimal("4")), litellm_prices=LitellmPriceHistory("test", row)
    )
    assert compute_call_cost_usd(prices, cache_read_tokens=100_000) == pytest.approx(0.04)
    assert compute_call_cost_usd(prices, tier=ServiceTier.FLEX) == pytest.approx(0.2)


def test_zero_cache_write_rate_in_litellm_means_input_rate():
    row = {"input_cost_per_token": 2.7e-7, "cache_creation_input_token_cost": 0.0}
    prices = LitellmPriceHistory("test", row)
    assert compute_call_cost_usd(prices, cache_write_tokens=100_000) == pytest.approx(0.027)
