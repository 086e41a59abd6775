"""Closes a digest window: deletes it, or keeps it for the deliveries that could not go."""

import msgspec
from sqlalchemy import Connection

from mailsvc.queue.handler import Done, Outcome, Wait
from mailsvc.router.digests.schedule import DigestSchedule, parse_schedule
from mailsvc.router.digests.windows import Window, delete_window, move_close
from mailsvc.router.dispatch.batch import DeliveryBatch, record_held
from mailsvc.router.dispatch.queries import load_groups, update_groups
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.preferences import ANY
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.router.status import DeliveryStatus
from mailsvc.store.transaction import now
from mailsvc.templating.locales import time_zone


def settle_rest(conn: Connection, planner: Planner, batch: DeliveryBatch) -> Outcome:
    """Once what was going has left: ends the bundle, or keeps it for what is still in it.

    For a window, the caller has locked the recipient.
    """
    free_at = record_held(conn, batch)
    if batch.window is None:
        return Done() if free_at is None else Wait(free_at)
    late = load_groups(conn, [batch.id], after=batch.last_id)[batch.id]
    if free_at is None and not late:
        delete_window(conn, batch.id)
        return Done()
    # What raced with the close, or must wait for quiet hours, starts the next window.
    closes_at = next_close(planner, batch.recipient, batch.window, now(conn))
    if free_at is not None:
        closes_at = min(closes_at, free_at) if _quiet_by_topic(batch.recipient) else free_at
    move_close(conn, batch.id, closes_at)
    for group in late:
        then = planner.decide_when_due(
            batch.recipient, batch.channel, group.topic, group.severity, closes_at
        )
        instant = then.deliver_at or closes_at
        update_groups(
            conn, [group], DeliveryStatus.WAITING, after=batch.last_id, deliver_at=instant
        )
    return Wait(closes_at)


def next_close(planner: Planner, recipient: Recipient | None, window: Window, instant: int) -> int:
    schedule = parse_schedule(msgspec.json.decode(window.schedule), "digest")
    assert isinstance(schedule, DigestSchedule)
    zone = planner.recipient_store.contact(recipient).timezone if recipient else "UTC"
    return schedule.next_close(instant, time_zone(zone))


def _quiet_by_topic(recipient: Recipient | None) -> bool:
    """Whether an item that joins later might be free to go while these are not."""
    return bool(
        recipient and any(rule.quiet_hours and rule.topic != ANY for rule in recipient.rules)
    )
