"""Reads and writes inbox items. Every change signals the streams that follow that inbox.

An item has its notification's id, and lists are in that order. One that was scheduled or delayed
would be buried by its old id, so it is listed by a `late_key` instead. Neither key follows the
order of commits, so streams use a *position*, which grows with each item of one recipient.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec.structs import asdict, replace
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    and_,
    bindparam,
    case,
    func,
    insert,
    literal,
    or_,
    select,
    true,
    update,
)

from mailsvc.model.clock import optional_datetime, to_datetime
from mailsvc.model.ids import first_id, instant_of
from mailsvc.model.paging import Page, Paging
from mailsvc.router.channel import Item
from mailsvc.router.queries import item_from_row
from mailsvc.router.recipients.tokens import STAMP_COLUMNS, stamp_of
from mailsvc.store.paging import read_page, shortened
from mailsvc.store.signals import inbox_signal
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.notifications import inbox, notifications
from mailsvc.store.tables.recipients import recipients
from mailsvc.store.transaction import now, signal

InboxStatus: TypeAlias = Literal["unread", "archived"]
InboxMark: TypeAlias = Literal["read", "unread", "archived"]

_ARCHIVED = inbox.c.archived_at.is_not(None)
_READ = inbox.c.read_at.is_not(None)
_LATE = inbox.c.late_key.is_not(None)
_UNREAD = and_(~_READ, ~_ARCHIVED)
_LISTED = {None: ~_ARCHIVED, "unread": _UNREAD, "archived": _ARCHIVED}
_CONTENT = notifications.c[
    "id", "topic", "severity", "title", "body", "url", "data", "created_at", "scheduled_at"
]
_OWN = (
    *inbox.c[
        "recipient_id",
        "notification_id",
        "position",
        "late_key",
        "read_at",
        "archived_at",
        "tenant",
    ],
    inbox.c.title.label("own_title"),
    inbox.c.body.label("own_body"),
)
_ITEMS = select(*_CONTENT, *_OWN).select_from(inbox.join(notifications))


def _of_tenant(tenant: str | None) -> ColumnElement[bool]:
    """In this file, a `tenant` of None means the whole inbox."""
    return inbox.c.tenant == tenant if tenant else true()


def _last_position(
    recipient_id: ColumnElement[str], tenant: str | None = None
) -> ColumnElement[int]:
    theirs = (
        inbox.c.recipient_id == recipient_id,
        inbox.c.position.is_not(None),
        _of_tenant(tenant),
    )
    last = select(inbox.c.position).where(*theirs).order_by(inbox.c.position.desc()).limit(1)
    return func.coalesce(last.scalar_subquery(), 0)


# A position is at least the time, so that it still grows after retention has emptied the inbox.
_LAST, _NOW = _last_position(bindparam("to")), bindparam("now", type_=BigInteger)
_INSERT_ITEM = (
    insert(inbox)
    .values(recipient_id=bindparam("to"), position=case((_LAST < _NOW, _NOW), else_=_LAST + 1))
    .inline()
)


class InboxItem(Item, frozen=True, kw_only=True):
    object: Literal["inbox_item"] = "inbox_item"
    read: bool
    read_at: datetime | None
    archived: bool
    archived_at: datetime | None
    tenant: str | None = None


class InboxSummary(NamedTuple):
    """What a stream needs to know of an inbox."""

    #: Distinguishes the recipient from a later one with the same id. See `tokens.stamp_of`.
    stamp: str
    unread: int
    last_position: int


class NewItem(NamedTuple):
    recipient_id: str
    notification_id: str
    tenant: str
    #: When it counts as added, if that is later than its notification was accepted.
    late_at: int | None = None
    #: From a step's template. If `title` is set, both replace the notification's.
    title: str | None = None
    body: str | None = None


def add_items(conn: Connection, items: Sequence[NewItem]) -> None:
    """Lock the recipients first: that is what makes positions grow in the order of commits."""
    rows = [
        {
            "to": to,
            "now": now(conn),
            "notification_id": id,
            "tenant": tenant,
            "late_key": late_at and first_id(late_at) + id,
            "title": title,
            "body": body,
        }
        for to, id, tenant, late_at, title, body in items
    ]
    conn.execute(_INSERT_ITEM, rows)
    for item in items:
        signal(conn, inbox_signal(item.recipient_id))


def mark_items(
    conn: Connection,
    recipient_id: str,
    tenant: str | None,
    ids: Collection[str] | None,
    mark: InboxMark,
) -> int:
    """Marks those items, or with None all that are not archived. Returns how many it changed."""
    changes: dict[str, Any]
    differs: ColumnElement[bool]
    if mark == "read":
        differs, changes = ~_READ, {"read_at": now(conn)}
    elif mark == "archived":
        differs, changes = ~_ARCHIVED, {"archived_at": now(conn)}
    else:
        differs, changes = or_(_READ, _ARCHIVED), {"read_at": None, "archived_at": None}
    chosen = ~_ARCHIVED if ids is None else inbox.c.notification_id.in_(ids)
    theirs = (inbox.c.recipient_id == recipient_id, _of_tenant(tenant))
    statement = update(inbox).where(*theirs, chosen, differs)
    if changed := conn.execute(statement.values(changes)).rowcount:
        signal(conn, inbox_signal(recipient_id))
    return changed


def page_of_items(
    conn: Connection,
    recipient_id: str,
    tenant: str | None,
    status: InboxStatus | None,
    topic: str | None,
    paging: Paging,
) -> Page[InboxItem]:
    query = _ITEMS.where(inbox.c.recipient_id == recipient_id, _of_tenant(tenant), _LISTED[status])
    if topic is not None:
        query = query.where(notifications.c.topic == topic)
    if cursor := paging.after or paging.before:
        named = (inbox.c.recipient_id == recipient_id, inbox.c.notification_id == cursor)
        if key := conn.scalar(select(inbox.c.late_key).where(*named)):
            paging = replace(paging, **{"after" if paging.after else "before": key})
    # Each kind is in the order of an index of its own, so read a page of each and merge them.
    on_time = read_page(conn, query.where(~_LATE), inbox.c.notification_id, paging)
    late = read_page(conn, query.where(_LATE), inbox.c.late_key, paging)
    rows = sorted(on_time.data + late.data, key=lambda row: row.late_key or row.id, reverse=True)
    kept = rows[: paging.limit] if paging.before is None else rows[-paging.limit :]
    page = Page(has_more=on_time.has_more or late.has_more or len(rows) > paging.limit, data=kept)
    return shortened(page, paging).map(lambda row: _inbox_item(item_from_row(row), row))


def count_unread(conn: Connection, recipient_id: str, tenant: str | None) -> int:
    return conn.execute(_count_unread(recipient_id, tenant)).scalar_one()


def _count_unread(recipient_id: str | ColumnElement[str], tenant: str | None) -> Select[int]:
    theirs = (inbox.c.recipient_id == recipient_id, _of_tenant(tenant))
    return select(func.count()).where(*theirs, _UNREAD)


def summaries(
    conn: Connection, recipient_ids: Collection[str], tenant: str | None
) -> dict[str, InboxSummary]:
    """Leaves out the recipients who do not exist."""
    query = select(
        recipients.c.id,
        *STAMP_COLUMNS,
        _count_unread(recipients.c.id, tenant).label("unread"),
        _last_position(recipients.c.id, tenant).label("last_position"),
    )
    rows = conn.execute(query.where(recipients.c.id.in_(recipient_ids)))
    return {row.id: InboxSummary(stamp_of(row), row.unread, row.last_position) for row in rows}


def items_after(
    conn: Connection, positions: Mapping[str, int], tenant: str | None, limit: int
) -> dict[str, list[tuple[int, InboxItem]]]:
    """By recipient, the next items after their position, with the position of each.

    `limit` is for all recipients together. Those who got the same notification share its content.
    """
    if not positions:
        return {}
    bounds = {id: literal(position, BigInteger) for id, position in positions.items()}
    query = select(*_OWN).where(
        inbox.c.recipient_id.in_(list(positions)),
        _of_tenant(tenant),
        inbox.c.position > case(bounds, value=inbox.c.recipient_id),
        # Implied by the last line, but this one can use the index.
        inbox.c.position > literal(min(positions.values()), BigInteger),
    )
    rows = conn.execute(query.order_by(inbox.c.position).limit(limit)).all()
    wanted = notifications.c.id.in_({row.notification_id for row in rows})
    contents = {row.id: item_from_row(row) for row in conn.execute(select(*_CONTENT).where(wanted))}
    found: dict[str, list[tuple[int, InboxItem]]] = {}
    for row in rows:
        item = _inbox_item(contents[row.notification_id], row)
        found.setdefault(row.recipient_id, []).append((row.position, item))
    return found


def _inbox_item(content: Item, row: AnyRow) -> InboxItem:
    if row.own_title is not None:
        content = replace(content, title=row.own_title, body=row.own_body)
    if row.late_key:
        content = replace(content, created_at=to_datetime(instant_of(row.late_key)))
    return InboxItem(
        **asdict(content),
        read=row.read_at is not None,
        read_at=optional_datetime(row.read_at),
        archived=row.archived_at is not None,
        archived_at=optional_datetime(row.archived_at),
        tenant=row.tenant or None,
    )
