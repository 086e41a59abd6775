"""The rate limiter: keeps to a provider's `rate`, as the provider itself would count it.

A message counts against the rate from its start until one period after the provider answered, so a
slow first connection cannot make messages arrive in a bunch. The next may start early by the time
of the fastest send seen, since it cannot arrive sooner than that. Rates per second or minute are
also spread evenly, so that urgent mail never waits long for a slot.

Times are on the monotonic clock, except in `dump`, which is for other processes.
"""

from collections import deque
from dataclasses import dataclass

import msgspec

from mailsvc.model.clock import MINUTE, SECOND
from mailsvc.model.rates import BULK_SHARE, Rate

#: Sends are remembered in at most this many groups, however high the rate.
_GROUPS = 500
_SAFETY = 1.01
#: The first sends include connecting, so the fastest is trusted only after this many.
_TIMINGS = 4
_BURST_A_MINUTE = 10
#: Milliseconds that a late wake-up may catch up by.
_CATCH_UP = 50


@dataclass(slots=True)
class _Share:
    """One limit and its use. There is one for all mail, and a lower one for bulk mail."""

    limit: int
    #: Milliseconds between messages; 0 where they are not spread out.
    interval: float
    catch_up: float
    used: int = 0
    next_at: float = 0


class Pace:
    def __init__(self, rate: Rate) -> None:
        self.rate = rate
        self._all = _share(rate.count, rate.period)
        self._bulk = _share(max(1, int(rate.count * BULK_SHARE)), rate.period)
        #: [answered at, messages, of which bulk], oldest first.
        self._answered: deque[list[int]] = deque()
        self._in_flight = [0, 0]
        self._fastest = rate.period // 2
        self._timed = 0

    def capacity(self, now: int, *, bulk: bool) -> tuple[int, int | None]:
        """How many messages may start now and, if none, when to ask again.

        That time is None if it depends on when a message in flight ends.
        """
        while self._answered and self._free_at(self._answered[0]) <= now:
            self._use(*(-number for number in self._answered.popleft()[1:]))
        slots = self.rate.count
        for share in self._shares(bulk):
            if share.used >= share.limit:
                return 0, self._free_at(self._answered[0]) if self._answered else None
            if share.next_at > now:
                return 0, int(share.next_at) + 1
            slots = min(slots, share.limit - share.used)
            if share.interval:
                behind = min(now - share.next_at, share.catch_up)
                slots = min(slots, int(behind / share.interval) + 1)
        return slots, None

    def start(self, now: int, *, bulk: bool) -> None:
        self._count_in_flight(1, bulk)
        for share in self._shares(bulk):
            if share.interval:
                share.next_at = max(share.next_at, now - share.catch_up) + share.interval

    def withdraw(self, *, bulk: bool) -> None:
        """Gives back the share of a message that never reached the provider."""
        self._count_in_flight(-1, bulk)

    def finish(self, started: int, now: int, *, bulk: bool, accepted: bool) -> None:
        self._count_in_flight(-1, bulk)
        self._remember(now, 1, int(bulk))
        if accepted:
            self._fastest = min(self._fastest, max(now - started, 0))
            self._timed += 1

    def dump(self, now: int, wall_offset: int = 0) -> str:
        """The recent sends as JSON, in wall-clock time, for another process to `load`."""
        return _encode([*self._answered, [now, *self._in_flight]], wall_offset)

    def load(self, spent: str, wall_offset: int = 0) -> None:
        for _, messages, bulk in self._answered:
            self._use(-messages, -bulk)
        self._answered.clear()
        for instant, messages, bulk in msgspec.json.decode(spent):
            if messages:
                self._remember(instant - wall_offset, messages, bulk)

    def _shares(self, bulk: bool) -> tuple[_Share, ...]:
        return (self._all, self._bulk) if bulk else (self._all,)

    def _use(self, messages: int, bulk: int) -> None:
        self._all.used += messages
        self._bulk.used += bulk

    def _count_in_flight(self, change: int, bulk: bool) -> None:
        self._in_flight = [self._in_flight[0] + change, self._in_flight[1] + change * bulk]
        self._use(change, change * bulk)

    def _remember(self, instant: int, messages: int, bulk: int) -> None:
        grain = max(1, self.rate.period // _GROUPS)
        if not self._answered or self._answered[-1][0] // grain < instant // grain:
            self._answered.append([instant, 0, 0])
        last = self._answered[-1]
        last[:] = max(last[0], instant), last[1] + messages, last[2] + bulk
        self._use(messages, bulk)

    def _free_at(self, group: list[int]) -> int:
        period = self.rate.period
        margin = min(round(period * _SAFETY) - period, SECOND)
        return group[0] + period + margin - (self._fastest if self._timed >= _TIMINGS else 0)


def backdated(spent: str, instant: int) -> str:
    """Shifts a dump back to `instant` if it lies in the future, as after a clock change."""
    groups = msgspec.json.decode(spent)
    ahead = groups[-1][0] - instant if groups else 0
    return _encode(groups, -ahead) if ahead > SECOND else spent


def _encode(groups: list[list[int]], shift: int) -> str:
    return msgspec.json.encode([(at + shift, count, bulk) for at, count, bulk in groups]).decode()


def _share(limit: int, period: int) -> _Share:
    if period > MINUTE:
        return _Share(limit, 0, 0)
    interval = period / limit
    burst = interval * (_BURST_A_MINUTE - 1) if period > SECOND else 0
    return _Share(limit, interval, max(burst, _CATCH_UP))
