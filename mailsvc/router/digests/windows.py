"""Digest windows: opens them, stores them, and lists those that are waiting.

A recipient has at most one open window for each channel, tenant and schedule.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from mailsvc.model.clock import to_datetime
from mailsvc.model.emails import Priority
from mailsvc.model.ids import new_id
from mailsvc.queue.queries.jobs import NewJob
from mailsvc.router.decision import Decision, Destination
from mailsvc.router.dispatch.jobs import batch_job
from mailsvc.router.dispatch.queries import load_groups, next_delivery_time
from mailsvc.router.limits.definition import overflow_period
from mailsvc.store.tables.notifications import windows

_WINDOWS = select(windows).where(windows.c.bundle_id.in_(bindparam("ids", expanding=True)))
_WINDOWS_OF = select(windows).where(windows.c.recipient_id.in_(bindparam("ids", expanding=True)))
_IS_WINDOW = windows.c.bundle_id == bindparam("bundle")
_UPDATE_WINDOW = update(windows).where(_IS_WINDOW)
_DELETE_WINDOW = delete(windows).where(_IS_WINDOW)


class Window(NamedTuple):
    """An open digest: a row of `mailsvc_digest_windows`."""

    bundle_id: str
    recipient_id: str
    channel: str
    schedule_key: str
    schedule: str
    closes_at: int
    tenant: str

    @property
    def destination(self) -> Destination:
        return Destination(self.recipient_id, self.channel, self.tenant)


class DigestRecord(Struct, frozen=True, kw_only=True):
    """A digest that is waiting."""

    id: str
    channel: str
    schedule: str | dict[str, str]
    items: int
    topics: list[str]
    #: After any quiet hours.
    deliver_at: datetime
    #: Whether it holds what was over a limit. `schedule` is then the limit's period.
    over_limit: bool = False
    tenant: str | None = None


def new_window(destination: Destination, decision: Decision, instant: int) -> tuple[Window, NewJob]:
    """The window for a `digest` decision, and the job that closes it. The caller stores both."""
    schedule, closes_at, id = decision.schedule, decision.closes_at, new_id(instant)
    assert schedule and closes_at
    written = msgspec.json.encode(schedule.to_json()).decode()
    to, channel, tenant = destination
    window = Window(id, to, channel, schedule.key, written, closes_at, tenant)
    return window, batch_job(channel, id, Priority.BULK, closes_at)


def waiting_digests(conn: Connection, recipient_id: str) -> list[DigestRecord]:
    """A recipient's open windows that hold something, soonest first."""
    own = windows_of(conn, [recipient_id])
    groups = load_groups(conn, [window.bundle_id for window in own])
    found = [
        DigestRecord(
            id=window.bundle_id,
            channel=window.channel,
            schedule=msgspec.json.decode(window.schedule),
            items=sum(group.size for group in groups[window.bundle_id]),
            topics=sorted({group.topic for group in groups[window.bundle_id]}),
            deliver_at=to_datetime(instant),
            over_limit=bool(overflow_period(window.schedule_key)),
            tenant=window.tenant or None,
        )
        for window in own
        if (instant := next_delivery_time(conn, window.bundle_id))
    ]
    return sorted(found, key=lambda digest: digest.deliver_at)


def load_windows(conn: Connection, ids: Collection[str]) -> dict[str, Window]:
    return {row[0]: Window(*row) for row in conn.execute(_WINDOWS, {"ids": list(ids)}).all()}


def windows_of(conn: Connection, recipient_ids: Collection[str]) -> list[Window]:
    return [Window(*row) for row in conn.execute(_WINDOWS_OF, {"ids": list(recipient_ids)}).all()]


def closing_times(open_windows: Sequence[Window]) -> dict[Destination, dict[str, int]]:
    """For each destination, the `open_windows` argument of `decide`."""
    found: dict[Destination, dict[str, int]] = {}
    for window in open_windows:
        found.setdefault(window.destination, {})[window.schedule_key] = window.closes_at
    return found


def insert_windows(conn: Connection, new: Sequence[Window]) -> None:
    if new:
        conn.execute(insert(windows), [window._asdict() for window in new])


def save_closing_time(conn: Connection, id: str, closes_at: int) -> None:
    conn.execute(_UPDATE_WINDOW, {"bundle": id, "closes_at": closes_at})


def delete_window(conn: Connection, id: str) -> None:
    conn.execute(_DELETE_WINDOW, {"bundle": id})
