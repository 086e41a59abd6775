"""The queue as operators see and steer it: its state, dead letters, pausing and canceling."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Never, TypeAlias

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection

from mailsvc.config.audit import record_change
from mailsvc.config.cache import ConfigCache, Section
from mailsvc.config.queries import read_paused, save_paused
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import optional_datetime, to_datetime
from mailsvc.model.emails import Priority, read_priority
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.paging import Page, Paging
from mailsvc.model.parsing import from_keywords
from mailsvc.model.requests import EmailFilter, LastEvent, StatusName
from mailsvc.model.text import clean, counted
from mailsvc.model.times import parse_instant
from mailsvc.queue.queries import job_control, queue_state
from mailsvc.queue.queries.dead_letters import (
    EmailNarrower,
    count_dead,
    failed_by,
    in_lane,
    lock_dead,
    page_of_dead,
    revive,
)
from mailsvc.queue.queries.jobs import Job
from mailsvc.queue.records import (
    DeadLetter,
    DeadLetterChoice,
    DeadLetterTotal,
    Deferred,
    JobState,
    Paused,
    Processed,
    Purged,
    QueueState,
    QueueTotals,
    Replayed,
    SessionCanceled,
    Stranded,
)
from mailsvc.queue.runner import Runner
from mailsvc.queue.worker import reap_and_expire
from mailsvc.store.tables.base import AnyRow, Query

#: Bulk changes go in transactions this small, so that mail flows between them.
_BATCH = 200
_FILTERS = sorted(set(EmailFilter.__struct_fields__) - set(Paging.__struct_fields__))

#: Applies a filter to a query on emails. The flag says whether text is sought in subjects too.
FilterEmails: TypeAlias = Callable[[Connection, Query, EmailFilter, bool], Query]


class Queue:
    def __init__(self, runner: Runner, cache: ConfigCache, filter_emails: FilterEmails) -> None:
        self._runner = runner
        self._database = runner.database
        self._cache = cache
        self._filter_emails = filter_emails

    async def state(self) -> QueueState:
        found, paused = await self._database.read(
            lambda conn: (queue_state.read_snapshot(conn), read_paused(conn))
        )
        totals = QueueTotals(
            messages=[self._open_state(row) for row in found.open_jobs],
            total_pending=found.totals.pending,
            total_processing=found.totals.processing,
            total_failed=found.totals.failed,
            stuck_count=found.totals.stuck,
        )
        return QueueState(
            queue=totals,
            recently_processed=[_state(row) for row in found.recent],
            sessions_with_pending_work=list(found.busy_sessions),
            paused=_labels(paused),
        )

    async def unfinished(self, limit: int = 100) -> list[JobState]:
        """The oldest jobs that are waiting or running."""
        rows = await self._database.read(queue_state.oldest_unfinished, limit)
        return [self._open_state(row) for row in rows]

    async def deferred(self) -> Deferred | None:
        """The emails that are still waiting for a retry, ten minutes after they were due."""
        count, since = await self._database.read(queue_state.count_deferred)
        return None if since is None else Deferred(count, to_datetime(since))

    async def count_failed(self) -> DeadLetterTotal:
        count, latest = await self._database.read(count_dead)
        return DeadLetterTotal(count, optional_datetime(latest))

    async def stranded(self) -> list[Stranded]:
        """The waiting jobs that cannot go until an operator acts, by reason."""
        counts: Counter[str] = Counter()
        for kind, lane, count in await self._database.read(queue_state.pending_by_lane):
            if reason := self._why_stranded(kind, lane):
                counts[reason] += count
        return [Stranded(count, reason) for reason, count in counts.most_common()]

    async def session_labels(self, numbers: Sequence[int]) -> dict[int, str]:
        return await self._database.read(queue_state.session_labels, numbers)

    async def failed(
        self,
        *,
        status: StatusName | None = None,
        to: str | None = None,
        tag: str | None = None,
        session_id: str | None = None,
        provider: str | None = None,
        template: str | None = None,
        tenant: str | None = None,
        last_event: LastEvent | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        q: str | None = None,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Page[DeadLetter]:
        """The dead letters, newest first. The filters are those of `mail.emails.list`."""
        wanted = from_keywords(
            EmailFilter,
            unknown,
            status=status,
            to=to,
            tag=tag,
            session_id=session_id,
            provider=provider,
            template=template,
            tenant=tenant,
            last_event=last_event,
            since=since,
            until=until,
            q=q,
            limit=limit,
            after=after,
            before=before,
        )

        def read(conn: Connection) -> Page[AnyRow]:
            return page_of_dead(conn, wanted, self._narrower(conn, wanted, caller.reads_subjects))

        return (await self._database.read(read)).map(_dead_letter)

    async def replay(
        self,
        *,
        ids: Sequence[int | str] | None = None,
        all: bool = False,
        status: StatusName | None = None,
        to: str | None = None,
        tag: str | None = None,
        session_id: str | None = None,
        provider: str | None = None,
        template: str | None = None,
        tenant: str | None = None,
        last_event: LastEvent | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        q: str | None = None,
        failed_until: datetime | str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Replayed:
        """Gives dead letters a new budget. Choose by `ids`, `all=True` or the email filters."""
        choice = _choice(
            unknown,
            ids=ids,
            all=all,
            status=status,
            to=to,
            tag=tag,
            session_id=session_id,
            provider=provider,
            template=template,
            tenant=tenant,
            last_event=last_event,
            since=since,
            until=until,
            q=q,
            failed_until=failed_until,
        )
        return await self._replay(choice, caller, "queue.replayed", _in_words(choice))

    async def replay_lane(
        self, kind: str, lane: str, caller: Caller, failed_until: datetime | str | None = None
    ) -> Replayed:
        """For `mail.webhooks.replay`."""
        choice = _choice({}, all=True, failed_until=failed_until)
        return await self._replay(choice, caller, "webhook.replayed", lane, in_lane(kind, lane))

    async def purge(
        self,
        *,
        ids: Sequence[int | str] | None = None,
        all: bool = False,
        status: StatusName | None = None,
        to: str | None = None,
        tag: str | None = None,
        session_id: str | None = None,
        provider: str | None = None,
        template: str | None = None,
        tenant: str | None = None,
        last_event: LastEvent | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        q: str | None = None,
        failed_until: datetime | str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Purged:
        """Deletes dead letters, chosen as for `replay`. Their emails stay, as `failed`."""
        choice = _choice(
            unknown,
            ids=ids,
            all=all,
            status=status,
            to=to,
            tag=tag,
            session_id=session_id,
            provider=provider,
            template=template,
            tenant=tenant,
            last_event=last_event,
            since=since,
            until=until,
            q=q,
            failed_until=failed_until,
        )

        def remove(conn: Connection, dead: list[Job]) -> int:
            job_control.delete_jobs(conn, [job.id for job in dead])
            return len(dead)

        purged = (await self._each_dead(choice, remove))[1]
        await self._audit(caller, "queue.purged", _in_words(choice), purged, "dead letter")
        return Purged(purged)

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
            others = sum(each.cancel_session(conn, number or 0, _BATCH) for each in handlers)
            # Before and after, since on PostgreSQL a job may start or stop running in between.
            job_control.cancel_running_in_session(conn, number or 0)
            waiting = job_control.waiting_in_session(conn, number or 0, _BATCH)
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

    async def _replay(
        self,
        choice: DeadLetterChoice,
        caller: Caller,
        action: str,
        subject: str,
        *conditions: ColumnElement[bool],
    ) -> Replayed:
        def replay_some(conn: Connection, dead: list[Job]) -> int:
            expiries: dict[int, int | None] = {}
            for kind in {job.kind for job in dead} & self._runner.handlers.keys():
                expiries |= self._runner.handlers[kind].replay(
                    conn, [j for j in dead if j.kind == kind]
                )
            revive(conn, expiries)
            return len(expiries)

        chosen, replayed = await self._each_dead(choice, replay_some, *conditions)
        await self._audit(caller, action, subject, replayed, "dead letter")
        return Replayed(replayed, chosen - replayed)

    async def _audit(
        self, caller: Caller, action: str, subject: str, count: int, noun: str
    ) -> None:
        """After the change, which takes many transactions, so that one entry has its total."""
        if count:
            await self._database.write(record_change, caller, action, subject, counted(count, noun))

    def _narrower(
        self, conn: Connection, wanted: EmailFilter, in_subject: bool
    ) -> EmailNarrower | None:
        if not _has_filter(wanted):
            return None
        return lambda query: self._filter_emails(conn, query, wanted, in_subject)

    def _open_state(self, row: AnyRow) -> JobState:
        reason = self._why_stranded(row.kind, row.lane) if row.status == "pending" else None
        return replace(_state(row), error=reason or row.error)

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

    async def _each_dead(
        self,
        choice: DeadLetterChoice,
        act: Callable[[Connection, list[Job]], int],
        *conditions: ColumnElement[bool],
    ) -> tuple[int, int]:
        """Counts the dead letters that were chosen, and those that `act` acted on."""
        if choice.failed_until:
            conditions += (failed_by(parse_instant(choice.failed_until, "failed_until")),)

        def act_on_some(conn: Connection, after: int) -> tuple[list[Job], int]:
            narrow = self._narrower(conn, choice, in_subject=True)
            dead = lock_dead(conn, choice.ids, narrow, conditions, after=after, most=_BATCH)
            return dead, act(conn, dead)

        chosen = acted = after = 0
        while True:
            dead, count = await self._database.write(act_on_some, after)
            if not dead:
                return chosen, acted
            chosen, acted, after = chosen + len(dead), acted + count, dead[-1].id


def _choice(unknown: Mapping[str, Any], **keywords: Any) -> DeadLetterChoice:
    choice = from_keywords(DeadLetterChoice, unknown, **keywords)
    if paging := sorted(unknown.keys() & Paging.__struct_fields__):
        raise InvalidRequestError(f"{paging[0]}: this acts on all that match; narrow by ids")
    if choice.ids is None and not choice.all_ and not _has_filter(choice):
        raise InvalidRequestError(
            f"ids: choose dead letters by ids, all: true, or a filter ({', '.join(_FILTERS)})",
            name="missing_required_field",
        )
    return choice


def _in_words(choice: DeadLetterChoice) -> str:
    """For the audit log. It names the filters without their values, which may be personal."""
    names = [name for name in ("ids", *_FILTERS) if getattr(choice, name)]
    return f"chosen by {', '.join(names)}" if names else "all"


def _has_filter(wanted: EmailFilter) -> bool:
    return any(getattr(wanted, name) for name in _FILTERS)


def _labels(paused: frozenset[int]) -> list[str]:
    return [Priority(priority).label for priority in sorted(paused)]


def _state(row: AnyRow) -> JobState:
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


def _dead_letter(row: AnyRow) -> DeadLetter:
    return DeadLetter(
        id=row.id,
        email_id=row.email_id,
        error=row.error,
        message_type=row.kind,
        session_id=row.label,
        attempts=row.attempts,
        failed_at=optional_datetime(row.completed_at),
    )
