"""`mail.notifications`: accepts, previews, cancels and reads notifications."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Never

import msgspec
from msgspec import UNSET, UnsetType
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.paging import Page
from mailsvc.model.parsing import as_json, from_keywords, parse
from mailsvc.model.requests import PriorityName, TagFields
from mailsvc.model.times import format_duration
from mailsvc.router.cancel import Canceled, Canceler, CancelRequest
from mailsvc.router.decision import Action, Severity
from mailsvc.router.names import check_name
from mailsvc.router.notify import (
    Accepted,
    NotificationRequest,
    Notifier,
    Preview,
    PreviewRequest,
    To,
)
from mailsvc.router.records import (
    DeliveryFilter,
    DeliveryRecord,
    DeliveryStatusName,
    NotificationFilter,
    NotificationRecord,
    NotificationStatus,
    NotificationSummary,
    audience_of,
    count_by_status,
    find_notification,
    list_deliveries,
    search_notifications,
    summary_of,
)
from mailsvc.store.tables.notifications import notifications
from mailsvc.store.transaction import now


class Notifications:
    def __init__(self, core: Core, notifier: Notifier, canceler: Canceler) -> None:
        self._database = core.database
        self._tenants = core.tenants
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
        tenant: str | None = None,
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
            tenant=tenant,
            at=at,
        )
        return await self._notifier.preview(request)

    async def cancel(self, id: str, *, caller: Caller = LOCAL) -> Canceled:
        """Stops all of the notification that has not gone yet. Inbox items stay."""
        found = await self._database.read(find_notification, id, caller)
        return await self._canceler.cancel(found.id)

    async def cancel_by_key(
        self,
        /,
        cancel_key: str | UnsetType = UNSET,
        *,
        to: str | Sequence[str] | None = None,
        tenant: str | None = None,
        **unknown: Never,
    ) -> Canceled:
        """Cancels the notifications that have this key, whoever sent them; or only for `to`.

        Each tenant has keys of its own, and so have the notifications of none.
        """
        request = from_keywords(CancelRequest, unknown, cancel_key=cancel_key, to=to, tenant=tenant)
        named = [request.to] if isinstance(request.to, str) else request.to or ()
        ids = {check_name(id, f"to[{number}]") for number, id in enumerate(named)}
        await self._database.read(self._tenants.check_filter, request.tenant, notifications)
        equal = {"cancel_key": request.cancel_key, "tenant": request.tenant or ""}
        return await self._canceler.cancel_matching(equal, ids or None)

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
            found, shown = find_notification(conn, id, caller), caller.reads_content
            page = list_deliveries(conn, found, wanted)
            return NotificationRecord(
                **msgspec.structs.asdict(summary_of(found, caller, now(conn))),
                to=audience_of(found),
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
                counts=count_by_status(conn, found.id),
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
            lambda conn: list_deliveries(conn, find_notification(conn, id, caller), wanted)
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
        tenant: str | None = None,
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
            tenant=tenant,
            tag=tag,
            q=q,
            limit=limit,
            after=after,
            before=before,
        )
        await self._database.read(self._tenants.check_filter, wanted.tenant, notifications)
        page = await self._database.read(search_notifications, wanted, caller)
        instant = self._database.clock.now()
        return page.map(lambda row: summary_of(row, caller, instant))
