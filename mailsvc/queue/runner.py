"""Runs the jobs that this process holds: renews their leases, and records their outcomes.

The retry budget is applied here, in `settle`, and nowhere else.
"""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.model.clock import MINUTE, SECOND
from mailsvc.model.errors import StoreError
from mailsvc.model.logs import log
from mailsvc.model.text import clean
from mailsvc.queue.handler import (
    Commit,
    Dead,
    Done,
    Handler,
    Outcome,
    QueueSettings,
    Retry,
    UndecodableError,
    Wait,
)
from mailsvc.queue.queries import job_control, jobs
from mailsvc.queue.queries.jobs import Job
from mailsvc.store.database import Database
from mailsvc.store.transaction import (
    DamagedError,
    Signal,
    after_commit,
    current,
    monotonic,
    now,
    signal,
)

_LONGEST_WAIT = 5 * MINUTE
T = TypeVar("T")

#: Real seconds between tries at an unreachable database.
STORE_RETRY_SECONDS = 0.25


class JobResult(Struct, frozen=True):
    job: Job
    outcome: Outcome | Commit
    #: On a `Retry` the job stays leased, for its holder to try again.
    keep_lease: bool = False
    #: The database is in memory, so there are no later retries: a job that is not done fails.
    last: bool = False


def backoff(attempts: int) -> int:
    """The wait after that many attempts: 1 s, doubling up to 5 min, less up to a tenth."""
    return round(
        min(SECOND << min(max(attempts - 1, 0), 20), _LONGEST_WAIT) * random.uniform(0.9, 1)
    )


def settle(
    conn: Connection,
    results: Sequence[JobResult],
    handlers: Mapping[str, Handler[Any]],
    retries: int,
) -> list[Outcome | None]:
    """Records each outcome, or gives None and changes nothing where the lease was lost."""
    held = jobs.lock_if_leased(conn, [result.job for result in results])
    by_kind: dict[str, list[JobResult]] = {}
    for result in results:
        if (result.job.id, result.job.token) in held:
            by_kind.setdefault(result.job.kind, []).append(result)
    settled: dict[tuple[int, int], Outcome] = {}
    released = []
    for kind, group in by_kind.items():
        ended = [(result.job, _within_budget(conn, result, retries)) for result in group]
        handler = handlers.get(kind)
        outcomes = handler.finish(conn, ended) if handler else [outcome for _, outcome in ended]
        pairs = list(zip(group, outcomes, strict=True))
        again = [result.job for result, outcome in pairs if isinstance(outcome, Retry | Wait)]
        canceled = job_control.delete_if_canceled(conn, [job.id for job in again])
        if handler and canceled:
            handler.canceled(conn, [job for job in again if job.id in canceled])
        for result, outcome in pairs:
            settled[result.job.id, result.job.token] = outcome
            if result.job.id in canceled:
                settled[result.job.id, result.job.token] = Done()
            elif not (result.keep_lease and isinstance(outcome, Retry)):
                released.append((result.job, _row(result.job, outcome, now(conn))))
    jobs.update_if_leased(conn, released)
    if any(row["status"] == "pending" for _, row in released):
        signal(conn, Signal.JOBS)
    current(conn).slots_freed = True
    return [settled.get((result.job.id, result.job.token)) for result in results]


def _within_budget(conn: Connection, result: JobResult, retries: int) -> Outcome:
    outcome = result.outcome
    if isinstance(outcome, Commit):
        outcome = outcome.apply(conn)
    if isinstance(outcome, Retry) and result.job.attempts > retries:
        return Dead(outcome.error, outcome.detail)
    if result.last and isinstance(outcome, Wait if result.keep_lease else Retry | Wait):
        return Dead(outcome.error or "it could not be done now", outcome.detail)
    return outcome


def _row(job: Job, outcome: Outcome, instant: int) -> dict[str, Any]:
    status, due_at, attempts = "pending", instant, job.attempts
    match outcome:
        case Done():
            status = "processed"
        case Dead():
            status = "failed"
        case Retry(after=after):
            due_at += backoff(attempts) if after is None else after
        case Wait(until=due_at):
            attempts -= job.charged
    error = None if isinstance(outcome, Done) else outcome.error
    return {
        "status": status,
        "due_at": due_at,
        "attempts": attempts,
        "error": error and clean(error)[:2000],
        "completed_at": None if status == "pending" else instant,
        "lease_token": None,
        "lease_until": None,
    }


class Runner:
    def __init__(
        self,
        database: Database,
        settings: QueueSettings,
        lease: int,
        handlers: Iterable[Handler[Any]],
        *,
        on_recovery: Callable[[], object],
    ) -> None:
        self.database = database
        self.clock = database.clock
        self.settings = settings
        self.lease = lease
        self.use_handlers(handlers)
        #: Jobs being run, by kind and by (kind, lane).
        self.running: Counter[str | tuple[str, str]] = Counter()
        #: Outcomes that the database would not take yet. Nothing is claimed meanwhile.
        self.unrecorded = 0
        #: Inline jobs that are waiting their turn, by kind, lane and priority.
        self.waiting_inline: Counter[tuple[str, str, int]] = Counter()
        #: An event for each caller who is waiting on an inline job. Setting it ends the wait.
        self.callers: set[asyncio.Event] = set()
        self._on_recovery = on_recovery
        self._held: dict[tuple[int, int], Job] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._renewing: asyncio.Task[None] | None = None
        self._slot_freed: asyncio.Event | None = None

    def use_handlers(self, handlers: Iterable[Handler[Any]]) -> None:
        """Replaces them whole, since a transaction in a thread may be reading them."""
        self.handlers = {handler.kind: handler for handler in handlers}

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(self.handlers)

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task that outlives its caller, and that a shutdown waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def hold(self, job: Job) -> None:
        """Keeps the job's lease renewed until its outcome is recorded."""
        self._held[job.id, job.token] = job
        if self._renewing is None:
            self._renewing = asyncio.create_task(self._keep_leases())

    def release(self, job: Job) -> None:
        self._held.pop((job.id, job.token), None)

    def answer_callers(self) -> None:
        for caller in self.callers:
            caller.set()

    def count(self, job: Job, change: int) -> None:
        for key in (job.kind, (job.kind, job.lane)):
            self.running[key] += change
            if not self.running[key]:
                del self.running[key]

    def next_free_slot(self) -> asyncio.Event:
        """Set when the next running job ends."""
        self._slot_freed = self._slot_freed or asyncio.Event()
        return self._slot_freed

    async def perform(self, job: Job, work: Any) -> Outcome | Commit:
        """Runs a job that has been started and counted."""
        try:
            return await self.handlers[job.kind].run(job, work)
        except Exception as error:
            return self.outcome_of(error, job)
        finally:
            self.count(job, -1)
            if self._slot_freed:
                self._slot_freed.set()
                self._slot_freed = None

    def outcome_of(self, error: Exception, job: Job) -> Outcome:
        if isinstance(error, UndecodableError | DamagedError):
            return Dead(str(error))
        if isinstance(error, StoreError):
            return Wait(self.clock.now() + SECOND, error.message)
        log(
            logging.ERROR,
            "job raised",
            job=job.id,
            kind=job.kind,
            email_id=job.email_id,
            trace=True,
        )
        return Retry(f"{type(error).__name__}: {error}")

    async def record(self, result: JobResult) -> Outcome | None:
        """Returns the outcome as recorded, or None if the lease was lost."""
        job = result.job
        try:
            outcome = await self._write(self._settle, result)
        except Exception as error:
            failure = self.outcome_of(error, job)
            # Work that was done outside the transaction may have had its effect.
            had_no_effect = isinstance(result.outcome, Commit) or (
                isinstance(error, DamagedError) and result.outcome.detail is None
            )
            retried = JobResult(job, failure) if had_no_effect else self._lost(job)
            outcome = await self._record_failure(retried, getattr(failure, "error", ""))
        else:
            if result.keep_lease and isinstance(outcome, Retry):
                job.charged = False
                return outcome
        self.release(job)
        if outcome is None:
            log(logging.WARNING, "lease lost", job=job.id, email_id=job.email_id)
        elif isinstance(outcome, Dead) and job.email_id is None:
            log(logging.WARNING, "job failed", job=job.id, kind=job.kind, error=outcome.error)
        return outcome

    async def abandon(self, job: Job) -> None:
        await self.record(self._lost(job))

    def renew(self, conn: Connection) -> None:
        held = list(self._held.values())
        renewed = jobs.renew_leases(conn, held, self.lease)
        deadline = monotonic(conn) + self.lease

        def extend() -> None:
            for job in held:
                job.deadline = deadline if (job.id, job.token) in renewed else 0

        after_commit(conn, extend)

    async def stop(self, patience: float) -> None:
        """Lets running jobs finish for `patience` real seconds, then hands the rest back."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while self._tasks:
                    await asyncio.wait(self._tasks)
        unfinished = [*self._tasks, *filter(None, [self._renewing])]
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await asyncio.gather(*map(self.abandon, list(self._held.values())))

    def _lost(self, job: Job) -> JobResult:
        return JobResult(job, Commit(partial(self.handlers[job.kind].abandoned, job=job)))

    async def _record_failure(self, result: JobResult, error: str) -> Outcome | None:
        """If the handler can't record even this, the job is dead-lettered without it."""
        with suppress(Exception):
            return await self._write(self._settle, result)
        with suppress(Exception):
            return await self._write(_settle_without_handler, JobResult(result.job, Dead(error)))
        return None

    async def _write(
        self,
        query: Callable[[Connection, list[JobResult]], Sequence[Outcome | None]],
        result: JobResult,
    ) -> Outcome | None:
        heavy = isinstance(result.outcome, Commit) and result.outcome.heavy
        try:
            return await self.database.write_together(query, result, heavy=heavy)
        except StoreError as error:
            log(logging.ERROR, "outcome kept", email_id=result.job.email_id, error=error.message)
        self.unrecorded += 1
        try:
            while True:
                await asyncio.sleep(STORE_RETRY_SECONDS)
                with suppress(StoreError):
                    return await self.database.write_together(query, result, heavy=heavy)
        finally:
            self.unrecorded -= 1
            self._on_recovery()

    def _settle(self, conn: Connection, results: list[JobResult]) -> list[Outcome | None]:
        return settle(conn, results, self.handlers, self.settings.retries)

    async def _keep_leases(self) -> None:
        try:
            while self._held:
                await self.clock.sleep(self.lease // 3)
                while self._held:
                    try:
                        await self.database.write(self.renew)
                        break
                    except StoreError:
                        await asyncio.sleep(STORE_RETRY_SECONDS)
        finally:
            self._renewing = None


def _settle_without_handler(conn: Connection, results: list[JobResult]) -> list[Outcome | None]:
    return settle(conn, results, {}, 0)
