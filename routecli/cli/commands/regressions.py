"""The `routecli regressions` command."""

from typing import Annotated

from routecli.cli.option_groups import (
    OUTPUT_PANEL,
    InputOptions,
    PolicyArgument,
    PricingOptions,
    ReplayOptions,
    WorkloadsArgument,
    build_option,
    build_run_options,
    resolve_workloads,
)
from routecli.cli.output import BasicFormat, BasicOutputOptions, print_warnings, show_scan_progress
lazy from routecli.api.regressions import DEFAULT_LIMIT, regressions
lazy from routecli.render.views.regressions import build_regression_blocks, describe_regressions

_TERMINAL_LIMIT = 20


def run_command(
    policy: PolicyArgument,
    workloads: WorkloadsArgument = None,
    *,
    output: Annotated[
        str | None,
        build_option(
            OUTPUT_PANEL, "-o", "--output", help="An .html or .json file.", metavar="FILE"
        ),
    ] = None,
    limit: Annotated[
        int | None,
        build_option(
            OUTPUT_PANEL,
            help="The maximum number of tasks to list. Default: 20 in a table, otherwise 1000.",
            metavar="N",
        ),
    ] = None,
    replay_options: ReplayOptions,
    pricing_options: PricingOptions,
    input_options: InputOptions,
    output_options: BasicOutputOptions,
) -> None:
    """List the tasks whose answers get worse under a policy, with both answers.

    Example: routecli regressions policy.yaml logs/ --outcomes outcomes.jsonl -o regressions.html
    """
    if limit is None:
        prints_table = not output and output_options.format == BasicFormat.TABLE
        limit = _TERMINAL_LIMIT if prints_table else DEFAULT_LIMIT
    options = build_run_options(replay_options, pricing_options, input_options)
    with show_scan_progress(options) as options:
        report = regressions(policy, resolve_workloads(workloads), output, limit=limit, **options)
    if output:
        output_options.write_result(report, [*describe_regressions(report), f"Wrote {output}."])
    else:
        output_options.write_result(report, build_regression_blocks(report))
    print_warnings(report.warnings)
