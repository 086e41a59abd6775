"""Stores how many messages each recipient has had in a limit's period."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.create_table(
        "mailsvc_limit_periods",
        sa.Column("recipient_id", KEY, nullable=False),
        sa.Column("channel", KEY, nullable=False),
        sa.Column("length", sa.BigInteger(), nullable=False),
        sa.Column("ends_at", sa.BigInteger(), nullable=False),
        sa.Column("sent", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["recipient_id"], ["mailsvc_recipients.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("recipient_id", "channel", "length"),
        sqlite_with_rowid=False,
    )
    op.create_index("mailsvc_limit_periods_ending", "mailsvc_limit_periods", ["ends_at"])
    op.add_column("mailsvc_deliveries", sa.Column("limit_mark", sa.Text(), nullable=True))
