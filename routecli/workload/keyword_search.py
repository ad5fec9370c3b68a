"""Case-insensitive keyword search with the Aho-Corasick algorithm.

One pass over the texts serves all keyword lists, so the time is nearly independent of the number
of rules.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ahocorasick_rs import BytesAhoCorasick, MatchKind

from routecli.base.arrays import Bools, Ints, iter_groups

type Keywords = tuple[str, ...]
type CaseFoldFunction = Callable[[pa.Array], pa.Array]

# The byte 0xFF never occurs in UTF-8, so no match spans two texts.
_TEXT_TERMINATOR = pa.scalar(b"\xff", pa.large_binary())
_EMPTY_BYTES = pa.scalar(b"", pa.large_binary())
# A non-overlapping search uses SIMD and is several times faster than an overlapping one, so up to
# this many keyword lists are searched one at a time.
_MAX_SEPARATE_SEARCHES = 3


def expand_unicode_forms(keywords: Keywords) -> list[str]:
    """Return the distinct NFC and NFD forms of `keywords`. Text from macOS is often in NFD."""
    forms = (normalize(form, keyword) for keyword in keywords for form in ("NFC", "NFD"))
    return list(dict.fromkeys(forms))


def match_keyword_lists(
    texts: pa.Array, keyword_lists: Sequence[Keywords]
) -> dict[Keywords, Bools]:
    """Map each of `keyword_lists` to a mask of the `texts` that contain any of its keywords."""
    masks: dict[Keywords, Bools] = {}
    for fold_case, searches in _plan_searches(keyword_lists).items():
        haystack, offsets = _concatenate_texts(fold_case(texts))
        for search in searches:
            masks |= search.match_texts(haystack, offsets)
    return masks


class KeywordMatcher:
    """Searches one text at a time for `keyword_lists`, in time independent of their number."""

    def __init__(self, keyword_lists: Sequence[Keywords]) -> None:
        self._searches_by_case_fold = _plan_searches(keyword_lists)

    def match_text(self, text: bytes) -> set[Keywords]:
        """Return the lists that have a keyword in the UTF-8 `text`."""
        matched_lists: set[Keywords] = set()
        for fold_case, searches in self._searches_by_case_fold.items():
            if fold_case is pc.ascii_upper or text.isascii():
                haystack = text.upper()  # The same result, without the overhead of an Arrow call.
            else:
                haystack = fold_case(pa.array([text], pa.large_string()))[0].as_py().encode()
            for search in searches:
                matched_lists.update(search.match_text(haystack))
        return matched_lists


class _KeywordSearch:
    """One automaton for all of `keyword_lists`, which share a case-folding function."""

    def __init__(self, keyword_lists: tuple[Keywords, ...]) -> None:
        self._lists_by_pattern: dict[str, list[Keywords]] = defaultdict(list)
        self._keyword_lists = keyword_lists
        for keywords in keyword_lists:
            fold_case = _select_case_fold(keywords)
            for pattern in set(fold_case(pa.array(expand_unicode_forms(keywords))).to_pylist()):
                self._lists_by_pattern[pattern].append(keywords)
        self._patterns = sorted(self._lists_by_pattern)
        self._is_overlapping = len(keyword_lists) > 1
        match_kind = MatchKind.Standard if self._is_overlapping else MatchKind.LeftmostFirst
        encoded_patterns = [pattern.encode() for pattern in self._patterns]
        self._automaton = BytesAhoCorasick(encoded_patterns, match_kind)

    def match_text(self, haystack: bytes) -> Iterator[Keywords]:
        """Yield each list that has a keyword in the case-folded `haystack`, at least once."""
        matches = self._automaton.find_matches_as_indexes(haystack, self._is_overlapping)
        for pattern_index in {pattern_index for pattern_index, _, _ in matches}:
            yield from self._lists_by_pattern[self._patterns[pattern_index]]

    def match_texts(self, haystack: memoryview, offsets: Ints) -> dict[Keywords, Bools]:
        """Search `haystack`, whose texts start at `offsets`, and return a mask for each list."""
        matches = self._automaton.find_matches_as_indexes(haystack, self._is_overlapping)
        match_table = np.fromiter(chain.from_iterable(matches), np.int64).reshape(-1, 3)
        pattern_indices, match_starts, _ = match_table.T
        match_rows = np.searchsorted(offsets, match_starts, side="right") - 1
        masks = {keywords: np.zeros(len(offsets) - 1, bool) for keywords in self._keyword_lists}
        for pattern_index, match_indices in iter_groups(pattern_indices):
            for keywords in self._lists_by_pattern[self._patterns[pattern_index]]:
                masks[keywords][match_rows[match_indices]] = True
        return masks


def _plan_searches(
    keyword_lists: Sequence[Keywords],
) -> dict[CaseFoldFunction, list[_KeywordSearch]]:
    """Group `keyword_lists` into searches, by the case-folding function that each needs."""
    lists_by_case_fold: dict[CaseFoldFunction, list[Keywords]] = defaultdict(list)
    for keywords in keyword_lists:
        lists_by_case_fold[_select_case_fold(keywords)].append(keywords)
    searches = {}
    for fold_case, grouped_lists in lists_by_case_fold.items():
        if len(grouped_lists) > _MAX_SEPARATE_SEARCHES:
            searches[fold_case] = [_build_search(tuple(grouped_lists))]
        else:
            searches[fold_case] = [_build_search((keywords,)) for keywords in grouped_lists]
    return searches


@lru_cache(maxsize=1024)
def _build_search(keyword_lists: tuple[Keywords, ...]) -> _KeywordSearch:
    return _KeywordSearch(keyword_lists)


def _concatenate_texts(texts: pa.Array) -> tuple[memoryview, Ints]:
    """Join `texts` with terminators, and return the bytes and the `len(texts) + 1` offsets."""
    terminated_texts = pc.binary_join_element_wise(
        texts.cast(pa.large_binary()), _EMPTY_BYTES, _TEXT_TERMINATOR, null_handling="replace"
    )
    _, offsets_buffer, data_buffer = terminated_texts.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64, len(terminated_texts) + 1)
    return memoryview(data_buffer).cast("B")[: offsets[-1]], offsets


@lru_cache(maxsize=4096)
def _select_case_fold(keywords: Keywords) -> CaseFoldFunction:
    """Return the fastest case-folding function that is correct for `keywords`.

    Folding is to upper case, which merges the two lower-case Greek sigmas. The faster ASCII
    function is sufficient unless a keyword has a cased non-ASCII letter.
    """
    characters = "".join(expand_unicode_forms(keywords))
    has_cased_non_ascii = any(
        not character.isascii() and character.upper() != character.lower()
        for character in characters
    )
    fold_case: CaseFoldFunction = pc.utf8_upper if has_cased_non_ascii else pc.ascii_upper
    return fold_case
