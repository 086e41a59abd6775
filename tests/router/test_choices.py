"""What recipients choose for themselves, and what they are told applies to them."""

import asyncio
import random

import pytest

from mailsvc import InvalidRequestError, NotFoundError
from mailsvc.model.clock import HOUR, to_datetime
from mailsvc.model.errors import messages_of
from tests.support.endpoint import Endpoint
from tests.support.mail import sql
from tests.support.routing import NIGHT, add, at, delivery, move_to, notify, settled

EVENTS = ["recipient.unsubscribed", "recipient.resubscribed"]


@pytest.fixture
def settings(settings):
    return settings | {"webhook_allow": "127.0.0.1/32"}


async def switch(mail, subscribed, topic="news", channel="email", id="ada"):
    entry = {"topic": topic, "channel": channel, "subscribed": subscribed}
    return await mail.choices.update(id, subscriptions=[entry])


async def test_choices_move_waiting_work_at_once_and_outlast_the_applications_puts(mail, smtp):
    rule = {"topic": "news", "channel": "email", "digest": "weekly", "quiet_hours": "off"}
    await add(mail, "ada", rule, timezone="UTC")
    id = await notify(mail)
    await mail.queue.pause()
    late_morning = {"start": "08:00", "end": "11:00"}
    await mail.choices.update(
        "ada", digest="daily", quiet_hours=late_morning, timezone="Asia/Tokyo"
    )
    eleven_in_tokyo = at("2027-01-16T02:00")
    assert (await delivery(mail, id)).deliver_at == to_datetime(eleven_in_tokyo)

    await mail.queue.resume()
    await add(mail, "ada", rule, timezone="Europe/Paris")
    assert (await mail.recipients.preferences("ada")).rules == [rule]
    assert (await mail.recipients.get("ada")).timezone == "Europe/Paris"
    await move_to(mail, eleven_in_tokyo - 1)
    assert not smtp.messages
    await move_to(mail, eleven_in_tokyo)
    assert len(smtp.messages) == 1

    left = await mail.choices.update("ada", digest=None, quiet_hours=None)
    assert (left.digest, left.timezone) == (None, "Asia/Tokyo")
    assert "weekly" in (await delivery(mail, await notify(mail))).reason


@pytest.mark.only_on("sqlite")
async def test_a_step_that_waits_follows_the_choices_made_before_it_is_due(mail, smtp):
    await mail.topics.put("news", steps=[{"channel": "email", "after": "15h"}])
    await add(mail)
    id = await notify(mail)
    await switch(mail, False)
    assert (await delivery(mail, id)).deliver_at is None
    await switch(mail, True)
    await mail.choices.update("ada", quiet_hours=NIGHT)
    morning = at("2027-01-16T07:00")
    assert (await delivery(mail, id)).deliver_at == to_datetime(morning)
    await move_to(mail, morning - 1)
    assert not smtp.messages
    await move_to(mail, morning)
    assert len(smtp.messages) == 1


@pytest.mark.only_on("sqlite")
async def test_what_they_are_shown_is_what_routing_decides(mail):
    chance, topics = random.Random(15), ["a", "b", "legal"]
    channels, seen = ["email", "inbox", "webhook"], set()
    await mail.topics.put("a", channels=channels, digest="daily")
    await mail.topics.put("b", channels=channels)
    await mail.topics.put("legal", channels=channels, mandatory=True)
    for id in map(str, range(25)):
        scopes = [(t, c) for t in ("*", *topics) for c in ("*", *channels)]
        options = [
            {"enabled": False},
            {"digest": "off"},
            {"digest": "weekly"},
            {"quiet_hours": NIGHT},
        ]
        rules = [
            {"topic": topic, "channel": channel, **chance.choice(options)}
            for topic, channel in chance.sample(scopes, 4)
        ]
        await add(mail, id, *({"topic": t, "enabled": True} for t in topics))
        await switch(mail, False, chance.choice(["*", "a", "b"]), chance.choice(channels), id)
        muted = {r["topic"] for r in rules if r["channel"] == "*" and "enabled" in r}
        rules += [{"topic": t, "enabled": True} for t in topics if t not in muted]
        await add(mail, id, *rules, webhook_url=chance.choice([None, "http://127.0.0.1:1/"]))
        if chance.random() < 0.3:
            await mail.suppressions.add(f"{id}@example.com")
        record = await mail.choices.update(
            id,
            digest=chance.choice([None, None, "off", "daily"]),
            quiet_hours=chance.choice([None, "off", NIGHT]),
        )
        for topic in record.topics:
            asked = {"topic": topic.topic, "to": [id], "title": "Hi", "at": "2027-01-15T23:00:00Z"}
            preview = await mail.notifications.preview(**asked)
            shown = {}
            for each in topic.channels:
                action = "digest" if each.digest else "defer" if each.quiet_hours else "send"
                shown[each.channel] = action if each.status in ("on", "mandatory") else "skip"
                seen |= {each.status, shown[each.channel]}
            assert shown == {each.channel: each.decision for each in preview.deliveries}
    assert len(seen) == 6 + 4


async def test_each_real_change_has_one_event_and_an_unsubscribe_keeps_its_first_time(mail, clock):
    await add(mail, "ada", {"topic": "news", "enabled": True})
    await sql(mail, """UPDATE mailsvc_preferences SET unsubscribes = '[["old","email"]]'""")
    with Endpoint() as endpoint:
        await mail.webhooks.create(endpoint=endpoint.url, events=EVENTS)
        first = to_datetime(clock.now())
        await asyncio.gather(*(switch(mail, False) for _ in range(3)))
        await move_to(mail, clock.now() + HOUR)
        await switch(mail, False)
        listed = (await mail.recipients.unsubscribes("ada")).data
        assert [(u.topic, u.created_at) for u in listed] == [("news", first), ("old", None)]
        for _ in range(2):
            await switch(mail, True)
        await settled(mail)
        bodies = [request.json() for request in await endpoint.received(2)]
    data = {"recipient_id": "ada", "topic": "news", "channel": "email"}
    assert [(body["type"], body["data"]) for body in bodies] == [(type, data) for type in EVENTS]
    assert not await sql(mail, """SELECT id FROM mailsvc_jobs WHERE payload LIKE '%"ada"%'""")
    # Nodes of the release read this column too, and as pairs.
    assert await sql(mail, "SELECT unsubscribes FROM mailsvc_preferences") == [
        ('[["old","email"]]',)
    ]


async def test_erasure_takes_their_choices_and_waiting_events_and_nobody_elses(mail):
    await mail.webhooks.create(endpoint="http://127.0.0.1:1/", events=EVENTS)
    await mail.queue.pause()
    for id in ('Zoë "Z"', 'zoë "z"'):
        await mail.recipients.put(id)
        await mail.choices.update(id, timezone="Asia/Tokyo")
        await switch(mail, False, "*", "inbox", id)
    await mail.erasures.erase(recipient_id='Zoë "Z"')

    [(payload,)] = await sql(mail, "SELECT payload FROM mailsvc_jobs WHERE kind = 'webhook.event'")
    assert "zoë" in payload
    assert await sql(mail, "SELECT recipient_id FROM mailsvc_preferences") == [('zoë "z"',)]
    with pytest.raises(NotFoundError):
        await mail.choices.update('Zoë "Z"', timezone="UTC")


@pytest.mark.only_on("sqlite")
async def test_every_mistake_is_named_and_nothing_is_saved(mail):
    await mail.topics.put("legal", mandatory=True)
    await mail.topics.put("internal")
    await add(mail, "ada", {"topic": "legal", "enabled": True})
    off = {"channel": "email", "subscribed": False}
    with pytest.raises(InvalidRequestError) as raised:
        await mail.choices.update(
            "ada",
            digest={"every": "8d"},
            quiet_hours={"start": "25:00", "end": "7pm", "days": []},
            timezone="Mars/Olympus",
            subscriptions=[
                off,
                off | {"channel": "pigeon"},
                off | {"topic": "legal"},
                off | {"topic": "internal"},
                off | {"subscribed": True},
            ],
        )
    assert [message.partition(":")[0] for message in messages_of(raised.value)] == [
        "digest",
        *("quiet_hours.start", "quiet_hours.end", "quiet_hours.days"),
        "timezone",
        *("subscriptions[1].channel", "subscriptions[2].topic", "subscriptions[3].topic"),
        "subscriptions[4]",
    ]
    assert not (await mail.recipients.unsubscribes("ada")).data
