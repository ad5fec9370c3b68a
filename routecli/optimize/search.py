"""Run the policy search on all scored tasks, and once per fold to evaluate it on held-out data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from routecli.base.errors import InputError, NoPolicyError
from routecli.base.formatting import format_duration, format_list, format_percent, format_usd
from routecli.forecast.confidence_intervals import Z_95
from routecli.optimize.candidates.base import Candidate, RouteDict
from routecli.optimize.candidates.cascade import find_verifiable_models
from routecli.optimize.cross_validation import CrossValidationResults
from routecli.optimize.dataset_builder import MAX_SEARCH_TASKS, SearchDataset
from routecli.optimize.folds import FOLD_COUNT
from routecli.optimize.outcome_matrix import OutcomeMatrix
from routecli.optimize.selection import (
    CandidateSelector,
    ScoredCandidate,
    SearchObjective,
    generate_candidates,
)
from routecli.policy.spec import Policy, PolicySpec
from routecli.results.report import Interval
from routecli.results.search import (
    LENGTH_CURVE,
    RANDOM_CURVE,
    CandidateKind,
    SampleProjection,
    SearchSummary,
)

TRAINED_KINDS = ("rules", "learned", "cascade")  # From simplest to most complex.
PROJECTED_SAMPLE_MULTIPLIER = 4
_FIT_COUNT = FOLD_COUNT + 1
_NO_VERIFIER_INPUT_MESSAGE = (
    "a verifier requires a cheaper model's `response` or `confidence`, and these outcomes have "
    "neither. Add one of these fields to the outcomes"
)


@dataclass(frozen=True)
class SearchResult:
    """The selected route, and the cross-validation of the search that selected it."""

    route: RouteDict  # Fitted to every scored task.
    fold_routes: list[RouteDict]  # Each fitted without its fold.
    cost_interval_usd: Interval  # The 95% confidence interval for the cost of `route` itself.
    cross_validation: CrossValidationResults
    summary: SearchSummary
    sticky: bool = False


def search_policies(
    dataset: SearchDataset,
    objective: SearchObjective,
    trained_kinds: Sequence[str],
    seed: int,
    on_progress: Callable[[int, int], None],
) -> SearchResult:
    """Find the best policy for `objective`, and cross-validate the search.

    Args:
        dataset: The scored tasks and their folds.
        objective: The metric to optimize, and the constraints.
        trained_kinds: The kinds to search besides single models. With more than one, random
            splits are also searched, and a simpler kind is preferred unless it is clearly worse.
        seed: The seed of the bootstrap.
        on_progress: Called with the number of completed fits and the total.

    Raises:
        NoPolicyError: No candidate satisfies the constraints.
    """
    matrix = dataset.matrix
    _validate_latencies(matrix, objective)
    skipped_kinds = _find_skipped_kinds(matrix, trained_kinds)
    kinds = list_search_kinds(matrix, trained_kinds)
    searched_kinds = [kind for kind in kinds if kind in trained_kinds]
    is_unrestricted = len(trained_kinds) > 1

    on_progress(0, _FIT_COUNT)
    final_selector = CandidateSelector(matrix, objective, generate_candidates(matrix, kinds), kinds)
    selected = final_selector.select_candidate(prefer_simple=is_unrestricted)
    if not selected.is_feasible:
        raise NoPolicyError(_format_infeasible_message(selected, matrix, objective))

    results = CrossValidationResults(matrix, kinds)
    kinds_with_references = {*kinds, "split", LENGTH_CURVE}
    for completed_count, is_held_out in enumerate(matrix.iter_fold_masks(), 1):
        on_progress(completed_count, _FIT_COUNT)
        training_matrix = matrix.filter_rows(~is_held_out)
        candidates = generate_candidates(training_matrix, kinds_with_references)
        selector = CandidateSelector(training_matrix, objective, candidates, kinds)
        fold_selection = selector.select_candidate(prefer_simple=is_unrestricted)
        results.add_fold(is_held_out, selector, fold_selection)
    on_progress(_FIT_COUNT, _FIT_COUNT)

    candidate = selected.candidate
    route = _complete_route(candidate.build_route(matrix), dataset)
    fold_routes = [_complete_route(fold_route, dataset) for fold_route in results.fold_routes]
    structure = _get_kind_and_models(candidate.build_route(matrix))
    rankings = results.compute_rankings(seed)
    ranking_precedence = (candidate.kind, "learned", *searched_kinds, RANDOM_CURVE)
    model_pair = results.weak_strong_pair
    model_names = matrix.model_names
    summary = SearchSummary(
        kind=cast(CandidateKind, candidate.kind),
        description=candidate.describe_policy(matrix),
        min_quality=objective.min_quality,
        max_cost_usd=objective.max_cost_usd,
        max_p95_ms=objective.max_p95_ms,
        confidence=None if objective.min_quality is None else objective.confidence,
        control_model=matrix.control_name,
        population=dataset.population.match,
        population_tasks=matrix.population_size,
        larger_sample=_project_larger_sample(final_selector, objective),
        models=list(model_names),
        scored_tasks=len(matrix),
        folds=FOLD_COUNT,
        folds_unlike=sum(
            _get_kind_and_models(fold_route) != structure for fold_route in results.fold_routes
        ),
        finalists=results.summarize_best_candidates(final_selector),
        not_tried=skipped_kinds,
        curves=results.compute_curves(),
        singles=results.compute_single_model_points(),
        weak_and_strong=model_pair and (model_names[model_pair[0]], model_names[model_pair[1]]),
        ranked_by=next((kind for kind in ranking_precedence if kind in rankings), None),
        rankings={
            kind: rankings[kind] for kind in (*searched_kinds, *rankings) if kind in rankings
        },
    )
    cost_interval_usd = _compute_cost_interval_usd(candidate, matrix)
    return SearchResult(route, fold_routes, cost_interval_usd, results, summary)


def list_search_kinds(matrix: OutcomeMatrix, trained_kinds: Sequence[str]) -> list[str]:
    """Return the kinds that a search for `trained_kinds` on `matrix` may select, simplest first."""
    untrained_kinds = ["model", "split"] if len(trained_kinds) > 1 else ["model"]
    skipped_kinds = _find_skipped_kinds(matrix, trained_kinds)
    return [*untrained_kinds, *(kind for kind in trained_kinds if kind not in skipped_kinds)]


def _validate_latencies(matrix: OutcomeMatrix, objective: SearchObjective) -> None:
    """Raise InputError if `objective` limits latency and a model of `matrix` has none."""
    if objective.max_p95_ms is None:
        return
    has_missing_latency = np.isnan(matrix.latency_ms).any(axis=0)
    names = [matrix.model_names[index] for index in np.flatnonzero(has_missing_latency)]
    if names:
        raise InputError(
            f"--max-p95-ms {objective.max_p95_ms:g}: `latency_ms` is missing for "
            f"{format_list(names)}. Add it to the outcomes, or set it: "
            f"models: {{{names[0]}: {{assume: {{latency_ms: 900}}}}}}"
        )


def _find_skipped_kinds(matrix: OutcomeMatrix, trained_kinds: Sequence[str]) -> dict[str, str]:
    """Map each of `trained_kinds` that `matrix` cannot train to the reason.

    Raises:
        InputError: It is the only kind requested.
    """
    if "cascade" not in trained_kinds or find_verifiable_models(matrix):
        return {}
    if len(trained_kinds) == 1:
        raise InputError(f"--kind cascade: {_NO_VERIFIER_INPUT_MESSAGE}.")
    return {"cascade": _NO_VERIFIER_INPUT_MESSAGE}


def _project_larger_sample(
    selector: CandidateSelector, objective: SearchObjective
) -> SampleProjection | None:
    """Estimate what more scored tasks would add to the saving, if `objective` minimizes cost."""
    task_count = len(selector.matrix)
    projected_count = min(task_count * PROJECTED_SAMPLE_MULTIPLIER, MAX_SEARCH_TASKS)
    if objective.min_quality is None or projected_count == task_count:
        return None
    saving_gain = selector.project_saving_gain(projected_count / task_count)
    return SampleProjection(projected_count, saving_gain)


def _compute_cost_interval_usd(candidate: Candidate, matrix: OutcomeMatrix) -> Interval:
    """Return the 95% confidence interval for the workload's cost under `candidate`.

    It is a ratio estimate against the control of `matrix`, by the delta method.
    """
    cost_usd = candidate.cross_validate(matrix)[-1].cost_usd
    mean_usd = matrix.compute_mean(cost_usd)
    control_mean_usd = matrix.compute_mean(matrix.control_cost_usd)
    cost_ratio = mean_usd / control_mean_usd if control_mean_usd else 0
    residuals_usd = cost_usd - cost_ratio * matrix.control_cost_usd
    margin_usd = Z_95 * matrix.compute_standard_error(residuals_usd)
    return (
        matrix.compute_workload_cost_usd(max(mean_usd - margin_usd, 0)),
        matrix.compute_workload_cost_usd(mean_usd + margin_usd),
    )


def _get_kind_and_models(route: RouteDict) -> tuple[str, set[str]]:
    policy = Policy("", PolicySpec.model_validate(route))
    return policy.spec.route.kind, {model_route.model for model_route in policy.iter_model_routes()}


def _complete_route(route: RouteDict, dataset: SearchDataset) -> RouteDict:
    """Add to `route` any fallback that `dataset` requires, and restrict it to the population."""
    return dataset.population.restrict_route(_add_fallback(route, dataset))


def _add_fallback(route: RouteDict, dataset: SearchDataset) -> RouteDict:
    """Give `route` the control as a fallback, if `dataset` may overflow a context window."""
    control_name = dataset.matrix.control_name
    handles_overflow = (
        "learned" in route or "cascade" in route or route.get("model") == control_name
    )
    if handles_overflow or not dataset.requires_fallback:
        return route
    return route | {"fallback": [control_name]}


def _format_infeasible_message(
    closest: ScoredCandidate,
    matrix: OutcomeMatrix,
    objective: SearchObjective,
) -> str:
    """State the constraints of `objective`, and the metrics of the `closest` candidate."""
    constraints = []
    if objective.min_quality is not None:
        constraints.append(
            f"--min-quality {objective.min_quality * 100:g}% at "
            f"--confidence {objective.confidence * 100:g}%"
        )
    if objective.max_cost_usd is not None:
        constraints.append(f"--max-cost {objective.max_cost_usd:g}")
    metrics = [f"costs {format_usd(matrix.compute_workload_cost_usd(closest.cost_usd))}"]
    if control_quality := matrix.compute_mean(matrix.control_score):
        relative_quality = closest.quality / control_quality
        metrics.append(f"keeps {format_percent(relative_quality)} of the control's quality")
    if objective.max_p95_ms is not None:
        constraints.append(f"--max-p95-ms {objective.max_p95_ms:g}")
        p95_ms = matrix.compute_p95(closest.candidate.cross_validate(matrix)[0].latency_ms)
        metrics.append(f"has a p95 latency of {format_duration(p95_ms)}")
    return (
        f"no policy meets {' and '.join(constraints)} with a margin for sampling error, so none "
        f"was written. The closest, {closest.candidate.describe_policy(matrix)}, "
        f"{' and '.join(metrics)}. Relax a constraint, or add outcomes of other models."
    )
