"""Builds the JSON body of a webhook request, in the shape that Resend's webhooks have."""

import re
from typing import Any

import msgspec
from sqlalchemy import Connection

from mailsvc.delivery import contents
from mailsvc.delivery.queries import Email, load_emails
from mailsvc.delivery.suppressions import origin_in
from mailsvc.mime.addresses import display
from mailsvc.model.clock import to_datetime
from mailsvc.webhooks import queries
from mailsvc.webhooks.events import EventPayload


class _Content(msgspec.Struct):
    """The one field of an email's stored content that an event carries."""

    headers: tuple[tuple[str, str], ...] = ()


_CONTENT = msgspec.msgpack.Decoder(_Content)
_SMTP_REPLY = re.compile(r"[45][0-9]{2}\b")


def read_body(conn: Connection, event: EventPayload) -> bytes | None:
    """The request's body, or None if the event's email has been deleted."""
    if event.data is not None:
        about = {"recipient_id": event.recipient_id} if event.recipient_id else {}
        return _encode(event, about | event.data)
    email = load_emails(conn, [event.email_id]).get(event.email_id)
    if email is None:
        return None
    addresses = email.read_addresses()
    data = {
        "email_id": email.id,
        "message_id": email.message_id,
        "created_at": _timestamp(email.created_at),
        "from": display(addresses.sender),
        "to": [event.address] if event.address else [display(to) for to in addresses.to],
        "subject": None if email.sensitive else email.subject or "",
        "headers": _headers(conn, email) or None,
        "tags": queries.read_tags(conn, email.id) or None,
        "template_id": email.template,
        "tenant": email.tenant,
        **_cause(event),
    }
    return _encode(event, {name: value for name, value in data.items() if value is not None})


def _encode(event: EventPayload, data: dict[str, Any]) -> bytes:
    return msgspec.json.encode(
        {"type": event.type, "created_at": _timestamp(event.at), "data": data}
    )


def _headers(conn: Connection, email: Email) -> list[dict[str, str]]:
    stored = None if email.sensitive else contents.load_contents(conn, [email.id]).get(email.id)
    headers = _CONTENT.decode(stored).headers if stored else ()
    return [{"name": name, "value": value} for name, value in headers]


def _cause(event: EventPayload) -> dict[str, Any]:
    detail = event.detail or "no reason was given"
    match event.type:
        case "email.bounced":
            return {
                "bounce": {
                    "type": "Permanent" if event.permanent else "Transient",
                    "subType": "General",
                    # Anymail recognises a bounce by the words "bounce message".
                    "message": f"The recipient's server sent a bounce message: {detail}",
                    "diagnosticCode": _diagnostic_codes(event.detail),
                }
            }
        case "email.failed":
            return {"failed": {"reason": detail}}
        case "email.suppressed":
            origin = origin_in(detail)
            return {
                "suppressed": {
                    "type": "OnAccountSuppressionList",
                    "message": detail,
                    # Resend's schema allows only these two, so `origin` is added to say more.
                    "reason": "previous_complaint" if origin == "complaint" else "previous_bounce",
                    "origin": origin,
                    # Empty, since the email never reached a server.
                    "diagnosticCode": [],
                }
            }
        case _:
            return {"detail": event.detail}


def _diagnostic_codes(detail: str | None) -> list[str]:
    """A server's reply is written as in a bounce's Diagnostic-Code (RFC 3464 §2.3.6)."""
    if not detail:
        return []
    return [f"smtp; {detail}" if _SMTP_REPLY.match(detail) else detail]


def _timestamp(instant: int) -> str:
    return to_datetime(instant).isoformat(timespec="milliseconds").replace("+00:00", "Z")
