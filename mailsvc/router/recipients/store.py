"""Loads and saves recipients, their groups and their preferences. Addresses are encrypted."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, delete, insert, select, text, update

from mailsvc.config.core import Core
from mailsvc.delivery.search_words import mentions
from mailsvc.mime.addresses import address_key
from mailsvc.model.errors import NotFoundError, quoted
from mailsvc.model.paging import Page, Paging
from mailsvc.model.text import clean
from mailsvc.router.channel import Contact
from mailsvc.router.recipients.own_choices import load_choices
from mailsvc.router.recipients.preferences import TenantSwitch, Unsubscribe, load_rules
from mailsvc.router.recipients.recipient import Recipient, RecipientChange
from mailsvc.store.dialect import AnyOf, insert_or, is_postgres
from mailsvc.store.paging import read_page
from mailsvc.store.prepared import Prepared
from mailsvc.store.signals import inbox_signal
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.recipients import memberships, preferences, recipients
from mailsvc.store.transaction import giving_way, now, signal

_IDS = recipients.c.id.in_(bindparam("ids", expanding=True))
_WITH_PREFERENCES = (
    select(recipients, *preferences.c["rules", "unsubscribes", "choices", "tenant_switches"])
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
_UPDATE = Prepared(update(recipients).where(recipients.c.id == bindparam("recipient")))
_SALTS = Prepared(
    select(*recipients.c["id", "link_salt"]).where(AnyOf(recipients.c.id, bindparam("ids")))
)
# Plain SQL, which both databases accept.
_INSERT_MISSING = Prepared(
    text(
        f"INSERT INTO mailsvc_recipients ({', '.join(recipients.c.keys())}) "
        f"VALUES (:{', :'.join(recipients.c.keys())}) ON CONFLICT DO NOTHING"
    )
)
_INSERT_MEMBERSHIP = Prepared(insert(memberships))


@dataclass(slots=True)
class Differences:
    """What saving some changes does, by the recipients' ids."""

    added: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    #: Those whose waiting deliveries need replanning.
    to_replan: set[str] = field(default_factory=set)
    recipients: dict[str, Recipient] = field(default_factory=dict)
    #: The new groups of those whose groups change.
    groups: dict[str, Sequence[str]] = field(default_factory=dict)


class RecipientStore:
    def __init__(self, core: Core) -> None:
        self._vault = core.vault
        self._settings = core.settings

    def load(self, conn: Connection, ids: Collection[str]) -> dict[str, Recipient]:
        rows = giving_way(conn, load_recipients(conn, ids))
        return {row.id: self._from_row(row) for row in rows}

    def load_deleted(self, conn: Connection, ids: Collection[str]) -> dict[str, Recipient]:
        """For ids that do not exist: the preferences that they would get back if added again."""
        return {
            row.recipient_id: Recipient(
                row.recipient_id,
                rules=load_rules(row.rules),
                unsubscribes=unsubscribes_in(row),
                choices=load_choices(row.choices),
                tenant_switches=switches_in(row),
            )
            for row in load_preferences(conn, ids)
        }

    def find(self, conn: Connection, id: str) -> Recipient:
        if recipient := self.load(conn, [clean(id)]).get(id):
            return recipient
        raise unknown_recipient(id)

    def save(self, conn: Connection, changes: Sequence[RecipientChange]) -> Differences:
        """Adds or updates recipients. One who would stay the same is not written."""
        if not changes:
            return Differences()
        added = self._add_missing(conn, changes)
        others = [change for change in changes if change.id not in added]
        lock_recipients(conn, {change.id for change in others})
        found = self.compare(conn, others)
        _update_recipients(conn, {id: self.columns(found.recipients[id]) for id in found.changed})
        _replace_groups(conn, found.groups)
        found.added = added
        return found

    def compare(self, conn: Connection, changes: Sequence[RecipientChange]) -> Differences:
        """What saving the changes would do."""
        before = self.load(conn, {change.id for change in changes})
        after, groups = _applied(changes, before)
        stored_groups = groups_of(conn, groups) if groups else {}
        groups = {id: each for id, each in groups.items() if list(each) != stored_groups[id]}
        changed = {id for id in before if after[id] != before[id] or id in groups}
        to_replan = {
            id for id in changed if _routing_inputs(after[id]) != _routing_inputs(before[id])
        }
        return Differences(after.keys() - before.keys(), changed, to_replan, after, groups)

    def _add_missing(self, conn: Connection, changes: Sequence[RecipientChange]) -> set[str]:
        """Returns the ids that it added. One that another process adds first is left out."""
        ids = {change.id for change in changes}
        ids -= {row.id for row in _SALTS.rows(conn, ids=list(ids))}
        if not ids:
            return ids
        new, groups = _applied([change for change in changes if change.id in ids], {})
        # They share a salt, since it only has to differ from an earlier one for the same id.
        shared = {
            "link_salt": secrets.token_urlsafe(6),
            "created_at": now(conn),
            "updated_at": now(conn),
        }
        rows = [{"id": id, **shared, **self.columns(new[id])} for id in sorted(ids)]
        _INSERT_MISSING.run_each(conn, rows)
        if is_postgres(conn):
            # Only the rows that this statement inserted have this salt.
            ids = {
                id for id, salt in _SALTS.rows(conn, ids=list(ids)) if salt == shared["link_salt"]
            }
        _add_to_groups(conn, {id: each for id, each in groups.items() if id in ids})
        return ids

    def contact(self, recipient: Recipient) -> Contact:
        return Contact(
            recipient.id,
            recipient.name,
            recipient.email,
            recipient.locale,
            recipient.timezone_in_effect or self._settings.current.timezone,
            load_data(recipient.data),
        )

    def addresses_in(self, row: AnyRow) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        if row.addresses:
            found = msgspec.json.decode(self._vault.unseal(row.addresses))
        return found

    def _from_row(self, row: AnyRow) -> Recipient:
        return Recipient(
            row.id,
            row.email,
            row.name,
            row.locale,
            row.timezone,
            self.addresses_in(row),
            load_rules(row.rules),
            unsubscribes_in(row),
            row.link_salt,
            load_choices(row.choices),
            row.data,
            switches_in(row),
        )

    def columns(self, recipient: Recipient) -> dict[str, Any]:
        addresses = recipient.addresses
        return {
            "email": recipient.email,
            "email_key": recipient.email and address_key(recipient.email),
            "name": recipient.name,
            "locale": recipient.locale,
            "timezone": recipient.timezone,
            "data": recipient.data,
            "addresses": self._vault.seal(msgspec.json.encode(addresses)) if addresses else None,
        }


def unknown_recipient(id: str) -> NotFoundError:
    return NotFoundError(f"there is no recipient {quoted(id)}")


def load_data(stored: str | None) -> dict[str, Any]:
    return msgspec.json.decode(stored, type=dict[str, Any]) if stored else {}


def lock_recipients(conn: Connection, ids: Collection[str]) -> None:
    """Locks them until the transaction ends. SQLite needs no lock, having one writer at a time."""
    if ids and is_postgres(conn):
        conn.execute(_LOCK, {"ids": list(ids)})


def load_recipients(conn: Connection, ids: Collection[str]) -> Sequence[AnyRow]:
    """Each row also has `rules`, `unsubscribes`, `choices` and `tenant_switches`."""
    return conn.execute(_WITH_PREFERENCES, {"ids": list(ids)}).all() if ids else []


def load_preferences(conn: Connection, ids: Collection[str]) -> Sequence[AnyRow]:
    query = select(preferences).where(preferences.c.recipient_id.in_(list(ids)))
    return conn.execute(query).all() if ids else []


def _update_recipients(conn: Connection, columns: Mapping[str, Mapping[str, Any]]) -> None:
    """Sets the same columns for each id."""
    rows = [{"recipient": id, "updated_at": now(conn), **new} for id, new in columns.items()]
    _UPDATE.run_each(conn, rows)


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
        query = query.where(mentions(conn, searched, words))
    if group is None:
        return read_page(conn, query, columns.id, paging)
    query = query.join(memberships).where(memberships.c.group_name == group)
    return read_page(conn, query, memberships.c.recipient_id, paging)


def _replace_groups(conn: Connection, groups: Mapping[str, Collection[str]]) -> None:
    if groups:
        conn.execute(delete(memberships).where(memberships.c.recipient_id.in_(list(groups))))
        _add_to_groups(conn, groups)


def _add_to_groups(conn: Connection, groups: Mapping[str, Collection[str]]) -> None:
    rows = [{"recipient_id": id, "group_name": name} for id in groups for name in groups[id]]
    _INSERT_MEMBERSHIP.run_each(conn, rows)


def groups_of(conn: Connection, ids: Collection[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {id: [] for id in ids}
    query = select(memberships).where(memberships.c.recipient_id.in_(list(ids)))
    for group, id in sorted(map(tuple, conn.execute(query))):
        found[id].append(group)
    return found


def members_after(conn: Connection, group: str, after: str, limit: int) -> Sequence[str]:
    return conn.scalars(_MEMBERS, {"group": group, "after": after, "most": limit}).all()


def save_preferences(conn: Connection, id: str, **columns: str | None) -> None:
    save_all_preferences(conn, {id: columns})


def save_all_preferences(conn: Connection, columns: Mapping[str, Mapping[str, str | None]]) -> None:
    """Sets the same columns for each id."""
    if columns:
        statement = insert_or(conn, preferences)
        changes = {name: statement.excluded[name] for name in next(iter(columns.values()))}
        statement = statement.on_conflict_do_update(index_elements=["recipient_id"], set_=changes)
        conn.execute(statement, [{"recipient_id": id, **new} for id, new in columns.items()])


def switches_in(row: AnyRow) -> list[TenantSwitch]:
    stored = row.tenant_switches
    return msgspec.json.decode(stored, type=list[TenantSwitch]) if stored else []


def _routing_inputs(recipient: Recipient) -> tuple[object, ...]:
    """What waiting deliveries were planned by, apart from preferences."""
    return recipient.email, recipient.timezone_in_effect, set(recipient.addresses)


def _applied(
    changes: Sequence[RecipientChange], before: Mapping[str, Recipient]
) -> tuple[dict[str, Recipient], dict[str, Sequence[str]]]:
    """The recipients after the changes, and the groups of those who were given any."""
    after = dict(before)
    for change in changes:
        after[change.id] = change.applied_to(after.get(change.id))
    return after, {change.id: change.groups for change in changes if change.groups is not None}


def unsubscribes_in(row: AnyRow) -> list[Unsubscribe]:
    pairs = msgspec.json.decode(row.unsubscribes) if row.unsubscribes else ()
    return [Unsubscribe(*pair) for pair in pairs]
