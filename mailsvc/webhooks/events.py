"""Turns what happens to emails into webhook jobs, and writes their JSON in Resend's shape."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.delivery import contents
from mailsvc.delivery.queries import Email, EnvelopeRecipient, load_emails, load_recipients
from mailsvc.delivery.status import EmailEvent
from mailsvc.mime.addresses import display
from mailsvc.mime.bounces.findings import is_dead, statuses_in
from mailsvc.model.clock import DAY, to_datetime
from mailsvc.model.emails import RecipientStatus
from mailsvc.model.ids import new_id
from mailsvc.queue.queries import jobs
from mailsvc.queue.queries.jobs import NewJob
from mailsvc.store.transaction import now
from mailsvc.webhooks import queries
from mailsvc.webhooks.endpoints import Endpoints
from mailsvc.webhooks.queries import KIND

LIFETIME = 3 * DAY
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
    """A job's payload: a stored format. The rest of the body is read from the email when sent."""

    #: The `webhook-id` header, the same on every attempt.
    id: str
    at: int
    type: str
    email_id: str
    #: The one recipient that it is about.
    address: str | None = None
    detail: str | None = None
    permanent: bool = False


class _Fact(NamedTuple):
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
        NewJob(
            kind=KIND,
            lane=webhook,
            payload=EventPayload(f"msg_{new_id(instant)}", instant, *fact),
            expires_at=instant + LIFETIME,
        )
        for fact in _facts(conn, events)
        for webhook in subscribers.get(fact.type, ())
    ]
    jobs.publish(conn, new)


def _facts(conn: Connection, events: Sequence[EmailEvent]) -> Iterator[_Fact]:
    missed_some = {e.email.id for e in events if e.type in ("sent", "failed") and e.email.error}
    recipients = load_recipients(conn, missed_some)
    for event in events:
        if type := _TYPES.get(event.type):
            detail = None if event.type == "sent" else event.detail
            yield _Fact(type, event.email.id, event.address, detail, event.permanent)
        if event.type in ("sent", "failed"):
            for recipient in recipients.get(event.email.id, ()):
                yield from _of_recipient(recipient, others_got_it=event.type == "sent")


def _of_recipient(recipient: EnvelopeRecipient, *, others_got_it: bool) -> Iterator[_Fact]:
    """What the email's own ending does not say about one of its recipients."""
    about, reply = (recipient.email_id, recipient.address, recipient.reply), recipient.reply or ""
    failed = recipient.status == RecipientStatus.FAILED
    if others_got_it and (failed or recipient.status == RecipientStatus.SUPPRESSED):
        yield _Fact(_TYPES[recipient.status], *about)
    # To an application, a dead mailbox is a bounce, whether it is told at once or later.
    if failed and any(is_dead(status, reply) for status in statuses_in(reply)):
        yield _Fact("email.bounced", *about, permanent=True)


class _Content(msgspec.Struct):
    """The one field of an email's stored content that an event carries."""

    headers: tuple[tuple[str, str], ...] = ()


_CONTENT = msgspec.msgpack.Decoder(_Content)


def read_body(conn: Connection, notice: EventPayload) -> bytes | None:
    """None if the email has been deleted since."""
    email = load_emails(conn, [notice.email_id]).get(notice.email_id)
    if email is None:
        return None
    addresses = email.read_addresses()
    data = {
        "email_id": email.id,
        "message_id": email.message_id,
        "created_at": _timestamp(email.created_at),
        "from": display(addresses.sender),
        "to": [notice.address] if notice.address else [display(to) for to in addresses.to],
        "subject": None if email.sensitive else email.subject,
        "headers": _headers(conn, email) or None,
        "tags": queries.read_tags(conn, email.id) or None,
        "template_id": email.template,
        **_cause(notice),
    }
    present = {name: value for name, value in data.items() if value is not None}
    return msgspec.json.encode(
        {"type": notice.type, "created_at": _timestamp(notice.at), "data": present}
    )


def _headers(conn: Connection, email: Email) -> list[dict[str, str]]:
    stored = None if email.sensitive else contents.load_contents(conn, [email.id]).get(email.id)
    headers = _CONTENT.decode(stored).headers if stored else ()
    return [{"name": name, "value": value} for name, value in headers]


def _cause(notice: EventPayload) -> dict[str, Any]:
    detail = notice.detail or "no reason was given"
    match notice.type:
        case "email.bounced":
            return {
                "bounce": {
                    "type": "Permanent" if notice.permanent else "Transient",
                    "subType": "General",
                    # Anymail knows a bounce by the words "bounce message".
                    "message": f"The recipient's server sent a bounce message: {detail}",
                }
            }
        case "email.failed":
            return {"failed": {"reason": detail}}
        case "email.suppressed":
            return {"suppressed": {"type": "OnAccountSuppressionList", "message": detail}}
        case _:
            return {"detail": notice.detail}


def _timestamp(instant: int) -> str:
    return to_datetime(instant).isoformat(timespec="milliseconds").replace("+00:00", "Z")
