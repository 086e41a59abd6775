"""`mail.choices`: reads and changes what a recipient chooses for themselves.

The preference page, one-click unsubscribes and `/me/preferences` all end in `Choices._change`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, Never, TypeAlias

from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.model.clock import DAY
from mailsvc.model.errors import InvalidRequestError, Mistakes, quoted
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.requests import Label
from mailsvc.model.text import clean
from mailsvc.model.times import parse_timezone
from mailsvc.router.digests.schedule import DigestSchedule, parse_schedule
from mailsvc.router.names import check_channels
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.links import Link, invalid_link, read_token
from mailsvc.router.recipients.overview import ChoicesRecord, Overview, known_topics
from mailsvc.router.recipients.own_choices import dump_choices
from mailsvc.router.recipients.preferences import ANY, Unsubscribe
from mailsvc.router.recipients.quiet_hours import parse_quiet_hours
from mailsvc.router.recipients.recipient import EMAIL, Recipient
from mailsvc.router.recipients.store import lock_recipients, save_preferences
from mailsvc.router.recipients.tokens import TokenHolder
from mailsvc.router.recipients.unsubscribes import Unsubscribes
from mailsvc.router.replanning import Replanner
from mailsvc.store.transaction import now
from mailsvc.webhooks.events import RouterEvent

#: Waiting items cannot be pruned, so a recipient may not choose a longer digest.
_LONGEST_DIGEST = 7 * DAY


class Subscription(Shape, frozen=True):
    channel: Label
    subscribed: bool
    #: `*` is the switch for the whole channel.
    topic: Label = ANY


class ChoicesRequest(Shape, frozen=True):
    digest: str | dict[str, Any] | UnsetType | None = UNSET
    quiet_hours: str | dict[str, Any] | UnsetType | None = UNSET
    timezone: str | UnsetType | None = UNSET
    subscriptions: Annotated[list[Subscription], Meta(max_length=1000)] | None = None


#: A recipient's id, or a link or token of theirs, which may name a tenant.
Who: TypeAlias = str | Link | TokenHolder
_Known: TypeAlias = Mapping[str, Collection[str]]
#: The new values of the settings that are named, and whether each switch is to be on.
_Change: TypeAlias = tuple[Mapping[str, Any], Mapping[Unsubscribe, bool]]


class Choices:
    def __init__(
        self,
        core: Core,
        planner: Planner,
        replanner: Replanner,
        publish: Callable[[Connection, Sequence[RouterEvent]], None],
    ) -> None:
        self._core = core
        self._planner = planner
        self._replanner = replanner
        self._publish = publish

    async def get(self, recipient: Who, /) -> ChoicesRecord:
        """What the recipient with this id has chosen, and what really applies to them."""
        return await self._core.database.read(self._read, recipient)

    async def update(
        self,
        recipient: Who,
        /,
        *,
        digest: str | Mapping[str, str] | UnsetType | None = UNSET,
        quiet_hours: str | Mapping[str, Any] | UnsetType | None = UNSET,
        timezone: str | UnsetType | None = UNSET,
        subscriptions: Sequence[Mapping[str, Any]] | None = None,
        **unknown: Never,
    ) -> ChoicesRecord:
        """Changes only what is given, on the recipient's behalf. None withdraws a choice."""
        request = from_keywords(
            ChoicesRequest,
            unknown,
            digest=digest,
            quiet_hours=quiet_hours,
            timezone=timezone,
            subscriptions=subscriptions,
        )

        def checked(found: Recipient, known: _Known) -> _Change:
            mistakes = Mistakes()
            settings = _read_settings(request, mistakes)
            switches: dict[Unsubscribe, bool] = {}
            for number, each in enumerate(request.subscriptions or ()):
                with mistakes:
                    field = f"subscriptions[{number}]"
                    switch = Unsubscribe(each.topic, each.channel)
                    check_channels([each.channel], self._planner.channels, f"{field}.channel")
                    if not each.subscribed and switch not in found.unsubscribes:
                        self._check_optional(each.topic, known, f"{field}.topic")
                    if switches.setdefault(switch, each.subscribed) != each.subscribed:
                        raise InvalidRequestError(f"{field}: an earlier entry says the opposite")
            mistakes.raise_if_any()
            return settings, switches

        return await self._core.database.write(self._change, recipient, checked)

    def open_link(self, token: str) -> Link:
        return read_token(self._core.vault, token)

    async def unsubscribe(self, link: Link) -> ChoicesRecord:
        """One click: stops the email of the link's topics."""
        switches = {Unsubscribe(topic, EMAIL): False for topic in link.topics}
        return await self._core.database.write(self._change, link, lambda *_: ({}, switches))

    async def choose_emails(
        self, link: Link, shown: Collection[str], wanted: Collection[str]
    ) -> ChoicesRecord:
        """Switches on the email of the `shown` topics that are `wanted`, and off for the others.

        The topic `*` stands for all email. One that they could not have been offered is ignored.
        """

        def offered(_: Recipient, known: _Known) -> _Change:
            optional = {ANY, *(n for n in known if not self._planner.topics.in_effect(n).mandatory)}
            return {}, {Unsubscribe(n, EMAIL): n in wanted for n in optional.intersection(shown)}

        return await self._core.database.write(self._change, link, offered)

    def _change(
        self, conn: Connection, who: Who, ask: Callable[[Recipient, _Known], _Change]
    ) -> ChoicesRecord:
        lock_recipients(conn, [clean(_id_of(who))])
        tenant = _tenant_of(who)
        recipient, known = self._find(conn, who)
        settings, switches = ask(recipient, known)
        choices = replace(recipient.choices, **settings)
        if choices != recipient.choices:
            save_preferences(conn, recipient.id, choices=dump_choices(choices))
        flipped = {s: on for s, on in switches.items() if on == (s in recipient.unsubscribes)}
        if flipped:
            self._flip(conn, recipient.id, tenant, flipped)
        if flipped or choices != recipient.choices:
            self._replanner.replan(conn, [recipient.id])
        # Reuse the earlier `known`, or a topic could vanish from the page when it is switched on.
        after = self._planner.recipient_store.find(conn, recipient.id).within(tenant)
        return self._record(conn, after, known, tenant)

    def _flip(
        self, conn: Connection, id: str, tenant: str, flipped: Mapping[Unsubscribe, bool]
    ) -> None:
        stored, events = Unsubscribes.load(conn, id), []
        for switch, is_on in sorted(flipped.items()):
            stored.switch(switch, tenant, now(conn), on=is_on)
            type = "recipient.resubscribed" if is_on else "recipient.unsubscribed"
            about = switch._asdict() | ({"tenant": tenant} if tenant else {})
            events.append(RouterEvent(type, id, about))
        save_preferences(conn, id, **stored.columns())
        self._publish(conn, events)

    def _check_optional(self, topic: str, known: _Known, field: str) -> None:
        if topic != ANY and topic not in known:
            raise InvalidRequestError(f"{field}: {quoted(topic)} is not one of their topics")
        if self._planner.topics.in_effect(topic).mandatory:
            raise InvalidRequestError(f"{field}: {quoted(topic)} is mandatory, so it stays on")

    def _read(self, conn: Connection, who: Who) -> ChoicesRecord:
        return self._record(conn, *self._find(conn, who), _tenant_of(who))

    def _record(
        self, conn: Connection, recipient: Recipient, known: _Known, tenant: str
    ) -> ChoicesRecord:
        zone = self._core.settings.current.timezone
        return Overview(conn, self._planner, recipient, tenant).record(known, zone)

    def _find(self, conn: Connection, who: Who) -> tuple[Recipient, _Known]:
        """A link finds the recipient that it was made for, never a later one with the same id."""
        store, tenant = self._planner.recipient_store, _tenant_of(who)
        if not isinstance(who, Link):
            found = store.find(conn, _id_of(who)).within(tenant)
            return found, known_topics(conn, self._planner, found, (), tenant)
        linked = store.load(conn, [who.recipient_id]).get(who.recipient_id)
        if linked is None or linked.link_salt != who.salt:
            raise invalid_link()
        found = linked.within(tenant)
        return found, known_topics(conn, self._planner, found, who.topics, tenant)


def _id_of(who: Who) -> str:
    return who if isinstance(who, str) else who.recipient_id


def _tenant_of(who: Who) -> str:
    return "" if isinstance(who, str) else who.tenant or ""


def _read_settings(request: ChoicesRequest, mistakes: Mistakes) -> dict[str, Any]:
    readers: dict[str, Callable[[Any, str], Any]] = {
        "digest": _read_digest,
        "quiet_hours": parse_quiet_hours,
        "timezone": lambda value, field: parse_timezone(value, field).key,
    }
    settings = {}
    for name, read in readers.items():
        if (value := getattr(request, name)) is not UNSET:
            with mistakes:
                settings[name] = None if value is None else read(value, name)
    return settings


def _read_digest(value: object, field: str) -> DigestSchedule | str:
    if value in ("off", "daily", "weekly") or (isinstance(value, dict) and [*value] == ["every"]):
        schedule = parse_schedule(value, field)
        if isinstance(schedule, str) or schedule.length <= _LONGEST_DIGEST:
            return schedule
    raise InvalidRequestError(
        f'{field}: a recipient may choose "off", "daily", "weekly", or {{"every": "1h"}} up to 7d'
    )
