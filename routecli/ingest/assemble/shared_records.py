"""Collect the records that share an id with another, in an order that their contents determine."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base import call_status
from routecli.base.arrays import (
    Array,
    Bools,
    Floats,
    HashKeys,
    Ints,
    build_mask,
    has_any,
    is_constant,
    take,
    take_with_default,
)
from routecli.base.arrow import to_bool_array
from routecli.base.hashing import combine_hashes, hash_text
from routecli.catalog.model import ModelInfo
from routecli.catalog.rates import ServiceTier
from routecli.ingest.assemble.row_groups import find_best_rows, hash_rows, number_groups
from routecli.workload.schema import LABEL_FIELDS, ORIGIN_FIELDS, CallPurpose
from routecli.workload.tables import CategoricalColumn, ColumnTable, OutcomeTable, TaskTable
from routecli.workload.task_keys import hash_string_column

# The columns of `OutcomeTable` that say where a call is, and not what it is.
_LOCATION_COLUMNS = ("task", "locator", "position")


class RecordIds(msgspec.Struct, frozen=True):
    """The identifiers of each record, other than its task key. Absent hashes are 0."""

    has_id: Bools
    is_provider_id: Bools
    call_key: HashKeys
    request_key: HashKeys


@dataclass(frozen=True)
class SharedRecords(ColumnTable):
    """The records whose task key or request key is not unique, earliest first.

    The fields from `model` on describe the record's first call, if it has one.

    Attributes:
        row: The record's index in the task table.
        key: Its task key.
        has_id: Whether `key` is the hash of an `id`, and not of the record's contents.
        is_provider_id: Whether that id is a provider's.
        call_key: The hash of `call_id`, or 0.
        request_key: The hash of `request_id`, or 0.
        call_row: The row of its first call in the outcome table, or -1.
        is_answer: Whether that call is a top-level answer, or an attempt at one.
        origin_codes: The codes of `ORIGIN_FIELDS`, by field.
        model: An integer that all the aliases of the model share.
        is_sample: Whether the call has a sampling weight.
    """

    row: Ints
    key: HashKeys
    has_id: Bools
    is_provider_id: Bools
    call_key: HashKeys
    request_key: HashKeys
    call_row: Ints
    is_answer: Bools
    time_s: Floats
    prompt_chars: Floats
    input_tokens: Floats
    is_total: Bools
    call_type: Ints
    origin_codes: dict[str, Ints]
    model: Ints
    output_tokens: Floats
    cached_tokens: Floats
    cost_usd: Floats
    status: Ints
    has_failed: Bools
    is_partial: Bools
    is_sample: Bools
    is_batch: Bools

    def __len__(self) -> int:
        return len(self.row)


def collect_shared_records(
    tasks: TaskTable, outcomes: OutcomeTable, ids: RecordIds, models: Sequence[ModelInfo]
) -> SharedRecords | None:
    """Return the records in `tasks` that share one of their `ids`, or None if there are none.

    `models` has the catalog entry of each name in `outcomes.model`.
    """
    rows = _find_shared_rows(tasks.key)
    if has_any(ids.request_key):
        request_rows = np.flatnonzero(ids.request_key)
        rows = np.union1d(rows, request_rows[_find_shared_rows(ids.request_key[request_rows])])
    if not len(rows):
        return None
    rows = _sort_rows_by_content(tasks, outcomes, rows)
    first_calls = np.full(len(tasks), -1, np.int32)
    # The last assignment to an index wins, so reversing selects the first call.
    first_calls[outcomes.task[::-1]] = np.arange(len(outcomes))[::-1]
    call_rows = first_calls[rows]

    def take_calls(column: Array, default: float = 0) -> Array:
        return take_with_default(column, call_rows, default)

    is_attempt = outcomes.has_purpose(CallPurpose.ATTEMPT)
    is_top_level = outcomes.position == 0
    records = SharedRecords(
        row=rows,
        key=tasks.key[rows],
        has_id=take(ids.has_id, rows),
        is_provider_id=take(ids.is_provider_id, rows),
        call_key=take(ids.call_key, rows),
        request_key=take(ids.request_key, rows),
        call_row=call_rows,
        is_answer=take_calls(
            is_top_level & (is_attempt | outcomes.has_purpose(CallPurpose.ANSWER))
        ),
        time_s=take(tasks.time_s, rows),
        prompt_chars=take(tasks.prompt_chars, rows),
        input_tokens=take(tasks.input_tokens, rows),
        is_total=take(tasks.is_total, rows),
        call_type=take(tasks.labels["call_type"].codes, rows),
        origin_codes={field: take(tasks.labels[field].codes, rows) for field in ORIGIN_FIELDS},
        model=take_calls(get_model_ids(outcomes, models), -2),
        output_tokens=take_calls(outcomes.output_tokens, np.nan),
        cached_tokens=take_calls(outcomes.cache_read_tokens)
        + take_calls(outcomes.cache_write_tokens),
        cost_usd=take_calls(outcomes.cost_usd, np.nan),
        status=take_calls(outcomes.status),
        has_failed=take_calls((outcomes.status != call_status.OK) | is_attempt),
        is_partial=take_calls(outcomes.is_partial),
        is_sample=~np.isnan(take_calls(outcomes.weight, np.nan)),
        is_batch=take_calls(outcomes.tier) == ServiceTier.BATCH,
    )
    has_nested_attempts = build_mask(outcomes.task[is_attempt & ~is_top_level], len(tasks))
    return _restore_answer_times(records, has_nested_attempts[rows])


def get_model_ids(outcomes: OutcomeTable, models: Sequence[ModelInfo]) -> Ints:
    """Return an integer for each of `outcomes` that is equal for all aliases of its model."""
    ids_by_code = np.unique([model.key for model in models], return_inverse=True)[1]
    return outcomes.model.map_values(ids_by_code.astype(np.int32), np.int32(-1))


def _find_shared_rows(keys: HashKeys) -> Ints:
    """Return the indices of the `keys` that occur more than once."""
    sorted_keys = np.sort(keys)
    shared_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
    if not len(shared_keys):
        return np.empty(0, np.int64)
    # Arrow uses a hash table, where `np.isin` would sort again.
    return np.flatnonzero(to_bool_array(pc.is_in(pa.array(keys), pa.array(shared_keys))))


def _sort_rows_by_content(tasks: TaskTable, outcomes: OutcomeTable, rows: Ints) -> Ints:
    """Sort `rows` by time, conversation and input size, and then by a hash of their contents."""
    conversations = tasks.labels["conversation"]
    name_ranks = np.asarray(pc.rank(pa.array(conversations.names, pa.string())), np.int64)
    # Comparing conversations assigns all the calls that a fork copied to the same session.
    conversation_ranks = conversations.take(rows).map_values(name_ranks, len(name_ranks) + 1)
    criteria = (
        take(tasks.time_s, rows),
        conversation_ranks,
        take(tasks.input_tokens, rows),
        _hash_record_contents(tasks, outcomes, rows),
    )
    return rows[np.lexsort([column for column in criteria[::-1] if not is_constant(column)])]


def _hash_record_contents(tasks: TaskTable, outcomes: OutcomeTable, rows: Ints) -> HashKeys:
    """Hash the records at `rows` with their calls.

    Metadata and features are excluded: they vary with the command, and task ids must not.
    """
    record_hashes = np.zeros(len(tasks), np.uint64)
    record_hashes[rows] = take(tasks.key, rows)
    for name in ("tools", "prompt_chars"):
        record_hashes[rows] += _hash_cells(name, take(getattr(tasks, name), rows))
    for name in LABEL_FIELDS:
        record_hashes[rows] += _hash_cells(name, tasks.labels[name].take(rows))

    call_rows = np.flatnonzero(build_mask(rows, len(tasks))[outcomes.task])
    call_hashes = np.zeros(len(call_rows), np.uint64)
    for field in fields(outcomes):
        column = getattr(outcomes, field.name)
        if isinstance(column, CategoricalColumn):
            call_hashes += _hash_cells(field.name, column.take(call_rows))
        elif isinstance(column, np.ndarray) and field.name not in _LOCATION_COLUMNS:
            call_hashes += _hash_cells(field.name, take(column, call_rows))
    np.add.at(record_hashes, outcomes.task[call_rows], combine_hashes(call_hashes, 0))
    return record_hashes[rows]


def _hash_cells(name: str, column: Array | CategoricalColumn) -> HashKeys:
    """Hash each cell of `column` with its `name`. A constant column gives one hash."""
    if isinstance(column, CategoricalColumn):
        name_hashes = hash_string_column(pa.array([*column.names, None], pa.string()))
        column = name_hashes[column.codes[:1] if is_constant(column.codes) else column.codes]
    elif is_constant(column):
        column = column[:1]
    return combine_hashes(hash_rows(column), hash_text(name))


def _restore_answer_times(records: SharedRecords, has_nested_attempts: Bools) -> SharedRecords:
    """Give each imported task the time of its answer's original row, if that is also present.

    `import` writes the time of the first attempt, with which the two would not match as copies.
    """
    if not has_nested_attempts.any():
        return records
    groups = number_groups(
        records.key, records.model, records.input_tokens, records.output_tokens, records.status
    )
    latest_rows = find_best_rows(groups, np.nan_to_num(records.time_s))
    time_s = np.where(has_nested_attempts, records.time_s[latest_rows], records.time_s)
    return replace(records, time_s=time_s)
