"""Reschedules waiting deliveries after a preference, address, time zone or topic has changed.

The change and its replan job are stored in one transaction, so a crash loses neither. The job takes
the unfinished deliveries a page at a time, with their recipients locked, and decides them again by
what is stored then. So a page may be repeated, and several such jobs may run at once.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.config.queries import read_settings, save_setting
from mailsvc.delivery.queries import Email, load_emails
from mailsvc.delivery.status import Lifecycle
from mailsvc.model.clock import SECOND
from mailsvc.model.emails import Priority
from mailsvc.model.ids import instant_of, new_id
from mailsvc.queue.handler import Commit, Done, Handler, Outcome, Wait, read_payload
from mailsvc.queue.queries import editing, job_control, jobs, lookup
from mailsvc.queue.queries.editing import PendingJob
from mailsvc.queue.queries.jobs import Job
from mailsvc.router import gate, waiting
from mailsvc.router.decision import Decision, Destination
from mailsvc.router.digests.closing import next_close
from mailsvc.router.digests.windows import (
    Window,
    delete_window,
    insert_windows,
    new_window,
    save_closing_time,
    windows_of,
)
from mailsvc.router.dispatch.batch import decide_batch, skip_group
from mailsvc.router.dispatch.jobs import BatchPayload, batch_job
from mailsvc.router.dispatch.queries import DeliveryGroup, load_groups, oldest_items, update_groups
from mailsvc.router.limits.definition import LimitMark, Period, Usage, overflow_period
from mailsvc.router.limits.forecast import forecast_usages
from mailsvc.router.limits.queries import carry_over
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.router.recipients.store import lock_recipients
from mailsvc.router.status import DeliveryStatus, update_by_email
from mailsvc.router.steps import queries as steps
from mailsvc.router.steps.job import decide_delayed, schedule_steps
from mailsvc.router.waiting import REPLAN, ReplanPayload, WaitingDelivery, replan_later
from mailsvc.router.withdrawal import withdraw_unwanted
from mailsvc.store.transaction import now

#: A page's transaction holds up every other write, so pages are small.
PAGE_DELIVERIES = 32
#: The key, among the saved settings, of the default time zone that waiting work was planned with.
_PLANNED_ZONE = "planned_timezone"
#: The same, for the topics in the config file.
_PLANNED_TOPICS = "planned_topics"


class Replanner(Handler[None]):
    kind = REPLAN
    slots = 2

    def __init__(self, core: Core, planner: Planner, lifecycle: Lifecycle) -> None:
        self._database = core.database
        self._settings = core.settings
        self._planner = planner
        self._lifecycle = lifecycle

    def replan(self, conn: Connection, recipient_ids: Collection[str]) -> None:
        """Call it in the transaction that changes the recipients. A job does all but one page."""
        if recipient_ids:
            scope = ReplanPayload(recipients=tuple(sorted(recipient_ids)))
            if (page := _page(conn, scope)) and (rest := self._replan_page(conn, scope, page)):
                replan_later(conn, rest)

    def follow_inbox(
        self, conn: Connection, recipient_id: str, notification_ids: Collection[str] | None
    ) -> None:
        """Replans `unless: read` steps after inbox items are marked. None means all items."""
        page = waiting.steps_waiting(conn, recipient_id, notification_ids, PAGE_DELIVERIES)
        scope = ReplanPayload(recipients=(recipient_id,))
        if page and self._replan_page(conn, scope, page):
            replan_later(conn, scope)
        elif page:
            waiting.replan_held_steps(conn, {(recipient_id, each.channel): None for each in page})

    def sweep(self, conn: Connection) -> None:
        """At start: replans if the default time zone or a topic in the config file has changed."""
        _replan_if_zone_changed(conn, self._settings.current.timezone)
        declared = msgspec.json.encode(self._planner.topics.from_config, order="sorted").decode()
        if declared != read_settings(conn).get(_PLANNED_TOPICS, "{}"):
            save_setting(conn, _PLANNED_TOPICS, declared)
            replan_later(conn, ReplanPayload())

    async def run(self, job: Job, work: None) -> Outcome | Commit:
        scope = read_payload(job, ReplanPayload)
        await self._settings.refresh()
        page = await self._database.read(_page, scope)
        return Commit(partial(self._commit, job, scope, page), heavy=True)

    def _commit(
        self, job: Job, scope: ReplanPayload, page: Sequence[WaitingDelivery], conn: Connection
    ) -> Outcome:
        rest = self._replan_page(conn, scope, page) if page else None
        # A finished job is kept for a while, and must not name someone who is then erased.
        editing.save_payload(conn, job.id, rest or ReplanPayload())
        return Wait(now(conn)) if rest else Done()

    def _replan_page(
        self, conn: Connection, scope: ReplanPayload, page: Sequence[WaitingDelivery]
    ) -> ReplanPayload | None:
        """Returns the scope that is left to do, or None after the last page."""
        if self._planner.version != waiting.lock_config_version(conn):
            return scope
        if busy := _PageReplanner(conn, self._planner, self._lifecycle).run(page):
            replan_later(conn, ReplanPayload(recipients=tuple(sorted(busy))), now(conn) + SECOND)
        if len(page) < PAGE_DELIVERIES:
            return None
        return replace(scope, after=(page[-1].recipient_id, page[-1].id))


def follow_settings(conn: Connection, changed: Mapping[str, Any]) -> None:
    """Called when settings are saved: a new default time zone replans everything."""
    if "timezone" in changed:
        _replan_if_zone_changed(conn, changed["timezone"])


@dataclass(slots=True)
class _PageReplanner:
    """Plans one page again, within one transaction."""

    conn: Connection
    planner: Planner
    lifecycle: Lifecycle
    #: By destination, and then by the schedule's key.
    _windows: dict[Destination, dict[str, Window]] = field(default_factory=dict)
    #: The new times of the jobs that stay.
    _due: dict[PendingJob, int] = field(default_factory=dict)
    #: The jobs that have nothing left to send.
    _obsolete_jobs: list[int] = field(default_factory=list)

    def run(self, page: Sequence[WaitingDelivery]) -> set[str]:
        """Returns the recipients to try again later, because a worker holds one of their jobs."""
        conn, ids = self.conn, {each.recipient_id for each in page}
        lock_recipients(conn, ids)
        recipients = self.planner.recipient_store.load(conn, ids)
        # All of a recipient's windows, since an item may move to any of them.
        windows = {window.bundle_id: window for window in windows_of(conn, ids)}
        batches = {w.bundle_id: w for w in page if w.bundle_id and w.bundle_id not in windows}
        emails = {w.email_id: w.recipient_id for w in page if w.email_id}
        groups = load_groups(conn, [*windows, *batches])
        batches = {id: each for id, each in batches.items() if groups[id]}
        recipient_of = {id: each.recipient_id for id, each in (windows | batches).items()} | emails

        found = lookup.jobs_of_bundles(conn, [*windows, *batches])
        found |= lookup.jobs_of_emails(conn, emails)
        locked = editing.lock_if_pending(conn, [job.id for job in found.values()])
        # A running job decides its batch again itself, but would leave a window's close outdated.
        busy = {
            recipient_of[id]
            for id, job in found.items()
            if job.id not in locked and (job.status == "pending" or id in windows)
        }
        locked_jobs = {
            id: locked[job.id]
            for id, job in found.items()
            if job.id in locked and recipient_of[id] not in busy
        }

        free = [window for window in windows.values() if window.recipient_id not in busy]
        movable = [*(w.bundle_id for w in free), *(id for id in batches if id in locked_jobs)]
        conditional = [id for id in movable if any(group.is_conditional for group in groups[id])]
        queued = [id for id in emails if id in locked_jobs]
        found_steps = steps.conditional_in_batches(conn, conditional)
        found_steps += steps.conditional_in_emails(conn, queued)
        if withdrawn := withdraw_unwanted(conn, self.planner, found_steps, due=False):
            groups |= load_groups(conn, conditional)

        self._recompute_closes(free, recipients)
        for window in free:
            self._replan_window(
                window, groups[window.bundle_id], recipients.get(window.recipient_id)
            )
        for id, each in batches.items():
            if id in locked_jobs:
                recipient = recipients.get(each.recipient_id)
                self._replan_batch(id, each.channel, groups[id], recipient, locked_jobs[id])
        self._settle_windows(locked_jobs)
        reasons = gate.reasons_by_email(withdrawn)
        for id, email in load_emails(conn, queued).items():
            self._replan_email(email, recipients.get(emails[id]), locked_jobs[id], reasons.get(id))
        editing.move_jobs(conn, self._due, now(conn))
        if self._obsolete_jobs:
            job_control.delete_jobs(conn, self._obsolete_jobs)
        self._replan_delayed([w.id for w in page if not (w.bundle_id or w.email_id)])
        return busy

    def _replan_delayed(self, ids: Collection[int]) -> None:
        """These come last, since when they go depends on the windows as they now are."""
        delayed = steps.load_unfinished(self.conn, ids)
        decide_delayed(self.conn, self.planner, delayed)
        for id, priority in {each.notification_id: each.priority for each in delayed}.items():
            schedule_steps(self.conn, id, priority)

    def _recompute_closes(
        self, windows: Sequence[Window], recipients: Mapping[str, Recipient]
    ) -> None:
        """Computes each close from when the window opened, as the stored one may be outdated."""
        oldest = oldest_items(self.conn, [window.bundle_id for window in windows])
        for window in windows:
            # A window kept after a close counts as opened by its oldest item.
            opened_at = max(instant_of(window.bundle_id), oldest.get(window.bundle_id, 0))
            recipient = recipients.get(window.recipient_id)
            closes_at = next_close(self.planner, recipient, window, opened_at)
            if window.schedule_key.startswith("every"):
                # Its first item may have left it, which must not make the others wait longer.
                closes_at = min(closes_at, window.closes_at)
            elif period := overflow_period(window.schedule_key):
                closes_at = period.ends_at
            own_windows = self._windows.setdefault(window.destination, {})
            own_windows[window.schedule_key] = window._replace(closes_at=closes_at)

    def _replan_window(
        self, window: Window, groups: Sequence[DeliveryGroup], recipient: Recipient | None
    ) -> None:
        conn, released = self.conn, dict[int | None, str]()
        period = overflow_period(window.schedule_key)
        # Overflow that a change releases before its period ends must count against the limit.
        unmarked = {"limit_mark": None} if period and period.ends_at > now(conn) else {}
        for group in groups:
            if period:
                decision = self._decide_overflow(group, window.channel, recipient, period)
            else:
                decision = self._decide(group, window.channel, recipient)
            if decision.action == "skip":
                skip_group(conn, group, decision.reason)
            elif decision.action == "digest":
                self._fold(group, window.channel, decision)
            else:
                # What was gathered still goes as one digest, not as a flood of single messages.
                if not (id := released.get(decision.deliver_at)):
                    id = released[decision.deliver_at] = new_id(now(conn))
                    job = batch_job(window.channel, id, Priority.BULK, decision.deliver_at)
                    jobs.publish(conn, [job])
                self._record(group, decision, bundle_id=id, **unmarked)

    def _replan_batch(
        self,
        id: str,
        channel: str,
        groups: Sequence[DeliveryGroup],
        recipient: Recipient | None,
        job: PendingJob,
    ) -> None:
        """Replans a batch that is not an open digest window."""
        if not groups:
            self._obsolete_jobs.append(job.id)
            return
        instant, first = now(self.conn), groups[0]
        reached = msgspec.json.decode(job.payload, type=BatchPayload).reached
        is_untried = job.due_at > instant and not (job.attempts or reached)
        if is_untried and len(groups) == 1 and first.decision != "digest":
            decision = self._decide(first, channel, recipient)
            if decision.action == "digest":
                self._fold(first, channel, decision)
                self._obsolete_jobs.append(job.id)
                return
        earliest = _earliest(job, instant)
        batch = decide_batch(self.planner, id, channel, groups, recipient, None, earliest)
        for group, decision in batch.held:
            if decision.action == "skip":
                skip_group(self.conn, group, decision.reason)
            else:
                self._record(group, decision)
        if batch.to_send and job.due_at > earliest:
            for group in batch.to_send:
                asked = (recipient, channel, group.category, earliest)
                self._record(group, self.planner.decide_when_due(*asked))
        times = [decision.deliver_at for _, decision in batch.held if decision.deliver_at]
        if batch.to_send or times:
            self._due[job] = min(times, default=earliest)
        else:
            self._obsolete_jobs.append(job.id)

    def _replan_email(
        self, email: Email, recipient: Recipient | None, job: PendingJob, withdrawn: str | None
    ) -> None:
        conn = self.conn
        earliest = max(_earliest(job, now(conn)), email.scheduled_at or 0)
        decision = gate.decide_email(conn, self.planner, email, recipient, earliest, withdrawn)
        if decision.action != "send" or job.due_at > earliest:
            row = gate.delivery_row(email, decision)
            update_by_email(conn, DeliveryStatus.QUEUED, [row])
        if decision.deliver_at is not None:
            self._due[job] = decision.deliver_at
            return
        self._obsolete_jobs.append(job.id)
        gate.cancel_email(conn, self.lifecycle, email, decision.reason)

    def _decide(self, group: DeliveryGroup, channel: str, recipient: Recipient | None) -> Decision:
        own_windows = self._windows.get(group.destination_on(channel), {})
        closes = {key: window.closes_at for key, window in own_windows.items()}
        asked = (recipient, channel, group.category, now(self.conn), closes)
        decision = self.planner.decide_while_waiting(*asked)
        if not (recipient and decision.limit) or group.has_limit_mark:
            return decision
        usage = self._usage(group, channel, recipient, decision)
        return self.planner.decide_while_waiting(*asked, usage)

    def _decide_overflow(
        self, group: DeliveryGroup, channel: str, recipient: Recipient | None, period: Period
    ) -> Decision:
        """Decides it as due, so that an item from an ordinary digest does not join another."""
        asked = (recipient, channel, group.category, now(self.conn))
        decision = self.planner.decide_when_due(*asked)
        if not (recipient and decision.limit) or period.ends_at <= now(self.conn):
            return decision
        carry_over(self.conn, group.destination_on(channel), period.length, decision.limit.period)
        usage = self._usage(group, channel, recipient, decision)
        return self.planner.decide_when_due(*asked, usage)

    def _usage(
        self, group: DeliveryGroup, channel: str, recipient: Recipient, decision: Decision
    ) -> Usage:
        destination, until = group.destination_on(channel), decision.deliver_at or now(self.conn)
        windows = [*self._windows.get(destination, {}).values()]
        found = forecast_usages(
            self.conn, self.planner, {destination}, {recipient.id: recipient}, windows, until
        )
        return found[destination].for_delivery(group.last_id, group.bundle_id)

    def _fold(self, group: DeliveryGroup, channel: str, decision: Decision) -> None:
        assert decision.schedule
        own_windows = self._windows.setdefault(group.destination_on(channel), {})
        if not (window := own_windows.get(decision.schedule.key)):
            window, job = new_window(group.destination_on(channel), decision, now(self.conn))
            own_windows[window.schedule_key] = window
            insert_windows(self.conn, [window])
            jobs.publish(self.conn, [job])
        mark = LimitMark.OVERFLOW.value if decision.is_overflow else None
        self._record(group, decision, bundle_id=window.bundle_id, limit_mark=mark)

    def _record(self, group: DeliveryGroup, decision: Decision, **columns: Any) -> None:
        action, reason = decision.action, decision.reason
        if group.decision == "digest" and action != "digest":
            action, reason = "digest", f"its digest has closed, and {reason}"
        status = DeliveryStatus.QUEUED if decision.action == "send" else DeliveryStatus.WAITING
        columns |= {"decision": action, "reason": reason, "deliver_at": decision.deliver_at}
        update_groups(self.conn, [group], status, **columns)

    def _settle_windows(self, locked_jobs: Mapping[str, PendingJob]) -> None:
        """Saves the new closing time of each window that was open, or deletes it if empty."""
        conn = self.conn
        every = [
            window for own_windows in self._windows.values() for window in own_windows.values()
        ]
        emptied: dict[tuple[str, str], None] = {}
        filled = oldest_items(conn, [window.bundle_id for window in every])
        for window in every:
            if (job := locked_jobs.get(window.bundle_id)) is None:
                continue
            if window.bundle_id in filled:
                save_closing_time(conn, window.bundle_id, window.closes_at)
                self._due[job] = max(window.closes_at, _earliest(job, now(conn)))
            else:
                delete_window(conn, window.bundle_id)
                self._obsolete_jobs.append(job.id)
                emptied[window.recipient_id, window.channel] = None
        waiting.replan_held_steps(conn, emptied)


def _page(conn: Connection, scope: ReplanPayload) -> list[WaitingDelivery]:
    return waiting.waiting_after(conn, scope.recipients, scope.topic, scope.after, PAGE_DELIVERIES)


def _replan_if_zone_changed(conn: Connection, zone: str) -> None:
    if zone != read_settings(conn).get(_PLANNED_ZONE, "UTC"):
        save_setting(conn, _PLANNED_ZONE, zone)
        replan_later(conn, ReplanPayload())


def _earliest(job: PendingJob, instant: int) -> int:
    """When the job could run if no preference held it. A retry keeps its back-off."""
    return max(job.due_at, instant) if job.error else instant
