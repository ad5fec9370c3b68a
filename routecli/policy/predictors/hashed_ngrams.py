"""Counts word unigrams and bigrams by feature hashing, which needs no vocabulary file."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Array, Floats, HashKeys, Ints
from routecli.base.hashing import combine_hashes

BUCKET_BITS = 20
BUCKET_COUNT = 2**BUCKET_BITS
# Only the two ends of a long text are kept: they usually hold the instruction and the question.
_KEPT_CHARS_PER_END = 1500
_TEXTS_PER_CHUNK = 512  # Small enough for the character arrays to stay in the CPU cache.
# Thai, Lao, Khmer, kana and Han are written without spaces, so each character is one token.
_UNSPACED_SCRIPT_RANGES = ((0x0E00, 0x0F00), (0x1780, 0x1800), (0x2E80, 0xA000), (0xF900, 0xFB00))
_MAX_BMP_CODE_POINT = 0xFFFF
# An odd multiplier for each character offset in a token, modulo 32.
_OFFSET_MULTIPLIERS = combine_hashes(np.arange(32, dtype=np.uint64), 0).astype(np.uint32) | 1


class _CharClass(IntEnum):
    """A token is a run of letters, a run of digits, or one `STANDALONE` character."""

    SPACE = 0
    LETTER = 1
    DIGIT = 2
    STANDALONE = 3


@dataclass(frozen=True)
class NgramCounts:
    """A sparse (text, hash bucket) count matrix in coordinate format, sorted by text."""

    text_count: int
    text_indices: Ints
    buckets: Ints
    counts: Ints

    @classmethod
    def from_hashes(cls, text_count: int, text_indices: Ints, hashes: HashKeys) -> Self:
        """Count n-gram occurrences, where `hashes[i]` occurs in the text `text_indices[i]`."""
        buckets = (hashes >> np.uint64(64 - BUCKET_BITS)).astype(np.int64)
        cells, counts = np.unique(_encode_cells(text_indices, buckets), return_counts=True)
        return cls(
            text_count,
            text_indices=(cells >> BUCKET_BITS).astype(np.int32),
            buckets=(cells & (BUCKET_COUNT - 1)).astype(np.int32),
            counts=counts.astype(np.int32),
        )

    @classmethod
    def concatenate_batches(cls, batches: Sequence[NgramCounts]) -> Self:
        """Stack `batches` vertically, renumbering their texts."""
        offsets = np.cumsum([0, *(batch.text_count for batch in batches)], dtype=np.int32)
        text_indices = [
            batch.text_indices + offset for batch, offset in zip(batches, offsets[:-1], strict=True)
        ]
        return cls(
            text_count=int(offsets[-1]),
            text_indices=np.concatenate(text_indices),
            buckets=np.concatenate([batch.buckets for batch in batches]),
            counts=np.concatenate([batch.counts for batch in batches]),
        )

    def __getitem__(self, rows: Ints) -> NgramCounts:
        """Select the texts at `rows`, which must be in ascending order."""
        new_index_by_text = np.full(self.text_count, -1, np.int32)
        new_index_by_text[rows] = np.arange(len(rows))
        text_indices = new_index_by_text[self.text_indices]
        is_kept = text_indices >= 0
        return NgramCounts(
            len(rows), text_indices[is_kept], self.buckets[is_kept], self.counts[is_kept]
        )

    def sum_per_text(self, values: Floats | None = None) -> Floats:
        """Sum `values`, one per matrix entry, by text. By default, count the distinct n-grams."""
        return np.bincount(self.text_indices, values, self.text_count).astype(np.float64)

    def count_shared_ngrams(self, other: NgramCounts) -> Floats:
        """Count the distinct n-grams that each text shares with the same row of `other`."""
        cells = _encode_cells(self.text_indices, self.buckets)
        other_cells = _encode_cells(other.text_indices, other.buckets)
        is_shared = np.isin(cells, other_cells, assume_unique=True)
        return self.sum_per_text(is_shared.astype(np.float64))


def truncate_middle(texts: pa.Array) -> pa.Array:
    """Replace the middle of each long text with a space, and each null with an empty string."""
    texts = texts.cast(pa.large_string()).fill_null("")
    is_long = pc.greater(pc.utf8_length(texts), 2 * _KEPT_CHARS_PER_END)
    truncated = pc.utf8_replace_slice(texts, _KEPT_CHARS_PER_END, -_KEPT_CHARS_PER_END, " ")
    return pc.if_else(is_long, truncated, texts)


def count_ngrams(texts: pa.Array) -> NgramCounts:
    """Count the hashed unigrams and bigrams of `texts`, after truncating and lowercasing them."""
    normalized = pc.utf8_lower(truncate_middle(texts))
    starts = range(0, max(len(texts), 1), _TEXTS_PER_CHUNK)
    chunks = (normalized[start : start + _TEXTS_PER_CHUNK].to_pylist() for start in starts)
    return NgramCounts.concatenate_batches([_count_chunk_ngrams(chunk) for chunk in chunks])


def _encode_cells(text_indices: Ints, buckets: Ints) -> Ints:
    """Pack each (text index, bucket) pair into one integer that sorts by text."""
    return text_indices.astype(np.int64) << BUCKET_BITS | buckets


def _count_chunk_ngrams(texts: list[str]) -> NgramCounts:
    text_indices, unigram_hashes = _hash_tokens(texts)
    is_same_text = text_indices[1:] == text_indices[:-1]
    bigram_hashes = combine_hashes(unigram_hashes[:-1] * np.uint64(31), unigram_hashes[1:])
    return NgramCounts.from_hashes(
        len(texts),
        text_indices=np.r_[text_indices, text_indices[1:][is_same_text]],
        hashes=np.r_[unigram_hashes, bigram_hashes[is_same_text]],
    )


def _hash_tokens(texts: list[str]) -> tuple[Ints, HashKeys]:
    """Tokenize `texts`, and return the text index and the hash of each token, in order."""
    code_points = np.frombuffer(f" {' '.join(texts)}".encode("utf-32-le"), np.uint32)
    char_classes = _build_char_class_table().take(code_points, mode="clip")
    starts_new_class = np.r_[True, char_classes[1:] != char_classes[:-1]]
    run_starts = np.flatnonzero(starts_new_class | (char_classes == _CharClass.STANDALONE.value))
    run_lengths = np.diff(run_starts, append=len(code_points))
    offsets_in_run = np.arange(len(code_points)) - np.repeat(run_starts, run_lengths)
    weighted_chars = code_points * _OFFSET_MULTIPLIERS[offsets_in_run & 31]
    run_sums = np.add.reduceat(weighted_chars, run_starts, dtype=np.uint32)

    is_token = char_classes[run_starts] != _CharClass.SPACE.value
    text_ends = np.cumsum([len(text) + 1 for text in texts])
    text_indices = np.searchsorted(text_ends, run_starts[is_token], "right")
    return text_indices, combine_hashes(run_sums[is_token].astype(np.uint64), 0)


@cache
def _build_char_class_table() -> Array:
    """Build the `_CharClass` of each code point in the Basic Multilingual Plane."""
    chars = np.arange(_MAX_BMP_CODE_POINT + 1, dtype=np.uint32).view("U1")
    char_classes = np.full(len(chars), _CharClass.STANDALONE, np.int8)
    char_classes[np.strings.isalpha(chars)] = _CharClass.LETTER
    char_classes[np.strings.isdigit(chars)] = _CharClass.DIGIT
    char_classes[np.strings.isspace(chars)] = _CharClass.SPACE
    char_classes[ord("\n")] = _CharClass.STANDALONE
    for start, end in _UNSPACED_SCRIPT_RANGES:
        char_classes[start:end] = _CharClass.STANDALONE
    return char_classes
