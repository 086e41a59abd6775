"""Follows inboxes as they change, for the streams that are open in this process.

A commit signals whose inbox it changed, and one task reads the changes for many streams at once.
A stream keeps only its position, and is given more once its reader has taken what it had. So
nothing piles up behind a slow reader, and no statement runs while nothing changes.
"""

import asyncio
import logging
import resource
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from itertools import islice
from operator import attrgetter
from typing import Literal, NamedTuple, Self

from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.model.clock import SECOND, Clock, earliest
from mailsvc.model.errors import MailError, RateLimitError, UnavailableError
from mailsvc.model.logs import log
from mailsvc.model.text import clean
from mailsvc.router.inbox.items import InboxItem, InboxSummary, items_after, summaries
from mailsvc.router.recipients.store import unknown_recipient
from mailsvc.router.recipients.tokens import TokenHolder, recipient_gone
from mailsvc.store.database import Database
from mailsvc.store.signals import Signal, inbox_signal

STREAMS_PER_RECIPIENT = 20
#: Well within the minute after which proxies commonly close a silent connection.
KEEP_ALIVE = 20 * SECOND
_STREAMS_PER_READ = 100
#: One read takes two items for each of its streams, and this many more.
_SPARE_ITEMS = 8


class Unread(Struct, frozen=True):
    unread: int


class InboxEvent(Struct, frozen=True):
    name: Literal["item", "unread"]
    #: What to resume from, once this event has been handled.
    id: str
    data: InboxItem | Unread


class _Changes(NamedTuple):
    #: None if the recipient does not exist.
    summary: InboxSummary | None
    items: Sequence[tuple[int, InboxItem]]


class InboxStream:
    """One reader's events. They end on token expiry, the recipient's deletion or shutdown."""

    def __init__(
        self,
        recipient: str | TokenHolder,
        position: int | None,
        clock: Clock,
        ask: Callable[["InboxStream"], None],
        on_silence: Callable[[], None],
    ) -> None:
        if isinstance(recipient, str):
            self.recipient_id, self._stamp, self._until = clean(recipient), "", None
        else:
            self.recipient_id, self._stamp = recipient.recipient_id, recipient.stamp
            self._until = recipient.expires_at
        self.tenant = None if isinstance(recipient, str) else recipient.tenant
        #: The last delivered item's position. None until the first read, unless it resumes.
        self.position = position
        #: Whether the last read left items for the next.
        self.is_behind = False
        self.ended = asyncio.Event()
        self._clock = clock
        self._ask = ask
        self._on_silence = on_silence
        self._events: deque[InboxEvent] = deque()
        self._arrived = asyncio.Event()
        self._unread: int | None = None
        self._is_stale = False
        self._is_waiting = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> InboxEvent:
        while not self.ended.is_set():
            if event := await self.next_event():
                return event
        raise StopAsyncIteration

    async def next_event(self) -> InboxEvent | None:
        """None if the stream has ended, or nothing has happened for `KEEP_ALIVE`."""
        if not self._events and not self.ended.is_set():
            self._arrived.clear()
            self._is_waiting = True
            self._ask_if_ready()
            silent_until = self._clock.now() + KEEP_ALIVE
            await self._clock.wait(self._arrived, earliest(self._until, silent_until) or 0)
            self._is_waiting = False
        if self._until is not None and self._clock.now() >= self._until:
            self.end()
        if self._events:
            return self._events.popleft()
        self._on_silence()
        return None

    def end(self) -> None:
        self._events.clear()
        self.ended.set()
        self._arrived.set()

    def mark_stale(self) -> None:
        self._is_stale = True
        self._ask_if_ready()

    def take(self, changes: _Changes) -> None:
        summary, items = changes
        if self.ended.is_set() or summary is None or self._stamp not in ("", summary.stamp):
            self.end()
            return
        self._stamp = summary.stamp
        position = self.position
        if self._unread is None or position is None:
            # An id may be ahead of the inbox: after a restore, or if it was another recipient's.
            if position is None or position > summary.last_position:
                position = summary.last_position
            self._add_count(summary.unread, position)
        for at, item in items:
            # Another stream of this recipient may have been further back.
            if at > position:
                position = at
                self._events.append(InboxEvent("item", str(at), item))
        self._add_count(summary.unread, position)
        self.position, self.is_behind = position, position < summary.last_position
        if self._events:
            self._arrived.set()
        if self.is_behind:
            self.mark_stale()

    def _add_count(self, unread: int, position: int) -> None:
        if unread != self._unread:
            self._unread = unread
            self._events.append(InboxEvent("unread", str(position), Unread(unread)))

    def _ask_if_ready(self) -> None:
        if self._is_stale and self._is_waiting and not self._events:
            self._is_stale = False
            self._ask(self)


class InboxStreams:
    def __init__(self, database: Database, most: int) -> None:
        self._database = database
        self._clock = database.clock
        self._most = most
        self._by_recipient: dict[str, set[InboxStream]] = {}
        #: How many streams are open.
        self.count = 0
        #: The streams that wait for a read, in the order in which they asked.
        self._asking: dict[InboxStream, None] = {}
        self._reading: asyncio.Task[None] | None = None
        self._is_closed = False
        self._check_at = 0
        database.listen(Signal.INBOXES, self._mark_all_stale)

    @asynccontextmanager
    async def open(
        self, recipient: str | TokenHolder, position: int | None
    ) -> AsyncIterator[InboxStream]:
        stream = InboxStream(recipient, position, self._clock, self._ask, self._check_unsignalled)
        # Listening before the first read, so that no change falls between the two.
        with self._following(stream):
            [changes] = await self._database.read(_read_changes, [stream])
            was_closed = stream.ended.is_set()
            stream.take(changes)
            if was_closed:
                raise _shutting_down()
            if stream.ended.is_set():
                raise (
                    unknown_recipient(recipient) if isinstance(recipient, str) else recipient_gone()
                )
            # This frame lives as long as the stream, and must not keep the first items.
            del changes
            yield stream

    @contextmanager
    def closed(self) -> Iterator[None]:
        """Ends every stream, and refuses new ones inside the block."""
        self._is_closed = True
        for stream in self._all():
            stream.end()
        try:
            yield
        finally:
            self._is_closed = False

    async def stop(self) -> None:
        with self.closed():
            self._asking.clear()
            if self._reading:
                await asyncio.shield(self._reading)

    @contextmanager
    def _following(self, stream: InboxStream) -> Iterator[None]:
        id = stream.recipient_id
        self._require_room(id)
        self._by_recipient.setdefault(id, set()).add(stream)
        self.count += 1
        self._database.listen(inbox_signal(id), stream.mark_stale)
        try:
            yield
        finally:
            stream.end()
            self._database.stop_listening(inbox_signal(id), stream.mark_stale)
            self._asking.pop(stream, None)
            self.count -= 1
            self._by_recipient[id].remove(stream)
            if not self._by_recipient[id]:
                del self._by_recipient[id]

    def _require_room(self, recipient_id: str) -> None:
        if self._is_closed:
            raise _shutting_down()
        if len(self._by_recipient.get(recipient_id, ())) >= STREAMS_PER_RECIPIENT:
            raise RateLimitError(
                f"a recipient may have {STREAMS_PER_RECIPIENT} streams open at once; close one",
                retry_after=30,
            )
        if self.count >= self._most:
            raise UnavailableError(f"{self.count} streams are open, which is max_streams")
        # Streams must leave file descriptors for the database, the providers and other requests.
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if files != resource.RLIM_INFINITY and self.count >= files * 3 // 4:
            raise UnavailableError(
                f"{self.count} streams are open, and the process may open only {files} files"
            )

    def _all(self) -> list[InboxStream]:
        return [stream for streams in self._by_recipient.values() for stream in streams]

    def _mark_all_stale(self) -> None:
        for stream in self._all():
            stream.mark_stale()

    def _check_unsignalled(self) -> None:
        """Polls for changes where signals cannot arrive, such as behind a connection pooler."""
        if self._database.backend.misses_signals and self._clock.monotonic() >= self._check_at:
            self._check_at = self._clock.monotonic() + KEEP_ALIVE // 2
            self._mark_all_stale()

    def _ask(self, stream: InboxStream) -> None:
        self._asking[stream] = None
        if self._reading is None:
            self._reading = asyncio.create_task(self._read_for_those_asking())

    async def _read_for_those_asking(self) -> None:
        try:
            while self._asking:
                await self._read_for(self._next_batch())
        finally:
            self._reading = None

    def _next_batch(self) -> list[InboxStream]:
        """Streams that are catching up are read apart, so that their backlog delays no other."""
        kind = attrgetter("is_behind", "tenant")
        first = kind(next(iter(self._asking)))
        alike = (stream for stream in self._asking if kind(stream) == first)
        batch = list(islice(alike, _STREAMS_PER_READ))
        for stream in batch:
            del self._asking[stream]
        return batch

    async def _read_for(self, batch: list[InboxStream]) -> None:
        try:
            found = await self._database.read(_read_changes, batch)
        except Exception as error:
            # End the streams, so that readers reconnect and resume rather than miss changes.
            is_unexpected = not isinstance(error, MailError)
            log(
                logging.WARNING,
                "ended inbox streams",
                count=len(batch),
                error=error,
                trace=is_unexpected,
            )
            found = [_Changes(None, ())] * len(batch)
        for stream, changes in zip(batch, found, strict=True):
            stream.take(changes)


def _read_changes(conn: Connection, streams: Sequence[InboxStream]) -> list[_Changes]:
    """At most three statements, however many streams there are. They are all of one tenant."""
    tenant = streams[0].tenant
    found = summaries(conn, {stream.recipient_id for stream in streams}, tenant)
    positions: dict[str, int] = {}
    for stream in streams:
        id, position = stream.recipient_id, stream.position
        if id in found and position is not None and position < found[id].last_position:
            positions[id] = min(position, positions.get(id, position))
    items = items_after(conn, positions, tenant, 2 * len(positions) + _SPARE_ITEMS)
    return [_Changes(found.get(s.recipient_id), items.get(s.recipient_id, ())) for s in streams]


def _shutting_down() -> UnavailableError:
    return UnavailableError("the service is shutting down")
