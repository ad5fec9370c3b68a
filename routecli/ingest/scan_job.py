"""One scan job: read consecutive file splits in a worker, and extract their columns.

The rows and diagnostics of a split do not depend on the other splits of its job. The scan cache
relies on that when it combines splits that different runs have scanned.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import msgspec
import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from routecli.base.arrays import Ints
from routecli.base.errors import InputError
from routecli.base.formatting import format_list
from routecli.ingest.extract.extracted_tables import ExtractedTables
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.ingest.raw_batch import RawBatch, concatenate_small_batches
from routecli.ingest.read_context import ReadContext, ReadOptions
from routecli.ingest.scanned_splits import ScannedSplits, SplitSummary
from routecli.ingest.sources import FileSplit
lazy from routecli.ingest.containers.detection import ContainerFormat
lazy from routecli.ingest.containers.json_reader import NESTING_LIMIT_MESSAGE, read_line_blocks
lazy from routecli.ingest.extract.extractor import (
    extract_optional_columns,
    extract_tables,
)
lazy from routecli.ingest.file_preview import HEAD_HASH_BYTES, FilePreview
lazy from routecli.ingest.split_reader import (
    LOCATOR_ROW_BITS,
    LocatedBatch,
    concatenate_group,
    group_located_batches,
    list_group_locators,
    locate_batches,
    preview_log,
)

type _Extractor = Callable[[RawBatch, Ints, ExtractionPlan, ReadContext], ExtractedTables]


class ScanJob(msgspec.Struct, frozen=True):
    """The `splits` from index `first_index` of a scan.

    Attributes:
        missing_plan: If the splits are cached, the features and metadata that the cache lacks.
        cached_summaries: The summaries that the splits must still have for `missing_plan` to apply.
    """

    first_index: int
    splits: Sequence[FileSplit]
    missing_plan: ExtractionPlan | None = None
    cached_summaries: Sequence[SplitSummary] = ()


class JobResult(msgspec.Struct, frozen=True):
    """The output of a job. With `is_partial`, it has only the columns of `missing_plan`."""

    scanned: ScannedSplits
    is_partial: bool = False


def run_scan_job(options: ReadOptions, extraction_plan: ExtractionPlan, job: ScanJob) -> JobResult:
    """Extract the tables of `job`."""
    try:
        with disable_gc():
            if job.missing_plan:
                scanned = _scan_splits(job, options, job.missing_plan, extract_optional_columns)
                # They differ if a file has just changed, or a newly read value is invalid.
                if scanned.summaries == job.cached_summaries:
                    return JobResult(scanned, is_partial=True)
            return JobResult(_scan_splits(job, options, extraction_plan, extract_tables))
    except RecursionError:
        source_names = format_list(split.source.name for split in job.splits)
        raise InputError(f"{source_names}: {NESTING_LIMIT_MESSAGE}") from None


def hash_split_content(split: FileSplit, preview: FilePreview) -> int | None:
    """Hash all the bytes that a reader uses for `split`, if it is a byte range of JSON Lines."""
    if split.end_offset is None or preview.container is not ContainerFormat.JSON_LINES:
        return None
    digest = xxh3_64(preview.head)
    for block in read_line_blocks(split):
        digest.update(block.offset.to_bytes(8))
        digest.update(block.data)
    return digest.intdigest()


@contextmanager
def disable_gc() -> Iterator[None]:
    """Suspend the cyclic garbage collector. Decoding creates millions of objects but no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _scan_splits(
    job: ScanJob, options: ReadOptions, extraction_plan: ExtractionPlan, extract: _Extractor
) -> ScannedSplits:
    job_context = ReadContext(options, extraction_plan.requirements)
    summaries: list[SplitSummary] = []
    partitions = []
    for group in group_located_batches(_read_splits(job, job_context, summaries)):
        partitions += _extract_group(group, extraction_plan, extract)
    if not partitions:
        return ScannedSplits(job.first_index, summaries, None)

    metadata_fields = extraction_plan.requirements.metadata_fields
    tables = ExtractedTables.concatenate_tables(partitions, metadata_fields).combine_chunks()
    split_indices = (tables.tasks["locator"].to_numpy() >> LOCATOR_ROW_BITS) - job.first_index
    row_counts = np.bincount(split_indices, minlength=len(summaries))
    for summary, row_count in zip(summaries, row_counts.tolist(), strict=True):
        summary.row_count = row_count
    return ScannedSplits(job.first_index, summaries, tables)


def _read_splits(
    job: ScanJob, job_context: ReadContext, summaries: list[SplitSummary]
) -> Iterator[LocatedBatch]:
    """Yield the batches of `job`, and append a summary of each split to `summaries`."""
    options = job_context.options
    for split_index, split in enumerate(job.splits, job.first_index):
        read_context = job_context.copy_without_diagnostics()
        preview, log_format = preview_log(split.source, read_context)
        head_hash = xxh3_64_intdigest(preview.head[:HEAD_HASH_BYTES])
        summary = SplitSummary(head_hash, read_context.diagnostics)
        summaries.append(summary)
        if log_format is None:
            continue
        summary.format_name = log_format.name
        # The write-ahead log of a database changes while the database file does not.
        summary.uses_other_files = (
            log_format.uses_other_files or preview.container is ContainerFormat.SQLITE
        )
        if options.use_cache and split.source.stamp is not None:  # Others are never cached.
            summary.content_hash = hash_split_content(split, preview)
        batches = concatenate_small_batches(log_format.read_batches(split, preview, read_context))
        yield from locate_batches(batches, split_index, read_context)
        may_have_changed = summary.content_hash is not None and not split.source.is_unchanged()
        if may_have_changed and hash_split_content(split, preview) != summary.content_hash:
            summary.content_hash = None


def _extract_group(
    group: list[LocatedBatch], extraction_plan: ExtractionPlan, extract: _Extractor
) -> list[ExtractedTables]:
    """Extract the batches of `group` together if that gives the same rows, or else one by one.

    An invalid row belongs in its own split's diagnostics, and the notation of dates and numbers is
    inferred from its own file. The strict context raises `InputError` for either.
    """
    has_own_notation = any(
        located.batch.has_typed_columns or located.batch.has_decimal_comma for located in group
    )
    if len(group) > 1 and not has_own_notation:
        read_context = group[0].read_context
        options = replace(read_context.options, skip_bad_rows=False)
        strict_context = ReadContext(options, read_context.requirements, spans_files=True)
        with suppress(InputError):
            batch = concatenate_group(group)
            return [extract(batch, list_group_locators(group), extraction_plan, strict_context)]
    return [
        extract(
            located.batch, list_group_locators([located]), extraction_plan, located.read_context
        )
        for located in group
    ]
