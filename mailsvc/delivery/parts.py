"""The parts of delivery, put together."""

from mailsvc.config.core import Core
from mailsvc.delivery.accept import KIND, Intake, Sending
from mailsvc.delivery.attempt import Courier, Starter
from mailsvc.delivery.dkim_keys import DkimKeys
from mailsvc.delivery.emails import Emails
from mailsvc.delivery.feedback import News
from mailsvc.delivery.job import EmailHandler
from mailsvc.delivery.message_builder import Wiring
from mailsvc.delivery.prepare import Preparer
from mailsvc.delivery.status import Lifecycle
from mailsvc.delivery.suppressions import Screen, Suppressions
from mailsvc.delivery.test_mail import Trial
from mailsvc.providers.admin import Providers
from mailsvc.providers.registry import Lineup, declared_providers
from mailsvc.queue.runner import Runner
from mailsvc.templating.admin import Templates
from mailsvc.templating.library import Library


class Delivery:
    def __init__(self, core: Core, runner: Runner, *, has_worker: bool) -> None:
        config, database, mirror, vault = core.config, core.database, core.mirror, core.vault
        self.lineup = Lineup(database, mirror, vault, declared_providers(config), runner.lease)
        self.roster = roster = self.lineup.roster
        self.providers = Providers(database, mirror, self.lineup, KIND)
        self.templates = Templates(mirror, core.settings, Library(config.templates_dir))
        self.dkim = DkimKeys(mirror, vault)
        self.suppressions = Suppressions(database)
        self.lifecycle = lifecycle = Lifecycle()
        self.preparer = Preparer(core.settings, self.templates.library, roster, vault, core.clock)
        screen = Screen(config.allow_recipients)
        self.intake = Intake(screen, lifecycle)
        self.starter = Starter(roster, screen, lifecycle)
        self.wiring = wiring = Wiring(database, vault, self.dkim)
        courier = Courier(roster, wiring, core.clock)
        handler = EmailHandler(
            roster,
            self.preparer,
            self.intake,
            self.starter,
            courier,
            lifecycle,
            has_worker=has_worker,
        )
        runner.register(handler)
        self.sending = Sending(runner, core.settings, self.preparer, self.intake, vault)
        self.emails = Emails(database, wiring, lifecycle, handler, roster)
        self.news = News(database, lifecycle)
        self.trial = Trial(
            runner,
            core.settings,
            self.lineup,
            self.preparer,
            screen,
            self.intake,
            wiring,
            courier,
            lifecycle,
        )

    async def close(self) -> None:
        await self.lineup.close()
        await self.templates.library.close()
