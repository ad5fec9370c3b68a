"""Redaction of a workload's tables for `import --drop-text`.

A string is kept only if `safe_values` allows it. An id or a label that is not kept is replaced by
a derived id, which has the key of the original: outcomes still join, and `split` routes and
samples select the same tasks.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrow import is_present
from routecli.ingest.native_writer.safe_values import (
    SAFE_FINISH_REASONS,
    is_safe_field,
    is_safe_value,
)
from routecli.workload.metadata_overflow import OVERFLOW_FIELD, list_overflow_fields
from routecli.workload.schema import METADATA_PREFIX
from routecli.workload.tables import CategoricalColumn, OutcomeTable, Workload
from routecli.workload.task_filter import NOT_SET_LABEL, TaskFilter
from routecli.workload.task_keys import format_derived_id, hash_task_ids

# A label with more values than this may identify individuals.
_MAX_DISTINCT_VALUES = 100


@dataclass(frozen=True)
class Redaction:
    """A redacted workload, and what was removed from it.

    Attributes:
        dropped_metadata: The metadata fields that were removed.
        hashed_value_counts: The number of distinct values that were hashed, by label field.
    """

    workload: Workload
    dropped_metadata: list[str]
    hashed_value_counts: dict[str, int]


def redact_workload(workload: Workload, kept_fields: Collection[str]) -> Redaction:
    """Redact the labels of `workload`, except `kept_fields`. The writer hashes the task ids."""
    redactor = _LabelRedactor(kept_fields)
    labels = {}
    dropped_metadata = []
    columns = dict(workload.tasks.labels)
    if overflow := columns.pop(OVERFLOW_FIELD, None):
        for field in list_overflow_fields(overflow.count_values()):
            if field in kept_fields or is_safe_field(field):
                columns[field] = workload.tasks.get_label_column(field)
            else:
                dropped_metadata.append(field)
    for field, column in columns.items():
        if field in kept_fields or field == "model":  # The writer takes `model` from the calls.
            labels[field] = column
        elif field == "conversation":
            hashed_ids = hash_ids(pa.array(column.names, pa.string()))
            labels[field] = CategoricalColumn(column.codes, hashed_ids.to_pylist())
        elif not field.startswith(METADATA_PREFIX):
            labels[field] = redactor.hash_unsafe_values(field, column)
        elif is_safe_field(field) and not _find_unsafe_values(field, column):
            labels[field] = column
        elif column.count_values():
            dropped_metadata.append(field)

    outcomes = workload.outcomes
    outcomes = replace(
        outcomes,
        model=redactor.hash_unsafe_values("model", outcomes.model),
        context=redactor.hash_unsafe_values("context", outcomes.context),
        reasoning_effort=redactor.hash_unsafe_values("reasoning_effort", outcomes.reasoning_effort),
        scored_by=CategoricalColumn.create_null(len(outcomes)),
    )
    redacted_workload = replace(
        workload,
        tasks=replace(workload.tasks, labels=labels),
        outcomes=_remove_unsafe_populations(outcomes, kept_fields),
    )
    hashed_value_counts = {
        field: len(values) for field, values in redactor.hashed_values.items() if values
    }
    return Redaction(redacted_workload, dropped_metadata, hashed_value_counts)


def hash_ids(ids: pa.Array) -> pa.Array:
    """Replace each non-null value of `ids` with the derived id that has the same key."""
    derived_ids = list(map(format_derived_id, hash_task_ids(ids).tolist()))
    return pa.array(derived_ids, ids.type, mask=~is_present(ids))


def remove_unsafe_finish_reasons(finish_reasons: pa.Array) -> pa.Array:
    """Replace the `finish_reasons` that no provider defines with null."""
    safe_reasons = pa.array(SAFE_FINISH_REASONS, finish_reasons.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(finish_reasons), safe_reasons), finish_reasons, None)


class _LabelRedactor:
    """Hashes unsafe label values, and collects them by field in `hashed_values`."""

    def __init__(self, kept_fields: Collection[str]) -> None:
        self._kept_fields = kept_fields
        self.hashed_values: dict[str, set[str]] = {}

    def hash_unsafe_values(self, field: str, column: CategoricalColumn) -> CategoricalColumn:
        """Return `column` with a derived id in place of each value that is unsafe for `field`."""
        if field in self._kept_fields:
            return column
        unsafe_values = _find_unsafe_values(field, column)
        self.hashed_values.setdefault(field, set()).update(unsafe_values)
        hashed_names = hash_ids(pa.array(column.names, pa.string())).to_pylist()
        names = [
            hashed_name if name in unsafe_values else name
            for name, hashed_name in zip(column.names, hashed_names, strict=True)
        ]
        return CategoricalColumn(column.codes, names)


def _find_unsafe_values(field: str, column: CategoricalColumn) -> set[str]:
    """Return the values that occur in `column` and are not known to be safe for `field`."""
    values = column.count_values()
    if len(values) > _MAX_DISTINCT_VALUES and field != "model":
        return set(values)
    return {value for value in values if not is_safe_value(field, value)}


def _remove_unsafe_populations(
    outcomes: OutcomeTable, kept_fields: Collection[str]
) -> OutcomeTable:
    """Remove each `population` of `outcomes` that contains a redacted field or value.

    Those calls are marked as selected, because they are not a sample of the whole workload.
    """
    populations = outcomes.population
    is_unsafe_by_code = [not _is_safe_population(name, kept_fields) for name in populations.names]
    if not any(is_unsafe_by_code):
        return outcomes
    is_unsafe = populations.map_values(is_unsafe_by_code, False)
    return replace(
        outcomes,
        population=CategoricalColumn(np.where(is_unsafe, -1, populations.codes), populations.names),
        weight=np.where(is_unsafe, np.nan, outcomes.weight),
        is_selected=outcomes.is_selected | is_unsafe,
    )


def _is_safe_population(population: str, kept_fields: Collection[str]) -> bool:
    """Return whether every field and value in the filter `population` is safe or kept."""
    for condition in TaskFilter.from_population(population).conditions:
        field = condition.field
        values = set(condition.values) - {NOT_SET_LABEL}
        is_safe = is_safe_field(field) and all(is_safe_value(field, value) for value in values)
        if not is_safe and field not in kept_fields:
            return False
    return True
