"""Quiet hours: how users write them, and when a period that holds an instant ends.

An instant is quiet exactly when the recipient's wall clock shows a time inside a period. So a
period whose end the clocks jump over ends with the jump, and an hour that repeats is judged twice.
"""

import re
from bisect import bisect_left
from datetime import datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND
from mailsvc.model.errors import InvalidRequestError, Mistakes, quoted
from mailsvc.model.parsing import Shape, parse

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")

_EVERY_DAY = frozenset(range(7))
_EPOCH_WEEKDAY = 3
_TIME = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])")


class _QuietHoursFields(Shape, frozen=True):
    start: str
    end: str
    days: list[str] | None = None


class QuietHours(Struct, frozen=True):
    #: Milliseconds after local midnight. An `end` before `start` is on the next day.
    start: int
    end: int
    #: The days on which a period starts; 0 is Monday.
    days: frozenset[int] = _EVERY_DAY

    def __str__(self) -> str:
        return f"{_format_time(self.start)} to {_format_time(self.end)}"

    def to_json(self) -> dict[str, Any]:
        """What `parse_quiet_hours` reads."""
        written: dict[str, Any] = {"start": _format_time(self.start), "end": _format_time(self.end)}
        if self.days != _EVERY_DAY:
            written["days"] = [DAYS[day] for day in sorted(self.days)]
        return written

    def next_free(self, instant: int, zone: ZoneInfo) -> int:
        """The first instant from `instant` on that is not quiet: itself, outside a period."""
        while True:
            offset = _utc_offset(instant, zone)
            left = self._left(instant + offset)
            if not left:
                return instant
            end = instant + left
            # Look again at the end, where another period may start, or where the clocks change.
            instant = end if _utc_offset(end, zone) == offset else _clock_change(instant, end, zone)

    def _left(self, wall: int) -> int:
        """How far the wall clock is from the end of its period; 0 outside one."""
        day, time = divmod(wall, DAY)
        overnight = self.end < self.start
        if overnight and time < self.end:
            started, end = day - 1, self.end
        elif time >= self.start:
            started, end = day, self.end + DAY * overnight
        else:
            return 0
        return max(end - time, 0) if (started + _EPOCH_WEEKDAY) % 7 in self.days else 0


def parse_quiet_hours(value: object, field: str) -> QuietHours | Literal["off"]:
    """Reads "off" or {"start", "end", "days"?}, or raises a 422 that names `field`.

    `end` may be "24:00", so that whole days can be quiet.
    """
    if value == "off":
        return "off"
    if not isinstance(value, dict):
        raise InvalidRequestError(
            f'{field}: must be "off" or an object like {{"start": "22:00", "end": "07:00"}}'
        )
    written = parse(value, _QuietHoursFields, within=field)
    mistakes, start = Mistakes(), -1
    with mistakes:
        start = _parse_time(written.start, f"{field}.start")
    with mistakes:
        end = DAY if written.end == "24:00" else _parse_time(written.end, f"{field}.end")
        if start == end:
            raise InvalidRequestError(
                f"{field}.end: must differ from start; for whole days, use 00:00 to 24:00 with days"
            )
    with mistakes:
        days = _EVERY_DAY if written.days is None else _parse_days(written.days, f"{field}.days")
    mistakes.raise_if_any()
    if end - start == DAY and days == _EVERY_DAY:
        raise InvalidRequestError(
            f'{field}: these quiet hours never end; to mute, set "enabled" to false'
        )
    return QuietHours(start, end, days)


def _parse_time(text: str, field: str) -> int:
    if not (match := _TIME.fullmatch(text)):
        raise InvalidRequestError(f"{field}: {quoted(text)} is not a time of day like 22:00")
    return int(match[1]) * HOUR + int(match[2]) * MINUTE


def _parse_days(names: list[str], field: str) -> frozenset[int]:
    if not names:
        raise InvalidRequestError(f"{field}: name at least one day, or leave it out for every day")
    for name in names:
        if name.lower() not in DAYS:
            raise InvalidRequestError(f"{field}: {quoted(name)} is not one of {', '.join(DAYS)}")
    return frozenset(DAYS.index(name.lower()) for name in names)


def _format_time(time: int) -> str:
    return f"{time // HOUR:02}:{time % HOUR // MINUTE:02}"


def _utc_offset(instant: int, zone: ZoneInfo) -> int:
    offset = datetime.fromtimestamp(instant // SECOND, zone).utcoffset()
    return int(offset.total_seconds()) * SECOND if offset else 0


def _clock_change(before: int, after: int, zone: ZoneInfo) -> int:
    offset = _utc_offset(before, zone)
    instants = range(before, after + 1)
    return instants[bisect_left(instants, True, key=lambda at: _utc_offset(at, zone) != offset)]
