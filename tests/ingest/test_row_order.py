"""The order of rows and files must not change a result."""

import json
from random import Random

import numpy as np
import pytest

from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.load import load_workload
from routecli.ingest.read_context import ReadOptions
from routecli.workload.features import ScanRequirements

START_S = 1_796_119_200
MODEL_NAMES = ("large", "middle", "small")
# The split depends on task keys. The breaker, the sticky model and the cache depend on task order.
POLICY = {
    "split": [
        {"weight": 1, "route": {"model": "large", "fallback": ["other"]}},
        {"weight": 1, "route": {"rules": [{"match": {"category": "a"}, "route": "small"}]}},
    ],
    "sticky": True,
    "breaker": {"failures": 1, "cooldown_s": 2},
}


def generate_call(rng, input_tokens):
    call = {"model": rng.choice(MODEL_NAMES), "latency_ms": rng.randrange(1, 900)}
    if rng.random() < 0.2:
        return call | {"error": rng.choice([429, 503, 400])}
    return call | {
        "input_tokens": input_tokens,
        "output_tokens": rng.choice([10, 200]),
        "cache_read_tokens": rng.choice([0, input_tokens // 2]),
        "score": rng.choice([0, 1]),
    }


def generate_rows(rng):
    """Yield rows with tied and missing timestamps, attempts, alternatives and reused ids."""
    for index in range(40):
        request = {
            "timestamp": rng.choice([None, *range(START_S, START_S + 4)]),
            "conversation": rng.choice([None, "x", "y"]),
            "category": rng.choice("ab"),
        }
        request |= rng.choice(
            [
                {},
                {"id": f"t{index}"},
                {"id": f"reused{index % 3}"},
                {"id": f"provider{index % 9}", "is_provider_id": True},
                {"request_id": f"q{index}"},
            ]
        )
        input_tokens = rng.choice([2000, 4000, 9000])
        for _ in range(rng.choice([1, 1, 2, 3])):
            row = request | generate_call(rng, input_tokens)
            yield from [row] * rng.choice([1, 1, 1, 2])
            if request["timestamp"]:
                request["timestamp"] += rng.choice([0, 1])


@pytest.mark.parametrize("seed", range(20))
def test_shuffled_rows_and_files_give_same_report(write_file, simulate_report, seed):
    rng = Random(seed)
    rows = list(generate_rows(rng))
    policy_path = write_file("policy.yaml", POLICY)
    reports = []
    for _ in range(3):
        rng.shuffle(rows)
        paths = [write_file(f"{index}.jsonl", rows[index::3]) for index in range(3)]
        report = simulate_report(paths, policy_path, input_format="routecli")
        reports.append(json.dumps(report, indent=1).splitlines())
    assert reports[0] == reports[1] == reports[2]


def test_tied_turns_go_by_input_size_and_other_tasks_by_id(write_file):
    rows = [
        {"id": "t10", "input_tokens": 1},
        {"id": "t9", "input_tokens": 2},
        {"id": "t1", "input_tokens": 30, "conversation": "c"},
        {"id": "t2", "input_tokens": 20, "conversation": "c"},
        {"id": "t0", "input_tokens": 5, "cache_read_tokens": 4},
    ]
    rows = [row | {"timestamp": START_S, "model": "large", "output_tokens": 1} for row in rows]
    paths = [write_file("log.jsonl", rows)]
    tasks = load_workload(paths, ModelCatalog(), ScanRequirements(), ReadOptions()).tasks
    assert tasks.get_ids(np.arange(len(tasks))) == ["t2", "t1", "t9", "t10", "t0"]
