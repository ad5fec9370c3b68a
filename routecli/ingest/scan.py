"""The scan stage: read the sources in parallel, extract columns and features, and drop the text."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from routecli.base.arrays import Ints, find_true_ranges
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list, format_suggestion
from routecli.ingest import splits as file_splits
from routecli.ingest.executors import Executor
from routecli.ingest.extract.extracted_tables import ExtractedTables
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext, ReadOptions, ScanDiagnostics
from routecli.ingest.scan_cache.store import ScanCache
from routecli.ingest.scan_job import ScanJob, run_scan_job
from routecli.ingest.scanned_splits import ScannedSplits
from routecli.ingest.sources import FileSplit, SourceFile
lazy from routecli.ingest.file_preview import FilePreview
lazy from routecli.ingest.identical_files import find_identical_files
lazy from routecli.ingest.scan_cache.segment import Segment
lazy from routecli.ingest.split_reader import (
    LOCATOR_ROW_BITS,
    LocatedBatch,
    concatenate_group,
    group_located_batches,
    list_group_locators,
    locate_batches,
    preview_log,
)

type ProgressCallback = Callable[[int, int], None]  # Receives scanned bytes and total bytes.


class ScanResult(msgspec.Struct, frozen=True):
    """The extracted tables of a scan in file order, its diagnostics and its file counts."""

    partitions: list[ExtractedTables]
    diagnostics: ScanDiagnostics
    file_counts_by_format: Counter[str]


@dataclass(frozen=True)
class ScanPlan:
    """The sources of a run, divided into splits. Implements `RecordReader`."""

    sources: Sequence[SourceFile]
    options: ReadOptions
    splits: Sequence[FileSplit]

    @classmethod
    def from_sources(
        cls, sources: Sequence[SourceFile], options: ReadOptions, cache: ScanCache | None = None
    ) -> ScanPlan:
        """Divide `sources` into splits. A source that is in `cache` is not opened."""
        splits = []
        for source in sources:
            if source.size_bytes > file_splits.MIN_SPLIT_BYTES:
                splits += _split_large_source(source, options, cache)
            else:
                splits.append(FileSplit(source))
        return cls(sources, options, splits)

    def scan_sources(
        self,
        extraction_plan: ExtractionPlan,
        executor: Executor,
        cache: ScanCache | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> ScanResult:
        """Take each split from `cache` or scan it on `executor`, and merge the results.

        `on_progress` is called after each scan job.
        """
        pieces = []
        incomplete_segments: dict[int, Segment] = {}
        jobs = []
        is_missing = np.ones(len(self.splits), bool)
        for segment in cache.read_segments(self.splits) if cache else ():
            indices = segment.scanned.indices
            is_missing[indices.start : indices.stop] = False
            if missing_plan := segment.plan_missing_columns(extraction_plan):
                incomplete_segments[indices.start] = segment
                splits = self.splits[indices.start : indices.stop]
                jobs.append(ScanJob(indices.start, splits, missing_plan, segment.scanned.summaries))
            else:
                pieces.append(segment.select_columns(extraction_plan))
        for indices in file_splits.group_into_jobs(self.splits, find_true_ranges(is_missing)):
            jobs.append(ScanJob(indices.start, self.splits[indices.start : indices.stop]))

        job_sizes = [sum(split.size_bytes for split in job.splits) for job in jobs]
        total_bytes = sum(job_sizes)
        scanned_bytes = 0
        run_job = partial(run_scan_job, self.options, extraction_plan)
        job_results = executor.map(run_job, jobs) if jobs else ()
        for job, job_bytes, job_result in zip(jobs, job_sizes, job_results, strict=True):
            segment = Segment(job_result.scanned, extraction_plan.column_set)
            if job_result.is_partial:
                segment = incomplete_segments.pop(job.first_index).add_columns(segment)
            if cache:
                cache.add_segment(segment, job.splits)
            pieces.append(segment.select_columns(extraction_plan))
            scanned_bytes += job_bytes
            if on_progress:
                on_progress(scanned_bytes, total_bytes)
        return self._merge_pieces(sorted(pieces, key=lambda piece: piece.first_index))

    def read_batches(self, locators: Ints) -> Iterator[tuple[RawBatch, Ints, Ints]]:
        """Reread the batches that contain `locators`, with all their fields, in file order.

        Yields:
            A batch, the requested locators that it contains, and their row indices in it.
        """
        sorted_locators = np.unique(locators)
        for group in group_located_batches(self._reread_splits(sorted_locators)):
            group_locators = list_group_locators(group)
            bounds = [group_locators[0], group_locators[-1] + 1]
            start, end = np.searchsorted(sorted_locators, bounds)
            if start < end:
                requested_locators = sorted_locators[start:end]
                rows = np.searchsorted(group_locators, requested_locators)
                yield concatenate_group(group), requested_locators, rows

    def read_records(self, locators: Ints) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each of `locators` with its record, in file order. Values are not parsed."""
        for batch, batch_locators, rows in self.read_batches(locators):
            records = map(batch.get_record, rows.tolist())
            yield from zip(batch_locators.tolist(), records, strict=True)

    def _reread_splits(self, sorted_locators: Ints) -> Iterator[LocatedBatch]:
        """Yield the batches of each split in `sorted_locators`, up to its last locator."""
        is_last_in_split = np.diff(sorted_locators >> LOCATOR_ROW_BITS, append=-1) != 0
        for last_locator in sorted_locators[is_last_in_split].tolist():
            split_index = last_locator >> LOCATOR_ROW_BITS
            split = self.splits[split_index]
            read_context = ReadContext(self.options)
            preview, log_format = preview_log(split.source, read_context)
            batches = log_format.read_batches(split, preview, read_context) if log_format else ()
            for located in locate_batches(batches, split_index, read_context):
                yield located
                if located.first_locator + located.batch.row_count > last_locator:
                    break
            else:
                raise InputError(
                    f"{split.source.name}: the file changed while it was being read. "
                    "Run the command again."
                )

    def _merge_pieces(self, pieces: list[ScannedSplits]) -> ScanResult:
        """Merge `pieces`, which cover `splits` in order, without the copies of other files."""
        summaries = [summary for piece in pieces for summary in piece.summaries]
        originals_by_copy = find_identical_files(self.splits, summaries)
        if originals_by_copy:
            is_original = np.array([split.source not in originals_by_copy for split in self.splits])
            pieces = [
                piece.select_splits(piece.indices[offsets.start : offsets.stop])
                for piece in pieces
                for offsets in find_true_ranges(is_original[piece.indices])
            ]
        diagnostics = ScanDiagnostics.combine_diagnostics(
            [summary.diagnostics for piece in pieces for summary in piece.summaries]
        )
        self._require_mapped_columns(diagnostics)
        _report_identical_files(originals_by_copy, diagnostics)
        partitions = [piece.tables for piece in pieces if piece.tables]
        return ScanResult(partitions, diagnostics, self._count_files_by_format(pieces))

    def _count_files_by_format(self, pieces: list[ScannedSplits]) -> Counter[str]:
        return Counter(
            summary.format_name
            for piece in pieces
            for index, summary in enumerate(piece.summaries, piece.first_index)
            if summary.format_name and not self.splits[index].start_offset
        )

    def _require_mapped_columns(self, diagnostics: ScanDiagnostics) -> None:
        """Raise `InputError` for a `--map` column that no source has."""
        for field, column in self.options.column_map.items():
            if field in diagnostics.mapped_fields or not diagnostics.available_headers:
                continue
            # The batches lack the columns that the scan did not need.
            preview = FilePreview.from_source(self.sources[0], self.options)
            headers = list(dict.fromkeys([*preview.headers, *diagnostics.available_headers]))
            hint = (
                format_suggestion(column, headers)
                or f" The columns are: {format_list(headers, 20)}."
            )
            source_names = format_list(source.name for source in self.sources)
            raise InputError(f"{source_names}: --map {field}={column}: no such column.{hint}")


def _split_large_source(
    source: SourceFile, options: ReadOptions, cache: ScanCache | None
) -> list[FileSplit]:
    """Divide `source` into byte ranges, if its format allows that."""
    whole_file = FileSplit(source)
    if cache and cache.has_split(whole_file):
        return [whole_file]
    byte_ranges = list(file_splits.iter_byte_ranges(source))
    if (cache and cache.has_split(byte_ranges[0])) or file_splits.is_splittable(source, options):
        return byte_ranges
    return [whole_file]


def _report_identical_files(
    originals_by_copy: dict[SourceFile, SourceFile], diagnostics: ScanDiagnostics
) -> None:
    """Add a warning to `diagnostics` that names the logs that were skipped as copies."""
    skipped_names = set(diagnostics.skipped_files)
    copy_names = [
        copy.name
        for copy, original in originals_by_copy.items()
        if original.name not in skipped_names
    ]
    diagnostics.count_warning(
        "identical_files_skipped",
        f"Skipped {format_count(len(copy_names), 'file')} with the same bytes as another "
        f"input, so that each call counts once: {format_list(copy_names)}.",
        count=len(copy_names),
        files=copy_names,
    )
