"""`serve --dev`: all mail goes to an embedded SMTP server, which keeps it as `.eml` files."""

import shlex
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
from sqlalchemy import URL

from mailsvc.cli.running import boot_config
from mailsvc.config.core import DATABASE_FILE
from mailsvc.ingress.catcher import catching
from mailsvc.model.errors import MailError, NotFoundError
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.tokens import sign_in_link

_SENDER = "mailsvc <dev@example.com>"
_RECIPIENT_ID = "you"


@asynccontextmanager
async def dev_arguments(config_file: Path | None) -> AsyncIterator[dict[str, Any]]:
    """`MailService`'s arguments. It gets its own database, so that it never catches real mail."""
    config = boot_config(config_file)
    folder = config.data_dir / "dev"
    database = URL.create("sqlite", database=str(folder / DATABASE_FILE))
    async with catching(partial(_save_eml, folder)) as provider:
        yield {
            "data_dir": folder,
            "database_url": database.render_as_string(),
            "smtp_url": [],
            "providers": {"dev": provider},
            "from_": None if "from" in config.live else _SENDER,
        }


async def welcome(mail: MailService, url: str) -> None:
    key = mail.admin_key
    body = {
        "from": "shop@example.com",
        "to": "ada@example.com",
        "subject": "Hello",
        "text": "It works.",
    }
    curl = ["curl", f"{url}/emails", "-H", f"Authorization: Bearer {key}"]
    curl += ["-H", "Content-Type: application/json", "-d", msgspec.json.encode(body).decode()]
    with suppress(MailError):
        await _add_demo_recipient(mail)
    inbox = f"{sign_in_link(mail)}&next=/admin/recipients/{_RECIPIENT_ID}/inbox"
    click.echo(
        f"\nmailsvc is running in development mode: no mail leaves this machine.\n\n"
        f"  Console    {url}{sign_in_link(mail)}\n"
        f"             (this link signs you in for the next hour, and shows the caught mail)\n"
        f"  Inbox      {url}{inbox}\n"
        f"             (the notification bell for browsers, with a button that rings it)\n"
        f"  API docs   {url}/docs\n"
        f"  Admin key  {key}\n\n"
        f"Send an email:\n\n{shlex.join(curl)}\n"
    )
    try:
        first = await mail.send(
            from_=_SENDER,
            to="you@example.com",
            subject="Welcome to mailsvc",
            html="<h1>It works</h1><p>This mail was stored, queued and delivered by SMTP.</p>",
        )
        click.echo(f"A first email, {first.id}, is {first.status}.")
    except MailError as error:
        click.echo(f"A first email could not be sent: {error.message}")


async def _add_demo_recipient(mail: MailService) -> None:
    """Adds the recipient whose inbox the welcome text links to."""
    try:
        await mail.recipients.get(_RECIPIENT_ID)
    except NotFoundError:
        await mail.recipients.put(_RECIPIENT_ID, name="You", email="you@example.com")


def _save_eml(folder: Path, sender: str, recipients: Sequence[str], data: bytes) -> None:
    file = folder / f"{time.time_ns()}.eml"
    file.with_suffix(".part").write_bytes(data)
    file.with_suffix(".part").rename(file)
    click.echo(f"Arrived for {', '.join(recipients)}: {file}")
