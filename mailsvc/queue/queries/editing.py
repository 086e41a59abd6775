"""Locking jobs, and changing their payload, lane or times.

None of these checks a lease token. The caller holds the job's lease or has locked its row.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select, text, update

from mailsvc.store.dialect import Utf8
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.queue import NOT_PROCESSED, jobs
from mailsvc.store.transaction import Signal, signal


class PendingJob(NamedTuple):
    id: int
    due_at: int
    expires_at: int | None
    attempts: int
    #: Set while it waits to be retried.
    error: str | None
    payload: str


_UPDATE = update(jobs).where(jobs.c.id == bindparam("job"))


def lock_jobs(conn: Connection, ids: Collection[int]) -> Sequence[AnyRow]:
    """Locks jobs of any status. Each row's `payload` is bytes, which may not be valid UTF-8."""
    payload = Utf8(jobs.c.payload).label("payload")
    query = select(jobs.c.id, jobs.c.kind, jobs.c.status, jobs.c.email_id, jobs.c.error, payload)
    return conn.execute(query.where(jobs.c.id.in_(ids)).order_by(jobs.c.id).with_for_update()).all()


def lock_if_pending(conn: Connection, ids: Collection[int]) -> dict[int, PendingJob]:
    """Locks the jobs that are waiting, and skips any that another transaction has locked.

    A worker locks its job and then the recipient. A caller that already holds the recipient would
    deadlock with it if this waited.
    """
    # The `|| ''` keeps the planner on the primary key, and off the index of all waiting jobs.
    query = select(*jobs.c[PendingJob._fields]).where(
        jobs.c.id.in_(ids), text("status || '' = 'pending'")
    )
    rows = conn.execute(query.with_for_update(skip_locked=True)) if ids else ()
    return {row.id: PendingJob(*row) for row in rows}


def save_payload(conn: Connection, id: int, payload: object) -> None:
    """Stores `payload` as JSON."""
    conn.execute(_UPDATE, {"job": id, "payload": msgspec.json.encode(payload).decode()})


def save_redacted(conn: Connection, id: int, payload: str, error: str | None) -> None:
    """Stores both texts as they are: a job published by plain SQL need not hold JSON."""
    conn.execute(_UPDATE, {"job": id, "payload": payload, "error": error})


def save_lane(conn: Connection, id: int, lane: str) -> None:
    conn.execute(_UPDATE, {"job": id, "lane": lane})


def revoke_lease(conn: Connection, id: int) -> None:
    """Puts a running job back in the queue. Its worker's later writes are refused."""
    conn.execute(
        _UPDATE, {"job": id, "status": "pending", "lease_token": None, "lease_until": None}
    )
    signal(conn, Signal.JOBS)


def move_jobs(conn: Connection, due: Mapping[PendingJob, int], instant: int) -> None:
    """Gives jobs new due times. Each expiry moves as far, so that the wait uses none of it."""
    rows: Sequence[dict[str, Any]] = [
        {
            "job": job.id,
            "due_at": due_at,
            "expires_at": job.expires_at and job.expires_at + shift,
            "error": None,
        }
        for job, due_at in due.items()
        if (shift := max(due_at, instant) - max(job.due_at, instant))
    ]
    if rows:
        conn.execute(_UPDATE, rows)
        signal(conn, Signal.JOBS)


def postpone_expiries(conn: Connection, by_email: Mapping[str, int]) -> None:
    """Adds that many milliseconds to the expiry of each email's job."""
    if by_email:
        statement = (
            update(jobs)
            .where(jobs.c.email_id == bindparam("email"), text(NOT_PROCESSED))
            .values(expires_at=jobs.c.expires_at + bindparam("more"))
        )
        conn.execute(statement, [{"email": id, "more": more} for id, more in by_email.items()])
