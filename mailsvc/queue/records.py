"""The queue's state and its dead letters, as callers read and choose them."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from mailsvc.model.requests import EmailFilter


class JobState(Struct, frozen=True, kw_only=True):
    id: int
    session_db_id: int | None
    session_id: str | None
    message_type: str
    status: str
    retry_count: int
    email_id: str | None
    created_at_epoch: int
    started_processing_at_epoch: int | None
    completed_at_epoch: int | None
    due_at_epoch: int
    priority: str
    error: str | None


class QueueTotals(Struct, frozen=True, kw_only=True, rename="camel"):
    messages: list[JobState]
    total_pending: int
    total_processing: int
    total_failed: int
    stuck_count: int


class QueueState(Struct, frozen=True, kw_only=True, rename="camel"):
    queue: QueueTotals
    recently_processed: list[JobState]
    sessions_with_pending_work: list[int]
    #: The priorities that are paused.
    paused: list[str]


class DeadLetter(Struct, frozen=True, kw_only=True):
    object: Literal["dead_letter"] = "dead_letter"
    id: int
    email_id: str | None
    error: str | None
    message_type: str
    session_id: str | None
    attempts: int
    failed_at: datetime | None


class DeadLetterChoice(EmailFilter, frozen=True):
    #: Of dead letters, or of their emails.
    ids: Annotated[list[int | str], Meta(max_length=1000)] | None = None
    all_: bool = field(default=False, name="all")
    #: Spares those that failed later, such as after a list of them was read.
    failed_until: str | None = None


class Replayed(Struct, frozen=True):
    replayed: int
    #: Their content has been erased.
    skipped: int


class Purged(Struct, frozen=True):
    purged: int


class Paused(Struct, frozen=True):
    paused: list[str]


class Processed(Struct, frozen=True):
    reaped: int
    expired: int
    made_due: int


class SessionCanceled(Struct, frozen=True):
    session_id: str
    canceled: int
    #: Too late for these: each may still arrive, but is not tried again.
    in_flight: int


class Stranded(Struct, frozen=True):
    """Waiting jobs that cannot go until an operator acts."""

    count: int
    reason: str


class DeadLetterTotal(Struct, frozen=True):
    count: int
    #: When the latest of them failed. As `failed_until`, it chooses just those that were counted.
    latest_at: datetime | None


class Deferred(Struct, frozen=True):
    """Emails that servers have been putting off for a while."""

    count: int
    #: When the oldest of them was first due.
    since: datetime
