"""Copying a SQLite database while it is in use, and checking a copy before it is put back."""

import sqlite3
from contextlib import closing
from pathlib import Path

from mailsvc.model.emails import Priority

ALL_PRIORITIES = ",".join(str(priority.value) for priority in Priority)
_LOCK_SECONDS = 30


def copy_paused(source: Path, target: Path) -> None:
    """One consistent snapshot, which holds up no writer and leaves out deleted data."""
    target.touch(0o600)
    with closing(_open(source, _LOCK_SECONDS)) as live:
        live.execute("VACUUM INTO ?", [str(target)])
    with closing(_open(target, _LOCK_SECONDS)) as copy:
        copy.execute("UPDATE mailsvc_cluster SET paused = ?", [ALL_PRIORITIES])


def check_copy(file: Path) -> str:
    """Returns the copy's `key_check`. Raises `sqlite3.Error` if the file is damaged."""
    with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as copy:
        [verdict] = copy.execute("PRAGMA quick_check(1)").fetchone()
        row = verdict == "ok" and copy.execute("SELECT key_check FROM mailsvc_cluster").fetchone()
    if not row:
        raise sqlite3.DatabaseError("it is damaged")
    return str(row[0])


def is_in_use(file: Path) -> bool:
    """Tries to leave WAL mode, which fails while any other connection is open."""
    try:
        with closing(_open(file, 0)) as database:
            database.execute("PRAGMA journal_mode = DELETE").close()
    except sqlite3.Error as error:
        return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
    return False


def _open(file: Path, timeout: float) -> sqlite3.Connection:
    uri = f"{file.resolve().as_uri()}?mode=rw"
    return sqlite3.connect(uri, uri=True, timeout=timeout, isolation_level=None)
