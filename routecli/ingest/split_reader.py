"""Read one file split as raw batches, in whichever log format it has.

A *locator* identifies a record, so that it can be read again with its text. Its high bits are the
index of the split, and its low `LOCATOR_ROW_BITS` bits are the record's row index in that split.
"""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from routecli.base.arrays import Ints
from routecli.ingest.containers.detection import ContainerFormat
from routecli.ingest.file_preview import FilePreview, read_small_file
from routecli.ingest.formats.base import LogFormat
from routecli.ingest.formats.registry import (
    detect_format,
    find_format_by_signature,
    is_outcomes_file,
)
from routecli.ingest.raw_batch import RawBatch, concatenate_small_batches, group_small_batches
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit, SourceFile

LOCATOR_ROW_BITS = 32


class LocatedBatch(NamedTuple):
    """A batch, the locator of its first row, and the context that it was read in."""

    batch: RawBatch
    first_locator: int
    read_context: ReadContext


def preview_log(
    source: SourceFile, read_context: ReadContext
) -> tuple[FilePreview, LogFormat | None]:
    """Preview `source` and detect its format, which is None if the file is to be skipped."""
    options = read_context.options
    content = read_small_file(source)
    if not options.input_format and (signed := find_format_by_signature(source, content)):
        log_format, head = signed
        container = ContainerFormat.JSON_LINES
        return FilePreview(source, options, head, False, container, [], None, content), log_format
    preview = FilePreview.from_content(source, options, content)
    return preview, _select_log_format(preview, read_context)


def _select_log_format(preview: FilePreview, read_context: ReadContext) -> LogFormat | None:
    if is_outcomes_file(preview):  # Its calls are samples, not production traffic.
        name = preview.source.name
        read_context.diagnostics.count_warning(
            "outcomes_file_skipped",
            f"{name} is an outcomes file, so it was not read as a log. To use it, pass it to "
            "--outcomes.",
            file=name,
        )
        return None
    return _detect_format_or_skip(preview, read_context)


def _detect_format_or_skip(preview: FilePreview, read_context: ReadContext) -> LogFormat | None:
    """Return the format of `preview`, or None if it is blank or is counted as a skipped file."""
    if not preview.head or preview.head.isspace():
        return None
    log_format = detect_format(preview)
    if log_format is None:
        read_context.diagnostics.skipped_files += (preview.source.name,)
    return log_format


def read_outcome_batches(source: SourceFile, read_context: ReadContext) -> Iterator[RawBatch]:
    """Read all of the outcomes file `source`."""
    preview = FilePreview.from_source(source, read_context.options)
    if log_format := _detect_format_or_skip(preview, read_context):
        batches = log_format.read_batches(FileSplit(source), preview, read_context)
        yield from concatenate_small_batches(batches)


def locate_batches(
    batches: Iterable[RawBatch], split_index: int, read_context: ReadContext
) -> Iterator[LocatedBatch]:
    """Number the rows of `batches`, which are those of one split."""
    next_locator = split_index << LOCATOR_ROW_BITS
    for batch in batches:
        if batch.row_count:
            yield LocatedBatch(batch, next_locator, read_context)
            next_locator += batch.row_count


def group_located_batches(batches: Iterable[LocatedBatch]) -> Iterator[list[LocatedBatch]]:
    """Group the consecutive small `batches`, which may be of different splits."""
    return group_small_batches(batches, attrgetter("batch"))


def concatenate_group(group: list[LocatedBatch]) -> RawBatch:
    return RawBatch.concatenate_batches([located.batch for located in group])


def list_group_locators(group: list[LocatedBatch]) -> Ints:
    """Return the locator of each row of `group`."""
    return expand_locators(
        np.array([located.first_locator for located in group]),
        np.array([located.batch.row_count for located in group]),
    )


def expand_locators(first_locators: Ints, row_counts: Ints) -> Ints:
    """Return `row_counts[i]` consecutive locators from each `first_locators[i]`."""
    first_rows = np.cumsum(row_counts) - row_counts
    locators: Ints = np.repeat(first_locators - first_rows, row_counts)
    locators += np.arange(len(locators))
    return locators
