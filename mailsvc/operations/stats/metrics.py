"""`mail.metrics`: the figures of the console's overview, and the text of `/metrics`."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.config.queries import read_paused
from mailsvc.model import values
from mailsvc.model.clock import DAY, HOUR, SECOND, to_datetime, to_instant
from mailsvc.model.emails import Priority
from mailsvc.operations.stats import counters, outcomes
from mailsvc.operations.stats.admin import StatsRow, row_of, total_of
from mailsvc.operations.stats.waits import longest_waits
from mailsvc.providers.admin import Providers
from mailsvc.queue.queries import queue_state
from mailsvc.queue.runner import Runner
from mailsvc.store.transaction import now

#: Each span's number of buckets, and their width. The last bucket is the one under way.
SPANS = {
    "24h": (24, HOUR),
    "7d": (28, 6 * HOUR),
    "30d": (30, DAY),
    "90d": (90, DAY),
    "1y": (52, 7 * DAY),
}


class Bucket(StatsRow, frozen=True, kw_only=True):
    start: datetime


class Overview(Struct, frozen=True, kw_only=True):
    span: str
    bucket_seconds: int
    #: Oldest first, empty ones too, on boundaries in UTC. Emails count where they were accepted.
    buckets: list[Bucket]
    sent: int
    failed: int
    suppressed: int
    bounced: int
    complained: int
    #: From due to accepted by a provider, estimated from a histogram. None with nothing sent.
    median_seconds: float | None
    p95_seconds: float | None
    #: The queue's depth: jobs that are due, scheduled or waiting to retry.
    pending: int
    processing: int
    #: How long the longest-due job has been due. None if none is.
    oldest_wait_seconds: float | None
    dead_letters: int
    stuck: int
    #: The priorities that are paused.
    paused: list[str]

    @property
    def totals(self) -> StatsRow:
        return total_of(self.buckets)


def read_buckets(conn: Connection, span: str, tenant: str | None) -> list[Bucket]:
    count, width = SPANS[span]
    first = (now(conn) // width - count + 1) * width
    starts = range(first, first + count * width, width)
    sums = outcomes.read_by_time(conn, width, first, starts.stop, tenant)
    return [Bucket(start=to_datetime(at), **asdict(row_of(None, sums[at]))) for at in starts]


def read_overview(conn: Connection, span: str, kinds: tuple[str, ...]) -> Overview:
    buckets = read_buckets(conn, span, None)
    total, times = total_of(buckets), counters.read_since(conn, to_instant(buckets[0].start))
    queue = queue_state.read_totals(conn)
    return Overview(
        span=span,
        bucket_seconds=SPANS[span][1] // SECOND,
        buckets=buckets,
        sent=total.sent,
        failed=total.failed,
        suppressed=total.suppressed,
        bounced=total.bounced,
        complained=total.complained,
        median_seconds=_quantile(times, 0.5),
        p95_seconds=_quantile(times, 0.95),
        pending=queue.pending,
        processing=queue.processing,
        oldest_wait_seconds=max(longest_waits(conn, kinds).values()) / SECOND or None,
        dead_letters=queue.failed,
        stuck=queue.stuck,
        paused=[Priority(priority).label for priority in sorted(read_paused(conn))],
    )


def _quantile(counts: Mapping[str, int], share: float) -> float | None:
    """Interpolates as Prometheus does. Past the last bound, it gives that bound."""
    if not counts["sent"]:
        return None
    rank, lower = share * counts["sent"], 0
    for name, upper in counters.BOUNDS.items():
        if rank <= counts[name]:
            return round(lower + (upper - lower) * rank / counts[name]) / SECOND
        rank, lower = rank - counts[name], upper
    return lower / SECOND


class Metrics:
    def __init__(self, core: Core, runner: Runner, providers: Providers) -> None:
        self._core = core
        self._runner = runner
        self._providers = providers

    async def overview(self, span: str = "24h") -> Overview:
        """The last `24h`, `7d`, `30d`, `90d` or `1y`, and the queue as it is now."""
        span = values.one_of(*SPANS)(span, "span")
        return await self._core.database.read(read_overview, span, tuple(self._runner.handlers))

    async def buckets(self, span: str, tenant: str | None = None) -> list[Bucket]:
        """The overview's buckets, for all mail or for one tenant's."""
        span = values.one_of(*SPANS)(span, "span")
        return await self._core.database.read(read_buckets, span, tenant)

    async def exposition(self) -> bytes:
        """Everything, in Prometheus's text format."""
        from mailsvc.operations.stats import prometheus

        figures = await self._core.database.read(prometheus.read, tuple(self._runner.handlers))
        providers = (await self._providers.list()).data
        return prometheus.render(figures, providers, self._core.settings.current.queue_delivery)
