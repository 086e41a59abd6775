"""The `inbox` channel: a list that the application shows to the recipient."""

from collections.abc import Sequence

from sqlalchemy import Connection

from mailsvc.model.clock import to_instant
from mailsvc.model.ids import instant_of
from mailsvc.router.channel import Message, Stored, StoredChannel
from mailsvc.router.inbox.items import NewItem, add_items


class InboxChannel(StoredChannel):
    async def prepare(self, message: Message) -> NewItem:
        item, late_at = message.items[0], None
        if not message.id.startswith(item.id):
            # The id is a batch's, so a later job is sending it, as for a delayed step.
            late_at = self.context.core.clock.now()
        elif to_instant(item.created_at) > instant_of(item.id):
            # It was scheduled, so `created_at` is its `scheduled_at`.
            late_at = to_instant(item.created_at)
        words = (item.title, item.body) if message.template else ()
        return NewItem(message.recipient.id, item.id, message.tenant or "", late_at, *words)

    def store(self, conn: Connection, prepared: Sequence[NewItem]) -> Sequence[Stored]:
        add_items(conn, prepared)
        return [Stored()] * len(prepared)
