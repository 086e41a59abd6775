"""Finds the deliveries that have not gone yet, and queues the job that replans them.

That job is in `replanning`. This part is separate because topics and the planner call it.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, and_, bindparam, func, or_, select, text

from mailsvc.model.emails import Priority
from mailsvc.queue.queries.jobs import NewJob, publish
from mailsvc.store.tables.base import Query
from mailsvc.store.tables.notifications import DELAYED, UNFINISHED, deliveries, windows
from mailsvc.store.tables.settings import cluster

REPLAN = "router.replan"


class ReplanPayload(Struct, frozen=True, omit_defaults=True):
    """Whose waiting work to plan again. With neither recipients nor a topic, it is everyone's."""

    recipients: tuple[str, ...] = ()
    topic: str | None = None
    #: The recipient and the delivery that the last page ended with.
    after: tuple[str, int] = ("", 0)


class WaitingDelivery(NamedTuple):
    """An unfinished delivery. A batch or an email carries it, unless it is a delayed step."""

    recipient_id: str
    id: int
    channel: str
    bundle_id: str | None
    email_id: str | None


_WAITING = select(*deliveries.c[WaitingDelivery._fields]).where(text(UNFINISHED))
#: The delayed steps that are expected to wait some more once they are due.
_HELD_STEPS = select(*deliveries.c["recipient_id", "channel", "due_at", "deliver_at"]).where(
    deliveries.c.recipient_id.in_(bindparam("ids", expanding=True)),
    text(f"{UNFINISHED} AND {DELAYED}"),
    deliveries.c.deliver_at > deliveries.c.due_at,
    deliveries.c.due_at <= bindparam("until"),
)
_FOR_EVER = 2**62
_VERSION = select(cluster.c.version).with_for_update(read=True)


def replan_later(conn: Connection, scope: ReplanPayload, due_at: int | None = None) -> None:
    """Queues a replan job, if anything waits. Call it in the transaction that makes the change."""
    if any_waiting(conn, scope.recipients):
        publish(conn, [NewJob(kind=REPLAN, payload=scope, priority=Priority.HIGH, due_at=due_at)])


def replan_held_steps(conn: Connection, changed: Mapping[tuple[str, str], int | None]) -> None:
    """Queues a replan if a change to other deliveries may move a delayed step's `deliver_at`.

    A *held* step is one that a digest, a limit or quiet hours will keep waiting after it is due.
    `changed` maps a recipient and channel to the time at which a new window's digest goes. None
    means that a delivery was removed, which may have emptied a window or made room under a limit.
    """
    if not changed:
        return
    until = max(goes_at or _FOR_EVER for goes_at in changed.values())
    steps = conn.execute(_HELD_STEPS, {"ids": [id for id, _ in changed], "until": until})
    ids = {
        id
        for id, channel, due_at, shown in steps
        if (id, channel) in changed
        and ((goes_at := changed[id, channel]) is None or due_at <= goes_at != shown)
    }
    if ids:
        replan_later(conn, ReplanPayload(recipients=tuple(sorted(ids))))


def any_waiting(conn: Connection, recipient_ids: Collection[str] = ()) -> bool:
    """Whether these recipients have an unfinished delivery; given none, whether anyone has."""
    return conn.execute(_waiting_for(recipient_ids).limit(1)).first() is not None


def waiting_after(
    conn: Connection,
    recipient_ids: Collection[str],
    topic: str | None,
    after: tuple[str, int],
    limit: int,
) -> list[WaitingDelivery]:
    """The next page, in order of recipient and id.

    It leaves out the digest windows of the recipient in `after`: the last page covered them.
    """
    columns, (recipient_id, id) = deliveries.c, after
    theirs = select(windows.c.bundle_id).where(windows.c.recipient_id == recipient_id)
    in_window = func.coalesce(columns.bundle_id, "").in_(theirs)
    query = _waiting_for(recipient_ids).where(
        columns.recipient_id >= recipient_id,
        or_(columns.recipient_id > recipient_id, and_(columns.id > id, ~in_window)),
    )
    if topic is not None:
        query = query.where(columns.topic == topic)
    rows = conn.execute(query.order_by(columns.recipient_id, columns.id).limit(limit))
    return [WaitingDelivery(*row) for row in rows]


def steps_waiting(
    conn: Connection, recipient_id: str, notification_ids: Collection[str] | None, limit: int
) -> list[WaitingDelivery]:
    """The recipient's unfinished steps in these notifications, or in all if that is None."""
    query = _waiting_for([recipient_id]).where(deliveries.c.due_at.is_not(None))
    if notification_ids is not None:
        query = query.where(deliveries.c.notification_id.in_(notification_ids))
    rows = conn.execute(query.order_by(deliveries.c.id).limit(limit))
    return [WaitingDelivery(*row) for row in rows]


def lock_config_version(conn: Connection) -> int:
    """The version of topics and settings, locked so that it holds until the transaction ends."""
    return int(conn.execute(_VERSION).scalar_one())


def _waiting_for(recipient_ids: Collection[str]) -> Query:
    if not recipient_ids:
        return _WAITING
    return _WAITING.where(deliveries.c.recipient_id.in_(recipient_ids))
