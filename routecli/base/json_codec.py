"""Encoding and decoding of JSON that is embedded in a string field."""

from typing import Any

import msgspec

from routecli.base.json_size import MAX_RECORD_VALUES, exceeds_value_limit


def decode_if_json(value: Any) -> Any:
    """Decode `value` if it is a string with a JSON object or array, and otherwise return it.

    Text with more than `MAX_RECORD_VALUES` values is also returned undecoded.
    """
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    if len(value) > MAX_RECORD_VALUES and exceeds_value_limit(value.encode(errors="replace")):
        return value
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError, RecursionError:
        return value


def encode_json(value: Any) -> str:
    """Encode `value` as compact JSON text."""
    return msgspec.json.encode(value).decode()
