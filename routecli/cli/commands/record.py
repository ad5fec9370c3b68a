"""The `routecli record` command."""

from typing import Annotated

import typer

from routecli.base.errors import InputError
from routecli.cli.exit_codes import EXIT_STOPPED_EARLY
from routecli.cli.live_options import ControlOptions, LiveCallOptions, StoppingOptions
from routecli.cli.option_groups import (
    InputOptions,
    ModelFileOptions,
    WorkloadsArgument,
    build_run_options,
    resolve_workloads,
)
from routecli.cli.output import BasicOutputOptions, show_scan_progress
from routecli.live.options import DEFAULT_OUTCOMES_FILE
lazy from routecli.api.record import record
lazy from routecli.cli.live_progress import TerminalProgressListener
lazy from routecli.render.views.live import build_live_result_blocks


def run_command(
    workloads: WorkloadsArgument = None,
    model: Annotated[
        list[str] | None,
        typer.Option("--model", "-m", metavar="MODEL", help="Model to call. Repeatable."),
    ] = None,
    outcomes_path: Annotated[
        str, typer.Option("-o", "--output", metavar="FILE", help="Outcomes file to append to.")
    ] = DEFAULT_OUTCOMES_FILE,
    seed: Annotated[int, typer.Option(metavar="N", help="Random seed of the task sample.")] = 0,
    *,
    live_options: LiveCallOptions,
    stopping_options: StoppingOptions,
    control_options: ControlOptions,
    model_options: ModelFileOptions,
    input_options: InputOptions,
    output_options: BasicOutputOptions,
) -> None:
    """Call models on a sample of tasks, and store their cost, latency and score.

    Example: routecli record logs/ --model claude-haiku-4-5 --sample 200 --budget 2
    """
    live = stopping_options.apply_to_config(live_options.build_live_config())
    if control_options.baseline and live.quality_margin is None:
        raise InputError(
            f"--baseline {control_options.baseline} applies only with --max-quality-drop. To "
            "record that model, use --model."
        )
    listener = TerminalProgressListener(skip_confirmation=live_options.yes, print_result=False)
    run_options = build_run_options(control_options, model_options, input_options)
    with show_scan_progress(run_options | {"seed": seed}) as options:
        workload = resolve_workloads(workloads)
        result = record(model or (), workload, live, outcomes_path, listener, **options)
    output_options.write_result(result, build_live_result_blocks(result))
    listener.print_result_warnings(result)
    if not result.is_complete:
        raise typer.Exit(EXIT_STOPPED_EARLY)
