"""`mail.notifications`: its methods, and the records and queries that show what became of one."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from sqlalchemy import Connection, and_, case, func, or_, select

from mailsvc.config.core import Core
from mailsvc.delivery import idempotency
from mailsvc.delivery.idempotency import key_for
from mailsvc.delivery.queries import number_sessions
from mailsvc.model import values
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import DAY, optional_datetime, to_datetime
from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.model.ids import new_id
from mailsvc.model.paging import Page, Paging
from mailsvc.model.parsing import as_written, parse
from mailsvc.model.text import clean
from mailsvc.model.times import format_duration, parse_duration, parse_instant
from mailsvc.queue.queries import jobs
from mailsvc.router.decision import Action, Severity
from mailsvc.router.digests.windows import windows_of
from mailsvc.router.names import check_channels, check_topic_name
from mailsvc.router.notify import (
    _MANY_CHANGES,
    DATA_BYTES,
    PREVIEW_RECIPIENTS,
    Accepted,
    NotificationRequest,
    PlannedDelivery,
    Preview,
    PreviewRequest,
    _as_json,
    _planned,
    read_audience,
)
from mailsvc.router.planning import Planner, audience_page
from mailsvc.router.queries import Notification, insert_notification, load_notification
from mailsvc.router.recipients.admin import Recipients
from mailsvc.router.recipients.recipient import RecipientChange
from mailsvc.router.replanning import Replanner
from mailsvc.router.routing import route_job
from mailsvc.store.dialect import contains
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.emails import emails
from mailsvc.store.tables.notifications import deliveries, notifications
from mailsvc.store.transaction import now

NotificationStatus: TypeAlias = Literal["routing", "routed", "failed", "canceled"]
DeliveryStatusName: TypeAlias = Literal[
    "skipped", "waiting", "queued", "sending", "sent", "failed", "canceled", "suppressed"
]
_WITH_EMAILS = deliveries.outerjoin(
    emails, and_(deliveries.c.status == "queued", emails.c.id == deliveries.c.email_id)
)
#: An email's ending is copied to its deliveries; what comes before that is read from the email.
_STATUS = case((emails.c.status == "sending", "sending"), else_=deliveries.c.status)
_LISTED = select(
    *(column for column in deliveries.c if column.name not in ("status", "error")),
    _STATUS.label("status"),
    func.coalesce(emails.c.error, deliveries.c.error).label("error"),
).select_from(_WITH_EMAILS)
_SUMMARY = ("id", "status", "error", "created_at", "topic", "severity", "session_id", "title")


class NotificationFilter(Paging, frozen=True):
    topic: str | None = None
    status: NotificationStatus | None = None
    severity: Severity | None = None
    recipient: str | None = None
    session_id: str | None = None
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
    #: None for a caller that may read no content.
    title: str | None
    #: `routing`, `routed`, `failed` or `canceled`.
    status: str
    error: str | None
    session_id: str | None
    created_at: datetime


class NotificationRecord(NotificationSummary, frozen=True, kw_only=True):
    to: list[str | dict[str, str]]
    channels: list[str]
    body: str | None
    url: str | None
    data: dict[str, Any] | None
    dedup_key: str | None
    dedup_for: str | None
    unknown_recipients: list[str]
    #: Those that had no members.
    unknown_groups: list[str]
    #: Of all its deliveries, by status.
    counts: dict[str, int]
    deliveries: list[DeliveryRecord]
    #: Whether there are more deliveries than these.
    has_more: bool


class Notifications:
    def __init__(
        self, core: Core, planner: Planner, recipients: Recipients, replanner: Replanner
    ) -> None:
        self._database = core.database
        self._clock = core.clock
        self._vault = core.vault
        self._planner = planner
        self._recipients = recipients
        self._replanner = replanner

    async def notify(
        self,
        fields: Mapping[str, Any],
        *,
        idempotency_key: str | None = None,
        caller: Caller = LOCAL,
    ) -> Accepted:
        """Takes the fields of `NotificationRequest`, and returns once it is safely stored."""
        request = parse(_as_json(fields), NotificationRequest)
        once = key_for(idempotency_key, "notify", request, caller, self._vault)
        # A repeat gets its answer even if what it names has since become invalid.
        if once and (known := await self._database.read(idempotency.recall, once)):
            return Accepted(known.answer_for(once))
        notification, changes = await self._checked(request, self._clock.now())

        def accept(conn: Connection) -> idempotency.EarlierRequest | None:
            if once and (earlier := idempotency.claim(conn, once, notification.id)):
                return earlier
            self._replanner.replan(conn, self._planner.people.save(conn, changes))
            label = notification.session_id
            number = number_sessions(conn, [label])[label] if label else None
            stored = replace(notification, owner=caller.key_id, session_db_id=number)
            insert_notification(conn, stored)
            jobs.publish(conn, [route_job(stored)])
            return None

        heavy = len(changes) > _MANY_CHANGES
        earlier = await (self._database.write_heavy if heavy else self._database.write)(accept)
        return Accepted(earlier.answer_for(once) if earlier and once else notification.id)

    async def preview(self, /, **fields: Any) -> Preview:
        """What `notify` would decide at the instant `at`. It stores nothing."""
        request = parse(_as_json(as_written(fields)), PreviewRequest)
        at = self._clock.now() if request.at is None else parse_instant(request.at, "at")
        notification, changes = await self._checked(request, at)

        def plan(conn: Connection) -> Preview:
            audience = audience_page(conn, notification, PREVIEW_RECIPIENTS)
            people = self._planner.people.load(conn, audience.ids)
            added = {change.id for change in changes} - people.keys()
            people |= self._planner.people.load_deleted(conn, added)
            for change in changes:
                people[change.id] = change.applied_to(people.get(change.id))
            windows = windows_of(conn, audience.ids)
            if at > now(conn):
                windows = [window for window in windows if window.closes_at > at]
            plans = self._planner.plan(conn, notification, audience.ids, people, windows, at)
            joined = {group for change in changes for group in change.groups or ()}
            return Preview(
                deliveries=[_planned(each) for each in plans],
                has_more=audience.has_more,
                unknown_recipients=[id for id in audience.ids if id not in people],
                unknown_groups=[group for group in audience.spent_groups if group not in joined],
            )

        return await self._database.read(plan)

    async def get(self, id: str, *, caller: Caller = LOCAL, **filters: Any) -> NotificationRecord:
        """With a page of its deliveries, chosen by the fields of `DeliveryFilter`."""
        wanted = parse(filters, DeliveryFilter)

        def read(conn: Connection) -> NotificationRecord:
            found, shown = _find(conn, id, caller), caller.reads_content
            page = _deliveries(conn, found.id, wanted)
            return NotificationRecord(
                **msgspec.structs.asdict(_summary(found, caller)),
                to=[*found.recipients, *({"group": group} for group in found.groups)],
                channels=found.channels,
                body=found.body if shown else None,
                url=found.url if shown else None,
                data=found.data if shown else None,
                dedup_key=found.dedup_key,
                dedup_for=format_duration(found.dedup_for) if found.dedup_key else None,
                unknown_recipients=found.unknown_recipients,
                unknown_groups=found.unknown_groups,
                counts=count_by_status(conn, found.id),
                deliveries=page.data,
                has_more=page.has_more,
            )

        return await self._database.read(read)

    async def deliveries(
        self, id: str, *, caller: Caller = LOCAL, **filters: Any
    ) -> Page[DeliveryRecord]:
        """In the order of routing. Takes the fields of `DeliveryFilter`."""
        wanted = parse(filters, DeliveryFilter)
        return await self._database.read(
            lambda conn: _deliveries(conn, _find(conn, id, caller).id, wanted)
        )

    async def list(self, *, caller: Caller = LOCAL, **filters: Any) -> Page[NotificationSummary]:
        """Newest first. Takes the fields of `NotificationFilter`."""
        wanted = parse(filters, NotificationFilter)
        equal = {n: getattr(wanted, n) for n in ("topic", "status", "severity", "session_id")}
        equal["owner"] = caller.limited_to
        page = await self._database.read(
            lambda conn: search_notifications(
                conn, wanted, equal, wanted.recipient, wanted.q, in_title=caller.reads_content
            )
        )
        return page.map(lambda row: _summary(row, caller))

    async def _checked(
        self, request: NotificationRequest, instant: int
    ) -> tuple[Notification, Sequence[RecipientChange]]:
        topic = self._planner.topics.in_effect(check_topic_name(request.topic, "topic"))
        if not request.title.strip():
            raise InvalidRequestError("title: it cannot be empty")
        if len(msgspec.json.encode(request.data)) > DATA_BYTES:
            raise InvalidRequestError(f"data: at most {DATA_BYTES >> 10} kB are allowed")
        channels = [*topic.channels]
        if request.channels is not None:
            channels = check_channels(request.channels, self._planner.channels, "channels")
        audience = await read_audience(self._recipients, request.to)
        lasts = request.dedup_for
        session = request.session_id and values.text(request.session_id, "session_id")
        if session == "":
            raise InvalidRequestError("session_id: it cannot be blank")
        notification = Notification(
            id=new_id(instant),
            created_at=instant,
            topic=topic.name,
            severity=request.severity or "info",
            dedup_key=request.dedup_key,
            dedup_for=DAY if lasts is None else parse_duration(lasts, "dedup_for"),
            session_id=session,
            channels=channels,
            recipients=sorted(audience.ids),
            groups=sorted(audience.groups),
            bad_addresses=audience.bad_addresses,
            title=request.title,
            body=request.body,
            url=values.web_url(request.url, "url") if request.url else None,
            data=request.data or {},
        )
        return notification, audience.changes


def _find(conn: Connection, id: str, caller: Caller) -> Notification:
    found = load_notification(conn, clean(id).lower())
    if found is None or not caller.sees(found.owner):
        raise NotFoundError(f"there is no notification {quoted(id)}")
    return found


def _summary(found: Notification | AnyRow, caller: Caller) -> NotificationSummary:
    return NotificationSummary(
        id=found.id,
        topic=found.topic,
        severity=found.severity,
        title=found.title if caller.reads_content else None,
        status=found.status,
        error=found.error,
        session_id=found.session_id,
        created_at=to_datetime(found.created_at),
    )


def _deliveries(conn: Connection, id: str, wanted: DeliveryFilter) -> Page[DeliveryRecord]:
    equal = {name: getattr(wanted, name) for name in ("channel", "decision", "status")}
    equal["recipient_id"] = wanted.recipient
    return page_of_deliveries(conn, id, equal, wanted).map(
        lambda row: DeliveryRecord(
            id=str(row.id),
            recipient=row.recipient_id,
            channel=row.channel,
            decision=row.decision,
            reason=row.reason,
            deliver_at=optional_datetime(row.deliver_at),
            status=row.status,
            error=row.error,
            email_id=row.email_id,
        )
    )


def page_of_deliveries(
    conn: Connection, notification_id: str, equal: Mapping[str, str | None], paging: Paging
) -> Page[AnyRow]:
    """In the order of routing. `equal` holds the values that columns must have, or None."""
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
    conn: Connection,
    paging: Paging,
    equal: dict[str, str | None],
    recipient: str | None,
    words: str | None,
    *,
    in_title: bool,
) -> Page[AnyRow]:
    """`equal` holds the values that columns must have; None asks nothing of one."""
    columns = notifications.c
    query = select(*(columns[name] for name in _SUMMARY)).where(
        *(columns[name] == value for name, value in equal.items() if value is not None)
    )
    if recipient is not None:
        theirs = select(deliveries.c.notification_id).where(deliveries.c.recipient_id == recipient)
        query = query.where(columns.id.in_(theirs))
    if words:
        searched = (columns.topic, columns.title) if in_title else (columns.topic,)
        query = query.where(or_(columns.id == words, *(contains(conn, c, words) for c in searched)))
    return read_page(conn, query, columns.id, paging)
