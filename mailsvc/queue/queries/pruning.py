"""Deleting jobs in bulk: those past retention, and those of an erased email or a deleted lane."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, delete, select, text

from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.queue import FAILED, NOT_PROCESSED, PENDING, PROCESSED, jobs


def delete_processed_jobs(conn: Connection, before: int, most: int) -> int:
    old = select(jobs.c.id).where(text(PROCESSED), jobs.c.completed_at < before)
    locked = old.order_by(jobs.c.completed_at).limit(most).with_for_update(skip_locked=True)
    ids = conn.scalars(locked).all()
    return conn.execute(delete(jobs).where(jobs.c.id.in_(ids))).rowcount if ids else 0


def dead_letters_after(conn: Connection, after: int, most: int) -> Sequence[AnyRow]:
    """The `id` and `created_at` of each, oldest first."""
    query = select(jobs.c.id, jobs.c.created_at).where(text(FAILED), jobs.c.id > after)
    return conn.execute(query.order_by(jobs.c.id).limit(most)).all()


def delete_dead_letters(conn: Connection, ids: Collection[int], before: int) -> int:
    """Deletes those of the jobs that failed before that instant and were not replayed since."""
    return _delete_dead(conn, jobs.c.id.in_(ids), before)


def delete_dead_letters_of_emails(
    conn: Connection, email_ids: Collection[str], before: int | None = None
) -> int:
    return _delete_dead(conn, jobs.c.email_id.in_(email_ids), before)


def delete_lane(conn: Connection, kind: str, lane: str) -> None:
    """Deletes the lane's waiting jobs and dead letters. Running jobs are left to finish."""
    # One statement for each status, since each status has its own partial index.
    for status in (PENDING, FAILED):
        conn.execute(delete(jobs).where(text(status), jobs.c.kind == kind, jobs.c.lane == lane))


def _delete_dead(conn: Connection, which: ColumnElement[bool], before: int | None) -> int:
    statement = delete(jobs).where(which, text(FAILED), text(NOT_PROCESSED))
    if before is not None:
        statement = statement.where(jobs.c.completed_at < before)
    return conn.execute(statement).rowcount
