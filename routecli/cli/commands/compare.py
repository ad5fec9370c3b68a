"""The `routecli compare` command."""

from functools import partial
from typing import Annotated

import typer

from routecli.cli.live_options import LiveReplayOptions
from routecli.cli.option_groups import (
    BreakdownOptions,
    GateOptions,
    InputOptions,
    PricingOptions,
    ReplayOptions,
    build_run_options,
    resolve_policies,
    resolve_workloads,
)
from routecli.cli.output import ReportOutputOptions, show_scan_progress
lazy from routecli.api.simulate import evaluate_policies, load_comparison_context


def run_command(
    policies: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="POLICY",
            help="Policy files, directories or model names. Default: from routecli.yaml.",
            show_default=False,
        ),
    ] = None,
    workloads: Annotated[
        list[str] | None,
        typer.Option("-w", "--workload", metavar="WORKLOAD", help="A log. Can be repeated."),
    ] = None,
    *,
    replay_options: ReplayOptions,
    pricing_options: PricingOptions,
    input_options: InputOptions,
    gate_options: GateOptions,
    breakdown_options: BreakdownOptions,
    live_options: LiveReplayOptions,
    output_options: ReportOutputOptions,
) -> None:
    """Compare the cost, quality and latency of several policies.

    Example: routecli compare policies/ claude-haiku-5-5 -w logs/
    """
    output_options.validate_ledger_path(breakdown_options.ledger)
    options = build_run_options(replay_options, pricing_options, input_options, breakdown_options)
    options |= gate_options.to_run_options()
    load_context = partial(
        load_comparison_context, resolve_policies(policies), resolve_workloads(workloads)
    )
    with show_scan_progress(options) as options:
        context = live_options.prepare_run_context(load_context, options)
    output_options.write_result(evaluate_policies(context, include_references=True))
