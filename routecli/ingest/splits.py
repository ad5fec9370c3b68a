"""Divide source files into splits, and group the splits into scan jobs.

The splits of a file depend only on that file, and appending to it moves none of their boundaries,
so that the scan cache can reuse them.
"""

from collections.abc import Iterator, Sequence

from routecli.ingest.read_context import ReadContext, ReadOptions
from routecli.ingest.sources import FileSplit, SourceFile
lazy from routecli.ingest.column_paths import unwrap_rows
lazy from routecli.ingest.containers.detection import ContainerFormat
lazy from routecli.ingest.split_reader import preview_log

# A split is an eighth of its start offset, within these limits.
MIN_SPLIT_BYTES = 2 * 2**20
_MAX_SPLIT_BYTES = 16 * 2**20
_TARGET_JOB_COUNT = 16
_MAX_JOB_BYTES = 64 * 2**20
_FILE_OVERHEAD_BYTES = 16 * 2**10  # Opening a file takes about as long as reading this many bytes.


def iter_byte_ranges(source: SourceFile) -> Iterator[FileSplit]:
    """Yield the splits of `source`, which must be splittable."""
    start_offset = 0
    while start_offset < source.size_bytes:
        split_bytes = min(max(start_offset // 8, MIN_SPLIT_BYTES), _MAX_SPLIT_BYTES)
        yield FileSplit(source, start_offset, min(start_offset + split_bytes, source.size_bytes))
        start_offset += split_bytes


def is_splittable(source: SourceFile, options: ReadOptions) -> bool:
    """Return whether `source` is seekable to a row boundary and its rows are independent."""
    preview, log_format = preview_log(source, ReadContext(options))
    if log_format is None or not log_format.has_independent_rows or preview.is_compressed:
        return False
    return unwrap_rows(preview).container in (ContainerFormat.JSON_LINES, ContainerFormat.PARQUET)


def group_into_jobs(splits: Sequence[FileSplit], index_ranges: Sequence[range]) -> Iterator[range]:
    """Divide `index_ranges`, which index `splits`, into ranges with similar byte counts."""
    sizes_by_range = {
        indices: [splits[index].size_bytes + _FILE_OVERHEAD_BYTES for index in indices]
        for indices in index_ranges
    }
    total_bytes = sum(map(sum, sizes_by_range.values()))
    max_job_bytes = min(max(total_bytes // _TARGET_JOB_COUNT, MIN_SPLIT_BYTES), _MAX_JOB_BYTES)
    for indices, sizes in sizes_by_range.items():
        job_start = indices.start
        job_bytes = 0
        for index, size_bytes in zip(indices, sizes, strict=True):
            if job_bytes and job_bytes + size_bytes > max_job_bytes:
                yield range(job_start, index)
                job_start = index
                job_bytes = 0
            job_bytes += size_bytes
        yield range(job_start, indices.stop)
