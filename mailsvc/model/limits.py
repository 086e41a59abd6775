"""The limits that callers can run into, and the memory budget for large messages."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

REQUEST_BYTES = 40 * 1024 * 1024
JSON_DEPTH = 64
RECIPIENTS = 100
HEADERS = 100
ATTACHMENTS = 100
TAGS = 100
SUBJECT_CHARACTERS = 2000
BATCH_MESSAGES = 100
LABEL_CHARACTERS = 256
RENDER_SECONDS = 2
RENDER_BYTES = 5 * 1024 * 1024

#: Work on more bytes than this leaves the event loop, so that other requests are not held up.
LARGE_BYTES = 256 * 1024


class ByteBudget:
    """Limits the bytes held at once to `total`. Callers wait, first come first served."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._waiting: deque[tuple[int, asyncio.Event]] = deque()

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        size = min(size, self._total)
        turn = (size, asyncio.Event())
        self._waiting.append(turn)
        self._admit()
        try:
            await turn[1].wait()
            yield
        finally:
            if turn[1].is_set():
                self._free += size
            else:
                self._waiting.remove(turn)
            self._admit()

    def _admit(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._free:
            size, admitted = self._waiting.popleft()
            self._free -= size
            admitted.set()
