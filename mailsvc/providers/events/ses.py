"""Amazon SES's events, which come through SNS from a configuration set or from an identity."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from mailsvc.model.errors import InvalidRequestError
from mailsvc.providers.contract import Event, EventRequest, Events
from mailsvc.providers.events import sns
from mailsvc.providers.events.reading import (
    NOT_COMPLAINTS,
    SES_DEAD_SUBTYPES,
    Json,
    header,
    server_reply,
)
from mailsvc.providers.events.vendors import ID_NAME


def check(settings: Mapping[str, Any]) -> None:
    if not (topic := sns.TOPIC_ARN.fullmatch(settings["topic_arn"])):
        raise InvalidRequestError(
            "topic_arn: must be a standard topic's ARN, such as "
            "arn:aws:sns:eu-west-1:123456789012:mail-events"
        )
    if topic["region"] != settings["region"]:
        raise InvalidRequestError(
            f"topic_arn: the topic is in {topic['region']}, and SES publishes only to topics in "
            f"its own region, {settings['region']}"
        )


async def read(request: EventRequest) -> Events | None:
    message = await sns.open_envelope(request)
    # SES tests a new destination by publishing plain text, not JSON.
    if message is None or not message.lstrip().startswith("{"):
        return None
    return Events(list(_events(Json.parse(message))))


def _events(body: Json) -> Iterator[Event]:
    mail = body["mail"]
    event = partial(
        Event,
        email_id=mail["tags"][ID_NAME].text,
        provider_message_id=mail["messageId"].text,
        message_id=header(mail["headers"], "message-id"),
    )
    match body["eventType"].text or body["notificationType"].text:
        case "Delivery":
            reply = body["delivery"]["smtpResponse"].text
            for to in body["delivery"]["recipients"].each():
                yield event(type="delivered", address=to.text, reply=reply)
        case "DeliveryDelay":
            cause = body["deliveryDelay"]["delayType"].text
            for to in body["deliveryDelay"]["delayedRecipients"].each():
                address = to["emailAddress"].text
                yield event(type="delayed", address=address, reply=_reply(to), description=cause)
        case "Bounce":
            type, subtype = body["bounce"]["bounceType"].text, body["bounce"]["bounceSubType"].text
            for to in body["bounce"]["bouncedRecipients"].each():
                yield event(
                    type="bounced",
                    address=to["emailAddress"].text,
                    reply=_reply(to),
                    description=f"{type} bounce: {subtype}",
                    permanent=type == "Permanent",
                    dead_mailbox=subtype in SES_DEAD_SUBTYPES,
                )
        case "Complaint":
            kind = body["complaint"]["complaintFeedbackType"].text
            # With a subtype, SES did not send it, because of an earlier complaint.
            subtype = body["complaint"]["complaintSubType"].text
            for to in body["complaint"]["complainedRecipients"].each():
                address = to["emailAddress"].text
                if subtype:
                    cause = f"Not sent: {subtype}"
                    yield event(type="bounced", address=address, description=cause, permanent=True)
                elif kind not in NOT_COMPLAINTS:
                    yield event(type="complained", address=address, description=kind)
        case "Reject":
            cause = f"Not sent: {body['reject']['reason'].text}"
            for to in mail["destination"].each():
                yield event(type="bounced", address=to.text, description=cause, permanent=True)


def _reply(recipient: Json) -> str:
    return server_reply(recipient["diagnosticCode"].text, recipient["status"].text)
