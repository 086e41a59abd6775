"""Reads the durations, timestamps and time zones that users write."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from mailsvc.model import limits
from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND, to_instant
from mailsvc.model.errors import InvalidRequestError, quoted

UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
LONGEST = 3650 * DAY
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,3})?) ?(ms|[smhd])")


def parse_duration(value: str | timedelta, field: str) -> int:
    """Milliseconds in `90s`, `10m`, `2h` or `5d`."""
    if isinstance(value, timedelta):
        duration = round(value.total_seconds() * SECOND)
    elif match := _DURATION.fullmatch(value.strip()):
        duration = round(float(match[1]) * UNITS[match[2]])
    else:
        raise InvalidRequestError(
            f"{field}: {quoted(value)} is not a duration; write it like 90s, 10m, 2h or 5d"
        )
    if not 0 < duration <= LONGEST:
        raise InvalidRequestError(f"{field}: a duration must be over 0s and at most 3650d")
    return duration


def format_duration(duration: int) -> str:
    """The inverse of `parse_duration`, in the largest unit that is exact."""
    return next(f"{duration // size}{unit}" for unit, size in UNITS.items() if duration % size == 0)


def parse_instant(value: str | datetime, field: str) -> int:
    """The instant of an RFC 3339 timestamp. One with no offset is ambiguous, so it is refused."""
    moment = value if isinstance(value, datetime) else None
    if isinstance(value, str) and len(value) <= limits.LABEL_CHARACTERS:
        with suppress(ValueError):
            moment = datetime.fromisoformat(value.upper())
    if moment is None or moment.utcoffset() is None:
        raise InvalidRequestError(
            f"{field}: {quoted(str(value))} is not an RFC 3339 time with an offset, "
            "such as 2027-01-04T09:00:00+01:00"
        )
    if not 1970 <= moment.year <= 2999:
        raise InvalidRequestError(f"{field}: the year must be from 1970 to 2999")
    return to_instant(moment)


def parse_bound(written: str, field: str) -> int:
    """A query's `since` or `until`. An offset's `+` becomes a space if the URL didn't escape it."""
    day, _, time = written.partition("T")
    return parse_instant(f"{day}T{time.replace(' ', '+')}" if time else written, field)


def parse_timezone(name: str, field: str) -> ZoneInfo:
    if name != "UTC" and name not in _zone_names():
        raise InvalidRequestError(
            f"{field}: unknown time zone {quoted(name)}; use an IANA name such as Europe/Berlin"
        )
    return ZoneInfo(name)


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime"})
