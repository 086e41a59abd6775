"""Webhook endpoints, and the jobs in their lanes."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, select, text, update

from mailsvc.model.paging import Page, Paging
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.emails import tags
from mailsvc.store.tables.queue import FAILED, PENDING, PROCESSING, jobs
from mailsvc.store.tables.webhooks import webhooks

#: The kind of an event's job. Its lane is the webhook's id.
KIND = "webhook.event"

_IN_LANE = (jobs.c.kind == KIND, jobs.c.lane == bindparam("webhook"))
_TAGS = (
    select(tags.c.name, tags.c.value)
    .where(tags.c.email_id == bindparam("email"))
    .order_by(tags.c.position)
)


def read_webhooks(conn: Connection) -> list[AnyRow]:
    return list(conn.execute(select(webhooks)))


def read_webhook(conn: Connection, id: str) -> AnyRow | None:
    return conn.execute(select(webhooks).where(webhooks.c.id == id)).first()


def list_webhooks(conn: Connection, paging: Paging) -> Page[AnyRow]:
    return read_page(conn, select(webhooks), webhooks.c.id, paging)


def count_webhooks(conn: Connection) -> int:
    return conn.execute(select(func.count()).select_from(webhooks)).scalar_one()


def insert_webhook(conn: Connection, **columns: Any) -> None:
    conn.execute(insert(webhooks).values(columns))


def update_webhook(conn: Connection, id: str, **columns: Any) -> None:
    conn.execute(update(webhooks).where(webhooks.c.id == id).values(columns))


def delete_webhook(conn: Connection, id: str) -> None:
    conn.execute(delete(webhooks).where(webhooks.c.id == id))


def drop_jobs(conn: Connection, id: str) -> None:
    """Deletes the lane's waiting jobs and dead letters."""
    for state in (PENDING, FAILED):
        conn.execute(delete(jobs).where(text(state), *_IN_LANE), {"webhook": id})


def count_jobs(conn: Connection, id: str) -> tuple[int, int, int | None]:
    """Those unfinished, those dead, and when the oldest unfinished one was made."""
    counted = select(func.count(), func.min(jobs.c.created_at)).where(*_IN_LANE)
    pending, running, dead = (
        conn.execute(counted.where(text(state)), {"webhook": id}).one()
        for state in (PENDING, PROCESSING, FAILED)
    )
    oldest = min(filter(None, (pending[1], running[1])), default=None)
    return pending[0] + running[0], dead[0], oldest


def failing_jobs(conn: Connection, id: str, most: int) -> list[AnyRow]:
    """The unfinished and dead jobs whose last attempt failed, latest first."""
    failing = (
        select(jobs)
        .where(*_IN_LANE, jobs.c.error.is_not(None), jobs.c.started_at.is_not(None))
        .order_by(jobs.c.started_at.desc(), jobs.c.id.desc())
        .limit(most)
    )
    found = [
        row
        for state in (PENDING, PROCESSING, FAILED)
        for row in conn.execute(failing.where(text(state)), {"webhook": id})
    ]
    return sorted(found, key=lambda row: (row.started_at, row.id), reverse=True)[:most]


def replace_payloads(conn: Connection, payloads: Mapping[int, str]) -> None:
    """By job id. The caller has the jobs locked."""
    if payloads:
        rows = [{"job": id, "payload": payload} for id, payload in payloads.items()]
        conn.execute(update(jobs).where(jobs.c.id == bindparam("job")), rows)


def read_tags(conn: Connection, email_id: str) -> dict[str, str]:
    return dict(conn.execute(_TAGS, {"email": email_id}).all())
