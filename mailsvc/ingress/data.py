"""Reads what follows DATA in blocks rather than lines, so a line may be of any length."""

import asyncio
import re
import sys

#: Nothing else ends a message: not `<LF>.<LF>`, nor any mix (RFC 5321 §4.1.1.4).
_END = re.compile(rb"(\r\n)\.\r\n")
#: For a client that ends its commands with LF alone. No relay does, so SMTP smuggling can't use it.
_END_WITH_LF = re.compile(rb"(\n)\.\r?\n")
_END_BYTES = 5


class DataReader:
    def __init__(self, reader: asyncio.StreamReader, *, bare_lf: bool = False) -> None:
        self._reader = reader
        self._bare_lf = bare_lf
        # The line end of the DATA command, so that the first line is like any other.
        self._buffer = bytearray(b"\r\n")
        self._ended = False

    async def read(self, most: int) -> bool:
        """Reads on until the end, or past `most` bytes. Returns whether it ended within them."""
        while not self._ended and len(self._buffer) <= most + _END_BYTES:
            await self._read_block()
        return self._ended and len(self._buffer) <= most + 2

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
