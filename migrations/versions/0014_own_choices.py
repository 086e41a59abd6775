"""Stores what recipients choose for themselves, and when they unsubscribe."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("mailsvc_preferences", sa.Column("unsubscribe_times", sa.Text(), nullable=True))
    op.add_column("mailsvc_preferences", sa.Column("choices", sa.Text(), nullable=True))
