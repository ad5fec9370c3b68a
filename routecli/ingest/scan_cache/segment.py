"""A segment of the scan cache: the columns of consecutive splits, and their serialized form."""

from collections.abc import Buffer, Callable
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pyarrow as pa

from routecli.ingest.extract.extracted_tables import ExtractedTables
from routecli.ingest.extract.extraction_plan import ColumnSet, ExtractionPlan, is_optional_column
from routecli.ingest.scan_cache.free_text import may_hold_text, select_request_ids
from routecli.ingest.scanned_splits import ScannedSplits, SplitSummary
from routecli.workload.metadata_overflow import OVERFLOW_FIELD
from routecli.workload.schema import METADATA_PREFIX
lazy from routecli.ingest.split_reader import LOCATOR_ROW_BITS, expand_locators

_LENGTH_BYTES = 8
_ALIGNMENT_BYTES = 8  # Arrow reads a buffer without a copy only if it is aligned.


class _Header(msgspec.Struct):
    summaries: list[SplitSummary]
    column_set: ColumnSet
    has_tables: bool


@dataclass(frozen=True)
class Segment:
    """Scanned splits, whose tasks have the optional columns of `column_set`."""

    scanned: ScannedSplits
    column_set: ColumnSet

    @classmethod
    def decode_segment(cls, data: memoryview) -> Segment:
        """Decode the output of `encode_segment`. The splits are numbered from 0."""
        stream = pa.BufferReader(data)
        header_bytes = int.from_bytes(stream.read(_LENGTH_BYTES))
        header = msgspec.msgpack.decode(stream.read(header_bytes), type=_Header)
        stream.read(-header_bytes % _ALIGNMENT_BYTES)
        tables = None
        if header.has_tables:
            tasks = pa.ipc.open_stream(stream).read_all()
            tables = ExtractedTables(tasks, pa.ipc.open_stream(stream).read_all())
        return cls(ScannedSplits(0, header.summaries, tables), header.column_set)

    def encode_segment(self) -> list[Buffer]:
        """Serialize this segment without its locators, which depend on the other inputs."""
        tables = self.scanned.tables
        header = _Header(self.scanned.summaries, self.column_set, has_tables=tables is not None)
        encoded_header = msgspec.msgpack.encode(header)
        padding = bytes(-len(encoded_header) % _ALIGNMENT_BYTES)
        chunks: list[Buffer] = [
            len(encoded_header).to_bytes(_LENGTH_BYTES),
            encoded_header,
            padding,
        ]
        if tables:
            chunks += map(_encode_table, (tables.tasks.drop_columns("locator"), tables.calls))
        return chunks

    def select_splits(self, indices: range) -> Segment:
        """Select the splits in `indices`. Like a scan of them, give no tables for no rows."""
        scanned = self.scanned.select_splits(indices)
        if scanned.tables and not len(scanned.tables.tasks):
            scanned = replace(scanned, tables=None)
        return replace(self, scanned=scanned)

    def assign_locators(self, first_index: int) -> Segment:
        """Number the splits of this decoded segment from `first_index`, and add their locators."""
        scanned = replace(self.scanned, first_index=first_index)
        row_counts = np.array([summary.row_count for summary in scanned.summaries])
        split_indices = np.arange(len(row_counts), dtype=np.int64) + first_index
        locators = pa.array(expand_locators(split_indices << LOCATOR_ROW_BITS, row_counts))
        scanned = _map_tasks(scanned, lambda tasks: tasks.append_column("locator", locators))
        return replace(self, scanned=scanned)

    def plan_missing_columns(self, extraction_plan: ExtractionPlan) -> ExtractionPlan | None:
        """Return the part of `extraction_plan` that this segment lacks, or None."""
        if self.scanned.tables is None:
            return None
        return extraction_plan.exclude_columns(self.column_set)

    def add_columns(self, other: Segment) -> Segment:
        """Add the optional columns of `other`, which has the same splits."""
        assert other.scanned.tables, "`plan_missing_columns` requires rows"
        new_tasks = other.scanned.tables.tasks

        def add_task_columns(tasks: pa.Table) -> pa.Table:
            if OVERFLOW_FIELD in new_tasks.column_names:  # It may have the values of any key.
                tasks = tasks.drop_columns(list(filter(_is_metadata, tasks.column_names)))
            return pa.table(_get_columns(tasks) | _get_columns(new_tasks))

        return Segment(
            _map_tasks(self.scanned, add_task_columns), self.column_set | other.column_set
        )

    def select_columns(self, extraction_plan: ExtractionPlan) -> ScannedSplits:
        """Return the splits without the optional columns that `extraction_plan` does not need."""

        def is_selected(name: str) -> bool:
            return not is_optional_column(name) or name in extraction_plan.column_set

        return _map_tasks(
            self.scanned, lambda tasks: tasks.select(list(filter(is_selected, tasks.column_names)))
        )

    def remove_text_columns(self) -> Segment | None:
        """Remove each optional column that may hold text. Return None if another column may."""
        tables = self.scanned.tables
        if tables is None:
            return self
        task_columns = _get_columns(tables.tasks)
        text_names = {name for name, column in task_columns.items() if may_hold_text(name, column)}
        if "id" in text_names and not may_hold_text("id", select_request_ids(tables)):
            text_names.remove("id")
        if OVERFLOW_FIELD in task_columns:
            # It may have any text, and some values of each metadata column.
            text_names.update(filter(_is_metadata, {*task_columns, *self.column_set.names}))
        has_call_text = any(may_hold_text(*item) for item in _get_columns(tables.calls).items())
        if has_call_text or not all(map(is_optional_column, text_names)):
            return None
        names = self.column_set.names.union(filter(is_optional_column, task_columns))
        has_metadata_text = any(map(_is_metadata, text_names))
        return Segment(
            _map_tasks(
                self.scanned,
                lambda tasks: tasks.drop_columns(list(text_names & task_columns.keys())),
            ),
            ColumnSet(
                names - text_names, self.column_set.has_all_metadata and not has_metadata_text
            ),
        )


def _map_tasks(scanned: ScannedSplits, transform: Callable[[pa.Table], pa.Table]) -> ScannedSplits:
    """Return `scanned` with `transform` applied to its table of tasks, if it has one."""
    if scanned.tables is None:
        return scanned
    return replace(scanned, tables=replace(scanned.tables, tasks=transform(scanned.tables.tasks)))


def _is_metadata(name: str) -> bool:
    return name.startswith(METADATA_PREFIX)


def _get_columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _encode_table(table: pa.Table) -> Buffer:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    encoded: Buffer = stream.getvalue()
    return encoded
