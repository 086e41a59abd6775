"""Postmark's events. It signs nothing, so the token in the URL is the only proof."""

from collections.abc import Iterator
from functools import partial

from mailsvc.providers.contract import Event, EventRequest, Events
from mailsvc.providers.events.reading import Json, server_reply
from mailsvc.providers.events.vendors import ID_NAME

# Postmark also reports auto-replies and the like as bounces. Those types are in none of these.
_DELAYS = ("Transient", "DnsError")
_COMPLAINTS = ("SpamComplaint", "SpamNotification")
_SOFT_BOUNCES = ("SoftBounce",)
_HARD_BOUNCES = ("HardBounce", "BadEmailAddress")
_REFUSALS = (
    "Blocked",
    "DMARCPolicy",
    "ManuallyDeactivated",
    "SMTPApiError",
    "Unconfirmed",
    "VirusNotification",
)


async def read(request: EventRequest) -> Events:
    return Events(list(_events(Json.parse(request.body))))


def _events(body: Json) -> Iterator[Event]:
    event = partial(
        Event,
        address=body["Email"].text or body["Recipient"].text,
        email_id=body["Metadata"][ID_NAME].text,
        provider_message_id=body["MessageID"].text,
    )
    record, type = body["RecordType"].text, body["Type"].text
    reply, description = server_reply(body["Details"].text), body["Description"].text or type
    if record == "Delivery":
        yield event(type="delivered", reply=reply)
    elif record == "SpamComplaint" or (record == "Bounce" and type in _COMPLAINTS):
        yield event(type="complained")
    elif record == "Bounce" and type in _DELAYS:
        yield event(type="delayed", reply=reply, description=description)
    elif record == "Bounce" and type in (*_SOFT_BOUNCES, *_HARD_BOUNCES, *_REFUSALS):
        yield event(
            type="bounced",
            reply=reply,
            description=description,
            permanent=type not in _SOFT_BOUNCES,
            dead_mailbox=type in _HARD_BOUNCES,
        )
