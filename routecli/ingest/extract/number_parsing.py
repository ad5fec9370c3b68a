"""Parse locale-formatted numbers, such as `1,200.5`, `1.200,5`, `$3` and `85%`."""

import math
import re
import unicodedata
from collections.abc import Iterable

_BOOLEANS = frozendict(true=True, yes=True, false=False, no=False)
_IGNORED_SYMBOLS = re.compile(r"[\s'’_$]|usd")
# A separator cannot group thousands if it follows a lone zero, or precedes other than 3 digits.
_UNAMBIGUOUS_DECIMAL_SEPARATOR = re.compile(r"([.,])(?:\d\d?|\d{4,})\D*$|^\D*0([.,])\d+\D*$")
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def detect_decimal_separator(values: Iterable[object]) -> str | None:
    """Return the decimal separator of `values`, or None if none shows it or they disagree."""
    separators = set()
    for value in values:
        if isinstance(value, str) and (match := _UNAMBIGUOUS_DECIMAL_SEPARATOR.search(value)):
            separators.add(match[1] or match[2])
    return separators.pop() if len(separators) == 1 else None


def parse_number(
    value: object, *, is_count: bool, decimal_separator: str | None, default_separator: str
) -> float:
    """Parse `value` as a finite number. Raise `ValueError` if it is invalid or ambiguous.

    Args:
        value: A number or a string.
        is_count: Whether `value` is a count, which cannot be a boolean or a percentage.
        decimal_separator: The separator that the column's other values show, if any.
        default_separator: The most likely decimal separator of the file.
    """
    text = _IGNORED_SYMBOLS.sub("", unicodedata.normalize("NFKC", str(value)).lower())
    if text in _BOOLEANS and not is_count:
        return float(_BOOLEANS[text])
    scale = 1.0
    if isinstance(value, str):
        if text.endswith("%") and not is_count:
            text = text.removesuffix("%")
            scale = 0.01
        text = _normalize_separators(text, is_count, decimal_separator, default_separator)
    try:
        number = float(text) * scale
    except ValueError:
        raise ValueError("is not a number") from None
    if not math.isfinite(number):
        raise ValueError("is not a finite number")
    return number


def _normalize_separators(
    text: str, is_count: bool, decimal_separator: str | None, default_separator: str
) -> str:
    """Remove the thousands separators from `text`, and make its decimal separator a point."""
    separators = re.findall(r"[.,]", text)
    if len(separators) > 1:
        thousands_separator = separators[0]
        # Groups of two digits occur in the Indian numbering system.
        pattern = rf"-?\d{{1,3}}({re.escape(thousands_separator)}\d{{2,3}})+([.,]\d+)?"
        if not re.fullmatch(pattern, text):
            return text
        return text.replace(thousands_separator, "").replace(",", ".")
    if _AMBIGUOUS_NUMBER.fullmatch(text) and _is_thousands_separator(
        separators[0], text, is_count, decimal_separator, default_separator
    ):
        return text.replace(separators[0], "")
    return text.replace(",", ".")


def _is_thousands_separator(
    separator: str, text: str, is_count: bool, decimal_separator: str | None, default_separator: str
) -> bool:
    """Classify the only `separator` in `text`, which precedes exactly three digits.

    Raises:
        ValueError: Both interpretations are plausible.
    """
    if decimal_separator:
        return separator != decimal_separator
    if separator == default_separator:
        if not is_count:
            return False
        # A count has no fractional part, so `1.200` is 1200. `1.000` could still be 1.
        if not text.endswith("000"):
            return True
    elif is_count or separator == ",":
        return True
    raise ValueError(
        f"is ambiguous: {separator!r} may be a decimal or a thousands separator. "
        "Write numbers without thousands separators"
    )
