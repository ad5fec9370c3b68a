"""Tests of each field that a rule's `match` can read."""

import pytest

from tests.builders import build_price_entry, replay_to_ledger

MODELS = {"matched": build_price_entry(1, 1), "unmatched": build_price_entry(1, 1)}
FIELDS_BY_TASK_ID = {
    "a": {"timestamp": "2026-12-01T00:00:00Z", "prompt": "École", "metadata": {"Tier": 2}},
    "b": {"timestamp": "2026-12-02T00:00:00Z", "prompt": "v1.5", "depends_on": ["a"]},
    "c": {"phase": "Short_Circuit", "role": "writer", "metadata": {"tier": "gold", "paid": True}},
    "7": {"role": "Writer", "prompt": "v105", "model": "anthropic/claude-sonnet-4-5-20250929"},
}


@pytest.mark.parametrize(
    ("match", "expected_ids"),
    [
        ({"id": ["a", 7, "absent"]}, "a7"),
        ({"timestamp": {"gte": "2026-12-01", "lt": "2026-12-02"}}, "a"),
        ({"contains": "éCOLE"}, "a"),
        ({"contains": 1.5}, "b"),
        ({"regex": ["^v1.5$", "^x"]}, "b7"),
        ({"prompt": "V105"}, "7"),
        ({"prompt_chars": {"lt": 5}}, "b7"),
        ({"not": {"contains": "v"}}, "ac"),
        ({"metadata.tier": {"gte": 2}}, "a"),
        ({"metadata": {"tier": "GOLD", "paid": True}}, "c"),
        ({"model": "claude-sonnet-4-5"}, "7"),
        ({"role": "writer"}, "7"),
        ({"leaf": True}, "b7"),
        ({"has_dependencies": False}, "a7"),
        ({"any": [{"id": "a"}, {"has_dependencies": True}]}, "ab"),
    ],
    ids=str,
)
def test_match_selects_expected_tasks(match, expected_ids):
    tasks = [
        {"id": task_id, "input_tokens": 9, "output_tokens": 9, **fields}
        for task_id, fields in FIELDS_BY_TASK_ID.items()
    ]
    policy = {"rules": [{"match": match, "route": "matched"}, {"match": {}, "route": "unmatched"}]}
    # The recorded model has its own prices here, in case the price libraries drop it.
    models = MODELS | {"claude-sonnet-4-5": build_price_entry(1, 1)}
    calls = replay_to_ledger(tasks, policy, models).to_frame()
    assert "".join(calls.task[calls.model == "matched"]) == expected_ids
