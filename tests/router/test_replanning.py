"""Waiting work is planned again when something changes, so the time shown is the time it goes."""

import asyncio
import random
from collections import Counter

import pytest

from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND, to_instant
from mailsvc.router import replanning
from tests.router.test_properties import DIGESTS, ZONES, is_quiet, random_rules
from tests.support.endpoint import Endpoint
from tests.support.mail import count_rows, sql
from tests.support.routing import (
    NIGHT,
    add,
    add_group,
    at,
    delivery,
    move_to,
    notify,
    settled,
    subjects,
    text_of,
)
from tests.support.waiting import eventually

LATE = at("2027-01-15T23:00")
QUIET = {"quiet_hours": NIGHT}
DAILY = {"digest": "daily"}
EMAIL = {"channels": ["email"]}
PENDING = "SELECT kind FROM mailsvc_jobs WHERE status = 'pending'"


@pytest.fixture(autouse=True)
def _late_in_the_evening(clock):
    clock.set(LATE)


def quiet_until(end):
    return {"quiet_hours": {"start": "22:00", "end": end}}


async def shown(mail, id, **which):
    return to_instant((await delivery(mail, id, **which)).deliver_at)


async def goes_at(mail, smtp, id, instant):
    """It is shown for that instant, arrives then and not before, and leaves nothing behind."""
    await settled(mail)
    assert await shown(mail, id) == instant
    if instant > mail.core.clock.now():
        await move_to(mail, instant - 1)
        assert smtp.messages == []
        await move_to(mail, instant)
    assert (len(smtp.messages), (await delivery(mail, id)).status) == (1, "sent")
    assert (await sql(mail, PENDING), await count_rows(mail, "digest_windows")) == ([], 0)


async def held_at_night(mail, smtp, kind):
    """A notification for Ada that quiet hours hold until 07:00; it is then 23:00."""
    mail.core.clock.set(at("2027-01-15T21:59:59.900"))
    await add(mail, "ada", QUIET | ({"digest": {"every": "10m"}} if kind == "digest" else {}))
    if kind == "email":
        smtp.on("dot", "451 4.3.0 later", times=1)
    elif kind == "notification":
        mail.core.clock.set(LATE)
    id = await notify(mail, **EMAIL)
    await move_to(mail, LATE)
    assert await shown(mail, id) == at("2027-01-16T07:00")
    return id


KINDS = pytest.mark.parametrize("kind", ["notification", "digest", "email"])


@KINDS
@pytest.mark.parametrize("end", [None, "05:00", "09:30"])
async def test_what_quiet_hours_hold_follows_them_when_they_change(mail, smtp, kind, end):
    id = await held_at_night(mail, smtp, kind)
    rules = [{"digest": {"every": "10m"}}] if kind == "digest" else []
    await mail.recipients.set_preferences("ada", rules + ([quiet_until(end)] if end else []))
    assert "07:00" not in (await delivery(mail, id)).reason
    await goes_at(mail, smtp, id, at(f"2027-01-16T{end}") if end else LATE)


@KINDS
async def test_what_waits_goes_to_the_new_address_only(mail, smtp, kind):
    id = await held_at_night(mail, smtp, kind)
    await mail.recipients.update("ada", email="ada@example.org")
    await goes_at(mail, smtp, id, at("2027-01-16T07:00"))
    assert smtp.messages[0].recipients == ["ada@example.org"]


@KINDS
@pytest.mark.parametrize("change", ["mute", "no address", "no recipient"])
async def test_what_can_no_longer_go_says_so_at_once_and_leaves_no_job(mail, smtp, kind, change):
    id = await held_at_night(mail, smtp, kind)
    if change == "mute":
        await mail.recipients.set_preferences("ada", [{"enabled": False}])
    elif change == "no address":
        await mail.recipients.update("ada", email=None)
    else:
        await mail.recipients.delete("ada")

    found = await delivery(mail, id)
    status = "canceled" if kind == "email" else "skipped"
    assert (found.decision, found.status, found.deliver_at) == ("skip", status, None)
    assert (await sql(mail, PENDING), await count_rows(mail, "digest_windows")) == ([], 0)


async def test_an_unsubscribe_takes_that_topic_out_of_a_waiting_digest(start, smtp):
    mail = await start(public_url="https://mail.example.com")
    await add(mail, "ada", DAILY)
    await notify(mail, severity="critical")
    token = smtp.messages.pop().parsed["List-Unsubscribe"].split("/")[-2]
    unwanted, wanted = await notify(mail), await notify(mail, topic="billing")
    await mail.choices.unsubscribe(mail.choices.open_link(token))
    await settled(mail)

    assert "unsubscribed" in (await delivery(mail, unwanted)).reason
    await goes_at(mail, smtp, wanted, at("2027-01-16T09:00"))


@pytest.mark.parametrize("is_same_holder", [True, False])
async def test_a_replayed_email_goes_to_a_corrected_address_but_not_to_the_ids_next_holder(
    mail, smtp, clock, is_same_holder
):
    await add(mail)
    smtp.on("dot", "554 5.6.0 no", times=1)
    id = await notify(mail, **EMAIL)
    clock.advance(MINUTE)
    if not is_same_holder:
        await mail.recipients.delete("ada")
    await add(mail, email="new@example.com")
    await mail.emails.retry((await delivery(mail, id)).email_id)
    await settled(mail)

    assert [m.recipients for m in smtp.messages] == [["new@example.com"]] * is_same_holder
    assert (await delivery(mail, id)).status == ("sent" if is_same_holder else "canceled")


async def test_a_held_email_gains_no_life_from_the_quiet_hours_that_it_did_not_wait(mail, smtp):
    await held_at_night(mail, smtp, "email")
    life = "SELECT expires_at - due_at FROM mailsvc_jobs WHERE email_id IS NOT NULL"
    before = await sql(mail, life)
    await mail.recipients.set_preferences("ada", [quiet_until("01:00")])
    assert await sql(mail, life) == before


@pytest.mark.parametrize(("rule", "hour"), [(QUIET, "06:00"), (DAILY, "08:00")])
@pytest.mark.parametrize("by", ["recipient", "notification", "setting", "reset", "restart"])
async def test_what_waits_follows_a_new_time_zone(start, smtp, rule, hour, by):
    mail = await start(**({"timezone": "Europe/Berlin"} if by == "reset" else {}))
    if by == "reset":
        await mail.settings.update(timezone="UTC")
    await add(mail, "ada", rule)
    id = await notify(mail, **EMAIL)
    if by == "recipient":
        await mail.recipients.update("ada", timezone="Europe/Berlin")
    elif by == "notification":
        await notify(mail, to=[{"id": "ada", "timezone": "Europe/Berlin"}], channels=["inbox"])
    elif by == "setting":
        await mail.settings.update(timezone="Europe/Berlin")
    elif by == "reset":
        await mail.settings.reset("timezone")
    else:
        await mail.stop()
        mail = await start(timezone="Europe/Berlin")
    await goes_at(mail, smtp, id, at(f"2027-01-16T{hour}"))


@pytest.mark.parametrize(
    ("before", "after", "instant"),
    [
        (DAILY, {"digest": "off"}, LATE),
        (DAILY, QUIET, at("2027-01-16T07:00")),
        (DAILY, {"digest": "weekly"}, at("2027-01-18T09:00")),
        (DAILY, {"digest": {"every": "10m"}}, LATE + 10 * MINUTE),
        (QUIET, DAILY, at("2027-01-16T09:00")),
    ],
)
async def test_what_has_gathered_goes_as_one_digest_by_the_new_rule(
    mail, smtp, before, after, instant
):
    await add(mail, "ada", before)
    ids = [await notify(mail, topic=topic, **EMAIL) for topic in ("news", "billing")]
    await mail.recipients.set_preferences("ada", [after])
    await goes_at(mail, smtp, ids[0], instant)
    assert subjects(smtp) == ["2 new notifications"]


async def test_a_change_that_does_not_bear_on_a_digest_leaves_its_time(mail, smtp, clock):
    await add(mail, "ada", {"digest": {"every": "1h"}})
    id = await notify(mail, **EMAIL)
    await move_to(mail, LATE + 30 * MINUTE)
    rules = [{"digest": {"every": "60m"}}, {"topic": "other", "enabled": False}]
    await mail.recipients.set_preferences("ada", rules)
    await goes_at(mail, smtp, id, LATE + HOUR)


@pytest.mark.parametrize(
    ("fields", "instant"),
    [(None, LATE), ({"mandatory": True} | DAILY, LATE), (DAILY, at("2027-01-16T09:00"))],
)
async def test_what_waits_follows_its_topic(mail, smtp, fields, instant):
    await mail.topics.put("news", digest="weekly")
    await add(mail)
    id = await notify(mail, **EMAIL)
    await (mail.topics.put("news", **fields) if fields else mail.topics.delete("news"))
    await goes_at(mail, smtp, id, instant)


async def test_a_chat_that_reached_one_url_keeps_that_when_it_is_moved(start, clock):
    mail = await start(webhook_allow="127.0.0.1/32", chat_allow="json")
    with Endpoint() as good, Endpoint() as flaky:
        flaky.script(500)
        urls = [f"json://127.0.0.1:{each.port}/" for each in (good, flaky)]
        await add(mail, apprise_urls=urls)
        id = await notify(mail, channels=["chat"])
        await mail.recipients.set_preferences("ada", [QUIET | DAILY])
        assert await shown(mail, id, channel="chat") == at("2027-01-16T07:00")
        await mail.recipients.set_preferences("ada", [DAILY])
        await settled(mail)
        assert (len(good.requests), len(flaky.requests)) == (1, 2)


async def test_a_large_topic_is_planned_in_pages_and_another_process_carries_on(start, monkeypatch):
    monkeypatch.setattr(replanning, "PAGE_DELIVERIES", 4)
    mail = await start()
    await mail.topics.put("news", digest="weekly")
    await add_group(mail, "all", 30)
    await notify(mail, to=[{"group": "all"}], **EMAIL)
    handler, pages = mail.runner.handlers["router.replan"], []
    run = handler.run

    async def hang_on_the_third_page(job, work):
        pages.append(job)
        return await (run(job, work) if len(pages) < 3 else asyncio.Event().wait())

    monkeypatch.setattr(handler, "run", hang_on_the_third_page)
    await mail.topics.put("news", digest="daily")
    await eventually(lambda: len(pages) == 3)
    times = "SELECT deliver_at, count(*) FROM mailsvc_deliveries GROUP BY 1 ORDER BY 1"
    saturday, monday = at("2027-01-16T09:00"), at("2027-01-18T09:00")
    assert await sql(mail, times) == [(saturday, 8), (monday, 22)]

    await mail.stop()
    await settled(other := await start())
    assert await sql(other, times) == [(saturday, 30)]
    assert len(await sql(other, PENDING)) == await count_rows(other, "digest_windows") == 30


async def test_a_recipient_with_more_than_a_page_waiting_has_it_all_moved(mail, smtp, monkeypatch):
    monkeypatch.setattr(replanning, "PAGE_DELIVERIES", 2)
    await add(mail, "ada", QUIET)
    ids = [await notify(mail, **EMAIL) for _ in range(5)]
    await mail.recipients.set_preferences("ada", [DAILY])
    await goes_at(mail, smtp, ids[-1], at("2027-01-16T09:00"))
    assert subjects(smtp) == ["5 new notifications"]
    assert not await sql(mail, "SELECT id FROM mailsvc_jobs WHERE payload LIKE '%\"ada\"%'")


async def test_what_is_routed_by_a_topic_that_has_just_changed_is_planned_again(
    start, smtp, monkeypatch
):
    mail, other = await start(), await start(worker=False)
    await mail.topics.put("news", digest="weekly")
    await add(mail)
    handler = mail.runner.handlers["notification.route"]
    prepare = handler._prepare

    async def change_it_unnoticed(page):
        await mail.core.cache._refreshing.acquire()
        await other.topics.put("news", digest="daily")
        return await prepare(page)

    monkeypatch.setattr(handler, "_prepare", change_it_unnoticed)
    id = (await mail.notify(topic="news", to="ada", title="Hello", **EMAIL)).id
    await eventually(lambda: count_rows(mail, "deliveries"))
    assert await shown(mail, id) == at("2027-01-18T09:00")
    mail.core.cache._refreshing.release()
    await goes_at(mail, smtp, id, at("2027-01-16T09:00"))


async def test_a_change_while_a_window_closes_still_reaches_what_came_late(
    mail, smtp, clock, monkeypatch
):
    await add(mail, "ada", DAILY)
    await notify(mail, title="Early", **EMAIL)
    channel = mail.parts.channels["email"]
    prepare = channel.prepare

    async def prepare_slowly(message):
        monkeypatch.undo()
        await mail.notify(topic="news", to="ada", title="Late", **EMAIL)
        await eventually(lambda: sql(mail, "SELECT 1 FROM mailsvc_deliveries LIMIT 1 OFFSET 1"))
        await mail.recipients.set_preferences("ada", [])
        return await prepare(message)

    monkeypatch.setattr(channel, "prepare", prepare_slowly)
    await move_to(mail, at("2027-01-16T09:00"))
    await move_to(mail, clock.now() + SECOND)
    assert subjects(smtp) in (["Early", "Late"], ["2 new notifications"])


async def test_through_random_changes_each_goes_once_at_the_time_last_shown(
    mail, smtp, clock, dialect
):
    rng = random.Random(dialect)
    await mail.templates.put("notification", subject="x", text="{{ title }}")
    await mail.templates.put("digest", subject="x", text="{{ items | join(' ', 'title') }}")
    recipients = {f"r{n}": ["UTC", random_rules(rng)] for n in range(4)}
    for id, (zone, rules) in recipients.items():
        await add(mail, id, *rules, timezone=zone)
    arrived, promised = Counter(), {}

    async def take_note():
        await settled(mail)
        while smtp.messages:
            message = smtp.messages.pop()
            to = message.recipients[0].partition("@")[0]
            assert not is_quiet(recipients[to][1][0]["quiet_hours"], recipients[to][0], clock.now())
            arrived.update((to, title, clock.now()) for title in text_of(message).split())

    async def run_until(end):
        while clock.now() < end:
            [(due,)] = await sql(mail, PENDING.replace("kind", "min(due_at)"))
            clock.set(min(due or end, end))
            await take_note()

    for title in map(str, range(20)):
        await run_until(clock.now() + rng.randint(1, 2 * HOUR))
        await notify(mail, topic=rng.choice("ab"), to=[*recipients], title=title, **EMAIL)
        await take_note()
        id, change = rng.choice([*recipients]), rng.randrange(4)
        if change == 0:
            recipients[id][0] = rng.choice(ZONES)
            await mail.recipients.update(id, timezone=recipients[id][0])
        elif change == 1:
            await mail.topics.put("a", digest=rng.choice(DIGESTS))
        else:
            rules = recipients[id][1] = random_rules(rng)
            if change == 2:
                del rules[0]["digest"]
            await mail.recipients.set_preferences(id, rules)
        await take_note()
        gone = {key[:2] for key in arrived if key[2] < clock.now()}
        rows = await sql(
            mail,
            "SELECT recipient_id, title, deliver_at FROM mailsvc_deliveries "
            "JOIN mailsvc_notifications n ON n.id = notification_id",
        )
        promised |= {(to, title): time for to, title, time in rows if (to, title) not in gone}
    await run_until(clock.now() + 4 * DAY)

    assert arrived == Counter((*key, time) for key, time in promised.items() if time)
    assert len(arrived) > 50
