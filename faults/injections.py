"""The faults, one method each. A fault lasts a while and is then undone; several may overlap."""

import asyncio
import random
import signal
import sqlite3
import struct
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from faults.clients import Client
from faults.mail_server import MailServer
from faults.nodes import Node
from faults.plan import Fault
from faults.traffic import Traffic
from faults.vendor import Vendor
from tests.support.postgres import PostgresServer

T = TypeVar("T")

_CUT_CONNECTIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = 'mailsvc' AND backend_type = 'client backend'
"""
#: The longest wait for mail to reach the point at which a fault is aimed.
_AIM_SECONDS = 2
_TAKEOVER_SECONDS = 8
_HEAVY_SECONDS = 30


class Injector:
    def __init__(
        self,
        nodes: Sequence[Node],
        server: MailServer,
        vendor: Vendor,
        database: PostgresServer | Path,
        operator: Client,
        traffic: Traffic,
        clock_file: Path,
        lease_seconds: float,
    ) -> None:
        self._nodes = nodes
        self._apis = [node for node in nodes if node.port]
        self._workers = [node for node in nodes if not node.port]
        self._server = server
        self._vendor = vendor
        self._traffic = traffic
        self._clock_file = clock_file
        self._clock_lock = asyncio.Lock()
        self._database = database
        self._postgres = database if isinstance(database, PostgresServer) else None
        self._operator = operator
        self._lease = lease_seconds
        self._database_lock = asyncio.Lock()
        self._toggle_lock = asyncio.Lock()

    async def inject(self, fault: Fault) -> None:
        """Calls the method with the kind's name: `kill-worker` is `_kill_worker`."""
        method: Callable[[random.Random], Awaitable[None]]
        method = getattr(self, f"_{fault.kind.replace('-', '_')}")
        await method(random.Random(fault.seed))

    async def _kill_worker(self, rng: random.Random) -> None:
        """Half the time, just as the server has taken a message and is about to say so."""
        node = rng.choice(self._workers)
        async with node.lock:
            if rng.random() < 0.5:
                with self._stalling([node], "dot"):
                    await _until(lambda: self._server.stalled[node.name], _AIM_SECONDS)
                    await node.kill()
            await node.kill()
            await node.start()

    async def _kill_api(self, rng: random.Random) -> None:
        node = rng.choice(self._apis)
        async with node.lock:
            await node.kill()
            await node.start()

    async def _freeze(self, rng: random.Random) -> None:
        """Freezes a node at any moment, perhaps in a transaction, and often past its leases."""
        node = rng.choice(self._nodes)
        async with node.lock:
            with node.frozen():
                await asyncio.sleep(self._lease * rng.uniform(0.5, 1.5))

    async def _freeze_sending(self, rng: random.Random) -> None:
        """Freezes a worker in the middle of a send, until another worker has sent that mail."""
        node, server = rng.choice(self._workers), self._server
        async with node.lock, AsyncExitStack() as frozen:
            with self._stalling([node], rng.choice(["rcpt", "dot"])):
                await _until(lambda: server.stalled[node.name], _AIM_SECONDS)
                async with self._between_transactions():
                    frozen.enter_context(node.frozen())
                    await asyncio.sleep(0.1)
                held = {to: len(server.offers[to]) for to in server.stalled[node.name]}
            await asyncio.sleep(self._lease)
            await _until(
                lambda: all(len(server.offers[to]) > seen for to, seen in held.items()),
                _TAKEOVER_SECONDS,
            )
            await asyncio.sleep(0.2)

    async def _full_disk(self, rng: random.Random) -> None:
        seconds = rng.uniform(0.3, 1.2)
        if postgres := self._postgres:
            async with self._database_lock:
                await _in_thread(lambda: postgres.configure(default_transaction_read_only="on"))
                await asyncio.sleep(seconds)
                await _in_thread(lambda: postgres.configure(default_transaction_read_only="off"))
            return
        async with AsyncExitStack() as full:
            for node in self._nodes:
                await full.enter_async_context(node.lock)
            for node in self._nodes:
                full.enter_context(node.disk_full())
            await asyncio.sleep(seconds)

    async def _restart_database(self, rng: random.Random) -> None:
        assert self._postgres
        async with self._database_lock:
            await _in_thread(self._postgres.stop)
            await asyncio.sleep(rng.uniform(0, 0.5))
            await _in_thread(self._postgres.start)

    async def _cut_connections(self, rng: random.Random) -> None:
        postgres = self._postgres
        assert postgres
        async with self._database_lock:
            for _ in range(rng.randint(1, 4)):
                await _in_thread(lambda: postgres.sql(_CUT_CONNECTIONS))
                await asyncio.sleep(rng.uniform(0, 0.2))

    async def _toggle(self, rng: random.Random) -> None:
        async with self._toggle_lock:
            await self._operator.call("PATCH", "/settings", {"queue_delivery": False})
            await asyncio.sleep(rng.uniform(1, 3))
            await self._operator.call("PATCH", "/settings", {"queue_delivery": True})

    async def _smtp_stall(self, rng: random.Random) -> None:
        with self._stalling(self._nodes, rng.choice(["rcpt", "dot"])):
            await asyncio.sleep(self._lease * rng.uniform(0.5, 1.5))

    async def _smtp_drop(self, rng: random.Random) -> None:
        self._server.dropping += 1
        await asyncio.sleep(rng.uniform(0.3, 1.5))
        self._server.dropping -= 1

    async def _smtp_defer(self, rng: random.Random) -> None:
        self._server.deferring += 1
        await asyncio.sleep(rng.uniform(0.3, 1.5))
        self._server.deferring -= 1

    async def _api_stall(self, rng: random.Random) -> None:
        self._vendor.stalling += 1
        await asyncio.sleep(self._lease * rng.uniform(0.5, 1.5))
        self._vendor.stalling -= 1

    async def _api_drop(self, rng: random.Random) -> None:
        self._vendor.dropping += 1
        await asyncio.sleep(rng.uniform(0.3, 1.5))
        self._vendor.dropping -= 1

    async def _api_throttle(self, rng: random.Random) -> None:
        self._vendor.throttling += 1
        await asyncio.sleep(rng.uniform(0.3, 1.5))
        self._vendor.throttling -= 1

    async def _clock_step(self, rng: random.Random) -> None:
        """Forward or back by several leases, and then the other way."""
        async with self._clock_lock:
            self._shift_clock(rng.choice([-1, 1]) * self._lease * rng.uniform(1, 3))
            await asyncio.sleep(rng.uniform(1, 3))
            self._shift_clock(0)

    async def _heavy(self, rng: random.Random) -> None:
        with closing(self._operator.with_timeout(_HEAVY_SECONDS)) as client:
            await self._traffic.send_heavy(client, rng)

    async def _upgrade(self, rng: random.Random) -> None:
        """With work waiting: node by node on PostgreSQL, and all at once on SQLite."""
        await self._operator.call("POST", "/queue/pause", {})
        await asyncio.sleep(2)
        await self._operator.call("POST", "/queue/resume", {})
        nodes = rng.sample(self._nodes, len(self._nodes))
        for group in [[node] for node in nodes] if self._postgres else [nodes]:
            await asyncio.gather(*(node.kill(signal.SIGTERM) for node in group))
            for node in group:
                node.checkout = None
            await asyncio.gather(*(node.start() for node in group))
            await asyncio.sleep(2)

    def _shift_clock(self, seconds: float) -> None:
        with self._clock_file.open("r+b") as file:
            file.write(struct.pack("q", round(seconds * 1e9)))

    @asynccontextmanager
    async def _between_transactions(self) -> AsyncIterator[None]:
        """Holds the write lock of SQLite, since a node frozen with it would block all others."""
        if isinstance(self._database, PostgresServer):
            yield
            return
        with closing(sqlite3.connect(self._database, timeout=0, isolation_level=None)) as conn:

            def is_locked() -> bool:
                with suppress(sqlite3.OperationalError):
                    conn.execute("BEGIN IMMEDIATE")
                return conn.in_transaction

            await _until(is_locked, _TAKEOVER_SECONDS)
            yield

    @contextmanager
    def _stalling(self, nodes: Sequence[Node], stage: str) -> Iterator[None]:
        self._server.stalls += [(node.name, stage) for node in nodes]
        try:
            yield
        finally:
            for node in nodes:
                self._server.stalls.remove((node.name, stage))


async def _until(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)


async def _in_thread(work: Callable[[], T]) -> T:
    """Waits for `work` even if cancelled, so that it cannot start a server after the clean-up."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.wait([running])
