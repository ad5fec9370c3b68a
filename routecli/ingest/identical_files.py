"""Detection of input files that are copies of each other, such as a repeated download."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from hashlib import file_digest

from xxhash import xxh3_128

from routecli.ingest.scanned_splits import SplitSummary
from routecli.ingest.sources import FileSplit, SourceFile
lazy from routecli.ingest.formats.registry import has_log_name


def find_identical_files(
    splits: Sequence[FileSplit], summaries: Sequence[SplitSummary]
) -> dict[SourceFile, SourceFile]:
    """Map each source of `splits` that has the same content as another to the one that counts.

    Only files of equal size whose `summaries` show equal first bytes are read.
    """
    if len({summary.head_hash for summary in summaries}) == len(summaries):
        return {}
    candidate_groups = _group_equal(
        ((split.source.size_bytes, summary.head_hash), split.source)
        for split, summary in zip(splits, summaries, strict=True)
        if split.source.size_bytes and not split.start_offset
    )
    originals_by_copy: dict[SourceFile, SourceFile] = {}
    for candidates in candidate_groups:
        # A file without a log's name may be skipped, so it must not be the original of one with it.
        candidates.sort(key=lambda source: not has_log_name(source))
        for original, *copies in _group_equal((_hash_content(file), file) for file in candidates):
            originals_by_copy |= dict.fromkeys(copies, original)
    return originals_by_copy


def _group_equal(keyed_sources: Iterable[tuple[Hashable, SourceFile]]) -> list[list[SourceFile]]:
    """Return the groups of two or more `keyed_sources` that have the same key."""
    sources_by_key = defaultdict(list)
    for key, source in keyed_sources:
        sources_by_key[key].append(source)
    return [group for group in sources_by_key.values() if len(group) > 1]


def _hash_content(source: SourceFile) -> bytes:
    with source.open() as stream:
        return file_digest(stream.file, xxh3_128).digest()
