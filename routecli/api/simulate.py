"""The `simulate` and `compare` commands: replay of a workload through policies."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from routecli.analysis.gate_thresholds import parse_gate_thresholds
from routecli.api.options import (
    RUN_OPTION_NAMES,
    PolicyLike,
    RunOptions,
    WorkloadLike,
    to_policy_list,
    to_string_list,
    validate_options,
)
from routecli.api.run_context import RunContext, load_run_context, load_single_policy
from routecli.base.errors import InputError
from routecli.base.preloading import schedule_imports
from routecli.workload.features import ScanRequirements
lazy from routecli.analysis.control import choose_control
lazy from routecli.analysis.evaluation import PolicyEvaluator
lazy from routecli.analysis.record_command import RecordCommandBuilder
lazy from routecli.analysis.result_diff import PreviousResult
lazy from routecli.analysis.task_totals import TaskTotals
lazy from routecli.api.ledger_file import open_ledger_writer
lazy from routecli.api.record import run_live_calls
lazy from routecli.api.result import Result
lazy from routecli.live.options import DEFAULT_OUTCOMES_FILE, Live
lazy from routecli.render.views.verdict import build_verdict
lazy from routecli.replay.ledger import Ledger
lazy from routecli.results.report import Report

type RecordedLedgerCallback = Callable[[Ledger, TaskTotals], None]


def simulate(
    policy: PolicyLike,
    workload: WorkloadLike,
    live: Live | None = None,
    **options: Unpack[RunOptions],
) -> Result:
    """Replay `workload` through `policy`, and compare it with the baseline and recorded calls.

    With `live`, the missing outcomes are first obtained from the providers' APIs.
    """
    validate_options("simulate", options, RUN_OPTION_NAMES)
    load_context = partial(load_simulation_context, policy, workload)
    return _load_and_evaluate(load_context, options, live, include_references=False)


def compare(
    policies: PolicyLike | Sequence[PolicyLike],
    workload: WorkloadLike,
    live: Live | None = None,
    **options: Unpack[RunOptions],
) -> Result:
    """Replay `workload` through `policies`, or directories of them, against one baseline.

    With `live`, the missing outcomes are first obtained from the providers' APIs.
    """
    validate_options("compare", options, RUN_OPTION_NAMES)
    load_context = partial(load_comparison_context, policies, workload)
    return _load_and_evaluate(load_context, options, live, include_references=True)


def load_simulation_context(
    policy: PolicyLike,
    workload: WorkloadLike,
    options: RunOptions,
    requirements: ScanRequirements | None = None,
) -> RunContext:
    """Load the inputs of `simulate`, scanning for `requirements` as well."""
    schedule_evaluation_imports()
    return load_run_context([load_single_policy(policy)], workload, options, requirements)


def load_comparison_context(
    policies: PolicyLike | Sequence[PolicyLike],
    workload: WorkloadLike,
    options: RunOptions,
    requirements: ScanRequirements | None = None,
) -> RunContext:
    """Load the inputs of `compare`, scanning for `requirements` as well."""
    policy_sources = to_policy_list(policies)
    if not policy_sources:
        raise InputError(
            "no policies to compare. Pass at least one, set `policies` in routecli.yaml, or run "
            "`routecli init` to create an example project."
        )
    schedule_evaluation_imports()
    return load_run_context(policy_sources, workload, options, requirements)


def schedule_evaluation_imports() -> None:
    """Import the modules of `evaluate_policies` during the next scan."""
    schedule_imports("routecli.analysis.evaluation", "routecli.render.views.verdict")


def evaluate_policies(
    context: RunContext,
    include_references: bool = False,
    on_recorded: RecordedLedgerCallback | None = None,
    skip_invalid_policies: bool = False,
) -> Result:
    """Replay the policies of `context`, and apply its `ledger`, `gates` and `against` options.

    Args:
        context: The loaded inputs.
        include_references: Whether to add the reference policies, such as the oracle.
        on_recorded: Called with the ledger and the task totals of the recorded calls.
        skip_invalid_policies: Whether a policy that cannot be replayed is only a warning.
    """
    # These are parsed first, so that an invalid option is reported before the replay.
    previous_path = context.options.get("against")
    previous_result = PreviousResult.from_file(Path(previous_path)) if previous_path else None
    thresholds = parse_gate_thresholds(context.options.get("gates", {}))

    evaluator = PolicyEvaluator(
        engine=context.engine,
        input_names=context.input_names,
        timezone=context.timezone,
        breakdown_fields=context.group_by_fields,
        control=choose_control(context.options.get("baseline"), context.workload.tasks),
        thresholds=thresholds,
        command_builder=create_command_builder(context),
        skip_invalid_policies=skip_invalid_policies,
        on_recorded=on_recorded,
    )
    report = _build_report(evaluator, context, include_references)
    report.baseline_chosen_by = context.baseline.chosen_by if context.baseline else None
    if previous_result:
        report.against = previous_result.compute_diff(report)
        report.add_warnings(previous_result.iter_warnings(report))
    report.verdict = build_verdict(report)
    return Result(report, context)


def _build_report(
    evaluator: PolicyEvaluator, context: RunContext, include_references: bool
) -> Report:
    """Replay the policies of `context`, and write the ledger file if one was requested."""
    with ExitStack() as exit_stack:
        if ledger_option := context.options.get("ledger"):
            ledger_path = Path(ledger_option)
            context.validate_output_path(ledger_path)
            evaluator.on_ledger = exit_stack.enter_context(open_ledger_writer(ledger_path))
        return evaluator.build_report(context.policies, include_references)


def create_command_builder(context: RunContext) -> RecordCommandBuilder:
    """Create the builder of `record` commands that read the workload as `context` did."""
    flags = context.input_flags
    for option in ("since", "until", "timezone", "seed"):
        if value := context.options.get(option):
            flags += [f"--{option}", str(value)]
    # Appending to the existing sample avoids paying for its calls again.
    outcome_names = to_string_list(context.options.get("outcomes", ()))
    appendable_names = [
        name for name in outcome_names if name.endswith(".jsonl") and Path(name).is_file()
    ]
    return RecordCommandBuilder(
        context.outcome_index,
        input_names=[] if context.input_names == ["DataFrame"] else context.input_names,
        input_flags=flags,
        output_name=appendable_names[-1] if appendable_names else DEFAULT_OUTCOMES_FILE,
        default_judge=context.engine.baseline_model,
    )


def _load_and_evaluate(
    load_context: Callable[..., RunContext],
    options: RunOptions,
    live: Live | None,
    include_references: bool,
) -> Result:
    """Load the context, make the API calls if `live` is set, and evaluate the policies."""
    if not live:
        return evaluate_policies(load_context(options), include_references)
    context, live_result = run_live_calls(load_context, options, live)
    return replace(evaluate_policies(context, include_references), receipt=live_result)
