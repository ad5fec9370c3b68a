"""The vectorized cache simulation against a reference cache that processes one call at a time.

The reference serves the same requests under two routings. The first produces the log, and the
second the expected token counts. The engine reads only the log.
"""

from random import Random
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routecli.catalog.catalog import ModelCatalog
from routecli.replay.prompt_cache import simulation
from tests.builders import (
    START_S,
    build_engine,
    build_policy,
    build_price_entry,
    limit_examples,
    replay_to_ledger,
)

CACHE_RATES = {"cache_read_usd_per_mtok": 1, "cache_write_usd_per_mtok": 12.5}
MODELS = {
    "primary": build_price_entry(10, 50, **CACHE_RATES, cache_write_1h_usd_per_mtok=20),
    "secondary": build_price_entry(10, 50, **CACHE_RATES, cache_write_1h_usd_per_mtok=20),
    "high-minimum": build_price_entry(10, 50, **CACHE_RATES, cache_min_tokens=2500),
    "short-ttl": build_price_entry(10, 50, **CACHE_RATES, cache_ttl_s=100),
    "implicit-writes": build_price_entry(2, 8, cache_read_usd_per_mtok=0.5),
    "no-cache": build_price_entry(3, 15),
}
# Each task's category names the model to which it is routed.
CATEGORY_POLICY = {"rules": [{"match": {"category": model}, "route": model} for model in MODELS]}
READ_WRITE_COLUMNS = ["cache_read_tokens", "cache_write_tokens"]
CACHE_COLUMNS = [*READ_WRITE_COLUMNS, "cache_write_1h_tokens"]
RANDOM_GENERATORS = st.integers(0, 10**6).map(Random)


def serve_requests(requests, models, requests_1h_ttl=False):
    """Yield each request's call. Its `prefix_tokens` are reusable under the same `cache_key`."""
    cache_entries = {}
    for request, model in zip(requests, models, strict=True):
        config = MODELS[model]
        prefix_tokens = request["prefix_tokens"]
        reports_writes = "cache_write_usd_per_mtok" in config
        has_1h_ttl = requests_1h_ttl and "cache_write_1h_usd_per_mtok" in config
        ttl_s = 3600 if has_1h_ttl else config.get("cache_ttl_s", 300)
        has_cache = "cache_read_usd_per_mtok" in config
        read_tokens = 0
        write_tokens = 0
        if has_cache and prefix_tokens >= config.get("cache_min_tokens", 0):
            cached_tokens, last_used_s = cache_entries.get((model, request["cache_key"]), (0, 0))
            read_tokens = cached_tokens if request["timestamp"] - last_used_s <= ttl_s else 0
            write_tokens = prefix_tokens - read_tokens if reports_writes else 0
            cache_entries[model, request["cache_key"]] = (prefix_tokens, request["timestamp"])
        yield {
            "model": model,
            "cache_read_tokens": read_tokens,
            "cache_write_tokens": write_tokens,
            "cache_write_1h_tokens": write_tokens if has_1h_ttl else 0,
        }


def build_log(requests, logged_models, routed_models, **options):
    """Log `requests` on `logged_models`, with categories that route them to `routed_models`."""
    calls = serve_requests(requests, logged_models, **options)
    return [
        {**request, **call, "category": model, "output_tokens": 10}
        for request, call, model in zip(requests, calls, routed_models, strict=True)
    ]


def assert_replay_matches_reference(
    requests, logged_models, routed_models, columns=READ_WRITE_COLUMNS, **options
):
    log = build_log(requests, logged_models, routed_models, **options)
    log = [record | {"id": f"t{index:03}"} for index, record in enumerate(log)]
    # The replay may reorder requests with equal timestamps.
    calls = replay_to_ledger(log, CATEGORY_POLICY, MODELS).to_frame().sort_values("task")
    expected_calls = serve_requests(requests, routed_models, **options)
    for call, expected in zip(calls.itertuples(), expected_calls, strict=True):
        # The write count does not affect the cost where writes are billed at the input rate.
        bills_writes = "cache_write_usd_per_mtok" in MODELS[call.model]
        for name in columns if bills_writes else ["cache_read_tokens"]:
            assert getattr(call, name) == expected[name], (name, call)


def build_turn(conversation, time_s, token_count):
    """Build a request whose whole input is reusable by later turns of `conversation`."""
    return {
        "timestamp": time_s,
        "conversation": conversation,
        "cache_key": conversation,
        "input_tokens": token_count,
        "prefix_tokens": token_count,
    }


def generate_conversations(rng, gaps_s):
    """Generate the interleaved turns of two conversations, which grow by 1,000 tokens a turn."""
    token_counts = {"a": 0, "b": 0}
    time_s = START_S
    turns = []
    for _ in range(rng.randint(2, 14)):
        conversation = rng.choice("aab")
        time_s += rng.choice(gaps_s)
        token_counts[conversation] += 1000
        turns.append(build_turn(conversation, time_s, token_counts[conversation]))
    return turns


def build_three_turns(gap_s=60):
    return [
        build_turn("a", START_S + gap_s * turn, token_count)
        for turn, token_count in enumerate([100_000, 110_000, 120_000])
    ]


def sample_models(rng, models, count):
    """Sample `count` models from a random subset of up to three of `models`."""
    return rng.choices(rng.sample(list(models), rng.randint(1, 3)), k=count)


def generate_arbitrary_log(rng):
    """Generate counts that no simulation would produce, as from edits and evictions."""
    models = rng.sample(list(MODELS), rng.randint(1, 3))
    for number in range(rng.randint(1, 20)):
        read_tokens, write_tokens, uncached_tokens = (
            rng.choice([0, 0, 500, 3000]) for _ in range(3)
        )
        yield {
            "id": f"t{number}",
            "timestamp": rng.choice([None, *[START_S + rng.randrange(2000)] * 9]),
            "conversation": rng.choice([None, "a", "b"]),
            "category": rng.choice(list(MODELS)),
            "model": rng.choice(models),
            "input_tokens": read_tokens + write_tokens + uncached_tokens,
            "output_tokens": 10,
            "cache_read_tokens": read_tokens,
            "cache_write_tokens": write_tokens,
            "cache_write_1h_tokens": rng.choice([0, 0, write_tokens // 2, write_tokens]),
            "error": rng.choice([*[None] * 8, 503, "timeout"]),
        }


@limit_examples(40)
@given(RANDOM_GENERATORS, st.sampled_from(["primary", "implicit-writes"]))
def test_single_model_log_matches_reference(rng, logged_model):
    requests = generate_conversations(rng, [0, 30, 100, 150, 300, 301])
    calls = serve_requests(requests, [logged_model] * len(requests))
    # With implicit writes, a conversation that never has a cache hit shows no use of the cache.
    observable_keys = {
        request["cache_key"]
        for request, call in zip(requests, calls, strict=True)
        if call["cache_read_tokens"] or call["cache_write_tokens"]
    }
    requests = [request for request in requests if request["cache_key"] in observable_keys]
    if requests:
        routed_models = sample_models(rng, MODELS, len(requests))
        assert_replay_matches_reference(requests, [logged_model] * len(requests), routed_models)


@limit_examples(40)
@given(RANDOM_GENERATORS)
def test_log_with_model_switches_matches_reference(rng):
    turns = generate_conversations(rng, [0, 30, 100, 301])
    requests = [turn for turn in turns if turn["conversation"] == "a"]
    later_models = ["secondary", "high-minimum", "implicit-writes", "no-cache", "primary"]
    if len(requests) > 1:
        logged_models = ["primary", *sample_models(rng, later_models, len(requests) - 1)]
        routed_models = sample_models(rng, MODELS, len(requests))
        assert_replay_matches_reference(requests, logged_models, routed_models)


@limit_examples(20)
@given(RANDOM_GENERATORS)
def test_one_hour_writes_match_reference(rng):
    requests = generate_conversations(rng, [30, 400, 1800, 3601])
    routed_models = sample_models(rng, MODELS, len(requests))
    assert_replay_matches_reference(
        requests, ["primary"] * len(requests), routed_models, CACHE_COLUMNS, requests_1h_ttl=True
    )


@limit_examples(40)
@given(RANDOM_GENERATORS, st.sampled_from(["primary", "implicit-writes"]), st.booleans())
def test_shared_system_prompt_matches_reference(rng, logged_model, has_conversation_ids):
    reports_writes = logged_model == "primary"
    # An implicit write is observable only through a later read, so those entries never expire.
    gaps_s = [0, 30, 100, 250, 301] if reports_writes else [0, 30, 100, 250]
    requests = []
    time_s = START_S
    for number in range(rng.randint(2, 12)):
        time_s += rng.choice(gaps_s)
        request = {
            "timestamp": time_s,
            "conversation": f"c{number}" if has_conversation_ids and reports_writes else None,
            "cache_key": "system",
            "input_tokens": rng.randint(2000, 3000),
            "prefix_tokens": 2000,
        }
        requests.append(request)
    routed_models = sample_models(rng, MODELS, len(requests))
    assert_replay_matches_reference(requests, [logged_model] * len(requests), routed_models)


@limit_examples(50)
@given(RANDOM_GENERATORS)
def test_identity_policy_reproduces_recorded_cost_exactly(rng):
    rules = [{"match": {"model": model}, "route": model} for model in MODELS]
    policy = build_policy({"rules": rules})
    engine = build_engine(list(generate_arbitrary_log(rng)), policy, MODELS)
    replayed_calls = engine.run_policy(policy).to_frame()
    recorded_calls = engine.run_recorded().to_frame()
    for column in ("cost_usd", *CACHE_COLUMNS):
        # A one-hour write has an unknown cost on a model without that rate.
        assert replayed_calls[column].equals(recorded_calls[column])
    assert not replayed_calls.lost_cache_usd.any()


@limit_examples(15)
@given(RANDOM_GENERATORS)
def test_token_counts_are_consistent_and_independent_of_window_size(rng):
    policy = build_policy({**CATEGORY_POLICY, "fallback": ["secondary"]})
    log = list(generate_arbitrary_log(rng))
    faults = [{"error": "timeout", "rate": 0.2}]
    calls = build_engine(log, policy, MODELS, faults).run_policy(policy).to_frame()
    windowed_engine = build_engine(log, policy, MODELS, faults, window_size=3)
    assert calls.equals(windowed_engine.run_policy(policy).to_frame())
    assert (calls[CACHE_COLUMNS] >= 0).all(axis=None)
    assert (calls[READ_WRITE_COLUMNS].sum(axis=1) <= calls.input_tokens + 1e-6).all()
    assert (calls.cache_write_1h_tokens <= calls.cache_write_tokens + 1e-6).all()


def test_lost_cache_cost_is_price_of_reads_that_became_writes():
    log = build_log(build_three_turns(), ["primary"] * 3, ["primary", "secondary", "primary"])
    lost_cache_usd = replay_to_ledger(log, CATEGORY_POLICY, MODELS).to_frame().lost_cache_usd
    assert lost_cache_usd.tolist() == pytest.approx([0, 100_000 * 11.5e-6, 10_000 * 11.5e-6])


def test_sticky_policy_keeps_cache_reads():
    log = build_log(build_three_turns(), ["primary"] * 3, ["secondary", "primary", "no-cache"])
    calls = replay_to_ledger(log, {**CATEGORY_POLICY, "sticky": True}, MODELS).to_frame()
    assert calls.model.tolist() == ["secondary"] * 3
    assert calls.cache_read_tokens.tolist() == [0, 100_000, 110_000]


@pytest.mark.parametrize("model_name", ["claude-sonnet-5-6", "gpt-6.2-sol"])
def test_catalog_model_has_one_hour_ttl_only_with_one_hour_rate(model_name):
    model = ModelCatalog().resolve_model(model_name)
    has_1h_rate = "cache_write_1h" in model.get_rate_card().usd_per_mtok
    survives_gap = has_1h_rate or model.cache_ttl_s >= 3000
    turns = build_three_turns(gap_s=3000)
    log = build_log(turns, ["primary"] * 3, ["primary"] * 3, requests_1h_ttl=True)
    read_tokens = replay_to_ledger(log, model_name, MODELS).calls.cache_read_tokens.sum()
    assert read_tokens == (210_000 if survives_gap else 0)


def test_log_without_cache_usage_is_replayed_without_cache():
    log = build_log(build_three_turns(), ["no-cache"] * 3, ["no-cache"] * 3)
    calls = replay_to_ledger(log, "primary", MODELS).calls
    assert not (calls.cache_read_tokens + calls.cache_write_tokens).any()


def test_aggregate_row_keeps_cache_counts_on_another_model():
    counts = {"input_tokens": 9000, "cache_read_tokens": 6000, "cache_write_tokens": 1000}
    aggregate_row = {"model": "primary", "requests": 13, "output_tokens": 10, **counts}
    calls = replay_to_ledger([aggregate_row], "secondary", MODELS).to_frame()
    assert calls[READ_WRITE_COLUMNS].values.tolist() == [[6000, 1000]]


@limit_examples(30)
@given(RANDOM_GENERATORS, st.sampled_from([None, *MODELS]))
def test_skipping_a_model_with_its_recorded_calls_equals_simulating_it(rng, moved_model):
    routes = {model: "secondary" if model == moved_model else model for model in MODELS}
    rules = [{"match": {"model": model}, "route": route} for model, route in routes.items()]
    policy = build_policy({"rules": rules})
    engine = build_engine(list(generate_arbitrary_log(rng)), policy, MODELS)
    calls = engine.run_policy(policy).to_frame()
    with patch.object(simulation, "_repeats_recorded_calls", return_value=False):
        simulated_calls = engine.run_policy(policy).to_frame()
    for column in ("cost_usd", "lost_cache_usd", *CACHE_COLUMNS):
        expected = pytest.approx(simulated_calls[column].tolist(), nan_ok=True)
        assert calls[column].tolist() == expected
