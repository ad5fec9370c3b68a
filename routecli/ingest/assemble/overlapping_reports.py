"""Bill a day once when several of Anthropic's reports, which describe the same usage, cover it."""

from collections import Counter

import numpy as np
import pyarrow.compute as pc

from routecli.base.arrow import to_bool_array, to_float_array
from routecli.base.formatting import format_usd
from routecli.base.timestamps import SECONDS_PER_DAY
from routecli.ingest.extract.extracted_tables import ExtractedTables
from routecli.ingest.formats.anthropic_reports import (
    CONSOLE_COST_PREFIX,
    CONSOLE_USAGE_PREFIX,
    USAGE_API_PREFIX,
)
from routecli.ingest.read_context import ScanDiagnostics

# In order of precedence. The cost export is last, because it has no token counts to reprice.
_REPORT_FORMATS = (CONSOLE_USAGE_PREFIX, USAGE_API_PREFIX, CONSOLE_COST_PREFIX)


def drop_overlapping_reports(
    tables: ExtractedTables, file_counts: Counter[str], diagnostics: ScanDiagnostics
) -> ExtractedTables:
    """Remove the rows of `tables` whose day a report of higher precedence also covers."""
    formats = [name for name in _REPORT_FORMATS if file_counts[name]]
    if len(formats) < 2 or "time_s" not in tables.tasks.column_names:
        return tables
    days = np.floor(to_float_array(tables.tasks["time_s"]) / SECONDS_PER_DAY)
    is_kept = np.ones(len(days), bool)
    covered_days = np.empty(0)
    for format_name in formats:
        is_in_report = to_bool_array(pc.starts_with(tables.tasks["id"], f"{format_name} "))
        is_redundant = is_in_report & np.isin(days, covered_days)
        covered_days = np.union1d(covered_days, days[is_in_report])
        is_kept &= ~is_redundant
        cost_usd = None
        if "cost_usd" in tables.calls.column_names:
            is_skipped_call = is_redundant[tables.calls["task"].to_numpy()]
            cost_usd = float(np.nansum(to_float_array(tables.calls["cost_usd"])[is_skipped_call]))
        diagnostics.count_warning(
            "overlapping_report_skipped",
            f"Skipped {{count}} of the {format_name} rows, because a usage report covers the same "
            f"days. Their logged cost is {format_usd(cost_usd) if cost_usd else 'unknown'}. "
            "If the reports are of different workspaces, run each one separately.",
            count=int(is_redundant.sum()),
            format=format_name,
            cost_usd=cost_usd or None,
        )
    return tables.filter_tasks(is_kept)
