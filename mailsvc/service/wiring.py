"""Builds every part of the service, lowest layer first, and starts and stops them in order.

Where a lower layer needs an upper one, it is given a function here, when it is built.
"""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection

from mailsvc.config.audit import Audit
from mailsvc.config.core import Core
from mailsvc.config.settings import Config
from mailsvc.delivery.accept import EMAIL_JOB, Acceptor, EmailStore
from mailsvc.delivery.attempt import AttemptRunner, AttemptStarter
from mailsvc.delivery.dkim_keys import DkimKeys
from mailsvc.delivery.emails import Emails
from mailsvc.delivery.feedback import Feedback
from mailsvc.delivery.feedback.events import ProviderEvents
from mailsvc.delivery.feedback.waiting import WaitingReports
from mailsvc.delivery.job import EmailHandler
from mailsvc.delivery.mailboxes.admin import BounceMailboxes
from mailsvc.delivery.message_builder import MessageBuilder
from mailsvc.delivery.prepare import Preparer
from mailsvc.delivery.search import filter_emails
from mailsvc.delivery.search_index import SearchIndexer
from mailsvc.delivery.status import Lifecycle
from mailsvc.delivery.suppressions import RecipientScreen, Suppressions
from mailsvc.delivery.tenant_rates import TenantRates
from mailsvc.delivery.test_mail import TestMail
from mailsvc.model.clock import SECOND, Clock
from mailsvc.model.errors import MailError
from mailsvc.model.logs import log
from mailsvc.operations.activity import Activity
from mailsvc.operations.backup.create import Backups
from mailsvc.operations.console_sessions import ConsoleSessions
from mailsvc.operations.erasure.erase import Erasures
from mailsvc.operations.keys import Keys
from mailsvc.operations.retention.prune import Retention
from mailsvc.operations.retention.schedule import RetentionSchedule
from mailsvc.operations.stats.admin import Stats
from mailsvc.operations.stats.counters import EventCounter
from mailsvc.operations.stats.metrics import Metrics
from mailsvc.operations.stats.outcomes import OutcomeCounter
from mailsvc.operations.tenants import Tenants
from mailsvc.outbound import GuardedClient
from mailsvc.providers.admin import Providers
from mailsvc.providers.registry import ProviderRegistry, declared_providers
from mailsvc.queue.admin import Queue
from mailsvc.queue.handler import Handler
from mailsvc.queue.runner import Runner
from mailsvc.queue.worker import Worker
from mailsvc.router import erasure
from mailsvc.router.cancel import Canceler
from mailsvc.router.channel import Context, RemoteChannel, StoredChannel
from mailsvc.router.channels.admin import Channels
from mailsvc.router.channels.named import NamedChannel
from mailsvc.router.channels.registry import ChannelRegistry
from mailsvc.router.dispatch.handlers import RemoteHandler, StoredHandler
from mailsvc.router.failures import FailureEvents
from mailsvc.router.gate import ask_gate, follow_emails
from mailsvc.router.inbox.admin import Inbox
from mailsvc.router.inbox.streams import InboxStreams
from mailsvc.router.notifications import Notifications
from mailsvc.router.notify import Notifier
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.admin import Recipients
from mailsvc.router.recipients.batches import RecipientBatches
from mailsvc.router.recipients.choices import Choices
from mailsvc.router.recipients.store import RecipientStore
from mailsvc.router.recipients.tokens import RecipientTokens
from mailsvc.router.replanning import Replanner, follow_settings
from mailsvc.router.retention import prune
from mailsvc.router.routing import ROUTE_EXTENDED, RoutingHandler
from mailsvc.router.steps.job import StepsHandler
from mailsvc.router.topics import Topics
from mailsvc.templating.admin import Templates
from mailsvc.templating.library import Library
from mailsvc.webhooks.admin import Webhooks
from mailsvc.webhooks.endpoints import Endpoints
from mailsvc.webhooks.events import publish_events, publish_router_events
from mailsvc.webhooks.job import WebhookHandler


class Parts:
    """The service's parts. Each start needs new ones: they hold threads and an event loop."""

    def __init__(self, config: Config, clock: Clock, *, has_worker: bool) -> None:
        self._has_worker = has_worker
        self._lease = round(config.lease_seconds * SECOND)
        self.worker: Worker | None = None
        self.core = Core(
            config,
            clock,
            before_commit=self._claim if has_worker else None,
            on_reload=self._wake_worker,
            on_settings_change=follow_settings,
        )
        self.client = GuardedClient(config.webhook_allow)
        self.endpoints = Endpoints(self.core.cache, self.core.vault)
        self._failures = FailureEvents(self.endpoints)
        self._build_email_storage()
        self._build_router()
        self._build_operations()
        self._build_queue()
        self._build_sending()

    def _build_email_storage(self) -> None:
        """What checks, renders and stores an email. The router's email channel uses it too."""
        core = self.core
        config, database, cache, vault = core.config, core.database, core.cache, core.vault
        declared = declared_providers(config)
        self.registry = ProviderRegistry(database, cache, vault, declared, self._lease)
        self.selector = self.registry.selector
        self.providers = Providers(database, cache, self.registry, EMAIL_JOB)
        self.library = Library(config.templates_dir)
        self.templates = Templates(core, self.library)
        self.dkim = DkimKeys(cache, vault)
        self.suppressions = Suppressions(database)
        self.screen = RecipientScreen(config.allow_recipients)
        self.search_indexer = SearchIndexer(database)
        self.lifecycle = Lifecycle(
            observers=[
                partial(follow_emails, self._failures),
                EventCounter(),
                partial(publish_events, self.endpoints),
                self.search_indexer.observe,
            ],
            count=OutcomeCounter(),
        )
        self.preparer = Preparer(core, self.library, self.selector)
        self.tenant_rates = TenantRates(core.tenants, self.selector)
        self.email_store = EmailStore(self.screen, self.lifecycle)
        self.builder = MessageBuilder(database, vault, self.dkim)

    def _build_router(self) -> None:
        core = self.core
        context = Context(
            client=self.client,
            environ=core.config.environ,
            core=core,
            selector=self.selector,
            library=self.library,
            preparer=self.preparer,
            email_store=self.email_store,
        )
        self.channels = ChannelRegistry(context, on_change=self._use_channels)
        self.named_channels = Channels(core)
        self.recipient_store = RecipientStore(core)
        self.topics = Topics(core, self.library, self.selector, self.channels)
        self.planner = Planner(core, self.recipient_store, self.topics, self.channels)
        self.replanner = Replanner(core, self.planner, self.lifecycle)
        self.recipients = Recipients(core, self.recipient_store, self.channels, self.replanner)
        self.recipient_batches = RecipientBatches(
            core, self.recipients, self.planner, self.replanner
        )
        self.notifier = Notifier(core, self.planner, self.recipients, self.replanner)
        canceler = Canceler(core.database, self.planner, self.lifecycle)
        self.notifications = Notifications(core, self.notifier, canceler)
        self.inbox_streams = InboxStreams(core.database, core.config.max_streams)
        self.inbox = Inbox(core, self.recipient_store, self.replanner, self.inbox_streams)
        self.recipient_tokens = RecipientTokens(core)
        publish = partial(publish_router_events, self.endpoints)
        self.choices = Choices(core, self.planner, self.replanner, publish)

    def _build_operations(self) -> None:
        core = self.core
        self.keys = Keys(core)
        self.tenants = Tenants(core, self.selector, self.tenant_rates)
        self.audit = Audit(core.database)
        self.stats = Stats(core)
        self.retention = Retention(core, prune)
        self.console_sessions = ConsoleSessions(core.database)
        self.retention_schedule = RetentionSchedule(core, self.retention)
        self.backups = Backups(core.config)
        self.erasures = Erasures(core, erasure.erase)

    def _build_queue(self) -> None:
        """One handler for each kind of job, and the runner that runs them."""
        core = self.core
        gate = partial(ask_gate, self.planner)
        self.waiting_reports = WaitingReports(self.lifecycle)
        self.attempt_runner = AttemptRunner(self.selector, self.builder, core.clock)
        self.email_handler = EmailHandler(
            self.selector,
            self.preparer,
            self.email_store,
            AttemptStarter(
                self.selector,
                self.screen,
                self.lifecycle,
                gate,
                self.waiting_reports.apply_for,
                self.tenant_rates,
            ),
            self.attempt_runner,
            self.lifecycle,
            has_worker=self._has_worker,
        )
        self._handlers: list[Handler[Any]] = [
            self.email_handler,
            self.tenant_rates,
            RoutingHandler(core.database, self.planner, self._failures),
            RoutingHandler(core.database, self.planner, self._failures, ROUTE_EXTENDED),
            StepsHandler(self.planner, self._failures),
            self.replanner,
            *self._channel_handlers(),
            self.erasures,
            self.waiting_reports,
            WebhookHandler(core.database, self.endpoints, self.client),
        ]
        self.runner = Runner(
            core.database,
            core.settings,
            self._lease,
            self._handlers,
            on_recovery=self._worker_recovered,
        )
        self.metrics = Metrics(core, self.runner, self.providers)

    def _channel_handlers(self) -> list[Handler[Any]]:
        handlers: list[Handler[Any]] = []
        for name, channel in self.channels.items():
            if isinstance(channel, StoredChannel):
                handlers.append(
                    StoredHandler(name, channel, self.core, self.planner, self._failures)
                )
            elif isinstance(channel, RemoteChannel):
                handlers.append(
                    RemoteHandler(name, channel, self.core, self.planner, self._failures)
                )
        return handlers

    def _use_channels(self) -> None:
        """The named channels have been reloaded. Each is a kind of job, even once deleted."""
        named = []
        for name, channel in {**self.channels.deleted, **self.channels}.items():
            if isinstance(channel, NamedChannel):
                handler = RemoteHandler(name, channel, self.core, self.planner, self._failures)
                handler.slots = channel.slots
                named.append(handler)
        self.runner.use_handlers([*self._handlers, *named])

    def _build_sending(self) -> None:
        """What callers use to send, read and steer email."""
        core, runner = self.core, self.runner
        self.acceptor = Acceptor(runner, core.settings, self.preparer, self.email_store, core.vault)
        self.emails = Emails(core, self.builder, self.lifecycle, self.email_handler, self.selector)
        self.feedback = Feedback(core.database, self.lifecycle, self.waiting_reports)
        self.provider_events = ProviderEvents(
            core, self.registry, self.waiting_reports, self.client
        )
        self.bounce_mailboxes = BounceMailboxes(core, self.feedback.apply_bounce)
        self.test_mail = TestMail(
            runner,
            core.settings,
            self.registry,
            self.preparer,
            self.email_store,
            self.attempt_runner,
            self.lifecycle,
        )
        self.queue = Queue(runner, core.cache, filter_emails)
        self.webhooks = Webhooks(core, self.client, self.queue)
        self.activity = Activity(core, self.emails, self.recipients, self.inbox)

    async def start(self, *, paused: bool) -> AsyncExitStack:
        """Returns the stack that stops the parts again, in the reverse order."""
        core, config = self.core, self.core.config
        max_idle = round(config.max_idle_seconds * SECOND)
        async with AsyncExitStack() as running:
            running.push_async_callback(core.database.close)
            await core.open()
            running.push_async_callback(self.library.close)
            running.push_async_callback(self.registry.close)
            running.push_async_callback(self.client.close)
            running.push_async_callback(self._close_channels)
            running.push_async_callback(self.inbox_streams.stop)
            running.push_async_callback(core.cache.stop)
            await core.cache.start(None if self._has_worker else max_idle)
            if config.topics or config.tenants:
                for problem in (*self.topics.problems(), *self.tenants.problems()):
                    log(logging.WARNING, problem)
            if paused:
                await self.queue.pause()
            running.push_async_callback(self._release_rate_leases)
            running.push_async_callback(self.search_indexer.stop)
            running.push_async_callback(self.runner.stop, config.shutdown_seconds)
            running.push_async_callback(self.bounce_mailboxes.stop)
            if self._has_worker:
                self.worker = Worker(self.runner, max_idle)
                running.push_async_callback(self.worker.stop)
                await self.worker.start()
                running.push_async_callback(self.retention_schedule.stop)
                await self.retention_schedule.start()
                self.bounce_mailboxes.start()
                await self.search_indexer.start()
            return running.pop_all()

    # The writer, the cache and the runner are built before the worker that they call.

    def _claim(self, conn: Connection) -> None:
        if self.worker:
            self.worker.claim(conn)

    def _wake_worker(self) -> None:
        if self.worker:
            self.worker.wake()

    def _worker_recovered(self) -> None:
        if self.worker:
            self.worker.recovered()

    async def _close_channels(self) -> None:
        closing = (channel.close() for channel in self.channels.values())
        await asyncio.gather(*closing, return_exceptions=True)

    async def _release_rate_leases(self) -> None:
        """Lets another process serve the providers that have a rate, without waiting."""
        limited = [each for each in self.selector.active_providers.values() if each.pace]

        def release(conn: Connection) -> None:
            for provider in limited:
                provider.release_rate_lease(conn)

        if limited:
            with suppress(MailError):
                await self.core.database.write(release)
