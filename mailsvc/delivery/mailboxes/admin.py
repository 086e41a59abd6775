"""`mail.bounce_mailboxes`: the declared mailboxes, and how the reading of each is going."""

import asyncio
from datetime import datetime
from typing import Literal, Never

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.delivery.mailboxes import queries
from mailsvc.delivery.mailboxes.reader import Reader
from mailsvc.delivery.mailboxes.round import ApplyBounce
from mailsvc.delivery.mailboxes.spec import MailboxSpec, declared_mailboxes
from mailsvc.model.clock import MINUTE, optional_datetime
from mailsvc.model.errors import ConflictError, NotFoundError, quoted
from mailsvc.model.paging import Page, Paging
from mailsvc.model.parsing import from_keywords
from mailsvc.model.times import format_duration
from mailsvc.store.transaction import now

_OVERDUE_AFTER = 5 * MINUTE


class BounceMailbox(Struct, frozen=True, kw_only=True):
    object: Literal["bounce_mailbox"] = "bounce_mailbox"
    id: str
    name: str
    host: str
    port: int
    tls: str
    username: str
    folder: str
    every: str
    #: `overdue` if no process has tried it for a while.
    state: Literal["unread", "ok", "failing", "overdue"] = "unread"
    #: When a read last ran to its end.
    last_read_at: datetime | None = None
    last_tried_at: datetime | None = None
    #: What went wrong in the last try, and what to change.
    last_error: str | None = None
    hint: str | None = None
    #: How many messages have been read, and how many of those were bounces or complaints.
    messages: int = 0
    reports: int = 0
    #: How many could not be read, and were given up on.
    skipped: int = 0


class BounceMailboxes:
    def __init__(self, core: Core, apply: ApplyBounce) -> None:
        self._database = core.database
        self._readers = {s.name: Reader(core, apply, s) for s in declared_mailboxes(core.config)}

    def start(self) -> None:
        for reader in self._readers.values():
            reader.start()

    async def stop(self) -> None:
        await asyncio.gather(*(reader.stop() for reader in self._readers.values()))

    async def list(
        self,
        *,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> Page[BounceMailbox]:
        """In order of name."""
        wanted = from_keywords(Paging, unknown, limit=limit, after=after, before=before)
        names = wanted.of_names(self._readers)
        return Page(has_more=names.has_more, data=[await self.get(name) for name in names.data])

    async def get(self, name: str) -> BounceMailbox:
        return await self._database.read(_shown, self._reader(name).spec)

    async def read(self, name: str) -> BounceMailbox:
        """Reads one round now. If the server fails, the answer's `last_error` says how."""
        if not await self._reader(name).read_now():
            raise ConflictError(f"the mailbox {quoted(name)} is being read now; try again shortly")
        return await self.get(name)

    async def check(self, name: str) -> int:
        """Opens the folder and counts its messages, but reads none. Raises `MailboxError`."""
        return await self._reader(name).check()

    def _reader(self, name: str) -> Reader:
        if name not in self._readers:
            raise NotFoundError(f"there is no bounce mailbox {quoted(name)}")
        return self._readers[name]


def _shown(conn: Connection, spec: MailboxSpec) -> BounceMailbox:
    shown = BounceMailbox(
        id=spec.name,
        name=spec.name,
        host=spec.host,
        port=spec.port,
        tls=spec.tls,
        username=spec.username,
        folder=spec.folder,
        every=format_duration(spec.every),
    )
    row = queries.read_row(conn, spec.name)
    if row is None or row.tried_at is None:
        return shown
    is_overdue = now(conn) > row.tried_at + spec.every + _OVERDUE_AFTER
    return replace(
        shown,
        state="overdue" if is_overdue else "failing" if row.error else "ok",
        last_read_at=optional_datetime(row.read_at),
        last_tried_at=optional_datetime(row.tried_at),
        last_error=row.error,
        hint=row.hint,
        messages=row.messages,
        reports=row.reports,
        skipped=row.skipped,
    )
