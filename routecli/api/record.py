"""`record`, and the API calls of `simulate` and `compare` in live mode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Unpack

from routecli.analysis.control import choose_control
from routecli.analysis.sequential_samples import estimate_models
from routecli.api.model_catalog import load_catalog
from routecli.api.options import (
    RUN_OPTION_NAMES,
    PathName,
    RunOptions,
    WorkloadLike,
    to_string_list,
    validate_options,
)
from routecli.api.output_paths import find_input_containing
from routecli.api.run_context import RunContext, get_input_names, read_workload
from routecli.base.errors import InputError
from routecli.base.formatting import format_list
from routecli.catalog.call_options import split_effort_suffix
from routecli.catalog.catalog import ModelCatalog
from routecli.forecast.stopping_rules import CheckpointEstimate
from routecli.ingest.assemble.outcomes_join import join_outcomes
from routecli.ingest.executors import LocalExecutor
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.ingest.sources import SourceFile, find_sources
from routecli.live.options import DEFAULT_OUTCOMES_FILE, Live
from routecli.live.outcomes_file import OUTCOMES_FILE_SUFFIXES, OutcomesFile, lock_outcomes_file
from routecli.live.progress import LiveProgressListener
from routecli.live.session import LiveSession
from routecli.policy.offered_options import get_variant_key
from routecli.policy.option_validation import resolve_qualified_model
from routecli.replay.engine import ReplayEngine
from routecli.results.live import LiveRunResult
from routecli.results.report import ControlName
from routecli.workload.features import ScanRequirements

# An outcome stores its task's labels in `task_features`.
_SCAN_REQUIREMENTS = ScanRequirements(include_all_metadata=True)


class StoppedEarlyError(Exception):
    """A live replay has no report because calls are missing. The completed calls are stored.

    Attributes:
        receipt: The result of the live run.
    """

    def __init__(self, receipt: LiveRunResult) -> None:
        reasons = list(receipt.missing) or [receipt.stopped or "this was a dry run"]
        super().__init__(f"API calls were not completed: {format_list(reasons, 3)}.")
        self.receipt = receipt


def record(
    model: str | Sequence[str],
    workload: WorkloadLike,
    live: Live,
    output: PathName = DEFAULT_OUTCOMES_FILE,
    listener: LiveProgressListener | None = None,
    **options: Unpack[RunOptions],
) -> LiveRunResult:
    """Send a sample of `workload` to each `model`, and append the outcomes to `output`.

    Args:
        model: The name of a model, or several names. `NAME:effort=low` sets a reasoning effort.
        workload: The logs that contain the tasks.
        live: The budget, the sample size, any stopping rule and the other options of the calls.
        output: The JSON Lines outcomes file. Calls that it already contains are not sent.
        listener: Callbacks for progress and for confirming the cost estimate.
        **options: The options for reading and pricing the workload. `baseline` is the control
            of `live.max_quality_drop`, which by default is the recorded answers.
    """
    validate_options(
        "record",
        options,
        RUN_OPTION_NAMES - {"task_by"} | {"model", "workload", "live", "output", "listener"},
    )
    models = to_string_list(model)
    if not models:
        raise InputError("--model is required. Name at least one model to record.")
    if Path(output).suffix.lower() not in OUTCOMES_FILE_SUFFIXES:
        raise InputError(f"-o {output}: outcomes are appended as JSON Lines. Use a .jsonl file.")
    catalog = load_catalog(options)
    baseline = options.get("baseline") if live.quality_margin is not None else None
    # The workload's own models require no price.
    _validate_prices(catalog, models, live, baseline)
    options = options | RunOptions(outcomes=())
    loaded_workload = read_workload(workload, catalog, _SCAN_REQUIREMENTS, options)
    context = RunContext([], catalog, loaded_workload, get_input_names(workload), options)
    control = _choose_quality_control(context, models, live)

    def estimate_from_file(
        outcomes_file: SourceFile, model_names: Sequence[str]
    ) -> list[CheckpointEstimate]:
        plan = ExtractionPlan.from_requirements(ScanRequirements())
        joined_workload = join_outcomes(context.workload, [outcomes_file], plan)
        joined_context = replace(context, workload=joined_workload, has_baseline=bool(baseline))
        return estimate_models(joined_context.engine, model_names, control)

    with _open_session(context, Path(output), live, listener) as session:
        if live.has_stopping_rule:
            return session.record_until_decided(models, baseline, estimate_from_file)
        return session.record_models(models)


def run_live_calls(
    load_context: Callable[..., RunContext],
    options: RunOptions,
    live: Live,
    listener: LiveProgressListener | None = None,
) -> tuple[RunContext, LiveRunResult]:
    """Load a context with `load_context(options, requirements)`, and send its missing calls.

    Returns:
        The context, including the new outcomes, and the result of the live run.

    Raises:
        StoppedEarlyError: If a required call was not completed, or `live` is a dry run.
    """
    if live.has_stopping_rule:
        raise InputError(
            "the `max_quality_drop` and `precision` of Live apply only to record(). Record the "
            "models first, then replay with `outcomes`."
        )
    if faults := options.get("faults"):
        raise InputError(
            f"--faults {faults} cannot be combined with --live. Run --live without --faults, "
            "then replay its outcomes with --outcomes and --faults."
        )
    outcome_names = to_string_list(options.get("outcomes", ()))
    output_path = Path(next(filter(_is_appendable, reversed(outcome_names)), DEFAULT_OUTCOMES_FILE))
    other_names = [name for name in outcome_names if Path(name).resolve() != output_path.resolve()]
    context = load_context(options | RunOptions(outcomes=other_names), _SCAN_REQUIREMENTS)
    _validate_prices(context.catalog, [], live)
    requirements = reduce(or_, (policy.get_scan_requirements() for policy in context.policies))
    extraction_plan = ExtractionPlan.from_requirements(requirements)

    def build_engine(outcomes_file: SourceFile) -> ReplayEngine:
        workload = join_outcomes(context.workload, [outcomes_file], extraction_plan)
        return replace(context, workload=workload).engine

    with _open_session(context, output_path, live, listener) as session:
        result, engine = session.record_policy_outcomes(build_engine)
    if live.dry_run or not result.is_complete:
        raise StoppedEarlyError(result)
    options = options | RunOptions(outcomes=[*other_names, output_path])
    return replace(context, workload=engine.outcome_index.workload, options=options), result


def _choose_quality_control(
    context: RunContext, models: Sequence[str], live: Live
) -> ControlName | None:
    """Return the run that `models` are compared with, or None if `live` has no quality margin."""
    if live.quality_margin is None:
        return None
    baseline_option = context.options.get("baseline")
    if choose_control(baseline_option, context.workload.tasks) == "recorded":
        return "recorded"
    if not baseline_option or not context.baseline:
        raise InputError(
            "--max-quality-drop requires a control, but no task names its recorded `model`. Add "
            "--baseline MODEL, which is then recorded too."
        )
    model_keys = {
        get_variant_key(resolve_qualified_model(name, context.catalog)) for name in models
    }
    if model_keys == {context.baseline.model.key}:
        raise InputError(
            f"--model and --baseline are both {baseline_option}. Name another --model to compare."
        )
    return "baseline"


@contextmanager
def _open_session(
    context: RunContext, output_path: Path, live: Live, listener: LiveProgressListener | None
) -> Iterator[LiveSession]:
    """Open a session on `output_path`, which is locked unless `live` is a dry run."""
    output_path = output_path.expanduser()
    _validate_outcomes_path(context, output_path)
    other_outcome_files = find_sources(to_string_list(context.options.get("outcomes", ())))
    with nullcontext() if live.dry_run else lock_outcomes_file(output_path):
        yield LiveSession(
            outcome_index=context.outcome_index,
            other_outcome_files=other_outcome_files,
            policies=context.policies,
            outcomes_file=OutcomesFile(output_path, context.catalog),
            options=live,
            listener=listener or LiveProgressListener(),
            population=context.population,
            executor=LocalExecutor(context.options.get("workers")),
        )


def _validate_outcomes_path(context: RunContext, path: Path) -> None:
    """Reject a `path` that is an input, or that an input directory or glob would match."""
    context.validate_output_path(path)
    if input_name := find_input_containing(path, context.input_names):
        raise InputError(
            f"{path} would be read as part of the workload {input_name} on the next run. Store "
            "the outcomes in another directory."
        )


def _is_appendable(name: str) -> bool:
    """Return whether `name` is a local JSON Lines file, and neither a URL nor a glob."""
    is_json_lines = Path(name).suffix.lower() in OUTCOMES_FILE_SUFFIXES
    return is_json_lines and "://" not in name and "*" not in name


def _validate_prices(
    catalog: ModelCatalog, models: Sequence[str], live: Live, baseline: str | None = None
) -> None:
    """Raise InputError if `catalog` has no price for one of `models`, the judge or `baseline`."""
    flags_by_model = {live.judge: "--judge"} if live.judge else {}
    flags_by_model |= {baseline: "--baseline"} if baseline else {}
    flags_by_model |= dict.fromkeys(models, "--model")
    unpriced_models = {
        split_effort_suffix(name)[0]: flag
        for name, flag in flags_by_model.items()
        if not resolve_qualified_model(name, catalog).prices
    }
    if unpriced_models:
        raise catalog.build_unknown_models_error(unpriced_models)
