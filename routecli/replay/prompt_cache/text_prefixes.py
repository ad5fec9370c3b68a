"""The cache reads that follow from the hashes of the requests' messages and tools."""

import msgspec
import numpy as np
import pyarrow as pa

from routecli.base.arrays import Bools, Floats, HashKeys, Ints
from routecli.replay.prompt_cache.call_sequence import CallSequence, link_cache_entries
from routecli.workload.prefix_hashes import PrefixHashes, get_prefix_sizes, unpack_prefix_hashes
from routecli.workload.tables import TaskTable


class TextPrefixes(msgspec.Struct, frozen=True):
    """The prefixes that several calls of one `CallSequence` share.

    Attributes:
        has_text: Whether each call's logged messages account for its input.
        cacheable_tokens: What each call caches if the cache is turned on: its longest shared
            prefix, or its whole input if it continues another request.
        call_indices: The call of each occurrence of a shared prefix. Occurrences are sorted by
            prefix, and then by time.
        keys: The prefix of each occurrence.
        tokens: The length of that prefix.
    """

    has_text: Bools
    cacheable_tokens: Floats
    call_indices: Ints
    keys: HashKeys
    tokens: Floats

    def compute_read_tokens(self, time_s: Floats, ttl_s: Floats, prefix_tokens: Floats) -> Floats:
        """Return the longest cached prefix of each call. A call caches `prefix_tokens`."""
        calls = self.call_indices
        links = link_cache_entries(self.keys, np.arange(len(calls)), time_s[calls], ttl_s[calls])
        cached_tokens = np.minimum(self.tokens, prefix_tokens[calls[links.previous]])
        read_tokens = np.zeros(len(time_s))
        np.maximum.at(read_tokens, calls[links.is_warm], cached_tokens[links.is_warm])
        return np.minimum(read_tokens, prefix_tokens)


def find_text_prefixes(calls: CallSequence, tasks: TaskTable) -> TextPrefixes | None:
    """Match the prefixes of `calls`, or return None if `tasks` has no usable `messages`."""
    column = tasks.features.get(PrefixHashes())
    if not isinstance(column, pa.ChunkedArray) or column.null_count == len(column):
        return None
    keys, key_counts = unpack_prefix_hashes(column, calls.tasks)
    call_indices = np.repeat(np.arange(len(calls)), key_counts)
    sizes = get_prefix_sizes(keys)
    request_sizes = np.zeros(len(calls))
    np.maximum.at(request_sizes, call_indices, sizes)
    # A token is at least one byte. Shorter text is redacted or truncated, and its hashes are void.
    has_text = request_sizes >= calls.input_tokens
    if not has_text.any():
        return None

    order = np.flatnonzero(has_text[call_indices])
    order = order[np.argsort(keys[order], kind="stable")]
    is_repeat = keys[order[1:]] == keys[order[:-1]]
    order = order[np.r_[False, is_repeat] | np.r_[is_repeat, False]]
    keys = keys[order]
    call_indices = call_indices[order]
    size_shares = sizes[order] / request_sizes[call_indices]
    tokens, is_whole_request = _estimate_prefix_tokens(
        keys, size_shares, calls.input_tokens[call_indices]
    )
    is_cacheable = tokens >= calls.model.cache_min_tokens
    cacheable_tokens = np.zeros(len(calls))
    np.maximum.at(cacheable_tokens, call_indices, tokens)
    continuing_calls = call_indices[is_whole_request]
    cacheable_tokens[continuing_calls] = calls.input_tokens[continuing_calls]
    return TextPrefixes(
        has_text,
        cacheable_tokens,
        call_indices[is_cacheable],
        keys[is_cacheable],
        tokens[is_cacheable],
    )


def _estimate_prefix_tokens(
    keys: HashKeys, size_shares: Floats, input_tokens: Floats
) -> tuple[Floats, Bools]:
    """Estimate the tokens of each prefix in the sorted `keys`, from the calls that contain it.

    The estimate comes from the call in which the prefix has the largest of `size_shares`, because
    the rest of a request can have another density of tokens.

    Returns:
        The tokens, and whether the prefix is the whole request of some call.
    """
    if not len(keys):
        return np.empty(0), np.empty(0, bool)
    is_start = np.r_[True, keys[1:] != keys[:-1]]
    starts = np.flatnonzero(is_start)
    group_indices = np.cumsum(is_start) - 1
    max_shares = np.maximum.reduceat(size_shares, starts)[group_indices]
    upper_bounds = np.where(size_shares == max_shares, size_shares, 1) * input_tokens
    tokens = np.minimum.reduceat(upper_bounds, starts)[group_indices]
    return np.floor(tokens), max_shares == 1
