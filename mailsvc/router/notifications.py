"""`mail.notifications`: its methods, and the queries that show what became of a notification."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Never, TypeAlias

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from sqlalchemy import Connection, and_, case, func, or_, select

from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import optional_datetime, to_datetime
from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.model.paging import Page, Paging
from mailsvc.model.parsing import as_json, from_keywords, parse
from mailsvc.model.requests import PriorityName, Tag, TagFields
from mailsvc.model.text import clean
from mailsvc.model.times import format_duration
from mailsvc.router.cancel import Canceled, Canceler, CancelRequest
from mailsvc.router.decision import Action, Severity
from mailsvc.router.names import check_name
from mailsvc.router.notify import (
    Accepted,
    NotificationRequest,
    Notifier,
    PlannedDelivery,
    Preview,
    PreviewRequest,
    To,
)
from mailsvc.router.queries import Notification, load_notification
from mailsvc.router.steps.definition import Step
from mailsvc.store.database import Database
from mailsvc.store.dialect import contains
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.emails import emails
from mailsvc.store.tables.notifications import deliveries, notifications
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
    *("scheduled_at", "cancel_key", "priority"),
)


class NotificationFilter(Paging, frozen=True):
    topic: str | None = None
    status: NotificationStatus | None = None
    severity: Severity | None = None
    recipient: str | None = None
    session_id: str | None = None
    cancel_key: str | None = None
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
    #: None for a caller that may read no content.
    title: str | None
    #: `scheduled`, `routing`, `routed`, `failed` or `canceled`.
    status: str
    error: str | None
    session_id: str | None
    created_at: datetime
    scheduled_at: datetime | None
    cancel_key: str | None
    priority: str | None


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


class Notifications:
    def __init__(self, database: Database, notifier: Notifier, canceler: Canceler) -> None:
        self._database = database
        self._notifier = notifier
        self._canceler = canceler

    async def accept(
        self,
        request: NotificationRequest,
        *,
        idempotency_key: str | None = None,
        caller: Caller = LOCAL,
    ) -> Accepted:
        """`MailService.notify`, for a request that `model.parsing.parse` has already read."""
        return await self._notifier.accept(request, idempotency_key, caller)

    async def notify(
        self,
        fields: Mapping[str, Any],
        *,
        idempotency_key: str | None = None,
        caller: Caller = LOCAL,
    ) -> Accepted:
        """`MailService.notify`, for the body of `POST /notifications` as a mapping."""
        request = parse({**fields, "data": as_json(fields.get("data"))}, NotificationRequest)
        return await self._notifier.accept(request, idempotency_key, caller)

    async def preview(
        self,
        /,
        *,
        topic: str | UnsetType = UNSET,
        to: To | UnsetType = UNSET,
        title: str | UnsetType = UNSET,
        body: str | None = None,
        url: str | None = None,
        data: Mapping[str, Any] | None = None,
        severity: Severity | None = None,
        dedup_key: str | None = None,
        dedup_for: str | timedelta | None = None,
        channels: Sequence[str] | None = None,
        session_id: str | None = None,
        priority: PriorityName | None = None,
        scheduled_at: datetime | str | None = None,
        cancel_key: str | None = None,
        tags: Sequence[TagFields] | None = None,
        at: datetime | str | None = None,
        **unknown: Never,
    ) -> Preview:
        """What `MailService.notify` would decide at the instant `at`, or now. It stores nothing."""
        request = from_keywords(
            PreviewRequest,
            unknown,
            topic=topic,
            to=to,
            title=title,
            body=body,
            url=url,
            data=as_json(data),
            severity=severity,
            dedup_key=dedup_key,
            dedup_for=dedup_for,
            channels=channels,
            session_id=session_id,
            priority=priority,
            scheduled_at=scheduled_at,
            cancel_key=cancel_key,
            tags=tags,
            at=at,
        )
        return await self._notifier.preview(request)

    async def cancel(self, id: str, *, caller: Caller = LOCAL) -> Canceled:
        """Stops all of the notification that has not gone yet. Inbox items stay."""
        found = await self._database.read(_find, id, caller)
        return await self._canceler.cancel(found.id)

    async def cancel_by_key(
        self,
        /,
        cancel_key: str | UnsetType = UNSET,
        *,
        to: str | Sequence[str] | None = None,
        **unknown: Never,
    ) -> Canceled:
        """Cancels the notifications that have this key, whoever sent them; or only for `to`."""
        request = from_keywords(CancelRequest, unknown, cancel_key=cancel_key, to=to)
        named = [request.to] if isinstance(request.to, str) else request.to or ()
        ids = {check_name(id, f"to[{number}]") for number, id in enumerate(named)}
        return await self._canceler.cancel_matching({"cancel_key": request.cancel_key}, ids or None)

    async def get(
        self,
        id: str,
        *,
        recipient: str | None = None,
        channel: str | None = None,
        decision: Action | None = None,
        status: DeliveryStatusName | None = None,
        limit: int = 100,
        after: str | None = None,
        before: str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> NotificationRecord:
        """The notification, with the page of its deliveries that the keywords choose."""
        wanted = from_keywords(
            DeliveryFilter,
            unknown,
            recipient=recipient,
            channel=channel,
            decision=decision,
            status=status,
            limit=limit,
            after=after,
            before=before,
        )

        def read(conn: Connection) -> NotificationRecord:
            found, shown = _find(conn, id, caller), caller.reads_content
            page = _deliveries(conn, found, wanted)
            return NotificationRecord(
                **msgspec.structs.asdict(_summary(found, caller, now(conn))),
                to=_audience(found),
                steps=found.steps,
                tags=found.tags or [],
                channels=found.channels,
                body=found.body if shown else None,
                url=found.url if shown else None,
                data=found.data if shown else None,
                dedup_key=found.dedup_key,
                dedup_for=format_duration(found.dedup_for) if found.dedup_key else None,
                unknown_recipients=found.unknown_recipients,
                unknown_groups=found.unknown_groups,
                counts=_count_by_status(conn, found.id),
                deliveries=page.data,
                has_more=page.has_more,
            )

        return await self._database.read(read)

    async def deliveries(
        self,
        id: str,
        *,
        recipient: str | None = None,
        channel: str | None = None,
        decision: Action | None = None,
        status: DeliveryStatusName | None = None,
        limit: int = 100,
        after: str | None = None,
        before: str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Page[DeliveryRecord]:
        """A page of the notification's deliveries, in the order in which they were routed."""
        wanted = from_keywords(
            DeliveryFilter,
            unknown,
            recipient=recipient,
            channel=channel,
            decision=decision,
            status=status,
            limit=limit,
            after=after,
            before=before,
        )
        return await self._database.read(
            lambda conn: _deliveries(conn, _find(conn, id, caller), wanted)
        )

    async def list(
        self,
        *,
        topic: str | None = None,
        status: NotificationStatus | None = None,
        severity: Severity | None = None,
        recipient: str | None = None,
        session_id: str | None = None,
        cancel_key: str | None = None,
        tag: str | None = None,
        q: str | None = None,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Page[NotificationSummary]:
        """Newest first. `q` is text to find in the title or topic, or an id."""
        wanted = from_keywords(
            NotificationFilter,
            unknown,
            topic=topic,
            status=status,
            severity=severity,
            recipient=recipient,
            session_id=session_id,
            cancel_key=cancel_key,
            tag=tag,
            q=q,
            limit=limit,
            after=after,
            before=before,
        )
        page = await self._database.read(_search, wanted, caller)
        instant = self._database.clock.now()
        return page.map(lambda row: _summary(row, caller, instant))


def _find(conn: Connection, id: str, caller: Caller) -> Notification:
    found = load_notification(conn, clean(id).lower())
    if found is None or not caller.sees(found.owner):
        raise NotFoundError(f"there is no notification {quoted(id)}")
    return found


def _audience(found: Notification) -> list[str | dict[str, str | bool]]:
    to: list[str | dict[str, str | bool]] = [*found.recipients]
    to += [{"group": group} for group in found.groups]
    return [*to, {"all": True}] if found.to_all else to


def _summary(found: Notification | AnyRow, caller: Caller, instant: int) -> NotificationSummary:
    is_scheduled = found.status == "routing" and (found.scheduled_at or 0) > instant
    return NotificationSummary(
        id=found.id,
        topic=found.topic,
        severity=found.severity,
        title=found.title if caller.reads_content else None,
        status="scheduled" if is_scheduled else found.status,
        error=found.error,
        session_id=found.session_id,
        created_at=to_datetime(found.created_at),
        scheduled_at=optional_datetime(found.scheduled_at),
        cancel_key=found.cancel_key,
        priority=found.priority,
    )


def _deliveries(
    conn: Connection, found: Notification, wanted: DeliveryFilter
) -> Page[DeliveryRecord]:
    equal = {name: getattr(wanted, name) for name in ("channel", "decision", "status")}
    equal["recipient_id"] = wanted.recipient
    return _delivery_rows(conn, found.id, equal, wanted).map(
        lambda row: DeliveryRecord(
            id=str(row.id),
            recipient=row.recipient_id,
            channel=row.channel,
            step=found.step_number(row.channel, row.step),
            decision=row.decision,
            reason=row.reason,
            deliver_at=optional_datetime(row.deliver_at),
            status=row.status,
            error=row.error,
            email_id=row.email_id,
        )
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


def _count_by_status(conn: Connection, notification_id: str) -> dict[str, int]:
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


def _search(conn: Connection, wanted: NotificationFilter, caller: Caller) -> Page[AnyRow]:
    columns = notifications.c
    equal = {n: getattr(wanted, n) for n in ("topic", "severity", "session_id", "cancel_key")}
    equal["owner"] = caller.limited_to
    equal["status"] = "routing" if wanted.status == "scheduled" else wanted.status
    query = select(*columns[_SUMMARY]).where(
        *(columns[name] == value for name, value in equal.items() if value is not None)
    )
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
        # `replace` is the one search of a text that minds case on both databases.
        query = query.where(func.replace(columns.tags, start, "") != columns.tags)
    if words := wanted.q:
        searched = (columns.topic, columns.title) if caller.reads_content else (columns.topic,)
        query = query.where(or_(columns.id == words, *(contains(conn, c, words) for c in searched)))
    return read_page(conn, query, columns.id, wanted)
