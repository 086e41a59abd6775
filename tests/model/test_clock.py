import asyncio
import time

from mailsvc.model.clock import HOUR, Clock


def test_elapsed_time_ignores_a_step_of_the_machines_clock(monkeypatch):
    clock, real = Clock(), time.time_ns
    instant, elapsed = clock.now(), clock.monotonic()
    monkeypatch.setattr(time, "time_ns", lambda: real() - HOUR * 1_000_000)
    assert clock.now() < instant
    assert clock.monotonic() >= elapsed


async def test_a_subclass_with_only_now_and_wait_decides_how_much_time_has_passed():
    class Hasty(Clock):
        instant = 5

        def now(self):
            return self.instant

        async def wait(self, event, until):
            self.instant = until

    clock = Hasty()
    began = clock.monotonic()
    await clock.sleep(HOUR)
    await clock.wait_for(asyncio.Event(), HOUR)
    assert clock.monotonic() - began == 2 * HOUR
