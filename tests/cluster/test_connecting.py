"""URLs, TLS, passwords, the server's own defaults, and nodes that start together."""

import asyncio
import traceback

import asyncpg
import pytest
import trustme
from sqlalchemy import make_url, text

from mailsvc.model.errors import ConfigError
from tests.support import postgres
from tests.support.mail import hello, sql
from tests.support.ports import free_port
from tests.support.waiting import reaches

pytestmark = pytest.mark.only_on("postgresql")

PASSWORD, ESCAPED = "hunter2 @/:?#%+é", "hunter2%20%40%2F%3A%3F%23%25%2B%C3%A9"


@pytest.fixture(scope="module")
def guarded():
    """A server whose user `app` needs TLS and a password. Gives its address and its CA's file."""
    if not postgres.programs():
        pytest.skip(postgres.INSTALL)
    with postgres.PostgresServer(durable=False) as server:
        authority, data = trustme.CA(), server.folder / "data"
        authority.cert_pem.write_to_path(server.folder / "ca.pem")
        issued = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        for name in ("server.crt", "server.key"):
            issued.write_to_path(data / name)
            (data / name).chmod(0o600)
            postgres.hand_over(data / name)
        (data / "pg_hba.conf").write_text(
            "host all mailsvc 127.0.0.1/32 trust\nhostssl all app 127.0.0.1/32 scram-sha-256\n"
        )
        server.sql(f"CREATE USER app PASSWORD '{PASSWORD}'")
        server.sql("CREATE DATABASE app OWNER app")
        server.sql("ALTER SYSTEM SET ssl = on")
        server.stop()
        server.start()
        yield f"127.0.0.1:{server.port}/app", server.folder / "ca.pem"


@pytest.mark.parametrize(
    "url",
    [
        "postgres://app:{password}@{place}?sslmode=require&keepalives=1&connect_timeout=30",
        "postgresql+asyncpg://app:{password}@{place}?ssl=true&channel_binding=prefer",
        "postgresql://app@{place}?sslmode=verify-full&sslrootcert={ca}&password={password}",
        "postgresql://app:{password}@{place}?sslrootcert=system&target_session_attrs=read-write",
        "postgresql://app:{password}@{place}?sslmode=require&channel_binding=require",
        "postgresql://app:{password}@{place}?sslmode=verify-full&connect_timeout=0",
        "postgresql://app:{password}@{place}?schema=public&connection_limit=1&pool_timeout=0",
        "postgres://app:{password}@{place}?sslmode=no-verify&supa=base-pooler.x",
        "postgres://app:{password}@{place}?sslaccept=strict&currentSchema=public",
    ],
)
async def test_urls_as_hosts_hand_them_out_work(url, guarded, start, monkeypatch):
    place, ca = guarded
    monkeypatch.setenv("SSL_CERT_FILE", str(ca))
    mail = await start(database_url=url.format(password=ESCAPED, place=place, ca=ca))
    assert await sql(mail, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") == [(True,)]
    assert "hunter2" not in mail.core.database.backend.location


async def test_of_several_servers_the_one_that_answers_is_used(guarded, start, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    hosts = f"127.0.0.1:{free_port()},{guarded[0].removesuffix('/app')}"
    url = f"postgresql://app@/app?host={hosts}&target_session_attrs=read-write"
    assert await sql(await start(database_url=url), "SELECT current_user") == [("app",)]


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("app:hunter2@{place}?sslmode=require", "password authentication failed"),
        ("app@{place}?sslmode=require&password=hunter2", "password authentication failed"),
        ("app:{password}@{place}?sslmode=disable", "no encryption"),
        ("app:{password}@{place}?sslrootcert=system", "certificate verify failed"),
        ("app:{password}@{place}?sslmode=verify-full&sslrootcert=absent", "No such file"),
        ("app:{password}@{place}?sslmode=sure", "sslmode"),
        ("app:{password}@{place}?sslmode=require&colour=red", "colour.*take it out of the URL"),
        ("app:{password}@{place}?channel_binding=require", "sslrootcert=FILE, or take channel_b"),
        ("app:{password}@{place}?sslaccept=strict", "with sslrootcert=FILE$"),
        ("app:{password}@{place}?channel_binding=require&sslmode=disable", "needs TLS"),
        ("app:{password}@{place}?gssencmode=require", "in place of gssencmode"),
        ("app:{password}@{place}?schema=absent", "CREATE SCHEMA"),
        ("app:{password}@{place}?timeout=soon", "timeout must be seconds"),
        ("app:{password}@{place}?listen_port=70000", "listen_port must be a port"),
        ("app:{password}@{place}x", 'database "appx" does not exist'),
        ("app:{password}@127.0.0.1:{closed}/app", "cannot open the database"),
        ("app:a@hunter2@{place}", "write %40"),
        ("app:a@b/hunter2@{place}", "write %40"),
    ],
)
async def test_a_url_that_fails_says_why_and_hides_the_password(url, complaint, guarded, start):
    written = "postgresql://" + url.format(password=ESCAPED, place=guarded[0], closed=free_port())
    with pytest.raises(ConfigError, match=complaint) as refusal:
        await start(database_url=written)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
async def test_commits_are_durable_whatever_the_servers_defaults(
    default, used, start, postgres_server, database_url
):
    alter = f"ALTER DATABASE {make_url(database_url).database} SET"
    postgres_server.sql(f"{alter} synchronous_commit = {default}")
    postgres_server.sql(f"{alter} default_transaction_isolation = serializable")
    database = (await start()).core.database
    query = "SELECT current_setting('synchronous_commit'), current_setting('transaction_isolation')"
    assert await database.write(lambda c: c.execute(text(query)).one()) == (used, "read committed")


async def test_a_database_that_cannot_hold_unicode_is_refused(start, postgres_server):
    postgres_server.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(ConfigError, match="encoding is LATIN1"):
        await start(database_url=postgres_server.url("latin"))


async def test_nodes_may_start_together_on_an_empty_schema(start, postgres_server):
    url = postgres_server.new_database()
    postgres_server.sql("CREATE SCHEMA mail", url)
    nodes = await asyncio.gather(*(start(database_url=f"{url}?search_path=mail") for _ in range(4)))
    await reaches(nodes[0], (await nodes[3].send(**hello())).id, "sent")
    assert postgres_server.sql("SELECT count(*) FROM mail.mailsvc_emails", url) == "1"


async def test_the_advice_for_channel_binding_with_a_private_authority_works(guarded, start):
    place, ca = guarded
    url = f"postgresql://app:{ESCAPED}@{place}?sslmode=require"
    for mended in (url, f"{url}&channel_binding=require&sslrootcert={ca}"):
        assert await sql(await start(database_url=mended), "SELECT current_user") == [("app",)]


async def test_an_applications_url_serves_for_mail_and_for_backups(
    start, postgres_server, tmp_path
):
    url, schema = postgres_server.new_database(), '"Shop\'s mail"'
    postgres_server.sql(f"CREATE SCHEMA {schema}", url)
    options = "schema=Shop%27s%20mail&connection_limit=5&connect_timeout=0&timeout=30&work_mem=8MB"
    mail = await start(database_url=f"{url}?{options}")
    id = (await reaches(mail, (await mail.send(**hello())).id, "sent")).id
    assert postgres_server.sql(f"SELECT id FROM {schema}.mailsvc_emails", url) == id
    await mail.backups.create(tmp_path / "backup")
    assert id in (tmp_path / "backup/mailsvc.sql").read_text()


async def test_a_server_that_is_too_old_is_refused(start, monkeypatch):
    old = asyncpg.types.ServerVersion(10, 0, 23, "final", 0)
    monkeypatch.setattr(asyncpg.Connection, "get_server_version", lambda _: old)
    with pytest.raises(ConfigError, match="is PostgreSQL 10, and mailsvc needs 11 or newer"):
        await start()
