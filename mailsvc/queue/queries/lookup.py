"""Finding jobs by what they belong to: an email, a bundle of notifications, or a session."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, Exists, false, or_, select, text

from mailsvc.store.dialect import contains
from mailsvc.store.tables.queue import NOT_PROCESSED, OF_ROUTER, UNFINISHED, jobs


class FoundJob(NamedTuple):
    id: int
    status: str
    due_at: int


class _BundlePayload(msgspec.Struct):
    """The first field of the payload of every job that sends a bundle."""

    bundle_id: str


_FOUND = select(*jobs.c[FoundJob._fields])


def jobs_of_emails(conn: Connection, ids: Collection[str]) -> dict[str, FoundJob]:
    """Each email's waiting, running or dead job. An email has at most one."""
    query = _FOUND.add_columns(jobs.c.email_id).where(jobs.c.email_id.in_(ids), text(NOT_PROCESSED))
    return {row.email_id: FoundJob(*row[:3]) for row in conn.execute(query)} if ids else {}


def next_attempts(conn: Connection, email_ids: Collection[str]) -> dict[str, int]:
    """When each email is next due, for those whose job is waiting."""
    found = jobs_of_emails(conn, email_ids)
    return {id: job.due_at for id, job in found.items() if job.status == "pending"}


def jobs_of_bundles(conn: Connection, ids: Collection[str]) -> dict[str, FoundJob]:
    """Each bundle's unfinished job, found through the index on the router's payloads."""

    def find(condition: ColumnElement[bool]) -> dict[str, FoundJob]:
        rows = conn.execute(_FOUND.add_columns(jobs.c.payload).where(text(OF_ROUTER), condition))
        return {
            msgspec.json.decode(row.payload, type=_BundlePayload).bundle_id: FoundJob(*row[:3])
            for row in rows
        }

    payloads = {id: msgspec.json.encode(_BundlePayload(id)).decode() for id in ids}
    found = find(jobs.c.payload.in_(payloads.values())) if ids else {}
    # A job that has reached some of its addresses lists them after the bundle's id. That is rare.
    if others := [payloads[id].removesuffix("}") for id in payloads.keys() - found.keys()]:
        found |= find(or_(*(jobs.c.payload.startswith(start) for start in others)))
    return found


def router_jobs_with(conn: Connection, payload: object) -> Sequence[int]:
    """The ids of the router's unfinished jobs that have exactly this payload."""
    written = msgspec.json.encode(payload).decode()
    return conn.scalars(select(jobs.c.id).where(text(OF_ROUTER), jobs.c.payload == written)).all()


def jobs_containing(
    conn: Connection, texts: Collection[str], after: int, most: int
) -> Sequence[int]:
    """The ids of jobs whose payload or error contains one of `texts`. It scans the table."""
    columns = (jobs.c.payload, jobs.c.error)
    matches = or_(false(), *(contains(conn, column, each) for column in columns for each in texts))
    query = select(jobs.c.id).where(jobs.c.id > after, matches)
    return conn.scalars(query.order_by(jobs.c.id).limit(most)).all()


def payloads_of_kind(conn: Connection, kind: str) -> Sequence[str]:
    """The payloads of the waiting, running and dead jobs of one kind. It scans the table."""
    query = select(jobs.c.payload).where(jobs.c.kind == kind, text(NOT_PROCESSED))
    return conn.scalars(query).all()


def email_has_unfinished_job(email_id: ColumnElement[str]) -> Exists:
    """A condition for a query on another table."""
    unfinished = text("mailsvc_jobs.status IN ('pending', 'processing')")
    query = select(jobs.c.id).where(jobs.c.email_id == email_id, unfinished, text(NOT_PROCESSED))
    return query.exists()


def session_has_unfinished_job(session_db_id: ColumnElement[int]) -> Exists:
    """A condition for a query on another table."""
    query = select(jobs.c.session_db_id).where(jobs.c.session_db_id == session_db_id)
    return query.where(text(f"session_db_id IS NOT NULL AND {UNFINISHED}")).exists()
