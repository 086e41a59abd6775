"""The contract between the router and a channel.

A plug-in subclasses `RemoteChannel` and names the class under the `mailsvc.channels` entry point.
The router decides who and when, and the queue retries; a channel only hands a message over.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.delivery.accept import EmailStore
from mailsvc.delivery.prepare import Preparer
from mailsvc.model.requests import PriorityName, Tag
from mailsvc.outbound import GuardedClient, Outcome, Reply
from mailsvc.providers.selector import ProviderSelector
from mailsvc.router.decision import Severity
from mailsvc.router.status import DeliveryStatus
from mailsvc.router.topics import Topic
from mailsvc.templating.library import Library

__all__ = [
    "Channel",
    "Contact",
    "Context",
    "Item",
    "Message",
    "Outcome",
    "RemoteChannel",
    "Reply",
    "Stored",
    "StoredChannel",
]


class Contact(Struct, frozen=True):
    """A recipient, as templates and channels see them."""

    id: str
    name: str | None
    email: str | None
    locale: str | None
    #: Their own, or else the service's.
    timezone: str
    data: dict[str, Any] = {}


class Item(Struct, frozen=True, kw_only=True):
    """What one notification says. `title` and `body` are plain text, never markup."""

    id: str
    topic: str
    severity: Severity
    title: str
    body: str | None
    url: str | None
    data: dict[str, Any]
    created_at: datetime


class Message(Struct, frozen=True, kw_only=True):
    """One notification, or a digest of several, for one recipient."""

    #: The same on every attempt, so that a receiver can tell a repeat.
    id: str
    recipient: Contact
    #: The first 50 of `total`, oldest first. A digest has a `total` over 1.
    items: Sequence[Item]
    total: int = 1
    #: The topics of all `total` items.
    topics: Sequence[Topic]
    #: Whether it waited in a digest window, even alone.
    folded: bool = False
    #: The API key and the session that the items share, if they do.
    owner: str | None = None
    session_id: str | None = None
    #: Signed into unsubscribe links, so that they stop working if the recipient's id is reused.
    link_salt: str | None = None
    #: The template of a single item's step. On channels other than email it has been rendered
    #: already, and is the item's `title` and `body`.
    template: str | None = None
    #: A single item's own priority, if it has one.
    priority: PriorityName | None = None
    #: The tags that the items share.
    tags: Sequence[Tag] = ()
    #: The id of the tenant that all of the items are for.
    tenant: str | None = None


@dataclass(frozen=True, slots=True)
class Context:
    """What the service gives a channel. Only `client` and `environ` are meant for plug-ins."""

    #: For HTTP to addresses that recipients supply.
    client: GuardedClient
    #: Where a plug-in finds its own settings.
    environ: Mapping[str, str]
    core: Core
    selector: ProviderSelector
    library: Library
    preparer: Preparer
    email_store: EmailStore


class Channel:
    """Made once for each service, before it starts, so it must not connect to anything yet."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def why_not_set_up(self, topic: Topic) -> str | None:
        """None if the channel can carry this topic. It is asked often, and must not wait."""
        return None

    async def close(self) -> None:
        """The service is stopping."""


class RemoteChannel(Channel, ABC):
    """Sends over the network, to each of the addresses that a recipient has on it."""

    async def check_address(self, address: str, field: str) -> None:
        """When one is saved: raises `InvalidRequestError`, naming `field` but not the address."""

    @abstractmethod
    async def send(self, message: Message, address: str) -> Reply:
        """Makes one attempt. The reply's description is stored, so it must hold no secret."""


class Stored(Struct, frozen=True):
    """How a delivery stands once its channel has stored it."""

    status: str = DeliveryStatus.SENT
    email_id: str | None = None
    error: str | None = None


class StoredChannel(Channel, ABC):
    """Hands over by writing to the database, in the router's transaction, and so exactly once."""

    @abstractmethod
    async def prepare(self, message: Message) -> Any:
        """Does the slow work, such as rendering, and writes nothing. It may be discarded."""

    @abstractmethod
    def store(self, conn: Connection, prepared: Sequence[Any]) -> Sequence[Stored]:
        """Writes the prepared messages, and returns a result for each, in order."""
