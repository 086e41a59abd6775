"""Resend's events, signed by the Standard Webhooks scheme."""

import base64
import hmac
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from mailsvc.mime.addresses import address_key
from mailsvc.mime.bounces.findings import addresses_in
from mailsvc.model.clock import MINUTE, SECOND
from mailsvc.model.errors import InvalidRequestError
from mailsvc.outbound import signed_headers
from mailsvc.providers.contract import Event, EventRequest, Events, SignatureError
from mailsvc.providers.events.reading import (
    SES_DEAD_SUBTYPES,
    Json,
    header,
    require_recent,
    server_reply,
)
from mailsvc.providers.events.vendors import ID_NAME

#: Each try is signed afresh.
_TOLERANCE = 5 * MINUTE


def check(settings: Mapping[str, Any]) -> None:
    try:
        key = base64.b64decode(settings["webhook_secret"].removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise InvalidRequestError("webhook_secret: must be the webhook's secret, like whsec_…")


async def read(request: EventRequest) -> Events:
    if secret := request.settings["webhook_secret"]:
        _verify(request, secret)
    return Events(list(_events(Json.parse(request.body))))


def _verify(request: EventRequest, secret: str) -> None:
    id, timestamp, signatures = (
        request.headers.get(f"svix-{name}") or request.headers.get(f"webhook-{name}", "")
        for name in ("id", "timestamp", "signature")
    )
    if not signatures:
        raise SignatureError("the request has no svix-signature header")
    require_recent(timestamp, request.now, _TOLERANCE)
    expected = signed_headers(secret, id, int(timestamp) * SECOND, request.body)["svix-signature"]
    # There are several while a secret is being rotated.
    if not any(hmac.compare_digest(expected.encode(), s.encode()) for s in signatures.split()):
        raise SignatureError("the signature does not match webhook_secret")


def _events(body: Json) -> Iterator[Event]:
    data, bounce = body["data"], body["data"]["bounce"]
    to = [each.text for each in data["to"].each()]
    reply = server_reply(" ".join(line.text for line in bounce["diagnosticCode"].each()))
    event = partial(
        Event,
        address=_address(to, reply),
        # Resend documents `to` as the affected recipient, but it may only repeat the To header.
        address_is_to_header=True,
        email_id=data["tags"][ID_NAME].text or header(data["tags"], ID_NAME),
        provider_message_id=data["email_id"].text,
        message_id=data["message_id"].text or header(data["headers"], "message-id"),
    )
    match body["type"].text:
        case "email.delivered":
            yield event(type="delivered")
        case "email.delivery_delayed":
            yield event(type="delayed")
        case "email.complained":
            yield event(type="complained")
        case "email.bounced":
            yield event(
                type="bounced",
                reply=reply,
                description=bounce["message"].text,
                permanent=bounce["type"].text == "Permanent",
                dead_mailbox=bounce["subType"].text in SES_DEAD_SUBTYPES,
            )
        case "email.failed" | "email.suppressed":
            cause = data["failed"]["reason"].text or data["suppressed"]["message"].text
            yield event(type="bounced", description=f"Not sent: {cause}", permanent=True)


def _address(to: list[str], reply: str) -> str | None:
    """The recipient that the event is about, or None if that is ambiguous."""
    if len(to) > 1:
        named = addresses_in(reply)
        to = [address for address in to if address_key(address) in named]
    return to[0] if len(to) == 1 else None
