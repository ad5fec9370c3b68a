"""One model's calls in time order, and the links between those that can share a cache entry."""

import msgspec
import numpy as np

from routecli.base.arrays import Array, Bools, Floats, Ints
from routecli.catalog.model import ModelInfo


class CallSequence(msgspec.Struct, frozen=True):
    """The answer calls that a policy sends to one model, in time order.

    A `base_*` array describes the cache without the routes' `cache_ttl`: as logged, or as simulated
    after a change of model. A lifetime of 0 means that the call does not use the cache.

    Attributes:
        conversation_codes: The conversation of each call, or -1 if the log names none.
        base_prefix_tokens: The tokens that are cached after the call.
        ttl_s: The route's `cache_ttl`, or else `base_ttl_s`.
    """

    model: ModelInfo
    tasks: Ints
    time_s: Floats
    conversation_codes: Ints
    input_tokens: Floats
    base_read_tokens: Floats
    base_prefix_tokens: Floats
    base_ttl_s: Floats
    ttl_s: Floats

    def __len__(self) -> int:
        return len(self.tasks)


class CacheLinks(msgspec.Struct, frozen=True):
    """For each element, the latest earlier one with the same key that wrote or read the cache.

    Attributes:
        previous: Its index, or -1.
        gap_s: The time since it.
        is_warm: Whether its cache entry is still alive.
    """

    previous: Ints
    gap_s: Floats
    is_warm: Bools


def link_cache_entries(keys: Array, key_order: Ints, time_s: Floats, ttl_s: Floats) -> CacheLinks:
    """Link the elements that have equal `keys` and a positive `ttl_s`.

    `key_order` is the stable argsort of `keys`, and `time_s` is ascending.
    """
    indices = key_order[ttl_s[key_order] > 0]
    sorted_keys = keys[indices]
    previous = np.full(len(keys), -1)
    previous[indices[1:]] = np.where(sorted_keys[1:] == sorted_keys[:-1], indices[:-1], -1)
    gap_s = time_s - time_s[previous]
    return CacheLinks(previous, gap_s, (previous >= 0) & (gap_s <= ttl_s[previous]))
