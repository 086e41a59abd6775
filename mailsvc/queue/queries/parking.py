"""Parked jobs: pending, but in lanes that no worker looks at until they are moved back.

Each lane that a worker looks at adds to the cost of every claim. Parked ones add nothing.
"""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, text, update

from mailsvc.queue.queries import editing
from mailsvc.queue.queries.jobs import Job
from mailsvc.queue.queries.lane_moves import beside
from mailsvc.store.signals import Signal
from mailsvc.store.tables.emails import emails
from mailsvc.store.tables.queue import NOT_PROCESSED, PARKED, PENDING, jobs
from mailsvc.store.transaction import now, signal

#: Few enough that looking through them does not delay the other writes.
_MOST_LOOKED_AT = 500


class ParkedJob(NamedTuple):
    id: int
    priority: int
    email_id: str


def parked_lane(tenant: str) -> str:
    return PARKED + tenant


def is_parked_lane(lane: str) -> bool:
    return lane.startswith(PARKED)


def park_behind(conn: Connection, like: Job, tenant: str) -> None:
    """Parks the tenant's emails among the next due jobs in the lane and priority of `like`."""
    next_due = (
        select(jobs.c.id, jobs.c.email_id)
        .where(*beside(like), jobs.c.due_at <= now(conn))
        .order_by(jobs.c.due_at, jobs.c.id)
        .limit(_MOST_LOOKED_AT)
        .subquery()
    )
    # As a join, the planner may start from all of the tenant's emails.
    of_email = select(emails.c.tenant).where(emails.c.id == next_due.c.email_id).scalar_subquery()
    theirs = conn.scalars(select(next_due.c.id).where(of_email == tenant)).all()
    move_to_lanes(conn, dict.fromkeys(editing.lock_if_pending(conn, theirs), parked_lane(tenant)))


def first_parked(conn: Connection, kind: str, tenant: str, most: int) -> list[ParkedJob]:
    """The most urgent, and among those the longest due."""
    query = (
        select(*jobs.c[ParkedJob._fields])
        .where(text(PENDING), jobs.c.kind == kind, jobs.c.lane == parked_lane(tenant))
        .order_by(jobs.c.priority, jobs.c.due_at, jobs.c.id)
    )
    return [ParkedJob(*row) for row in conn.execute(query.limit(most))]


def move_to_lanes(conn: Connection, lanes: Mapping[int, str]) -> None:
    """`lanes` is by the ids of jobs that the caller has locked."""
    if lanes:
        rows = [{"job": id, "lane": lane} for id, lane in lanes.items()]
        conn.execute(update(jobs).where(jobs.c.id == bindparam("job")), rows)
        signal(conn, Signal.JOBS)


def is_parked(conn: Connection, email_id: str) -> bool:
    lane = conn.scalar(select(jobs.c.lane).where(jobs.c.email_id == email_id, text(NOT_PROCESSED)))
    return is_parked_lane(lane or "")
