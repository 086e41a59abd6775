"""PostgreSQL through asyncpg. No wait is unbounded, and a lost connection is replaced."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from sqlalchemy import URL, Connection, Engine, text
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from mailsvc.model.errors import StoreError
from mailsvc.store.backend import CollisionError, DatabaseBackend
from mailsvc.store.postgres import errors
from mailsvc.store.postgres.connections import APPLICATION, PostgresConnections
from mailsvc.store.postgres.signals import CHANNEL, SignalListener
from mailsvc.store.postgres.url import read_url
from mailsvc.store.signals import AnySignal

T = TypeVar("T")

#: Multiples of the URL's `timeout`: the limit for heavy work, and for an idle transaction.
_HEAVY, _STALLED = 6, 0.5
#: Our own limit is this much longer than the server's, so that the server times out first.
_GRACE = 1.1
_NO_SCHEMA = (
    "the schema that the URL or the role's search_path names does not exist, or the role may not "
    "use it: run CREATE SCHEMA, or GRANT USAGE and CREATE on it"
)
_NOTIFY = text(f"SELECT pg_notify('{CHANNEL}', :message)")
_SET_STATEMENT_TIMEOUT = text("SELECT set_config('statement_timeout', :milliseconds, true)")
# idle_in_transaction_session_timeout misses a client that froze between the messages of one
# statement, since the server counts that session as active.
_END_STALLED_SESSIONS = text(f"""
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user
  AND application_name = '{APPLICATION}' AND state = 'active' AND wait_event_type = 'Client'
  AND backend_xid IS NOT NULL AND state_change < now() - make_interval(secs => :seconds)
""")
# A cached plan made while a table was empty is still used after a burst has filled it. So allow
# only index scans, which can stop early. JIT only costs time here.
_PLANNER_SETTINGS = {"enable_seqscan": "off", "enable_bitmapscan": "off", "jit": "off"}


class Postgres(DatabaseBackend):
    def __init__(self, url: URL) -> None:
        target = read_url(url)
        self.location = target.location
        self._timeout = target.timeout
        self._connections = PostgresConnections(target)
        self._listener = SignalListener(self._connections)
        self._writes = self._engine("READ COMMITTED", size=1, overflow=0)
        self._reads = self._engine("REPEATABLE READ", size=4, overflow=4)
        self._stalls_checked_at = time.monotonic()

    @property
    def engines(self) -> list[Engine]:
        return [self._writes.sync_engine, self._reads.sync_engine]

    @property
    def misses_signals(self) -> bool:
        return not self._listener.is_started

    async def open(self, on_signal: Callable[[AnySignal], None]) -> None:
        try:
            # The first connection finds out whether there is a pooler.
            with self._time_limit(self._timeout + self._connections.target.connect_timeout):
                async with self._writes.connect() as conn:
                    schema = await conn.scalar(text("SELECT current_schema()"))
            if schema is None:
                raise StoreError(_NO_SCHEMA)
            await self._listener.start(on_signal)
        except (*errors.FAILURES, ValueError, OverflowError) as error:
            raise StoreError(self._with_advice(errors.describe(error))) from None

    async def read(self, work: Callable[[Connection], T]) -> T:
        for last_try in (False, True):
            try:
                with self._time_limit(self._timeout):
                    async with self._reads.connect() as conn:
                        return await conn.run_sync(work)
            except errors.FAILURES as error:
                if last_try or not errors.is_disconnect(error):
                    raise errors.classified(error) from None
        raise AssertionError("unreachable")

    async def write(
        self, work: Callable[[Connection], Collection[AnySignal]], *, heavy: bool
    ) -> None:
        committing = False

        def transact(conn: Connection, restart_limit: Callable[[float], None]) -> None:
            nonlocal committing
            self._end_stalled_sessions(conn)
            if heavy:
                conn.execute(
                    _SET_STATEMENT_TIMEOUT, {"milliseconds": str(_ms(self._timeout * _HEAVY))}
                )
                restart_limit(self._timeout * _HEAVY)
            if signals := work(conn):
                conn.execute(_NOTIFY, {"message": self._listener.message(signals)})
            committing = True
            conn.commit()

        try:
            with self._time_limit(self._timeout) as restart_limit:
                async with self._writes.connect() as conn:
                    await conn.run_sync(transact, restart_limit)
        except errors.FAILURES as error:
            state = errors.sqlstate(error)
            # A pooled connection may have died unnoticed. Retrying is safe only before COMMIT is
            # sent.
            if state in errors.COLLISIONS or (errors.is_disconnect(error) and not committing):
                raise CollisionError(errors.describe(error)) from None
            if state == errors.READ_ONLY:
                # After a failover the same name leads to the new primary.
                await self._writes.dispose()
            raise errors.classified(error) from None

    async def close(self) -> None:
        await self._listener.stop()
        await asyncio.gather(self._writes.dispose(), self._reads.dispose())
        self._connections.terminate_all()

    def _with_advice(self, cause: str) -> str:
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            fix = "name the file of the server's certificate authority with sslrootcert=FILE"
            if self._connections.target.wants_binding:
                fix += ", or take channel_binding=require out of the URL to do without the check"
            return f"{cause}; {fix}"
        if "unrecognized configuration parameter" in cause or "unsupported startup param" in cause:
            return f"{cause}; take it out of the URL"
        return cause

    def _engine(self, isolation: str, *, size: int, overflow: int) -> AsyncEngine:
        limits = {
            "statement_timeout": _ms(self._timeout),
            "idle_in_transaction_session_timeout": _ms(self._timeout * _STALLED),
        }
        return create_async_engine(
            "postgresql+asyncpg://",
            async_creator=partial(self._connections.connect, {**limits, **_PLANNER_SETTINGS}),
            isolation_level=isolation,
            hide_parameters=True,
            pool_size=size,
            max_overflow=overflow,
            pool_timeout=self._timeout / 2,
            pool_use_lifo=True,
        )

    @contextmanager
    def _time_limit(self, seconds: float) -> Iterator[Callable[[float], None]]:
        """A time limit for the block. It yields a function that restarts the limit.

        Cancelling a statement needs a responsive server, so at the limit this drops every
        connection instead, the listener's too: they all lead to the same server.
        """
        call_later, expired = asyncio.get_running_loop().call_later, False

        def expire() -> None:
            nonlocal expired
            expired = True
            self._connections.terminate_all()
            # Keep the timer going: a connection that was still being made may hang too.
            restart_limit(seconds)

        timer = call_later(seconds * _GRACE, expire)

        def restart_limit(seconds: float) -> None:
            nonlocal timer
            timer.cancel()
            timer = call_later(seconds * _GRACE, expire)

        try:
            yield restart_limit
        except Exception:
            if expired:
                raise StoreError(errors.NO_ANSWER) from None
            raise
        finally:
            timer.cancel()

    def _end_stalled_sessions(self, conn: Connection) -> None:
        """Ends other nodes' frozen sessions, to free their locks.

        It runs before a write, since only writes wait for those locks. An idle node never runs it.
        """
        seconds = self._timeout * _STALLED
        if time.monotonic() - self._stalls_checked_at > seconds:
            self._stalls_checked_at = time.monotonic()
            try:
                conn.execute(_END_STALLED_SESSIONS, {"seconds": seconds})
            except errors.FAILURES as error:
                # Some hosts forbid it, which is no reason to fail the write.
                if errors.is_disconnect(error):
                    raise
            conn.rollback()


def _ms(seconds: float) -> int:
    return max(round(seconds * 1000), 1)
