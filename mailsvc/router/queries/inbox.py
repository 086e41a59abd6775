"""Recipients' inboxes. An item is a notification, and goes by its id."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, func, insert, select, update

from mailsvc.model.paging import Page, Paging
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.notifications import inbox, notifications
from mailsvc.store.transaction import now

_INSERT = insert(inbox)
_UNREAD = inbox.c.read_at.is_(None)
_ITEMS = select(
    *notifications.c["id", "topic", "severity", "title", "body", "url", "data", "created_at"],
    inbox.c.read_at,
).select_from(inbox.join(notifications))


def add_items(conn: Connection, items: Sequence[tuple[str, str]]) -> None:
    """Each is a recipient's id and a notification's."""
    conn.execute(_INSERT, [{"recipient_id": to, "notification_id": id} for to, id in items])


def page_of_items(
    conn: Connection, recipient_id: str, paging: Paging, *, only_unread: bool
) -> Page[AnyRow]:
    query = _ITEMS.where(inbox.c.recipient_id == recipient_id, *([_UNREAD] if only_unread else []))
    return read_page(conn, query, inbox.c.notification_id, paging)


def count_unread(conn: Connection, recipient_id: str) -> int:
    query = select(func.count()).where(inbox.c.recipient_id == recipient_id, _UNREAD)
    return conn.execute(query).scalar_one()


def mark_read(conn: Connection, recipient_id: str, ids: Collection[str] | None) -> int:
    """None marks all. Returns how many had been unread."""
    statement = update(inbox).where(inbox.c.recipient_id == recipient_id, _UNREAD)
    if ids is not None:
        statement = statement.where(inbox.c.notification_id.in_(ids))
    return conn.execute(statement.values(read_at=now(conn))).rowcount
