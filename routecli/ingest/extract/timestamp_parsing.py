"""Parse timestamps from logs and spreadsheets: ISO 8601, Unix time and locale formats."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import dateutil.parser

from routecli.base.arrays import Floats

MAX_TIMESTAMP_S = 7e9  # In the year 2191.

_DAY_MONTH_DATE = re.compile(
    r"(?P<first>\d{1,2})(?P<separator>[/.-])(?P<second>\d{1,2})(?P=separator)(\d{4}|\d\d)\b"
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d([0-2]\d[0-5]\d[0-5]\d)?")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?")
_UTC_OFFSET_SUFFIX = re.compile(r"(Z|:\d\d[\d.]*[-+][\d:]+)\Z")
_UNIX_TIME = re.compile(r"1\d{9}(\d{3})*(\.\d+)?")
# Spreadsheet serial dates (days since 1900) from 1998 to 2064.
_MIN_SERIAL_DATE = 36_000
_MAX_SERIAL_DATE = 60_000


def normalize_epoch_to_seconds(numbers: Floats) -> Floats:
    """Convert Unix times to seconds, inferring the unit (s, ms, µs or ns) from the magnitude."""
    for _ in range(3):
        is_subsecond_unit = numbers > 1e11
        if is_subsecond_unit.any():
            numbers = np.where(is_subsecond_unit, numbers / 1000, numbers)
    return numbers


def parse_timestamp_column(column: pa.Array) -> Floats:
    """Convert `column` to Unix seconds. Raise an Arrow error unless one cast fits every value."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = _cast_timestamp_strings(column)
    if pa.types.is_boolean(column.type):
        raise pa.ArrowInvalid("a boolean is not a timestamp")
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    has_timestamp_type = pa.types.is_timestamp(column.type)
    if has_timestamp_type:
        column = pc.cast(column, pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64())
    numbers: Floats = pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return numbers / 1e6 if has_timestamp_type else normalize_epoch_to_seconds(numbers)


def _cast_timestamp_strings(strings: pa.Array) -> pa.Array:
    """Cast `strings` to the type that its first value suggests. A failed Arrow cast is slow."""
    first_value = "".join(strings.drop_null()[:1].to_pylist())
    if _UTC_OFFSET_SUFFIX.search(first_value):
        return strings.cast(pa.timestamp("ns", "UTC"))
    if _UNIX_TIME.fullmatch(first_value):
        numbers = strings.cast(pa.float64())
        if pc.min(numbers).as_py() > 1e8:  # A smaller number may be a date such as 20261201.
            return numbers
    return strings.cast(pa.timestamp("ns"))


def detect_day_first(values: Iterable[object]) -> bool | None:
    """Return whether dates such as 01/02/2026 in `values` put the day first, or None if unclear."""
    has_day_first = has_month_first = False
    for value in values:
        if date := _DAY_MONTH_DATE.match(str(value).strip()):
            has_day_first |= int(date["first"]) > 12 or date["separator"] == "."
            has_month_first |= int(date["second"]) > 12
    return has_day_first if has_day_first != has_month_first else None


def parse_timestamp_cell(value: object, day_first: bool | None) -> float:
    """Convert `value` to Unix seconds. Raise `ValueError` if it is invalid or ambiguous.

    `day_first` is the result of `detect_day_first` for the column. The default time zone is UTC.
    """
    text = str(value).strip()
    if _NUMBER.fullmatch(text) and not _COMPACT_DATE.fullmatch(text):
        number = float(text.replace(",", "."))
        if isinstance(value, str) and _MIN_SERIAL_DATE < number < _MAX_SERIAL_DATE:
            raise ValueError("looks like a spreadsheet serial date. Format it as 2026-12-01 09:30")
        return float(normalize_epoch_to_seconds(np.array([number]))[0])
    date = _DAY_MONTH_DATE.match(text)
    if date and day_first is None and int(date["first"]) != int(date["second"]):
        raise ValueError("is ambiguous: day first or month first. Write dates as 2026-12-01")
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        parsed = _parse_with_dateutil(text, day_first=bool(date and day_first))
    if parsed.tzinfo is None:
        parsed = parsed.replace(tzinfo=UTC)
    return parsed.timestamp()


def _get_utc_offset_s(zone_name: str | None, offset_s: int | None) -> int | None:
    """Return `offset_s`. Without it, dateutil would look `zone_name` up in the local time zone."""
    if zone_name and offset_s is None:
        raise dateutil.parser.UnknownTimezoneWarning(zone_name)
    return offset_s


def _parse_with_dateutil(text: str, day_first: bool) -> datetime:
    """Parse a non-ISO `text`, rejecting incomplete dates and time zone abbreviations."""
    # dateutil reads GMT+2 as two hours behind UTC (the POSIX convention), but logs mean ahead.
    text = re.sub(r"(GMT|UTC)(?=[-+]\d)|\(.*\)$", "", text)
    text = re.sub(r"(\d+)年(\d+)月(\d+)日", r"\1-\2-\3 ", text)
    parse_text = partial(dateutil.parser.parse, text, dayfirst=day_first, tzinfos=_get_utc_offset_s)
    try:
        # Missing components come from `default`, so two different defaults reveal them.
        parsed = parse_text(default=datetime(2000, 1, 1))
        reparsed = parse_text(default=datetime(2004, 3, 2))
    except dateutil.parser.UnknownTimezoneWarning:
        raise ValueError("has a time zone abbreviation. Use a UTC offset such as -08:00") from None
    except ValueError, ArithmeticError:
        raise ValueError("is not a timestamp. Write it as 2026-12-01T09:30:00Z") from None
    if parsed != reparsed:
        raise ValueError("is not a complete date. Write it as 2026-12-01T09:30:00Z")
    return parsed
