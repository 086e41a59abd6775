"""Deletes everything that the router holds about one recipient, for an erasure request."""

import msgspec
from sqlalchemy import Connection, delete, or_, select

from mailsvc.mime.addresses import address_key
from mailsvc.router.queries import load_notification, update_notification
from mailsvc.router.recipients.store import delete_recipient, load_recipients, lock_recipients
from mailsvc.store.tables.emails import email_recipients
from mailsvc.store.tables.notifications import deliveries, notifications, windows
from mailsvc.store.tables.recipients import preferences, recipients

_NAMING = (notifications.c.recipients, notifications.c.canceled_for)


def recipient_ids(conn: Connection, recipient_id: str | None, address: str | None) -> set[str]:
    """The recipients to erase. An address selects those who have it, or else deleted ones."""
    ids = set() if recipient_id is None else {recipient_id}
    if address is not None:
        key = address_key(address)
        ids |= _holders(conn, key) or _deleted_holders(conn, key)
    return ids


def erase(conn: Connection, recipient_id: str | None, address: str | None) -> set[str]:
    """Erases the recipients. Returns their current email addresses that nobody else has."""
    ids = recipient_ids(conn, recipient_id, address)
    lock_recipients(conn, ids)
    addresses = {row.email for row in load_recipients(conn, ids) if row.email}
    for id in ids:
        _erase_one(conn, id)
    return {each for each in addresses if not _holders(conn, address_key(each))}


def _holders(conn: Connection, key: str) -> set[str]:
    return set(conn.scalars(select(recipients.c.id).where(recipients.c.email_key == key)))


def _deleted_holders(conn: Connection, key: str) -> set[str]:
    """The deleted recipients whose last email went to this address."""
    mailed = deliveries.join(email_recipients, email_recipients.c.email_id == deliveries.c.email_id)
    id, sent_to = deliveries.c.recipient_id, email_recipients.c.address_key
    exists = select(recipients.c.id).where(recipients.c.id == id).exists()
    gone = set(conn.scalars(select(id).select_from(mailed).where(sent_to == key, ~exists)))
    last = select(sent_to).select_from(mailed).order_by(deliveries.c.email_id.desc()).limit(1)
    return {each for each in gone if conn.scalar(last.where(id == each)) == key}


def _erase_one(conn: Connection, id: str) -> None:
    theirs, written = deliveries.c.recipient_id == id, msgspec.json.encode(id).decode()
    naming = select(notifications.c.id).where(
        or_(
            notifications.c.id.in_(select(deliveries.c.notification_id).where(theirs)),
            notifications.c.status != "routed",
        ),
        or_(*(column.contains(written, autoescape=True) for column in _NAMING)),
    )
    for notification_id in conn.scalars(naming).all():
        _remove_from_audience(conn, notification_id, id)
    for table in (deliveries, windows, preferences):
        conn.execute(delete(table).where(table.c.recipient_id == id))
    delete_recipient(conn, id)


def _remove_from_audience(conn: Connection, notification_id: str, id: str) -> None:
    """Removes the id from the notification, or deletes the notification if it had no other."""
    found = load_notification(conn, notification_id)
    if found and found.recipients == [id] and found.has_fixed_audience:
        conn.execute(delete(notifications).where(notifications.c.id == found.id))
    elif found:
        update_notification(
            conn,
            found.id,
            recipients=[other for other in found.recipients if other != id],
            unknown_recipients=[other for other in found.unknown_recipients if other != id],
            canceled_for=[other for other in found.canceled_for or () if other != id] or None,
            bad_addresses={other: why for other, why in found.bad_addresses.items() if other != id},
        )
