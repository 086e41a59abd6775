"""Digest schedules: how users write them, which are the same, and when a window closes."""

from collections.abc import Collection
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby
from typing import Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct

from mailsvc.model.clock import MINUTE, SECOND, to_instant
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.parsing import Shape, parse
from mailsvc.model.times import format_duration, parse_duration

CRON_CHARACTERS = 200

_NAMED = {"daily": "0 9 * * *", "weekly": "0 9 * * 1"}
_FORMS = '"off", "daily", "weekly", {"every": "10m"} or {"cron": "0 9 * * 1"}'
_LAST_DAYS = {CronSim.LAST: "L", CronSim.LAST_WEEKDAY: "LW"}
_ANY_START = datetime(2000, 1, 1, tzinfo=UTC)


class _ScheduleFields(Shape, frozen=True):
    every: str | None = None
    cron: str | None = None


class DigestSchedule(Struct, frozen=True):
    """When a digest's windows close. Make one with `parse_schedule`."""

    #: The same for schedules that mean the same ("daily" and "0 9 * * *"; "60m" and "1h"). A
    #: recipient has one open window per channel and key. It is stored, so its form must not change.
    key: str
    #: How the user wrote it: the form, and the text that goes with `every` or `cron`.
    form: str
    text: str = ""
    #: A window's length in milliseconds, for `every`.
    length: int = 0

    def __str__(self) -> str:
        return f"{self.form} {self.text}".rstrip()

    def to_json(self) -> str | dict[str, str]:
        """What `parse_schedule` reads."""
        return {self.form: self.text} if self.text else self.form

    def next_close(self, opened_at: int, zone: ZoneInfo) -> int:
        """When a window whose first item came at `opened_at` closes; always later than that.

        A time that the clocks skip closes with the jump, and one that they repeat closes the first
        time only. A cron for every hour follows real time through both.
        """
        if self.length:
            return opened_at + self.length
        return _next_fire(self.key, zone, opened_at - opened_at % MINUTE)


def parse_schedule(value: object, field: str) -> DigestSchedule | Literal["off"]:
    """Reads the `digest` of a rule or a topic, or raises a 422 that names `field`."""
    if value == "off":
        return "off"
    if isinstance(value, str) and value in _NAMED:
        return DigestSchedule(f"cron {_NAMED[value]}", value)
    if not isinstance(value, dict):
        raise InvalidRequestError(f"{field}: {quoted(value)} is not a schedule; use {_FORMS}")
    written = parse(value, _ScheduleFields, within=field)
    if written.every is not None and written.cron is None:
        length = parse_duration(written.every, f"{field}.every")
        return DigestSchedule(
            f"every {format_duration(length)}", "every", written.every.strip(), length
        )
    if written.cron is not None and written.every is None:
        text = " ".join(written.cron.split())
        try:
            return DigestSchedule(f"cron {_canonical(text)}", "cron", text)
        except CronSimError as error:
            raise InvalidRequestError(f"{field}.cron: {quoted(text)} {error}") from None
    raise InvalidRequestError(f"{field}: give either every or cron; use {_FORMS}")


@lru_cache(maxsize=4096)
def _next_fire(key: str, zone: ZoneInfo, after: int) -> int:
    fires = CronSim(key.removeprefix("cron "), datetime.fromtimestamp(after // SECOND, zone))
    # In the second pass of a repeated hour, cronsim first offers times from the first pass.
    return next(instant for instant in map(to_instant, fires) if instant > after)


@lru_cache(maxsize=256)
def _canonical(text: str) -> str:
    """One spelling for the expressions that name the same minutes, hours, days and months."""
    cron = _parse_cron(text)
    days = _field(cron.days, range(1, 32))
    weekdays = _weekdays(cron.weekdays)
    if not cron.day_and and "*" in (days, weekdays):
        days = weekdays = "*"
    elif cron.day_and and "*" not in (days, weekdays):
        # crontab(5): both must match only if one starts with a star, so that spelling stays.
        written = text.upper().split()
        days = written[2] if written[2].startswith("*") else days
        weekdays = written[4] if written[4].startswith("*") else weekdays
    # Minutes never become a star: cronsim would then fire twice in an hour that repeats.
    minutes, hours = _runs(cron.minutes), _field(cron.hours, range(24))
    return f"{minutes} {hours} {days} {_field(cron.months, range(1, 13))} {weekdays}"


def _parse_cron(text: str) -> CronSim:
    if len(text) > CRON_CHARACTERS:
        raise CronSimError(f"is over {CRON_CHARACTERS} characters")
    if len(text.split()) != 5:
        raise CronSimError("must have five fields: minute, hour, day of month, month, day of week")
    try:
        cron = CronSim(text, _ANY_START)
    except CronSimError as error:
        raise CronSimError(f"is not valid, or never fires: {str(error).lower()}") from None
    except (AssertionError, TypeError):  # cronsim's answer to a step on `1#2` or `5L`
        raise CronSimError("is not valid: bad step") from None
    if next(cron, None) is None:
        raise CronSimError("never fires")
    return cron


def _field(values: Collection[int], whole: range) -> str:
    return "*" if all(value in values for value in whole) else _runs(values)


def _runs(values: Collection[int]) -> str:
    terms = [term for value, term in _LAST_DAYS.items() if value in values]
    numbers = sorted(value for value in values if value >= 0)
    for _, pairs in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        terms.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return ",".join(terms)


def _weekdays(values: Collection[int | tuple[int, int]]) -> str:
    plain = _field({value % 7 for value in values if isinstance(value, int)}, range(7))
    nth = {
        f"{value[0] % 7}L" if value[1] == CronSim.LAST else f"{value[0] % 7}#{value[1]}"
        for value in values
        if isinstance(value, tuple)
    }
    return plain if plain == "*" else ",".join(filter(None, [plain, *sorted(nth)]))
