"""Finds out whether a mailsvc database exists, without creating or migrating one."""

import sqlite3
from contextlib import closing
from pathlib import Path

from mailsvc.model.errors import ConfigError, StoreError
from mailsvc.store import schema
from mailsvc.store.database import Database
from mailsvc.store.sqlite.backend import Sqlite


async def is_set_up(database: Database) -> bool:
    """`database` must not have been opened, and cannot be used afterwards."""
    backend = database.backend
    try:
        if isinstance(backend, Sqlite):
            return backend.file is not None and _is_ours(backend.file)
        await backend.open(lambda _: None)
        return await backend.read(schema.current_revision) is not None
    except StoreError as error:
        raise ConfigError(f"cannot open the database {backend.location}: {error.cause}") from None
    finally:
        await backend.close()


def _is_ours(file: Path) -> bool:
    """Reads the file directly: the backend would switch another program's file to WAL mode."""
    try:
        if not file.exists():
            return False
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as driver:
            query = "SELECT 1 FROM sqlite_master WHERE name = ?"
            return driver.execute(query, [schema.VERSION_TABLE]).fetchone() is not None
    except (OSError, sqlite3.Error) as error:
        raise StoreError(str(error)) from None
