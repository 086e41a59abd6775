"""`mailsvc copy-db`: moves a service's data from SQLite to PostgreSQL.

The source is paused and then made read-only (see `sealing`), so the two databases can never both
send the same mail. The target is filled and checked in one transaction.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sqlalchemy import URL, Connection, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from mailsvc.config.queries import save_paused
from mailsvc.model.clock import Clock
from mailsvc.model.errors import ConfigError, ConflictError, StoreError, UnavailableError
from mailsvc.operations.copy_db import sealing
from mailsvc.store.backend import CollisionError
from mailsvc.store.database import Database
from mailsvc.store.sqlite.backend import Sqlite
from mailsvc.store.transaction import Signal

_POLL_SECONDS = 0.05
#: The whole copy is one transaction, which the usual limit would cut short.
_LONG_TIMEOUT = {"timeout": "86400"}


class Progress(Protocol):
    def begin(self, step: str, rows: int | None) -> None: ...

    def advance(self, rows: int) -> None: ...


@dataclass(frozen=True, slots=True)
class Copied:
    source: str
    target: str
    #: By table.
    rows: dict[str, int]
    #: The priorities that were paused before the copy. They are paused in the target too.
    paused: frozenset[int]


async def copy_database(
    source_url: str | URL, target_url: str, clock: Clock, progress: Progress, wait: float
) -> Copied:
    """`wait` is how many seconds running jobs get to finish, whatever `clock` says."""
    source, file = _source(source_url, clock)
    target = Database(_postgres_url(target_url), clock)
    # Imported late: it needs asyncpg, and `Database` gives a clear error if that is missing.
    from mailsvc.operations.copy_db import table_copy

    rows: dict[str, int] = {}
    sealed, may_be_committed = asyncio.Event(), False

    def fill(conn: Connection) -> Collection[Signal]:
        nonlocal may_be_committed
        table_copy.require_empty(conn)
        engine = create_engine(URL.create("sqlite", database=str(file)), poolclass=NullPool)
        with engine.connect() as reader:
            total = table_copy.count_rows(reader)
            progress.begin("Copying", total)
            for table in table_copy.tables():
                table_copy.copy_table(reader, conn, table, progress.advance)
            progress.begin("Checking", 2 * total)
            for table in table_copy.tables():
                rows[table.name] = table_copy.check_table(reader, conn, table, progress.advance)
            if not sealing.seal_triggers(reader):
                raise ConflictError("the source was unsealed meanwhile, and may have taken mail")
        save_paused(conn, paused)
        may_be_committed = True
        return ()

    async with _opened(source), _opened(target):
        await _require_copyable(source)
        await target.write_heavy(table_copy.require_empty)
        paused = await source.write(sealing.set_paused)
        try:
            progress.begin("Waiting for mail in flight", None)
            await _seal(source, wait, sealed)
            await _write_once(target, fill)
        except BaseException as error:
            if not may_be_committed:
                await _restore_source(source, paused, sealed)
            elif isinstance(error, StoreError):
                raise UnavailableError(
                    f"the target did not confirm the copy ({error.cause}), so the source stays "
                    "sealed. If the target's mailsvc_cluster table has a row, the copy is whole; "
                    "if not, run `mailsvc copy-db --unseal` and copy again"
                ) from None
            raise
    return Copied(source.backend.location, target.backend.location, rows, paused)


async def unseal(source_url: str | URL, clock: Clock) -> bool:
    """Returns whether it was sealed. Its queue stays paused."""
    async with _opened(_source(source_url, clock)[0]) as source:
        return await source.write_heavy(sealing.unseal)


def _source(url: str | URL, clock: Clock) -> tuple[Database, Path]:
    source = Database(url, clock)
    backend = source.backend
    if not isinstance(backend, Sqlite) or backend.file is None:
        raise ConfigError(
            f"the source must be a SQLite file, not {backend.location}: name it with --from"
        )
    if not backend.file.is_file():
        raise ConfigError(f"there is no database at {backend.file}: name it with --from")
    return source, backend.file


def _postgres_url(written: str) -> URL:
    try:
        url = make_url(written)
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url.update_query_dict(_LONG_TIMEOUT)
    except (ArgumentError, ValueError):
        pass
    raise ConfigError("the target must look like postgresql://user:password@host/database")


@asynccontextmanager
async def _opened(database: Database) -> AsyncIterator[Database]:
    try:
        await database.open()
        yield database
    finally:
        await database.close()


async def _require_copyable(source: Database) -> None:
    if await source.read(sealing.seal_triggers):
        raise ConflictError(
            "the source has been copied already, and a second copy would send its mail again. "
            "If that copy is not in use, run `mailsvc copy-db --unseal` first"
        )
    if not await source.read(sealing.was_ever_started):
        raise ConflictError("mailsvc has never run on the source, so there is nothing to copy")


async def _restore_source(source: Database, paused: frozenset[int], sealed: asyncio.Event) -> None:
    # Wait for a seal that is still being committed. Remove only our own, not another copy's.
    await source.writer.flush()
    if sealed.is_set():
        await source.write_heavy(sealing.unseal)
    await source.write(sealing.set_paused, paused)


async def _seal(source: Database, wait: float, sealed: asyncio.Event) -> None:
    deadline = time.monotonic() + wait
    while in_flight := await source.write_heavy(sealing.seal_if_idle, sealed.set):
        if time.monotonic() >= deadline:
            raise ConflictError(
                f"jobs still in flight after {wait:g} s: {in_flight}. "
                "Try again, or allow longer with --wait"
            )
        await asyncio.sleep(_POLL_SECONDS)


async def _write_once(target: Database, work: Callable[[Connection], Collection[Signal]]) -> None:
    """Bypasses the writer, which would retry the work and would finish it even if cancelled."""
    try:
        await target.backend.write(work, heavy=True)
    except CollisionError as error:
        raise StoreError(str(error)) from None
