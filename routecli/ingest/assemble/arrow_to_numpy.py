"""Convert the scanned Arrow tables to the numpy columns of `TaskTable` and `OutcomeTable`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from routecli.base.arrays import Array, Ints, make_constant_column
from routecli.catalog.units import COUNT_FIELDS, TOTAL_TOKEN_FIELDS
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.workload.tables import CategoricalColumn, OutcomeTable


class ColumnConverter:
    """Converts Arrow columns one at a time, and releases each, so none is in memory twice."""

    def __init__(self, tables: Sequence[pa.Table]) -> None:
        table = pa.concat_tables(tables, promote_options="default")
        self.row_count = len(table)
        self._columns = dict(zip(table.column_names, table.columns, strict=True))

    def get_column_names(self) -> list[str]:
        return list(self._columns)

    def pop_arrow(self, name: str) -> pa.ChunkedArray | None:
        """Remove the column `name` and return it unconverted, or return None if it is absent."""
        return self._columns.pop(name, None)

    def pop_numpy(
        self, name: str, fill_value: Any = np.nan, dtype: DTypeLike = np.float64
    ) -> Array:
        """Remove the column `name` and return it as `dtype`, with `fill_value` for null and NaN.

        A column that has only `fill_value` becomes a constant view. That takes no memory, and lets
        later stages skip it.
        """
        column = self.pop_arrow(name)
        if column is None or column.null_count == self.row_count:
            return make_constant_column(fill_value, self.row_count, dtype)
        if column.null_count:
            column = column.fill_null(pa.scalar(fill_value).cast(column.type))
        chunks = [chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks]
        values = np.concatenate(chunks, dtype=dtype, casting="unsafe")
        if values.dtype.kind == "f" and not np.isnan(fill_value) and not np.isfinite(values).all():
            np.nan_to_num(values, copy=False, nan=fill_value)
        if _has_only_value(values[:1], fill_value) and _has_only_value(values, fill_value):
            return make_constant_column(fill_value, self.row_count, dtype)
        return values

    def pop_categorical(self, name: str) -> CategoricalColumn:
        """Remove the dictionary-encoded column `name`, and return it as a `CategoricalColumn`."""
        column = self.pop_arrow(name)
        if column is None or column.null_count == self.row_count:
            return CategoricalColumn.create_null(self.row_count)
        encoded = column.unify_dictionaries().combine_chunks()
        # A cached dictionary may also have the values of files that are not in this scan.
        codes = encoded.indices.fill_null(-1).to_numpy()
        return CategoricalColumn(codes, encoded.dictionary.to_pylist()).renumber_codes()

    def pop_feature(self, name: str) -> Any:
        """Remove the feature column `name`, and return it as numpy unless it holds strings.

        Fixed-size lists become an array of shape (row_count, list size).
        """
        column = self._columns.get(name)
        if column is None or pa.types.is_floating(column.type):
            return self.pop_numpy(name)
        if pa.types.is_boolean(column.type):
            return self.pop_numpy(name, False, bool)
        if pa.types.is_fixed_size_list(column.type):
            flat_values = self._columns.pop(name).combine_chunks().flatten()
            return np.asarray(flat_values).reshape(self.row_count, -1)
        return self.pop_arrow(name)


def _has_only_value(values: Array, value: Any) -> bool:
    """Return whether all `values` equal `value`, which may be NaN."""
    return bool(np.all(np.isnan(values) if np.isnan(value) else values == value))


def build_outcome_table(
    calls: ColumnConverter, task_rows: Ints, locators: Ints, extraction_plan: ExtractionPlan
) -> OutcomeTable:
    """Convert `calls` to an `OutcomeTable` in which `is_recorded` is false for every call."""
    float_columns = {}
    for field in COUNT_FIELDS:
        fill_value = np.nan if field in TOTAL_TOKEN_FIELDS else 0.0
        float_columns[field] = calls.pop_numpy(field, fill_value)
    for field in (
        "cost_usd",
        "latency_ms",
        "score",
        "confidence",
        "check_passed",
        "weight",
        "context_tokens",
    ):
        float_columns[field] = calls.pop_numpy(field)
    return OutcomeTable(
        task=task_rows,
        locator=locators,
        position=calls.pop_numpy("position", 0, np.int32),
        model=calls.pop_categorical("model"),
        purpose=calls.pop_numpy("purpose", 0, np.int8),
        context=calls.pop_categorical("context"),
        sequential_max_sample=calls.pop_numpy("sequential_max_sample"),
        cost_checkpoints=calls.pop_numpy("cost_checkpoints"),
        scored_by=calls.pop_categorical("scored_by"),
        population=calls.pop_categorical("population"),
        reasoning_effort=calls.pop_categorical("reasoning_effort"),
        is_recorded=make_constant_column(False, calls.row_count, bool),
        is_selected=calls.pop_numpy("selected", False, bool),
        requests=calls.pop_numpy("requests", 1.0),
        tier=calls.pop_numpy("tier", 0, np.int8),
        region=calls.pop_numpy("region", 0, np.int8),
        is_charged=calls.pop_numpy("is_charged", False, bool),
        is_partial=calls.pop_numpy("is_partial", False, bool),
        is_truncated=calls.pop_numpy("is_truncated", False, bool),
        status=calls.pop_numpy("status", 0, np.int16),
        features={
            feature: calls.pop_feature(name)
            for name, feature in extraction_plan.response_features.items()
        },
        **float_columns,
    )
