"""Lets a scheduled or delayed inbox item be listed by when it was added."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.add_column("mailsvc_inbox", sa.Column("late_key", KEY, nullable=True))
    late = sa.text("late_key IS NOT NULL")
    op.create_index(
        "mailsvc_inbox_late",
        "mailsvc_inbox",
        ["recipient_id", "late_key"],
        sqlite_where=late,
        postgresql_where=late,
    )
