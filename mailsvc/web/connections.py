"""Limits on HTTP connections: how many, how long a client may keep one waiting, and its headers.

uvicorn has none of these, and each connection holds a file descriptor that outgoing mail needs.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mailsvc.model import limits
from mailsvc.model.clock import SECOND, Clock

#: For a request's headers, from the connection's opening or its last answer. It is longer than the
#: 60 s for which common load balancers keep a connection.
HEADER_SECONDS = 75
BODY_SECONDS = 120
#: For a body that has stopped coming, or an answer that is not being read.
SILENT_SECONDS = 30
#: Waits are counted in sweeps, so that a stall of our own is not held against a client.
SWEEP_SECONDS = 5


class Connections:
    def __init__(self, most: int) -> None:
        self.most = most
        self.all: set[_Connection] = set()
        #: Those on which it is the client's turn to send, the longest-waiting first.
        self.waiting: dict[_Connection, None] = {}

    @property
    def protocol(self) -> Callable[..., asyncio.Protocol]:
        """For uvicorn's `http` option."""
        return partial(_Connection, self)

    async def time_out(self, clock: Clock) -> None:
        """Runs until it is canceled."""
        while True:
            await clock.sleep(SWEEP_SECONDS * SECOND)
            for connection in list(self.all):
                connection.sweep()


class _Connection(HttpToolsProtocol):
    def __init__(self, shared: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._shared = shared
        self._unanswered = 0
        self._in_body = False
        #: The bytes since the last whole set of headers, or piece of a body.
        self._unparsed = 0
        self._unsent = 0
        self._seconds_waited = self._seconds_silent = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # ASGI has no other way to drop a stream's slow reader.
        self.app_state = {"transport": transport}
        shared = self._shared
        if len(shared.all) >= shared.most:
            if not shared.waiting:
                self._refuse(503, "the service has too many connections; try again later")
                return
            next(iter(shared.waiting))._drop()
        shared.all.add(self)
        self._start_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._seconds_silent = 0
        most = limits.REQUEST_HEADER_BYTES
        while data and not self.transport.is_closing():
            room = len(data) if self._in_body else most - self._unparsed
            piece, data = data[:room], data[room:]
            self._unparsed += len(piece)
            super().data_received(piece)
            if self._unparsed >= most:
                self._refuse(431, f"headers: with the URL, they may be at most {most >> 10} kB")

    def on_headers_complete(self) -> None:
        self._unanswered += 1
        self._in_body, self._unparsed = True, 0
        self._start_waiting()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body, self._unparsed = False, 0
        if self._unanswered:
            self._shared.waiting.pop(self, None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        if not self._unanswered and self in self._shared.all:
            self._start_waiting()
        super().on_response_complete()

    def sweep(self) -> None:
        unsent, before = self.transport.get_write_buffer_size(), self._unsent
        self._unsent = unsent
        if unsent:
            self._seconds_silent = self._seconds_silent + SWEEP_SECONDS if unsent == before else 0
            if self._seconds_silent > SILENT_SECONDS:
                self._drop()
        elif self in self._shared.waiting and self.transport.is_reading():
            self._seconds_waited += SWEEP_SECONDS
            self._seconds_silent += SWEEP_SECONDS
            self._end_if_late()

    def _end_if_late(self) -> None:
        if not self._unanswered:
            if self._seconds_waited > HEADER_SECONDS:
                self._drop()
        elif self._seconds_silent > SILENT_SECONDS:
            self._refuse(408, f"body: nothing came for {SILENT_SECONDS} s")
        elif self._seconds_waited > BODY_SECONDS:
            self._refuse(408, f"body: not received in {BODY_SECONDS} s")

    def _start_waiting(self) -> None:
        self._seconds_waited = self._seconds_silent = 0
        self._shared.waiting.pop(self, None)
        self._shared.waiting[self] = None

    def _refuse(self, status: int, message: str) -> None:
        name = "application_error" if status >= 500 else "validation_error"
        body = msgspec.json.encode({"statusCode": status, "name": name, "message": message})
        head = (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        self.transport.close()

    def _drop(self) -> None:
        self._forget()
        self.transport.abort()

    def _forget(self) -> None:
        self._shared.all.discard(self)
        self._shared.waiting.pop(self, None)
