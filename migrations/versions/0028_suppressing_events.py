"""Notes which of an email's events suppressed an address."""

import sqlalchemy as sa
from alembic import op

revision = "0028"
down_revision = "0027"


def upgrade() -> None:
    op.add_column("mailsvc_email_events", sa.Column("suppresses", sa.Boolean(), nullable=True))
