"""Find the cached segments of a scan's splits, and store the newly scanned ones.

A segment never changes once it is written. An index, one for each version of the code and set of
options, maps each split to its segment. Concurrent runs may lose each other's index updates, which
only causes cache misses.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from routecli.base import cache_directory
from routecli.base.arrays import Array, Bools, find_true_ranges
from routecli.base.cache_directory import CacheDirectory, compute_code_fingerprint, create_unique_id
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.ingest.read_context import ReadOptions
from routecli.ingest.scan_job import hash_split_content
from routecli.ingest.scanned_splits import SplitSummary
from routecli.ingest.sources import FileSplit
lazy from routecli.ingest.file_preview import FilePreview
lazy from routecli.ingest.scan_cache.segment import Segment

# The index is an array of these, sorted by `key`. `position` is the split's index in its segment,
# and a `content_hash` of 0 is unknown.
_INDEX_ENTRY = np.dtype(
    [("key", "u8"), ("stamp", "i8"), ("content_hash", "u8"), ("segment", "u8"), ("position", "i8")]
)


class ScanCache:
    """The cache of one scan. `save_segments` writes what `add_segment` received."""

    def __init__(self, directory: CacheDirectory, options: ReadOptions, index_key: str) -> None:
        self._directory = directory
        self._options = options
        self._index_key = index_key
        self._index = self._read_index()
        self._sorted_keys = self._index["key"].copy()  # A search needs a contiguous array.
        self._pending_segments: deque[tuple[Segment, Sequence[FileSplit]]] = deque()
        self._new_entries: list[Array] = []
        self._written_bytes = 0

    @classmethod
    def open_cache(cls, options: ReadOptions, extraction_plan: ExtractionPlan) -> ScanCache | None:
        """Open the user's cache, or return None if it is disabled or unusable."""
        if not options.use_cache or not (directory := CacheDirectory.open_default()):
            return None
        # `task_by` takes effect only after the scan.
        inputs = (replace(options, task_by=None), extraction_plan.list_interfering_columns())
        digest = xxh3_128_hexdigest(ascii(inputs).encode())
        return cls(directory, options, f"index-{compute_code_fingerprint()}-{digest}")

    def has_split(self, split: FileSplit) -> bool:
        """Return whether the index has `split`, and its file has not changed."""
        entries, is_found = self._find_entries([split])
        return bool(is_found[0] and entries["stamp"][0] == split.source.stamp)

    def read_segments(self, splits: Sequence[FileSplit]) -> Iterator[Segment]:
        """Yield the runs of consecutive `splits` that are cached and current, in order."""
        entries, is_found = self._find_entries(splits)
        stamps = np.array([split.source.stamp or 0 for split in splits], np.int64)
        is_current = is_found & (entries["stamp"] == stamps)
        # The earlier splits of a file that has only grown still have the same content.
        may_be_current = is_found & ~is_current & (entries["content_hash"] != 0)
        for index in np.flatnonzero(may_be_current).tolist():
            if self._hash_content(splits[index]) == entries["content_hash"][index].item():
                is_current[index] = True
                entries["stamp"][index] = stamps[index]
                self._new_entries.append(entries[index : index + 1])

        read_segment = cache(self._read_segment)
        for indices in _find_segment_runs(entries, is_current):
            entry = entries[indices.start]
            if segment := read_segment(int(entry["segment"])):
                positions = range(entry["position"], entry["position"] + len(indices))
                yield segment.select_splits(positions).assign_locators(indices.start)

    def add_segment(self, segment: Segment, splits: Sequence[FileSplit]) -> None:
        """Queue `segment`, which was scanned from `splits`."""
        self._pending_segments.append((segment, splits))

    def save_segments(self) -> None:
        """Write the queued segments, releasing each one's memory, and then the index."""
        while self._pending_segments:
            self._write_segment(*self._pending_segments.popleft())
        self._write_index()

    def _write_segment(self, segment: Segment, splits: Sequence[FileSplit]) -> None:
        """Store those of `splits`, which are the splits of `segment`, that can be cached."""
        scanned = segment.scanned
        is_cacheable = np.array(list(map(_is_cacheable, splits, scanned.summaries, strict=True)))
        # All splits are checked for text, because a serialized slice has values of adjacent rows.
        if not is_cacheable.any() or not (text_free := segment.remove_text_columns()):
            return
        for offsets in find_true_ranges(is_cacheable):
            run = slice(offsets.start, offsets.stop)
            self._write_run(text_free.select_splits(scanned.indices[run]), splits[run])

    def _write_index(self) -> None:
        """Add the new entries to the index, and delete the segments that are replaced or old."""
        if not self._new_entries:
            return
        # The index is read again, because a concurrent run may have extended it.
        entries = np.concatenate([*reversed(self._new_entries), self._read_index()])
        _, newest_rows = np.unique(entries["key"], return_index=True)
        index = entries[newest_rows]
        for segment_id in set(entries["segment"].tolist()).difference(index["segment"].tolist()):
            self._directory.delete_entry(_format_segment_key(segment_id))
        stored_keys = self._directory.evict_entries(reserved_bytes=index.nbytes)
        segment_ids, id_rows = np.unique(index["segment"], return_inverse=True)
        is_stored = np.array(
            [_format_segment_key(id_) in stored_keys for id_ in segment_ids.tolist()]
        )
        self._directory.write_entry(self._index_key, [index[is_stored[id_rows]].tobytes()])
        self._new_entries.clear()

    def _write_run(self, segment: Segment, splits: Sequence[FileSplit]) -> None:
        try:
            chunks = segment.encode_segment()
        except UnicodeEncodeError:  # The diagnostics have a file name that is not UTF-8.
            return
        if not self._written_bytes:  # A run that was killed did not reach `_write_index`.
            self._directory.evict_entries()
        self._written_bytes += sum(memoryview(chunk).nbytes for chunk in chunks)
        segment_id = create_unique_id()
        is_within_limit = self._written_bytes <= cache_directory.MAX_CACHE_BYTES
        if is_within_limit and self._directory.write_entry(_format_segment_key(segment_id), chunks):
            entries = np.empty(len(splits), _INDEX_ENTRY)
            entries["key"] = _compute_split_keys(splits)
            entries["stamp"] = [split.source.stamp for split in splits]
            content_hashes = [summary.content_hash or 0 for summary in segment.scanned.summaries]
            entries["content_hash"] = np.array(content_hashes, np.uint64)
            entries["segment"] = segment_id
            entries["position"] = np.arange(len(splits))
            self._new_entries.append(entries)

    def _find_entries(self, splits: Sequence[FileSplit]) -> tuple[Array, Bools]:
        """Return an index entry for each of `splits`, and a mask of those that are its own."""
        if not len(self._index):
            return np.zeros(len(splits), _INDEX_ENTRY), np.zeros(len(splits), bool)
        keys = _compute_split_keys(splits)
        entries = self._index.take(np.searchsorted(self._sorted_keys, keys), mode="clip")
        return entries, entries["key"] == keys

    def _hash_content(self, split: FileSplit) -> int | None:
        return hash_split_content(split, FilePreview.from_source(split.source, self._options))

    def _read_index(self) -> Array:
        return np.frombuffer(self._directory.read_entry(self._index_key) or b"", _INDEX_ENTRY)

    def _read_segment(self, segment_id: int) -> Segment | None:
        data = self._directory.read_entry(_format_segment_key(segment_id))
        return None if data is None else Segment.decode_segment(data)


def _is_cacheable(split: FileSplit, summary: SplitSummary) -> bool:
    # The message of a skipped row may quote its text.
    return not (
        split.source.stamp is None or summary.uses_other_files or summary.diagnostics.skipped_rows
    )


def _compute_split_keys(splits: Sequence[FileSplit]) -> Array:
    """Hash all that a reader knows of each of `splits`, apart from the content of its file."""
    descriptions = [
        f"{source.name}\0{source.path}\0{source.is_explicit} {split.start_offset} "
        f"{split.end_offset is None}".encode(errors="surrogatepass")
        for split in splits
        for source in (split.source,)
    ]
    return np.fromiter(map(xxh3_64_intdigest, descriptions), np.uint64, len(splits))


def _find_segment_runs(entries: Array, is_current: Bools) -> Iterator[range]:
    """Yield the ranges of current `entries` that are also consecutive in one segment."""
    continues_run = is_current[1:] & is_current[:-1]
    continues_run &= np.diff(entries["position"]) == 1
    continues_run &= np.diff(entries["segment"]) == 0
    boundaries = np.flatnonzero(np.r_[True, ~continues_run, True]).tolist()
    for start, end in pairwise(boundaries):
        if is_current[start]:
            yield range(start, end)


def _format_segment_key(segment_id: int) -> str:
    return f"segment-{segment_id:016x}"
