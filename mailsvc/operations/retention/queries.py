"""Retention's SQL. Each query reads an index from its oldest end, and stops at a limit."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, select

from mailsvc.delivery import contents as bodies
from mailsvc.delivery.idempotency import remember_unsent
from mailsvc.model.ids import first_id
from mailsvc.queue.queries import lookup, pruning
from mailsvc.store.tables.base import AnyRow, Query
from mailsvc.store.tables.emails import contents, emails
from mailsvc.store.tables.notifications import notifications
from mailsvc.store.tables.queue import sessions
from mailsvc.store.tables.sending import idempotency
from mailsvc.store.tables.settings import audit
from mailsvc.store.transaction import now


def delete_expired_idempotency_keys(conn: Connection, most: int) -> int:
    columns = idempotency.c
    old = select(columns.scope, columns.key).where(columns.expires_at <= now(conn))
    locked = old.order_by(columns.expires_at).limit(most).with_for_update(skip_locked=True)
    by_scope: dict[str, list[str]] = {}
    for scope, key in conn.execute(locked).all():
        by_scope.setdefault(scope, []).append(key)
    for scope, keys in by_scope.items():
        conn.execute(delete(idempotency).where(columns.scope == scope, columns.key.in_(keys)))
    return sum(map(len, by_scope.values()))


def delete_audit_entries(conn: Connection, before: int, most: int) -> int:
    old = select(audit.c.id).where(audit.c.id < first_id(before))
    ids = conn.scalars(old.order_by(audit.c.id).limit(most).with_for_update(skip_locked=True)).all()
    return conn.execute(delete(audit).where(audit.c.id.in_(ids))).rowcount if ids else 0


def ended_with_content(conn: Connection, before: int, after: str, most: int) -> Sequence[AnyRow]:
    """The `id` and `size` of emails that ended before then and still have their content."""
    key = contents.c.email_id
    # As a join, the planner may start from the emails, most of which have no content left.
    size = select(emails.c.size).where(emails.c.id == key, emails.c.finished_at < before)
    query = select(key.label("id"), size.scalar_subquery().label("size"))
    return _oldest(conn, query.where(size.scalar_subquery().is_not(None)), key, before, after, most)


def ended_emails(conn: Connection, before: int, after: str, most: int) -> Sequence[AnyRow]:
    query = select(emails.c.id).where(emails.c.finished_at < before)
    return _oldest(conn, query, emails.c.id, before, after, most)


def count_ended(conn: Connection, before: int, *, with_content: bool) -> int:
    old = (emails.c.id < first_id(before), emails.c.finished_at < before)
    table = emails.join(contents) if with_content else emails
    return conn.execute(select(func.count()).select_from(table).where(*old)).scalar_one()


def erase_contents_if_ended(conn: Connection, ids: Collection[str], before: int) -> tuple[int, int]:
    """Deletes content, and the dead letters that need it to be replayed. Returns both counts."""
    dead = pruning.delete_dead_letters_of_emails(conn, ids, before)
    ended = [row.id for row in _lock_if_ended(conn, ids, before)]
    bodies.erase_contents(conn, ended)
    return len(ended), dead


def delete_emails_if_ended(conn: Connection, ids: Collection[str], before: int) -> tuple[int, int]:
    """Deletes emails, and the sessions that this leaves unused. Returns both counts."""
    ended = _lock_if_ended(conn, ids, before)
    delete_emails(conn, [row.id for row in ended])
    return len(ended), delete_unused_sessions(conn, {row.session_db_id for row in ended} - {None})


def delete_emails(conn: Connection, ids: Collection[str]) -> None:
    """Also deletes their recipients, tags, attempts, events and unshared attachments."""
    if ids:
        remember_unsent(conn, ids)
        bodies.erase_contents(conn, ids)
        conn.execute(delete(emails).where(emails.c.id.in_(ids)))


def sessions_after(conn: Connection, after: int, most: int) -> Sequence[int]:
    query = select(sessions.c.id).where(sessions.c.id > after).order_by(sessions.c.id)
    return conn.scalars(query.limit(most)).all()


def unused_sessions(conn: Connection, ids: Collection[int]) -> list[int]:
    """The sessions among `ids` that no email, notification or unfinished job refers to."""
    query = select(sessions.c.id).where(sessions.c.id.in_(ids))
    query = query.where(~lookup.session_has_unfinished_job(sessions.c.id))
    for table in (emails, notifications):
        use = select(table.c.session_db_id).where(table.c.session_db_id == sessions.c.id)
        query = query.where(~use.exists())
    return list(conn.scalars(query))


def delete_unused_sessions(conn: Connection, ids: Collection[int]) -> int:
    if not (ids and (unused := unused_sessions(conn, ids))):
        return 0
    # Check again under the lock, since a send may have started to use one meanwhile.
    locking = select(sessions.c.id).where(sessions.c.id.in_(unused))
    unused = unused_sessions(conn, conn.scalars(locking.with_for_update(skip_locked=True)).all())
    return conn.execute(delete(sessions).where(sessions.c.id.in_(unused))).rowcount


def _oldest(
    conn: Connection, query: Query, key: ColumnElement[Any], before: int, after: str, most: int
) -> Sequence[AnyRow]:
    # An id starts with the time of accept, and nothing ends before it is accepted.
    query = query.where(key > after, key < first_id(before))
    return conn.execute(query.order_by(key).limit(most)).all()


def _lock_if_ended(conn: Connection, ids: Collection[str], before: int) -> Sequence[AnyRow]:
    """Locks the emails that are still ended. One may have been replayed since it was chosen."""
    query = select(emails.c.id, emails.c.session_db_id).where(
        emails.c.id.in_(ids), emails.c.finished_at < before
    )
    return conn.execute(query.with_for_update(skip_locked=True)).all()
