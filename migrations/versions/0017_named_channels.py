"""Stores named channels, and each recipient's own data."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_table(
        "mailsvc_channels",
        sa.Column("name", KEY, nullable=False),
        sa.Column("title", sa.Text(), nullable=True),
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("sealed_url", sa.LargeBinary(), nullable=True),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.add_column("mailsvc_recipients", sa.Column("data", sa.Text(), nullable=True))
