"""Normalization of keys, column headers and label values."""

import re
from functools import lru_cache


@lru_cache(maxsize=2**16)
def to_snake_case(name: str) -> str:
    """Convert a `name` such as `Input Tokens`, `inputTokens` or `input-tokens` to snake case."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[^\w.]+", "_", separated).strip("_").lower()


def normalize_label(value: object) -> str:
    """Convert a scalar `value` to a label string, so that `3`, `3.0` and `"3"` are equal."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()
