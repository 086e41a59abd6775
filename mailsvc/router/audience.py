"""Reads a notification's audience a page at a time, in order of id."""

from bisect import bisect_right
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from mailsvc.router.queries import Notification
from mailsvc.router.recipients.store import members_after
from mailsvc.store.tables.recipients import recipients

_EVERYONE = (
    select(recipients.c.id)
    .where(recipients.c.id > bindparam("after"))
    .order_by(recipients.c.id)
    .limit(bindparam("most"))
)


@dataclass(frozen=True, slots=True)
class AudiencePage:
    #: In order, each once, however often they were named.
    ids: list[str]
    has_more: bool
    #: The groups that have no members on this page or after it.
    empty_groups: list[str]


def audience_page(conn: Connection, notification: Notification, size: int) -> AudiencePage:
    """The next recipients after `notification.routed_to`, with groups expanded."""
    after, named = notification.routed_to, notification.recipients
    start = bisect_right(named, after)
    found, empty = set(named[start : start + size + 1]), []
    if notification.to_all:
        found.update(conn.scalars(_EVERYONE, {"after": after, "most": size + 1}))
    for group in notification.groups:
        members = members_after(conn, group, after, size + 1)
        found.update(members)
        if not members:
            empty.append(group)
    return AudiencePage(sorted(found)[:size], len(found) > size, empty)
