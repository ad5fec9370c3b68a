"""The `routecli models` command."""

from typing import Annotated

import typer

from routecli.cli.option_groups import (
    PRICES_PANEL,
    ModelFileOptions,
    build_option,
    build_run_options,
)
from routecli.cli.output import BasicOutputOptions
lazy from routecli.analysis.model_listing import list_models
lazy from routecli.api.model_catalog import load_catalog
lazy from routecli.base.timestamps import parse_iso_timestamp
lazy from routecli.render.views.models import build_models_blocks


def run_command(
    query: Annotated[
        str | None,
        typer.Argument(metavar="QUERY", help="A full or partial model name.", show_default=False),
    ] = None,
    prices_at: Annotated[
        str | None,
        build_option(PRICES_PANEL, help="Show the prices as of this date.", metavar="DATE"),
    ] = None,
    *,
    model_options: ModelFileOptions,
    output_options: BasicOutputOptions,
) -> None:
    """Show model prices and their sources.

    Example: routecli models claude-haiku
    """
    time_s = parse_iso_timestamp(prices_at) if prices_at else None
    catalog = load_catalog(build_run_options(model_options))
    listing = list_models(catalog, query, time_s)
    output_options.write_result(listing, build_models_blocks(listing))
