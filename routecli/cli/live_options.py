"""The command-line option groups for live API calls."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

import typer

from routecli.api.options import RunOptions
from routecli.base.errors import InputError
from routecli.cli.exit_codes import EXIT_STOPPED_EARLY
from routecli.cli.option_groups import build_option
from routecli.live.options import (
    ANY_PROVIDER,
    DEFAULT_CONCURRENCY,
    DEFAULT_MAX_TOKENS,
    GRADER_NAMES,
    Live,
)
lazy from routecli.api.record import StoppedEarlyError, run_live_calls
lazy from routecli.api.run_context import RunContext
lazy from routecli.cli.live_progress import TerminalProgressListener

_LIMIT_METAVAR = "[PROVIDER=]N"
_STOPPING_PANEL = "Early stopping, with --sample as the maximum"


def _build_live_option(*names: str, help: str, metavar: str | None = None) -> Any:
    return build_option("Live calls", *names, help=help, metavar=metavar)


@dataclass
class LiveCallOptions:
    """The flags that configure a live run."""

    budget: Annotated[
        str | None, _build_live_option(help="Spending limit for this run. Required.", metavar="USD")
    ] = None
    sample: Annotated[
        int | None, _build_live_option(help="Number of tasks to send. Default: all.", metavar="N")
    ] = None
    dry_run: Annotated[
        bool,
        _build_live_option("--dry-run", help="Show the expected cost and the hosts, and exit."),
    ] = False
    yes: Annotated[
        bool, _build_live_option("--yes", "-y", help="Skip the confirmation prompt.")
    ] = False
    grader: Annotated[
        str | None,
        _build_live_option(
            help=f"Rule for comparing with `reference`: {', '.join(GRADER_NAMES)}.", metavar="NAME"
        ),
    ] = None
    judge: Annotated[
        str | None,
        _build_live_option(
            help="Model that scores against the reference or the recorded answer.", metavar="MODEL"
        ),
    ] = None
    max_tokens: Annotated[
        int | None,
        _build_live_option(
            help="Maximum output tokens per call. Default: the logged request's limit, or "
            f"at least {DEFAULT_MAX_TOKENS}.",
            metavar="N",
        ),
    ] = None
    concurrency: Annotated[
        list[str] | None,
        _build_live_option(
            help=f"Maximum concurrent calls. Default: {DEFAULT_CONCURRENCY}.",
            metavar=_LIMIT_METAVAR,
        ),
    ] = None
    rpm: Annotated[
        list[str] | None,
        _build_live_option(help="Maximum calls per minute.", metavar=_LIMIT_METAVAR),
    ] = None
    timeout: Annotated[
        float | None,
        _build_live_option(
            help=f"Total timeout per call. Default: {Live.timeout_s}.", metavar="SECONDS"
        ),
    ] = None
    retries: Annotated[
        int | None,
        _build_live_option(
            help=f"Retries after a transient error. Default: {Live.retries}.", metavar="N"
        ),
    ] = None

    def build_live_config(self) -> Live:
        """Parse and validate the flags. An omitted flag takes the default of `Live`."""
        if self.budget is None:
            raise InputError("--budget USD is required for live calls.")
        values: dict[str, Any] = {
            "budget_usd": _parse_number("--budget", self.budget.strip().removeprefix("$")),
            "sample": self.sample,
            "grader": self.grader,
            "judge": self.judge,
            "max_tokens": self.max_tokens,
            "concurrency": _parse_provider_limits("--concurrency", self.concurrency),
            "rpm": _parse_provider_limits("--rpm", self.rpm),
            "timeout_s": self.timeout,
            "retries": self.retries,
            "dry_run": self.dry_run,
        }
        return Live(**{name: value for name, value in values.items() if value is not None})


@dataclass
class StoppingOptions:
    """The flags with which `record` ends a model's sample before --sample."""

    max_quality_drop: Annotated[
        str | None,
        build_option(
            _STOPPING_PANEL,
            help="Stop a model once it is decided whether its score is within this many points "
            "of the control, such as 2%.",
            metavar="SHARE",
        ),
    ] = None
    precision: Annotated[
        str | None,
        build_option(
            _STOPPING_PANEL,
            help="Stop a model once its cost is known to within this share, such as 10%.",
            metavar="SHARE",
        ),
    ] = None

    def apply_to_config(self, live: Live) -> Live:
        """Return `live` with the stopping rule of these flags."""
        return replace(live, max_quality_drop=self.max_quality_drop, precision=self.precision)


@dataclass
class ControlOptions:
    """The flag that selects the control of `record --max-quality-drop`."""

    baseline: Annotated[
        str | None,
        build_option(
            _STOPPING_PANEL,
            help="Model to record as the control of --max-quality-drop. Default: the recorded "
            "answers.",
            metavar="MODEL",
        ),
    ] = None


@dataclass
class LiveReplayOptions(LiveCallOptions):
    """The live flags of `simulate` and `compare`, which apply only with --live."""

    live: Annotated[
        bool,
        _build_live_option("--live", help="Call the API for the missing outcomes, then replay."),
    ] = False

    def __post_init__(self) -> None:
        if self.live:
            return
        for option in fields(LiveCallOptions):
            if getattr(self, option.name) != option.default:
                raise InputError(f"--{option.name.replace('_', '-')} applies only with --live.")

    def prepare_run_context(
        self, load_context: Callable[..., RunContext], options: RunOptions
    ) -> RunContext:
        """Return `load_context(options)`, after sending its missing calls if --live is set."""
        if not self.live:
            return load_context(options)
        live = self.build_live_config()
        listener = TerminalProgressListener(skip_confirmation=self.yes, print_result=True)
        try:
            context, _ = run_live_calls(load_context, options, live, listener)
        except StoppedEarlyError:
            raise typer.Exit(0 if live.dry_run else EXIT_STOPPED_EARLY) from None
        return context


def _parse_provider_limits(flag: str, arguments: Iterable[str] | None) -> dict[str, float] | None:
    """Parse the `[PROVIDER=]N` `arguments` of `flag`, or return None if there are none."""
    limits = {}
    for argument in arguments or ():
        provider, _, number = argument.rpartition("=")
        limits[provider.strip() or ANY_PROVIDER] = _parse_number(flag, number)
    return limits or None


def _parse_number(flag: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{flag}: {text!r} is not a number, such as 5 or 0.50.") from None
