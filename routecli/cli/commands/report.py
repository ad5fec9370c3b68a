"""The `routecli report` command."""

from typing import Annotated

import typer

from routecli.cli.option_groups import (
    OUTPUT_PANEL,
    BreakdownOptions,
    GateOptions,
    InputOptions,
    PricingOptions,
    ReplayOptions,
    WorkloadsArgument,
    build_option,
    build_run_options,
    resolve_policies,
    resolve_workloads,
)
from routecli.cli.output import ReportOutputOptions, show_scan_progress
lazy from routecli.api.report import report


def run_command(
    workloads: WorkloadsArgument = None,
    month: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM|last", help="The month to report. Default: all months."),
    ] = None,
    policies: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            metavar="POLICY",
            help="Estimate the saving of this policy. Default: from routecli.yaml.",
        ),
    ] = None,
    show_prompts: Annotated[
        bool,
        build_option(
            OUTPUT_PANEL,
            "--show-prompts",
            help="Quote the first prompt of the most expensive conversations.",
        ),
    ] = False,
    *,
    replay_options: ReplayOptions,
    pricing_options: PricingOptions,
    input_options: InputOptions,
    gate_options: GateOptions,
    breakdown_options: BreakdownOptions,
    output_options: ReportOutputOptions,
) -> None:
    """Report monthly spend, the causes of its change, and potential savings.

    Example: routecli report logs/ --month last --policy policy.yaml -o reports/
    """
    output_options.validate_ledger_path(breakdown_options.ledger)
    options = build_run_options(replay_options, pricing_options, input_options, breakdown_options)
    options |= gate_options.to_run_options()
    workloads = resolve_workloads(workloads)
    policies = resolve_policies(policies)
    with show_scan_progress(options) as options:
        result = report(workloads, month, policies, show_prompts=show_prompts, **options)
    output_options.write_result(result)
