"""Closes a digest window: deletes it, or keeps it for the deliveries that could not go."""

from typing import Any

import msgspec
from sqlalchemy import Connection

from mailsvc.model.emails import Priority
from mailsvc.model.ids import new_id
from mailsvc.queue.handler import Done, Outcome, Wait
from mailsvc.queue.queries import jobs
from mailsvc.router.digests.schedule import DigestSchedule, parse_schedule
from mailsvc.router.digests.windows import Window, delete_window, save_closing_time
from mailsvc.router.dispatch.batch import DeliveryBatch
from mailsvc.router.dispatch.jobs import batch_job
from mailsvc.router.dispatch.queries import load_groups, update_groups
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.preferences import ANY
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.router.status import DeliveryStatus
from mailsvc.store.transaction import now
from mailsvc.templating.locales import time_zone


def close_window(
    conn: Connection, planner: Planner, batch: DeliveryBatch, free_at: int | None
) -> Outcome:
    """Ends the window's job once its digest has been handed over, unless deliveries are left.

    `free_at` is when the first deferred one may go. The caller has locked the recipient.
    """
    assert batch.window
    late = load_groups(conn, [batch.id], after=batch.last_id)[batch.id]
    if free_at is None and not late:
        delete_window(conn, batch.id)
        return Done()
    # Deliveries that arrived during the close, or wait for quiet hours, start the next window.
    closes_at = next_close(planner, batch.recipient, batch.window, now(conn))
    if free_at is not None:
        closes_at = min(closes_at, free_at) if _has_topic_quiet_hours(batch.recipient) else free_at
    save_closing_time(conn, batch.id, closes_at)
    for group in late:
        then = planner.decide_when_due(batch.recipient, batch.channel, group.category, closes_at)
        instant = then.deliver_at or closes_at
        update_groups(
            conn, [group], DeliveryStatus.WAITING, after=batch.last_id, deliver_at=instant
        )
    return Wait(closes_at)


def queue_digest(channel: str, conn: Connection) -> dict[str, Any]:
    """For a remote channel: queues a job for a closing window's deliveries, as a new batch.

    Nothing can join that batch, so every attempt sends the same digest. Returns the columns that
    move the deliveries to it.
    """
    id = new_id(now(conn))
    jobs.publish(conn, [batch_job(channel, id, Priority.BULK)])
    return {"status": DeliveryStatus.QUEUED, "bundle_id": id, "deliver_at": now(conn)}


def next_close(planner: Planner, recipient: Recipient | None, window: Window, instant: int) -> int:
    """When the window's schedule next closes after `instant`, in the recipient's time zone."""
    schedule = parse_schedule(msgspec.json.decode(window.schedule), "digest")
    assert isinstance(schedule, DigestSchedule)
    zone = planner.recipient_store.contact(recipient).timezone if recipient else "UTC"
    return schedule.next_close(instant, time_zone(zone))


def _has_topic_quiet_hours(recipient: Recipient | None) -> bool:
    """If so, a later delivery of another topic may be free to go while these must wait."""
    rules = recipient.rules_in_effect if recipient else ()
    return any(rule.quiet_hours and rule.topic != ANY for rule in rules)
