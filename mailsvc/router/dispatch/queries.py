"""Reads and updates the deliveries of a batch."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, func, select, update

from mailsvc.model.clock import MINUTE
from mailsvc.model.ids import instant_of
from mailsvc.model.json_size import how_many_fit
from mailsvc.router.decision import Category, Destination
from mailsvc.router.recipients.store import load_recipients, lock_recipients
from mailsvc.router.status import DeliveryStatus, change_status
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.notifications import deliveries, notifications

#: How far apart the clocks of two nodes may be.
_CLOCK_SKEW = MINUTE
_EVERY_ID = 2**62
_ID = deliveries.c.id


class DeliveryGroup(NamedTuple):
    """The deliveries in a batch that share a topic and severity, and so are decided alike."""

    bundle_id: str
    recipient_id: str
    topic: str
    severity: Any
    #: `digest` if they were collected in a digest window.
    decision: str
    #: The same for a whole batch.
    tenant: str
    #: The number of notifications. Two steps of one notification count once.
    size: int
    last_id: int
    #: Only compared, to detect that one delivery left and another joined. `last_id` can miss that,
    #: since a step that joins has an old id.
    id_sum: int
    #: Whether any may have to be withdrawn by itself: it is a step, or was canceled in flight.
    is_conditional: bool
    #: Whether a limit has counted them, or they are its overflow.
    has_limit_mark: bool

    @property
    def category(self) -> Category:
        return Category(self.topic, self.severity, self.tenant)

    def destination_on(self, channel: str) -> Destination:
        return Destination(self.recipient_id, channel, self.tenant)


_GROUP_KEY = [deliveries.c[name] for name in DeliveryGroup._fields[:6]]
_GROUPS = (
    select(
        *_GROUP_KEY,
        func.count(deliveries.c.notification_id.distinct()),
        func.max(_ID),
        func.sum(_ID),
        func.count(deliveries.c.due_at) + func.count(deliveries.c.cancel_asked) > 0,
        func.count(deliveries.c.limit_mark) > 0,
    )
    .where(
        deliveries.c.bundle_id.in_(bindparam("ids", expanding=True)),
        bindparam("after") < _ID,
        bindparam("up_to") >= _ID,
    )
    .group_by(*_GROUP_KEY)
    .order_by(*_GROUP_KEY)
)
_IN_BATCH = deliveries.c.bundle_id == bindparam("bundle")
_CHOSEN = (
    _IN_BATCH,
    deliveries.c.topic.in_(bindparam("topics", expanding=True)),
    bindparam("after") < _ID,
    bindparam("up_to") >= _ID,
)
_ITEMS = (
    select(
        *notifications.c["id", "topic", "severity", "title", "body", "url", "data", "created_at"],
        *notifications.c["owner", "session_id", "scheduled_at", "priority", "tags"],
    )
    .where(
        notifications.c.id.in_(
            select(deliveries.c.notification_id)
            .where(*_CHOSEN)
            .distinct()
            .order_by(deliveries.c.notification_id)
            .limit(bindparam("most"))
        )
    )
    .order_by(notifications.c.id)
)
_UPDATE_CHOSEN = update(deliveries).where(*_CHOSEN)
_UPDATE_ALL = update(deliveries).where(_IN_BATCH)


def load_groups(
    conn: Connection, ids: Collection[str], *, after: int = 0, up_to: int = _EVERY_ID
) -> dict[str, list[DeliveryGroup]]:
    """Each batch's groups, counting only deliveries with ids over `after` and up to `up_to`."""
    found: dict[str, list[DeliveryGroup]] = {id: [] for id in ids}
    for row in conn.execute(_GROUPS, {"ids": list(ids), "after": after, "up_to": up_to}).all():
        found[row[0]].append(DeliveryGroup._make(row))
    return found


def first_items(conn: Connection, groups: Sequence[DeliveryGroup], limit: int) -> Sequence[AnyRow]:
    """The oldest notifications in these groups, which are all of one batch.

    There are fewer than `limit` if their `data` is too much to decode at once.
    """
    rows = conn.execute(_ITEMS, {**_group_parameters(groups, 0), "most": limit}).all()
    return rows[: how_many_fit([row.data for row in rows])]


def update_groups(
    conn: Connection,
    groups: Sequence[DeliveryGroup],
    status: DeliveryStatus,
    *,
    after: int = 0,
    **columns: Any,
) -> None:
    """Updates groups of one batch, but no delivery that has joined since they were loaded."""
    change_status(conn, _UPDATE_CHOSEN, status, [{**_group_parameters(groups, after), **columns}])


def update_batch(conn: Connection, id: str, status: DeliveryStatus, **columns: Any) -> None:
    change_status(conn, _UPDATE_ALL, status, [{"bundle": id, **columns}])


def save_error(conn: Connection, id: str, error: str) -> None:
    conn.execute(_UPDATE_ALL, {"bundle": id, "error": error})


def detach_failed(conn: Connection, recipient_id: str) -> None:
    """Takes a deleted recipient's failed deliveries out of their batches, so none is replayed."""
    failed = update(deliveries).where(
        deliveries.c.recipient_id == recipient_id,
        deliveries.c.status == DeliveryStatus.FAILED.value,
        deliveries.c.bundle_id.is_not(None),
    )
    conn.execute(failed.values(bundle_id=None))


def lock_replayable(conn: Connection, ids: Collection[str]) -> set[str]:
    """The ids of the batches whose recipient has not been deleted or replaced since.

    It locks the recipients, so that a delete comes wholly before or after the replay.
    """
    recipient_of = {
        id: found[0].recipient_id for id, found in load_groups(conn, ids).items() if found
    }
    lock_recipients(conn, set(recipient_of.values()))
    added_at = {row.id: row.created_at for row in load_recipients(conn, set(recipient_of.values()))}
    # Older releases deleted recipients without `detach_failed`. There, a recipient who was added
    # after the batch was made is someone else with the same id.
    return {
        id
        for id, recipient_id in recipient_of.items()
        if recipient_id in added_at and added_at[recipient_id] <= instant_of(id) + _CLOCK_SKEW
    }


def next_delivery_time(conn: Connection, id: str) -> int | None:
    query = select(func.min(deliveries.c.deliver_at)).where(_IN_BATCH)
    instant: int | None = conn.scalar(query, {"bundle": id})
    return instant


def oldest_items(conn: Connection, bundle_ids: Collection[str]) -> dict[str, int]:
    """When the oldest delivery in each batch came due."""
    columns = deliveries.c
    at_once = case((columns.due_at.is_(None), columns.notification_id))
    query = select(columns.bundle_id, func.min(at_once), func.min(columns.due_at)).where(
        columns.bundle_id.in_(bundle_ids)
    )
    rows = conn.execute(query.group_by(columns.bundle_id)).all() if bundle_ids else []
    # Ids sort by time.
    return {bundle: min(filter(None, (id and instant_of(id), at))) for bundle, id, at in rows}


def _group_parameters(groups: Sequence[DeliveryGroup], after: int) -> dict[str, Any]:
    return {
        "bundle": groups[0].bundle_id,
        "topics": sorted({group.topic for group in groups}),
        "after": after,
        "up_to": max(group.last_id for group in groups),
    }
