"""Runs a job for a caller who is waiting: the worker's own steps, with short waits between."""

import asyncio
from collections import Counter
from typing import Any

from sqlalchemy import Connection

from mailsvc.model.clock import SECOND
from mailsvc.queue.claimer import capacity_for, start_jobs
from mailsvc.queue.handler import Capacity, Outcome, Retry, Wait
from mailsvc.queue.queries import jobs
from mailsvc.queue.queries.jobs import Job
from mailsvc.queue.runner import JobResult, Runner, backoff
from mailsvc.store.transaction import on_rollback

TRIES = 3
LONGEST_WAIT = 2 * SECOND
PATIENCE = 20 * SECOND


class InlineRun:
    """The job must already be leased to this process."""

    def __init__(self, runner: Runner, job: Job, *, has_queue: bool) -> None:
        self._runner = runner
        self._clock = runner.clock
        self._job = job
        self._give_up_at = self._clock.monotonic() + PATIENCE if has_queue else None
        self._ended = asyncio.Event()

    def start(self) -> None:
        self._runner.hold(self._job)
        self._runner.spawn(self._run()).add_done_callback(lambda _: self._ended.set())

    async def wait(self) -> None:
        """Until the job has ended or gone back to the queue. A slow attempt carries on alone."""
        if self._give_up_at is None:
            await self._ended.wait()
            return
        self._runner.callers.add(self._ended)
        try:
            await self._clock.wait_for(self._ended, self._give_up_at - self._clock.monotonic())
        finally:
            self._runner.callers.discard(self._ended)

    async def _run(self) -> None:
        runner, job, last = self._runner, self._job, self._give_up_at is None
        error = "the provider is held, or at its rate" if last else None
        for number in range(1, TRIES + 1):
            try:
                work = await self._start_in_turn()
            except Exception as failure:
                await runner.record(JobResult(job, runner.outcome_of(failure, job), last=last))
                return
            if isinstance(work, Capacity):
                break
            if isinstance(work, Outcome):
                runner.release(job)
                return
            result = JobResult(job, await runner.perform(job, work), number < TRIES, last)
            outcome = await runner.record(result)
            if not (result.keep_lease and isinstance(outcome, Retry)):
                return
            error = outcome.error
            await self._clock.sleep(min(backoff(job.attempts), LONGEST_WAIT))
        await runner.record(JobResult(job, Wait(self._clock.now(), error), last=last))

    async def _start_in_turn(self) -> Any:
        """The work to run, an outcome already recorded, or the `Capacity` that it gave up on."""
        runner, place = self._runner, (self._job.kind, self._job.lane, self._job.priority)
        runner.waiting_inline[place] += 1
        try:
            while self._give_up_at is None or self._clock.monotonic() < self._give_up_at:
                slot_freed = runner.next_free_slot()
                work = await runner.database.write(self._start)
                soon = self._clock.now() + LONGEST_WAIT
                if not isinstance(work, Capacity) or not work.busy or (work.until or 0) > soon:
                    return work
                await self._clock.wait(slot_freed, work.until or soon)
            return Capacity(0)
        finally:
            runner.waiting_inline -= Counter([place])

    def _start(self, conn: Connection) -> Any:
        runner, job = self._runner, self._job
        if job.priority in runner.settings.paused:
            return Capacity(0)
        capacity = capacity_for(conn, runner, job.kind, job.lane, job.priority)
        if not capacity.slots:
            return capacity
        if (job.id, job.token) not in jobs.lock_if_leased(conn, [job]):
            return Capacity(0)
        self._charge(1)
        on_rollback(conn, lambda: self._charge(-1))
        jobs.update_if_leased(conn, [(job, {"attempts": job.attempts})])
        return start_jobs(conn, runner, runner.handlers[job.kind], [job])[0]

    def _charge(self, attempts: int) -> None:
        self._job.attempts += attempts
        self._job.charged = attempts > 0
