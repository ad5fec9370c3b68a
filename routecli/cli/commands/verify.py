"""The `routecli verify` command."""

from pathlib import Path
from typing import Annotated

import typer

from routecli.base.errors import InputError
from routecli.cli.exit_codes import EXIT_FAILED
from routecli.cli.option_groups import InputOptions, PricingOptions, build_run_options
from routecli.cli.output import (
    ReportFormat,
    ReportOutputOptions,
    print_blocks,
    print_warnings,
    show_scan_progress,
    write_stdout,
)
lazy from routecli.api.verify import run_verification
lazy from routecli.render.verification_outline import (
    build_verification_document,
    render_verification,
)


def run_command(
    forecast: Annotated[
        Path,
        typer.Argument(help="A JSON result of simulate, compare or optimize.", metavar="FORECAST"),
    ],
    workloads: Annotated[
        list[str], typer.Argument(help="The logs after deployment.", metavar="WORKLOAD...")
    ],
    *,
    policy: Annotated[
        str | None,
        typer.Option(
            help="The deployed policy. Default: the only or the recommended one.", metavar="NAME"
        ),
    ] = None,
    tolerance: Annotated[
        str,
        typer.Option(
            help="The allowed relative error, beyond the forecast's confidence interval.",
            metavar="SHARE",
        ),
    ] = "10%",
    pricing_options: PricingOptions,
    input_options: InputOptions,
    output_options: ReportOutputOptions,
) -> None:
    """Check a saved forecast against the logs after deployment. A miss exits with 1.

    Example: routecli verify forecast.json logs/ --since 2026-12-01
    """
    if output_options.is_directory:
        raise InputError(f"-o {output_options.output}: `verify` writes one file. Name the file.")
    output_format = output_options.format or ReportFormat.TABLE
    output = (Path(output_options.output), output_format) if output_options.output else None
    with show_scan_progress(build_run_options(pricing_options, input_options)) as options:
        report = run_verification(forecast, workloads, policy, tolerance, options, output)
    document = build_verification_document(report)
    if output:
        print_blocks([*document.paragraphs, f"Wrote {output_options.output}."])
    elif output_format == ReportFormat.TABLE:
        print_blocks(document.iter_blocks())
    else:
        write_stdout(render_verification(report, output_format))
    print_warnings(report.warnings)
    if not report.passed:
        raise typer.Exit(EXIT_FAILED)
