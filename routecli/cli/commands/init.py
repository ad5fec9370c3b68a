"""The `routecli init` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from routecli.cli.output import write_stdout
lazy from routecli.api.init import init
lazy from routecli.base.formatting import escape_control_characters

_NEXT_STEPS = """\
  routecli compare
  routecli report --month 2026-12 -o reports/
  routecli compare --faults policies/faults/anthropic-outage.yaml

The workload is synthetic. To use your own logs, list them under `workloads` in routecli.yaml.
The workflow requires the repository variable ROUTECLI_SOURCE. See the comment at its top.
"""


def run_command(
    directory: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="The project directory. No file is overwritten."),
    ] = Path(),
) -> None:
    """Create an example project with policies, a workload and a CI workflow.

    Example: routecli init my-routing
    """
    result = init(directory)
    lines = [f"wrote {path}" for path in result.written]
    lines += [f"kept  {path} (already exists)" for path in result.kept]
    lines += ["", "Try:"]
    if directory.resolve() != Path.cwd():
        lines.append(f"  cd {shlex.quote(str(directory))}")
    lines.append(_NEXT_STEPS)
    write_stdout(escape_control_characters("\n".join(lines)))
