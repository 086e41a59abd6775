"""Keeps templates' earlier versions and examples, and lets a running job be canceled."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY, SERIAL

revision = "0027"
down_revision = "0026"


def upgrade() -> None:
    op.add_column("mailsvc_jobs", sa.Column("is_canceled", sa.Boolean(), nullable=True))
    op.add_column("mailsvc_templates", sa.Column("example", sa.Text(), nullable=True))
    op.create_table(
        "mailsvc_template_versions",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("name", KEY, nullable=False),
        sa.Column("locale", KEY, nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("example", sa.Text(), nullable=True),
        sa.Column("replaced_at", sa.BigInteger(), nullable=False),
        sa.Column("replaced_by", sa.Text(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "mailsvc_template_versions_by_name", "mailsvc_template_versions", ["name", "locale", "id"]
    )
