"""The stored notification: its row, its routing progress and its dedup keys."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, insert, select, text, update

from mailsvc.model.clock import to_datetime
from mailsvc.router.channel import Item
from mailsvc.store.dialect import insert_or
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.notifications import ROUTING, dedup_keys, notifications


class Notification(Struct, frozen=True, kw_only=True):
    """A row of `mailsvc_notifications`, where its fields are explained."""

    id: str
    owner: str | None = None
    status: str = "routing"
    routed_to: str = ""
    error: str | None = None
    created_at: int
    topic: str
    severity: str
    dedup_key: str | None
    dedup_for: int
    session_id: str | None
    session_db_id: int | None = None
    channels: list[str]
    #: Sorted.
    recipients: list[str]
    groups: list[str]
    unknown_recipients: list[str] = []
    unknown_groups: list[str] = []
    bad_addresses: dict[str, dict[str, str]] = {}
    title: str
    body: str | None
    url: str | None
    data: dict[str, Any]


_JSON = frozenset(
    {
        "channels",
        "recipients",
        "groups",
        "unknown_recipients",
        "unknown_groups",
        "bad_addresses",
        "data",
    }
)
_IS = notifications.c.id == bindparam("notification")
_INSERT = insert(notifications)
_SELECT = select(notifications).where(_IS)
_LOCK = (
    select(notifications.c.status, notifications.c.routed_to)
    .where(_IS)
    .with_for_update(key_share=True)
)
_UPDATE = update(notifications).where(_IS)
_DEDUP_SEVERITIES = select(dedup_keys.c.recipient_id, dedup_keys.c.severity).where(
    dedup_keys.c.recipient_id.in_(bindparam("ids", expanding=True)),
    dedup_keys.c.key == bindparam("key"),
    dedup_keys.c.expires_at > bindparam("at"),
)


def insert_notification(conn: Connection, notification: Notification) -> None:
    conn.execute(_INSERT, _stored(msgspec.structs.asdict(notification)))


def load_notification(conn: Connection, id: str) -> Notification | None:
    row = conn.execute(_SELECT, {"notification": id}).mappings().first()
    if row is None:
        return None
    return Notification(**{k: msgspec.json.decode(v) if k in _JSON else v for k, v in row.items()})


def lock_progress(conn: Connection, id: str) -> AnyRow | None:
    """Reads the notification's `status` and `routed_to`, locked until the transaction ends."""
    return conn.execute(_LOCK, {"notification": id}).first()


def update_notification(conn: Connection, id: str, **columns: Any) -> None:
    conn.execute(_UPDATE, {"notification": id, **_stored(columns)})


def change_status_if(
    conn: Connection, id: str, before: str, after: str, error: str | None = None
) -> bool:
    statement = _UPDATE.where(notifications.c.status == before).values(status=after, error=error)
    return bool(conn.execute(statement, {"notification": id}).rowcount)


def routing_in_session(conn: Connection, session_db_id: int, limit: int) -> Sequence[str]:
    query = select(notifications.c.id).where(
        text(ROUTING), notifications.c.session_db_id == session_db_id
    )
    return conn.scalars(query.limit(limit)).all()


def load_dedup_severities(
    conn: Connection, key: str, ids: Collection[str], at: int
) -> dict[str, Any]:
    """By recipient, the severity with which `key` reached them, unless it had expired by `at`."""
    return dict(conn.execute(_DEDUP_SEVERITIES, {"ids": list(ids), "key": key, "at": at}).all())


def save_dedup_key(
    conn: Connection, key: str, ids: Collection[str], severity: str, expires_at: int
) -> None:
    if ids:
        values = {"severity": severity, "expires_at": expires_at}
        statement = insert_or(conn, dedup_keys).on_conflict_do_update(
            index_elements=["recipient_id", "key"], set_=values
        )
        conn.execute(statement, [{"recipient_id": id, "key": key, **values} for id in ids])


def item_from_notification(notification: Notification) -> Item:
    return _item(notification, notification.data)


def item_from_row(row: AnyRow) -> Item:
    return _item(row, msgspec.json.decode(row.data))


def _stored(columns: dict[str, Any]) -> dict[str, Any]:
    return {k: msgspec.json.encode(v).decode() if k in _JSON else v for k, v in columns.items()}


def _item(found: Any, data: dict[str, Any]) -> Item:
    return Item(
        id=found.id,
        topic=found.topic,
        severity=found.severity,
        title=found.title,
        body=found.body,
        url=found.url,
        data=data,
        created_at=to_datetime(found.created_at),
    )
