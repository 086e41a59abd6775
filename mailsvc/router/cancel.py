"""Cancels notifications: stops their routing, and withdraws the deliveries that have not gone.

Routing is stopped first, so that no delivery appears later. The deliveries are then taken a page at
a time, with their recipients locked. One that is being sent cannot be stopped, so it is marked
`cancel_asked` and is not retried. A failed one is marked too, or else a replay would send it.
"""

from collections.abc import Collection, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct
from sqlalchemy import Connection, and_, or_, select, update

from mailsvc.delivery.queries import load_emails
from mailsvc.delivery.status import Lifecycle
from mailsvc.model.parsing import Shape
from mailsvc.model.requests import Label
from mailsvc.queue.queries import editing, job_control, lookup
from mailsvc.router import gate
from mailsvc.router.channel import StoredChannel
from mailsvc.router.decision import CANCELED
from mailsvc.router.digests.windows import delete_window, load_windows
from mailsvc.router.dispatch.queries import load_groups
from mailsvc.router.notify import AUDIENCE_ENTRIES
from mailsvc.router.planning import Planner
from mailsvc.router.queries import load_notification, lock_progress, update_notification
from mailsvc.router.recipients.store import load_recipients, lock_recipients
from mailsvc.router.routing import RoutePayload
from mailsvc.router.steps.job import schedule_steps
from mailsvc.router.steps.queries import StepDelivery, load_unfinished
from mailsvc.router.waiting import replan_held_steps
from mailsvc.router.withdrawal import withdraw
from mailsvc.store.database import Database
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.notifications import deliveries, notifications
from mailsvc.store.transaction import now

#: A page's transaction holds up every other write, so pages are small.
PAGE_DELIVERIES = 200
_PAGE_NOTIFICATIONS = 500
#: Appending '' to `status` makes the database use the index by notification, not one by status.
_CANCELABLE = or_(
    (deliveries.c.status + "").in_(("waiting", "queued")),
    and_(deliveries.c.status == "failed", deliveries.c.cancel_asked.is_(None)),
)


class CancelRequest(Shape, frozen=True):
    cancel_key: Label
    #: Recipients' ids. Left out, it is canceled for everyone.
    to: str | Annotated[list[str], Meta(min_length=1, max_length=AUDIENCE_ENTRIES)] | None = None
    tenant: Label | None = None


class Canceled(Struct, frozen=True):
    #: The deliveries that were stopped, and one for each notification whose routing was.
    canceled: int = 0
    #: The deliveries that were being sent. They may arrive, but are not tried again.
    in_flight: int = 0

    def __add__(self, other: "Canceled") -> "Canceled":
        return Canceled(self.canceled + other.canceled, self.in_flight + other.in_flight)


class Canceler:
    def __init__(self, database: Database, planner: Planner, lifecycle: Lifecycle) -> None:
        self._database = database
        self._planner = planner
        self._lifecycle = lifecycle

    async def cancel_matching(self, equal: dict[str, Any], to: Collection[str] | None) -> Canceled:
        """Cancels the notifications whose columns have these values."""
        total, before = Canceled(), None
        # Newest first, so that one accepted from now on is never reached.
        while ids := await self._database.read(_unfinished_before, equal, to, before):
            for id in ids:
                total += await self.cancel(id, to)
            before = ids[-1]
        return total

    async def cancel(self, id: str, to: Collection[str] | None = None) -> Canceled:
        """`to` limits it to those recipients."""
        stopped, is_whole = await self._database.write(_stop_routing, id, to)
        total, after = Canceled(stopped), 0
        while page := await self._database.read(_unfinished_after, id, to, after):
            total += await self._database.write(self._cancel_page, id, page, is_whole)
            after = page[-1].id
        return total

    def _cancel_page(
        self, conn: Connection, id: str, page: Sequence[AnyRow], is_whole: bool
    ) -> Canceled:
        lock_progress(conn, id)
        lock_recipients(conn, {row.recipient_id for row in page})
        found = load_unfinished(conn, [row.id for row in page])
        # A delivery's "carrier" is the id of its batch or its email. Each carrier has one job.
        jobs = lookup.jobs_of_bundles(conn, {d.bundle_id for d in found if d.bundle_id})
        windows = load_windows(conn, jobs)
        jobs |= lookup.jobs_of_emails(conn, {d.email_id for d in found if d.email_id})
        locked = editing.lock_if_pending(conn, [job.id for job in jobs.values()])
        waiting = {carrier: job.id for carrier, job in jobs.items() if job.id in locked}

        def is_in_flight(each: StepDelivery) -> bool:
            carrier = each.bundle_id or each.email_id
            if carrier not in jobs or carrier in waiting or carrier in windows:
                return False
            # A running batch of a stored channel can be stopped: its commit checks it again.
            is_stored = isinstance(self._planner.channels.get(each.channel), StoredChannel)
            return bool(each.email_id) or not is_stored

        in_flight = [each.id for each in found if is_in_flight(each)]
        finished = {row.id for row in page} - {each.id for each in found}
        if marked := [*in_flight, *finished]:
            asked = update(deliveries).where(deliveries.c.id.in_(marked))
            conn.execute(asked.values(cancel_asked=True))
        stopped = [each for each in found if each.id not in in_flight]
        withdraw(conn, dict.fromkeys(stopped, CANCELED))
        ended = self._end_emails(conn, [each for each in stopped if each.email_id in waiting])
        left = load_groups(conn, {d.bundle_id or "" for d in stopped if d.bundle_id in waiting})
        emptied = [bundle_id for bundle_id, groups in left.items() if not groups]
        for bundle_id in windows.keys() & emptied:
            delete_window(conn, bundle_id)
        replan_held_steps(conn, {(each.recipient_id, each.channel): None for each in stopped})
        job_control.delete_jobs(conn, [waiting[carrier] for carrier in (*ended, *emptied)])
        if found and found[0].steps:
            schedule_steps(conn, id, found[0].priority)
        if stopped and is_whole:
            update_notification(conn, id, status="canceled")
        return Canceled(len(stopped), len(in_flight))

    def _end_emails(self, conn: Connection, stopped: Sequence[StepDelivery]) -> Collection[str]:
        """Cancels their emails, and returns the ids. A digest's other items get a new email."""
        recipient_of = {each.email_id: each.recipient_id for each in stopped if each.email_id}
        if not recipient_of:
            return ()
        planner = self._planner
        recipients = planner.recipient_store.load(conn, set(recipient_of.values()))
        for id, email in load_emails(conn, recipient_of).items():
            instant = max(now(conn), email.scheduled_at or 0)
            recipient = recipients.get(recipient_of[id])
            decision = gate.decide_email(conn, planner, email, recipient, instant, CANCELED)
            gate.cancel_email(conn, self._lifecycle, email, decision.reason)
        return recipient_of


def _stop_routing(conn: Connection, id: str, to: Collection[str] | None) -> tuple[int, bool]:
    """Stops routing to `to`, or to everyone.

    Returns 1 if that stopped anything, or else 0; and whether `to` covers the whole audience.
    """
    found = load_notification(conn, id) if lock_progress(conn, id) else None
    if found is None:
        return 0, False
    earlier = set(found.canceled_for or ())
    is_whole = to is None or (
        found.has_fixed_audience and earlier.union(to) >= set(found.recipients)
    )
    if found.status not in ("routing", "failed"):
        return 0, is_whole
    if to is None or is_whole:
        update_notification(conn, id, status="canceled", error=None)
        waiting = editing.lock_if_pending(conn, lookup.router_jobs_with(conn, RoutePayload(id)))
        job_control.delete_jobs(conn, waiting)
        return 1, True
    named = set(found.recipients).intersection(to)
    if not found.has_fixed_audience:
        # Groups are read later, so anyone who exists may yet turn out to be in the audience.
        named.update(row.id for row in load_recipients(conn, to))
    added = {each for each in named - earlier if each > found.routed_to}
    if added:
        update_notification(conn, id, canceled_for=sorted(earlier | added))
    return int(bool(added)), False


def _unfinished_before(
    conn: Connection, equal: dict[str, Any], to: Collection[str] | None, before: str | None
) -> Sequence[str]:
    columns = notifications.c
    unfinished = select(deliveries.c.id).where(
        deliveries.c.notification_id == columns.id,
        _CANCELABLE,
        *([deliveries.c.recipient_id.in_(to)] if to else []),
    )
    query = select(columns.id).where(
        *(columns[name] == value for name, value in equal.items()),
        *([columns.id < before] if before else []),
        or_(columns.status.in_(("routing", "failed")), unfinished.exists()),
    )
    return conn.scalars(query.order_by(columns.id.desc()).limit(_PAGE_NOTIFICATIONS)).all()


def _unfinished_after(
    conn: Connection, id: str, to: Collection[str] | None, after: int
) -> Sequence[AnyRow]:
    columns = deliveries.c
    query = select(columns.id, columns.recipient_id).where(
        columns.notification_id == id,
        columns.id > after,
        _CANCELABLE,
        *([columns.recipient_id.in_(to)] if to else []),
    )
    return conn.execute(query.order_by(columns.id).limit(PAGE_DELIVERIES)).all()
