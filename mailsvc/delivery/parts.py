"""The parts of delivery, put together."""

from mailsvc.delivery.attempt import Courier
from mailsvc.delivery.dkim_keys import DkimKeys
from mailsvc.delivery.emails import Emails
from mailsvc.delivery.handler import EmailHandler
from mailsvc.delivery.intake import KIND, Intake
from mailsvc.delivery.news import News
from mailsvc.delivery.prepare import Preparer
from mailsvc.delivery.screen import Screen
from mailsvc.delivery.sending import Sending
from mailsvc.delivery.starting import Starter
from mailsvc.delivery.status import Lifecycle
from mailsvc.delivery.suppressions import Suppressions
from mailsvc.delivery.trial import Trial
from mailsvc.delivery.wire import Wiring
from mailsvc.providers.declared import declared_providers
from mailsvc.providers.lineup import Lineup
from mailsvc.providers.manage import Providers
from mailsvc.queue.runner import Runner
from mailsvc.settings.core import Core
from mailsvc.templating.library import Library
from mailsvc.templating.stored import Templates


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
