"""Concatenation of task tables and of outcome tables. The first table keeps its rows and codes."""

from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa

from routecli.base.arrays import concatenate
from routecli.workload.tables import CategoricalColumn, OutcomeTable, TaskTable


def concatenate_outcomes(first: OutcomeTable, second: OutcomeTable) -> OutcomeTable:
    """Append the calls of `second` to those of `first`."""
    columns = {
        field.name: _concatenate_columns(getattr(first, field.name), getattr(second, field.name))
        for field in fields(OutcomeTable)
    }
    return OutcomeTable(**columns)


def concatenate_tasks(first: TaskTable, second: TaskTable) -> TaskTable:
    """Append `second`, which has every label of `first`. Ids and prompt features are dropped."""
    columns: dict[str, Any] = {"explicit_id": None, "features": {}}
    for field in fields(TaskTable):
        if field.name not in columns:
            pair = getattr(first, field.name), getattr(second, field.name)
            columns[field.name] = _concatenate_columns(*pair)
    return TaskTable(**columns)


def _concatenate_columns(first: Any, second: Any) -> Any:
    """Concatenate two columns, or two dicts of columns."""
    if isinstance(first, dict):
        return {key: _concatenate_columns(first[key], second[key]) for key in first}
    if isinstance(first, CategoricalColumn):
        return _concatenate_categorical_columns(first, second)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return concatenate([first, second])
    # A string feature is an all-NaN numpy array in a table that had no responses.
    chunks = []
    for column in (first, second):
        strings = pa.nulls(len(column)) if isinstance(column, np.ndarray) else column
        chunks += pa.chunked_array(strings.cast(pa.large_string())).chunks
    return pa.chunked_array(chunks, pa.large_string())


def _concatenate_categorical_columns(
    first: CategoricalColumn, second: CategoricalColumn
) -> CategoricalColumn:
    if second.names is first.names:
        return CategoricalColumn(concatenate([first.codes, second.codes]), first.names)
    names = list(dict.fromkeys([*first.names, *second.names]))
    code_by_name = {name: code for code, name in enumerate(names)}
    second_codes = second.map_values([code_by_name[name] for name in second.names], -1)
    codes = concatenate([first.codes, second_codes.astype(np.int32, copy=False)])
    return CategoricalColumn(codes, names)
