import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.analysis.builders import build_dated_tasks
from tests.builders import limit_examples

DOUBLE_TOKENS = {"input_tokens": 2000, "output_tokens": 200}


def get_effects_usd(change):
    return [change.volume_usd, change.mix_usd, change.tokens_usd, change.price_usd]


@pytest.mark.parametrize(
    ("december_tasks", "expected_usd"),
    [
        (build_dated_tasks(12, 10), [0, 0, 0, 0]),
        (build_dated_tasks(12, 15), [0.14, 0, 0, 0]),
        (build_dated_tasks(12, 10, "small"), [0, -0.266, 0, 0]),
        (build_dated_tasks(12, 10, output_tokens=200), [0, 0, 0.08, 0]),
        # Twice the tasks ($0.56), then half of them on middle ($0.35), then twice the tokens.
        (
            build_dated_tasks(12, 10, **DOUBLE_TOKENS)
            + build_dated_tasks(12, 10, "middle", **DOUBLE_TOKENS),
            [0.28, -0.21, 0.35, 0],
        ),
        (
            build_dated_tasks(12, 10)
            + build_dated_tasks(12, 50, error=429, input_tokens=0, output_tokens=0),
            [0, 0, 0, 0],
        ),
    ],
    ids=["no change", "volume", "mix", "tokens", "sequential", "rejected calls"],
)
def test_each_factor_is_attributed_separately(report_spend, december_tasks, expected_usd):
    change = report_spend(build_dated_tasks(11, 10) + december_tasks).change
    assert get_effects_usd(change) == pytest.approx(expected_usd)


def test_longer_prompts_on_one_model_are_not_attributed_to_mix(report_spend):
    tasks = build_dated_tasks(11, 5) + build_dated_tasks(11, 5, "middle")
    tasks += build_dated_tasks(12, 5) + build_dated_tasks(12, 5, "middle", input_tokens=3000)
    assert get_effects_usd(report_spend(tasks).change) == pytest.approx([0, 0, 0.05, 0])


def test_rate_change_is_attributed_to_price(report_spend):
    # OpenAI reduced the rates of o3 on 2025-06-10.
    tasks = build_dated_tasks(5, 100, "o3", timestamp="2025-05-15")
    tasks += build_dated_tasks(6, 100, "o3", timestamp="2025-06-15", output_tokens=200)
    may_report = report_spend(tasks, prices_at="2025-05-15")
    june_report = report_spend(tasks, prices_at="2025-06-15")
    assert june_report.change.price_usd == 0

    def compute_cost_usd(report, output_tokens):
        price = report.prices.models["o3"]
        input_cost = 1000 * price.input_usd_per_mtok
        return 100 * (input_cost + output_tokens * price.output_usd_per_mtok) / 1e6

    tokens_usd = compute_cost_usd(may_report, 200) - compute_cost_usd(may_report, 100)
    price_usd = compute_cost_usd(june_report, 200) - compute_cost_usd(may_report, 200)
    assert price_usd < 0
    change = report_spend(tasks).change
    assert get_effects_usd(change) == pytest.approx([0, 0, tokens_usd, price_usd])
    assert change.price_usd_by_model == pytest.approx({"o3": price_usd})


def test_service_tier_change_is_attributed_to_price(report_spend, models, write_file):
    tiers = {"models": {"large": {"tier_multipliers": {"batch": 0.5}}}}
    tasks = build_dated_tasks(11, 100) + build_dated_tasks(12, 100, service_tier="batch")
    report = report_spend(tasks, models=[models, write_file("tiers.yaml", tiers)])
    assert get_effects_usd(report.change) == pytest.approx([0, 0, 0, -1.4])


def test_lower_hit_rate_is_attributed_to_cache(report_spend):
    tasks = build_dated_tasks(11, 10, cache_read_tokens=500) + build_dated_tasks(12, 10, day=31)
    report = report_spend(tasks)
    assert get_effects_usd(report.change) == pytest.approx([0, 0, 0.09, 0])
    assert report.change.cache_usd == pytest.approx(0.09)
    assert any("$0.09" in sentence and "cache" in sentence for sentence in report.verdict)


def test_change_is_attributed_without_token_counts(report_spend):
    tasks = [
        {"timestamp": f"2026-{month}-15", "model": "self-hosted", "cost_usd": cost_usd}
        for month, cost_usd in ((11, 1), (12, 2), (12, 2))
    ]
    assert get_effects_usd(report_spend(tasks).change) == pytest.approx([1, 0, 2, 0])


call_strategy = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["large", "small", "gpt-4o", "claude-sonnet-4-5"]),
        "input_tokens": st.sampled_from([0, 1000, 90_000, 400_000]),
        "output_tokens": st.integers(0, 5000),
        "service_tier": st.sampled_from(["standard", "batch"]),
    }
).filter(  # `large` and `small` have no batch rate.
    lambda call: call["service_tier"] == "standard" or call["model"] not in ("large", "small")
)
month_strategy = st.lists(call_strategy, min_size=1, max_size=6)


@limit_examples(25)
@given(month_strategy, month_strategy)
def test_effects_sum_to_total_change(report_spend, november_calls, december_calls):
    tasks = [
        call | {"timestamp": f"2026-{month}-15", "cache_read_tokens": call["input_tokens"] // month}
        for month, calls in ((11, november_calls), (12, december_calls))
        for call in calls
    ]
    report = report_spend(tasks)
    expected_usd = report.months["2026-12"].cost_usd - report.months["2026-11"].cost_usd
    assert report.change.total_usd == pytest.approx(expected_usd, abs=1e-9)
    assert sum(get_effects_usd(report.change)) == pytest.approx(expected_usd, abs=1e-9)
