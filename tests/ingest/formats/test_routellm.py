"""The `routellm` format."""

import pytest

from tests.ingest.formats.builders import format_csv


@pytest.mark.parametrize("has_responses", [True, False])
def test_model_columns_become_outcomes(import_tasks, has_responses):
    row = {"prompt": "2+2?", "acme/weak-7b": "False", "gpt-4": "TRUE"}
    if has_responses:
        row |= {"acme/weak-7b_response": "five", "gpt-4_response": "four"}
    (task,) = import_tasks(format_csv([row]))
    scores = [(call["model"], call["score"]) for call in task["outcomes"]]
    assert scores == [("acme/weak-7b", 0), ("gpt-4", 1)]
    assert task["outcomes"][1].get("response") == row.get("gpt-4_response")
