"""The `routecli simulate` command."""

from functools import partial

from routecli.cli.live_options import LiveReplayOptions
from routecli.cli.option_groups import (
    BreakdownOptions,
    GateOptions,
    InputOptions,
    PolicyArgument,
    PricingOptions,
    ReplayOptions,
    WorkloadsArgument,
    build_run_options,
    resolve_workloads,
)
from routecli.cli.output import ReportOutputOptions, show_scan_progress
lazy from routecli.api.simulate import evaluate_policies, load_simulation_context


def run_command(
    policy: PolicyArgument,
    workloads: WorkloadsArgument = None,
    *,
    replay_options: ReplayOptions,
    pricing_options: PricingOptions,
    input_options: InputOptions,
    gate_options: GateOptions,
    breakdown_options: BreakdownOptions,
    live_options: LiveReplayOptions,
    output_options: ReportOutputOptions,
) -> None:
    """Forecast the cost, quality and latency of one policy.

    Example: routecli simulate policy.yaml logs/ --by category
    """
    output_options.validate_ledger_path(breakdown_options.ledger)
    options = build_run_options(replay_options, pricing_options, input_options, breakdown_options)
    options |= gate_options.to_run_options()
    load_context = partial(load_simulation_context, policy, resolve_workloads(workloads))
    with show_scan_progress(options) as options:
        context = live_options.prepare_run_context(load_context, options)
    output_options.write_result(evaluate_policies(context))
