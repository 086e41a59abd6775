"""`mail.metrics`: the console's overview and the Prometheus metrics, read from the database."""

from mailsvc.config.core import Core
from mailsvc.model import values
from mailsvc.operations.stats.overview import SPANS, Overview, read_overview
from mailsvc.providers.admin import Providers
from mailsvc.queue.runner import Runner


class Metrics:
    def __init__(self, core: Core, runner: Runner, providers: Providers) -> None:
        self._core = core
        self._runner = runner
        self._providers = providers

    async def overview(self, span: str = "24h") -> Overview:
        """The last `24h`, `7d` or `30d`, and the queue as it is now."""
        span = values.one_of(*SPANS)(span, "span")
        return await self._core.database.read(read_overview, span, tuple(self._runner.handlers))

    async def exposition(self) -> bytes:
        """Everything, in Prometheus's text format."""
        from mailsvc.operations.stats import prometheus

        figures = await self._core.database.read(prometheus.read, tuple(self._runner.handlers))
        providers = (await self._providers.list()).data
        return prometheus.render(figures, providers, self._core.settings.current.queue_delivery)
