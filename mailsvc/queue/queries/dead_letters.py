"""Listing, locking and reviving dead letters: the jobs that have failed for good."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from sqlalchemy import ColumnElement, Connection, and_, bindparam, func, or_, select, text, update

from mailsvc.model.paging import Page, Paging
from mailsvc.queue.queries.jobs import JOB_COLUMNS, Job
from mailsvc.queue.queries.queue_state import JOBS
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow, Query
from mailsvc.store.tables.emails import emails
from mailsvc.store.tables.queue import (
    FAILED,
    NOT_PROCESSED,
    jobs,
)
from mailsvc.store.transaction import Signal, now, signal

#: Narrows a query that has the emails table in it.
EmailNarrower: TypeAlias = Callable[[Query], Query]

_DEAD = select(*JOB_COLUMNS).where(text(f"mailsvc_jobs.{FAILED}"), text(NOT_PROCESSED))


def page_of_dead(conn: Connection, paging: Paging, narrow: EmailNarrower | None) -> Page[AnyRow]:
    query = JOBS.where(text(f"mailsvc_jobs.{FAILED}"))
    return read_page(conn, _of_emails(query, narrow), jobs.c.id, paging)


def count_dead(conn: Connection, *conditions: ColumnElement[bool]) -> tuple[int, int | None]:
    """How many there are, and when the latest failed."""
    query = select(func.count(), func.max(jobs.c.completed_at)).where(text(FAILED), *conditions)
    count, latest = conn.execute(query).one()
    return count, latest


def in_lane(kind: str, lane: str) -> ColumnElement[bool]:
    return and_(jobs.c.kind == kind, jobs.c.lane == lane)


def failed_by(instant: int) -> ColumnElement[bool]:
    return jobs.c.completed_at <= instant


def lock_dead(
    conn: Connection,
    ids: Sequence[int | str] | None,
    narrow: EmailNarrower | None,
    conditions: Sequence[ColumnElement[bool]],
    *,
    after: int,
    most: int,
) -> list[Job]:
    """`ids` are those of jobs or of their emails. With no choice at all, all are chosen."""
    query = _of_emails(_DEAD, narrow).where(jobs.c.id > after, *conditions)
    if ids is not None:
        words = [str(id).lower() for id in ids]
        numbers = [int(w) for w in words if w.isascii() and w.isdigit() and len(w) < 19]
        query = query.where(or_(jobs.c.id.in_(numbers), jobs.c.email_id.in_(words)))
    return _locked(conn, query, most)


def lock_dead_of_email(conn: Connection, email_id: str) -> list[Job]:
    return _locked(conn, _DEAD.where(jobs.c.email_id == email_id), 1)


def revive(conn: Connection, expiries: Mapping[int, int | None]) -> None:
    """Gives dead letters a new budget and a new expiry, by id."""
    if expiries:
        fresh = {"status": "pending", "attempts": 0, "completed_at": None, "error": None}
        fresh["is_canceled"] = None
        conn.execute(
            update(jobs).where(jobs.c.id == bindparam("job")).values(due_at=now(conn), **fresh),
            [{"job": id, "expires_at": expiry} for id, expiry in expiries.items()],
        )
        signal(conn, Signal.JOBS)


def _of_emails(query: Query, narrow: EmailNarrower | None) -> Query:
    return narrow(query.join(emails, emails.c.id == jobs.c.email_id)) if narrow else query


def _locked(conn: Connection, query: Query, most: int) -> list[Job]:
    rows = conn.execute(query.order_by(jobs.c.id).limit(most).with_for_update(of=jobs))
    return list({row[0]: Job(*row) for row in rows}.values())
