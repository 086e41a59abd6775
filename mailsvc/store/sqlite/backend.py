"""SQLite: statements that write run on the event loop, and only the commit leaves it.

A hop to a thread costs more than a statement does. Reads go through aiosqlite on connections of
their own, so a slow search never holds up mail.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine, event, exc
from sqlalchemy.ext.asyncio import create_async_engine

from mailsvc.model.errors import ConfigError, StoreError
from mailsvc.model.logs import log
from mailsvc.model.text import fold
from mailsvc.store.backend import DatabaseBackend
from mailsvc.store.signals import AnySignal
from mailsvc.store.sqlite.signals import SignalPipes

T = TypeVar("T")

#: The first SQLite version that has RETURNING.
_OLDEST = (3, 35)
_LOCK_SECONDS = 10
_WRITER_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    # After a burst, the log shrinks back to this.
    "journal_size_limit = 16777216",
    "cache_size = -8000",
)
_UNAVAILABLE = frozenset(
    getattr(sqlite3, f"SQLITE_{name}")
    for name in "BUSY CANTOPEN CORRUPT FULL IOERR LOCKED NOMEM NOTADB PROTOCOL READONLY".split()  # noqa: SIM905
)

WAS_EMPTY = "had length 0, so a new database starts in it; if it held mail, restore a backup"


class Sqlite(DatabaseBackend):
    def __init__(self, database: str | None) -> None:
        self.file = Path(database).resolve() if database and database != ":memory:" else None
        self.durable = self.file is not None
        self.location = str(self.file or ":memory:")
        self._thread = ThreadPoolExecutor(1, "mailsvc-commit")
        self._lock = asyncio.Lock()
        self._pipes = SignalPipes(Path(f"{self.file}-signals")) if self.file else None
        self._conn: Connection | None = None
        self._writes = create_engine(
            "sqlite://", creator=lambda: self._driver, poolclass=StaticPool, hide_parameters=True
        )
        self._reads = create_async_engine(
            URL.create("sqlite+aiosqlite", database=self.location),
            connect_args={"isolation_level": None, "timeout": _LOCK_SECONDS},
            hide_parameters=True,
            **({"pool_size": 4, "max_overflow": 4} if self.file else {}),
        )
        event.listen(self._reads.sync_engine, "begin", lambda conn: conn.exec_driver_sql("BEGIN"))
        event.listen(self._reads.sync_engine, "connect", _prepare_reader)

    @property
    def engines(self) -> list[Engine]:
        return [self._writes, self._reads.sync_engine]

    @property
    def misses_signals(self) -> bool:
        return self._pipes is not None and not self._pipes.is_open

    async def open(self, on_signal: Callable[[AnySignal], None]) -> None:
        _require_usable_library()
        with _as_store_errors():
            if self.file and not self.file.exists():
                self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.file.touch(0o600)
            elif self.file and not self.file.stat().st_size:
                log(logging.WARNING, f"the database file {WAS_EMPTY}", file=self.file)
            self._driver = sqlite3.connect(
                self.location, timeout=0, isolation_level=None, check_same_thread=False
            )
            try:
                for pragma in _WRITER_PRAGMAS:
                    await self._when_unlocked(f"PRAGMA {pragma}")
            except BaseException:
                self._driver.close()
                raise
            _add_functions(self._driver)
            self._conn = self._writes.connect()
            # SQLAlchemy sees one endless transaction. `write` begins and commits on the driver.
            self._conn.begin()
        if self._pipes:
            self._pipes.open(on_signal)

    async def read(self, work: Callable[[Connection], T]) -> T:
        with _as_store_errors():
            if self.file is None:
                assert self._conn
                async with self._lock:
                    return work(self._conn)
            async with self._reads.connect() as conn:
                return await conn.run_sync(work)

    async def write(
        self, work: Callable[[Connection], Collection[AnySignal]], *, heavy: bool
    ) -> None:
        assert self._conn
        off_loop = asyncio.get_running_loop().run_in_executor
        async with self._lock:
            with _as_store_errors():
                # IMMEDIATE, because a deferred transaction fails at its first write if the file is
                # locked.
                await self._when_unlocked("BEGIN IMMEDIATE")
                try:
                    conn = self._conn
                    signals = await off_loop(self._thread, work, conn) if heavy else work(conn)
                    await off_loop(self._thread, self._driver.commit)
                except Exception:
                    with suppress(sqlite3.Error):
                        self._driver.rollback()
                    raise
        if self._pipes and signals:
            self._pipes.send(signals)

    async def find_damage(self) -> str | None:
        def check() -> str:
            with closing(sqlite3.connect(self.location, timeout=_LOCK_SECONDS)) as driver:
                try:
                    return str(driver.execute("PRAGMA integrity_check(1)").fetchone()[0])
                except sqlite3.DatabaseError as error:
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_CORRUPT:
                        raise
                    return str(error)

        with _as_store_errors():
            verdict = await asyncio.to_thread(check)
        return None if verdict == "ok" else verdict.splitlines()[-1]

    async def close(self) -> None:
        if self._pipes:
            self._pipes.close()
        await self._reads.dispose()
        self._thread.shutdown()
        if self._conn:
            self._conn.close()
            self._writes.dispose()
            self._conn = None

    async def _when_unlocked(self, statement: str) -> None:
        """Retries while the file is locked. SQLite's own timeout would block the loop."""
        started = time.monotonic()
        while True:
            try:
                self._driver.execute(statement).close()
                return
            except sqlite3.OperationalError as error:
                waited = time.monotonic() - started
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or waited > _LOCK_SECONDS:
                    raise
            await asyncio.sleep(0.001 if waited < 2 else 0.01)


def _require_usable_library() -> None:
    ours = f"this Python has SQLite {sqlite3.sqlite_version}"
    fix = "use a newer Python build (`uv python install` gets one), the Docker image or PostgreSQL"
    if sqlite3.sqlite_version_info < _OLDEST:
        raise ConfigError(f"{ours}, and mailsvc needs {_OLDEST[0]}.{_OLDEST[1]} or newer: {fix}")
    with closing(sqlite3.connect(":memory:")) as driver:
        try:
            # Before 3.38 these were an option of the build.
            driver.execute("SELECT * FROM json_each('[]')")
        except sqlite3.OperationalError:
            raise ConfigError(f"{ours} without the JSON functions mailsvc needs: {fix}") from None
        try:
            driver.execute("CREATE VIRTUAL TABLE probe USING fts5(text)")
        except sqlite3.OperationalError:
            raise ConfigError(f"{ours} without FTS5, which search needs: {fix}") from None


def _prepare_reader(driver: Any, _record: object) -> None:
    _add_functions(driver)
    cursor = driver.cursor()
    cursor.execute("PRAGMA query_only = ON")
    cursor.close()


def _add_functions(driver: Any) -> None:
    # SQLite's lower() knows only ASCII.
    driver.create_function("unicode_lower", 1, lambda text: text and text.lower())
    driver.create_function("fold", 1, lambda text: text and fold(text))


@contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except exc.TimeoutError:
        raise StoreError("too many reads are waiting") from None
    except OSError as error:
        raise StoreError(error.strerror or str(error)) from None
    except (sqlite3.Error, exc.DBAPIError) as error:
        cause = getattr(error, "orig", error)
        code = getattr(cause, "sqlite_errorcode", 0)
        # `mailsvc copy-db` seals its source with triggers, whose message says so.
        if code & 0xFF in _UNAVAILABLE or code == sqlite3.SQLITE_CONSTRAINT_TRIGGER:
            raise StoreError(str(cause)) from None
        raise
