"""The queue's handler for `email.send` jobs. It begins, runs and records attempts."""

import random
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.delivery import holding, queries
from mailsvc.delivery.accept import EMAIL_JOB, EmailStore, job_for, route_of
from mailsvc.delivery.attempt import (
    Attempt,
    AttemptRunner,
    AttemptStarter,
    record_attempts,
    reports_for,
)
from mailsvc.delivery.message_builder import is_large
from mailsvc.delivery.outcome import AttemptReport
from mailsvc.delivery.prepare import Draft, Preparer, without_content
from mailsvc.delivery.replay import reopen, replay_failed
from mailsvc.delivery.status import Lifecycle, end_pending, ended, save_changed
from mailsvc.model.callers import LOCAL
from mailsvc.model.clock import MINUTE
from mailsvc.model.emails import Priority, RecipientStatus, Status
from mailsvc.model.errors import InvalidRequestError, UnavailableError
from mailsvc.model.parsing import convert, decode_json
from mailsvc.model.requests import SendRequest
from mailsvc.providers.selector import ProviderSelector, Route
from mailsvc.queue.handler import Capacity, Commit, Dead, Done, Handler, Outcome, Retry, Wait
from mailsvc.queue.queries import job_control, jobs
from mailsvc.queue.queries.dead_letters import lock_dead_of_email
from mailsvc.queue.queries.jobs import Job
from mailsvc.queue.queries.lane_heads import LaneHead
from mailsvc.queue.queries.parking import is_parked_lane
from mailsvc.store.transaction import now

#: The lane of jobs that hold a whole send request, not an id. Applications insert them by SQL.
_RAW_REQUEST_LANE = ""
_WORKER_LOST = "the worker stopped, or lost its lease, before it could record an answer"
_SWEEP_BATCH = 1000
#: A test mail that is still unfinished after this long has lost its process.
_LONGEST_TEST = 30 * MINUTE


class EmailHandler(Handler[Attempt | None]):
    kind = EMAIL_JOB
    #: High, because the providers' connection limits are what really bounds it.
    slots = 2048

    def __init__(
        self,
        selector: ProviderSelector,
        preparer: Preparer,
        email_store: EmailStore,
        starter: AttemptStarter,
        attempt_runner: AttemptRunner,
        lifecycle: Lifecycle,
        *,
        has_worker: bool,
    ) -> None:
        self._selector = selector
        self._preparer = preparer
        self._email_store = email_store
        self._starter = starter
        self._attempt_runner = attempt_runner
        self._lifecycle = lifecycle
        self._has_worker = has_worker

    def lane_slots(self, lane: str) -> int:
        return 16 if lane == _RAW_REQUEST_LANE else self.slots

    def capacity(self, conn: Connection, lane: str, priority: int) -> Capacity:
        route = Route.of_lane(lane)
        if lane == _RAW_REQUEST_LANE or self._selector.is_outdated(route):
            return Capacity(self.slots)
        return self._selector.first_with_capacity(conn, route, priority)[1]

    def why_stranded(self, lane: str) -> str | None:
        route = Route.of_lane(lane)
        # A bare request, and mail in an outdated or parked lane, gets its real lane later.
        if lane == _RAW_REQUEST_LANE or self._selector.is_outdated(route) or is_parked_lane(lane):
            return None
        return self._selector.why_stranded(route)

    def urgency(self, head: LaneHead) -> int:
        # While every breaker is open, ignore priority. Otherwise one urgent message that always
        # fails would be chosen as every probe.
        route = Route.of_lane(head.lane)
        providers = self._selector.eligible(route)
        if route.held and all(p.suspicion.hold or p.breaker.is_open for p in providers):
            # After all other mail, and in no fixed order, so that each lane gets its probes.
            return len(Priority) + random.randrange(100)
        return 0 if all(provider.breaker.is_open for provider in providers) else head.priority

    def start(self, conn: Connection, jobs: Sequence[Job]) -> Sequence[Attempt | Outcome | None]:
        if self._selector.is_outdated(Route.of_lane(jobs[0].lane)):
            return self._move_lanes(conn, jobs)
        kept = holding.keep_back(conn, self._selector, jobs)
        going = [job for job in jobs if job.email_id and job.id not in kept]
        started = iter(self._starter.start(conn, going) if going else ())
        return [kept.get(job.id) or (next(started) if job.email_id else None) for job in jobs]

    async def run(self, job: Job, work: Attempt | None) -> Outcome | Commit:
        if work:
            return await self._attempt_runner.run(work, job)
        try:
            draft = await self._preparer.prepare(
                convert(decode_json(job.payload), SendRequest), LOCAL
            )
        except InvalidRequestError as error:
            return Dead(f"the job is not a valid send request: {without_content(error)}")
        except UnavailableError as error:
            return Retry(error.message)
        return Commit(partial(self._adopt, job, draft), heavy=is_large(draft.email))

    def finish(self, conn: Connection, results: Sequence[tuple[Job, Outcome]]) -> Sequence[Outcome]:
        for job, outcome in results:
            if outcome.detail and outcome.detail.verdicts:
                holding.follow_verdicts(conn, job, outcome.detail)
        reports: list[AttemptReport] = [outcome.detail for _, outcome in results if outcome.detail]
        for name in {name for report in reports for name, _ in report.tries}:
            if provider := self._selector.active_providers.get(name):
                provider.publish_health(conn)
                if not self._has_worker:
                    provider.release_rate_lease(conn)
        endings = [(job.email_id, outcome) for job, outcome in results]
        return record_attempts(conn, self._lifecycle, endings)

    def abandoned(self, conn: Connection, job: Job) -> Outcome:
        if known := self._attempt_runner.cut_short.get((job.id, job.token)):
            return known.outcome(now(conn))
        report = reports_for(conn, [job.email_id or ""]).get(job.email_id or "")
        if report is None:
            return super().abandoned(conn, job)
        if report.email.status != Status.SENDING:
            # An inline sender died between attempts, so nothing was sent and no retry is spent.
            return Wait(now(conn), report.email.error)
        outcome = _as_unconfirmed(report, now(conn))
        return Retry(outcome.error, 0, report) if isinstance(outcome, Retry) else outcome

    def canceled(self, conn: Connection, jobs: Sequence[Job]) -> None:
        self.mark_canceled(conn, [job.email_id for job in jobs if job.email_id])

    def mark_canceled(self, conn: Connection, ids: Collection[str]) -> None:
        """For emails whose waiting jobs have been deleted in this transaction."""
        recipients, changes = queries.load_recipients(conn, ids), []
        for email in queries.load_emails(conn, ids).values():
            after = end_pending(recipients[email.id], RecipientStatus.CANCELED, "canceled")
            save_changed(conn, recipients[email.id], after)
            over = ended(email, after, now(conn))
            changes.append(
                (email, over if over.status == Status.SENT else replace(over, error=None))
            )
        self._lifecycle.change(conn, changes)
        # These stay `sent`, so no change of status puts the cancel on their timelines.
        event = {"type": "canceled", "created_at": now(conn), "address": None}
        partly_sent = (after for _, after in changes if after.status == Status.SENT)
        queries.insert_events(
            conn, [event | {"email_id": e.id, "detail": e.error} for e in partly_sent]
        )

    def replay(self, conn: Connection, jobs: Sequence[Job]) -> Mapping[int, int | None]:
        expiries = replay_failed(conn, self._lifecycle, [j.email_id for j in jobs if j.email_id])
        return {
            job.id: expiries.get(job.email_id or "")
            for job in jobs
            if job.email_id is None or job.email_id in expiries
        }

    def reopen(self, conn: Connection, id: str) -> int:
        """Queues an ended email again for those whom it missed, and gives its new expiry."""
        return reopen(conn, self._lifecycle, self._email_store.screen, id)

    def sweep(self, conn: Connection) -> None:
        orphans = queries.unfinished_without_job(conn, _SWEEP_BATCH)
        tests = [e.id for e in orphans if e.is_test and e.created_at < now(conn) - _LONGEST_TEST]
        record_attempts(conn, self._lifecycle, [(id, Dead(_WORKER_LOST)) for id in tests])
        while orphans := [email for email in orphans if not email.is_test]:
            reports = reports_for(conn, [e.id for e in orphans if e.status == "sending"])
            unconfirmed_ones = [
                (id, _as_unconfirmed(report, now(conn))) for id, report in reports.items()
            ]
            record_attempts(conn, self._lifecycle, unconfirmed_ones)
            over = {id for id, outcome in unconfirmed_ones if isinstance(outcome, Dead | Done)}
            for email in orphans:
                job_control.delete_jobs(conn, [j.id for j in lock_dead_of_email(conn, email.id)])
            jobs.publish(conn, [job_for(e, route_of(e)) for e in orphans if e.id not in over])
            orphans = queries.unfinished_without_job(conn, _SWEEP_BATCH)

    def _move_lanes(self, conn: Connection, held: Sequence[Job]) -> list[Outcome]:
        """Moves jobs to their right lanes, after a change to the providers' `from_domains`."""
        found = queries.load_emails(conn, [job.email_id or "" for job in held])
        lanes = {id: self._selector.resolve(route_of(email)).lane for id, email in found.items()}
        moves = [(job, {"lane": lanes.get(job.email_id or "", _RAW_REQUEST_LANE)}) for job in held]
        jobs.update_if_leased(conn, moves)
        return [Wait(now(conn))] * len(held)

    def _adopt(self, job: Job, draft: Draft, conn: Connection) -> Outcome:
        """Makes the row for a bare request, and rewrites its job to hold that row's id."""
        [email] = self._email_store.store(conn, [draft])
        job_control.rewrite(conn, job.id, job_for(email, draft.route))
        return Wait(email.date) if email.status == Status.QUEUED else Done()


def _as_unconfirmed(report: AttemptReport, instant: int) -> Outcome:
    report.unconfirmed, report.interruption = True, _WORKER_LOST
    return report.outcome(instant)
