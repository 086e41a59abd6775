"""The job that routes a notification: writes its deliveries, a page of the audience at a time.

Each page is planned twice. The first plan says what to render, outside any transaction. The second
is made with the recipients locked, and is committed together with the routing progress.
"""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.model.emails import Priority
from mailsvc.queue.handler import (
    Commit,
    Done,
    Handler,
    Outcome,
    UndecodableError,
    Wait,
    read_payload,
)
from mailsvc.queue.queries import jobs
from mailsvc.queue.queries.jobs import Job, NewJob
from mailsvc.router.audience import AudiencePage, audience_page
from mailsvc.router.channel import Message, Stored, StoredChannel
from mailsvc.router.dedup import take_key
from mailsvc.router.digests.windows import windows_of
from mailsvc.router.dispatch.jobs import priority_of
from mailsvc.router.failures import FailureEvents
from mailsvc.router.placing import Placement
from mailsvc.router.planning import Plan, PlanKey, Planner
from mailsvc.router.queries import (
    Notification,
    change_notification_status,
    item_from_notification,
    load_notification,
    lock_progress,
    routing_in_session,
    update_notification,
)
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.router.recipients.store import lock_recipients
from mailsvc.router.rendering import apply_step_template
from mailsvc.router.status import cancel_digest_items_in_session, insert_deliveries
from mailsvc.router.steps.job import schedule_steps
from mailsvc.store.database import Database
from mailsvc.store.transaction import now

ROUTE = "notification.route"
#: For a notification that uses any of `_EXTENDED_BY`. Older workers would ignore those fields, and
#: do not claim this kind, so a rolling upgrade is safe.
ROUTE_EXTENDED = "notification.route.extended"
#: Large audiences have this lane of the queue to themselves, so that they delay no small one.
FAN_OUT = "fan-out"
#: Large `bulk` audiences have this lane, so that they delay no other large one.
ANNOUNCEMENTS = "announcements"
_SMALL_AUDIENCE = 5
_EXTENDED_BY = ("steps", "to_all", "scheduled_at", "cancel_key", "tags", "tenant")
#: A page's transaction holds up every other write, `high` mail included, so pages are small.
PAGE_RECIPIENTS = 32
_PAGE_CHARACTERS = 200_000
#: How many pages are rendered while an earlier one is being committed.
_PAGES_AHEAD = 3
#: After this many the job returns to the queue, so that it can be paused and others get a turn.
_PAGES_PER_RUN = 20


class RoutePayload(Struct, frozen=True):
    notification_id: str


def route_job(notification: Notification) -> NewJob:
    priority, lane = priority_of(notification.priority, notification.severity), ""
    if not notification.has_fixed_audience or len(notification.recipients) > _SMALL_AUDIENCE:
        lane = ANNOUNCEMENTS if priority is Priority.BULK else FAN_OUT
    is_extended = any(getattr(notification, name) for name in _EXTENDED_BY)
    return NewJob(
        kind=ROUTE_EXTENDED if is_extended else ROUTE,
        payload=RoutePayload(notification.id),
        lane=lane,
        priority=priority,
        due_at=notification.scheduled_at,
        session_db_id=notification.session_db_id,
    )


@dataclass(frozen=True, slots=True)
class _Page:
    notification: Notification
    audience: AudiencePage
    recipients: dict[str, Recipient]
    plans: list[Plan]
    #: What stored channels have made ready, by `Plan.key`.
    prepared: dict[PlanKey, Any] = field(default_factory=dict)


class RoutingHandler(Handler[None]):
    slots = 20

    def __init__(
        self, database: Database, planner: Planner, failures: FailureEvents, kind: str = ROUTE
    ) -> None:
        self.kind = kind
        self._database = database
        self._planner = planner
        self._failures = failures
        self._stored = {n: c for n, c in planner.channels.items() if isinstance(c, StoredChannel)}

    def lane_slots(self, lane: str) -> int:
        return 2 if lane in (FAN_OUT, ANNOUNCEMENTS) else 16

    async def run(self, job: Job, work: None) -> Outcome | Commit:
        id = read_payload(job, RoutePayload).notification_id
        page = await self._database.read(self._first_page, id)
        if page is None:
            return Done()
        preparing = deque([asyncio.create_task(self._prepare(page))])
        pages_left = _PAGES_PER_RUN - 1
        try:
            while True:
                while pages_left and page.audience.has_more and len(preparing) <= _PAGES_AHEAD:
                    rest = replace(page.notification, routed_to=page.audience.ids[-1])
                    page = await self._database.read(self._next_page, rest)
                    preparing.append(asyncio.create_task(self._prepare(page)))
                    pages_left -= 1
                ready = await preparing.popleft()
                if not preparing:
                    return Commit(partial(self._commit, ready))
                if not await self._database.write(self._commit_if_leased, job, ready):
                    return Wait(self._database.clock.now())
        finally:
            for task in preparing:
                task.cancel()

    def dead(self, conn: Connection, job: Job, error: str) -> None:
        if _change_status_for_job(conn, job, "routing", "failed", error):
            self._failures.of_routing(conn, read_payload(job, RoutePayload).notification_id, error)

    def canceled(self, conn: Connection, jobs: Sequence[Job]) -> None:
        for job in jobs:
            _change_status_for_job(conn, job, "routing", "canceled")

    def replay(self, conn: Connection, jobs: Sequence[Job]) -> Mapping[int, int | None]:
        return {
            job.id: None for job in jobs if _change_status_for_job(conn, job, "failed", "routing")
        }

    def cancel_session(self, conn: Connection, session_db_id: int, most: int) -> int:
        """Cancels what canceling the session's pending jobs would miss.

        A large audience's job is nearly always running, and a digest's job belongs to no session.
        """
        stopped = sum(
            change_notification_status(conn, id, "routing", "canceled")
            for id in routing_in_session(conn, session_db_id, most)
        )
        return stopped + cancel_digest_items_in_session(conn, session_db_id, most)

    def _first_page(self, conn: Connection, id: str) -> _Page | None:
        notification = load_notification(conn, id)
        if notification is None or notification.status != "routing":
            return None
        return self._next_page(conn, notification)

    def _next_page(self, conn: Connection, notification: Notification) -> _Page:
        size = len(notification.body or "") + len(msgspec.json.encode(notification.data))
        limit = min(PAGE_RECIPIENTS, _PAGE_CHARACTERS // size + 1)
        audience = audience_page(conn, notification, limit)
        recipients = self._planner.recipient_store.load(conn, audience.ids)
        plans = self._planner.plan(conn, notification, audience.ids, recipients, (), now(conn))
        return _Page(notification, audience, recipients, plans)

    async def _prepare(self, page: _Page) -> _Page:
        """Renders the page's messages that go at once on a stored channel (email, inbox)."""
        notification, planner = page.notification, self._planner
        items = [item_from_notification(notification)]
        topics = [planner.topics.in_effect(notification.topic)]

        async def prepare(plan: Plan) -> None:
            id, channel = plan.recipient_id, self._stored[plan.channel]
            message = Message(
                id=f"{notification.id}.{plan.step}" if plan.step else notification.id,
                recipient=planner.recipient_store.contact(page.recipients[id]),
                items=items,
                topics=topics,
                owner=notification.owner,
                session_id=notification.session_id,
                link_salt=page.recipients[id].link_salt,
                template=plan.template,
                priority=notification.priority,
                tags=notification.tags or (),
                tenant=notification.tenant or None,
            )
            # A message that fails here gets a dispatch job, which retries or records the error.
            with suppress(Exception):
                message = await apply_step_template(plan.channel, channel.context, message)
                page.prepared[plan.key] = await channel.prepare(message)

        await asyncio.gather(
            *(
                prepare(plan)
                for plan in page.plans
                if plan.decision.action == "send" and plan.channel in self._stored
            )
        )
        return page

    def _commit_if_leased(self, conn: Connection, job: Job, page: _Page) -> bool:
        """Commits the page if this worker still holds the job. Returns whether to go on."""
        is_leased = (job.id, job.token) in jobs.lock_if_leased(conn, [job])
        return is_leased and isinstance(self._commit(page, conn), Wait)

    def _commit(self, page: _Page, conn: Connection) -> Outcome:
        notification, ids = page.notification, page.audience.ids
        progress = lock_progress(conn, notification.id)
        if progress is None or progress.status != "routing":
            return Done()
        if progress.routed_to != notification.routed_to:
            return Wait(now(conn))
        if progress.canceled_for:
            canceled_for = msgspec.json.decode(progress.canceled_for)
            notification = replace(notification, canceled_for=canceled_for)
        lock_recipients(conn, ids)
        recipients = self._planner.recipient_store.load(conn, ids)
        windows, version = windows_of(conn, ids), self._planner.version
        plans = self._planner.plan(conn, notification, ids, recipients, windows, now(conn))
        _write_deliveries(conn, notification, plans, self._store(conn, page, recipients, plans))
        delayed = {plan.recipient_id for plan in plans if plan.decision.undecided}
        if delayed:
            schedule_steps(conn, notification.id, notification.priority)
        held = {plan.recipient_id for plan in plans if plan.decision.action in ("digest", "defer")}
        self._planner.replan_if_outdated(conn, version, held | delayed)
        reached = {plan.recipient_id for plan in plans if plan.decision.action != "skip"}
        take_key(conn, notification, reached | delayed)
        _save_progress(conn, page, [id for id in ids if id not in recipients])
        return Wait(now(conn)) if page.audience.has_more else Done()

    def _store(
        self,
        conn: Connection,
        page: _Page,
        recipients: Mapping[str, Recipient],
        plans: Sequence[Plan],
    ) -> dict[PlanKey, Stored]:
        """Stores the prepared messages that are still to be sent, to unchanged recipients."""
        ready = [
            plan.key
            for plan in plans
            if plan.decision.action == "send"
            and plan.key in page.prepared
            and recipients[plan.recipient_id] == page.recipients[plan.recipient_id]
        ]
        stored: dict[PlanKey, Stored] = {}
        for name, channel in self._stored.items():
            if keys := [key for key in ready if key.channel == name]:
                answers = channel.store(conn, [page.prepared[key] for key in keys])
                stored.update(zip(keys, answers, strict=True))
        return stored


def _write_deliveries(
    conn: Connection,
    notification: Notification,
    plans: Sequence[Plan],
    stored: Mapping[PlanKey, Stored],
) -> None:
    """Writes a delivery for each plan, and a digest window or a job for those not yet sent."""
    placement, session = Placement(conn), notification.session_db_id
    priority = priority_of(notification.priority, notification.severity)
    rows = [
        {
            "notification_id": notification.id,
            "recipient_id": plan.recipient_id,
            "channel": plan.channel,
            "step": plan.step,
            "topic": notification.topic,
            "severity": notification.severity,
            "tenant": notification.tenant,
            **placement.place(plan, priority, session, stored.get(plan.key)),
        }
        for plan in plans
    ]
    insert_deliveries(conn, rows)
    placement.save()


def _save_progress(conn: Connection, page: _Page, unknown: list[str]) -> None:
    notification, audience = page.notification, page.audience
    changes: dict[str, Any] = {"status": "routed", "routed_to": ""}
    if audience.has_more:
        changes = {"routed_to": audience.ids[-1]}
    if unknown and (stored := load_notification(conn, notification.id)):
        changes["unknown_recipients"] = stored.unknown_recipients + unknown
    if audience.empty_groups and not notification.routed_to:
        changes["unknown_groups"] = audience.empty_groups
    update_notification(conn, notification.id, **changes)


def _change_status_for_job(
    conn: Connection, job: Job, before: str, after: str, error: str | None = None
) -> bool:
    try:
        id = read_payload(job, RoutePayload).notification_id
    except UndecodableError:
        return False
    return change_notification_status(conn, id, before, after, error)
