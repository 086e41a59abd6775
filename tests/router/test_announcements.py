"""Notifications to everyone, and the priorities that keep other mail from waiting behind them."""

import asyncio

import pytest

from mailsvc import InvalidRequestError
from mailsvc.model.clock import DAY, SECOND
from mailsvc.router import routing
from mailsvc.templating.library import Library
from tests.support.mail import sql
from tests.support.routing import add, add_group, move_to, notify, settled, subjects
from tests.support.waiting import eventually

EVERYONE = {"topic": "news", "to": [{"all": True}], "title": "News", "channels": ["email"]}


async def test_everyone_gets_an_announcement_once_and_its_steps_wait_as_one_job(mail, monkeypatch):
    monkeypatch.setattr(routing, "PAGE_RECIPIENTS", 2)
    await mail.topics.put("news", steps=[{"channel": "inbox", "after": "1d"}])
    ids = await add_group(mail, "ops", 5)
    id = await notify(mail, to=[{"all": True}, ids[0], {"group": "ops"}, "nobody"])
    found = await mail.notifications.get(id)
    assert (found.to[-1], found.unknown_recipients) == ({"all": True}, ["nobody"])
    assert found.counts == {"waiting": 5, "skipped": 1}
    assert (await mail.queue.state()).queue.total_pending == 1

    await move_to(mail, mail.core.clock.now() + DAY)
    assert await sql(mail, "SELECT recipient_id FROM mailsvc_inbox ORDER BY 1") == [*zip(ids)]
    with pytest.raises(InvalidRequestError, match=r"^to\[0\].all: it must be true"):
        await notify(mail, to=[{"all": False}])


@pytest.mark.only_on("sqlite")
async def test_priority_comes_from_severity_then_the_request_the_audience_and_the_topic(mail):
    await mail.topics.put("urgent", priority="high")
    await mail.topics.put("later", priority="bulk", steps=[{"channel": "email", "after": "1s"}])
    await add(mail)
    cases = [
        ({}, "normal"),
        ({"topic": "urgent"}, "high"),
        ({"topic": "later"}, "bulk"),
        ({"topic": "urgent", "priority": "bulk"}, "bulk"),
        ({"topic": "urgent", "to": {"all": True}}, "bulk"),
        ({"to": {"all": True}, "priority": "normal"}, "normal"),
        ({"topic": "later", "priority": "bulk", "severity": "critical"}, "high"),
    ]
    for fields, priority in cases:
        await notify(mail, **fields)
        await move_to(mail, mail.core.clock.now() + SECOND)
        assert (await mail.emails.list()).data[0].priority == priority, fields


@pytest.mark.only_on("sqlite")
async def test_a_receipt_passes_announcements_that_are_stuck_in_rendering(mail, smtp, monkeypatch):
    render, freed, waiting = Library.render, asyncio.Event(), []

    async def stall_the_news(library, name, variables, **options):
        if variables["title"] == "News":
            waiting.append(name)
            await freed.wait()
        return await render(library, name, variables, **options)

    monkeypatch.setattr(Library, "render", stall_the_news)
    await add_group(mail, "ops", 40)
    await add(mail, groups=["buyers"])
    news = [await mail.notify(**EVERYONE) for _ in range(3)]
    await eventually(lambda: len(waiting) >= 32)
    for to in ("ada", {"group": "buyers"}):
        await mail.notify(**EVERYONE | {"to": to, "title": "Receipt"})
    await eventually(lambda: subjects(smtp) == ["Receipt"] * 2)
    assert len(waiting) == 32

    for each in news:
        assert (await mail.notifications.cancel(each.id)).canceled == 1
    freed.set()
    await settled(mail)
    assert len(smtp.messages) == 2


@pytest.mark.only_on("sqlite")
async def test_a_receipt_takes_the_next_turn_of_a_provider_with_a_rate(start, smtp, clock):
    mail = await start(smtp_url=smtp.url(rate="1/s"))
    await add_group(mail, "ops", 10)
    await mail.notify(**EVERYONE)
    await eventually(lambda: smtp.messages)
    await mail.notify(**EVERYONE | {"to": "ops-00009", "title": "Receipt"})
    await eventually(lambda: sql(mail, "SELECT id FROM mailsvc_emails WHERE subject = 'Receipt'"))
    await eventually(lambda: len(smtp.messages) > 1, advancing=clock, by=200)
    assert subjects(smtp)[:2] == ["News", "Receipt"]
