"""Reading a recipient's inbox, and marking its items read."""

from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection

from mailsvc.model.clock import optional_datetime
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.parsing import parse
from mailsvc.router.items import item_in
from mailsvc.router.queries import inbox
from mailsvc.router.recipients.recipient import RecipientStore
from mailsvc.router.records import InboxItem, InboxPage, MarkedRead
from mailsvc.router.requests import InboxFilter, MarkReadRequest
from mailsvc.store.database import Database
from mailsvc.store.tables.base import AnyRow


class Inbox:
    def __init__(self, database: Database, people: RecipientStore) -> None:
        self._database = database
        self._people = people

    async def list(self, recipient_id: str, /, **filters: Any) -> InboxPage:
        """Newest first. Takes the fields of `InboxFilter`."""
        wanted = parse(filters, InboxFilter)

        def read(conn: Connection) -> InboxPage:
            id = self._people.find(conn, recipient_id).id
            page = inbox.page_of_items(conn, id, wanted, only_unread=wanted.status == "unread")
            items = page.map(_inbox_item).data
            return InboxPage(
                has_more=page.has_more, data=items, unread=inbox.count_unread(conn, id)
            )

        return await self._database.read(read)

    async def mark_read(self, recipient_id: str, /, **choice: Any) -> MarkedRead:
        """Choose by `ids` or `all=True`. An id that is not in this inbox is ignored."""
        chosen = parse(choice, MarkReadRequest)
        if (chosen.ids is not None) == chosen.all_:
            raise InvalidRequestError("ids: give either ids or all: true")

        def mark(conn: Connection) -> MarkedRead:
            id = self._people.find(conn, recipient_id).id
            return MarkedRead(inbox.mark_read(conn, id, chosen.ids), inbox.count_unread(conn, id))

        return await (self._database.write_heavy if chosen.all_ else self._database.write)(mark)


def _inbox_item(row: AnyRow) -> InboxItem:
    read_at = optional_datetime(row.read_at)
    return InboxItem(**asdict(item_in(row)), read=read_at is not None, read_at=read_at)
