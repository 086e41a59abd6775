"""The worker's loop: sleeps until something is due or signalled, then claims, reaps or expires.

Under load the loop is hardly used: the writer calls `Worker.claim` before it commits accepts and
results, so a claim needs no transaction of its own.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection

from mailsvc.model.clock import SECOND, earliest
from mailsvc.model.errors import StoreError
from mailsvc.model.logs import log
from mailsvc.queue.handler import Capacity, Dead, Handler, Outcome
from mailsvc.queue.queries import job_control, jobs
from mailsvc.queue.queries.jobs import Job
from mailsvc.queue.queries.lane_heads import LaneHead, LaneHeads, read_lane_heads
from mailsvc.queue.runner import STORE_RETRY_SECONDS, JobResult, Runner, settle
from mailsvc.store.transaction import Signal, after_commit, monotonic, now, on_rollback, wall_offset

EXPIRED = "expired"
#: Milliseconds until another look at a due job that another worker's open claim has locked.
_LOCKED_WAIT = 50
_MOST_AT_ONCE = 200
_REAP_BATCH = 200
#: After an outage, other workers get this long to record what they finished during it.
_REAP_GRACE = 3 * SECOND
#: A smaller step of the wall clock is not worth correcting for.
_CLOCK_STEP = SECOND


@dataclass(frozen=True, slots=True)
class NextWork:
    lane_heads: LaneHeads
    #: The instant at which there may next be something to claim.
    next_at: int | None


class Claimer:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        #: Jobs whose start failed together. Each is started alone, so that one fails alone.
        self._start_alone: set[int] = set()

    def look(self, conn: Connection) -> NextWork:
        """Finds when the next job is due, without claiming or writing anything."""
        found = read_lane_heads(conn, self._runner.kinds)
        return NextWork(found, min((head.due_at for head in self._unpaused(found)), default=None))

    def claim(self, conn: Connection) -> NextWork:
        found = read_lane_heads(conn, self._runner.kinds)
        if found.version != self._runner.settings.version:
            return NextWork(found, None)
        instant, handlers = now(conn), self._runner.handlers
        due = [head for head in self._unpaused(found) if head.due_at <= instant]
        due.sort(key=lambda head: (handlers[head.kind].urgency(head), head.due_at))
        times = {head[:3]: self._serve(conn, head) for head in due}
        if any(time == instant + _LOCKED_WAIT for time in times.values()):
            # A lane ran out of due jobs, so read again to learn when its next one is due.
            found = read_lane_heads(conn, self._runner.kinds)
        coming = [
            head.due_at if head.due_at > instant else times.get(head[:3], instant)
            for head in self._unpaused(found)
        ]
        return NextWork(found, earliest(*coming))

    def _unpaused(self, found: LaneHeads) -> list[LaneHead]:
        paused, handlers = self._runner.settings.paused, self._runner.handlers
        return [
            h for h in found.heads if h.priority not in paused or handlers[h.kind].ignores_pause
        ]

    def _serve(self, conn: Connection, head: LaneHead) -> int | None:
        """Returns when to come back to the lane, if it still has due jobs."""
        runner, handler = self._runner, self._runner.handlers[head.kind]
        capacity = capacity_for(conn, runner, head.kind, head.lane, head.priority)
        if not capacity.slots:
            return capacity.until
        more_urgent = sum(
            runner.waiting_inline[head.kind, head.lane, p] for p in range(head.priority)
        )
        if capacity.slots <= more_urgent:
            return now(conn) + _LOCKED_WAIT
        most = min(capacity.slots - more_urgent, _MOST_AT_ONCE)
        claimed = jobs.claim_due(conn, head.kind, head.lane, head.priority, most, runner.lease)
        started = self._start(conn, handler, claimed) if claimed else 0
        if len(claimed) < most:
            return now(conn) + _LOCKED_WAIT
        if started == capacity.slots:
            capacity = capacity_for(conn, runner, head.kind, head.lane, head.priority)
        return now(conn) if capacity.slots else capacity.until

    def _start(self, conn: Connection, handler: Handler[Any], claimed: list[Job]) -> int:
        runner, together = self._runner, []
        for job in claimed:
            if job.id in self._start_alone:
                after_commit(conn, partial(self._launch_alone, job))
            else:
                together.append(job)
        try:
            works = start_jobs(conn, runner, handler, together)
        except Exception:
            self._start_alone.update(job.id for job in together)
            raise
        ready = [(j, w) for j, w in zip(together, works, strict=True) if not isinstance(w, Outcome)]
        after_commit(conn, partial(self._launch, ready))
        return len(ready)

    def _launch(self, ready: list[tuple[Job, Any]]) -> None:
        for job, work in ready:
            self._runner.hold(job)
            self._runner.spawn(self._run(job, work))

    async def _run(self, job: Job, work: Any) -> None:
        await self._runner.record(JobResult(job, await self._runner.perform(job, work)))

    def _launch_alone(self, job: Job) -> None:
        self._start_alone.discard(job.id)
        self._runner.hold(job)
        self._runner.spawn(self._run_alone(job))

    async def _run_alone(self, job: Job) -> None:
        runner = self._runner

        def start(conn: Connection) -> Any:
            if (job.id, job.token) not in jobs.lock_if_leased(conn, [job]):
                return Dead("the lease was lost")
            return start_jobs(conn, runner, runner.handlers[job.kind], [job])[0]

        try:
            work = await runner.database.write(start)
        except Exception as error:
            await runner.record(JobResult(job, runner.outcome_of(error, job)))
            return
        if isinstance(work, Outcome):
            runner.release(job)
        else:
            await self._run(job, work)


def capacity_for(conn: Connection, runner: Runner, kind: str, lane: str, priority: int) -> Capacity:
    handler, running = runner.handlers[kind], runner.running
    share = min(handler.slots - running[kind], handler.lane_slots(lane) - running[kind, lane])
    if share <= 0:
        return Capacity(0, busy=True)
    capacity = handler.capacity(conn, lane, priority)
    return Capacity(share) if capacity.slots > share else capacity


def start_jobs(
    conn: Connection, runner: Runner, handler: Handler[Any], leased: Sequence[Job]
) -> list[Any]:
    """For each job, the work to run; or its outcome, already recorded, if it needs no run."""
    instant = now(conn)
    fresh = [job for job in leased if job.expires_at is None or job.expires_at > instant]
    started = handler.start(conn, fresh) if fresh else []
    by_id = {job.id: work for job, work in zip(fresh, started, strict=True)}
    works = [by_id[job.id] if job.id in by_id else Dead(EXPIRED) for job in leased]
    ended = []
    for job, work in zip(leased, works, strict=True):
        if isinstance(work, Outcome):
            ended.append(JobResult(job, work))
        else:
            runner.count(job, 1)
            on_rollback(conn, partial(runner.count, job, -1))
    if ended:
        settle(conn, ended, runner.handlers, runner.settings.retries)
    return works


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
