"""Time. Inside mailsvc an instant is whole milliseconds since the epoch, in UTC.

The wall clock can be stepped. What is stored or shown goes by `now`; elapsed time by `monotonic`.
"""

import asyncio
import contextlib
import time
from datetime import UTC, datetime, timedelta

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
# Linux's plain monotonic clock stops during a suspend, but leases and tokens keep expiring.
_MONOTONIC = getattr(time, "CLOCK_BOOTTIME", None)


class Clock:
    """The machine's clock. Tests inject a subclass that they advance by hand."""

    #: Whether this is real time, so that a database server's clock may stand in for it.
    is_real = True

    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic(self) -> int:
        """Milliseconds since an arbitrary start, to be compared within one process only."""
        if type(self).now is not Clock.now:
            # A subclass that keeps its own time decides how much of it has passed.
            return self.now()
        elapsed = time.monotonic_ns() if _MONOTONIC is None else time.clock_gettime_ns(_MONOTONIC)
        return elapsed // 1_000_000

    async def wait(self, event: asyncio.Event, until: int) -> None:
        """Returns when `event` is set or the instant `until` comes, whichever is first.

        A step of the wall clock during the wait changes nothing.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout((until - self.now()) / SECOND):
                await event.wait()

    async def wait_for(self, event: asyncio.Event, duration: int) -> None:
        """Returns when `event` is set or `duration` has passed, whichever is first."""
        await self.wait(event, self.now() + duration)

    async def sleep(self, duration: int) -> None:
        await self.wait_for(asyncio.Event(), duration)


def earliest(*instants: int | None) -> int | None:
    """The earliest of the instants, where None means never."""
    return min((instant for instant in instants if instant is not None), default=None)


def to_datetime(instant: int) -> datetime:
    return _EPOCH + instant * _MILLISECOND


def to_instant(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def optional_datetime(instant: int | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)
