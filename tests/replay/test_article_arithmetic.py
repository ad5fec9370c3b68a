"""Reproduce a published estimate that routing cuts $243 a month to $150, a saving of 38%.

Its two scenarios differ in more than routing. The first has 3,000 output tokens per task at $15
per million. The second has 2,000 at $0.41 for 131 simple tasks a day, and 4,000 at $25 for 49.
"""

import pytest

from tests.builders import build_price_entry, replay_to_ledger

TIERED_POLICY = {
    "rules": [
        {"match": {"category": "simple"}, "route": "cheap"},
        {"match": {}, "route": "flagship"},
    ]
}


def compute_monthly_cost_usd(policy, flagship_usd_per_mtok, simple_tokens, complex_tokens):
    simple_task = {"category": "simple", "input_tokens": 0, "output_tokens": simple_tokens}
    complex_task = {"category": "complex", "input_tokens": 0, "output_tokens": complex_tokens}
    daily_tasks = [simple_task] * 131 + [complex_task] * 49
    models = {
        "flagship": build_price_entry(5, flagship_usd_per_mtok),
        "cheap": build_price_entry(0.27, 0.41),
    }
    return replay_to_ledger(daily_tasks * 30, policy, models).calls.cost_usd.sum()


def test_published_assumptions_give_38_percent_saving():
    baseline_usd = compute_monthly_cost_usd("flagship", 15, 3000, 3000)
    routed_usd = compute_monthly_cost_usd(TIERED_POLICY, 25, 2000, 4000)
    assert baseline_usd == pytest.approx(243)
    assert routed_usd == pytest.approx(3.2226 + 147)
    assert round(1 - routed_usd / baseline_usd, 2) == 0.38


def test_equal_tokens_and_prices_give_56_percent_saving():
    baseline_usd = compute_monthly_cost_usd("flagship", 25, 2000, 4000)
    routed_usd = compute_monthly_cost_usd(TIERED_POLICY, 25, 2000, 4000)
    assert baseline_usd == pytest.approx(196.5 + 147)
    assert round(1 - routed_usd / baseline_usd, 2) == 0.56
