"""One HTTP/1.1 connection, on h11, which carries one request at a time.

httpx spends about three times as much processor time on a request, and gives up the loop at every
step, so that concurrent sends finish together and leave their connections idle meanwhile.
"""

import asyncio
import selectors
from collections.abc import Callable, Mapping
from typing import cast

import h11

_PIECE = 64 * 1024
_REPLY_BYTES = 256 * 1024
#: If a server closes an idle connection just as a request is sent, it looks like a lost reply. So
#: close idle connections before any server is likely to.
_IDLE_SECONDS = 4


class UnreadableError(Exception):
    """The reply is compressed or too long. The message completes "The reply …"."""


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        #: For the latest request: whether its last byte was written, and its reply so far.
        self.request_sent = False
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.closed = asyncio.Event()
        self._http = h11.Connection(h11.CLIENT, _REPLY_BYTES)
        self._changed = asyncio.Event()
        self._received = 0
        self._may_write = True
        self._idle_timer: asyncio.TimerHandle | None = None

    async def exchange(
        self,
        head: tuple[str, str, Mapping[str, str]],
        body: bytes,
        before_piece: Callable[[bool], None],
    ) -> bytes:
        """Sends a method, target and headers with `body`, and returns the reply's body.

        `before_piece` is called before each write, and told whether it is the last.
        """
        method, target, headers = head
        self.request_sent, self.status, self.headers, self._received = False, None, {}, 0
        request = h11.Request(method=method, target=target, headers=list(headers.items()))
        unsent, sent, reply = self._http.send(request), 0, bytearray()
        while True:
            match self._next_event():
                case h11.Response() as response:
                    self.status = response.status_code
                    self.headers = {k.decode(): v.decode("latin-1") for k, v in response.headers}
                    if method == "CONNECT":
                        return b""
                case h11.Data(data=data):
                    if self.headers.get("content-encoding", "identity").lower() != "identity":
                        raise UnreadableError("is compressed")
                    reply += data
                case h11.EndOfMessage():
                    return bytes(reply)
                case h11.InformationalResponse():
                    pass
                # A server may refuse a request before it has all of it.
                case h11.NEED_DATA if (
                    self._may_write and not self.request_sent and self.status is None
                ):
                    piece, sent = body[sent : sent + _PIECE], sent + _PIECE
                    before_piece(sent >= len(body))
                    unsent += self._http.send(h11.Data(data=piece))
                    if sent >= len(body):
                        unsent += self._http.send(h11.EndOfMessage())
                        self.request_sent = True
                    self.transport.write(unsent)
                    unsent = b""
                    if not self.request_sent:
                        await asyncio.sleep(0)
                case h11.NEED_DATA:
                    self._changed.clear()
                    await self._changed.wait()
                case _:
                    raise ConnectionError

    def restart(self) -> None:
        """Resets the HTTP state, for the requests that go through a proxy's CONNECT tunnel."""
        self._http = h11.Connection(h11.CLIENT, _REPLY_BYTES)

    def keep_alive(self) -> None:
        """Keeps it open for another request, if the last one left it fit for that."""
        is_done = self._http.our_state is self._http.their_state is h11.DONE
        if is_done and self._http.trailing_data == (b"", False):
            self._http.start_next_cycle()
            self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.close)
        else:
            self.close()

    def reuse(self) -> bool:
        """Stops the idle timer. False if it is closed, or the server has begun to close it."""
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer = None
        if self.transport.is_closing():
            return False
        # A busy event loop may not have seen the server's close yet, so poll the socket.
        with selectors.DefaultSelector() as selector:
            socket = self.transport.get_extra_info("socket")
            selector.register(socket.fileno(), selectors.EVENT_READ)
            return not selector.select(0)

    def close(self) -> None:
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._http.receive_data(data)
        if self._idle_timer or self._received > _REPLY_BYTES:
            self.close()
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._http.receive_data(b"")
        self._may_write = False
        self.closed.set()
        self._changed.set()

    def pause_writing(self) -> None:
        self._may_write = False

    def resume_writing(self) -> None:
        self._may_write = True
        self._changed.set()

    def _next_event(self) -> object:
        try:
            event = self._http.next_event()
        except h11.RemoteProtocolError:
            raise ConnectionError from None
        if self._received > _REPLY_BYTES and not isinstance(event, h11.Response):
            raise UnreadableError("is too long")
        if event is h11.NEED_DATA and self.transport.is_closing():
            self._may_write = False
        return event
