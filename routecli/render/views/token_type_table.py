"""The table of each run's cost by token type."""

from collections.abc import Mapping

from routecli.base.formatting import format_usd
from routecli.catalog.units import COST_CATEGORIES
from routecli.render.document import TextTable, drop_empty_columns
from routecli.results.report import RunSummary


def build_token_type_table(runs: Mapping[str, RunSummary]) -> TextTable:
    """Tabulate `cost_usd_by_token_type` for those of `runs`, by label, that have token costs."""
    rows = [
        [label, *(format_usd(costs_usd[category]) for category in COST_CATEGORIES)]
        for label, run in runs.items()
        if (costs_usd := run.cost_usd_by_token_type) and costs_usd["input"] + costs_usd["output"]
    ]
    headers = ["", *(category.replace("_", " ") for category in COST_CATEGORIES)]
    return drop_empty_columns(TextTable("Cost by token type", headers, rows), [format_usd(0)])
