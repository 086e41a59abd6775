"""What commands share: the config option, the database, the event loop and stop signals."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import click

from mailsvc.cli.logs import configure_logging
from mailsvc.cli.output import say
from mailsvc.model.errors import ConfigError

if TYPE_CHECKING:
    from mailsvc.config.settings import Config
    from mailsvc.service.mail_service import MailService

T = TypeVar("T")
#: What a command does where there is no database. A dry run pretends that there is an empty one.
IfMissing: TypeAlias = Literal["refuse", "create", "pretend"]

_CHECK = "check the working folder, MAILSVC_DATA_DIR, MAILSVC_DATABASE_URL and --config"
_IN_MEMORY = "the database is in memory, so it starts empty and ends with this command"

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A TOML file of settings. [default: $MAILSVC_CONFIG]",
)


def run(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


@dataclass(frozen=True, slots=True)
class Place:
    """Where the configuration says that the database is."""

    location: str
    durable: bool
    exists: bool


async def locate(config: "Config") -> Place:
    """It writes nothing, not even a key file."""
    from sqlalchemy import URL

    from mailsvc.config.core import DATABASE_FILE
    from mailsvc.model.clock import Clock
    from mailsvc.store.database import Database
    from mailsvc.store.detection import is_set_up

    in_folder = URL.create("sqlite", database=str(config.data_dir / DATABASE_FILE))
    database = Database(config.database_url or in_folder, Clock())
    return Place(database.backend.location, database.backend.durable, await is_set_up(database))


async def require_database(config: Path | None) -> Place:
    """In the wrong folder, a command would act on a new, empty database, and report success."""
    place = await locate(_load(config))
    if not place.durable:
        raise ConfigError(_IN_MEMORY)
    if not place.exists:
        raise ConfigError(f"there is no database at {place.location}; {_CHECK}")
    return place


@asynccontextmanager
async def service(
    config: Path | None, *, if_missing: IfMissing = "refuse"
) -> AsyncIterator["MailService"]:
    """The service with no worker, for a command that acts on the database and ends."""
    from mailsvc.service.mail_service import MailService

    configure_logging("error")
    if if_missing == "refuse":
        place = await require_database(config)
    else:
        place = await locate(_load(config))
    is_new = place.durable and not place.exists
    async with AsyncExitStack() as running:
        arguments: dict[str, Any] = {}
        if is_new and if_missing == "pretend":
            say(f"There is no database at {place.location}, so an empty one stands in.", err=True)
            arguments = _temporary(running.enter_context(TemporaryDirectory()))
        mail = MailService(config=config, worker=False, **arguments)
        await running.enter_async_context(mail)
        if is_new and if_missing == "create":
            say(f"Made a new database at {place.location}. If you have one, {_CHECK}.", err=True)
        yield mail


def require_durable(mail: "MailService") -> None:
    """For a command whose whole point is to store something."""
    if not mail.is_durable:
        raise ConfigError(_IN_MEMORY)


def _load(config: Path | None) -> "Config":
    from mailsvc.config.boot import load_config

    return load_config({}, os.environ, config)


def _temporary(folder: str) -> dict[str, Any]:
    from mailsvc.config.secrets import new_key

    return {"database_url": f"sqlite:///{folder}/dry-run.db", "secret_key": new_key()}


def stop_requested() -> asyncio.Event:
    """Set by SIGTERM or Ctrl-C. A second one ends the process at once, which loses nothing."""
    event, loop = asyncio.Event(), asyncio.get_running_loop()
    stops = (signal.SIGTERM, signal.SIGINT)

    def request() -> None:
        event.set()
        for number in stops:
            signal.signal(number, signal.SIG_DFL)

    for number in stops:
        loop.add_signal_handler(number, request)
    return event
