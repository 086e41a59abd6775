"""What became of a notification: its records, their filters, and the queries that read them."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Connection, and_, case, func, or_, select, text

from mailsvc.delivery.search_words import mentions
from mailsvc.model.callers import Caller
from mailsvc.model.clock import optional_datetime, to_datetime
from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.model.paging import Page, Paging
from mailsvc.model.requests import Tag
from mailsvc.model.text import clean
from mailsvc.router.decision import Action, Severity
from mailsvc.router.notify import PlannedDelivery
from mailsvc.router.queries import Notification, load_notification
from mailsvc.router.steps.definition import Step
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.emails import emails
from mailsvc.store.tables.notifications import OF_A_TENANT, deliveries, notifications
from mailsvc.store.transaction import now

NotificationStatus: TypeAlias = Literal["scheduled", "routing", "routed", "failed", "canceled"]
DeliveryStatusName: TypeAlias = Literal[
    "skipped", "waiting", "queued", "sending", "sent", "failed", "canceled", "suppressed"
]
_WITH_EMAILS = deliveries.outerjoin(
    emails, and_(deliveries.c.status == "queued", emails.c.id == deliveries.c.email_id)
)
#: `sending` is never stored on a delivery: it is read from the email that carries it.
_STATUS = case((emails.c.status == "sending", "sending"), else_=deliveries.c.status)
_LISTED = select(
    *(column for column in deliveries.c if column.name not in ("status", "error")),
    _STATUS.label("status"),
    func.coalesce(emails.c.error, deliveries.c.error).label("error"),
).select_from(_WITH_EMAILS)
_SUMMARY = (
    *("id", "status", "error", "created_at", "topic", "severity", "session_id", "title"),
    *("scheduled_at", "cancel_key", "priority", "tenant"),
)


class NotificationFilter(Paging, frozen=True):
    topic: str | None = None
    status: NotificationStatus | None = None
    severity: Severity | None = None
    recipient: str | None = None
    session_id: str | None = None
    cancel_key: str | None = None
    tenant: str | None = None
    #: `name`, or `name:value`.
    tag: str | None = None
    #: Text to find in the title or topic; or an id.
    q: str | None = None


class DeliveryFilter(Paging, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=100)] = 100
    recipient: str | None = None
    channel: str | None = None
    decision: Action | None = None
    status: DeliveryStatusName | None = None


class DeliveryRecord(PlannedDelivery, frozen=True, kw_only=True):
    id: str
    #: `skipped`, `waiting`, `queued`, `sending`, `sent`, `failed`, `canceled` or `suppressed`.
    status: str
    error: str | None
    email_id: str | None


class NotificationSummary(Struct, frozen=True, kw_only=True):
    object: Literal["notification"] = "notification"
    id: str
    topic: str
    severity: str
    #: None for a caller that may read no subjects.
    title: str | None
    #: `scheduled`, `routing`, `routed`, `failed` or `canceled`.
    status: str
    error: str | None
    session_id: str | None
    created_at: datetime
    scheduled_at: datetime | None
    cancel_key: str | None
    priority: str | None
    tenant: str | None = None


class NotificationRecord(NotificationSummary, frozen=True, kw_only=True):
    to: list[str | dict[str, str | bool]]
    channels: list[str]
    #: The topic's steps when it was accepted. None if its channels all go at once.
    steps: tuple[Step, ...] | None
    tags: list[Tag]
    body: str | None
    url: str | None
    data: dict[str, Any] | None
    dedup_key: str | None
    dedup_for: str | None
    unknown_recipients: list[str]
    #: The groups that had no members.
    unknown_groups: list[str]
    #: The number of deliveries with each status, counting every page.
    counts: dict[str, int]
    deliveries: list[DeliveryRecord]
    #: Whether there are more deliveries than these.
    has_more: bool


def find_notification(conn: Connection, id: str, caller: Caller) -> Notification:
    found = load_notification(conn, clean(id).lower())
    if found is None or not caller.sees(found.owner, found.tenant or None):
        raise NotFoundError(f"there is no notification {quoted(id)}")
    return found


def audience_of(found: Notification) -> list[str | dict[str, str | bool]]:
    to: list[str | dict[str, str | bool]] = [*found.recipients]
    to += [{"group": group} for group in found.groups]
    return [*to, {"all": True}] if found.to_all else to


def summary_of(found: Notification | AnyRow, caller: Caller, instant: int) -> NotificationSummary:
    is_scheduled = found.status == "routing" and (found.scheduled_at or 0) > instant
    return NotificationSummary(
        id=found.id,
        topic=found.topic,
        severity=found.severity,
        title=found.title if caller.reads_subjects else None,
        status="scheduled" if is_scheduled else found.status,
        error=found.error,
        session_id=found.session_id,
        created_at=to_datetime(found.created_at),
        scheduled_at=optional_datetime(found.scheduled_at),
        cancel_key=found.cancel_key,
        priority=found.priority,
        tenant=found.tenant or None,
    )


def list_deliveries(
    conn: Connection, found: Notification, wanted: DeliveryFilter
) -> Page[DeliveryRecord]:
    equal = {name: getattr(wanted, name) for name in ("channel", "decision", "status")}
    equal["recipient_id"] = wanted.recipient
    return _delivery_rows(conn, found.id, equal, wanted).map(
        lambda row: _delivery_record(row, found.step_number(row.channel, row.step))
    )


def deliveries_to(
    conn: Connection, notification_ids: Collection[str], recipient_ids: Collection[str]
) -> dict[str, list[DeliveryRecord]]:
    """By notification, the deliveries to those recipients."""
    query = (
        _LISTED.add_columns(
            notifications.c.channels, notifications.c.steps.is_not(None).label("has_steps")
        )
        .join(notifications, notifications.c.id == deliveries.c.notification_id)
        .where(
            deliveries.c.notification_id.in_(notification_ids),
            deliveries.c.recipient_id.in_(recipient_ids),
        )
    )
    found: dict[str, list[DeliveryRecord]] = {}
    for row in sorted(conn.execute(query), key=lambda row: row.id):
        step = row.step if row.has_steps else msgspec.json.decode(row.channels).index(row.channel)
        found.setdefault(row.notification_id, []).append(_delivery_record(row, step))
    return found


def _delivery_record(row: AnyRow, step: int) -> DeliveryRecord:
    return DeliveryRecord(
        id=str(row.id),
        recipient=row.recipient_id,
        channel=row.channel,
        step=step,
        decision=row.decision,
        reason=row.reason,
        deliver_at=optional_datetime(row.deliver_at),
        status=row.status,
        error=row.error,
        email_id=row.email_id,
    )


def _delivery_rows(
    conn: Connection, notification_id: str, equal: Mapping[str, str | None], paging: Paging
) -> Page[AnyRow]:
    """In the order of routing. `equal` holds required column values; None means any."""
    columns, key = _LISTED.selected_columns, deliveries.c.id
    query = _LISTED.where(
        deliveries.c.notification_id == notification_id,
        *(columns[name] == value for name, value in equal.items() if value is not None),
    )
    if paging.before is not None:
        query = query.where(key < _cursor(paging.before, "before")).order_by(key.desc())
    else:
        query = query.where(key > _cursor(paging.after or "0", "after")).order_by(key)
    found = conn.execute(query.limit(paging.limit + 1)).all()
    rows = sorted(found[: paging.limit], key=lambda row: row.id)
    return Page(has_more=len(found) > paging.limit, data=rows)


def count_by_status(conn: Connection, notification_id: str) -> dict[str, int]:
    statuses = (
        select(_STATUS.label("status"))
        .select_from(_WITH_EMAILS)
        .where(deliveries.c.notification_id == notification_id)
        .subquery()
    )
    query = select(statuses.c.status, func.count()).group_by(statuses.c.status)
    return dict(conn.execute(query).all())


def _cursor(written: str, field: str) -> int:
    if not (written.isascii() and written.isdigit() and len(written) < 19):
        raise InvalidRequestError(f"{field}: {quoted(written)} is not an id from this list")
    return int(written)


def search_notifications(
    conn: Connection, wanted: NotificationFilter, caller: Caller
) -> Page[AnyRow]:
    columns = notifications.c
    equal = {n: getattr(wanted, n) for n in ("topic", "severity", "session_id", "cancel_key")}
    equal["owner"] = caller.limited_to
    equal["status"] = "routing" if wanted.status == "scheduled" else wanted.status
    query = select(*columns[_SUMMARY]).where(
        *(columns[name] == value for name, value in equal.items() if value is not None)
    )
    if tenant := caller.tenant_for(wanted.tenant):
        query = query.where(columns.tenant == tenant, text(OF_A_TENANT))
    if equal["status"] == "routing":
        is_ahead = func.coalesce(columns.scheduled_at, 0) > now(conn)
        query = query.where(is_ahead if wanted.status == "scheduled" else ~is_ahead)
    if (recipient := wanted.recipient) is not None:
        theirs = select(deliveries.c.notification_id).where(deliveries.c.recipient_id == recipient)
        query = query.where(columns.id.in_(theirs))
    if wanted.tag:
        name, has_value, value = wanted.tag.partition(":")
        written = msgspec.json.encode(Tag(name=name, value=value)).decode()
        start = written if has_value else written.removesuffix('""}')
        # `replace` is a case-sensitive substring test on both databases, which LIKE is not.
        query = query.where(func.replace(columns.tags, start, "") != columns.tags)
    if words := wanted.q:
        searched = (columns.topic, columns.title) if caller.reads_subjects else (columns.topic,)
        query = query.where(or_(columns.id == words, mentions(conn, searched, words)))
    return read_page(conn, query, columns.id, wanted)
