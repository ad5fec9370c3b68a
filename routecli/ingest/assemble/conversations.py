"""Remove the conversation ids that a gateway or a tracer generated for a single call."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from routecli.base.arrays import has_any
from routecli.base.arrow import match_regex
from routecli.workload.tables import CategoricalColumn, Workload

_GENERATED_ID_PATTERN = "(?i)^[0-9a-f-]{32,}$"  # A UUID or a trace id.


def drop_generated_conversations(workload: Workload) -> Workload:
    """Clear each `conversation` of `workload` that is a generated id and has only one task."""
    tasks = workload.tasks
    conversations = tasks.get_label_column("conversation")
    if not conversations.names:
        return workload
    task_counts = np.bincount(conversations.codes + 1, minlength=len(conversations.names) + 1)
    if has_any(tasks.is_total):
        task_counts[conversations.codes[tasks.is_total] + 1] += 1  # Such a row has several calls.
    is_generated = task_counts[1:] == 1
    names = [conversations.names[code] for code in np.flatnonzero(is_generated).tolist()]
    is_generated[is_generated.copy()] = match_regex(
        pa.array(names, pa.string()), _GENERATED_ID_PATTERN
    )
    if not is_generated.any():
        return workload
    kept_codes = np.flatnonzero(~is_generated & (task_counts[1:] > 0))
    new_codes = np.full(len(conversations.names) + 1, -1, np.int32)
    new_codes[kept_codes] = np.arange(len(kept_codes))
    kept_names = [conversations.names[code] for code in kept_codes.tolist()]
    column = CategoricalColumn(new_codes[conversations.codes], kept_names)
    return replace(workload, tasks=replace(tasks, labels={**tasks.labels, "conversation": column}))
