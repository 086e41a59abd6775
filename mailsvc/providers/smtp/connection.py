"""A signed-in connection: writes commands and messages, and reads the replies.

aiosmtplib opens the connection, and this protocol then takes over its transport, because
aiosmtplib drops the replies to pipelined commands and starts a task and a timer for each command.
Here one timer serves the connection's whole life, as both its timeout and its idle limit.
"""

import asyncio
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

#: RFC 5321 §4.5.3.2.6: giving up on the final dot's reply too soon repeats the message.
FINAL_REPLY_SECONDS = 600.0
IDLE_SECONDS = 20.0
_QUIT_SECONDS = 1.0
_LONGEST_REPLY = 32 * 1024
_CHUNK = 128 * 1024
#: Twice as fast as `bytes.replace` at finding none.
_LEADING_DOT = re.compile(rb"\n\.")


class ConversationError(Exception):
    """Its message stands in for the server's reply."""


class LostError(ConversationError):
    """The connection closed."""


class SilenceError(ConversationError):
    """The server did not answer in time."""


class ConnectTimeoutError(ConversationError):
    """No connection was made in time."""


class GarbageError(ConversationError):
    """What came is not an SMTP reply, or has no end."""


class UnconfirmedError(ConversationError):
    """The whole message went out, and no reply that could be read came back."""


class ImplicitTlsError(ConversationError):
    """The server expects TLS from the first byte."""


class NoTlsError(ConversationError):
    """The server expects plain SMTP at first."""


class NoStartTlsError(ConversationError):
    """The server does not offer STARTTLS."""


class NoEhloError(ConversationError):
    """The server does not know EHLO, which STARTTLS and AUTH need."""


class NoAuthError(ConversationError):
    """The server offers no way to sign in that fits the settings."""


class NoSmtpUtf8Error(ConversationError):
    """An address is not ASCII, and the server does not offer SMTPUTF8."""


class No8BitError(ConversationError):
    """The message has 8-bit data, and the server does not offer 8BITMIME."""


class SmtpReply(NamedTuple):
    code: int
    text: str


class Connection(asyncio.Protocol):
    def __init__(
        self,
        transport: asyncio.Transport,
        *,
        extensions: Collection[str],
        secrets: Collection[str],
        timeout: float,
    ) -> None:
        #: The EHLO keywords that may be used, in lower case.
        self.extensions = extensions
        #: What was sent to sign in, which a server might echo.
        self.secrets = secrets
        #: A transaction was begun and not ended, so the next one starts with RSET.
        self.needs_reset = False
        #: Why the connection can't be used any more.
        self.failure: ConversationError | None = None
        self._transport = transport
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._partial_line = b""
        self._lines: list[bytes] = []
        self._reply_size = 0
        self._replies: list[SmtpReply] = []
        self._owed = 0
        self._paused = False
        self._waiter: asyncio.Future[None] | None = None
        self._closed = self._loop.create_future()
        # No wait is shorter than a tick, so moving the deadline never needs a new timer.
        self._tick = min(timeout, IDLE_SECONDS, FINAL_REPLY_SECONDS)
        self._patience = timeout
        self._deadline = self._loop.time() + IDLE_SECONDS
        self._timer = self._loop.call_later(self._tick, self._check_deadline)
        transport.set_protocol(self)

    async def ask(self, commands: list[bytes]) -> list[SmtpReply]:
        """Sends the commands in one write. Fewer replies come back only with `failure` set."""
        if self.failure is None:
            self._expect(len(commands), self._timeout)
            self._transport.write(b"".join(commands))
            while self._owed and self.failure is None:
                await self._wait()
        replies, self._replies = self._replies, []
        return replies

    async def send_message(self, data: bytes, before_dot: Callable[[], None]) -> SmtpReply:
        """Sends what follows a 354, and returns the reply to the final dot."""
        self._expect(1, self._timeout)
        start = 0
        while len(data) - start > _CHUNK and self._owed and self.failure is None:
            self._transport.write(_stuffed(data, start))
            start += _CHUNK
            self._deadline = self._loop.time() + self._timeout
            await asyncio.sleep(0)
            while self._paused and self._owed and self.failure is None:
                await self._wait()
        if self._replies:
            self.abort()
            if self._replies[0].code < 400:
                raise GarbageError("The server answered before the message had ended")
            return self._replies.pop()
        if self.failure:
            raise self.failure
        before_dot()
        # The dot goes in one write with the end of the message, so that it waits for no ACK.
        ending = b".\r\n" if data.endswith(b"\r\n") else b"\r\n.\r\n"
        self._expect(1, FINAL_REPLY_SECONDS)
        self._transport.write(_stuffed(data, start) + ending)
        while self._owed and self.failure is None:
            await self._wait()
        if not self._replies:
            raise UnconfirmedError(f"The message was sent, but not confirmed. {self.failure}")
        return self._replies.pop()

    def rest(self) -> None:
        """Starts the idle time, after which the connection closes itself."""
        self._deadline = self._loop.time() + IDLE_SECONDS

    def abort(self) -> None:
        self._fail(LostError("The connection was closed"))

    def quit(self) -> asyncio.Future[None]:
        """Says goodbye. The future is done when the socket is closed."""
        if self.failure is None:
            self.failure = LostError("The connection was closed")
            self._transport.write(b"QUIT\r\n")
            self._timer.cancel()
            self._timer = self._loop.call_later(_QUIT_SECONDS, self._transport.abort)
        return self._closed

    def data_received(self, data: bytes) -> None:
        if self.failure:
            self._transport.abort()
            return
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            self._read_line(line.rstrip(b"\r"))
            if self.failure:
                return
        if self._reply_size + len(self._partial_line) > _LONGEST_REPLY:
            self._fail(GarbageError("The server's reply is too long"))
        elif not self._owed:
            self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        cause = f": {exc}" if exc and str(exc) else ""
        self.failure = self.failure or LostError(f"The server closed the connection{cause}")
        self._wake()
        if not self._closed.done():
            self._closed.set_result(None)

    def eof_received(self) -> None:
        self._fail(LostError("The server closed the connection"))

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._wake()

    def _read_line(self, line: bytes) -> None:
        """RFC 5321 §4.2: three digits, then a hyphen on each line but the last."""
        code, separator = line[:3], line[3:4]
        self._reply_size += len(line)
        if self._reply_size > _LONGEST_REPLY:
            self._fail(GarbageError("The server's reply is too long"))
        elif len(code) < 3 or not code.isdigit() or separator not in b" -":
            self._fail(GarbageError(f"Not an SMTP reply: {line.decode(errors='replace')}"))
        elif not self._owed:
            # Usually a 421 for idling. It must not be taken for the reply to a later command.
            self._fail(LostError(line.decode(errors="replace")))
        else:
            self._lines.append(line[4:])
            if separator != b"-":
                text = b" ".join(self._lines).decode(errors="replace")
                self._replies.append(SmtpReply(int(code), text))
                self._lines.clear()
                self._reply_size = 0
                self._owed -= 1
                self._deadline = self._loop.time() + self._timeout

    def _expect(self, replies: int, seconds: float) -> None:
        self._owed = replies
        self._patience = seconds
        self._deadline = self._loop.time() + seconds

    def _check_deadline(self) -> None:
        left = self._deadline - self._loop.time()
        if left > 0:
            self._timer = self._loop.call_later(min(left, self._tick), self._check_deadline)
        elif self._owed:
            self._fail(SilenceError(f"The server did not answer within {self._patience:g}s"))
        else:
            self.quit()

    def _fail(self, failure: ConversationError) -> None:
        self.failure = self.failure or failure
        self._timer.cancel()
        self._transport.abort()
        self._wake()

    def _wait(self) -> asyncio.Future[None]:
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


def _stuffed(data: bytes, start: int) -> bytes:
    """One chunk of `data`, with each dot that begins a line doubled (RFC 5321 §4.5.2)."""
    chunk = _LEADING_DOT.sub(b"\n..", data[start : start + _CHUNK])
    if chunk.startswith(b".") and (start == 0 or data[start - 1 : start] == b"\n"):
        return b"." + chunk
    return chunk
