"""The accuracy of `optimize` on public workloads: its goal, its interval, and CodeRouterBench.

To test the goal, each draw fits and selects on a random sample of a fully measured workload, as
the final fit of `optimize` does, and evaluates the selected policy on all other tasks. The
reference is the selection rule of the previous release, applied to the same candidates.
"""

import gzip
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import routecli
from benchmarks.harness import WORKLOADS_DIRECTORY, scale_size
from benchmarks.processes import isolate_scan_cache
from routecli.api.run_context import load_run_context
from routecli.base.arrays import Bools
from routecli.optimize.candidates.base import Candidate
from routecli.optimize.dataset_builder import build_search_dataset, get_search_requirements
from routecli.optimize.outcome_matrix import OutcomeMatrix
from routecli.optimize.search import PROJECTED_SAMPLE_MULTIPLIER, TRAINED_KINDS, list_search_kinds
from routecli.optimize.selection import (
    CandidateSelector,
    ScoredCandidate,
    SearchObjective,
    generate_candidates,
)

DRAW_COUNT = scale_size(200)
SAMPLE_SIZE = 200
LARGE_SAMPLE_DRAW_COUNT = scale_size(30)
INTERVAL_DRAW_COUNT = scale_size(40)
INTERVAL_WORKLOADS = ("bfcl", "simpleqa")
QUALITY_GOALS = (0.95, 0.99)
CONTROL_MODELS = {
    "mmlu": "gpt-4-1106-preview",
    "gsm8k": "gpt-4-1106-preview",
    "bfcl": "gpt-4o-2024-08-06",
    "simpleqa": "gemini-3.1-pro-preview",
    "coderouterbench-test": "crb-claude-opus-4-6",
}
_WALD_Z = 1.65
_MODELS_PATH = WORKLOADS_DIRECTORY / "models.yaml"


class WaldSelector(CandidateSelector):
    """Accepts any candidate that meets the quality goal by `_WALD_Z` standard errors."""

    def _score_candidate(self, candidate: Candidate, family_z: float) -> ScoredCandidate:
        matrix = self.matrix
        violations = [0.0]
        for outcomes in candidate.cross_validate(matrix):
            slack = outcomes.score - self._objective.min_quality * matrix.control_score
            margin = _WALD_Z * matrix.compute_standard_error(slack)
            violations.append(margin - matrix.compute_mean(slack))
        scored = super()._score_candidate(candidate, family_z=0)
        return replace(scored, quality_violation=max(violations))


class DrawResult(NamedTuple):
    """The results on unseen tasks of both selection rules, for one sample and one goal."""

    meets_goal: float
    saving: float
    wald_meets_goal: float
    wald_saving: float
    projected_saving_gain: float


def load_matrix(workload_name: str) -> OutcomeMatrix:
    """Return every outcome of `workload_name`, with its entry in `CONTROL_MODELS` as control."""
    context = load_run_context(
        [],
        WORKLOADS_DIRECTORY / f"{workload_name}.jsonl.gz",
        {"models": _MODELS_PATH, "baseline": CONTROL_MODELS[workload_name]},
        get_search_requirements(TRAINED_KINDS),
    )
    return build_search_dataset(context.engine, [], TRAINED_KINDS).matrix


def evaluate_selection(
    selector: CandidateSelector, unseen: OutcomeMatrix, goal: float
) -> tuple[bool, float]:
    """Return whether the choice of `selector` meets `goal` on `unseen`, and its saving there."""
    outcomes = selector.select_candidate(prefer_simple=True).candidate.evaluate_outcomes(unseen)
    meets_goal = unseen.compute_mean(outcomes.score - goal * unseen.control_score) >= 0
    cost_usd = unseen.compute_mean(outcomes.cost_usd)
    return meets_goal, 1 - cost_usd / unseen.compute_mean(unseen.control_cost_usd)


def iter_draw_results(
    matrix: OutcomeMatrix, sample_size: int, seed: int
) -> Iterator[tuple[float, DrawResult]]:
    """Sample `sample_size` tasks of `matrix` with `seed`, and yield each goal with its result."""
    is_sampled = np.random.default_rng(seed).permutation(len(matrix)) < sample_size
    sample = matrix.filter_rows(is_sampled)
    unseen = matrix.filter_rows(~is_sampled)
    kinds = list_search_kinds(sample, TRAINED_KINDS)
    candidates = generate_candidates(sample, kinds)
    for goal in QUALITY_GOALS:
        selector = CandidateSelector(sample, SearchObjective(goal), candidates, kinds)
        wald_selector = WaldSelector(sample, SearchObjective(goal), candidates, kinds)
        result = DrawResult(
            *evaluate_selection(selector, unseen, goal),
            *evaluate_selection(wald_selector, unseen, goal),
            selector.project_saving_gain(PROJECTED_SAMPLE_MULTIPLIER),
        )
        yield goal, result


def run_draws(matrix: OutcomeMatrix, sample_size: int, draw_count: int) -> dict[float, DrawResult]:
    """Return each goal's mean result over `draw_count` samples of `sample_size` tasks."""
    results_by_goal = defaultdict(list)
    for seed in range(draw_count):
        for goal, result in iter_draw_results(matrix, sample_size, seed):
            results_by_goal[goal].append(result)
    return {
        goal: DrawResult(*np.mean(results, axis=0)) for goal, results in results_by_goal.items()
    }


def write_sampled_log(tasks: list[dict], control_model: str, is_sampled: Bools, path: Path) -> None:
    """Write `tasks` as a log of `control_model`, with other outcomes where `is_sampled`."""
    with path.open("w", encoding="utf-8") as file:
        for task, has_alternatives in zip(tasks, is_sampled, strict=True):
            outcomes = {outcome["model"]: outcome for outcome in task["outcomes"]}
            recorded_call = outcomes.pop(control_model)
            alternatives = list(outcomes.values()) if has_alternatives else []
            print(json.dumps(task | recorded_call | {"outcomes": alternatives}), file=file)


def iter_interval_results(workload_name: str, directory: Path) -> Iterator[tuple[str, bool, float]]:
    """Run `optimize` on samples of `workload_name`, with its files in `directory`.

    Yields:
        The selected kind, whether the saving interval contains the written policy's saving with
        every outcome revealed, and the width of the interval.
    """
    with gzip.open(
        WORKLOADS_DIRECTORY / f"{workload_name}.jsonl.gz", "rt", encoding="utf-8"
    ) as file:
        tasks = list(map(json.loads, file))
    log_path = directory / "log.jsonl"
    policy_path = directory / "policy.yaml"
    control_model = CONTROL_MODELS[workload_name]
    options = {"models": _MODELS_PATH, "baseline": control_model, "workers": 1}
    # A router reads the recorded `input_tokens`, so the ground truth has the same recorded calls.
    full_path = directory / "full.jsonl"
    write_sampled_log(tasks, control_model, np.ones(len(tasks), bool), full_path)
    for seed in range(INTERVAL_DRAW_COUNT):
        is_sampled = np.random.default_rng(seed).permutation(len(tasks)) < SAMPLE_SIZE
        write_sampled_log(tasks, control_model, is_sampled, log_path)
        report = routecli.find_policy(log_path, policy_path, min_quality=0.95, **options).figures
        (truth,) = routecli.simulate(policy_path, full_path, **options).figures.policies
        low, high = report.policies[0].saving_interval
        yield report.search.kind, low <= truth.saving <= high, high - low


def print_interval_coverage(directory: Path) -> None:
    print("\n| workload | selected kind | saving interval holds | median width |")
    for workload_name in INTERVAL_WORKLOADS:
        results_by_kind = defaultdict(list)
        for kind, is_covered, width in iter_interval_results(workload_name, directory):
            results_by_kind[kind].append((is_covered, width))
        for kind, results in sorted(results_by_kind.items()):
            covered, widths = zip(*results, strict=True)
            counts_text = f"{sum(covered)} of {len(covered)}"
            print(f"| {workload_name} | {kind} | {counts_text} | {np.median(widths):.1%} |")


def print_coderouterbench_result(directory: Path) -> None:
    """Maximize quality on the validation split, and replay the policy on the test split."""
    policy_path = directory / "policy.yaml"
    validation_path = WORKLOADS_DIRECTORY / "coderouterbench-validation.jsonl.gz"
    test_path = WORKLOADS_DIRECTORY / "coderouterbench-test.jsonl.gz"
    training = routecli.find_policy(
        validation_path, policy_path, max_cost=1000, models=_MODELS_PATH
    )
    report = routecli.simulate(policy_path, test_path, models=_MODELS_PATH).figures
    print(f"\nCodeRouterBench, with {training.figures.search.description}:")
    for run in (*report.policies, report.baseline):
        low, high = run.quality_interval
        print(f"{run.name}: {run.quality:.2%} ({low:.1%} to {high:.1%}) for ${run.cost_usd:.2f}")


def print_goal_results() -> None:
    large_size = SAMPLE_SIZE * PROJECTED_SAMPLE_MULTIPLIER
    print(f"{DRAW_COUNT} draws of {SAMPLE_SIZE} tasks, {LARGE_SAMPLE_DRAW_COUNT} of {large_size}\n")
    print(
        "| workload | goal | goal met | saving | Wald: goal met | Wald: saving | saving kept "
        f"| projected gain at {large_size} | actual gain |"
    )
    for workload_name in CONTROL_MODELS:
        matrix = load_matrix(workload_name)
        large_results = run_draws(matrix, large_size, LARGE_SAMPLE_DRAW_COUNT)
        for goal, result in run_draws(matrix, SAMPLE_SIZE, DRAW_COUNT).items():
            values = (
                *(result.meets_goal, result.saving, result.wald_meets_goal, result.wald_saving),
                result.saving / result.wald_saving,
                result.projected_saving_gain,
                large_results[goal].saving - result.saving,
            )
            cells = " | ".join(f"{value:.1%}" for value in values)
            print(f"| {workload_name} | {goal:.0%} | {cells} |", flush=True)


@isolate_scan_cache()
def main() -> None:
    if not WORKLOADS_DIRECTORY.is_dir():
        print(f"Skipped: set PUBLIC_WORKLOADS to a directory with {', '.join(CONTROL_MODELS)}.")
        return
    print_goal_results()
    with tempfile.TemporaryDirectory() as directory:
        print_interval_coverage(Path(directory))
        print_coderouterbench_result(Path(directory))


if __name__ == "__main__":
    main()
