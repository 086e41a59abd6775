"""How commands print: lines, tables, JSON and progress bars.

Text from a server or a file is escaped, so that it cannot send control codes to the terminal.
"""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click
import msgspec

if TYPE_CHECKING:
    from rich.progress import Progress

#: Control characters, those that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDEST_CELL = 120

json_option = click.option("--json", "as_json", is_flag=True, help="Print what the API answers.")


def printable(text: str) -> str:
    """`text` on one line, with each control character spelled out."""
    spaced = re.sub(r"[\r\n\t]+", " ", text)
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], spaced)


def say(line: str = "", *, err: bool = False) -> None:
    click.echo(printable(line), err=err)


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
    shown = printable(written[:_WIDEST_CELL])
    return f"{shown}..." if len(written) > _WIDEST_CELL else shown


def progress_bar() -> "Progress":
    """On standard error, and only if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True, highlight=False),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
