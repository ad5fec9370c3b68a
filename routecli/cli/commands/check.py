"""The `routecli check` command."""

from typing import Annotated

import typer

from routecli.cli.exit_codes import EXIT_FAILED
from routecli.cli.option_groups import (
    InputOptions,
    ModelFileOptions,
    OutcomeOptions,
    WorkloadsArgument,
    build_run_options,
    resolve_workloads,
)
from routecli.cli.output import BasicOutputOptions, print_warnings, show_scan_progress
lazy from routecli.api.check import check
lazy from routecli.render.views.check import build_check_blocks


def run_command(
    policy: Annotated[
        str, typer.Argument(metavar="POLICY", help="A YAML or JSON file, or a directory of them.")
    ],
    workloads: WorkloadsArgument = None,
    *,
    input_options: InputOptions,
    model_options: ModelFileOptions,
    outcome_options: OutcomeOptions,
    output_options: BasicOutputOptions,
) -> None:
    """Check a policy for errors and risks. Exits with code 1 on an error.

    Example: routecli check policy.yaml logs/
    """
    options = build_run_options(input_options, model_options, outcome_options)
    with show_scan_progress(options) as options:
        result = check(policy, resolve_workloads(workloads) or None, **options)
    output_options.write_result(result, build_check_blocks(result))
    print_warnings(result.warnings)
    if result.count_findings("error"):
        raise typer.Exit(EXIT_FAILED)
