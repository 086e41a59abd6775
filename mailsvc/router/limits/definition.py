"""How users write a limit, and whether one more message fits in it."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.rates import Rate
from mailsvc.model.times import format_duration
from mailsvc.router.digests.schedule import DigestSchedule

#: The `order` of a delivery that has no id yet: after all that are stored.
NEWEST = 2**62


class LimitMark(StrEnum):
    """A delivery's `limit_mark`. One that has either is not judged by a limit again."""

    COUNTED = "counted"
    OVERFLOW = "overflow"


class Period(NamedTuple):
    length: int
    ends_at: int
    sent: int

    def after_sending(self, instant: int) -> "Period":
        if instant >= self.ends_at:
            return Period(self.length, instant + self.length, 1)
        return self._replace(sent=self.sent + 1)

    def is_full(self, limit: Rate, instant: int) -> bool:
        return instant < self.ends_at and self.sent >= limit.count


class Expected(NamedTuple):
    """A message that is waiting, and will be counted if there is room for it."""

    at: int
    #: The id of one of its deliveries. Among messages for the same instant, the lowest goes first.
    order: int
    limit: Rate
    bundle_id: str | None = None
    #: For a digest that is still collecting.
    schedule_key: str | None = None


class Usage(Struct, frozen=True):
    """What one recipient has had on one channel, and is about to have."""

    #: By length. Limits of the same length share a count.
    periods: Mapping[int, Period] = {}
    expected: Sequence[Expected] = ()
    #: The `Expected.order` of the message that is being decided.
    order: int = NEWEST + 1

    def period(self, length: int) -> Period:
        return self.periods.get(length) or Period(length, 0, 0)

    def for_delivery(self, delivery_id: int, bundle_id: str | None = None) -> "Usage":
        """The usage for deciding a stored delivery, which must not be counted against itself."""
        others = [
            each
            for each in self.expected
            if each.order != delivery_id and not (bundle_id and each.bundle_id == bundle_id)
        ]
        return replace(self, expected=others, order=delivery_id)

    def full_until(self, limit: Rate, instant: int, schedule_key: str | None = None) -> int | None:
        """The end of the period, if a message at `instant` is over the limit.

        With `schedule_key` the message is a digest. One that is expected already keeps its `order`.
        """
        own = (e.order for e in self.expected if (e.schedule_key, e.at) == (schedule_key, instant))
        turn = instant, min(own, default=self.order) if schedule_key else self.order
        period = self.period(limit.period)
        ahead = (
            e for e in self.expected if e.limit.period == limit.period and (e.at, e.order) < turn
        )
        for each in sorted(ahead, key=lambda each: (each.at, each.order)):
            if not period.is_full(each.limit, each.at):
                period = period.after_sending(each.at)
        return period.ends_at if period.is_full(limit, instant) else None


def parse_limit(value: object, field: str) -> Rate | Literal["off"]:
    """Reads the `limit` of a rule or a topic, or raises a 422 that names `field`."""
    if value == "off":
        return "off"
    try:
        return Rate.parse(value)
    except InvalidRequestError:
        raise InvalidRequestError(
            f'{field}: {quoted(value)} is not a limit; write it like "1/m", "5/h", "20/d" or "off"'
        ) from None


def overflow_schedule(length: int, ends_at: int) -> DigestSchedule:
    """The key names the period, so each has a window of its own. It is stored: keep its form."""
    return DigestSchedule(f"limit {length} {ends_at}", "every", format_duration(length), length)


def overflow_period(schedule_key: str) -> Period | None:
    """The period whose overflow a window is. None for an ordinary digest."""
    match schedule_key.split():
        case ["limit", length, ends_at]:
            return Period(int(length), int(ends_at), 0)
    return None
