"""`MailService`: the wiring, `send()`, `notify()`, and one attribute for each topic."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self, Unpack

from sqlalchemy import Connection

from mailsvc.config.boot import load_config
from mailsvc.config.core import Core
from mailsvc.config.queries import read_version
from mailsvc.config.secrets import Vault
from mailsvc.delivery.parts import Delivery
from mailsvc.model.clock import SECOND, Clock
from mailsvc.model.emails import BatchResult, SendResult, TestMailResult
from mailsvc.model.errors import MailError
from mailsvc.model.parsing import convert, parse
from mailsvc.model.requests import EmailFields, SendRequest, TestMailRequest, as_written
from mailsvc.operations.parts import Operations
from mailsvc.outbound import GuardedClient
from mailsvc.queue.runner import Runner
from mailsvc.queue.worker import Worker
from mailsvc.router.parts import Router
from mailsvc.router.records import Accepted
from mailsvc.service.queue import Queue
from mailsvc.webhooks.admin import Webhooks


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
        self._wire()

    def _wire(self) -> None:
        """Builds the parts. They serve for one run, since they hold threads and an event loop."""
        self._is_used = False
        self._worker: Worker | None = None
        self.core = core = Core(self.config, self.clock)
        self.runner = Runner(core.database, core.settings, _ms(self.config.lease_seconds))
        self.delivery = delivery = Delivery(core, self.runner, has_worker=self._has_worker)
        self._client = GuardedClient(self.config.webhook_allow)
        self.router = router = Router(core, self.runner, delivery, self._client)
        self.operations = operations = Operations(
            core, self.runner, delivery, prune_router=router.prune, erase_in_router=router.erase
        )

        self.settings = core.settings
        self.emails = delivery.emails
        self.acceptor = delivery.acceptor
        self.test_mail = delivery.test_mail
        self.feedback = delivery.feedback
        #: The released name of `feedback`.
        self.news = delivery.feedback
        self.providers = delivery.providers
        self.templates = delivery.templates
        self.suppressions = delivery.suppressions
        self.dkim = delivery.dkim
        self.queue = Queue(self.runner, core.cache, delivery.emails, delivery.selector)
        self.webhooks = Webhooks(core, self.runner, self._client)
        delivery.lifecycle.observers.append(self.webhooks.observe)
        self.notifications = router.notifications
        self.recipients = router.recipients
        self.topics = router.topics
        self.inbox = router.inbox
        self.subscriptions = router.subscriptions
        self.channel_names = sorted(router.channels)
        self.keys = operations.keys
        self.audit = operations.audit
        self.metrics = operations.metrics
        self.retention = operations.retention
        self.erasures = operations.erasures
        self.backups = operations.backups

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self) -> None:
        """Opens and migrates the database, and starts the worker. It may follow `stop`."""
        if self._running:
            return
        if self._is_used:
            self._wire()
        self._is_used = True
        core, max_idle = self.core, _ms(self.config.max_idle_seconds)
        # What is pushed here is undone in the reverse order.
        async with AsyncExitStack() as running:
            running.push_async_callback(core.database.close)
            await core.open()
            running.push_async_callback(self.delivery.close)
            running.push_async_callback(self._client.close)
            running.push_async_callback(self.router.close)
            running.push_async_callback(core.cache.stop)
            await core.cache.start(None if self._has_worker else max_idle)
            if self._starts_paused:
                await self.queue.pause()
            running.push_async_callback(self._give_up_paces)
            running.push_async_callback(self.runner.stop, self.config.shutdown_seconds)
            if self._has_worker:
                worker = self._worker = Worker(self.runner, max_idle)
                core.cache.on_change = worker.wake
                running.push_async_callback(worker.stop)
                await worker.start()
                running.push_async_callback(self.operations.stop)
                await self.operations.start()
            self._running = running.pop_all()

    async def stop_claiming(self) -> None:
        """A shutdown's first step: the worker starts nothing new, but sends are still taken."""
        # Slow inline sends are answered `queued` before their requests would be cut off.
        patience = self.config.shutdown_seconds / 2
        asyncio.get_running_loop().call_later(patience, self.runner.answer_callers)
        if self._worker:
            await self._worker.stop()

    async def stop(self) -> None:
        """Finishes what is in flight, for up to `shutdown_seconds`. Queued mail stays stored."""
        running, self._running = self._running, None
        if running:
            await running.aclose()

    async def send(
        self, *, idempotency_key: str | None = None, **message: Unpack[EmailFields]
    ) -> SendResult:
        """Takes the fields of `POST /emails`, and returns once the mail is safely stored.

        With `queue_delivery` off it also delivers it, and raises `DeliveryError` if that fails.
        """
        request = convert(as_written(message), SendRequest)
        return await self.delivery.acceptor.send(request, idempotency_key=idempotency_key)

    async def send_inline(
        self, *, idempotency_key: str | None = None, **message: Unpack[EmailFields]
    ) -> SendResult:
        """Like `send` with `queue_delivery` off, whatever the setting is."""
        request = convert(as_written(message), SendRequest)
        sending = self.delivery.acceptor
        return await sending.send(request, idempotency_key=idempotency_key, inline=True)

    async def send_batch(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        idempotency_key: str | None = None,
        permissive: bool = False,
    ) -> BatchResult:
        """Queues up to 100 messages: all or none, or with `permissive` the good ones."""
        written = [as_written(message) for message in messages]
        sending = self.delivery.acceptor
        return await sending.send_batch(
            written, idempotency_key=idempotency_key, permissive=permissive
        )

    async def notify(self, *, idempotency_key: str | None = None, **notification: Any) -> Accepted:
        """Takes the fields of `POST /notifications`, and returns once it is safely stored."""
        return await self.notifications.notify(
            as_written(notification), idempotency_key=idempotency_key
        )

    async def send_test(self, **request: Any) -> TestMailResult:
        """Takes the fields of `POST /mail/test`, and returns the provider's own reply."""
        return await self.delivery.test_mail.send(parse(as_written(request), TestMailRequest))

    async def ping(self) -> None:
        """Raises `UnavailableError` unless the database answers."""
        await self.core.database.read(read_version)

    async def check_ready(self) -> None:
        """Raises `UnavailableError` unless the database takes writes."""
        await self.core.database.check_writable()

    @property
    def vault(self) -> Vault:
        """Signs and encrypts with the service's secret key."""
        return self.core.vault

    async def _give_up_paces(self) -> None:
        def give_up(conn: Connection) -> None:
            for provider in self.delivery.selector.active_providers.values():
                provider.give_up_pace(conn)

        if any(provider.pace for provider in self.delivery.selector.active_providers.values()):
            with suppress(MailError):
                await self.core.database.write(give_up)


def _ms(seconds: float) -> int:
    return round(seconds * SECOND)
