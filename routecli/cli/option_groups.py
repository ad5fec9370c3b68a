"""The arguments and option groups that several commands share.

Each group is a dataclass whose fields `build_command` exposes as options.
"""

from dataclasses import dataclass
from typing import Annotated, Any, cast

import typer

from routecli.api.options import RunOptions
from routecli.base.errors import InputError
lazy from routecli.analysis.gate_thresholds import GateThresholds, parse_gate_thresholds
lazy from routecli.base.arrow_pandas import disable_pandas_support
lazy from routecli.cli.settings import read_settings

INPUT_PANEL = "Input"
PRICES_PANEL = "Prices"
REPLAY_PANEL = "Replay"
GATES_PANEL = "Gates (exit code 1 if one fails)"
OUTPUT_PANEL = "Output"

BASELINE_HELP = (
    "The model to compare with. Default: the recorded calls, or else the most expensive model."
)

# Typer does not resolve `type` aliases.
WorkloadsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="WORKLOAD",
        help="Logs: files, directories, globs, URLs or - for stdin. Default: from routecli.yaml.",
        show_default=False,
    ),
]
PolicyArgument = Annotated[
    str, typer.Argument(metavar="POLICY", help="A YAML or JSON file, or a model name.")
]


def build_option(
    panel: str, *names: str, help: str, metavar: str | None = None, **typer_options: Any
) -> Any:
    """Declare an option that `--help` lists under `panel`.

    An option that has `names` and no `metavar` is a boolean flag.
    """
    if names and metavar is None:
        metavar = ""  # Typer would otherwise show the flag as taking a <bool> value.
    return typer.Option(
        *names,
        help=help,
        metavar=metavar,
        rich_help_panel=panel,
        show_default=False,
        **typer_options,
    )


@dataclass
class InputOptions:
    """Options that control how logs are read and filtered."""

    column_map: Annotated[
        list[str] | None,
        build_option(INPUT_PANEL, "--map", help="Read FIELD from COLUMN.", metavar="FIELD=COLUMN"),
    ] = None
    input_format: Annotated[
        str | None,
        build_option(INPUT_PANEL, help="The log format. Default: detected.", metavar="NAME"),
    ] = None
    since: Annotated[
        str | None,
        build_option(INPUT_PANEL, help="Include tasks from this date or time.", metavar="DATE"),
    ] = None
    until: Annotated[
        str | None,
        build_option(
            INPUT_PANEL,
            help="Include tasks through this date, or before this time.",
            metavar="DATE",
        ),
    ] = None
    where: Annotated[
        list[str] | None,
        build_option(
            INPUT_PANEL,
            help="Include tasks whose FIELD is one of these values. Repeat it to require several.",
            metavar="FIELD=VALUE[,VALUE]",
        ),
    ] = None
    timezone: Annotated[
        str | None,
        build_option(INPUT_PANEL, help="The time zone of dates. Default: UTC.", metavar="ZONE"),
    ] = None
    skip_bad_rows: Annotated[
        bool,
        build_option(INPUT_PANEL, "--skip-bad-rows", help="Skip invalid rows, and count them."),
    ] = False
    workers: Annotated[
        int | None,
        build_option(
            INPUT_PANEL, help="Reader processes. Default: one per CPU core.", metavar="N", min=1
        ),
    ] = None
    scheduler: Annotated[
        str | None,
        build_option(INPUT_PANEL, help="Read the logs on this Dask cluster.", metavar="ADDRESS"),
    ] = None
    no_cache: Annotated[
        bool,
        build_option(INPUT_PANEL, "--no-cache", help="Neither read nor write the scan cache."),
    ] = False


@dataclass
class ModelFileOptions:
    """The option that adds model definitions to the catalog."""

    models: Annotated[
        list[str] | None,
        build_option(PRICES_PANEL, help="Custom models and prices.", metavar="FILE"),
    ] = None


@dataclass
class PricingOptions(ModelFileOptions):
    """Options that control how calls are priced."""

    prices_at: Annotated[
        str | None,
        build_option(PRICES_PANEL, help="Price every call as of this date.", metavar="DATE"),
    ] = None
    skip_unpriced: Annotated[
        bool,
        build_option(PRICES_PANEL, "--skip-unpriced", help="Skip tasks whose model has no price."),
    ] = False


@dataclass
class OutcomeOptions:
    """Options that supply recorded outcomes and seed the imputation of missing ones."""

    outcomes: Annotated[
        list[str] | None,
        build_option(REPLAY_PANEL, help="An outcomes file written by `record`.", metavar="FILE"),
    ] = None
    task_by: Annotated[
        str | None,
        build_option(
            REPLAY_PANEL,
            help="Treat whole agent runs as tasks. FIELD names the task, such as metadata.issue.",
            metavar="FIELD",
        ),
    ] = None
    seed: Annotated[int, build_option(REPLAY_PANEL, help="The random seed.", metavar="N")] = 0


@dataclass
class ReplayOptions(OutcomeOptions):
    """Options that configure a replay."""

    baseline: Annotated[
        str | None, build_option(REPLAY_PANEL, help=BASELINE_HELP, metavar="MODEL")
    ] = None
    faults: Annotated[
        str | None,
        build_option(
            REPLAY_PANEL, help="Faults to inject: a file, or down:PROVIDER.", metavar="FILE"
        ),
    ] = None


@dataclass
class BreakdownOptions:
    """Options that add per-group and per-call detail to the output."""

    by: Annotated[
        list[str] | None,
        build_option(
            OUTPUT_PANEL,
            help="Group the results by one or two fields, such as metadata.KEY or source,week.",
            metavar="FIELD[,FIELD]",
        ),
    ] = None
    ledger: Annotated[
        str | None,
        build_option(
            OUTPUT_PANEL,
            help="Write every call and its routing reason to a .csv or .parquet file.",
            metavar="FILE",
        ),
    ] = None


@dataclass
class GateOptions:
    """Options for CI: thresholds that set the exit code, and a previous result to diff."""

    max_cost: Annotated[
        str | None,
        build_option(GATES_PANEL, help="Maximum cost of the workload.", metavar="USD"),
    ] = None
    min_saving: Annotated[
        str | None,
        build_option(
            GATES_PANEL, help="Minimum saving on the recorded spend, such as 30%.", metavar="SHARE"
        ),
    ] = None
    max_quality_drop: Annotated[
        str | None,
        build_option(
            GATES_PANEL,
            help="Maximum score loss from the control in percentage points, such as 1%.",
            metavar="SHARE",
        ),
    ] = None
    max_p95_ms: Annotated[
        str | None,
        build_option(GATES_PANEL, help="Maximum p95 latency in milliseconds.", metavar="N"),
    ] = None
    against: Annotated[
        str | None,
        build_option(
            OUTPUT_PANEL, help="Show the changes from this previous JSON result.", metavar="FILE"
        ),
    ] = None

    def to_run_options(self) -> RunOptions:
        """Merge the gates with those in routecli.yaml. A flag overrides only the same gate."""
        flag_values = {name: getattr(self, name) for name in GateThresholds.model_fields}
        overrides = parse_gate_thresholds(flag_values).model_dump(exclude_none=True)
        defaults = read_settings().gates.model_dump(exclude_none=True)
        thresholds = GateThresholds.model_construct(**(defaults | overrides))
        return {"gates": thresholds, "against": self.against}


def build_run_options(*groups: object) -> RunOptions:
    """Convert the option `groups` to API options, with defaults from routecli.yaml."""
    disable_pandas_support()  # Every caller is about to use pyarrow.
    settings = read_settings()
    options = {}
    for group in groups:
        for name, flag_value in vars(group).items():
            value = getattr(settings, name, None) if flag_value is None else flag_value
            if value is not None:
                options[name] = value
    if "column_map" in options:
        options["column_map"] = dict(map(_parse_column_mapping, options["column_map"]))
    return cast(RunOptions, options)


def resolve_workloads(arguments: list[str] | None) -> list[str]:
    """Return the workload `arguments`, or the `workloads` in routecli.yaml if there are none."""
    return arguments or list(read_settings().workloads)


def resolve_policies(arguments: list[str] | None) -> list[str]:
    """Return the policy `arguments`, or the `policies` in routecli.yaml if there are none."""
    return arguments or list(read_settings().policies)


def _parse_column_mapping(argument: str) -> tuple[str, str]:
    """Split a `--map` `argument` into its field and column."""
    field, _, column = argument.partition("=")
    if not column:
        raise InputError(
            f"--map {argument}: expected FIELD=COLUMN, such as --map input_tokens=PromptSize."
        )
    return field.strip(), column.strip()
