"""The confirmation prompt and the progress bar of a live run, on stderr."""

import sys

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from routecli.base.formatting import format_count, format_usd
from routecli.cli.output import print_warnings
from routecli.live.progress import LiveProgressListener
from routecli.render.formats.terminal import create_console, draw_blocks
from routecli.render.views.live import build_cost_estimate_blocks, build_live_result_blocks
from routecli.results.live import CostEstimate, LiveRunResult


class TerminalProgressListener(LiveProgressListener):
    """Prints a live run's estimate and progress, and also its result if `print_result` is set."""

    def __init__(self, skip_confirmation: bool, print_result: bool) -> None:
        self._skip_confirmation = skip_confirmation
        self._print_result = print_result
        self._has_printed_estimate = False
        self._console = create_console(stderr=True)
        self._progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        self._progress_task_id = self._progress.add_task("", total=None)

    def confirm_estimate(self, estimate: CostEstimate) -> bool:
        """Print `estimate`, and prompt for confirmation if stdin is a terminal."""
        self._stop_progress_bar()
        draw_blocks(build_cost_estimate_blocks(estimate), self._console)
        print_warnings(estimate.warnings)
        self._has_printed_estimate = True
        if not self._skip_confirmation and _is_interactive() and not _prompt_for_confirmation():
            return False
        self._console.line()
        self._progress.start()
        return True

    def on_progress(self, completed_count: int, pending_count: int, spent_usd: float) -> None:
        self._progress.update(
            self._progress_task_id,
            completed=completed_count,
            total=completed_count + pending_count,
            description=f"{format_usd(spent_usd)} spent",
        )

    def on_interrupt(self, in_flight_count: int) -> None:
        calls = format_count(in_flight_count, "call")
        print_warnings([f"Waiting for {calls} in flight. Press Ctrl-C again to cancel."])

    def on_finish(self, result: LiveRunResult) -> None:
        self._stop_progress_bar()
        if self._print_result:
            # The report goes to stdout, except in a dry run, which has none.
            console = create_console(stderr=not result.is_dry_run)
            draw_blocks(build_live_result_blocks(result), console)
            self.print_result_warnings(result)
            self._console.line()

    def print_result_warnings(self, result: LiveRunResult) -> None:
        """Print the warnings of `result`, and those of its estimate if not yet printed."""
        if not self._has_printed_estimate:
            print_warnings(result.plan.warnings)
        print_warnings(result.warnings)

    def _stop_progress_bar(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()


def _is_interactive() -> bool:
    return sys.stdin.isatty()


def _prompt_for_confirmation() -> bool:
    try:
        return typer.confirm("Continue?", err=True)
    except typer.Abort:
        return False
