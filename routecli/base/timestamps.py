"""Parsing and formatting of time zones and of timestamps, which are stored as Unix seconds."""

from datetime import UTC, date, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from routecli.base.errors import InputError
from routecli.base.formatting import format_suggestion, truncate_repr

SECONDS_PER_DAY = 86_400


def parse_iso_timestamp(value: str | date, zone: tzinfo = UTC) -> float:
    """Convert an ISO 8601 `value` to Unix seconds. A value with no UTC offset is in `zone`."""
    try:
        parsed = datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise InputError(
            f"{truncate_repr(value)} is not a date. Use ISO 8601, such as 2026-12-01 or "
            "2026-12-01T09:30:00Z."
        ) from None
    if parsed.tzinfo is None:
        parsed = parsed.replace(tzinfo=zone)
    return parsed.timestamp()


def format_timestamp(time_s: float) -> str:
    """Format the Unix time `time_s` as ISO 8601 in UTC."""
    return datetime.fromtimestamp(time_s, UTC).isoformat().replace("+00:00", "Z")


def parse_timezone(name: str) -> tzinfo:
    """Return the IANA time zone called `name`, ignoring case."""
    if name.upper() == "UTC":
        return UTC
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        zone_names = sorted(available_timezones())
    for zone_name in zone_names:
        if zone_name.lower() == name.lower():
            return ZoneInfo(zone_name)
    hint = format_suggestion(name, zone_names) or " Use an IANA name, such as America/Los_Angeles."
    raise InputError(f"unknown time zone {name!r}.{hint}")
