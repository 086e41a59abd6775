"""Quiet hours and digests, in a running service."""

import asyncio

import pytest

from mailsvc.model.clock import DAY, HOUR, MINUTE, to_instant
from tests.support.mail import count_rows, sql, statements_of
from tests.support.routing import (
    NIGHT,
    add,
    at,
    delivery,
    move_to,
    notify,
    settled,
    subjects,
    text_of,
)
from tests.support.waiting import at_rest, eventually

EVERY_10M = {"digest": {"every": "10m"}}
NEW_YORK = {"timezone": "America/New_York"}
COPY_NOTIFICATION = """
INSERT INTO mailsvc_notifications (id, status, routed_to, created_at, topic, severity, dedup_for,
    channels, recipients, groups, unknown_recipients, unknown_groups, bad_addresses, title, data)
WITH RECURSIVE numbers(n) AS (SELECT 10001 UNION ALL SELECT n + 1 FROM numbers WHERE n < 19999)
SELECT id || n, status, routed_to, created_at, topic, severity, dedup_for,
    channels, recipients, groups, unknown_recipients, unknown_groups, '{}', 'Item ' || n, data
FROM mailsvc_notifications, numbers
"""
COPY_DELIVERY = """
INSERT INTO mailsvc_deliveries (notification_id, recipient_id, channel, topic, severity, decision,
    reason, deliver_at, status, bundle_id)
SELECT n.id, recipient_id, channel, d.topic, d.severity, decision, reason, deliver_at, d.status,
    bundle_id
FROM mailsvc_deliveries d, mailsvc_notifications n WHERE n.id <> d.notification_id
"""
COPY_WINDOW = (
    """
INSERT INTO mailsvc_digest_windows (bundle_id, recipient_id, channel, schedule_key, schedule,
    closes_at)
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 9999)
SELECT 'copy' || n, recipient_id || n, channel, schedule_key, schedule, closes_at + n
FROM mailsvc_digest_windows, numbers
""",
    """
INSERT INTO mailsvc_jobs (kind, lane, priority, due_at, payload)
SELECT kind, lane, priority, closes_at, '{"bundle_id": "' || bundle_id || '"}'
FROM mailsvc_jobs, mailsvc_digest_windows WHERE status = 'pending' AND bundle_id LIKE 'copy%'
""",
)


async def test_quiet_hours_defer_to_the_local_morning_across_a_clock_change(mail, smtp, clock):
    await add(mail, "ada", {"quiet_hours": NIGHT}, **NEW_YORK)
    for sent, (day, morning) in enumerate([("13", "12:00"), ("14", "11:00")]):
        clock.set(at(f"2027-03-{day}T05:00"))
        id, due = await notify(mail), at(f"2027-03-{day}T{morning}")
        found = await delivery(mail, id)
        assert (found.decision, found.status, to_instant(found.deliver_at)) == (
            "defer",
            "waiting",
            due,
        )
        assert (await mail.inbox.list("ada")).unread == sent + 1
        await move_to(mail, due - 1)
        assert len(smtp.messages) == sent
        await move_to(mail, due)
        assert (len(smtp.messages), (await delivery(mail, id)).status) == (sent + 1, "sent")


async def test_a_retry_that_falls_in_quiet_hours_waits_even_past_its_expiry(mail, smtp, clock):
    clock.set(at("2027-01-17T23:59:59.900"))
    days = ["mon", "tue", "wed", "thu", "fri", "sat"]
    await add(mail, "ada", {"quiet_hours": {"start": "00:00", "end": "24:00", "days": days}})
    smtp.on("dot", "451 4.3.0 later", times=1)
    id, sunday = await notify(mail), at("2027-01-24T00:00")

    for instant in (clock.now() + MINUTE, sunday - 1):
        await move_to(mail, instant)
        found = await delivery(mail, id)
        assert (smtp.messages, found.decision, to_instant(found.deliver_at)) == (
            [],
            "defer",
            sunday,
        )
    await move_to(mail, sunday)
    assert (len(smtp.messages), (await mail.emails.get(found.email_id)).attempt_count) == (1, 2)


async def test_a_retry_is_withdrawn_if_the_topic_has_been_muted(mail, smtp, clock):
    await add(mail)
    smtp.on("dot", "451 4.3.0 later", times=1)
    id = await notify(mail)
    await mail.recipients.set_preferences("ada", [{"enabled": False}])
    await move_to(mail, clock.now() + MINUTE)

    found = await delivery(mail, id)
    assert (smtp.messages, found.decision, found.status) == ([], "skip", "canceled")
    assert "mute" in found.reason


async def test_topics_with_one_schedule_fold_together_in_the_recipients_language(mail, smtp):
    await mail.topics.put("billing", digest={"cron": "0 9 * * *"})
    await add(mail, "ada", {"topic": "news", "digest": "daily"}, locale="es-MX", **NEW_YORK)
    ids = [await notify(mail, topic=t, title=f"On {t}") for t in ("news", "billing", "news")]
    [waiting] = (await mail.recipients.digests("ada")).data
    assert (waiting.items, waiting.topics) == (3, ["billing", "news"])
    assert to_instant(waiting.deliver_at) == at("2027-01-15T14:00")

    await move_to(mail, at("2027-01-15T14:00"))
    [message] = smtp.messages
    assert message.parsed["Subject"].startswith("3 notificaciones")
    assert text_of(message).count("On news") == 2 and "On billing" in text_of(message)
    [email_id] = {(await delivery(mail, id)).email_id for id in ids}
    assert (await mail.emails.get(email_id)).priority == "bulk"
    assert (await mail.recipients.digests("ada")).data == []


async def test_a_window_of_10_000_shows_the_first_and_a_count(mail, smtp, clock):
    await add(mail, "ada", EVERY_10M)
    await notify(mail, channels=["email"])
    await sql(mail, COPY_NOTIFICATION)
    await sql(mail, COPY_DELIVERY)
    await move_to(mail, clock.now() + 10 * MINUTE)

    [message] = smtp.messages
    assert message.parsed["Subject"] == "10,000 new notifications"
    text = text_of(message)
    assert "Item 10049" in text and "Item 10050" not in text and "9,950 more" in text
    counts = await sql(mail, "SELECT status, count(*) FROM mailsvc_deliveries GROUP BY status")
    assert counts == [("sent", 10_000)]


async def test_a_digest_that_closes_in_quiet_hours_waits_and_gathers_the_night(mail, smtp, clock):
    clock.set(at("2027-01-15T21:55"))
    await add(mail, "ada", EVERY_10M | {"quiet_hours": NIGHT})
    ids = []
    for _ in range(3):
        ids.append(await notify(mail))
        await move_to(mail, clock.now() + HOUR)
    morning = at("2027-01-16T07:00")
    assert {to_instant((await delivery(mail, id)).deliver_at) for id in ids} == {morning}
    assert smtp.messages == []
    await move_to(mail, morning)
    assert subjects(smtp) == ["3 new notifications"]


async def test_one_topics_quiet_hours_do_not_hold_back_another_in_its_window(mail, smtp, clock):
    clock.set(at("2027-01-15T23:00"))
    await add(mail, "ada", EVERY_10M, {"topic": "work", "quiet_hours": NIGHT})
    await notify(mail, topic="work", title="Work")
    await move_to(mail, clock.now() + 10 * MINUTE)
    await notify(mail, topic="games", title="Games")
    await move_to(mail, clock.now() + 10 * MINUTE)
    assert subjects(smtp) == ["Games"]
    await move_to(mail, at("2027-01-16T07:00"))
    assert subjects(smtp) == ["Games", "Work"]


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    ("cron", "day", "closes"),
    [("30 1 * * *", "2027-11-07", "05:30"), ("30 2 * * *", "2027-03-14", "07:00")],
)
async def test_a_digest_goes_once_on_the_night_the_clocks_change(
    mail, smtp, clock, cron, day, closes
):
    clock.set(at(f"{day}T05:00"))
    await add(mail, "ada", {"digest": {"cron": cron}}, **NEW_YORK)
    sent_at = []
    for _ in range(7):
        await notify(mail)
        await move_to(mail, clock.now() + 30 * MINUTE)
        sent_at += [clock.now()] * (len(smtp.messages) - len(sent_at))
    assert sent_at == [at(f"{day}T{closes}")]


async def test_200_notifications_round_a_close_are_each_in_exactly_one_digest(start, smtp, clock):
    nodes = [await start(), await start()]
    await nodes[0].templates.put(
        "digest", subject="Digest", text="{{ total }}{% for i in items %} {{ i.title }}{% endfor %}"
    )
    await nodes[0].templates.put("notification", subject="One", text="1 {{ title }}")
    await nodes[1].settings.refresh()
    await add(nodes[0], "ada", {"digest": {"every": "1s"}})

    async def client(number):
        for turn in range(10):
            fields = {"to": "ada", "title": f"{number}.{turn}", "channels": ["email"]}
            await nodes[number % 2].notify(topic="news", **fields)
            clock.advance(25)

    await asyncio.gather(*map(client, range(20)))
    await settled(nodes[0])
    await move_to(nodes[0], clock.now() + 1000)

    bodies = [text_of(message).split() for message in smtp.messages]
    shown = [title for _, *titles in bodies for title in titles]
    assert sum(int(total) for total, *_ in bodies) == 200
    assert len(shown) == len(set(shown)) and all(len(body) > 1 for body in bodies)
    per_email = "SELECT count(*) FROM mailsvc_deliveries WHERE status = 'sent' GROUP BY email_id"
    assert sorted(n for (n,) in await sql(nodes[0], per_email)) == sorted(int(b[0]) for b in bodies)
    assert await count_rows(nodes[0], "digest_windows") == 0


async def test_an_item_that_races_with_the_close_starts_the_next_window(
    mail, smtp, clock, monkeypatch
):
    await add(mail, "ada", EVERY_10M)
    await notify(mail, title="Early")
    channel, late = mail.parts.channels["email"], []
    prepare = channel.prepare

    async def prepare_slowly(message):
        monkeypatch.undo()
        late.append((await mail.notify(topic="news", to="ada", title="Late")).id)
        await eventually(lambda: sql(mail, "SELECT 1 FROM mailsvc_inbox LIMIT 1 OFFSET 1"))
        return await prepare(message)

    monkeypatch.setattr(channel, "prepare", prepare_slowly)
    await move_to(mail, clock.now() + 10 * MINUTE)
    assert subjects(smtp) == ["Early"]
    assert to_instant((await delivery(mail, late[0])).deliver_at) == clock.now() + 10 * MINUTE
    await move_to(mail, clock.now() + 10 * MINUTE)
    assert subjects(smtp) == ["Early", "Late"]


async def test_a_digest_that_came_due_while_the_service_was_down_goes_once(start, smtp, clock):
    first = await start()
    await add(first, "ada", {"digest": "daily"})
    await notify(first)
    await notify(first)
    await first.stop()
    clock.advance(3 * DAY)

    await settled(second := await start())
    await move_to(second, clock.now() + 2 * DAY)
    assert subjects(smtp) == ["2 new notifications"]


async def test_what_waits_is_not_sent_after_a_mute_or_a_delete(mail, smtp, clock):
    clock.set(at("2027-01-15T23:00"))
    rules = {"ada": {"digest": "daily"}, "bo": {"quiet_hours": NIGHT}, "cy": {"digest": "daily"}}
    for id, rule in rules.items():
        await add(mail, id, rule)
    id = await notify(mail, to=[*rules], channels=["email"])
    await notify(mail, topic="other", title="Still wanted")
    for muting in ("ada", "bo"):
        await mail.recipients.set_preferences(muting, [{"topic": "news", "enabled": False}])
    await mail.recipients.delete("cy")
    await move_to(mail, at("2027-01-16T09:00"))

    assert subjects(smtp) == ["Still wanted"]
    found = (await mail.notifications.get(id)).deliveries
    assert {(d.decision, d.status, d.deliver_at) for d in found} == {("skip", "skipped", None)}
    assert ["mute" in d.reason for d in found] == [True, True, False]
    assert await count_rows(mail, "digest_windows") == 0


async def test_a_digest_that_cannot_be_rendered_is_a_dead_letter_that_takes_no_more(
    mail, smtp, clock
):
    await mail.templates.put("digest", subject="x", text="{{ missing }}")
    await add(mail, "ada", EVERY_10M)
    ids = [await notify(mail), await notify(mail)]
    await move_to(mail, clock.now() + 10 * MINUTE)
    assert {(await delivery(mail, id)).status for id in ids} == {"failed"}

    await notify(mail, title="Next")
    await mail.templates.delete("digest")
    await mail.queue.replay(all=True)
    await settled(mail)
    await move_to(mail, clock.now() + 10 * MINUTE)
    assert subjects(smtp) == ["2 new notifications", "Next"]


async def test_a_digest_waits_for_a_provider_that_is_switched_off(mail, smtp, clock):
    await add(mail, "ada", EVERY_10M)
    id = await notify(mail)
    [name] = mail.parts.selector.active_providers
    await mail.providers.update(name, {"enabled": False})
    await move_to(mail, clock.now() + 10 * MINUTE)
    found = await delivery(mail, id)
    assert found.status == "waiting" and "switched on" in found.error

    await mail.providers.update(name, {"enabled": True})
    await move_to(mail, clock.now() + MINUTE)
    assert subjects(smtp) == ["Hello"]


async def test_10_000_open_windows_cost_an_idle_service_no_statement(mail, clock):
    async def idle_statements():
        with statements_of(mail) as seen:
            for _ in range(20):
                clock.advance(30_000)
                await asyncio.sleep(0.002)
                await eventually(lambda: clock.now() + 30_000 in clock.alarms)
        return len(seen)

    async def calm_down():
        clock.advance(MINUTE)
        await at_rest(mail)

    await add(mail, "ada", {"digest": "weekly"})
    await calm_down()
    before = await idle_statements()
    await notify(mail, channels=["email"])
    for statement in COPY_WINDOW:
        await sql(mail, statement)
    await calm_down()

    assert (await mail.queue.state()).queue.total_pending == 10_000
    assert 0 < await idle_statements() == before <= 40


async def test_a_digests_heading_is_the_topics_title(mail, smtp, clock):
    await mail.topics.put("cmt_v2", title="Comments & re_plies")
    await add(mail, "ada", EVERY_10M)
    for topic in ("cmt_v2", "no_title"):
        await notify(mail, topic=topic)
    await move_to(mail, clock.now() + 10 * MINUTE)

    [message] = smtp.messages
    text, html = text_of(message), text_of(message, "html")
    assert "== Comments & re_plies ==" in text and "== no title ==" in text
    assert ">Comments &amp; re_plies<" in html and "cmt" not in html
