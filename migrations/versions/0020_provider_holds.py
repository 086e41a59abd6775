"""Creates the table of providers whose mail is held."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "mailsvc_provider_holds",
        sa.Column("provider", KEY, nullable=False),
        sa.Column("refusals", sa.Text(), nullable=False),
        sa.Column("reply", sa.Text(), nullable=True),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("last_job", sa.BigInteger(), nullable=False),
        sa.Column("released", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("provider"),
    )
