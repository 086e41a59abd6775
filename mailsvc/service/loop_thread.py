"""Keeps an async context manager open on a thread and event loop of its own."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class LoopThread(Generic[T]):
    """The constructor enters the context, and raises any error from entering it."""

    def __init__(self, open: Callable[[], AbstractAsyncContextManager[T]], name: str) -> None:
        self._entered: Future[T] = Future()
        self._leave: Future[None] = Future()
        self._left: Future[None] = Future()
        self._calls: set[Future[Any]] = set()
        self._thread = threading.Thread(target=self._run, args=(open,), name=name, daemon=True)
        self._thread.start()
        try:
            self.value = self._entered.result()
        except BaseException:
            self._leave.set_result(None)
            self._thread.join()
            raise

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def submit(self, work: Callable[[T], Awaitable[R]]) -> Future[R]:
        """Runs `work` on the thread's loop. Don't call it after `close`."""

        async def run() -> R:
            return await work(self.value)

        call = asyncio.run_coroutine_threadsafe(run(), self._loop)
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return call

    def close(self, timeout: float = 0) -> None:
        """Gives the calls under way `timeout` seconds, leaves the context, and ends the thread."""
        try:
            wait(self._calls.copy(), timeout)
        finally:
            self._leave.set_result(None)
        self._thread.join()
        self._left.result()

    def _run(self, open: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        async def hold() -> None:
            self._loop = asyncio.get_running_loop()
            async with open() as value:
                self._entered.set_result(value)
                await asyncio.wrap_future(self._leave)

        try:
            asyncio.run(hold())
        except BaseException as error:
            (self._left if self._entered.done() else self._entered).set_exception(error)
        else:
            self._left.set_result(None)
