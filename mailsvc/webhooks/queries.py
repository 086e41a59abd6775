"""The SQL on webhook endpoints."""

from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from mailsvc.model.paging import Page, Paging
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.emails import tags
from mailsvc.store.tables.webhooks import webhooks

#: The kind of an event's job. Its lane is the webhook's id.
KIND = "webhook.event"
_TAGS = (
    select(tags.c.name, tags.c.value)
    .where(tags.c.email_id == bindparam("email"))
    .order_by(tags.c.position)
)


def read_webhooks(conn: Connection) -> list[AnyRow]:
    return list(conn.execute(select(webhooks)))


def read_webhook(conn: Connection, id: str) -> AnyRow | None:
    return conn.execute(select(webhooks).where(webhooks.c.id == id)).first()


def list_webhooks(conn: Connection, paging: Paging) -> Page[AnyRow]:
    return read_page(conn, select(webhooks), webhooks.c.id, paging)


def count_webhooks(conn: Connection) -> int:
    return conn.execute(select(func.count()).select_from(webhooks)).scalar_one()


def insert_webhook(conn: Connection, **columns: Any) -> None:
    conn.execute(insert(webhooks).values(columns))


def update_webhook(conn: Connection, id: str, **columns: Any) -> None:
    conn.execute(update(webhooks).where(webhooks.c.id == id).values(columns))


def delete_webhook(conn: Connection, id: str) -> None:
    conn.execute(delete(webhooks).where(webhooks.c.id == id))


def read_tags(conn: Connection, email_id: str) -> dict[str, str]:
    return dict(conn.execute(_TAGS, {"email": email_id}).all())
