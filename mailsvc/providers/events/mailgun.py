"""Mailgun's events. It signs a time and a one-time token, and not the body."""

import hmac
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from mailsvc.model.clock import DAY
from mailsvc.model.errors import InvalidRequestError
from mailsvc.providers.contract import Event, EventRequest, Events, SignatureError
from mailsvc.providers.events.reading import Json, require_recent, server_reply
from mailsvc.providers.events.vendors import ID_NAME

_HARD_BOUNCES = ("bounce", "hardfail")


def check(settings: Mapping[str, Any]) -> None:
    if len(settings["webhook_signing_key"].split()) != 1:
        raise InvalidRequestError("webhook_signing_key: must be the key alone, with no spaces")


async def read(request: EventRequest) -> Events:
    key = request.settings["webhook_signing_key"]
    try:
        body = Json.parse(request.body)
    except ValueError:
        if key:
            raise SignatureError("the body is not JSON; use a webhook that is not legacy") from None
        raise
    nonce = _verify(body["signature"], key.strip(), request.now) if key else None
    return Events(list(_events(body["event-data"])), nonce)


def _verify(signature: Json, key: str, now: int) -> str:
    """Returns the nonce: timestamp and token joined, since where one ends is not signed."""
    signed = signature["timestamp"].text + signature["token"].text
    expected = hmac.digest(key.encode(), signed.encode(), "sha256").hex().encode()
    # A subaccount's events are signed with its own key and with its parent's.
    given = (signature[name].text.encode() for name in ("signature", "parent-signature"))
    if not any(hmac.compare_digest(expected, each) for each in given):
        raise SignatureError("the signature does not match webhook_signing_key")
    # Mailgun tries again for 8 hours.
    require_recent(signature["timestamp"].text, now, DAY)
    return signed


def _events(data: Json) -> Iterator[Event]:
    message_id, status = data["message"]["headers"]["message-id"].text, data["delivery-status"]
    event = partial(
        Event,
        address=data["recipient"].text,
        email_id=data["user-variables"][ID_NAME].text,
        provider_message_id=message_id,
        message_id=message_id,
    )
    # Codes from 600 are Mailgun's own.
    code = status["code"].text if status["code"].text < "6" else ""
    words = status["message"].text or status["description"].text
    reply = server_reply(words, code, status["enhanced-code"].text)
    reason = data["reason"].text
    match data["event"].text:
        case "delivered":
            yield event(type="delivered", reply=reply)
        case "complained":
            yield event(type="complained")
        case "failed" if data["severity"].text == "temporary":
            yield event(type="delayed", reply=reply, description=reason)
        case "failed" if reason.startswith("suppress-"):
            # Mailgun did not try: the address is on one of its own lists.
            yield event(type="bounced", description=words or reason, permanent=True)
        case "failed":
            yield event(
                type="bounced",
                reply=reply,
                description=reason,
                # `old` is mail that was deferred until Mailgun gave up.
                permanent=reason != "old",
                dead_mailbox=reason in _HARD_BOUNCES or None,
            )
        case "rejected":
            cause = f"Not sent: {data['reject']['reason'].text}"
            yield event(type="bounced", description=cause, permanent=True)
