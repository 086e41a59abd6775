"""A clock that only moves when a test moves it."""

import asyncio

from mailsvc.model.clock import Clock

START = 1_800_000_000_000  # 2027-01-15T08:00:00Z


class ManualClock(Clock):
    is_real = False

    def __init__(self, now=START):
        self._now = now
        # Far from zero, so that code which confuses the two kinds of time fails its tests.
        self._offset = now // 2
        self._sleepers = {}

    def now(self):
        return self._now

    def monotonic(self):
        return self._now - self._offset

    async def wait(self, event, until):
        if event.is_set() or until <= self._now:
            await asyncio.sleep(0)
            return
        alarm = asyncio.get_running_loop().create_future()
        self._sleepers[alarm] = until
        waiting = asyncio.ensure_future(event.wait())
        try:
            await asyncio.wait([alarm, waiting], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
            del self._sleepers[alarm]

    def advance(self, duration):
        self.set(self._now + duration)

    def step(self, by):
        """Changes the wall clock, as NTP or an operator does. No time passes."""
        self._now += by
        self._offset += by
        for alarm in self._sleepers:
            self._sleepers[alarm] += by

    def set(self, instant):
        self._now = instant
        for alarm, until in self._sleepers.items():
            if until <= instant and not alarm.done():
                alarm.set_result(None)

    @property
    def alarms(self):
        """The instants that tasks are sleeping until, soonest first."""
        return sorted(until for alarm, until in self._sleepers.items() if not alarm.done())
