"""Keeps the index for searching emails: their subjects, addresses and tags' values.

Emails are indexed a few hundred at a time, after they are accepted, which costs far less than one
by one. Until then a search reads them directly. The same goes for the emails of earlier releases.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

import msgspec
from sqlalchemy import Connection, bindparam, delete, select, text, update

from mailsvc.delivery.queries import StoredAddresses
from mailsvc.delivery.status import EmailEvent
from mailsvc.model.errors import MailError
from mailsvc.model.logs import log
from mailsvc.store import text_search
from mailsvc.store.database import Database
from mailsvc.store.dialect import AnyOf
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.emails import NOT_INDEXED, emails, search_entries, tags
from mailsvc.store.text_search import Word
from mailsvc.store.transaction import after_commit

BATCH = 200
#: With more candidates, the words are common, and reading the newest emails first is quicker.
_MOST_CANDIDATES = 2000
#: PostgreSQL limits what one row may put in the index. A longer text is always read directly.
_LONGEST_ENTRY = 60_000
#: A batch shares the mail's own transaction, so it ends early once it has this much text.
_BATCH_CHARACTERS = 100_000

_NOT_INDEXED = select(emails.c.id).where(text(NOT_INDEXED))
_NEXT = Prepared(
    _NOT_INDEXED.add_columns(emails.c.subject, emails.c.addresses)
    .where(emails.c.is_indexed.is_(None))
    .order_by(emails.c.id)
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True, key_share=True)
)
_TAGS = Prepared(
    select(tags.c.email_id, tags.c.value).where(AnyOf(tags.c.email_id, bindparam("ids")))
)
_MARK = Prepared(update(emails).where(AnyOf(emails.c.id, bindparam("ids"))))


class SearchIndexer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._accepted = 0
        self._running: asyncio.Task[None] | None = None
        self._stopped = False

    def observe(self, conn: Connection, events: Sequence[EmailEvent]) -> None:
        self._accepted += sum(event.type == "accepted" for event in events)
        if self._accepted >= BATCH:
            self._accepted = 0
            after_commit(conn, self.wake)

    async def start(self) -> None:
        """Takes up what earlier releases, or processes that soon ended, have left."""
        waiting = _NOT_INDEXED.offset(BATCH).limit(1)
        if await self._database.read(lambda conn: conn.scalar(waiting)):
            self.wake()

    def wake(self) -> None:
        if not self._stopped and (self._running is None or self._running.done()):
            self._running = asyncio.create_task(self._run())

    async def stop(self) -> None:
        self._stopped = True
        if self._running:
            self._running.cancel()
            with suppress(asyncio.CancelledError):
                await self._running

    async def catch_up(self) -> None:
        while True:
            if not await self._database.write(index_some, BATCH):
                return
            # Leaves a gap in which another process can take SQLite's lock.
            await asyncio.sleep(0.005)

    async def _run(self) -> None:
        try:
            await self.catch_up()
        except MailError as error:
            log(logging.WARNING, "indexing for search failed", error=error.message)


def candidates(conn: Connection, words: Sequence[Word]) -> list[str] | None:
    """The ids of all emails that may hold the words, or None if there are too many."""
    found = [*conn.scalars(_NOT_INDEXED.limit(_MOST_CANDIDATES))]
    if len(found) < _MOST_CANDIDATES:
        found += text_search.candidates(conn, words, _MOST_CANDIDATES)
    return found if len(found) < _MOST_CANDIDATES else None


def forget(conn: Connection, ids: Collection[str]) -> None:
    """For emails whose text has changed. They are indexed again later."""
    conn.execute(delete(search_entries).where(search_entries.c.email_id.in_(ids)))
    conn.execute(update(emails).where(emails.c.id.in_(ids)).values(is_indexed=None))


def index_some(conn: Connection, most: int) -> bool:
    """Returns whether a further batch may be waiting."""
    rows = _NEXT.rows(conn, most=most)
    tagged = defaultdict(list)
    for id, value in _TAGS.rows(conn, ids=[row[0] for row in rows]):
        tagged[id].append(value)
    entries, characters = {}, 0
    for id, subject, addresses in rows:
        words = " ".join([*_words(subject, addresses), *tagged[id]])
        entries[id] = text_search.entry_text(words)
        if (characters := characters + len(words)) > _BATCH_CHARACTERS:
            break
    fitting = {id: entry for id, entry in entries.items() if len(entry) <= _LONGEST_ENTRY}
    text_search.add_entries(conn, fitting)
    for is_indexed, ids in ((True, [*fitting]), (False, [*(entries.keys() - fitting.keys())])):
        if ids:
            _MARK.run(conn, ids=ids, is_indexed=is_indexed)
    return len(rows) == most or len(entries) < len(rows)


def _words(subject: str | None, addresses: str) -> list[str]:
    stored = msgspec.json.decode(addresses, type=StoredAddresses)
    everyone = (stored.sender, *stored.to, *stored.cc, *stored.bcc, *stored.reply_to)
    return [subject or "", *(f"{each.name} {each.mailbox}" for each in everyone)]
