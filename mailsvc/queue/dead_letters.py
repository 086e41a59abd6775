"""Listing, replaying and purging dead letters: the jobs that have failed for good."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Never, TypeAlias

from sqlalchemy import ColumnElement, Connection

from mailsvc.config.audit import record_change
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import optional_datetime
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.paging import Page, Paging
from mailsvc.model.parsing import from_keywords
from mailsvc.model.requests import EmailFilter, LastEvent, StatusName
from mailsvc.model.text import counted
from mailsvc.model.times import parse_instant
from mailsvc.queue.queries import job_control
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
    Purged,
    Replayed,
)
from mailsvc.queue.runner import Runner
from mailsvc.store.tables.base import AnyRow, Query

#: Jobs per transaction in a bulk change. It is small so that sending goes on between them.
BATCH_SIZE = 200
_FILTERS = sorted(set(EmailFilter.__struct_fields__) - set(Paging.__struct_fields__))

#: Applies a filter to a query on emails. The flag says whether `q` searches subjects too.
FilterEmails: TypeAlias = Callable[[Connection, Query, EmailFilter, bool], Query]


class DeadLetterAdmin:
    """The dead-letter methods of `mail.queue`, which `admin.Queue` inherits."""

    def __init__(self, runner: Runner, filter_emails: FilterEmails) -> None:
        self._runner = runner
        self._database = runner.database
        self._filter_emails = filter_emails

    async def count_failed(self) -> DeadLetterTotal:
        count, latest = await self._database.read(count_dead)
        return DeadLetterTotal(count, optional_datetime(latest))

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
            return page_of_dead(
                conn, wanted, self._email_filter(conn, wanted, caller.reads_subjects)
            )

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
        choice = _read_choice(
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
        return await self._replay(choice, caller, "queue.replayed", _describe_choice(choice))

    async def replay_lane(
        self, kind: str, lane: str, caller: Caller, failed_until: datetime | str | None = None
    ) -> Replayed:
        """For `mail.webhooks.replay`."""
        choice = _read_choice({}, all=True, failed_until=failed_until)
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
        choice = _read_choice(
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

        purged = (await self._apply_in_batches(choice, remove))[1]
        await self._audit(caller, "queue.purged", _describe_choice(choice), purged, "dead letter")
        return Purged(purged)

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

        chosen, replayed = await self._apply_in_batches(choice, replay_some, *conditions)
        await self._audit(caller, action, subject, replayed, "dead letter")
        return Replayed(replayed, chosen - replayed)

    async def _audit(
        self, caller: Caller, action: str, subject: str, count: int, noun: str
    ) -> None:
        """Writes one audit entry with the total, after all the batches of a bulk change."""
        if count:
            await self._database.write(record_change, caller, action, subject, counted(count, noun))

    def _email_filter(
        self, conn: Connection, wanted: EmailFilter, in_subject: bool
    ) -> EmailNarrower | None:
        if not _has_filter(wanted):
            return None
        return lambda query: self._filter_emails(conn, query, wanted, in_subject)

    async def _apply_in_batches(
        self,
        choice: DeadLetterChoice,
        act: Callable[[Connection, list[Job]], int],
        *conditions: ColumnElement[bool],
    ) -> tuple[int, int]:
        """Calls `act` on each batch. Returns how many were chosen, and how many it acted on."""
        if choice.failed_until:
            conditions += (failed_by(parse_instant(choice.failed_until, "failed_until")),)

        def act_on_some(conn: Connection, after: int) -> tuple[list[Job], int]:
            narrow = self._email_filter(conn, choice, in_subject=True)
            dead = lock_dead(conn, choice.ids, narrow, conditions, after=after, most=BATCH_SIZE)
            return dead, act(conn, dead)

        chosen = acted = after = 0
        while True:
            dead, count = await self._database.write(act_on_some, after)
            if not dead:
                return chosen, acted
            chosen, acted, after = chosen + len(dead), acted + count, dead[-1].id


def _read_choice(unknown: Mapping[str, Any], **keywords: Any) -> DeadLetterChoice:
    choice = from_keywords(DeadLetterChoice, unknown, **keywords)
    if paging := sorted(unknown.keys() & Paging.__struct_fields__):
        raise InvalidRequestError(f"{paging[0]}: this acts on all that match; narrow by ids")
    if choice.ids is None and not choice.all_ and not _has_filter(choice):
        raise InvalidRequestError(
            f"ids: choose dead letters by ids, all: true, or a filter ({', '.join(_FILTERS)})",
            name="missing_required_field",
        )
    return choice


def _describe_choice(choice: DeadLetterChoice) -> str:
    """For the audit log. It names the filters without their values, which may be personal."""
    names = [name for name in ("ids", *_FILTERS) if getattr(choice, name)]
    return f"chosen by {', '.join(names)}" if names else "all"


def _has_filter(wanted: EmailFilter) -> bool:
    return any(getattr(wanted, name) for name in _FILTERS)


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
