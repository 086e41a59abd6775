"""The worker's loop: sleeps until something is due or signalled, then claims, reaps or expires.

Under load the loop is hardly used: the writer calls `Worker.claim` before it commits accepts and
results, so a claim needs no transaction of its own.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from mailsvc.model.clock import SECOND, earliest
from mailsvc.model.errors import StoreError
from mailsvc.model.logs import log
from mailsvc.queue.claimer import EXPIRED, Claimer, NextWork
from mailsvc.queue.handler import Dead
from mailsvc.queue.queries import job_control, jobs
from mailsvc.queue.queries.jobs import Job
from mailsvc.queue.runner import STORE_RETRY_SECONDS, JobResult, Runner
from mailsvc.store.transaction import (
    Signal,
    after_commit,
    monotonic,
    wall_offset,
)

_REAP_BATCH = 200
#: After an outage, other workers get this long to record what they finished during it.
_REAP_GRACE = 3 * SECOND
#: A smaller step of the wall clock is not worth correcting for.
_CLOCK_STEP = SECOND


class Worker:
    def __init__(self, runner: Runner, max_idle: int) -> None:
        self._runner = runner
        self._database = runner.database
        self._clock = runner.clock
        self._max_idle = max_idle
        self._claimer = Claimer(runner)
        self._woken = asyncio.Event()
        self._loop: asyncio.Task[None] | None = None
        # When to claim, to reap or expire, and to check for what sent no signal: monotonic times.
        self._claim_at: int | None = 0
        self._reap_at: int | None = None
        self._check_at = 0
        self._reap_from = 0
        self._stale = False
        self._wall_offset = 0

    async def start(self) -> None:
        self._wall_offset = self._clock.now() - self._clock.monotonic()
        # The clock may have been set back while no worker ran.
        await self._database.write_heavy(job_control.correct_future_times, 0, self._runner.lease)
        for handler in self._runner.handlers.values():
            await self._database.write_heavy(handler.sweep)
        self._database.listen(Signal.JOBS, self.wake)
        self._loop = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Claims nothing more. The runner finishes what is in flight."""
        if loop := self._loop:
            self._loop = None
            loop.cancel()
            with suppress(asyncio.CancelledError):
                await loop
            await self._database.writer.flush()

    def wake(self) -> None:
        self._claim_at = 0
        self._woken.set()

    def recovered(self) -> None:
        """The database is back after an outage."""
        self._reap_from = max(self._reap_from, self._clock.monotonic() + _REAP_GRACE)
        self.wake()

    async def _run(self) -> None:
        failing = False
        while True:
            try:
                await self._step()
            except Exception as error:
                is_store = isinstance(error, StoreError)
                if not failing:
                    log(logging.ERROR, "the worker cannot claim", error=error, trace=not is_store)
                failing = True
                await asyncio.sleep(STORE_RETRY_SECONDS)
                self.recovered() if is_store else self.wake()
            else:
                failing = False

    async def _step(self) -> None:
        instant = self._clock.monotonic()
        step = self._clock.now() - instant - self._wall_offset
        if abs(step) > _CLOCK_STEP:
            await self._follow_clock(step)
        elif self._stale:
            await self._runner.settings.refresh()
            self._stale = False
            self._claim_at = 0
        elif self._claim_at is not None and self._claim_at <= instant:
            self._claim_at = None
            await self._database.write(self.claim)
        elif self._reap_at is not None and self._reap_at <= instant:
            self._reap_at = None
            # The lease has usually been renewed or released since, so look before writing.
            if await self._check():
                if not any(await reap_and_expire(self._runner)):
                    # Another worker has them locked.
                    self._reap_from = instant + SECOND // 4
                self._reap_at = None
                self._claim_at = 0
        elif self._check_at <= instant:
            await self._check()
        else:
            self._woken.clear()
            await self._clock.wait_for(self._woken, self._next_at() - instant)

    async def _follow_clock(self, step: int) -> None:
        """The wall clock has been stepped, and stored times go by it."""
        lease = self._runner.lease
        if step < 0:
            await self._database.write_heavy(job_control.correct_future_times, -step, lease)
        else:
            # Live leases may now look as if they had run out, until their holders next renew them.
            self._reap_from = self._clock.monotonic() + lease // 2
        log(logging.WARNING, "the clock was stepped", seconds=round(step / SECOND))
        self._wall_offset += step
        self._reap_at = None
        self._claim_at = 0

    def _next_at(self) -> int:
        return min(at for at in (self._claim_at, self._reap_at, self._check_at) if at is not None)

    async def _check(self) -> bool:
        """The single SELECT of an idle worker. Returns whether to reap or expire jobs."""
        next_work, offset = await self._database.read(self._look)
        instant = self._clock.monotonic()
        self._plan(next_work, instant, offset)
        return self._reap_at is not None and self._reap_at <= instant

    def _look(self, conn: Connection) -> tuple[NextWork, int]:
        return self._claimer.look(conn), wall_offset(conn)

    def claim(self, conn: Connection) -> None:
        """Starts the jobs that are due. The writer also calls this before its commits."""
        if self._loop and not self._runner.unrecorded:
            next_work = self._claimer.claim(conn)
            after_commit(conn, partial(self._plan, next_work, monotonic(conn), wall_offset(conn)))

    def _plan(self, next_work: NextWork, instant: int, offset: int) -> None:
        """Times only move earlier here, so that no wake-up that came meanwhile is lost."""
        before, found = self._next_at(), next_work.lane_heads
        lease_end = None if found.lease_left is None else instant + found.lease_left
        due = None if next_work.next_at is None else next_work.next_at - offset
        expiry = None if found.first_expiry is None else found.first_expiry - offset
        self._stale |= found.version != self._runner.settings.version
        self._claim_at = earliest(self._claim_at, due)
        self._reap_at = earliest(self._reap_at, lease_end, expiry)
        if self._reap_at is not None:
            self._reap_at = max(self._reap_at, self._reap_from)
        self._check_at = instant + self._max_idle
        stepped = abs(offset - self._wall_offset) > _CLOCK_STEP
        if self._stale or stepped or self._next_at() < before:
            self._woken.set()


async def reap_and_expire(runner: Runner) -> tuple[int, int]:
    """Reaps leases that have run out and ends expired jobs, one batch of each; counts them."""
    kinds = runner.kinds

    def take(conn: Connection) -> tuple[list[Job], list[Job]]:
        runner.renew(conn)
        return (
            jobs.take_abandoned(conn, kinds, _REAP_BATCH, runner.lease),
            jobs.take_expired(conn, kinds, _REAP_BATCH, runner.lease),
        )

    async def take_and_end() -> tuple[int, int]:
        abandoned, expired = await runner.database.write(take)
        for job in abandoned + expired:
            runner.hold(job)
        for job in abandoned:
            log(logging.WARNING, "reaping", job=job.id, kind=job.kind, email_id=job.email_id)
        await asyncio.gather(
            *map(runner.abandon, abandoned),
            *(runner.record(JobResult(job, Dead(EXPIRED))) for job in expired),
        )
        return len(abandoned), len(expired)

    return await asyncio.shield(runner.spawn(take_and_end()))
