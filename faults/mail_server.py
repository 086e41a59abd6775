"""An SMTP server that keeps a log of what it saw, and stalls, drops and defers when told to."""

import asyncio
import email
import hashlib
import random
import re
from collections import defaultdict
from contextlib import suppress

from faults.evidence import Offer

_MESSAGE_ID = re.compile(rb"^Message-ID:\s*(\S+)", re.IGNORECASE | re.MULTILINE)
_NOTE = re.compile(r"\bnote-\d+-end\b")
_END = b"\r\n.\r\n"
_OK = "250 2.0.0 Ok"
#: The share of commands that are dropped or deferred while that fault is on.
_HIT_SHARE = 0.2


class MailServer:
    """It never takes mail for an address that starts `nobody` or `spam`."""

    def __init__(self, seed: int) -> None:
        #: By recipient.
        self.offers: dict[str, list[Offer]] = defaultdict(list)
        self.taken = 0
        #: How many faults of each kind are on.
        self.dropping = self.deferring = 0
        #: Nodes to keep waiting, as (the name in their EHLO, the stage).
        self.stalls: list[tuple[str, str]] = []
        #: By node, the recipients of the messages that are being kept waiting.
        self.stalled: dict[str, set[str]] = defaultdict(set)
        self._rng = random.Random(f"server {seed}")
        self._sessions: dict[asyncio.StreamWriter, asyncio.Task[object] | None] = {}

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=1 << 22)
        self.port: int = self._server.sockets[0].getsockname()[1]

    async def stop(self) -> None:
        self._server.close()
        self.stalls.clear()
        for writer in self._sessions:
            writer.transport.abort()
        await asyncio.gather(*filter(None, self._sessions.values()))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._sessions[writer] = asyncio.current_task()
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                await self._converse(reader, writer)
        finally:
            writer.transport.abort()
            del self._sessions[writer]

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        node = recipient = ""
        reply: str | None = "220 faults.test"
        while reply and not writer.is_closing():
            writer.write(f"{reply}\r\n".encode())
            verb, _, argument = (await reader.readuntil(b"\r\n")).decode().strip().partition(" ")
            match verb.upper():
                case "EHLO":
                    node, reply = argument.partition(".")[0], "250-faults.test\r\n250 PIPELINING"
                case "MAIL" | "RSET":
                    recipient, reply = "", _OK
                case "RCPT":
                    address = argument.partition("<")[2].partition(">")[0]
                    reply = await self._recipient(node, address)
                    recipient = address if reply == _OK else ""
                case "DATA" if recipient and not writer.is_closing():
                    writer.write(b"354 Go on\r\n")
                    reply = await self._message(node, recipient, await reader.readuntil(_END))
                case "QUIT":
                    reply = "221 2.0.0 Bye"
                case _:
                    reply = "503 5.5.1 Bad sequence of commands"

    async def _recipient(self, node: str, address: str) -> str | None:
        await self._stall(node, "rcpt", address)
        if self._is_hit(self.dropping):
            return None
        if address.startswith("nobody"):
            reply = "550 5.1.1 No such user"
        elif self._is_hit(self.deferring):
            reply = "451 4.7.1 Greylisted"
        else:
            return _OK
        self.offers[address].append(Offer(reply))
        return reply

    async def _message(self, node: str, address: str, data: bytes) -> str | None:
        if address.startswith("spam"):
            reply = "554 5.6.0 Content refused"
        else:
            reply = "451 4.3.0 Try again later" if self._is_hit(self.deferring) else _OK
        offer = offer_of(reply, address, data)
        self.offers[address].append(offer)
        self.taken += offer.arrived
        await self._stall(node, "dot", address)
        return None if self._is_hit(self.dropping) else reply

    async def _stall(self, node: str, stage: str, address: str) -> None:
        while (node, stage) in self.stalls:
            self.stalled[node].add(address)
            await asyncio.sleep(0.02)
        self.stalled[node].discard(address)

    def _is_hit(self, faults: int) -> bool:
        return faults > 0 and self._rng.random() < _HIT_SHARE


def offer_of(reply: str, address: str, data: bytes) -> Offer:
    message_id = _MESSAGE_ID.search(data)
    return Offer(
        reply,
        message_id=message_id[1].decode() if message_id else "",
        digest=hashlib.sha256(data).digest(),
        notes=_notes_in(data) if address.startswith("person") else frozenset(),
    )


def _notes_in(data: bytes) -> frozenset[str]:
    parts = email.message_from_bytes(data).walk()
    bodies = (part.get_payload(decode=True) for part in parts)
    return frozenset(_NOTE.findall(" ".join(b.decode() for b in bodies if isinstance(b, bytes))))
