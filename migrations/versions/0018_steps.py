"""Gives notifications steps, a schedule, a priority and a key to cancel by."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    for name, kind in (
        ("steps", sa.Text()),
        ("priority", sa.Text()),
        ("to_all", sa.Boolean()),
        ("scheduled_at", sa.BigInteger()),
        ("cancel_key", KEY),
        ("canceled_for", sa.Text()),
        ("tags", sa.Text()),
    ):
        op.add_column("mailsvc_notifications", sa.Column(name, kind, nullable=True))
    keyed = sa.text("cancel_key IS NOT NULL")
    op.create_index(
        "mailsvc_notifications_by_cancel_key",
        "mailsvc_notifications",
        ["cancel_key", "id"],
        sqlite_where=keyed,
        postgresql_where=keyed,
    )
    op.add_column("mailsvc_dedup_keys", sa.Column("notification_id", KEY, nullable=True))
    op.add_column("mailsvc_inbox", sa.Column("title", sa.Text(), nullable=True))
    op.add_column("mailsvc_inbox", sa.Column("body", sa.Text(), nullable=True))

    op.drop_index("mailsvc_deliveries_once", "mailsvc_deliveries")
    # SQLite can change a check only by copying the table.
    with op.batch_alter_table(
        "mailsvc_deliveries", table_kwargs={"sqlite_autoincrement": True}
    ) as deliveries:
        deliveries.add_column(
            sa.Column("step", sa.Integer(), nullable=False, server_default=sa.text("0"))
        )
        deliveries.add_column(sa.Column("due_at", sa.BigInteger(), nullable=True))
        deliveries.add_column(sa.Column("cancel_asked", sa.Boolean(), nullable=True))
        deliveries.drop_constraint("mailsvc_deliveries_decision", type_="check")
        deliveries.create_check_constraint(
            "mailsvc_deliveries_decision",
            "decision = 'send' OR decision = 'digest' OR decision = 'defer' OR "
            "decision = 'skip' OR decision = 'delay'",
        )
    op.create_index(
        "mailsvc_deliveries_once",
        "mailsvc_deliveries",
        ["recipient_id", "notification_id", "channel", "step"],
        unique=True,
    )
    delayed = sa.text("status = 'waiting' AND bundle_id IS NULL AND email_id IS NULL")
    op.create_index(
        "mailsvc_deliveries_delayed",
        "mailsvc_deliveries",
        ["notification_id", "due_at", "id"],
        sqlite_where=delayed,
        postgresql_where=delayed,
    )
