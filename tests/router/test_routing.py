"""Who hears of a notification, on which channel, and what is recorded."""

import asyncio

import pytest

from mailsvc.model.clock import HOUR, MINUTE
from mailsvc.model.errors import ConflictError
from mailsvc.router.routing import PAGE_RECIPIENTS
from tests.support.mail import count_rows, hello, sql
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
from tests.support.smtp import Hold
from tests.support.waiting import eventually


async def test_someone_named_in_many_ways_hears_once_and_the_unknown_are_reported(mail, smtp):
    await add(mail, "ada", groups=["ops", "dev"])
    await add(mail, "mute", email=None, groups=["ops"])
    groups = [{"group": name} for name in ("ops", "dev", "void")]
    id = await notify(mail, to=["ada", "ada", "who", *groups, {"id": "bo", "email": "b@x.example"}])

    assert sorted(m.recipients for m in smtp.messages) == [["ada@example.com"], ["b@x.example"]]
    record = await mail.notifications.get(id)
    assert (record.unknown_recipients, record.unknown_groups) == (["who"], ["void"])
    assert (record.status, record.counts) == ("routed", {"sent": 5, "skipped": 3})
    assert "no email address" in (await delivery(mail, id, recipient="mute")).reason
    assert (await mail.inbox.list("ada")).unread == 1


async def test_overlapping_groups_are_routed_whole_across_pages(mail):
    ids = await add_group(mail, "all", 101)
    await add(mail, ids[PAGE_RECIPIENTS], groups=["all", "one"])
    to = [{"group": "all"}, {"group": "one"}, ids[-1], "é", "Z"]
    id = await notify(mail, to=to, channels=["inbox"])

    first = await mail.notifications.get(id)
    rest = await mail.notifications.deliveries(id, after=first.deliveries[-1].id)
    assert [d.recipient for d in first.deliveries + rest.data] == ["Z", *ids, "é"]
    assert (first.has_more, rest.has_more, first.unknown_groups) == (True, False, [])
    assert first.unknown_recipients == ["Z", "é"]
    back = await mail.notifications.deliveries(id, before=rest.data[0].id, limit=2)
    assert back.data == first.deliveries[-2:]


@pytest.mark.parametrize(
    ("missing", "reason"), [("smtp_url", "no email provider"), ("from_", "there is no sender")]
)
async def test_email_that_is_not_set_up_is_a_skip_and_the_inbox_still_gets_it(
    start, missing, reason
):
    mail = await start(**{missing: None})
    await add(mail)
    id = await notify(mail)

    found = await delivery(mail, id)
    assert (found.decision, found.status, found.email_id) == ("skip", "skipped", None)
    assert reason in found.reason
    assert (await count_rows(mail, "emails"), await count_rows(mail, "jobs")) == (0, 1)
    assert (await mail.inbox.list("ada")).unread == 1


@pytest.mark.only_on("sqlite")
async def test_a_topic_sets_the_sender_and_the_template_and_text_stays_text(mail, smtp):
    html = "<p>{{ recipient.name }}: {{ body }} {{ data.n }}</p>"
    await mail.templates.put("mine", html=html)
    sender = {"from_": "Ops <ops@example.org>", "reply_to": "help@example.org"}
    await mail.topics.put("news", template="mine", channels=["email"], **sender)
    await add(mail, name='Ada "<b>", L')
    await notify(mail, title="One\r\nBcc: x@example.com", body="<i>{{ 7*7 }}", data={"n": 3})

    [message] = smtp.messages
    assert message.parsed["From"] == "Ops <ops@example.org>"
    assert message.parsed["Reply-To"] == "help@example.org"
    assert message.parsed["To"].addresses[0].display_name == 'Ada "<b>", L'
    assert message.parsed["Subject"] == "One Bcc: x@example.com"
    assert "&lt;i&gt;{{ 7*7 }} 3" in text_of(message, "html")
    assert await count_rows(mail, "inbox") == 0


async def test_a_template_that_fails_for_one_holds_up_nobody_and_can_be_replayed(mail, smtp):
    await mail.templates.put("mine", subject="{{ recipient.name.upper() }}", text="Hi")
    await mail.topics.put("news", template="mine")
    await add(mail, "ada")
    await add(mail, "bo", name="Bo")
    id = await notify(mail, to=["ada", "bo"])
    failed = await delivery(mail, id)
    assert (subjects(smtp), failed.status) == (["BO"], "failed")
    assert "mine" in failed.error

    await mail.recipients.update("ada", name="Ada")
    assert (await mail.queue.replay(all=True)).replayed == 1
    await settled(mail)
    found = await delivery(mail, id)
    assert (subjects(smtp), found.status, found.error) == (["BO", "ADA"], "sent", None)


async def test_a_delivery_follows_its_email(mail, smtp):
    await add(mail)
    smtp.on("dot", hold := Hold(), times=1)
    id = (await mail.notify(topic="news", to="ada", title="Hello")).id
    await eventually(hold.reached.is_set)
    assert (await delivery(mail, id)).status == "sending"

    hold.release("554 5.6.0 no")
    await settled(mail)
    found = await delivery(mail, id)
    assert found.status == "failed" and "554" in found.error

    await mail.emails.retry(found.email_id)
    await settled(mail)
    assert (await delivery(mail, id)).status == "sent"
    await mail.suppressions.add(email="ada@example.com")
    assert (await delivery(mail, await notify(mail))).status == "suppressed"


async def test_critical_passes_quiet_hours_but_only_mandatory_passes_a_mute(mail, smtp, clock):
    clock.set(at("2027-01-15T23:00"))
    muted = [{"topic": topic, "enabled": False} for topic in ("muted", "legal")]
    await add(mail, "ada", {"quiet_hours": NIGHT, "digest": "daily"}, *muted)
    await mail.topics.put("legal", mandatory=True)
    id = await notify(mail, title="Fire", severity="critical")
    await notify(mail, topic="muted", severity="critical")
    await notify(mail, topic="legal", title="Terms")

    assert subjects(smtp) == ["Fire", "Terms"]
    assert (await mail.emails.get((await delivery(mail, id)).email_id)).priority == "high"


async def test_a_dedup_key_reaches_each_once_unless_the_severity_rises(mail, smtp, clock):
    await add(mail, "ada")
    await add(mail, "bo")
    same = {"dedup_key": "disk", "dedup_for": "1h"}
    await notify(mail, title="First", **same)
    repeat = await notify(mail, title="For Bo", to=["ada", "bo"], **same)
    await notify(mail, title="Worse", severity="warning", **same)
    await notify(mail, title="No worse", severity="warning", **same)
    clock.advance(HOUR)
    await notify(mail, title="Later", **same)

    assert subjects(smtp) == ["First", "For Bo", "Worse", "Later"]
    assert "duplicate" in (await delivery(mail, repeat, "inbox")).reason


async def test_dedup_and_idempotency_keys_hold_across_nodes(start, smtp):
    nodes = [await start(), await start()]
    await add(nodes[0])
    fields = {"topic": "news", "to": ["ada"], "title": "Hello"}
    await asyncio.gather(
        *(node.notify(**fields, dedup_key=f"k{n % 5}") for n in range(15) for node in nodes)
    )
    same = await asyncio.gather(*(node.notify(**fields, idempotency_key="a") for node in nodes * 3))
    await settled(nodes[0])

    assert len({accepted.id for accepted in same}) == 1
    assert len(smtp.messages) == (await nodes[1].inbox.list("ada")).unread == 6
    with pytest.raises(ConflictError):
        await nodes[1].notify(**fields, body="other", idempotency_key="a")


async def test_a_high_email_goes_between_the_pages_of_a_fan_out(mail, smtp):
    await add_group(mail, "all", 21 * PAGE_RECIPIENTS)
    id = (await mail.notify(topic="news", to={"group": "all"}, title="Hi", channels=["inbox"])).id
    sent = await mail.send(**hello(priority="high"))

    [(status, routed)] = await sql(
        mail,
        "SELECT (SELECT status FROM mailsvc_emails WHERE id = :id), count(*) FROM mailsvc_inbox",
        id=sent.id,
    )
    assert status != "queued" and routed <= 3 * PAGE_RECIPIENTS
    await settled(mail)
    assert (await mail.notifications.get(id)).counts == {"sent": 21 * PAGE_RECIPIENTS}


async def test_cancelling_a_session_stops_what_is_deferred_folded_or_unrouted(mail, smtp, clock):
    clock.set(at("2027-01-15T23:00"))
    await add(mail, "ada", {"quiet_hours": NIGHT})
    await add(mail, "bo", {"digest": "daily"})
    early = await notify(mail, to=["ada", "bo"], channels=["email"], session_id="launch")
    await notify(mail, to=["bo"], title="Kept")
    await add_group(mail, "all", 20 * PAGE_RECIPIENTS)
    large = {"to": {"group": "all"}, "channels": ["inbox"], "session_id": "launch"}
    running = (await mail.notify(topic="news", title="Hi", **large)).id

    await mail.queue.cancel("launch")
    await move_to(mail, at("2027-01-16T09:00"))
    assert (await mail.notifications.get(early)).counts == {"canceled": 2}
    stopped = await mail.notifications.get(running)
    assert stopped.status == "canceled" and stopped.counts.get("sent", 0) < 20 * PAGE_RECIPIENTS
    assert subjects(smtp) == ["Kept"]


@pytest.mark.only_on("sqlite")
async def test_routing_that_dies_says_so_and_a_replay_carries_on(start, monkeypatch, clock):
    mail = await start(retries=0)
    await add(mail)
    with monkeypatch.context() as broken:
        broken.setattr(mail.parts.channels["inbox"], "store", lambda *_: 1 / 0)
        id = await notify(mail)
    record = await mail.notifications.get(id)
    assert (record.status, record.counts) == ("failed", {})
    assert await count_rows(mail, "emails") == 0

    await mail.queue.replay(all=True)
    await move_to(mail, clock.now() + MINUTE)
    record = await mail.notifications.get(id)
    assert (record.status, record.error, record.counts) == ("routed", None, {"sent": 2})


@pytest.mark.both_databases
async def test_a_bad_address_among_several_recipients_is_a_skip_on_its_channel_alone(mail, smtp):
    await add(mail, "bo")
    to = [
        {"id": "ada", "email": "ada@example.com", "webhook_url": "ftp://example.com/SECRET"},
        {"id": "bo", "email": "bo at home", "name": "Bo"},
    ]
    fields = {
        "topic": "news",
        "title": "Hello",
        "to": to,
        "channels": ["email", "inbox", "webhook"],
    }
    foreseen = (await mail.notifications.preview(**fields)).deliveries
    id = await notify(mail, **fields)

    found = (await mail.notifications.get(id)).deliveries
    assert [d.reason for d in found] == [d.reason for d in foreseen]
    assert [d.status for d in found] == ["sent", "sent", "skipped", "skipped", "sent", "skipped"]
    assert "to[0].webhook_url" in found[2].reason and "SECRET" not in found[2].reason
    assert "to[1].email" in found[3].reason
    assert [message.recipients for message in smtp.messages] == [["ada@example.com"]]
    bo = await mail.recipients.get("bo")
    assert (bo.name, bo.email) == ("Bo", "bo@example.com")

    await mail.erasures.erase(recipient_id="bo")
    assert "bo at home" not in str(await sql(mail, "SELECT * FROM mailsvc_notifications"))


async def test_a_preview_knows_the_preferences_of_someone_deleted_and_named_again(mail):
    await add(mail, "ada", {"channel": "email", "enabled": False})
    await mail.recipients.delete("ada")
    fields = {"topic": "news", "title": "Hello", "to": [{"id": "ada", "email": "a@example.com"}]}
    foreseen = (await mail.notifications.preview(**fields)).deliveries
    found = (await mail.notifications.get(await notify(mail, **fields))).deliveries
    assert [d.decision for d in foreseen] == [d.decision for d in found] == ["skip", "send"]


@pytest.mark.both_databases
async def test_what_waited_for_a_deleted_recipient_is_not_sent_to_the_next_with_that_id(
    mail, smtp, clock
):
    clock.set(at("2027-01-15T23:00"))
    await add(mail, "ada", {"quiet_hours": NIGHT}, {"topic": "daily", "digest": "daily"})
    old = [await notify(mail, topic=topic, title="Old") for topic in ("news", "daily")]
    await mail.recipients.delete("ada")
    await add(mail, "ada", email="another@example.com")
    await notify(mail, topic="daily", title="New")
    await move_to(mail, at("2027-01-16T09:00"))

    assert subjects(smtp) == ["New"]
    assert [(await delivery(mail, id)).status for id in old] == ["skipped"] * 2
    assert await count_rows(mail, "digest_windows") == 0
