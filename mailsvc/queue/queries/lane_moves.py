"""Moving waiting jobs between lanes and within one, so that some can be kept back."""

from typing import Any

from sqlalchemy import Connection, func, select, text, update

from mailsvc.queue.queries.jobs import Job
from mailsvc.store.dialect import Among
from mailsvc.store.tables.queue import PENDING, jobs
from mailsvc.store.transaction import Signal, now, signal

#: Few enough that moving them does not delay the other writes.
_MOST_MOVED = 2000


def last_job_id(conn: Connection) -> int:
    return conn.scalar(select(func.max(jobs.c.id))) or 0


def move_waiting(conn: Connection, like: Job, lane: str, *, due_by: int, last_id: int) -> None:
    """Moves to `lane` a batch of the older jobs that share a lane and priority with `like`."""
    older = select(jobs.c.id).where(*beside(like), jobs.c.due_at <= due_by, jobs.c.id <= last_id)
    batch = older.order_by(jobs.c.due_at, jobs.c.id).limit(_MOST_MOVED)
    locked = batch.with_for_update(skip_locked=True).correlate(None).scalar_subquery()
    conn.execute(update(jobs).where(Among(jobs.c.id, locked)).values(lane=lane))


def put_last_first(conn: Connection, like: Job, *, due_by: int) -> None:
    """Of the jobs due by then that share a lane and priority with `like`, the last goes next."""
    waiting = select(jobs.c.id, jobs.c.due_at).where(*beside(like), jobs.c.due_at <= due_by)
    first = conn.execute(waiting.order_by(jobs.c.due_at, jobs.c.id).limit(1)).first()
    from_the_end = waiting.order_by(jobs.c.due_at.desc(), jobs.c.id.desc()).limit(1)
    last = conn.execute(from_the_end.with_for_update(skip_locked=True)).first()
    if first and last:
        conn.execute(update(jobs).where(jobs.c.id == last.id).values(due_at=first.due_at - 1))


def hasten_lanes(conn: Connection, kind: str, prefix: str) -> None:
    """Makes the retries due now in the lanes that start with `prefix`."""
    in_lanes = (jobs.c.kind == kind, jobs.c.lane >= prefix, jobs.c.lane < f"{prefix}\x7f")
    retries = (text(PENDING), jobs.c.due_at > now(conn), jobs.c.error.is_not(None))
    conn.execute(update(jobs).where(*in_lanes, *retries).values(due_at=now(conn)))
    signal(conn, Signal.JOBS)


def beside(job: Job) -> tuple[Any, ...]:
    """The conditions for the pending jobs that share its lane and priority."""
    return (
        text(PENDING),
        jobs.c.kind == job.kind,
        jobs.c.lane == job.lane,
        jobs.c.priority == job.priority,
    )
