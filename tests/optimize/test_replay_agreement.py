"""The search and the replay agree exactly on a fully measured workload with no prompt cache."""

import random
from dataclasses import replace

import numpy as np
import pytest

from routecli.analysis.task_totals import compute_task_totals
from routecli.api.run_context import load_run_context
from routecli.optimize.dataset_builder import build_search_dataset, get_search_requirements
from routecli.optimize.held_out_replay import build_cross_fitted_policy
from routecli.optimize.search import TRAINED_KINDS
from routecli.optimize.selection import generate_candidates
from tests.optimize import traffic

CANDIDATES_PER_KIND = 8


def generate_measured_tasks(is_mixed_log):
    """Generate tasks with three models' outcomes, varied sizes and some failed calls."""
    rng = random.Random(0)
    tasks = traffic.generate_category_tasks(300)
    for task in tasks:
        small, large = task["outcomes"]
        middle = large | {"model": "middle", "score": int(rng.random() < 0.85)}
        input_tokens = rng.randrange(100, 3000)
        for outcome in (small, middle, large):
            outcome["input_tokens"] = input_tokens
            outcome["output_tokens"] = rng.randrange(10, 400)
            outcome["latency_ms"] = rng.randrange(200, 3000)
            outcome["response"] = "It is." if outcome["score"] or rng.random() < 0.3 else "Maybe."
        if rng.random() < 0.03:
            small |= {"error": 500, "response": None, "score": None, "output_tokens": 0}
        task["outcomes"] = [small, middle, large]
        if is_mixed_log:
            task |= task["outcomes"].pop(rng.choice([1, 2]))
    return tasks


@pytest.fixture(params=["baseline", "recorded"])
def search_inputs(request, write_file, models):
    """The run context and the outcome matrix, with each kind of control."""
    log_path = write_file("log.jsonl", generate_measured_tasks(request.param == "recorded"))
    requirements = get_search_requirements(TRAINED_KINDS)
    context = load_run_context([], log_path, {"models": models}, requirements)
    dataset = build_search_dataset(context.engine, [], TRAINED_KINDS, control=request.param)
    return context, dataset.matrix


def replay_route(route, context):
    """Return the per-task totals of `route` on the workload of `context`."""
    fold_index = np.zeros(len(context.workload.tasks), int)
    policy, workload = build_cross_fitted_policy(
        "policy", "large", [route], fold_index, context.outcome_index
    )
    return compute_task_totals(replace(context, workload=workload).engine.run_policy(policy))


@pytest.mark.parametrize("kind", ["model", *TRAINED_KINDS])
def test_candidate_has_same_outcomes_as_replay_of_its_route(kind, search_inputs):
    context, matrix = search_inputs
    assert len(matrix) == len(context.workload.tasks)
    # On its own training matrix, a predictor would give out-of-fold predictions.
    candidates = generate_candidates(matrix.filter_rows(matrix.fold_index > 0), [kind])[kind]
    costs_usd = set()
    for candidate in candidates[:: max(len(candidates) // CANDIDATES_PER_KIND, 1)]:
        expected = replay_route(candidate.build_route(matrix), context)
        outcomes = candidate.evaluate_outcomes(matrix)
        np.testing.assert_array_equal(outcomes.score, expected.score.values)
        np.testing.assert_allclose(outcomes.cost_usd, expected.cost_usd.values, rtol=1e-12)
        np.testing.assert_array_equal(outcomes.latency_ms, expected.latency_ms.values)
        costs_usd.add(expected.cost_usd.total)
    assert len(costs_usd) >= 3


def test_split_has_expected_value_of_its_replayed_branches(search_inputs):
    context, matrix = search_inputs
    candidate = generate_candidates(matrix, ["split"])["split"][14]
    (cheap_name, cheap_share), (expensive_name, _) = candidate.build_route(matrix)["split"].items()
    assert cheap_share == "70%"
    cheap = replay_route({"model": cheap_name}, context)
    expensive = replay_route({"model": expensive_name}, context)
    outcomes = candidate.evaluate_outcomes(matrix)
    expected_usd = 0.7 * cheap.cost_usd.values + 0.3 * expensive.cost_usd.values
    np.testing.assert_allclose(outcomes.cost_usd, expected_usd, rtol=1e-12)
    expected_score = 0.7 * cheap.score.values + 0.3 * expensive.score.values
    np.testing.assert_allclose(outcomes.score, expected_score, rtol=1e-12)
