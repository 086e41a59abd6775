"""A stand-in for Mailgun. Its API stalls, drops and throttles, and it posts events until taken."""

import asyncio
import json
import random
from contextlib import AsyncExitStack, closing, suppress

from faults.clients import CONTENT_LENGTH, Client
from faults.evidence import Ledger, Offer
from faults.mail_server import MailServer, offer_of
from faults.nodes import CampaignError
from mailsvc.providers.events.vendors import ID_NAME

#: The share of requests that get no reply while `dropping` is on.
_DROPPED = 0.2
#: The shares of events that are posted before the API has answered, posted twice, and bounces.
_EARLY, _TWICE, _BOUNCES = 0.3, 0.2, 0.1
_EARLY_SECONDS = 0.2
_POSTERS = 8


class Vendor:
    """What it takes goes in the SMTP server's log, so that one checker reads both."""

    def __init__(self, seed: int, server: MailServer, ledger: Ledger) -> None:
        #: How many faults of each kind are on.
        self.stalling = self.dropping = self.throttling = 0
        self._server = server
        self._ledger = ledger
        self._rng = random.Random(f"vendor {seed}")
        self._events: asyncio.Queue[tuple[object, asyncio.Event]] = asyncio.Queue()
        self._sessions: dict[asyncio.StreamWriter, asyncio.Task[object] | None] = {}

    async def start(self, running: AsyncExitStack, operator: Client, ports: list[int]) -> None:
        """Listens, saves itself as the provider `api`, and posts events until `running` closes."""
        listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        running.push_async_callback(self._stop, listener)
        settings = {
            "kind": "mailgun_api",
            "domain": "example.org",
            "api_key": "key",
            "base_url": f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}",
            "from_domains": ["example.org"],
        }
        await operator.call("PUT", "/providers/api", settings)
        url = (await operator.call("GET", "/providers/api/events-url", {}))["url"]
        path = url[url.index("/providers/") :]
        for first in range(_POSTERS):
            client = running.enter_context(closing(Client(ports, self._ledger, first)))
            running.callback(asyncio.create_task(self._keep_posting(client, path)).cancel)

    async def events_posted(self) -> None:
        await self._events.join()

    async def _stop(self, listener: asyncio.Server) -> None:
        listener.close()
        self.stalling = 0
        for writer in self._sessions:
            writer.transport.abort()
        await asyncio.gather(*filter(None, self._sessions.values()))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._sessions[writer] = asyncio.current_task()
        with suppress(OSError, asyncio.IncompleteReadError):
            while length := CONTENT_LENGTH.search(await reader.readuntil(b"\r\n\r\n")):
                reply = await self._answer(await reader.readexactly(int(length[1])))
                if reply is None or writer.is_closing():
                    break
                writer.write(reply)
        writer.transport.abort()
        del self._sessions[writer]

    async def _answer(self, form: bytes) -> bytes | None:
        parts = form.split(b"\r\n" + form[: form.index(b"\r\n")])[:3]
        to, email_id, data = (part.partition(b"\r\n\r\n")[2] for part in parts)
        address = to.decode()
        if self.throttling:
            self._server.offers[address].append(Offer("429 Too many requests"))
            return _reply(429, {"message": "Too many requests"}, "Retry-After: 1\r\n")
        offer = offer_of("200 Queued", address, data)
        self._server.offers[address].append(offer)
        self._server.taken += 1
        if address not in self._ledger.events:
            await self._report(address, email_id.decode())
        while self.stalling:
            await asyncio.sleep(0.02)
        if self.dropping and self._rng.random() < _DROPPED:
            return None
        return _reply(200, {"id": offer.message_id, "message": "Queued"})

    async def _report(self, address: str, email_id: str) -> None:
        bounces = self._rng.random() < _BOUNCES
        self._ledger.events[address] = "bounced" if bounces else "delivered"
        event = {
            "event": "failed" if bounces else "delivered",
            "severity": "permanent",
            "recipient": address,
            "user-variables": {ID_NAME: email_id},
        }
        posted = asyncio.Event()
        for _ in range(2 if self._rng.random() < _TWICE else 1):
            self._events.put_nowait(({"event-data": event}, posted))
        if self._rng.random() < _EARLY:
            with suppress(TimeoutError):
                await asyncio.wait_for(posted.wait(), _EARLY_SECONDS)

    async def _keep_posting(self, client: Client, path: str) -> None:
        while True:
            body, posted = await self._events.get()
            try:
                await client.call("POST", path, body)
            except CampaignError as error:
                self._ledger.unexpected_answers.append(str(error))
            posted.set()
            self._events.task_done()


def _reply(status: int, body: object, headers: str = "") -> bytes:
    content = json.dumps(body)
    return (
        f"HTTP/1.1 {status} Status\r\n{headers}Content-Type: application/json\r\n"
        f"Content-Length: {len(content)}\r\n\r\n{content}"
    ).encode()
