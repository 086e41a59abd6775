"""Runs `mailsvc` on a clock that can be stepped, and perhaps with a defect for the checker to find.

python -m faults.launcher CLOCK_FILE DEFECT ARGUMENTS…
"""

import asyncio
import mmap
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, update

from mailsvc.cli.main import main
from mailsvc.delivery import attempt
from mailsvc.delivery.accept import EmailStore, job_for
from mailsvc.delivery.prepare import Draft
from mailsvc.delivery.queries import Email
from mailsvc.model.emails import Status
from mailsvc.providers.calling import Handover
from mailsvc.queue.queries import jobs
from mailsvc.queue.queries.jobs import Job, NewJob
from mailsvc.store.database import Database
from mailsvc.store.tables.queue import jobs as job_rows
from mailsvc.store.transaction import after_commit

#: The pause between `split_transaction`'s two commits, long enough for one kill to land in it.
_GAP_SECONDS = 0.3


def _replace(owner: object, name: str, value: object) -> None:
    # Fails if the product has renamed it, rather than patch nothing.
    getattr(owner, name)
    setattr(owner, name, value)


def follow_clock(path: str) -> None:
    """Shifts the wall clock by the nanoseconds that the file holds, as they change."""
    with Path(path).open("rb") as file:
        shift = memoryview(mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)).cast("q")
    real = time.time_ns
    _replace(time, "time_ns", lambda: real() + shift[0])


def no_fencing() -> None:
    """A worker carries on, and records its result, whether or not it still has the lease."""

    def all_held(conn: Connection, held: Collection[Job]) -> set[tuple[int, int]]:
        return {(job.id, job.token) for job in held}

    def update_anyway(conn: Connection, changes: Sequence[tuple[Job, dict[str, Any]]]) -> None:
        for job, values in changes:
            conn.execute(update(job_rows).where(job_rows.c.id == job.id).values(values))

    _replace(jobs, "lock_if_leased", all_held)
    _replace(jobs, "update_if_leased", update_anyway)
    _replace(attempt, "_WithinLease", lambda job, clock: Handover())


def split_transaction() -> None:
    """An email's row is committed first, and its job afterwards."""
    opened: list[Database] = []
    publishing: set[asyncio.Task[None]] = set()
    really_open = Database.open

    async def open_and_note(database: Database, *arguments: Any) -> None:
        opened.append(database)
        await really_open(database, *arguments)

    async def publish(new: list[NewJob]) -> None:
        await asyncio.sleep(_GAP_SECONDS)
        await opened[0].write(jobs.publish, new)

    def publish_later(new: list[NewJob]) -> None:
        publishing.add(task := asyncio.create_task(publish(new)))
        task.add_done_callback(publishing.discard)

    def enqueue(email_store: EmailStore, conn: Connection, drafts: Sequence[Draft]) -> list[Email]:
        stored = email_store.store(conn, drafts)
        pairs = zip(stored, drafts, strict=True)
        new = [job_for(e, draft.route) for e, draft in pairs if e.status == Status.QUEUED]
        after_commit(conn, lambda: publish_later(new))
        return stored

    _replace(Database, "open", open_and_note)
    _replace(EmailStore, "enqueue", enqueue)


if __name__ == "__main__":
    _, clock_file, defect, *arguments = sys.argv
    follow_clock(clock_file)
    if defect:
        {"no-fencing": no_fencing, "split-transaction": split_transaction}[defect]()
    main(arguments, prog_name="mailsvc")
