"""Keeps reports that may have come before their attempt was recorded, and tries them again.

They wait in a table of their own, which one job works through. A job for each would fill the queue
with another application's events whenever a vendor's account is shared.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence

import msgspec
from sqlalchemy import Connection, bindparam, delete, func, select, update

from mailsvc.delivery.feedback.apply import Applied, apply_reports
from mailsvc.delivery.feedback.matching import Report
from mailsvc.delivery.status import Lifecycle
from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND
from mailsvc.model.emails import Priority
from mailsvc.providers.events.queries import count_unmatched
from mailsvc.queue.handler import Commit, Done, Handler, Outcome, Wait
from mailsvc.queue.queries import job_control, jobs
from mailsvc.queue.queries.jobs import Job, NewJob
from mailsvc.store.dialect import insert_or
from mailsvc.store.tables.feedback import waiting_reports
from mailsvc.store.transaction import now

LONGEST_WAIT = DAY
_BATCH = 100
_REPORT = msgspec.json.Decoder(Report)
_WAITING = waiting_reports.c


class WaitingReports(Handler[None]):
    kind = "feedback.match"
    slots = 1

    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle

    def apply_or_keep(self, conn: Connection, reports: Sequence[Report]) -> list[Applied]:
        """Applies the reports that match an email, and stores those that may match one later."""
        results = apply_reports(conn, self._lifecycle, reports)
        rows, dropped, instant = [], [], now(conn)
        for report, result in zip(reports, results, strict=True):
            if _may_yet_match(report, result):
                stored = msgspec.json.encode(report)
                rows.append(
                    {
                        "digest": hashlib.sha256(stored).hexdigest(),
                        "email_id": result.waits_for,
                        "created_at": instant,
                        "due_at": instant + SECOND,
                        "report": stored.decode(),
                    }
                )
            elif not result.recorded:
                dropped.append(report)
        if rows:
            conn.execute(insert_or(conn, waiting_reports).on_conflict_do_nothing(), rows)
            self._schedule_job(conn, instant + SECOND)
        _count_dropped(conn, dropped)
        return results

    def apply_for(self, conn: Connection, email_ids: Collection[str]) -> None:
        """Applies what waits for these emails now, so that a needless repeat does not begin.

        The rows are left for the job, which finds that they change nothing more.
        """
        stored = conn.scalars(select(_WAITING.report).where(_WAITING.email_id.in_(email_ids)))
        apply_reports(conn, self._lifecycle, [_REPORT.decode(report) for report in stored])

    async def run(self, job: Job, work: None) -> Commit:
        return Commit(self._try_due)

    def sweep(self, conn: Connection) -> None:
        if (due_at := _next_due(conn)) is not None:
            self._schedule_job(conn, due_at)

    def _try_due(self, conn: Connection) -> Outcome:
        instant = now(conn)
        due = select(waiting_reports).where(_WAITING.due_at <= instant).order_by(_WAITING.due_at)
        rows = conn.execute(due.limit(_BATCH).with_for_update(skip_locked=True)).all()
        reports = [_REPORT.decode(row.report) for row in rows]
        results = apply_reports(conn, self._lifecycle, reports)
        later, over, dropped = [], [], []
        for row, report, result in zip(rows, reports, results, strict=True):
            # One whose email is known has no deadline, so that a long outage does not lose it.
            has_time = result.waits_for or instant < row.created_at + LONGEST_WAIT
            if has_time and _may_yet_match(report, result):
                due_at = _next_try(row.created_at, instant, result)
                later.append({"which": row.digest, "due_at": due_at, "email_id": result.waits_for})
            else:
                over.append(row.digest)
                dropped += [] if result.recorded else [report]
        if later:
            conn.execute(
                update(waiting_reports).where(_WAITING.digest == bindparam("which")), later
            )
        conn.execute(delete(waiting_reports).where(_WAITING.digest.in_(over)))
        _count_dropped(conn, dropped)
        next_at = _next_due(conn)
        # A report that came while this job ran has queued another, and one is enough.
        if next_at is None or job_control.hasten_kind(conn, self.kind, next_at):
            return Done()
        return Wait(next_at)

    def _schedule_job(self, conn: Connection, instant: int) -> None:
        if not job_control.hasten_kind(conn, self.kind, instant):
            job = NewJob(kind=self.kind, payload={}, priority=Priority.HIGH, due_at=instant)
            jobs.publish(conn, [job])


def delete_older(conn: Connection, before: int, most: int) -> int:
    """For retention: drops the reports that no worker has come back to, and counts them."""
    old = select(_WAITING.digest).where(_WAITING.created_at < min(before, now(conn) - LONGEST_WAIT))
    digests = conn.scalars(old.limit(most).with_for_update(skip_locked=True)).all()
    if digests:
        deleted = delete(waiting_reports).where(_WAITING.digest.in_(digests))
        _count_dropped(
            conn, [*map(_REPORT.decode, conn.scalars(deleted.returning(_WAITING.report)))]
        )
    return len(digests)


def _may_yet_match(report: Report, result: Applied) -> bool:
    # A provider's id is stored only when the attempt is recorded, so it may match later. Our own id
    # is stored before sending, so a report with an unknown `email_id` never will.
    is_open = not report.email_id and bool(report.provider_message_id or report.message_ids)
    return bool(result.waits_for) or (is_open and not result.recorded)


def _next_try(created_at: int, instant: int, result: Applied) -> int:
    pause = max((instant - created_at) // 2, SECOND)
    if result.waits_for:
        return instant + min(pause, MINUTE)
    return min(instant + min(pause, HOUR), created_at + LONGEST_WAIT)


def _next_due(conn: Connection) -> int | None:
    due_at: int | None = conn.scalar(select(func.min(_WAITING.due_at)))
    return due_at


def _count_dropped(conn: Connection, dropped: Sequence[Report]) -> None:
    count_unmatched(conn, Counter(report.provider or "" for report in dropped))
