"""Puts decided deliveries where they wait: in a digest window, or in a batch with its job."""

from typing import Any

from sqlalchemy import Connection

from mailsvc.model.emails import Priority
from mailsvc.model.ids import new_id
from mailsvc.model.rates import Rate
from mailsvc.queue.queries import jobs
from mailsvc.queue.queries.jobs import NewJob
from mailsvc.router.channel import Stored
from mailsvc.router.decision import CANCELED, Destination
from mailsvc.router.digests.windows import Window, insert_windows, new_window
from mailsvc.router.dispatch.jobs import batch_job
from mailsvc.router.limits.definition import LimitMark
from mailsvc.router.limits.queries import count_messages
from mailsvc.router.planning import Plan
from mailsvc.router.status import DeliveryStatus
from mailsvc.router.waiting import replan_held_steps
from mailsvc.store.transaction import now


class Placement:
    """Collects the new windows and jobs of one transaction, in which the recipients are locked."""

    def __init__(self, conn: Connection) -> None:
        self._conn = conn
        #: By destination and the schedule's key.
        self._opened: dict[tuple[Destination, str], Window] = {}
        #: By recipient and channel, when a new window's digest goes. See `replan_held_steps`.
        self._digest_times: dict[tuple[str, str], int | None] = {}
        self._jobs: list[NewJob] = []
        self._counted: list[tuple[Destination, list[Rate]]] = []

    def place(
        self, plan: Plan, priority: Priority, session: int | None, stored: Stored | None = None
    ) -> dict[str, Any]:
        """Returns the delivery's columns. Pass `stored` if its channel has stored it already."""
        decision, bundle_id, mark = plan.decision, None, None
        if decision.undecided:
            state = Stored(DeliveryStatus.WAITING)
        elif decision.reason == CANCELED:
            state = Stored(DeliveryStatus.CANCELED)
        elif decision.action == "skip":
            state = Stored(
                DeliveryStatus.SUPPRESSED if decision.suppressed else DeliveryStatus.SKIPPED
            )
        elif decision.action == "digest":
            state, bundle_id = Stored(DeliveryStatus.WAITING), self._window(plan).bundle_id
            mark = LimitMark.OVERFLOW.value if decision.is_overflow else None
        elif stored:
            state = stored
            if decision.limit:
                mark = LimitMark.COUNTED.value
                self._counted.append((plan.destination, [decision.limit]))
        else:
            state = Stored(
                DeliveryStatus.QUEUED if decision.action == "send" else DeliveryStatus.WAITING
            )
            bundle_id = new_id(now(self._conn))
            job = batch_job(plan.channel, bundle_id, priority, decision.deliver_at, session)
            self._jobs.append(job)
        return {
            "decision": decision.action,
            "reason": decision.reason,
            "deliver_at": decision.deliver_at,
            "due_at": plan.due_at,
            "status": DeliveryStatus(state.status).value,
            "error": state.error,
            "bundle_id": bundle_id,
            "email_id": state.email_id,
            "limit_mark": mark,
        }

    def save(self) -> None:
        insert_windows(self._conn, [*self._opened.values()])
        jobs.publish(self._conn, self._jobs)
        count_messages(self._conn, self._counted)
        replan_held_steps(self._conn, self._digest_times)

    def _window(self, plan: Plan) -> Window:
        if plan.window:
            return plan.window
        assert plan.decision.schedule
        key = plan.destination, plan.decision.schedule.key
        if key not in self._opened:
            self._opened[key], job = new_window(plan.destination, plan.decision, now(self._conn))
            self._jobs.append(job)
            # With two new windows, None makes all of the recipient's held steps be replanned.
            theirs = plan.recipient_id, plan.channel
            self._digest_times[theirs] = (
                None if theirs in self._digest_times else plan.decision.deliver_at
            )
        return self._opened[key]
