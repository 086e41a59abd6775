"""`/readyz` while the database can be read but not written."""

import asyncio
import resource

import pytest
from sqlalchemy import make_url

from mailsvc.model.clock import MINUTE
from tests.support.mail import count_rows, hello, sql, statements_of
from tests.support.waiting import eventually


async def ready(client):
    return (await client.get("/readyz")).status_code


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("room", [0, 30_000])
async def test_a_full_disk_is_not_ready_until_there_is_room(room, launch, tmp_path):
    server = await launch("serve")
    usual = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    async with server.client() as client:
        assert await ready(client) == 200
        full = (tmp_path / "mailsvc.db-wal").stat().st_size + room
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (full, usual[1]))
        assert (await client.post("/emails", json=hello())).status_code == 503
        assert [await ready(client) for _ in range(2)] == [503, 503]
        assert (await client.get("/healthz")).status_code == 200

        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, usual)
        assert await ready(client) == 200
        assert (await client.post("/emails", json=hello())).status_code == 200


@pytest.mark.only_on("postgresql")
async def test_a_read_only_server_is_not_ready_though_no_mail_has_come(
    mail, api, clock, postgres_server, database_url
):
    assert await ready(api) == 200
    await sql(mail, "SET default_transaction_read_only = on")
    alter = f"ALTER DATABASE {make_url(database_url).database}"
    postgres_server.sql(f"{alter} SET default_transaction_read_only = on")
    clock.advance(MINUTE)
    assert [await ready(api) for _ in range(2)] == [503, 503]
    postgres_server.sql(f"{alter} RESET default_transaction_read_only")

    async def recovered():
        return await ready(api) == 200

    await eventually(recovered)


async def test_many_probes_make_one_write_and_leave_nothing(mail, api):
    with statements_of(mail) as statements:
        for _ in range(2):
            assert set(await asyncio.gather(*(ready(api) for _ in range(10)))) == {200}
    assert len([s for s in statements if s.startswith("INSERT")]) == 1
    assert await count_rows(mail, "blobs") == 0
