"""Shares the event loop, so that heavy work for one request holds up no other."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar, TypeVarTuple
from weakref import WeakKeyDictionary

T = TypeVar("T")
Args = TypeVarTuple("Args")

_TURN_SECONDS = 0.005
_LINES: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, asyncio.Lock]] = WeakKeyDictionary()


async def off_loop(
    work: Callable[[*Args], T], *args: *Args, line: str = "", urgent: bool = False
) -> T:
    """Computes in a thread, when the work before it in `line` is done. `urgent` work goes at once.

    Under the GIL more threads would finish no sooner, and each would slow the loop further.
    """
    if urgent:
        return await asyncio.to_thread(work, *args)
    async with _LINES.setdefault(asyncio.get_running_loop(), {}).setdefault(line, asyncio.Lock()):
        return await asyncio.to_thread(work, *args)


class Turn:
    """A few milliseconds of the event loop."""

    def __init__(self) -> None:
        self._ends_at = time.monotonic() + _TURN_SECONDS

    @property
    def is_over(self) -> bool:
        return time.monotonic() > self._ends_at

    async def give_way(self) -> None:
        """Lets other work run, and starts the next turn."""
        await asyncio.sleep(0)
        self._ends_at = time.monotonic() + _TURN_SECONDS


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, letting other work run whenever the caller has had a turn."""
    turn = Turn()
    for item in items:
        if turn.is_over:
            await turn.give_way()
        yield item
