"""Hands a message that has arrived whole to the service, and writes the SMTP reply."""

import asyncio
import re
from email.utils import formatdate

from mailsvc.delivery.prepare import Draft
from mailsvc.ingress.data import DataReader
from mailsvc.ingress.envelope import Envelope
from mailsvc.ingress.policy import Peer
from mailsvc.ingress.replies import RefusedError
from mailsvc.mime.read.relayed import prepare_relayed
from mailsvc.model.clock import SECOND
from mailsvc.model.errors import DeliveryError
from mailsvc.model.ids import new_id
from mailsvc.service.mail_service import MailService

MOST_HOPS = 50
_NOT_OF_A_NAME = re.compile(r"[^\w.:\[\]-]", re.ASCII)
_FINAL_REPLY = re.compile(r": 5\d\d[ -]")


def received_header(helo: str, peer: Peer, host: str, protocol: str) -> str:
    """The start of a Received header (RFC 5321 §4.4)."""
    literal = f"IPv6:{peer}" if peer.version == 6 else peer
    name = _NOT_OF_A_NAME.sub("_", helo[:255])
    return f"from {name} ([{literal}]) by {host} (mailsvc) with {protocol}"


async def draft_of(
    mail: MailService,
    data: DataReader,
    envelope: Envelope,
    received: str,
    owner: str | None,
    *,
    large: bool,
) -> Draft:
    def build() -> Draft:
        now = mail.clock.now()
        id = new_id(now)
        relayed = prepare_relayed(
            data.take(),
            received=f"{received} id {id}; {formatdate(now / SECOND).replace('-0000', '+0000')}",
            email_id=id,
            envelope_sender=envelope.sender,
            now=now,
            default_sender=mail.settings.current.sender,
            smtputf8=envelope.smtputf8,
        )
        if relayed.hops > MOST_HOPS:
            raise RefusedError(f"554 5.4.6 Over {MOST_HOPS} Received headers: the mail is looping")
        return mail.acceptor.draft_relayed(
            id, now, relayed, envelope.sender, envelope.recipients, owner
        )

    return await asyncio.to_thread(build) if large else build()


async def submit(mail: MailService, draft: Draft) -> str:
    """Returns the 250, once the message is committed."""
    try:
        result = await mail.acceptor.send_draft(draft)
    except DeliveryError as error:
        if mail.is_durable or _FINAL_REPLY.search(error.message):
            raise
        # With an in-memory database we never retry, so a 4xx tells the client to.
        raise RefusedError(f"451 4.4.0 {error.message}") from None
    return accepted(result.status, result.id)


def accepted(status: str, id: str) -> str:
    # Postfix's wording, from which some clients read the id.
    return f"250 2.0.0 Ok: {status} as {id}"
