"""Tries the settings that the search's matrix cannot evaluate: `sticky`, and cache lifetimes.

Their effect depends on the order of all calls, so each is evaluated by a replay.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec.structs import replace as replace_struct

from routecli.analysis.task_totals import TaskTotals
from routecli.base.arrays import has_any
from routecli.base.evidence import EvidenceLevel
from routecli.catalog.call_options import format_cache_ttl
from routecli.catalog.model import ModelInfo
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.optimize.candidates.base import RouteDict
from routecli.optimize.likelihood_ratio import compute_critical_z, compute_quality_z
from routecli.optimize.outcome_matrix import CandidateOutcomes
from routecli.optimize.search import SearchResult
from routecli.optimize.selection import SearchObjective
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.policy.offered_options import list_cache_ttls_s
from routecli.policy.routes.model import ModelRoute

# Replays the workload with one route for each fold, and with `sticky` or without.
type HeldOutReplay = Callable[[Sequence[RouteDict], bool], TaskTotals]

# A setting is added only if it lowers the cost by this fraction.
_MIN_SAVING = 0.01
# The other kinds keep a conversation on one model already, or depend on each turn's answer.
_STICKY_KINDS = ("rules", "learned")


def refine_search_result(
    result: SearchResult,
    objective: SearchObjective,
    outcome_index: OutcomeIndex,
    replay_held_out: HeldOutReplay,
) -> SearchResult:
    """Return `result` with `sticky` and with a `cache_ttl`, if each lowers its held-out cost."""
    conversations = outcome_index.workload.tasks.get_label_column("conversation")
    has_later_turns = len(conversations.names) < np.count_nonzero(conversations.codes >= 0)
    tries_sticky = has_later_turns and result.summary.kind in _STICKY_KINDS
    lifetimes_s = _list_lifetimes_s(result, outcome_index)
    if not tries_sticky and not lifetimes_s:
        return result

    totals = replay_held_out(result.fold_routes, False)
    if tries_sticky:
        sticky_totals = replay_held_out(result.fold_routes, True)
        outcomes = _take_scored_outcomes(sticky_totals, result)
        is_cheaper = _sum_cost_usd(sticky_totals) < (1 - _MIN_SAVING) * _sum_cost_usd(totals)
        if is_cheaper and _meets_objective(outcomes, result, objective):
            result = _apply_saving(result, sticky_totals, totals, "with `sticky`")
            result = replace(result, sticky=True)
            result.cross_validation.selected_outcomes = outcomes
            totals = sticky_totals

    best_result = result
    best_totals = totals
    for ttl_s in lifetimes_s:
        fold_routes = [_set_cache_ttl(route, ttl_s, outcome_index) for route in result.fold_routes]
        ttl_totals = replay_held_out(fold_routes, result.sticky)
        if _has_supported_saving(ttl_totals, best_totals):
            description = f"with `cache_ttl: {format_cache_ttl(ttl_s)}`"
            best_result = replace(
                _apply_saving(result, ttl_totals, totals, description),
                route=_set_cache_ttl(result.route, ttl_s, outcome_index),
                fold_routes=fold_routes,
            )
            best_totals = ttl_totals
    return best_result


def _list_lifetimes_s(result: SearchResult, outcome_index: OutcomeIndex) -> list[float]:
    """List the cache lifetimes of the searched models, if the log can show their effect."""
    tasks = outcome_index.workload.tasks
    if np.isnan(tasks.time_s[-1]) or has_any(tasks.is_total):
        return []
    models = (*result.cross_validation.matrix.models, *outcome_index.logged_models)
    return sorted({ttl_s for model in models for ttl_s in _list_paid_lifetimes_s(model)})


def _list_paid_lifetimes_s(model: ModelInfo) -> list[float]:
    """List the lifetimes that a request selects. A cache with free writes is automatic."""
    return list_cache_ttls_s(model) if model.charges_for_cache_writes else []


def _set_cache_ttl(route: RouteDict, ttl_s: float, outcome_index: OutcomeIndex) -> RouteDict:
    """Return `route` with the lifetime `ttl_s` on each model that offers it."""

    def iter_models(name: str) -> Iterator[ModelInfo]:
        if name == RECORDED_MODEL:
            yield from outcome_index.logged_models
        else:
            yield outcome_index.catalog.resolve_model(ModelRoute(model=name).model)

    def update_node(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(update_node, node))
        if isinstance(node, str):
            updated = update_node({"model": node})
            return updated if "cache_ttl" in updated else node
        if not isinstance(node, dict):
            return node
        if isinstance(node.get("split"), dict):  # Expands the shorthand `{MODEL: WEIGHT}`.
            arms = [{"route": name, "weight": weight} for name, weight in node["split"].items()]
            node = node | {"split": arms}
        nested_keys = node.keys() & {"route", "rules", "cascade", "split", "learned", "from"}
        updated = node | {key: update_node(node[key]) for key in nested_keys}
        models = iter_models(node["model"]) if "model" in node else ()
        if any(ttl_s in _list_paid_lifetimes_s(model) for model in models):
            updated["cache_ttl"] = format_cache_ttl(ttl_s)
        return updated

    return dict(update_node(route))


def _sum_cost_usd(totals: TaskTotals) -> float:
    return float(np.nansum(totals.cost_usd.values))


def _has_supported_saving(totals: TaskTotals, reference: TaskTotals) -> bool:
    """Return whether `totals` saves enough, on the tasks whose cost needs no new assumption."""
    savings_usd = reference.cost_usd.values - totals.cost_usd.values
    is_assumed = totals.cost_usd.evidence >= EvidenceLevel.ASSUMED
    is_assumed &= reference.cost_usd.evidence < EvidenceLevel.ASSUMED
    savings_usd = np.where(is_assumed, np.minimum(savings_usd, 0), savings_usd)
    return bool(np.nansum(savings_usd) > _MIN_SAVING * _sum_cost_usd(reference))


def _take_scored_outcomes(totals: TaskTotals, result: SearchResult) -> CandidateOutcomes:
    """Select from `totals` the scored tasks of `result`, which have an outcome on every model."""
    rows = result.cross_validation.matrix.task_rows
    return CandidateOutcomes(
        totals.cost_usd.values[rows], totals.score.values[rows], totals.latency_ms.values[rows]
    )


def _meets_objective(
    outcomes: CandidateOutcomes, result: SearchResult, objective: SearchObjective
) -> bool:
    """Test the held-out `outcomes` of a cheaper variant of `result`, which passed the same test."""
    cross_validation = result.cross_validation
    matrix = cross_validation.matrix
    if np.isnan(outcomes.score).any():
        return False
    max_p95_ms = objective.max_p95_ms
    if max_p95_ms is not None and not matrix.compute_p95(outcomes.latency_ms) <= max_p95_ms:
        return False
    if objective.min_quality is None:
        return matrix.compute_mean(outcomes.score - cross_validation.selected_outcomes.score) >= 0
    z = compute_quality_z(matrix, outcomes.score, objective.min_quality, 1.0)
    return z >= compute_critical_z(objective.confidence, len(cross_validation.kinds))


def _apply_saving(
    result: SearchResult, totals: TaskTotals, reference: TaskTotals, description: str
) -> SearchResult:
    """Scale the cost interval of `result` from `reference` to `totals`, and add `description`."""
    cost_ratio = _sum_cost_usd(totals) / _sum_cost_usd(reference)
    lower_usd, upper_usd = result.cost_interval_usd
    summary = replace_struct(
        result.summary, description=f"{result.summary.description}, {description}"
    )
    cost_interval_usd = (lower_usd * cost_ratio, upper_usd * cost_ratio)
    return replace(result, summary=summary, cost_interval_usd=cost_interval_usd)
