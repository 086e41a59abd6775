"""Budgets for the memory that large messages take together."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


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


class UploadBudget:
    """Limits the bytes of uploads, which are charged as they arrive: a stalled one holds little.

    Once `total` is spent, one upload at a time may overdraw it, so that some upload always ends.
    """

    def __init__(self, total: int) -> None:
        self._free = total
        self._held: dict[object, int] = {}
        self._overdrawn: object = None
        self._released = asyncio.Event()

    async def charge(self, upload: object, size: int) -> None:
        """Waits until `upload` may hold `size` bytes in all."""
        while self._overdrawn is not upload:
            if (more := size - self._held.get(upload, 0)) <= self._free:
                self._free -= more
                self._held[upload] = size
                return
            if self._overdrawn is None:
                self._overdrawn = upload
            else:
                await self._released.wait()

    def release(self, upload: object) -> None:
        self._free += self._held.pop(upload, 0)
        if self._overdrawn is upload:
            self._overdrawn = None
        self._released.set()
        self._released.clear()
