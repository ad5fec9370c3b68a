"""Build the dataset of a search: every arm's outcome on each scored task."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypedDict

import numpy as np
import pyarrow as pa

from routecli.analysis.record_command import RecordCommandBuilder
from routecli.analysis.task_totals import MAX_UNKNOWN_SHARE, compute_task_totals
from routecli.base.arrays import Bools, Floats, Ints, has_any
from routecli.base.arrow import is_present
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count
from routecli.base.hashing import draw_uniform
from routecli.catalog.model import ModelInfo
from routecli.forecast.estimators import MIN_SAMPLE_SIZE
from routecli.forecast.sample_coverage import fill_missing_weights
from routecli.optimize.arms import ArmRun, select_arms
from routecli.optimize.check_results import CheckResults
from routecli.optimize.folds import FOLD_COUNT, FoldAssignment, assign_folds
from routecli.optimize.keyword_index import KeywordIndex
from routecli.optimize.outcome_matrix import MIN_COVERAGE, RECORDED_ARM, OutcomeMatrix
from routecli.optimize.population import SearchPopulation
from routecli.policy.predictors.input_features import (
    PredictorInputs,
    build_prompt_inputs,
    build_response_inputs,
    build_task_inputs,
)
from routecli.policy.spec import Policy
from routecli.replay.engine import ReplayEngine
from routecli.results.report import ControlName
from routecli.workload.features import PromptText, ResponseBatch, ResponseFeature, ScanRequirements
from routecli.workload.schema import CallPurpose
from routecli.workload.tables import TaskTable, Workload
from routecli.workload.task_filter import TaskFilter

MAX_SEARCH_TASKS = 30_000  # Further tasks are replayed, but not used for training.
_TOKEN_COUNT_MARGIN = 1.25  # Another tokenizer may count more tokens in the same request.


@dataclass(frozen=True)
class ResponseText(ResponseFeature):
    """A scan feature that retains one text column of each answer, for training a verifier."""

    purpose: ClassVar[str] = CallPurpose.ANSWER
    column_name: Literal["response", "finish_reason"]

    def compute_values(self, response_batch: ResponseBatch) -> pa.Array:
        return getattr(response_batch, self.column_name)


def get_search_requirements(kinds: Collection[str]) -> ScanRequirements:
    """Return the text that the scan must retain in order to search `kinds`."""
    if "cascade" not in kinds:
        return ScanRequirements(frozenset([PromptText()]))
    return ScanRequirements(
        frozenset([PromptText(), ResponseText("response"), ResponseText("finish_reason")])
    )


def take_prompts(workload: Workload, task_rows: Ints) -> pa.Array:
    """Return the prompt text at `task_rows` of `workload`."""
    return _take_text(workload.tasks.features[PromptText()], task_rows)


def take_responses(workload: Workload, outcome_rows: Ints, task_rows: Ints) -> ResponseBatch:
    """Return the responses at `outcome_rows` of `workload`, with the prompts at `task_rows`."""
    features = workload.outcomes.features
    return ResponseBatch(
        response=_take_text(features[ResponseText("response")], outcome_rows),
        finish_reason=_take_text(features[ResponseText("finish_reason")], outcome_rows),
        prompt=take_prompts(workload, task_rows),
    )


def _take_text(column: Any, rows: Ints) -> pa.Array:
    """Return the text feature `column` at `rows`, with null for row -1."""
    if isinstance(column, np.ndarray):  # The scan stores NaN for a column that the log lacks.
        return pa.nulls(len(rows), pa.large_string())
    text = column.take(pa.array(rows, mask=rows < 0)).cast(pa.large_string())
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


@dataclass(frozen=True)
class SearchDataset:
    """The scored tasks of a search, and the fold of every task of the workload."""

    matrix: OutcomeMatrix
    folds: FoldAssignment
    population: SearchPopulation
    requires_fallback: bool  # Requests approach a context window smaller than the control's.
    diagnostics: list[Diagnostic]


class _RoutingInputs(TypedDict):
    """The fields of `OutcomeMatrix` that rules and learned routers read."""

    tasks: TaskTable
    inputs: PredictorInputs
    keyword_index: KeywordIndex | None


def build_search_dataset(
    engine: ReplayEngine,
    model_names: Sequence[str],
    kinds: Collection[str],
    command_builder: RecordCommandBuilder | None = None,
    control: ControlName = "baseline",
    where: TaskFilter | None = None,
) -> SearchDataset:
    """Build the dataset for the workload of `engine`.

    Args:
        engine: The engine, with the baseline model set.
        model_names: The models to compare with the control. If empty, every logged model with
            enough scores is compared.
        kinds: The policy kinds to search, which determine the features that are computed.
        command_builder: Builds the commands that messages suggest. By default there are none.
        control: The run that the quality goal refers to.
        where: The filter that selected the workload's tasks.

    Raises:
        InputError: The workload has aggregate rows, or too few scored tasks.
    """
    workload = engine.outcome_index.workload
    seed = engine.outcome_index.seed
    if has_any(workload.tasks.is_total):
        raise InputError(
            "`optimize` requires one row per API call, but this log has "
            f"{format_count(workload.tasks.is_total.sum(), 'aggregate row')} (totals of several "
            "calls). Use a log of individual calls."
        )
    command_builder = command_builder or RecordCommandBuilder(engine.outcome_index)
    arms = select_arms(engine, control, model_names, command_builder)
    population = SearchPopulation.from_arms(arms, where or TaskFilter(), engine.outcome_index)
    is_scored = arms.is_scored & population.is_member
    if not is_scored.any():
        raise InputError(
            "none of the scored tasks is in the population that its outcomes state. Check that "
            "--outcomes was recorded from these logs."
        )
    prompts = take_prompts(workload, np.arange(len(workload.tasks)))
    folds = assign_folds(workload.tasks, prompts, is_scored, seed)
    rows = np.flatnonzero(is_scored)
    diagnostics = arms.diagnostics + _validate_folds(folds, rows)
    if len(rows) > MAX_SEARCH_TASKS:
        draws = draw_uniform(workload.tasks.conversation_key[rows], seed, "table")
        rows = np.sort(rows[np.argsort(draws, kind="stable")[:MAX_SEARCH_TASKS]])

    matrix = _build_outcome_matrix(arms.runs, rows, folds, population, engine, kinds)
    context_windows = [model.context_window or np.inf for model in matrix.models]
    max_request_tokens = engine.outcome_index.max_input_tokens * _TOKEN_COUNT_MARGIN
    control_window = context_windows[matrix.control_index]
    requires_fallback = min(context_windows) < min(max_request_tokens, control_window)
    return SearchDataset(matrix, folds, population, requires_fallback, diagnostics)


def _validate_folds(folds: FoldAssignment, scored_rows: Ints) -> list[Diagnostic]:
    """Return the warnings about `folds`. Raise InputError if `scored_rows` has too few groups."""
    group_count = len(np.unique(folds.group_index[scored_rows]))
    if group_count < MIN_SAMPLE_SIZE:
        raise InputError(
            f"the {format_count(len(scored_rows), 'scored task')} form only "
            f"{format_count(group_count, 'group')}, because tasks with the same `prompt` or "
            f"`conversation` are one group. Cross-validation requires at least {MIN_SAMPLE_SIZE}. "
            "Sample more varied traffic."
        )
    if not folds.splits_repeated_turns:
        return []
    diagnostic = Diagnostic(
        "repeated_prompts_span_folds",
        "Repeated follow-up prompts connect many conversations, so conversations were grouped by "
        f"their first `prompt` only. A follow-up may occur in several of the {FOLD_COUNT} "
        "cross-validation folds.",
        {"folds": FOLD_COUNT},
    )
    return [diagnostic]


def _build_outcome_matrix(
    runs: list[ArmRun],
    rows: Ints,
    folds: FoldAssignment,
    population: SearchPopulation,
    engine: ReplayEngine,
    kinds: Collection[str],
) -> OutcomeMatrix:
    """Stack the outcomes of `runs`, of which the first is the control, on the task `rows`."""
    workload = engine.outcome_index.workload
    control_run = runs[0]
    runs = sorted(runs, key=lambda run: (run.totals.cost_usd.values[rows].mean(), run.model.key))
    sample_weights = [run.sample_weight[rows] for run in runs]
    weight = fill_missing_weights(np.fmax.reduce(sample_weights, initial=0))
    weight = population.poststratify_weights(weight, rows)

    response_inputs = {}
    if "cascade" in kinds:
        for model_index, run in enumerate(runs[:-1]):  # The most expensive is never verified.
            if responses := _collect_responses(run, rows, workload):
                response_inputs[model_index] = build_response_inputs(responses)
    costs_usd = [_calibrate_costs_usd(run, rows, weight, population.is_member) for run in runs]
    confidences = [
        run.model_outcomes.get_measured_values(workload.outcomes.confidence, rows)
        if run.model_outcomes
        else np.full(len(rows), np.nan)
        for run in runs
    ]
    assert engine.baseline_model
    matrix = OutcomeMatrix(
        models=tuple(run.model for run in runs),
        control_index=runs.index(control_run),
        catalog=engine.outcome_index.catalog,
        default_model=engine.baseline_model,
        has_text=bool(np.isnan(workload.tasks.prompt_chars[rows]).mean() < 0.5),
        population_size=int(population.is_member.sum()),
        fixed_cost_usd=_compute_recorded_cost_usd(engine, ~population.is_member),
        task_rows=rows,
        fold_index=folds.fold_index[rows],
        group_index=folds.group_index[rows],
        weight=weight,
        price_time_s=engine.outcome_index.get_price_time_s(rows),
        score=np.column_stack([run.totals.score.values[rows] for run in runs]),
        cost_usd=np.column_stack(costs_usd),
        cache_miss_cost_usd=np.column_stack(
            [_compute_cache_miss_costs_usd(run, rows, engine) for run in runs]
        ),
        latency_ms=np.column_stack([run.totals.latency_ms.values[rows] for run in runs]),
        output_tokens=np.nan_to_num(np.column_stack([run.output_tokens[rows] for run in runs])),
        has_answered=np.column_stack([run.totals.is_completed[rows] for run in runs]),
        confidence=np.column_stack(confidences),
        check_results=CheckResults.from_outcomes(
            [run.model_outcomes for run in runs], workload.outcomes, rows
        ),
        response_inputs=response_inputs,
        **_build_routing_inputs(workload, rows, kinds),
    )

    cache_usage = engine.recorded_cache_usage
    if not cache_usage or not matrix.cache_miss_cost_usd.any():
        return matrix
    previous_turns = cache_usage.previous_turn[rows]
    previous_rows = np.where(previous_turns >= 0, previous_turns, rows)
    previous_turn_matrix = replace(
        matrix, response_inputs={}, **_build_routing_inputs(workload, previous_rows, kinds)
    )
    return replace(matrix, previous_turn_matrix=previous_turn_matrix)


def _build_routing_inputs(workload: Workload, rows: Ints, kinds: Collection[str]) -> _RoutingInputs:
    """Compute the features that `kinds` read, for the task `rows` of `workload`."""
    prompts = take_prompts(workload, rows)
    inputs: PredictorInputs = {}
    if "learned" in kinds:
        inputs = build_prompt_inputs(prompts) | build_task_inputs(workload.tasks, rows)
    return {
        "tasks": replace(workload.tasks, features={}, explicit_id=None).take(rows),
        "inputs": inputs,
        "keyword_index": KeywordIndex.from_prompts(prompts) if "rules" in kinds else None,
    }


def _compute_recorded_cost_usd(engine: ReplayEngine, is_included: Bools) -> float:
    """Return the known cost of leaving the tasks in `is_included` on their recorded models."""
    if not is_included.any():
        return 0.0
    totals = compute_task_totals(engine.run_policy(Policy.from_model(RECORDED_ARM.name)))
    return float(np.nansum(totals.cost_usd.values[is_included]))


def _calibrate_costs_usd(run: ArmRun, rows: Ints, weight: Floats, is_member: Bools) -> Floats:
    """Scale the costs of `run` at `rows` so that their sum under `weight` is the replay's total.

    That total, over the tasks in `is_member`, is more accurate: it uses the size of every task.
    """
    cost_usd = run.totals.cost_usd.values[rows]
    member_costs_usd = run.totals.cost_usd.values[is_member]
    sample_total_usd = weight @ cost_usd
    if not sample_total_usd or np.isnan(member_costs_usd).mean() > MAX_UNKNOWN_SHARE:
        return cost_usd
    replay_total_usd = np.nanmean(member_costs_usd) * len(member_costs_usd)
    return np.asarray(cost_usd * (replay_total_usd / sample_total_usd))


def _compute_cache_miss_costs_usd(run: ArmRun, rows: Ints, engine: ReplayEngine) -> Floats:
    """Return the extra cost at `rows` if `run` had to write its conversation's prefix again."""
    cache_usage = engine.recorded_cache_usage
    if not cache_usage:
        return np.zeros(len(rows))
    read_tokens = np.nan_to_num(run.cache_read_tokens[rows])
    unshared_tokens = np.maximum(read_tokens - cache_usage.shared_prefix_tokens[rows], 0)
    if run.model is not RECORDED_ARM:
        return unshared_tokens * _compute_cache_miss_rate_usd(run.model)
    outcome_index = engine.outcome_index
    rates_usd = np.array(list(map(_compute_cache_miss_rate_usd, outcome_index.logged_models)))
    model_codes = outcome_index.workload.tasks.get_label_column("model").codes[rows]
    return np.asarray(unshared_tokens * rates_usd[model_codes])


def _compute_cache_miss_rate_usd(model: ModelInfo) -> float:
    """Return how much more `model` charges to write a token to its cache than to read it."""
    rate_card = model.get_rate_card()
    if not rate_card:
        return 0.0
    return (rate_card.get_base_rate("cache_write") - rate_card.get_base_rate("cache_read")) / 1e6


def _collect_responses(run: ArmRun, rows: Ints, workload: Workload) -> ResponseBatch | None:
    """Return the responses of `run` at `rows`, or None unless nearly all of them are stored."""
    responses = workload.outcomes.features[ResponseText("response")]
    if not run.model_outcomes or isinstance(responses, np.ndarray):  # The log has no responses.
        return None
    row_if_present = np.where(is_present(responses), np.arange(len(responses)), np.nan)
    row_by_task = run.model_outcomes.get_measured_values(row_if_present, rows)
    outcome_rows = np.nan_to_num(row_by_task, nan=-1).astype(np.int64)
    has_answered = run.totals.is_completed[rows]
    if not has_answered.any() or (outcome_rows[has_answered] >= 0).mean() < MIN_COVERAGE:
        return None
    return take_responses(workload, outcome_rows, rows)
