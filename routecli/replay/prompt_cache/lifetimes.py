"""Replays one model's prompt cache with other lifetimes, from the times between its calls."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from routecli.base.arrays import Array, Bools, Floats, Ints
from routecli.replay.prompt_cache.call_sequence import CacheLinks, CallSequence, link_cache_entries
from routecli.replay.prompt_cache.prefix_reuse import estimate_reuse
from routecli.replay.prompt_cache.text_prefixes import TextPrefixes


class ReadBasis(IntEnum):
    """What a call's replayed cache reads rest on."""

    LOG = 0  # The lifetime does not affect them.
    ESTIMATE = 1  # Hashes of the text, or the logged turns that hit the cache.
    GROWTH = 2  # The assumption that a turn extends the previous one.
    NO_PREFIX = 3  # The call has neither `messages` nor a `conversation`.


@dataclass
class LifetimeReplay:
    """The cache usage of each call in a `CallSequence`.

    Attributes:
        read_tokens: The tokens read from the cache.
        prefix_tokens: The tokens that are cached after the call, including those read.
        basis: A `ReadBasis`.
        influence: The call's influence on the estimated total of reads, as an observed turn.
        residual_variance: The rest of the variance of that total.
    """

    read_tokens: Floats
    prefix_tokens: Floats
    basis: Ints = field(init=False)
    influence: Floats = field(init=False)
    residual_variance: float = 0.0

    def __post_init__(self) -> None:
        self.basis = np.zeros(len(self.read_tokens), np.int8)
        self.influence = np.zeros(len(self.read_tokens))


def replay_lifetimes(calls: CallSequence, text: TextPrefixes | None) -> LifetimeReplay:
    """Compute the cache usage of `calls` at `calls.ttl_s`, from `text` where they have it."""
    has_text = text.has_text if text else np.zeros(len(calls), bool)
    has_conversation = calls.conversation_codes >= 0
    is_turned_on = (calls.base_ttl_s == 0) & (calls.ttl_s > 0)
    new_prefix_tokens = calls.input_tokens * has_conversation
    if text:
        new_prefix_tokens = np.where(has_text, text.cacheable_tokens, new_prefix_tokens)
    new_prefix_tokens *= new_prefix_tokens >= calls.model.cache_min_tokens
    prefix_tokens = np.where(is_turned_on, new_prefix_tokens, calls.base_prefix_tokens)
    prefix_tokens *= calls.ttl_s > 0

    replay = LifetimeReplay(calls.base_read_tokens.copy(), prefix_tokens)
    # A call that caches nothing neither refreshes an entry nor replaces it.
    base_ttl_s = calls.base_ttl_s * (calls.base_prefix_tokens > 0)
    ttl_s = calls.ttl_s * (prefix_tokens > 0)
    # Turns keep their reads if no lifetime changes, and have none if the cache is off.
    if not has_text.all() and ttl_s.any() and not np.array_equal(ttl_s, base_ttl_s):
        _replay_turns(calls, replay, base_ttl_s, ttl_s, is_selected=~has_text)
    if text:
        _replay_text(calls, replay, base_ttl_s, ttl_s, text)

    is_changed = replay.read_tokens != calls.base_read_tokens
    replay.read_tokens[is_changed & (replay.read_tokens < calls.model.cache_min_tokens)] = 0
    replay.read_tokens = np.minimum(replay.read_tokens, prefix_tokens)
    is_long_enough = calls.input_tokens >= calls.model.cache_min_tokens
    replay.basis[is_turned_on & is_long_enough] = ReadBasis.ESTIMATE
    replay.basis[is_turned_on & is_long_enough & ~has_text] = ReadBasis.GROWTH
    has_new_ttl = (calls.ttl_s != calls.base_ttl_s) & (calls.ttl_s > 0)
    replay.basis[has_new_ttl & is_long_enough & ~has_text & ~has_conversation] = ReadBasis.NO_PREFIX
    return replay


def _replay_text(
    calls: CallSequence,
    replay: LifetimeReplay,
    base_ttl_s: Floats,
    ttl_s: Floats,
    text: TextPrefixes,
) -> None:
    """Update `replay` where `text` shows that `ttl_s` and `base_ttl_s` keep different prefixes."""
    base_reads = text.compute_read_tokens(calls.time_s, base_ttl_s, calls.base_prefix_tokens)
    reads = text.compute_read_tokens(calls.time_s, ttl_s, replay.prefix_tokens)
    is_gained = reads > base_reads
    is_lost = (reads < base_reads) & (ttl_s > 0)
    replay.read_tokens[is_gained] = np.maximum(reads, calls.base_read_tokens)[is_gained]
    replay.read_tokens[is_lost] = np.minimum(reads, calls.base_read_tokens)[is_lost]
    replay.basis[is_gained | is_lost] = ReadBasis.ESTIMATE


def _replay_turns(
    calls: CallSequence,
    replay: LifetimeReplay,
    base_ttl_s: Floats,
    ttl_s: Floats,
    is_selected: Bools,
) -> None:
    """Update the calls in `is_selected` whose previous turn expires at only one of the lifetimes.

    A turn whose conversation has expired can still read a prefix that all conversations share.
    """
    # Without a conversation, calls that cache equally many tokens probably cache the same text.
    size_keys = -1 - np.round(calls.base_prefix_tokens).astype(np.int64)
    turn_keys = np.where(calls.conversation_codes >= 0, calls.conversation_codes, size_keys)
    base_turns, turns = _link_calls(turn_keys, calls.time_s, base_ttl_s, ttl_s)
    base_traffic, traffic = _link_calls(np.zeros(len(calls), bool), calls.time_s, base_ttl_s, ttl_s)

    reads_shared_prefix = ~base_turns.is_warm & base_traffic.is_warm
    shared_tokens = 0.0
    if reads_shared_prefix.any():
        shared_tokens = float(calls.base_read_tokens[reads_shared_prefix].mean())
    is_selected = is_selected & (ttl_s > 0)
    is_cold = is_selected & ~turns.is_warm
    is_lost = is_cold & (base_turns.is_warm | (base_traffic.is_warm & ~traffic.is_warm))
    remaining_tokens = np.minimum(calls.base_read_tokens, shared_tokens * traffic.is_warm)
    replay.read_tokens[is_lost] = remaining_tokens[is_lost]
    gains_shared_prefix = is_cold & traffic.is_warm & ~base_traffic.is_warm & (base_ttl_s > 0)
    gains_shared_prefix &= calls.base_read_tokens < shared_tokens
    replay.read_tokens[gains_shared_prefix] = shared_tokens
    replay.basis[is_lost | gains_shared_prefix] = ReadBasis.ESTIMATE

    is_gained = is_selected & turns.is_warm & ~base_turns.is_warm
    if is_gained.any():
        _estimate_gained_reads(calls, replay, base_turns, turns, is_gained)


def _link_calls(
    keys: Array, time_s: Floats, base_ttl_s: Floats, ttl_s: Floats
) -> tuple[CacheLinks, CacheLinks]:
    """Link the calls with equal `keys`, under `base_ttl_s` and under `ttl_s`."""
    order = np.argsort(keys, kind="stable")
    base_links = link_cache_entries(keys, order, time_s, base_ttl_s)
    return base_links, link_cache_entries(keys, order, time_s, ttl_s)


def _estimate_gained_reads(
    calls: CallSequence,
    replay: LifetimeReplay,
    base_turns: CacheLinks,
    turns: CacheLinks,
    is_gained: Bools,
) -> None:
    """Set the reads of the calls in `is_gained`, which now find their previous turn cached.

    A turn that is shorter than the previous one was compacted or restarted, so such turns are
    estimated separately. With no observed turns, they reuse nothing, and the others everything.
    """
    base_prefix_tokens = calls.base_prefix_tokens
    observed_limits = np.minimum(base_prefix_tokens, base_prefix_tokens[base_turns.previous])
    limits = np.minimum(replay.prefix_tokens, replay.prefix_tokens[turns.previous])
    had_grown = calls.input_tokens >= calls.input_tokens[base_turns.previous]
    has_grown = calls.input_tokens >= calls.input_tokens[turns.previous]
    for is_growing in (True, False):
        predicted = np.flatnonzero(is_gained & (has_grown == is_growing))
        observed = np.flatnonzero(base_turns.is_warm & (had_grown == is_growing))
        if len(observed):
            estimate = estimate_reuse(
                calls.base_read_tokens[observed],
                observed_limits[observed],
                base_turns.gap_s[observed],
                limits[predicted],
                turns.gap_s[predicted],
            )
            read_tokens = estimate.read_tokens
            replay.influence[observed] = estimate.influence
            replay.residual_variance += estimate.residual_variance
        else:
            read_tokens = limits[predicted] * is_growing
        replay.read_tokens[predicted] = np.maximum(read_tokens, calls.base_read_tokens[predicted])
        is_assumed = is_growing and not len(observed)
        replay.basis[predicted] = ReadBasis.GROWTH if is_assumed else ReadBasis.ESTIMATE
