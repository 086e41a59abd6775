"""A provider's state in this process: connections in use, circuit breaker and rate limiter.

An attempt needs a `Permit` from here before it may send.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from mailsvc.model.clock import DAY, Clock
from mailsvc.model.emails import Priority
from mailsvc.providers import calling, queries
from mailsvc.providers.breaker import Breaker
from mailsvc.providers.contract import Fault, Outgoing, Provider, Result, Stage
from mailsvc.providers.kinds import find_kind
from mailsvc.providers.pace import Pace, backdated
from mailsvc.providers.spec import ProviderSpec
from mailsvc.providers.suspicion import Offered, Suspicion, Verdict
from mailsvc.queue.handler import Capacity
from mailsvc.store.transaction import (
    Signal,
    after_commit,
    monotonic,
    now,
    on_rollback,
    signal,
    wall_offset,
)

_BEFORE_THE_MESSAGE = (Stage.DNS, Stage.CONNECT, Stage.TLS, Stage.AUTH)
_TOO_LARGE = "Send smaller `attachments`, or raise `max_bytes` if the provider takes more."


@dataclass(frozen=True, slots=True)
class ProcessContext:
    """What all active providers in a process share."""

    clock: Clock
    #: Names this process in the lease on a provider with a rate.
    holder: str
    lease: int
    #: Closes a provider in the background.
    dispose: Callable[[Provider, str], None]


@dataclass(slots=True)
class _Instance:
    """The plug-in object for one version of the settings. It is closed when its sends end."""

    provider: Provider
    spec: ProviderSpec
    users: int = 0
    retired: bool = False


class ActiveProvider:
    def __init__(self, process: ProcessContext, spec: ProviderSpec, provider: Provider) -> None:
        self.name = spec.name
        self.process = process
        self.breaker = Breaker()
        self.pace: Pace | None = None
        self.busy = 0
        #: The number of attempts waiting to fail over to it. They go before newly claimed jobs.
        self.waiters = 0
        self.freed = asyncio.Event()
        self._instance: _Instance | None = None
        self._published: tuple[str, str | None] | None = None
        self._holds_pace = False
        self.install(spec, provider)

    def install(self, spec: ProviderSpec, provider: Provider) -> None:
        self.retire()
        self.spec = spec
        self.delivers = find_kind(spec.kind).delivers
        self.instance = self._instance = _Instance(provider, spec)
        self.breaker = Breaker()
        self.suspicion = Suspicion()
        self._published = None
        if spec.rate != (self.pace and self.pace.rate):
            self.pace = Pace(spec.rate) if spec.rate else None
            self._holds_pace = False

    def retire(self) -> None:
        if self._instance:
            self._instance.retired = True
            self.release_instance(self._instance, 0)
            self._instance = None

    def release_instance(self, instance: _Instance, users: int) -> None:
        instance.users -= users
        if instance.retired and not instance.users:
            self.process.dispose(instance.provider, self.name)

    def capacity(
        self, conn: Connection, priority: int, *, is_waiter: bool = False, held: bool = False
    ) -> Capacity:
        """How many sends may start now. With no slots and not `busy`, try the next provider.

        `held` asks for mail that was kept back, of which a suspected provider gets only probes.
        """
        ready_at, probe_at = self.breaker.ready_at(), self.suspicion.ready_at() if held else 0
        if ready_at is None or probe_at is None:
            return Capacity(0)
        if (ready_at := max(ready_at, probe_at)) > monotonic(conn):
            return Capacity(0, ready_at + wall_offset(conn))
        free = self.spec.connections - self.busy - (0 if is_waiter else self.waiters)
        only_probes = self.breaker.is_open or (held and self.suspicion.hold is not None)
        if free <= 0:
            return Capacity(0, busy=not only_probes)
        slots = 1 if only_probes else free
        if self.pace is None:
            return Capacity(slots)
        holder, lease_left, spent = queries.lock_pace(conn, self.name)
        if holder != self.process.holder or not self._holds_pace:
            lease_left, spent = self._correct_future_times(conn, holder, lease_left, spent)
            if holder != self.process.holder and lease_left > 0:
                self._holds_pace = False
                theirs = Pace(self.pace.rate)
                theirs.load(spent, wall_offset(conn))
                if not (capacity := _paced(conn, theirs, priority)).busy and not capacity.slots:
                    return capacity
                return Capacity(0, now(conn) + lease_left, busy=True)
            self.pace.load(spent, wall_offset(conn))
        capacity = _paced(conn, self.pace, priority)
        return Capacity(slots) if capacity.slots > slots else capacity

    def take(
        self, conn: Connection, priority: int, count: int, *, held: bool = False
    ) -> list["Permit"]:
        """Takes slots that `capacity` reported in this transaction. A rollback releases them."""
        bulk = priority == Priority.BULK
        permits = [Permit(self, bulk, monotonic(conn), held=held) for _ in range(count)]
        for permit in permits:
            on_rollback(conn, permit.release)
        if self.pace:
            self._save_pace(conn, self.process.lease)
            self._holds_pace = True
        return permits

    def release_rate_lease(self, conn: Connection) -> None:
        """Releases the lease on a rate-limited provider, so that another process can use it."""
        is_done = self.pace and self._holds_pace and not self.busy
        if is_done and queries.lock_pace(conn, self.name).holder == self.process.holder:
            self._save_pace(conn, 0)
            signal(conn, Signal.JOBS)

    def publish_health(self, conn: Connection) -> None:
        """Saves the provider's health for other processes to show, if it has changed."""
        if not self.breaker.has_news:
            return
        last_failure = self.breaker.last_failure
        state = "down" if self.breaker.is_open else "failing" if last_failure else "ok"
        if last_failure and last_failure.fault in (Fault.QUOTA, Fault.THROTTLED):
            state = "held"
        elif self.suspicion.deferral and not self.breaker.is_open:
            state, last_failure = "down", self.suspicion.deferral
        health = (state, last_failure.reply if last_failure else None)
        if health != self._published:
            queries.save_health(
                conn, self.name, *health, last_failure.hint if last_failure else None
            )
            after_commit(conn, partial(setattr, self, "_published", health))

    def _save_pace(self, conn: Connection, lease: int) -> None:
        assert self.pace
        spent = self.pace.dump(monotonic(conn), wall_offset(conn))
        queries.save_pace(conn, self.name, self.process.holder, lease, spent)

    def _correct_future_times(
        self, conn: Connection, holder: str, lease_left: int, spent: str
    ) -> tuple[int, str]:
        """Corrects times saved before the clock was set back, which would otherwise stall mail."""
        if (corrected := backdated(spent, now(conn))) != spent:
            lease_left = min(lease_left, self.process.lease)
            queries.save_pace(conn, self.name, holder, lease_left, corrected)
        return lease_left, corrected


class Permit:
    """The right to send one email once: it holds a connection and a share of the rate."""

    def __init__(self, active: ActiveProvider, bulk: bool, started: int, *, held: bool) -> None:
        self.active = active
        self.provider = active.instance.provider
        self.spec = active.instance.spec
        self._instance = active.instance
        self._breaker = active.breaker
        self._pace = active.pace
        self._bulk = bulk
        self._probe = self._breaker.admit()
        self._suspicion = active.suspicion
        self._hold = self._suspicion.hold
        self._probes_hold = held and self._suspicion.admit()
        self._was_offered = False
        self._released = False
        active.busy += 1
        self._instance.users += 1
        if self._pace:
            self._pace.start(started, bulk=bulk)

    @property
    def probe_at(self) -> int | None:
        """The instant at which the provider is next tried, if its breaker is open."""
        if not self._breaker.is_open:
            return None
        clock, ready_at = self.active.process.clock, self._breaker.ready_at()
        return clock.now() + ready_at - clock.monotonic() if ready_at else 0

    async def offer(self, mail: Outgoing, handover: calling.Handover) -> dict[str, Result]:
        if (most := self.spec.max_bytes) and len(mail.data) > most:
            words = f"the message has {len(mail.data):,} bytes, and max_bytes is {most:,}"
            return mail.for_all(Result(words, Fault.TOO_LARGE, hint=_TOO_LARGE))
        clock = self.active.process.clock
        started = clock.monotonic()
        if self._pace is None and self.active.pace and self._instance is self.active.instance:
            # A further group of recipients is a further message, which later mail must wait for.
            self._pace = self.active.pace
            self._pace.start(started, bulk=self._bulk)
        results = await calling.offer(self.provider, self.spec, mail, handover)
        self._breaker.record(mail.id, results.values(), clock.monotonic(), probe=self._probe)
        self._probe, self._was_offered = False, True
        if self._pace and any(map(_was_counted, results.values())):
            accepted = any(result.fault is None for result in results.values())
            self._pace.finish(started, clock.monotonic(), bulk=self._bulk, accepted=accepted)
            self._pace = None
        return results

    def judge(self, offered: Offered, results: Mapping[str, Result]) -> Verdict | None:
        """What the answers to all of this permit's offers say about the account, if anything."""
        found = self._suspicion.judge(offered, results, self._hold)
        return Verdict(self.active.name, *found, self._hold) if found else None

    def release(self) -> None:
        if self._released:
            return
        self._released = True
        if self._probe:
            self._breaker.withdraw()
        if self._pace:
            self._pace.withdraw(bulk=self._bulk)
        active = self.active
        if self._probes_hold:
            self._suspicion.end_probe(active.process.clock.monotonic(), was_sent=self._was_offered)
        active.busy -= 1
        active.release_instance(self._instance, 1)
        if active.waiters:
            active.freed.set()
            active.freed = asyncio.Event()


def _was_counted(result: Result) -> bool:
    """Whether the provider saw the message, and so counted it against its rate."""
    return result.stage not in _BEFORE_THE_MESSAGE and result.fault is not Fault.UNSUPPORTED


def _paced(conn: Connection, pace: Pace, priority: int) -> Capacity:
    slots, until = pace.capacity(monotonic(conn), bulk=priority == Priority.BULK)
    if until is not None:
        until += wall_offset(conn)
    # A provider at its rate is waited for; one whose daily quota is spent is skipped.
    return Capacity(slots, until, busy=not slots and pace.rate.period < DAY)
