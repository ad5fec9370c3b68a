"""Formatting of numbers, lists and untrusted text for messages and reports."""

import math
import re
import textwrap
from collections.abc import Iterable
from difflib import get_close_matches
from typing import SupportsFloat

UNKNOWN_TEXT = "unknown"

_COMMENT_WIDTH = 96
_MAX_PERCENT_DIGITS = 4
_MIN_ABBREVIATED_COUNT = 10_000
_COUNT_SUFFIXES = (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3))
# C0 and C1 controls except tab and newline, bidirectional controls, and lone surrogates.
_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def format_comment(text: str, prefix: str = "#") -> str:
    """Wrap `text` into comment lines that start with `prefix`.

    Non-printable characters become spaces, so that user input cannot terminate the comment.
    """
    printable = "".join(char if char.isprintable() else " " for char in text)
    lines = textwrap.wrap(printable, _COMMENT_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "".join(f"{prefix} {line}\n" for line in lines)


def format_suggestion(word: str, known: Iterable[str], max_count: int = 1) -> str:
    """Return " Did you mean 'x'?" for the names in `known` closest to `word`, or "" if none is."""
    matches = get_close_matches(word.lower(), list(known), n=max_count, cutoff=0.7)
    return f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""


def truncate_repr(value: object, max_length: int = 60) -> str:
    """Return `repr(value)`, truncated to `max_length` characters."""
    text = repr(value)
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def format_list(names: Iterable[object], max_count: int = 6) -> str:
    """Join the first `max_count` of `names` and count the rest: `a, b, c and 4 more`."""
    texts = [str(name) for name in names]
    omitted_count = len(texts) - max_count
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(texts[:max_count]) + suffix


def format_count(count: SupportsFloat, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`: `1 task`, `1,200 tasks`."""
    return f"{float(count):,.0f} {noun}{'' if count == 1 else 's'}"


def format_usd(amount: float | None) -> str:
    """Format `amount` to the cent, or to three significant digits below one dollar."""
    if amount is None:
        return UNKNOWN_TEXT
    magnitude = round(abs(amount), 12)  # Rounding discards floating-point error.
    digits = 2 - math.floor(math.log10(magnitude)) if 0 < magnitude < 1 else 2
    text = f"{magnitude:,.{digits}f}"
    if digits > 2:
        text = text.rstrip("0").ljust(len("0.00"), "0")
    sign = "-" if amount < 0 and magnitude > 0 else ""
    return f"{sign}${text}"


def format_signed_usd(amount_usd: float) -> str:
    """Format `amount_usd` as `format_usd` does, with a plus sign if it is positive."""
    sign = "+" if amount_usd > 0 else ""
    return sign + format_usd(amount_usd)


def format_percent(share: float | None, digits: int = 1) -> str:
    """Format `share` with `digits` decimals, or more if it would round to 0% or 100%."""
    if share is None:
        return UNKNOWN_TEXT
    share = round(share, 9)
    if share not in (0, 1):
        while digits < _MAX_PERCENT_DIGITS and round(share * 100, digits) in (0, 100):
            digits += 1
    return f"{share + 0.0:,.{digits}%}"  # Adding 0.0 converts -0.0 to 0.0.


def format_score_delta(difference: float | None) -> str:
    """Format a `difference` between two scores as signed percentage points."""
    if difference is None:
        return UNKNOWN_TEXT
    return f"{round(difference * 100, 1):+z.1f}"


def format_duration(time_ms: float | None) -> str:
    """Format `time_ms` in milliseconds, or in seconds if it rounds to one second or more."""
    if time_ms is None:
        return UNKNOWN_TEXT
    return f"{time_ms:,.0f} ms" if time_ms < 999.5 else f"{time_ms / 1000:,.1f} s"


def format_token_count(count: float | None) -> str:
    """Abbreviate `count` for a table column: `950`, `12.3k`, `4.5M`."""
    if count is None:
        return UNKNOWN_TEXT
    if count >= _MIN_ABBREVIATED_COUNT:
        for suffix, unit in _COUNT_SUFFIXES:
            if count >= unit * 0.99995:  # 999,950 is 1.0M, not 1,000.0k.
                return f"{count / unit:,.1f}{suffix}"
    return f"{count:,.0f}"


def escape_control_characters(text: str) -> str:
    """Replace control characters in `text` with backslash escapes, for printing to a terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)
