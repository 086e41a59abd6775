"""Indexes a recipient's unfinished deliveries, and the jobs that carry them."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    unfinished = sa.text("(status = 'waiting' OR status = 'queued')")
    op.create_index(
        "mailsvc_deliveries_waiting",
        "mailsvc_deliveries",
        ["recipient_id", "id"],
        sqlite_where=unfinished,
        postgresql_where=unfinished,
    )
    of_router = sa.text("substr(kind, 1, 13) = 'notification.' AND completed_at IS NULL")
    op.create_index(
        "mailsvc_jobs_of_router",
        "mailsvc_jobs",
        ["payload"],
        sqlite_where=of_router,
        postgresql_where=of_router,
    )
