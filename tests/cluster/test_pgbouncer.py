"""Behind a real PgBouncer in transaction mode."""

import asyncio

import pytest
from sqlalchemy import make_url, text

from tests.support import pgbouncer
from tests.support.mail import drained, hello, send_many, sql
from tests.support.waiting import eventually

pytestmark = [pytest.mark.only_on("postgresql"), pytest.mark.every_version]


@pytest.fixture
def pooled(postgres_server):
    """Gives the URL that reaches a database through the pooler."""
    if not pgbouncer.program():
        pytest.skip(pgbouncer.INSTALL)
    with pgbouncer.pgbouncer(postgres_server) as port:
        yield lambda url: str(make_url(url).set(port=port))


async def test_nodes_migrate_and_send_each_message_once(pooled, start, smtp, postgres_server):
    url = f"{pooled(postgres_server.new_database())}?listen_port={postgres_server.port}"
    api, *workers = await asyncio.gather(*(start(database_url=url, worker=w) for w in (0, 1, 1)))
    # The clock stands still, so only a signal can wake the workers.
    await send_many(api, 60)
    await drained(api)
    assert sorted(int(message.parsed["Subject"]) for message in smtp.messages) == list(range(60))
    await api.queue.pause()
    await eventually(lambda: all(worker.settings.paused for worker in workers))


async def test_with_no_way_to_listen_it_warns_and_finds_work_by_itself(
    pooled, start, smtp, database_url, clock, caplog
):
    await start(database_url=pooled(database_url))
    api = await start(database_url=pooled(database_url), worker=False)
    assert "add listen_host or listen_port" in caplog.text
    await api.send(**hello())
    await eventually(lambda: smtp.messages, advancing=clock)


async def test_settings_hold_in_each_transaction_and_leak_to_nobody(
    pooled, start, postgres_server, database_url
):
    name = make_url(database_url).database
    postgres_server.sql(f"ALTER DATABASE {name} SET synchronous_commit = off")
    mail = await start(database_url=pooled(database_url))
    await send_many(mail, 5)
    query = """
    SELECT current_setting('synchronous_commit'), current_setting('enable_seqscan'),
        current_setting('idle_in_transaction_session_timeout'),
        (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_listening_channels())
    """
    for _ in range(4):
        assert await sql(mail, query) == [("on", "off", "10s", 0, 0)]
        assert (
            await asyncio.to_thread(postgres_server.sql, query, pooled(database_url))
            == "off|on|0|0|0"
        )
    isolation = text("SHOW transaction_isolation")
    assert await mail.core.database.read(lambda conn: conn.scalar(isolation)) == "repeatable read"


async def test_the_urls_schema_is_used_through_the_pooler(pooled, start, postgres_server):
    url = postgres_server.new_database()
    postgres_server.sql("CREATE SCHEMA mail", url)
    await send_many(await start(database_url=f"{pooled(url)}?pgbouncer=true&schema=mail"), 1)
    assert postgres_server.sql("SELECT count(*) FROM mail.mailsvc_emails", url) == "1"
