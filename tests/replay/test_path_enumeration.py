"""Replays whose decision trees are completed by enumeration."""

from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routecli.policy.routes.adaptive import find_round_end
from routecli.replay import windows
from routecli.replay.rate_limits.path_enumeration import PathEnumerator
from tests.builders import build_engine, build_policy, limit_examples
from tests.replay.test_rate_limit_properties import (
    check_against_reference,
    generate_models,
    generate_plain_tasks,
)
from tests.replay.test_routing_properties import (
    MODELS,
    generate_faults,
    generate_tasks,
    policies,
    seeds,
)

BREAKER = {"failures": 2, "cooldown_s": 5, "per": "provider"}
FAULTS = [{"error": 503, "rate": 0.35, "latency_ms": 0}]
LIMITED_MODELS = {name: {**entry, "limits": {"rpm": 10}} for name, entry in MODELS.items()}


@pytest.fixture
def routed_batches(monkeypatch):
    """A list that receives the rows of each routing pass."""
    batches = []
    route_rows = windows.WindowedRouter._route_rows

    def record_rows(router, rows, backend):
        batches.append(rows)
        return route_rows(router, rows, backend)

    monkeypatch.setattr(windows.WindowedRouter, "_route_rows", record_rows)
    return batches


def test_enumerator_visits_each_path_once():
    """Each path ends after two False results, or after four results."""
    enumerator = PathEnumerator(1)
    task_indices = np.array([0])
    paths = []
    while len(task_indices):
        path = ""
        while path.count("0") < 2 and len(path) < 4:
            path += str(int(enumerator.take_branch(task_indices)[0]))
        paths.append(path)
        task_indices = enumerator.advance_paths(task_indices)
    expected = "00 010 0110 0111 100 1010 1011 1100 1101 1110 1111"
    assert " ".join(paths) == expected


@limit_examples(40)
@given(policies, seeds, st.booleans(), st.sampled_from([1000, 3, 7]), st.sampled_from([3, 40]))
def test_enumeration_matches_reference_router(raw_policy, seed, has_limits, window_size, max_paths):
    rng = Random(seed)
    tasks = list(generate_tasks(rng))
    faults = list(generate_faults(rng))
    models = generate_models(rng) if has_limits else MODELS
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "_MAX_PASSES_PER_WINDOW", 1)
        patch.setattr(windows, "_MAX_PATHS_PER_TASK", max_paths)
        patch.setattr(windows, "_PASSES_BEFORE_ENUMERATION", 1)
        check_against_reference(raw_policy, models, tasks, faults, window_size)


@pytest.mark.parametrize("models", [MODELS, LIMITED_MODELS])
def test_pass_count_of_flapping_breakers_does_not_grow_with_task_count(models, routed_batches):
    choose = {"from": ["large", "other", "small"], "prefer": "first"}
    raw_policy = {"choose": choose, "sticky": True, "breaker": BREAKER}
    pass_counts = []
    for task_count in (150, 600):
        tasks = [
            task | {"conversation": str(index // 5 - 3 * (index % 5))}
            for index, task in enumerate(generate_plain_tasks(Random(0), task_count))
        ]
        routed_batches.clear()
        ledger = check_against_reference(raw_policy, models, tasks, FAULTS)
        assert len(ledger.breaker_events) > task_count / 20
        pass_counts.append(len(routed_batches))
    assert pass_counts[1] < 2 * pass_counts[0]


def test_adaptive_route_with_rejections_takes_few_passes_per_task(routed_batches):
    tasks = list(generate_plain_tasks(Random(0), 500))
    policy = build_policy({"adaptive": {"from": ["large", "other"]}, "fallback": ["small"]})
    ledger = build_engine(tasks, policy, LIMITED_MODELS).run_policy(policy)
    assert sum(usage.rejected_calls for usage in ledger.rate_limit_usage.values()) > 50
    assert all(rows[-1] < find_round_end(rows[0]) for rows in routed_batches)
    assert sum(map(len, routed_batches)) < 3 * len(tasks)


def test_adaptive_route_with_flapping_breakers_matches_sequential_replay():
    tasks = list(generate_plain_tasks(Random(0), 200))
    policy = build_policy(
        {"adaptive": {"from": ["large", "other"]}, "fallback": ["small"], "breaker": BREAKER}
    )
    sequential, windowed = (
        build_engine(tasks, policy, MODELS, FAULTS, window_size=size).run_policy(policy)
        for size in (1, 1000)
    )
    columns = ["task", "model", "status"]
    assert windowed.to_frame()[columns].equals(sequential.to_frame()[columns])
    assert windowed.breaker_events == sequential.breaker_events
