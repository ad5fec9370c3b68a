"""The `--ledger` file: every call of every policy, as CSV or Parquet."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy from pyarrow.csv import CSVWriter
lazy from pyarrow.parquet import ParquetWriter

from routecli.base.atomic_write import write_atomically
from routecli.base.errors import InputError
from routecli.render.formats.csv_report import escape_csv_formulas
from routecli.replay.ledger import Ledger, LedgerColumn
from routecli.workload.tables import CategoricalColumn


@contextmanager
def open_ledger_writer(path: Path) -> Iterator[Callable[[Ledger], None]]:
    """Yield a function that appends a ledger. `path` is written atomically when the block ends."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"--ledger {path}: the extension must be .csv or .parquet.")
    is_csv = suffix == ".csv"
    writer: Any = None  # Opened on the first append, which determines the schema.

    with write_atomically(path) as temporary_path, ExitStack() as exit_stack:

        def append_ledger(ledger: Ledger) -> None:
            nonlocal writer
            table = _convert_to_table(ledger)
            if writer is None:
                writer_type = CSVWriter if is_csv else ParquetWriter
                writer = exit_stack.enter_context(writer_type(temporary_path, table.schema))
            writer.write_table(escape_csv_formulas(table) if is_csv else table)

        yield append_ledger


def build_ledger_frame(ledger: Ledger, labels: Mapping[str, CategoricalColumn]) -> pd.DataFrame:
    """Return the calls of `ledger`, and a column for each of the task `labels` with a value."""
    frame = ledger.to_frame()
    columns = {}
    for name, column in _iter_label_columns(ledger, labels, frame.columns):
        values = pd.Categorical(pd.Index(column.names, dtype=str))
        codes = column.map_values(values.codes, -1)
        columns[name] = pd.Categorical.from_codes(codes, values.categories)
    return pd.concat([frame, pd.DataFrame(columns, frame.index)], axis="columns")


def _iter_label_columns(
    ledger: Ledger, labels: Mapping[str, CategoricalColumn], used_names: Container[str]
) -> Iterator[tuple[str, CategoricalColumn]]:
    """Yield each of the task `labels` that has a value, with a row for each call of `ledger`.

    The task's own `model` is named `recorded_model`, because `model` is that of the call.
    """
    task_rows = np.sort(ledger.calls.task)  # The calls are listed in task order.
    for field, column in sorted(labels.items()):
        name = "recorded_model" if field == "model" else field
        if column.names and name not in used_names:
            yield name, column.take(task_rows)


def _convert_to_table(ledger: Ledger) -> pa.Table:
    """Convert `ledger` and its tasks' labels to Arrow, without importing pandas."""
    columns = ledger.to_columns()
    columns |= dict(_iter_label_columns(ledger, ledger.tasks.labels, columns))
    return pa.table({name: _convert_to_array(column) for name, column in columns.items()})


def _convert_to_array(column: LedgerColumn) -> pa.Array:
    """Convert `column`, with NaN as null. Names are decoded, so that ledgers share one schema."""
    if isinstance(column, CategoricalColumn):
        codes = pa.array(column.codes, mask=column.codes < 0)
        return pa.array(column.names, pa.large_string()).take(codes)
    if isinstance(column, list):
        return pa.array(column, pa.large_string())
    if column.dtype.kind == "M":
        return pa.array(column, pa.timestamp("us", "UTC"), mask=np.isnat(column))
    return pa.array(column, mask=np.isnan(column))
