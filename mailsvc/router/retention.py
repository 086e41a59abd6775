"""Deletes old finished notifications with their deliveries, and expired keys and periods."""

from typing import Any

from sqlalchemy import Connection, Table, delete, func, select, text, tuple_

from mailsvc.model.ids import first_id
from mailsvc.router.queries import DUE_AT
from mailsvc.store.tables.notifications import (
    ROUTING,
    UNFINISHED,
    dedup_keys,
    deliveries,
    inbox,
    limit_periods,
    notifications,
)
from mailsvc.store.transaction import Signal, now, signal

_MAX_IDS = 5000


def prune(conn: Connection, before: int, limit: int) -> int:
    """Deletes up to about `limit` rows of finished work older than `before`. Returns how many."""
    # A notification still being routed needs the dedup keys that held when it was due.
    oldest = conn.scalar(select(func.min(DUE_AT)).where(text(ROUTING)))
    expired = dedup_keys.c.expires_at <= min(now(conn), oldest or now(conn))
    deleted = _delete_some(conn, dedup_keys, expired, limit)
    ended = limit_periods.c.ends_at <= now(conn)
    deleted += _delete_some(conn, limit_periods, ended, limit - deleted)
    unfinished = select(deliveries.c.id).where(
        deliveries.c.notification_id == notifications.c.id,
        text(UNFINISHED.replace("status", "mailsvc_deliveries.status")),
    )
    # The age of a scheduled or delayed notification counts from its last step.
    recent = select(deliveries.c.id).where(
        deliveries.c.notification_id == notifications.c.id,
        deliveries.c.due_at >= before,
        deliveries.c.due_at <= now(conn),
    )
    went_at_once = notifications.c.steps.is_(None) & notifications.c.scheduled_at.is_(None)
    finished = select(notifications.c.id).where(
        notifications.c.id < first_id(before),
        notifications.c.status != "routing",
        ~unfinished.exists(),
        went_at_once | ~recent.exists(),
    )
    ids = conn.scalars(finished.order_by(notifications.c.id).limit(min(limit, _MAX_IDS))).all()
    # Child rows first, so that a large audience takes several calls rather than one cascade.
    for table in (inbox, deliveries):
        if ids and deleted < limit:
            count = _delete_some(conn, table, table.c.notification_id.in_(ids), limit - deleted)
            deleted += count
            if count and table is inbox:
                signal(conn, Signal.INBOXES)
    if ids and deleted < limit:
        deleted += conn.execute(delete(notifications).where(notifications.c.id.in_(ids))).rowcount
    return deleted


def _delete_some(conn: Connection, table: Table, condition: Any, limit: int) -> int:
    chosen = select(*table.primary_key).where(condition).limit(limit).correlate(None)
    return conn.execute(delete(table).where(tuple_(*table.primary_key).in_(chosen))).rowcount
