"""Sending notifications, and reading what was decided for each recipient."""

from litestar import get, post
from litestar.params import FromPath, JSONBody

from mailsvc.model import limits
from mailsvc.model.paging import Page
from mailsvc.router.cancel import Canceled, CancelRequest
from mailsvc.router.notify import Accepted, NotificationRequest, Preview, PreviewRequest
from mailsvc.router.records import (
    DeliveryFilter,
    DeliveryRecord,
    NotificationFilter,
    NotificationRecord,
    NotificationSummary,
)
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, CurrentCaller, IdempotencyKey, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query

_EXAMPLE = {"topic": "comment", "to": ["ada"], "title": "Bo replied"}


class NotificationController(ApiController):
    path = "/notifications"
    tags = ("Notifications",)
    opt = {"access": Access.READ_NOTIFICATIONS}

    @post(
        status_code=200,
        access=Access.SEND,
        example=_EXAMPLE,
        most_bytes=limits.REQUEST_BYTES,
    )
    async def notify(
        self,
        mail: Mail,
        caller: CurrentCaller,
        data: JSONBody[NotificationRequest],
        idempotency_key: IdempotencyKey = None,
    ) -> Accepted:
        """Say what happened and to whom. The answer comes once it is safely stored."""
        return await mail.notifications.accept(data, caller=caller, idempotency_key=idempotency_key)

    @post(
        "/preview",
        status_code=200,
        access=Access.SEND,
        example=_EXAMPLE,
        most_bytes=limits.REQUEST_BYTES,
    )
    async def preview(self, mail: Mail, data: JSONBody[PreviewRequest]) -> Preview:
        """Learn who would hear of a notification, where, when and why. Nothing is stored."""
        return await mail.parts.notifier.preview(data)

    @post("/cancel", status_code=200, access=Access.SEND, example={"cancel_key": "invoice-42"})
    async def cancel_notifications(self, mail: Mail, data: JSONBody[CancelRequest]) -> Canceled:
        """Stop what has not gone of the notifications with a key, whoever sent them."""
        return await mail.notifications.cancel_by_key(**keywords(data))

    @post("/{id:str}/cancel", status_code=200, access=Access.SEND)
    async def cancel_notification(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str]
    ) -> Canceled:
        """Stop its routing, waiting steps, digest items and queued emails. Inbox items stay."""
        return await mail.notifications.cancel(id, caller=caller)

    @get(dependencies={"filters": query(NotificationFilter)})
    async def list_notifications(
        self, mail: Mail, caller: CurrentCaller, filters: Query[NotificationFilter]
    ) -> Page[NotificationSummary]:
        """List notifications, newest first."""
        return await mail.notifications.list(caller=caller, **keywords(filters))

    @get("/{id:str}", dependencies={"filters": query(DeliveryFilter)})
    async def get_notification(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str], filters: Query[DeliveryFilter]
    ) -> NotificationRecord:
        """Read a notification, with a page of its deliveries."""
        return await mail.notifications.get(id, caller=caller, **keywords(filters))

    @get("/{id:str}/deliveries", dependencies={"filters": query(DeliveryFilter)})
    async def list_deliveries(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str], filters: Query[DeliveryFilter]
    ) -> Page[DeliveryRecord]:
        """List what was decided for each recipient and channel, and how it ended."""
        return await mail.notifications.deliveries(id, caller=caller, **keywords(filters))

    field_descriptions = {
        NotificationRequest: {
            "to": 'Each is an id, `{"group": name}`, `{"all": true}`, or `{"id": …}` with fields.',
            "cancel_key": "A label to cancel it by. Many notifications may share one.",
        },
        CancelRequest: {"to": "Recipients' ids. By default, it is canceled for everyone."},
        PreviewRequest: {"at": "The instant to judge it at. By default, now."},
        NotificationFilter: {"q": "Text to find in the title or topic; or an id."},
    }
