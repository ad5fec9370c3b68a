"""The `routecli optimize` command."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from routecli.cli.option_groups import (
    BASELINE_HELP,
    OUTPUT_PANEL,
    InputOptions,
    OutcomeOptions,
    PricingOptions,
    WorkloadsArgument,
    build_option,
    build_run_options,
    resolve_workloads,
)
from routecli.cli.output import (
    ReportFormat,
    print_blocks,
    print_warnings,
    show_scan_progress,
    write_stdout,
)
lazy from routecli.api.optimize import find_policy
lazy from routecli.render.formats.dispatch import build_optimize_blocks
lazy from routecli.render.formats.terminal import create_console

_OBJECTIVE_PANEL = "Objective"
_STATUS_LINE_WIDTH = 30


class PolicyKind(StrEnum):
    """The values of `--kind`."""

    RULES = "rules"
    CASCADE = "cascade"
    LEARNED = "learned"


@dataclass
class ObjectiveOptions:
    """The constraints and the search space."""

    min_quality: Annotated[
        str | None,
        build_option(
            _OBJECTIVE_PANEL,
            help="Minimum quality relative to the control. Default: 99%.",
            metavar="SHARE",
        ),
    ] = None
    confidence: Annotated[
        str | None,
        build_option(
            _OBJECTIVE_PANEL,
            help="Probability of meeting --min-quality on unseen traffic. Default: 95%.",
            metavar="SHARE",
        ),
    ] = None
    max_cost: Annotated[
        str | None,
        build_option(_OBJECTIVE_PANEL, help="Maximize quality within this cost.", metavar="USD"),
    ] = None
    max_p95_ms: Annotated[
        str | None,
        build_option(_OBJECTIVE_PANEL, help="Maximum p95 latency in milliseconds.", metavar="N"),
    ] = None
    kind: Annotated[
        PolicyKind | None,
        build_option(_OBJECTIVE_PANEL, help="Search only this policy kind.", case_sensitive=False),
    ] = None
    gateway: Annotated[
        str | None,
        build_option(
            _OBJECTIVE_PANEL,
            help="Search only policies that `export --base` can apply to this gateway: litellm.",
            metavar="GATEWAY",
        ),
    ] = None
    candidates: Annotated[
        list[str] | None,
        build_option(
            _OBJECTIVE_PANEL,
            "--model",
            help="Use only these models and the control. Can be repeated.",
            metavar="MODEL",
        ),
    ] = None


@dataclass
class BaselineOptions(OutcomeOptions):
    """The replay options that apply to a search, which does not support `--faults`."""

    baseline: Annotated[
        str | None, build_option(_OBJECTIVE_PANEL, help=BASELINE_HELP, metavar="MODEL")
    ] = None


def run_command(
    workloads: WorkloadsArgument = None,
    *,
    objective: ObjectiveOptions,
    baseline_options: BaselineOptions,
    pricing_options: PricingOptions,
    input_options: InputOptions,
    output: Annotated[
        str | None,
        build_option(
            OUTPUT_PANEL, "-o", "--output", help="The policy file to write.", metavar="POLICY"
        ),
    ] = None,
    chart: Annotated[
        str | None,
        build_option(
            OUTPUT_PANEL, help="Plot the Pareto frontier to a .svg or .png file.", metavar="FILE"
        ),
    ] = None,
    format: Annotated[
        ReportFormat,
        build_option(OUTPUT_PANEL, help="The output format. Default: table.", case_sensitive=False),
    ] = ReportFormat.TABLE,
) -> None:
    """Search for the cheapest policy that meets a quality target.

    Example: routecli optimize logs/ --outcomes outcomes.jsonl --min-quality 98% -o policy.yaml
    """
    options = build_run_options(baseline_options, pricing_options, input_options)
    with show_scan_progress(options) as options, _show_search_progress() as on_search:
        result = find_policy(
            resolve_workloads(workloads),
            output,
            min_quality=objective.min_quality,
            confidence=objective.confidence,
            max_cost=objective.max_cost,
            max_p95_ms=objective.max_p95_ms,
            kind=objective.kind.value if objective.kind else None,
            gateway=objective.gateway,
            candidates=objective.candidates or (),
            chart=chart,
            on_search=on_search,
            **options,
        )
    if format == ReportFormat.TABLE:
        print_blocks(build_optimize_blocks(result.figures, create_console().width))
    else:
        write_stdout(result.render(format))
    print_warnings(result.warnings)


@contextmanager
def _show_search_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that shows the number of completed fits, and clear the line afterwards."""

    def update_progress(completed_count: int, total_count: int) -> None:
        _write_status_line(f"Searching: {completed_count} of {total_count} fits")

    try:
        yield update_progress
    finally:
        _write_status_line("")


def _write_status_line(text: str) -> None:
    """Overwrite the current line of stderr with `text`, if stderr is a terminal."""
    if sys.stderr.isatty():
        print(f"\r{text:{_STATUS_LINE_WIDTH}}\r", end="", file=sys.stderr, flush=True)
