"""What backup and restore share: finding the database, and writing files durably."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, make_url

from mailsvc.config.core import DATABASE_FILE
from mailsvc.config.settings import Config
from mailsvc.model.clock import Clock
from mailsvc.model.errors import ConflictError, MailError
from mailsvc.store.database import Database

DUMP_FILE = "mailsvc.sql"


def database_of(config: Config) -> Path | URL:
    """SQLite's file, or PostgreSQL's URL."""
    if config.database_url is None:
        return config.data_dir / DATABASE_FILE
    if not Database(config.database_url, Clock()).backend.durable:
        raise ConflictError("an in-memory database can be neither backed up nor restored")
    url = make_url(config.database_url)
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else url


def read_key(file: Path) -> str | None:
    return file.read_text("utf-8").strip() if file.is_file() else None


def write_key(file: Path, key: str) -> None:
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as out:
        out.write(f"{key}\n".encode())
        out.flush()
        os.fsync(out.fileno())


def rename_durably(draft: Path, final: Path) -> None:
    """Flushes the file to disk, renames it, and flushes the folder."""
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    draft.replace(final)
    if os.name == "posix":
        folder = os.open(final.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def as_mail_errors(task: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise MailError(f"{task}: {error.strerror or error}{place}") from None
    except (sqlite3.Error, UnicodeError) as error:
        raise MailError(f"{task}: {error}") from None
