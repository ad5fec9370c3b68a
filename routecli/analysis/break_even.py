"""Break-even rates: the error rate at which a cascade or classifier stops saving money."""

from collections import defaultdict

import numpy as np

from routecli.analysis.task_totals import TaskTotals
from routecli.base.arrays import Floats
from routecli.policy.backend import RoutePath, format_route_path
from routecli.replay.ledger import Ledger
from routecli.results.report import BreakEven
from routecli.workload.schema import CallPurpose
lazy from routecli.replay.agent_runs.replicates import get_reach_probabilities

# The branch index that each route path takes at one route, keyed by its code in the ledger.
type _BranchByPathCode = dict[int, int]

_RELATIVE_COST_TOLERANCE = 1e-9


def compute_break_evens(ledger: Ledger, baseline: TaskTotals) -> list[BreakEven]:
    """Compute the break-even rate against `baseline` of each cascade and classifier in `ledger`."""
    if not baseline.cost_usd.is_known:
        return []
    break_evens = []
    for (route_path, kind), branches in _group_branches_by_route(ledger).items():
        baseline_usd = baseline.cost_usd.imputed_values
        path_text = format_route_path(route_path) if route_path else ""
        if kind == "cascade":
            break_even = _compute_cascade_break_even(ledger, branches, baseline_usd, path_text)
        else:
            break_even = _compute_classifier_break_even(ledger, branches, baseline_usd, path_text)
        if break_even and not np.isnan(break_even.break_even_rate):
            break_evens.append(break_even)
    return break_evens


def _group_branches_by_route(ledger: Ledger) -> dict[tuple[RoutePath, str], _BranchByPathCode]:
    """Map the path and kind of each cascade and classifier in `ledger` to its branches."""
    branches_by_route: dict[tuple[RoutePath, str], _BranchByPathCode] = defaultdict(dict)
    for path_code, route_path in enumerate(ledger.route_paths):
        for depth, step in enumerate(route_path):
            if step.kind in ("cascade", "classifier"):
                branches_by_route[route_path[:depth], step.kind][path_code] = step.branch_index
    return branches_by_route


def _compute_cascade_break_even(
    ledger: Ledger, branches: _BranchByPathCode, baseline_usd: Floats, path_text: str
) -> BreakEven | None:
    """Compute the escalation rate at which a cascade costs as much as `baseline_usd`."""
    first_step_codes = [code for code, branch_index in branches.items() if branch_index == 0]
    later_step_codes = [code for code, branch_index in branches.items() if branch_index > 0]
    entered, first_step_usd = _sum_calls_on_paths(ledger, first_step_codes)
    escalated, later_steps_usd = _sum_calls_on_paths(ledger, later_step_codes)
    task_count = int(entered.sum())
    escalation_count = float(escalated.sum())
    baseline_total_usd = float(baseline_usd @ entered)
    if escalation_count:
        full_escalation_usd = later_steps_usd / escalation_count * task_count
    else:
        # No escalation was observed, so assume that one costs as much as the baseline.
        full_escalation_usd = baseline_total_usd
    if not task_count or not full_escalation_usd:
        return None
    return BreakEven(
        kind="cascade",
        place=path_text,
        tasks=task_count,
        rate=escalation_count / task_count,
        break_even_rate=(baseline_total_usd - first_step_usd) / full_escalation_usd,
    )


def _compute_classifier_break_even(
    ledger: Ledger, branches: _BranchByPathCode, baseline_usd: Floats, path_text: str
) -> BreakEven | None:
    """Compute the misclassification rate at which a classifier costs as much as `baseline_usd`.

    A misclassified task is assumed to go to a cheaper model and then be rerun on the baseline.
    """
    calls = ledger.calls
    path_codes = list(branches)
    entered, route_usd = _sum_calls_on_paths(ledger, path_codes)
    is_answer = np.isin(calls.route_path_index, path_codes) & calls.has_purpose(CallPurpose.ANSWER)
    answer_rows = np.flatnonzero(is_answer)
    answer_usd = np.bincount(calls.task[answer_rows], calls.cost_usd[answer_rows], len(entered))
    is_cheaper = (entered > 0) & (answer_usd < baseline_usd * (1 - _RELATIVE_COST_TOLERANCE))
    full_rerun_usd = float(baseline_usd @ is_cheaper)
    if not full_rerun_usd:
        return None
    return BreakEven(
        kind="classifier",
        place=path_text,
        tasks=int(entered.sum()),
        rate=None,
        break_even_rate=(float(baseline_usd @ entered) - route_usd) / full_rerun_usd,
    )


def _sum_calls_on_paths(ledger: Ledger, path_codes: list[int]) -> tuple[Floats, float]:
    """Return each task's probability of a call on `path_codes`, and the cost of those calls."""
    rows = np.flatnonzero(np.isin(ledger.calls.route_path_index, path_codes))
    has_call = np.zeros(len(ledger.tasks))
    if (probabilities := get_reach_probabilities(ledger)) is None:
        has_call[ledger.calls.task[rows]] = 1
    else:
        np.maximum.at(has_call, ledger.calls.task[rows], probabilities[rows])
    return has_call, float(ledger.calls.cost_usd[rows].sum())
