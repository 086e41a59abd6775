"""A delivery's status says what became of it, and a preview says the same beforehand."""

import pytest

from mailsvc.model.clock import DAY, HOUR, MINUTE, to_datetime, to_instant
from mailsvc.router.status import DeliveryStatus, update_by_email
from tests.support.endpoint import Endpoint
from tests.support.mail import count_rows, sql
from tests.support.routing import NIGHT, add, at, delivery, move_to, notify, settled
from tests.support.waiting import eventually

LOCAL = {"webhook_allow": "127.0.0.1/32", "chat_allow": "json"}


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        yield server


async def previewed_and_routed(mail, **fields):
    """The deliveries by recipient and channel, having checked that the preview said the same."""
    fields = {"topic": "news", "to": ["ada"], "title": "Hello"} | fields
    planned = (await mail.notifications.preview(**fields)).deliveries
    routed = (await mail.notifications.get(await notify(mail, **fields))).deliveries
    for plan, real in zip(planned, routed, strict=True):
        assert all(getattr(real, f) == getattr(plan, f) for f in plan.__struct_fields__)
    return {(each.recipient, each.channel): each for each in routed}


async def test_an_ended_delivery_changes_only_by_a_bounce_or_a_replay(mail):
    await add(mail)
    email_id = (await delivery(mail, await notify(mail, channels=["email"]))).email_id
    moved = set()
    for before in set(DeliveryStatus) - {"waiting", "queued"}:
        for after in DeliveryStatus:
            await sql(mail, "UPDATE mailsvc_deliveries SET status = :s", s=before.value)
            rows = [{"email": email_id}]
            await mail.core.database.write(update_by_email, after, rows)
            if await sql(mail, "SELECT status FROM mailsvc_deliveries") != [(before,)]:
                moved.add((before, after))
    replays = {("failed", "queued"), ("failed", "waiting"), ("suppressed", "queued")}
    assert moved == {("sent", "failed"), *replays}


async def test_nobody_outside_allow_recipients_is_reached_on_any_channel(start, smtp, endpoint):
    mail = await start(allow_recipients="ada@example.com", **LOCAL)
    await mail.topics.put("news", mandatory=True, channels=["email", "webhook", "chat", "inbox"])
    for id, fields in {"ada": {}, "bo": {}, "cy": {"email": None}}.items():
        chat = [f"json://127.0.0.1:{endpoint.port}/{id}"]
        await add(mail, id, webhook_url=f"{endpoint.url}?{id}", apprise_urls=chat, **fields)
    found = await previewed_and_routed(mail, to=["ada", "bo", "cy"])

    assert ["ada" in request.path for request in endpoint.requests] == [True, True]
    assert [message.recipients for message in smtp.messages] == [["ada@example.com"]]
    for key in [("bo", "webhook"), ("bo", "chat"), ("cy", "webhook"), ("cy", "chat")]:
        assert found[key].status == "skipped" and "ALLOW_RECIPIENTS" in found[key].reason
    assert (found["bo", "email"].decision, found["bo", "email"].status) == ("skip", "suppressed")
    assert found["bo", "inbox"].status == "sent"


async def test_a_staging_copy_does_not_send_what_was_waiting_for_others(start, clock, endpoint):
    clock.set(at("2027-01-15T23:00"))
    live = await start(**LOCAL)
    await add(live, "ada", {"quiet_hours": NIGHT}, webhook_url=endpoint.url)
    id = await notify(live, channels=["webhook"])
    await live.stop()

    copy = await start(allow_recipients="example.org", **LOCAL)
    await move_to(copy, at("2027-01-16T07:00"))
    found = await delivery(copy, id, "webhook")
    assert (endpoint.requests, found.status) == ([], "skipped")
    assert "ALLOW_RECIPIENTS" in found.reason


@pytest.mark.parametrize("rule", [{"enabled": True}, {"digest": "daily"}])
async def test_a_suppressed_address_is_a_skip_that_spends_no_dedup_key(mail, rule):
    await add(mail, "ada", rule, email="Ada@example.com")
    await mail.suppressions.add(email="ada@example.com")
    fields = {"channels": ["email"], "dedup_key": "once"}
    [found] = (await previewed_and_routed(mail, **fields)).values()
    assert (found.decision, found.status, found.deliver_at) == ("skip", "suppressed", None)
    assert "suppression list" in found.reason and await count_rows(mail, "emails") == 0

    await mail.recipients.update("ada", email="ada@example.org")
    [found] = (await previewed_and_routed(mail, **fields)).values()
    assert found.decision != "skip"


async def test_an_optional_suppression_stops_every_topic_but_a_mandatory_one(mail, clock):
    await add(mail, "ada", {"topic": "tips", "digest": {"every": "10m"}})
    await mail.topics.put("security", channels=["email"], mandatory=True)
    waiting = await notify(mail, topic="tips", channels=["email"])
    await mail.suppressions.add("ada@example.com", scope="optional")
    [news] = (await previewed_and_routed(mail, channels=["email"])).values()
    assert (news.decision, news.status) == ("skip", "suppressed")
    assert (await delivery(mail, await notify(mail, topic="security"))).status == "sent"
    # With no public URL, the digest has no List-Unsubscribe to go by.
    await move_to(mail, clock.now() + 10 * MINUTE)
    assert (await delivery(mail, waiting)).status == "suppressed"


async def test_a_bounce_fails_every_delivery_in_the_email_whatever_is_heard_later(mail, clock):
    await add(mail, "ada", {"digest": {"every": "10m"}})
    ids = [await notify(mail, channels=["email"]) for _ in range(2)]
    await move_to(mail, clock.now() + 10 * MINUTE)
    email_id = (await delivery(mail, ids[0])).email_id
    await mail.news.record(email_id, type="delivered")
    assert (await delivery(mail, ids[0])).status == "sent"

    await mail.news.record(email_id, type="bounced", permanent=True, detail="550 5.1.1 unknown")
    await mail.news.record(email_id, type="delivered")
    for id in ids:
        record = await mail.notifications.get(id, status="failed")
        assert record.counts == {"failed": 1}
        assert record.deliveries[0].error == "bounced: 550 5.1.1 unknown"


async def test_a_delivery_follows_its_email_through_expiry_and_replay(mail, smtp, clock):
    await add(mail)
    smtp.on("dot", "451 4.3.0 later", times=1)
    id = await notify(mail)
    await move_to(mail, clock.now() + 6 * DAY)
    found = await delivery(mail, id)
    assert (found.status, found.error) == ("failed", "expired")

    await mail.emails.retry(found.email_id)
    await settled(mail)
    found = await delivery(mail, id)
    assert (found.status, found.error, to_instant(found.deliver_at)) == ("sent", None, clock.now())


@pytest.mark.parametrize("ending", ["canceled", "suppressed"])
async def test_a_delivery_whose_email_will_not_go_shows_no_time(mail, smtp, clock, ending):
    await add(mail)
    smtp.on("dot", "451 4.3.0 later", times=1)
    id = await notify(mail)
    if ending == "canceled":
        await mail.emails.cancel((await delivery(mail, id)).email_id)
    else:
        await mail.suppressions.add(email="ada@example.com")
    await move_to(mail, clock.now() + MINUTE)
    found = await delivery(mail, id)
    assert (smtp.messages, found.status, found.deliver_at) == ([], ending, None)


async def test_a_delivery_shows_the_time_that_its_email_was_moved_to(mail, clock, monkeypatch):
    # With no room to send, the email stays queued and untried, which lets it be rescheduled.
    monkeypatch.setattr(mail.runner.handlers["email.send"], "slots", 0)
    await add(mail)
    id = (await mail.notify(topic="news", to="ada", title="Hello")).id
    await eventually(lambda: count_rows(mail, "emails"))

    later = to_datetime(clock.now() + 5 * HOUR)
    await mail.emails.reschedule((await delivery(mail, id)).email_id, later)
    await mail.recipients.set_preferences("ada", [])
    await settled(mail)
    assert (await delivery(mail, id)).deliver_at == later
