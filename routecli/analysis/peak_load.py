"""The peak requests and tokens per clock minute of one model's calls."""

from typing import NamedTuple

import numpy as np

from routecli.analysis.task_totals import MAX_UNKNOWN_SHARE
from routecli.base.arrays import Floats, Ints, has_any, sum_by_group, take, to_slice_if_contiguous
from routecli.replay.ledger import Ledger
from routecli.workload.run_table import RunTable


class PeakLoad(NamedTuple):
    """The most requests, and the most input plus output tokens, in any one clock minute."""

    rpm: int | None = None
    tpm: int | None = None


def compute_peak_load(ledger: Ledger, rows: slice) -> PeakLoad:
    """Compute the peaks of `rows` of the calls in `ledger`, failed calls included.

    An aggregate row, a whole run and an undated task belong to no minute. A peak is unknown if more
    than `MAX_UNKNOWN_SHARE` of the requests have no minute or, for tokens, no count.
    """
    calls = ledger.calls
    tasks = ledger.tasks
    task_rows = calls.task[rows]
    if not len(task_rows) or np.isnan(tasks.time_s[0]) or isinstance(ledger.outcomes, RunTable):
        return PeakLoad()
    minutes = take(tasks.time_s, to_slice_if_contiguous(task_rows)) / 60
    token_columns = [calls.input_tokens[rows], calls.output_tokens[rows]]
    if np.isnan(tasks.time_s[-1]) or has_any(tasks.is_total):
        has_minute = ~np.isnan(minutes) & ~tasks.is_total[task_rows]
        if np.average(~has_minute, weights=np.fmax(calls.requests[rows], 1)) > MAX_UNKNOWN_SHARE:
            return PeakLoad()
        minutes = minutes[has_minute]
        token_columns = [column[has_minute] for column in token_columns]

    # The calls of each branch are in time order, so there are few runs of equal minutes.
    np.floor(minutes, out=minutes)
    run_starts = np.r_[0, np.flatnonzero(minutes[1:] != minutes[:-1]) + 1]
    _, minute_codes = np.unique(minutes[run_starts], return_inverse=True)
    peak_rpm = round(sum_by_group(minute_codes, np.diff(run_starts, append=len(minutes))).max())
    run_tokens = sum(_sum_runs(column, run_starts) for column in token_columns)
    peak_tpm = sum_by_group(minute_codes, np.asarray(run_tokens)).max()
    return PeakLoad(peak_rpm, None if np.isnan(peak_tpm) else round(peak_tpm))


def _sum_runs(tokens: Floats, run_starts: Ints) -> Floats:
    """Sum `tokens` from each of `run_starts`. The mean replaces a small share of NaN values."""
    sums = np.add.reduceat(tokens, run_starts, dtype=np.float64)
    if np.isnan(sums).any() and np.isnan(tokens).mean() <= MAX_UNKNOWN_SHARE:
        return _sum_runs(np.nan_to_num(tokens, nan=float(np.nanmean(tokens))), run_starts)
    return sums
