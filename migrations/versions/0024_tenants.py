"""Adds tenants to emails, notifications and keys, and the `support` permission."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.create_table(
        "mailsvc_tenants",
        sa.Column("id", KEY, primary_key=True),
        sa.Column("definition", sa.Text(), nullable=False),
    )
    op.create_table(
        "mailsvc_tenant_rates",
        sa.Column("tenant", KEY, primary_key=True),
        sa.Column("spent", sa.Text(), nullable=False),
        sa.Column("job_id", sa.BigInteger(), nullable=True),
    )
    op.add_column("mailsvc_emails", sa.Column("tenant", KEY, nullable=True))
    _partial_index("emails", "tenant", "tenant IS NOT NULL")
    _partial_index("emails", "template", "template IS NOT NULL")
    op.add_column("mailsvc_preferences", sa.Column("tenant_switches", sa.Text(), nullable=True))
    for table in ("notifications", "deliveries", "digest_windows", "inbox"):
        op.add_column(f"mailsvc_{table}", _tenant())
    _partial_index("notifications", "tenant", "tenant <> ''")
    op.drop_index("mailsvc_digest_windows_one", "mailsvc_digest_windows")
    op.create_index(
        "mailsvc_digest_windows_one",
        "mailsvc_digest_windows",
        ["recipient_id", "channel", "tenant", "schedule_key"],
        unique=True,
    )
    with op.batch_alter_table("mailsvc_api_keys") as keys:
        keys.add_column(sa.Column("tenant", KEY, nullable=True))
        keys.drop_constraint("mailsvc_api_keys_permission", type_="check")
        keys.create_check_constraint(
            "mailsvc_api_keys_permission",
            "permission = 'sending_access' OR permission = 'read_only' OR "
            "permission = 'support' OR permission = 'full_access'",
        )
    _add_tenant_to_the_key_of_limits()


def _tenant() -> sa.Column[str]:
    return sa.Column("tenant", KEY, nullable=False, server_default="")


def _partial_index(table: str, column: str, where: str) -> None:
    op.create_index(
        f"mailsvc_{table}_by_{column}",
        f"mailsvc_{table}",
        [column, "id"],
        sqlite_where=sa.text(where),
        postgresql_where=sa.text(where),
    )


def _add_tenant_to_the_key_of_limits() -> None:
    op.execute("CREATE TABLE mailsvc_old_periods AS SELECT * FROM mailsvc_limit_periods")
    op.drop_table("mailsvc_limit_periods")
    op.create_table(
        "mailsvc_limit_periods",
        sa.Column("recipient_id", KEY, nullable=False),
        sa.Column("channel", KEY, nullable=False),
        _tenant(),
        sa.Column("length", sa.BigInteger(), nullable=False),
        sa.Column("ends_at", sa.BigInteger(), nullable=False),
        sa.Column("sent", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["recipient_id"], ["mailsvc_recipients.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("recipient_id", "channel", "tenant", "length"),
        sqlite_with_rowid=False,
    )
    op.create_index("mailsvc_limit_periods_ending", "mailsvc_limit_periods", ["ends_at"])
    names = "recipient_id, channel, length, ends_at, sent"
    op.execute(
        f"INSERT INTO mailsvc_limit_periods ({names}) SELECT {names} FROM mailsvc_old_periods"
    )
    op.drop_table("mailsvc_old_periods")
