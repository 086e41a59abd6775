"""`Core`: the configuration, database, cache, settings, tenants and keys that all parts share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, Connection

from mailsvc.config import queries
from mailsvc.config.cache import ConfigCache
from mailsvc.config.live import Settings, SettingsObserver
from mailsvc.config.secrets import ADMIN_KEY_FILE, SECRET_KEY_FILE, Vault, key_in_file, new_key
from mailsvc.config.settings import Config
from mailsvc.config.tenants import TenantCache
from mailsvc.model.brand import Brand
from mailsvc.model.clock import Clock
from mailsvc.model.errors import ConfigError
from mailsvc.store.database import Database
from mailsvc.store.detection import is_set_up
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
        self.database = Database(_database_url(config), clock, before_commit)
        self.cache = ConfigCache(self.database, on_reload)
        self.settings = Settings(
            self.cache, config.live, on_settings_change, durable=self.database.backend.durable
        )
        self.tenants = TenantCache(self.cache, config.tenants)
        # With no configured key, `open` replaces this random one with the key file's.
        self.vault = Vault(config.secret_key or new_key())
        self._admin_key = config.admin_key

    @property
    def admin_key(self) -> str:
        """Made on first use, since a worker or a library user needs none."""
        self._admin_key = self._admin_key or self._generated_key(ADMIN_KEY_FILE)
        return self._admin_key

    @property
    def admin_key_file(self) -> Path | None:
        is_kept = not self.config.admin_key and self.database.backend.durable
        return self.config.data_dir / ADMIN_KEY_FILE if is_kept else None

    def brand_of(self, tenant: str | None) -> Brand:
        """The service's own, if there is no such tenant."""
        found, brand = self.tenants.get(tenant or ""), self.settings.current.brand
        return found.brand_over(brand) if found else brand

    async def open(self) -> None:
        await self.database.open(self._load_secret_key)
        # Check again, since another process may have started first with another key.
        stored_check = await self.database.write(queries.join_cluster, self.vault.key_check())
        self._require_same_key(stored_check)

    def _load_secret_key(self, conn: Connection) -> None:
        """A key is generated only for a database that has never had one."""
        stored_check, file = queries.read_key_check(conn), self.config.data_dir / SECRET_KEY_FILE
        if not self.config.secret_key and self.database.backend.durable:
            if stored_check and _is_missing(file):
                raise ConfigError(
                    f"{file} is missing, and the database's secrets cannot be read without it: "
                    "put it back from a backup, or set MAILSVC_SECRET_KEY to the key that the "
                    "database was written with"
                )
            self.vault.use(key_in_file(file))
        if stored_check:
            self._require_same_key(stored_check)

    def _require_same_key(self, stored_check: str) -> None:
        if stored_check != self.vault.key_check():
            config = self.config
            ours = "MAILSVC_SECRET_KEY" if config.secret_key else config.data_dir / SECRET_KEY_FILE
            raise ConfigError(
                f"the database was written with a different secret key than {ours}, so its "
                "secrets cannot be read: give every process the first one's MAILSVC_SECRET_KEY "
                f"(or its {SECRET_KEY_FILE} file)"
            )

    def _generated_key(self, name: str) -> str:
        # An in-memory database ends with the process, so its keys need no file.
        return (
            key_in_file(self.config.data_dir / name) if self.database.backend.durable else new_key()
        )


@dataclass(frozen=True, slots=True)
class DatabaseInfo:
    """Where the configuration says that the database is."""

    location: str
    durable: bool
    exists: bool


async def find_database(config: Config) -> DatabaseInfo:
    """Looks for the database without writing anything, not even a key file."""
    database = Database(_database_url(config), Clock())
    backend = database.backend
    return DatabaseInfo(backend.location, backend.durable, await is_set_up(database))


def _database_url(config: Config) -> str | URL:
    in_data_dir = URL.create("sqlite", database=str(config.data_dir / DATABASE_FILE))
    return config.database_url or in_data_dir


def _is_missing(file: Path) -> bool:
    try:
        return not file.exists()
    except OSError:
        # Reading the file will then raise an error that names the cause.
        return False
