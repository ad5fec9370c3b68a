"""Forecasts for the branches of a cascade, whose tasks are not representative of the workload."""

import numpy as np
import pytest

import routecli

TOKEN_COUNTS = {"input_tokens": 1000, "output_tokens": 100}
ACCEPT_IF_CONFIDENT = {"by": "recorded", "min_confidence": 0.5}
TASK_COUNT = 3000
SAMPLE_SIZE = 300


def test_branch_forecast_is_corrected_by_its_sampled_tasks(write_file, models):
    """`small` is often wrong, but never on the answers that the cascade accepts."""
    rng = np.random.default_rng(0)
    tasks = []
    for number in range(TASK_COUNT):
        is_easy = rng.random() < (0.9 if number % 2 else 0.3)
        task = {"model": "large", **TOKEN_COUNTS, "score": 1, "category": "ab"[number % 2]}
        outcome = {"model": "small", "score": int(is_easy), "confidence": float(is_easy)}
        outcomes = [outcome | TOKEN_COUNTS] if number < SAMPLE_SIZE else []
        tasks.append(task | {"outcomes": outcomes})
    policy = {"cascade": [{"route": "small", "accept": ACCEPT_IF_CONFIDENT}, "large"]}
    result = routecli.simulate(policy, write_file("log.jsonl", tasks), models=models)
    assert result.figures.policies[0].quality > 0.99


def test_escalation_is_correlated_across_steps(write_file, models):
    """Both verified models have low confidence on the same fifth of the tasks."""
    verified_models = ("small", "middle")
    tasks = []
    for number in range(TASK_COUNT):
        outcome = {**TOKEN_COUNTS, "confidence": float(number % 5 > 0)}
        outcomes = [outcome | {"model": name} for name in verified_models if number < SAMPLE_SIZE]
        tasks.append({"model": "large", **TOKEN_COUNTS, "outcomes": outcomes})
    steps = [{"route": name, "accept": ACCEPT_IF_CONFIDENT} for name in verified_models]
    policy = {"cascade": [*steps, "large"]}
    result = routecli.simulate(policy, write_file("log.jsonl", tasks), models=models)
    escalated_count = result.figures.policies[0].models["large"].calls
    assert escalated_count == pytest.approx(TASK_COUNT / 5, rel=0.1)
