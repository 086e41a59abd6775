"""For commands that ask the service one thing, and print the answer as a table or as JSON."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from mailsvc.cli.output import inert
from mailsvc.cli.running import IfMissing, require_durable, run, service

if TYPE_CHECKING:
    from mailsvc.service.mail_service import MailService

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print what the API answers.")
_WIDEST = 120


def act(
    config: Path | None,
    action: Callable[["MailService"], Awaitable[T]],
    *,
    if_missing: IfMissing = "refuse",
) -> T:
    async def acting() -> T:
        async with service(config, if_missing=if_missing) as mail:
            require_durable(mail)
            return await action(mail)

    return run(acting())


def echo_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def echo_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lines = [[heading.upper() for heading in headings], *([_cell(v) for v in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%SZ")
    written = "-" if value is None else str(value)
    shown = inert(written[:_WIDEST])
    return f"{shown}..." if len(written) > _WIDEST else shown
