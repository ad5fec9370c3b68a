"""Operations on Arrow arrays, and their conversion to numpy."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Bools, Floats

_PATTERN_GROUP_COUNT = 4


def match_regex(texts: pa.Array, pattern: str) -> Bools:
    """Return which of `texts` contain a match of the RE2 `pattern`. A null does not match."""
    return to_bool_array(pc.match_substring_regex(texts, pattern))


def match_regexes(texts: pa.Array, patterns: Sequence[str]) -> list[Bools]:
    """Return one mask over `texts` for each of `patterns`.

    The alternation of all the patterns filters the texts first, and the search then recurses on
    groups of patterns. A text that matches no pattern of a group is scanned once for that group.
    """
    if len(patterns) <= 2:
        return [match_regex(texts, pattern) for pattern in patterns]
    matches_any = match_regex(texts, "|".join(f"(?:{pattern})" for pattern in patterns))
    candidates = texts.filter(matches_any)
    group_size = math.ceil(len(patterns) / _PATTERN_GROUP_COUNT)
    masks = []
    for start in range(0, len(patterns), group_size):
        for candidate_mask in match_regexes(candidates, patterns[start : start + group_size]):
            mask = matches_any.copy()
            mask[matches_any] = candidate_mask
            masks.append(mask)
    return masks


def is_present(column: pa.Array) -> Bools:
    """Return a mask of the non-null elements of `column`."""
    return to_bool_array(column.is_valid())


def to_bool_array(flags: pa.Array) -> Bools:
    """Convert `flags` to numpy, with false for null."""
    return np.asarray(flags.fill_null(False))


def to_float_array(numbers: pa.Array) -> Floats:
    """Convert `numbers` to float64, with NaN for null."""
    return np.asarray(numbers.cast(pa.float64()).to_numpy(zero_copy_only=False))


def make_null_strings(size: int) -> pa.Array:
    """Return a `large_string` array of `size` nulls."""
    return pa.nulls(size, pa.large_string())


def decode_dictionary(column: pa.Array) -> pa.Array:
    """Expand `column` if it is dictionary-encoded, and otherwise return it unchanged."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
