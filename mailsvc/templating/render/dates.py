"""Decides which date a value means, and what a date pattern asks for. Nothing is guessed."""

import re
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any

STYLES = ("short", "medium", "long", "full")

_DIGITS = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?")
# `fromisoformat` alone is too lenient: it reads 1799020800 as a day in 1799, and the offset of
# 2027-01-04-05:00 as five in the morning.
_ISO_DATE = re.compile(
    r"[0-9]{4}-?(?:[0-9]{2}-?[0-9]{2}|W[0-9]{2}(?:-?[0-9])?)"
    r"((?:[^-+0-9]|-(?=[0-9]{2}:[0-9]{2}:)).+)?"
)
_DAY_OR_MONTH = "(?:0[1-9]|[12][0-9]|3[01])"
_YEAR_FIRST = re.compile(rf"(?:19|20)[0-9]{{2}}{_DAY_OR_MONTH}{{2}}")
_YEAR_LAST = re.compile(rf"{_DAY_OR_MONTH}{{2}}(?:19|20)[0-9]{{2}}")
#: A smaller number is probably a year or a spreadsheet's day number, not Unix seconds.
_FEWEST_SECONDS = 10**6
#: A larger number is probably milliseconds. As seconds it would be after the year 2286.
_MOST_SECONDS = 10**10
_WANTED = "needs a value like 2027-01-04, 2027-01-04T09:00:00Z or Unix seconds"

_QUOTED = re.compile(r"('[^']*')")
#: Fields of other libraries' patterns that mean something else in CLDR, and what to write.
_FOREIGN_FIELDS = (
    (re.compile(r"&#?\w+;"), "write the character itself in place of the HTML entity"),
    (re.compile(r"ddd"), "the day of the week is EEE or EEEE"),
    (re.compile(r"Do"), "the day of the month is d"),
    (re.compile(r"[Hh]:MM"), "M is the month, and minutes are mm"),
    (re.compile(r"[Hh]:i"), "minutes are mm"),
    (re.compile(r":SS"), "S is a fraction of a second, and seconds are ss"),
    (re.compile(r"[ms] ?(?:A|tt)\b"), "AM or PM is a"),
    (re.compile(r"^(?!.*[HhKk]).*[dDyY][-./ ]m|^m+[-./ ][dDyY]"), "m is minutes; the month is MM"),
    (re.compile(r"\bj\b"), "the day of the month is d, and the name of the month is MMMM"),
)


class UnclearDateError(Exception):
    """Its message completes "the date filter ...", and never holds the value."""


def read_moment(value: Any, zone: tzinfo, *, shows_zone: bool) -> date | time:
    """`value` in `zone`. One with no offset is taken to be there already.

    A time with no date cannot be moved. If it is in another zone, the output must show that zone.
    """
    try:
        if isinstance(value, str):
            value = _from_text(value.strip().upper())
        elif type(value) in (int, float, Decimal):
            value = _from_number(float(value))
        if isinstance(value, datetime):
            return value.astimezone(zone) if value.tzinfo else value.replace(tzinfo=zone)
    except (ValueError, OverflowError, OSError):
        raise UnclearDateError(_WANTED) from None
    if isinstance(value, time) and value.tzinfo and not (shows_zone or _is_local(value, zone)):
        raise UnclearDateError("needs the date too, to move a time into the reader's time zone")
    if not isinstance(value, date | time):
        raise UnclearDateError(_WANTED)
    return value


@lru_cache(maxsize=256)
def cldr_pattern(pattern: str) -> str:
    """Reads `YYYY-MM-DD` as it is meant. In CLDR, Y is a week's year and D the day of the year."""
    if pattern in STYLES:
        return pattern
    fields, pieces = _QUOTED.sub("", pattern), _QUOTED.split(pattern)
    if "w" not in fields:
        pieces[::2] = [piece.replace("Y", "y") for piece in pieces[::2]]
    if "M" in fields:
        pieces[::2] = [piece.replace("D", "d") for piece in pieces[::2]]
    return "".join(pieces)


def has_hours(pattern: str) -> bool:
    return pattern not in STYLES and bool(re.search("[HhKk]", _QUOTED.sub("", pattern)))


def has_zone(pattern: str) -> bool:
    if pattern in STYLES:
        return pattern in ("long", "full")
    return bool(re.search("[zZOvVxX]", _QUOTED.sub("", pattern)))


def pattern_mistake(pattern: str) -> str | None:
    """What to write instead, if `pattern` was written for strftime, PHP, Moment.js or Go."""
    fields = _QUOTED.sub("", pattern)
    if "%" in pattern:
        return "write one like 'd MMM y HH:mm', not % codes"
    if "2006" in fields or "15:04" in fields:
        return "write one like 'd MMM y HH:mm'"
    if pattern not in STYLES and pattern.lower() in (*STYLES, "iso", "relative"):
        return "write short, medium, long, full or one like 'y-MM-dd'"
    return next((fix for field, fix in _FOREIGN_FIELDS if field.search(fields[:200])), None)


def _from_text(text: str) -> date | time:
    if _DIGITS.fullmatch(text):
        if len(text) == 8 and text.isdigit():  # ISO 8601's basic form
            if text[:4] < "1300":  # more likely a month and a day than a year
                raise UnclearDateError(_WANTED)
            return date.fromisoformat(text)
        return _from_number(float(text))
    if text[2:3] == ":":
        return time.fromisoformat(text)
    if not (iso := _ISO_DATE.fullmatch(text)):
        raise UnclearDateError(_WANTED)
    return datetime.fromisoformat(text) if iso[1] else date.fromisoformat(text)


def _from_number(number: float) -> date:
    digits = f"{number:08.0f}" if number.is_integer() else ""
    if _YEAR_FIRST.fullmatch(digits):
        return date.fromisoformat(digits)
    if _YEAR_LAST.fullmatch(digits) or 0 < abs(number) < _FEWEST_SECONDS:
        raise UnclearDateError(f"{_WANTED}, and this number is too small to be taken for seconds")
    if abs(number) >= _MOST_SECONDS:
        raise UnclearDateError(
            f"{_WANTED}, and this number is too large; for milliseconds, "
            "write (value | int / 1000) before the filter"
        )
    return datetime.fromtimestamp(number, UTC)


def _is_local(clock: time, zone: tzinfo) -> bool:
    """Whether its offset is that of `zone`, in winter or in summer."""
    year = datetime.now(UTC).year
    days = (datetime(year, month, 1, tzinfo=zone) for month in (1, 7))
    return any(day.utcoffset() == clock.utcoffset() for day in days)
