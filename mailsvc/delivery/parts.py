"""The parts of delivery, put together."""

from mailsvc.config.core import Core
from mailsvc.delivery.accept import EMAIL_JOB, Acceptor, EmailStore
from mailsvc.delivery.attempt import AttemptRunner, AttemptStarter
from mailsvc.delivery.dkim_keys import DkimKeys
from mailsvc.delivery.emails import Emails
from mailsvc.delivery.feedback import Feedback
from mailsvc.delivery.job import EmailHandler
from mailsvc.delivery.message_builder import MessageBuilder
from mailsvc.delivery.prepare import Preparer
from mailsvc.delivery.status import Lifecycle
from mailsvc.delivery.suppressions import RecipientScreen, Suppressions
from mailsvc.delivery.test_mail import TestMail
from mailsvc.providers.admin import Providers
from mailsvc.providers.registry import ProviderRegistry, declared_providers
from mailsvc.queue.runner import Runner
from mailsvc.templating.admin import Templates
from mailsvc.templating.library import Library


class Delivery:
    def __init__(self, core: Core, runner: Runner, *, has_worker: bool) -> None:
        config, database, cache, vault = core.config, core.database, core.cache, core.vault
        self.registry = ProviderRegistry(
            database, cache, vault, declared_providers(config), runner.lease
        )
        self.selector = selector = self.registry.selector
        self.providers = Providers(database, cache, self.registry, EMAIL_JOB)
        self.templates = Templates(cache, core.settings, Library(config.templates_dir))
        self.dkim = DkimKeys(cache, vault)
        self.suppressions = Suppressions(database)
        self.lifecycle = lifecycle = Lifecycle()
        self.preparer = Preparer(core.settings, self.templates.library, selector, vault, core.clock)
        screen = RecipientScreen(config.allow_recipients)
        self.email_store = EmailStore(screen, lifecycle)
        self.starter = AttemptStarter(selector, screen, lifecycle)
        self.builder = builder = MessageBuilder(database, vault, self.dkim)
        attempt_runner = AttemptRunner(selector, builder, core.clock)
        handler = EmailHandler(
            selector,
            self.preparer,
            self.email_store,
            self.starter,
            attempt_runner,
            lifecycle,
            has_worker=has_worker,
        )
        runner.register(handler)
        self.acceptor = Acceptor(runner, core.settings, self.preparer, self.email_store, vault)
        self.emails = Emails(database, builder, lifecycle, handler, selector)
        self.feedback = Feedback(database, lifecycle)
        self.test_mail = TestMail(
            runner,
            core.settings,
            self.registry,
            self.preparer,
            screen,
            self.email_store,
            builder,
            attempt_runner,
            lifecycle,
        )

    async def close(self) -> None:
        await self.registry.close()
        await self.templates.library.close()
