"""Select a candidate on training data: the best for the objective, or a simpler equivalent."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from routecli.base.arrays import Floats
from routecli.optimize.candidates.base import Candidate
from routecli.optimize.candidates.baselines import (
    generate_length_candidates,
    generate_single_model_candidates,
    generate_split_candidates,
)
from routecli.optimize.candidates.cascade import generate_cascade_candidates
from routecli.optimize.candidates.learned import generate_learned_candidates
from routecli.optimize.candidates.rules import generate_rules_candidates
from routecli.optimize.likelihood_ratio import compute_critical_z, compute_quality_z
from routecli.optimize.outcome_matrix import CandidateOutcomes, OutcomeMatrix
from routecli.results.search import LENGTH_CURVE

CANDIDATE_GENERATORS: dict[str, Callable[[OutcomeMatrix], Iterable[Candidate]]] = {
    "model": generate_single_model_candidates,
    "split": generate_split_candidates,
    "rules": generate_rules_candidates,
    "learned": generate_learned_candidates,
    "cascade": generate_cascade_candidates,
    LENGTH_CURVE: generate_length_candidates,
}
DEFAULT_CONFIDENCE = 0.95
# The best of many candidates has an optimistic estimate (selection bias). So it must satisfy its
# cost limit, and outscore a simpler candidate, by these numbers of standard errors.
_COST_MARGIN_Z = 1.65
_SIGNIFICANCE_Z = 2.6
# The best candidate's saving over a simpler one, as a fraction of the simpler one's cost. Up to
# the first value it is ignored. Up to the second, it is ignored unless statistically significant.
_NEGLIGIBLE_SAVING = 0.03
_MAX_FORGONE_SAVING = 0.2
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class SearchObjective:
    """Minimize cost subject to `min_quality` or, if that is None, maximize quality."""

    min_quality: float | None  # A fraction of the control's quality.
    max_cost_usd: float | None = None  # For the whole workload.
    max_p95_ms: float | None = None
    confidence: float = DEFAULT_CONFIDENCE  # The probability of meeting `min_quality`.


@dataclass(frozen=True)
class ScoredCandidate:
    """A candidate with its cross-validated mean cost and quality per task."""

    candidate: Candidate
    cost_usd: float
    quality: float
    quality_z: float  # The weakest evidence for the quality goal, in its family down to it.
    quality_violation: float  # 0 if `quality_z` reaches the critical value.
    limit_violation: float  # The largest excess over the cost or latency limit, as a fraction.

    @property
    def constraint_violation(self) -> float:
        return max(self.quality_violation, self.limit_violation)

    @property
    def is_feasible(self) -> bool:
        return not self.constraint_violation


def generate_candidates(matrix: OutcomeMatrix, kinds: Iterable[str]) -> dict[str, list[Candidate]]:
    """Fit the candidates of each of `kinds` to `matrix`."""
    return {kind: list(CANDIDATE_GENERATORS[kind](matrix)) for kind in kinds}


class CandidateSelector:
    """Scores the candidates of one training matrix, and selects among them.

    The quality goal is tested in a fixed sequence: each family is tested from its most expensive
    candidate down, and the first failure rejects the rest. So a family needs no correction for
    its number of candidates, and the error rate is divided only among the kinds.
    """

    def __init__(
        self,
        matrix: OutcomeMatrix,
        objective: SearchObjective,
        candidates_by_kind: Mapping[str, Sequence[Candidate]],
        kinds: Collection[str],
    ) -> None:
        """Score `candidates_by_kind`. Only `kinds` may be selected: the others are references."""
        self.matrix = matrix
        self._objective = objective
        self._kinds = kinds
        self._critical_z = compute_critical_z(objective.confidence, len(kinds))
        self.scored_candidates = {
            kind: self._score_candidates(candidates)
            for kind, candidates in candidates_by_kind.items()
        }

    def find_best(self, kinds: Iterable[str]) -> ScoredCandidate | None:
        """Return the best candidate of `kinds`, or the least infeasible. Earlier kinds win ties."""
        return min(self._iter_candidates(kinds), key=self._compute_sort_key, default=None)

    def find_best_within_budget(self, kinds: Iterable[str], budget_usd: float) -> ScoredCandidate:
        """Return the best single model or candidate of `kinds` within `budget_usd` per task.

        If every candidate exceeds the budget, the result is the cheapest.
        """
        return min(
            self._iter_candidates(["model", *kinds]),
            key=lambda scored: (max(scored.cost_usd, budget_usd), -scored.quality),
        )

    def select_candidate(self, prefer_simple: bool) -> ScoredCandidate:
        """Return the best candidate. The kinds are listed from simplest to most complex.

        With `prefer_simple`, return the simplest kind that is not clearly worse than the best.
        """
        best = self.find_best(self._kinds)
        assert best
        if prefer_simple:
            for kind in self._kinds:
                simpler = self.find_best([kind])
                if simpler and simpler.is_feasible and self._is_equivalent(simpler, best):
                    return simpler
        return best

    def project_saving_gain(self, sample_multiplier: float) -> float:
        """Estimate what a sample `sample_multiplier` times as large would add to the saving.

        The larger sample is assumed to have the same outcomes in the same proportions, which
        multiplies each log likelihood ratio by `sample_multiplier`. A candidate must be feasible.
        """
        current_cost_usd = self._find_min_cost_usd(self._critical_z)
        projected_cost_usd = self._find_min_cost_usd(self._critical_z / sample_multiplier**0.5)
        matrix = self.matrix
        control_usd = matrix.compute_workload_cost_usd(matrix.compute_mean(matrix.control_cost_usd))
        gain_usd = (current_cost_usd - projected_cost_usd) * matrix.population_size
        return gain_usd / control_usd if control_usd else 0.0

    def _find_min_cost_usd(self, critical_z: float) -> float:
        """Return the lowest cost per task of the candidates that are feasible at `critical_z`."""
        return min(
            scored.cost_usd
            for scored in self._iter_candidates(self._kinds)
            if scored.quality_z >= critical_z and not scored.limit_violation
        )

    def _iter_candidates(self, kinds: Iterable[str]) -> Iterator[ScoredCandidate]:
        return (scored for kind in kinds for scored in self.scored_candidates[kind])

    def _score_candidates(self, candidates: Sequence[Candidate]) -> list[ScoredCandidate]:
        """Score the `candidates` of one kind, testing each family from its last candidate down."""
        z_by_family: dict[Hashable, float] = {}
        scored_candidates = []
        for candidate in reversed(candidates):
            scored = self._score_candidate(candidate, z_by_family.get(candidate.family, math.inf))
            z_by_family[candidate.family] = scored.quality_z
            scored_candidates.append(scored)
        return scored_candidates[::-1]

    def _score_candidate(self, candidate: Candidate, family_z: float) -> ScoredCandidate:
        """Cross-validate `candidate`, and take the worst of its estimates for each metric.

        `family_z` is the `quality_z` of its predecessor in the test sequence.
        """
        matrix = self.matrix
        estimates = candidate.cross_validate(matrix)
        quality = min(matrix.compute_mean(outcomes.score) for outcomes in estimates)
        quality_z = family_z
        quality_violation = 0.0
        min_quality = self._objective.min_quality
        if min_quality is not None and candidate.kind in self._kinds:
            max_loss = candidate.get_max_loss(matrix)
            for outcomes in estimates if family_z else ():
                z = compute_quality_z(matrix, outcomes.score, min_quality, max_loss)
                quality_z = min(quality_z, z)
            if quality_z < self._critical_z:
                shortfall = min_quality * matrix.compute_mean(matrix.control_score) - quality
                quality_violation = max(shortfall, _TOLERANCE)
        return ScoredCandidate(
            candidate,
            cost_usd=max(matrix.compute_mean(outcomes.cost_usd) for outcomes in estimates),
            quality=quality,
            quality_z=quality_z,
            quality_violation=quality_violation,
            limit_violation=max(
                self._compute_limit_violation(candidate, outcomes) for outcomes in estimates
            ),
        )

    def _compute_limit_violation(self, candidate: Candidate, outcomes: CandidateOutcomes) -> float:
        """Return the fraction by which the `outcomes` of `candidate` exceed a limit, or 0."""
        matrix = self.matrix
        objective = self._objective
        violation = 0.0
        if objective.max_cost_usd is not None:
            cost_usd = matrix.compute_mean(outcomes.cost_usd)
            if candidate.kind != "model":  # A single model's total is known from its replay.
                cost_usd += _COST_MARGIN_Z * matrix.compute_standard_error(outcomes.cost_usd)
            violation = matrix.compute_workload_cost_usd(cost_usd) / objective.max_cost_usd - 1
        if objective.max_p95_ms is not None:
            p95_ms = matrix.compute_p95(outcomes.latency_ms)
            violation = max(violation, p95_ms / objective.max_p95_ms - 1)
        return violation if violation > _TOLERANCE else 0.0

    def _compute_sort_key(self, scored: ScoredCandidate) -> tuple[float, float, float]:
        """Order by feasibility and then by the objective, ignoring floating-point error."""
        cost_usd = float(f"{scored.cost_usd:.9g}")
        quality = round(scored.quality, 9)
        if self._objective.min_quality is None:
            return scored.constraint_violation, -quality, cost_usd
        return scored.constraint_violation, cost_usd, -quality

    def _is_equivalent(self, simpler: ScoredCandidate, best: ScoredCandidate) -> bool:
        """Return whether the advantage of `best` over `simpler` is negligible or insignificant."""
        if self._objective.min_quality is None:
            return not self._is_significantly_better(best, self._compute_scores(simpler))
        saving = 1 - best.cost_usd / simpler.cost_usd if simpler.cost_usd else 0
        if saving <= _NEGLIGIBLE_SAVING:
            return True
        if simpler.candidate.kind == "model" or saving > _MAX_FORGONE_SAVING:
            return False
        # The sampling variance is in the scores, so they are compared at equal cost: `simpler` is
        # mixed with a cheaper candidate of its kind until it costs as much as `best`.
        cheaper = self.find_best_within_budget([simpler.candidate.kind], best.cost_usd)
        fraction = (best.cost_usd - cheaper.cost_usd) / (simpler.cost_usd - cheaper.cost_usd or 1)
        mixed_scores = fraction * self._compute_scores(simpler)
        mixed_scores = mixed_scores + (1 - fraction) * self._compute_scores(cheaper)
        return not self._is_significantly_better(best, mixed_scores)

    def _is_significantly_better(self, best: ScoredCandidate, other_scores: Floats) -> bool:
        """Test whether `best` outscores `other_scores`, by a one-sided paired z-test."""
        differences = self._compute_scores(best) - other_scores
        margin = _SIGNIFICANCE_Z * self.matrix.compute_standard_error(differences)
        return self.matrix.compute_mean(differences) > margin + _TOLERANCE

    def _compute_scores(self, scored: ScoredCandidate) -> Floats:
        return scored.candidate.cross_validate(self.matrix)[0].score
