"""Recipients, the groups that they are in, their preferences, and topics."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, or_, select, update

from mailsvc.model.paging import Page, Paging
from mailsvc.store.dialect import contains, insert_or, is_postgres, upsert
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.recipients import memberships, preferences, recipients, topics
from mailsvc.store.transaction import now

_IDS = recipients.c.id.in_(bindparam("ids", expanding=True))
_WITH_PREFERENCES = (
    select(recipients, preferences.c.rules, preferences.c.unsubscribes)
    .outerjoin(preferences, preferences.c.recipient_id == recipients.c.id)
    .where(_IDS)
)
_LOCK = (
    select(recipients.c.id).where(_IDS).order_by(recipients.c.id).with_for_update(key_share=True)
)
_MEMBERS = (
    select(memberships.c.recipient_id)
    .where(
        memberships.c.group_name == bindparam("group"),
        memberships.c.recipient_id > bindparam("after"),
    )
    .order_by(memberships.c.recipient_id)
    .limit(bindparam("most"))
)
_UPDATE = update(recipients).where(recipients.c.id == bindparam("recipient"))


def lock_recipients(conn: Connection, ids: Collection[str]) -> None:
    """Until the transaction ends. On SQLite, a write already excludes every other."""
    if is_postgres(conn):
        conn.execute(_LOCK, {"ids": list(ids)})


def load_recipients(conn: Connection, ids: Collection[str]) -> Sequence[AnyRow]:
    """Each row also has `rules` and `unsubscribes`."""
    return conn.execute(_WITH_PREFERENCES, {"ids": list(ids)}).all() if ids else []


def load_preferences(conn: Connection, ids: Collection[str]) -> Sequence[AnyRow]:
    query = select(preferences).where(preferences.c.recipient_id.in_(list(ids)))
    return conn.execute(query).all() if ids else []


def add_if_missing(conn: Connection, ids: Collection[str]) -> None:
    times = {"created_at": now(conn), "updated_at": now(conn)}
    rows = [{"id": id, "link_salt": secrets.token_urlsafe(6), **times} for id in sorted(ids)]
    conn.execute(insert_or(conn, recipients).on_conflict_do_nothing(), rows)


def update_recipients(conn: Connection, columns: Mapping[str, Mapping[str, Any]]) -> None:
    """Sets the same columns for each id."""
    rows = [{"recipient": id, "updated_at": now(conn), **new} for id, new in columns.items()]
    conn.execute(_UPDATE, rows)


def delete_recipient(conn: Connection, id: str) -> bool:
    return bool(conn.execute(delete(recipients).where(recipients.c.id == id)).rowcount)


def search_recipients(
    conn: Connection, words: str | None, group: str | None, paging: Paging
) -> Page[AnyRow]:
    query, columns = select(recipients), recipients.c
    if words:
        searched = (columns.id, columns.email, columns.name)
        query = query.where(or_(*(contains(conn, column, words) for column in searched)))
    if group is None:
        return read_page(conn, query, columns.id, paging)
    query = query.join(memberships).where(memberships.c.group_name == group)
    return read_page(conn, query, memberships.c.recipient_id, paging)


def set_groups(conn: Connection, groups: Mapping[str, Collection[str]]) -> None:
    """Replaces the groups of each recipient named."""
    if groups:
        conn.execute(delete(memberships).where(memberships.c.recipient_id.in_(list(groups))))
    if rows := [{"recipient_id": id, "group_name": g} for id in groups for g in groups[id]]:
        conn.execute(insert(memberships), rows)


def groups_of(conn: Connection, ids: Collection[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {id: [] for id in ids}
    query = select(memberships).where(memberships.c.recipient_id.in_(list(ids)))
    for group, id in sorted(map(tuple, conn.execute(query))):
        found[id].append(group)
    return found


def members_after(conn: Connection, group: str, after: str, most: int) -> Sequence[str]:
    return conn.scalars(_MEMBERS, {"group": group, "after": after, "most": most}).all()


def save_preferences(conn: Connection, id: str, **columns: str) -> None:
    upsert(conn, preferences, {"recipient_id": id, **columns})


def read_topics(conn: Connection) -> dict[str, str]:
    return dict(conn.execute(select(topics.c.name, topics.c.definition)).all())


def save_topic(conn: Connection, name: str, definition: str) -> None:
    upsert(conn, topics, {"name": name, "definition": definition})


def delete_topic(conn: Connection, name: str) -> bool:
    return bool(conn.execute(delete(topics).where(topics.c.name == name)).rowcount)
