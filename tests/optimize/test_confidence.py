"""`optimize --confidence`, the projection to a larger sample, and the saving interval."""

import json
import random

import numpy as np
import pytest

import routecli
from routecli.api.run_context import load_run_context
from routecli.optimize.candidates.baselines import SplitCandidate
from routecli.optimize.dataset_builder import build_search_dataset, get_search_requirements
from routecli.optimize.selection import CandidateSelector, SearchObjective
from tests.optimize import traffic


def generate_lossless_tasks(task_count):
    tasks = traffic.generate_category_tasks(task_count)
    for task in tasks:
        for outcome in task["outcomes"]:
            outcome["score"] = 1
    return tasks


@pytest.fixture
def run_search(cli, write_file, models):
    """Run `optimize` on some tasks, and return the JSON report."""

    def run_command(tasks, flags=""):
        write_file("log.jsonl", tasks)
        return json.loads(cli(f"optimize log.jsonl --models {models} {flags} --format json").stdout)

    return run_command


@pytest.mark.parametrize(("task_count", "expected_kind"), [(60, "split"), (400, "model")])
def test_small_sample_without_loss_does_not_prove_goal(task_count, expected_kind, run_search):
    search = run_search(generate_lossless_tasks(task_count))["search"]
    assert (search["kind"], search["confidence"]) == (expected_kind, 0.95)


def test_higher_confidence_saves_less(run_search):
    tasks = traffic.shuffle_outcomes(traffic.generate_category_tasks(200))
    savings = [
        run_search(tasks, f"--min-quality 85% --confidence {confidence}")["policies"][0]["saving"]
        for confidence in ("50%", "0.95", "99.9%")
    ]
    assert savings[0] > savings[1] > savings[2] > 0


def test_projection_predicts_saving_from_larger_sample(run_search):
    small_search = run_search(generate_lossless_tasks(100))["search"]
    savings = {finalist["kind"]: finalist["saving"] for finalist in small_search["finalists"]}
    large_saving = run_search(generate_lossless_tasks(400))["policies"][0]["saving"]
    assert small_search["larger_sample"]["scored_tasks"] == 400
    # The folds train on 80 tasks, so their saving is a little lower than the written policy's.
    expected_gain = large_saving - savings["split"]
    assert small_search["larger_sample"]["additional_saving"] == pytest.approx(
        expected_gain, abs=0.1
    )


def test_first_failure_rejects_rest_of_family(write_file, models):
    log_path = write_file("log.jsonl", traffic.generate_category_tasks())
    context = load_run_context([], log_path, {"models": models}, get_search_requirements([]))
    matrix = build_search_dataset(context.engine, [], []).matrix
    candidates = [SplitCandidate(0, 1, percent) for percent in (96, 2, 98)]
    selector = CandidateSelector(matrix, SearchObjective(0.9), {"split": candidates}, ["split"])
    feasible = [scored.is_feasible for scored in selector.scored_candidates["split"]]
    assert feasible == [False, False, True]


def test_saving_interval_covers_written_split(write_file, models):
    """Answer lengths have a long tail, so the split's random assignment dominates the error."""
    covered = []
    for seed in range(6):
        rng = random.Random(seed)
        tasks = [traffic.build_task(f"{seed}-{number}", True, rng) for number in range(400)]
        for task in tasks:
            output_tokens = min(int(rng.lognormvariate(7, 1.2)), 50_000)
            for outcome in task["outcomes"]:
                outcome["output_tokens"] = output_tokens
        log = [task | task["outcomes"][1] | {"outcomes": []} for task in tasks]
        sample = [task["outcomes"][0] | {"id": task["id"]} for task in tasks[:100]]
        report = routecli.find_policy(
            write_file("log.jsonl", log),
            "policy.yaml",
            min_quality=0.7,
            outcomes=write_file("outcomes.jsonl", sample),
            models=models,
        ).figures
        if report.search.kind == "split":
            truth = routecli.simulate("policy.yaml", write_file("all.jsonl", tasks), models=models)
            low, high = report.policies[0].saving_interval
            covered.append(low <= truth.figures.policies[0].saving <= high)
    assert len(covered) >= 4
    assert np.all(covered)


@pytest.mark.parametrize(
    "flags",
    ["--confidence 95", "--confidence 100%", "--confidence high", "--confidence 90% --max-cost 5"],
)
def test_invalid_confidence_is_rejected_before_reading_workload(flags, cli):
    flag_and_value = " ".join(flags.split()[:2])
    assert flag_and_value in cli(f"optimize missing.jsonl {flags}", 2).stderr
