"""Checks which tasks have a request that can be sent, in parallel if there are many."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from routecli.base.arrays import Floats, Ints
from routecli.base.preloading import schedule_preload
from routecli.ingest.executors import Executor
from routecli.ingest.split_reader import LOCATOR_ROW_BITS
from routecli.live.litellm_patches import import_litellm
from routecli.live.request_rebuilding import ExclusionReason, rebuild_request
from routecli.workload.tables import RecordReader, Workload

_TASKS_PER_JOB = 12_500  # About half a second of work on short prompts.


class _CheckJob(NamedTuple):
    """The columns of some tasks, in file order."""

    locators: Ints
    input_tokens: Floats
    tool_counts: Floats


def iter_exclusion_reasons(
    workload: Workload, rows: Ints, executor: Executor | None = None
) -> Iterator[tuple[int, ExclusionReason | None]]:
    """Yield each of `rows` in file order, with the reason why it cannot be sent, if any.

    `executor` runs the checks if there are several jobs. By default, this process does.
    """
    tasks = workload.tasks
    rows = rows[np.argsort(tasks.locator[rows], kind="stable")]
    row_groups = _split_into_jobs(rows, tasks.locator[rows]) if executor else [rows]
    jobs = [
        _CheckJob(tasks.locator[group], tasks.input_tokens[group], tasks.tools[group])
        for group in row_groups
    ]
    run_job = partial(_check_requests, workload.record_reader)
    job_results: Iterator[list[ExclusionReason | None]] = map(run_job, jobs)
    if executor and len(jobs) > 1:
        schedule_preload("litellm", import_litellm)
        job_results = executor.map(run_job, jobs)
    for group, reasons in zip(row_groups, job_results, strict=True):
        yield from zip(group.tolist(), reasons, strict=True)


def _split_into_jobs(rows: Ints, locators: Ints) -> list[Ints]:
    """Divide `rows`, whose `locators` are ascending, so that no file split is read by two jobs."""
    split_indices = locators >> LOCATOR_ROW_BITS
    job_starts = np.unique(np.searchsorted(split_indices, split_indices[::_TASKS_PER_JOB]))
    return np.split(rows, job_starts[1:])


def _check_requests(reader: RecordReader, job: _CheckJob) -> list[ExclusionReason | None]:
    """Reread the tasks of `job` with `reader`, and return the exclusion reason of each."""
    records = (record for _, record in reader.read_records(job.locators))
    requests = map(
        rebuild_request, records, job.input_tokens.tolist(), job.tool_counts.tolist(), strict=True
    )
    return [request if isinstance(request, ExclusionReason) else None for request in requests]
