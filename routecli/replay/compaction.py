"""Finds the turn that each compaction call summarizes, whose model the call follows."""

import numpy as np

from routecli.base.arrays import Bools, Ints
from routecli.policy.compaction import COMPACTION_AGENT, get_session_name
from routecli.workload.tables import CategoricalColumn, TaskTable


def find_compacted_turns(tasks: TaskTable, is_routable: Bools) -> tuple[Ints, Ints]:
    """Pair the compaction calls in `tasks` with the latest earlier turn of their conversations.

    A call that the log shows on another model than its turn is not paired, because the client
    chooses that model separately.

    Returns:
        The rows of the compaction calls, and the row of the turn of each.
    """
    agents = tasks.get_label_column("agent")
    conversations = tasks.get_label_column("conversation")
    no_rows = np.empty(0, np.int32)
    if COMPACTION_AGENT not in agents.names or not conversations.names:
        return no_rows, no_rows
    is_compaction = agents.codes == list(agents.names).index(COMPACTION_AGENT)
    is_eligible = is_routable & (conversations.codes >= 0)
    turn_rows = np.flatnonzero(is_eligible & ~is_compaction)
    rows = np.flatnonzero(is_eligible & is_compaction)
    if not len(turn_rows):
        return no_rows, no_rows

    parent_codes = _find_parent_codes(conversations, rows, turn_rows)
    # These keys sort by conversation, and then by time.
    turn_keys = np.sort(conversations.codes[turn_rows].astype(np.int64) << 32 | turn_rows)
    previous_keys = turn_keys[np.searchsorted(turn_keys, parent_codes << 32 | rows) - 1]
    previous_rows = previous_keys & (2**32 - 1)
    model_codes = tasks.get_label_column("model").codes
    is_paired = (previous_keys >> 32 == parent_codes) & (previous_rows < rows)
    is_paired &= model_codes[previous_rows] == model_codes[rows]
    return rows[is_paired], previous_rows[is_paired]


def _find_parent_codes(conversations: CategoricalColumn, rows: Ints, turn_rows: Ints) -> Ints:
    """Return the conversation that each of `rows` compacts, among those of `turn_rows`, or -1.

    It is the call's own conversation, or else `SESSION` for a subagent named `SESSION/ID`.
    """
    turn_codes = np.flatnonzero(np.bincount(conversations.codes[turn_rows])).tolist()
    code_by_name = {conversations.names[code]: code for code in turn_codes}
    own_codes, indices = np.unique(conversations.codes[rows], return_inverse=True)
    names = (conversations.names[code] for code in own_codes.tolist())
    codes = [
        code_by_name[name] if name in code_by_name else code_by_name.get(get_session_name(name), -1)
        for name in names
    ]
    return np.array(codes, np.int64)[indices]
