"""Reads the first waiting job of each lane, and all else a worker needs, in one SELECT.

Its cost grows with the number of lanes, parked ones aside, and not with the number of jobs.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import Connection, Dialect, TextClause, text

from mailsvc.store.dialect import DatabaseNow
from mailsvc.store.tables.queue import EXPIRING, PARKED
from mailsvc.store.transaction import lease_now

# Hops along the index from each lane and priority to the next, never reading the jobs between.
# One row comparison would be shorter, but SQLite then seeks on its first columns only.
_LANE_HEADS = """
WITH RECURSIVE heads(id) AS (
    SELECT ({pending} ORDER BY kind, lane, priority, due_at, id LIMIT 1)
    UNION ALL
    SELECT coalesce(
        ({pending} AND kind = head.kind AND lane = head.lane AND priority > head.priority
         ORDER BY priority, due_at, id LIMIT 1),
        ({pending} AND kind = head.kind AND lane > head.lane AND lane < '{parked}'
         ORDER BY lane, priority, due_at, id LIMIT 1),
        ({pending} AND kind > head.kind ORDER BY kind, lane, priority, due_at, id LIMIT 1))
    FROM heads CROSS JOIN {head}
)
SELECT NULL, NULL, version,
    (SELECT lease_until FROM mailsvc_jobs WHERE status = 'processing' AND ({kinds})
     ORDER BY lease_until LIMIT 1) - coalesce(CAST(:lease_now AS BIGINT), {now}),
    (SELECT expires_at FROM mailsvc_jobs WHERE {expiring} AND ({kinds})
     ORDER BY expires_at LIMIT 1)
FROM mailsvc_cluster WHERE id = 1
UNION ALL
SELECT kind, lane, priority, due_at, NULL
FROM heads CROSS JOIN {head}
"""
_HEAD = {
    "sqlite": "mailsvc_jobs head WHERE head.id = heads.id",
    # Left to choose, a planner that believes the table small would hash all of it.
    "postgresql": "LATERAL (SELECT * FROM mailsvc_jobs WHERE id = heads.id LIMIT 1) head",
}


class LaneHead(NamedTuple):
    """The first pending job of one lane at one priority."""

    kind: str
    lane: str
    priority: int
    due_at: int


@dataclass(frozen=True, slots=True)
class LaneHeads:
    #: The version of the cached settings, keys, providers and pause.
    version: int
    heads: list[LaneHead]
    #: Milliseconds until the first lease runs out.
    lease_left: int | None
    first_expiry: int | None


def read_lane_heads(conn: Connection, kinds: tuple[str, ...]) -> LaneHeads:
    rows = conn.execute(_statement(conn.dialect, kinds), {"lease_now": lease_now(conn)}).all()
    _, _, version, lease_left, first_expiry = next(row for row in rows if row[0] is None)
    heads = [LaneHead(*row[:4]) for row in rows if row[0] in kinds and row[1] < PARKED]
    return LaneHeads(version, heads, lease_left, first_expiry)


@lru_cache(maxsize=16)
def _statement(dialect: Dialect, kinds: tuple[str, ...]) -> TextClause:
    now = DatabaseNow().compile(dialect=dialect)
    named = {f"kind{number}": kind for number, kind in enumerate(kinds)}
    # The `|| ''` keeps the planner off the due index, which would read every job of the kind.
    any_kind = " OR ".join(f"kind || '' = :{name}" for name in named)
    pending = "SELECT id FROM mailsvc_jobs WHERE status = 'pending'"
    parts = {"pending": pending, "expiring": EXPIRING, "head": _HEAD[dialect.name]}
    return text(_LANE_HEADS.format(kinds=any_kind, now=now, parked=PARKED, **parts)).bindparams(
        **named
    )
