"""Works out which waiting messages will be counted against a limit, and when."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.router.decision import Category, Destination
from mailsvc.router.digests.windows import Window, closing_times
from mailsvc.router.limits import queries
from mailsvc.router.limits.definition import Expected, Usage
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.router.steps.queries import load_unfinished
from mailsvc.store.transaction import now

if TYPE_CHECKING:
    from mailsvc.router.planning import Planner

#: How many batches, and how many steps, are looked at for each recipient. With more, a time that is
#: shown may be too early, but the limit still holds.
_MOST_WAITING = 100


def forecast_usages(
    conn: Connection,
    planner: "Planner",
    destinations: Collection[Destination],
    recipients: Mapping[str, Recipient],
    windows: Sequence[Window],
    until: int,
) -> dict[Destination, Usage]:
    """What each destination has had, and is expected to have by `until`."""
    expected: dict[Destination, list[Expected]] = {destination: [] for destination in destinations}
    for destination, message in (
        *_batches(conn, planner, destinations, recipients, windows),
        *_steps(conn, planner, destinations, recipients, windows, until),
    ):
        expected[destination].append(message)
    usages = queries.load_usages(conn, destinations)
    return {
        destination: replace(usage, expected=expected[destination])
        for destination, usage in usages.items()
    }


def _batches(
    conn: Connection,
    planner: "Planner",
    destinations: Collection[Destination],
    recipients: Mapping[str, Recipient],
    windows: Sequence[Window],
) -> Iterator[tuple[Destination, Expected]]:
    by_id, seen = {window.bundle_id: window for window in windows}, set()
    for row in queries.uncounted_batches(conn, destinations, _MOST_WAITING * len(destinations)):
        if (
            destination := Destination(row.recipient_id, row.channel, row.tenant)
        ) not in destinations:
            continue
        window = by_id.get(row.bundle_id)
        instant = max(now(conn), window.closes_at if window else 0)
        recipient = recipients.get(destination.recipient_id)
        category = Category(row.topic, row.severity, row.tenant)
        decision = planner.decide_when_due(recipient, destination.channel, category, instant)
        if (
            decision.limit
            and decision.deliver_at
            and (row.bundle_id, decision.limit.period) not in seen
        ):
            seen.add((row.bundle_id, decision.limit.period))
            key = window.schedule_key if window else None
            yield (
                destination,
                Expected(decision.deliver_at, row.id, decision.limit, row.bundle_id, key),
            )


def _steps(
    conn: Connection,
    planner: "Planner",
    destinations: Collection[Destination],
    recipients: Mapping[str, Recipient],
    windows: Sequence[Window],
    until: int,
) -> Iterator[tuple[Destination, Expected]]:
    due = queries.uncounted_steps(conn, destinations, until, _MOST_WAITING * len(destinations))
    closes = closing_times(windows)
    for step in sorted(load_unfinished(conn, due), key=lambda step: (due[step.id], step.id)):
        destination, instant = step.destination, max(now(conn), due[step.id])
        if destination not in destinations or planner.unless_reason(step, due=True):
            continue
        still_open = {key: at for key, at in closes.get(destination, {}).items() if at >= instant}
        recipient = recipients.get(destination.recipient_id)
        decision = planner.decide_while_waiting(
            recipient, destination.channel, step.category, instant, still_open
        )
        key = decision.schedule.key if decision.schedule else None
        if key and decision.closes_at:
            closes.setdefault(destination, {})[key] = decision.closes_at
        # A step that joins an open digest is no further message.
        if decision.limit and decision.deliver_at and key not in still_open:
            yield destination, Expected(decision.deliver_at, step.id, decision.limit, None, key)
