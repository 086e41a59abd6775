"""`mailsvc import`: checks every row of a file of recipients or suppressions, then stores them."""

import pickle
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any, TypeVar, get_args

import click

from mailsvc.cli.output import printable, progress_bar, say
from mailsvc.cli.running import check_encoding, config_option, open_service, require_durable, run
from mailsvc.mime.addresses import address_key
from mailsvc.model.errors import InvalidRequestError, MailError, quoted
from mailsvc.model.paging import Effect
from mailsvc.model.text import counted

if TYPE_CHECKING:
    from mailsvc.cli.rows import Header, Record
    from mailsvc.service.mail_service import MailService
    from mailsvc.service.mailing import BadRow

T = TypeVar("T")
Command = TypeVar("Command", bound=Callable[..., Any])

#: Rows in one transaction. A running service can write between transactions.
_BATCH = 1000
#: Bad rows past this many are counted, but not listed.
_MOST_LISTED = 100


@click.group("import")
def import_() -> None:
    """Bring in recipients or suppressions from CSV or JSON Lines. It is safe to run twice."""


def _options(command: Command) -> Command:
    for option in (
        config_option,
        click.option(
            "--encoding", default="utf-8", show_default=True, help="Of a file with no BOM."
        ),
        click.option("--skip-bad-rows", is_flag=True, help="Import the good rows even so."),
        click.option("--dry-run", is_flag=True, help="Check everything, and store nothing."),
        click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path)),
    ):
        command = option(command)
    return command


@import_.command()
@_options
def recipients(
    file: Path, dry_run: bool, skip_bad_rows: bool, encoding: str, config: Path | None
) -> None:
    """Add or update recipients, with their rules and unsubscribes.

    An empty cell changes nothing, and nobody is subscribed or unmuted again.
    """
    from mailsvc.cli.import_columns import RecipientColumns

    columns = RecipientColumns(_note)
    seen: dict[str, tuple[int, int]] = {}  # by id: its first line, and a hash of that row

    async def check(mail: "MailService", record: "Record") -> Any:
        entry = await mail.recipient_batches.check(columns.entry(record))
        content = hash(repr(record.fields))
        line, first = seen.setdefault(entry.change.id, (record.line, content))
        if first != content:
            raise InvalidRequestError(
                f"id: {quoted(entry.change.id)} is on line {line} too, with other values"
            )
        return entry if line == record.line else None

    async def store(mail: "MailService", entries: list[Any]) -> list[Effect]:
        saved = await mail.recipient_batches.store(entries, merge_rules=True, dry_run=dry_run)
        return [each.status for each in saved]

    records = _read(file, columns.header, encoding)
    sys.exit(run(_import(config, records, check, store, "recipient", dry_run, skip_bad_rows)))


@import_.command()
@click.option(
    "--origin",
    type=click.Choice(["bounce", "complaint", "manual"]),
    default="manual",
    show_default=True,
    help="For rows that give none.",
)
@_options
def suppressions(
    file: Path, origin: str, dry_run: bool, skip_bad_rows: bool, encoding: str, config: Path | None
) -> None:
    """Add addresses to the suppression list. One that is on it keeps its first cause."""
    from mailsvc.cli.import_columns import SuppressionColumns

    columns, seen = SuppressionColumns(origin, _note), set[tuple[str, str]]()

    async def check(_: "MailService", record: "Record") -> Any:
        entry = columns.entry(record)
        if (key := (address_key(entry.email), entry.scope)) in seen:
            return None
        seen.add(key)
        return entry

    async def store(mail: "MailService", entries: list[Any]) -> list[Effect]:
        return await mail.suppressions.store(entries, dry_run=dry_run)

    records = _read(file, columns.header, encoding)
    sys.exit(run(_import(config, records, check, store, "suppression", dry_run, skip_bad_rows)))


def _note(text: str) -> None:
    say(text, err=True)


def _read(file: Path, header: "Header", encoding: str) -> "Iterator[Record | BadRow]":
    from mailsvc.cli.rows import read_records

    check_encoding(encoding)
    return read_records(file, header, encoding=encoding, note=_note)


async def _import(
    config: Path | None,
    records: "Iterator[Record | BadRow]",
    check: "Callable[[MailService, Record], Awaitable[T | None]]",
    store: "Callable[[MailService, list[T]], Awaitable[list[Effect]]]",
    noun: str,
    dry_run: bool,
    skip_bad_rows: bool,
) -> int:
    """Returns the exit status. `check` gives None for a row that repeats an earlier one."""
    async with open_service(config, if_missing="pretend" if dry_run else "create") as mail:
        require_durable(mail)
        # Checked rows wait in a temporary file. That bounds memory, and what is stored is what was
        # checked, even if the user's file changes meanwhile.
        with TemporaryFile() as spool:
            rows = await _check_all(records, partial(check, mail), spool)
            if rows["bad"] and not skip_bad_rows:
                _note(f"{counted(rows['bad'], 'row')} to fix. Nothing was imported.")
                return 1
            spool.seek(0)
            effects = await _store_all(spool, rows["good"], partial(store, mail))
    counts = ", ".join(f"{effects[each]:,} {each}" for each in get_args(Effect))
    left_out = "".join(
        f"; {counted(rows[k], f'{k} row')} left out" for k in ("repeated", "bad") if rows[k]
    )
    summary = f"{counted(rows['good'], noun)}: {counts}{left_out}."
    say(f"Dry run of {summary} Nothing was stored." if dry_run else f"Imported {summary}")
    return 0


async def _check_all(
    records: "Iterator[Record | BadRow]",
    check: "Callable[[Record], Awaitable[Any]]",
    spool: IO[bytes],
) -> Counter[str]:
    from mailsvc.service.mailing import BadRow

    rows: Counter[str] = Counter()
    with progress_bar() as bar:
        task = bar.add_task("Checking", total=None, note="")
        while batch := list(islice(records, _BATCH)):
            entries = []
            for record in batch:
                try:
                    if isinstance(record, BadRow):
                        raise InvalidRequestError(record.message)
                    entries.append(await check(record))
                    rows["repeated" if entries[-1] is None else "good"] += 1
                except InvalidRequestError as error:
                    rows["bad"] += 1
                    if rows["bad"] <= _MOST_LISTED:
                        bar.console.out(printable(f"line {record.line}: {error.message}"))
            pickle.dump([entry for entry in entries if entry is not None], spool)
            bar.advance(task, len(batch))
    if rows["bad"] > _MOST_LISTED:
        _note(f"… and {rows['bad'] - _MOST_LISTED:,} more bad rows.")
    if not rows:
        raise InvalidRequestError("the file has a header but no rows")
    return rows


async def _store_all(
    spool: IO[bytes], total: int, store: Callable[[list[Any]], Awaitable[list[Effect]]]
) -> Counter[str]:
    effects: Counter[str] = Counter()
    try:
        with progress_bar() as bar:
            task = bar.add_task("Storing", total=total, note="")
            while effects.total() < total:
                effects.update(await store(pickle.load(spool)))
                bar.update(task, completed=effects.total())
    except MailError:
        _note("Only some of the rows may have been stored. Run the same command again to carry on.")
        raise
    return effects
