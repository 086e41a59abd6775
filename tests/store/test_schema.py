import asyncio

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import CheckConstraint, exc, inspect

from mailsvc import ConfigError
from mailsvc.store import schema
from mailsvc.store.database import Database
from tests.support.mail import HELLO, sql


async def test_the_migrations_make_exactly_the_declared_tables(mail):
    def differences(conn):
        # The search index has no declaration: it differs too much between the databases.
        def is_declared(name, *_):
            return not (name or "").startswith(("mailsvc_search_index", "mailsvc_search_terms"))

        options = {"version_table": schema.VERSION_TABLE, "include_name": is_declared}
        context = MigrationContext.configure(conn, opts=options)
        return compare_metadata(context, schema.metadata())

    assert await mail.core.database.read(differences) == []


@pytest.mark.only_on("sqlite")
async def test_the_migrations_keep_every_check_and_partial_index(mail):
    def compare(conn):
        found = inspect(conn)
        for name, table in schema.metadata().tables.items():
            checks = {str(c.sqltext) for c in table.constraints if isinstance(c, CheckConstraint)}
            assert {check["sqltext"] for check in found.get_check_constraints(name)} == checks
            assert {
                index["name"]: str(index["dialect_options"].get("sqlite_where"))
                for index in found.get_indexes(name)
            } == {i.name: str(i.dialect_options["sqlite"]["where"]) for i in table.indexes}

    await mail.core.database.read(compare)


@pytest.mark.parametrize("table", ["emails", "jobs", "email_recipients"])
async def test_the_database_refuses_a_state_that_does_not_exist(start, table):
    mail = await start(worker=False)
    await mail.send(**HELLO)
    with pytest.raises(exc.IntegrityError):
        await sql(mail, f"UPDATE mailsvc_{table} SET status = 'lost'")


async def test_an_email_cannot_have_two_unfinished_jobs(start):
    mail = await start(worker=False)
    result = await mail.send(**HELLO)
    with pytest.raises(exc.IntegrityError):
        await sql(
            mail, "INSERT INTO mailsvc_jobs (email_id, payload) VALUES (:id, '{}')", id=result.id
        )


async def test_a_database_from_a_newer_release_stops_the_start(start):
    await sql(await start(), "UPDATE mailsvc_schema SET version_num = '9999'")
    with pytest.raises(ConfigError, match="newer release"):
        await start()


async def test_several_may_open_an_empty_database_at_once(dialect, request, tmp_path, clock):
    url = f"sqlite:///{tmp_path}/new.db"
    if dialect == "postgresql":
        url = request.getfixturevalue("postgres_server").new_database()
    databases = [Database(url, clock) for _ in range(3)]
    try:
        await asyncio.gather(*(database.open() for database in databases))
        assert await databases[0].read(schema.current_revision) == schema.revisions()[-1]
    finally:
        for database in databases:
            await database.close()
