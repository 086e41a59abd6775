"""A node and PostgreSQL lose each other, in every way, and it heals by itself."""

import asyncio
import socket
import threading
from contextlib import AsyncExitStack, suppress

import asyncpg
import pytest
from sqlalchemy import make_url, text
from sqlalchemy.util import await_

from mailsvc.config.queries import announce_change, save_setting
from mailsvc.model.errors import ConfigError, UnavailableError
from mailsvc.store.database import Database
from tests.support.mail import hello, sql
from tests.support.waiting import eventually, reaches

pytestmark = pytest.mark.only_on("postgresql")

CUT = """
SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid()
"""


class Link:
    """A way to the server. A connection that has hung stays open, and silent for ever."""

    def __init__(self, url):
        self._url = make_url(url)
        self._writers, self._tasks, self._hung = [], [], set()
        self.is_hanging = False
        self.passes_on_closes = True
        #: Hangs a connection once the client has sent these bytes, which still get through.
        self.hang_after = None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"{self._url.set(port=port)}?timeout=2&connect_timeout=2"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        await asyncio.gather(*self._tasks)

    def hang(self):
        self.is_hanging = True
        self._hung.update(self._writers)

    async def _join(self, from_client, to_client):
        self._tasks.append(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._url.port)
        self._writers += [to_client, to_server]
        if self.is_hanging:
            self._hung.update([to_client, to_server])
        await asyncio.gather(self._pump(from_client, to_server), self._pump(from_server, to_client))

    async def _pump(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                if writer not in self._hung:
                    writer.write(data)
                if self.hang_after and self.hang_after in data:
                    self.hang_after = None
                    self._hung.update(self._writers)
        if self.passes_on_closes and writer not in self._hung:
            writer.close()


@pytest.fixture
async def link(database_url):
    async with Link(database_url) as link:
        yield link


async def test_cut_connections_are_replaced_with_no_error(mail, postgres_server, database_url):
    await reaches(mail, (await mail.send(**hello())).id, "sent")
    assert int(postgres_server.sql(CUT, database_url)) >= 3
    await reaches(mail, (await mail.send(**hello())).id, "sent")


async def test_a_connection_that_was_told_goodbye_but_is_still_open_is_replaced(
    link, start, postgres_server, database_url
):
    mail = await start(database_url=link.url, worker=False)
    link.passes_on_closes = False
    await asyncio.to_thread(postgres_server.sql, CUT, database_url)
    await asyncio.sleep(0.05)
    await mail.ping()
    assert (await mail.send(**hello())).status == "queued"


async def test_what_was_signalled_while_the_listener_was_away_is_noticed(
    mail, start, smtp, postgres_server, database_url
):
    api = await start(worker=False)
    postgres_server.sql(CUT, database_url)
    await api.send(**hello())
    await api.settings.update(retries=7)
    # The clock stands still, so no periodic check can be what finds them.
    await eventually(lambda: smtp.messages and mail.settings.retries == 7)
    await api.send(**hello())
    await eventually(lambda: len(smtp.messages) == 2)


async def test_a_server_that_hangs_gives_errors_and_then_service_again(link, start, smtp):
    mail = await start(database_url=link.url)
    other = await start(worker=False)
    link.hang()
    for failure in await asyncio.gather(mail.send(**hello()), mail.ping(), return_exceptions=True):
        assert isinstance(failure, UnavailableError)
        assert "did not answer in time" in failure.message

    link.is_hanging = False
    # Only a new listener can hear of this.
    await other.settings.update(retries=7)
    await eventually(lambda: mail.settings.retries == 7)
    await reaches(mail, (await mail.send(**hello())).id, "sent")
    assert len(smtp.messages) == 1


async def test_a_commit_whose_answer_is_lost_is_not_run_again(link, start):
    mail = await start(database_url=link.url, worker=False)
    link.hang_after = b"COMMIT"
    with pytest.raises(UnavailableError):
        await mail.send(**hello(), idempotency_key="once")
    retried = await mail.send(**hello(), idempotency_key="once")
    assert await sql(mail, "SELECT id FROM mailsvc_emails") == [(retried.id,)]


async def test_a_server_that_hangs_holds_up_neither_a_start_nor_a_stop(link, start):
    mail = await start(database_url=link.url)
    link.hang()
    await mail.stop()
    with pytest.raises(ConfigError, match="did not answer in time"):
        await start(database_url=link.url)


async def test_a_database_that_was_read_only_for_a_while_takes_mail_again(
    start, postgres_server, database_url
):
    mail = await start(worker=False)
    alter = f"ALTER DATABASE {make_url(database_url).database} SET default_transaction_read_only"
    postgres_server.sql(f"{alter} = on")
    postgres_server.sql(CUT, database_url)
    with pytest.raises(UnavailableError, match="read-only"):
        await mail.send(**hello())
    # As after a failover, only a new connection finds it writable.
    postgres_server.sql(f"{alter} = off")
    assert (await mail.send(**hello())).status == "queued"


@pytest.mark.parametrize("within_a_statement", [False, True])
async def test_a_node_frozen_in_a_transaction_loses_its_locks(
    within_a_statement, start, database_url, clock
):
    url = f"{database_url}?timeout=2"
    mail = await start(database_url=url, worker=False)
    frozen, thaw = threading.Event(), threading.Event()

    def lock_and_freeze(conn):
        if frozen.is_set():
            return
        announce_change(conn)
        save_setting(conn, "retries", 1)
        if within_a_statement:
            await_(conn.connection.driver_connection.prepare("SELECT 1"))
        frozen.set()
        thaw.wait()
        conn.execute(text("SELECT 1"))

    async def other_node():
        async with AsyncExitStack() as running:
            database = Database(url, clock)
            running.push_async_callback(database.close)
            await database.open()
            with suppress(UnavailableError):
                await database.write(lock_and_freeze)

    async def pause():
        with suppress(UnavailableError):
            return await mail.queue.pause()

    # Its whole event loop stops, so none of its own timers can help.
    node = asyncio.create_task(asyncio.to_thread(asyncio.run, other_node()))
    try:
        await eventually(frozen.is_set)
        await eventually(pause)
    finally:
        thaw.set()
        await node
    assert await sql(mail, "SELECT name FROM mailsvc_settings") == []


async def test_connections_use_tcp_keepalive_at_both_ends(mail):
    def keepalive(conn):
        ours = conn.connection.driver_connection.socket
        theirs = conn.scalar(text("SHOW tcp_keepalives_idle"))
        return ours.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) > 0, theirs

    assert await mail.core.database.read(keepalive) == (True, "15")


async def test_a_session_cut_while_it_is_being_set_up_is_a_503(start, monkeypatch):
    async def cut(*_, **__):
        # What asyncpg raises when the server's goodbye comes between two statements.
        raise asyncpg.InternalClientError("cannot switch to state 15")

    mail = await start(worker=False)
    await mail.core.database.backend._reads.dispose()
    with monkeypatch.context() as patch:
        patch.setattr("mailsvc.store.postgres.connections._set_up", cut)
        with pytest.raises(UnavailableError):
            await mail.ping()
    await mail.ping()
