"""Finding the deliveries that have yet to go, and moving the jobs that carry them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, and_, bindparam, func, or_, select, text, update

from mailsvc.store.tables.base import Query
from mailsvc.store.tables.notifications import UNFINISHED, deliveries, windows
from mailsvc.store.tables.queue import OF_ROUTER, PENDING, jobs
from mailsvc.store.tables.settings import cluster
from mailsvc.store.transaction import Signal, signal


class Waiting(NamedTuple):
    """An unfinished delivery. Either a bundle or an email carries it."""

    recipient_id: str
    id: int
    channel: str
    bundle_id: str | None
    email_id: str | None


class PendingJob(NamedTuple):
    id: int
    due_at: int
    expires_at: int | None
    attempts: int
    #: Set while it waits to be retried.
    error: str | None
    payload: str


class _Named(msgspec.Struct):
    bundle_id: str


_WAITING = select(*deliveries.c[Waiting._fields]).where(text(UNFINISHED))
_JOBS = select(jobs.c.id, jobs.c.status, jobs.c.payload, jobs.c.email_id)
_MOVE = update(jobs).where(jobs.c.id == bindparam("job"))
_VERSION = select(cluster.c.version).with_for_update(read=True)


def any_waiting(conn: Connection, recipient_ids: Collection[str] = ()) -> bool:
    """For these recipients, or with none, for anyone."""
    return conn.execute(_waiting_for(recipient_ids).limit(1)).first() is not None


def waiting_after(
    conn: Connection,
    recipient_ids: Collection[str],
    topic: str | None,
    after: tuple[str, int],
    most: int,
) -> list[Waiting]:
    """In order of recipient and id. It passes over the windows of the recipient in `after`."""
    columns, (recipient_id, id) = deliveries.c, after
    theirs = select(windows.c.bundle_id).where(windows.c.recipient_id == recipient_id)
    in_window = func.coalesce(columns.bundle_id, "").in_(theirs)
    query = _waiting_for(recipient_ids).where(
        columns.recipient_id >= recipient_id,
        or_(columns.recipient_id > recipient_id, and_(columns.id > id, ~in_window)),
    )
    if topic is not None:
        query = query.where(columns.topic == topic)
    rows = conn.execute(query.order_by(columns.recipient_id, columns.id).limit(most))
    return [Waiting(*row) for row in rows]


def oldest_items(conn: Connection, bundle_ids: Collection[str]) -> dict[str, str]:
    """The id of the first notification in each bundle."""
    columns = deliveries.c
    query = select(columns.bundle_id, func.min(columns.notification_id)).where(
        columns.bundle_id.in_(bundle_ids)
    )
    return dict(conn.execute(query.group_by(columns.bundle_id)).all()) if bundle_ids else {}


def jobs_of_bundles(conn: Connection, ids: Collection[str]) -> dict[str, tuple[int, str]]:
    """The id and status of each bundle's unfinished job."""

    def find(condition: Any) -> dict[str, tuple[int, str]]:
        rows = conn.execute(_JOBS.where(text(OF_ROUTER), condition))
        return {msgspec.json.decode(r.payload, type=_Named).bundle_id: (r[0], r[1]) for r in rows}

    payloads = {id: msgspec.json.encode(_Named(id)).decode() for id in ids}
    found = find(jobs.c.payload.in_(payloads.values())) if ids else {}
    # The rare job that has reached some of its addresses lists them after the bundle's id.
    if others := [payloads[id].removesuffix("}") for id in payloads.keys() - found.keys()]:
        found |= find(or_(*(jobs.c.payload.startswith(start) for start in others)))
    return found


def jobs_of_emails(conn: Connection, ids: Collection[str]) -> dict[str, tuple[int, str]]:
    """The id and status of each email's job, unless that is done."""
    query = _JOBS.where(jobs.c.email_id.in_(ids), text("status <> 'processed'"))
    return {row.email_id: (row.id, row.status) for row in conn.execute(query)} if ids else {}


def lock_if_pending(conn: Connection, ids: Collection[int]) -> dict[int, PendingJob]:
    """It waits for no lock: a worker locks its job first, and then the recipient."""
    query = select(*jobs.c[PendingJob._fields]).where(
        jobs.c.id.in_(ids), text(PENDING.replace("status", "status || ''"))
    )
    rows = conn.execute(query.with_for_update(skip_locked=True)) if ids else ()
    return {row.id: PendingJob(*row) for row in rows}


def move_jobs(conn: Connection, due: Mapping[PendingJob, int], instant: int) -> None:
    """Gives locked jobs new times. An expiry moves as far, so that waiting uses none of it."""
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
        conn.execute(_MOVE, rows)
        signal(conn, Signal.JOBS)


def hold_version(conn: Connection) -> int:
    """The version of topics and settings, which cannot change until the transaction ends."""
    return int(conn.execute(_VERSION).scalar_one())


def _waiting_for(recipient_ids: Collection[str]) -> Query:
    if not recipient_ids:
        return _WAITING
    return _WAITING.where(deliveries.c.recipient_id.in_(recipient_ids))
