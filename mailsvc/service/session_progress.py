"""What has become of a session's emails, and waiting for the rest."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from mailsvc.model.emails import UNFINISHED, Status
from mailsvc.queue.queries.queue_state import session_number
from mailsvc.service.mail_service import MailService
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.emails import emails

#: Reported in place of `sent` when the provider only logs mail.
DROPPED = "dropped"


@dataclass(frozen=True, slots=True)
class SessionProgress:
    #: How many emails have each `reported_status`.
    counts: Counter[str]
    #: One example of an error, for each status that has any.
    reasons: dict[str, str]
    #: Whether all that is queued is held by a pause.
    paused: bool


def reported_status(mail: MailService, status: str, provider: str | None) -> str:
    """The status that commands show: `sending` counts as `queued`, and `sent` may be `DROPPED`."""
    active = mail.parts.selector.active_providers.get(provider or "")
    if status == Status.SENT and active and not active.delivers:
        return DROPPED
    return Status.QUEUED.value if status in UNFINISHED else str(status)


async def session_progress(mail: MailService, session_id: str) -> SessionProgress:
    counts: Counter[str] = Counter()
    reasons, held = {}, 0
    for group in await mail.core.database.read(_read_groups, session_id):
        status = reported_status(mail, group.status, group.provider)
        counts[status] += group.number
        if group.error:
            reasons[status] = group.error
        if group.status == Status.QUEUED and group.priority in mail.settings.paused:
            held += group.number
    return SessionProgress(counts, reasons, 0 < held == counts[Status.QUEUED])


async def follow_session(
    mail: MailService, session_id: str, wait_seconds: float
) -> AsyncIterator[SessionProgress]:
    """Polls until no email can go, or none has ended for `wait_seconds` of real time."""
    left, give_up_at = None, 0.0
    while True:
        asked_at = time.monotonic()
        found = await session_progress(mail, session_id)
        now = time.monotonic()
        yield found
        if found.counts[Status.QUEUED] != left:
            left, give_up_at = found.counts[Status.QUEUED], now + wait_seconds
        if not left or found.paused or now >= give_up_at:
            return
        # Counting a large session is slow, so poll less often to leave time for delivery.
        await asyncio.sleep(min(0.05 + 5 * (now - asked_at), 5))


def _read_groups(conn: Connection, session_id: str) -> Sequence[AnyRow]:
    """The `number` of emails, and one `error`, for each status, provider and priority."""
    group = (emails.c.status, emails.c.provider, emails.c.priority)
    query = select(*group, func.count().label("number"), func.max(emails.c.error).label("error"))
    in_session = emails.c.session_db_id == (session_number(conn, session_id) or 0)
    return conn.execute(query.where(in_session).group_by(*group)).all()
