"""The in-memory workload: a table of tasks in time order, and a table of their known outcomes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa

from routecli.base.arrays import (
    Array,
    Bools,
    Floats,
    HashKeys,
    Ints,
    RowSelection,
    equals_scalar,
    find_true_rows,
    intersect_masks,
    make_constant_column,
    reuse_if_equal,
    take,
    to_slice_if_contiguous,
)
from routecli.base.call_type import CallType
from routecli.base.diagnostics import Diagnostic
from routecli.base.hashing import combine_hashes
from routecli.catalog.units import CountColumns
from routecli.workload.features import PromptFeature, ResponseFeature
from routecli.workload.schema import METADATA_PREFIX, PURPOSES, CallPurpose
from routecli.workload.task_keys import format_derived_id, hash_task_ids
lazy from routecli.workload.metadata_overflow import OVERFLOW_FIELD, get_overflow_values

# For up to this many names, one comparison pass per name is faster than `np.bincount`.
_MAX_NAMES_FOR_COMPARISON = 8
_MAX_ROWS_FOR_SCALAR_ACCESS = 100  # Arrow's `take` first concatenates all chunks of a column.
_PREFIX_ROW_COUNT = 4096  # In most columns, these rows already have every name.


@dataclass(frozen=True)
class CategoricalColumn:
    """A dictionary-encoded string column. Each of `codes` is an index into `names`, or -1."""

    codes: Ints
    names: Sequence[str]

    @classmethod
    def create_null(cls, row_count: int) -> CategoricalColumn:
        """Create a column of `row_count` nulls, which takes no memory."""
        return cls(make_constant_column(-1, row_count, np.int32), [])

    def take(self, rows: RowSelection) -> CategoricalColumn:
        return CategoricalColumn(take(self.codes, rows), self.names)

    def renumber_codes(self, row_order: Ints | None = None) -> CategoricalColumn:
        """Number the names by first appearance in `row_order`, and drop the unused ones."""
        name_count = len(self.names)
        codes = self.codes if row_order is None else self.codes[row_order]
        if not name_count or _is_numbered_by_appearance(codes, name_count):
            return self
        first_rows = np.full(name_count + 1, len(codes), np.int32)  # Code -1 is the last element.
        first_rows[codes[::-1]] = np.arange(len(codes), dtype=np.int32)[::-1]
        old_codes = np.argsort(first_rows[:-1], kind="stable")
        new_codes = np.r_[np.argsort(old_codes), -1].astype(np.int32)
        used_codes = old_codes[first_rows[old_codes] < len(codes)]
        names = [self.names[code] for code in used_codes.tolist()]
        return CategoricalColumn(new_codes[self.codes], names)

    def get_name(self, row: int) -> str | None:
        """Return the string at `row`, or None if it is null."""
        code = self.codes[row]
        return self.names[code] if code >= 0 else None

    def map_values(self, values_by_code: Sequence[Any] | Array, null_value: Any) -> Array:
        """Return `values_by_code[code]` for each row, and `null_value` for each null."""
        values = np.array([*values_by_code, null_value])  # Code -1 indexes the last element.
        if not len(self.names):
            return make_constant_column(null_value, len(self.codes), values.dtype)
        return values.take(self.codes)

    @cached_property
    def codes_by_casefolded_name(self) -> dict[str, list[int]]:
        """An index of `names` for case-insensitive lookups, which is built once per column."""
        codes_by_name: dict[str, list[int]] = {}
        for code, name in enumerate(self.names):
            codes_by_name.setdefault(name.casefold(), []).append(code)
        return codes_by_name

    def count_values(self) -> dict[str, int]:
        """Return the number of rows of each name that occurs."""
        if len(self.names) <= _MAX_NAMES_FOR_COMPARISON:
            codes = range(len(self.names))
            counts = np.array([np.count_nonzero(self.codes == code) for code in codes])
        else:
            counts = np.bincount(self.codes + 1, minlength=1)[1:]
        return {self.names[code]: int(counts[code]) for code in np.flatnonzero(counts).tolist()}


def _is_numbered_by_appearance(codes: Ints, name_count: int) -> bool:
    """Return whether all `name_count` codes occur in `codes`, and first do so in order."""
    for prefix in (codes[:_PREFIX_ROW_COUNT], codes):
        if np.diff(np.maximum.accumulate(prefix), prepend=-1).max(initial=0) > 1:
            return False
        if prefix.max(initial=-1) == name_count - 1:
            return True
    return False


class ColumnTable:
    """The base of dataclasses whose fields are columns of equal length, or dicts of them."""

    def take(self, rows: RowSelection) -> Self:
        """Select `rows` from every column."""
        table: Any = self
        columns = [take_rows(getattr(self, field.name), rows) for field in fields(table)]
        return type(self)(*columns)


def take_rows(column: Any, rows: RowSelection) -> Any:
    """Select `rows` from `column`: an array, a `CategoricalColumn`, a dict of them, or None."""
    if column is None:
        return None
    if isinstance(column, dict):
        return {name: take_rows(nested_column, rows) for name, nested_column in column.items()}
    if isinstance(column, np.ndarray):
        return take(column, rows)
    if isinstance(column, pa.ChunkedArray) and isinstance(rows, slice):
        return column[rows]
    return column.take(rows)


@dataclass(frozen=True)
class TaskTable(ColumnTable):
    """One row for each task, with only what is known before its call. Routes may read all of it.

    Attributes:
        key: A unique hash of the task's id, or of its contents if it has no id.
        explicit_id: The logged `id`. None if no task has one.
        locator: Identifies the task's record for a `RecordReader`.
        time_s: The timestamp in Unix seconds, or NaN.
        input_tokens: The size of the request, including cached tokens, or NaN.
        tools: The number of tool definitions in the request.
        prompt_chars: The length of the prompt, or NaN if there is none.
        wide_share: The estimated fraction of the prompt's tokens that are CJK.
        leaf: The logged `leaf`, or else whether no other task depends on this one.
        has_dependencies: Whether this task depends on another.
        is_total: Whether the row aggregates several calls.
        labels: The label fields, `model` and the `metadata.*` fields. In an assembled workload,
            `call_type` is a `CallType` value for every task.
        features: The values of each requested prompt feature.
    """

    key: HashKeys
    explicit_id: pa.ChunkedArray | None
    locator: Ints
    time_s: Floats
    input_tokens: Floats
    tools: Floats
    prompt_chars: Floats
    wide_share: Floats
    leaf: Bools
    has_dependencies: Bools
    is_total: Bools
    labels: Mapping[str, CategoricalColumn]
    features: Mapping[PromptFeature, Any]

    def __len__(self) -> int:
        return len(self.key)

    def get_label_column(self, field: str) -> CategoricalColumn:
        """Return the labels of `field`, which are all null if the workload lacks it."""
        if column := self.labels.get(field):
            return column
        overflow = self.labels.get(OVERFLOW_FIELD)
        if not overflow or not field.startswith(METADATA_PREFIX):
            return CategoricalColumn.create_null(len(self))
        values = pa.array(get_overflow_values(overflow.names, field), pa.string())
        encoded = values.dictionary_encode()
        codes = overflow.map_values(encoded.indices.fill_null(-1).to_pylist(), -1)
        return CategoricalColumn(codes.astype(np.int32), encoded.dictionary.to_pylist())

    def get_ids(self, rows: Ints) -> list[str]:
        """Return the id of each of `rows`: the logged one, or else one derived from its key."""
        keys = self.key[rows].tolist()
        if self.explicit_id is None:
            return list(map(format_derived_id, keys))
        if len(rows) <= _MAX_ROWS_FOR_SCALAR_ACCESS:
            explicit_ids = [self.explicit_id[row].as_py() for row in rows.tolist()]
        else:
            explicit_ids = self.explicit_id.take(rows).to_pylist()
        return [
            explicit_id or format_derived_id(key)
            for explicit_id, key in zip(explicit_ids, keys, strict=True)
        ]

    def find_rows_by_id(self, ids: pa.Array) -> Ints:
        """Return the row of the task with each of `ids`, or -1."""
        keys = hash_task_ids(ids)
        positions = np.searchsorted(self.key, keys, sorter=self._rows_sorted_by_key)
        # A key above the maximum wraps to position 0, where the comparison fails.
        rows = self._rows_sorted_by_key[positions % len(self)]
        return np.where(self.key[rows] == keys, rows, -1)

    @cached_property
    def _rows_sorted_by_key(self) -> Ints:
        return np.argsort(self.key)

    @cached_property
    def is_chat(self) -> Bools:
        """Whether each task is a chat call, and so can be routed and scored."""
        call_types = self.get_label_column("call_type")
        is_chat_by_code = [name == CallType.CHAT for name in call_types.names]
        if all(is_chat_by_code):
            return make_constant_column(True, len(self), bool)
        return call_types.map_values(is_chat_by_code, True)

    @cached_property
    def conversation_key(self) -> HashKeys:
        """A hash of each task's conversation, or the task's own key if it has none."""
        conversations = self.get_label_column("conversation")
        if not conversations.names:
            return self.key
        name_hashes = hash_task_ids(pa.array(conversations.names, pa.string()))
        keys_by_code = combine_hashes(name_hashes, 1)
        return np.where(conversations.codes >= 0, keys_by_code[conversations.codes], self.key)

    @cached_property
    def conversation_index(self) -> Ints:
        """The same grouping as `conversation_key`, as small non-negative integers."""
        conversations = self.get_label_column("conversation")
        singleton_indices = np.arange(len(self), dtype=np.int32) + len(conversations.names)
        return np.where(conversations.codes >= 0, conversations.codes, singleton_indices)


@dataclass(frozen=True)
class OutcomeTable(ColumnTable, CountColumns):
    """One row for each known call, from the logs or from an outcomes file.

    Unknown numbers are NaN, except that a missing count other than input or output is 0. The
    columns that are not listed here are the `CallRecord` fields of the same name.

    Attributes:
        task: The call's row in the `TaskTable`.
        locator: Identifies the record that holds the call, or -1 for an outcomes file.
        position: 0 for a record's top-level call, or the one-based index of a nested call.
        purpose: An index into `PURPOSES`.
        is_recorded: Whether this is the task's logged answer, an earlier attempt at it, or an
            auxiliary call of either. A task's attempts are in time order.
        is_selected: Whether a router chose this call, so that it is not a random sample.
        tier: A `ServiceTier`.
        region: A `Region`.
        is_truncated: Whether `finish_reason` shows that the output reached its token limit.
        status: 0 for success, or the error's status code.
        features: The values of each requested response feature.
    """

    task: Ints
    locator: Ints
    position: Ints
    model: CategoricalColumn
    purpose: Ints
    context: CategoricalColumn
    is_recorded: Bools
    is_selected: Bools
    weight: Floats
    sequential_max_sample: Floats
    cost_checkpoints: Floats
    population: CategoricalColumn
    reasoning_effort: CategoricalColumn
    context_tokens: Floats
    requests: Floats
    tier: Ints
    region: Ints
    is_charged: Bools
    is_partial: Bools
    is_truncated: Bools
    status: Ints
    cost_usd: Floats
    latency_ms: Floats
    score: Floats
    scored_by: CategoricalColumn
    confidence: Floats
    check_passed: Floats
    features: Mapping[ResponseFeature, Any]

    def __len__(self) -> int:
        return len(self.task)

    def has_purpose(self, purpose: CallPurpose) -> Bools:
        """Return a mask of the calls made for `purpose`."""
        return equals_scalar(self.purpose, PURPOSES.index(purpose))

    def count_answers_by_model(self) -> dict[str, int]:
        """Return the number of answer calls of each model."""
        answer_rows = find_true_rows(self.has_purpose(CallPurpose.ANSWER))
        return self.model.take(answer_rows).count_values()


class RecordReader(Protocol):
    """Rereads log records, with their text, by locator.

    `ingest.scan.ScanPlan` implements it. The types of `ingest` appear as `Any`, because this
    package must not import that one.
    """

    @property
    def sources(self) -> Sequence[Any]:
        """The `SourceFile`s that the workload was read from."""

    @property
    def options(self) -> Any:
        """The `ReadOptions` that the sources were read with."""

    def read_records(self, locators: Ints) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each of `locators` with its record, in file order."""

    def read_batches(self, locators: Ints) -> Iterator[tuple[Any, Ints, Ints]]:
        """Yield each `RawBatch` that has some of `locators`, with those locators and their rows."""


@dataclass(frozen=True)
class Workload:
    """The deduplicated tasks and calls of a set of logs.

    Attributes:
        tasks: The tasks, in time order.
        outcomes: Their known calls.
        dependencies: The (task, dependency) rows, of shape (edge_count, 2), in topological order.
        record_reader: Rereads the text that the scan dropped.
        formats: The number of files read, by log format.
        skipped_rows: The number of invalid rows that were skipped.
        merged_rows: The number of duplicate rows that were merged into another.
        warnings: The warnings from reading and filtering the logs.
        unfiltered: The workload before `--where`, `--since`, `--until` or `--month`, whose samples
            stay in use.
        unmatched_sample: The sampled outcomes whose tasks are in other logs, such as those of the
            previous month.
    """

    tasks: TaskTable
    outcomes: OutcomeTable
    dependencies: Ints
    record_reader: RecordReader
    formats: Mapping[str, int]
    skipped_rows: int
    merged_rows: int
    warnings: tuple[Diagnostic, ...]
    unfiltered: Workload | None = None
    unmatched_sample: Workload | None = None

    @cached_property
    def reference_call_index(self) -> Ints:
        """The row of each task's recorded call, else of its first answer in the logs, else -1."""
        outcomes = self.outcomes
        is_answer = outcomes.has_purpose(CallPurpose.ANSWER)
        is_logged_answer = intersect_masks(is_answer, outcomes.locator >= 0)
        reference_rows: Ints = np.full(len(self.tasks), -1, np.int32)
        # The last assignment to an index wins: recorded calls over others, and earlier over later.
        for is_recorded in (False, True):
            is_candidate = equals_scalar(outcomes.is_recorded, is_recorded)
            rows = np.flatnonzero(intersect_masks(is_logged_answer, is_candidate))[::-1]
            reference_rows[outcomes.task[rows]] = rows
        return reuse_if_equal(reference_rows, outcomes.task)  # Both are often the row numbers.

    @cached_property
    def reference_calls(self) -> OutcomeTable:
        """Each task's reference call. Rows are meaningless where `reference_call_index` is -1."""
        if not len(self.outcomes):
            return self.outcomes
        return self.outcomes.take(to_slice_if_contiguous(self.reference_call_index))

    def select_tasks(self, rows: Ints) -> Workload:
        """Keep the tasks at `rows`, which must be ascending, and their calls and mutual edges."""
        new_task_rows = np.full(len(self.tasks), -1, np.int32)
        new_task_rows[rows] = np.arange(len(rows))
        call_task_rows = new_task_rows[self.outcomes.task]
        kept_call_rows = np.flatnonzero(call_task_rows >= 0)
        outcomes = self.outcomes.take(to_slice_if_contiguous(kept_call_rows))
        edges = new_task_rows[self.dependencies]
        return replace(
            self,
            tasks=self.tasks.take(to_slice_if_contiguous(rows)),
            outcomes=replace(outcomes, task=call_task_rows[kept_call_rows]),
            dependencies=edges[(edges >= 0).all(axis=1)],
        )

    def add_warnings(self, *warnings: Diagnostic) -> Workload:
        """Return a copy of this workload with `warnings` appended."""
        return replace(self, warnings=(*self.warnings, *warnings))

    def read_records(self, rows: Ints) -> Iterator[tuple[int, dict[str, Any]]]:
        """Reread the tasks at `rows`, and yield each row with its full record, in file order."""
        locators = self.tasks.locator[rows]
        rows_by_locator = dict(zip(locators.tolist(), rows.tolist(), strict=True))
        for locator, record in self.record_reader.read_records(locators):
            yield rows_by_locator[locator], record
