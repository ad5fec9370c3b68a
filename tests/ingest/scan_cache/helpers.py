"""Log rows, and a comparable form of a workload, for the tests of the scan cache."""

import dataclasses
import os
import tempfile
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from routecli.workload.tables import CategoricalColumn

CALL = {"model": "large", "input_tokens": 1000, "output_tokens": 100}


def build_rows(row_count, start=0, **fields):
    """Return `row_count` calls, with consecutive ids from `start` and the extra `fields`."""
    return [CALL | {"id": f"task-{index}"} | fields for index in range(start, start + row_count)]


def wait_for_clock_tick():
    """Return once a write gets a later change time than every earlier write."""
    with tempfile.NamedTemporaryFile() as probe:
        os.utime(probe.name)
        start_ns = os.stat(probe.name).st_ctime_ns
        while os.stat(probe.name).st_ctime_ns == start_ns:
            os.utime(probe.name)


def convert_workload(workload):
    """Convert every value of `workload` to built-in types, keyed by its attribute path."""
    values = {}
    for name in ("tasks", "outcomes"):
        table = getattr(workload, name)
        for field in dataclasses.fields(table):
            column = getattr(table, field.name)
            columns = column.items() if isinstance(column, Mapping) else [("", column)]
            for key, column in columns:
                values[f"{name}.{field.name} {key!r}"] = _convert_column(column)
    for name in ("formats", "skipped_rows", "merged_rows", "warnings"):
        values[name] = getattr(workload, name)
    values["label order"] = list(workload.tasks.labels)
    values["dependencies"] = workload.dependencies.tolist()
    return values


def _convert_column(column):
    """Return the values of `column`. An absent column and an all-null one both give None."""
    if isinstance(column, CategoricalColumn):
        return list(column.names), column.codes.tolist()
    if isinstance(column, np.ndarray):
        values = np.where(np.isnan(column), None, column).tolist()
    elif isinstance(column, pa.Array | pa.ChunkedArray):
        values = column.to_pylist()
    else:
        return column
    return None if values.count(None) == len(values) else values
