"""The extracted tables of consecutive file splits, with a summary of each split."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import msgspec

from routecli.ingest.extract.extracted_tables import ExtractedTables
from routecli.ingest.read_context import ScanDiagnostics


class SplitSummary(msgspec.Struct, array_like=True, gc=False):
    """What a scan found in one split, apart from its rows.

    Attributes:
        head_hash: A hash of the first bytes of the file, which its copies share.
        format_name: The log format, or None if the file was skipped.
        row_count: The number of valid records.
        content_hash: The result of `hash_split_content`, if the cache is in use.
        uses_other_files: Whether the rows can change while the file does not.
    """

    head_hash: int
    diagnostics: ScanDiagnostics
    format_name: str | None = None
    row_count: int = 0
    content_hash: int | None = None
    uses_other_files: bool = False


@dataclass(frozen=True)
class ScannedSplits:
    """The splits from index `first_index`. `tables` has their rows in order, or is None."""

    first_index: int
    summaries: list[SplitSummary]
    tables: ExtractedTables | None

    @property
    def indices(self) -> range:
        return range(self.first_index, self.first_index + len(self.summaries))

    @cached_property
    def _start_rows(self) -> list[int]:
        return list(accumulate([summary.row_count for summary in self.summaries], initial=0))

    def select_splits(self, indices: range) -> ScannedSplits:
        """Return the splits in `indices`, which is a part of `self.indices`, without a copy."""
        if indices == self.indices:
            return self
        start = indices.start - self.first_index
        end = indices.stop - self.first_index
        tables = self.tables and self.tables.slice_tasks(
            self._start_rows[start], self._start_rows[end]
        )
        return replace(
            self, first_index=indices.start, summaries=self.summaries[start:end], tables=tables
        )
