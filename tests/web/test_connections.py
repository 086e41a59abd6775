"""What a client cannot do with a connection: hold it for ever, flood it, or use them all up."""

import asyncio
import json
import socket
from contextlib import AsyncExitStack, closing

import pytest

from mailsvc.model.clock import SECOND
from mailsvc.web import server
from mailsvc.web.connections import BODY_SECONDS, HEADER_SECONDS, SILENT_SECONDS, SWEEP_SECONDS
from tests.support.mail import hello
from tests.support.processes import ADMIN_KEY
from tests.support.waiting import eventually

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
KEY = f"Authorization: Bearer {ADMIN_KEY}\r\n".encode()
HALF_A_BODY = b"POST /emails HTTP/1.1\r\n%bContent-Length: 900\r\n\r\n{" % KEY


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def reply(self):
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = int(head.split(b"content-length: ")[1].split()[0])
        return int(head[9:12]), json.loads(await self.reader.readexactly(length))

    async def is_served(self):
        self.writer.write(HEALTH)
        return (await self.reply())[0] == 200

    async def rest(self):
        """What comes until the connection ends."""
        try:
            return await self.reader.read()
        except ConnectionResetError:
            return b""


@pytest.fixture
async def connect(start, monkeypatch):
    monkeypatch.setattr(server, "CONNECTIONS_BESIDE_STREAMS", 3)
    mail = await start(max_streams=1, worker=False)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(server.bind("127.0.0.1", 0))
        address = listener.getsockname()
        await stack.enter_async_context(server.serving(mail, listener))

        async def connect(sent=b""):
            client = Client(*await asyncio.open_connection(*address))
            stack.enter_context(closing(client.writer))
            client.writer.write(sent)
            return client

        connect.mail = mail
        yield connect


@pytest.fixture
async def wait(connect, clock):
    """Lets that many seconds pass, with a healthy client served all along."""
    healthy = await connect()

    async def wait(seconds):
        for _ in range(seconds // SWEEP_SECONDS):
            assert await healthy.is_served()
            await eventually(lambda: clock.now() + SWEEP_SECONDS * SECOND in clock.alarms)
            clock.advance(SWEEP_SECONDS * SECOND)
        assert await healthy.is_served()

    return wait


@pytest.mark.parametrize("sent", [b"", b"GET /healthz HTTP/1.1\r\nHo", HEALTH + b"GET /hea"])
async def test_a_connection_that_brings_no_request_is_closed(connect, wait, sent):
    ended = asyncio.create_task((await connect(sent)).rest())
    await wait(HEADER_SECONDS)
    assert not ended.done()
    await wait(SWEEP_SECONDS)
    await ended


async def test_a_body_that_stops_or_trickles_gets_a_408(connect, wait):
    stopped, trickling = await connect(HALF_A_BODY), await connect(HALF_A_BODY)
    for _ in range(BODY_SECONDS // SILENT_SECONDS):
        await wait(SILENT_SECONDS)
        trickling.writer.write(b" ")
    await wait(SWEEP_SECONDS)
    replies = [await each.reply() for each in (stopped, trickling)]
    assert [(status, body["message"]) for status, body in replies] == [
        (408, "body: nothing came for 30 s"),
        (408, "body: not received in 120 s"),
    ]


async def test_an_answer_that_is_not_read_is_given_up(connect, wait):
    size = 12_000_000
    sent = await connect.mail.send(**hello(attachments=[{"content": bytes(size)}]))
    reader = await connect()
    reader.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    reader.writer.write(b"GET /emails/%b/raw HTTP/1.1\r\n%b\r\n" % (sent.id.encode(), KEY))
    assert (await reader.reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
    await wait(2 * SILENT_SECONDS)
    assert len(await reader.rest()) < size


@pytest.mark.parametrize(("size", "status"), [(60_000, 200), (66_000, 431)])
async def test_headers_have_a_limit_on_every_request_of_a_connection(connect, size, status):
    client = await connect()
    assert await client.is_served()
    for _ in range(2 if status == 200 else 1):
        client.writer.write(b"GET /healthz HTTP/1.1\r\nCookie: %b\r\n\r\n" % (b"a" * size))
        assert (await client.reply())[0] == status


async def test_with_too_many_connections_the_longest_silent_one_makes_room(connect):
    clients = [await connect() for _ in range(4)]
    for client in [*clients[1:], clients[0]]:
        assert await client.is_served()
    assert await (await connect()).is_served()
    assert await clients.pop(1).rest() == b""
    assert [await client.is_served() for client in clients] == [True] * 3
