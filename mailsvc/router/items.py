"""Turns stored notifications into the items that channels carry."""

from typing import Any

import msgspec

from mailsvc.model.clock import to_datetime
from mailsvc.router.channel import Item
from mailsvc.router.queries.notifications import Notification
from mailsvc.store.tables.base import AnyRow


def item_of(notification: Notification) -> Item:
    return _item(notification, notification.data)


def item_in(row: AnyRow) -> Item:
    return _item(row, msgspec.json.decode(row.data))


def _item(found: Any, data: dict[str, Any]) -> Item:
    return Item(
        id=found.id,
        topic=found.topic,
        severity=found.severity,
        title=found.title,
        body=found.body,
        url=found.url,
        data=data,
        created_at=to_datetime(found.created_at),
    )
