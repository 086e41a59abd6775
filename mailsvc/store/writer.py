"""Group commit: whatever writes are waiting share one transaction and one flush to disk."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from sqlalchemy import Connection

from mailsvc.model.clock import Clock
from mailsvc.model.errors import StoreError
from mailsvc.model.logs import log
from mailsvc.store.backend import CollisionError, DatabaseBackend
from mailsvc.store.signals import AnySignal, Signal
from mailsvc.store.transaction import Transaction

_MOST_WRITES = 128
_COLLISIONS = 5
#: Event loop iterations between commits, in which writes gather. Under load this halves commits.
_GATHERING_TURNS = 5

#: Runs last in a transaction that adds jobs or frees slots, so a claim needs no commit of its own.
BeforeCommit: TypeAlias = Callable[[Connection], object]


@dataclass(slots=True)
class Write:
    #: Takes the connection and a list of items, and returns a result for each.
    apply: Callable[[Connection, list[Any]], Sequence[Any]]
    item: Any
    heavy: bool
    done: asyncio.Future[Any]


class Writer:
    def __init__(
        self,
        backend: DatabaseBackend,
        clock: Clock,
        on_signal: Callable[[AnySignal], None],
        before_commit: BeforeCommit | None,
    ) -> None:
        self._backend = backend
        self._clock = clock
        self._on_signal = on_signal
        self._waiting: deque[Write] = deque()
        self._draining: asyncio.Task[None] | None = None
        #: How many commits have failed with a `StoreError`.
        self.failures = 0
        self._before_commit = before_commit

    def submit(self, write: Write) -> None:
        self._waiting.append(write)
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())

    async def flush(self) -> None:
        while self._draining is not None:
            await asyncio.shield(self._draining)

    async def _drain(self) -> None:
        try:
            while self._waiting:
                batch = self._next_batch()
                await self._commit(batch, with_claim=not batch[0].heavy)
                # Lets the callers just answered join the next batch, and other processes write.
                for _ in range(_GATHERING_TURNS):
                    await asyncio.sleep(0)
        finally:
            self._draining = None

    def _next_batch(self) -> list[Write]:
        batch = [self._waiting.popleft()]
        while self._waiting and len(batch) < _MOST_WRITES:
            if batch[0].heavy or self._waiting[0].heavy:
                break
            batch.append(self._waiting.popleft())
        return batch

    async def _commit(self, batch: list[Write], *, with_claim: bool, collisions: int = 0) -> None:
        run = _Run(batch, Transaction(self._clock), self._before_commit if with_claim else None)
        try:
            await self._backend.write(run, heavy=batch[0].heavy)
        except Exception as error:
            _call_all(run.transaction.rolled_back[::-1])
            await self._recover(run, error, collisions)
            return
        _call_all(run.transaction.committed)
        signals = run.transaction.signals | ({Signal.JOBS} if run.wants_claim else set())
        for what in signals - ({Signal.JOBS} if run.claimed else set()):
            self._on_signal(what)
        for write, result in run.results:
            if not write.done.done():
                write.done.set_result(result)

    async def _recover(self, run: "_Run", error: Exception, collisions: int) -> None:
        batch = run.batch
        if isinstance(error, CollisionError):
            if collisions < _COLLISIONS:
                await self._commit(batch, with_claim=False, collisions=collisions + 1)
                return
            error = StoreError(str(error))
        self.failures += isinstance(error, StoreError)
        if isinstance(error, StoreError) or (len(batch) == 1 and not run.claimed):
            for write in batch:
                if not write.done.done():
                    write.done.set_exception(error)
        elif run.claimed:
            await self._commit(batch, with_claim=False)
        else:
            # Split the batch until the write that raised is alone, so that the others are
            # committed.
            middle = len(batch) // 2
            await self._commit(batch[:middle], with_claim=False)
            await self._commit(batch[middle:], with_claim=False)


class _Run:
    """One try at committing a batch."""

    def __init__(
        self,
        batch: list[Write],
        transaction: Transaction,
        before_commit: BeforeCommit | None,
    ) -> None:
        self.batch = batch
        self.transaction = transaction
        self.results: list[tuple[Write, Any]] = []
        self.claimed = False
        self._before_commit = before_commit

    @property
    def wants_claim(self) -> bool:
        return self.transaction.slots_freed or Signal.JOBS in self.transaction.signals

    def __call__(self, conn: Connection) -> Collection[AnySignal]:
        self.transaction.enter(conn)
        groups: dict[Callable[..., Sequence[Any]], list[Write]] = {}
        for write in self.batch:
            groups.setdefault(write.apply, []).append(write)
        for apply, writes in groups.items():
            self.results += zip(writes, apply(conn, [w.item for w in writes]), strict=True)
        if self._before_commit and self.wants_claim:
            self.claimed = True
            self._before_commit(conn)
        self.transaction.flush(conn)
        return self.transaction.signals


def _call_all(actions: list[Callable[[], object]]) -> None:
    for action in actions:
        try:
            action()
        except Exception:
            log(logging.ERROR, "a transaction's follow-up failed", trace=True)
