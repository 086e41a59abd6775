"""Recipients as the router works with them: read from their rows, with addresses decrypted."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.mime.addresses import address_key
from mailsvc.model.errors import NotFoundError, quoted
from mailsvc.model.text import clean
from mailsvc.router.channel import Contact
from mailsvc.router.decision import RecipientFacts
from mailsvc.router.queries import recipients
from mailsvc.router.recipients.preferences import Rule, Unsubscribe, load_rules
from mailsvc.store.tables.base import AnyRow
from mailsvc.templating.locales import time_zone

EMAIL = "email"


@dataclass(frozen=True, slots=True)
class Recipient:
    id: str
    email: str | None = None
    name: str | None = None
    locale: str | None = None
    timezone: str | None = None
    #: By channel. They are secrets.
    addresses: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    rules: Sequence[Rule] = ()
    unsubscribes: Sequence[Unsubscribe] = ()
    link_salt: str | None = None


@dataclass(frozen=True, slots=True)
class RecipientChange:
    """Checked values for a recipient. What it does not name stays as it is."""

    id: str
    #: Of `email`, `name`, `locale` and `timezone`.
    fields: Mapping[str, Any]
    #: By channel; an empty list removes them.
    addresses: Mapping[str, Sequence[str]] = field(repr=False)
    groups: Sequence[str] | None
    #: Whether the addresses on every other channel go.
    replaces: bool = False

    def applied_to(self, person: Recipient | None) -> Recipient:
        person = person or Recipient(self.id)
        merged = {**({} if self.replaces else person.addresses), **self.addresses}
        addresses = {channel: found for channel, found in merged.items() if found}
        return replace(person, addresses=addresses, **self.fields)


class RecipientStore:
    def __init__(self, core: Core) -> None:
        self._vault = core.vault
        self._settings = core.settings

    def load(self, conn: Connection, ids: Collection[str]) -> dict[str, Recipient]:
        return {row.id: self._person(row) for row in recipients.load_recipients(conn, ids)}

    def load_deleted(self, conn: Connection, ids: Collection[str]) -> dict[str, Recipient]:
        """Of those who do not exist: the preferences that they would have if added again."""
        return {
            row.recipient_id: Recipient(
                row.recipient_id, rules=load_rules(row.rules), unsubscribes=_unsubscribes(row)
            )
            for row in recipients.load_preferences(conn, ids)
        }

    def find(self, conn: Connection, id: str) -> Recipient:
        if person := self.load(conn, [clean(id)]).get(id):
            return person
        raise unknown_recipient(id)

    def save(self, conn: Connection, changes: Sequence[RecipientChange]) -> set[str]:
        """Adds those who are new. Returns those whose addresses or time zone have changed."""
        if not changes:
            return set()
        ids = {change.id for change in changes}
        recipients.add_if_missing(conn, ids)
        recipients.lock_recipients(conn, ids)
        people = self.load(conn, ids)
        before = {id: _reach(person) for id, person in people.items()}
        for change in changes:
            people[change.id] = change.applied_to(people.get(change.id))
        recipients.update_recipients(conn, {id: self._columns(p) for id, p in people.items()})
        recipients.set_groups(conn, {c.id: c.groups for c in changes if c.groups is not None})
        return {id for id, person in people.items() if _reach(person) != before.get(id)}

    def listener(self, person: Recipient | None) -> RecipientFacts | None:
        if person is None:
            return None
        return RecipientFacts(
            zone=time_zone(self._timezone(person)),
            reachable_on=(*person.addresses, EMAIL) if person.email else person.addresses,
            rules=person.rules,
            unsubscribes=person.unsubscribes,
        )

    def contact(self, person: Recipient) -> Contact:
        return Contact(person.id, person.name, person.email, person.locale, self._timezone(person))

    def addresses_in(self, row: AnyRow) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        if row.addresses:
            found = msgspec.json.decode(self._vault.unseal(row.addresses))
        return found

    def _timezone(self, person: Recipient) -> str:
        return person.timezone or self._settings.current.timezone

    def _person(self, row: AnyRow) -> Recipient:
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
        )

    def _columns(self, person: Recipient) -> dict[str, Any]:
        secrets = person.addresses
        return {
            "email": person.email,
            "email_key": person.email and address_key(person.email),
            "name": person.name,
            "locale": person.locale,
            "timezone": person.timezone,
            "addresses": self._vault.seal(msgspec.json.encode(secrets)) if secrets else None,
        }


def _reach(person: Recipient) -> tuple[object, ...]:
    return person.email, person.timezone, set(person.addresses)


def _unsubscribes(row: AnyRow) -> list[Unsubscribe]:
    pairs = msgspec.json.decode(row.unsubscribes) if row.unsubscribes else ()
    return [Unsubscribe(*pair) for pair in pairs]


def unknown_recipient(id: str) -> NotFoundError:
    return NotFoundError(f"there is no recipient {quoted(id)}")
