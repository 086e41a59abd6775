"""`mail.inbox`: lists, marks and follows a recipient's in-app notifications."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Never

from msgspec import Meta, Struct, field
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.paging import Page, Paging
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.requests import Label
from mailsvc.router.inbox.items import (
    InboxItem,
    InboxMark,
    InboxStatus,
    count_unread,
    mark_items,
    page_of_items,
)
from mailsvc.router.inbox.streams import InboxStream, InboxStreams
from mailsvc.router.recipients.store import RecipientStore, lock_recipients
from mailsvc.router.recipients.tokens import TokenHolder
from mailsvc.router.replanning import Replanner
from mailsvc.store.tables.notifications import notifications


class InboxFilter(Paging, frozen=True):
    status: InboxStatus | None = None
    topic: str | None = None
    tenant: str | None = None


class MarkReadRequest(Shape, frozen=True):
    ids: Annotated[list[str], Meta(max_length=1000)] | None = None
    all_: bool = field(default=False, name="all")
    tenant: Label | None = None


class InboxPage(Page[InboxItem], frozen=True, kw_only=True):
    #: In the whole inbox, or in all of the tenant's part of it.
    unread: int


class MarkedRead(Struct, frozen=True):
    #: How many items were changed.
    marked: int
    unread: int


class Inbox:
    def __init__(
        self,
        core: Core,
        recipient_store: RecipientStore,
        replanner: Replanner,
        streams: InboxStreams,
    ) -> None:
        self._database = core.database
        self._tenants = core.tenants
        self._recipient_store = recipient_store
        self._replanner = replanner
        self._streams = streams

    async def list(
        self,
        recipient_id: str,
        /,
        *,
        status: InboxStatus | None = None,
        topic: str | None = None,
        tenant: str | None = None,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> InboxPage:
        """Newest first, with the number of unread items in the whole inbox.

        Archived items are listed only with `status="archived"`, and never count as unread.
        """
        wanted = from_keywords(
            InboxFilter,
            unknown,
            status=status,
            topic=topic,
            tenant=tenant,
            limit=limit,
            after=after,
            before=before,
        )

        def read(conn: Connection) -> InboxPage:
            id = self._recipient_store.find(conn, recipient_id).id
            self._tenants.check_filter(conn, wanted.tenant, notifications)
            page = page_of_items(conn, id, wanted.tenant, wanted.status, wanted.topic, wanted)
            unread = count_unread(conn, id, wanted.tenant)
            return InboxPage(has_more=page.has_more, data=page.data, unread=unread)

        return await self._database.read(read)

    async def mark_read(
        self,
        recipient_id: str,
        /,
        *,
        ids: Sequence[str] | None = None,
        all: bool = False,
        tenant: str | None = None,
        **unknown: Never,
    ) -> MarkedRead:
        """Choose by `ids` or `all=True`. An id that is not in this inbox is ignored."""
        chosen = from_keywords(MarkReadRequest, unknown, ids=ids, all=all, tenant=tenant)
        return await self._mark(recipient_id, chosen, "read")

    async def mark_unread(
        self,
        recipient_id: str,
        /,
        *,
        ids: Sequence[str] | None = None,
        all: bool = False,
        tenant: str | None = None,
        **unknown: Never,
    ) -> MarkedRead:
        """Like `mark_read`. An archived item that `ids` names comes back to the inbox."""
        chosen = from_keywords(MarkReadRequest, unknown, ids=ids, all=all, tenant=tenant)
        return await self._mark(recipient_id, chosen, "unread")

    async def archive(
        self,
        recipient_id: str,
        /,
        *,
        ids: Sequence[str] | None = None,
        all: bool = False,
        tenant: str | None = None,
        **unknown: Never,
    ) -> MarkedRead:
        """Moves items out of the list and the unread count. Choose them as for `mark_read`."""
        chosen = from_keywords(MarkReadRequest, unknown, ids=ids, all=all, tenant=tenant)
        return await self._mark(recipient_id, chosen, "archived")

    def stream(
        self, recipient: str | TokenHolder, /, *, last_event_id: str | None = None
    ) -> AbstractAsyncContextManager[InboxStream]:
        """Use it as `async with mail.inbox.stream(id) as events`, then `async for`.

        With the id of an earlier stream's last event, it also gives the items added since.
        """
        position = None
        if last_event_id:
            if not (last_event_id.isascii() and last_event_id.isdigit()) or last_event_id[18:]:
                raise InvalidRequestError(
                    f"Last-Event-ID: {quoted(last_event_id)} is not the id of a stream's event"
                )
            position = int(last_event_id)
        return self._streams.open(recipient, position)

    async def _mark(
        self, recipient_id: str, chosen: MarkReadRequest, mark: InboxMark
    ) -> MarkedRead:
        if (chosen.ids is not None) == chosen.all_:
            raise InvalidRequestError("ids: give either ids or all: true")

        def write(conn: Connection) -> MarkedRead:
            id = self._recipient_store.find(conn, recipient_id).id
            self._tenants.check_filter(conn, chosen.tenant, notifications)
            lock_recipients(conn, [id])
            if marked := mark_items(conn, id, chosen.tenant, chosen.ids, mark):
                self._replanner.follow_inbox(conn, id, chosen.ids)
            return MarkedRead(marked, count_unread(conn, id, chosen.tenant))

        return await (self._database.write_heavy if chosen.all_ else self._database.write)(write)
