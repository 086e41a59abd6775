"""What holds across nodes on PostgreSQL, and across processes on one SQLite file."""

import asyncio
import time
from contextlib import AsyncExitStack

import pytest

from mailsvc.model.clock import HOUR, MINUTE, SECOND
from mailsvc.model.errors import ConfigError
from tests.support.mail import drained, hello, send_many, statements_of
from tests.support.processes import Process
from tests.support.waiting import at_rest, eventually

pytestmark = pytest.mark.both_databases


async def test_processes_that_start_together_share_keys_pause_and_rate(
    dialect, request, settings, smtp, tmp_path
):
    """One story, since real processes are slow to start."""
    if dialect == "sqlite":
        empty = f"sqlite:///{tmp_path / 'empty.db'}"
    else:
        empty = request.getfixturevalue("postgres_server").new_database()
    # So long that nothing below can be the work of a periodic check.
    settings |= {"database_url": empty, "smtp_url": smtp.url(rate="12/h"), "max_idle_seconds": 600}
    async with AsyncExitStack() as running:
        nodes = [Process("serve", **settings) for _ in range(2)]
        for node in nodes:
            running.callback(node.close)
        await asyncio.gather(*(node.start() for node in nodes))
        one, two = [await running.enter_async_context(node.client()) for node in nodes]

        await one.post("/queue/pause")
        key = (await one.post("/api-keys", json={"name": "shop"})).json()
        bearer = {"Authorization": f"Bearer {key['token']}"}

        async def answers(status):
            return (await two.get("/emails", headers=bearer)).status_code == status

        await eventually(lambda: answers(200))
        for number in range(20):
            headers = bearer | {"Idempotency-Key": str(number)}
            posts = (c.post("/emails", json=hello(), headers=headers) for c in (one, two, one, two))
            assert len({reply.json()["id"] for reply in await asyncio.gather(*posts)}) == 1
        assert (await two.get("/queue/state")).json()["queue"]["totalPending"] == 20
        assert smtp.messages == []

        await two.post("/queue/resume")
        await eventually(lambda: len(smtp.messages) >= 12)
        await one.delete(f"/api-keys/{key['id']}")
        await eventually(lambda: answers(403))
        await asyncio.sleep(0.3)
        assert len(smtp.messages) == 12


async def test_racing_requests_with_one_idempotency_key_make_one_email(start, smtp):
    nodes = [await start() for _ in range(3)]
    # Each node takes the keys in another order, which on PostgreSQL can deadlock.
    orders = [range(10), range(9, -1, -1), [*range(5, 10), *range(5)]]
    results = await asyncio.gather(
        *(
            node.send(**hello(subject=str(number)), idempotency_key=str(number))
            for node, order in zip(nodes, orders, strict=True)
            for number in order
        )
    )
    await drained(nodes[0])
    assert len({result.id for result in results}) == len(smtp.messages) == 10


async def test_a_rate_holds_when_its_provider_passes_to_another_node(start, smtp, clock):
    first = await start(smtp_url=smtp.url(rate="5/h"))
    await send_many(first, 12)
    await eventually(lambda: len(smtp.messages) == 5)
    others = [await start(smtp_url=smtp.url(rate="5/h")) for _ in range(2)]
    await at_rest(first)
    await first.stop()
    for wait, arrived in [(59 * MINUTE, 5), (2 * MINUTE, 10), (10 * MINUTE, 10)]:
        clock.advance(wait)
        await eventually(lambda arrived=arrived: len(smtp.messages) >= arrived)
        for node in others:
            await at_rest(node)
        assert len(smtp.messages) == arrived


async def test_a_pause_holds_another_nodes_inline_sends(start, smtp):
    one, two = await start(), await start(worker=False, queue_delivery=False)
    await one.queue.pause()
    await eventually(lambda: two.settings.paused)
    assert (await two.send(**hello())).status == "queued"
    await at_rest(one)
    assert smtp.messages == []
    await two.queue.resume()
    await eventually(lambda: smtp.messages)


async def test_maintenance_runs_once_an_interval_however_many_nodes_ask(start, clock):
    nodes = [await start() for _ in range(3)]
    for wait, runs in [(HOUR, 1), (MINUTE, 0), (HOUR, 1)]:
        clock.advance(wait)
        turns = await asyncio.gather(*(n.parts.retention_schedule.maintain_if_due() for n in nodes))
        assert sum(turns) == runs


async def test_a_node_with_another_secret_key_refuses_to_start(mail, start):
    with pytest.raises(ConfigError, match="different secret key than MAILSVC_SECRET_KEY"):
        await start(secret_key="another-secret-key-0123456789abcdefg")
    assert (await mail.send(**hello())).status == "queued"


@pytest.mark.only_on("postgresql")
async def test_an_idle_node_keeps_to_40_statements_in_10_minutes(start, database_url, clock):
    # With this timeout, anything that went by real time would come round several times.
    mail = await start(database_url=f"{database_url}?timeout=2")
    await at_rest(mail)
    began = time.monotonic()
    with statements_of(mail) as seen:
        for _ in range(20):
            before = len(seen)
            clock.advance(30 * SECOND)
            await eventually(lambda before=before: len(seen) > before and clock.alarms)
        await asyncio.sleep(began + 1.5 - time.monotonic())
    assert 20 <= len(seen) <= 40
    assert len(set(seen)) == 1
