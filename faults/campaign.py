"""One campaign on one database: starts everything, applies load and faults, gathers evidence."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from faults import evidence
from faults.checker import Violation, check
from faults.clients import Client
from faults.evidence import Evidence, Ledger
from faults.injections import Injector
from faults.mail_server import MailServer
from faults.nodes import CLOCK_FILE, CampaignError, Node
from faults.plan import NODES, Plan
from faults.traffic import Traffic
from faults.vendor import Vendor
from mailsvc.model.clock import Clock
from mailsvc.store.database import Database
from tests.support import postgres
from tests.support.processes import environment

_CLIENTS = 32
#: Clients slow down beyond this backlog, or the last mail would go after the last fault.
_BACKLOG = 1500
#: While a fault is waiting for its turn, each client still sends this often.
_TRICKLE_SECONDS = 0.25
#: Jobs that don't move for this long are stuck. Retries wait less, unless they failed 7 times.
_STUCK_SECONDS = 75


@dataclass(frozen=True, slots=True)
class Result:
    plan: Plan
    evidence: Evidence
    injected: Counter[str]
    violations: list[Violation]
    seconds: float


async def run_campaign(plan: Plan, folder: Path, say: Callable[[str], object]) -> Result:
    """`folder` gets the logs, and the SQLite file."""
    started, ledger, server = time.monotonic(), Ledger(), MailServer(plan.seed)
    async with AsyncExitStack() as running:
        place: postgres.PostgresServer | Path = folder / "mailsvc.db"
        url = f"sqlite:///{place}"
        if plan.database == "postgresql":
            if not postgres.programs():
                raise CampaignError(postgres.INSTALL)
            place = database_server = running.enter_context(postgres.PostgresServer())
            # The worst default that a server could have: mailsvc must override it.
            database_server.configure(synchronous_commit="off")
            database_server.sql("CREATE DATABASE mailsvc")
            url = database_server.url("mailsvc")
        await server.start()
        running.push_async_callback(server.stop)
        (folder / CLOCK_FILE).write_bytes(bytes(8))
        nodes = _nodes(plan, url, server.port, folder)
        for node in nodes:
            node.checkout = plan.upgrade_from
            running.push_async_callback(node.kill)
        async with asyncio.TaskGroup() as starting:
            for node in nodes:
                starting.create_task(node.start())

        ports = [node.port for node in nodes if node.port]
        operator, *clients = (
            running.enter_context(closing(Client(ports, ledger, first)))
            for first in range(1 + _CLIENTS)
        )
        load, vendor = _Load(plan, ledger, server, say), Vendor(plan.seed, server, ledger)
        injector = Injector(
            nodes,
            server,
            vendor,
            place,
            operator,
            load.traffic,
            folder / CLOCK_FILE,
            plan.lease_seconds,
        )
        if not plan.upgrade_from:
            await vendor.start(running, operator, ports)
        await load.traffic.prepare(operator)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(plan.faults_at_once):
                tasks.create_task(load.keep_injecting(injector))
            for client in clients:
                tasks.create_task(load.keep_sending(client))

        database = Database(url, Clock())
        running.push_async_callback(database.close)
        await database.open()
        limited = await database.read(evidence.count_limited)
        await load.traffic.lift_limit(operator)

        # Nothing is restarted or prodded from here on: the service must finish by itself.
        say("waiting for the queue to empty")
        await _drain(database)
        await vendor.events_posted()
        await _drain(database)
        rows, open_jobs = await database.read(
            lambda conn: (evidence.read_rows(conn), evidence.read_open_jobs(conn))
        )
    found = Evidence(
        ledger=ledger,
        offers=server.offers,
        rows=rows,
        open_jobs=open_jobs,
        # An upgrade does not count as a fault, so no repeat is allowed.
        faults=0 if plan.upgrade_from else load.injected.total(),
        limited=limited,
        crashes=[crash for node in nodes for crash in node.crashes],
    )
    return Result(plan, found, load.injected, check(found), time.monotonic() - started)


def _nodes(plan: Plan, url: str, smtp_port: int, folder: Path) -> list[Node]:
    def node(name: str) -> Node:
        settings = environment(  # type: ignore[no-untyped-call]
            database_url=url,
            data_dir=folder,
            # The server tells the nodes apart by their greetings.
            smtp_url=f"smtp://127.0.0.1:{smtp_port}?tls=none&connections=16&ehlo={name}.test",
            from_="shop@example.com",
            # Nothing connects to it: the vendor posts its events to the nodes' own ports.
            public_url="https://mail.example.com",
            lease_seconds=plan.lease_seconds,
        )
        return Node(name, settings, folder, plan.defect)

    apis, workers = NODES[plan.database]
    return [node(f"api{n}") for n in range(apis)] + [node(f"worker{n}") for n in range(workers)]


class _Load:
    """Keeps clients and faults in step, whatever the speed of the machine."""

    def __init__(
        self, plan: Plan, ledger: Ledger, server: MailServer, say: Callable[[str], object]
    ) -> None:
        self.traffic = Traffic(plan, ledger, server)
        self.injected: Counter[str] = Counter()
        self._messages = plan.messages
        self._ledger = ledger
        self._server = server
        self._say = say
        self._faults_left = deque(plan.schedule())
        self._next = 0

    async def keep_sending(self, client: Client) -> None:
        while self._next < self._messages:
            number, self._next = self._next, self._next + 1
            await self.traffic.send(client, number)
            is_early = self._faults_left and self._next > self._faults_left[0].at + _CLIENTS
            if is_early or len(self._ledger.emails) - len(self._server.offers) > _BACKLOG:
                await asyncio.sleep(_TRICKLE_SECONDS)
            # Hold back half of the remaining messages, so that later faults still meet load.
            while (
                self._faults_left and self._next >= (self._faults_left[0].at + self._messages) / 2
            ):
                await asyncio.sleep(0.01)

    async def keep_injecting(self, injector: Injector) -> None:
        while self._faults_left:
            if self._next < self._faults_left[0].at:
                await asyncio.sleep(0.005)
                continue
            fault = self._faults_left.popleft()
            self._say(f"{self._next:>7,} sent, {self._server.taken:>7,} arrived: {fault.kind}")
            await injector.inject(fault)
            self.injected[fault.kind] += 1


async def _drain(database: Database) -> None:
    last, changed_at = None, time.monotonic()
    while left := await database.read(evidence.count_unfinished):
        if left != last:
            last, changed_at = left, time.monotonic()
        elif time.monotonic() - changed_at > _STUCK_SECONDS:
            return
        await asyncio.sleep(0.2)
