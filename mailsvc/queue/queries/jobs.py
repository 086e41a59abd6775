"""Publishing, claiming and finishing jobs. Every write to a leased job checks its token."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, insert, select, text, update

from mailsvc.model.emails import Priority
from mailsvc.store.dialect import LEASE_NOW, Among, AnyOf, Utf8
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.base import Query
from mailsvc.store.tables.queue import EXPIRING, PENDING, PROCESSING, jobs
from mailsvc.store.transaction import Signal, current, lease_now, monotonic, now, signal


class NewJob(Struct, frozen=True, kw_only=True):
    kind: str
    #: Stored as JSON.
    payload: Any
    lane: str = ""
    priority: int = Priority.NORMAL
    #: None for now.
    due_at: int | None = None
    expires_at: int | None = None
    email_id: str | None = None
    session_db_id: int | None = None


@dataclass(slots=True)
class Job:
    id: int
    kind: str
    lane: str
    priority: int
    #: JSON.
    payload: bytes
    email_id: str | None
    expires_at: int | None
    #: The budget spent, counting the attempt under way.
    attempts: int
    token: int
    #: When the lease runs out on the monotonic clock; never later than the database has it.
    deadline: int = 0
    #: Whether `attempts` counts an attempt whose outcome is not yet recorded.
    charged: bool = False


JOB_COLUMNS = (
    jobs.c.id,
    jobs.c.kind,
    jobs.c.lane,
    jobs.c.priority,
    Utf8(jobs.c.payload),
    jobs.c.email_id,
    jobs.c.expires_at,
    jobs.c.attempts,
    jobs.c.lease_token,
)
_LEASE_UNTIL = LEASE_NOW + bindparam("lease")
_LEASE = {"status": "processing", "lease_token": bindparam("token"), "lease_until": _LEASE_UNTIL}
_IS_LEASED = (jobs.c.id == bindparam("job"), jobs.c.lease_token == bindparam("token"))
# The concatenation keeps the planner off the due index, which would read every job of the kind.
_KINDS = AnyOf(jobs.c.kind + "", bindparam("kinds"))
_IDS = AnyOf(jobs.c.id, bindparam("ids"))


def _leasing(chosen: Query, **changes: Any) -> Prepared:
    locked = chosen.limit(bindparam("most")).with_for_update(skip_locked=True).correlate(None)
    return Prepared(
        update(jobs)
        .where(Among(jobs.c.id, locked.scalar_subquery()))
        .values({**_LEASE, **changes})
        .returning(*JOB_COLUMNS)
    )


_INSERT = Prepared(insert(jobs))
_INSERT_LEASED = Prepared(insert(jobs).values(_LEASE).returning(*JOB_COLUMNS))
_CLAIM = _leasing(
    select(jobs.c.id)
    .where(
        text(PENDING),
        jobs.c.kind == bindparam("of_kind"),
        jobs.c.lane == bindparam("in_lane"),
        jobs.c.priority == bindparam("at_priority"),
        jobs.c.due_at <= bindparam("now"),
    )
    .order_by(jobs.c.due_at, jobs.c.id),
    attempts=jobs.c.attempts + 1,
    started_at=bindparam("now"),
)
_TAKE_ABANDONED = _leasing(
    select(jobs.c.id)
    .where(text(PROCESSING), jobs.c.lease_until <= LEASE_NOW, _KINDS)
    .order_by(jobs.c.lease_until)
)
_TAKE_EXPIRED = _leasing(
    select(jobs.c.id)
    .where(text(EXPIRING), jobs.c.expires_at <= bindparam("now"), _KINDS)
    .order_by(jobs.c.expires_at),
    started_at=bindparam("now"),
)
_RENEW = Prepared(
    update(jobs)
    .where(_IDS, AnyOf(jobs.c.lease_token, bindparam("tokens")))
    .values(lease_until=_LEASE_UNTIL)
    .returning(jobs.c.id, jobs.c.lease_token)
)
_LOCK = Prepared(select(jobs.c.id, jobs.c.lease_token).where(_IDS).with_for_update())
_UPDATE_IF_LEASED = Prepared(update(jobs).where(*_IS_LEASED))


def publish(conn: Connection, new: Sequence[NewJob]) -> None:
    if new:
        instant = now(conn)
        _INSERT.run_each(conn, [job_row(job, instant) for job in new])
        signal(conn, Signal.JOBS)
        due = (job for job in new if job.due_at is None or job.due_at <= instant)
        current(conn).published.update((job.kind, job.lane, int(job.priority)) for job in due)


def publish_one(conn: Connection, new: NewJob) -> int:
    """Returns the job's id."""
    signal(conn, Signal.JOBS)
    statement = insert(jobs).values(job_row(new, now(conn))).returning(jobs.c.id)
    return int(conn.execute(statement).scalar_one())


def publish_leased(conn: Connection, new: NewJob, lease: int) -> Job:
    """Publishes a job that is already leased to the caller, for inline delivery."""
    row = job_row(new, now(conn)) | {"started_at": now(conn)}
    # Wake the workers, so that one is ready to take over if the lease runs out.
    signal(conn, Signal.JOBS)
    return _lease(conn, _INSERT_LEASED, lease, row)[0]


def job_row(job: NewJob, instant: int) -> dict[str, Any]:
    return {
        "kind": job.kind,
        "lane": job.lane,
        "priority": int(job.priority),
        "due_at": instant if job.due_at is None else job.due_at,
        "expires_at": job.expires_at,
        "email_id": job.email_id,
        "session_db_id": job.session_db_id,
        "created_at": instant,
        "payload": msgspec.json.encode(job.payload).decode(),
    }


def claim_due(
    conn: Connection, kind: str, lane: str, priority: int, most: int, lease: int
) -> list[Job]:
    """Leases the longest-due jobs of one lane and priority, and charges each an attempt."""
    choice = {"of_kind": kind, "in_lane": lane, "at_priority": priority, "most": most}
    claimed = _lease(conn, _CLAIM, lease, choice | {"now": now(conn)})
    for job in claimed:
        job.charged = True
    return claimed


def take_abandoned(conn: Connection, kinds: Collection[str], most: int, lease: int) -> list[Job]:
    """Takes over leases that have run out, which fences off their former holders."""
    return _lease(conn, _TAKE_ABANDONED, lease, {"kinds": list(kinds), "most": most})


def take_expired(conn: Connection, kinds: Collection[str], most: int, lease: int) -> list[Job]:
    choice = {"kinds": list(kinds), "most": most, "now": now(conn)}
    return _lease(conn, _TAKE_EXPIRED, lease, choice)


def _lease(conn: Connection, statement: Prepared, lease: int, choice: dict[str, Any]) -> list[Job]:
    terms = {"token": secrets.randbits(62), "lease": lease, "lease_now": lease_now(conn)}
    deadline = monotonic(conn) + lease
    leased = [Job(*row) for row in statement.rows(conn, **terms, **choice)]
    for job in leased:
        job.deadline = deadline
    return sorted(leased, key=lambda job: job.id)


def renew_leases(conn: Connection, held: Collection[Job], lease: int) -> set[tuple[int, int]]:
    """Returns the (id, token) of those that were still held."""
    if not held:
        return set()
    terms = {
        "ids": [job.id for job in held],
        "tokens": list({job.token for job in held}),
        "lease": lease,
        "lease_now": lease_now(conn),
    }
    return {(id, token) for id, token in _RENEW.rows(conn, **terms)}


def lock_if_leased(conn: Connection, held: Collection[Job]) -> set[tuple[int, int]]:
    """The (id, token) of those still held. They stay so until the transaction ends."""
    found = _LOCK.rows(conn, ids=[job.id for job in held])
    return {(id, token) for id, token in found}


def update_if_leased(conn: Connection, changes: Sequence[tuple[Job, dict[str, Any]]]) -> None:
    """Each change sets the same columns."""
    rows = [{"job": job.id, "token": job.token, **values} for job, values in changes]
    _UPDATE_IF_LEASED.run_each(conn, rows)
