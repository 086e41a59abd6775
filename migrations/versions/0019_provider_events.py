"""Creates the tables for providers' events."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "mailsvc_event_sources",
        sa.Column("provider", KEY, nullable=False),
        sa.Column("salt", sa.Text()),
        sa.Column("last_event_at", sa.BigInteger()),
        sa.Column("unmatched", sa.BigInteger()),
        sa.PrimaryKeyConstraint("provider"),
    )
    op.create_table(
        "mailsvc_waiting_reports",
        sa.Column("digest", KEY, nullable=False),
        sa.Column("email_id", KEY),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.Column("report", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_index("mailsvc_waiting_reports_due", "mailsvc_waiting_reports", ["due_at"])
    has_email = sa.text("email_id IS NOT NULL")
    op.create_index(
        "mailsvc_waiting_reports_by_email",
        "mailsvc_waiting_reports",
        ["email_id"],
        sqlite_where=has_email,
        postgresql_where=has_email,
    )
    op.create_table(
        "mailsvc_event_nonces",
        sa.Column("nonce", KEY, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("nonce"),
        sqlite_with_rowid=False,
    )
    op.create_index("mailsvc_event_nonces_by_age", "mailsvc_event_nonces", ["created_at"])
