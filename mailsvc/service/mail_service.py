"""`MailService`: `send()`, `notify()`, and one attribute for each feature, such as `emails`."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Never, Self, Unpack

from msgspec import UNSET, UnsetType

from mailsvc.config.boot import load_config
from mailsvc.config.queries import read_version
from mailsvc.config.secrets import Vault
from mailsvc.model.clock import Clock
from mailsvc.model.emails import BatchResult, SendResult, TestMailResult
from mailsvc.model.parsing import as_json, as_written, convert, from_keywords
from mailsvc.model.requests import (
    EmailFields,
    PriorityName,
    SendRequest,
    TagFields,
    TestMailRequest,
)
from mailsvc.router.decision import Severity
from mailsvc.router.notify import Accepted, NotificationRequest, To
from mailsvc.service.wiring import Parts


class MailService:
    """Use it as `async with MailService(...) as mail`.

    Each setting is an argument with its name in lower case (`smtp_url`, `from_`, `retries`).
    One left out comes from the environment, then the TOML file `config`, then its default.
    """

    def __init__(
        self,
        *,
        config: str | Path | None = None,
        worker: bool = True,
        paused: bool = False,
        environ: Mapping[str, str] | None = None,
        clock: Clock | None = None,
        **arguments: Any,
    ) -> None:
        self.config = load_config(arguments, os.environ if environ is None else environ, config)
        self.clock = clock or Clock()
        self._has_worker = worker
        self._starts_paused = paused
        self._running: AsyncExitStack | None = None
        self._build()

    def _build(self) -> None:
        self._was_started = False
        self.parts = parts = Parts(self.config, self.clock, has_worker=self._has_worker)
        self.core = parts.core
        self.runner = parts.runner
        self.settings = parts.core.settings
        self.emails = parts.emails
        self.acceptor = parts.acceptor
        self.test_mail = parts.test_mail
        self.feedback = parts.feedback
        self.providers = parts.providers
        self.provider_events = parts.provider_events
        self.templates = parts.templates
        self.suppressions = parts.suppressions
        self.bounce_mailboxes = parts.bounce_mailboxes
        self.dkim = parts.dkim
        self.queue = parts.queue
        self.webhooks = parts.webhooks
        self.notifications = parts.notifications
        self.recipients = parts.recipients
        self.recipient_batches = parts.recipient_batches
        self.topics = parts.topics
        self.channels = parts.named_channels
        self.inbox = parts.inbox
        self.recipient_tokens = parts.recipient_tokens
        self.choices = parts.choices
        self.keys = parts.keys
        self.tenants = parts.tenants
        self.console_sessions = parts.console_sessions
        self.audit = parts.audit
        self.metrics = parts.metrics
        self.stats = parts.stats
        self.activity = parts.activity
        self.retention = parts.retention
        self.erasures = parts.erasures
        self.backups = parts.backups
        #: The released name of `feedback`.
        self.news = parts.feedback

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self) -> None:
        """Opens and migrates the database, and starts the worker. It may follow `stop`."""
        if self._running:
            return
        if self._was_started:
            # Parts that have been stopped cannot be started again.
            self._build()
        self._was_started = True
        self._running = await self.parts.start(paused=self._starts_paused)

    async def stop_claiming(self) -> None:
        """A shutdown's first step: the worker starts nothing new, but sends are still taken."""
        # Halfway through the shutdown, answer slow inline sends with `queued`, so that their
        # requests are not cut off with no answer.
        seconds = self.config.shutdown_seconds / 2
        asyncio.get_running_loop().call_later(seconds, self.runner.answer_callers)
        if self.parts.worker:
            await self.parts.worker.stop()

    async def finish_work(self) -> None:
        """Lets running jobs finish, for up to `shutdown_seconds`, and hands the rest back."""
        await self.runner.stop(self.config.shutdown_seconds)

    async def stop(self) -> None:
        """Finishes what is in flight, for up to `shutdown_seconds`. Queued mail stays stored."""
        running, self._running = self._running, None
        if running:
            await running.aclose()

    async def send(
        self, *, idempotency_key: str | None = None, **message: Unpack[EmailFields]
    ) -> SendResult:
        """Sends an email, and returns once it is safely stored. `EmailFields` lists the keywords.

        With `queue_delivery` off it also delivers it, and raises `DeliveryError` if that fails.
        """
        request = convert(as_written(message), SendRequest)
        return await self.acceptor.send(request, idempotency_key=idempotency_key)

    async def send_inline(
        self, *, idempotency_key: str | None = None, **message: Unpack[EmailFields]
    ) -> SendResult:
        """Like `send` with `queue_delivery` off, whatever the setting is."""
        request = convert(as_written(message), SendRequest)
        return await self.acceptor.send(request, idempotency_key=idempotency_key, inline=True)

    async def send_batch(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        idempotency_key: str | None = None,
        permissive: bool = False,
    ) -> BatchResult:
        """Queues up to 100 messages: all or none, or with `permissive` the good ones."""
        written = [as_written(message) for message in messages]
        return await self.acceptor.send_batch(
            written, idempotency_key=idempotency_key, permissive=permissive
        )

    async def notify(
        self,
        *,
        topic: str | UnsetType = UNSET,
        to: To | UnsetType = UNSET,
        title: str | UnsetType = UNSET,
        body: str | None = None,
        url: str | None = None,
        data: Mapping[str, Any] | None = None,
        severity: Severity | None = None,
        dedup_key: str | None = None,
        dedup_for: str | timedelta | None = None,
        channels: Sequence[str] | None = None,
        session_id: str | None = None,
        priority: PriorityName | None = None,
        scheduled_at: datetime | str | None = None,
        cancel_key: str | None = None,
        tags: Sequence[TagFields] | None = None,
        tenant: str | None = None,
        idempotency_key: str | None = None,
        **unknown: Never,
    ) -> Accepted:
        """Stores a notification for a worker to route, and returns once it is on disk.

        `topic`, `to` and `title` are required: leaving one out raises `InvalidRequestError`.
        """
        request = from_keywords(
            NotificationRequest,
            unknown,
            topic=topic,
            to=to,
            title=title,
            body=body,
            url=url,
            data=as_json(data),
            severity=severity,
            dedup_key=dedup_key,
            dedup_for=dedup_for,
            channels=channels,
            session_id=session_id,
            priority=priority,
            scheduled_at=scheduled_at,
            cancel_key=cancel_key,
            tags=tags,
            tenant=tenant,
        )
        return await self.notifications.accept(request, idempotency_key=idempotency_key)

    async def send_test(
        self,
        *,
        to: str | Sequence[str] | UnsetType = UNSET,
        from_: str | None = None,
        provider: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        **unknown: Never,
    ) -> TestMailResult:
        """Sends a test mail inline, and returns the provider's own reply.

        `overrides` are provider settings to try without saving them.
        """
        request = from_keywords(
            TestMailRequest, unknown, to=to, from_=from_, provider=provider, overrides=overrides
        )
        return await self.test_mail.send(request)

    async def ping(self) -> None:
        """Raises `UnavailableError` unless the database answers."""
        await self.core.database.read(read_version)

    async def check_ready(self) -> None:
        """Raises `UnavailableError` unless the database takes writes."""
        await self.core.database.check_writable()

    @property
    def channel_names(self) -> list[str]:
        """Every channel: the built-in ones, plug-ins and named channels."""
        return sorted(self.parts.channels)

    @property
    def vault(self) -> Vault:
        """Signs and encrypts with the service's secret key."""
        return self.core.vault

    @property
    def is_durable(self) -> bool:
        """False for an in-memory database, where nothing outlives the process."""
        return self.core.database.backend.durable

    @property
    def database_location(self) -> str:
        """The database's file or URL, without a password."""
        return self.core.database.backend.location

    @property
    def admin_key(self) -> str:
        return self.core.admin_key

    @property
    def admin_key_file(self) -> Path | None:
        """Where the admin key is kept, if mailsvc made it."""
        return self.core.admin_key_file
