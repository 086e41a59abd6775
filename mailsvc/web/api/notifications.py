"""Notifications and their topics."""

from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.router.notifications import (
    DeliveryFilter,
    DeliveryRecord,
    NotificationFilter,
    NotificationRecord,
    NotificationSummary,
)
from mailsvc.router.notify import Accepted, NotificationRequest, Preview, PreviewRequest
from mailsvc.router.topics import Topic, TopicRequest
from mailsvc.web.access import Access
from mailsvc.web.api import recipients
from mailsvc.web.api.route import Call, Routes

routes = Routes("Notifications")
_KEY = "Idempotency-Key"


@routes.add("POST /notifications", Access.SEND, body=NotificationRequest, headers=(_KEY,))
async def notify(call: Call) -> Accepted:
    """Say what happened and to whom. The answer comes once it is safely stored."""
    return await call.mail.notifications.notify(
        await call.fields(), caller=call.caller, idempotency_key=call.header(_KEY)
    )


@routes.add("POST /notifications/preview", Access.SEND, body=PreviewRequest)
async def preview_notification(call: Call) -> Preview:
    """Learn who would hear of a notification, where, when and why. Nothing is stored."""
    return await call.mail.notifications.preview(**await call.fields())


@routes.add("GET /notifications", Access.ANY_KEY, query=NotificationFilter)
async def list_notifications(call: Call) -> Page[NotificationSummary]:
    """List notifications, newest first."""
    return await call.mail.notifications.list(caller=call.caller, **call.query())


@routes.add("GET /notifications/{id}", Access.ANY_KEY, query=DeliveryFilter)
async def get_notification(call: Call) -> NotificationRecord:
    """Read a notification, with a page of its deliveries."""
    return await call.mail.notifications.get(call["id"], caller=call.caller, **call.query())


@routes.add("GET /notifications/{id}/deliveries", Access.ANY_KEY, query=DeliveryFilter)
async def list_deliveries(call: Call) -> Page[DeliveryRecord]:
    """List what was decided for each recipient and channel, and how it ended."""
    return await call.mail.notifications.deliveries(call["id"], caller=call.caller, **call.query())


@routes.add("GET /topics", Access.ADMIN, query=Paging)
async def list_topics(call: Call) -> Page[Topic]:
    """List the declared topics, by name."""
    return await call.mail.topics.list(**call.query())


@routes.add("GET /topics/{name}", Access.ADMIN)
async def get_topic(call: Call) -> Topic:
    """Read a declared topic."""
    return await call.mail.topics.get(call["name"])


@routes.add("PUT /topics/{name}", Access.ADMIN, body=TopicRequest)
async def put_topic(call: Call) -> Topic:
    """Declare or replace a topic."""
    return await call.mail.topics.put(call["name"], caller=call.caller, **await call.fields())


@routes.add("DELETE /topics/{name}", Access.ADMIN)
async def delete_topic(call: Call) -> Deleted:
    """Delete a topic. Its notifications then go to `email` and `inbox`."""
    return await call.mail.topics.delete(call["name"], caller=call.caller)


routes += recipients.routes
