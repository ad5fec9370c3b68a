"""`cache_ttl`, `service_tier` and `reasoning_effort` on a route, with costs computed by hand."""

import gzip
import json

import pytest

import routecli

START_S = 1_796_904_000
RATES = {"input_usd_per_mtok": 10, "output_usd_per_mtok": 50}
CACHE_RATES = {"cache_read_usd_per_mtok": 1, "cache_write_usd_per_mtok": 12.5}
MODELS = {
    "large": RATES
    | CACHE_RATES
    | {
        "cache_write_1h_usd_per_mtok": 20,
        "cache_min_tokens": 1000,
        "tier_multipliers": {"batch": 0.5, "priority": 2},
    },
    "plain": RATES,
    "automatic": RATES | {"cache_read_usd_per_mtok": 1},
}
SYSTEM_PROMPT = "rule " * 2000


@pytest.fixture
def simulate(write_file):
    """Return a function that replays a route on records, and returns the result."""
    write_file("models.yaml", {"models": MODELS})

    def simulate_records(route, records, **options):
        path = write_file("log.jsonl", records)
        return routecli.simulate(route, path, models="models.yaml", **options)

    return simulate_records


def build_turn(time_s, input_tokens, read_tokens=0, write_tokens=0, **fields):
    return {
        "model": "large",
        "conversation": "c",
        "timestamp": START_S + time_s,
        "input_tokens": input_tokens,
        "cache_read_tokens": read_tokens,
        "cache_write_tokens": write_tokens,
        "output_tokens": 0,
    } | fields


def build_request(time_s, input_tokens, *texts, **fields):
    """Build an uncached call with no conversation, whose messages are `texts`, system first."""
    roles = ["system", *["user", "assistant"] * len(texts)]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return build_turn(time_s, input_tokens, conversation=None, messages=messages) | fields


def set_ttl(cache_ttl):
    return {"model": "recorded", "cache_ttl": cache_ttl}


def get_run(result):
    return result.figures.policies[0]


def list_reads(result):
    return list(result.ledger().cache_read_tokens)


def list_warning_codes(result):
    return [warning.code for warning in result.figures.diagnostics]


def test_longer_lifetime_reads_only_within_it(simulate):
    turns = [
        build_turn(0, 100_000, 0, 100_000),
        build_turn(600, 110_000, 0, 110_000),
        build_turn(600 + 3601, 120_000, 0, 120_000),
    ]
    result = simulate(set_ttl("1h"), turns)
    assert list_reads(result) == [0, 100_000, 0]
    assert get_run(result).cost_usd == pytest.approx(0.23 * 20 + 0.1 * 1)
    assert "cache_growth_assumed" in list_warning_codes(result)


def test_reuse_is_estimated_from_turns_that_hit(simulate):
    turns = [
        build_turn(0, 10_000, 0, 10_000),
        build_turn(10, 10_000, 10_000, 0),
        build_turn(20, 10_000, 0, 10_000),  # The prefix changed.
        build_turn(1000, 10_000, 0, 10_000),
    ]
    result = simulate(set_ttl("1h"), turns)
    assert list_reads(result) == [0, 10_000, 0, 5000]
    assert list(result.ledger().cost_evidence) == [*["measured"] * 3, "estimated"]


def test_turn_that_shrank_reuses_nothing(simulate):
    turns = [build_turn(0, 100_000, 0, 100_000), build_turn(600, 20_000, 0, 20_000)]
    assert list_reads(simulate(set_ttl("1h"), turns)) == [0, 0]


def test_shorter_lifetime_loses_reads_after_a_pause(simulate):
    turns = [
        build_turn(0, 10_000, 0, 10_000, cache_write_1h_tokens=10_000),
        build_turn(60, 11_000, 10_000, 1000, cache_write_1h_tokens=1000),
        build_turn(660, 12_000, 11_000, 1000, cache_write_1h_tokens=1000),
    ]
    result = simulate(set_ttl("5m"), turns)
    assert get_run(result).cost_usd == pytest.approx(0.023 * 12.5 + 0.01 * 1)
    same_lifetime = simulate(set_ttl("1h"), turns)
    assert get_run(same_lifetime).cost_usd == same_lifetime.figures.recorded.cost_usd


def test_no_cache_bills_all_input(simulate):
    turns = [build_turn(0, 10_000, 0, 10_000), build_turn(60, 11_000, 10_000, 1000)]
    assert get_run(simulate(set_ttl("none"), turns)).cost_usd == pytest.approx(0.021 * 10)


def test_equal_prefix_sizes_link_calls_without_conversation(simulate):
    calls = [build_turn(600 * index, 3100, 0, 3000, conversation=None) for index in range(3)]
    result = simulate(set_ttl("1h"), calls)
    assert list_reads(result) == [0, 3000, 3000]
    assert "cache_prefix_unknown" in list_warning_codes(result)


def test_enabled_cache_follows_growth_without_text(simulate):
    turns = [build_turn(0, 10_000), build_turn(60, 11_000), build_turn(400, 12_000)]
    result = simulate(set_ttl("5m"), turns)
    assert list_reads(result) == [0, 10_000, 0]
    assert get_run(result).evidence.cost == "assumed"
    assert "cache_growth_assumed" in list_warning_codes(result)


def test_enabled_cache_writes_only_the_shared_prefix(simulate):
    documents = [f"{index:04} " * 2000 for index in range(3)]
    calls = [build_request(index, 4000, SYSTEM_PROMPT, documents[index]) for index in range(3)]
    ledger = simulate(set_ttl("5m"), calls).ledger()
    assert list(ledger.cache_read_tokens) == [0, 2000, 2000]
    assert list(ledger.cache_write_tokens) == [2000, 0, 0]


def test_enabled_cache_finds_conversations_in_text(simulate):
    texts = [SYSTEM_PROMPT, "first question", "first answer", "second question", "answer", "third"]
    calls = [
        build_request(0, 2010, *texts[:2]),
        build_request(10, 2020, *texts[:4]),
        build_request(20, 2030, *texts),
    ]
    ledger = simulate(set_ttl("5m"), calls).ledger()
    assert list(ledger.cache_read_tokens) == [0, 2010, 2020]
    assert list(ledger.cache_write_tokens) == [2010, 10, 10]


@pytest.mark.parametrize(
    "build_call",
    [
        lambda index: build_request(index, 2100, f"{index} {SYSTEM_PROMPT}", "question"),
        lambda index: build_request(index, 2100, SYSTEM_PROMPT, "q", tools=[{"name": index}]),
        lambda index: build_request(301 * index, 2100, SYSTEM_PROMPT, "question"),
        lambda index: build_request(index, 900, "rule " * 800, f"question {index}"),
        lambda index: build_request(index, 2100, "redacted", "redacted"),
    ],
    ids=["changed prompt", "changed tools", "expired", "below minimum", "redacted"],
)
def test_enabled_cache_has_no_reads(simulate, build_call):
    assert list_reads(simulate(set_ttl("5m"), list(map(build_call, range(3))))) == [0, 0, 0]


def test_text_overrides_growth_when_prefix_changed(simulate):
    calls = [
        build_request(600 * index, 2100 + index, f"{index} {SYSTEM_PROMPT}", "question")
        | {"conversation": "c", "cache_write_tokens": 2100 + index}
        for index in range(3)
    ]
    assert list_reads(simulate(set_ttl("1h"), calls)) == [0, 0, 0]


def test_automatic_cache_is_flagged(simulate):
    calls = [build_request(i, 2010, SYSTEM_PROMPT, f"q{i}", model="automatic") for i in range(2)]
    result = simulate(set_ttl("5m"), calls)
    assert "cache_already_automatic" in list_warning_codes(result)
    assert not result.ledger().cache_write_tokens.any()


def test_one_hour_cache_matches_hashes_of_real_traces(shared):
    path = shared / "workloads" / "claude-code-cache.jsonl.gz"
    expected_usd = 0
    for call in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
        read_tokens = call["metadata"]["true_read_tokens_1h"]
        write_tokens = call["input_tokens"] - read_tokens
        expected_usd += (read_tokens * 0.5 + write_tokens * 10 + call["output_tokens"] * 25) / 1e6
    run = get_run(routecli.simulate(set_ttl("1h"), path, models=path.with_name("models.yaml")))
    assert run.cost_usd == pytest.approx(expected_usd, rel=0.01)
    assert run.cost_interval_usd[0] < expected_usd < run.cost_interval_usd[1]


@pytest.mark.parametrize(
    ("tier", "expected_usd", "latency_evidence"),
    [("batch", 0.005, "unknown"), ("priority", 0.02, "assumed"), ("standard", 0.01, "measured")],
)
def test_tier_keeps_tokens_and_score(simulate, tier, expected_usd, latency_evidence):
    call = build_turn(0, 1000, latency_ms=800, score=1)
    (row,) = simulate({"model": "recorded", "service_tier": tier}, [call]).ledger().itertuples()
    assert (row.cost_usd, row.score) == (pytest.approx(expected_usd), 1)
    assert (row.cost_evidence, row.latency_evidence) == ("measured", latency_evidence)


def test_recorded_omits_option_that_a_model_lacks(simulate):
    calls = [build_turn(0, 1000), build_turn(1, 1000, model="plain")]
    result = simulate({"model": "recorded", "service_tier": "batch"}, calls)
    assert list(result.ledger().cost_usd) == pytest.approx([0.005, 0.01])
    assert "option_not_offered" in list_warning_codes(result)


@pytest.mark.parametrize(
    ("route", "pattern"),
    [
        ({"model": "large", "cache_ttl": "2h"}, "It offers: none, 5m, 1h"),
        ({"model": "automatic", "cache_ttl": "1h"}, "cache_write_1h_usd_per_mtok"),
        ({"model": "recorded", "service_tier": "flex"}, "tier_multipliers"),
        ({"model": "gpt-4o", "reasoning_effort": "low"}, "not a reasoning model"),
        ({"model": "large", "cache_ttl": 300}, "5m or 1h"),
        ({"model": "large", "service_tier": "free"}, "not a service tier"),
        ({"model": "large", "reasoning_effort": "lowest"}, "not a reasoning effort"),
        ({"model": "recorded", "params": {"temperature": 0}}, "does not apply"),
        ("large:effort=lowest", "must be one of"),
    ],
)
def test_invalid_option_is_rejected(simulate, route, pattern):
    with pytest.raises(routecli.InputError, match=pattern):
        simulate(route, [build_turn(0, 1000)])


def test_efforts_of_one_model_use_their_own_outcomes(simulate, write_file):
    calls = [
        build_turn(index, 0, id=category, category=category, output_tokens=4000, score=1)
        for index, category in enumerate(["a", "b", "c"])
    ]
    outcomes = [
        {"id": task_id, "model": "large", "reasoning_effort": effort, "output_tokens": tokens}
        for task_id in "abc"
        for effort, tokens in (("low", 100), ("medium", 1000))
    ]
    rules = [
        {"match": {"category": "a"}, "route": {"model": "recorded", "reasoning_effort": "low"}},
        {"match": {"category": "b"}, "route": "large:effort=medium"},
    ]
    result = simulate({"rules": rules}, calls, outcomes=write_file("outcomes.jsonl", outcomes))
    assert list(result.ledger().output_tokens) == [100, 1000, 4000]


def test_effort_without_outcomes_is_not_measured(simulate):
    call = build_turn(0, 1000, output_tokens=100, score=1)
    run = get_run(simulate({"model": "recorded", "reasoning_effort": "low"}, [call]))
    assert (run.quality, run.evidence.cost) == (None, "assumed")


@pytest.mark.parametrize(
    ("policy", "compaction_model", "expected_model"),
    [
        ({}, "large", "plain"),
        ({"sticky": True}, "large", "plain"),
        ({}, "automatic", "automatic"),
        (
            {"rules": [{"match": {"agent": "compaction"}, "route": "automatic"}]},
            "large",
            "automatic",
        ),
    ],
)
def test_compaction_follows_its_conversation(simulate, policy, compaction_model, expected_model):
    rules = [*policy.get("rules", ()), {"match": {"agent": "main"}, "route": "plain"}]
    calls = [
        build_turn(0, 1000, agent="main"),
        build_turn(1, 1000, agent="subagent", conversation="c/a1"),
        build_turn(2, 1000, agent="compaction", conversation="c/acompact1", model=compaction_model),
    ]
    ledger = simulate(policy | {"rules": rules}, calls).ledger()
    assert list(ledger.model) == ["plain", "large", expected_model]


def test_router_passes_offered_options_to_call(write_file):
    models = write_file("models.yaml", {"models": MODELS})
    route = {"model": "recorded", "cache_ttl": "1h", "reasoning_effort": "low"}
    router = routecli.load_policy(route, models=models)
    calls = [router.route("Hello", model=model).calls[0] for model in ("large", "plain")]
    assert [(call.cache_ttl, call.reasoning_effort) for call in calls] == [
        ("1h", "low"),
        (None, "low"),
    ]
    route = {"model": "large", "service_tier": "batch", "params": {"temperature": 0}}
    (call,) = routecli.load_policy(route, models=models).route("Hello").calls
    assert (call.service_tier, call.params) == ("batch", {"temperature": 0})
