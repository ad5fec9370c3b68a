"""The seeded, stratified sample of tasks that a live run sends, and its sampling weights."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Bools, Ints, iter_groups
from routecli.base.errors import InputError
from routecli.base.formatting import format_count
from routecli.base.hashing import draw_uniform
from routecli.ingest.executors import Executor
from routecli.live.request_rebuilding import ExclusionReason, rebuild_request
from routecli.live.sendability import iter_exclusion_reasons
from routecli.replay.recorded_calls import find_client_errors
from routecli.workload.chat.request import ChatRequest
from routecli.workload.tables import TaskTable, Workload
from routecli.workload.task_keys import format_derived_id

MAX_LIVE_TASKS = 100_000  # The text of every sampled task is held in memory.


@dataclass(frozen=True)
class SampledTask:
    """A task with its rebuilt request. `row` is its index in the workload."""

    row: int
    id: str
    chat_request: ChatRequest
    reference: Any
    recorded_output_tokens: float = 0  # 0 if unknown.

    @property
    def content_hash(self) -> str:
        return self.chat_request.content_hash[:12]


@dataclass(frozen=True)
class TaskSample:
    """A stratified random sample of a workload's sendable tasks.

    Attributes:
        rows: The sampled rows, in an order in which every prefix is also a stratified sample.
        is_sendable: A mask over all tasks, which is False for those that were not examined.
        exclusion_counts: The number of examined tasks that cannot be sent, by reason.
        examined_task_count: The number of tasks that were checked for whether they can be sent.
    """

    rows: Ints
    is_sendable: Bools
    exclusion_counts: Counter[ExclusionReason]
    examined_task_count: int

    @cached_property
    def is_sampled(self) -> Bools:
        """A mask of `rows` over all tasks."""
        is_sampled = np.zeros(len(self.is_sendable), bool)
        is_sampled[self.rows] = True
        return is_sampled

    @property
    def is_exhaustive(self) -> bool:
        """Whether the sample contains every sendable task of the workload."""
        has_examined_all = self.examined_task_count == len(self.is_sendable)
        return has_examined_all and len(self.rows) == int(self.is_sendable.sum())


class SampleWeights:
    """Post-stratification weights: a category's chat task count divided by its sample size."""

    def __init__(self, tasks: TaskTable, sample: TaskSample) -> None:
        self._strata = tasks.get_label_column("category").codes + 1  # 0 is no category.
        self._population_sizes = np.bincount(self._strata, tasks.is_chat)
        self._sample_sizes = np.bincount(self._strata[sample.rows])

    def get_planned_weight(self, row: int) -> float:
        """Return the weight of the task at `row`, assuming that the whole sample is completed."""
        stratum = int(self._strata[row])
        return self._compute_weight(stratum, int(self._sample_sizes[stratum]))

    def compute_weights(self, rows: Iterable[int]) -> list[float]:
        """Compute the weight of each of `rows`, which together are one realized sample."""
        strata = [int(self._strata[row]) for row in rows]
        sample_sizes = Counter(strata)
        return [self._compute_weight(stratum, sample_sizes[stratum]) for stratum in strata]

    def _compute_weight(self, stratum: int, sample_size: int) -> float:
        return round(float(self._population_sizes[stratum] / sample_size), 6)


def draw_task_sample(
    workload: Workload, size: int | None, seed: int, executor: Executor | None = None
) -> TaskSample:
    """Sample `size` of the sendable tasks in `workload`, or all of them if `size` is None.

    `executor` checks the requests of a large workload in parallel.
    """
    tasks = workload.tasks
    requested_count = min(size or len(tasks), len(tasks))
    if requested_count > MAX_LIVE_TASKS:
        raise InputError(
            f"a live run sends at most {MAX_LIVE_TASKS:,} tasks, but {requested_count:,} were "
            "requested. Set a smaller --sample: a few hundred tasks are enough for an estimate."
        )
    is_candidate, exclusion_counts = _find_candidates(workload)
    is_sendable = np.zeros(len(tasks), bool)
    # Rebuilding every request of a large log takes minutes, so only a random subset is examined.
    examined_rows = shuffle_stratified(tasks, is_candidate, seed)[:MAX_LIVE_TASKS]
    for row, reason in iter_exclusion_reasons(workload, examined_rows, executor):
        if reason:
            exclusion_counts[reason] += 1
        else:
            is_sendable[row] = True
    exclusion_counts = +exclusion_counts  # Drop the zero counts.
    if not is_sendable.any():
        raise InputError(
            f"no task can be sent: {format_exclusions(exclusion_counts)}. Live calls require a "
            "log with complete requests, including their `messages` and `tools`."
        )
    return TaskSample(
        rows=shuffle_stratified(tasks, is_sendable, seed)[:size],
        is_sendable=is_sendable,
        exclusion_counts=exclusion_counts,
        examined_task_count=len(examined_rows) + int((~is_candidate).sum()),
    )


def _find_candidates(workload: Workload) -> tuple[Bools, Counter[ExclusionReason]]:
    """Return a mask of the tasks that may be sendable, and count the others by reason."""
    tasks = workload.tasks
    masks_by_reason = {
        ExclusionReason.NOT_CHAT: ~tasks.is_chat,
        ExclusionReason.AGGREGATE_ROW: tasks.is_total,
        ExclusionReason.CLIENT_ERROR: find_client_errors(workload),
    }
    is_candidate = np.ones(len(tasks), bool)
    exclusion_counts: Counter[ExclusionReason] = Counter()
    for reason, is_excluded in masks_by_reason.items():
        exclusion_counts[reason] = int((is_candidate & is_excluded).sum())
        is_candidate &= ~is_excluded
    return is_candidate, exclusion_counts


def format_exclusions(exclusion_counts: Counter[ExclusionReason]) -> str:
    """Format `exclusion_counts` as "2 tasks with ...; 1 task with ...", most frequent first."""
    return "; ".join(
        f"{format_count(count, 'task')} with {reason}"
        for reason, count in exclusion_counts.most_common()
    )


def read_sendable_tasks(workload: Workload, rows: Ints) -> dict[int, SampledTask]:
    """Read the tasks at `rows`, and return the sendable ones by row."""
    ids_by_row = dict(zip(rows.tolist(), _get_unique_ids(workload.tasks, rows), strict=True))
    return {
        row: SampledTask(
            row,
            ids_by_row[row],
            request,
            record.get("reference"),
            _get_output_tokens(workload, row),
        )
        for row, request, record in _iter_rebuilt_requests(workload, rows)
        if isinstance(request, ChatRequest)
    }


def _get_unique_ids(tasks: TaskTable, rows: Ints) -> list[str]:
    """Return an ID for each of `rows` that joins to that row, even if a server reused its ID."""
    task_ids = tasks.get_ids(rows)
    joined_rows = tasks.find_rows_by_id(pa.array(task_ids, pa.string()))
    for index in np.flatnonzero(joined_rows != rows).tolist():
        task_ids[index] = format_derived_id(int(tasks.key[rows[index]]))
    return task_ids


def _get_output_tokens(workload: Workload, row: int) -> float:
    """Return the output tokens of the recorded answer to the task at `row`, or 0 if unknown."""
    call_index = workload.reference_call_index[row]
    if call_index < 0:
        return 0
    return float(np.nan_to_num(workload.outcomes.output_tokens[call_index]))


def _iter_rebuilt_requests(
    workload: Workload, rows: Ints
) -> Iterator[tuple[int, ChatRequest | ExclusionReason, dict[str, Any]]]:
    """Yield each of `rows` with its request or exclusion reason, and its log record."""
    tasks = workload.tasks
    for row, record in workload.read_records(rows):
        yield row, rebuild_request(record, tasks.input_tokens[row], tasks.tools[row]), record


def shuffle_stratified(tasks: TaskTable, is_eligible: Bools, seed: int) -> Ints:
    """Order the eligible rows so that every prefix is a random sample stratified by category.

    One task of each category comes first, and the rest are apportioned by the Sainte-Laguë
    method. A larger sample therefore contains every smaller one, and reuses its outcomes.
    """
    rows = np.flatnonzero(is_eligible)
    rows = rows[np.argsort(draw_uniform(tasks.key[rows], seed, "sample"))]
    sort_keys = np.empty(len(rows))
    for _, indices in iter_groups(tasks.get_label_column("category").codes[rows]):
        sort_keys[indices] = (np.arange(len(indices)) + 0.5) / len(indices)
        sort_keys[indices[0]] = -len(indices)
    return rows[np.argsort(sort_keys, kind="stable")]
