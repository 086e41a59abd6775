"""The job queue."""

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Integer, text

from mailsvc.store.dialect import DatabaseNow
from mailsvc.store.tables.base import KEY, SERIAL, Model, column, index, one_of, table_of

PENDING = "status = 'pending'"
PROCESSING = "status = 'processing'"
PROCESSED = "status = 'processed'"
FAILED = "status = 'failed'"
UNFINISHED = "completed_at IS NULL"
# The `|| ''` hides from PostgreSQL that these conditions overlap the ones above. Otherwise, with
# statistics from an empty queue, it may use these indexes for a claim and sort the whole backlog.
EXPIRING = "status || '' = 'pending' AND expires_at IS NOT NULL"
OPEN = "status || '' <> 'processed'"
#: Starts the names of the lanes of parked jobs, which sort after all others.
PARKED = "~"
#: A query by `email_id` must include this condition, or it cannot use the partial index.
NOT_PROCESSED = "mailsvc_jobs.status <> 'processed'"
#: The router's unfinished jobs. Their short payloads are indexed, to find a job by bundle id.
OF_ROUTER = "substr(kind, 1, 13) = 'notification.' AND completed_at IS NULL"


class SessionRow(Model, table=True):
    """Gives a number to a caller's `session_id` label."""

    __tablename__ = "mailsvc_sessions"
    __table_args__ = (index("sessions_label", "label", unique=True),)

    id: int = column(SERIAL, primary_key=True)
    label: str = column(KEY)


class JobRow(Model, table=True):
    """Every column but `payload` has a default, so plain SQL can publish a bare send request."""

    __tablename__ = "mailsvc_jobs"
    __table_args__ = (
        one_of("jobs_status", ("pending", "processing", "processed", "failed")),
        CheckConstraint("priority BETWEEN 0 AND 2", name="mailsvc_jobs_priority"),
        CheckConstraint(f"({PROCESSING}) = (lease_token IS NOT NULL)", name="mailsvc_jobs_lease"),
        index("jobs_due", "kind", "lane", "priority", "due_at", "id", where=PENDING),
        index("jobs_expiring", "expires_at", where=EXPIRING),
        index("jobs_leased", "lease_until", where=PROCESSING),
        index("jobs_processed", "completed_at", where=PROCESSED),
        index("jobs_open", "id", where=OPEN),
        index("jobs_failed", "id", where=FAILED),
        index(
            "jobs_email",
            "email_id",
            where="email_id IS NOT NULL AND status <> 'processed'",
            unique=True,
        ),
        index("jobs_session", "session_db_id", where=f"session_db_id IS NOT NULL AND {UNFINISHED}"),
        index("jobs_of_router", "payload", where=OF_ROUTER),
        # An id that a dead letter was listed under must never come to mean another job.
        {"sqlite_autoincrement": True},
    )

    id: int = column(SERIAL, primary_key=True)
    kind: str = column(KEY, server_default="email.send")
    #: Jobs in one lane wait for the same thing, such as a provider or an endpoint.
    lane: str = column(KEY, server_default="")
    status: str = column(server_default="pending")
    priority: int = column(Integer, server_default=text("1"))
    due_at: int = column(BigInteger, server_default=text("0"))
    expires_at: int | None = column(BigInteger)
    email_id: str | None = column(KEY)
    session_db_id: int | None = column(BigInteger)
    #: The retry budget spent so far.
    attempts: int = column(Integer, server_default=text("0"))
    lease_token: int | None = column(BigInteger)
    lease_until: int | None = column(BigInteger)
    created_at: int = column(BigInteger, server_default=DatabaseNow())
    started_at: int | None = column(BigInteger)
    completed_at: int | None = column(BigInteger)
    error: str | None = column()
    payload: str = column()
    #: Set on a job whose session was canceled while it ran, so that it is not tried again.
    is_canceled: bool | None = column(Boolean)


sessions = table_of(SessionRow)
jobs = table_of(JobRow)
