"""Loads individual unfinished deliveries, with their step and the facts that its `unless` needs."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, bindparam, func, or_, select, text

from mailsvc.router.decision import INBOX, Category, Destination
from mailsvc.router.digests.windows import Window
from mailsvc.router.queries import DUE_AT
from mailsvc.store.tables.base import Query
from mailsvc.store.tables.notifications import DELAYED, UNFINISHED, deliveries, inbox, notifications


class StepDelivery(NamedTuple):
    """An unfinished delivery. It is delayed if neither a batch nor an email carries it."""

    id: int
    notification_id: str
    recipient_id: str
    channel: str
    step: int
    topic: str
    severity: Any
    decision: str
    bundle_id: str | None
    email_id: str | None
    #: Whether it was canceled while it was being sent.
    cancel_asked: bool | None
    tenant: str
    #: JSON: the steps that the notification was accepted with, if it has any.
    steps: str | None
    priority: str | None
    session_db_id: int | None
    #: When the notification was due, from which `after` counts.
    started_at: int
    is_read: bool
    #: Whether a lower-numbered step, other than the inbox, is `sent`. A bounce makes it `failed`.
    earlier_sent: bool

    @property
    def category(self) -> Category:
        return Category(self.topic, self.severity, self.tenant)

    @property
    def destination(self) -> Destination:
        return Destination(self.recipient_id, self.channel, self.tenant)


_OWN, _OTHER = deliveries.c, deliveries.alias("other").c
#: The `|| ''` keeps the database from scanning an index of all unfinished deliveries.
_UNFINISHED = text("mailsvc_deliveries.status || '' IN ('waiting', 'queued')")
_IS_READ = select(inbox.c.recipient_id).where(
    inbox.c.recipient_id == _OWN.recipient_id,
    inbox.c.notification_id == _OWN.notification_id,
    or_(inbox.c.read_at.is_not(None), inbox.c.archived_at.is_not(None)),
)
_EARLIER_SENT = select(_OTHER.id).where(
    _OTHER.recipient_id == _OWN.recipient_id,
    _OTHER.notification_id == _OWN.notification_id,
    _OTHER.step < _OWN.step,
    _OTHER.channel != INBOX,
    _OTHER.status == "sent",
)
_ROWS = select(
    *_OWN[StepDelivery._fields[:12]],
    *notifications.c["steps", "priority", "session_db_id"],
    DUE_AT,
    _IS_READ.exists(),
    _EARLIER_SENT.exists(),
).select_from(deliveries.join(notifications))
_IDS: BindParameter[Any] = bindparam("ids", expanding=True)
#: A *conditional* delivery is a step, or was canceled in flight, so it is checked by itself before
#: each attempt. All others are decided in groups, by topic and severity.
_CONDITIONAL = _ROWS.where(
    _UNFINISHED, or_(_OWN.due_at.is_not(None), _OWN.cancel_asked.is_not(None))
)
_IN_BATCHES = _CONDITIONAL.where(_OWN.bundle_id.in_(_IDS))
_IN_EMAILS = _CONDITIONAL.where(_OWN.email_id.in_(_IDS))
_BY_ID = _ROWS.where(_OWN.id.in_(_IDS), _UNFINISHED).order_by(_OWN.id)
_OF_NOTIFICATION = (_OWN.notification_id == bindparam("notification"), text(DELAYED))
_DUE = (
    select(_OWN.id, _OWN.recipient_id)
    .where(*_OF_NOTIFICATION, _OWN.due_at <= bindparam("at"))
    .order_by(_OWN.due_at, _OWN.id)
    .limit(bindparam("most"))
)
_NEXT_DUE = select(func.min(_OWN.due_at)).where(*_OF_NOTIFICATION)
_MISSED_BY_WINDOW = _ROWS.where(
    _OWN.recipient_id == bindparam("recipient"),
    _OWN.channel == bindparam("of_channel"),
    _OWN.tenant == bindparam("of_tenant"),
    text(UNFINISHED.replace("status", "mailsvc_deliveries.status")),
    _OWN.email_id.is_(None),
    or_(
        _OWN.bundle_id.is_(None),
        (_OWN.bundle_id == bindparam("bundle")) & (_OWN.id > bindparam("after")),
    ),
    _OWN.due_at <= bindparam("at"),
).limit(bindparam("most"))


def conditional_in_batches(conn: Connection, bundle_ids: Collection[str]) -> list[StepDelivery]:
    return _load(conn, _IN_BATCHES, ids=list(bundle_ids)) if bundle_ids else []


def conditional_in_emails(conn: Connection, email_ids: Collection[str]) -> list[StepDelivery]:
    return _load(conn, _IN_EMAILS, ids=list(email_ids)) if email_ids else []


def load_unfinished(conn: Connection, ids: Collection[int]) -> list[StepDelivery]:
    return _load(conn, _BY_ID, ids=list(ids)) if ids else []


def due_in_notification(conn: Connection, id: str, at: int, limit: int) -> dict[int, str]:
    """The delayed deliveries that have been due longest: each one's recipient, by its id."""
    return dict(conn.execute(_DUE, {"notification": id, "at": at, "most": limit}).all())


def missed_by_window(
    conn: Connection, window: Window, last_id: int, at: int, limit: int
) -> list[StepDelivery]:
    """Steps due by `at` that are still delayed, or that joined the window after `last_id`."""
    destination = {
        "recipient": window.recipient_id,
        "of_channel": window.channel,
        "of_tenant": window.tenant,
    }
    late = {"bundle": window.bundle_id, "after": last_id}
    return _load(conn, _MISSED_BY_WINDOW, **destination, **late, at=at, most=limit)


def next_due(conn: Connection, notification_id: str) -> int | None:
    """When the first of the notification's delayed deliveries is due, if it has any."""
    instant: int | None = conn.scalar(_NEXT_DUE, {"notification": notification_id})
    return instant


def _load(conn: Connection, query: Query, **parameters: Any) -> list[StepDelivery]:
    return [StepDelivery._make(row) for row in conn.execute(query, parameters)]
