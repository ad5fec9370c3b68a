"""The `routecli import` command."""

from typing import Annotated

import typer

from routecli.cli.option_groups import InputOptions, build_option, build_run_options
from routecli.cli.output import BasicOutputOptions, print_warnings, show_scan_progress
lazy from routecli.api.import_logs import import_logs
lazy from routecli.render.views.import_logs import build_import_blocks


def run_command(
    logs: Annotated[
        list[str],
        typer.Argument(
            metavar="LOG...",
            help="Files, directories, globs, URLs, or - for stdin.",
            show_default=False,
        ),
    ],
    *,
    output_path: Annotated[
        str,
        build_option(
            "Output", "-o", "--output", help="A .jsonl, .jsonl.gz or .parquet file.", metavar="FILE"
        ),
    ],
    drop_text: Annotated[
        bool,
        build_option(
            "Output",
            "--drop-text",
            help="Keep only numbers, hashed ids and safe labels, so that the file can be shared.",
        ),
    ] = False,
    keep: Annotated[
        list[str] | None,
        build_option("Output", help="A field to exempt from --drop-text.", metavar="FIELD"),
    ] = None,
    input_options: InputOptions,
    output_options: BasicOutputOptions,
) -> None:
    """Convert logs to the native format, for faster replay or for version control.

    Example: routecli import ~/.claude/projects -o december.parquet --drop-text
    """
    with show_scan_progress(build_run_options(input_options)) as run_options:
        result = import_logs(logs, output_path, drop_text=drop_text, keep=keep or (), **run_options)
    output_options.write_result(result, build_import_blocks(result))
    print_warnings(result.warnings)
