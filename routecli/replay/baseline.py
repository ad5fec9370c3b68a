"""Choose the baseline: the single model with which every policy is compared."""

import math
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from routecli.base.arrays import Ints
from routecli.base.call_type import CallType
from routecli.base.errors import InputError
from routecli.catalog.billable_usage import BillableUsage
from routecli.catalog.model import ModelInfo
from routecli.catalog.pricing import compute_model_cost_usd, estimate_cost_usd
from routecli.catalog.units import CACHE_READ, CACHE_WRITE
from routecli.forecast.call_prediction import CallPrediction
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.forecast.usage_prediction import predict_billed_columns
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.policy.route import Route
from routecli.policy.routes.model import ModelRoute
from routecli.policy.routes.rules import RulesRoute
from routecli.policy.spec import RECORDED_BASELINE_MESSAGE, Policy

# A large workload is first priced on a subsample of this size. Only the models that reach
# `_MIN_COST_RATIO` times the highest cost are then priced on every task.
_SCREENING_TASK_COUNT = 20_000
_MIN_COST_RATIO = 0.8
# These rank the models on tasks whose token counts are unknown.
_DEFAULT_INPUT_TOKENS = 1000
_DEFAULT_OUTPUT_TOKENS = 500


class Baseline(msgspec.Struct, frozen=True):
    """The baseline model, with a phrase for reports that says how it was chosen."""

    model: ModelInfo
    chosen_by: str


def choose_baseline(
    model_name: str | None, policies: Sequence[Policy], outcome_index: OutcomeIndex
) -> Baseline | None:
    """Return the baseline, or None if no priced model is named anywhere.

    In order of precedence, it is `model_name` (from `--baseline`), the `baseline` of `policies`,
    or the most expensive model named by `policies` or by the workload of `outcome_index`.
    """
    if model_name == RECORDED_MODEL:
        raise InputError(f"--baseline {model_name}: {RECORDED_BASELINE_MESSAGE}")
    if model_name:
        model = outcome_index.catalog.resolve_model(model_name)
        return Baseline(_require_chat_model(model), "set by --baseline")
    if policy_baseline := _find_policy_baseline(policies, outcome_index):
        return Baseline(_require_chat_model(policy_baseline), "named by the policy")
    if candidates := _list_priced_models(policies, outcome_index):
        model = _find_most_expensive_model(candidates, outcome_index)
        return Baseline(model, "the most expensive model named")
    return None


def _require_chat_model(model: ModelInfo) -> ModelInfo:
    if model.call_type != CallType.CHAT:
        raise InputError(
            f"the baseline is {model.name}, which serves {model.call_type} calls. Name a chat "
            "model: other calls keep their recorded model in the baseline."
        )
    return model


def _find_policy_baseline(
    policies: Sequence[Policy], outcome_index: OutcomeIndex
) -> ModelInfo | None:
    """Return the `baseline` that `policies` set, if any. Raise InputError if they disagree."""
    baseline_model = None
    descriptions_by_key = {}
    for policy in policies:
        if name := policy.spec.baseline:
            baseline_model = outcome_index.catalog.resolve_model(name)
            descriptions_by_key[baseline_model.key] = f"{policy.name} has `baseline: {name}`"
    if len(descriptions_by_key) > 1:
        raise InputError(
            f"the policies name different baselines: {', '.join(descriptions_by_key.values())}. "
            "Select one with --baseline."
        )
    return baseline_model


def _list_priced_models(policies: Sequence[Policy], outcome_index: OutcomeIndex) -> list[ModelInfo]:
    """List the priced chat models that `policies` route to or that answer in the workload."""
    workload = outcome_index.workload
    outcomes = workload.outcomes
    if not workload.tasks.is_chat.all():
        outcomes = outcomes.take(np.flatnonzero(workload.tasks.is_chat[outcomes.task]))
    names = [name for policy in policies for name in _iter_chat_model_names(policy.spec.route)]
    names += outcomes.count_answers_by_model()
    models_by_key: dict[str, ModelInfo] = {}
    for name in names:
        model = outcome_index.catalog.resolve_model(name)
        if model.prices and model.call_type == CallType.CHAT:
            models_by_key.setdefault(model.key, model)
    return list(models_by_key.values())


def _iter_chat_model_names(route: Route) -> Iterator[str]:
    """Yield the models under `route`, except those of rules that match only non-chat calls."""
    if isinstance(route, ModelRoute) and not route.is_recorded:
        yield route.model
    children = route.get_child_routes()
    if isinstance(route, RulesRoute):
        children = [rule.route for rule in route.rules if not rule.match.excludes_chat]
    for child in (*children, *route.fallback):
        yield from _iter_chat_model_names(child)


def _find_most_expensive_model(
    candidates: list[ModelInfo], outcome_index: OutcomeIndex
) -> ModelInfo:
    """Return the one of `candidates` that would cost the most on the workload's chat tasks."""
    is_chat = outcome_index.workload.tasks.is_chat
    if len(candidates) == 1 or not is_chat.any():
        return candidates[0]
    chat_tasks = np.flatnonzero(is_chat)
    screening_stride = math.ceil(len(chat_tasks) / _SCREENING_TASK_COUNT)
    for stride in sorted({screening_stride, 1}, reverse=True):
        if len(candidates) == 1:
            break
        tasks = np.ascontiguousarray(chat_tasks[::stride])
        costs_usd = {
            model: _estimate_total_cost_usd(model, tasks, outcome_index) for model in candidates
        }
        ranked_models = sorted(candidates, key=lambda model: -costs_usd[model])
        min_cost_usd = _MIN_COST_RATIO * costs_usd[ranked_models[0]]
        candidates = [model for model in ranked_models if costs_usd[model] >= min_cost_usd]
    return candidates[0]


def _estimate_total_cost_usd(model: ModelInfo, tasks: Ints, outcome_index: OutcomeIndex) -> float:
    """Estimate the cost of sending `tasks` to `model`, at the recorded cache hit rate."""
    call_context = outcome_index.get_call_context(model)
    prediction = CallPrediction(outcome_index, call_context, tasks, correct_branch_bias=False)
    input_tokens = prediction.input_tokens.values
    reference_tokens = np.maximum(prediction.get_reference_column("input_tokens", 1.0), 1)
    cache_scale = np.nan_to_num(model.has_prompt_cache * input_tokens / reference_tokens)
    time_s = outcome_index.get_price_time_s(tasks)

    columns = predict_billed_columns(prediction)
    for unit in {CACHE_READ, CACHE_WRITE, *model.list_cache_lifetimes().values()}:
        columns[unit.field] = prediction.get_reference_column(unit.field, 0.0) * cache_scale
    is_total = outcome_index.workload.tasks.is_total[tasks]
    usage = BillableUsage.create(time_s, is_total=is_total, **columns)
    cost_usd = compute_model_cost_usd(model, usage)
    is_unknown = np.isnan(cost_usd)
    if is_unknown.any():
        filled_input_tokens = np.nan_to_num(input_tokens, nan=_DEFAULT_INPUT_TOKENS)
        default_usd = estimate_cost_usd(model, filled_input_tokens, _DEFAULT_OUTPUT_TOKENS, time_s)
        cost_usd = np.where(is_unknown, default_usd, cost_usd)
    return float(cost_usd.sum())
