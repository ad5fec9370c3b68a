"""The command line. Each module in `commands` parses arguments, calls the API and prints a result.

The lower layers are imported lazily, so that `--help` does not load numpy, pandas or pydantic.
"""

import signal
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated
lazy from importlib import metadata

import typer

from routecli.cli.command_adapter import build_command
from routecli.cli.process import skip_interpreter_teardown, tune_process

# The module in `commands` of each command, by help panel.
_COMMAND_MODULES = {
    "Policies": {
        "simulate": "simulate",
        "compare": "compare",
        "optimize": "optimize",
        "explain": "explain",
        "regressions": "regressions",
        "check": "check",
        "export": "export",
        "verify": "verify",
    },
    "Workloads": {
        "recommend": "recommend",
        "inspect": "inspect",
        "report": "report",
        "record": "record",
        "import": "import_logs",
    },
    "Setup": {"init": "init", "models": "models"},
}


def build_app(command_name: str | None = None) -> typer.Typer:
    """Build the Typer application with only `command_name`, or else with all the commands."""
    app = typer.Typer(
        help="Replay recorded LLM traffic through a routing policy, and forecast its cost, "
        "quality and latency. `routecli init` creates an example project.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # They print local variables, which can contain API keys.
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_declare_global_options)
    is_known_command = any(command_name in modules for modules in _COMMAND_MODULES.values())
    for panel, module_names in _COMMAND_MODULES.items():
        for name, module_name in module_names.items():
            if name == command_name or not is_known_command:
                module = import_module(f"routecli.cli.commands.{module_name}")
                app.command(name, rich_help_panel=panel)(build_command(module.run_command))
    return app


def main() -> None:
    """Run the command in `sys.argv`."""
    tune_process()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _exit_on_signal)
    with skip_interpreter_teardown():
        build_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="routecli")


def _exit_on_signal(signal_number: int, _frame: object) -> None:
    """Unwind the stack, which stops the workers and deletes temporary files."""
    sys.exit(128 + signal_number)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"routecli {metadata.version('routecli')}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    pass
