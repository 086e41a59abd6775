"""`mail.inbox`: a recipient's in-app notifications. An item has its notification's id."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Annotated, Literal, Never

from msgspec import Meta, Struct, field
from msgspec.structs import asdict
from sqlalchemy import Connection, func, insert, select, update

from mailsvc.model.clock import optional_datetime
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.paging import Page, Paging
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.router.channel import Item
from mailsvc.router.queries import item_from_row
from mailsvc.router.recipients.store import RecipientStore
from mailsvc.store.database import Database
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.notifications import inbox, notifications
from mailsvc.store.transaction import now

_INSERT_ITEM = insert(inbox)
_UNREAD = inbox.c.read_at.is_(None)
_ITEMS = select(
    *notifications.c["id", "topic", "severity", "title", "body", "url", "data", "created_at"],
    inbox.c.read_at,
).select_from(inbox.join(notifications))


class InboxFilter(Paging, frozen=True):
    status: Literal["unread"] | None = None


class MarkReadRequest(Shape, frozen=True):
    ids: Annotated[list[str], Meta(max_length=1000)] | None = None
    all_: bool = field(default=False, name="all")


class InboxItem(Item, frozen=True, kw_only=True):
    object: Literal["inbox_item"] = "inbox_item"
    read: bool
    read_at: datetime | None


class InboxPage(Page[InboxItem], frozen=True, kw_only=True):
    #: In the whole inbox.
    unread: int


class MarkedRead(Struct, frozen=True):
    marked: int
    unread: int


class Inbox:
    def __init__(self, database: Database, recipient_store: RecipientStore) -> None:
        self._database = database
        self._recipient_store = recipient_store

    async def list(
        self,
        recipient_id: str,
        /,
        *,
        status: Literal["unread"] | None = None,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> InboxPage:
        """Newest first, with the number of unread items in the whole inbox."""
        wanted = from_keywords(
            InboxFilter, unknown, status=status, limit=limit, after=after, before=before
        )

        def read(conn: Connection) -> InboxPage:
            id = self._recipient_store.find(conn, recipient_id).id
            page = _page_of_items(conn, id, wanted, only_unread=wanted.status == "unread")
            items = page.map(_inbox_item).data
            return InboxPage(has_more=page.has_more, data=items, unread=_count_unread(conn, id))

        return await self._database.read(read)

    async def mark_read(
        self,
        recipient_id: str,
        /,
        *,
        ids: Sequence[str] | None = None,
        all: bool = False,
        **unknown: Never,
    ) -> MarkedRead:
        """Choose by `ids` or `all=True`. An id that is not in this inbox is ignored."""
        chosen = from_keywords(MarkReadRequest, unknown, ids=ids, all=all)
        if (chosen.ids is not None) == chosen.all_:
            raise InvalidRequestError("ids: give either ids or all: true")

        def mark(conn: Connection) -> MarkedRead:
            id = self._recipient_store.find(conn, recipient_id).id
            return MarkedRead(_mark_read(conn, id, chosen.ids), _count_unread(conn, id))

        return await (self._database.write_heavy if chosen.all_ else self._database.write)(mark)


def add_items(conn: Connection, items: Sequence[tuple[str, str]]) -> None:
    """Each is a recipient's id and a notification's."""
    conn.execute(_INSERT_ITEM, [{"recipient_id": to, "notification_id": id} for to, id in items])


def _inbox_item(row: AnyRow) -> InboxItem:
    read_at = optional_datetime(row.read_at)
    return InboxItem(**asdict(item_from_row(row)), read=read_at is not None, read_at=read_at)


def _page_of_items(
    conn: Connection, recipient_id: str, paging: Paging, *, only_unread: bool
) -> Page[AnyRow]:
    query = _ITEMS.where(inbox.c.recipient_id == recipient_id, *([_UNREAD] if only_unread else []))
    return read_page(conn, query, inbox.c.notification_id, paging)


def _count_unread(conn: Connection, recipient_id: str) -> int:
    query = select(func.count()).where(inbox.c.recipient_id == recipient_id, _UNREAD)
    return conn.execute(query).scalar_one()


def _mark_read(conn: Connection, recipient_id: str, ids: Collection[str] | None) -> int:
    """Marks those items read, or all if `ids` is None. Returns how many had been unread."""
    statement = update(inbox).where(inbox.c.recipient_id == recipient_id, _UNREAD)
    if ids is not None:
        statement = statement.where(inbox.c.notification_id.in_(ids))
    return conn.execute(statement.values(read_at=now(conn))).rowcount
