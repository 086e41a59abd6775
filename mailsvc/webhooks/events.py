"""Queues a webhook job for each event and each endpoint that subscribes to it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.delivery.queries import EnvelopeRecipient, load_recipients
from mailsvc.delivery.status import EmailEvent
from mailsvc.mime.bounces.findings import is_dead, statuses_in
from mailsvc.model.clock import DAY
from mailsvc.model.emails import RecipientStatus
from mailsvc.model.ids import new_id
from mailsvc.queue.queries import jobs
from mailsvc.queue.queries.jobs import NewJob
from mailsvc.store.transaction import now
from mailsvc.webhooks.endpoints import Endpoints
from mailsvc.webhooks.queries import KIND

LIFETIME = 3 * DAY
#: The webhook event for each `EmailEvent.type`. `delivery_delayed` is a retry of ours, and
#: `delayed` is reported by a provider or a bounce message.
_TYPES = {
    "sent": "email.sent",
    "delivery_delayed": "email.delivery_delayed",
    "delayed": "email.delivery_delayed",
    "delivered": "email.delivered",
    "bounced": "email.bounced",
    "complained": "email.complained",
    "failed": "email.failed",
    "suppressed": "email.suppressed",
}


class EventPayload(Struct, frozen=True, omit_defaults=True):
    """The payload of a webhook job. This is stored: rename no field.

    For an email's event, the rest of the request's body is read from the email at each attempt.
    """

    #: The `webhook-id` header, the same on every attempt.
    id: str
    at: int
    type: str
    #: Empty if the event is not about an email.
    email_id: str
    #: The one recipient that it is about.
    address: str | None = None
    detail: str | None = None
    permanent: bool = False
    #: For an event of the router: whom it is about, and the rest of the body's `data`.
    recipient_id: str | None = None
    data: dict[str, Any] | None = None
    #: The start of the endpoint's answer to the last attempt, if that failed.
    reply: str | None = None


class RouterEvent(NamedTuple):
    """Something that happened in the router. If it is about a recipient, it is erased with them."""

    type: str
    recipient_id: str | None
    data: dict[str, Any]


class _Event(NamedTuple):
    type: str
    email_id: str
    address: str | None
    detail: str | None
    permanent: bool = False


def publish_events(endpoints: Endpoints, conn: Connection, events: Sequence[EmailEvent]) -> None:
    """Runs in the transaction that changes the emails."""
    if not (subscribers := endpoints.subscribers):
        return
    instant = now(conn)
    new = [
        _job(webhook, EventPayload(f"msg_{new_id(instant)}", instant, *event))
        for event in _webhook_events(conn, events)
        for webhook in subscribers.get(event.type, ())
    ]
    jobs.publish(conn, new)


def publish_router_events(
    endpoints: Endpoints, conn: Connection, events: Sequence[RouterEvent]
) -> None:
    """Runs in the transaction that makes the change."""
    instant = now(conn)
    new = [
        _job(
            webhook,
            EventPayload(f"msg_{new_id(instant)}", instant, type, "", recipient_id=id, data=data),
        )
        for type, id, data in events
        for webhook in endpoints.subscribers.get(type, ())
    ]
    jobs.publish(conn, new)


def _job(webhook: str, event: EventPayload) -> NewJob:
    return NewJob(kind=KIND, lane=webhook, payload=event, expires_at=event.at + LIFETIME)


def _webhook_events(conn: Connection, events: Sequence[EmailEvent]) -> Iterator[_Event]:
    with_errors = {e.email.id for e in events if e.type in ("sent", "failed") and e.email.error}
    recipients = load_recipients(conn, with_errors)
    for event in events:
        if event.type == "accepted" and event.email.last_event == "scheduled":
            yield _Event("email.scheduled", event.email.id, None, None)
        elif type := _TYPES.get(event.type):
            detail = None if event.type == "sent" else event.detail
            yield _Event(type, event.email.id, event.address, detail, event.permanent)
        if event.type in ("sent", "failed"):
            for recipient in recipients.get(event.email.id, ()):
                yield from _recipient_events(recipient, others_got_it=event.type == "sent")


def _recipient_events(recipient: EnvelopeRecipient, *, others_got_it: bool) -> Iterator[_Event]:
    """The extra events for a recipient who did not get an email that has ended."""
    about, reply = (recipient.email_id, recipient.address, recipient.reply), recipient.reply or ""
    failed = recipient.status == RecipientStatus.FAILED
    if others_got_it and (failed or recipient.status == RecipientStatus.SUPPRESSED):
        yield _Event(_TYPES[recipient.status], *about)
    # Report a nonexistent mailbox as a bounce even if the server refused it during the send.
    if failed and any(is_dead(status, reply) for status in statuses_in(reply)):
        yield _Event("email.bounced", *about, permanent=True)
