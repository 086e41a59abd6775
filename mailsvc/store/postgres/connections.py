"""Connections to PostgreSQL, set up alike whether they are direct or pass through a pooler."""

import asyncio
import socket
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import asyncpg

from mailsvc.model.errors import ConfigError
from mailsvc.store.postgres.url import PostgresUrl

APPLICATION = "mailsvc"
#: The first PostgreSQL version that has every setting that we apply.
_OLDEST = 11
_CLOSE_SECONDS = 1
#: A peer that has vanished is noticed in about half a minute, with no statement sent.
_IDLE, _INTERVAL, _PROBES = 15, 5, 3
_KEEPALIVE = {
    "TCP_KEEPIDLE": _IDLE,
    "TCP_KEEPALIVE": _IDLE,  # macOS's name for it
    "TCP_KEEPINTVL": _INTERVAL,
    "TCP_KEEPCNT": _PROBES,
}
_SERVER_KEEPALIVE = {
    "tcp_keepalives_idle": _IDLE,
    "tcp_keepalives_interval": _INTERVAL,
    "tcp_keepalives_count": _PROBES,
}
#: Replaces `off`, which can lose commits. Other values concern standbys, so they are kept.
_SYNCHRONOUS_COMMIT = "coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on')"


class PostgresConnection(asyncpg.Connection):  # type: ignore[misc]
    #: SQL appended to each BEGIN. Behind a pooler, settings last for one transaction only.
    preamble = ""

    def __init__(self, protocol: Any, transport: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(protocol, transport, *args, **kwargs)
        self.socket = transport.get_extra_info("socket")
        # A Unix socket has no such options, and needs none.
        with suppress(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                if hasattr(socket, name):
                    self.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    async def execute(self, query: str, *args: Any, **options: Any) -> Any:
        if query.startswith("BEGIN"):
            query += self.preamble
        return await super().execute(query, *args, **options)

    async def close(self, *, timeout: float | None = None) -> None:
        """Closes within a time limit. The driver would wait for ever for a server that hangs."""
        try:
            with suppress(Exception):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await super().close()
        finally:
            self.terminate()


class PostgresConnections:
    def __init__(self, target: PostgresUrl) -> None:
        self.target = target
        self.pooled = target.pooled
        self._open: weakref.WeakSet[PostgresConnection] = weakref.WeakSet()

    async def connect(self, settings: Mapping[str, object]) -> PostgresConnection:
        async with asyncio.timeout(self.target.connect_timeout):
            while True:
                as_pooled = self.pooled
                session = await self._open_connection(self.target.dsn, prepares=not as_pooled)
                try:
                    if as_pooled or not await _is_pooled(session):
                        await _set_up(
                            session, {**settings, **self.target.settings}, pooled=as_pooled
                        )
                        return session
                except BaseException:
                    session.terminate()
                    raise
                self.pooled = True
                await session.close()

    async def connect_to_listen(self) -> PostgresConnection:
        return await self._open_connection(
            self.target.listen_dsn or self.target.dsn, prepares=False
        )

    def terminate_all(self) -> None:
        """Drops every connection. Whoever waits on one gets an error at once."""
        for session in list(self._open):
            session.terminate()

    async def _open_connection(self, dsn: str, *, prepares: bool) -> PostgresConnection:
        session: PostgresConnection = await asyncpg.connect(
            dsn,
            ssl=self.target.tls,
            timeout=self.target.connect_timeout,
            connection_class=PostgresConnection,
            # With no cache the driver names no statement, so none outlives its transaction.
            statement_cache_size=100 if prepares else 0,
            # One of the few start-up parameters that PgBouncer lets through.
            server_settings=None
            if "application_name=" in dsn
            else {"application_name": APPLICATION},
        )
        self._open.add(session)
        return session


async def _is_pooled(session: PostgresConnection) -> bool:
    """A pooler announces a made-up process id, which differs from the server's real one."""
    found = await session.execute(f"SELECT WHERE pg_backend_pid() = {session.get_server_pid():d}")
    return bool(found != "SELECT 1")


async def _set_up(
    session: PostgresConnection, settings: Mapping[str, object], *, pooled: bool
) -> None:
    if (version := session.get_server_version().major) < _OLDEST:
        raise ConfigError(
            f"the database server is PostgreSQL {version}, and mailsvc needs {_OLDEST} or newer"
        )
    encoding = session.get_settings().server_encoding
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise ConfigError(
            f"the database's encoding is {encoding}, which cannot hold all mail: "
            "create it with ENCODING 'UTF8'"
        )
    wanted = {**settings, **({} if pooled else _SERVER_KEEPALIVE)}
    values = {name: _literal(str(value)) for name, value in wanted.items()}
    values["synchronous_commit"] = _SYNCHRONOUS_COMMIT
    calls = ", ".join(f"set_config('{name}', {value}, {pooled})" for name, value in values.items())
    if pooled:
        session.preamble = f"; SELECT {calls}"
    else:
        await session.execute(f"SELECT {calls}")


def _literal(value: str) -> str:
    return "E'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
