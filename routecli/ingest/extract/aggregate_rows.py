"""Detect tables of daily totals that have no `requests` or `is_total` column to mark them."""

from collections.abc import Sequence
from typing import Protocol

from routecli.base.identifiers import to_snake_case
from routecli.base.timestamps import SECONDS_PER_DAY
from routecli.ingest.extract.column_mapping import find_schema_fields
from routecli.ingest.extract.column_parser import ColumnParser
from routecli.ingest.raw_batch import RawBatch, to_value_list
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import SourceFile
from routecli.workload.schema import CALL_FIELDS

# Any of these fields settles whether a row is one request, so no heuristic is needed.
_CONCLUSIVE_FIELDS = frozenset(
    {
        "id",
        "prompt",
        "messages",
        "conversation",
        "response",
        "outcomes",
        "usage",
        "latency_ms",
        "score",
        "requests",
        "is_total",
    }
)
_MAX_REQUEST_INPUT_TOKENS = 2e6  # Above the context window of almost every model.


class TablePreview(Protocol):
    """The attributes of a `FilePreview` that identify a table and its original headers."""

    @property
    def source(self) -> SourceFile: ...
    @property
    def headers(self) -> list[str]: ...


def has_daily_total_headers(headers: Sequence[str], read_context: ReadContext) -> bool:
    """Return whether a table with `headers` could hold daily totals."""
    fields = find_schema_fields(headers, read_context.options.column_map)
    return "timestamp" in fields and not fields & _CONCLUSIVE_FIELDS


def mark_daily_totals(batch: RawBatch, preview: TablePreview, read_context: ReadContext) -> None:
    """Add an `is_total` column to `batch`, with a warning, if its rows look like daily totals.

    They do if every timestamp is a date, and either a row is too large to be one request, or no
    two rows share a date and labels.
    """
    parser = ColumnParser.create_lenient(batch)
    if not _has_only_dates(parser):
        return
    input_tokens = parser.parse_counts("input_tokens")
    has_large_row = input_tokens is not None and (input_tokens > _MAX_REQUEST_INPUT_TOKENS).any()
    if not has_large_row:
        # In the native schema, a column named exactly `timestamp` is the time of one request.
        has_native_header = "timestamp" in map(to_snake_case, preview.headers)
        if batch.row_count < 2 or has_native_header or not _has_unique_labels(batch):
            return
    batch.columns["is_total"] = [True] * batch.row_count
    read_context.diagnostics.count_warning(
        "daily_totals_detected",
        f"{preview.source.name} appears to hold daily totals, so its rows are not routed as "
        "single requests. If each row is one request, add a `requests` column with the value 1.",
        file=preview.source.name,
    )


def _has_only_dates(parser: ColumnParser) -> bool:
    """Return whether every `timestamp` is at midnight UTC."""
    # Checking the first value avoids parsing the column for most request logs.
    first_values = to_value_list(parser.batch.columns.get("timestamp", [])[:1])
    if ":" in str(first_values).replace("00:00", ""):
        return False
    times_s = parser.parse_timestamps_s("timestamp")
    return times_s is not None and bool((times_s % SECONDS_PER_DAY == 0).all())


def _has_unique_labels(batch: RawBatch) -> bool:
    """Return whether each row of `batch` has a distinct combination of date, model and labels."""
    label_names = [name for name in batch.columns if name == "model" or name not in CALL_FIELDS]
    label_columns = [map(str, batch.get_values(name)) for name in label_names]
    return len(set(zip(*label_columns, strict=True))) == batch.row_count
