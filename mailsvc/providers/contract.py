"""The contract between mailsvc and a provider plug-in.

A plug-in is a `ProviderKind` under the `mailsvc.providers` entry point. It says whose fault a
refusal is; mailsvc decides what follows (retry, failover, suppression), so a provider never
retries on its own. If the vendor posts events, the kind's `EventHook` verifies and reads them.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from mailsvc.model.clock import Clock
from mailsvc.model.message import Message


class Stage(StrEnum):
    """How far the conversation had come."""

    DNS = "dns"
    CONNECT = "connect"
    TLS = "tls"
    AUTH = "auth"
    SENDER = "sender"
    RECIPIENT = "recipient"
    DATA = "data"


class Fault(StrEnum):
    """Whose fault it is that a recipient did not get the message."""

    #: It is down, misconfigured or refuses our account.
    PROVIDER = "provider"
    #: The provider asks us to slow down.
    THROTTLED = "throttled"
    #: The provider's quota for the day is spent.
    QUOTA = "quota"
    #: This provider won't send as that address.
    SENDER = "sender"
    MESSAGE_FOR_NOW = "message_for_now"
    MESSAGE_FOR_GOOD = "message_for_good"
    RECIPIENT_FOR_NOW = "recipient_for_now"
    RECIPIENT_FOR_GOOD = "recipient_for_good"
    #: The mailbox does not exist, so the address is suppressed.
    NO_SUCH_MAILBOX = "no_such_mailbox"
    #: The message was handed over and no answer came: it may or may not have been taken.
    UNCONFIRMED = "unconfirmed"
    #: The message is larger than this provider takes. Another may take it.
    TOO_LARGE = "too_large"
    #: The provider takes fewer recipients at once, so these are offered again in smaller groups.
    TOO_MANY_RECIPIENTS = "too_many_recipients"
    #: This provider can't carry the message as it was written. Another may.
    UNSUPPORTED = "unsupported"
    #: A refusal for good that does not say whether the message or the account is at fault.
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Result:
    """What a provider said about one recipient."""

    #: The provider's own words, with no secret in them.
    reply: str
    #: None when the provider accepted the message.
    fault: Fault | None = None
    stage: Stage = Stage.DATA
    #: What an operator should change, if the provider knows.
    hint: str | None = None
    #: Seconds that the provider asked us to wait, with `THROTTLED` or `QUOTA`.
    retry_after: float | None = None
    #: The provider's own id for the message, by which its events and bounces are matched.
    provider_message_id: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Outgoing:
    """One message, as structured data and as wire bytes."""

    #: The email's id: the same on every attempt, so it suits an API's idempotency key.
    id: str
    #: The envelope's sender; empty for the null reverse path.
    sender: str
    #: Whom to deliver to. On a retry these are fewer than the message's headers name.
    recipients: tuple[str, ...]
    message: Message
    #: The message in RFC 5322 form, with CRLF line ends and no dot-stuffing.
    data: bytes
    #: Set when the headers in `data` need SMTPUTF8: the same message for a server without it.
    ascii_data: bytes | None = None
    #: Call this just before the step that cannot be taken back (SMTP's DATA, an API's POST), and
    #: let what it raises pass. It stops an attempt whose lease has run out, and from then on a
    #: crash or a hang counts as `UNCONFIRMED`. It may be called more than once.
    handing_over: Callable[[], None] = lambda: None
    #: Stops the attempt as `handing_over` would, at a point where nothing is yet in doubt.
    check_lease: Callable[[], None] = lambda: None

    def for_all(self, result: Result) -> dict[str, Result]:
        return dict.fromkeys(self.recipients, result)


class Provider(ABC):
    """One configured provider. `send` is called concurrently, up to its `connections`."""

    #: Seconds after which mailsvc gives up on a call to `send` or `check`.
    time_limit: float = 120
    #: False saves parsing mail that came by SMTP; its `Outgoing.message` then has no content.
    reads_message = True

    @abstractmethod
    async def send(self, mail: Outgoing) -> Mapping[str, Result]:
        """Offers the message once, and returns a result for each of `mail.recipients`."""

    async def check(self) -> Result | None:
        """Connects and signs in without sending. None means that this kind can't tell."""
        return None

    async def close(self) -> None:  # noqa: B027
        """Frees connections. It is called when no `send` is running."""


@dataclass(frozen=True, slots=True)
class Setting:
    """One setting of a provider kind. It is checked from this, and the console draws it."""

    #: A dot nests it in an object: `oauth2.client_id`.
    name: str
    label: str
    type: Literal["text", "integer", "boolean", "duration"] = "text"
    required: bool = False
    default: Any = None
    choices: tuple[str, ...] = ()
    #: Stored encrypted and never returned.
    secret: bool = False
    #: It decides where secrets are sent, so changing it needs them again.
    directs_secrets: bool = False
    help: str = ""


async def _keep_nothing(name: str, value: str) -> None:
    return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """What a kind is given to make a provider."""

    name: str
    #: Every declared setting by its dotted name, checked, with defaults filled in and None for
    #: the unset. Durations are in seconds.
    settings: Mapping[str, Any] = field(repr=False)
    connections: int = 8
    clock: Clock = field(default_factory=Clock)
    #: Stores a new value for a secret setting, such as a rotated refresh token.
    save_secret: Callable[[str, str], Awaitable[None]] = _keep_nothing


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """What a vendor reports about one recipient of a message that it accepted."""

    #: `delayed` while the vendor is still trying, and `bounced` once it has given up.
    type: Literal["delivered", "delayed", "bounced", "complained"]
    #: None if the vendor does not say whom it is about.
    address: str | None
    #: Give each of these three that the event has: `Outgoing.id`, `Result.provider_message_id`,
    #: and the `Message-ID` header. With the first, the others are not looked at.
    email_id: str | None = None
    provider_message_id: str | None = None
    message_id: str | None = None
    #: The receiving server's own words, with its status code.
    reply: str = ""
    #: The vendor's words. They are shown when there is no `reply`, and are never evidence.
    description: str = ""
    #: Of a bounce: whether sending the same again would fail again.
    permanent: bool = False
    #: Of a permanent bounce: the vendor's verdict. True suppresses the address unless `reply`
    #: contradicts it, False never does, and None leaves it to `reply`.
    dead_mailbox: bool | None = None
    #: True if `address` may only repeat the To header, when the event is about a Cc or a Bcc.
    address_is_to_header: bool = False


@dataclass(frozen=True, slots=True)
class Events:
    """What one request held. Leave out events of other types, such as opens."""

    events: Sequence[Event]
    #: Where the signature covers a one-time value and not the body: that value. For two days,
    #: mailsvc refuses it with any other body, so refuse a signature that is over a day old.
    nonce: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class EventRequest:
    """A request to a provider's events URL. The token in the URL has been checked."""

    #: Names are in lower case.
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    #: As `Setup.settings`.
    settings: Mapping[str, Any] = field(repr=False)
    #: Milliseconds since the epoch.
    now: int
    #: GETs a public URL and returns the body. Let what it raises pass: the vendor is then asked to
    #: try again. Check the URL's host first, since the request's sender chose it.
    fetch: Callable[[str], Awaitable[bytes]]
    #: Kept in memory between this provider's requests, for such things as certificates.
    cache: dict[str, Any] = field(default_factory=dict, repr=False)


class SignatureError(Exception):
    """The request is not shown to be the vendor's. The message is logged, and sent with a 401."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EventHook:
    """How a kind takes the events that its vendor posts."""

    #: Verifies the request and reads it. It returns None for a handshake, and raises
    #: `SignatureError`, or `ValueError` for a body that it will never understand.
    read: Callable[[EventRequest], Awaitable[Events | None]]
    #: What to do at the vendor, which the console lists beside the URL.
    steps: tuple[str, ...] = ()
    #: By a setting's name: what the console warns of while that setting is unset or false.
    warnings: Mapping[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderKind:
    """What the entry point names."""

    title: str
    settings: tuple[Setting, ...]
    #: Makes a provider without touching the network. It raises `ValueError`, naming the setting,
    #: for values that don't fit together.
    create: Callable[[Setup], Provider]
    description: str = ""
    #: Defaults for the operator's `connections` and `rate`.
    connections: int = 8
    rate: str | None = None
    #: False for a kind that sends nothing. It says so wherever it is shown, and is never a
    #: failover target.
    delivers: bool = True
    #: Given the checked settings, returns the defaults that depend on others, such as a port
    #: that follows from `tls`. It may raise `ValueError` as `create` does.
    derive: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda settings: {}
    #: Defaults for the operator's `max_recipients` (in one call to `send`) and `max_bytes` (of
    #: `Outgoing.data`). None is no limit.
    max_recipients: int | None = None
    max_bytes: int | None = None
    #: The default for the operator's `dkim`. False where the provider changes what we would sign.
    dkim: bool = True
    #: None if the vendor posts no events.
    events: EventHook | None = None
