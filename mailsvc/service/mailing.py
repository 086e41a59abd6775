"""Sends a template to many rows. All are checked first, and a session mails an address once."""

import asyncio
import hashlib
import pickle
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.delivery import idempotency
from mailsvc.delivery.accept import PERMANENT_KEY_SCOPE
from mailsvc.delivery.idempotency import IdempotencyKey
from mailsvc.mime.addresses import address_key, parse_address
from mailsvc.model.callers import LOCAL
from mailsvc.model.errors import InvalidRequestError, UnavailableError
from mailsvc.model.requests import SendRequest
from mailsvc.model.text import clean
from mailsvc.service.mail_service import MailService
from mailsvc.templating.catalog import unknown_template
from mailsvc.templating.source import Rendered

T = TypeVar("T")

#: Rows are handled this many at a time, so that they share commits; fewer with large attachments.
_BATCH_ROWS = 200
_BATCH_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class MailingRow:
    line: int
    to: str
    variables: dict[str, Any]


@dataclass(frozen=True, slots=True)
class BadRow:
    line: int
    message: str


@dataclass(frozen=True, slots=True)
class RepeatedRow:
    """A row with the same address as an earlier one. It is left out."""

    line: int
    address: str
    first_line: int


@dataclass(frozen=True, slots=True)
class CheckedRow:
    address: str
    subject: str | None
    #: False if an earlier run of the session has dealt with this person.
    is_new: bool


class Mailing:
    """Call `check`, then `queue`, then `close`. `base` is the request that each row fills in."""

    def __init__(self, mail: MailService, base: SendRequest) -> None:
        assert base.template
        if not mail.is_durable:
            raise UnavailableError("an in-memory database cannot remember who has been mailed")
        variants = mail.templates.library.variants(base.template.id)
        if not variants:
            raise unknown_template(base.template.id)
        self._mail, self._base, self._template = mail, base, base.template
        self._required = {name for _, source in variants for name in source.required}
        size = sum(len(file.content) for file in base.attachments or ())
        self._batch = max(1, min(_BATCH_ROWS, _BATCH_BYTES // (size + 1)))
        # Checked rows wait in a temporary database. That bounds memory, and what is sent is what
        # was checked, even if the user's file changes meanwhile.
        self._spool = sqlite3.connect("")
        self._spool.execute("CREATE TABLE rows (line INTEGER PRIMARY KEY, key UNIQUE, row)")

    def close(self) -> None:
        self._spool.close()

    async def check(
        self, rows: Iterable[MailingRow | BadRow]
    ) -> AsyncIterator[CheckedRow | RepeatedRow | BadRow]:
        """The result of checking each row, in order. Nothing is stored."""
        # Check the shared fields first, so that their error is not repeated for every row.
        shared = replace(self._base, to="anyone@example.com")
        await self._mail.parts.preparer.prepare(shared, LOCAL, rendered=Rendered())
        for batch in _batches(map(self._spool_row, rows), self._batch):
            keys = [entry[0] for entry in batch if isinstance(entry, tuple)]
            used = await self._mail.core.database.read(_used_keys, keys)
            for result in await _gather(self._check_row(entry, used) for entry in batch):
                yield result

    async def queue(self) -> AsyncIterator[bool]:
        """Stores each row's email. Yields False for someone whom the session has already mailed."""
        send_once = self._mail.acceptor.send_once
        spooled = self._spool.execute("SELECT key, row FROM rows ORDER BY line")
        for batch in _batches(spooled, self._batch):
            sends = (send_once(self._request(pickle.loads(row)), key) for key, row in batch)
            for result in await _gather(sends):
                yield result is not None

    def _spool_row(self, row: MailingRow | BadRow) -> tuple[str, MailingRow] | RepeatedRow | BadRow:
        if isinstance(row, BadRow):
            return row
        try:
            mailbox = parse_address(row.to, "to").mailbox
        except InvalidRequestError as error:
            return BadRow(row.line, error.message)
        key = _idempotency_key(self._base.session_id or "", mailbox)
        try:
            first = self._spool.execute("SELECT line FROM rows WHERE key = ?", [key]).fetchone()
            if first:
                return RepeatedRow(row.line, mailbox, first[0])
            self._spool.execute(
                "INSERT INTO rows VALUES (?, ?, ?)", [row.line, key, pickle.dumps(row)]
            )
        except sqlite3.OperationalError as error:
            raise UnavailableError(f"cannot keep the rows in a temporary file: {error}") from None
        return key, row

    async def _check_row(
        self, entry: tuple[str, MailingRow] | RepeatedRow | BadRow, used: set[str]
    ) -> CheckedRow | RepeatedRow | BadRow:
        if not isinstance(entry, tuple):
            return entry
        key, row = entry
        try:
            draft = await self._mail.parts.preparer.prepare(self._request(row), LOCAL)
        except InvalidRequestError as error:
            return BadRow(row.line, error.message)
        return CheckedRow(draft.recipients[0].address, draft.email.subject, key not in used)

    def _request(self, row: MailingRow) -> SendRequest:
        shared = self._template.variables or {}
        # Drop an empty cell if a shared value can replace it, or so that a required variable is
        # reported as missing.
        own = {
            name: value
            for name, value in row.variables.items()
            if value not in ("", None) or not (name in shared or name in self._required)
        }
        template = replace(
            self._template,
            locale=str(own.pop("locale", None) or "") or self._template.locale,
            timezone=str(own.pop("timezone", None) or "") or self._template.timezone,
            variables=shared | own,
        )
        return replace(self._base, to=row.to, template=template)


def _idempotency_key(session_id: str, mailbox: str) -> str:
    """A stored format. It is kept for ever, so it holds a digest rather than the address."""
    return hashlib.sha256(clean(f"{session_id}\n{address_key(mailbox)}").encode()).hexdigest()


def _used_keys(conn: Connection, keys: list[str]) -> set[str]:
    return {
        key
        for key in keys
        if idempotency.recall(conn, IdempotencyKey(PERMANENT_KEY_SCOPE, key, ""))
    }


def _batches(items: Iterator[T], size: int) -> Iterator[list[T]]:
    while batch := list(islice(items, size)):
        yield batch


async def _gather(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but nothing is still running when it raises."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
