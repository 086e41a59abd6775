"""Keeps this process's copies of settings, keys, providers and the like equal to the database."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, TypeVarTuple

from sqlalchemy import Connection

from mailsvc.config import queries
from mailsvc.model.logs import log
from mailsvc.store.database import Database
from mailsvc.store.transaction import Signal, StoreError

T = TypeVar("T")
Args = TypeVarTuple("Args")

_RETRY_SECONDS = 0.5


class ConfigCache:
    def __init__(self, database: Database, on_reload: Callable[[], object]) -> None:
        self.version = 0
        self._database = database
        self._copies: list[tuple[Callable[[Connection], Any], Callable[[Any], object]]] = []
        self._refreshing = asyncio.Lock()
        self._signalled = asyncio.Event()
        self._following: asyncio.Task[None] | None = None
        self._on_reload = on_reload

    def keep(self, read: Callable[[Connection], T], use: Callable[[T], object]) -> None:
        """Calls `use` with what `read` returns, at start and after every `change` anywhere."""
        self._copies.append((read, use))

    async def change(self, query: Callable[[Connection, *Args], T], *args: *Args) -> T:
        """Writes something that is mirrored. This process has it on return; others within 1 s."""

        def announced(conn: Connection) -> T:
            queries.announce_change(conn)
            return query(conn, *args)

        result = await self._database.write(announced)
        await self.refresh()
        return result

    async def refresh(self) -> None:
        async with self._refreshing:
            version, copies = await self._database.read(self._read_if_changed)
            if version != self.version:
                for (_, use), copy in zip(self._copies, copies, strict=True):
                    use(copy)
                self.version = version
                self._on_reload()

    async def start(self, check_every: int | None) -> None:
        """`check_every` catches a lost signal, in a process that has no worker to notice it."""
        self._database.listen(Signal.SETTINGS, self._signalled.set)
        await self.refresh()
        self._following = asyncio.create_task(self._follow(check_every))

    async def stop(self) -> None:
        if self._following:
            async with self._refreshing:
                self._following.cancel()
            with suppress(asyncio.CancelledError):
                await self._following

    def _read_if_changed(self, conn: Connection) -> tuple[int, list[Any]]:
        version = queries.read_version(conn)
        return version, [read(conn) for read, _ in self._copies] if version != self.version else []

    async def _follow(self, check_every: int | None) -> None:
        clock = self._database.clock
        while True:
            if check_every is None:
                await self._signalled.wait()
            else:
                await clock.wait(self._signalled, clock.now() + check_every)
            self._signalled.clear()
            try:
                await self.refresh()
            except StoreError:
                await asyncio.sleep(_RETRY_SECONDS)
                self._signalled.set()
            except Exception:
                log(logging.ERROR, "settings could not be reloaded", trace=True)
