"""Points of comparison for policies: Pareto dominance, single models, random mixes, the oracle."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from routecli.analysis.task_totals import (
    MAX_UNKNOWN_SHARE,
    TaskTotals,
    compute_task_totals,
    get_evidence_label,
)
from routecli.base.arrays import Bools
from routecli.base.evidence import EvidenceLevel
from routecli.forecast.estimators import MIN_SAMPLE_SIZE
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.policy.spec import Policy
from routecli.replay.engine import ReplayEngine
from routecli.results.report import ReferencePolicy, RunSummary

_RELATIVE_TOLERANCE = 1e-9


def mark_dominated_runs(runs: Sequence[RunSummary]) -> None:
    """Set `dominated_by` on each of `runs` to the cheapest run that Pareto-dominates it."""
    for run in runs:
        dominating_runs = [other_run for other_run in runs if _is_dominated_by(run, other_run)]
        if dominating_runs:
            cheapest_run = min(dominating_runs, key=lambda other: (other.cost_usd, other.name))
            run.dominated_by = cheapest_run.name


def _is_dominated_by(run: RunSummary, other_run: RunSummary) -> bool:
    """Return whether `other_run` is better than `run` in cost or quality, and worse in neither.

    It must also fail no more tasks, because failed tasks lower the cost.
    """
    if run.cost_usd is None or run.quality is None:
        return False
    if other_run.cost_usd is None or other_run.quality is None:
        return False
    is_no_worse = (
        other_run.cost_usd <= run.cost_usd
        and other_run.quality >= run.quality
        and other_run.failed_tasks <= run.failed_tasks
    )
    return is_no_worse and not np.allclose(
        (other_run.cost_usd, other_run.quality),
        (run.cost_usd, run.quality),
        rtol=_RELATIVE_TOLERANCE,
        atol=0,
    )


def build_reference_policies(
    runs: Sequence[RunSummary], engine: ReplayEngine, baseline: RunSummary | None
) -> list[ReferencePolicy]:
    """Evaluate each scored model alone, a random mix at the cost of each run, and the oracle.

    Random mixes are built only for the undominated `runs` that use several models. Savings are
    relative to `baseline`. The result is empty unless two models have a known cost and quality.
    """
    single_models = []
    oracle = _OracleAccumulator(engine.outcome_index.workload.tasks.is_chat)
    for model_name in _list_scored_models(engine.outcome_index):
        totals = compute_task_totals(engine.run_policy(Policy.from_model(model_name)))
        if single_model := _build_single_model_reference(model_name, totals):
            single_models.append(single_model)
            oracle.add_model(model_name, totals)
    if len(single_models) < 2:
        return []
    single_models.sort(key=lambda reference: reference.cost_usd)

    routed_runs = [run for run in runs if len(run.models) > 1 and not run.dominated_by]
    random_mixes = [mix for run in routed_runs if (mix := _build_random_mix(run, single_models))]
    random_mixes.sort(key=lambda reference: reference.cost_usd)
    references = [*single_models, *random_mixes]
    if oracle_reference := oracle.build_reference():
        references.append(oracle_reference)
    if baseline and baseline.cost_usd and not baseline.failed_tasks:
        for reference in references:
            reference.saving = 1 - reference.cost_usd / baseline.cost_usd
    return references


def _list_scored_models(outcome_index: OutcomeIndex) -> list[str]:
    """List the priced models that have enough scores for an estimate, if there are at least two."""
    workload = outcome_index.workload
    min_score_count = min(MIN_SAMPLE_SIZE, len(workload.tasks))
    scored_rows = np.flatnonzero(~np.isnan(workload.outcomes.score))
    score_counts = workload.outcomes.model.take(scored_rows).count_values()
    models = [
        outcome_index.catalog.resolve_model(name)
        for name, score_count in score_counts.items()
        if score_count >= min_score_count
    ]
    name_by_key = {model.key: model.name for model in models if model.prices}
    return list(name_by_key.values()) if len(name_by_key) > 1 else []


def _build_single_model_reference(model_name: str, totals: TaskTotals) -> ReferencePolicy | None:
    """Describe the run `totals` of `model_name`, or return None if cost or quality is unknown."""
    if totals.cost_usd.total is None or totals.score.mean is None:
        return None
    evidence_level = max(totals.cost_usd.weakest_evidence, totals.score.weakest_evidence)
    return ReferencePolicy(
        name=model_name,
        kind="single",
        cost_usd=totals.cost_usd.total,
        saving=None,
        quality=totals.score.mean,
        evidence=get_evidence_label(evidence_level),
        shares={model_name: 1.0},
    )


def _build_random_mix(
    run: RunSummary, single_models: Sequence[ReferencePolicy]
) -> ReferencePolicy | None:
    """Find the highest-quality random split of two `single_models` at the cost of `run`.

    `single_models` must be in ascending order of cost.
    """
    if run.cost_usd is None:
        return None
    mixes = []
    for cheap, expensive in combinations(single_models, 2):
        if not cheap.cost_usd < run.cost_usd < expensive.cost_usd:
            continue
        expensive_share = (run.cost_usd - cheap.cost_usd) / (expensive.cost_usd - cheap.cost_usd)
        evidence_level = max(EvidenceLevel[model.evidence.upper()] for model in (cheap, expensive))
        mixes.append(
            ReferencePolicy(
                name=f"random mix at the cost of {run.name}",
                kind="random_mix",
                cost_usd=run.cost_usd,
                saving=None,
                quality=cheap.quality + expensive_share * (expensive.quality - cheap.quality),
                evidence=get_evidence_label(evidence_level),
                shares={cheap.name: 1 - expensive_share, expensive.name: expensive_share},
            )
        )
    return max(mixes, key=lambda mix: mix.quality, default=None)


class _OracleAccumulator:
    """Tracks, for each task, the cheapest model among those with the highest score.

    Only measured scores are used, because a forecast cannot identify a task's best model.
    """

    def __init__(self, is_chat: Bools) -> None:
        task_count = len(is_chat)
        self._is_chat = is_chat
        self._non_chat_cost_usd = 0.0
        self._model_names: list[str] = []
        self._best_score = np.full(task_count, -np.inf)
        self._best_cost_usd = np.full(task_count, np.inf)
        self._best_model_index = np.full(task_count, -1)

    def add_model(self, model_name: str, totals: TaskTotals) -> None:
        """Add the run `totals` of `model_name`, unless too many of its tasks are unmeasured."""
        is_score_measured = totals.score.evidence == EvidenceLevel.MEASURED
        is_measured = is_score_measured & ~totals.cost_usd.is_unknown & self._is_chat
        if 1 - is_measured.mean(where=self._is_chat) > MAX_UNKNOWN_SHARE:
            return
        # Other calls than chat keep their recorded model, so they cost the same in every run.
        self._non_chat_cost_usd = float(totals.cost_usd.imputed_values.sum(where=~self._is_chat))
        score = totals.score.values
        cost_usd = totals.cost_usd.values
        is_cheaper_tie = (score == self._best_score) & (cost_usd < self._best_cost_usd)
        is_better = (score > self._best_score) | is_cheaper_tie
        rows = np.flatnonzero(is_better & is_measured & totals.is_completed)
        self._best_score[rows] = score[rows]
        self._best_cost_usd[rows] = cost_usd[rows]
        self._best_model_index[rows] = len(self._model_names)
        self._model_names.append(model_name)

    def build_reference(self) -> ReferencePolicy | None:
        """Describe the oracle, or return None with under two models or too many unscored tasks."""
        has_model = self._best_model_index >= 0
        model_count = len(self._model_names)
        if model_count < 2 or 1 - has_model.mean(where=self._is_chat) > MAX_UNKNOWN_SHARE:
            return None
        task_counts = np.bincount(self._best_model_index[has_model], minlength=model_count)
        shares = (task_counts / task_counts.sum()).tolist()
        chat_cost_usd = float(self._best_cost_usd[has_model].mean()) * int(self._is_chat.sum())
        return ReferencePolicy(
            name="oracle",
            kind="oracle",
            cost_usd=chat_cost_usd + self._non_chat_cost_usd,
            saving=None,
            quality=float(self._best_score[has_model].mean()),
            evidence="measured",
            shares=dict(zip(self._model_names, shares, strict=True)),
        )
