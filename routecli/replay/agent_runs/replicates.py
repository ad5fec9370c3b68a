"""The expected cost and score of a cascade on tasks whose check passed in only some replicates.

The engine escalates every such task. Its later calls are then weighted by the probability that
they are reached, and its score is the expectation over the steps.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Floats, build_mask, iter_groups, take_with_default
from routecli.base.evidence import EvidenceLevel
from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.assemble.row_groups import count_occurrences
from routecli.policy.routes.cascade import CascadeRoute
from routecli.policy.routes.model import ModelRoute
from routecli.policy.spec import Policy
from routecli.replay.ledger import Ledger
from routecli.workload.run_table import get_passed_scores
from routecli.workload.schema import CallPurpose


@dataclass(frozen=True, kw_only=True)
class WeightedLedger(Ledger):
    """A ledger in which some calls are made in only a fraction of the replicates.

    Attributes:
        reach_probability: The probability that each call is made.
        pass_rate: The probability that the answer of a call that is not final is accepted.
    """

    reach_probability: Floats
    pass_rate: Floats


def get_reach_probabilities(ledger: Ledger) -> Floats | None:
    """Return the probability of each call of `ledger`, or None if every call is certain."""
    return ledger.reach_probability if isinstance(ledger, WeightedLedger) else None


def compute_rejected_costs_usd(ledger: Ledger) -> Floats:
    """Return the part of each call's cost that `ledger` spends on an answer that is discarded."""
    cost_usd = ledger.calls.cost_usd
    return cost_usd * (1 - ledger.pass_rate) if isinstance(ledger, WeightedLedger) else cost_usd


def weight_escalations(ledger: Ledger, policy: Policy, catalog: ModelCatalog) -> Ledger:
    """Return `ledger` with the reach probabilities and expected scores of `policy`'s cascades."""
    calls = ledger.calls
    pass_rate = _compute_pass_rates(ledger, policy, catalog)
    is_mixed_task = build_mask(calls.task[pass_rate > 0], len(ledger.tasks))
    rows = np.flatnonzero(is_mixed_task[calls.task])
    if not len(rows):
        return ledger
    rows = rows[np.argsort(calls.sequence_number[rows], kind="stable")]
    passed_scores = take_with_default(get_passed_scores(ledger.outcomes), calls.outcome_row, np.nan)
    passed_scores = np.where(pass_rate > 0, passed_scores, 0)

    reach_probability = np.ones(len(calls))
    task_probability = np.ones(len(ledger.tasks))
    accepted_score = np.zeros(len(ledger.tasks))
    for _, indices in iter_groups(count_occurrences(calls.task[rows])):
        step_rows = rows[indices]
        tasks = calls.task[step_rows]
        reach_probability[step_rows] = task_probability[tasks]
        accepted_score[tasks] += task_probability[tasks] * passed_scores[step_rows]
        task_probability[tasks] *= 1 - pass_rate[step_rows]

    score = calls.score * reach_probability + accepted_score[calls.task]
    is_unscored = calls.is_final & np.isnan(score)
    calls = replace(
        calls,
        score=score,
        quality_evidence=np.where(
            is_unscored, np.int8(EvidenceLevel.UNKNOWN), calls.quality_evidence
        ),
        latency_ms=calls.latency_ms * reach_probability,
    )
    attributes = {field.name: getattr(ledger, field.name) for field in fields(Ledger)}
    attributes["calls"] = calls
    return WeightedLedger(**attributes, reach_probability=reach_probability, pass_rate=pass_rate)


def _compute_pass_rates(ledger: Ledger, policy: Policy, catalog: ModelCatalog) -> Floats:
    """Return the pass rate of each call that a check rejected in only some replicates, else 0."""
    checked_routes = [
        route
        for cascade in policy.spec.route.iter_routes()
        if isinstance(cascade, CascadeRoute)
        for step in cascade.cascade[:-1]
        if step.accept and step.accept.by == "check"
        for route in step.route.iter_routes()
    ]
    model_routes = [route for route in checked_routes if isinstance(route, ModelRoute)]
    checked_keys = {
        catalog.resolve_model(route.model, route.provider).key
        for route in model_routes
        if not route.is_recorded
    }
    calls = ledger.calls
    is_checked = np.array([model.key in checked_keys for model in ledger.models])[calls.model]
    if any(route.is_recorded for route in model_routes):
        is_checked |= take_with_default(ledger.outcomes.is_recorded, calls.outcome_row, False)
    is_checked &= calls.has_purpose(CallPurpose.ANSWER) & (calls.status == call_status.OK)
    pass_rate = take_with_default(ledger.outcomes.check_passed, calls.outcome_row, np.nan)
    return np.where(is_checked & ~calls.is_final & (pass_rate < 1), pass_rate, 0)
