"""Match Claude Code's telemetry to its transcripts, which log the same calls under other ids."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Array
from routecli.base.arrow import to_bool_array, to_float_array
from routecli.ingest.extract.extracted_tables import ExtractedTables
from routecli.ingest.formats import claude_code
from routecli.workload.task_keys import hash_task_ids

# Records that agree in these columns are merged as copies of one call.
_IDENTITY_COLUMNS = ("id", "key", "call_id", "time_s", "conversation", "agent")

type _Signature = tuple[str, float, float]  # The session, input tokens and cache reads.
type _RowsByKey = dict[int, list[int]]


def link_telemetry_copies(tables: ExtractedTables, file_counts: Counter[str]) -> ExtractedTables:
    """Give each telemetry record in `tables` the identity of its call in a transcript, if any."""
    if not (file_counts[claude_code.FORMAT.name] and file_counts["otel"]):
        return tables
    tasks = tables.tasks
    if not {"emitter", "conversation", "is_provider_id"} <= set(tasks.column_names):
        return tables
    (transcript_emitter,) = hash_task_ids(pa.array([claude_code.TRANSCRIPT_EMITTER]))
    is_transcript = tasks["emitter"].fill_null(0).to_numpy() == transcript_emitter

    source_rows = np.arange(len(tasks))
    for rows_by_key in _group_records(tables).values():
        calls = list(rows_by_key.values())
        transcript_calls = [rows for rows in calls if is_transcript[rows].any()]
        telemetry_calls = [rows for rows in calls if not is_transcript[rows].any()]
        for transcript_rows, rows in zip(transcript_calls, telemetry_calls, strict=False):
            source_rows[rows] = transcript_rows[0]
    for name in _IDENTITY_COLUMNS:
        if name in tasks.column_names:
            index = tasks.column_names.index(name)
            tasks = tasks.set_column(index, name, tasks[name].take(source_rows))
    return ExtractedTables(tasks, tables.calls)


def _group_records(tables: ExtractedTables) -> dict[_Signature, _RowsByKey]:
    """Group the task rows of `tables` by signature, and then by key in order of output tokens.

    The output count is not in the signature, because a transcript may log it before the call ends.
    """
    calls = tables.calls
    if "position" in calls.column_names:
        calls = calls.filter(calls["position"].fill_null(0).to_numpy() == 0)
    task_rows = calls["task"].to_numpy()
    input_tokens = to_float_array(calls["input_tokens"])
    read_tokens: Array = np.zeros(len(calls))
    if "cache_read_tokens" in calls.column_names:
        read_tokens = np.asarray(np.nan_to_num(to_float_array(calls["cache_read_tokens"])))
    keys = tables.tasks["key"].to_numpy()[task_rows]
    conversations = tables.tasks["conversation"].cast(pa.string()).to_pylist()
    is_provider_id = to_bool_array(tables.tasks["is_provider_id"])

    groups: dict[_Signature, _RowsByKey] = defaultdict(lambda: defaultdict(list))
    for index in np.lexsort((keys, to_float_array(calls["output_tokens"]))).tolist():
        row = int(task_rows[index])
        if is_provider_id[row] and (conversation := conversations[row]):
            session = conversation.partition("/")[0]
            groups[session, input_tokens[index], read_tokens[index]][keys[index]].append(row)
    return groups
