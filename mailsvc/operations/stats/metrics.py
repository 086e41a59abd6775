"""Counts what happens to mail, in the database, so that any process can report for them all."""

import secrets
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.delivery.status import EmailEvent
from mailsvc.model import values
from mailsvc.operations.stats import counters
from mailsvc.operations.stats.overview import SPANS, Overview, read_overview
from mailsvc.providers.admin import Providers
from mailsvc.queue.runner import Runner
from mailsvc.store.dialect import is_postgres
from mailsvc.store.transaction import now

_SHARDS = 64
_COUNTED = frozenset(counters.EVENTS)
_COLUMNS, _BOUNDS = tuple(counters.BOUNDS), tuple(counters.BOUNDS.values())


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


class EventCounter:
    """Counts email events, in the transaction that records them."""

    def __init__(self) -> None:
        self._shard = secrets.randbelow(_SHARDS)

    def __call__(self, conn: Connection, events: Sequence[EmailEvent]) -> None:
        counted = [event for event in events if event.type in _COUNTED]
        if not counted:
            return
        instant, counts = now(conn), Counter[str]()
        for event in counted:
            counts[event.type] += 1
            if event.type == "sent":
                took = max(instant - event.email.date, 0)
                counts["took"] += took
                if (place := bisect_left(_BOUNDS, took)) < len(_BOUNDS):
                    counts[_COLUMNS[place]] += 1
        # SQLite has one writer at a time, so more rows would gain it nothing.
        counters.add(conn, instant, self._shard if is_postgres(conn) else 0, counts)
