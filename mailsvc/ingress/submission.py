"""Reads the message that follows DATA, hands it to the service, and words the reply.

It is read in blocks rather than lines, so a line may be of any length.
"""

import asyncio
import re
import sys
from email.utils import formatdate

from mailsvc.delivery.prepare import Draft
from mailsvc.ingress.envelope import Envelope
from mailsvc.ingress.policy import Peer
from mailsvc.ingress.replies import RefusedError
from mailsvc.mime.read.relayed import prepare_relayed
from mailsvc.model.callers import Caller
from mailsvc.model.clock import SECOND
from mailsvc.model.errors import DeliveryError
from mailsvc.model.ids import new_id
from mailsvc.model.sharing import off_loop
from mailsvc.service.mail_service import MailService

#: Nothing else ends a message: not `<LF>.<LF>`, nor any mix (RFC 5321 §4.1.1.4).
_END = re.compile(rb"(\r\n)\.\r\n")
#: For a client that ends its commands with LF alone. No relay does, so SMTP smuggling can't use it.
_END_WITH_LF = re.compile(rb"(\n)\.\r?\n")
_END_BYTES = 5
MOST_HOPS = 50
_NOT_IN_A_HOST_NAME = re.compile(r"[^\w.:\[\]-]", re.ASCII)
_FINAL_REPLY = re.compile(r": 5\d\d[ -]")


class DataReader:
    def __init__(self, reader: asyncio.StreamReader, *, bare_lf: bool = False) -> None:
        self._reader = reader
        self._bare_lf = bare_lf
        # Starts with a line end, so that a dot on the first line is found like any other.
        self._buffer = bytearray(b"\r\n")
        self._ended = False

    async def read(self, most: int) -> bool:
        """Reads on until the end, or past `most` bytes. Returns whether it ended within them."""
        while not self._ended and len(self._buffer) <= most + _END_BYTES:
            await self._read_block()
        return self._ended and len(self._buffer) <= most + 2

    @property
    def has_long_header(self) -> bool:
        """Whether the header section alone is too much work for the event loop."""
        most = 16 * 1024
        return len(self._buffer) > most and self._buffer.find(b"\n\r\n", 0, most) < 0

    async def discard(self) -> None:
        """Reads to the end, keeping nothing."""
        while not self._ended:
            del self._buffer[:-_END_BYTES]
            await self._read_block()
        self._buffer.clear()

    def take(self) -> bytes:
        """The message, less the dots that the client added (RFC 5321 §4.5.2)."""
        data, self._buffer = self._buffer, bytearray()
        if dots := data.count(b"\n."):
            # After a bare LF, some clients add a dot and some don't: remove only a doubled one.
            exact = self._bare_lf or dots == data.count(b"\r\n.")
            data = data.replace(b"\n.", b"\n") if exact else data.replace(b"\n..", b"\n.")
        return bytes(memoryview(data)[2:])

    async def _read_block(self) -> None:
        block = await self._reader.read(sys.maxsize)
        if not block:
            raise ConnectionResetError
        buffer = self._buffer
        start = max(len(buffer) - _END_BYTES, 0)
        buffer += block
        if end := (_END_WITH_LF if self._bare_lf else _END).search(buffer, start):
            # The reader has just been emptied, so pipelined commands go back in their order.
            if commands := buffer[end.end() :]:
                self._reader.feed_data(commands)
            del buffer[end.end(1) :]
            self._ended = True


def received_header(helo: str, peer: Peer, host: str, protocol: str) -> str:
    """The start of a Received header (RFC 5321 §4.4)."""
    literal = f"IPv6:{peer}" if peer.version == 6 else peer
    name = _NOT_IN_A_HOST_NAME.sub("_", helo[:255])
    return f"from {name} ([{literal}]) by {host} (mailsvc) with {protocol}"


async def build_draft(
    mail: MailService,
    data: DataReader,
    envelope: Envelope,
    received: str,
    caller: Caller,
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
            default_sender=mail.tenants.default_sender(caller.tenant),
            smtputf8=envelope.smtputf8,
        )
        if relayed.hops > MOST_HOPS:
            raise RefusedError(f"554 5.4.6 Over {MOST_HOPS} Received headers: the mail is looping")
        return mail.acceptor.draft_relayed(
            id, now, relayed, envelope.sender, envelope.recipients, caller
        )

    return await off_loop(build) if large or data.has_long_header else build()


async def submit(mail: MailService, draft: Draft) -> str:
    """Returns the 250, once the message is committed."""
    try:
        result = await mail.acceptor.send_draft(draft)
    except DeliveryError as error:
        if mail.is_durable or _FINAL_REPLY.search(error.message):
            raise
        # With an in-memory database we never retry, so a 4xx tells the client to.
        raise RefusedError(f"451 4.4.0 {error.message}") from None
    return accepted_reply(result.status, result.id)


def accepted_reply(status: str, id: str) -> str:
    # Postfix's wording, from which some clients read the id.
    return f"250 2.0.0 Ok: {status} as {id}"
