"""Gives recipients a salt for their links. Those who exist get none, so their links still work."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("mailsvc_recipients", sa.Column("link_salt", sa.Text(), nullable=True))
