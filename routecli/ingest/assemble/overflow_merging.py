"""Combine the overflow labels of related records key by key, as if each key had a column."""

import numpy as np
import pyarrow as pa

from routecli.base.arrays import Ints
from routecli.ingest.assemble.task_assignment import TaskAssignment
from routecli.workload.metadata_overflow import merge_overflows
from routecli.workload.tables import CategoricalColumn


def merge_task_overflows(
    column: CategoricalColumn, assignment: TaskAssignment
) -> CategoricalColumn:
    """Add to each primary record's label in `column` the keys of its task's other records."""
    has_label = column.codes[assignment.rows] >= 0
    labels_by_primary: dict[int, list[str | None]] = {}
    rows = assignment.rows[has_label].tolist()
    for row, primary_row in zip(rows, assignment.primary_rows[has_label].tolist(), strict=True):
        labels = labels_by_primary.setdefault(primary_row, [column.get_name(primary_row)])
        labels.append(column.get_name(row))

    codes = np.array(column.codes)
    code_by_label = {label: code for code, label in enumerate(column.names)}
    for primary_row, labels in labels_by_primary.items():
        if merged_label := merge_overflows(labels):
            codes[primary_row] = code_by_label.setdefault(merged_label, len(code_by_label))
    return CategoricalColumn(codes, list(code_by_label))


def inherit_overflows(column: pa.ChunkedArray, ancestor_rows: Ints) -> pa.ChunkedArray:
    """Add to each label of `column` the keys of its ancestors.

    `ancestor_rows` has each record's nearest ancestor that has a label, or -1.
    """
    labels = column.cast(pa.string()).to_pylist()
    ancestors = ancestor_rows.tolist()
    merged_labels = []
    for row in range(len(labels)):
        lineage: dict[int, str | None] = {}
        ancestor = row
        while ancestor >= 0 and ancestor not in lineage:  # A malformed trace can have a cycle.
            lineage[ancestor] = labels[ancestor]
            ancestor = ancestors[ancestor]
        merged_labels.append(merge_overflows(lineage.values()))
    return pa.chunked_array([pa.array(merged_labels, pa.string()).dictionary_encode()])
