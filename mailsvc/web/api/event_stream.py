"""Answers a request with an inbox's stream, as server-sent events (HTML Standard §9.2).

Litestar's `ServerSentEvent` waits for a slow reader for ever, and cannot be ended from outside.
"""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress

import msgspec
from litestar.response import ServerSentEventMessage
from litestar.types import ASGIApp, Receive, Scope, Send

from mailsvc.router.inbox.streams import InboxStream

#: A reader is dropped once its connection has had no room for this long.
SLOW_SECONDS = 10
_KEEP_ALIVE = b": keep-alive\n\n"
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store, no-transform"),
    # Otherwise nginx holds events back until its buffer is full.
    (b"x-accel-buffering", b"no"),
]


def event_stream(opening: AbstractAsyncContextManager[InboxStream]) -> ASGIApp:
    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        async with opening as stream:
            await send({"type": "http.response.start", "status": 200, "headers": [*_HEADERS]})
            async with asyncio.TaskGroup() as group:
                writing = group.create_task(_write_events(stream, send))
                watching = group.create_task(_end_on_disconnect(stream, receive))
                await stream.ended.wait()
                writing.cancel()
                watching.cancel()
        # `web/server.py` puts it there. Closing would wait for the reader to take what is unsent.
        transport: asyncio.WriteTransport | None = scope["state"].get("transport")
        if transport and not transport.is_closing() and transport.get_write_buffer_size():
            transport.abort()
            await _end_on_disconnect(stream, receive)
        else:
            with suppress(TimeoutError):
                await _write(send, b"", more=False)

    return respond


async def _write_events(stream: InboxStream, send: Send) -> None:
    try:
        while not stream.ended.is_set():
            await _write(send, await _next_message(stream))
    except TimeoutError:
        stream.end()


async def _next_message(stream: InboxStream) -> bytes:
    if (event := await stream.next_event()) is None:
        return _KEEP_ALIVE
    data = msgspec.json.encode(event.data)
    return ServerSentEventMessage(data, event.name, event.id, sep="\n").encode()


async def _write(send: Send, body: bytes, *, more: bool = True) -> None:
    async with asyncio.timeout(SLOW_SECONDS):
        await send({"type": "http.response.body", "body": body, "more_body": more})


async def _end_on_disconnect(stream: InboxStream, receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    stream.end()
