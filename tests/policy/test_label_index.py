"""Rules on a label that has many distinct values."""

import pytest

from tests.builders import build_price_entry, replay_to_ledger

MODELS = {"large": build_price_entry(10, 50), "small": build_price_entry(1, 5)}


@pytest.mark.parametrize("other_label_count", [1, 100])
def test_match_does_not_depend_on_label_count(other_label_count):
    labels = ["Billing", "BILLING", "7.0", None, *(f"other-{n}" for n in range(other_label_count))]
    tasks = [
        {
            "id": str(index),
            "category": label,
            "model": "large",
            "input_tokens": 9,
            "output_tokens": 9,
        }
        for index, label in enumerate(labels)
    ]
    rules = [{"match": {"category": ["billing", 7, "absent"]}, "route": "small"}]
    calls = replay_to_ledger(tasks, {"rules": rules}, MODELS).to_frame()
    assert set(calls.task[calls.model == "small"]) == {"0", "1", "2"}
