"""`mail.recipients`: manages recipients and their preference rules."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, Literal, Never, TypeAlias

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.mime.addresses import parse_address
from mailsvc.model import limits
from mailsvc.model.clock import to_datetime
from mailsvc.model.errors import InvalidRequestError, Mistakes, NotFoundError, quoted
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.model.parsing import Shape, as_json, from_keywords, parse
from mailsvc.model.text import clean, one_line
from mailsvc.model.times import parse_timezone
from mailsvc.model.values import Reader
from mailsvc.router.channel import RemoteChannel
from mailsvc.router.channels.registry import ChannelRegistry
from mailsvc.router.channels.webhook import signing_secret
from mailsvc.router.decision import INBOX, NO_RECIPIENT
from mailsvc.router.digests.windows import DigestRecord, waiting_digests
from mailsvc.router.dispatch.queries import detach_failed
from mailsvc.router.names import check_name
from mailsvc.router.recipients.preferences import ANY, dump_rules, parse_rules, rules_to_json
from mailsvc.router.recipients.recipient import EMAIL, RecipientChange
from mailsvc.router.recipients.store import (
    RecipientStore,
    delete_recipient,
    groups_of,
    load_data,
    load_recipients,
    lock_recipients,
    save_preferences,
    search_recipients,
    unknown_recipient,
)
from mailsvc.router.recipients.unsubscribes import UnsubscribeRecord, Unsubscribes
from mailsvc.router.replanning import Replanner
from mailsvc.router.status import skip_unsent
from mailsvc.store.tables.base import AnyRow
from mailsvc.templating.locales import normalize_locale

DATA_BYTES = 16 * 1024


def _dump_data(data: object, field: str) -> str:
    if len(written := msgspec.json.encode(data)) > DATA_BYTES:
        raise InvalidRequestError(f"{field}: at most {DATA_BYTES >> 10} kB are allowed")
    return written.decode()


_READERS: dict[str, Reader] = {
    "email": lambda value, field: parse_address(value, field).mailbox,
    "name": lambda value, _: one_line(value).strip() or None,
    "locale": normalize_locale,
    "timezone": lambda value, field: parse_timezone(value, field).key,
    "data": _dump_data,
}
#: The channels whose addresses have a field of their own.
_OWN_FIELDS = {"webhook": "webhook_url", "chat": "apprise_urls"}
ADDRESS_FIELDS = {EMAIL: "email", **_OWN_FIELDS}
_Address: TypeAlias = Annotated[str, Meta(min_length=1, max_length=4096)]
_Addresses: TypeAlias = Annotated[list[_Address], Meta(max_length=10)]


class RecipientRequest(Shape, frozen=True):
    email: str | UnsetType | None = UNSET
    name: Annotated[str, Meta(max_length=limits.LABEL_CHARACTERS)] | UnsetType | None = UNSET
    locale: str | UnsetType | None = UNSET
    timezone: str | UnsetType | None = UNSET
    groups: Annotated[list[str], Meta(max_length=1000)] | UnsetType | None = UNSET
    webhook_url: str | UnsetType | None = UNSET
    apprise_urls: _Addresses | UnsetType | None = UNSET
    #: The addresses on named channels and plug-ins, by channel name.
    addresses: dict[str, _Addresses] | UnsetType | None = UNSET
    #: Templates get it as `recipient.data`.
    data: dict[str, Any] | UnsetType | None = UNSET


class RecipientFilter(Paging, frozen=True):
    #: Text to find in the id, address or name.
    q: str | None = None
    group: str | None = None


class PreferencesRequest(Shape, frozen=True):
    rules: list[dict[str, Any]]


class RecipientRecord(Struct, frozen=True, kw_only=True):
    object: Literal["recipient"] = "recipient"
    id: str
    email: str | None
    name: str | None
    locale: str | None
    timezone: str | None
    groups: list[str]
    data: dict[str, Any]
    #: The channels that can reach the recipient. Their addresses are secret, and never shown.
    channels: list[str]
    created_at: datetime
    updated_at: datetime


class Preferences(Struct, frozen=True):
    rules: list[dict[str, Any]]


class RecipientWebhookSecret(Struct, frozen=True):
    signing_secret: str


class Recipients:
    def __init__(
        self,
        core: Core,
        recipient_store: RecipientStore,
        channels: ChannelRegistry,
        replanner: Replanner,
    ) -> None:
        self._database = core.database
        self._vault = core.vault
        self._tenants = core.tenants
        self._recipient_store = recipient_store
        self._channels = channels
        self._replanner = replanner

    async def put(
        self,
        id: str,
        /,
        *,
        email: str | None = None,
        name: str | None = None,
        locale: str | None = None,
        timezone: str | None = None,
        groups: Sequence[str] | None = None,
        webhook_url: str | None = None,
        apprise_urls: Sequence[str] | None = None,
        addresses: Mapping[str, Sequence[str]] | None = None,
        data: Mapping[str, Any] | None = None,
        **unknown: Never,
    ) -> RecipientRecord:
        """Adds or replaces a recipient. `addresses` are for named channels and plug-ins."""
        request = from_keywords(
            RecipientRequest,
            unknown,
            email=email,
            name=name,
            locale=locale,
            timezone=timezone,
            groups=groups,
            webhook_url=webhook_url,
            apprise_urls=apprise_urls,
            addresses=addresses,
            data=as_json(data),
        )
        change = replace(await self.change_for(id, request), replaces=True)
        return await self._database.write(self._save, change, False)

    async def update(
        self,
        id: str,
        /,
        *,
        email: str | UnsetType | None = UNSET,
        name: str | UnsetType | None = UNSET,
        locale: str | UnsetType | None = UNSET,
        timezone: str | UnsetType | None = UNSET,
        groups: Sequence[str] | UnsetType | None = UNSET,
        webhook_url: str | UnsetType | None = UNSET,
        apprise_urls: Sequence[str] | UnsetType | None = UNSET,
        addresses: Mapping[str, Sequence[str]] | UnsetType | None = UNSET,
        data: Mapping[str, Any] | UnsetType | None = UNSET,
        **unknown: Never,
    ) -> RecipientRecord:
        """Changes only the fields given. None clears one."""
        request = from_keywords(
            RecipientRequest,
            unknown,
            email=email,
            name=name,
            locale=locale,
            timezone=timezone,
            groups=groups,
            webhook_url=webhook_url,
            apprise_urls=apprise_urls,
            addresses=addresses,
            data=data if data is UNSET else as_json(data),
        )
        return await self._database.write(self._save, await self.change_for(id, request), True)

    async def get(self, id: str) -> RecipientRecord:
        return await self._database.read(self._read, id)

    async def delete(self, id: str) -> Deleted:
        """Deletes the recipient and their inbox, and skips what waits. Preferences are kept."""

        def remove(conn: Connection) -> None:
            if not delete_recipient(conn, clean(id)):
                raise unknown_recipient(id)
            # Now rather than when it comes due, since the id may be someone else's by then.
            self._replanner.replan(conn, [clean(id)])
            skip_unsent(conn, clean(id), NO_RECIPIENT)
            detach_failed(conn, clean(id))

        await self._database.write_heavy(remove)
        return Deleted("recipient", id)

    async def preferences(self, id: str) -> Preferences:
        recipient = await self._database.read(self._recipient_store.find, id)
        return Preferences(**rules_to_json(recipient.rules))

    async def set_preferences(self, id: str, rules: Sequence[Mapping[str, Any]]) -> Preferences:
        """Replaces the rules. The recipient's own choices and unsubscribes stay."""
        # Allow deleted channels and tenants that the stored rules name, so GET then PUT works.
        stored = await self._database.read(self._recipient_store.load, [clean(id)])
        old = [rule for each in stored.values() for rule in each.rules]
        channels = {rule.channel for rule in old}.union(self._channels) - {ANY}
        tenants = {rule.tenant for rule in old if rule.tenant}.union(self._tenants)
        checked = parse_rules({"rules": rules}, channels, tenants)

        def save(conn: Connection) -> None:
            lock_recipients(conn, [clean(id)])
            self._recipient_store.find(conn, id)
            save_preferences(conn, id, rules=dump_rules(checked))
            self._replanner.replan(conn, [id])

        await self._database.write(save)
        return Preferences(**rules_to_json(checked))

    async def unsubscribes(self, id: str) -> Page[UnsubscribeRecord]:
        def read(conn: Connection) -> Page[UnsubscribeRecord]:
            recipient = self._recipient_store.find(conn, id)
            return Page(data=Unsubscribes.load(conn, recipient.id).records())

        return await self._database.read(read)

    async def digests(self, id: str) -> Page[DigestRecord]:
        """The digests that are waiting, soonest first."""

        def read(conn: Connection) -> Page[DigestRecord]:
            return Page(data=waiting_digests(conn, self._recipient_store.find(conn, id).id))

        return await self._database.read(read)

    async def webhook_secret(self, id: str) -> RecipientWebhookSecret:
        """What the recipient's endpoint verifies signatures with."""
        recipient = await self._database.read(self._recipient_store.find, id)
        if not (urls := recipient.addresses.get("webhook")):
            raise NotFoundError(f"the recipient {quoted(id)} has no webhook_url")
        return RecipientWebhookSecret(signing_secret(self._vault, urls[0]))

    async def check(
        self, id: object, fields: Mapping[str, Any], within: str = ""
    ) -> RecipientChange:
        """The change that `fields` ask for, or a 422. `within` prefixes the names of fields."""
        given = parse(fields, RecipientRequest, within=within)
        return await self.change_for(id, given, f"{within}." if within else "")

    async def change_for(
        self, id: object, given: RecipientRequest, prefix: str = ""
    ) -> RecipientChange:
        """Like `check`, for a request that has been parsed."""
        mistakes, plain, groups = Mistakes(), {}, None
        with mistakes:
            checked_id = check_name(id, f"{prefix}id")
        for name, read in _READERS.items():
            if (value := getattr(given, name)) is not UNSET:
                with mistakes:
                    plain[name] = read(value, prefix + name) if value else None
        if given.groups is not UNSET:
            with mistakes:
                named = enumerate(given.groups or ())
                groups = sorted({check_name(group, f"{prefix}groups[{n}]") for n, group in named})
        with mistakes:
            addresses = await self._addresses(given, prefix)
        mistakes.raise_if_any()
        return RecipientChange(checked_id, plain, addresses, groups)

    async def list(
        self,
        *,
        q: str | None = None,
        group: str | None = None,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> Page[RecipientRecord]:
        """In descending order of id. `q` is text to find in the id, address or name."""
        wanted = from_keywords(
            RecipientFilter, unknown, q=q, group=group, limit=limit, after=after, before=before
        )

        def read(conn: Connection) -> Page[RecipientRecord]:
            page = search_recipients(conn, wanted.q, wanted.group, wanted)
            groups = groups_of(conn, [row.id for row in page.data])
            return page.map(lambda row: self._record(row, groups[row.id]))

        return await self._database.read(read)

    async def _addresses(self, given: RecipientRequest, prefix: str) -> dict[str, Sequence[str]]:
        written: dict[str, tuple[str, Sequence[str]]] = {}
        for name, addresses in (given.addresses or {}).items():
            if name in _OWN_FIELDS:
                raise InvalidRequestError(f"{prefix}addresses.{name}: use {_OWN_FIELDS[name]}")
            written[name] = (f"addresses.{name}[{{}}]", addresses)
        if given.webhook_url is not UNSET:
            written["webhook"] = ("webhook_url", [given.webhook_url] if given.webhook_url else [])
        if given.apprise_urls is not UNSET:
            written["chat"] = ("apprise_urls[{}]", given.apprise_urls or [])
        checked: dict[str, Sequence[str]] = {}
        if given.addresses is None:
            others = {*self._channels, *self._channels.deleted} - _OWN_FIELDS.keys()
            checked = dict.fromkeys(others, ())
        for name, (field, each) in written.items():
            channel = self._channels.get(name)
            if name in self._channels.deleted:
                if each:
                    raise InvalidRequestError(
                        f"{prefix}addresses: the channel {quoted(name)} has been deleted"
                    )
                checked[name] = ()
                continue
            if not isinstance(channel, RemoteChannel):
                raise InvalidRequestError(
                    f"{prefix}addresses: {quoted(name)} is not an installed plug-in channel"
                )
            for number, address in enumerate(each):
                await channel.check_address(address.strip(), prefix + field.format(number))
            checked[name] = [*dict.fromkeys(address.strip() for address in each)]
        return checked

    def _save(self, conn: Connection, change: RecipientChange, must_exist: bool) -> RecipientRecord:
        if must_exist:
            self._recipient_store.find(conn, change.id)
        self._replanner.replan(conn, self._recipient_store.save(conn, [change]).to_replan)
        return self._read(conn, change.id)

    def _read(self, conn: Connection, id: str) -> RecipientRecord:
        for row in load_recipients(conn, [clean(id)]):
            return self._record(row, groups_of(conn, [row.id])[row.id])
        raise unknown_recipient(id)

    def _record(self, row: AnyRow, groups: Sequence[str]) -> RecipientRecord:
        channels = {
            INBOX,
            *(self._recipient_store.addresses_in(row).keys() & self._channels.keys()),
            *([EMAIL] if row.email else []),
        }
        return RecipientRecord(
            id=row.id,
            email=row.email,
            name=row.name,
            locale=row.locale,
            timezone=row.timezone,
            groups=[*groups],
            data=load_data(row.data),
            channels=sorted(channels),
            created_at=to_datetime(row.created_at),
            updated_at=to_datetime(row.updated_at),
        )
