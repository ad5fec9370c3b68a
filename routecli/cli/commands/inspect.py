"""The `routecli inspect` command."""

from routecli.cli.option_groups import (
    InputOptions,
    ModelFileOptions,
    OutcomeOptions,
    WorkloadsArgument,
    build_run_options,
    resolve_workloads,
)
from routecli.cli.output import BasicOutputOptions, print_warnings, show_scan_progress
lazy from routecli.api.inspect import inspect_workload
lazy from routecli.render.views.inspect import build_inspect_blocks


def run_command(
    workloads: WorkloadsArgument = None,
    *,
    input_options: InputOptions,
    model_options: ModelFileOptions,
    outcome_options: OutcomeOptions,
    output_options: BasicOutputOptions,
) -> None:
    """List the models in a workload, and the fields that rules can match.

    Example: routecli inspect logs/
    """
    options = build_run_options(input_options, model_options, outcome_options)
    with show_scan_progress(options) as options:
        profile = inspect_workload(resolve_workloads(workloads), options)
    output_options.write_result(profile, build_inspect_blocks(profile))
    print_warnings(profile.warnings)
