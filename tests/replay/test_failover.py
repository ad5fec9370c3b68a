"""Failover scenarios with hand-computed results, independent of the reference router."""

import pytest

from routecli.base.errors import InputError
from routecli.replay.fault_injection import read_faults
from tests.builders import START_S, build_engine, build_policy, build_price_entry, replay_to_ledger

MODELS = {
    "large": build_price_entry(10, 50, provider="north"),
    "medium": build_price_entry(3, 15, provider="north"),
    "backup": build_price_entry(2, 10, provider="west"),
}
NORTH_OUTAGE = {"provider": "north", "error": 503}
BREAKER = {"failures": 2, "cooldown_s": 30}


def build_tasks(count, **fields):
    """Build `count` tasks that arrive 10 seconds apart."""
    call = {"model": "large", "input_tokens": 1000, "output_tokens": 100, **fields}
    return [
        {**call, "id": f"t{index}", "timestamp": START_S + 10 * index} for index in range(count)
    ]


def get_model_sequences(ledger):
    """Return, for each task, the models that it called, separated by spaces."""
    return ledger.to_frame().groupby("task").model.agg(lambda models: " ".join(models)).tolist()


def test_breaker_opens_reopens_and_closes():
    policy = {"model": "large", "fallback": "backup", "breaker": BREAKER}
    outage = {**NORTH_OUTAGE, "to": START_S + 45}
    ledger = replay_to_ledger(build_tasks(9), policy, MODELS, [outage])
    assert get_model_sequences(ledger) == [
        *["large backup"] * 2,  # Closed.
        *["backup"] * 2,  # Open.
        "large backup",  # The probe fails.
        *["backup"] * 2,  # Open.
        *["large"] * 2,  # The probe succeeds.
    ]
    transitions = [(event.time_s - START_S, event.transition) for event in ledger.breaker_events]
    assert transitions == [(10, "opened"), (40, "reopened"), (70, "closed")]


def test_skipping_open_breaker_uses_no_retry():
    policy = {"model": "large", "fallback": "backup", "max_retries": 0, "breaker": BREAKER}
    ledger = replay_to_ledger(build_tasks(3), policy, MODELS, [NORTH_OUTAGE])
    assert get_model_sequences(ledger) == ["large", "large", "backup"]


def test_model_has_separate_breaker_at_each_provider():
    policy = {
        "model": "large",
        "fallback": {"model": "large", "provider": "east"},
        "breaker": {"failures": 1, "per": "model"},
    }
    calls = replay_to_ledger(build_tasks(2), policy, MODELS, [NORTH_OUTAGE]).to_frame()
    assert calls.provider.tolist() == ["north", "east", "east"]


def test_backoff_doubles_up_to_max_ms():
    policy = {"model": "large", "max_retries": 4, "backoff": {"initial_ms": 100, "max_ms": 500}}
    ledger = replay_to_ledger(build_tasks(1), policy, MODELS, [NORTH_OUTAGE])
    assert ledger.task_wait_ms.tolist() == [100 + 200 + 400 + 500]


def test_choose_retries_in_round_robin_order():
    policy = {"choose": {"from": ["large", "medium"], "prefer": "cheapest"}, "max_retries": 4}
    ledger = replay_to_ledger(build_tasks(1), policy, MODELS, [NORTH_OUTAGE])
    assert get_model_sequences(ledger) == ["medium large medium large medium"]


def test_choose_skips_open_breaker_when_no_model_is_eligible():
    policy = {"choose": {"from": ["large", "backup"], "max_cost_usd": 0}, "breaker": BREAKER}
    ledger = replay_to_ledger(build_tasks(3), policy, MODELS, [NORTH_OUTAGE])
    assert get_model_sequences(ledger) == ["large backup", "large backup", "backup"]


@pytest.mark.parametrize(
    "route",
    [
        {"choose": {"from": ["large", "backup"]}},
        {"split": {"large": 1}, "fallback": "backup"},
        {"model": "large", "fallback": "backup"},
    ],
)
def test_sticky_conversation_uses_fallback_only_during_outage(route):
    policy = {"rules": [{"match": {}, "route": route}], "sticky": True}
    outage = {**NORTH_OUTAGE, "from": START_S + 10, "to": START_S + 20}
    ledger = replay_to_ledger(build_tasks(3, conversation="c"), policy, MODELS, [outage])
    assert get_model_sequences(ledger) == ["large", "large backup", "large"]


def test_conversation_gets_same_split_branch_under_every_rule():
    canary = {"split": {"large": 1, "medium": 1}}
    policy = {"rules": [{"match": {"tools": 1}, "route": canary}, {"match": {}, "route": canary}]}
    tasks = [
        task | {"conversation": f"c{index // 2}", "tools": index % 2}
        for index, task in enumerate(build_tasks(80))
    ]
    calls = replay_to_ledger(tasks, policy, MODELS).to_frame()
    assert set(calls.groupby("conversation").model.nunique()) == {1}
    assert set(calls.model) == {"large", "medium"}


def test_random_faults_follow_rate_and_are_identical_across_policies():
    tasks = build_tasks(2000)
    faults = [{"error": 429, "rate": "10%"}]

    def find_failed_tasks(policy):
        return replay_to_ledger(tasks, policy, MODELS, faults).task_status != 0

    failed = find_failed_tasks("large")
    assert 160 < failed.sum() < 240
    assert (find_failed_tasks({"split": [{"weight": 1, "route": "large"}] * 2}) == failed).all()
    assert 8 < find_failed_tasks({"model": "large", "max_retries": 1}).sum() < 35


def test_down_shorthand_expands_to_503_faults():
    faults = read_faults("down:north, west")
    assert [(fault.provider, fault.error) for fault in faults] == [("north", 503), ("west", 503)]
    with pytest.raises(InputError, match="provider"):
        read_faults("down:")


def test_fault_that_matches_no_call_gives_warning():
    faults = [{"provider": "openai", "error": 503}, {**NORTH_OUTAGE, "to": "2020-01-01"}]
    engine = build_engine(build_tasks(1), build_policy("large"), MODELS, faults)
    model = engine.outcome_index.catalog.resolve_model("large")
    provider_warning, time_warning = engine.fault_injector.validate_faults([model])
    assert provider_warning.code == "fault_target_unused"
    assert provider_warning.values["target"] == "openai"
    assert time_warning.code == "fault_window_empty"
    assert time_warning.values["fault"] == 2
