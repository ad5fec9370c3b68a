"""The `routecli explain` command."""

import os
from typing import Annotated

import typer

from routecli.base.errors import InputError
from routecli.cli.option_groups import (
    InputOptions,
    PolicyArgument,
    PricingOptions,
    ReplayOptions,
    build_run_options,
    resolve_workloads,
)
from routecli.cli.output import BasicOutputOptions, print_warnings, show_scan_progress
lazy from routecli.api.explain import explain, explain_text
lazy from routecli.render.views.explain import build_explain_blocks


def run_command(
    policy: PolicyArgument,
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="A prompt to route.", show_default=False)
    ] = None,
    *,
    field_arguments: Annotated[
        list[str] | None,
        typer.Option(
            "--field", help="A task field for TEXT, such as tools=3.", metavar="NAME=VALUE"
        ),
    ] = None,
    task_id: Annotated[
        str | None,
        typer.Option("--task", help="A task of the workload, instead of TEXT.", metavar="ID"),
    ] = None,
    workloads: Annotated[
        list[str] | None,
        typer.Option(
            "-w",
            "--workload",
            help="The log for --task. Default: from routecli.yaml.",
            metavar="LOG",
        ),
    ] = None,
    replay_options: ReplayOptions,
    pricing_options: PricingOptions,
    input_options: InputOptions,
    output_options: BasicOutputOptions,
) -> None:
    """Trace the routing decisions for one prompt or task.

    Example: routecli explain policy.yaml "Fix this bug" --field tools=2

    Example: routecli explain policy.yaml -w logs/ --task t42
    """
    options = build_run_options(replay_options, pricing_options, input_options)
    with show_scan_progress(options) as options:
        if task_id is not None and text is None and not field_arguments:
            explanation = explain(policy, resolve_workloads(workloads), task_id, **options)
        # A TEXT that names a file is almost certainly a log that was passed without -w.
        elif text is not None and task_id is None and not workloads and not os.path.isfile(text):
            fields = dict(map(_parse_field_argument, field_arguments or ()))
            explanation = explain_text(policy, text, fields, **options)
        else:
            raise InputError(
                'expected either a prompt, as in "Fix this bug" --field tools=2, or a task of a '
                "log, as in -w logs/ --task t42."
            )
    output_options.write_result(explanation, build_explain_blocks(explanation))
    print_warnings(explanation.warnings)


def _parse_field_argument(argument: str) -> tuple[str, str]:
    """Split a `--field` `argument` into its name and value."""
    name, _, value = argument.partition("=")
    if not value:
        raise InputError(f"--field {argument}: expected NAME=VALUE, such as --field category=code.")
    return name, value
