"""Signals between processes by LISTEN/NOTIFY. The listener reconnects when it is cut off."""

import asyncio
import logging
import re
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress

from mailsvc.model.logs import log
from mailsvc.store.postgres.connections import PostgresConnection, PostgresConnections
from mailsvc.store.signals import AnySignal, Signal, read_signals, write_signals

CHANNEL = "mailsvc"
_RETRY_SECONDS = 0.5
_FROM_A_NODE = re.compile(r"([0-9a-f]{16}) ([a-z0-9 ]+)")


class SignalListener:
    def __init__(self, connections: PostgresConnections) -> None:
        self._connections = connections
        self._name = secrets.token_hex(8)
        self._task: asyncio.Task[None] | None = None

    @property
    def is_started(self) -> bool:
        return self._task is not None

    def message(self, signals: Collection[AnySignal]) -> str:
        return f"{self._name} {write_signals(signals)}"

    async def start(self, on_signal: Callable[[AnySignal], None]) -> None:
        if self._connections.pooled and not self._connections.target.listen_dsn:
            # Through a pooler, LISTEN would stay on a server connection that other clients get.
            log(
                logging.WARNING,
                "the database is behind a pooler, so other processes' work and settings are only "
                "noticed within max_idle_seconds: add listen_host or listen_port to its URL",
            )
            return
        session = await self._listen(on_signal)
        self._task = asyncio.create_task(self._keep_listening(session, on_signal))

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _listen(self, on_signal: Callable[[AnySignal], None]) -> PostgresConnection:
        def receive(_session: object, _pid: int, _channel: str, message: str) -> None:
            node = _FROM_A_NODE.fullmatch(message)
            if node is None:
                # An application's own NOTIFY announces a job, whatever it says.
                on_signal(Signal.JOBS)
            elif node[1] != self._name:
                for what in read_signals(node[2]):
                    on_signal(what)

        session = await self._connections.connect_to_listen()
        try:
            async with asyncio.timeout(self._connections.target.connect_timeout):
                await session.add_listener(CHANNEL, receive)
        except BaseException:
            session.terminate()
            raise
        return session

    async def _keep_listening(
        self, session: PostgresConnection, on_signal: Callable[[AnySignal], None]
    ) -> None:
        while True:
            try:
                await _until_closed(session)
            finally:
                session.terminate()
            log(logging.WARNING, "lost the database's wake-up channel; reconnecting")
            while session.is_closed():
                await asyncio.sleep(_RETRY_SECONDS)
                with suppress(Exception):
                    session = await self._listen(on_signal)
            # Signals sent while disconnected are lost, so act as if each had come.
            for what in Signal:
                on_signal(what)


async def _until_closed(session: PostgresConnection) -> None:
    closed = asyncio.Event()
    session.add_termination_listener(lambda _: closed.set())
    if not session.is_closed():
        await closed.wait()
