"""Scheduling a notification, and canceling one by its id or by a key."""

import pytest

from mailsvc import InvalidRequestError
from mailsvc.model.clock import DAY, HOUR, MINUTE, to_datetime
from mailsvc.router import cancel
from mailsvc.router.cancel import Canceled
from tests.support.endpoint import Endpoint
from tests.support.mail import count_rows
from tests.support.routing import add, add_group, move_to, notify, settled, subjects, text_of
from tests.support.smtp import Hold
from tests.support.waiting import eventually

REMINDER = [{"channel": "inbox"}, {"channel": "email", "after": "3d"}]


async def wait(mail, duration):
    await move_to(mail, mail.core.clock.now() + duration)


async def pending(mail):
    return (await mail.queue.state()).queue.total_pending


def in_(mail, duration):
    return to_datetime(mail.core.clock.now() + duration)


async def test_a_scheduled_notification_counts_its_steps_and_its_age_from_its_time(mail, smtp):
    await mail.topics.put("news", steps=REMINDER)
    await add(mail)
    tags = [{"name": "plan", "value": "pro"}]
    fields = {"scheduled_at": in_(mail, 400 * DAY), "tags": tags}
    planned = await mail.notifications.preview(topic="news", to="ada", title="Hello", **fields)
    assert [d.deliver_at for d in planned.deliveries] == [in_(mail, n * DAY) for n in (400, 403)]
    id = await notify(mail, **fields)

    async def listed(**filters):
        return [(each.id, each.status) for each in (await mail.notifications.list(**filters)).data]

    for filters in ({"status": "scheduled"}, {"tag": "plan"}, {"tag": "plan:pro"}):
        assert await listed(**filters) == [(id, "scheduled")]
    for filters in ({"status": "routing"}, {"tag": "pla"}, {"tag": "plan:Pro"}):
        assert await listed(**filters) == []

    await wait(mail, 400 * DAY)
    assert (await count_rows(mail, "inbox"), smtp.messages) == (1, [])
    await wait(mail, 3 * DAY)
    assert len((await mail.emails.list(tag="plan:pro")).data) == len(smtp.messages) == 1
    await mail.retention.run()
    assert await listed() == [(id, "routed")]
    await wait(mail, 400 * DAY)
    await mail.retention.run()
    assert await listed() == []


async def test_another_application_cancels_by_key_but_not_by_id(mail, smtp, client_for):
    await mail.topics.put("news", steps=REMINDER)
    await add(mail)
    shop, billing = [
        client_for(mail, (await mail.keys.create(name=name, permission="sending_access")).token)
        for name in ("shop", "billing")
    ]
    body = {"topic": "news", "to": "ada", "title": "Due", "cancel_key": "invoice-1"}
    id = (await shop.post("/notifications", json=body)).json()["id"]
    await settled(mail)
    assert (await billing.post(f"/notifications/{id}/cancel")).status_code == 404

    reply = await billing.post("/notifications/cancel", json={"cancel_key": "invoice-1"})
    assert reply.json() == {"canceled": 1, "in_flight": 0}
    again = await shop.post(f"/notifications/{id}/cancel")
    assert again.json() == {"canceled": 0, "in_flight": 0}
    found = await mail.notifications.get(id)
    assert (found.status, found.counts) == ("canceled", {"sent": 1, "canceled": 1})
    assert (await count_rows(mail, "inbox"), await pending(mail)) == (1, 0)

    await shop.post("/notifications", json=body | {"title": "Later"})
    await settled(mail)
    await wait(mail, 3 * DAY)
    assert subjects(smtp) == ["Later"]


async def test_a_cancel_stops_every_kind_of_waiting_and_leaves_no_job(mail, smtp, monkeypatch):
    monkeypatch.setattr(cancel, "PAGE_DELIVERIES", 2)
    await add(mail, "folded", {"digest": "daily"})
    await add(mail, "asleep", {"quiet_hours": {"start": "08:00", "end": "09:00"}})
    await add(mail, "retried")
    smtp.on("rcpt", "451 later", times=1)
    keyed = {"to": {"all": True}, "cancel_key": "k", "channels": ["email"]}
    await notify(mail, **keyed)
    await notify(mail, **keyed, scheduled_at=in_(mail, HOUR))

    assert await mail.notifications.cancel_by_key("k") == Canceled(4, 0)
    assert (await pending(mail), await count_rows(mail, "digest_windows")) == (0, 0)
    assert [email.status for email in (await mail.emails.list()).data] == ["canceled"]
    assert [each.status for each in (await mail.notifications.list()).data] == ["canceled"] * 2


async def test_a_cancel_for_some_recipients_spares_the_rest_routed_or_not(mail, smtp):
    await mail.topics.put("news", steps=REMINDER[1:])
    gone, kept = await add_group(mail, "ops", 2)
    keyed = {"to": {"group": "ops"}, "cancel_key": "k"}
    ids = [await notify(mail, **keyed), await notify(mail, **keyed, scheduled_at=in_(mail, DAY))]
    assert await mail.notifications.cancel_by_key("k", to=[gone, "nobody"]) == Canceled(2, 0)
    assert await mail.notifications.cancel_by_key("k", to=gone) == Canceled(0, 0)

    await wait(mail, 4 * DAY)
    assert [message.recipients for message in smtp.messages] == [[f"{kept}@example.com"]] * 2
    for id in ids:
        found = await mail.notifications.get(id)
        assert (found.status, found.counts) == ("routed", {"sent": 1, "canceled": 1})
    for to, field in (([], "to"), ([gone, "a/b"], r"to\[1\]"), ([{"group": "ops"}], r"to\[0\]")):
        with pytest.raises(InvalidRequestError, match=f"^{field}: "):
            await mail.notifications.cancel_by_key("k", to=to)


async def test_a_canceled_item_leaves_a_digest_even_once_its_email_is_made(mail, smtp):
    await add(mail, "ada", {"digest": {"every": "1h"}})
    ids = [await notify(mail, title=f"Item {letter}", channels=["email"]) for letter in "ABCD"]
    await mail.notifications.cancel(ids[0])
    smtp.on("rcpt", "451 later", times=1)
    await wait(mail, HOUR)
    assert await mail.notifications.cancel(ids[1]) == Canceled(1, 0)
    await wait(mail, MINUTE)
    [digest] = smtp.messages
    assert [letter for letter in "ABCD" if f"Item {letter}" in text_of(digest)] == ["C", "D"]


async def test_what_is_in_flight_or_has_failed_is_not_sent_again_after_a_cancel(start, smtp):
    mail = await start(webhook_allow="127.0.0.1/32")
    with Endpoint(503) as endpoint:
        await add(mail, webhook_url=endpoint.url)
        smtp.on("dot", "554 no", times=1)
        failed = await notify(mail, cancel_key="k", channels=["email"])
        smtp.on("rcpt", hold := Hold(), times=1)
        endpoint.hang()
        fields = {"topic": "news", "to": "ada", "title": "Hello", "cancel_key": "k"}
        sending = await mail.notify(**fields, channels=["email", "webhook"])
        await eventually(hold.reached.is_set)
        await endpoint.received()
        assert await mail.notifications.cancel_by_key("k") == Canceled(0, 2)

        hold.release("451 later")
        endpoint.release()
        await settled(mail)
        assert (await mail.queue.replay(all=True)).replayed == 1
        await wait(mail, HOUR)
        assert (smtp.messages, len(endpoint.requests)) == ([], 1)
    assert (await mail.notifications.get(sending.id)).counts == {"canceled": 2}
    assert (await mail.notifications.get(failed)).counts == {"canceled": 1}


async def test_a_dedup_key_is_freed_only_if_nothing_went(mail, smtp):
    await mail.topics.put("news", steps=REMINDER[1:])
    await mail.topics.put("both", steps=REMINDER)
    await add(mail)

    async def is_held(key, **fields):
        fields |= {"topic": "other", "to": "ada", "title": "Hello", "dedup_key": key}
        return "duplicate" in (await mail.notifications.preview(**fields)).deliveries[0].reason

    unsent = await notify(mail, dedup_key="a")
    partly_sent = await notify(mail, topic="both", dedup_key="b")
    raised = await notify(mail, dedup_key="b", severity="warning")
    await notify(mail, dedup_key="c", session_id="batch")
    assert await is_held("a") and await is_held("b", severity="warning") and await is_held("c")

    for id in (unsent, partly_sent, raised):
        await mail.notifications.cancel(id)
    assert (await mail.queue.cancel("batch")).canceled == 1
    assert not (await is_held("a") or await is_held("b", severity="warning") or await is_held("c"))
    assert await is_held("b")
    assert await pending(mail) == 0
