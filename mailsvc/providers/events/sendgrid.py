"""SendGrid's events, which come in batches, signed by ECDSA."""

import base64
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mailsvc.model.errors import InvalidRequestError
from mailsvc.providers.contract import Event, EventRequest, Events, SignatureError
from mailsvc.providers.events.reading import Json, server_reply
from mailsvc.providers.events.vendors import ID_NAME

#: Several times what fits in SendGrid's largest batch.
_MOST_EVENTS = 20_000
_HEADER = "x-twilio-email-event-webhook-"
#: The other classes of bounce blame the content, our reputation, or a mailbox that exists.
_DEAD_CLASSES = ("", "invalid address", "unclassified")


def check(settings: Mapping[str, Any]) -> None:
    _public_key(settings["webhook_public_key"])


async def read(request: EventRequest) -> Events:
    if key := request.settings["webhook_public_key"]:
        _verify(request, _public_key(key))
    batch = Json.parse(request.body).each(_MOST_EVENTS)
    return Events([event for item in batch for event in _events(item)])


def _public_key(written: str) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_der_public_key(
            base64.b64decode(re.sub(r"-----[A-Z ]{1,30}-----", "", written))
        )
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise InvalidRequestError(
            "webhook_public_key: must be the verification key that SendGrid shows, in base64"
        )
    return key


def _verify(request: EventRequest, key: ec.EllipticCurvePublicKey) -> None:
    """The time is not checked: the body is signed, and a replayed event changes nothing."""
    try:
        signature = base64.b64decode(request.headers.get(f"{_HEADER}signature", ""))
        timestamp = request.headers.get(f"{_HEADER}timestamp", "")
        key.verify(signature, timestamp.encode() + request.body, ec.ECDSA(hashes.SHA256()))
    except (InvalidSignature, ValueError):
        raise SignatureError("the signature does not match webhook_public_key") from None


def _events(item: Json) -> Iterator[Event]:
    event = partial(
        Event,
        address=item["email"].text,
        email_id=item[ID_NAME].text,
        # The id that it gave us, then the names of its own servers.
        provider_message_id=item["sg_message_id"].text.partition(".")[0],
        message_id=item["smtp-id"].text,
    )
    match item["event"].text:
        case "delivered":
            yield event(type="delivered", reply=item["response"].text)
        case "deferred":
            yield event(type="delayed", reply=item["response"].text)
        case "spamreport":
            yield event(type="complained")
        case "dropped":
            cause = f"Not sent: {item['reason'].text}"
            yield event(type="bounced", description=cause, permanent=True)
        case "bounce":
            type, status = item["type"].text or "bounce", item["status"].text
            classification = item["bounce_classification"].text
            yield event(
                type="bounced",
                reply=server_reply(item["reason"].text, status),
                description=classification or type,
                permanent=type != "expired" and not status.startswith("4"),
                dead_mailbox=type == "bounce" and classification.lower() in _DEAD_CLASSES,
            )
