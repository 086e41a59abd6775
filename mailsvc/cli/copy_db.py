"""`mailsvc copy-db`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mailsvc.cli.logs import configure_logging
from mailsvc.cli.running import boot_config, config_option, run

if TYPE_CHECKING:
    from rich.progress import Progress

    from mailsvc.config.settings import Config
    from mailsvc.operations.copy_db.copy import Copied

_UNSEALED = (
    "Unsealed, and still paused. Stop whatever runs on the copy, then `mailsvc queue resume`.\n"
    "Mail that the copy has sent since will go again."
)


@click.command("copy-db")
@click.argument("target", required=False)
@click.option(
    "--from",
    "source",
    metavar="FILE",
    help="The SQLite file, or its URL. [default: the configured database]",
)
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="How long mail in flight gets to finish.",
)
@click.option("--unseal", is_flag=True, help="Give a copy up, and make the source writable again.")
@config_option
def copy_db(
    target: str | None, source: str | None, wait: float, unseal: bool, config: Path | None
) -> None:
    """Move from SQLite to the empty PostgreSQL database at the URL TARGET.

    The source is paused, and sealed against writes once its mail in flight has finished. Queued
    mail goes on from the copy. If the copy fails, the source is put back as it was.
    """
    if unseal == (target is not None):
        raise click.UsageError("give either TARGET, a postgresql:// URL, or --unseal")

    from rich.console import Console
    from rich.progress import Progress
    from sqlalchemy import URL

    from mailsvc.config.core import DATABASE_FILE
    from mailsvc.model.clock import Clock
    from mailsvc.operations.copy_db import copy

    configure_logging("error")
    settings = boot_config(config)
    place = source or settings.database_url or str(settings.data_dir / DATABASE_FILE)
    url = place if "://" in place else URL.create("sqlite", database=place)
    if target is None:
        click.echo(_UNSEALED if run(copy.unseal(url, Clock())) else "It was not sealed.")
        return
    with Progress(console=Console(stderr=True)) as display:
        copied = run(copy.copy_database(url, target, Clock(), _Bars(display), wait))
    _report(copied, settings)


class _Bars:
    """One bar for each step."""

    def __init__(self, display: "Progress") -> None:
        self._display = display

    def begin(self, step: str, rows: int | None) -> None:
        for task in self._display.tasks:
            if task.total is None:
                self._display.update(task.id, total=1, completed=1)
        self._task = self._display.add_task(step, total=rows)

    def advance(self, rows: int) -> None:
        self._display.advance(self._task, rows)


def _report(copied: "Copied", settings: "Config") -> None:
    from mailsvc.config.secrets import ADMIN_KEY_FILE, SECRET_KEY_FILE

    def place(given: str | None, file: str) -> str:
        return "as it is set now" if given else f"from {settings.data_dir / file}"

    click.echo(
        f"Copied and checked {sum(copied.rows.values()):,} rows in {len(copied.rows)} tables "
        f"(emails: {copied.rows['mailsvc_emails']:,}).\n"
        f"{copied.source} is paused and sealed: it sends nothing, and refuses new mail.\n\n"
        "Now restart every process with:\n"
        f"  MAILSVC_DATABASE_URL  {copied.target}\n"
        f"  MAILSVC_SECRET_KEY    the same key, {place(settings.secret_key, SECRET_KEY_FILE)}\n"
        f"  MAILSVC_ADMIN_KEY     the same key, {place(settings.admin_key, ADMIN_KEY_FILE)}\n"
        "A process with another secret key refuses to start."
    )
    if copied.paused:
        click.echo("The queue was paused before, and so is the copy's: `mailsvc queue resume`.")
