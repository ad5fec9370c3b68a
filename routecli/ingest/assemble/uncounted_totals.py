"""Warn about the rows of totals that do not state how many calls they aggregate."""

import numpy as np
import pyarrow as pa

from routecli.base.arrow import to_bool_array, to_float_array
from routecli.ingest.read_context import ScanDiagnostics


def report_uncounted_totals(calls: pa.Table, diagnostics: ScanDiagnostics) -> None:
    """Count in `diagnostics` the rows of `calls` that have `is_total` and no `requests`."""
    if "is_total" not in calls.column_names:
        return
    is_uncounted = to_bool_array(calls["is_total"])
    if "requests" in calls.column_names:
        is_uncounted = is_uncounted & np.isnan(to_float_array(calls["requests"]))
    diagnostics.count_warning(
        "call_count_unknown",
        "The number of calls is not logged for {count} of the total rows. Each counts as one "
        "call, so call counts are lower bounds and per-call averages are too high.",
        count=int(is_uncounted.sum()),
    )
