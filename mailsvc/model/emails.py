"""The states of an email, and the record of it that callers read."""

from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Any, Literal

from msgspec import Struct, field

from mailsvc.model import values
from mailsvc.model.requests import Tag


class Status(StrEnum):
    QUEUED = "queued"
    SENDING = "sending"
    SENT = "sent"
    FAILED = "failed"
    CANCELED = "canceled"
    SUPPRESSED = "suppressed"


UNFINISHED = (Status.QUEUED, Status.SENDING)


class RecipientStatus(StrEnum):
    PENDING = "pending"
    SENT = "sent"
    FAILED = "failed"
    CANCELED = "canceled"
    SUPPRESSED = "suppressed"
    DELIVERED = "delivered"
    BOUNCED = "bounced"
    COMPLAINED = "complained"


#: Recipient statuses that mean a provider accepted the message, even if it bounced later.
HANDED_OVER = frozenset({"sent", "delivered", "bounced", "complained"})
#: Recipient statuses that a retry of the email goes to.
MISSED = frozenset({"failed", "suppressed"})


class Priority(IntEnum):
    HIGH = 0
    NORMAL = 1
    BULK = 2

    @property
    def label(self) -> str:
        return self.name.lower()


class SendResult(Struct, frozen=True):
    id: str
    #: `queued`, `sent` or `suppressed`. A repeated request may also find it `canceled` or `failed`.
    status: Status


class BatchError(Struct, frozen=True):
    index: int
    message: str


class BatchResult(Struct, frozen=True, omit_defaults=True):
    data: list[SendResult]
    #: Only for a permissive batch.
    errors: list[BatchError] | None = None


class TestMailResult(Struct, frozen=True, kw_only=True):
    ok: bool
    id: str
    provider: str
    stage: str
    reply: str
    hint: str | None


class EmailRecipient(Struct, frozen=True):
    address: str
    status: str
    reply: str | None


class ProviderTry(Struct, frozen=True):
    provider: str
    reply: str


class AttemptRecord(Struct, frozen=True, kw_only=True):
    number: int
    provider: str
    started_at: datetime
    finished_at: datetime | None
    #: `sending`, `sent`, `partial`, `deferred`, `failed` or `unconfirmed`.
    outcome: str
    reply: str | None
    #: The providers that this attempt tried before `provider`.
    failed_over: list[ProviderTry]
    #: The id that `provider` gave to the message; the first, if it went in groups of recipients.
    provider_message_id: str | None = None


class EventRecord(Struct, frozen=True):
    """Something on the timeline other than an attempt: feedback, a replay or a cancel."""

    type: str
    created_at: datetime
    address: str | None
    detail: str | None


class AttachmentRecord(Struct, frozen=True):
    filename: str
    content_type: str
    content_id: str | None
    size: int


class EmailSummary(Struct, frozen=True, kw_only=True):
    object: Literal["email"] = "email"
    id: str
    from_: str = field(name="from")
    to: list[str]
    cc: list[str]
    bcc: list[str]
    reply_to: list[str]
    #: None for sensitive mail, and for a caller that may read no subjects.
    subject: str | None
    created_at: datetime
    scheduled_at: datetime | None
    finished_at: datetime | None
    status: Status
    last_event: str
    attempt_count: int
    error: str | None
    message_id: str
    priority: str
    sensitive: bool
    session_id: str | None
    #: The provider of the latest attempt.
    provider: str | None
    tags: list[Tag]
    template: dict[str, str | None] | None
    tenant: str | None = None


class EmailRecord(EmailSummary, frozen=True, kw_only=True):
    html: str | None
    text: str | None
    headers: dict[str, str] | None
    attachments: list[AttachmentRecord] | None
    expires_in: str
    providers: list[str] | None
    #: Whether the content has been erased, because it was sensitive or by retention.
    erased: bool
    next_attempt_at: datetime | None
    #: Why a queued email that is due has not gone: a pause, or no usable provider.
    waiting_reason: str | None = None
    recipients: list[EmailRecipient]
    attempts: list[AttemptRecord]
    events: list[EventRecord]


_PRIORITY = values.one_of(*(priority.label for priority in Priority))


def read_priority(value: Any, field: str) -> Priority:
    return Priority[_PRIORITY(value, field).upper()]
