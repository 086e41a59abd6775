"""Loads and saves recipients, their groups and their preferences. Addresses are encrypted."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, delete, insert, or_, select, update

from mailsvc.config.core import Core
from mailsvc.mime.addresses import address_key
from mailsvc.model.errors import NotFoundError, quoted
from mailsvc.model.paging import Page, Paging
from mailsvc.model.text import clean
from mailsvc.router.channel import Contact
from mailsvc.router.recipients.choices import load_choices
from mailsvc.router.recipients.preferences import Unsubscribe, load_rules
from mailsvc.router.recipients.recipient import Recipient, RecipientChange
from mailsvc.store.dialect import contains, insert_or, is_postgres, upsert
from mailsvc.store.paging import read_page
from mailsvc.store.signals import inbox_signal
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.recipients import memberships, preferences, recipients
from mailsvc.store.transaction import now, signal

_IDS = recipients.c.id.in_(bindparam("ids", expanding=True))
_WITH_PREFERENCES = (
    select(recipients, preferences.c.rules, preferences.c.unsubscribes, preferences.c.choices)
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


class RecipientStore:
    def __init__(self, core: Core) -> None:
        self._vault = core.vault
        self._settings = core.settings

    def load(self, conn: Connection, ids: Collection[str]) -> dict[str, Recipient]:
        return {row.id: self._from_row(row) for row in load_recipients(conn, ids)}

    def load_deleted(self, conn: Connection, ids: Collection[str]) -> dict[str, Recipient]:
        """For ids that do not exist: the preferences that they would get back if added again."""
        return {
            row.recipient_id: Recipient(
                row.recipient_id,
                rules=load_rules(row.rules),
                unsubscribes=_unsubscribes(row),
                choices=load_choices(row.choices),
            )
            for row in load_preferences(conn, ids)
        }

    def find(self, conn: Connection, id: str) -> Recipient:
        if recipient := self.load(conn, [clean(id)]).get(id):
            return recipient
        raise unknown_recipient(id)

    def save(self, conn: Connection, changes: Sequence[RecipientChange]) -> set[str]:
        """Adds or updates recipients. Returns the ids whose waiting deliveries need replanning."""
        if not changes:
            return set()
        ids = {change.id for change in changes}
        add_if_missing(conn, ids)
        lock_recipients(conn, ids)
        loaded = self.load(conn, ids)
        before = {id: routing_inputs(recipient) for id, recipient in loaded.items()}
        for change in changes:
            loaded[change.id] = change.applied_to(loaded.get(change.id))
        update_recipients(conn, {id: self.columns(p) for id, p in loaded.items()})
        set_groups(conn, {c.id: c.groups for c in changes if c.groups is not None})
        return {
            id for id, recipient in loaded.items() if routing_inputs(recipient) != before.get(id)
        }

    def contact(self, recipient: Recipient) -> Contact:
        return Contact(
            recipient.id,
            recipient.name,
            recipient.email,
            recipient.locale,
            self._timezone(recipient),
            load_data(recipient.data),
        )

    def addresses_in(self, row: AnyRow) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        if row.addresses:
            found = msgspec.json.decode(self._vault.unseal(row.addresses))
        return found

    def _timezone(self, recipient: Recipient) -> str:
        return recipient.timezone_in_effect or self._settings.current.timezone

    def _from_row(self, row: AnyRow) -> Recipient:
        return Recipient(
            row.id,
            row.email,
            row.name,
            row.locale,
            row.timezone,
            self.addresses_in(row),
            load_rules(row.rules),
            _unsubscribes(row),
            row.link_salt,
            load_choices(row.choices),
            row.data,
        )

    def columns(self, recipient: Recipient) -> dict[str, Any]:
        secrets = recipient.addresses
        return {
            "email": recipient.email,
            "email_key": recipient.email and address_key(recipient.email),
            "name": recipient.name,
            "locale": recipient.locale,
            "timezone": recipient.timezone,
            "data": recipient.data,
            "addresses": self._vault.seal(msgspec.json.encode(secrets)) if secrets else None,
        }


def unknown_recipient(id: str) -> NotFoundError:
    return NotFoundError(f"there is no recipient {quoted(id)}")


def load_data(stored: str | None) -> dict[str, Any]:
    return msgspec.json.decode(stored, type=dict[str, Any]) if stored else {}


def lock_recipients(conn: Connection, ids: Collection[str]) -> None:
    """Locks them until the transaction ends. SQLite needs no lock, having one writer at a time."""
    if is_postgres(conn):
        conn.execute(_LOCK, {"ids": list(ids)})


def load_recipients(conn: Connection, ids: Collection[str]) -> Sequence[AnyRow]:
    """Each row also has `rules`, `unsubscribes` and `choices`."""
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
    """Their inbox goes with them, and its streams end."""
    signal(conn, inbox_signal(id))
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


def members_after(conn: Connection, group: str, after: str, limit: int) -> Sequence[str]:
    return conn.scalars(_MEMBERS, {"group": group, "after": after, "most": limit}).all()


def save_preferences(conn: Connection, id: str, **columns: str | None) -> None:
    upsert(conn, preferences, {"recipient_id": id, **columns})


def load_unsubscribes(conn: Connection, id: str) -> dict[Unsubscribe, int | None]:
    """A recipient's unsubscribes, each with its time if that was recorded."""
    for row in load_preferences(conn, [id]):
        return unsubscribes_in(row)
    return {}


def unsubscribes_in(row: AnyRow) -> dict[Unsubscribe, int | None]:
    """`row` is from `load_preferences`."""
    timed = msgspec.json.decode(row.unsubscribe_times or "[]")
    times = {Unsubscribe(topic, channel): at for topic, channel, at in timed}
    return {each: times.get(each) for each in _unsubscribes(row)}


def save_unsubscribes(conn: Connection, id: str, times: Mapping[Unsubscribe, int | None]) -> None:
    save_preferences(conn, id, **unsubscribe_columns(times))


def unsubscribe_columns(times: Mapping[Unsubscribe, int | None]) -> dict[str, str | None]:
    timed = [(*each, at) for each, at in times.items() if at is not None]
    return {
        "unsubscribes": msgspec.json.encode(sorted(times)).decode(),
        "unsubscribe_times": msgspec.json.encode(timed).decode(),
    }


def routing_inputs(recipient: Recipient) -> tuple[object, ...]:
    """What waiting deliveries were planned by, apart from preferences."""
    return recipient.email, recipient.timezone_in_effect, set(recipient.addresses)


def _unsubscribes(row: AnyRow) -> list[Unsubscribe]:
    pairs = msgspec.json.decode(row.unsubscribes) if row.unsubscribes else ()
    return [Unsubscribe(*pair) for pair in pairs]
