"""The parts of operations, put together."""

from mailsvc.config.audit import Audit
from mailsvc.config.core import Core
from mailsvc.delivery.parts import Delivery
from mailsvc.operations.backup.create import Backups
from mailsvc.operations.erasure.job import EraseInRouter, Erasures
from mailsvc.operations.keys import Keys
from mailsvc.operations.retention.rules import PruneRouter, Retention
from mailsvc.operations.retention.schedule import RetentionSchedule
from mailsvc.operations.stats.metrics import Metrics
from mailsvc.queue.runner import Runner


class Operations:
    def __init__(
        self,
        core: Core,
        runner: Runner,
        delivery: Delivery,
        *,
        prune_router: PruneRouter,
        erase_in_router: EraseInRouter,
    ) -> None:
        self.keys = Keys(core)
        self.audit = Audit(core.database)
        self.metrics = Metrics(core, runner, delivery)
        self.retention = Retention(core, prune_router)
        self.schedule = RetentionSchedule(core, self.retention)
        self.backups = Backups(core.config)
        self.erasures = Erasures(core, erase_in_router)
        runner.register(self.erasures)

    async def start(self) -> None:
        """Starts the periodic maintenance. Only a process with a worker calls it."""
        await self.schedule.start()

    async def stop(self) -> None:
        await self.schedule.stop()
