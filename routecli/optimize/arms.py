"""Select the arms of a search: the control, and the models that are scored on the same tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from routecli.analysis.record_command import RecordCommandBuilder
from routecli.analysis.task_totals import compute_task_totals, sum_per_task
from routecli.base.arrays import Bools
from routecli.base.call_type import CallType
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.evidence import EvidenceLevel
from routecli.base.formatting import format_list
from routecli.base.hashing import draw_uniform
from routecli.catalog.model import ModelInfo
from routecli.forecast.estimators import MIN_SAMPLE_SIZE
from routecli.forecast.outcome_index import UNNAMED_MODEL, OutcomeIndex
from routecli.optimize.effort_arms import list_arm_models
from routecli.optimize.outcome_matrix import MIN_COVERAGE, RECORDED_ARM
from routecli.policy.offered_options import get_variant_key
from routecli.policy.spec import Policy
from routecli.replay.engine import ReplayEngine
from routecli.results.report import ControlName


class ArmRun:
    """The replay of every task on one model, or on `recorded`. Each array has one entry per task.

    Attributes:
        model_outcomes: The model's stored outcomes, or None for `recorded`.
        is_logged: Whether `recorded` sends the task to the model.
        is_measured: Whether it is a chat task with a known cost, and a measured score or failure.
        sample_weight: The sampling weight: 0 if unspecified, and NaN if not randomly sampled.
        is_sampled: Whether the task is both measured and randomly sampled.
    """

    def __init__(self, model: ModelInfo, engine: ReplayEngine) -> None:
        outcome_index = engine.outcome_index
        workload = outcome_index.workload
        outcomes = workload.outcomes
        task_count = len(workload.tasks)
        ledger = engine.without_rate_limits.run_policy(Policy.from_model(model.name))
        calls = ledger.calls
        self.model = model
        self.totals = compute_task_totals(ledger)
        self.output_tokens = sum_per_task(calls, calls.output_tokens, task_count)
        self.cache_read_tokens = sum_per_task(calls, calls.cache_read_tokens, task_count)

        if model is RECORDED_ARM:
            self.model_outcomes = None
            self.is_logged = np.ones(task_count, bool)
            source_models = _list_recorded_models(engine)
        else:
            self.model_outcomes = outcome_index.get_call_context(model).model_outcomes
            self.is_logged = _find_logged_tasks(model, engine)
            if model.options.reasoning_effort:
                self.is_logged = np.zeros(task_count, bool)
            source_models = [model]

        is_scored, has_outcome = np.zeros((2, task_count), bool)
        self.sample_weight = np.full(task_count, np.nan)
        outcome_weight = np.where(outcomes.is_selected, np.nan, np.nan_to_num(outcomes.weight))
        for source_model in source_models:
            rows = np.arange(task_count)
            if model is RECORDED_ARM:
                rows = rows[_find_logged_tasks(source_model, engine)]
            stored = outcome_index.get_call_context(source_model).model_outcomes
            is_scored[rows] = ~np.isnan(stored.get_measured_values(outcomes.score, rows))
            has_outcome[rows] = stored.get_outcome_rows(rows) >= 0
            self.sample_weight[rows] = stored.get_measured_values(outcome_weight, rows)

        # A failure counts as a score of 0, provided that the model has any scores.
        is_scored_failure = has_outcome & ~self.totals.is_completed & is_scored.any()
        has_cost = self.totals.cost_usd.evidence != EvidenceLevel.UNKNOWN
        self.is_measured = (is_scored | is_scored_failure) & has_cost & workload.tasks.is_chat
        self.is_sampled = self.is_measured & ~np.isnan(self.sample_weight)


@dataclass(frozen=True)
class ArmSelection:
    """The arms to compare, the tasks that are scored on all of them, and any warnings."""

    runs: list[ArmRun]  # The control is first.
    is_scored: Bools
    diagnostics: list[Diagnostic]


def select_arms(
    engine: ReplayEngine,
    control: ControlName,
    model_names: Sequence[str],
    command_builder: RecordCommandBuilder,
) -> ArmSelection:
    """Select, greedily, the models that are scored on enough of the same tasks as `control`.

    Args:
        engine: The engine, with the baseline model set.
        control: The run that the models are compared with.
        model_names: The required models. If empty, every model with enough scores is selected.
        command_builder: Builds the commands that messages suggest.

    Raises:
        InputError: No model, or not each of `model_names`, has enough scores.
    """
    outcome_index = engine.outcome_index
    answer_counts = {
        name: count
        for name, count in outcome_index.workload.outcomes.count_answers_by_model().items()
        if outcome_index.catalog.resolve_model(name).call_type == CallType.CHAT
    }
    control_model = _find_control_model(engine, control)
    runs = _run_priced_models(engine, control_model, model_names or sorted(answer_counts))
    if not runs:
        raise _build_too_few_scores_error({}, answer_counts, command_builder)
    usable_masks = _find_usable_tasks(runs, outcome_index)
    control_run, *other_runs = runs
    if control_model is RECORDED_ARM and not model_names:
        # A model with no outcomes beyond the tasks that it served is only a part of `recorded`.
        other_runs = [run for run in other_runs if (usable_masks[run] & ~run.is_logged).any()]

    included_runs = [control_run]
    excluded_names = []
    is_scored = usable_masks[control_run]
    overlap_counts = {run: (usable_masks[run] & is_scored).sum() for run in other_runs}
    for run in sorted(other_runs, key=lambda run: -overlap_counts[run]):
        is_shared = is_scored & usable_masks[run]
        min_task_count: float = MIN_SAMPLE_SIZE
        if not model_names and len(included_runs) > 1:
            # An optional model with few outcomes must not shrink the dataset for the others.
            min_task_count = max(MIN_SAMPLE_SIZE, is_scored.sum() / 2)
        if is_shared.sum() >= min_task_count:
            included_runs.append(run)
            is_scored = is_shared
        else:
            excluded_names.append(run.model.name)

    if len(included_runs) < 2 or (model_names and excluded_names):
        score_counts = {
            run.model.name: int(usable_masks[run].sum()) for run in (control_run, *other_runs)
        }
        raise _build_too_few_scores_error(score_counts, answer_counts, command_builder)
    if not excluded_names:
        return ArmSelection(included_runs, is_scored, [])
    included_names = [run.model.name for run in included_runs]
    command = command_builder.build_first_command(excluded_names)
    remedy = f"record more outcomes: `{command.text}`" if command else "add more outcomes"
    diagnostic = Diagnostic(
        "models_excluded_from_search",
        f"Excluded {format_list(excluded_names)} from the search: too few scored tasks in common "
        f"with {format_list(included_names)}. Select the models with --model, or {remedy}.",
        {"excluded": excluded_names, "included": included_names},
    )
    return ArmSelection(included_runs, is_scored, [diagnostic])


def _find_control_model(engine: ReplayEngine, control: ControlName) -> ModelInfo | None:
    """Return the arm that stands for `control`.

    If one model answered every chat task, it replaces `recorded`, so that a gateway can run the
    written policy.
    """
    if control == "baseline":
        return engine.baseline_model
    is_chat = engine.outcome_index.workload.tasks.is_chat
    for model in _list_recorded_models(engine):
        if model.prices and _find_logged_tasks(model, engine)[is_chat].all():
            return model
    return RECORDED_ARM


def _resolve_recorded_models(engine: ReplayEngine) -> list[ModelInfo]:
    """Return the model for each code of the tasks' `model`, with the baseline for code -1."""
    return [*engine.outcome_index.logged_models[:-1], engine.baseline_model or UNNAMED_MODEL]


def _list_recorded_models(engine: ReplayEngine) -> list[ModelInfo]:
    """Return the distinct models to which `recorded` sends a task of the workload of `engine`."""
    models = _resolve_recorded_models(engine)
    codes = np.unique(engine.outcome_index.workload.tasks.get_label_column("model").codes)
    return list({models[code].key: models[code] for code in codes.tolist()}.values())


def _find_logged_tasks(model: ModelInfo, engine: ReplayEngine) -> Bools:
    """Return a mask of the tasks that `recorded` sends to `model` in the workload of `engine`."""
    labels = engine.outcome_index.workload.tasks.get_label_column("model")
    matches = [recorded.key == model.key for recorded in _resolve_recorded_models(engine)]
    return labels.map_values(matches[:-1], matches[-1])


def _run_priced_models(
    engine: ReplayEngine, control_model: ModelInfo | None, model_names: Sequence[str]
) -> list[ArmRun]:
    """Replay `control_model`, and then each distinct priced model of `model_names`."""
    models_by_key = {control_model.key: control_model} if control_model else {}
    for model in list_arm_models(model_names, engine.outcome_index):
        if model.prices:
            models_by_key.setdefault(get_variant_key(model), model)
    return [ArmRun(model, engine) for model in models_by_key.values()]


def _find_usable_tasks(runs: list[ArmRun], outcome_index: OutcomeIndex) -> dict[ArmRun, Bools]:
    """Return, for each of `runs`, the tasks whose outcomes are free of selection bias.

    A router selected the log's own calls. All are usable if the model's outcomes cover nearly
    every sampled task. Otherwise they are subsampled to the model's coverage of the other tasks.
    """
    is_in_sample = np.any([run.is_sampled for run in runs], axis=0)
    conversation_keys = outcome_index.workload.tasks.conversation_key
    draws = draw_uniform(conversation_keys, outcome_index.seed, "logged")
    usable_masks = {}
    for run in runs:
        is_covered = run.is_measured & is_in_sample
        is_unlogged = is_in_sample & ~run.is_logged
        unlogged_coverage = is_covered[is_unlogged].mean() if is_unlogged.any() else 1
        if is_covered.sum() >= MIN_COVERAGE * is_in_sample.sum():
            usable_masks[run] = is_covered
        else:
            usable_masks[run] = run.is_sampled & (~run.is_logged | (draws < unlogged_coverage))
    return usable_masks


def _build_too_few_scores_error(
    score_counts: dict[str, int],
    answer_counts: Mapping[str, int],
    command_builder: RecordCommandBuilder,
) -> InputError:
    """State `score_counts`, which lists the control first, and the command that records more."""
    counts_text = format_list(f"{name} on {count:,}" for name, count in score_counts.items())
    models_to_record = list(score_counts)
    if len(models_to_record) < 2:
        models_to_record.append("CANDIDATE")
    # `record` also scores the logged answers, so the logged model need not be called again.
    is_logged_model = answer_counts.get(models_to_record[0], 0) >= MIN_SAMPLE_SIZE
    is_unscored_log = is_logged_model and not any(score_counts.values())
    if is_unscored_log or models_to_record[0] == RECORDED_ARM.name:
        del models_to_record[0]
    if command := command_builder.build_first_command(models_to_record):
        remedy = (
            f"Run `{command.text}`. Then add `--outcomes {command_builder.output_name}` to this "
            "command."
        )
    else:
        remedy = "This log has no request to resend, so pass your own results to --outcomes."
    return InputError(
        "`optimize` requires the control and each other model to be scored on the same "
        f"{MIN_SAMPLE_SIZE} or more randomly sampled tasks, with token counts or costs. Scored: "
        f"{counts_text or 'none'}. {remedy}"
    )
