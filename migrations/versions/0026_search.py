"""Adds the index for searching emails. The service fills it as it runs, so this is quick."""

import sqlalchemy as sa
from alembic import op

from mailsvc.store.tables.base import KEY, SERIAL

revision = "0026"
down_revision = "0025"

_SQLITE = (
    """CREATE VIRTUAL TABLE mailsvc_search_index USING fts5(
        text, content = mailsvc_search_entries, content_rowid = id,
        tokenize = 'trigram case_sensitive 1', detail = none, columnsize = 0)""",
    "CREATE VIRTUAL TABLE mailsvc_search_terms USING fts5vocab(mailsvc_search_index, instance)",
    """CREATE TRIGGER mailsvc_search_added AFTER INSERT ON mailsvc_search_entries BEGIN
        INSERT INTO mailsvc_search_index (rowid, text) VALUES (new.id, new.text); END""",
    """CREATE TRIGGER mailsvc_search_removed AFTER DELETE ON mailsvc_search_entries BEGIN
        INSERT INTO mailsvc_search_index (mailsvc_search_index, rowid, text)
        VALUES ('delete', old.id, old.text); END""",
)
# pg_trgm would need the right to install it. Instead the text is written out from its first,
# second and third character, and cut into threes, which gives every trigram. Its length is a
# multiple of three, and it has no double quotes. The last space keeps the last piece from being
# empty, which a tsvector refuses.
_POSTGRES = (
    r"""CREATE INDEX mailsvc_search_index ON mailsvc_search_entries USING gin (array_to_tsvector(
        string_to_array(regexp_replace(text || substr(text, 2) || ' ' || substr(text, 3) || '   ',
        '(...)', E'\\1"', 'g'), '"'))) WITH (gin_pending_list_limit = 512)""",
)


def upgrade() -> None:
    op.add_column("mailsvc_emails", sa.Column("is_indexed", sa.Boolean(), nullable=True))
    waiting = sa.text("NOT coalesce(is_indexed, false)")
    op.create_index(
        "mailsvc_emails_not_indexed",
        "mailsvc_emails",
        ["id"],
        sqlite_where=waiting,
        postgresql_where=waiting,
    )
    op.create_table(
        "mailsvc_search_entries",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("email_id", KEY, nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["email_id"], ["mailsvc_emails.id"], ondelete="CASCADE"),
    )
    op.create_index(
        "mailsvc_search_entries_by_email", "mailsvc_search_entries", ["email_id"], unique=True
    )
    for statement in _SQLITE if op.get_bind().dialect.name == "sqlite" else _POSTGRES:
        op.execute(statement)
