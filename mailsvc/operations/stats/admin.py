"""`mail.stats`: how many emails were accepted, and what became of them, by time or by kind."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, Never, TypeAlias

from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import DAY, HOUR, to_datetime
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.times import parse_bound
from mailsvc.operations.stats import outcomes

Grouping: TypeAlias = Literal["hour", "day", "template", "topic", "provider", "tenant"]

_PERIODS = {"hour": (HOUR, "%Y-%m-%dT%H:%M:%SZ"), "day": (DAY, "%Y-%m-%d")}
#: Midnight at the start of the year 3000, which no time that is accepted reaches.
_END_OF_TIME = 32_503_680_000_000
#: The shares of sent mail at which providers begin to suspend senders.
BOUNCE_LIMIT, COMPLAINT_LIMIT = 0.05, 0.001
#: A rate counts as high from this share of its limit.
_NEAR = 0.8
#: With less mail than this, one bounce alone would be over the limit.
_FEWEST_TO_JUDGE = 20


class StatsFilter(Shape, frozen=True):
    by: Grouping = "day"
    since: str | None = None
    until: str | None = None
    tenant: str | None = None


class StatsRow(Struct, frozen=True):
    """Each email counts once, as `GET /emails` now shows it: by `status`, then by `last_event`."""

    #: None for the emails that have no template, topic, provider or tenant.
    key: str | None
    accepted: int = 0
    sent: int = 0
    failed: int = 0
    suppressed: int = 0
    delivered: int = 0
    bounced: int = 0
    complained: int = 0

    @property
    def bounce_rate(self) -> float:
        return self.bounced / self.sent if self.sent else 0

    @property
    def complaint_rate(self) -> float:
        return self.complained / self.sent if self.sent else 0

    @property
    def has_many_bounces(self) -> bool:
        return self.sent >= _FEWEST_TO_JUDGE and self.bounce_rate >= BOUNCE_LIMIT * _NEAR - 1e-9

    @property
    def has_many_complaints(self) -> bool:
        return (
            self.sent >= _FEWEST_TO_JUDGE and self.complaint_rate >= COMPLAINT_LIMIT * _NEAR - 1e-9
        )


class StatsResult(Struct, frozen=True):
    data: list[StatsRow]


class Stats:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def get(
        self,
        *,
        by: Grouping = "day",
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        tenant: str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> StatsResult:
        """Counts the emails accepted in the whole hours that cover `since` to `until`.

        Hours and days are in UTC, oldest first. Other rows come largest first. A row that
        would be all zeros is left out.
        """
        wanted = from_keywords(StatsFilter, unknown, by=by, since=since, until=until, tenant=tenant)
        start = parse_bound(wanted.since, "since") if wanted.since else 0
        end = parse_bound(wanted.until, "until") if wanted.until else _END_OF_TIME
        if end < start:
            raise InvalidRequestError("until: it is before since")
        tenant = caller.tenant_for(wanted.tenant)
        scope = (start - start % HOUR, end + -end % HOUR, tenant)

        def read(conn: Connection) -> list[StatsRow]:
            if wanted.by in _PERIODS:
                width, form = _PERIODS[wanted.by]
                series = sorted(outcomes.read_by_time(conn, width, *scope).items())
                return [row_of(to_datetime(at).strftime(form), counts) for at, counts in series]
            found = outcomes.read_by(conn, wanted.by, *scope).items()
            rows = (row_of(key or None, counts) for key, counts in found)
            return sorted(rows, key=lambda row: (-row.accepted, row.key or ""))

        rows = [row for row in await self._core.database.read(read) if row != StatsRow(row.key)]
        if tenant and not rows and tenant not in self._core.tenants:
            # A deleted tenant is known for as long as it has figures.
            ever = await self._core.database.read(
                outcomes.read_by, "tenant", 0, _END_OF_TIME, tenant
            )
            if not ever:
                self._core.tenants.named(tenant)
        return StatsResult(rows)


def row_of(key: str | None, counts: Sequence[int]) -> StatsRow:
    # A count can be negative after an upgrade: an old node accepts an email without counting it,
    # and a new node then subtracts it from its former status.
    return StatsRow(key, *(max(count, 0) for count in counts))


def total_of(rows: Sequence[StatsRow]) -> StatsRow:
    return StatsRow(None, *(sum(getattr(row, name) for row in rows) for name in outcomes.COUNTS))
