"""The `inbox` channel: a list that the application shows to the recipient."""

from collections.abc import Sequence

from sqlalchemy import Connection

from mailsvc.router.channel import Message, Stored, StoredChannel
from mailsvc.router.inbox.items import add_items


class InboxChannel(StoredChannel):
    async def prepare(self, message: Message) -> tuple[str, str]:
        return message.recipient.id, message.items[0].id

    def store(self, conn: Connection, prepared: Sequence[tuple[str, str]]) -> Sequence[Stored]:
        add_items(conn, prepared)
        return [Stored()] * len(prepared)
