"""`mail.webhooks`: creates, changes and deletes webhook endpoints, and reports their health."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Never, TypeAlias, get_args

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from sqlalchemy import Connection

from mailsvc.config.audit import record_change
from mailsvc.config.cache import Section
from mailsvc.config.core import Core
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import optional_datetime, to_datetime
from mailsvc.model.errors import ConflictError, InvalidRequestError, NotFoundError, quoted
from mailsvc.model.ids import new_id
from mailsvc.model.paging import Deleted, Page, Paging, Reference
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.text import clean
from mailsvc.outbound import GuardedClient, check_url, new_secret
from mailsvc.outbound.guard import parse_url
from mailsvc.queue.admin import Queue
from mailsvc.queue.queries import pruning, queue_state
from mailsvc.queue.queries.dead_letters import count_dead, in_lane
from mailsvc.queue.records import Replayed
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.transaction import now
from mailsvc.webhooks import queries
from mailsvc.webhooks.endpoints import MOST_ENDPOINTS, without_password
from mailsvc.webhooks.events import EventPayload

EventType: TypeAlias = Literal[
    "email.scheduled",
    "email.sent",
    "email.delivery_delayed",
    "email.delivered",
    "email.bounced",
    "email.complained",
    "email.failed",
    "email.suppressed",
    "recipient.unsubscribed",
    "recipient.resubscribed",
    "notification.failed",
]
#: Resend's other events. They are never sent, but set-up code written for Resend may name them.
UnsentType: TypeAlias = Literal[
    "email.opened", "email.clicked", "email.received",
    "contact.created", "contact.updated", "contact.deleted", "contact.topics.updated",
    "domain.created", "domain.updated", "domain.deleted",
    "suppression.added", "suppression.removed",
    "topic.created", "topic.updated", "topic.deleted",
    "inbox.created", "inbox.updated", "inbox.deleted", "inbox.email.received", "inbox.email.sent",
    "inbox.thread.created", "inbox.thread.assigned", "inbox.thread.unassigned",
    "inbox.thread.folder.updated", "inbox.thread.labels.updated",
    "inbox.draft.created", "inbox.draft.updated", "inbox.draft.sent", "inbox.draft.deleted",
]  # fmt: skip
EVENT_TYPES: tuple[str, ...] = get_args(EventType)
WebhookStatus: TypeAlias = Literal["enabled", "disabled"]
_Events: TypeAlias = Annotated[
    list[Literal[EventType, UnsentType]], Meta(min_length=1, max_length=100)
]
_RECENT_FAILURES = 10


class WebhookRequest(Shape, frozen=True):
    endpoint: Annotated[str, Meta(examples=["https://shop.example.com/hooks/mail"])]
    events: _Events


class WebhookChange(Shape, frozen=True):
    endpoint: str | None = None
    events: _Events | None = None
    status: WebhookStatus | None = None
    #: Resend's Python SDK repeats the path's id under this name.
    webhook_id: str | None = None


class Webhook(Struct, frozen=True, kw_only=True):
    object: Literal["webhook"] = "webhook"
    id: str
    created_at: datetime
    status: WebhookStatus
    #: With any password hidden.
    endpoint: str
    events: list[str]
    #: It is shown only when it is made.
    signing_secret: None = None


class WebhookSecret(Struct, frozen=True, kw_only=True):
    object: Literal["webhook"] = "webhook"
    id: str
    signing_secret: str


class WebhookFailure(Struct, frozen=True, kw_only=True):
    #: Once it is a dead letter, the id to replay it by.
    job_id: int
    #: The `webhook-id` header.
    event_id: str
    type: str
    #: None if the event is not about an email.
    email_id: str | None
    error: str
    #: The start of what the endpoint answered, if it sent any text.
    reply: str | None = None
    attempts: int
    tried_at: datetime
    #: None for a dead letter.
    next_attempt_at: datetime | None


class WebhookHealth(Struct, frozen=True, kw_only=True):
    object: Literal["webhook_health"] = "webhook_health"
    id: str
    #: The events still to be delivered.
    backlog: int
    oldest_at: datetime | None
    #: The events that were given up on.
    dead_letters: int
    #: When the latest of those was given up on.
    last_dead_at: datetime | None = None
    #: The latest of the events that failed and have not been delivered since.
    failures: list[WebhookFailure]


class Webhooks:
    def __init__(self, core: Core, client: GuardedClient, queue: Queue) -> None:
        self._queue = queue
        self._database = core.database
        self._cache = core.cache
        self._vault = core.vault
        self._allow = client.allow

    async def create(
        self,
        *,
        endpoint: str | UnsetType = UNSET,
        events: Sequence[str] | UnsetType = UNSET,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> WebhookSecret:
        """`endpoint` and `events` are required. The signing secret is returned this once."""
        request = from_keywords(WebhookRequest, unknown, endpoint=endpoint, events=events)
        url, secret = self._checked(request.endpoint), new_secret()
        id, types = new_id(self._database.clock.now()), _joined(request.events)

        def save(conn: Connection) -> None:
            if queries.count_webhooks(conn) >= MOST_ENDPOINTS:
                raise ConflictError(f"there may be at most {MOST_ENDPOINTS} webhooks; delete one")
            queries.insert_webhook(
                conn,
                id=id,
                created_at=now(conn),
                status="enabled",
                events=types,
                sealed_url=self._vault.seal(url.encode()),
                sealed_secret=self._vault.seal(secret.encode()),
            )
            record_change(conn, caller, "webhook.created", id, f"{_host(url)}; {types}")

        await self._cache.change(Section.WEBHOOKS, save)
        return WebhookSecret(id=id, signing_secret=secret)

    async def get(self, id: str, /) -> Webhook:
        return self._record(await self._database.read(_find, id))

    async def list(
        self,
        *,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> Page[Webhook]:
        """Newest first."""
        paging = from_keywords(Paging, unknown, limit=limit, after=after, before=before)
        page = await self._database.read(queries.list_webhooks, paging)
        return page.map(self._record)

    async def update(
        self,
        id: str,
        /,
        *,
        endpoint: str | None = None,
        events: Sequence[str] | None = None,
        status: str | None = None,
        webhook_id: str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Reference:
        """Changes only the fields that are given. Waiting events go to the new endpoint.

        `status` is `enabled` or `disabled`. Resend's SDK also sends `webhook_id`, which must
        equal `id`.
        """
        change = from_keywords(
            WebhookChange,
            unknown,
            endpoint=endpoint,
            events=events,
            status=status,
            webhook_id=webhook_id,
        )
        if change.webhook_id not in (None, id):
            raise InvalidRequestError("webhook_id: it differs from the id in the path")

        def save(conn: Connection) -> str:
            row = _find(conn, id)
            columns: dict[str, Any] = {}
            changes = []
            # A client may send back the URL as `get` shows it, with `***` for the password.
            if change.endpoint is not None and change.endpoint != self._record(row).endpoint:
                url = self._checked(change.endpoint)
                columns["sealed_url"] = self._vault.seal(url.encode())
                changes.append(_host(url))
            if change.events:
                columns["events"] = _joined(change.events)
                changes.append(columns["events"])
            if change.status:
                columns["status"] = change.status
                changes.append(change.status)
            if columns:
                queries.update_webhook(conn, row.id, **columns)
                record_change(conn, caller, "webhook.updated", row.id, "; ".join(changes))
            return str(row.id)

        return Reference("webhook", await self._cache.change(Section.WEBHOOKS, save))

    async def rotate_secret(self, id: str, /, *, caller: Caller = LOCAL) -> WebhookSecret:
        """Every attempt from now on is signed with the new secret alone."""
        secret = new_secret()

        def save(conn: Connection) -> str:
            found: str = _find(conn, id).id
            queries.update_webhook(conn, found, sealed_secret=self._vault.seal(secret.encode()))
            record_change(conn, caller, "webhook.rotated", found)
            return found

        return WebhookSecret(
            id=await self._cache.change(Section.WEBHOOKS, save), signing_secret=secret
        )

    async def delete(self, id: str, /, *, caller: Caller = LOCAL) -> Deleted:
        """Its waiting events and dead letters go with it."""

        def remove(conn: Connection) -> str:
            found: str = _find(conn, id).id
            queries.delete_webhook(conn, found)
            record_change(conn, caller, "webhook.deleted", found)
            return found

        deleted = await self._cache.change(Section.WEBHOOKS, remove)
        await self._database.write_heavy(pruning.delete_lane, queries.KIND, deleted)
        return Deleted("webhook", deleted)

    async def health(self, id: str, /) -> WebhookHealth:
        """The endpoint's backlog and its latest failures."""
        return await self._database.read(_health, id)

    async def failing(self) -> Sequence[Webhook]:
        """The enabled endpoints with an event that has failed and is still undelivered."""

        def read(conn: Connection) -> Sequence[AnyRow | None]:
            lanes = sorted(queue_state.failing_lanes(conn, queries.KIND))
            return [queries.read_webhook(conn, id) for id in lanes]

        rows = await self._database.read(read)
        return [self._record(row) for row in rows if row and row.status == "enabled"]

    async def replay(
        self, id: str, /, *, failed_until: datetime | str | None = None, caller: Caller = LOCAL
    ) -> Replayed:
        """Tries this endpoint's dead letters again, and no others."""
        found = await self._database.read(_find, id)
        return await self._queue.replay_lane(queries.KIND, found.id, caller, failed_until)

    def _checked(self, url: str) -> str:
        check_url(url, "endpoint", self._allow)
        if "***@" in url and without_password(url) == url:
            raise InvalidRequestError("endpoint: write the password in place of ***")
        return url.strip()

    def _record(self, row: AnyRow) -> Webhook:
        return Webhook(
            id=row.id,
            created_at=to_datetime(row.created_at),
            status=row.status,
            endpoint=without_password(self._vault.unseal(row.sealed_url).decode()),
            events=row.events.split(","),
        )


def _find(conn: Connection, id: str) -> AnyRow:
    row = queries.read_webhook(conn, clean(id).lower())
    if row is None:
        raise NotFoundError(f"there is no webhook {quoted(id)}")
    return row


def _health(conn: Connection, id: str) -> WebhookHealth:
    id = _find(conn, id).id
    backlog, oldest = queue_state.lane_backlog(conn, queries.KIND, id)
    dead, last_dead = count_dead(conn, in_lane(queries.KIND, id))
    failures = map(_failure, queue_state.lane_failures(conn, queries.KIND, id, _RECENT_FAILURES))
    return WebhookHealth(
        id=id,
        backlog=backlog,
        oldest_at=optional_datetime(oldest),
        dead_letters=dead,
        last_dead_at=optional_datetime(last_dead),
        failures=list(failures),
    )


def _failure(job: AnyRow) -> WebhookFailure:
    try:
        event = msgspec.json.decode(job.payload, type=EventPayload)
    except msgspec.DecodeError:
        event = EventPayload("", 0, "", "")  # The job's error says that it cannot be decoded.
    return WebhookFailure(
        job_id=job.id,
        event_id=event.id,
        type=event.type,
        email_id=event.email_id or None,
        error=job.error,
        reply=event.reply,
        attempts=job.attempts,
        tried_at=to_datetime(job.started_at),
        next_attempt_at=None if job.status == "failed" else to_datetime(job.due_at),
    )


def _joined(events: Collection[str]) -> str:
    return ",".join(type for type in (*EVENT_TYPES, *get_args(UnsentType)) if type in events)


def _host(url: str) -> str:
    """The only part of a URL that the audit log may hold, since its path can be a secret."""
    return parse_url(url, "endpoint").host_header
