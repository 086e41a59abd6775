"""One run of retention: deletes expired rows, in small batches so that mail is not held up."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TypeAlias, TypeVar, TypeVarTuple

from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.delivery.feedback import waiting
from mailsvc.delivery.mailboxes.queries import delete_undeclared
from mailsvc.model.clock import DAY
from mailsvc.model.logs import log
from mailsvc.operations.damage import listed, skipping_damaged
from mailsvc.operations.retention import queries
from mailsvc.operations.stats import counters, outcomes
from mailsvc.providers.events.queries import delete_old_nonces
from mailsvc.queue.queries import pruning
from mailsvc.store.tables.base import AnyRow

T = TypeVar("T")
Args = TypeVarTuple("Args")
#: `(conn, before, most)`: deletes about `most` of the router's old rows, and returns how many.
PruneRouter: TypeAlias = Callable[[Connection, int, int], int]

_BATCH = 200
#: Where commits are slow, batches grow to keep up: by this many rows for each second that the last
#: batch waited for its commit. That adds about half to the wait that mail already has.
_ROWS_A_SECOND_WAITED = 8000
_MOST_GROWTH = 8
#: Deleting a body takes time in proportion to its size, so batches are limited by bytes too.
_BATCH_BYTES = 4 * 1024 * 1024
_KEEP_UNDECLARED_MAILBOXES = 30 * DAY
_KEEP_AUDIT = 365 * DAY
#: The overview shows up to 30 days, plus today.
_KEEP_HOURLY_COUNTS = 31 * DAY
_LONGEST_PAUSE = 0.02


@dataclass(slots=True)
class Pruned:
    """How many of each a run deleted."""

    jobs: int = 0
    dead_letters: int = 0
    contents: int = 0
    emails: int = 0
    router_rows: int = 0
    idempotency_keys: int = 0
    sessions: int = 0
    #: Hourly rows of counters that were folded into the all-time totals.
    tallies: int = 0
    audit_entries: int = 0
    waiting_reports: int = 0
    event_nonces: int = 0
    #: Not deleted: emails that are past their time, but whose content is on a damaged page.
    damaged: int = 0


class Retention:
    def __init__(self, core: Core, prune_router: PruneRouter) -> None:
        self._core = core
        self._database = core.database
        self._prune_router = prune_router
        self._commit_wait = 0.0

    async def run(self) -> Pruned:
        """Runs retention now, whatever the schedule says. Runs may safely overlap."""
        keep, now, pruned = self._core.settings.current, self._core.clock.now(), Pruned()
        # Ages count from when a job or an email ended. Nothing is kept longer than its email.
        rows_before = now - keep.keep_emails
        content_before = max(now - keep.keep_content, rows_before)
        jobs_before = max(now - keep.keep_jobs, rows_before)
        audit_before = min(now - _KEEP_AUDIT, rows_before)
        pruned.jobs = await self._in_batches(pruning.delete_processed_jobs, jobs_before)
        damaged = await self._contents(content_before, pruned)
        await self._dead_letters(content_before, pruned)
        pruned.router_rows = await self._in_batches(self._prune_router, rows_before)
        damaged |= await self._emails(rows_before, pruned)
        await self._sessions(pruned)
        pruned.idempotency_keys = await self._in_batches(queries.delete_expired_idempotency_keys)
        pruned.tallies = await self._in_batches(counters.fold_hours, now - _KEEP_HOURLY_COUNTS)
        await self._in_batches(outcomes.roll_up)
        await self._in_batches(outcomes.delete_old_hours)
        pruned.audit_entries = await self._in_batches(queries.delete_audit_entries, audit_before)
        pruned.waiting_reports = await self._in_batches(waiting.delete_older, content_before)
        pruned.event_nonces = await self._in_batches(delete_old_nonces)
        declared = list(self._core.config.bounce_mailboxes)
        await self._database.write(delete_undeclared, declared, now - _KEEP_UNDECLARED_MAILBOXES)
        if damaged:
            pruned.damaged = len(damaged)
            log(
                logging.WARNING,
                "retention cannot delete damaged emails; run mailsvc doctor",
                emails=listed(damaged),
            )
        return pruned

    async def count_older(self, age: int, *, with_content: bool = False) -> int:
        """How many emails ended more than `age` milliseconds ago."""
        count = partial(queries.count_ended, with_content=with_content)
        return await self._database.read(count, max(self._core.clock.now() - age, 0))

    @property
    def _batch_size(self) -> int:
        return min(
            max(int(self._commit_wait * _ROWS_A_SECOND_WAITED), _BATCH), _BATCH * _MOST_GROWTH
        )

    async def _contents(self, before: int, pruned: Pruned) -> set[str]:
        """Returns the emails that were skipped as damaged."""
        after, damaged = "", set[str]()
        while found := await self._database.read(
            queries.ended_with_content, before, after, self._batch_size
        ):
            ids = _within_bytes(found)
            heavy = found[0].size > _BATCH_BYTES
            erase = partial(self._write_emails, queries.erase_contents_if_ended, before, heavy)
            results, skipped = await skipping_damaged(erase, ids)
            for erased, dead in results:
                pruned.contents += erased
                pruned.dead_letters += dead
            damaged.update(skipped)
            after = ids[-1]
        return damaged

    async def _dead_letters(self, before: int, pruned: Pruned) -> None:
        """Deletes dead letters that have no stored content: other job kinds, and sensitive mail."""
        after = 0
        while found := await self._database.read(
            pruning.dead_letters_after, after, self._batch_size
        ):
            if not (old := [row.id for row in found if row.created_at < before]):
                return
            pruned.dead_letters += await self._write(pruning.delete_dead_letters, old, before)
            after = found[-1].id

    async def _emails(self, before: int, pruned: Pruned) -> set[str]:
        """Returns the emails that were skipped as damaged."""
        after, damaged = "", set[str]()
        delete = partial(self._write_emails, queries.delete_emails_if_ended, before, False)
        while found := await self._database.read(
            queries.ended_emails, before, after, self._batch_size
        ):
            ids = [row.id for row in found]
            results, skipped = await skipping_damaged(delete, ids)
            for emails, sessions in results:
                pruned.emails += emails
                pruned.sessions += sessions
            damaged.update(skipped)
            after = ids[-1]
        return damaged

    async def _sessions(self, pruned: Pruned) -> None:
        """Deletes unused sessions, oldest first. It stops at a batch in which all are in use."""
        after = 0
        while found := await self._database.read(queries.sessions_after, after, self._batch_size):
            if not (unused := await self._database.read(queries.unused_sessions, found)):
                return
            pruned.sessions += await self._write(queries.delete_unused_sessions, unused)
            after = found[-1]

    async def _in_batches(
        self, query: Callable[[Connection, *Args, int], int], *args: *Args
    ) -> int:
        """Repeats `query`, with the batch size as its last argument, until it returns 0."""
        total = 0
        while count := await self._write(query, *args, self._batch_size):
            total += count
        return total

    async def _write_emails(
        self,
        query: Callable[[Connection, Sequence[str], int], tuple[int, int]],
        before: int,
        heavy: bool,
        ids: Sequence[str],
    ) -> tuple[int, int]:
        return await self._write(query, ids, before, heavy=heavy)

    async def _write(
        self, query: Callable[[Connection, *Args], T], *args: *Args, heavy: bool = False
    ) -> T:
        def timed(conn: Connection) -> tuple[T, float]:
            began = time.monotonic()
            return query(conn, *args), time.monotonic() - began

        started = time.monotonic()
        write = self._database.write_heavy if heavy else self._database.write
        result, worked = await write(timed)
        self._commit_wait = time.monotonic() - started - worked
        # Leaves gaps in which another process can take SQLite's lock.
        await asyncio.sleep(min(worked, _LONGEST_PAUSE))
        return result


def _within_bytes(found: Sequence[AnyRow]) -> list[str]:
    totals = accumulate(row.size for row in found)
    fitting = [row.id for row, total in zip(found, totals, strict=True) if total <= _BATCH_BYTES]
    return fitting or [found[0].id]
