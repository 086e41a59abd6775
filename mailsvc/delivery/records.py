"""An email's rows as callers read them, with the reason that a queued one is not going."""

from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import Connection

from mailsvc.config.queries import read_paused
from mailsvc.config.tenants import Tenant
from mailsvc.delivery.accept import route_of
from mailsvc.delivery.contents import Content
from mailsvc.delivery.queries import Email, EnvelopeRecipient
from mailsvc.delivery.search import Found, Timeline
from mailsvc.delivery.suppressions import without_reason
from mailsvc.mime.addresses import display
from mailsvc.model.callers import Caller
from mailsvc.model.clock import optional_datetime, to_datetime
from mailsvc.model.emails import (
    AttachmentRecord,
    AttemptRecord,
    EmailRecipient,
    EmailRecord,
    EmailSummary,
    EventRecord,
    Priority,
    ProviderTry,
    Status,
)
from mailsvc.model.message import Message
from mailsvc.model.times import format_duration
from mailsvc.providers.queries import read_health
from mailsvc.providers.selector import ProviderSelector
from mailsvc.providers.suspicion import REFUSALS_TO_HOLD
from mailsvc.queue.queries import parking
from mailsvc.store.tables.base import AnyRow


@dataclass(frozen=True, slots=True)
class Obstacle:
    reason: str
    #: No provider may carry the email, so it waits until an operator acts.
    is_stranded: bool = False


def stranded(selector: ProviderSelector, email: Email) -> Obstacle | None:
    reason = selector.why_stranded(route_of(email)) if email.status == Status.QUEUED else None
    return Obstacle(reason, is_stranded=True) if reason else None


def obstacle_to(
    conn: Connection, selector: ProviderSelector, email: Email, tenant: Tenant | None
) -> Obstacle | None:
    if email.status != Status.QUEUED:
        return None
    if obstacle := stranded(selector, email):
        return obstacle
    if tenant and tenant.rate and parking.is_parked(conn, email.id):
        return Obstacle(f"the tenant {tenant.id} is at its rate of {tenant.rate}")
    if email.priority in read_paused(conn):
        return Obstacle(f"the queue is paused for {Priority(email.priority).label} priority")
    health = read_health(conn)
    found = [health.get(provider.name) for provider in selector.eligible(route_of(email))]
    unavailable = [row for row in found if row and row.state in ("down", "held")]
    if len(unavailable) < len(found):
        return None
    return Obstacle("; ".join(map(_why_unavailable, unavailable)))


def _why_unavailable(health: AnyRow) -> str:
    if health.is_suspected:
        return (
            f"{health.provider} gave {REFUSALS_TO_HOLD} messages in a row the same refusal, and "
            f"its mail is held until one gets through: {health.error}"
        )
    return f"{health.provider} is {health.state}: {health.error}"


def summary(found: Found, obstacle: Obstacle | None, caller: Caller) -> EmailSummary:
    return EmailSummary(**_common(found, obstacle, caller))


def record(
    found: Found,
    recipients: list[EnvelopeRecipient],
    timeline: Timeline,
    shown: Content | Message | None,
    obstacle: Obstacle | None,
    caller: Caller,
    *,
    erased: bool,
) -> EmailRecord:
    email = found.email
    next_attempt_at = None if obstacle and obstacle.is_stranded else timeline.next_attempt_at
    return EmailRecord(
        **_common(found, obstacle, caller),
        html=shown.html if shown else None,
        text=shown.text if shown else None,
        headers=dict(shown.headers) if shown else None,
        attachments=_attachments(shown) if shown else None,
        expires_in=format_duration(email.expires_in),
        providers=email.providers.split(",") if email.providers else None,
        erased=erased,
        next_attempt_at=optional_datetime(next_attempt_at),
        waiting_reason=obstacle.reason if obstacle else None,
        recipients=[
            EmailRecipient(r.address, r.status, _visible_error(caller, r.reply)) for r in recipients
        ],
        attempts=[_attempt(row) for row in timeline.attempts],
        events=[
            EventRecord(row.type, to_datetime(row.created_at), row.address, row.detail)
            for row in timeline.events
        ],
    )


def _common(found: Found, obstacle: Obstacle | None, caller: Caller) -> dict[str, Any]:
    email = found.email
    addresses = email.read_addresses()
    return {
        "id": email.id,
        "from_": display(addresses.sender),
        **{f: [*map(display, getattr(addresses, f))] for f in ("to", "cc", "bcc", "reply_to")},
        "subject": email.subject if caller.reads_subjects else None,
        "created_at": to_datetime(email.created_at),
        "scheduled_at": optional_datetime(email.scheduled_at),
        "finished_at": optional_datetime(email.finished_at),
        "status": Status(email.status),
        "last_event": email.last_event,
        "attempt_count": email.attempt_count,
        "error": obstacle.reason
        if obstacle and obstacle.is_stranded
        else _visible_error(caller, email.error),
        "message_id": email.message_id,
        "priority": Priority(email.priority).label,
        "sensitive": email.sensitive,
        "session_id": found.session_id,
        "provider": email.provider,
        "tags": found.tags,
        "template": {"id": email.template, "locale": email.locale} if email.template else None,
        "tenant": email.tenant,
    }


def _visible_error(caller: Caller, error: str | None) -> str | None:
    """Suppressions are shared between tenants, so a tenant's key never sees the reason for one."""
    return without_reason(error) if caller.tenant else error


def _attachments(shown: Content | Message) -> list[AttachmentRecord]:
    if isinstance(shown, Content):
        return [
            AttachmentRecord(f.filename, f.content_type, f.content_id, f.size) for f in shown.files
        ]
    return [
        AttachmentRecord(file.filename, file.content_type, file.content_id, len(file.content))
        for file in shown.attachments
    ]


def _attempt(row: Any) -> AttemptRecord:
    return AttemptRecord(
        number=row.number,
        provider=row.provider,
        started_at=to_datetime(row.started_at),
        finished_at=optional_datetime(row.finished_at),
        outcome=row.outcome,
        reply=row.reply,
        failed_over=[ProviderTry(*tried) for tried in msgspec.json.decode(row.failed_over or "[]")],
        provider_message_id=row.provider_message_id,
    )
