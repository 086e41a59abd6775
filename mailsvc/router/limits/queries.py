"""Stores how many messages each period has had, and finds those that are still to be counted."""

from collections.abc import Collection, Sequence

from sqlalchemy import BindParameter, Connection, bindparam, func, select, text, update

from mailsvc.model.rates import Rate
from mailsvc.router.decision import Destination
from mailsvc.router.limits.definition import LimitMark, Period, Usage
from mailsvc.router.waiting import ReplanPayload, replan_later
from mailsvc.store.dialect import insert_or
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.notifications import UNFINISHED, deliveries, limit_periods
from mailsvc.store.transaction import now

_IDS: BindParameter[list[str]] = bindparam("ids", expanding=True)
_PERIODS = select(limit_periods).where(limit_periods.c.recipient_id.in_(_IDS))
_UNCOUNTED = (
    deliveries.c.recipient_id.in_(_IDS),
    text(UNFINISHED),
    deliveries.c.limit_mark.is_(None),
    deliveries.c.email_id.is_(None),
)
_GROUP_KEY = deliveries.c["recipient_id", "channel", "tenant", "bundle_id", "topic", "severity"]
_IN_BATCHES = (
    select(*_GROUP_KEY, func.min(deliveries.c.id).label("id"))
    .where(*_UNCOUNTED, deliveries.c.bundle_id.is_not(None))
    .group_by(*_GROUP_KEY)
    .order_by("id")
    .limit(bindparam("most"))
)
_DELAYED = (
    select(deliveries.c.id, deliveries.c.due_at)
    .where(*_UNCOUNTED, deliveries.c.bundle_id.is_(None), deliveries.c.due_at <= bindparam("until"))
    .order_by(deliveries.c.due_at, deliveries.c.id)
    .limit(bindparam("most"))
)
_HAVE_WAITING = (
    select(deliveries.c.recipient_id)
    .where(*_UNCOUNTED, deliveries.c.status == "waiting")
    .distinct()
)


def load_usages(
    conn: Connection, destinations: Collection[Destination]
) -> dict[Destination, Usage]:
    """The stored counts alone. `forecast_usages` adds the messages that are waiting."""
    found: dict[Destination, dict[int, Period]] = {destination: {} for destination in destinations}
    for row in conn.execute(_PERIODS, _ids(destinations)):
        if (destination := Destination(row.recipient_id, row.channel, row.tenant)) in found:
            found[destination][row.length] = Period(row.length, row.ends_at, row.sent)
    return {destination: Usage(periods) for destination, periods in found.items()}


def load_usage(conn: Connection, destination: Destination) -> Usage:
    return load_usages(conn, [destination])[destination]


def count_messages(
    conn: Connection, messages: Sequence[tuple[Destination, Collection[Rate]]]
) -> None:
    """Counts each message once in each length of period. The recipients must be locked."""
    if not messages:
        return
    usages, instant = load_usages(conn, {destination for destination, _ in messages}), now(conn)
    periods: dict[tuple[Destination, int], Period] = {}
    filled = set()
    for destination, limits in messages:
        for length in {limit.period for limit in limits}:
            before = periods.get((destination, length)) or usages[destination].period(length)
            periods[destination, length] = before.after_sending(instant)
        if any(periods[destination, limit.period].is_full(limit, instant) for limit in limits):
            filled.add(destination)
    _save(conn, [(destination, period) for (destination, _), period in periods.items()])
    # Their steps and digests were planned while there was room, and may now go later.
    if filled and (ids := conn.scalars(_HAVE_WAITING, _ids(filled)).all()):
        replan_later(conn, ReplanPayload(recipients=tuple(sorted(ids))))


def carry_over(
    conn: Connection, destination: Destination, old_length: int, new_length: int
) -> None:
    """Keeps a running count when its limit changes length, so 5/h to 5/d does not reset it."""
    usage = load_usage(conn, destination)
    old, new = usage.period(old_length), usage.period(new_length)
    if new.ends_at <= now(conn) < old.ends_at:
        _save(
            conn,
            [(destination, Period(new_length, old.ends_at - old_length + new_length, old.sent))],
        )


def uncount_email(conn: Connection, email_id: str) -> bool:
    """Lets an email's deliveries be judged again. Returns whether they had been counted."""
    counted = update(deliveries).where(
        deliveries.c.email_id == email_id, deliveries.c.limit_mark == LimitMark.COUNTED.value
    )
    return bool(conn.execute(counted.values(limit_mark=None)).rowcount)


def uncounted_batches(
    conn: Connection, destinations: Collection[Destination], most: int
) -> Sequence[AnyRow]:
    """A row for each topic and severity in their batches and windows, with its lowest id."""
    return conn.execute(_IN_BATCHES, {**_ids(destinations), "most": most}).all()


def uncounted_steps(
    conn: Connection, destinations: Collection[Destination], until: int, most: int
) -> dict[int, int]:
    """By delivery, when the destinations' delayed steps are due, soonest first."""
    return dict(conn.execute(_DELAYED, {**_ids(destinations), "until": until, "most": most}).all())


def _save(conn: Connection, periods: Sequence[tuple[Destination, Period]]) -> None:
    statement = insert_or(conn, limit_periods)
    statement = statement.on_conflict_do_update(
        index_elements=limit_periods.primary_key,
        set_={name: statement.excluded[name] for name in ("ends_at", "sent")},
    )
    conn.execute(
        statement, [destination._asdict() | period._asdict() for destination, period in periods]
    )


def _ids(destinations: Collection[Destination]) -> dict[str, list[str]]:
    return {"ids": sorted({destination.recipient_id for destination in destinations})}
