"""The database. A query is a plain function of a `Connection`; this decides how it is run."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, TypeVarTuple

from sqlalchemy import URL, Connection, delete, insert, make_url
from sqlalchemy.exc import ArgumentError

from mailsvc.model.clock import SECOND, Clock
from mailsvc.model.errors import ConfigError, StoreError, UnavailableError
from mailsvc.store import schema
from mailsvc.store.backend import DatabaseBackend
from mailsvc.store.signals import AnySignal
from mailsvc.store.tables.emails import blobs
from mailsvc.store.transaction import Transaction
from mailsvc.store.writer import BeforeCommit, Write, Writer

T = TypeVar("T")
Item = TypeVar("Item")
Args = TypeVarTuple("Args")

_PROBE_EVERY = 5 * SECOND
#: After a failure the probe is as large as an email, since a full disk may still take a few pages.
_PROBE_BYTES_AFTER_FAILURE = 64 * 1024


class Database:
    def __init__(
        self, url: str | URL, clock: Clock, before_commit: BeforeCommit | None = None
    ) -> None:
        self.clock = clock
        self.backend = _backend_for(url)
        self.writer = Writer(self.backend, clock, self._notify_listeners, before_commit)
        self._listeners: dict[AnySignal, list[Callable[[], object]]] = {}
        self._is_open = False
        self._probing: asyncio.Task[None] | None = None
        self._probe_at = 0
        self._failures_probed = 0

    async def open(self, check: Callable[[Connection], object] | None = None) -> None:
        """`check` reads the database before anything is written, and may refuse it by raising."""
        try:
            await self.backend.open(self._notify_listeners)
            self._is_open = True
            if check:
                await self.read(check)
            await self.write_heavy(schema.upgrade)
        except StoreError as error:
            place = self.backend.location
            raise ConfigError(f"cannot open the database {place}: {error.cause}") from None

    async def close(self) -> None:
        self._is_open = False
        await self.writer.flush()
        await self.backend.close()

    def listen(self, what: AnySignal, listener: Callable[[], object]) -> None:
        """Calls `listener` when this process or another commits that signal."""
        self._listeners.setdefault(what, []).append(listener)

    def stop_listening(self, what: AnySignal, listener: Callable[[], object]) -> None:
        self._listeners[what].remove(listener)
        if not self._listeners[what]:
            del self._listeners[what]

    async def read(self, query: Callable[[Connection, *Args], T], *args: *Args) -> T:
        self._require_open()

        def work(conn: Connection) -> T:
            Transaction(self.clock).enter(conn)
            return query(conn, *args)

        return await self.backend.read(work)

    async def write(self, query: Callable[[Connection, *Args], T], *args: *Args) -> T:
        """Returns once the commit is on disk. If `query` raises, it has changed nothing.

        It shares a transaction with other writes and may be run again if one of them fails. It
        is committed even if the caller is cancelled meanwhile.
        """
        result: T = await self.write_together(_each, (query, args))
        return result

    async def write_heavy(self, query: Callable[[Connection, *Args], T], *args: *Args) -> T:
        """Like `write`, for slow work: it has its own transaction, and may run in a thread."""
        result: T = await self.write_together(_each, (query, args), heavy=True)
        return result

    async def write_together(
        self,
        query: Callable[[Connection, list[Item]], Sequence[T]],
        item: Item,
        *,
        heavy: bool = False,
    ) -> T:
        """Like `write`, but `query` gets the items of all waiting callers at once."""
        self._require_open()
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.writer.submit(Write(query, item, heavy, done))
        return await done

    async def check_writable(self) -> None:
        """Raises `UnavailableError` while writes fail.

        It makes a test write, because a load balancer may be keeping all real writes away.
        Concurrent callers share one, and a success is cached for a few seconds or until a write
        fails.
        """
        if (
            self.writer.failures == self._failures_probed
            and self.clock.monotonic() < self._probe_at
        ):
            return
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._probe())
            self._probing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._probing)

    async def _probe(self) -> None:
        failures = self.writer.failures
        size = 1 if failures == self._failures_probed else _PROBE_BYTES_AFTER_FAILURE
        await self.write_heavy(try_storing, size)
        self._failures_probed, self._probe_at = failures, self.clock.monotonic() + _PROBE_EVERY

    def _require_open(self) -> None:
        if not self._is_open:
            raise UnavailableError("the service is not running; use `async with MailService(…)`")

    def _notify_listeners(self, what: AnySignal) -> None:
        for listener in self._listeners.get(what, ()):
            listener()


def try_storing(conn: Connection, size: int) -> None:
    """Makes the commit write `size` bytes to disk, and leaves nothing behind."""
    digest = f"probe {os.urandom(8).hex()}"
    conn.execute(insert(blobs).values(digest=digest, data=os.urandom(size)))
    conn.execute(delete(blobs).where(blobs.c.digest == digest))


def _each(conn: Connection, calls: list[Any]) -> list[Any]:
    return [query(conn, *args) for query, args in calls]


def _backend_for(written: str | URL) -> DatabaseBackend:
    try:
        url = make_url(written)
    except (ArgumentError, ValueError):
        url = URL.create("unreadable")
    if url.get_backend_name() == "sqlite" and not url.host:
        from mailsvc.store.sqlite.backend import Sqlite

        return Sqlite(url.database)
    if url.get_backend_name() in ("postgresql", "postgres"):
        try:
            from mailsvc.store.postgres.backend import Postgres
        except ModuleNotFoundError:
            raise ConfigError(
                "PostgreSQL needs its driver: install mailsvc with its `postgres` extra"
            ) from None
        return Postgres(url)
    raise ConfigError(
        "MAILSVC_DATABASE_URL must look like sqlite:///path/to/file.db or "
        "postgresql://user:password@host/database"
    )
