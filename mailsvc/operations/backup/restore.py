"""Restores a backup. It checks everything first, and keeps the files that it replaces."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL

from mailsvc.config.core import DATABASE_FILE
from mailsvc.config.secrets import ADMIN_KEY_FILE, SECRET_KEY_FILE, Vault
from mailsvc.config.settings import Config
from mailsvc.model.errors import ConflictError, NotFoundError
from mailsvc.operations.backup.files import (
    DUMP_FILE,
    as_mail_errors,
    database_of,
    read_key,
    rename_durably,
    write_key,
)
from mailsvc.store.postgres import backup as postgres
from mailsvc.store.sqlite import backup as sqlite

_RUNNING = "mailsvc is running on this database; stop every process first"


@dataclass(frozen=True, slots=True)
class Restored:
    #: The folder that holds the files that were replaced, if any were.
    set_aside: Path | None


def restore(config: Config, folder: Path, *, force: bool = False) -> Restored:
    """Restores into the configured database and data folder. `force` may replace a database."""
    target = database_of(config)
    with as_mail_errors(f"cannot restore from {folder}"):
        copy = _database_in(folder, is_sqlite=isinstance(target, Path))
        secret_key = _secret_key(config, folder)
        new_keys = _keys_to_write(config, folder)
        replaced = [file for file in new_keys if file.exists()]
        if isinstance(target, Path):
            _check_file(copy, target, secret_key, force)
            siblings = (Path(f"{target}{suffix}") for suffix in ("", "-wal", "-shm", "-journal"))
            draft = _copy_beside(copy, target)
            set_aside = _set_aside([*(f for f in siblings if f.exists()), *replaced])
        else:
            _load_dump(copy, target, secret_key, force)
            set_aside = _set_aside(replaced)
        for file, key in new_keys.items():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_key(file, key)
        if isinstance(target, Path):
            rename_durably(draft, target)
        return Restored(set_aside)


def _database_in(folder: Path, *, is_sqlite: bool) -> Path:
    wanted, other = (DATABASE_FILE, DUMP_FILE) if is_sqlite else (DUMP_FILE, DATABASE_FILE)
    if (folder / wanted).is_file():
        return folder / wanted
    if (folder / other).is_file():
        kinds = ("PostgreSQL", "SQLite") if is_sqlite else ("SQLite", "PostgreSQL")
        raise ConflictError(
            f"{folder} is a backup of {kinds[0]}, and the configured database is {kinds[1]}; "
            "check MAILSVC_DATABASE_URL"
        )
    raise NotFoundError(f"{folder} is not a folder made by `mailsvc backup`: it has no {wanted}")


def _secret_key(config: Config, folder: Path) -> str:
    """The secret key that the service will start with after the restore."""
    saved = read_key(folder / SECRET_KEY_FILE)
    if saved and config.secret_key and saved != config.secret_key:
        raise ConflictError(
            f"MAILSVC_SECRET_KEY is not the backup's; unset it, or take {folder / SECRET_KEY_FILE}"
        )
    if key := saved or config.secret_key or read_key(config.data_dir / SECRET_KEY_FILE):
        return key
    raise NotFoundError("the backup holds no keys; set MAILSVC_SECRET_KEY to the one it was for")


def _keys_to_write(config: Config, folder: Path) -> dict[Path, str]:
    """The backup's keys that are neither configured nor already in the data folder, by path."""
    given = {SECRET_KEY_FILE: config.secret_key, ADMIN_KEY_FILE: config.admin_key}
    saved = {config.data_dir / n: read_key(folder / n) for n, own in given.items() if not own}
    return {file: key for file, key in saved.items() if key and key != read_key(file)}


def _require_same_key(key_check: str | None, secret_key: str) -> None:
    if key_check != Vault(secret_key).key_check():
        raise ConflictError("the backup was written with a different secret key")


def _check_file(copy: Path, target: Path, secret_key: str, force: bool) -> None:
    if copy.resolve() == target.resolve():
        raise ConflictError(f"{copy} is the configured database itself")
    _require_same_key(sqlite.check_copy(copy), secret_key)
    if target.exists() and not force:
        raise ConflictError(f"{target} already exists; pass --force to replace it")
    if target.exists() and sqlite.is_in_use(target):
        raise ConflictError(_RUNNING)


def _copy_beside(copy: Path, target: Path) -> Path:
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = Path(f"{target}.partial")
    draft.unlink(missing_ok=True)
    try:
        # Pause the copy again: someone may have run a service on the backup and resumed it.
        sqlite.copy_paused(copy, draft)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    return draft


def _load_dump(dump: Path, url: URL, secret_key: str, force: bool) -> None:
    if not postgres.is_whole(dump):
        raise ConflictError(f"{dump} is cut short, or was not made by `mailsvc backup`")
    _require_same_key(postgres.read_key_check(dump), secret_key)
    tables = postgres.tables_in(url)
    if tables and not force:
        raise ConflictError("the database already has mailsvc tables; pass --force to drop them")
    if postgres.is_in_use(url):
        raise ConflictError(_RUNNING)
    postgres.load(url, dump, tables)


def _set_aside(files: list[Path]) -> Path | None:
    if not files:
        return None
    folder = Path(tempfile.mkdtemp(prefix="replaced-", dir=files[0].parent))
    for file in files:
        shutil.move(file, folder)
    return folder
