"""What operators see of the queue: totals, open jobs, and how long due jobs have waited."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, or_, select, text

from mailsvc.model.clock import MINUTE
from mailsvc.queue.queries.lane_heads import LaneHead, read_lane_heads
from mailsvc.store.dialect import LEASE_NOW
from mailsvc.store.tables.base import AnyRow, Query
from mailsvc.store.tables.emails import emails
from mailsvc.store.tables.queue import (
    FAILED,
    OPEN,
    PENDING,
    PROCESSED,
    PROCESSING,
    UNFINISHED,
    jobs,
    sessions,
)
from mailsvc.store.transaction import lease_now, now

_STUCK_AFTER = 5 * MINUTE
_RECENT = 30 * MINUTE
#: Greylisting usually ends within five minutes, and is no cause for alarm.
_LONG_DEFERRED = 10 * MINUTE

#: All but the payload, which may hold content.
JOBS = select(*(c for c in jobs.c if c.name != "payload"), sessions.c.label).outerjoin(
    sessions, sessions.c.id == jobs.c.session_db_id
)


@dataclass(frozen=True, slots=True)
class Totals:
    pending: int
    processing: int
    failed: int
    stuck: int


@dataclass(frozen=True, slots=True)
class Snapshot:
    totals: Totals
    open_jobs: Sequence[AnyRow]
    recent: Sequence[AnyRow]
    busy_sessions: Sequence[int]


def _count(state: str) -> Query:
    return select(func.count()).select_from(jobs).where(text(state))


def read_totals(conn: Connection) -> Totals:
    stuck = or_(jobs.c.lease_until <= LEASE_NOW, jobs.c.started_at < now(conn) - _STUCK_AFTER)
    counts = (_count(PENDING), _count(PROCESSING), _count(FAILED), _count(PROCESSING).where(stuck))
    query = select(*(count.scalar_subquery() for count in counts))
    return Totals(*conn.execute(query, {"lease_now": lease_now(conn)}).one())


def read_snapshot(conn: Connection) -> Snapshot:
    open_jobs = JOBS.where(text(OPEN)).order_by(jobs.c.id).limit(100)
    recent = JOBS.where(text(PROCESSED), jobs.c.completed_at >= now(conn) - _RECENT)
    recent = recent.order_by(jobs.c.completed_at.desc(), jobs.c.id.desc()).limit(20)
    busy = select(jobs.c.session_db_id).where(text(f"session_db_id IS NOT NULL AND {UNFINISHED}"))
    return Snapshot(
        read_totals(conn),
        conn.execute(open_jobs).all(),
        conn.execute(recent).all(),
        conn.scalars(busy.distinct().order_by(jobs.c.session_db_id)).all(),
    )


def oldest_unfinished(conn: Connection, most: int) -> Sequence[AnyRow]:
    query = JOBS.where(text(OPEN), jobs.c.completed_at.is_(None))
    return conn.execute(query.order_by(jobs.c.id).limit(most)).all()


def count_deferred(conn: Connection) -> tuple[int, int | None]:
    """The emails that were first due over 10 minutes ago and wait for a retry, and since when."""
    first_due = jobs.c.expires_at - emails.c.expires_in
    query = (
        select(func.count(), func.min(first_due))
        .join_from(jobs, emails, emails.c.id == jobs.c.email_id)
        .where(text(f"mailsvc_jobs.{PENDING}"), jobs.c.error.is_not(None))
        .where(emails.c.attempt_count > 0, first_due < now(conn) - _LONG_DEFERRED)
    )
    count, since = conn.execute(query).one()
    return count, since


def failing_lanes(conn: Connection, kind: str) -> set[str]:
    """The lanes that have a dead letter, or a job whose last attempt failed."""
    query = select(jobs.c.lane).where(jobs.c.kind == kind, jobs.c.error.is_not(None)).distinct()
    states = (PENDING, PROCESSING, FAILED)
    return {lane for state in states for lane in conn.scalars(query.where(text(state)))}


def count_processing(conn: Connection, session_db_id: int) -> int:
    return int(conn.scalar(_count(PROCESSING).where(jobs.c.session_db_id == session_db_id)) or 0)


def count_live_leases(conn: Connection) -> int:
    """How many jobs are running under a lease that has not run out."""
    return int(conn.scalar(_count(PROCESSING).where(jobs.c.lease_until > now(conn))) or 0)


def lane_backlog(conn: Connection, kind: str, lane: str) -> tuple[int, int | None]:
    """The number of the lane's unfinished jobs, and when the oldest was made."""
    counted = select(func.count(), func.min(jobs.c.created_at))
    counted = counted.where(jobs.c.kind == kind, jobs.c.lane == lane)
    pending, running = (
        conn.execute(counted.where(text(status))).one() for status in (PENDING, PROCESSING)
    )
    return pending[0] + running[0], min(filter(None, (pending[1], running[1])), default=None)


def lane_failures(conn: Connection, kind: str, lane: str, most: int) -> list[AnyRow]:
    """The lane's unfinished and dead jobs whose last attempt failed, latest first."""
    failing = (
        select(jobs)
        .where(jobs.c.kind == kind, jobs.c.lane == lane)
        .where(jobs.c.error.is_not(None), jobs.c.started_at.is_not(None))
        .order_by(jobs.c.started_at.desc(), jobs.c.id.desc())
        .limit(most)
    )
    found = [
        row
        for status in (PENDING, PROCESSING, FAILED)
        for row in conn.execute(failing.where(text(status)))
    ]
    return sorted(found, key=lambda row: (row.started_at, row.id), reverse=True)[:most]


def session_number(conn: Connection, label: str) -> int | None:
    number: int | None = conn.scalar(select(sessions.c.id).where(sessions.c.label == label))
    return number


def session_labels(conn: Connection, numbers: Sequence[int]) -> dict[int, str]:
    query = select(sessions.c.id, sessions.c.label).where(sessions.c.id.in_(numbers))
    return dict(conn.execute(query).all())


def pending_by_lane(conn: Connection) -> Sequence[AnyRow]:
    """The kind, the lane and the number of its waiting jobs."""
    lane = (jobs.c.kind, jobs.c.lane)
    return conn.execute(select(*lane, func.count()).where(text(PENDING)).group_by(*lane)).all()


def longest_waits(conn: Connection, kinds: tuple[str, ...]) -> dict[str, int]:
    """For each kind, the milliseconds that its longest-due job has been due; 0 with none."""
    waits = dict.fromkeys(kinds, 0)
    for head in read_lane_heads(conn, kinds).heads:
        due_at = head.due_at or _created_at(conn, head)
        waits[head.kind] = max(waits[head.kind], now(conn) - due_at)
    return waits


def longest_retries(conn: Connection) -> dict[str, int]:
    """By kind, the milliseconds since the oldest email that waits for a retry was first due."""
    first_due = func.min(jobs.c.expires_at - emails.c.expires_in)
    retrying = (
        select(jobs.c.kind, first_due)
        .join(emails, emails.c.id == jobs.c.email_id)
        .where(text(f"mailsvc_jobs.{PENDING}"), jobs.c.error.is_not(None))
        .group_by(jobs.c.kind)
    )
    return {kind: now(conn) - due for kind, due in conn.execute(retrying) if due is not None}


def _created_at(conn: Connection, head: LaneHead) -> int:
    """A job published by plain SQL has no due time."""
    query = select(jobs.c.created_at).where(
        text(PENDING),
        jobs.c.kind == head.kind,
        jobs.c.lane == head.lane,
        jobs.c.priority == head.priority,
    )
    return int(conn.execute(query.order_by(jobs.c.due_at, jobs.c.id).limit(1)).scalar_one())
