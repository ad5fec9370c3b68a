"""Stable 64-bit hashes, and pseudorandom numbers that depend only on a key and a seed."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from routecli.base.arrays import Array, Floats, HashKeys


def hash_text(text: str) -> int:
    """Return the XXH3 hash of `text` in UTF-8."""
    return xxh3_64_intdigest(text.encode())


def hash_texts(texts: Sequence[bytes]) -> HashKeys:
    """Return the XXH3 hash of each of `texts`."""
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(texts))


def hash_json(value: Any) -> str:
    """Return the hash of `value` encoded as JSON with sorted keys, as 16 hexadecimal digits."""
    encoded = msgspec.json.encode(value, order="sorted")
    return f"{xxh3_64_intdigest(encoded):016x}"


def combine_hashes(keys: HashKeys, values: Array | int) -> HashKeys:
    """Add `values` to `keys` element-wise, and mix the sums with the SplitMix64 finalizer."""
    mixed = keys + np.asarray(values).astype(np.uint64, copy=False)
    mixed += np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def draw_uniform(keys: HashKeys, seed: int, salt: str) -> Floats:
    """Draw one number in [0, 1) for each of `keys`. Each `seed` and `salt` is a separate stream."""
    stream_key = hash_text(f"{seed}:{salt}")
    # The top 53 bits fill the significand of a float64.
    return (combine_hashes(keys, stream_key) >> np.uint64(11)) * 2.0**-53
