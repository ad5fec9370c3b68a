"""Replay each fold of the workload under the policy fitted without it."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from routecli.base.arrays import Array, Floats, Ints, make_constant_column
from routecli.base.threads import map_in_threads
from routecli.catalog.call_options import split_effort_suffix
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.optimize.candidates.base import RouteDict
from routecli.optimize.dataset_builder import take_prompts, take_responses
from routecli.policy.predictors.linear_predictor import LearnedConfidence
from routecli.policy.spec import Policy, PolicySpec
from routecli.workload.features import PromptFeature
from routecli.workload.prefix_hashes import PrefixHashes
from routecli.workload.schema import to_metadata_field
from routecli.workload.tables import CategoricalColumn, Workload

_FOLD_FIELD = to_metadata_field("held_out_fold")
_BATCH_SIZE = 20_000


def build_cross_fitted_policy(
    name: str,
    baseline_name: str,
    fold_routes: Sequence[RouteDict],
    fold_index: Ints,
    outcome_index: OutcomeIndex,
    sticky: bool = False,
) -> tuple[Policy, Workload]:
    """Build a policy `name` that routes each task by the entry of `fold_routes` for its fold.

    The policy names `baseline_name`, because its models could change the automatic choice.

    Returns:
        The policy, and the workload of `outcome_index` with the features that the policy reads
        and a label for `fold_index`.
    """
    rules = [
        {"name": f"fold {fold + 1}", "match": {_FOLD_FIELD: str(fold)}, "route": route}
        for fold, route in enumerate(fold_routes)
    ]
    spec = PolicySpec.model_validate({"baseline": baseline_name, "sticky": sticky, "rules": rules})
    policy = Policy(name, spec)

    fold_features: list[tuple[int, PromptFeature]] = []
    fold_verifiers: list[tuple[int, LearnedConfidence]] = []
    for fold, fold_route in enumerate(policy.spec.route.get_child_routes()):
        features = dict.fromkeys(
            feature
            for route in fold_route.iter_routes()
            for feature in route.get_scan_requirements().features
        )
        for feature in features:
            if isinstance(feature, LearnedConfidence):
                fold_verifiers.append((fold, feature))
            elif isinstance(feature, PromptFeature) and not isinstance(feature, PrefixHashes):
                fold_features.append((fold, feature))

    workload = outcome_index.workload
    fold_labels = CategoricalColumn(fold_index, [str(fold) for fold in range(len(fold_routes))])
    tasks = replace(
        workload.tasks,
        labels={**workload.tasks.labels, _FOLD_FIELD: fold_labels},
        features={
            **workload.tasks.features,
            **_compute_prompt_features(fold_features, fold_index, workload),
        },
    )
    confidence = _compute_confidences(fold_verifiers, fold_index, outcome_index)
    outcomes = replace(
        workload.outcomes, features={verifier: confidence for _, verifier in fold_verifiers}
    )
    verifiers = [verifier for _, verifier in fold_verifiers]
    return policy, replace(
        workload,
        tasks=tasks,
        outcomes=outcomes,
        unfiltered=_add_null_columns(workload.unfiltered, verifiers),
        unmatched_sample=_add_null_columns(workload.unmatched_sample, verifiers),
    )


def _add_null_columns(
    workload: Workload | None, verifiers: Sequence[LearnedConfidence]
) -> Workload | None:
    """Give `workload`, which only supplies samples, null folds and confidences of `verifiers`."""
    if workload is None:
        return None
    fold_labels = CategoricalColumn.create_null(len(workload.tasks))
    tasks = replace(workload.tasks, labels={**workload.tasks.labels, _FOLD_FIELD: fold_labels})
    confidence = make_constant_column(np.nan, len(workload.outcomes))
    outcomes = replace(workload.outcomes, features=dict.fromkeys(verifiers, confidence))
    return replace(workload, tasks=tasks, outcomes=outcomes)


def _compute_prompt_features(
    fold_features: list[tuple[int, PromptFeature]], fold_index: Ints, workload: Workload
) -> dict[PromptFeature, Array]:
    """Compute each of `fold_features` on the tasks of its fold. Other tasks get zeros."""
    batches = [
        (feature, rows)
        for fold, feature in fold_features
        for rows in _iter_batches(np.flatnonzero(fold_index == fold))
    ]
    jobs = (
        partial(feature.compute_values, take_prompts(workload, rows)) for feature, rows in batches
    )
    columns: dict[PromptFeature, Array] = {}
    for (feature, rows), values in zip(batches, map_in_threads(operator.call, jobs), strict=True):
        if feature not in columns:
            columns[feature] = np.zeros((len(fold_index), *values.shape[1:]), values.dtype)
        columns[feature][rows] = values
    return columns


def _compute_confidences(
    fold_verifiers: list[tuple[int, LearnedConfidence]],
    fold_index: Ints,
    outcome_index: OutcomeIndex,
) -> Floats:
    """Return each outcome's confidence, from the entry of `fold_verifiers` for its fold.

    In a fold that does not verify the outcome's model, another fold's verifier is used. Those
    values serve only to estimate the escalation rate of unsampled tasks.
    """
    workload = outcome_index.workload
    outcomes = workload.outcomes
    confidence = np.full(len(outcomes), np.nan)
    effort_names = [name.casefold() for name in outcomes.reasoning_effort.names]
    # A verifier of one effort comes first, because that of its model takes all other outcomes.
    fold_verifiers = sorted(fold_verifiers, key=lambda entry: not _get_verified_model(entry[1])[1])
    for is_same_fold in (True, False):
        for fold, verifier in fold_verifiers:
            model_name, effort = _get_verified_model(verifier)
            model_key = outcome_index.catalog.resolve_model(model_name).key
            model_matches = [model.key == model_key for model in outcome_index.logged_models[:-1]]
            is_pending = outcomes.model.map_values(model_matches, False) & np.isnan(confidence)
            if effort:
                effort_matches = [name == effort for name in effort_names]
                is_pending &= outcomes.reasoning_effort.map_values(effort_matches, False)
            is_pending &= (fold_index[outcomes.task] == fold) == is_same_fold
            for rows in _iter_batches(np.flatnonzero(is_pending)):
                responses = take_responses(workload, rows, outcomes.task[rows])
                confidence[rows] = verifier.compute_values(responses)
    return confidence


def _get_verified_model(verifier: LearnedConfidence) -> tuple[str, str | None]:
    """Return the name and the effort of the model whose answers `verifier` rates."""
    return split_effort_suffix(verifier.predictor.models[0])


def _iter_batches(rows: Ints) -> Iterator[Ints]:
    return (rows[start : start + _BATCH_SIZE] for start in range(0, len(rows), _BATCH_SIZE))
