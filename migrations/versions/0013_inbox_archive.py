"""Lets inbox items be archived, and gives new ones the position that a stream resumes from."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("mailsvc_inbox", sa.Column("archived_at", sa.BigInteger(), nullable=True))
    op.add_column("mailsvc_inbox", sa.Column("position", sa.BigInteger(), nullable=True))
    positioned = sa.text("position IS NOT NULL")
    op.create_index(
        "mailsvc_inbox_in_order",
        "mailsvc_inbox",
        ["recipient_id", "position"],
        sqlite_where=positioned,
        postgresql_where=positioned,
    )
