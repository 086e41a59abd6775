"""Makes a backup: a folder with the database (its queue paused) and the keys.

The folder has the layout of a data folder, so a service can be started on it.
"""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from mailsvc.config.core import DATABASE_FILE
from mailsvc.config.secrets import ADMIN_KEY_FILE, SECRET_KEY_FILE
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


@dataclass(frozen=True, slots=True)
class Backup:
    folder: Path
    #: The names of the files in it.
    files: list[str]
    size: int


class Backups:
    def __init__(self, config: Config) -> None:
        self._config = config

    async def create(self, folder: str | Path, *, keys: bool = True) -> Backup:
        """Writes a backup into a new or empty folder, while mail goes on."""
        return await asyncio.to_thread(back_up, self._config, Path(folder), keys=keys)


def back_up(config: Config, folder: Path, *, keys: bool = True) -> Backup:
    """Writes a backup. It needs no running service, and does not change or migrate the database."""
    source = database_of(config)
    with as_mail_errors(f"cannot back up to {folder}"):
        if isinstance(source, Path) and not source.is_file():
            raise NotFoundError(
                f"there is no database at {source}; check MAILSVC_DATA_DIR or MAILSVC_DATABASE_URL"
            )
        secrets = _keys(config) if keys else {}
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ConflictError(f"{folder} already exists; name a new or empty folder")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = DATABASE_FILE if isinstance(source, Path) else DUMP_FILE
        draft = folder / f"{name}.partial"
        try:
            for file, key in secrets.items():
                write_key(folder / file, key)
            if isinstance(source, Path):
                sqlite.copy_paused(source, draft)
            else:
                postgres.dump_paused(source, draft)
            # Rename last, so that an interrupted backup is never mistaken for a complete one.
            rename_durably(draft, folder / name)
        except BaseException:
            for file in (draft.name, *secrets):
                (folder / file).unlink(missing_ok=True)
            raise
        return Backup(folder, [name, *secrets], (folder / name).stat().st_size)


def _keys(config: Config) -> dict[str, str]:
    given = {SECRET_KEY_FILE: config.secret_key, ADMIN_KEY_FILE: config.admin_key}
    keys = {n: key for n, own in given.items() if (key := own or read_key(config.data_dir / n))}
    if SECRET_KEY_FILE not in keys:
        raise NotFoundError(
            f"the secret key is neither in MAILSVC_SECRET_KEY nor in {config.data_dir}, and a "
            "backup can't be used without it; set it, or pass --no-keys if you keep it elsewhere"
        )
    return keys
