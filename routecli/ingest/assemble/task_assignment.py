"""Assign the records that share an id to tasks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from routecli.base.arrays import Bools, Floats, HashKeys, Ints
from routecli.base.hashing import combine_hashes
from routecli.ingest.assemble.attempts import CallRole, group_attempts
from routecli.ingest.assemble.deduplication import identify_calls
from routecli.ingest.assemble.row_groups import (
    count_occurrences,
    fill_from_group,
    find_first_rows,
    has_any_in_group,
    number_groups,
    number_subgroups,
)
from routecli.ingest.assemble.shared_records import SharedRecords


@dataclass(frozen=True)
class TaskAssignment:
    """The task of each record that shares an id. Every array has one element for each of `rows`.

    Attributes:
        rows: The records' indices in the task table, earliest first.
        primary_rows: The record that represents the task: the earliest copy of its answer.
        task_keys: A key that only the records of the task share.
        call_groups: An integer that only the copies of one call share.
        roles: The `CallRole` of the record's top-level call.
        call_ranks: Orders the answer calls of a task by time, and its other records by model.
        is_id_collision: Whether the record reuses the id of a different task.
        is_ambiguous_request: Whether it is a batch request that shares its id with a different
            request, and so cannot be joined to a result.
    """

    rows: Ints
    primary_rows: Ints
    task_keys: HashKeys
    call_groups: Ints
    roles: Ints
    call_ranks: Ints
    is_id_collision: Bools
    is_ambiguous_request: Bools


def assign_tasks(
    records: SharedRecords, rank_alternatives: Callable[[Ints], Floats]
) -> TaskAssignment:
    """Assign `records` to tasks. `rank_alternatives` is passed to `group_attempts`."""
    key_groups = number_groups(records.key)
    records = replace(records, is_provider_id=has_any_in_group(key_groups, records.is_provider_id))
    call_groups, is_reused_id = identify_calls(records)
    indices = np.arange(len(records))
    first_copies = find_first_rows(call_groups)

    # One record for each answer call, with a `request_id` if any of its copies has one.
    call_indices = np.flatnonzero(records.is_answer & (first_copies == indices))
    request_keys = fill_from_group(call_groups, records.request_key, records.request_key != 0)
    calls = replace(records, request_key=request_keys).take(call_indices)
    primaries: Ints = indices.copy()
    roles = np.full(len(records), CallRole.ALTERNATIVE, np.int8)
    call_ranks = np.zeros(len(records), np.int64)
    answers, roles[call_indices], call_ranks[call_indices] = group_attempts(
        calls, rank_alternatives
    )
    primaries[call_indices] = call_indices[answers]
    primaries = primaries[first_copies]

    is_ambiguous_request = np.zeros(len(records), bool)
    if not records.is_answer.all():
        primaries, is_ambiguous_request = _join_other_records(
            records, key_groups, call_groups, primaries
        )

    # The first task under a key keeps it, so outcomes with that id are joined to it.
    is_primary = primaries == indices
    variants = np.zeros(len(records), np.int64)
    variants[is_primary] = count_occurrences(records.key[is_primary])
    task_keys = np.where(variants > 0, combine_hashes(records.key, variants), records.key)
    is_id_collision = records.has_id & (is_reused_id | ~records.is_provider_id)
    return TaskAssignment(
        rows=records.row,
        primary_rows=records.row[primaries],
        task_keys=task_keys[primaries],
        call_groups=call_groups,
        roles=roles[first_copies],
        call_ranks=np.where(records.is_answer, call_ranks[first_copies], records.model),
        is_id_collision=is_id_collision & (variants[primaries] > 0),
        is_ambiguous_request=is_ambiguous_request,
    )


def _join_other_records(
    records: SharedRecords, key_groups: Ints, call_groups: Ints, primaries: Ints
) -> tuple[Ints, Bools]:
    """Join each record without a top-level answer, such as a batch request, to a task.

    The nth distinct record of one model under an id joins the nth task under that id.

    Returns:
        `primaries` with those records updated, and a mask of the ambiguous batch requests.
    """
    is_answer = records.is_answer
    # Answers are numbered by task, and other records by content.
    series = number_groups(key_groups, is_answer, np.where(is_answer, 0, records.model))
    members = number_groups(series, np.where(is_answer, primaries, call_groups))
    ordinals = number_subgroups(series, members)

    is_request = records.has_id & ~records.is_provider_id & (records.call_row < 0)
    is_request &= records.call_key == 0
    is_request &= has_any_in_group(key_groups, records.call_key != 0)
    is_ambiguous = is_request & has_any_in_group(key_groups, is_request & (ordinals > 0))
    # These requests merge into the first result, so that they do not count as extra tasks.
    ordinals[is_ambiguous] = 0

    groups = number_groups(key_groups, ordinals, np.where(records.has_id, -1, call_groups))
    sources = find_first_rows(groups, is_answer)
    sources = np.where(sources >= 0, sources, find_first_rows(groups, ~is_ambiguous))
    sources = np.where(sources >= 0, sources, find_first_rows(groups))
    return np.where(is_answer, primaries, primaries[sources]), is_ambiguous
