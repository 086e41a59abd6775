"""Gives each section of the configuration cache a version of its own."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("mailsvc_cluster", sa.Column("section_versions", sa.Text(), nullable=True))
