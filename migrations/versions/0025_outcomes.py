"""Counts emails by how they stand, starting with those that are already stored."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY

revision = "0025"
down_revision = "0024"

_STATUSES = ("sent", "failed", "suppressed")
_EVENTS = ("delivered", "bounced", "complained")
_COUNTS = ("accepted", *_STATUSES, *_EVENTS)
#: A gate is `[recipient, severity, [topic, …]]`. A digest of several topics counts under none.
_TOPIC = {
    "sqlite": "CASE json_array_length(gate, '$[2]') WHEN 1 THEN json_extract(gate, '$[2][0]') END",
    "postgresql": "CASE WHEN json_array_length(gate::json->2) = 1 THEN gate::json->2->>0 END",
}


def upgrade() -> None:
    op.create_table(
        "mailsvc_recent_outcomes",
        sa.Column("hour", sa.BigInteger(), primary_key=True),
        sa.Column("shard", sa.Integer(), primary_key=True),
        *(sa.Column(n, KEY, primary_key=True) for n in ("tenant", "template", "topic", "provider")),
        *_count_columns(),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "mailsvc_outcomes",
        sa.Column("dimension", KEY, primary_key=True),
        sa.Column("tenant", KEY, primary_key=True),
        sa.Column("width", sa.BigInteger(), primary_key=True),
        sa.Column("start", sa.BigInteger(), primary_key=True),
        sa.Column("key", KEY, primary_key=True),
        *_count_columns(),
        sqlite_with_rowid=False,
    )
    op.create_index("mailsvc_outcomes_by_age", "mailsvc_outcomes", ["width", "start"])
    having = [f"status = '{name}'" for name in _STATUSES]
    having += [f"last_event = '{name}'" for name in _EVENTS]
    op.get_bind().exec_driver_sql(f"""
        INSERT INTO mailsvc_recent_outcomes
            (hour, template, topic, provider, shard, tenant, {", ".join(_COUNTS)})
        SELECT created_at / 3600000 * 3600000, coalesce(template, ''),
            coalesce({_TOPIC[op.get_bind().dialect.name]}, ''), coalesce(provider, ''), 0, '',
            count(*), {", ".join(f"count(*) FILTER (WHERE {each})" for each in having)}
        FROM mailsvc_emails GROUP BY 1, 2, 3, 4
    """)


def _count_columns() -> list[sa.Column[int]]:
    """They go after the key, or the integrity check of SQLite 3.40 reports them as null."""
    return [sa.Column(name, sa.BigInteger(), nullable=False) for name in _COUNTS]
