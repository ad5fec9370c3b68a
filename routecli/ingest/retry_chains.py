"""Link the attempts at one request in logs that have no id for the request.

A reader sets `retry_scope` on calls that have the same parent and the same prompt. That alone does
not make them attempts, because an application may send one prompt many times. A call is a retry
only if it follows a failed call of its scope.
"""

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Bools, Floats, HashKeys
from routecli.base.hashing import combine_hashes
from routecli.ingest.extract.extracted_tables import ExtractedTables

# The longest time from the end of a failed call to the start of its retry. The OpenAI client obeys
# a `Retry-After` of up to 120 s.
MAX_RETRY_DELAY_S = 150.0
# A client may record the end of a failed call after it has started the retry.
_MAX_OVERLAP_S = 1.0


def link_retries(tables: ExtractedTables) -> ExtractedTables:
    """Give each failed call in `tables` and its retry the same `request_id`."""
    if "retry_scope" not in tables.tasks.column_names:
        return tables
    scopes = tables.tasks["retry_scope"].fill_null(0).to_numpy()
    records = tables.tasks.drop_columns("retry_scope")
    calls = tables.calls
    if "status" not in calls.column_names or "time_s" not in records.column_names:
        return ExtractedTables(records, calls)

    is_failed_call = calls["status"].fill_null(0).to_numpy() != 0
    failed_rows = calls["task"].to_numpy()[is_failed_call]
    start_times_s = records["time_s"].to_numpy()
    failure_times_s = np.full(len(records), np.nan)
    failure_times_s[failed_rows] = start_times_s[failed_rows]
    if "latency_ms" in calls.column_names:
        latencies_ms = calls["latency_ms"].to_numpy()[is_failed_call]
        failure_times_s[failed_rows] += np.nan_to_num(latencies_ms) / 1000

    is_candidate = (scopes != 0) & np.isin(scopes, scopes[failed_rows]) & ~np.isnan(start_times_s)
    rows = np.flatnonzero(is_candidate)
    if not len(rows):
        return ExtractedTables(records, calls)
    chain_keys, is_chained = _find_chains(
        scopes[rows], records["key"].to_numpy()[rows], start_times_s[rows], failure_times_s[rows]
    )
    request_keys = np.zeros(len(records), np.uint64)
    if "request_id" in records.column_names:
        request_keys[:] = records["request_id"].fill_null(0).to_numpy()
        records = records.drop_columns("request_id")
    request_keys[rows[is_chained]] = chain_keys[is_chained]
    return ExtractedTables(records.append_column("request_id", pa.array(request_keys)), calls)


def _find_chains(
    scopes: HashKeys, keys: HashKeys, start_times_s: Floats, failure_times_s: Floats
) -> tuple[HashKeys, Bools]:
    """Chain each failed call to the first call of its scope that starts after it.

    Args:
        scopes: The hashed `retry_scope` of each record.
        keys: The hashed id of each record. Copies of one call have the same key and start time.
        start_times_s: The start of each call.
        failure_times_s: The end of each call, or NaN if it succeeded.

    Returns:
        A key that the records of one chain share, and a mask of the chains with several calls.
    """
    order = np.lexsort((keys, np.isnan(failure_times_s), start_times_s, scopes))
    chain_keys = combine_hashes(combine_hashes(keys, 0), start_times_s.view(np.uint64))
    first_copies: dict[int, int] = {}
    retried_chain_keys = []
    pending_rows: list[int] = []  # The failed calls that have no retry yet, oldest first.
    for row in order.tolist():
        first_copy = first_copies.setdefault(int(chain_keys[row]), row)
        if first_copy != row:
            chain_keys[row] = chain_keys[first_copy]
            continue
        start_time_s = start_times_s[row]
        while pending_rows and (
            scopes[pending_rows[0]] != scopes[row]
            or start_time_s > failure_times_s[pending_rows[0]] + MAX_RETRY_DELAY_S
        ):
            del pending_rows[0]
        if pending_rows and _can_retry(pending_rows[0], row, start_times_s, failure_times_s):
            chain_keys[row] = chain_keys[pending_rows.pop(0)]
            retried_chain_keys.append(chain_keys[row])
        if not np.isnan(failure_times_s[row]):
            pending_rows.append(row)
    return chain_keys, np.isin(chain_keys, np.array(retried_chain_keys, np.uint64))


def _can_retry(failed_row: int, row: int, start_times_s: Floats, failure_times_s: Floats) -> bool:
    """Return whether the call at `row` starts when the call at `failed_row` has ended."""
    duration_s = failure_times_s[failed_row] - start_times_s[failed_row]
    overlap_s = failure_times_s[failed_row] - start_times_s[row]
    return bool(overlap_s <= min(_MAX_OVERLAP_S, duration_s / 2))
