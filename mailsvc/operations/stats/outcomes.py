"""Counts emails by how they stand now, under the hour in which they were accepted.

A change takes the email out of one count and puts it in another, in the same transaction, so the
counts agree with the lists and outlive them. To keep that cheap, it writes one row of the *recent*
table, which has every combination of tenant, template, topic and provider. Maintenance *rolls*
those up into rows for one dimension each, whose number does not grow with the mail. A read adds up
both.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import add
from typing import Any, TypeAlias

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Table,
    cast,
    delete,
    func,
    literal_column,
    select,
    text,
    tuple_,
    union_all,
)

from mailsvc.delivery.queries import Email
from mailsvc.delivery.status import Change
from mailsvc.model.clock import DAY, HOUR
from mailsvc.router.gate import read_gate
from mailsvc.store.dialect import is_postgres
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.base import AnyRow, Query
from mailsvc.store.tables.operations import outcomes, recent_outcomes
from mailsvc.store.transaction import now

COUNTS = ("accepted", "sent", "failed", "suppressed", "delivered", "bounced", "complained")
DIMENSIONS = ("tenant", "template", "topic", "provider")
#: After this long only the days' counts are left.
KEEP_HOURS = 400 * DAY
_TOTAL = "total"
_SHARDS = 64
_BY_STATUS = {name: COUNTS.index(name) for name in ("sent", "failed", "suppressed")}
_BY_EVENT = {name: COUNTS.index(name) for name in ("delivered", "bounced", "complained")}

#: Counts in the order of `COUNTS`, by some key.
Sums: TypeAlias = defaultdict[Any, list[int]]


def _new_sums() -> Sums:
    return defaultdict(lambda: [0] * len(COUNTS))


def _adding_to(table: Table) -> Prepared:
    # Plain SQL, which both databases accept.
    keys = [column.name for column in table.primary_key]
    names = [*keys, *COUNTS]
    return Prepared(
        text(
            f"INSERT INTO {table.name} ({', '.join(names)}) "
            f"VALUES ({', '.join(f':{name}' for name in names)}) "
            f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET "
            + ", ".join(f"{name} = {table.name}.{name} + excluded.{name}" for name in COUNTS)
        )
    )


_ADD = {table: _adding_to(table) for table in (recent_outcomes, outcomes)}
_NAMES = {table: (*table.primary_key.columns.keys(), *COUNTS) for table in _ADD}


class OutcomeCounter:
    def __init__(self) -> None:
        self._shard = secrets.randbelow(_SHARDS)

    def __call__(self, conn: Connection, changes: Sequence[Change]) -> None:
        # Shards keep PostgreSQL's writers off each other's rows. SQLite has one writer at a time.
        shard, sums = self._shard if is_postgres(conn) else 0, _new_sums()
        for before, after in changes:
            hour = after.created_at - after.created_at % HOUR
            shared = (hour, shard, after.tenant or "", after.template or "", _topic_of(after))
            for email, step in ((before, -1), (after, 1)):
                if email is not None:
                    counts = sums[*shared, email.provider or ""]
                    counts[0] += step
                    if place := _BY_STATUS.get(email.status):
                        counts[place] += step
                    if place := _BY_EVENT.get(email.last_event):
                        counts[place] += step
        _add(conn, recent_outcomes, sums)


def roll_up(conn: Connection, most: int) -> int:
    """Moves up to `most` recent rows into the rolled-up table. Returns how many."""
    key = recent_outcomes.primary_key
    oldest = select(*key).order_by(*key).limit(most).with_for_update(skip_locked=True)
    taken = delete(recent_outcomes).where(tuple_(*key).in_(oldest.correlate(None)))
    rows, sums = conn.execute(taken.returning(recent_outcomes)).all(), _new_sums()
    for row in rows:
        counts = [getattr(row, name) for name in COUNTS]
        for place in _places(row):
            sums[place] = list(map(add, sums[place], counts))
    _add(conn, outcomes, sums)
    return len(rows)


def delete_old_hours(conn: Connection, most: int) -> int:
    key = outcomes.primary_key
    old = select(*key).where(
        outcomes.c.width == HOUR, outcomes.c.start < now(conn) - KEEP_HOURS - DAY
    )
    chosen = tuple_(*key).in_(old.limit(most).correlate(None))
    return conn.execute(delete(outcomes).where(chosen)).rowcount


def read_by_time(conn: Connection, width: int, since: int, until: int, tenant: str | None) -> Sums:
    """By the start of each period of `width`, a number of hours. The bounds are whole hours."""

    def period(start: ColumnElement[int]) -> ColumnElement[int]:
        return start - start % literal_column(str(width))

    keys = period(outcomes.c.start), period(recent_outcomes.c.hour)
    return _read(conn, _TOTAL, keys, since, until, tenant, by_days=width % DAY == 0)


def read_by(conn: Connection, dimension: str, since: int, until: int, tenant: str | None) -> Sums:
    """By the dimension's values. The emails that have none are under the empty one."""
    keys = outcomes.c.key, recent_outcomes.c[dimension]
    return _read(conn, dimension, keys, since, until, tenant, by_days=True)


def _read(
    conn: Connection,
    dimension: str,
    keys: tuple[ColumnElement[Any], ColumnElement[Any]],
    since: int,
    until: int,
    tenant: str | None,
    *,
    by_days: bool,
) -> Sums:
    """One statement, so that a roll-up comes wholly before or after it."""
    rolled, recent = outcomes.c, recent_outcomes.c
    if by_days and since < now(conn) - KEEP_HOURS:
        since -= since % DAY
    if by_days and until < now(conn) - KEEP_HOURS:
        until += -until % DAY
    spans = [(HOUR, since, until)]
    if by_days and (first := since + -since % DAY) < (last := until - until % DAY):
        spans = [(HOUR, since, first), (DAY, first, last), (HOUR, last, until)]
    parts = [
        _summed(outcomes, keys[0]).where(
            rolled.dimension == dimension,
            rolled.tenant == (tenant or ""),
            rolled.width == width,
            rolled.start >= start,
            rolled.start < end,
        )
        for width, start, end in spans
        if start < end
    ]
    lately = _summed(recent_outcomes, keys[1]).where(recent.hour >= since, recent.hour < until)
    parts.append(lately.where(recent.tenant == tenant) if tenant else lately)
    sums = _new_sums()
    for key, *counts in conn.execute(union_all(*parts)):
        sums[key] = list(map(add, sums[key], counts))
    return sums


def _summed(table: Table, key: ColumnElement[Any]) -> Query:
    return select(key, *(cast(func.sum(table.c[n]), BigInteger) for n in COUNTS)).group_by(key)


def _places(row: AnyRow) -> Iterator[tuple[str, str, int, int, str]]:
    """The primary keys of the rolled-up rows that a recent one counts in."""
    for dimension in (_TOTAL, *DIMENSIONS):
        for tenant in {"", row.tenant}:
            for width in (HOUR, DAY):
                yield (
                    dimension,
                    tenant,
                    width,
                    row.hour - row.hour % width,
                    getattr(row, dimension, ""),
                )


def _add(conn: Connection, table: Table, sums: Sums) -> None:
    # In one order everywhere, or two processes could deadlock.
    changed = sorted((*key, *counts) for key, counts in sums.items() if any(counts))
    _ADD[table].run_each(conn, [dict(zip(_NAMES[table], row, strict=True)) for row in changed])


def _topic_of(email: Email) -> str:
    """Empty for mail that no notification made, and for a digest of several topics."""
    topics = read_gate(email.gate)[2] if email.gate else ()
    return topics[0] if len(topics) == 1 else ""
