"""Keeps this process's copies of settings, keys, providers and the like equal to the database.

Each section has a version, so a change to one reloads only that one, in every process.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from sqlalchemy import Connection

from mailsvc.config import queries
from mailsvc.config.queries import Versions
from mailsvc.model.errors import StoreError
from mailsvc.model.logs import log
from mailsvc.store.database import Database
from mailsvc.store.transaction import Signal

T = TypeVar("T")
Args = TypeVarTuple("Args")

_RETRY_SECONDS = 0.5


class Section(StrEnum):
    #: The live settings, and which priorities are paused.
    SETTINGS = "settings"
    PROVIDERS = "providers"
    TEMPLATES = "templates"
    DKIM_KEYS = "dkim_keys"
    API_KEYS = "api_keys"
    TOPICS = "topics"
    WEBHOOKS = "webhooks"
    CHANNELS = "channels"
    TENANTS = "tenants"


class _Loader(NamedTuple):
    section: Section
    read: Callable[[Connection], Any]
    use: Callable[[Any], object]


class ConfigCache:
    def __init__(self, database: Database, on_reload: Callable[[], object]) -> None:
        #: The overall version that has been loaded.
        self.version = 0
        self._section_versions: Counter[str] = Counter()
        self._database = database
        self._loaders: list[_Loader] = []
        self._refreshing = asyncio.Lock()
        self._signalled = asyncio.Event()
        self._following: asyncio.Task[None] | None = None
        self._on_reload = on_reload

    def keep(
        self, section: Section, read: Callable[[Connection], T], use: Callable[[T], object]
    ) -> None:
        """Calls `use` with what `read` returns: at start, and when `section` has changed."""
        self._loaders.append(_Loader(section, read, use))

    async def change(
        self, section: Section, query: Callable[[Connection, *Args], T], *args: *Args
    ) -> T:
        """Runs a write to `section`. This process has reloaded it on return; others within 1 s."""

        def announced(conn: Connection) -> T:
            queries.announce_change(conn, section)
            return query(conn, *args)

        result = await self._database.write(announced)
        await self.refresh()
        return result

    async def refresh(self) -> None:
        async with self._refreshing:
            versions, loaded = await self._database.read(self._read_changed)
            if versions.overall != self.version:
                for loader, value in loaded:
                    loader.use(value)
                self.version, self._section_versions = versions
                self._on_reload()

    async def start(self, check_every: int | None) -> None:
        """A process with no worker polls every `check_every` ms, in case a signal is lost."""
        self._database.listen(Signal.SETTINGS, self._signalled.set)
        await self.refresh()
        self._following = asyncio.create_task(self._follow(check_every))

    async def stop(self) -> None:
        if self._following:
            async with self._refreshing:
                self._following.cancel()
            with suppress(asyncio.CancelledError):
                await self._following

    def _read_changed(self, conn: Connection) -> tuple[Versions, list[tuple[_Loader, Any]]]:
        versions = queries.read_versions(conn)
        changes = versions.sections - self._section_versions
        # The counts differ at the first load, and after a change that named no section, such as
        # one by an older release during an upgrade. Then any section may have changed.
        reload_all = changes.total() != versions.overall - self.version
        stale = [loader for loader in self._loaders if reload_all or loader.section in changes]
        return versions, [(loader, loader.read(conn)) for loader in stale]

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
