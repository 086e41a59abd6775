"""The webhook and chat channels, and plug-ins, against endpoints on loopback."""

import logging
from collections import Counter
from contextlib import ExitStack

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from mailsvc.model.clock import MINUTE, SECOND, Clock
from mailsvc.router.dispatch import endpoint_limits
from tests.support.endpoint import Answer, Endpoint
from tests.support.mail import count_rows, sql
from tests.support.routing import NIGHT, add, at, delivery, move_to, notify, settled

HOOK = {"channels": ["webhook"]}
PLUGIN = """
from mailsvc.router.channel import Outcome, RemoteChannel, Reply

class Pager(RemoteChannel):
    paged = []

    async def send(self, message, address):
        if message.items[0].title == "Bug":
            raise RuntimeError(address)
        self.paged.append((address, message.items[0].title))
        return Reply(Outcome.DELIVERED, "paged")
"""


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        yield server


@pytest.fixture
async def mail(start):
    return await start(webhook_allow="127.0.0.1/32", chat_allow="json")


async def test_a_webhook_verifies_with_its_own_endpoints_secret_only(mail, endpoint, clock):
    clock.set(Clock().now())
    await add(mail, "ada", webhook_url=endpoint.url)
    await add(mail, "bo", webhook_url=f"{endpoint.url}?other")
    id = await notify(mail, body="<b>", data={"n": 1}, **HOOK)

    [request] = endpoint.requests
    ours, theirs = [(await mail.recipients.webhook_secret(r)).signing_secret for r in ("ada", "bo")]
    event = Webhook(ours).verify(request.body, request.headers)
    data = event["data"]
    assert (event["type"], data["id"], data["recipient"]["id"]) == ("notification", id, "ada")
    assert (data["body"], data["data"]) == ("<b>", {"n": 1})
    with pytest.raises(WebhookVerificationError):
        Webhook(theirs).verify(request.body, request.headers)
    assert (await delivery(mail, id, "webhook")).status == "sent"


async def test_a_webhook_is_retried_as_the_same_message_but_not_in_quiet_hours(
    mail, endpoint, clock
):
    clock.set(at("2027-01-15T21:59"))
    await add(mail, "ada", {"quiet_hours": NIGHT}, webhook_url=endpoint.url)
    endpoint.script(Answer(503, {"Retry-After": "90"}))
    id = await notify(mail, **HOOK)
    assert "503" in (await delivery(mail, id, "webhook")).error

    for wait in (30 * SECOND, MINUTE):
        await move_to(mail, clock.now() + wait)
    assert (len(endpoint.requests), (await delivery(mail, id, "webhook")).decision) == (1, "defer")
    await move_to(mail, at("2027-01-16T07:00"))
    first, second = endpoint.requests
    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])


async def test_a_refused_webhook_digest_is_a_dead_letter_and_replays_unchanged(
    mail, endpoint, clock
):
    await add(mail, "ada", {"digest": {"every": "10m"}}, webhook_url=endpoint.url)
    ids = [await notify(mail, title=title, **HOOK) for title in "AB"]
    endpoint.script(404)
    await move_to(mail, clock.now() + 10 * MINUTE)
    assert {(await delivery(mail, id, "webhook")).status for id in ids} == {"failed"}

    await notify(mail, title="C", **HOOK)
    assert (await mail.queue.replay(all=True)).replayed == 1
    await settled(mail)
    first, second = endpoint.requests
    assert first.body == second.body and first.json()["type"] == "digest"
    assert [item["title"] for item in first.json()["data"]["items"]] == ["A", "B"]
    assert {(await delivery(mail, id, "webhook")).status for id in ids} == {"sent"}


async def add_with_urls(mail, endpoint, path):
    chat = [f"json://127.0.0.1:{endpoint.port}/{path}"]
    await add(mail, webhook_url=f"{endpoint.url}?{path}", apprise_urls=chat)


@pytest.mark.parametrize("channel", ["webhook", "chat"])
@pytest.mark.parametrize("holder", ["same", "next", "next, after an older release deleted it"])
async def test_a_dead_letter_is_replayed_to_a_corrected_url_but_not_to_the_ids_next_holder(
    mail, endpoint, clock, channel, holder
):
    await add_with_urls(mail, endpoint, "old")
    endpoint.script(404)
    id = await notify(mail, channels=[channel])
    if holder == "next":
        await mail.recipients.delete("ada")
    elif holder != "same":
        await sql(mail, "DELETE FROM mailsvc_recipients")
        clock.advance(2 * MINUTE)
    await add_with_urls(mail, endpoint, "new")

    replayed = (await mail.queue.replay(all=True)).replayed
    await settled(mail)
    reached = ["new" in request.path for request in endpoint.requests]
    status = (await delivery(mail, id, channel)).status
    expected = ([False, True], 1, "sent") if holder == "same" else ([False], 0, "failed")
    assert (reached, replayed, status) == expected


async def test_an_endpoint_that_hangs_delays_no_other(mail, endpoint):
    many = endpoint_limits.MAIN_LANE_SLOTS + 2
    with Endpoint() as hanging:
        hanging.hang()
        stuck = [{"id": f"r{n}", "webhook_url": f"{hanging.url}/{n}"} for n in range(many)]
        last = {"id": "z", "webhook_url": endpoint.url}
        id = (await mail.notify(topic="news", to=[*stuck, last], title="Hi", **HOOK)).id
        await endpoint.received()

        assert len(hanging.requests) <= 40
        assert (await mail.notifications.get(id)).counts["queued"] >= many
        assert len(await sql(mail, "SELECT DISTINCT lane FROM mailsvc_jobs")) <= 3
        await mail.stop()


def test_a_busy_url_leaves_room_for_its_neighbours_and_lanes_are_bounded():
    crowd, starting = endpoint_limits.EndpointLimits(), Counter()
    lanes = [crowd.side_lane([f"https://a.test/{n // 5}"], starting) for n in range(10)]
    assert [lane is not None for lane in lanes] == ([False] * 4 + [True]) * 2
    urls = [f"https://{n // 5}.test/" for n in range(10_000)]
    assert len({crowd.side_lane([url], starting) for url in urls}) <= 257


async def test_chat_retries_only_the_url_that_failed(mail, endpoint, clock):
    with Endpoint() as flaky:
        flaky.script(500)
        urls = [f"json://127.0.0.1:{server.port}/x" for server in (endpoint, flaky)]
        await add(mail, apprise_urls=urls)
        id = await notify(mail, body="Text", url="https://example.com/7", channels=["chat"])
        await move_to(mail, clock.now() + MINUTE)

    assert (len(endpoint.requests), len(flaky.requests)) == (1, 2)
    sent = endpoint.requests[0].json()
    assert (sent["title"], sent["message"].split()) == ("Hello", ["Text", "https://example.com/7"])
    assert (await delivery(mail, id, "chat")).status == "sent"


async def test_a_recipient_with_no_address_on_a_channel_gets_no_job(mail):
    await add(mail)
    id = await notify(mail, channels=["webhook", "chat"])
    assert (await mail.notifications.get(id)).counts == {"skipped": 2}
    assert await count_rows(mail, "jobs") == 1


async def test_urls_are_not_stored_logged_or_shown_in_the_clear(mail, endpoint, caplog):
    caplog.set_level(logging.DEBUG, "mailsvc")
    endpoint.status = 410
    await add(mail, webhook_url=f"{endpoint.url}/SECRET")
    id = await notify(mail, **HOOK)

    tables = [await sql(mail, f"SELECT * FROM mailsvc_{t}") for t in ("recipients", "jobs")]
    shown = [await mail.recipients.get("ada"), await mail.notifications.get(id)]
    assert "410" in repr(shown) and "SECRET" not in repr([tables, shown]) + caplog.text


async def test_a_plug_in_is_found_by_its_entry_point_and_a_broken_one_harms_nobody(
    start, tmp_path, monkeypatch, caplog, dialect
):
    module = f"pager_on_{dialect}"
    (tmp_path / f"{module}.py").write_text(PLUGIN)
    (info := tmp_path / "pager-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: pager\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[mailsvc.channels]\npager = {module}:Pager\nwebhook = {module}:Pager\nbroken = no:Such\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    mail = await start()
    assert [*mail.parts.channels] == ["chat", "email", "inbox", "pager", "webhook"]
    assert type(mail.parts.channels["webhook"]).__name__ == "WebhookChannel"

    await add(mail, addresses={"pager": ["SECRET"]})
    await notify(mail, channels=["pager"])
    found = await delivery(mail, await notify(mail, title="Bug", channels=["pager"]), "pager")
    assert mail.parts.channels["pager"].paged == [("SECRET", "Hello")]
    assert (found.status, found.error) == ("queued", "the pager channel raised RuntimeError")
    assert "SECRET" not in caplog.text


async def test_several_hosts_that_hang_leave_room_for_a_healthy_one(start):
    mail = await start(webhook_allow="127.0.0.1/32")
    with ExitStack() as stack:
        healthy, *hanging = [stack.enter_context(Endpoint()) for _ in range(7)]
        for number, endpoint in enumerate(hanging):
            endpoint.hang()
            stack.callback(endpoint.release)
            to = [{"id": f"{number}-{n}", "webhook_url": f"{endpoint.url}/{n}"} for n in range(45)]
            await mail.notify(topic="news", title="Hi", to=to, channels=["webhook"])
            await endpoint.received(1)
        to = {"id": "ada", "webhook_url": healthy.url}
        await mail.notify(topic="news", title="Hi", to=to, channels=["webhook"])
        await healthy.received(1)
        timed_out = await sql(mail, "SELECT id FROM mailsvc_jobs WHERE error IS NOT NULL")
        assert timed_out == []
