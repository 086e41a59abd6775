"""Gives a suppression its scope, and records which emails can be unsubscribed from."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column(
        "mailsvc_suppressions", sa.Column("scope", sa.Text(), nullable=False, server_default="all")
    )
    op.add_column("mailsvc_emails", sa.Column("optional", sa.Boolean(), nullable=True))
