"""`mail.provider_events`: each provider's events URL, and the events that are posted to it."""

import asyncio
import hashlib
import hmac
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.config.audit import record_change
from mailsvc.config.cache import Section
from mailsvc.config.core import Core
from mailsvc.delivery.feedback.matching import Report
from mailsvc.delivery.feedback.waiting import WaitingReports
from mailsvc.mime.bounces.evidence import confirms_verdict, shows_dead_mailbox
from mailsvc.mime.bounces.findings import Finding, as_detail, mailbox_in
from mailsvc.mime.read.message import read_message_id
from mailsvc.model import limits
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.errors import (
    AccessError,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    StoreError,
    UnavailableError,
    quoted,
)
from mailsvc.model.logs import log
from mailsvc.model.text import clean
from mailsvc.outbound import GuardedClient, Outcome
from mailsvc.providers.calling import stored_id
from mailsvc.providers.contract import Event, EventHook, EventRequest, Events, SignatureError
from mailsvc.providers.events import queries
from mailsvc.providers.kinds import find_kind
from mailsvc.providers.redaction import redact
from mailsvc.providers.registry import BrokenProvider, ProviderRegistry
from mailsvc.providers.spec import ProviderSpec

Fetch: TypeAlias = Callable[[str], Awaitable[bytes]]

#: SendGrid's batches, the largest, are up to 768 kB.
BODY_BYTES = 2 * 1024 * 1024
#: A large request is applied in several transactions, so that sending goes on between them.
_EVENTS_PER_TRANSACTION = 100
#: SNS waits 15 s for an answer.
_READING_SECONDS = 12
_TYPES = ("delivered", "delayed", "bounced", "complained")


class EventsUrl(Struct, frozen=True):
    url: str


class EventsReceived(Struct, frozen=True):
    #: How many deliveries, delays, bounces and complaints the request held.
    received: int


@dataclass(frozen=True, slots=True)
class _Post:
    provider: str
    reports: Sequence[Report]
    nonce: queries.Nonce | None


class ProviderEvents:
    def __init__(
        self, core: Core, registry: ProviderRegistry, waiting: WaitingReports, client: GuardedClient
    ) -> None:
        self._core = core
        self._registry = registry
        self._waiting = waiting
        self._client = client
        self._salts: dict[str, str] = {}
        self._caches: dict[str, dict[str, Any]] = {}
        #: What a hook gets as `EventRequest.fetch`. A test puts its own here.
        self.fetch: Fetch = self._fetch
        core.cache.keep(Section.PROVIDERS, queries.read_salts, self._use_salts)

    async def url(self, name: str) -> EventsUrl:
        """The URL to give to the provider's vendor. Its token is a secret."""
        return EventsUrl(f"{self._base_url(name)}/{self._token(name)}")

    async def rotate(self, name: str, *, caller: Caller = LOCAL) -> EventsUrl:
        """Changes the URL's token. The old URL stops working at once."""
        self._base_url(name)

        def rotate(conn: Connection) -> None:
            queries.change_salt(conn, name)
            record_change(conn, caller, "provider.events_url_rotated", name)

        await self._core.cache.change(Section.PROVIDERS, rotate)
        return await self.url(name)

    def check_token(self, name: str, token: str) -> None:
        """Raises `NotFoundError` unless this is a provider's events URL."""
        is_right = hmac.compare_digest(clean(token).encode(), self._token(name).encode())
        entry = self._registry.entries.get(name)
        if not (
            is_right and entry and (isinstance(entry.spec, BrokenProvider) or _hook(entry.spec))
        ):
            raise NotFoundError("there is no such events URL")

    async def receive(
        self, name: str, token: str, body: bytes, headers: Mapping[str, str] | None = None
    ) -> EventsReceived:
        """Takes a request to the events URL, and returns once its events are on disk."""
        self.check_token(name, token)
        check_body_size(len(body))
        posted = await self._read(name, body, headers or {})
        if posted is None:
            return EventsReceived(0)
        events = [event for event in posted.events if event.type in _TYPES]
        nonce = (
            queries.Nonce(_digest(posted.nonce.encode()), _digest(body)) if posted.nonce else None
        )
        for start in range(0, len(events) or 1, _EVENTS_PER_TRANSACTION):
            reports = [
                report_of(name, event) for event in events[start : start + _EVENTS_PER_TRANSACTION]
            ]
            try:
                is_taken = await self._core.database.write_together(
                    self._store,
                    _Post(name, reports, nonce),
                    heavy=len(reports) > _EVENTS_PER_TRANSACTION // 2,
                )
            except StoreError as error:
                # The error can name our database's host, so it is logged and not returned.
                log(logging.ERROR, "events were not stored", provider=name, error=error.message)
                raise UnavailableError("the events cannot be stored now") from None
            if not is_taken:
                raise _refusal(name, "the signature has already been used with another body")
        return EventsReceived(len(events))

    async def _read(self, name: str, body: bytes, headers: Mapping[str, str]) -> Events | None:
        spec = self._registry.entries[name].spec
        if isinstance(spec, BrokenProvider) or (hook := _hook(spec)) is None:
            raise UnavailableError("the provider is unusable, so its events cannot be read now")
        request = EventRequest(
            headers={header.lower(): value for header, value in headers.items()},
            body=body,
            settings=spec.settings,
            now=self._core.clock.now(),
            fetch=self.fetch,
            cache=self._caches.setdefault(name, {}),
        )
        try:
            async with asyncio.timeout(_READING_SECONDS):
                posted = await hook.read(request)
        except SignatureError as error:
            raise _refusal(name, _without_secrets(spec, str(error))) from None
        except (ValueError, RecursionError) as error:
            # A retry would fail in the same way, so answer 200.
            cause = type(error).__name__
            log(logging.WARNING, "events were not understood", provider=name, error=cause)
            return None
        except Exception as error:
            cause = _without_secrets(spec, f"{type(error).__name__}: {error}")
            log(logging.ERROR, "events could not be read", provider=name, error=cause)
            raise UnavailableError("the events cannot be read now") from None
        if posted is None:
            log(logging.INFO, "the vendor's handshake was answered", provider=name)
        return posted

    def _store(self, conn: Connection, posts: list[_Post]) -> list[bool]:
        """False for a post whose nonce belongs to another body. Nothing of it is stored."""
        owners = queries.claim_nonces(conn, [post.nonce for post in posts if post.nonce])
        verdicts = [not p.nonce or owners[p.nonce.nonce] == p.nonce.body for p in posts]
        taken = [post for post, is_taken in zip(posts, verdicts, strict=True) if is_taken]
        self._waiting.apply_or_keep(conn, [report for post in taken for report in post.reports])
        queries.note_arrival(conn, {post.provider for post in taken})
        return verdicts

    async def _fetch(self, url: str) -> bytes:
        reply = await self._client.fetch("GET", url, b"", {})
        if reply.outcome is not Outcome.DELIVERED:
            raise UnavailableError(f"a request to the vendor failed: {reply.description}")
        return reply.body

    def _base_url(self, name: str) -> str:
        if (entry := self._registry.entries.get(name)) is None:
            raise NotFoundError(f"there is no provider {quoted(name)}")
        if isinstance(entry.spec, BrokenProvider):
            raise ConflictError(f"the provider {quoted(name)} is unusable: {entry.spec.error}")
        if not _hook(entry.spec):
            raise ConflictError(
                f"a provider of the kind {entry.spec.kind} posts no events; its bounces come as "
                "mail, for a bounce mailbox or POST /bounces"
            )
        if not (public_url := self._core.config.public_url):
            raise ConflictError(
                "there is no events URL until MAILSVC_PUBLIC_URL says where the vendor can reach "
                "this service"
            )
        return f"{public_url}/providers/{name}/events"

    def _token(self, name: str) -> str:
        signed = clean(f"{name} {self._salts.get(name, '')}").encode()
        return self._core.vault.sign("events url", signed)

    def _use_salts(self, salts: dict[str, str]) -> None:
        self._salts, self._caches = salts, {}


def check_body_size(size: int) -> None:
    if size > BODY_BYTES:
        megabytes = BODY_BYTES >> 20
        raise InvalidRequestError(f"body: events may be at most {megabytes} MB", status=413)


def report_of(provider: str, event: Event) -> Report:
    """Cleans the event's text, and checks a "dead mailbox" verdict against the server's reply."""
    reply = as_detail(clean(event.reply))
    permanent = event.permanent and event.type == "bounced"
    dead = False
    if permanent and event.dead_mailbox is not False:
        dead = confirms_verdict(reply) if event.dead_mailbox else shows_dead_mailbox("", reply)
    address = None
    if event.address:
        written = clean(event.address[: 2 * limits.LABEL_CHARACTERS])
        address = mailbox_in(written) or written
    detail = reply or as_detail(clean(event.description))
    message_id = read_message_id(clean((event.message_id or "")[:2000]))
    return Report(
        findings=(Finding(event.type, address, permanent, dead, detail),),
        provider=provider,
        email_id=(id := stored_id(event.email_id)) and id.lower(),
        provider_message_id=stored_id(event.provider_message_id),
        message_ids=(message_id,) if message_id else (),
        address_is_to_header=event.address_is_to_header,
    )


def _hook(spec: ProviderSpec) -> EventHook | None:
    return find_kind(spec.kind).events


def _refusal(provider: str, cause: str) -> AccessError:
    log(logging.WARNING, "events were refused", provider=provider, error=cause)
    return AccessError(cause, name="invalid_signature", status=401)


def _without_secrets(spec: ProviderSpec, text: str) -> str:
    values = (spec.settings[s.name] for s in find_kind(spec.kind).settings if s.secret)
    return redact(text, [str(value) for value in values if value])


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
