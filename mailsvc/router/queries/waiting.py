"""Finding the deliveries that have yet to go, and moving the jobs that carry them."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, and_, func, or_, select, text

from mailsvc.store.tables.base import Query
from mailsvc.store.tables.notifications import UNFINISHED, deliveries, windows
from mailsvc.store.tables.settings import cluster


class Waiting(NamedTuple):
    """An unfinished delivery. Either a bundle or an email carries it."""

    recipient_id: str
    id: int
    channel: str
    bundle_id: str | None
    email_id: str | None


_WAITING = select(*deliveries.c[Waiting._fields]).where(text(UNFINISHED))
_VERSION = select(cluster.c.version).with_for_update(read=True)


def any_waiting(conn: Connection, recipient_ids: Collection[str] = ()) -> bool:
    """For these recipients, or with none, for anyone."""
    return conn.execute(_waiting_for(recipient_ids).limit(1)).first() is not None


def waiting_after(
    conn: Connection,
    recipient_ids: Collection[str],
    topic: str | None,
    after: tuple[str, int],
    most: int,
) -> list[Waiting]:
    """In order of recipient and id. It passes over the windows of the recipient in `after`."""
    columns, (recipient_id, id) = deliveries.c, after
    theirs = select(windows.c.bundle_id).where(windows.c.recipient_id == recipient_id)
    in_window = func.coalesce(columns.bundle_id, "").in_(theirs)
    query = _waiting_for(recipient_ids).where(
        columns.recipient_id >= recipient_id,
        or_(columns.recipient_id > recipient_id, and_(columns.id > id, ~in_window)),
    )
    if topic is not None:
        query = query.where(columns.topic == topic)
    rows = conn.execute(query.order_by(columns.recipient_id, columns.id).limit(most))
    return [Waiting(*row) for row in rows]


def oldest_items(conn: Connection, bundle_ids: Collection[str]) -> dict[str, str]:
    """The id of the first notification in each bundle."""
    columns = deliveries.c
    query = select(columns.bundle_id, func.min(columns.notification_id)).where(
        columns.bundle_id.in_(bundle_ids)
    )
    return dict(conn.execute(query.group_by(columns.bundle_id)).all()) if bundle_ids else {}


def hold_version(conn: Connection) -> int:
    """The version of topics and settings, which cannot change until the transaction ends."""
    return int(conn.execute(_VERSION).scalar_one())


def _waiting_for(recipient_ids: Collection[str]) -> Query:
    if not recipient_ids:
        return _WAITING
    return _WAITING.where(deliveries.c.recipient_id.in_(recipient_ids))
