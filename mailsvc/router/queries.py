"""The stored notification: its row and its routing progress."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, func, insert, select, text, update

from mailsvc.model.clock import to_datetime
from mailsvc.model.requests import Tag
from mailsvc.router.channel import Item
from mailsvc.router.steps.definition import Steps
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.notifications import ROUTING, notifications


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
    steps: Steps | None = None
    priority: Any = None
    to_all: bool | None = None
    scheduled_at: int | None = None
    cancel_key: str | None = None
    canceled_for: list[str] | None = None
    tags: list[Tag] | None = None
    tenant: str = ""

    @property
    def due_at(self) -> int:
        """Its steps and its dedup key count from this instant."""
        return self.scheduled_at or self.created_at

    @property
    def has_fixed_audience(self) -> bool:
        """Whether `recipients` is its whole audience."""
        return not (self.groups or self.to_all)

    def step_number(self, channel: str, stored: int) -> int:
        """The `step` that callers see. `channels` count as steps too, but store no number."""
        return stored if self.steps else self.channels.index(channel)


#: `Notification.due_at`, in SQL.
DUE_AT = func.coalesce(notifications.c.scheduled_at, notifications.c.created_at)
_JSON = frozenset(
    {
        "channels",
        "recipients",
        "groups",
        "unknown_recipients",
        "unknown_groups",
        "bad_addresses",
        "data",
        "steps",
        "canceled_for",
        "tags",
    }
)
_IS = notifications.c.id == bindparam("notification")
_INSERT = insert(notifications)
_SELECT = select(notifications).where(_IS)
_LOCK = (
    select(*notifications.c["status", "routed_to", "canceled_for"])
    .where(_IS)
    .with_for_update(key_share=True)
)
_UPDATE = update(notifications).where(_IS)


def insert_notification(conn: Connection, notification: Notification) -> None:
    conn.execute(_INSERT, _stored(msgspec.structs.asdict(notification)))


def load_notification(conn: Connection, id: str) -> Notification | None:
    row = conn.execute(_SELECT, {"notification": id}).mappings().first()
    if row is None:
        return None
    columns = {k: msgspec.json.decode(v) if v and k in _JSON else v for k, v in row.items()}
    return msgspec.convert(columns, Notification)


def lock_progress(conn: Connection, id: str) -> AnyRow | None:
    """Reads the notification's `status`, `routed_to` and `canceled_for`, and locks it."""
    return conn.execute(_LOCK, {"notification": id}).first()


def update_notification(conn: Connection, id: str, **columns: Any) -> None:
    conn.execute(_UPDATE, {"notification": id, **_stored(columns)})


def change_notification_status(
    conn: Connection, id: str, before: str, after: str, error: str | None = None
) -> bool:
    statement = _UPDATE.where(notifications.c.status == before).values(status=after, error=error)
    return bool(conn.execute(statement, {"notification": id}).rowcount)


def routing_in_session(conn: Connection, session_db_id: int, limit: int) -> Sequence[str]:
    query = select(notifications.c.id).where(
        text(ROUTING), notifications.c.session_db_id == session_db_id
    )
    return conn.scalars(query.limit(limit)).all()


def item_from_notification(notification: Notification) -> Item:
    return _item(notification, notification.data)


def item_from_row(row: AnyRow) -> Item:
    return _item(row, msgspec.json.decode(row.data))


def _stored(columns: dict[str, Any]) -> dict[str, Any]:
    return {
        name: msgspec.json.encode(value).decode() if name in _JSON and value is not None else value
        for name, value in columns.items()
    }


def _item(found: Any, data: dict[str, Any]) -> Item:
    return Item(
        id=found.id,
        topic=found.topic,
        severity=found.severity,
        title=found.title,
        body=found.body,
        url=found.url,
        data=data,
        created_at=to_datetime(getattr(found, "scheduled_at", None) or found.created_at),
    )
