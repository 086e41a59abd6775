"""Named channels, against an endpoint on loopback."""

import logging

import pytest

from mailsvc.model.clock import HOUR, MINUTE
from mailsvc.model.errors import ConflictError, InvalidRequestError, NotFoundError
from mailsvc.router.channels import admin
from tests.support.endpoint import Endpoint
from tests.support.mail import count_rows, sql
from tests.support.routing import add, delivery, move_to, notify, settled
from tests.support.waiting import eventually

GUARD = {"webhook_allow": "127.0.0.1/32", "chat_allow": "json,ntfy"}
SMS = {"channels": ["sms"]}
HOURLY = {"channel": "sms", "digest": {"every": "1h"}}


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        server.pattern = f"json://127.0.0.1:{server.port}/SECRET?:to={{address}}"
        yield server


@pytest.fixture
async def mail(start, endpoint):
    mail = await start(**GUARD)
    await mail.channels.put("sms", url=endpoint.pattern, title="Text message")
    await add(mail, addresses={"sms": ["+15555550100"]})
    return mail


async def test_channels_are_separate_choices_and_their_secrets_stay_hidden(mail, endpoint, caplog):
    caplog.set_level(logging.DEBUG, "mailsvc")
    await mail.channels.put("push", url=endpoint.pattern)
    await mail.recipients.update("ada", addresses={"push": ["phone", "tablet"]})
    await mail.topics.put("news", channels=["sms", "push"])
    await notify(mail)
    await mail.recipients.set_preferences("ada", [{"channel": "push", "enabled": False}])
    id = await notify(mail)

    reached = sorted(request.json()["to"] for request in endpoint.requests)
    assert reached == ["+15555550100", "+15555550100", "phone", "tablet"]
    assert (await mail.notifications.get(id)).counts == {"sent": 1, "skipped": 1}
    listed = (await mail.channels.list()).data
    assert [(each.name, each.topics) for each in listed] == [("push", ["news"]), ("sms", ["news"])]
    tables = [await sql(mail, f"SELECT * FROM mailsvc_{t}") for t in ("channels", "jobs")]
    shown = [listed, await mail.recipients.get("ada"), await mail.audit.list()]
    assert "channel.saved" in repr(shown)
    assert not any(s in repr([tables, shown]) + caplog.text for s in ("SECRET", "5555550100"))


async def test_a_worker_sends_on_a_channel_that_another_process_adds(start, endpoint):
    worker, api = await start(**GUARD), await start(worker=False, **GUARD)
    await api.channels.put("sms", url=endpoint.pattern)
    await add(api, addresses={"sms": ["+15555550100"]})
    await api.notify(topic="news", to="ada", title="Hello", **SMS)
    await eventually(lambda: endpoint.requests)
    assert "sms" in worker.channel_names


async def test_waiting_work_goes_by_the_new_url_and_a_title_alone_keeps_it(mail, endpoint, clock):
    await mail.recipients.set_preferences("ada", [HOURLY])
    for title in "AB":
        await notify(mail, title=title, **SMS)
    await mail.channels.put("sms", url=endpoint.pattern.replace("SECRET", "NEW"))
    assert (await mail.channels.put("sms", title="SMS")).title == "SMS"
    await move_to(mail, clock.now() + HOUR)
    [request] = endpoint.requests
    assert (request.path, request.json()["title"]) == ("/NEW", "2 new notifications")


async def test_an_address_that_the_new_service_cannot_take_fails_and_can_be_replayed(
    mail, endpoint
):
    await mail.channels.put("sms", url=f"ntfy://127.0.0.1:{endpoint.port}/{{address}}")
    id = await notify(mail, **SMS)
    failed = await delivery(mail, id, "sms")
    assert (failed.status, endpoint.requests) == ("failed", [])
    assert "ntfy does not take this as an address" in failed.error

    await mail.channels.put("sms", url=endpoint.pattern)
    await mail.queue.replay(all=True)
    await settled(mail)
    assert (await delivery(mail, id, "sms")).status == "sent"


async def test_a_channel_that_a_topic_uses_cannot_be_deleted(mail):
    await mail.topics.put("alerts", **SMS)
    with pytest.raises(ConflictError, match="these topics: alerts"):
        await mail.channels.delete("sms")
    await mail.topics.delete("alerts")
    assert (await mail.channels.delete("sms")).waiting == 0
    with pytest.raises(NotFoundError):
        await mail.channels.delete("sms")
    with pytest.raises(InvalidRequestError, match="unknown channel 'sms'"):
        await mail.topics.put("alerts", **SMS)


async def test_a_topic_in_the_config_file_counts_as_using_a_channel(start, endpoint):
    mail = await start(topics={"alerts": SMS}, **GUARD)
    assert (await mail.channels.put("sms", url=endpoint.pattern)).topics == ["alerts"]
    with pytest.raises(ConflictError, match="these topics: alerts"):
        await mail.channels.delete("sms")


async def test_deleting_a_channel_skips_what_waits_for_it_and_says_why(mail, endpoint, clock):
    await mail.topics.put("later", steps=[{"channel": "sms", "after": "10m"}])
    await mail.recipients.set_preferences("ada", [HOURLY])
    ids = [await notify(mail, **SMS), await notify(mail, topic="later")]
    await mail.topics.delete("later")
    await settled(mail)
    await mail.queue.pause()
    ids.append((await mail.notify(topic="news", to="ada", title="Not routed yet", **SMS)).id)
    assert (await mail.channels.delete("sms")).waiting == 2
    await mail.queue.resume()
    await settled(mail)
    assert (await mail.recipients.digests("ada")).data == []

    await move_to(mail, clock.now() + 10 * MINUTE)
    for found in [await delivery(mail, id, "sms") for id in ids]:
        assert found.status == "skipped" and "has been deleted" in found.reason
    assert not endpoint.requests
    assert not await sql(mail, "SELECT kind FROM mailsvc_jobs WHERE status != 'processed'")


async def test_one_mistyped_number_stops_nobody_else(mail, endpoint):
    to = [{"id": id, "addresses": {"sms": [to]}} for id, to in (("bo", "1, 2"), ("cy", "3"))]
    id = await notify(mail, to=to, **SMS)
    assert [request.json()["to"] for request in endpoint.requests] == ["3"]
    assert "to[0].addresses.sms[0]: write one" in (await delivery(mail, id, "sms", "bo")).reason


async def test_addresses_and_rules_outlive_their_channel(mail, endpoint):
    rules = (
        await mail.recipients.set_preferences("ada", [{"channel": "sms", "enabled": True}])
    ).rules
    await mail.channels.delete("sms")
    assert (await mail.recipients.get("ada")).channels == ["email", "inbox"]
    await mail.recipients.set_preferences("ada", rules)
    with pytest.raises(InvalidRequestError, match="'sms' has been deleted"):
        await add(mail, "bo", addresses={"sms": ["+15555550101"]})

    await mail.channels.put("sms", url=endpoint.pattern)
    assert "sms" in (await mail.recipients.get("ada")).channels
    await mail.channels.delete("sms")
    await mail.recipients.update("ada", addresses=None)
    await mail.channels.put("sms", url=endpoint.pattern)
    assert "sms" not in (await mail.recipients.get("ada")).channels


async def test_names_and_the_number_of_channels_are_bounded(mail, endpoint, monkeypatch, clock):
    for name in ("email", "chat", "route", "SMS", "a" * 41, "a\x00", ""):
        with pytest.raises(InvalidRequestError, match=r"^name: "):
            await mail.channels.put(name, url=endpoint.pattern)
    with pytest.raises(InvalidRequestError, match="url: this field is required"):
        await mail.channels.put("push", title="Push")

    monkeypatch.setattr(admin, "MOST_CHANNELS", 1)
    with pytest.raises(InvalidRequestError, match="at most 1 channels"):
        await mail.channels.put("push", url=endpoint.pattern)
    for old, new in zip(["sms", *"abc"], "abcd", strict=True):
        await mail.channels.delete(old)
        await mail.channels.put(new, url=endpoint.pattern)
        clock.advance(MINUTE)
    assert await count_rows(mail, "channels") == 3
