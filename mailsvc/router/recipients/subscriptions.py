"""Signed unsubscribe links, and the email topics that a recipient can change through one."""

import base64
import hmac
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, select

from mailsvc.config.core import Core
from mailsvc.config.secrets import Vault
from mailsvc.model import limits
from mailsvc.model.errors import NotFoundError
from mailsvc.router.recipients.preferences import ANY, Unsubscribe
from mailsvc.router.recipients.recipient import EMAIL, Recipient
from mailsvc.router.recipients.store import (
    RecipientStore,
    load_recipients,
    lock_recipients,
    save_preferences,
)
from mailsvc.router.topics import Topics
from mailsvc.router.waiting import ReplanPayload, replan_later
from mailsvc.store.tables.notifications import deliveries

_RECENT = 1000
_PURPOSE = "recipient link"
#: The link must fit on one line of a header (RFC 5322 §2.1.1). Any one id and topic do.
_MAX_BYTES = 2 * limits.LABEL_CHARACTERS + 1


class Link(NamedTuple):
    recipient_id: str
    topics: Sequence[str]
    #: The recipient's `link_salt` when the link was made.
    salt: str | None


class Choice(Struct, frozen=True):
    topic: str
    title: str
    subscribed: bool
    mandatory: bool


class SubscriptionChoices(Struct, frozen=True, kw_only=True):
    email: str | None
    locale: str | None
    #: The topics that the link unsubscribes from; none if it is for all.
    linked: list[Choice]
    #: False once they have unsubscribed from every topic at once.
    subscribed: bool
    #: Only topics that they were notified of or opted out of, so that no other is revealed.
    choices: list[Choice]


#: From the link's topics and what is shown, the topics to opt out of and those to opt in to.
_Edit: TypeAlias = Callable[[Sequence[str], SubscriptionChoices], tuple[set[str], set[str]]]


class Subscriptions:
    def __init__(self, core: Core, recipient_store: RecipientStore, topics: Topics) -> None:
        self._database = core.database
        self._vault = core.vault
        self._recipient_store = recipient_store
        self._topics = topics

    async def read(self, token: str) -> SubscriptionChoices:
        link = read_token(self._vault, token)
        return await self._database.read(
            lambda conn: self._overview(conn, self._owner(conn, link), link.topics)
        )

    async def unsubscribe(self, token: str) -> SubscriptionChoices:
        """Unsubscribes the link's recipient from the link's topics."""
        return await self._change(token, lambda topics, _: (set(topics), set()))

    async def choose(
        self, token: str, shown: Collection[str], wanted: Collection[str]
    ) -> SubscriptionChoices:
        """Subscribes to the `shown` topics that are `wanted`, and unsubscribes from the others.

        The topic `*` stands for all email.
        """

        def edit(_: Sequence[str], before: SubscriptionChoices) -> tuple[set[str], set[str]]:
            optional = {ANY, *(choice.topic for choice in before.choices if not choice.mandatory)}
            offered = optional.intersection(shown)
            return offered.difference(wanted), offered.intersection(wanted)

        return await self._change(token, edit)

    async def _change(self, token: str, edit: _Edit) -> SubscriptionChoices:
        link = read_token(self._vault, token)
        id, topics = link.recipient_id, link.topics

        def change(conn: Connection) -> SubscriptionChoices:
            lock_recipients(conn, [id])
            recipient = self._owner(conn, link)
            off, on = edit(topics, self._overview(conn, recipient, topics))
            after = {*recipient.unsubscribes, *(Unsubscribe(name, EMAIL) for name in off)}
            after -= {Unsubscribe(name, EMAIL) for name in on}
            stored = msgspec.json.encode(sorted(after)).decode()
            save_preferences(conn, id, unsubscribes=stored)
            replan_later(conn, ReplanPayload(recipients=(id,)))
            return self._overview(conn, self._recipient_store.find(conn, id), topics)

        return await self._database.write(change)

    def _owner(self, conn: Connection, link: Link) -> Recipient:
        """The recipient that the link was made for, never a later one with the same id."""
        rows = load_recipients(conn, [link.recipient_id])
        if not rows or rows[0].link_salt != link.salt:
            raise _invalid_link()
        return self._recipient_store.find(conn, link.recipient_id)

    def _overview(
        self, conn: Connection, recipient: Recipient, linked: Sequence[str]
    ) -> SubscriptionChoices:
        off = {each.topic for each in recipient.unsubscribes if each.channel == EMAIL}
        names = {*linked, *off, *_recent_topics(conn, recipient.id, EMAIL)} - {ANY}
        choices = {
            topic.name: Choice(
                topic.name,
                topic.title or topic.name,
                topic.mandatory or topic.name not in off,
                topic.mandatory,
            )
            for topic in map(self._topics.in_effect, names)
        }
        return SubscriptionChoices(
            email=recipient.email,
            locale=recipient.locale,
            linked=[choices[name] for name in linked if name != ANY],
            subscribed=ANY not in off,
            choices=sorted(choices.values(), key=lambda c: (c.mandatory, c.title.casefold())),
        )


def make_token(vault: Vault, recipient_id: str, *topics: str, salt: str | None = None) -> str:
    """One click unsubscribes from `topics`, or from `*` if they are too many for a link."""
    names = "/".join((recipient_id, *topics)).encode()
    if len(names) > _MAX_BYTES:
        names = f"{recipient_id}/{ANY}".encode()
    named = base64.urlsafe_b64encode(names).rstrip(b"=").decode()
    signed = f"{named}.{salt}" if salt else named
    return f"{signed}.{vault.sign(_PURPOSE, signed.encode())}"


def read_token(vault: Vault, token: str) -> Link:
    signed, _, signature = token.encode(errors="replace").rpartition(b".")
    if not hmac.compare_digest(signature, vault.sign(_PURPOSE, signed).encode()):
        raise _invalid_link()
    named, _, salt = signed.partition(b".")
    recipient_id, *topics = base64.urlsafe_b64decode(named + b"==").decode().split("/")
    return Link(recipient_id, topics, salt.decode() or None)


def _recent_topics(conn: Connection, recipient_id: str, channel: str) -> set[str]:
    query = (
        select(deliveries.c.topic)
        .where(deliveries.c.recipient_id == recipient_id, deliveries.c.channel == channel)
        .order_by(deliveries.c.notification_id.desc())
    )
    return set(conn.scalars(query.limit(_RECENT)))


def _invalid_link() -> NotFoundError:
    return NotFoundError("this link is not valid")
