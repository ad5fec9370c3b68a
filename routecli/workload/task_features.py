"""The `task_features` of an outcome, which let a sample be fitted without its original logs."""

import re
from typing import Any

import msgspec
import numpy as np

from routecli.base.arrays import Ints, nan_to_none
from routecli.workload.metadata_overflow import OVERFLOW_FIELD
from routecli.workload.tables import CategoricalColumn, TaskTable, Workload

TASK_COLUMNS = ("input_tokens", "prompt_chars", "tools")
REFERENCE_CALL_COLUMNS = ("output_tokens", "latency_ms", "score", "cost_usd")
# A label with more values than this identifies a user or a request, and not a group of tasks.
MAX_GROUP_LABEL_VALUES = 200
# Fewer sampled tasks than this give no estimate.
MIN_SAMPLE_SIZE = 30
# The `locator` of a task from other logs whose outcomes have no `task_features`.
UNDESCRIBED_LOCATOR = -1
# The value of a label that `task_features` lacks. Logged labels are never empty.
UNKNOWN_LABEL = ""
_TRANSIENT_FIELD_PATTERN = re.compile(
    r"(?:^|[._])(?:conversation|session|trace|request|run|batch|job|date|day|week|month|year"
    r"|time|timestamp|version|release|build|commit|sha)(?:_id)?$"
)


class ReferenceCallFeatures(msgspec.Struct, omit_defaults=True):
    """The task's reference call, to which the sampled call is compared."""

    model: str | None = None
    output_tokens: float | None = None
    latency_ms: float | None = None
    score: float | None = None
    cost_usd: float | None = None


class TaskFeatures(msgspec.Struct, omit_defaults=True):
    """The covariates and the labels of a sampled task. A label is None where it is not set."""

    input_tokens: float | None = None
    prompt_chars: float | None = None
    tools: float | None = None
    labels: dict[str, str | None] = {}
    reference_call: ReferenceCallFeatures | None = None


def is_transient_field(field: str) -> bool:
    """Return whether the label `field` is named like one whose values change over time.

    So is `OVERFLOW_FIELD`, whose keys depend on the rest of the log.
    """
    return field == OVERFLOW_FIELD or bool(_TRANSIENT_FIELD_PATTERN.search(field))


def get_group_labels(tasks: TaskTable) -> dict[str, CategoricalColumn]:
    """Return the labels that divide `tasks` into groups, such as `category` or `metadata.team`."""
    return {
        field: labels
        for field, labels in sorted(tasks.labels.items())
        if labels.names
        and not is_transient_field(field)
        and (field == "category" or len(labels.names) <= MAX_GROUP_LABEL_VALUES)
    }


def describe_tasks(workload: Workload, rows: Ints) -> list[dict[str, Any]]:
    """Return the `task_features` of each task of `workload` at `rows`, as JSON objects."""
    tasks = workload.tasks
    calls = workload.outcomes
    group_labels = get_group_labels(tasks)
    descriptions = []
    for row in np.asarray(rows).tolist():
        features = TaskFeatures(
            labels={field: labels.get_name(row) for field, labels in group_labels.items()},
            **_read_numbers(tasks, TASK_COLUMNS, row),
        )
        call_row = int(workload.reference_call_index[row])
        if call_row >= 0:
            features.reference_call = ReferenceCallFeatures(
                model=calls.model.get_name(call_row),
                **_read_numbers(calls, REFERENCE_CALL_COLUMNS, call_row),
            )
        descriptions.append(msgspec.to_builtins(features))
    return descriptions


def _read_numbers(table: object, column_names: tuple[str, ...], row: int) -> dict[str, Any]:
    """Return the value at `row` of each of `column_names`, or None where it is NaN."""
    return {name: nan_to_none(getattr(table, name)[row]) for name in column_names}
