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

#: The fate of mail taken by a provider that sends nothing.
DROPPED = "dropped"


@dataclass(frozen=True, slots=True)
class SessionProgress:
    #: By fate: a status, where `queued` takes in `sending`; or `DROPPED`.
    counts: Counter[str]
    #: One reason for each fate that has any.
    reasons: dict[str, str]
    #: Whether all that is queued is held by a pause.
    paused: bool


def fate_of(mail: MailService, status: str, provider: str | None) -> str:
    active = mail.parts.selector.active_providers.get(provider or "")
    if status == Status.SENT and active and not active.delivers:
        return DROPPED
    return Status.QUEUED.value if status in UNFINISHED else str(status)


async def session_progress(mail: MailService, session_id: str) -> SessionProgress:
    counts: Counter[str] = Counter()
    reasons, held = {}, 0
    for group in await mail.core.database.read(read_progress, session_id):
        fate = fate_of(mail, group.status, group.provider)
        counts[fate] += group.number
        if group.error:
            reasons[fate] = group.error
        if group.status == Status.QUEUED and group.priority in mail.settings.paused:
            held += group.number
    return SessionProgress(counts, reasons, 0 < held == counts[Status.QUEUED])


async def follow(
    mail: MailService, session_id: str, patience: float
) -> AsyncIterator[SessionProgress]:
    """Until nothing is left that could go, or no email has ended for `patience` real seconds."""
    left, give_up_at = None, 0.0
    while True:
        asked_at = time.monotonic()
        found = await session_progress(mail, session_id)
        now = time.monotonic()
        yield found
        if found.counts[Status.QUEUED] != left:
            left, give_up_at = found.counts[Status.QUEUED], now + patience
        if not left or found.paused or now >= give_up_at:
            return
        # Counting a large session is slow, so poll less often to leave time for delivery.
        await asyncio.sleep(min(0.05 + 5 * (now - asked_at), 5))


def read_progress(conn: Connection, label: str) -> Sequence[AnyRow]:
    """The `number` of emails, and one `error`, for each status, provider and priority."""
    group = (emails.c.status, emails.c.provider, emails.c.priority)
    query = select(*group, func.count().label("number"), func.max(emails.c.error).label("error"))
    in_session = emails.c.session_db_id == (session_number(conn, label) or 0)
    return conn.execute(query.where(in_session).group_by(*group)).all()
