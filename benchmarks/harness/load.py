"""Clients that put load on a loopback port.

They share the machine's cores with what they measure, so they do as little as they can: raw
sockets that stay open, and requests whose bytes were built beforehand.
"""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from typing import Self

from benchmarks.harness import messages
from benchmarks.harness.processes import BenchmarkError

CLIENTS = 32

# In parts, so that many requests can share one large attachment.
Request = Sequence[bytes]

_REPLY_SECONDS = 300
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class RefusedError(BenchmarkError):
    def __init__(self, status: int, reply: bytes):
        super().__init__(f"refused with {status}: {reply[:500].decode(errors='replace')}")
        self.status = status


@dataclass(frozen=True)
class Span:
    """From the first submission to the last answer, on `time.monotonic`."""

    started: float
    finished: float


def http_request(method: str, path: str, key: str, *body: bytes) -> Request:
    head = (
        f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {key}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {sum(map(len, body))}\r\n\r\n"
    )
    return (head.encode(), *body)


def as_json(value: object) -> bytes:
    return json.dumps(value).encode()


def smtp_request(number: int, content: bytes) -> Request:
    envelope = (
        f"MAIL FROM:<{messages.SENDER}>\r\nRCPT TO:<{messages.recipient(number)}>\r\nDATA\r\n"
    )
    return (envelope.encode(), content.replace(b"\n.", b"\n..") + b".\r\n")


class Client:
    """One open connection, which carries one request at a time."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self._reader = reader
        self._writer = writer

    @classmethod
    @asynccontextmanager
    async def connect(cls, port: int) -> AsyncIterator[Self]:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            client = cls(reader, writer)
            async with asyncio.timeout(_REPLY_SECONDS):
                await client._greet()
            yield client

    @classmethod
    @asynccontextmanager
    async def many(cls, port: int, count: int = CLIENTS) -> AsyncIterator[list[Self]]:
        async with AsyncExitStack() as stack:
            yield [await stack.enter_async_context(cls.connect(port)) for _ in range(count)]

    async def send(self, request: Request) -> bytes:
        """Give the reply, or raise `RefusedError`."""
        async with asyncio.timeout(_REPLY_SECONDS):
            return await self._exchange(request)

    async def _greet(self) -> None:
        pass

    async def _exchange(self, request: Request) -> bytes:
        raise NotImplementedError


class HttpClient(Client):
    async def _exchange(self, request: Request) -> bytes:
        self._writer.writelines(request)
        head = await self._reader.readuntil(b"\r\n\r\n")
        length = _CONTENT_LENGTH.search(head)
        if length is None:
            raise BenchmarkError(f"the reply has no Content-Length: {head!r}")
        body = await self._reader.readexactly(int(length[1]))
        if (status := int(head[9:12])) != 200:
            raise RefusedError(status, body)
        return body


class SmtpClient(Client):
    """Pipelines the envelope (RFC 2920), so a message costs the server two round trips."""

    async def _greet(self) -> None:
        await self._expect(220)
        self._writer.write(b"EHLO client.example.com\r\n")
        await self._expect(250)

    async def _exchange(self, request: Request) -> bytes:
        envelope, content = request
        self._writer.write(envelope)
        for code in (250, 250, 354):
            await self._expect(code)
        self._writer.write(content)
        return await self._expect(250)

    async def _expect(self, code: int) -> bytes:
        while (line := await self._reader.readuntil(b"\n"))[3:4] == b"-":
            pass
        if int(line[:3]) != code:
            raise RefusedError(int(line[:3]), line)
        return line


async def send_all(clients: Iterable[Client], requests: Iterable[Request]) -> Span:
    """Each client takes the next request as soon as its last one is answered."""
    waiting = iter(requests)

    async def work(client: Client) -> None:
        for request in waiting:
            await client.send(request)

    started = time.monotonic()
    async with asyncio.TaskGroup() as group:
        for client in clients:
            group.create_task(work(client))
    return Span(started, time.monotonic())
