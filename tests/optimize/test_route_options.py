"""The search's use of reasoning efforts, cache lifetimes and `sticky`."""

import pytest
import yaml

import routecli

START_S = 1_796_904_000
LARGE_RATES = {
    "input_usd_per_mtok": 10,
    "output_usd_per_mtok": 50,
    "cache_read_usd_per_mtok": 1,
    "cache_write_usd_per_mtok": 12.5,
    "cache_write_1h_usd_per_mtok": 20,
}
MODELS = {"large": LARGE_RATES, "small": {key: rate / 10 for key, rate in LARGE_RATES.items()}}


@pytest.fixture
def find_policy(write_file):
    """Return a function that searches records, and returns the written policy and the report."""
    models = write_file("models.yaml", {"models": MODELS})

    def search_records(records, outcomes):
        result = routecli.find_policy(
            write_file("log.jsonl", records),
            "found.yaml",
            kind="rules",
            min_quality="90%",
            models=models,
            outcomes=write_file("outcomes.jsonl", outcomes),
        )
        replay = routecli.simulate(
            "found.yaml", "log.jsonl", models=models, outcomes="outcomes.jsonl"
        )
        cost_usd = result.figures.policies[0].cost_usd
        assert replay.figures.policies[0].cost_usd == pytest.approx(cost_usd, rel=0.05)
        with open("found.yaml") as file:
            return yaml.safe_load(file)

    return search_records


def test_lower_effort_is_an_arm(find_policy):
    call = {"model": "large", "input_tokens": 100, "score": 1}
    records = [call | {"id": f"t{i}", "output_tokens": 4000} for i in range(200)]
    outcomes = [
        call | {"id": f"t{i}", "reasoning_effort": "low", "output_tokens": 100} for i in range(200)
    ]
    assert find_policy(records, outcomes)["model"] == "large:effort=low"


def build_conversations(pause_s, get_category, has_cache_hit):
    """Build 100 conversations of 4 turns on `large`. `small` fails the hard first turns."""
    records = []
    outcomes = []
    for conversation in range(100):
        for turn in range(4):
            task_id = f"c{conversation}-{turn}"
            category = get_category(conversation, turn)
            read_tokens = 10_000 if turn and has_cache_hit(turn) else 0
            records.append(
                {
                    "id": task_id,
                    "conversation": f"c{conversation}",
                    "timestamp": START_S + conversation * 10_000 + pause_s(turn),
                    "category": category,
                    "model": "large",
                    "input_tokens": 10_000,
                    "cache_read_tokens": read_tokens,
                    "cache_write_tokens": 10_000 - read_tokens,
                    "output_tokens": 10,
                    "score": 1,
                }
            )
            score = 0 if category == "hard" and conversation % 2 else 1
            outcomes.append({"id": task_id, "model": "small", "output_tokens": 10, "score": score})
    return records, outcomes


def test_sticky_is_added_when_switches_cost_more(find_policy):
    # Only the conversations that start hard fail on `small`, but the others have a hard turn too.
    def get_category(conversation, turn):
        return "hard" if conversation % 2 or turn == 2 else "easy"

    policy = find_policy(*build_conversations(lambda turn: turn, get_category, lambda _: True))
    assert policy["sticky"] is True


def test_sticky_is_not_added_when_it_loses_quality(find_policy):
    def get_category(conversation, turn):
        return "hard" if turn == 3 else "easy"

    records, outcomes = build_conversations(lambda turn: turn, get_category, lambda _: True)
    assert "sticky" not in find_policy(records, outcomes)


def test_longer_cache_lifetime_is_added_when_it_saves(find_policy):
    records, outcomes = build_conversations(
        lambda turn: [0, 10, 600, 1200][turn], lambda *_: "hard", lambda turn: turn == 1
    )
    assert find_policy(records, outcomes)["cache_ttl"] == "1h"
