"""The job that decides a notification's delayed deliveries when they come due.

A notification has one such job, however large its audience, and it sleeps until the next step.
The deliveries say what is left to do, so a page may be repeated, and a second job does no harm.
"""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.queue.handler import (
    Commit,
    Done,
    Handler,
    Outcome,
    UndecodableError,
    Wait,
    read_payload,
)
from mailsvc.queue.queries import editing, job_control, jobs, lookup
from mailsvc.queue.queries.jobs import Job, NewJob
from mailsvc.router import status
from mailsvc.router.digests.windows import Window, windows_of
from mailsvc.router.dispatch.jobs import priority_of
from mailsvc.router.failures import FailureEvents
from mailsvc.router.placing import Placement
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.store import lock_recipients
from mailsvc.router.steps import queries
from mailsvc.router.steps.queries import StepDelivery
from mailsvc.router.waiting import lock_config_version
from mailsvc.store.transaction import now

#: It cannot clash with a channel's `notification.NAME`, since a name has no dot.
STEPS = "notification.steps.due"
#: A page's transaction holds up every other write, so pages are small.
PAGE_DELIVERIES = 32


class StepsPayload(Struct, frozen=True):
    steps_of: str


class StepsHandler(Handler[None]):
    kind = STEPS
    slots = 8

    def __init__(self, planner: Planner, failures: FailureEvents) -> None:
        self._planner = planner
        self._failures = failures

    async def run(self, job: Job, work: None) -> Commit:
        return Commit(partial(self._commit, read_payload(job, StepsPayload).steps_of))

    def dead(self, conn: Connection, job: Job, error: str) -> None:
        id = _notification_id(job)
        self._failures.of_steps(conn, id, error)
        status.fail_delayed(conn, id, error)

    def replay(self, conn: Connection, jobs: Sequence[Job]) -> dict[int, int | None]:
        for job in jobs:
            status.delay_again(conn, _notification_id(job))
        return {job.id: None for job in jobs}

    def cancel_session(self, conn: Connection, session_db_id: int, most: int) -> int:
        """Cancels the delayed steps. The job has no session, so it is not counted as well."""
        canceled = status.cancel_delayed_in_session(conn, session_db_id, most)
        for id in set(canceled):
            schedule_steps(conn, id)
        return len(canceled)

    def _commit(self, id: str, conn: Connection) -> Outcome:
        if self._planner.version != lock_config_version(conn):
            # The topic may have been edited. A worker claims again only once it has reloaded.
            return Wait(now(conn))
        due = queries.due_in_notification(conn, id, now(conn), PAGE_DELIVERIES)
        lock_recipients(conn, set(due.values()))
        decide_delayed(conn, self._planner, queries.load_unfinished(conn, due))
        next_at = queries.next_due(conn, id)
        return Done() if next_at is None else Wait(max(next_at, now(conn)))


def decide_delayed(conn: Connection, planner: Planner, found: Sequence[StepDelivery]) -> None:
    """Decides those that are due, and plans the others again. The recipients must be locked."""
    delayed = [each for each in found if not (each.bundle_id or each.email_id)]
    if not delayed:
        return
    ids = {each.recipient_id for each in delayed}
    recipients, placement = planner.recipient_store.load(conn, ids), Placement(conn)
    plans = planner.plan_delayed(conn, delayed, recipients, windows_of(conn, ids), now(conn))
    changes = {
        each.id: placement.place(plan, priority_of(each.priority), each.session_db_id)
        for each, plan in zip(delayed, plans, strict=True)
    }
    status.update_each(conn, changes)
    placement.save()


def decide_missed_steps(conn: Connection, planner: Planner, window: Window, last_id: int) -> bool:
    """Decides the steps that are due by a window's close, but are not in its digest yet.

    Returns whether there were any, in which case the digest must be made again. Without this, a
    race between the two jobs would choose whether they go in this digest or the next.
    """
    until = min(window.closes_at, now(conn))
    missed = queries.missed_by_window(conn, window, last_id, until, PAGE_DELIVERIES)
    decide_delayed(conn, planner, missed)
    return bool(missed)


def schedule_steps(conn: Connection, notification_id: str, priority: str | None = None) -> None:
    """Makes, moves or deletes the notification's job. Call it on changing delayed deliveries."""
    payload = StepsPayload(notification_id)
    waiting = editing.lock_if_pending(conn, lookup.router_jobs_with(conn, payload))
    due_at = queries.next_due(conn, notification_id)
    if due_at is None:
        if waiting:
            job_control.delete_jobs(conn, waiting)
    elif waiting:
        editing.move_jobs(conn, dict.fromkeys(waiting.values(), due_at), now(conn))
    else:
        # Even if one is running: it may have chosen its next time without seeing this change.
        job = NewJob(kind=STEPS, payload=payload, priority=priority_of(priority), due_at=due_at)
        jobs.publish(conn, [job])


def _notification_id(job: Job) -> str:
    """If the payload is unreadable it is empty, and matches no row."""
    try:
        return read_payload(job, StepsPayload).steps_of
    except UndecodableError:
        return ""
