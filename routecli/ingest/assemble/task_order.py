"""Sort tasks by time, and break ties by content, so that row order is irrelevant."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import (
    HashKeys,
    Ints,
    build_mask,
    has_any,
    is_constant,
    take,
    to_slice_if_contiguous,
)
from routecli.base.arrow import to_bool_array
from routecli.workload.tables import OutcomeTable, TaskTable
from routecli.workload.task_keys import DERIVED_ID_PREFIX

_ID_SUFFIX_BYTES = 7  # With one byte for the length, this fills a uint64.
_MAX_ID_LENGTH = 255


def sort_task_rows(tasks: TaskTable, outcomes: OutcomeTable, rows: Ints) -> Ints:
    """Sort the `rows` of `tasks` by timestamp, with those that have none last.

    Among equal timestamps, a task whose `outcomes` read the prompt cache follows one that may have
    written it. Other ties are sorted by id and then by key. Tied turns of a conversation are then
    sorted by input size.
    """
    times_s = take(tasks.time_s, to_slice_if_contiguous(rows))
    if len(rows) < 2 or (times_s[1:] > times_s[:-1]).all():
        return rows
    if not is_constant(times_s) and not (times_s[1:] >= times_s[:-1]).all():
        order = np.argsort(times_s)
        rows = rows[order]
        times_s = times_s[order]

    ties_previous = np.r_[False, (times_s[1:] == times_s[:-1]) | np.isnan(times_s[:-1])]
    is_tied = ties_previous | np.r_[ties_previous[1:], False]
    if not is_tied.any():
        return rows
    tie_groups = np.cumsum(~ties_previous[is_tied], dtype=np.uint32)
    tied_rows = _sort_by_id(tasks, rows[is_tied], tie_groups)
    if has_any(outcomes.cache_read_tokens):
        is_cache_hit = outcomes.is_recorded & (outcomes.cache_read_tokens > 0)
        reads_cache = build_mask(outcomes.task[is_cache_hit], len(tasks)) & ~np.isnan(tasks.time_s)
        order = np.argsort(tie_groups * np.int64(2) + reads_cache[tied_rows], kind="stable")
        tied_rows = tied_rows[order]
    rows = rows.copy()
    rows[is_tied] = _sort_turns_by_input(tasks, tied_rows, tie_groups)
    return rows


def _sort_by_id(tasks: TaskTable, rows: Ints, tie_groups: Ints) -> Ints:
    """Sort `rows` within each of the ascending `tie_groups` by id, and then by key."""
    selection = to_slice_if_contiguous(rows)
    criteria = {"tie_group": tie_groups}
    if tasks.explicit_id is not None:
        ids = tasks.explicit_id
        ids = ids[selection] if isinstance(selection, slice) else ids.take(rows)
        id_ranks = np.concatenate([_rank_ids(chunk) for chunk in ids.chunks])
        if ((id_ranks[1:] > id_ranks[:-1]) | (tie_groups[1:] > tie_groups[:-1])).all():
            return rows
        criteria["id"] = id_ranks
    criteria["key"] = take(tasks.key, selection)
    if len(criteria) == 2 and tie_groups[0] == tie_groups[-1]:
        return rows[np.argsort(criteria["key"])]  # Keys are unique, and this sort is the fastest.
    sort_keys = [(name, "ascending") for name in criteria]
    return rows[np.asarray(pc.sort_indices(pa.table(criteria), sort_keys))]


def _rank_ids(ids: pa.Array) -> HashKeys:
    """Pack the length and the last bytes of each of `ids` into an integer, so `t9` is below `t10`.

    A null or derived id gives 0.
    """
    _, offsets_buffer, data_buffer = (ids := ids.cast(pa.string())).buffers()
    if not data_buffer or not len(ids):
        return np.zeros(len(ids), np.uint64)
    offsets = np.frombuffer(offsets_buffer, np.int32)[ids.offset : ids.offset + len(ids) + 1]
    data = np.frombuffer(data_buffer, np.uint8)
    lengths = np.diff(offsets)
    packed = np.empty((len(ids), _ID_SUFFIX_BYTES + 1), np.uint8)  # Little-endian.
    for index in range(_ID_SUFFIX_BYTES):
        packed[:, index] = data.take(offsets[1:] - 1 - index, mode="clip") * (lengths > index)
    packed[:, -1] = np.minimum(lengths, _MAX_ID_LENGTH)
    is_logged = to_bool_array(pc.invert(pc.starts_with(ids, DERIVED_ID_PREFIX)))
    return np.asarray(packed.view("<u8").ravel() * is_logged)


def _sort_turns_by_input(tasks: TaskTable, rows: Ints, tie_groups: Ints) -> Ints:
    """Permute the `rows` of each conversation in each of `tie_groups` into growing input size."""
    conversations = tasks.get_label_column("conversation")
    if not conversations.names:
        return rows
    codes = conversations.codes[rows]
    positions = np.flatnonzero(codes >= 0)
    turn_groups = tie_groups[positions].astype(np.int64) * len(conversations.names)
    turn_groups += codes[positions]
    order = np.argsort(turn_groups, kind="stable")
    positions = positions[order]
    turn_groups = turn_groups[order]
    repeats_previous = np.r_[False, turn_groups[1:] == turn_groups[:-1]][: len(positions)]
    is_tied = repeats_previous | np.roll(repeats_previous, -1)
    positions = positions[is_tied]
    turn_rows = rows[positions]
    rows[positions] = turn_rows[np.lexsort((tasks.input_tokens[turn_rows], turn_groups[is_tied]))]
    return rows
