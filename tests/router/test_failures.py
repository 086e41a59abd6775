"""The webhook event `notification.failed`."""

import pytest

from mailsvc.model.clock import MINUTE
from mailsvc.router.planning import Planner
from tests.support.endpoint import Endpoint
from tests.support.mail import sql
from tests.support.routing import add, delivery, move_to, notify, settled


@pytest.fixture
def hook():
    with Endpoint() as server:
        yield server


@pytest.fixture
async def mail(start, hook):
    mail = await start(webhook_allow="127.0.0.1/32", retries=0)
    await mail.webhooks.create(endpoint=hook.url, events=["notification.failed"])
    return mail


def events(hook):
    return [request.json()["data"] for request in hook.requests]


async def test_an_email_that_is_refused_or_bounces_is_reported_once(mail, hook, smtp):
    await add(mail)
    bounced = await notify(mail, to=["ada", "nobody"])
    assert not events(hook)
    smtp.on("dot", "554 5.6.0 No thanks")
    refused = await notify(mail)
    for id in (bounced, bounced, refused):
        await mail.feedback.record((await delivery(mail, id)).email_id, type="bounced")
        await settled(mail)

    first, second = events(hook)
    assert "No thanks" in first.pop("failed")["reason"]
    assert first == {
        "recipient_id": "ada",
        "notification_id": refused,
        "topic": "news",
        "channel": "email",
        "email_id": (await delivery(mail, refused)).email_id,
    }
    assert (second["notification_id"], second["failed"]["reason"][:7]) == (bounced, "bounced")


async def test_each_item_of_a_failed_digest_is_reported_and_erased_with_its_recipient(
    mail, hook, clock
):
    with Endpoint() as theirs:
        theirs.status = 404
        await add(mail, "ada", {"digest": {"every": "10m"}}, webhook_url=f"{theirs.url}/SECRET")
        ids = [await notify(mail, channels=["webhook"]) for _ in range(2)]
        hook.status = 500
        await move_to(mail, clock.now() + 10 * MINUTE)
    assert sorted(event["notification_id"] for event in events(hook)) == ids
    assert "SECRET" not in repr(events(hook))
    waiting = "SELECT payload FROM mailsvc_jobs"
    assert "notification.failed" in repr(await sql(mail, waiting))
    await mail.erasures.erase(recipient_id="ada")
    assert "notification.failed" not in repr(await sql(mail, waiting))


async def test_a_failure_of_routing_or_of_a_waiting_step_is_reported(
    mail, hook, clock, monkeypatch
):
    await add(mail)
    await mail.topics.put("news", steps=[{"channel": "email", "after": "1m"}])
    delayed = await notify(mail)
    monkeypatch.setattr(Planner, "_answer", None)
    unrouted = await notify(mail)
    await move_to(mail, clock.now() + MINUTE)
    reported = [(event["notification_id"], event.get("recipient_id")) for event in events(hook)]
    assert reported == [(unrouted, None), (delayed, "ada")]
