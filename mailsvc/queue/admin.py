"""`mail.queue`: the queue's state, pausing it, and canceling a session."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.audit import record_change
from mailsvc.config.cache import ConfigCache, Section
from mailsvc.config.queries import read_paused, save_paused
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import to_datetime
from mailsvc.model.emails import Priority, read_priority
from mailsvc.model.errors import quoted
from mailsvc.model.text import clean
from mailsvc.queue.dead_letters import BATCH_SIZE, DeadLetterAdmin, FilterEmails
from mailsvc.queue.queries import job_control, queue_state
from mailsvc.queue.records import (
    Deferred,
    JobState,
    Paused,
    Processed,
    QueueState,
    QueueTotals,
    SessionCanceled,
    Stranded,
)
from mailsvc.queue.runner import Runner
from mailsvc.queue.worker import reap_and_expire
from mailsvc.store.tables.base import AnyRow


class Queue(DeadLetterAdmin):
    def __init__(self, runner: Runner, cache: ConfigCache, filter_emails: FilterEmails) -> None:
        super().__init__(runner, filter_emails)
        self._cache = cache

    async def state(self) -> QueueState:
        found, paused = await self._database.read(
            lambda conn: (queue_state.read_snapshot(conn), read_paused(conn))
        )
        totals = QueueTotals(
            messages=[self._unfinished_state(row) for row in found.open_jobs],
            total_pending=found.totals.pending,
            total_processing=found.totals.processing,
            total_failed=found.totals.failed,
            stuck_count=found.totals.stuck,
        )
        return QueueState(
            queue=totals,
            recently_processed=[_job_state(row) for row in found.recent],
            sessions_with_pending_work=list(found.busy_sessions),
            paused=_labels(paused),
        )

    async def unfinished(self, limit: int = 100) -> list[JobState]:
        """The oldest jobs that are waiting or running."""
        rows = await self._database.read(queue_state.oldest_unfinished, limit)
        return [self._unfinished_state(row) for row in rows]

    async def deferred(self) -> Deferred | None:
        """The emails that are still waiting for a retry, ten minutes after they were due."""
        count, since = await self._database.read(queue_state.count_deferred)
        return None if since is None else Deferred(count, to_datetime(since))

    async def stranded(self) -> list[Stranded]:
        """The waiting jobs that cannot go until an operator acts, by reason."""
        counts: Counter[str] = Counter()
        for kind, lane, count in await self._database.read(queue_state.pending_by_lane):
            if reason := self._why_stranded(kind, lane):
                counts[reason] += count
        return [Stranded(count, reason) for reason, count in counts.most_common()]

    async def session_labels(self, numbers: Sequence[int]) -> dict[int, str]:
        return await self._database.read(queue_state.session_labels, numbers)

    async def pause(self, priority: str | None = None, *, caller: Caller = LOCAL) -> Paused:
        """Holds every job and inline send, or those of one priority, in all processes."""
        return await self._set_paused("queue.paused", frozenset.union, priority, caller)

    async def resume(self, priority: str | None = None, *, caller: Caller = LOCAL) -> Paused:
        return await self._set_paused("queue.resumed", frozenset.difference, priority, caller)

    async def process(self) -> Processed:
        """Reaps leases that have run out, and makes waiting retries due now."""
        reaped = expired = 0
        while any(counts := await reap_and_expire(self._runner)):
            reaped, expired = reaped + counts[0], expired + counts[1]
        return Processed(
            reaped, expired, await self._database.write_heavy(job_control.hasten_retries)
        )

    async def cancel(self, session_id: str, *, caller: Caller = LOCAL) -> SessionCanceled:
        """Cancels a session's waiting work. What is being sent now is not tried again."""
        number = await self._database.read(queue_state.session_number, clean(session_id))

        def cancel_some(conn: Connection) -> int:
            handlers = self._runner.handlers.values()
            others = sum(each.cancel_session(conn, number or 0, BATCH_SIZE) for each in handlers)
            # Before and after, since on PostgreSQL a job may start or stop running in between.
            job_control.cancel_running_in_session(conn, number or 0)
            waiting = job_control.waiting_in_session(conn, number or 0, BATCH_SIZE)
            job_control.cancel_running_in_session(conn, number or 0)
            job_control.delete_jobs(conn, [job.id for job in waiting])
            for handler in handlers:
                handler.canceled(conn, [job for job in waiting if job.kind == handler.kind])
            return others + len(waiting)

        canceled = 0
        while count := await self._database.write(cancel_some):
            canceled += count
        in_flight = await self._database.read(queue_state.count_processing, number or 0)
        await self._audit(caller, "queue.canceled", clean(session_id), canceled + in_flight, "job")
        return SessionCanceled(session_id, canceled, in_flight)

    def _unfinished_state(self, row: AnyRow) -> JobState:
        reason = self._why_stranded(row.kind, row.lane) if row.status == "pending" else None
        return replace(_job_state(row), error=reason or row.error)

    def _why_stranded(self, kind: str, lane: str) -> str | None:
        if kind not in self._runner.handlers:
            return f"nothing is installed that handles {quoted(kind)}"
        return self._runner.handlers[kind].why_stranded(lane)

    async def _set_paused(
        self,
        action: str,
        combine: Callable[..., frozenset[int]],
        priority: str | None,
        caller: Caller,
    ) -> Paused:
        named = [read_priority(priority, "priority")] if priority else list(Priority)

        def save(conn: Connection) -> frozenset[int]:
            paused = combine(read_paused(conn), named)
            save_paused(conn, paused)
            record_change(conn, caller, action, named[0].label if priority else "all")
            return paused

        return Paused(_labels(await self._cache.change(Section.SETTINGS, save)))


def _labels(paused: frozenset[int]) -> list[str]:
    return [Priority(priority).label for priority in sorted(paused)]


def _job_state(row: AnyRow) -> JobState:
    return JobState(
        id=row.id,
        session_db_id=row.session_db_id,
        session_id=row.label,
        message_type=row.kind,
        status=row.status,
        # A waiting job's next attempt is a retry; otherwise the first attempt was not one.
        retry_count=max(row.attempts - (row.status != "pending"), 0),
        email_id=row.email_id,
        created_at_epoch=row.created_at,
        started_processing_at_epoch=None if row.status == "pending" else row.started_at,
        completed_at_epoch=row.completed_at,
        due_at_epoch=row.due_at,
        priority=Priority(row.priority).label,
        error=row.error,
    )
