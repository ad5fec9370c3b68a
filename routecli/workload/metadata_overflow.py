"""The overflow label, which holds the rare keys of a log that has very many metadata keys.

A column per key would take memory proportional to keys times rows. Each value of the overflow
label is instead a JSON object of one task's rare keys, without their `metadata.` prefix.
"""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from routecli.base.json_codec import encode_json
from routecli.workload.schema import METADATA_PREFIX

# No key has this name, because `to_metadata_field` removes parentheses.
OVERFLOW_FIELD = f"{METADATA_PREFIX}(other)"

_DECODER = msgspec.json.Decoder(dict[str, str])


def encode_overflow(values_by_key: Mapping[str, str]) -> str | None:
    """Encode `values_by_key` as an overflow label, or return None if it is empty."""
    return encode_json(dict(sorted(values_by_key.items()))) if values_by_key else None


def decode_overflow(label: str | None) -> dict[str, str]:
    """Return the values in the overflow `label`, by key."""
    return _DECODER.decode(label) if label else {}


def merge_overflows(labels: Iterable[str | None]) -> str | None:
    """Combine the keys of `labels`. For a repeated key, the first value takes precedence."""
    values_by_key: dict[str, str] = {}
    for label in reversed(list(labels)):
        values_by_key |= decode_overflow(label)
    return encode_overflow(values_by_key)


def get_overflow_values(labels: Sequence[str], field: str) -> list[str | None]:
    """Return the value of the metadata `field` in each of the overflow `labels`."""
    key = field.removeprefix(METADATA_PREFIX)
    encoded_key = encode_json(key)  # The substring search avoids decoding most labels.
    return [decode_overflow(label).get(key) if encoded_key in label else None for label in labels]


def list_overflow_fields(labels: Iterable[str]) -> list[str]:
    """List the metadata fields that occur in the overflow `labels`, in sorted order."""
    keys = {key for label in labels for key in decode_overflow(label)}
    return [METADATA_PREFIX + key for key in sorted(keys)]
