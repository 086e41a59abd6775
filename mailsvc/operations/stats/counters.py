"""Counts email events by the hour in which they happen, for metrics whose totals only grow."""

import secrets
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence

from sqlalchemy import BigInteger, Connection, cast, delete, func, select, text

from mailsvc.delivery.status import EmailEvent
from mailsvc.model.clock import HOUR
from mailsvc.model.times import parse_duration
from mailsvc.store.dialect import is_postgres
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.operations import tallies
from mailsvc.store.transaction import now

_COUNTS = [column.name for column in tallies.c if not column.primary_key]
#: The columns of the histogram of time to delivery, with their upper bounds in milliseconds.
BOUNDS = {
    name: parse_duration(name.removeprefix("within_"), name)
    for name in _COUNTS
    if name.startswith("within_")
}
#: The lifecycle events that are counted.
EVENTS = tuple(name for name in _COUNTS if name not in BOUNDS and name != "took")

_ZEROS = dict.fromkeys(_COUNTS, 0)
_ADD = Prepared(
    text(
        f"INSERT INTO mailsvc_tallies (hour, shard, {', '.join(_COUNTS)}) "
        f"VALUES (:hour, :shard, {', '.join(f':{name}' for name in _COUNTS)}) "
        "ON CONFLICT (hour, shard) DO UPDATE SET "
        + ", ".join(f"{name} = mailsvc_tallies.{name} + excluded.{name}" for name in _COUNTS)
    )
)
_SUMS = select(*(cast(func.coalesce(func.sum(tallies.c[n]), 0), BigInteger) for n in _COUNTS))
_SHARDS = 64
_COUNTED = frozenset(EVENTS)
_COLUMNS, _BOUNDS = tuple(BOUNDS), tuple(BOUNDS.values())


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
        # Shards keep PostgreSQL's writers off each other's rows. SQLite has one writer at a time.
        add(conn, instant, self._shard if is_postgres(conn) else 0, counts)


def add(conn: Connection, instant: int, shard: int, counts: Mapping[str, int]) -> None:
    _ADD.run_each(conn, [{**_ZEROS, **counts, "hour": instant - instant % HOUR, "shard": shard}])


def read_all_time(conn: Connection) -> Counter[str]:
    return read_since(conn, 0)


def read_since(conn: Connection, since: int) -> Counter[str]:
    sums = conn.execute(_SUMS.where(tallies.c.hour >= since)).one()
    return Counter(dict(zip(_COUNTS, sums, strict=True)))


def fold_hours(conn: Connection, before: int, most: int) -> int:
    """Adds about `most` old rows into hour 0, so that totals never fall. Returns how many."""
    old = select(tallies.c.hour).where(tallies.c.hour > 0, tallies.c.hour < before)
    if not (hours := set(conn.scalars(old.order_by(tallies.c.hour).limit(most)))):
        return 0
    rows = conn.execute(delete(tallies).where(tallies.c.hour.in_(hours)).returning(tallies)).all()
    add(conn, 0, 0, {name: sum(getattr(row, name) for row in rows) for name in _COUNTS})
    return len(rows)
