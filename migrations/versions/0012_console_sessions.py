"""Creates the table of console sessions."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "mailsvc_console_sessions",
        sa.Column("digest", KEY, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
