"""`mail.channels`: manages the named channels, such as `sms` or `push`."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, Never

from msgspec import Struct
from sqlalchemy import Connection, delete, func, select, text, update

from mailsvc.config.audit import record_change
from mailsvc.config.cache import Section
from mailsvc.config.core import Core
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import to_datetime
from mailsvc.model.errors import ConflictError, InvalidRequestError, Mistakes, NotFoundError, quoted
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.requests import Label
from mailsvc.model.text import clean, one_line
from mailsvc.router.channels.installed import check_free_name
from mailsvc.router.channels.url_pattern import UrlPattern
from mailsvc.router.topics import Topic, read_saved_topics, topics_in_config
from mailsvc.router.waiting import ReplanPayload, replan_later
from mailsvc.store.dialect import upsert
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.channels import channels
from mailsvc.store.tables.notifications import UNFINISHED, deliveries
from mailsvc.store.transaction import now

#: Each channel is a kind of job, and the worker's polling query lists every kind.
MOST_CHANNELS = 50

_IS_DELETED = channels.c.sealed_url.is_(None)
_USABLE = select(channels).where(~_IS_DELETED)


class ChannelRequest(Shape, frozen=True):
    #: An Apprise URL with `{address}` in it. Left out, a channel keeps the one that it has.
    url: str | None = None
    #: What recipients see on their preference page, in place of the name.
    title: Label | None = None


class ChannelRecord(Struct, frozen=True, kw_only=True):
    """A named channel. Its URL is a secret, and never shown."""

    object: Literal["channel"] = "channel"
    #: The same as `name`. Every listed object has an `id`, which paging uses.
    id: str
    name: str
    title: str | None
    #: What its URL leads to, such as Twilio.
    service: str
    #: The topics that send on it.
    topics: list[str]
    created_at: datetime
    updated_at: datetime


class DeletedChannel(Deleted, frozen=True):
    #: How many deliveries were waiting for it. They are skipped, unless they are being sent.
    waiting: int = 0


class Channels:
    def __init__(self, core: Core) -> None:
        self._database = core.database
        self._cache = core.cache
        self._vault = core.vault
        self._config = core.config
        self._config_topics = topics_in_config(core)

    async def put(
        self,
        name: str,
        /,
        *,
        url: str | None = None,
        title: str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> ChannelRecord:
        """Adds or replaces a channel. What is waiting for it then goes by the new URL."""
        request = from_keywords(ChannelRequest, unknown, url=url, title=title)
        changes: dict[str, object] = {"title": one_line(request.title or "").strip() or None}
        mistakes = Mistakes()
        with mistakes:
            if request.url is not None:
                config = self._config
                pattern = UrlPattern(request.url, config.chat_allow, config.webhook_allow)
                changes["service"] = await asyncio.to_thread(pattern.check)
                changes["sealed_url"] = self._vault.seal(request.url.encode())
        with mistakes:
            # A channel that exists keeps its name, even if a plug-in has taken it since.
            if not await self._database.read(_find, name):
                await asyncio.to_thread(check_free_name, name, "name")
        mistakes.raise_if_any()

        def save(conn: Connection) -> ChannelRecord:
            if found := _find(conn, name):
                kept = found._asdict()
            elif request.url is None:
                raise InvalidRequestError(
                    "url: this field is required", name="missing_required_field"
                )
            elif len(conn.execute(_USABLE).all()) >= MOST_CHANNELS:
                raise InvalidRequestError(f"name: there can be at most {MOST_CHANNELS} channels")
            else:
                kept = {"name": name, "created_at": now(conn)}
            upsert(conn, channels, {**kept, **changes, "updated_at": now(conn)})
            record_change(conn, caller, "channel.saved", name)
            return self._read(conn, name)

        return await self._cache.change(Section.CHANNELS, save)

    async def get(self, name: str) -> ChannelRecord:
        return await self._database.read(self._read, name)

    async def delete(self, name: str, *, caller: Caller = LOCAL) -> DeletedChannel:
        """Skips what is waiting for it. It is refused while a topic sends on the channel.

        Recipients keep their addresses and rules, for a later channel with the same name.
        """

        def remove(conn: Connection) -> int:
            if topics := self._read(conn, name).topics:
                more = f" and {len(topics) - 10} more" if topics[10:] else ""
                raise ConflictError(
                    f"the channel {quoted(name)} is in use; first take it out of these topics: "
                    f"{', '.join(topics[:10])}{more}"
                )
            _forget_oldest_deleted(conn)
            mark = update(channels).where(channels.c.name == name)
            conn.execute(mark.values(sealed_url=None, updated_at=now(conn)))
            record_change(conn, caller, "channel.deleted", name)
            if waiting := _count_waiting(conn, name):
                replan_later(conn, ReplanPayload())
            return waiting

        waiting = await self._cache.change(Section.CHANNELS, remove)
        return DeletedChannel("channel", name, waiting=waiting)

    async def list(
        self,
        *,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> Page[ChannelRecord]:
        """In order of name. Built-in channels and plug-ins are not listed."""
        wanted = from_keywords(Paging, unknown, limit=limit, after=after, before=before)

        def read(conn: Connection) -> Page[ChannelRecord]:
            rows, topics = {row.name: row for row in conn.execute(_USABLE)}, self._topics(conn)
            return wanted.of_names(rows).map(lambda name: _record(rows[name], topics))

        return await self._database.read(read)

    def _read(self, conn: Connection, name: str) -> ChannelRecord:
        if row := _find(conn, name):
            return _record(row, self._topics(conn))
        raise NotFoundError(f"there is no named channel {quoted(name)}")

    def _topics(self, conn: Connection) -> Sequence[Topic]:
        """Not from the cache, which may not have another process's change yet."""
        return [*(read_saved_topics(conn) | self._config_topics).values()]


def _find(conn: Connection, name: str) -> AnyRow | None:
    return conn.execute(_USABLE.where(channels.c.name == clean(name))).first()


def _record(row: AnyRow, topics: Sequence[Topic]) -> ChannelRecord:
    return ChannelRecord(
        id=row.name,
        name=row.name,
        title=row.title,
        service=row.service,
        topics=sorted(topic.name for topic in topics if row.name in topic.channels),
        created_at=to_datetime(row.created_at),
        updated_at=to_datetime(row.updated_at),
    )


def _count_waiting(conn: Connection, name: str) -> int:
    query = select(func.count()).where(deliveries.c.channel == name, text(UNFINISHED))
    return conn.execute(query).scalar_one()


def _forget_oldest_deleted(conn: Connection) -> None:
    """Bounds the number of deleted channels whose jobs the workers still look for."""
    newest_first = select(channels.c.name).where(_IS_DELETED).order_by(channels.c.updated_at.desc())
    for name in conn.scalars(newest_first.offset(MOST_CHANNELS)).all():
        if not _count_waiting(conn, name):
            conn.execute(delete(channels).where(channels.c.name == name))
