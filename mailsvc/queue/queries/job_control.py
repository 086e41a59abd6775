"""Changes to jobs that are not leased: canceling, deleting and rescheduling."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, and_, bindparam, case, delete, or_, select, text, update

from mailsvc.model.clock import MINUTE
from mailsvc.queue.queries.jobs import JOB_COLUMNS, Job, NewJob, job_row
from mailsvc.store.dialect import LEASE_NOW, AnyOf, is_postgres
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.queue import (
    FAILED,
    NOT_PROCESSED,
    OPEN,
    PARKED,
    PENDING,
    PROCESSING,
    UNFINISHED,
    jobs,
)
from mailsvc.store.transaction import Signal, lease_now, now, signal

_LOCK_OF_EMAILS = Prepared(
    select(jobs.c.id)
    .where(AnyOf(jobs.c.email_id, bindparam("ids")), text(NOT_PROCESSED))
    .order_by(jobs.c.id)
    .with_for_update()
)
_DELETE_IF_CANCELED = Prepared(
    delete(jobs)
    .where(AnyOf(jobs.c.id, bindparam("ids")), jobs.c.is_canceled.is_not(None))
    .returning(jobs.c.id)
)


def withdraw_if_pending(conn: Connection, email_ids: Collection[str]) -> set[str]:
    """Deletes the emails' waiting jobs, and returns the emails that had one."""
    statement = delete(jobs).where(
        jobs.c.email_id.in_(email_ids), text(NOT_PROCESSED), text(PENDING)
    )
    return set(conn.scalars(statement.returning(jobs.c.email_id)))


def lock_of_emails(conn: Connection, email_ids: Collection[str]) -> None:
    """Until the transaction ends, the emails' jobs are neither claimed nor settled."""
    if is_postgres(conn):
        _LOCK_OF_EMAILS.rows(conn, ids=list(email_ids))


def delete_unless_leased(conn: Connection, email_ids: Collection[str]) -> None:
    """Deletes the emails' waiting jobs and dead letters."""
    unleased = (text(NOT_PROCESSED), jobs.c.lease_token.is_(None))
    conn.execute(delete(jobs).where(jobs.c.email_id.in_(email_ids), *unleased))


def hasten_kind(conn: Connection, kind: str, due_at: int) -> bool:
    """Makes the waiting jobs of a kind due by then. False if there is none."""
    sooner = case((jobs.c.due_at > due_at, due_at), else_=jobs.c.due_at)
    signal(conn, Signal.JOBS)
    waiting = update(jobs).where(text(PENDING), jobs.c.kind == kind)
    return bool(conn.execute(waiting.values(due_at=sooner)).rowcount)


def waiting_in_session(conn: Connection, session_db_id: int, most: int) -> list[Job]:
    query = select(*JOB_COLUMNS).where(
        jobs.c.session_db_id == session_db_id, text(f"{UNFINISHED} AND {PENDING}")
    )
    return [Job(*row) for row in conn.execute(query.limit(most).with_for_update())]


def cancel_running_in_session(conn: Connection, session_db_id: int) -> None:
    """An attempt can't be called back, but it will be the job's last."""
    running = (jobs.c.session_db_id == session_db_id, text(PROCESSING))
    conn.execute(update(jobs).where(*running).values(is_canceled=True))


def delete_if_canceled(conn: Connection, ids: Collection[int]) -> set[int]:
    """Deletes those that were canceled while they ran, and returns their ids."""
    return {id for (id,) in _DELETE_IF_CANCELED.rows(conn, ids=list(ids))} if ids else set()


def delete_jobs(conn: Connection, ids: Collection[int]) -> None:
    conn.execute(delete(jobs).where(jobs.c.id.in_(ids)))


def reschedule_if_pending(conn: Connection, email_id: str, due_at: int, expires_at: int) -> bool:
    statement = update(jobs).where(jobs.c.email_id == email_id, text(NOT_PROCESSED), text(PENDING))
    signal(conn, Signal.JOBS)
    return bool(conn.execute(statement.values(due_at=due_at, expires_at=expires_at)).rowcount)


def rewrite(conn: Connection, id: int, job: NewJob) -> None:
    """Replaces every field of a job that the caller has locked, keeping its id."""
    conn.execute(update(jobs).where(jobs.c.id == id).values(job_row(job, now(conn))))


def hasten_retries(conn: Connection, kind: str | None = None) -> int:
    """Makes waiting retries due now. Scheduled and deferred jobs keep their times."""
    waiting: list[Any] = [text(PENDING), jobs.c.due_at > now(conn), jobs.c.error.is_not(None)]
    if kind:
        waiting.append(jobs.c.kind == kind)
    signal(conn, Signal.JOBS)
    return conn.execute(update(jobs).where(*waiting).values(due_at=now(conn))).rowcount


def correct_future_times(conn: Connection, step: int, lease: int) -> None:
    """Corrects job times after the clock was set back. Scheduled jobs keep their times.

    `step` is how far it moved, or 0 if that is unknown: jobs that were made or started in the
    future are corrected anyway. Every worker does this, and doing it again changes nothing.
    """
    instant, due_at, started_at = now(conn), jobs.c.due_at, jobs.c.started_at
    waiting = update(jobs).where(text(PENDING), due_at > instant)
    is_retry = jobs.c.error.is_not(None)
    conn.execute(
        waiting.where(is_retry, started_at > instant, due_at >= started_at).values(
            due_at=due_at - started_at + instant, started_at=instant
        )
    )
    was_due = or_(
        and_(started_at.is_(None), due_at <= jobs.c.created_at),
        # Replayed, or put back to go on at once.
        and_(started_at.is_not(None), ~is_retry, due_at <= instant + step),
        and_(started_at > instant, ~is_retry, due_at.between(started_at, started_at + MINUTE)),
    )
    conn.execute(waiting.where(was_due).values(due_at=instant))
    latest = LEASE_NOW + lease
    leased = update(jobs).where(text(PROCESSING), started_at > instant, jobs.c.lease_until > latest)
    conn.execute(leased.values(lease_until=latest), {"lease_now": lease_now(conn)})


def emails_of_open_jobs(conn: Connection, most: int) -> list[str]:
    """The email ids of the newest dead letters and the oldest waiting jobs, `most` of each."""
    query = select(jobs.c.email_id).where(jobs.c.email_id.is_not(None)).limit(most)
    dead = query.where(text(FAILED)).order_by(jobs.c.id.desc())
    waiting = query.where(text(OPEN), text(PENDING)).order_by(jobs.c.id)
    return [*conn.scalars(dead), *conn.scalars(waiting)]


def any_overdue(conn: Connection, since: int, paused: Collection[int]) -> bool:
    """Whether a job that is neither paused nor parked has been due since before that instant."""
    late = (jobs.c.due_at < since, jobs.c.created_at < since, jobs.c.priority.not_in(paused))
    query = select(jobs.c.id).where(text(PENDING), jobs.c.lane < PARKED, *late)
    return conn.scalar(query.limit(1)) is not None
