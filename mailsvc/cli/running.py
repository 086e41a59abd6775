"""How commands run: the `--config` option, the event loop, the service and signals.

The service is imported inside functions, so that `mailsvc --help` answers quickly.
"""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import click

from mailsvc.cli.logs import configure_logging
from mailsvc.cli.output import say
from mailsvc.model.errors import ConfigError, quoted

if TYPE_CHECKING:
    from mailsvc.config.core import DatabaseInfo
    from mailsvc.config.settings import Config
    from mailsvc.service.mail_service import MailService

T = TypeVar("T")
#: What a command does where there is no database. A dry run pretends that there is an empty one.
IfMissing: TypeAlias = Literal["refuse", "create", "pretend"]

_WHERE_TO_LOOK = "check the working folder, MAILSVC_DATA_DIR, MAILSVC_DATABASE_URL and --config"
_IN_MEMORY = "the database is in memory, so it starts empty and ends with this command"

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A TOML file of settings. [default: $MAILSVC_CONFIG]",
)


def check_encoding(name: str) -> None:
    try:
        "".encode(name)
    except LookupError:
        raise click.UsageError(f"--encoding: {quoted(name)} is unknown") from None


def run(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


async def require_database(config: Path | None) -> "DatabaseInfo":
    """Refuses a missing database, so that a command run in the wrong folder doesn't make one."""
    from mailsvc.config.core import find_database

    database = await find_database(boot_config(config))
    if not database.durable:
        raise ConfigError(_IN_MEMORY)
    if not database.exists:
        raise ConfigError(f"there is no database at {database.location}; {_WHERE_TO_LOOK}")
    return database


@asynccontextmanager
async def open_service(
    config: Path | None, *, if_missing: IfMissing = "refuse"
) -> AsyncIterator["MailService"]:
    """The service with no worker, for a command that acts on the database and ends."""
    from mailsvc.config.core import find_database
    from mailsvc.service.mail_service import MailService

    configure_logging("error")
    if if_missing == "refuse":
        database = await require_database(config)
    else:
        database = await find_database(boot_config(config))
    is_new = database.durable and not database.exists
    async with AsyncExitStack() as running:
        arguments: dict[str, Any] = {}
        if is_new and if_missing == "pretend":
            say(
                f"There is no database at {database.location}, so an empty one stands in.", err=True
            )
            arguments = _temporary_database(running.enter_context(TemporaryDirectory()))
        mail = MailService(config=config, worker=False, **arguments)
        await running.enter_async_context(mail)
        if is_new and if_missing == "create":
            say(
                f"Made a new database at {database.location}. If you have one, {_WHERE_TO_LOOK}.",
                err=True,
            )
        yield mail


def call_service(
    config: Path | None,
    action: Callable[["MailService"], Awaitable[T]],
    *,
    if_missing: IfMissing = "refuse",
) -> T:
    """Opens the service on a durable database, and returns the result of `action`."""

    async def call() -> T:
        async with open_service(config, if_missing=if_missing) as mail:
            require_durable(mail)
            return await action(mail)

    return run(call())


def require_durable(mail: "MailService") -> None:
    """Refuses an in-memory database, for a command whose changes would be lost with it."""
    if not mail.is_durable:
        raise ConfigError(_IN_MEMORY)


def boot_config(config: Path | None) -> "Config":
    from mailsvc.config.boot import load_config

    return load_config({}, os.environ, config)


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


def _temporary_database(folder: str) -> dict[str, Any]:
    from mailsvc.config.secrets import new_key

    return {"database_url": f"sqlite:///{folder}/dry-run.db", "secret_key": new_key()}
