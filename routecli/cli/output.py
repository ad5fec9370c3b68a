"""Command output: results go to stdout or a file, and progress and warnings go to stderr."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
lazy from rich.progress import Progress
lazy from rich.text import Text

from routecli.api.options import RunOptions
from routecli.base.errors import InputError
from routecli.base.preloading import schedule_imports
from routecli.cli.exit_codes import EXIT_FAILED
from routecli.cli.option_groups import OUTPUT_PANEL, build_option
lazy from routecli.api.result import Result, save_report_directory, save_report_file
lazy from routecli.base.formatting import escape_control_characters
lazy from routecli.render.document import Block
lazy from routecli.render.formats.dispatch import build_report_blocks, render_json
lazy from routecli.render.formats.terminal import create_console, draw_blocks
lazy from routecli.render.report_outline import build_summary_paragraphs
lazy from routecli.render.views.gate_tables import format_gate_result


class ReportFormat(StrEnum):
    """The `--format` values of the commands that produce a report."""

    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"
    CSV = "csv"
    HTML = "html"


class BasicFormat(StrEnum):
    """The `--format` values of the other commands."""

    TABLE = "table"
    JSON = "json"


_TERMINAL_MODULE = "routecli.render.formats.terminal"
_FORMATS_BY_SUFFIX = {f".{report_format}": report_format for report_format in ReportFormat} | {
    ".md": ReportFormat.MARKDOWN,
    ".txt": ReportFormat.TABLE,
}


def _build_format_option(help: str) -> Any:
    return build_option(OUTPUT_PANEL, "--format", help=help, metavar="FORMAT", case_sensitive=False)


@dataclass
class ReportOutputOptions:
    """The output options of the commands that produce a report."""

    format: Annotated[
        ReportFormat | None, _build_format_option("table (default), json, markdown, csv or html.")
    ] = None
    output: Annotated[
        str | None,
        build_option(
            OUTPUT_PANEL,
            "-o",
            "--output",
            help="A file, whose extension sets the format, or a directory/ for every format.",
            metavar="PATH",
        ),
    ] = None

    def __post_init__(self) -> None:
        """Infer `format` from the extension of the output file, and preload the renderer."""
        schedule_imports("routecli.render.formats.dispatch")
        if self.output or self.format in (None, ReportFormat.TABLE):
            schedule_imports(_TERMINAL_MODULE)
        if not self.output or self.format or self.is_directory:
            return
        self.format = _FORMATS_BY_SUFFIX.get(Path(self.output).suffix.lower())
        if not self.format:
            raise InputError(
                f"-o {self.output}: cannot infer the format. Use the extension .json, .md, .csv, "
                ".html or .txt, pass --format, or add a trailing / to write every format to a "
                "directory."
            )

    def validate_ledger_path(self, ledger: str | None) -> None:
        """Reject a `ledger` path that is also the output path."""
        if ledger and self.output and os.path.realpath(ledger) == os.path.realpath(self.output):
            raise InputError(f"--ledger and -o are both {ledger}. Use two different files.")

    def write_result(self, result: Result) -> None:
        """Write `result` and its warnings, and then exit with `EXIT_FAILED` if a gate failed."""
        output_format = self.format or ReportFormat.TABLE
        prints_table = not self.output and output_format == ReportFormat.TABLE
        if self.output:
            path = self._save_result(result, Path(self.output))
            # A pipe or device can be stdout itself, where a summary would corrupt the report.
            if path.is_dir() or path.is_file():
                print_blocks([*build_summary_paragraphs(result.figures), f"Wrote {path}."])
        elif prints_table:
            print_blocks(build_report_blocks(result.figures))
        else:
            write_stdout(result.render(output_format))
        print_warnings(result.warnings)
        gates = result.figures.gates
        if prints_table:  # The table lists every gate, so only failures are repeated.
            gates = [gate for gate in gates if not gate.passed]
        print_stderr(map(format_gate_result, gates))
        if not result.passed:
            raise typer.Exit(EXIT_FAILED)

    @property
    def is_directory(self) -> bool:
        """Whether `output` has a trailing slash or is an existing directory."""
        path = self.output or ""
        return path.endswith(("/", os.sep)) or os.path.isdir(path)

    def _save_result(self, result: Result, path: Path) -> Path:
        """Save `result` at `path`, and return the file or directory that was written."""
        if self.is_directory:
            return save_report_directory(result, path, self.format)
        save_report_file(result, path, self.format or ReportFormat.TABLE)
        return path


@dataclass
class BasicOutputOptions:
    """The output option of the commands that print only a table or JSON."""

    format: Annotated[BasicFormat, _build_format_option("table (default) or json.")] = (
        BasicFormat.TABLE
    )

    def __post_init__(self) -> None:
        if self.format == BasicFormat.TABLE:
            schedule_imports(_TERMINAL_MODULE)

    def write_result(self, content: object, blocks: Iterable[Block]) -> None:
        """Print `content` as JSON, or `blocks` as text, depending on `format`."""
        if self.format == BasicFormat.JSON:
            write_stdout(render_json(content))
        else:
            print_blocks(blocks)


def print_blocks(blocks: Iterable[Block]) -> None:
    """Print the paragraphs and tables in `blocks` to stdout."""
    with _handle_write_errors(sys.stdout):
        draw_blocks(blocks, create_console())


def write_stdout(text: str) -> None:
    """Write `text` to stdout as UTF-8, regardless of the locale."""
    with _handle_write_errors(sys.stdout):
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()


def print_warnings(warnings: Iterable[str]) -> None:
    """Print `warnings` to stderr."""
    print_stderr(warnings, prefix="warning: ")


def print_stderr(messages: Iterable[str], prefix: str = "") -> None:
    """Print `messages` to stderr without wrapping, so that a command in one can be copied."""
    messages = list(messages)
    if not messages:
        return  # This leaves rich unloaded.
    console = create_console(stderr=True)
    with _handle_write_errors(sys.stderr):
        for message in messages:
            line = Text.assemble((prefix, "yellow"), escape_control_characters(message))
            console.print(line, soft_wrap=True)


@contextmanager
def show_scan_progress(options: RunOptions) -> Iterator[RunOptions]:
    """Yield `options` with a callback that draws a progress bar, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield options
        return
    # There is no refresh thread, because the scan forks and a live run can prompt for input.
    progress = Progress(console=create_console(stderr=True), transient=True, auto_refresh=False)
    task_id = progress.add_task("Reading")

    def update_progress(read_bytes: int, total_bytes: int) -> None:
        if read_bytes >= total_bytes:
            progress.stop()
        else:
            progress.start()
            progress.update(task_id, completed=read_bytes, total=total_bytes, refresh=True)

    try:
        yield options | {"on_progress": update_progress}
    finally:
        progress.stop()


@contextmanager
def _handle_write_errors(stream: TextIO) -> Iterator[None]:
    """Ignore a broken pipe on `stream`, and convert any other `OSError` to an `InputError`.

    Piping into `head` must not change the exit code, because 1 means that a gate failed.
    """
    try:
        yield
    except OSError as error:
        # Python flushes the stream at exit, which would raise the error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot write the output: {error.strerror or error}.") from None
