"""Dedup keys: which have reached a recipient, and with what severity.

A notification takes its key when it is routed, since its steps may wait for days. If it then ends
with nothing sent, the key is free again. That is computed when the key is read, so that no code
that cancels has to release it. A key's *holder* is the last notification that took it.
"""

from collections.abc import Collection

from sqlalchemy import BindParameter, Connection, bindparam, or_, select

from mailsvc.router.decision import SEVERITY_RANK, Severity
from mailsvc.router.queries import DUE_AT, Notification
from mailsvc.store.dialect import insert_or
from mailsvc.store.tables.notifications import dedup_keys, deliveries, notifications

_IDS: BindParameter[str] = bindparam("ids", expanding=True)
#: Appending '' to `status` makes the database use the index by recipient, not one by status.
_WENT_OR_WILL = (deliveries.c.status + "").in_(("waiting", "queued", "sent", "failed"))
_OF_HOLDER = select(deliveries.c.id).where(
    deliveries.c.recipient_id == dedup_keys.c.recipient_id,
    deliveries.c.notification_id == dedup_keys.c.notification_id,
)
#: With no deliveries at all, the holder was deleted by retention, and the key still counts.
_WAS_STOPPED = _OF_HOLDER.where(
    or_(deliveries.c.status == "canceled", deliveries.c.due_at.is_not(None))
)
_KEYS = select(
    dedup_keys.c.recipient_id,
    dedup_keys.c.severity,
    _WAS_STOPPED.exists() & ~_OF_HOLDER.where(_WENT_OR_WILL).exists(),
).where(
    dedup_keys.c.recipient_id.in_(_IDS),
    dedup_keys.c.key == bindparam("key"),
    dedup_keys.c.expires_at > bindparam("at"),
)
_EARLIER_HOLDERS = (
    select(deliveries.c.recipient_id, notifications.c.severity)
    .join_from(deliveries, notifications)
    .where(
        deliveries.c.recipient_id.in_(_IDS),
        _WENT_OR_WILL,
        notifications.c.dedup_key == bindparam("key"),
        notifications.c.tenant == bindparam("tenant"),
        DUE_AT + notifications.c.dedup_for > bindparam("at"),
    )
)


def already_notified(
    conn: Connection, notification: Notification, ids: Collection[str]
) -> dict[str, Severity]:
    """By recipient, the severity with which the same dedup key has reached them already."""
    if not notification.dedup_key:
        return {}
    asked = {"key": _stored_key(notification), "at": notification.due_at}
    rows = conn.execute(_KEYS, {**asked, "ids": list(ids)}).all()
    found = {id: severity for id, severity, is_free in rows if not is_free}
    if freed := [id for id, _, is_free in rows if is_free]:
        own = {"key": notification.dedup_key, "tenant": notification.tenant}
        # The holder may have taken the key over from a less severe notification that did go.
        earlier = conn.execute(_EARLIER_HOLDERS, {**asked, **own, "ids": freed})
        found.update(sorted(earlier, key=lambda row: SEVERITY_RANK[row.severity]))
    return found


def take_key(conn: Connection, notification: Notification, ids: Collection[str]) -> None:
    if notification.dedup_key and ids:
        values = {
            "severity": notification.severity,
            "expires_at": notification.due_at + notification.dedup_for,
            "notification_id": notification.id,
        }
        statement = insert_or(conn, dedup_keys).on_conflict_do_update(
            index_elements=["recipient_id", "key"], set_=values
        )
        rows = [{"recipient_id": id, "key": _stored_key(notification), **values} for id in ids]
        conn.execute(statement, rows)


def _stored_key(notification: Notification) -> str | None:
    """Prefixes the tenant. A new key column would break older nodes' upserts during an upgrade."""
    key, tenant = notification.dedup_key, notification.tenant
    return f"\x1f{tenant}\x1f{key}" if tenant else key
