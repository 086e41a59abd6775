"""What every part of the service stands on: configuration, the database, settings and keys."""

from collections.abc import Callable
from pathlib import Path

from sqlalchemy import URL, Connection

from mailsvc.config import queries
from mailsvc.config.cache import ConfigCache
from mailsvc.config.live import Settings, SettingsObserver
from mailsvc.config.secrets import ADMIN_KEY_FILE, SECRET_KEY_FILE, Vault, key_in_file, new_key
from mailsvc.config.settings import Config
from mailsvc.model.clock import Clock
from mailsvc.model.errors import ConfigError
from mailsvc.store.database import Database
from mailsvc.store.writer import BeforeCommit

DATABASE_FILE = "mailsvc.db"


class Core:
    def __init__(
        self,
        config: Config,
        clock: Clock,
        *,
        before_commit: BeforeCommit | None,
        on_reload: Callable[[], object],
        on_settings_change: SettingsObserver,
    ) -> None:
        self.config = config
        self.clock = clock
        in_folder = URL.create("sqlite", database=str(config.data_dir / DATABASE_FILE))
        self.database = Database(config.database_url or in_folder, clock, before_commit)
        self.cache = ConfigCache(self.database, on_reload)
        self.settings = Settings(
            self.cache, config.live, on_settings_change, durable=self.database.backend.durable
        )
        # A key file is read or made by `open`, which knows whether the database has had a key.
        self.vault = Vault(config.secret_key or new_key())
        self._admin_key = config.admin_key

    @property
    def admin_key(self) -> str:
        """Made on first use, since a worker or a library user needs none."""
        self._admin_key = self._admin_key or self._generated(ADMIN_KEY_FILE)
        return self._admin_key

    @property
    def admin_key_file(self) -> Path | None:
        is_kept = not self.config.admin_key and self.database.backend.durable
        return self.config.data_dir / ADMIN_KEY_FILE if is_kept else None

    async def open(self) -> None:
        await self.database.open(self._settle_secret_key)
        # Another process may have joined since.
        self._require_same_key(await self.database.write(queries.join_cluster, self._key_check()))

    def _settle_secret_key(self, conn: Connection) -> None:
        """A key is generated only for a database that has never had one."""
        theirs, file = queries.read_key_check(conn), self.config.data_dir / SECRET_KEY_FILE
        if not self.config.secret_key and self.database.backend.durable:
            if theirs and _is_missing(file):
                raise ConfigError(
                    f"{file} is missing, and the database's secrets cannot be read without it: "
                    "put it back from a backup, or set MAILSVC_SECRET_KEY to the key that the "
                    "database was written with"
                )
            self.vault.use(key_in_file(file))
        if theirs:
            self._require_same_key(theirs)

    def _key_check(self) -> str:
        return self.vault.sign("key check", b"")

    def _require_same_key(self, theirs: str) -> None:
        if theirs != self._key_check():
            config = self.config
            ours = "MAILSVC_SECRET_KEY" if config.secret_key else config.data_dir / SECRET_KEY_FILE
            raise ConfigError(
                f"the database was written with a different secret key than {ours}, so its "
                "secrets cannot be read: give every process the first one's MAILSVC_SECRET_KEY "
                f"(or its {SECRET_KEY_FILE} file)"
            )

    def _generated(self, name: str) -> str:
        # Nothing of an in-memory database outlives the process, so neither do its keys.
        return (
            key_in_file(self.config.data_dir / name) if self.database.backend.durable else new_key()
        )


def _is_missing(file: Path) -> bool:
    try:
        return not file.exists()
    except OSError:
        # Reading it will say what is in the way.
        return False
