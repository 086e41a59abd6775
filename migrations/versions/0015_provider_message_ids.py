"""Stores and indexes the ids that providers give to messages."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("mailsvc_attempts", sa.Column("provider_message_id", KEY, nullable=True))
    has_one = sa.text("provider_message_id IS NOT NULL")
    op.create_index(
        "mailsvc_attempts_by_provider_id",
        "mailsvc_attempts",
        ["provider_message_id"],
        sqlite_where=has_one,
        postgresql_where=has_one,
    )
    op.create_table(
        "mailsvc_further_ids",
        sa.Column("email_id", KEY, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("provider", KEY, nullable=False),
        sa.Column("provider_message_id", KEY, nullable=False),
        sa.ForeignKeyConstraint(["email_id"], ["mailsvc_emails.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("email_id", "number", "provider", "provider_message_id"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "mailsvc_further_ids_by_provider_id", "mailsvc_further_ids", ["provider_message_id"]
    )
