"""The cache holds no prompt or reply text."""

import json

import pandas as pd
import pytest

import routecli
from routecli.optimize.dataset_builder import get_search_requirements
from routecli.workload.features import PromptText, ScanRequirements
from tests.ingest.scan_cache.helpers import CALL, build_rows, convert_workload

CANARY = "zanzibar"
SENTENCE = f"please book my trip to {CANARY}"
ALL_METADATA = ScanRequirements(include_all_metadata=True)
TEXT_FIELDS = {
    "prompt": {"prompt": CANARY, "response": CANARY, "reference": CANARY},
    "messages": {"messages": [{"role": "user", "content": CANARY}], "tools": [{"name": CANARY}]},
    "outcomes": {"outcomes": [CALL | {"response": CANARY, "score_reason": CANARY}]},
    "error": {"error": f"400 invalid prompt: {SENTENCE}"},
    "unknown key": {"turn": SENTENCE},
    "nested key": {"metadata": {"chat": {"last": SENTENCE}}},
    "list": {"history": [SENTENCE]},
    "lines": {"turn": f"{CANARY}\nthanks"},
    "question": {"turn": f"where is {CANARY}?"},
    "chinese": {"turn": f"{CANARY}在哪里？"},
    "long value": {"turn": CANARY * 50},
    "name of text": dict.fromkeys(("user_msg", "q", "prompt_2", "llm_output_raw"), CANARY),
    "text as key": {"metadata": {"scores": {f"{SENTENCE} for next week": 1}}},
    "rare keys": {"metadata": {f"key{index}": SENTENCE for index in range(1200)}},
    "id": {"id": SENTENCE},
    "label": {"conversation": SENTENCE},
    "call label": {"scored_by": SENTENCE},
}


@pytest.mark.parametrize("name", TEXT_FIELDS)
def test_text_is_not_stored(name, write_file, run_scan, read_cache_bytes):
    path = write_file("log.jsonl", [CALL | TEXT_FIELDS[name]])
    expected = convert_workload(run_scan(path, requirements=ALL_METADATA).workload)
    assert CANARY.encode() not in read_cache_bytes()
    assert convert_workload(run_scan(path, requirements=ALL_METADATA).workload) == expected


def test_label_is_stored(write_file, run_scan, read_cache_bytes):
    """This also shows that the other tests would find text in the cache's files."""
    run_scan(write_file("log.jsonl", build_rows(1, team=CANARY)), requirements=ALL_METADATA)
    assert CANARY.encode() in read_cache_bytes()


@pytest.mark.parametrize("kind", ["learned", "cascade"])
def test_training_text_is_not_stored(kind, write_file, run_scan, read_cache_bytes):
    path = write_file("log.jsonl", build_rows(1, prompt=CANARY, response=CANARY))
    for _ in range(2):
        workload = run_scan(path, requirements=get_search_requirements([kind])).workload
        assert workload.tasks.features[PromptText()].to_pylist() == [CANARY]
        assert CANARY.encode() not in read_cache_bytes()


def test_message_of_skipped_row_is_not_stored(write_file, run_scan, read_cache_bytes):
    path = write_file("log.jsonl", [CALL, CALL | {"messages": CANARY}])
    assert CANARY in run_scan(path, skip_bad_rows=True).workload.warnings[0].message
    assert CANARY.encode() not in read_cache_bytes()


def test_text_of_adjacent_uncached_file_is_not_stored(write_file, run_scan, read_cache_bytes):
    write_file("logs/a.jsonl", build_rows(1))
    write_file("logs/b.jsonl", [CALL | {"id": SENTENCE}, CALL | {"input_tokens": "lots"}])
    run_scan("logs", skip_bad_rows=True)
    assert CANARY.encode() not in read_cache_bytes()


def test_stdin_and_dataframe_are_not_stored(cli, models, list_entries):
    cli(["simulate", "small", "-", "--models", models], input=json.dumps(CALL))
    routecli.simulate("small", pd.DataFrame([CALL]), models=models)
    assert list_entries() == []
