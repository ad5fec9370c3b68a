"""Collect the outer folds of nested cross-validation: each is evaluated by a search without it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from routecli.base.arrays import Bools, Floats
from routecli.optimize.candidates.base import RouteDict
from routecli.optimize.candidates.baselines import evaluate_oracle, get_prompt_lengths
from routecli.optimize.candidates.rules import compute_rules_priority
from routecli.optimize.outcome_matrix import CandidateOutcomes, OutcomeMatrix
from routecli.optimize.ranking_metrics import (
    bootstrap_ranking_metrics,
    compute_percentile_ranks,
    compute_ranking_metrics,
)
from routecli.optimize.selection import CandidateSelector, ScoredCandidate
from routecli.results.search import (
    BEST_CURVE,
    LENGTH_CURVE,
    ORACLE_CURVE,
    RANDOM_CURVE,
    BestCandidate,
    CandidateKind,
    FrontierPoint,
    RankingMetrics,
)

_BUDGET_COUNT = 21


class CrossValidationResults:
    """The outcomes of each fold, under policies that were fitted and selected without it.

    Attributes:
        matrix: The scored tasks of all folds.
        kinds: The policy kinds that the search may select.
        fold_routes: The selected route of each fold.
        win_counts: The number of folds that selected each kind.
        selected_outcomes: Each task's outcome under the route of its fold.
    """

    def __init__(self, matrix: OutcomeMatrix, kinds: Sequence[str]) -> None:
        self.matrix = matrix
        self.kinds = kinds
        self.fold_routes: list[RouteDict] = []
        self.win_counts: Counter[str] = Counter()
        self.selected_outcomes = _allocate_outcomes(len(matrix))
        self._outcomes_by_kind = {kind: _allocate_outcomes(len(matrix)) for kind in kinds}
        self._priorities: dict[str, Floats] = defaultdict(lambda: np.zeros(len(matrix)))
        self._budgets_usd = _build_budget_grid_usd(matrix)
        # For each curve, the weighted sums of cost and score at each budget.
        self._curve_totals: dict[str, Floats] = defaultdict(lambda: np.zeros((_BUDGET_COUNT, 2)))

    def add_fold(
        self, is_held_out: Bools, selector: CandidateSelector, selected: ScoredCandidate
    ) -> None:
        """Evaluate the tasks in `is_held_out`, given a `selector` trained on the other tasks.

        `selected` is the candidate that `selector` chose.
        """
        test_matrix = self.matrix.filter_rows(is_held_out)
        self.fold_routes.append(selected.candidate.build_route(test_matrix))
        self.win_counts[selected.candidate.kind] += 1
        outcomes = selected.candidate.evaluate_outcomes(test_matrix)
        _store_outcomes(self.selected_outcomes, is_held_out, outcomes)
        for kind in self.kinds:
            best = selector.find_best([kind])
            if not best or not best.is_feasible:
                best = selector.find_best(["model", kind])
            assert best
            outcomes = best.candidate.evaluate_outcomes(test_matrix)
            _store_outcomes(self._outcomes_by_kind[kind], is_held_out, outcomes)
        self._accumulate_curves(selector, test_matrix)
        if self.weak_strong_pair:
            for kind, priority in _iter_priorities(selector, test_matrix, *self.weak_strong_pair):
                # Each fold has its own predictor, so only their ranks are comparable.
                self._priorities[kind][is_held_out] = compute_percentile_ranks(priority)

    @property
    def weak_strong_pair(self) -> tuple[int, int] | None:
        """The two model indices, if there are two models and the more expensive one is better."""
        quality = self.matrix.compute_model_means(self.matrix.score)
        return (0, 1) if len(quality) == 2 and quality[1] > quality[0] + 1e-9 else None

    def summarize_best_candidates(self, final_selector: CandidateSelector) -> list[BestCandidate]:
        """Summarize each kind's held-out results. `final_selector` determines `meets_goal`."""
        matrix = self.matrix
        control = self._compute_point(matrix.evaluate_single_model(matrix.control_index))
        summaries = []
        for kind, outcomes in self._outcomes_by_kind.items():
            point = self._compute_point(outcomes)
            has_latency = not np.isnan(outcomes.latency_ms).any()
            final_best = final_selector.find_best([kind])
            summary = BestCandidate(
                kind=cast(CandidateKind, kind),
                cost_usd=point.cost_usd,
                saving=1 - point.cost_usd / control.cost_usd if control.cost_usd else None,
                quality=point.quality,
                quality_kept=point.quality / control.quality if control.quality else None,
                p95_ms=matrix.compute_p95(outcomes.latency_ms) if has_latency else None,
                folds_won=self.win_counts[kind],
                meets_goal=bool(final_best and final_best.is_feasible),
            )
            summaries.append(summary)
        return summaries

    def compute_curves(self) -> dict[str, list[FrontierPoint]]:
        """Return the held-out cost-quality curve of each kind and of each reference."""
        total_weight = float(self.matrix.weight.sum())
        curves = {
            name: [
                FrontierPoint(cost_usd + self.matrix.fixed_cost_usd, total_score / total_weight)
                for cost_usd, total_score in totals.tolist()
            ]
            for name, totals in self._curve_totals.items()
        }
        oracle_outcomes = evaluate_oracle(self.matrix, _BUDGET_COUNT)
        curves[ORACLE_CURVE] = [self._compute_point(outcomes) for outcomes in oracle_outcomes]
        return {name: _sort_distinct_points(points) for name, points in curves.items()}

    def compute_single_model_points(self) -> dict[str, FrontierPoint]:
        """Return the cost and quality of sending every task to each model."""
        return {
            name: self._compute_point(self.matrix.evaluate_single_model(model_index))
            for model_index, name in enumerate(self.matrix.model_names)
        }

    def compute_rankings(self, seed: int) -> dict[str, RankingMetrics]:
        """Return APGR and CPT for each kind and reference. `seed` seeds the bootstrap."""
        if not self.weak_strong_pair:
            return {}
        matrix = self.matrix
        weak_model, strong_model = self.weak_strong_pair
        gain = matrix.score[:, strong_model] - matrix.score[:, weak_model]
        rankings = {
            kind: bootstrap_ranking_metrics(priority, gain, matrix.weight, matrix.group_index, seed)
            for kind, priority in self._priorities.items()
        }
        reference_priorities = {
            LENGTH_CURVE: get_prompt_lengths(matrix),
            RANDOM_CURVE: np.zeros(len(matrix)),
            ORACLE_CURVE: gain,
        }
        for name, priority in reference_priorities.items():
            rankings[name] = compute_ranking_metrics(priority, gain, matrix.weight)
        return rankings

    def _accumulate_curves(self, selector: CandidateSelector, test_matrix: OutcomeMatrix) -> None:
        """Add the results on `test_matrix` of the candidate that `selector` picks per budget."""
        kinds_by_curve = {
            BEST_CURVE: self.kinds,
            RANDOM_CURVE: ["split"],
            LENGTH_CURVE: [LENGTH_CURVE],
            **{kind: [kind] for kind in self.kinds if kind not in ("model", "split")},
        }
        for name, kinds in kinds_by_curve.items():
            for totals, budget_usd in zip(self._curve_totals[name], self._budgets_usd, strict=True):
                best = selector.find_best_within_budget(kinds, budget_usd)
                outcomes = best.candidate.evaluate_outcomes(test_matrix)
                totals[0] += test_matrix.weight @ outcomes.cost_usd
                totals[1] += test_matrix.weight @ outcomes.score

    def _compute_point(self, outcomes: CandidateOutcomes) -> FrontierPoint:
        """Return the workload's total cost, and the population's quality, under `outcomes`."""
        total_cost_usd = float(self.matrix.weight @ outcomes.cost_usd) + self.matrix.fixed_cost_usd
        return FrontierPoint(total_cost_usd, self.matrix.compute_mean(outcomes.score))


def _allocate_outcomes(task_count: int) -> CandidateOutcomes:
    return CandidateOutcomes(*np.full((3, task_count), np.nan))


def _store_outcomes(
    destination: CandidateOutcomes, is_held_out: Bools, fold_outcomes: CandidateOutcomes
) -> None:
    destination.cost_usd[is_held_out] = fold_outcomes.cost_usd
    destination.score[is_held_out] = fold_outcomes.score
    destination.latency_ms[is_held_out] = fold_outcomes.latency_ms


def _build_budget_grid_usd(matrix: OutcomeMatrix) -> list[float]:
    """Return per-task budgets from the cheapest model of `matrix` to the best, denser at first."""
    cost_usd = matrix.compute_model_means(matrix.cost_usd)
    quality = matrix.compute_model_means(matrix.score)
    min_cost_usd = cost_usd.min()
    max_cost_usd = cost_usd[quality.argmax()]
    if max_cost_usd <= min_cost_usd:
        max_cost_usd = cost_usd.max()
    range_usd = max_cost_usd - min_cost_usd
    fractions = np.linspace(0, 1, _BUDGET_COUNT) ** 1.5
    fractions[-1] = 1.1  # The best model's mean cost may be slightly higher in a training fold.
    return list(min_cost_usd + range_usd * fractions)


def _iter_priorities(
    selector: CandidateSelector, test_matrix: OutcomeMatrix, weak_model: int, strong_model: int
) -> Iterator[tuple[str, Floats]]:
    """Yield each kind of `selector` that ranks tasks, with its priorities on `test_matrix`."""
    for kind, scored_candidates in selector.scored_candidates.items():
        candidates = [scored.candidate for scored in scored_candidates]
        if kind == "rules":
            yield kind, compute_rules_priority(candidates, test_matrix, strong_model)
        elif candidates:
            priority = candidates[0].compute_priority(test_matrix, weak_model, strong_model)
            if priority is not None:
                yield kind, priority


def _sort_distinct_points(points: list[FrontierPoint]) -> list[FrontierPoint]:
    coordinates = {(point.cost_usd, point.quality) for point in points}
    return [FrontierPoint(cost_usd, quality) for cost_usd, quality in sorted(coordinates)]
