"""The job that sends a batch. Each channel has a job kind of its own."""

from msgspec import Struct

from mailsvc.model.emails import Priority
from mailsvc.queue.queries.jobs import NewJob


class BatchPayload(Struct, frozen=True, omit_defaults=True):
    bundle_id: str
    #: Fingerprints of the addresses that have received it. A retry leaves them out.
    reached: tuple[str, ...] = ()


def job_kind(channel: str) -> str:
    return f"notification.{channel}"


def priority_of(chosen: str | None, severity: str = "info") -> Priority:
    """The priority of a notification's jobs. `chosen` is its `priority` column."""
    return Priority.HIGH if severity == "critical" else Priority[(chosen or "normal").upper()]


def batch_job(
    channel: str,
    bundle_id: str,
    priority: Priority,
    due_at: int | None = None,
    session_db_id: int | None = None,
) -> NewJob:
    return NewJob(
        kind=job_kind(channel),
        payload=BatchPayload(bundle_id),
        priority=priority,
        due_at=due_at,
        session_db_id=session_db_id,
    )
