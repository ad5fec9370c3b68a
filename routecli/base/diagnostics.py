"""Warnings that programs can identify by code."""

from typing import Any

from msgspec import Struct


class Diagnostic(Struct, frozen=True):
    """A warning about the input or about a result.

    Attributes:
        code: A stable snake_case identifier, listed in docs/warnings.md.
        message: The text shown to the user. It may change between releases.
        values: The counts and names that `message` states, as JSON-compatible values.
    """

    code: str
    message: str
    values: dict[str, Any] = {}
